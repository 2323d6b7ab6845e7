/* Registration, NICs and faults, on the stand-in libfabric. */
#include "ofi/rdma_rig.h"
#include "topology/machine.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define for_each_provider(name)                                                                    \
    for (const char *const *at_ = providers, *(name);                                              \
         at_ < providers + LENGTH_OF(providers) && ((name) = *at_); at_++)

static void stable_memory_stays_registered_until_a_refresh(void **state)
{
    struct pair *pair = standin_open((struct standin_ofi_settings){0}, NULL);
    anydma_region_opts_t opts = {sizeof opts, ANYDMA_REGION_STABLE, .page_size = 2 * MB};
    anydma_region_t *far = rig_region(&pair->rig, "host", MB, 1), *local;
    struct exposed range;

    (void)state;
    assert_ok(anydma_region_wrap(pair->rig.dma, pages_fresh(NULL, 4 * MB), 4 * MB, &opts, &local));
    range_open(pair, &range, far, 0, MB, true);

    int64_t before = standin->registered_bytes;
    int registrations = standin->registrations;

    for (int round = 1; round <= 2; round++) {
        pair_read(pair, &range, local, 0, 0, MB);
        pair_write(pair, &range, local, 3 * MB, 0, MB);
        assert_int_equal(standin->registrations, registrations + round);
        assert_int_equal(standin->registered_bytes, before + 4 * MB);
        assert_int_equal(standin->page_size, 2 * MB);
        if (round == 1)
            assert_ok(anydma_region_refresh(local, 0, 1));
        else
            anydma_region_release(local);
        assert_int_equal(standin->registered_bytes, before);
    }
    range_close(&range);
    standin_close(pair);
}

static int64_t registered_on_return;

static void registered_note(struct pair *pair)
{
    (void)pair;
    registered_on_return = standin->registered_bytes;
}

static void movable_memory_is_registered_only_while_it_moves(void **state)
{
    (void)state;
    for_each_provider(provider)
    {
        struct pair *pair = standin_open((struct standin_ofi_settings){.provider = provider}, NULL);
        anydma_region_t *local = pair_wrap(pair, pages_fresh(NULL, 4 * MB), 4 * MB, false);
        struct span spans[] = {{0, 0, 10}, {3 * MB, 10, 10}};
        struct step step = step_of(local, 5, 0, MB, false);
        struct exposed range;

        range_open(pair, &range, rig_region(&pair->rig, "host", MB, 1), 0, MB, false);

        int64_t before = standin->registered_bytes;

        pair->on_return = registered_note;
        standin->hold(true);
        ofi_post(range.target, &step, false);
        assert_eventually(standin->in_flight);
        assert_int_equal(standin->registered_bytes, before + MB);
        standin->hold(false);
        pair_await(pair, 1);
        assert_int_equal(registered_on_return, before);
        assert_pattern(bytes_of(local) + 5, MB, 1, 0);

        step = step_of(local, 0, 0, 20, false);
        step.spans = spans;
        step.span_count = 2;
        assert_contains(pair_run(pair, &range, step, false).fault.text, "scattered");
        range_close(&range);
        standin_close(pair);
    }
}

static void a_nic_that_pages_on_demand_is_given_movable_host_memory(void **state)
{
    struct pair *pair =
        standin_open((struct standin_ofi_settings){.provider = "cxi", .on_demand = true}, NULL);
    anydma_region_t *local = rig_region(&pair->rig, "host", MB, 0);
    unsigned char *pages = pages_fresh(NULL, MB);
    struct exposed range;

    (void)state;
    range_open(pair, &range, pair_wrap(pair, pages, MB, false), 0, MB, false);
    pattern_fill(pages_fresh(pages, MB), MB, 1, 0);
    pair_read(pair, &range, local, 0, 0, MB);
    assert_pattern(bytes_of(local), MB, 1, 0);
    range_close(&range);
    standin_close(pair);
}

static void memory_that_is_read_only_or_partly_backed_is_registered(void **state)
{
    struct pair *pair = standin_open((struct standin_ofi_settings){0}, NULL);
    anydma_region_t *far = rig_region(&pair->rig, "host", MB, 0);
    unsigned char *fixed = pages_fresh(NULL, MB), *sparse = pages_fresh(NULL, 8 * MB);
    anydma_region_t *partly = pair_wrap(pair, sparse, 8 * MB, true);
    struct exposed range;

    (void)state;
    pattern_fill(fixed, MB, 1, 0);
    assert_int_equal(mprotect(fixed, MB, PROT_READ), 0);
    assert_int_equal(mprotect(sparse + 2 * MB, 6 * MB, PROT_NONE), 0);
    range_open(pair, &range, far, 0, MB, true);

    struct step step = step_of(pair_wrap(pair, fixed, MB, true), 0, 0, MB, true);

    step.src.flags |= ANYDMA_TRAIT_READ_ONLY;
    assert_done(pair_run(pair, &range, step, true));
    pair_read(pair, &range, partly, MB, 0, MB);
    assert_pattern(sparse + MB, MB, 1, 0);
    step = pair_run(pair, &range, step_of(partly, 4 * MB, 0, MB, false), false);
    assert_int_equal(step.outcome, STEP_REFUSED);
    assert_contains(step.fault.text, "cannot register");
    range_close(&range);
    standin_close(pair);
}

static void regions_may_be_larger_than_a_registration(void **state)
{
    (void)state;
    for_each_provider(provider)
    {
        struct pair *pair = standin_open((struct standin_ofi_settings){.provider = provider,
                                                                       .largest = 700 * KB,
                                                                       .full_every = 5},
                                         NULL);
        anydma_region_t *far = rig_region(&pair->rig, "host", 6 * MB, 1);
        anydma_region_t *local = rig_region(&pair->rig, "host", 6 * MB, 0);
        struct exposed range;

        range_open(pair, &range, far, 99, 5 * MB + 1, true);
        pair_read(pair, &range, local, 4001, 7, 5 * MB - 6);
        assert_pattern(bytes_of(local) + 4001, 5 * MB - 6, 1, 106);
        pair_write(pair, &range, local, 4001, 0, 5 * MB - 6);
        assert_pattern(bytes_of(far) + 99, 5 * MB - 6, 1, 106);
        range_close(&range);
        standin_close(pair);
    }
}

static void an_abandoned_write_comes_back_once_it_has_landed(void **state)
{
    (void)state;
    for_each_provider(provider)
    {
        struct pair *pair = standin_open((struct standin_ofi_settings){.provider = provider}, NULL);
        anydma_region_t *far = rig_region(&pair->rig, "host", 40 * MB, 0);
        anydma_region_t *local = rig_region(&pair->rig, "host", 40 * MB, 0);
        struct step step = step_of(local, 0, 0, 40 * MB, true), waiting = step;
        struct exposed range;

        pattern_fill(bytes_of(local), MB, 1, 0);
        range_open(pair, &range, far, 0, 40 * MB, true);
        standin->hold(true);
        ofi_post(range.target, &step, true);
        ofi_post(range.target, &waiting, true);
        assert_eventually(standin->in_flight);
        ofi_abandon(range.target, &step);
        ofi_abandon(range.target, &waiting);
        pair_await(pair, 1);
        assert_int_equal(waiting.fault.code, -ECANCELED);
        standin->hold(false);
        pair_await(pair, 2);
        assert_int_equal(step.fault.code, -ECANCELED);
        assert_pattern(bytes_of(far), MB, 1, 0);
        range_close(&range);
        standin_close(pair);
    }
}

/* A read finds the queue full until the write has completed, and then the connection broken. */
static int flush_error(bool write)
{
    return write ? 0 : standin->in_flight ? FI_EAGAIN : FI_EIO;
}

static void a_write_that_cannot_be_flushed_is_not_done(void **state)
{
    struct pair *pair =
        standin_open((struct standin_ofi_settings){.post_error = flush_error}, NULL);
    struct step step = step_of(rig_region(&pair->rig, "host", KB, 1), 0, 0, KB, true);
    struct exposed range;

    (void)state;
    range_open(pair, &range, rig_region(&pair->rig, "host", KB, 0), 0, KB, true);
    step = pair_run(pair, &range, step, true);
    assert_int_equal(step.outcome, STEP_FAILED);
    assert_int_equal(step.fault.code, -ECONNRESET);
    range_close(&range);
    standin_close(pair);
}

static void a_silent_nic_times_out_and_can_be_cut(void **state)
{
    (void)state;
    for_each_provider(provider)
    {
        struct pair *pair = standin_open((struct standin_ofi_settings){.provider = provider}, NULL);
        anydma_region_t *local = rig_region(&pair->rig, "host", MB, 2);
        struct step step = step_of(local, 0, 0, MB, false);
        struct exposed range;
        struct fault fault;

        range_open(pair, &range, rig_region(&pair->rig, "host", MB, 1), 0, MB, false);
        standin->hold(true);
        assert_int_equal(ofi_target_probe(range.target, 5, &fault), -ENOTSUP);
        assert_contains(fault.text, "did not answer within 5 ms");
        ofi_post(range.target, &step, false);
        assert_eventually(standin->registered_bytes >= (int64_t)(2 * MB) && standin->in_flight);
        ofi_party_cut(pair->initiator, &(struct fault){-ETIMEDOUT, 0, "it fell silent"});
        assert_int_equal(step.fault.code, -ETIMEDOUT);
        assert_int_equal(standin->in_flight, 0);
        standin->hold(false);
        assert_pattern(bytes_of(local), MB, 2, 0);
        range_close(&range);
        standin_close(pair);
    }
}

/* NIC 0 is on node 0, NIC 1 below its switch, and NIC 2 on node 1. */
static void the_nearest_nic_that_works_is_taken(void **state)
{
    static const struct {
        const char *local, *far, *named;
        unsigned isolated, initiates, serves;
    } cases[] = {
        {"emu:0", "emu:1", NULL, 0, 1, 2},       {"emu:1", "emu:0", NULL, 0, 2, 1},
        {"emu:2", "emu:2", NULL, 0, 0, 0},       {"emu:0", "emu:1", "nic0", 0, 0, 0},
        {"emu:0", "emu:1", NULL, 1U << 1, 0, 2}, {"emu:0", "emu:1", NULL, 1U << 2, 2, 2},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        pair_settings.nic = cases[i].named;

        struct pair *pair = standin_open(
            (struct standin_ofi_settings){.all_nics = true, .isolated = cases[i].isolated},
            "dmabuf,pci=" GPU_ON_SWITCH ";dmabuf,pci=" GPU_ON_NODE_1
            ";dmabuf,pci=" GPU_IN_SLOW_SLOT);
        anydma_region_t *local = rig_region(&pair->rig, cases[i].local, MB, 0);
        struct exposed range;

        range_open(pair, &range, rig_region(&pair->rig, cases[i].far, MB, 1), 0, MB, false);
        pair_read(pair, &range, local, 0, 0, MB);
        assert_region(pair->rig.dma, local, 0, MB, 1, 0);
        assert_int_equal(standin->initiated[cases[i].initiates], MB);
        assert_int_equal(standin->served[cases[i].serves], MB);
        range_close(&range);
        standin_close(pair);
    }
    pair_settings.nic = NULL;
}

static void assert_party_refused(struct pair *pair, struct ofi_settings settings, const char *why)
{
    struct ofi_party *party;
    struct fault fault;

    assert_int_equal(ofi_party_open(pair->ofis[0], &settings, &party, &pair->nic, &fault),
                     -ENOTSUP);
    assert_contains(fault.text, why);
}

static void what_would_be_unsafe_or_is_missing_is_refused(void **state)
{
    struct pair *pair = standin_open((struct standin_ofi_settings){0}, NULL);
    struct ofi_settings named = pair_settings, confined = {.way = WAY_RDMA};

    (void)state;
    named.nic = "nic";
    assert_party_refused(pair, named, "no RDMA NIC called \"nic\"");
    confined.local.ss_family = AF_UNIX;
    assert_party_refused(pair, confined, "unless it is named: nic0");
    standin->settings.caches = true;
    assert_party_refused(pair, pair_settings, "FI_MR_CACHE_MAX_COUNT=0");
    standin->settings.provider = "cxi";
    assert_party_refused(pair, pair_settings, "FI_MR_CACHE_MAX_COUNT=0");
    standin->settings.provider = NULL;
    standin_close(pair);
}

static void efa_takes_no_signal_and_survives_a_lost_peer(void **state)
{
    struct sigaction before, after;

    (void)state;
    sigaction(SIGINT, NULL, &before);

    struct pair *pair = standin_open((struct standin_ofi_settings){.provider = "efa"}, NULL);
    anydma_region_t *local = rig_region(&pair->rig, "host", MB, 0);
    struct exposed range;

    sigaction(SIGINT, NULL, &after);
    assert_ptr_equal(after.sa_handler, before.sa_handler);
    range_open(pair, &range, rig_region(&pair->rig, "host", MB, 1), 0, MB, false);
    ofi_party_cut(pair->exporter, &(struct fault){-ECANCELED, 0, "it is gone"});
    assert_int_equal(pair_run(pair, &range, step_of(local, 0, 0, MB, false), false).fault.code,
                     -ECONNRESET);
    assert_true(standin->stray_errors);
    assert_eventually(standin->stray_errors_read == standin->stray_errors);
    range_close(&range);
    standin_close(pair);
}

static void a_provider_with_no_fd_or_a_taken_key_works(void **state)
{
    struct pair *pair = standin_open(
        (struct standin_ofi_settings){.provider = "cxi", .no_wait_fd = true, .taken_keys = 3},
        NULL);
    anydma_region_t *local = rig_region(&pair->rig, "host", MB, 0);
    struct step step = step_of(local, 0, 0, MB, false);
    struct exposed range;

    (void)state;
    range_open(pair, &range, rig_region(&pair->rig, "host", MB, 1), 0, MB, false);
    standin->hold(true);
    ofi_post(range.target, &step, false);
    nap_ms(30);
    standin->hold(false);
    pair_await(pair, 1);
    assert_pattern(bytes_of(local), MB, 1, 0);
    range_close(&range);
    standin_close(pair);
}

static void steps_count(void *arg, struct list *steps)
{
    (void)steps;
    ++*(atomic_int *)arg;
}

/* Whatever happens, no wrong byte is called done. */
static void session_try(struct pair *pair, anydma_region_t *region)
{
    struct ofi_settings settings = pair_settings;
    struct step step = step_of(region, MB, 0, MB, false);
    struct exposed range = {0};
    atomic_int returned = 0;
    struct fault fault;

    pattern_fill(bytes_of(region) + MB, MB, 2, 0);
    settings.ended = steps_count;
    settings.arg = &returned;
    if (!ofi_party_open(pair->ofis[0], &pair_settings, &pair->exporter, &pair->nic, &fault) &&
        !ofi_party_open(pair->ofis[1], &settings, &pair->initiator, &pair->nic, &fault) &&
        !range_expose(pair, &range, region, 0, MB, false, &fault) &&
        !ofi_target_open(pair->initiator, range.ticket, range.ticket_size, MB, &range.target,
                         &fault)) {
        ofi_post(range.target, &step, false);
        assert_eventually(returned);
        fault = step.fault;
    }
    if (step.outcome == STEP_DONE)
        assert_pattern(bytes_of(region) + MB, MB, 1, 0);
    else
        assert_int_equal(fault.code, -ENOTSUP);
    range_close(&range);
}

static void parties_close(struct pair *pair)
{
    ofi_party_close(pair->initiator);
    ofi_party_close(pair->exporter);
    pair->initiator = pair->exporter = NULL;
    assert_int_equal(standin->objects, 0);
}

static void any_call_may_fail_and_nothing_leaks(void **state)
{
    (void)state;
    for_each_provider(provider)
    {
        struct pair *pair = standin_open((struct standin_ofi_settings){.provider = provider}, NULL);
        anydma_region_t *region = rig_region(&pair->rig, "host", 2 * MB, 1);
        unsigned call = 0;

        for (parties_close(pair); !standin->settings.fail_countdown; parties_close(pair)) {
            standin->settings.fail_countdown = ++call;
            session_try(pair, region);
        }
        assert_in_range(call, 15, 40);
        standin_close(pair);
    }
}

static void finding_append(const anydma_finding_t *finding, void *arg)
{
    snprintf((char *)arg + strlen(arg), 200, "%s: %s\n", finding->subject, finding->text);
}

static void the_survey_lists_the_nics(void **state)
{
    char text[2000] = "";
    const struct finding_sink sink = {finding_append, text};

    (void)state;
    standin->settings = (struct standin_ofi_settings){.all_nics = true};
    ofi_survey(&sink);
    assert_string_equal(text, "NICs: this host has no RDMA NIC\n");
    machine_write("sys/class/infiniband/nic0/node_type", "1: CA");
    ofi_survey(&sink);
    assert_contains(text, "libfabric: version 2.0\n");
    assert_contains(text, "nic2: verbs at 10.9.2.1, 200 Gb/s, 0000:84:00.0; takes device memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stable_memory_stays_registered_until_a_refresh),
        cmocka_unit_test(movable_memory_is_registered_only_while_it_moves),
        cmocka_unit_test(a_nic_that_pages_on_demand_is_given_movable_host_memory),
        cmocka_unit_test(memory_that_is_read_only_or_partly_backed_is_registered),
        cmocka_unit_test(regions_may_be_larger_than_a_registration),
        cmocka_unit_test(an_abandoned_write_comes_back_once_it_has_landed),
        cmocka_unit_test(a_write_that_cannot_be_flushed_is_not_done),
        cmocka_unit_test(a_silent_nic_times_out_and_can_be_cut),
        machine_test(the_nearest_nic_that_works_is_taken),
        cmocka_unit_test(what_would_be_unsafe_or_is_missing_is_refused),
        cmocka_unit_test(efa_takes_no_signal_and_survives_a_lost_peer),
        cmocka_unit_test(a_provider_with_no_fd_or_a_taken_key_works),
        cmocka_unit_test(any_call_may_fail_and_nothing_leaks),
        machine_test(the_survey_lists_the_nics),
    };

    return cmocka_run_group_tests(tests, standin_load, NULL);
}
