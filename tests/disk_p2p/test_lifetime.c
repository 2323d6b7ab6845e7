/* How long the kernel keeps a dma-buf, and ops that are stopped or gated on the way. */
#include "disk_p2p/scene.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void a_registration_lasts_as_long_as_both_regions(void **state)
{
    struct rig *rig = scene_of(state);
    int fd = scratch_file(SIZE, 1);

    for (size_t gone = 0; gone < 2; gone++) {
        anydma_region_t *ends[] = {region_on(rig->dma, "emu:0", SIZE), region_of_fd(rig->dma, fd)};

        kernel.attempts = 0;
        assert_p2p(copy_ending(ends[0], ends[1], 0, 0));
        assert_p2p(copy_ending(ends[1], ends[0], WRITE, 0));
        assert_int_equal(kernel.attempts, 1);
        assert_ok(anydma_region_refresh(ends[gone], 0, SIZE));
        assert_eventually(!kernel.registered);
        assert_p2p(copy_ending(ends[0], ends[1], ONLY, 0));
        assert_int_equal(kernel.attempts, 2);
        assert_int_equal(kernel.registered, 1);
        anydma_region_release(ends[gone]);
        assert_eventually(!kernel.registered);
        rig_keep(rig, ends[!gone]);
    }
    close(fd);
}

static void movable_memory_is_registered_for_one_op(void **state)
{
    struct rig *rig = scene_of(state);
    void *pointer = info_of(rig_region(rig, "emu:0", SIZE, 1)).pointer;
    anydma_region_t *movable = rig_keep(rig, region_around(rig->dma, pointer, SIZE));
    anydma_region_t *file = rig_file(rig, SIZE, 2);

    for (unsigned count = 1; count < 4; count++) {
        assert_p2p(copy_ending(movable, file, 0, 0));
        assert_int_equal(kernel.attempts, count);
        assert_eventually(!kernel.registered);
    }
}

/* A read whose first request, which on a new path is the check's, is being held up. */
static anydma_op_t *read_held_up(anydma_region_t *memory, anydma_region_t *file)
{
    kernel.stalled = true;

    anydma_op_t *op = post(memory, 0, file, 0, info_of(memory).size, NULL);

    assert_eventually(kernel.waiting);
    return op;
}

static void a_refresh_in_mid_copy_takes_no_buffer_from_a_request(void **state)
{
    struct rig *rig = scene_of(state);
    /* More than is ever in flight, so that some requests come after the refresh. */
    anydma_region_t *memory = rig_region(rig, "emu:0", 40 * MB, 0);
    anydma_region_t *file = rig_file(rig, 40 * MB, 2);

    assert_round_trip(rig->dma, memory, 0, MB);

    anydma_op_t *op = read_held_up(memory, file);

    assert_ok(anydma_region_refresh(memory, 0, MB));
    kernel.stalled = false;
    assert_p2p(finish(op, 0));
    /* Before any region is released, which would have the ring sweep anyway. */
    assert_eventually(!kernel.registered);
    assert_region(rig->dma, memory, 0, 40 * MB, 2, 0);
}

static void cancel_waits_for_the_check(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);
    anydma_op_t *op = read_held_up(memory, file);

    assert_ok(anydma_op_cancel(op));
    assert_status(anydma_op_wait(op, 20), -EINPROGRESS);
    kernel.stalled = false;
    assert_int_equal(finish(op, -ECANCELED).bytes, 0);
    assert_region(rig->dma, memory, MB, SIZE - MB, 1, MB);
    assert_p2p(copy_ending(memory, file, 0, 0));
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
}

static void *kernel_resume_soon(void *unused)
{
    nap_ms(200);
    kernel.stalled = false;
    return unused;
}

static void close_waits_for_the_check(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_op_t *op = read_held_up(rig_region(rig, "emu:0", SIZE, 1), rig_file(rig, SIZE, 2));
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, kernel_resume_soon, NULL), 0);
    anydma_close(rig->dma);
    rig->dma = NULL;
    assert_false(kernel.stalled);
    assert_int_equal(kernel.registered, 0);
    pthread_join(thread, NULL);
    finish(op, -ECANCELED);
}

/* A read that starts, and has its first-use check, only when a queue already waits for it. */
static anydma_result_t read_behind_gate(anydma_region_t *memory, anydma_region_t *file)
{
    int start = eventfd(0, EFD_CLOEXEC), gate = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    anydma_event_t event = {.struct_size = sizeof event, .value = (uint64_t)start};
    anydma_op_t *started = NULL;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .after = &started, .after_count = 1};
    eventfd_t count;

    assert_ok(anydma_op_from_event(memory, &event, &started));

    anydma_op_t *op = post(memory, 0, file, 0, SIZE, &opts);

    event.value = (uint64_t)gate;
    assert_ok(anydma_op_signal(op, memory, &event));
    assert_int_equal(eventfd_write(start, 1), 0);
    finish(started, 0);

    anydma_result_t result = finish(op, 0);

    assert_int_equal(eventfd_read(gate, &count), 0);
    close(gate);
    close(start);
    return result;
}

static void a_pending_signal_keeps_only_movable_memory_off_the_route(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);
    anydma_region_t *movable =
        rig_keep(rig, region_around(rig->dma, info_of(memory).pointer, SIZE));

    assert_p2p(read_behind_gate(memory, rig_file(rig, SIZE, 2)));
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
    assert_staged(read_behind_gate(movable, rig_file(rig, SIZE, 3)), "queue waits");
    assert_region(rig->dma, memory, 0, SIZE, 3, 0);
    assert_round_trip(rig->dma, movable, 0, SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_registration_lasts_as_long_as_both_regions),
        scene_test(movable_memory_is_registered_for_one_op),
        scene_test(a_refresh_in_mid_copy_takes_no_buffer_from_a_request),
        scene_test(cancel_waits_for_the_check),
        scene_test(close_waits_for_the_check),
        scene_test(a_pending_signal_keeps_only_movable_memory_off_the_route),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
