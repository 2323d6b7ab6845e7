/* What one kind of memory owes beyond plain copies. */
#include "suite.h"

#include "command.h"
#include "leg.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define LIST_SEGMENTS 96
#define CANCEL_ROUNDS 6
#define THREAD_COUNT 4
#define THREAD_ROUNDS 6
#define WRAP_OFFSET (64 * KIB + 24)

/* Every check starts with the data in `input`, and with `memory` and `output` just allocated. */
struct trial {
    const struct suite *suite;
    struct area input, memory, output; /* on the host, the subject, and the host */
    struct verdict verdict;
};

/* Makes a second region of the memory from WRAP_OFFSET on, as a caller would of their own. */
static bool trial_wrap(struct trial *trial, struct area *wrapped)
{
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_region_info_t again = ANYDMA_INIT(anydma_region_info_t);
    anydma_region_opts_t opts = ANYDMA_INIT(anydma_region_opts_t);
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);
    uint64_t size = AREA_BYTES - WRAP_OFFSET;
    anydma_t *dma = trial->suite->dma;
    int status = anydma_region_info(trial->memory.region, &info);

    if (!verdict_expect(&trial->verdict, status, 0, "asking about the region"))
        return false;
    /* A bare pointer must be recognised; handles mean something only with their runtime. */
    if (!anydma_region_native(trial->memory.region, &native) && (native.context || native.buffer)) {
        opts.device = info.device;
        opts.native = &native;
    }
    if (native.buffer) {
        native.offset += WRAP_OFFSET;
        status = anydma_region_wrap_native(dma, size, &opts, &wrapped->region);
    } else if (info.pointer) {
        status = anydma_region_wrap(dma, (char *)info.pointer + WRAP_OFFSET, size, &opts,
                                    &wrapped->region);
    } else {
        return verdict_fail(&trial->verdict, "the region has neither a pointer nor a handle");
    }
    if (!status)
        status = anydma_region_info(wrapped->region, &again);
    if (!verdict_expect(&trial->verdict, status, 0, "wrapping"))
        return false;
    /* Host memory that a runtime allocated is the host's just as well. */
    if (strcmp(again.device, info.device) != 0 && !(info.traits & ANYDMA_TRAIT_HOST_MEMORY))
        return verdict_fail(&trial->verdict, "the memory was taken for that of %s", again.device);
    return true;
}

static bool check_wrap(struct trial *trial)
{
    const struct span through_wrapped = {5, 9, 300001};
    const struct span seen_in_memory = {WRAP_OFFSET + 5, 9, 300001};
    const struct suite *suite = trial->suite;
    struct verdict *verdict = &trial->verdict;
    struct area wrapped = AREA_CLOSED;
    bool right = trial_wrap(trial, &wrapped) && area_fill(suite, &trial->memory, verdict) &&
                 area_holds(suite, &wrapped, 0, suite->data + WRAP_OFFSET, MIB, verdict) &&
                 span_try(suite, &wrapped, &trial->input, through_wrapped, verdict);

    /* Releasing a wrapped region leaves the memory to its owner. */
    area_close(&wrapped);
    return right && span_check(suite, &trial->memory, seen_in_memory, true, verdict);
}

/* Segments of many lengths and in no order; one of them is empty, and some are neighbours. */
static bool list_try(struct trial *trial, const struct area *dst, const struct area *src)
{
    const struct span whole = {0, 0, (uint64_t)LIST_SEGMENTS * (LIST_SEGMENTS - 1) / 2 * 131};
    anydma_copy_opts_t opts = ANYDMA_INIT(anydma_copy_opts_t);
    struct verdict *verdict = &trial->verdict;
    anydma_segment_t segments[LIST_SEGMENTS];
    int statuses[LIST_SEGMENTS];
    anydma_op_t *op = NULL;
    uint64_t offset = 0;
    bool right;

    for (uint64_t i = 0; i < LIST_SEGMENTS; offset += i++ * 131) {
        uint64_t position = i / 2 * 2 * 7 % LIST_SEGMENTS + i % 2;

        segments[position] = span_segment(dst, src, (struct span){offset, offset, i * 131});
    }
    opts.timeout_ms = OP_TIMEOUT_MS;
    right = span_arm(trial->suite, dst, whole, verdict) &&
            verdict_expect(verdict,
                           anydma_copy_list(trial->suite->dma, segments, LIST_SEGMENTS, &opts, &op),
                           0, "a list") &&
            verdict_await(verdict, op, 0, "a list") &&
            verdict_expect(verdict, anydma_op_segments(op, 0, LIST_SEGMENTS, statuses), 0,
                           "asking about the segments");
    anydma_op_release(op);
    for (size_t i = 0; i < LIST_SEGMENTS && right; i++)
        right = verdict_expect(verdict, statuses[i], 0, "a segment of a list that succeeded");
    return right && span_check(trial->suite, dst, whole, true, verdict);
}

static bool check_lists(struct trial *trial)
{
    return list_try(trial, &trial->memory, &trial->input) &&
           list_try(trial, &trial->output, &trial->memory);
}

/* Posts an upload, and a download of the same span that depends on it. */
static bool chain_post(struct trial *trial, struct span span, anydma_op_t *ops[2])
{
    anydma_copy_opts_t opts = ANYDMA_INIT(anydma_copy_opts_t);
    int status = span_copy(&trial->memory, &trial->input, span, NULL, &ops[0]);

    opts.after = ops;
    opts.after_count = 1;
    if (!status)
        status = span_copy(&trial->output, &trial->memory, span, &opts, &ops[1]);
    return verdict_expect(&trial->verdict, status, 0, "posting a copy");
}

static bool check_dependencies(struct trial *trial)
{
    const struct span span = {17, 17, 2 * MIB + 5};
    struct verdict *verdict = &trial->verdict;
    anydma_op_t *ops[2] = {0};
    bool right = span_arm(trial->suite, &trial->memory, span, verdict) &&
                 span_arm(trial->suite, &trial->output, span, verdict) &&
                 chain_post(trial, span, ops) &&
                 verdict_await(verdict, ops[1], 0, "a dependent copy") &&
                 verdict_expect(verdict, anydma_op_wait(ops[0], 0), 0, "its dependency") &&
                 span_check(trial->suite, &trial->output, span, true, verdict);

    op_abandon(&ops[0]);
    op_abandon(&ops[1]);
    return right;
}

/*
 * Cancels one op of a chain. It may still succeed. If it does not, what depends on it must not
 * run, and once both have ended no byte may land in either destination.
 */
static bool cancel_try(struct trial *trial, struct span span, unsigned round)
{
    const struct suite *suite = trial->suite;
    struct verdict *verdict = &trial->verdict;
    anydma_op_t *ops[2] = {0};
    bool right = span_arm(suite, &trial->output, span, verdict) && chain_post(trial, span, ops);

    if (right) {
        int upload, download;

        if (round % 2)
            anydma_op_wait(ops[0], -1);
        if (round >= 2)
            nanosleep(&(struct timespec){.tv_nsec = 20000L * round}, NULL);
        anydma_op_cancel(ops[round % 2]);
        upload = anydma_op_wait(ops[0], -1);
        download = anydma_op_wait(ops[1], -1);
        right = verdict_await(verdict, ops[0], upload == -ECANCELED ? upload : 0, "an upload") &&
                verdict_await(verdict, ops[1], upload || download == -ECANCELED ? -ECANCELED : 0,
                              "the download that depends on it");
        if (right && (upload || !download))
            right = span_check(suite, &trial->output, span, !download, verdict);
    }
    op_abandon(&ops[0]);
    op_abandon(&ops[1]);
    return right && span_arm(suite, &trial->output, span, verdict) &&
           span_arm(suite, &trial->memory, span, verdict) &&
           span_check(suite, &trial->memory, span, false, verdict) &&
           span_check(suite, &trial->output, span, false, verdict);
}

static bool check_cancel(struct trial *trial)
{
    const struct span span = {0, 0, MIB + 512 * KIB};

    for (unsigned round = 0; round < CANCEL_ROUNDS; round++) {
        if (!cancel_try(trial, span, round))
            return false;
    }
    return span_try(trial->suite, &trial->memory, &trial->input, span, &trial->verdict);
}

static bool check_ranges(struct trial *trial)
{
    static const struct {
        uint64_t offset, length;
    } outside[] = {
        {AREA_BYTES - 1, 2}, {AREA_BYTES, 1}, {AREA_BYTES + 1, 0},
        {0, AREA_BYTES + 1}, {UINT64_MAX, 2}, {2, UINT64_MAX},
    };
    anydma_region_t *memory = trial->memory.region, *host = trial->output.region;
    struct verdict *verdict = &trial->verdict;
    bool right = area_fill(trial->suite, &trial->memory, verdict);

    for (size_t i = 0; i < COUNT_OF(outside) && right; i++) {
        uint64_t offset = outside[i].offset, length = outside[i].length;

        right = verdict_expect(verdict, anydma_copy(memory, offset, host, 0, length, NULL, NULL),
                               -ERANGE, "a write past the end") &&
                verdict_expect(verdict, anydma_copy(host, 0, memory, offset, length, NULL, NULL),
                               -ERANGE, "a read past the end");
    }
    return right &&
           verdict_expect(verdict, anydma_copy(memory, 4095, memory, 0, 4096, NULL, NULL), -EINVAL,
                          "an overlapping copy") &&
           area_holds(trial->suite, &trial->memory, 0, trial->suite->data, AREA_BYTES, verdict);
}

struct worker {
    const struct trial *trial;
    pthread_t thread;
    unsigned index;
    struct verdict verdict;
};

/* The workers' ranges, guards included, touch each other at odd offsets. */
static void *worker_run(void *arg)
{
    const uint64_t length = 100003;
    struct worker *worker = arg;
    const struct trial *trial = worker->trial;

    for (unsigned round = 0; round < THREAD_ROUNDS; round++) {
        struct span span = {worker->index * (length + 2 * GUARD_BYTES),
                            (round * THREAD_COUNT + worker->index) * 1021, length};

        if (!span_try(trial->suite, &trial->memory, &trial->input, span, &worker->verdict))
            break;
    }
    return NULL;
}

static bool check_threads(struct trial *trial)
{
    struct worker workers[THREAD_COUNT];
    unsigned started = 0;

    for (; started < THREAD_COUNT; started++) {
        workers[started] = (struct worker){.trial = trial, .index = started};
        if (pthread_create(&workers[started].thread, NULL, worker_run, &workers[started]))
            break;
    }
    for (unsigned i = 0; i < started; i++) {
        pthread_join(workers[i].thread, NULL);
        if (trial->verdict.outcome == OUTCOME_PASSED)
            trial->verdict = workers[i].verdict;
    }
    return started == THREAD_COUNT || verdict_skip(&trial->verdict, "cannot start enough threads");
}

void behaviour_check(struct suite *suite, const struct subject *subject, const struct subject *host)
{
    static const struct {
        const char *name;
        bool (*run)(struct trial *trial);
    } checks[] = {
        {"wrap", check_wrap},     {"lists", check_lists},   {"dependencies", check_dependencies},
        {"cancel", check_cancel}, {"ranges", check_ranges}, {"threads", check_threads},
    };

    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        struct trial trial = {suite, AREA_CLOSED, AREA_CLOSED, AREA_CLOSED, {0}};

        if (area_open(suite, host, 1, &trial.input, &trial.verdict) &&
            area_open(suite, subject, 1, &trial.memory, &trial.verdict) &&
            area_open(suite, host, 1, &trial.output, &trial.verdict) &&
            area_fill(suite, &trial.input, &trial.verdict))
            checks[i].run(&trial);
        area_close(&trial.output);
        area_close(&trial.memory);
        area_close(&trial.input);
        suite_record(suite, subject->name, checks[i].name, &trial.verdict);
    }
}
