/* Allocating and wrapping each kind of memory, and memory that changes under its region. */
#include "standin/application.h"

#include <sys/mman.h>

#define PINNED (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_PINNABLE)
#define MANAGED (ANYDMA_TRAIT_MIGRATING | ANYDMA_TRAIT_CPU_MAPPED)
#define PLAIN (ANYDMA_TRAIT_IPC_LEGACY | (app.has_dmabuf ? ANYDMA_TRAIT_DMABUF : 0))

static void assert_holds_bytes(anydma_t *dma, anydma_region_t *region, uint64_t length)
{
    static uint64_t seed;
    anydma_region_info_t info = info_of(region);

    region_fill(dma, region, 0, length, ++seed);
    if (!(info.traits & ANYDMA_TRAIT_HOST_MEMORY))
        assert_device(info.pointer, length, seed);
    if (info.host_pointer)
        assert_pattern(info.host_pointer, length, seed, 0);
}

static void each_trait_gets_its_kind_of_memory(void **state)
{
    const uint64_t kinds[][2] = {
        {0, PLAIN},
        {PLAIN, PLAIN},
        {ANYDMA_TRAIT_HOST_MEMORY, PINNED},
        {ANYDMA_TRAIT_CPU_MAPPED, PINNED},
        {ANYDMA_TRAIT_POOLED, ANYDMA_TRAIT_POOLED},
        {ANYDMA_TRAIT_MIGRATING, MANAGED},
    };

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        anydma_region_t *region = region_with(*state, app.runtime, 70001, kinds[i][0]);

        assert_int_equal(traits_of(region), kinds[i][1]);
        assert_holds_bytes(*state, region, 70001);
        anydma_region_release(region);
    }
}

static void traits_that_no_memory_has_are_refused(void **state)
{
    anydma_region_t *region = NULL;
    uint64_t both = ANYDMA_TRAIT_MIGRATING | ANYDMA_TRAIT_PINNABLE;

    assert_status(alloc_with(*state, app.runtime, MB, both, &region), -ENOTSUP);
    assert_contains(anydma_last_error(), "all of these traits");
    assert_status(alloc_with(*state, app.runtime, MB, ANYDMA_TRAIT_UNCACHED, &region), -ENOTSUP);
    assert_contains(anydma_last_error(), "has no uncached memory");
}

static void a_basic_device_still_copies(void **state)
{
    const uint64_t lacks[] = {ANYDMA_TRAIT_POOLED, ANYDMA_TRAIT_MIGRATING, ANYDMA_TRAIT_IPC_FD};
    anydma_event_t event = ANYDMA_INIT(anydma_event_t);

    configure(.basic = true);

    anydma_region_t *first = region_on(*state, app.devices[0], MB), *none = NULL;
    anydma_region_t *second = region_on(*state, app.devices[1], MB);
    struct latch latch = latch_make(*state);

    for (size_t i = 0; i < LENGTH_OF(lacks); i++)
        assert_status(alloc_with(*state, app.runtime, MB, lacks[i], &none), -ENOTSUP);
    assert_carries(*state, second, first, MB, "device-download,device-upload");
    assert_status(anydma_op_signal(latch.op, first, &event), -ENOTSUP);
    latch_open(&latch);
    anydma_region_release(first);
    anydma_region_release(second);
}

static void an_integrated_gpu_allocates_memory_that_a_disk_can_reach(void **state)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    configure(.integrated = true);

    anydma_region_t *region = region_on(*state, app.runtime, MB);

    assert_ok(anydma_device_find(*state, app.runtime, &info));
    assert_int_equal(info.kind, ANYDMA_DEVICE_INTEGRATED_GPU);
    assert_int_equal(info.traits & ~ANYDMA_TRAIT_STABLE, PINNED);
    assert_int_equal(traits_of(region), PINNED);
    assert_holds_bytes(*state, region, MB);
    anydma_region_release(region);
}

static void running_out_of_memory_keeps_the_native_code(void **state)
{
    anydma_region_t *region = NULL;

    configure(.memory_bytes = 64 * MB);
    assert_status(anydma_region_alloc(*state, app.runtime, 65 * MB, NULL, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "(2)");
    assert_status(anydma_region_alloc(*state, app.runtime, UINT64_MAX / 2, NULL, &region), -ENOMEM);
    region = region_on(*state, app.runtime, MB);
    assert_holds_bytes(*state, region, MB);
    anydma_region_release(region);
}

static void assert_wraps_as(anydma_t *dma, void *pointer, uint64_t traits)
{
    anydma_region_t *region = region_around(dma, pointer, 5000);

    assert_string_equal(info_of(region).device, app.devices[0]);
    assert_ptr_equal(info_of(region).pointer, pointer);
    assert_int_equal(traits_of(region), traits);
    assert_holds_bytes(dma, region, 5000);
    anydma_region_release(region);
}

static void each_kind_of_pointer_is_told_apart(void **state)
{
    unsigned char *plain = app_alloc(MB), *managed = app_alloc_managed(MB);
    unsigned char *pinned = app_host_alloc(MB, false), *combined = app_host_alloc(MB, true);
    unsigned char *registered = pages_with(NULL, MB, 0);

    app_register(registered, MB);
    assert_wraps_as(*state, plain + 777, PLAIN);
    assert_wraps_as(*state, managed + 777, MANAGED);
    assert_wraps_as(*state, pinned + 777, PINNED);
    assert_wraps_as(*state, registered + 777, PINNED);
    assert_wraps_as(*state, combined + 777,
                    ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED);
    app_unregister(registered);
    munmap(registered, MB);
    app_host_free(combined);
    app_host_free(pinned);
    app_free(managed);
    app_free(plain);
}

static void a_pointer_finds_its_device_whichever_is_current(void **state)
{
    app_select(1);

    unsigned char *pointer = app_alloc(MB);

    app_select(0);

    anydma_region_t *region = region_around(*state, pointer, MB);

    assert_string_equal(info_of(region).device, app.devices[1]);
    region_fill(*state, region, 0, MB, 3);
    anydma_region_release(region);
    app_select(1);
    assert_device(pointer, MB, 3);
    app_free(pointer);
    app_select(0);
}

static void a_range_past_its_allocation_is_refused(void **state)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = app.runtime};
    unsigned char *pointer = app_alloc(MB);
    anydma_region_t *region = NULL;

    assert_status(anydma_region_wrap(*state, pointer + 100, MB - 99, NULL, &region), -ERANGE);
    assert_contains(anydma_last_error(), "has 1048476 from there");
    anydma_region_release(region_around(*state, pointer + 100, MB - 100));
    app_free(pointer);
    assert_status(anydma_region_wrap(*state, pointer, MB, &opts, &region), -EFAULT);
    assert_contains(anydma_last_error(), "has been freed");
}

static void freed_and_reused_memory_is_noticed(void **state)
{
    unsigned char *pointer = app_alloc(MB);
    anydma_region_t *region = region_around(*state, pointer, MB);
    anydma_region_t *host = region_on(*state, "host", MB);

    assert_carries(*state, host, region, MB, "device-download");
    app_free(pointer);
    assert_status(anydma_copy(host, 0, region, 0, MB, NULL, NULL), -EFAULT);
    assert_contains(anydma_last_error(), "has been freed");

    assert_ptr_equal(app_alloc_managed(MB), pointer);
    assert_int_equal(traits_of(region), ANYDMA_TRAIT_MIGRATING);
    device_fill(pointer, MB, 5);
    assert_region(*state, region, 0, MB, 5, 0);
    app_free(pointer);

    app_select(1);
    assert_ptr_equal(app_alloc(MB), pointer);
    assert_status(anydma_copy(host, 0, region, 0, MB, NULL, NULL), -EFAULT);
    app_free(pointer);
    app_select(0);
    anydma_region_release(host);
    anydma_region_release(region);
}

static void a_pinned_address_may_be_reused_for_device_memory(void **state)
{
    unsigned char *pointer = app_host_alloc(MB, false);
    anydma_region_t *region = region_around(*state, pointer, MB);
    anydma_region_t *host = region_on(*state, "host", MB);

    /* This opens the queues, so that nothing else is allocated at the address. */
    assert_carries(*state, region, host, MB, "device-upload");
    assert_carries(*state, host, region, MB, "device-download");
    app_host_free(pointer);
    assert_status(anydma_copy(host, 0, region, 0, MB, NULL, NULL), -EFAULT);
    assert_ptr_equal(app_alloc(MB), pointer);
    assert_int_equal(traits_of(region), PLAIN);
    assert_carries(*state, host, region, MB, "device-download");
    anydma_region_release(host);
    anydma_region_release(region);
    app_free(pointer);
}

static void a_virtual_range_follows_its_mappings(void **state)
{
    if (!app.has_virtual)
        skip_because("this release has no usable virtual memory");

    unsigned char *range = app_reserve(2 * GRANULE);

    app_map(range, 0);
    app_map(range + GRANULE, 0);

    anydma_region_t *region = region_around(*state, range + 9, 2 * GRANULE - 9);
    anydma_region_t *host = region_on(*state, "host", 2 * GRANULE);

    assert_false(traits_of(region) & ANYDMA_TRAIT_IPC_LEGACY);
    assert_carries(*state, host, region, 2 * GRANULE - 9, "device-download");
    app_unmap(range + GRANULE);
    assert_status(anydma_copy(host, 0, region, 0, GRANULE, NULL, NULL), -EFAULT);
    assert_ok(anydma_copy(host, 0, region, 0, GRANULE - 9, NULL, NULL));
    app_map(range + GRANULE, 0);
    device_fill(range + GRANULE, GRANULE, 8);
    assert_region(*state, region, GRANULE - 9, GRANULE, 8, 0);
    anydma_region_release(host);
    anydma_region_release(region);
    app_unmap(range);
    app_unmap(range + GRANULE);
    app_unreserve(range, 2 * GRANULE);
}

static void pinned_memory_outlives_its_registration_but_not_its_pages(void **state)
{
    unsigned char *pages = pages_with(NULL, MB, 0);

    app_register(pages, MB / 2);

    anydma_region_t *region = region_around(*state, pages, MB);
    anydma_region_t *device = region_on(*state, app.runtime, MB);
    anydma_region_t *pinned = region_with(*state, app.runtime, MB, ANYDMA_TRAIT_HOST_MEMORY);

    assert_carries(*state, device, region, MB, "device-upload");
    app_unregister(pages);
    assert_carries(*state, device, region, MB, "device-upload");
    assert_carries(*state, pinned, region, MB, "device-copy");
    anydma_region_release(pinned);
    munmap(pages, MB);
    assert_status(anydma_copy(device, 0, region, 0, MB, NULL, NULL), -EFAULT);
    anydma_region_release(device);
    anydma_region_release(region);
}

int memory_tests(void)
{
    const struct CMUnitTest memory[] = {
        gpu_test(each_trait_gets_its_kind_of_memory),
        gpu_test(traits_that_no_memory_has_are_refused),
        gpu_test(a_basic_device_still_copies),
        gpu_test(an_integrated_gpu_allocates_memory_that_a_disk_can_reach),
        gpu_test(running_out_of_memory_keeps_the_native_code),
        gpu_test(each_kind_of_pointer_is_told_apart),
        gpu_test(a_pointer_finds_its_device_whichever_is_current),
        gpu_test(a_range_past_its_allocation_is_refused),
        gpu_test(freed_and_reused_memory_is_noticed),
        gpu_test(a_pinned_address_may_be_reused_for_device_memory),
        gpu_test(a_virtual_range_follows_its_mappings),
        gpu_test(pinned_memory_outlives_its_registration_but_not_its_pages),
    };

    return cmocka_run_group_tests(memory, NULL, NULL);
}
