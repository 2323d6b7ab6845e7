/*
 * Fails the Nth allocation, system call or runtime call of each flow. A trial has to end with right
 * bytes or with an error that names its cause, in contexts that still work, and leave nothing.
 *
 * usage: test_sweep_RUNTIME [PATTERN [N]], such as "buffer*" or "stream/allocation" 12
 * It tries a sample of the Ns, or with ANYDMA_TEST_LARGE=1 every N in every manner.
 */
#include "sweep/flows.h"
#include "sweep/planted.h"
#include "sweep/runtime.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define HANG_MS 60000
#define SETTLE_MS 2000
#define CHEAP_P2P "device-p2p=1ns+99G,dmabuf-push=2ns+98G"

#define THREADS ANYDMA_CONFIG_NO_IO_URING
#define EVERYWHERE (FLOW_ON_RUNTIMES | FLOW_BACK_END)

static const struct flow flows[] = {
    {"file-to-device",
     flow_file_to_device,
     NULL,
     {.emu = "needs-import"},
     EVERYWHERE | FLOW_EVERY_ALLOCATION},
    {"file-to-device-threads",
     flow_file_to_device,
     NULL,
     {.flags = THREADS, .emu = "pinnable,bracketed"}},
    {"file-to-device-p2p", flow_file_to_device, NULL, {.emu = "p2p-io"}},
    {"device-to-file", flow_device_to_file, NULL, {.emu = "plain"}, FLOW_ON_RUNTIMES},
    {"device-to-file-threads", flow_device_to_file, NULL, {.flags = THREADS, .emu = "pinnable"}},
    {"device-to-device",
     flow_device_to_device,
     NULL,
     {.emu = "dmabuf;dmabuf", .costs = CHEAP_P2P},
     EVERYWHERE},
    {"device-to-device-bad-p2p",
     flow_device_to_device,
     NULL,
     {.emu = "p2p-zeros;pinnable,bracketed", .costs = CHEAP_P2P},
     FLOW_EVERY_ALLOCATION},
    {"memory-kinds", flow_memory_kinds, NULL, {.emu = "plain"}, EVERYWHERE},
    {"events", flow_events, NULL, {.emu = "p2p;p2p"}},
    {"block-table", flow_block_table, NULL, {.emu = "plain"}, FLOW_ON_RUNTIMES},
    {"file-list",
     flow_file_list,
     NULL,
     {.emu = "plain;plain", .max_open_files = 2},
     FLOW_ON_RUNTIMES},
    {"buffer",
     flow_buffer,
     NULL,
     {.emu = "plain;pinnable"},
     FLOW_ON_RUNTIMES | FLOW_EVERY_ALLOCATION},
    {"stream", flow_stream, NULL, {.emu = "plain"}, FLOW_ON_RUNTIMES | FLOW_EVERY_ALLOCATION},
    {"model-load-safetensors",
     flow_model_load,
     "sharded",
     {.emu = "plain"},
     FLOW_ON_RUNTIMES | FLOW_EVERY_ALLOCATION},
    {"model-load-gguf", flow_model_load, "gguf", {.emu = "pinnable"}},
    {"model-save",
     flow_model_save,
     NULL,
     {.emu = "plain"},
     FLOW_ON_RUNTIMES | FLOW_EVERY_ALLOCATION | FLOW_EVERY_ONWARD},
    {"peer-host",
     flow_peer_host,
     "local",
     {.emu = "plain"},
     FLOW_CONNECTS | FLOW_EVERY_ALLOCATION | FLOW_EVERY_SYSTEM_CALL},
    {"peer-device", flow_peer_device, "unix", {.emu = "plain"}, FLOW_CONNECTS | EVERYWHERE},
    {"peer-tls", flow_peer_device, "tls", {.emu = "plain"}, FLOW_CONNECTS | FLOW_EVERY_ALLOCATION},
    {"stream-from-server",
     flow_stream,
     "producer",
     {.emu = "plain"},
     FLOW_CONNECTS | FLOW_ON_RUNTIMES | FLOW_EVERY_ALLOCATION},
    {"stream-to-server",
     flow_stream,
     "consumer",
     {.emu = "plain"},
     FLOW_CONNECTS | FLOW_EVERY_ALLOCATION},
};

static const char *const kind_names[INJECT_KINDS] = {"allocation", "system-call", "interruption",
                                                     "runtime-call"};

struct sweep {
    const struct flow *flow;
    enum injection_kind kind;
    char name[64];
    bool brief;
    unsigned trials, failed, problems;
};

static long chosen_nth;
static bool large;

static struct injection_report sweep_try(struct sweep *sweep, enum manner manner, long nth)
{
    struct trial trial = {sweep->flow, sweep->kind, manner, nth, HANG_MS, SETTLE_MS, sweep->brief};
    char which[256];

    trial_run(&trial);
    sweep->trials += trial.report.faults > 0;
    sweep->failed += trial.failures > 0;
    if (*trial.problem) {
        trial_describe(&trial, which, sizeof which);
        print_error("%s: %s\n", which, trial.problem);
        sweep->problems++;
    }
    return trial.report;
}

/* What the process sets up once and keeps, such as a runtime's threads, is not a leak. */
static void flow_warm_up(const struct flow *flow)
{
    static const struct flow *warm;

    if (warm != flow)
        trial_run(&(struct trial){flow, .hang_ms = HANG_MS});
    warm = flow;
}

/* Threads race, so a trial may make a few more calls than were counted, or fewer. */
static void sweep_whole(struct sweep *sweep, enum manner manner, long points)
{
    for (long nth = 1; sweep_try(sweep, manner, nth).faults || nth < points; nth++)
        assert_true(nth < 10 * points + 10);
}

static bool sweep_is_always_whole(const struct sweep *sweep, enum manner manner)
{
    static const unsigned flags[INJECT_KINDS] = {FLOW_EVERY_ALLOCATION, FLOW_EVERY_SYSTEM_CALL};

    if (manner != ONLY_NTH && !(manner == FROM_NTH && (sweep->flow->flags & FLOW_EVERY_ONWARD)))
        return false;
    return sweep->flow->flags & flags[sweep->kind];
}

static void sweep_run(void **state)
{
    static uint64_t random = SAMPLE_SEED;
    struct sweep *sweep = *state;
    /* A call that is interrupted for ever is rightly made for ever. */
    unsigned manners = sweep->kind == INJECT_INTERRUPTION ? 1 : MANNERS;

    flow_warm_up(sweep->flow);

    long points = sweep_try(sweep, ONLY_NTH, 0).calls;

    assert_int_equal(sweep->problems, 0);
    for (enum manner manner = 0; manner < manners; manner++) {
        sweep->brief = !large && sweep_is_always_whole(sweep, manner);
        if (chosen_nth)
            sweep_try(sweep, manner, chosen_nth);
        else if (large || sweep->brief)
            sweep_whole(sweep, manner, points);
        else if (points)
            sweep_try(sweep, manner, 1 + (long)(random_next(&random) % (uint64_t)points));
    }
    print_message("%s: %ld points, %u trials, %u with an error\n", sweep->name, points,
                  sweep->trials, sweep->failed);
    assert_int_equal(sweep->problems, 0);
}

static bool sweep_applies(const struct flow *flow, enum injection_kind kind)
{
    if (!sweep_runtime.attach)
        return kind != INJECT_RUNTIME_CALL;
    /* A runtime is slow to open, so the short form has only its own calls, in a few flows. */
    if (kind == INJECT_INTERRUPTION || (kind != INJECT_RUNTIME_CALL && !large))
        return false;
    /* The opener of a stream maps the other end's frames, in a context of its own. */
    if (sweep_runtime.one_context && flow->run == flow_stream && (flow->flags & FLOW_CONNECTS))
        return false;
    if (sweep_runtime.nic && !(flow->flags & FLOW_CONNECTS))
        return false;
    return flow->flags & (kind == INJECT_RUNTIME_CALL && large ? FLOW_ON_RUNTIMES : FLOW_BACK_END);
}

static int folder_enter(void **state)
{
    static char folder[4096];
    const char *scratch = getenv("ANYDMA_TEST_SCRATCH");

    snprintf(folder, sizeof folder, "%s/sweep-XXXXXX", scratch ? scratch : "/var/tmp");
    if (!mkdtemp(folder) || chdir(folder) || mkdir(TRIAL_FOLDER, 0700))
        return -1;
    (void)state;
    sample_write(SAMPLE_PATH, "", 0, SAMPLE_BYTES);
    models_write();
    return 0;
}

static int entry_remove(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static int folder_leave(void **state)
{
    char folder[4096];

    (void)state;
    return !getcwd(folder, sizeof folder) || nftw(folder, entry_remove, 4, FTW_DEPTH | FTW_PHYS);
}

int main(int argc, char **argv)
{
    static struct sweep sweeps[LENGTH_OF(flows) * INJECT_KINDS];
    static struct CMUnitTest tests[LENGTH_OF(sweeps) + 2] = {
        cmocka_unit_test(a_planted_hang_is_found), cmocka_unit_test(planted_bugs_are_found)};
    size_t count = 2;

    large = getenv("ANYDMA_TEST_LARGE");
    for (size_t i = 0; i < LENGTH_OF(sweeps); i++) {
        struct sweep *sweep = &sweeps[i];

        *sweep = (struct sweep){.flow = &flows[i / INJECT_KINDS], .kind = i % INJECT_KINDS};
        snprintf(sweep->name, sizeof sweep->name, "%s/%s", sweep->flow->name,
                 kind_names[sweep->kind]);
        if (sweep_applies(sweep->flow, sweep->kind))
            tests[count++] = (struct CMUnitTest){sweep->name, sweep_run, .initial_state = sweep};
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    if (argc > 2)
        chosen_nth = strtol(argv[2], NULL, 10);
    if (sweep_runtime.attach)
        sweep_runtime.attach();
    return _cmocka_run_group_tests("sweep", tests, count, folder_enter, folder_leave);
}
