/* A server's life. */
#include "serve/server.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "peer/local_socket.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define DEFAULT_MAX_PEERS 256
#define DEFAULT_HANDSHAKE_MS 5000

static server_t *server_of(struct tenant *tenant)
{
    return CONTAINER_OF(tenant, server_t, tenant);
}

void server_release(server_t *server)
{
    anydma_t *dma = server->dma;

    pthread_mutex_lock(&server->lock);

    bool last = !--server->references;

    pthread_mutex_unlock(&server->lock);
    if (!last)
        return;
    notices_free(server);
    if (server->notice_fd >= 0)
        close(server->notice_fd);
    turnstile_destroy(&server->flushes);
    pthread_cond_destroy(&server->changed);
    pthread_cond_destroy(&server->noticed);
    pthread_mutex_destroy(&server->lock);
    explicit_bzero(&server->settings.key, sizeof server->settings.key);
    free(server);
    context_release(dma);
}

static void server_wake_all(server_t *server)
{
    for (size_t i = 0; i < COUNT_OF(server->listeners); i++)
        watcher_wake(&server->listeners[i].watcher);
    list_for_each (at, &server->strangers)
        watcher_wake(&CONTAINER_OF(at, struct session, link)->watcher);
    list_for_each (at, &server->peers)
        watcher_wake(&CONTAINER_OF(at, struct session, link)->watcher);
}

/* Peers that have our memory get their patience's worth of time to let go. */
static void server_shut(struct tenant *tenant)
{
    server_t *server = server_of(tenant);
    uint64_t deadline = monotonic_ns() + server->settings.patience;

    pthread_mutex_lock(&server->lock);

    bool first = !server->closing;

    server->closing = true;
    pthread_cond_broadcast(&server->noticed);
    server_wake_all(server);
    while (server->session_count || server->listener_count) {
        if (thread_wait_until(&server->changed, &server->lock, deadline))
            continue;
        deadline = FOREVER;
        server->forcing = true;
        server_wake_all(server);
    }
    pthread_mutex_unlock(&server->lock);
    if (!first)
        return;
    local_unlink(&server->locality);
    exports_revoke_all(server);
}

static int server_refresh(struct tenant *tenant, struct region *region, struct fault *fault)
{
    return exports_refresh(server_of(tenant), region, fault);
}

static server_t *server_create(anydma_t *dma, const anydma_peer_opts_t *opts)
{
    server_t *server = calloc(1, sizeof *server);

    if (!server)
        return NULL;
    context_hold(dma);
    server->dma = dma;
    server->tenant = (struct tenant){.refresh = server_refresh, .close = server_shut};
    server->max_peers = opts->max_peers ? opts->max_peers : DEFAULT_MAX_PEERS;
    server->handshake =
        (opts->handshake_ms ? opts->handshake_ms : DEFAULT_HANDSHAKE_MS) * NS_PER_MS;
    server->notice_fd = -1;
    server->references = 1;
    pthread_mutex_init(&server->lock, NULL);
    pthread_cond_init(&server->changed, NULL);
    pthread_cond_init(&server->noticed, NULL);
    list_init(&server->tenant.link);
    list_init(&server->exports);
    list_init(&server->strangers);
    list_init(&server->peers);
    list_init(&server->notices);
    turnstile_init(&server->flushes);
    return server;
}

static int socket_listen(const struct addrinfo *address)
{
    int on = 1, fd = descriptor_socket(address->ai_family);

    if (fd < 0)
        return -errno;
    if (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) &&
        !bind(fd, address->ai_addr, address->ai_addrlen) && !listen(fd, SOMAXCONN))
        return fd;

    int error = errno;

    close(fd);
    return -error;
}

/* Gives the socket, and puts where it is in `address`. */
static int tcp_listen(struct address *address, struct fault *fault)
{
    char text[ANYDMA_ADDRESS_SIZE];
    struct addrinfo *list;
    int fd = -EADDRNOTAVAIL, first = 0;

    if (address_resolve(address, false, &list, fault))
        return fault->code;
    for (struct addrinfo *at = list; at && fd < 0 && fd != -EADDRINUSE; at = at->ai_next) {
        fd = socket_listen(at);
        first = first ? first : fd;
    }
    freeaddrinfo(list);
    address_write(address, text);
    if (fd < 0)
        return fault_errno(fault, fd == -EADDRINUSE ? -fd : -first, "cannot listen at %s", text);
    if (!address_of_listener(fd, address, fault))
        return fd;
    close(fd);
    return fault->code;
}

static int server_listen_locally(server_t *server, const char *path, struct fault *fault)
{
    int fd = local_listen(path, server->settings.key.present, &server->locality, fault);

    return fd < 0 ? fd : listener_start(server, fd, true, fault);
}

static int server_listen_tcp(server_t *server, const anydma_peer_opts_t *opts, struct fault *fault)
{
    const char *path = opts->local_socket && *opts->local_socket ? opts->local_socket : NULL;
    bool locally = server->settings.transport <= TRANSPORT_LOCAL;
    struct address advertised = {0};

    if (!server->settings.key.present)
        return fault_set(fault, -EINVAL, 0,
                         "listening on TCP needs a key; `anydma keygen FILE` makes one");
    if (path && !strcasecmp(path, "none")) {
        if (server->settings.transport == TRANSPORT_LOCAL)
            return fault_set(fault, -EINVAL, 0, "the local transport needs a local socket");
        locally = false;
    }
    server->advertises = opts->advertise && *opts->advertise;
    if (server->advertises && address_parse(opts->advertise, false, &advertised, fault))
        return fault->code;
    if (server->advertises && advertised.is_unix)
        return fault_set(fault, -EINVAL, 0, "the advertised address is a host, not a socket");
    if (local_describe_host(&server->locality, fault) ||
        (locally && server_listen_locally(server, path, fault)))
        return fault->code;

    struct address bound = server->address;
    int fd = tcp_listen(&bound, fault);

    if (fd < 0)
        return fd;
    if (server->advertises && advertised.port <= 0)
        advertised.port = bound.port;
    server->address = server->advertises ? advertised : bound;
    return listener_start(server, fd, false, fault);
}

static int transport_check(enum transport transport, struct fault *fault)
{
    if (transport != TRANSPORT_RDMA && transport != TRANSPORT_OFI_TCP)
        return 0;
    if (ofi_plausible(transport == TRANSPORT_RDMA ? WAY_RDMA : WAY_OFI_TCP, fault))
        return fault_prefix(fault, "%s was forced", transport_name(transport));
    return 0;
}

static int server_open(server_t *server, const char *address, const anydma_peer_opts_t *opts,
                       struct fault *fault)
{
    if (address_parse(address ? address : ":0", true, &server->address, fault) ||
        settings_read(&server->settings, opts, fault) ||
        transport_check(server->settings.transport, fault) ||
        random_fill(&server->instance, sizeof server->instance, fault) ||
        random_fill(&server->bias, sizeof server->bias, fault) ||
        random_fill(&server->cookie, sizeof server->cookie, fault) ||
        (server->settings.key.present && network_need_tls(server->dma->network, fault)))
        return fault->code;
    server->notice_fd = descriptor_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (server->notice_fd < 0)
        return fault_errno(fault, errno, "cannot make the descriptor for notices");
    if (context_add_tenant(server->dma, &server->tenant, fault))
        return fault->code;
    return server->address.is_unix ? server_listen_locally(server, server->address.host, fault)
                                   : server_listen_tcp(server, opts, fault);
}

int anydma_listen(anydma_t *dma, const char *address, const anydma_peer_opts_t *opts,
                  anydma_server_t **out)
{
    anydma_peer_opts_t settings;
    struct fault fault;

    REQUIRE(out);
    *out = NULL;
    if (context_check(dma, &fault) || SIZED_READ(&settings, opts, &fault))
        return error_publish(&fault);

    server_t *server = server_create(dma, &settings);

    if (server ? server_open(server, address, &settings, &fault) : fault_no_memory(&fault)) {
        anydma_server_close(server);
        return error_publish(&fault);
    }
    *out = server;
    return 0;
}

int anydma_server_info(anydma_server_t *server, anydma_server_info_t *info)
{
    anydma_server_info_t now = {0};

    REQUIRE(server);
    REQUIRE(info);
    REFUSE_INHERITED(server->dma);
    address_write(&server->address, now.address);
    now.notice_fd = server->notice_fd;
    pthread_mutex_lock(&server->lock);
    now.peers = server->peer_count;
    now.refused = server->refused;
    pthread_mutex_unlock(&server->lock);
    return SIZED_RETURN(info, &now);
}

void anydma_server_close(anydma_server_t *server)
{
    if (!server || context_is_inherited(server->dma))
        return;
    server_shut(&server->tenant);
    context_remove_tenant(server->dma, &server->tenant);
    server_release(server);
}
