/* From an address to a server's welcome: TCP, TLS, and the move to a local socket. */
#include "remote/link.h"

#include "base/descriptor.h"
#include "peer/local_socket.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define RETRY_NS (10 * NS_PER_MS)

/* Look-ups share their threads with opens and revokes, which a slow resolver must not hold up. */
#define MAX_LOOK_UPS 4

static void channel_close(link_t *link, struct channel **channel)
{
    struct fault ignored;

    if (!*channel)
        return;
    if (link->watcher.fd == (*channel)->fd)
        watcher_watch(&link->watcher, -1, 0, &ignored);
    if ((*channel)->fd != link->outpost.socket)
        close((*channel)->fd);
    channel_destroy(*channel);
    *channel = NULL;
}

void dial_end(link_t *link)
{
    channel_close(link, &link->dial.first);
    channel_close(link, &link->channel);
    if (link->dial.addresses)
        freeaddrinfo(link->dial.addresses);
}

static int dial_take_socket(link_t *link, int fd, struct fault *fault)
{
    link->channel = channel_create(fd, true);
    link->dial.deadline = monotonic_ns() + link->settings.patience;
    if (link->channel)
        return 0;
    close(fd);
    return fault_no_memory(fault);
}

static int dial_greet(link_t *link, struct fault *fault)
{
    struct message hello = {MESSAGE_HELLO, .id = 1,
                            .hello = {WIRE_VERSION, WIRE_VERSION, link->settings.transport,
                                      .encrypted = link->settings.encrypted}};

    if (link->dial.first)
        memcpy(hello.hello.ticket, link->welcome.ticket, WIRE_TICKET_SIZE);
    link->dial.phase = DIAL_GREETING;
    return channel_send(link->channel, &hello, -1, fault);
}

static int dial_connected(link_t *link, struct fault *fault)
{
    pid_t pid;

    if (link->settings.key.present) {
        link->dial.phase = DIAL_SHAKING;
        return channel_secure(link->channel, link->dma->network->tls, &link->settings.key, false,
                              fault);
    }
    if (!local_same_user(link->channel->fd, &pid))
        return fault_set(fault, -EACCES, 0, "it is another user's, so both ends need a key");
    return dial_greet(link, fault);
}

static int dial_unix(link_t *link, struct fault *fault)
{
    int fd = local_connect(link->address.host, fault);

    if (fd == -EAGAIN)
        watcher_time(&link->watcher, monotonic_ns() + RETRY_NS);
    if (fd < 0)
        return fd;
    return dial_take_socket(link, fd, fault) ? fault->code : dial_connected(link, fault);
}

/* The resolver puts addresses that are of no use last, and their errors say the least. */
static void dial_note_error(struct dial *dial, int error)
{
    if (!dial->fault.code || error == ECONNREFUSED)
        fault_format(&dial->fault, error == EAGAIN ? -EADDRNOTAVAIL : -error, error, "%s",
                     strerrordesc_np(error));
}

static int dial_next_address(link_t *link, struct fault *fault)
{
    struct dial *dial = &link->dial;
    const struct addrinfo *address = dial->next;

    if (!address) {
        *fault = dial->fault;
        return fault->code;
    }
    dial->next = address->ai_next;

    int fd = descriptor_socket(address->ai_family);

    if (fd >= 0 && (!connect(fd, address->ai_addr, address->ai_addrlen) || errno == EINPROGRESS)) {
        socket_tune(fd);
        dial->phase = DIAL_CONNECTING;
        return dial_take_socket(link, fd, fault);
    }
    dial_note_error(dial, errno);
    if (fd >= 0)
        close(fd);
    return 0;
}

static int dial_await_connection(link_t *link, struct fault *fault)
{
    struct sockaddr_storage name;
    socklen_t size = sizeof(int);
    int error = 0;

    getsockopt(link->channel->fd, SOL_SOCKET, SO_ERROR, &error, &size);
    size = sizeof name;
    if (!error && !getpeername(link->channel->fd, (struct sockaddr *)&name, &size))
        return dial_connected(link, fault);
    if (!error && monotonic_ns() < link->dial.deadline)
        return -EAGAIN;
    dial_note_error(&link->dial, error ? error : ETIMEDOUT);
    channel_close(link, &link->channel);
    link->dial.phase = DIAL_NEXT;
    return 0;
}

/* Goes on over TLS, unless that would not do. */
static int dial_stay(link_t *link, const struct fault *why, struct fault *fault)
{
    if (link->welcome.transport == TRANSPORT_LOCAL)
        return fault_set(fault, fault_is_shortage(why) ? why->code : -ENOTSUP, 0,
                         "the local transport was forced, but %s", why->text);
    snprintf(link->reasons[WAY_SHM], WIRE_REASON_SIZE, "%s", why->text);
    if (link->dial.first) {
        channel_close(link, &link->channel);
        link->channel = link->dial.first;
        link->dial.first = NULL;
    }
    link->dial.phase = DIAL_DONE;
    return 0;
}

static int dial_move(link_t *link, struct fault *fault)
{
    struct locality there = link->welcome.local;
    struct fault why;

    /* A container may have the same socket under another name. */
    if (link->address.is_unix)
        snprintf(there.path, sizeof there.path, "%s", link->address.host);

    int fd = local_join(&there, &why);

    if (fd < 0)
        return dial_stay(link, &why, fault);
    link->dial.first = link->channel;
    return dial_take_socket(link, fd, fault) ? fault->code : dial_greet(link, fault);
}

static int dial_welcomed(link_t *link, const struct welcome *welcome, struct fault *fault)
{
    enum transport forced = link->settings.transport;

    if (welcome->version != WIRE_VERSION || (forced && welcome->transport != forced))
        return fault_set(fault, -EPROTO, 0,
                         "it chose a version or a transport that we did not offer");
    if (welcome->transport == TRANSPORT_TLS && !link->channel->tls)
        return fault_set(fault, -EPROTO, 0, "it chose TLS for a connection that is in the clear");
    if (link->dial.first && CRYPTO_memcmp(welcome->proof, link->welcome.proof, WIRE_TICKET_SIZE))
        return fault_set(fault, -EACCES, 0, "another program answers at its local socket");
    link->welcome = *welcome;
    if (welcome->transport <= TRANSPORT_LOCAL && link->channel->tls)
        return dial_move(link, fault);
    link->local = welcome->transport <= TRANSPORT_LOCAL;
    channel_close(link, &link->dial.first);
    link->dial.phase = DIAL_DONE;
    return 0;
}

static int dial_await_welcome(link_t *link, struct fault *fault)
{
    const struct message *message = &link->channel->message;
    int fd = -1, code = channel_flush(link->channel, fault);

    if (!code || code == -EAGAIN)
        code = channel_receive(link->channel, &fd, fault);
    if (fd >= 0)
        close(fd);
    if (!code && message->type == MESSAGE_WELCOME)
        return dial_welcomed(link, &message->welcome, fault);
    if (!code && message->type == MESSAGE_FAILED)
        code = fault_set(fault, message->failure.code == -EAGAIN ? -EPROTO : message->failure.code,
                         0, "%s", message->failure.text);
    else if (!code)
        code = fault_set(fault, -EPROTO, 0, "it did not answer as a server does");
    return code;
}

static int dial_step(link_t *link, struct fault *fault)
{
    switch (link->dial.phase) {
    case DIAL_NEXT:
        return link->address.is_unix ? dial_unix(link, fault) : dial_next_address(link, fault);
    case DIAL_CONNECTING:
        return dial_await_connection(link, fault);
    case DIAL_SHAKING: {
        int code = channel_handshake(link->channel, fault);

        if (code == -ECONNRESET)
            fault_prefix(fault, "it has no key, or is not an anydma server");
        return code ? code : dial_greet(link, fault);
    }
    default:
        return dial_await_welcome(link, fault);
    }
}

static void dial_finish(link_t *link)
{
    link->outpost.socket = link->channel->fd;
    pthread_mutex_lock(&link->lock);

    struct call *call = CONTAINER_OF(link->calls.next, struct call, list);
    bool waits = !list_empty(&link->calls) && call->early;

    if (waits)
        list_remove(&call->list);
    pthread_mutex_unlock(&link->lock);
    if (waits)
        call->answered(call);
}

static int dial_advance(link_t *link, struct fault *fault)
{
    struct dial *dial = &link->dial;
    int code = 0;

    while (!code && dial->phase != DIAL_DONE)
        code = dial_step(link, fault);
    if (!code) {
        dial_finish(link);
        return traffic_advance(link, fault);
    }
    if (code != -EAGAIN)
        return code;
    if (monotonic_ns() >= dial->deadline && dial->phase != DIAL_CONNECTING)
        return fault_set(fault, -ETIMEDOUT, 0, "it did not answer within %llu ms",
                         (unsigned long long)(link->settings.patience / NS_PER_MS));
    if (!link->channel)
        return 0;
    watcher_time(&link->watcher, dial->deadline);
    return watcher_watch(&link->watcher, link->channel->fd,
                         dial->phase == DIAL_CONNECTING ? EPOLLOUT : channel_events(link->channel),
                         fault);
}

static void link_run(struct watcher *watcher)
{
    link_t *link = CONTAINER_OF(watcher, link_t, watcher);
    struct fault fault;

    pthread_mutex_lock(&link->lock);

    int code = link->fault.code;

    if (code)
        fault = link->fault;
    pthread_mutex_unlock(&link->lock);
    if (!code && watcher_must_leave(watcher))
        code = fault_set(&fault, -ESHUTDOWN, 0, "the context has been closed");
    if (!code)
        code = link->dial.phase == DIAL_DONE ? traffic_advance(link, &fault)
                                             : dial_advance(link, &fault);
    if (code)
        link_die(link, &fault);
}

static void dial_join(link_t *link, int code, struct fault *fault)
{
    struct network *network = link->dma->network;

    link->dial.next = link->dial.addresses;
    link->dial.deadline = monotonic_ns() + link->settings.patience;
    if (code || (link->settings.key.present && network_need_tls(network, fault)) ||
        watcher_join(network->loops, &link->watcher, link_run, fault))
        link_die(link, fault);
}

static void dial_look_up(struct errand *errand)
{
    for (link_t *link = CONTAINER_OF(errand, link_t, errand), *next; link; link = next) {
        pthread_mutex_lock(&link->lock);

        struct fault fault = link->fault;

        pthread_mutex_unlock(&link->lock);

        int code = fault.code
                       ? fault.code
                       : address_resolve(&link->address, false, &link->dial.addresses, &fault);
        struct list *waiting = turnstile_leave(&link->dma->network->look_ups);

        next = waiting ? CONTAINER_OF(waiting, link_t, dial.link) : NULL;
        dial_join(link, code, &fault);
    }
}

void dial_start(link_t *link)
{
    struct fault fault;
    int code = link->address.is_unix
                   ? 0
                   : address_resolve(&link->address, true, &link->dial.addresses, &fault);

    /* A look-up cannot be cancelled, so it is not the op that waits for it. */
    if (code != -EAGAIN)
        dial_join(link, code, &fault);
    else if (turnstile_enter(&link->dma->network->look_ups, MAX_LOOK_UPS, &link->dial.link))
        errand_send(link->dma, &link->errand, dial_look_up);
}
