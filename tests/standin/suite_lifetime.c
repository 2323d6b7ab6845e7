/* Before the runtime has started, and after it has shut down. Each test is a process of its own. */
#include "standin/application.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static anydma_t *dma;
static anydma_region_t *host, *device;

static void in_a_process(void **state)
{
    void (*scenario)(void) = (void (*)(void)) * state;
    int status = -1;

    fflush(NULL);

    pid_t child = fork();

    if (!child) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        assert_ok(anydma_open(NULL, &dma));
        scenario();
        exit(EXIT_SUCCESS);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void wrapping_does_not_start_a_runtime_that_is_only_loaded(void)
{
    char bytes[64] = "";

    host = region_around(dma, bytes, sizeof bytes);
    assert_string_equal(info_of(host).device, "host");
    assert_false(gpusim_count().started);
    anydma_region_release(host);
    anydma_close(dma);
}

static void listing_devices_takes_nothing_from_them(void)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    assert_ok(anydma_device_find(dma, app.devices[1], &info));
    assert_string_equal(info.label, app.label);
    assert_string_equal(info.pci_address, app.pci_address);
    assert_int_equal(info.uuid[15], strtol(app.pci_address + 5, NULL, 16));
    assert_int_equal(info.kind, ANYDMA_DEVICE_GPU);
    assert_int_equal(info.memory_bytes, gpusim_defaults().memory_bytes);
    assert_int_equal(gpusim_count().objects, 0);
    anydma_close(dma);
}

static void assert_unusable(const char *reason)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    assert_status(anydma_device_find(dma, app.runtime, &info), -ENODEV);
    assert_contains(anydma_last_error(), reason);
    anydma_close(dma);
}

static void a_runtime_with_no_gpu_says_so(void)
{
    configure(.start_result = 100);
    assert_unusable("finds no GPU");
}

static void a_runtime_that_does_not_start_gives_its_code(void)
{
    configure(.start_result = 999);
    assert_unusable("(999)");
}

static void an_old_runtime_says_which_is_needed(void)
{
    configure(.version = app.too_old);
    assert_unusable("is needed");
}

static void threads_that_started_before_the_runtime_use_each_regions_context(void)
{
    anydma_region_t *other = region_on(dma, "host", 4 * MB);

    host = region_on(dma, "host", 4 * MB);
    assert_carries(dma, other, host, 4 * MB, "cpu-copy");
    assert_false(gpusim_count().started);
    for (int i = 0; i < 4; i++) {
        device = region_on(dma, app.devices[i % 2], 4 * MB);
        assert_carries(dma, device, host, 4 * MB, "device-upload");
        assert_carries(dma, other, device, 4 * MB, "device-download");
        anydma_region_release(device);
    }
    anydma_region_release(other);
    anydma_region_release(host);
    anydma_close(dma);
    assert_int_equal(gpusim_count().objects, 0);
}

/* Leaves memory, queues, a registration and a shut gate in the runtime. */
static void a_context_may_never_be_closed(void)
{
    static struct latch latch;
    anydma_event_t event = ANYDMA_INIT(anydma_event_t);

    host = region_on(dma, "host", 4 * MB);
    device = region_on(dma, app.runtime, 4 * MB);
    assert_carries(dma, device, host, 4 * MB, "device-upload");
    latch = latch_make(dma);
    assert_ok(anydma_op_signal(latch.op, device, &event));
}

static void the_process_may_exit_with_copies_in_flight(void)
{
    static anydma_op_t *ops[64];

    configure(.copy_delay_ns = 1000000);
    host = region_on(dma, "host", LENGTH_OF(ops) * MB);
    device = region_on(dma, app.runtime, LENGTH_OF(ops) * MB);
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        assert_ok(anydma_copy(device, i * MB, host, i * MB, MB, NULL, &ops[i]));
    assert_ok(anydma_op_wait(ops[0], -1));
}

static void close_late(void)
{
    if (anydma_copy(device, 0, host, 0, 4 * MB, NULL, NULL) != -ESHUTDOWN)
        abort();
    anydma_region_release(device);
    anydma_region_release(host);
    anydma_close(dma);
    /* What the runtime held is left on purpose, so the leak checker must not run. */
    _exit(EXIT_SUCCESS);
}

static void a_context_may_be_closed_after_the_runtime_has_shut_down(void)
{
    /* Handlers run last first. */
    atexit(close_late);
    a_context_may_never_be_closed();
}

#define process_test(scenario)                                                                     \
    {                                                                                              \
#scenario, in_a_process, NULL, NULL, (void *)(scenario)                                    \
    }

int lifetime_tests(void)
{
    const struct CMUnitTest lifetime[] = {
        process_test(wrapping_does_not_start_a_runtime_that_is_only_loaded),
        process_test(listing_devices_takes_nothing_from_them),
        process_test(a_runtime_with_no_gpu_says_so),
        process_test(a_runtime_that_does_not_start_gives_its_code),
        process_test(an_old_runtime_says_which_is_needed),
        process_test(threads_that_started_before_the_runtime_use_each_regions_context),
        process_test(a_context_may_never_be_closed),
        process_test(the_process_may_exit_with_copies_in_flight),
        process_test(a_context_may_be_closed_after_the_runtime_has_shut_down),
    };

    return cmocka_run_group_tests(lifetime, NULL, NULL);
}
