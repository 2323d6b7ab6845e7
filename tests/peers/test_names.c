/* Host names that are slow to look up, or have several addresses. All stand for loopback. */
#include "peers/pair.h"

#include <netdb.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CONNECTS 20

static atomic_bool resolver_stands_still;
static atomic_int look_ups;

int __real_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **list);
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **list);

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **list)
{
    if (hints->ai_flags & AI_NUMERICHOST)
        return __real_getaddrinfo(host, port, hints, list);

    int error = __real_getaddrinfo("127.0.0.1", port, hints, list);

    if (!strcmp(host, "slow.test")) {
        for (look_ups++; resolver_stands_still;)
            nap_ms(1);
    } else if (strstr(host, "dual.test") && !error &&
               !__real_getaddrinfo("127.0.0.1", port, hints, &(*list)->ai_next)) {
        /* As IPv6 is where the kernel has none. */
        (*list)->ai_next->ai_family = AF_MAX;
        if (!strcmp(host, "bad.dual.test"))
            (*list)->ai_addrlen = 1;
    }
    return error;
}

static const anydma_peer_opts_t keyed = {.key = TEST_KEY};

static void slow_look_ups_hold_up_no_other_connection(void **state)
{
    const anydma_copy_opts_t timely = {.timeout_ms = 10000};
    anydma_peer_t *peers[CONNECTS], *numeric;
    anydma_op_t *ops[CONNECTS], *op;
    struct pair pair;
    char address[64];

    (void)state;
    pair_open(&pair, (struct pair_settings){.unconnected = true});
    snprintf(address, sizeof address, "slow.test%s", strrchr(pair.address, ':'));
    resolver_stands_still = true;
    for (size_t i = 0; i < CONNECTS; i++)
        assert_ok(anydma_connect(pair.initiator.dma, address, &keyed, &peers[i], NULL, &ops[i]));
    assert_ok(anydma_connect(pair.initiator.dma, pair.address, &keyed, &numeric, &timely, &op));

    int status = anydma_op_wait(op, 10000);

    resolver_stands_still = false;
    assert_int_equal(status, 0);
    finish(op, 0);
    anydma_peer_release(numeric);
    for (size_t i = 0; i < CONNECTS; i++) {
        finish(ops[i], 0);
        anydma_peer_release(peers[i]);
    }
    assert_int_equal(look_ups, CONNECTS);
    pair_close(&pair);
}

static void an_address_of_no_use_does_not_hide_the_cause(void **state)
{
    anydma_server_t *server;
    anydma_peer_t *peer;
    struct pair pair;
    char address[ANYDMA_ADDRESS_SIZE];

    (void)state;
    pair_open(&pair, (struct pair_settings){.unconnected = true});

    /* Bound, so that nobody else comes to listen there. */
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in name = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof name;

    assert_int_equal(bind(fd, (struct sockaddr *)&name, size), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&name, &size), 0);
    snprintf(address, sizeof address, "dual.test:%d", ntohs(name.sin_port));
    assert_status(anydma_connect(pair.initiator.dma, address, &keyed, &peer, NULL, NULL),
                  -ECONNREFUSED);
    assert_status(anydma_listen(pair.exporter.dma, "bad.dual.test:0", &keyed, &server), -EINVAL);
    close(fd);
    pair_close(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_look_ups_hold_up_no_other_connection),
        cmocka_unit_test(an_address_of_no_use_does_not_hide_the_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
