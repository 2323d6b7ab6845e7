/* A real compute shader on lavapipe's one queue, ordered against copies by semaphores alone. */
#include "vulkan/caller.h"

#include <stdlib.h>
#include <unistd.h>

#define SIZE (2 * MB)

/* A buffer with pattern 2, a file with pattern 1, and an op that lasts until `latch` is 1. */
struct scene {
    anydma_t *dma;
    struct caller caller;        /* unused if the device is anydma's */
    struct caller_buffer buffer; /* likewise */
    anydma_native_t handles;
    struct shader invert;
    int fd;
    anydma_region_t *device, *file, *host;
    VkSemaphore latch, loaded, computed;
    anydma_op_t *held;
};

static int scene_setup(void **state, bool callers_device)
{
    struct scene *scene = calloc(1, sizeof *scene);
    anydma_config_t queue_is_best = {.struct_size = sizeof queue_is_best,
                                     .costs = "device-copy=1us+1000G"};

    assert_ok(anydma_open(&queue_is_best, &scene->dma));
    if (callers_device) {
        caller_open(&scene->caller, CALLER_TIMELINES);
        scene->buffer = buffer_create(&scene->caller.native, SIZE);
        scene->device =
            wrap_buffer(scene->dma, &scene->caller.native, scene->buffer, 0, SIZE, true);
    } else {
        scene->device = region_on(scene->dma, "vulkan", SIZE);
    }
    scene->handles = handles_of(scene->device);
    scene->invert = shader_create(&scene->handles, scene->handles.buffer, SIZE);
    scene->fd = scratch_file(SIZE, 1);
    scene->file = region_of_fd(scene->dma, scene->fd);
    scene->host = region_on(scene->dma, "host", SIZE);
    scene->latch = timeline_create(&scene->handles);
    scene->loaded = timeline_create(&scene->handles);
    scene->computed = timeline_create(&scene->handles);
    scene->held = op_at(scene->device, scene->latch, 1);
    region_fill(scene->dma, scene->device, 0, SIZE, 2);
    *state = scene;
    return 0;
}

static int in_our_device(void **state)
{
    return scene_setup(state, false);
}

static int in_callers_device(void **state)
{
    return scene_setup(state, true);
}

static int scene_teardown(void **state)
{
    struct scene *scene = *state;

    anydma_op_cancel(scene->held);
    anydma_op_wait(scene->held, -1);
    anydma_op_release(scene->held);
    shader_destroy(&scene->handles, &scene->invert);
    vkDestroySemaphore(scene->handles.context, scene->latch, NULL);
    vkDestroySemaphore(scene->handles.context, scene->loaded, NULL);
    vkDestroySemaphore(scene->handles.context, scene->computed, NULL);
    anydma_region_release(scene->device);
    if (scene->buffer.handle) {
        buffer_destroy(&scene->handles, scene->buffer);
        caller_close(&scene->caller);
    }
    anydma_region_release(scene->file);
    anydma_region_release(scene->host);
    anydma_close(scene->dma);
    close(scene->fd);
    free(scene);
    return 0;
}

static anydma_op_t *copy_after(anydma_region_t *dst, anydma_region_t *src, anydma_op_t *first,
                               const char *route)
{
    anydma_copy_opts_t opts = {
        .struct_size = sizeof opts, .after = &first, .after_count = 1, .route = route};
    anydma_op_t *op;

    assert_ok(anydma_copy(dst, 0, src, 0, SIZE, &opts, &op));
    return op;
}

static void invert_after(struct scene *scene, anydma_op_t *op)
{
    assert_ok(try_signal(op, scene->device, scene->loaded, 1, NULL));
    shader_submit(&scene->handles, &scene->invert, scene->loaded, scene->computed);
    usleep(20000);
    assert_int_equal(timeline_value(&scene->handles, scene->computed), 0);
}

static void assert_host_inverted(struct scene *scene, uint64_t seed)
{
    unsigned char *bytes = info_of(scene->host).host_pointer;

    for (size_t i = 0; i < SIZE; i++)
        bytes[i] ^= 0xff;
    assert_pattern(bytes, SIZE, seed, 0);
}

static void assert_load_compute_store(struct scene *scene, anydma_region_t *source)
{
    anydma_op_t *load = copy_after(scene->device, source, scene->held, NULL);

    invert_after(scene, load);

    anydma_op_t *computed = op_at(scene->device, scene->computed, 1);
    anydma_op_t *store = copy_after(scene->host, scene->device, computed, NULL);

    assert_status(anydma_op_wait(store, 10), -EINPROGRESS);
    timeline_signal(&scene->handles, scene->latch, 1);
    assert_ok(anydma_op_wait(store, 60000));
    assert_ok(anydma_op_wait(load, 0));
    assert_host_inverted(scene, 1);
    anydma_op_release(store);
    anydma_op_release(computed);
    anydma_op_release(load);
}

static void a_shader_runs_between_two_copies(void **state)
{
    struct scene *scene = *state;

    assert_load_compute_store(scene, scene->file);
}

/* The planner gives this copy to the queue, behind the shader that waits for it. */
static void a_copy_within_the_device_avoids_the_waiting_queue(void **state)
{
    struct scene *scene = *state;
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &scene->handles};
    anydma_region_t *source;

    assert_ok(anydma_region_alloc(scene->dma, "vulkan", SIZE, &opts, &source));
    assert_route(copy_with(source, 0, scene->device, 0, SIZE, 0, NULL), "device-copy");
    region_fill(scene->dma, source, 0, SIZE, 1);
    assert_load_compute_store(scene, source);
    anydma_region_release(source);
}

/* The shader has run, on the bytes that were there before `load`. */
static void assert_released_without(struct scene *scene, anydma_op_t *load, int why)
{
    timeline_wait(&scene->handles, scene->computed, 1);
    assert_status(anydma_op_wait(load, 60000), why);
    copy_with(scene->host, 0, scene->device, 0, SIZE, 0, NULL);
    assert_host_inverted(scene, 2);
    anydma_op_release(load);
}

static void a_cancelled_copy_releases_the_queue(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held, NULL);

    invert_after(scene, load);
    assert_ok(anydma_op_cancel(load));
    assert_released_without(scene, load, -ECANCELED);
}

static void a_failed_copy_releases_the_queue(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held, NULL);

    invert_after(scene, load);
    assert_int_equal(ftruncate(scene->fd, 0), 0);
    timeline_signal(&scene->handles, scene->latch, 1);
    assert_released_without(scene, load, -ERANGE);
}

static void a_copy_forced_behind_its_own_waiter_fails(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->host, scene->held, "device-upload");

    invert_after(scene, load);
    timeline_signal(&scene->handles, scene->latch, 1);
    assert_status(anydma_op_wait(load, 60000), -ENOTSUP);
    assert_contains(anydma_last_error(), "queue of its own");
    assert_released_without(scene, load, -ENOTSUP);
    assert_route(copy_with(scene->device, 0, scene->host, 0, SIZE, 0, "device-upload"),
                 "device-upload");
}

static void the_only_queue_cannot_wait_while_unmapped_memory_needs_it(void **state)
{
    struct scene *scene = *state;
    anydma_region_t *unmapped =
        wrap_buffer(scene->dma, &scene->handles, scene->buffer, 0, SIZE, false);

    assert_status(try_signal(scene->held, unmapped, scene->loaded, 1, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "event->stream");
    anydma_region_release(unmapped);
    assert_ok(try_signal(scene->held, scene->device, scene->loaded, 1, NULL));
}

static void a_later_value_waits_for_the_earlier_ones(void **state)
{
    struct scene *scene = *state;
    const uint64_t values[] = {3, 5, 5, 9}, order[] = {3, 1, 0, 2}, reached[] = {0, 0, 3, 9};
    anydma_op_t *ops[LENGTH_OF(values)];

    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        ops[i] = op_at(scene->device, scene->latch, 1);
        assert_ok(try_signal(ops[i], scene->device, scene->loaded, values[i], NULL));
    }
    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        assert_ok(anydma_op_cancel(ops[order[i]]));
        assert_status(anydma_op_wait(ops[order[i]], -1), -ECANCELED);
        anydma_op_release(ops[order[i]]);
        timeline_wait(&scene->handles, scene->loaded, reached[i]);
        usleep(10000);
        assert_int_equal(timeline_value(&scene->handles, scene->loaded), reached[i]);
    }
}

static void values_that_have_passed_are_not_signalled(void **state)
{
    struct scene *scene = *state;

    assert_ok(try_signal(scene->held, scene->device, scene->loaded, 4, NULL));
    timeline_signal(&scene->handles, scene->loaded, 7);
    assert_status(try_signal(scene->held, scene->device, scene->loaded, 7, NULL), -EINVAL);
    assert_contains(anydma_last_error(), "reached 7");
    assert_status(try_signal(scene->held, scene->device, NULL, 8, NULL), -EINVAL);
    timeline_signal(&scene->handles, scene->latch, 1);
    assert_ok(anydma_op_wait(scene->held, -1));
    assert_int_equal(timeline_value(&scene->handles, scene->loaded), 7);
}

static void a_device_without_timelines_says_so(void **state)
{
    struct caller caller;
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &caller.native};
    anydma_event_t event = ANYDMA_INIT(anydma_event_t);
    anydma_region_t *region;
    anydma_op_t *op;

    caller_open(&caller, CALLER_PLAIN);
    assert_ok(anydma_region_alloc(*state, "vulkan", 1, &opts, &region));
    assert_status(anydma_op_from_event(region, &event, &op), -ENOTSUP);
    assert_contains(anydma_last_error(), "VK_KHR_timeline_semaphore");
    anydma_region_release(region);
    caller_close(&caller);
}

#define scene_test(test, setup) cmocka_unit_test_setup_teardown(test, setup, scene_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_shader_runs_between_two_copies, in_our_device),
        scene_test(a_shader_runs_between_two_copies, in_callers_device),
        scene_test(a_copy_within_the_device_avoids_the_waiting_queue, in_our_device),
        scene_test(a_copy_within_the_device_avoids_the_waiting_queue, in_callers_device),
        scene_test(a_cancelled_copy_releases_the_queue, in_callers_device),
        scene_test(a_failed_copy_releases_the_queue, in_our_device),
        scene_test(a_copy_forced_behind_its_own_waiter_fails, in_callers_device),
        scene_test(the_only_queue_cannot_wait_while_unmapped_memory_needs_it, in_callers_device),
        scene_test(a_later_value_waits_for_the_earlier_ones, in_our_device),
        scene_test(values_that_have_passed_are_not_signalled, in_our_device),
        context_test(a_device_without_timelines_says_so),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
