/* The fixture and the assertions of the tests of the cufile and hipfile hops. */
#include "standin/disk_suite.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct wanted_finding {
    const char *subject, *text, *remedy;
    int count;
};

int disk_setup(void **state)
{
    static struct disk_rig rig;

    disk_vendor.compat_allow(false);
    disk_configure(0);
    gpu_setup(state);
    rig = (struct disk_rig){.dma = *state, .fd = scratch_file(DISK_SIZE, DISK_SEED)};
    rig.file = region_of_fd(rig.dma, rig.fd);
    *state = &rig;
    return 0;
}

int disk_teardown(void **state)
{
    struct disk_rig *rig = *state;

    anydma_region_release(rig->gpu);
    anydma_region_release(rig->file);
    close(rig->fd);
    *state = rig->dma;
    gpu_teardown(state);
    assert_int_equal(disksim_count().handles, 0);
    assert_int_equal(disksim_count().pins, 0);
    return 0;
}

void disk_reopen(struct disk_rig *rig)
{
    anydma_region_release(rig->gpu);
    anydma_region_release(rig->file);
    anydma_close(rig->dma);
    assert_ok(anydma_open(NULL, &rig->dma));
    rig->gpu = NULL;
    rig->file = region_of_fd(rig->dma, rig->fd);
}

anydma_region_t *disk_gpu(struct disk_rig *rig)
{
    if (!(info_of(rig->file).traits & ANYDMA_TRAIT_DIRECT_IO))
        skip_because("the scratch folder's filesystem does not take O_DIRECT");
    if (!rig->gpu)
        rig->gpu = region_on(rig->dma, app.devices[0], DISK_SIZE);
    return rig->gpu;
}

static anydma_result_t load_checked(struct disk_rig *rig, anydma_region_t *dst, uint64_t length)
{
    region_fill(rig->dma, dst, 0, length, DISK_SEED + 1);
    file_evict(rig->fd);

    anydma_result_t result = copy_with(dst, 0, rig->file, 0, length, 0, NULL);

    assert_region(rig->dma, dst, 0, length, DISK_SEED, 0);
    return result;
}

void assert_loads_directly(struct disk_rig *rig, anydma_region_t *dst)
{
    uint64_t before = disksim_count().bytes_read;
    anydma_result_t result = load_checked(rig, dst, DISK_SIZE);

    assert_string_equal(result.message, "");
    assert_route(result, disk_vendor.hop);
    assert_int_equal(result.staged_bytes, 0);
    assert_int_equal(result.direct_bytes, DISK_SIZE);
    assert_true(disksim_count().bytes_read >= before + DISK_SIZE);
}

void assert_loads_staged(struct disk_rig *rig, anydma_region_t *dst, const char *reason)
{
    anydma_result_t result = load_checked(rig, dst, DISK_SIZE);

    assert_false(result.direct);
    assert_true(result.staged_bytes > 0);
    assert_contains(result.message, reason);
}

void assert_refused(struct disk_rig *rig, const char *cause, const char *remedy)
{
    const anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_COPY_DIRECT_ONLY};
    anydma_plan_t *plan = NULL;
    int rows = 0;

    assert_ok(anydma_explain(disk_gpu(rig), 0, rig->file, 0, DISK_SIZE, NULL, &plan));
    for (size_t i = 0; i < plan->rejected_count; i++) {
        const anydma_route_t *route = plan->rejected[i];

        if (strcmp(route_text(route->hops), disk_vendor.hop) != 0)
            continue;
        assert_false(route->usable);
        assert_contains(route->reason, cause);
        assert_contains(route->reason, remedy);
        rows++;
    }
    assert_int_equal(rows, 1);
    anydma_plan_release(plan);

    anydma_result_t result = load_checked(rig, rig->gpu, MB);

    assert_int_equal(result.staged_bytes, MB);
    assert_contains(result.message, cause);
    assert_status(anydma_copy(rig->gpu, 0, rig->file, 0, DISK_SIZE, &opts, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), cause);
}

static void finding_match(const anydma_finding_t *finding, void *arg)
{
    struct wanted_finding *wanted = arg;

    if (strcmp(finding->subject, wanted->subject) != 0)
        return;
    assert_string_equal(finding->topic, "storage");
    assert_contains(finding->text, wanted->text);
    assert_int_equal(!finding->remedy, !wanted->remedy);
    if (finding->remedy && wanted->remedy)
        assert_contains(finding->remedy, wanted->remedy);
    wanted->count++;
}

void assert_finding(anydma_t *dma, const char *subject, const char *text, const char *remedy)
{
    struct wanted_finding wanted = {subject, text, remedy, 0};

    assert_ok(anydma_survey(dma, finding_match, &wanted));
    assert_int_equal(wanted.count, 1);
}

struct gated_read gated_read_begin(struct disk_rig *rig, anydma_region_t *dst)
{
    struct gated_read read = {latch_make(rig->dma), NULL, app_stream_open(0)};
    anydma_copy_opts_t opts = {
        .struct_size = sizeof opts, .after = &read.latch.op, .after_count = 1};
    anydma_event_t event = {.struct_size = sizeof event, .stream = read.stream};

    assert_ok(anydma_copy(dst, 0, rig->file, 0, DISK_SIZE, &opts, &read.op));
    assert_ok(anydma_op_signal(read.op, dst, &event));
    return read;
}

anydma_result_t gated_read_end(struct gated_read *read)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    latch_open(&read->latch);
    assert_ok(anydma_op_wait(read->op, -1));
    assert_ok(anydma_op_result(read->op, &result));
    anydma_op_release(read->op);
    app_stream_wait(read->stream);
    app_stream_close(read->stream);
    return result;
}
