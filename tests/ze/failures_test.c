/* A driver that runs out of memory, loses a device, or fails any one call. */
#include "ze/caller.h"

#include <string.h>

#define SIZE (64 * KB)

static void running_out_of_memory_keeps_the_native_code(void **state)
{
    struct caller *caller = *state;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};
    anydma_region_t *region;

    assert_status(anydma_region_alloc(caller->dma, "ze:0", 2 * STANDIN_MEMORY, NULL, &region),
                  -ENOMEM);
    assert_contains(anydma_last_error(), "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY");

    region = region_on(caller->dma, "ze:0", 2 * SIZE);
    driver_fail(gpu_driver, "zeCommandQueueExecuteCommandLists",
                ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    assert_status(anydma_copy(region, SIZE, region, 0, SIZE, &opts, NULL), -ENOMEM);
    assert_int_equal(result.native_code, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    region_fill(caller->dma, region, 0, SIZE, 1);
    copy_with(region, SIZE, region, 0, SIZE, 0, NULL);
    assert_region(caller->dma, region, SIZE, SIZE, 1, 0);
    anydma_region_release(region);
}

static void a_device_that_is_lost_mid_copy_leaves_the_others_working(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *host = region_on(caller->dma, "host", SIZE), *refused;
    anydma_region_t *lost = region_on(caller->dma, "ze:0", SIZE);
    anydma_region_t *sound = region_on(caller->dma, "ze:1", SIZE);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_op_t *op;

    gpu_driver->settings.stalled = true;
    assert_ok(anydma_copy(lost, 0, host, 0, SIZE, NULL, &op));
    assert_status(anydma_op_wait(op, 20), -EINPROGRESS);
    gpu_driver->settings.lost = 1U << GPU_A;
    gpu_driver->settings.stalled = false;
    assert_status(anydma_op_wait(op, -1), -ENODEV);
    assert_ok(anydma_op_result(op, &result));
    assert_int_equal(result.native_code, ZE_RESULT_ERROR_DEVICE_LOST);
    assert_contains(result.message, "ZE_RESULT_ERROR_DEVICE_LOST");
    assert_status(anydma_copy(host, 0, lost, 0, SIZE, NULL, NULL), -ENODEV);
    assert_status(anydma_region_alloc(caller->dma, "ze:0", SIZE, NULL, &refused), -ENODEV);
    assert_route_works(caller->dma, sound, host, SIZE, "device-upload");
    anydma_op_release(op);
    anydma_region_release(host);
    anydma_region_release(lost);
    anydma_region_release(sound);
}

static void a_failed_wait_does_not_end_the_copy_before_the_engine(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *region = region_on(caller->dma, "ze:0", 2 * SIZE);
    anydma_op_t *op;

    gpu_driver->settings.stalled = true;
    driver_fail(gpu_driver, "zeFenceHostSynchronize", ZE_RESULT_ERROR_UNKNOWN);
    assert_ok(anydma_copy(region, SIZE, region, 0, SIZE, NULL, &op));
    assert_status(anydma_op_wait(op, 30), -EINPROGRESS);
    gpu_driver->settings.stalled = false;
    assert_status(anydma_op_wait(op, -1), -EIO);
    anydma_op_release(op);
    anydma_region_release(region);
}

/* Takes bytes from the host through every mechanism and back. True if no step failed. */
static bool tour_run(anydma_t *dma, uint64_t seed)
{
    static const struct {
        const char *device, *route;
    } stops[] = {
        {"host", NULL},         {"ze:0", "device-upload"},
        {"ze:1", "device-p2p"}, {"ze:0", "dmabuf-push"},
        {"ze:2", NULL},         {"host", NULL},
    };
    anydma_region_t *regions[LENGTH_OF(stops)] = {region_on(dma, "host", SIZE)};
    int status = 0;

    pattern_fill(info_of(regions[0]).host_pointer, SIZE, seed, 0);
    for (size_t i = 1; !status && i < LENGTH_OF(stops); i++) {
        anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = stops[i].route};

        status = anydma_region_alloc(dma, stops[i].device, SIZE, NULL, &regions[i]);
        if (!status)
            status = anydma_copy(regions[i], 0, regions[i - 1], 0, SIZE, &opts, NULL);
    }
    if (status)
        assert_true(strlen(anydma_last_error()) > 0);
    else
        assert_pattern(info_of(regions[LENGTH_OF(stops) - 1]).host_pointer, SIZE, seed, 0);
    for (size_t i = 0; i < LENGTH_OF(stops); i++)
        anydma_region_release(regions[i]);
    return !status;
}

static void any_one_call_can_fail_without_a_leak_or_a_wrong_byte(void **state)
{
    anydma_config_t config = {.struct_size = sizeof config, .staging_bytes = 4 * SIZE};
    int objects = gpu_driver->objects, failed_tours = 0;
    bool injected = true, succeeded = false;

    (void)state;
    gpu_driver->settings.fail_result = ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    for (int call = 1; injected; call++) {
        anydma_t *dma;

        assert_ok(anydma_open(&config, &dma));
        gpu_driver->settings.fail_countdown = call;
        succeeded = tour_run(dma, call);
        failed_tours += !succeeded;
        anydma_close(dma);
        injected = gpu_driver->settings.fail_countdown == 0;
        assert_int_equal(gpu_driver->objects, objects);
    }
    assert_true(succeeded);
    assert_true(failed_tours > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(running_out_of_memory_keeps_the_native_code),
        caller_test(a_device_that_is_lost_mid_copy_leaves_the_others_working),
        caller_test(a_failed_wait_does_not_end_the_copy_before_the_engine),
        caller_test(any_one_call_can_fail_without_a_leak_or_a_wrong_byte),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
