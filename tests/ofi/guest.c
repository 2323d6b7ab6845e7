/* Loading libfabric leaves no mark on the process, and strangers get nowhere. */
#include "ofi/pair.h"
#include "ofi/ticket.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CODE_BYTES 16

static const char *program;

static void strings_join(char *text, size_t size, char **strings)
{
    size_t used = 0;

    for (; *strings && used < size; strings++) {
        if (strcmp(*strings, "STANDIN_OFI_LOADED=1") != 0)
            used += (size_t)snprintf(text + used, size - used, "%s\n", *strings);
    }
}

/* The registration cache would overwrite the start of these. */
static void libc_code_read(unsigned char code[3][CODE_BYTES])
{
    const uintptr_t functions[] = {(uintptr_t)munmap, (uintptr_t)madvise, (uintptr_t)mremap};

    for (size_t i = 0; i < LENGTH_OF(functions); i++) {
        for (size_t j = 0; j < CODE_BYTES; j++)
            code[i][j] = ((const volatile unsigned char *)functions[i])[j];
    }
}

/* It has to be the first test. */
static void loading_leaves_no_mark(void **state)
{
    static char before[1 << 17], after[1 << 17];
    unsigned char code[2][3][CODE_BYTES];
    struct sigaction handlers[NSIG] = {0};

    (void)state;
    setenv("FI_MR_CACHE_MAX_COUNT", "100", 1);
    strings_join(before, sizeof before, environ);
    libc_code_read(code[0]);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &handlers[number]);

    struct pair *pair = pair_open(NULL);

    strings_join(after, sizeof after, environ);
    assert_true(!strcmp(before, after));
    assert_int_equal(!!getenv("STANDIN_OFI_LOADED"), !!getenv("STANDIN_OFI"));
    libc_code_read(code[1]);
    assert_memory_equal(code[0], code[1], sizeof code[0]);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction now = {0};

        sigaction(number, NULL, &now);
        assert_ptr_equal(now.sa_handler, handlers[number].sa_handler);
    }
    pair_close(pair);
}

static struct step endless;
static struct exposed endless_range;

static void endless_post(struct pair *pair)
{
    (void)pair;
    ofi_post(endless_range.target, &endless, false);
}

static int exit_while_busy(void)
{
    static struct pair *pair;

    pair = pair_open(NULL);

    anydma_region_t *region = rig_region(&pair->rig, "host", 2 * MB, 1);

    range_open(pair, &endless_range, region, 0, MB, false);
    endless = step_of(region, MB, 0, MB, false);
    pair->on_return = endless_post;
    endless_post(pair);
    assert_eventually(pair_returned(pair) > 3);
    return 0;
}

static void exit_in_mid_transfer_is_clean_and_silent(void **state)
{
    int output = memfd_create("output", 0), status;
    char text[2000] = "";
    pid_t child = fork();

    (void)state;
    if (!child) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
        execl(program, program, "exit", NULL);
        _exit(127);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(pread(output, text, sizeof text - 1, 0) >= 0);
    assert_string_equal(text, "");
    assert_int_equal(status, 0);
    close(output);
}

static struct ticket ticket_of(const struct exposed *range, uint64_t length)
{
    struct ticket ticket;
    struct fault fault;

    assert_int_equal(ticket_read(&ticket, range->ticket, range->ticket_size, length, &fault), 0);
    return ticket;
}

static void only_a_ticket_lets_anyone_in(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *region = rig_region(&pair->rig, "host", MB, 1);
    struct ofi_target *stranger;
    struct exposed range;
    struct fault fault;

    range_open(pair, &range, region, 0, KB, false);

    struct ticket ticket = ticket_of(&range, KB);

    ticket.door.secret[SECRET_SIZE - 1] ^= 1;
    ticket_write(&ticket, range.ticket);
    free(ticket.parts);
    assert_int_equal(
        ofi_target_open(pair->initiator, range.ticket, range.ticket_size, KB, &stranger, &fault),
        0);
    assert_int_equal(ofi_target_probe(stranger, 60000, &fault), -ENOTSUP);
    assert_contains(fault.text, "cannot reach");
    ofi_target_close(stranger);
    pair_read(pair, &range, region, KB, 0, KB);
    range_close(&range);
}

/* A target does not connect until it is used, so these tickets lead nowhere. */
static void a_damaged_ticket_is_refused_or_harmless(void **state)
{
    struct pair *pair = *state;
    struct ofi_target *target;
    struct exposed range;
    struct fault fault;
    uint64_t seed = 1;

    range_open(pair, &range, rig_region(&pair->rig, "host", MB, 1), 0, MB, false);
    for (size_t size = 0; size <= range.ticket_size; size++)
        assert_int_equal(ofi_target_open(pair->initiator, range.ticket, size,
                                         size == range.ticket_size ? MB + 1 : MB, &target, &fault),
                         -EPROTO);
    for (unsigned round = 0; round < 5000; round++) {
        unsigned char *bytes = memcpy(malloc(range.ticket_size), range.ticket, range.ticket_size);

        bytes[random_next(&seed) % 40] = (unsigned char)random_next(&seed);

        int code = ofi_target_open(pair->initiator, bytes, range.ticket_size,
                                   round % 2 ? MB : random_next(&seed), &target, &fault);

        assert_true(!code || code == -EPROTO || code == -ENOTSUP);
        if (!code)
            ofi_target_close(target);
        free(bytes);
    }
    range_close(&range);
}

static void keys_are_random_and_addresses_as_asked(void **state)
{
    static const struct {
        const char *control, *nic, *advertise, *expected;
    } cases[] = {
        {"::ffff:127.0.0.2", NULL, NULL, "127.0.0.2"},
        {"::ffff:127.0.0.2", "lo", NULL, "127.0.0.1"},
        {"::ffff:127.0.0.2", NULL, "127.0.0.3", "127.0.0.3"},
    };
    struct pair *pair = *state;
    anydma_region_t *region = rig_region(&pair->rig, "host", MB, 1);
    struct sockaddr_in6 *control = (struct sockaddr_in6 *)&pair_settings.local;
    char text[INET6_ADDRSTRLEN];
    uint64_t last = 0;

    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        struct exposed range;

        control->sin6_family = AF_INET6;
        inet_pton(AF_INET6, cases[i].control, &control->sin6_addr);
        pair_settings.nic = cases[i].nic;
        pair_settings.advertise = cases[i].advertise;
        pair_reconnect(pair);
        range_open(pair, &range, region, 0, KB, false);

        struct ticket ticket = ticket_of(&range, KB);

        assert_string_equal(address_format(&ticket.door.address, text), cases[i].expected);
        assert_in_range(__builtin_popcountll(ticket.parts[0].key ^ last), 6, 58);
        last = ticket.parts[0].key;
        free(ticket.parts);
        /* It is bound to the one address, so nobody answers at the advertised one. */
        assert_int_equal(pair_run(pair, &range, step_of(region, KB, 0, KB, false), false).outcome,
                         cases[i].advertise ? STEP_REFUSED : STEP_DONE);
        range_close(&range);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loading_leaves_no_mark),
        cmocka_unit_test(exit_in_mid_transfer_is_clean_and_silent),
        pair_test(only_a_ticket_lets_anyone_in),
        pair_test(a_damaged_ticket_is_refused_or_harmless),
    };
    const struct CMUnitTest tcp_tests[] = {pair_test(keys_are_random_and_addresses_as_asked)};

    program = argv[0];
    pair_choose();
    if (argc > 1)
        return exit_while_busy();

    int failed = cmocka_run_group_tests(tests, NULL, NULL);

    return pair_settings.way == WAY_RDMA ? failed
                                         : failed + cmocka_run_group_tests(tcp_tests, NULL, NULL);
}
