/* When a vendor's disk library is started, and when it is left alone. The order matters. */
#include "standin/disk_suite.h"

#include "device/gpu/disk_calls.h"

static void compatibility_mode_is_refused_unopened(void **state)
{
    struct disk_rig *rig = *state;

    disk_vendor.compat_allow(true);
    assert_refused(rig, "compatibility mode is allowed", disk_vendor.compat_remedy);
    assert_finding(rig->dma, disk_vendor.hop, "compatibility mode", disk_vendor.compat_remedy);
    assert_int_equal(disksim_count().opens, 0);
}

static void copies_in_memory_do_not_open_the_driver(void **state)
{
    struct disk_rig *rig = *state;
    anydma_region_t *pinned = region_with(rig->dma, app.devices[0], MB, ANYDMA_TRAIT_HOST_MEMORY);
    anydma_region_t *managed = region_with(rig->dma, app.devices[0], MB, ANYDMA_TRAIT_MIGRATING);

    region_fill(rig->dma, disk_gpu(rig), 0, MB, 1);
    assert_int_equal(copy_with(pinned, 0, rig->file, 0, MB, 0, NULL).direct_bytes, MB);
    copy_with(managed, 0, rig->file, 0, MB, 0, NULL);
    assert_region(rig->dma, managed, 0, MB, DISK_SEED, 0);
    assert_int_equal(disksim_count().opens, 0);
    anydma_region_release(managed);
    anydma_region_release(pinned);
}

static void a_driver_that_does_not_open_is_asked_once(void **state)
{
    struct disk_rig *rig = *state;

    disk_configure(.open_result = DISK_NO_DRIVER);
    assert_refused(rig, "DriverOpen failed: its driver is not loaded (5001)", "see what");
    assert_finding(rig->dma, disk_vendor.hop, "its driver is not loaded", "see what");
    assert_int_equal(disksim_count().opens, 1);
}

static void the_driver_is_opened_once_for_the_process(void **state)
{
    struct disk_rig *rig = *state;

    assert_loads_directly(rig, disk_gpu(rig));
    disk_reopen(rig);
    assert_finding(rig->dma, disk_vendor.hop, "available", NULL);
    assert_loads_directly(rig, disk_gpu(rig));
    assert_int_equal(disksim_count().opens, 1);
}

int disk_start_tests(void)
{
    const struct CMUnitTest tests[] = {
        disk_test(compatibility_mode_is_refused_unopened),
        disk_test(copies_in_memory_do_not_open_the_driver),
        disk_test(a_driver_that_does_not_open_is_asked_once),
        disk_test(the_driver_is_opened_once_for_the_process),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
