/* A network that breaks, a disk that stands still, and a peer that talks and says nothing. */
#include "peers/raw.h"

#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#define RW ANYDMA_EXPORT_WRITABLE

static atomic_bool network_is_down, disk_stands_still;
static atomic_int flushes_begun;
static _Thread_local SSL *last_ssl;

ssize_t __real_recvmsg(int fd, struct msghdr *header, int flags);
ssize_t __wrap_recvmsg(int fd, struct msghdr *header, int flags);
int __real_fdatasync(int fd);
int __wrap_fdatasync(int fd);
SSL *__real_SSL_new(SSL_CTX *context);
SSL *__wrap_SSL_new(SSL_CTX *context);

/* As the kernel does when its probes go unanswered. */
ssize_t __wrap_recvmsg(int fd, struct msghdr *header, int flags)
{
    return network_is_down ? (errno = ETIMEDOUT, -1) : __real_recvmsg(fd, header, flags);
}

int __wrap_fdatasync(int fd)
{
    flushes_begun++;
    while (disk_stands_still)
        nap_ms(1);
    return __real_fdatasync(fd);
}

SSL *__wrap_SSL_new(SSL_CTX *context)
{
    return last_ssl = __real_SSL_new(context);
}

static void a_broken_network_is_no_sign_that_a_fabric_is_at_rest(void **state)
{
    const anydma_extent_t all = {0, MB};
    anydma_op_t *revoke, *withdrawal;
    struct pair pair;

    (void)state;
    pair_open(&pair,
              (struct pair_settings){.emu = "fabric=one,ipc-fabric;held,fabric=one,ipc-fabric",
                                     .server.local_socket = "none"});

    anydma_region_t *export = rig_region(&pair.exporter, "emu:0", MB, 0);
    anydma_region_t *far =
        pair_share(&pair, "x", export, RW | ANYDMA_EXPORT_BY_GRANT | ANYDMA_EXPORT_TRUST_FABRIC);
    anydma_region_t *near = rig_region(&pair.initiator, "emu:0", MB, 0);

    assert_ok(anydma_grant(pair.server, "x", &all, 1, RW));
    assert_route(copy_with(far, 0, near, 0, MB, 0, NULL), "fabric");

    anydma_op_t *write = post(far, 0, rig_region(&pair.initiator, "emu:1", MB, 0), 0, MB, NULL);

    rig_await_held();
    assert_ok(anydma_grant_revoke(pair.server, "x", &all, 1, NULL, &withdrawal));
    network_is_down = true;
    assert_ok(anydma_revoke(pair.server, "x", NULL, &revoke));
    assert_contains(finish(revoke, -ETIMEDOUT).message, "may still use it");
    finish(withdrawal, -ETIMEDOUT);
    assert_int_equal(anydma_op_wait(write, 0), -EINPROGRESS);
    network_is_down = false;
    pair_close(&pair);
    anydma_op_release(write);
}

static void flushes_that_stand_still_hold_up_no_open_or_revoke(void **state)
{
    const anydma_copy_opts_t timely = {.timeout_ms = 10000};
    anydma_region_t *far;
    struct pair pair;
    struct raw raw;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});
    assert_ok(anydma_export(pair.server, "file", rig_file(&pair.exporter, KB, 1),
                            &(anydma_export_opts_t){.flags = RW}));
    assert_ok(anydma_export(pair.server, "x", rig_region(&pair.exporter, "host", KB, 1), NULL));
    raw_connect(&raw, pair.address);

    struct message flush = {MESSAGE_FLUSH, .transfer.lease = raw_lease(&raw, MESSAGE_OPEN, "file")};

    disk_stands_still = true;
    flushes_begun = 0;
    for (flush.id = 1; flush.id <= 20; flush.id++)
        raw_send(&raw, flush, -1);
    assert_int_equal(raw_ask(&raw, (struct message){.type = MESSAGE_PING})->type, MESSAGE_PONG);

    anydma_op_t *open;

    assert_ok(anydma_peer_open(pair.peer, "x", &far, &timely, &open));
    finish(open, 0);
    anydma_region_release(far);
    assert_ok(anydma_revoke(pair.server, "x", &timely, NULL));
    disk_stands_still = false;
    for (int i = 0; i < 20; i++)
        assert_int_equal(raw_receive(&raw)->type, MESSAGE_DONE);
    assert_int_equal(flushes_begun, 20);
    raw_end(&raw);
    pair_close(&pair);
}

static void a_revoke_does_not_wait_for_reads_that_have_not_begun(void **state)
{
    const anydma_copy_opts_t timely = {.timeout_ms = 10000};
    const anydma_extent_t all = {0, KB};
    anydma_notice_t notice = ANYDMA_INIT(anydma_notice_t);
    const struct {
        const char *name;
        uint32_t length, flags;
    } exports[] = {{"large", 4 * MB, 0}, {"whole", KB, 0}, {"granted", KB, ANYDMA_EXPORT_BY_GRANT}};
    uint64_t leases[LENGTH_OF(exports)];
    struct pair pair;
    struct raw raw;

    (void)state;
    pair_open(&pair, (struct pair_settings){.server.patience_ms = 60000, .unconnected = true});
    raw_connect(&raw, pair.address);
    for (size_t i = 0; i < LENGTH_OF(exports); i++) {
        assert_ok(anydma_export(pair.server, exports[i].name,
                                rig_region(&pair.exporter, "host", exports[i].length, 0),
                                &(anydma_export_opts_t){.flags = exports[i].flags}));
        leases[i] = raw_lease(&raw, MESSAGE_OPEN, exports[i].name);
    }
    assert_ok(anydma_grant(pair.server, "granted", &all, 1, 0));

    /* The large ones are more than the sockets hold, and nobody reads them. */
    for (uint32_t id = 1; id <= 42; id++) {
        size_t i = id <= 40 ? 0 : id - 40;
        struct message get = transfer_of(MESSAGE_GET, leases[i], 0, exports[i].length, 0, 0);

        get.id = id;
        raw_send(&raw, get, -1);
    }
    raw_send(&raw, (struct message){MESSAGE_NOTIFY, .id = 43}, -1);
    assert_ok(anydma_server_take_notice(pair.server, &notice, -1));
    assert_ok(anydma_revoke(pair.server, "whole", &timely, NULL));
    assert_ok(anydma_grant_revoke(pair.server, "granted", &all, 1, &timely, NULL));
    assert_int_equal(server_info_of(pair.server).peers, 1);
    raw_end(&raw);
    pair_close(&pair);
}

/* The client's ping waits behind its payload, so it could not tell this from a dead server. */
static void a_server_speaks_up_while_a_payload_trickles_in(void **state)
{
    struct pair pair;
    struct raw raw;

    (void)state;
    pair_open(&pair, (struct pair_settings){.unconnected = true});
    assert_ok(anydma_export(pair.server, "x", rig_region(&pair.exporter, "host", KB, 0),
                            &(anydma_export_opts_t){.flags = RW}));
    raw_connect(&raw, pair.address);

    struct message put = transfer_of(MESSAGE_PUT, raw_lease(&raw, MESSAGE_OPEN, "x"), 0, KB, 0, 0);

    put.id = 1;
    raw_send(&raw, put, -1);
    while (!poll(&(struct pollfd){raw.channel->fd, POLLIN, 0}, 1, 10)) {
        assert_int_equal(channel_write(raw.channel, "x", 1, &raw.fault), 1);
        channel_flush(raw.channel, &raw.fault);
    }
    assert_int_equal(raw_receive(&raw)->type, MESSAGE_PONG);
    raw_end(&raw);
    pair_close(&pair);
}

struct pipe_end {
    struct tls_carrier carrier;
    struct pipe_end *other;
    struct tls *tls;
    size_t taken, size;
    unsigned char inbox[64 * KB];
};

static ssize_t pipe_pull(struct tls_carrier *carrier, void *bytes, size_t size)
{
    struct pipe_end *end = (struct pipe_end *)carrier;

    size = min_u64(min_u64(size, 256), end->size - end->taken);
    memcpy(bytes, end->inbox + end->taken, size);
    end->taken += size;
    return size ? (ssize_t)size : -EAGAIN;
}

static ssize_t pipe_push(struct tls_carrier *carrier, const void *bytes, size_t size)
{
    struct pipe_end *to = ((struct pipe_end *)carrier)->other;

    assert_true(to->size + size <= sizeof to->inbox);
    memcpy(to->inbox + to->size, bytes, size);
    to->size += size;
    return (ssize_t)size;
}

static void a_stream_of_key_updates_does_not_keep_the_thread(void **state)
{
    static struct pipe_end client, server;
    struct tls_kit *kit;
    struct fault fault;
    struct key key;
    char byte = 0;

    (void)state;
    client = (struct pipe_end){{pipe_pull, pipe_push}, .other = &server};
    server = (struct pipe_end){{pipe_pull, pipe_push}, .other = &client};
    assert_int_equal(tls_kit_create(&kit, &fault) || key_read_text(TEST_KEY, &key, &fault), 0);
    assert_int_equal(tls_open(kit, &key, true, &server.carrier, &server.tls, &fault), 0);
    assert_int_equal(tls_open(kit, &key, false, &client.carrier, &client.tls, &fault), 0);
    for (int turns = 0; tls_handshake(client.tls, &fault) | tls_handshake(server.tls, &fault);)
        assert_true(++turns < 100);
    for (int i = 0; i < 200; i++)
        assert_true(SSL_key_update(last_ssl, SSL_KEY_UPDATE_NOT_REQUESTED) &&
                    SSL_do_handshake(last_ssl) == 1);
    assert_int_equal(tls_write(client.tls, "x", 1, &fault), 0);

    int turns = 1;

    while (tls_read(server.tls, &byte, 1, &fault) == -EAGAIN)
        assert_true(++turns < 100);
    assert_int_equal(byte, 'x');
    assert_true(turns > 1);
    tls_close(client.tls);
    tls_close(server.tls);
    tls_kit_destroy(kit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_broken_network_is_no_sign_that_a_fabric_is_at_rest),
        cmocka_unit_test(a_stream_of_key_updates_does_not_keep_the_thread),
        cmocka_unit_test(flushes_that_stand_still_hold_up_no_open_or_revoke),
        cmocka_unit_test(a_revoke_does_not_wait_for_reads_that_have_not_begun),
        cmocka_unit_test(a_server_speaks_up_while_a_payload_trickles_in),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
