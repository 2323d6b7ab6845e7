/* A real kernel on PoCL, ordered against copies by events alone. */
#include "opencl/caller.h"

#include <stdlib.h>
#include <unistd.h>

#define SIZE (2 * MB)

/* A buffer, a file with pattern 1, and an op that lasts until the test says so. */
struct scene {
    struct caller *caller;
    cl_kernel invert;
    cl_mem buffer;
    int fd;
    anydma_region_t *device, *file;
    cl_event latch;
    anydma_op_t *held;
};

static cl_kernel kernel_build(struct caller *caller)
{
    const char *source = "kernel void invert(global uint *words)"
                         "{ words[get_global_id(0)] ^= 0xffffffff; }";
    cl_program program = clCreateProgramWithSource(caller->context, 1, &source, NULL, NULL);

    assert_cl(clBuildProgram(program, 0, NULL, "", NULL, NULL));

    cl_kernel kernel = clCreateKernel(program, "invert", NULL);

    clReleaseProgram(program);
    return kernel;
}

static anydma_op_t *op_of_event(struct scene *scene, cl_event native)
{
    anydma_event_t event = {.struct_size = sizeof event, .event = native};
    anydma_op_t *op;

    assert_ok(anydma_op_from_event(scene->device, &event, &op));
    return op;
}

static int scene_setup(void **state, cl_mem_flags flags)
{
    struct scene *scene = calloc(1, sizeof *scene);

    assert_ok(caller_setup((void **)&scene->caller));
    scene->invert = kernel_build(scene->caller);
    scene->buffer = caller_buffer(scene->caller, flags, SIZE, NULL);
    scene->device = caller_wrap(scene->caller, scene->buffer, 0, SIZE);
    scene->fd = scratch_file(SIZE, 1);
    scene->file = region_of_fd(scene->caller->dma, scene->fd);
    scene->latch = clCreateUserEvent(scene->caller->context, NULL);
    scene->held = op_of_event(scene, scene->latch);
    region_fill(scene->caller->dma, scene->device, 0, SIZE, 2);
    *state = scene;
    return 0;
}

static int mapped_setup(void **state)
{
    return scene_setup(state, 0);
}

static int unmapped_setup(void **state)
{
    return scene_setup(state, CL_MEM_HOST_NO_ACCESS);
}

static int scene_teardown(void **state)
{
    struct scene *scene = *state;

    anydma_op_release(scene->held);
    anydma_region_release(scene->device);
    anydma_region_release(scene->file);
    close(scene->fd);
    clReleaseEvent(scene->latch);
    clReleaseKernel(scene->invert);
    clReleaseMemObject(scene->buffer);
    caller_teardown((void **)&scene->caller);
    free(scene);
    return 0;
}

static anydma_op_t *copy_after(anydma_region_t *dst, anydma_region_t *src, anydma_op_t *first)
{
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .after = &first, .after_count = 1};
    anydma_op_t *op;

    assert_ok(anydma_copy(dst, 0, src, 0, SIZE, &opts, &op));
    return op;
}

/* The event of a kernel that waits for `op`, which has been seen not to run before it. */
static cl_event invert_after(struct scene *scene, anydma_op_t *op)
{
    anydma_event_t signal = ANYDMA_INIT(anydma_event_t);
    size_t words = SIZE / 4;
    cl_event done;
    cl_int progress;

    assert_ok(anydma_op_signal(op, scene->device, &signal));

    cl_event gate = signal.event;

    assert_cl(clSetKernelArg(scene->invert, 0, sizeof scene->buffer, &scene->buffer));
    assert_cl(clEnqueueNDRangeKernel(scene->caller->queue, scene->invert, 1, NULL, &words, NULL, 1,
                                     &gate, &done));
    assert_cl(clReleaseEvent(gate));
    assert_cl(clFlush(scene->caller->queue));
    usleep(20000);
    assert_cl(
        clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL));
    assert_true(progress > CL_RUNNING);
    return done;
}

static void assert_inverted(anydma_region_t *host, uint64_t seed)
{
    unsigned char *bytes = info_of(host).host_pointer;

    for (size_t i = 0; i < SIZE; i++)
        bytes[i] ^= 0xff;
    assert_pattern(bytes, SIZE, seed, 0);
}

static void a_kernel_runs_between_two_copies(void **state)
{
    struct scene *scene = *state;
    anydma_region_t *host = region_on(scene->caller->dma, "host", SIZE);
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held);
    cl_event done = invert_after(scene, load);
    anydma_op_t *computed = op_of_event(scene, done);
    anydma_op_t *store = copy_after(host, scene->device, computed);

    assert_status(anydma_op_wait(store, 10), -EINPROGRESS);
    assert_cl(clSetUserEventStatus(scene->latch, CL_COMPLETE));
    assert_ok(anydma_op_wait(store, 60000));
    assert_inverted(host, 1);
    clReleaseEvent(done);
    anydma_op_release(store);
    anydma_op_release(computed);
    anydma_op_release(load);
    anydma_region_release(host);
}

/* The kernel has run, on the bytes that were there before `load`. */
static void assert_released_without(struct scene *scene, anydma_op_t *load, cl_event done, int why)
{
    assert_cl(clWaitForEvents(1, &done));
    assert_status(anydma_op_wait(load, 60000), why);

    anydma_region_t *host = region_on(scene->caller->dma, "host", SIZE);

    copy_with(host, 0, scene->device, 0, SIZE, 0, NULL);
    assert_inverted(host, 2);
    anydma_region_release(host);
    anydma_op_release(load);
    clReleaseEvent(done);
}

static void a_cancelled_copy_releases_the_queue(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held);
    cl_event done = invert_after(scene, load);

    assert_ok(anydma_op_cancel(load));
    assert_released_without(scene, load, done, -ECANCELED);
}

static void a_failed_copy_releases_the_queue(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held);
    cl_event done = invert_after(scene, load);

    assert_int_equal(ftruncate(scene->fd, 0), 0);
    assert_cl(clSetUserEventStatus(scene->latch, CL_COMPLETE));
    assert_released_without(scene, load, done, -ERANGE);
}

static void a_failed_event_stops_the_copies_after_it(void **state)
{
    struct scene *scene = *state;
    anydma_op_t *load = copy_after(scene->device, scene->file, scene->held);
    cl_event done = invert_after(scene, load);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    assert_cl(clSetUserEventStatus(scene->latch, CL_OUT_OF_RESOURCES));
    assert_released_without(scene, load, done, -ECANCELED);
    assert_ok(anydma_op_result(scene->held, &result));
    assert_int_equal(result.status, -ENOMEM);
    assert_int_equal(result.native_code, CL_OUT_OF_RESOURCES);
}

static void closing_releases_the_queue(void **state)
{
    struct scene *scene = *state;
    cl_event done = invert_after(scene, scene->held);

    anydma_close(scene->caller->dma);
    scene->caller->dma = NULL;
    assert_cl(clWaitForEvents(1, &done));
    assert_status(anydma_op_wait(scene->held, 0), -ECANCELED);
    clReleaseEvent(done);
}

static void a_missing_event_is_refused(void **state)
{
    struct scene *scene = *state;
    anydma_event_t event = ANYDMA_INIT(anydma_event_t);
    anydma_op_t *op;

    assert_status(anydma_op_from_event(scene->device, &event, &op), -EINVAL);
    assert_contains(anydma_last_error(), "cl_event");
}

#define scene_test(test, setup) cmocka_unit_test_setup_teardown(test, setup, scene_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_kernel_runs_between_two_copies, mapped_setup),
        scene_test(a_kernel_runs_between_two_copies, unmapped_setup),
        scene_test(a_cancelled_copy_releases_the_queue, mapped_setup),
        scene_test(a_failed_copy_releases_the_queue, mapped_setup),
        scene_test(a_failed_copy_releases_the_queue, unmapped_setup),
        scene_test(a_failed_event_stops_the_copies_after_it, mapped_setup),
        scene_test(closing_releases_the_queue, mapped_setup),
        scene_test(a_missing_event_is_refused, mapped_setup),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
