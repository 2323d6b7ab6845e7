/* Copies through a vendor's disk library. */
#include "standin/disk_suite.h"

#include "device/gpu/disk_calls.h"

#include <sys/resource.h>
#include <unistd.h>

#define BLOCK (4 * KB)

static void a_read_is_direct_and_registers_once(void **state)
{
    struct disk_rig *rig = *state;
    anydma_plan_t *plan = NULL;

    assert_loads_directly(rig, disk_gpu(rig));
    assert_loads_directly(rig, rig->gpu);
    assert_route(copy_with(rig->gpu, 0, rig->file, BLOCK, BLOCK, 0, NULL), disk_vendor.hop);
    assert_region(rig->dma, rig->gpu, 0, BLOCK, DISK_SEED, BLOCK);
    assert_int_equal(disksim_count().handles_made, 1);
    assert_int_equal(disksim_count().pins_made, disk_vendor.pins);
    assert_ok(anydma_explain(rig->gpu, 0, rig->file, 0, DISK_SIZE, NULL, &plan));
    assert_string_equal(route_text(plan->chosen->hops), disk_vendor.hop);
    anydma_plan_release(plan);
    assert_ok(anydma_region_refresh(rig->gpu, 0, 1));
    assert_int_equal(disksim_count().pins, 0);
    assert_loads_directly(rig, rig->gpu);
}

static void the_other_device_is_made_current(void **state)
{
    struct disk_rig *rig = *state;
    anydma_region_t *other = region_on(rig->dma, app.devices[1], DISK_SIZE);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};

    assert_loads_directly(rig, other);
    assert_ok(anydma_copy(other, 0, rig->file, BLOCK, BLOCK, &opts, NULL));
    assert_route(result, disk_vendor.hop);
    assert_region(rig->dma, other, 0, BLOCK, DISK_SEED, BLOCK);
    anydma_region_release(other);
}

static void writes_are_direct_only_when_asked(void **state)
{
    struct disk_rig *rig = *state;

    region_fill(rig->dma, disk_gpu(rig), 0, DISK_SIZE, 1);

    anydma_result_t result = copy_with(rig->file, 0, rig->gpu, 0, DISK_SIZE, 0, NULL);

    assert_contains(result.message, "opt-in");
    assert_int_equal(disksim_count().bytes_written, 0);
    result = copy_with(rig->file, MB, rig->gpu, 0, DISK_SIZE, ANYDMA_COPY_P2P_WRITE, NULL);
    assert_route(result, disk_vendor.hop);
    assert_int_equal(result.staged_bytes, 0);
    assert_true(disksim_count().bytes_written >= DISK_SIZE);
    assert_file(rig->fd, 0, MB, 1, 0);
    assert_file(rig->fd, MB, DISK_SIZE, 1, 0);
}

static void unaligned_edges_go_another_way(void **state)
{
    struct disk_rig *rig = *state;
    const uint64_t start = BLOCK + 513, length = 9 * MB + 700, end = start + length;

    region_fill(rig->dma, disk_gpu(rig), 0, DISK_SIZE, 1);

    anydma_result_t result = copy_with(rig->gpu, start, rig->file, start, length, 0, NULL);

    assert_route(result, disk_vendor.hop);
    assert_true(result.direct);
    assert_int_equal(result.direct_bytes, 9 * MB - BLOCK);
    assert_region(rig->dma, rig->gpu, 0, start, 1, 0);
    assert_region(rig->dma, rig->gpu, start, length, DISK_SEED, start);
    assert_region(rig->dma, rig->gpu, end, BLOCK, 1, end);

    region_fill(rig->dma, rig->gpu, 0, DISK_SIZE, 2);
    result = copy_with(rig->file, start, rig->gpu, start, length, ANYDMA_COPY_P2P_WRITE, NULL);
    assert_route(result, disk_vendor.hop);
    assert_file(rig->fd, 0, start, DISK_SEED, 0);
    assert_file(rig->fd, start, length, 2, start);
    assert_file(rig->fd, end, BLOCK, DISK_SEED, end);
}

/* 512 bytes would do for the disk, but not for the library. */
static void offsets_that_disagree_are_staged(void **state)
{
    struct disk_rig *rig = *state;
    anydma_result_t result = copy_with(disk_gpu(rig), 512, rig->file, 0, MB, 0, NULL);

    assert_int_equal(result.staged_bytes, MB);
    assert_contains(result.message, "whole blocks");
    assert_region(rig->dma, rig->gpu, 512, MB, DISK_SEED, 0);
}

static void a_short_count_is_continued_at_a_block(void **state)
{
    struct disk_rig *rig = *state;

    disk_configure(.most_bytes = 3 * MB + 512);
    assert_loads_directly(rig, disk_gpu(rig));
}

static void an_unsupported_filesystem_is_refused(void **state)
{
    disk_configure(.wrong_filesystem = true);
    assert_refused(*state, disk_vendor.file_cause, "ext4");
    assert_int_equal(disksim_count().handles_made, 1);
}

static void a_disk_with_no_path_is_refused(void **state)
{
    disk_configure(.result = -1, .error = ENODEV);
    assert_refused(*state, "no path from this disk", "see what");
}

static void wrong_bytes_are_caught_both_ways(void **state)
{
    struct disk_rig *rig = *state;

    disk_configure(.astray = true);
    assert_loads_staged(rig, disk_gpu(rig), "first-use check");
    assert_refused(rig, "wrong bytes", "IOMMU");
    region_fill(rig->dma, rig->gpu, 0, MB, 1);
    assert_contains(copy_with(rig->file, 0, rig->gpu, 0, MB, ANYDMA_COPY_P2P_WRITE, NULL).message,
                    "wrong bytes");
    assert_file(rig->fd, 0, MB, 1, 0);
}

static void disk_errors_keep_their_code(void **state)
{
    struct disk_rig *rig = *state;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {
        .struct_size = sizeof opts, .flags = ANYDMA_COPY_P2P_WRITE, .result = &result};

    disk_configure(.failing_from = 16 * MB, .result = -1, .error = EIO);
    assert_status(anydma_copy(disk_gpu(rig), 0, rig->file, 0, DISK_SIZE, &opts, NULL), -EIO);
    assert_int_equal(result.native_code, EIO);
    assert_contains(result.message, "at offset 16777216");
    region_fill(rig->dma, rig->gpu, 0, DISK_SIZE, 1);
    disk_configure(.failing_from = 16 * MB, .result = -1, .error = ENOSPC);
    assert_status(anydma_copy(rig->file, 0, rig->gpu, 0, DISK_SIZE, &opts, NULL), -ENOSPC);
    assert_int_equal(result.native_code, ENOSPC);
}

/* hipFile negates a HIP error too, and hipErrorInvalidValue is 1. */
static void a_refusal_midway_is_finished_by_staging(void **state)
{
    struct disk_rig *rig = *state;

    disk_configure(.failing_from = 8 * MB, .result = -DISK_INTERNAL);
    assert_loads_staged(rig, disk_gpu(rig), "(5030)");
    disk_configure(.failing_from = 8 * MB, .result = -DISK_WRONG_MEMORY);
    assert_loads_staged(rig, rig->gpu, "use a plain allocation");
    disk_configure(.failing_from = 8 * MB, .result = -1);
    assert_loads_staged(rig, rig->gpu, "Read failed with code 1");
}

static void a_write_past_the_size_limit_is_an_error(void **state)
{
    struct disk_rig *rig = *state;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_COPY_P2P_WRITE};
    struct rlimit old;

    region_fill(rig->dma, disk_gpu(rig), 0, MB, 1);
    assert_route(copy_with(rig->file, 0, rig->gpu, 0, MB, opts.flags, NULL), disk_vendor.hop);
    assert_ok(getrlimit(RLIMIT_FSIZE, &old));
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){DISK_SIZE, old.rlim_max}));

    int status = anydma_copy(rig->file, DISK_SIZE, rig->gpu, 0, BLOCK, &opts, NULL);

    assert_ok(setrlimit(RLIMIT_FSIZE, &old));
    assert_int_equal(status, -EFBIG);
}

static void a_list_goes_on_past_an_error_in_the_first_use_check(void **state)
{
    struct disk_rig *rig = *state;
    anydma_region_t *gpu = disk_gpu(rig);
    const anydma_segment_t list[] = {{rig->file, DISK_SIZE, gpu, 0, MB},
                                     {rig->file, 0, gpu, 0, MB}};
    int status[LENGTH_OF(list)];
    const anydma_copy_opts_t opts = {.flags = ANYDMA_COPY_P2P_WRITE | ANYDMA_COPY_KEEP_GOING,
                                     .segment_status = status};
    struct rlimit old;

    region_fill(rig->dma, gpu, 0, MB, 1);
    assert_ok(getrlimit(RLIMIT_FSIZE, &old));
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){DISK_SIZE, old.rlim_max}));
    anydma_copy_list(rig->dma, list, LENGTH_OF(list), &opts, NULL);
    assert_ok(setrlimit(RLIMIT_FSIZE, &old));
    assert_memory_equal(status, ((int[]){-EFBIG, 0}), sizeof status);
    assert_file(rig->fd, 0, MB, 1, 0);
}

static void movable_memory_keeps_nothing(void **state)
{
    struct disk_rig *rig = *state;
    unsigned char *pointer = app_alloc(DISK_SIZE + MB);
    anydma_region_t *inside = region_around(rig->dma, pointer + 3 * BLOCK, DISK_SIZE);

    assert_loads_directly(rig, inside);
    assert_int_equal(disksim_count().pins, 0);
    app_free(pointer);
    assert_ptr_equal(app_alloc(DISK_SIZE + MB), pointer);
    assert_loads_directly(rig, inside);
    assert_device(pointer + 3 * BLOCK, DISK_SIZE, DISK_SEED);
    anydma_region_release(inside);
    app_free(pointer);
}

static void a_stable_region_may_start_inside_a_block(void **state)
{
    struct disk_rig *rig = *state;
    unsigned char *pointer = app_alloc(DISK_SIZE);
    anydma_region_t *inside = stable_around(rig->dma, pointer + 100, MB);
    anydma_region_t *tiny = stable_around(rig->dma, pointer + DISK_SIZE - 100, 100);
    anydma_plan_t *plan = NULL;

    assert_route(copy_with(inside, 0, rig->file, 100, MB, 0, NULL), disk_vendor.hop);
    assert_region(rig->dma, inside, 0, MB, DISK_SEED, 100);
    assert_ok(anydma_explain(tiny, 0, rig->file, 0, MB, NULL, &plan));
    anydma_plan_release(plan);
    anydma_region_release(tiny);
    anydma_region_release(inside);
    app_free(pointer);
}

static void writes_from_one_address_run_together(void **state)
{
    struct disk_rig *rig = *state;
    const anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_COPY_P2P_WRITE};
    unsigned char *pointer = app_alloc(MB);
    anydma_region_t *source = region_around(rig->dma, pointer, MB);
    anydma_op_t *ops[6];

    disk_configure(.delay_us = 2000);
    device_fill(pointer, MB, 1);
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        assert_ok(anydma_copy(rig->file, i * MB, source, 0, MB, &opts, &ops[i]));
    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        assert_ok(anydma_op_wait(ops[i], -1));
        anydma_op_release(ops[i]);
    }
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        assert_file(rig->fd, i * MB, MB, 1, 0);
    assert_true(disksim_count().bytes_written >= LENGTH_OF(ops) * MB);
    anydma_region_release(source);
    app_free(pointer);
}

static void a_signalled_read_of_stable_memory_is_direct(void **state)
{
    struct disk_rig *rig = *state;
    struct gated_read read = gated_read_begin(rig, disk_gpu(rig));

    assert_route(gated_read_end(&read), disk_vendor.hop);
    assert_region(rig->dma, rig->gpu, 0, DISK_SIZE, DISK_SEED, 0);
}

static void files_wait_for_a_gate_to_come_and_go(void **state)
{
    struct disk_rig *rig = *state;
    anydma_region_t *known = region_of_fd(rig->dma, rig->fd);
    anydma_region_t *fresh = region_of_fd(rig->dma, rig->fd);

    assert_route(copy_with(disk_gpu(rig), 0, known, 0, MB, 0, NULL), disk_vendor.hop);

    struct gated_read read = gated_read_begin(rig, rig->gpu);

    assert_contains(copy_with(rig->gpu, 0, fresh, 0, MB, 0, NULL).message, "signal is pending");
    anydma_region_release(known);
    assert_int_equal(disksim_count().handles, 2);
    gated_read_end(&read);
    assert_route(copy_with(rig->gpu, 0, fresh, 0, MB, 0, NULL), disk_vendor.hop);
    anydma_region_release(fresh);
}

static void a_gate_may_shut_in_the_middle_of_a_read(void **state)
{
    struct disk_rig *rig = *state;
    unsigned char *pointer = app_alloc(DISK_SIZE);
    anydma_region_t *movable = region_around(rig->dma, pointer, DISK_SIZE);
    anydma_event_t event = {.struct_size = sizeof event, .stream = app_stream_open(0)};
    anydma_op_t *op = NULL;

    assert_loads_directly(rig, movable);
    device_fill(pointer, DISK_SIZE, 1);
    disk_configure(.delay_us = 30000);
    assert_ok(anydma_copy(movable, 0, rig->file, 0, DISK_SIZE, NULL, &op));
    usleep(5000);
    assert_ok(anydma_op_signal(op, movable, &event));
    assert_int_equal(disksim_count().pins, 0);
    app_stream_wait(event.stream);
    assert_ok(anydma_op_wait(op, -1));
    assert_device(pointer, DISK_SIZE, DISK_SEED);
    anydma_op_release(op);
    app_stream_close(event.stream);
    anydma_region_release(movable);
    app_free(pointer);
}

int disk_copy_tests(void)
{
    const struct CMUnitTest tests[] = {
        disk_test(a_read_is_direct_and_registers_once),
        disk_test(the_other_device_is_made_current),
        disk_test(writes_are_direct_only_when_asked),
        disk_test(unaligned_edges_go_another_way),
        disk_test(offsets_that_disagree_are_staged),
        disk_test(a_short_count_is_continued_at_a_block),
        disk_test(an_unsupported_filesystem_is_refused),
        disk_test(a_disk_with_no_path_is_refused),
        disk_test(wrong_bytes_are_caught_both_ways),
        disk_test(disk_errors_keep_their_code),
        disk_test(a_refusal_midway_is_finished_by_staging),
        disk_test(a_write_past_the_size_limit_is_an_error),
        disk_test(a_list_goes_on_past_an_error_in_the_first_use_check),
        disk_test(movable_memory_keeps_nothing),
        disk_test(a_stable_region_may_start_inside_a_block),
        disk_test(writes_from_one_address_run_together),
        disk_test(a_signalled_read_of_stable_memory_is_direct),
        disk_test(files_wait_for_a_gate_to_come_and_go),
        disk_test(a_gate_may_shut_in_the_middle_of_a_read),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
