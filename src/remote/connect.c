/* Connecting: once the server has welcomed us, settles the transport and gets a window by it. */
#include "remote/link.h"

#include "base/descriptor.h"
#include "peer/local_socket.h"
#include "peer/peer_hops.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* RDMA that takes longer to carry a byte is not worth waiting for, unless it was forced. */
#define PROBE_MS 2000

struct connecting {
    struct asking asking;
    bool started;
};

static void reason_set(link_t *link, enum peer_way way, const char *text)
{
    snprintf(link->reasons[way], WIRE_REASON_SIZE, "%s", text);
}

static int connect_ask_window(struct asking *asking, enum peer_way way)
{
    link_t *link = asking->link;

    link->way = way;
    asking->call.request =
        (struct message){MESSAGE_WINDOW, .ask = {.way = (uint8_t)way, .attaches = link->attaches}};
    return asking_ask(asking);
}

static void link_meet_locally(link_t *link)
{
    struct outpost *outpost = &link->outpost;
    struct fault why;

    link->same_user = local_same_user(outpost->socket, &outpost->pid) && link->welcome.same_user;
    if (outpost->pid)
        outpost->pidfd = descriptor_lift((int)syscall(SYS_pidfd_open, outpost->pid, 0));
    if (link->same_user &&
        cma_probe(outpost->pid, link->welcome.cookie_address, link->welcome.cookie, &why))
        reason_set(link, WAY_CMA, why.text);
    link->attaches = link->same_user && !*link->reasons[WAY_CMA];
    reason_set(link, WAY_TLS, "the peer is on this host, so the payload needs no network");
}

static int link_open_party(link_t *link, enum peer_way way, struct fault *fault)
{
    struct ofi_settings settings = {way, *link->settings.nic ? link->settings.nic : NULL,
                                    .ended = rma_ended, .arg = link};
    socklen_t size = sizeof settings.local;
    struct ofi_party *party;

    if (ofi_plausible(way, fault))
        return fault->code;
    if (way == WAY_RDMA && *link->welcome.no_rdma)
        return fault_set(fault, -ENOTSUP, 0, "at the server, %s", link->welcome.no_rdma);
    getsockname(link->outpost.socket, (struct sockaddr *)&settings.local, &size);
    if (ofi_party_open(link->dma->network->ofi, &settings, &party, &link->nic, fault))
        return fault->code;
    pthread_mutex_lock(&link->lock);
    link->party = party;
    pthread_mutex_unlock(&link->lock);
    return 0;
}

/* RMA has failed us. Only if the choice was ours is TLS the next to try. */
static int connect_fall_back(struct asking *asking, struct fault *fault)
{
    link_t *link = asking->link;

    if (link->welcome.transport != TRANSPORT_AUTO)
        return fault_prefix(fault, "%s was forced", transport_name(link->welcome.transport));
    if (link->party)
        ofi_party_cut(link->party, fault);
    reason_set(link, WAY_RDMA, fault->text);
    *link->reasons[WAY_TLS] = '\0';
    return connect_ask_window(asking, WAY_TLS);
}

static void link_note_forced(link_t *link)
{
    char text[WIRE_REASON_SIZE];

    snprintf(text, sizeof text,
             link->settings.encrypted ? "encryption was demanded, so %s is used"
                                      : "the transport %s was forced",
             transport_name(link->welcome.transport));
    reason_set(link, WAY_SHM, text);
    if (link->welcome.transport != TRANSPORT_RDMA)
        reason_set(link, WAY_RDMA, text);
    if (link->welcome.transport != TRANSPORT_TLS)
        reason_set(link, WAY_TLS, text);
}

static int connect_choose_way(struct asking *asking, struct fault *fault)
{
    link_t *link = asking->link;
    enum transport transport = link->welcome.transport;
    enum peer_way way = transport == TRANSPORT_OFI_TCP ? WAY_OFI_TCP : WAY_RDMA;

    if (link->local) {
        link_meet_locally(link);
        return connect_ask_window(asking, WAY_SHM);
    }
    if (transport == TRANSPORT_AUTO) {
        reason_set(link, WAY_OFI_TCP, "it authenticates nobody, so it is used only on request");
        reason_set(link, WAY_TLS, "RDMA carries this connection's payload");
    } else {
        link_note_forced(link);
    }
    if (transport == TRANSPORT_TLS)
        return connect_ask_window(asking, WAY_TLS);
    return link_open_party(link, way, fault) ? connect_fall_back(asking, fault)
                                             : connect_ask_window(asking, way);
}

static int link_become_ready(link_t *link, struct lease *window, struct fault *fault)
{
    pthread_mutex_lock(&link->lock);

    int code = link->state == LINK_DEAD ? link_stale(link, fault) : 0;

    if (!code) {
        link->windows[WINDOW_HOST] = window;
        link->state = LINK_READY;
        link->was_ready = true;
        watcher_wake(&link->watcher);
    }
    pthread_mutex_unlock(&link->lock);
    return code;
}

static int connect_take_window(struct asking *asking, struct fault *fault)
{
    link_t *link = asking->link;
    struct lease *window = asking_take_lease(asking);
    uint64_t patience_ms = link->settings.patience / NS_PER_MS;

    *fault = asking->call.fault;

    int code = window ? face_build(window, NULL, fault) : fault->code;

    if (!code && window && window->target)
        code = ofi_target_probe(
            window->target, link->welcome.transport ? patience_ms : min_u64(patience_ms, PROBE_MS),
            fault);
    if (!code && window && window->target)
        code = ofi_target_reserve(window->target, &link->dma->staging->region, fault);
    if (!code && !(code = link_become_ready(link, window, fault)))
        return 0;
    /* The probe's read may still be out. */
    if (link->party)
        ofi_party_cut(link->party, fault);
    lease_release(window);
    return link->way == WAY_RDMA || link->way == WAY_OFI_TCP ? connect_fall_back(asking, fault)
                                                             : code;
}

static int connect_advance(struct asking *asking, struct fault *fault)
{
    struct connecting *connecting = CONTAINER_OF(asking, struct connecting, asking);
    link_t *link = asking->link;
    int code;

    if (!connecting->started) {
        connecting->started = true;
        asking_ask(asking);
        dial_start(link);
        return -EINPROGRESS;
    }
    pthread_mutex_lock(&link->lock);
    code = link->state == LINK_DEAD ? link_stale(link, fault) : 0;
    pthread_mutex_unlock(&link->lock);
    if (code)
        return code;
    code = asking->call.request.type == MESSAGE_HELLO ? connect_choose_way(asking, fault)
                                                      : connect_take_window(asking, fault);
    if (code && code != -EINPROGRESS) {
        link_doom(link, fault);
        fault_prefix(fault, "cannot connect to %s", link->name);
    }
    return code;
}

static void connect_conclude(struct asking *asking, const struct fault *fault)
{
    if (!CONTAINER_OF(asking, struct connecting, asking)->started)
        link_die(asking->link, fault);
    else if (fault)
        link_doom(asking->link, fault);
    link_let_go(asking->link, 0, 1);
}

static int link_prepare(anydma_t *dma, const char *text, const anydma_peer_opts_t *given,
                        link_t **link, struct fault *fault)
{
    anydma_peer_opts_t opts;
    struct settings settings;
    struct address address;

    if (context_check(dma, fault) || SIZED_READ(&opts, given, fault) ||
        address_parse(text, true, &address, fault) || settings_read(&settings, &opts, fault))
        return fault->code;
    if (!address.is_unix && !settings.key.present)
        return fault_set(fault, -EINVAL, 0, "a connection over TCP needs the server's key");
    if (!address.port)
        return fault_set(fault, -EINVAL, 0, "port 0 is for listening; give the one that it took");
    *link = link_create(dma, &settings, &address);
    explicit_bzero(&settings.key, sizeof settings.key);
    return *link ? 0 : fault_no_memory(fault);
}

int anydma_connect(anydma_t *dma, const char *address, const anydma_peer_opts_t *settings,
                   anydma_peer_t **out, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct fault fault;
    link_t *link = NULL;

    REQUIRE(out);
    *out = NULL;
    REQUIRE(address);

    struct connecting *connecting = calloc(1, sizeof *connecting);
    int code =
        connecting ? link_prepare(dma, address, settings, &link, &fault) : fault_no_memory(&fault);

    if (code) {
        free(connecting);
        if (op)
            *op = NULL;
        return error_publish(&fault);
    }
    asking_init(&connecting->asking, link, "connect");
    link_hold(link);
    connecting->asking.advance = connect_advance;
    connecting->asking.conclude = connect_conclude;
    connecting->asking.call.request.type = MESSAGE_HELLO;
    connecting->asking.call.early = true;
    code = task_call(dma, &connecting->asking.task, opts, op);
    if (code)
        anydma_peer_release(link);
    else
        *out = link;
    return code;
}

int anydma_peer_info(anydma_peer_t *peer, anydma_peer_info_t *info)
{
    static const char *const transports[WAY_COUNT] = {
        [WAY_SHM] = "local", [WAY_RDMA] = "rdma", [WAY_OFI_TCP] = "ofi-tcp", [WAY_TLS] = "tls"};
    anydma_peer_info_t now = {.transport = ""};

    REQUIRE(peer);
    REQUIRE(info);
    REFUSE_INHERITED(peer->dma);
    pthread_mutex_lock(&peer->lock);
    now.status =
        peer->state == LINK_CONNECTING && !peer->fault.code ? -EINPROGRESS : peer->fault.code;
    if (peer->was_ready) {
        now.transport = transports[peer->way];
        now.encrypted = peer->way == WAY_TLS && !peer->fabric_device;
    }
    pthread_mutex_unlock(&peer->lock);
    memcpy(now.address, peer->name, sizeof now.address);
    return SIZED_RETURN(info, &now);
}

void anydma_peer_release(anydma_peer_t *peer)
{
    if (peer && !context_is_inherited(peer->dma))
        link_let_go(peer, 1, 0);
}

int anydma_key_create(const char *path)
{
    struct fault fault;

    REQUIRE(path);
    descriptors_plug_streams();
    return key_create_file(path, &fault) ? error_publish(&fault) : 0;
}
