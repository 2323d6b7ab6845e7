/* The devices that are listed, and the memory that each set of traits allocates. */
#include "ze/caller.h"

#include <sys/syscall.h>
#include <unistd.h>

#define MAPPED (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED)
#define PINNED (MAPPED | ANYDMA_TRAIT_PINNABLE)
#define EXPORTS (ANYDMA_TRAIT_DMABUF | ANYDMA_TRAIT_IPC_FD)
#define LEGACY ANYDMA_TRAIT_IPC_LEGACY

static ze_memory_type_t type_of(anydma_region_t *region)
{
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);
    ze_memory_allocation_properties_t found = {.stype =
                                                   ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};

    assert_ok(anydma_region_native(region, &native));
    assert_ze(zeMemGetAllocProperties(native.context, info_of(region).pointer, &found, NULL));
    return found.type;
}

static void gpus_and_npus_are_listed(void **state)
{
    static const struct {
        uint32_t kind;
        const char *label, *pci_address;
        uint8_t uuid;
    } expected[] = {
        {ANYDMA_DEVICE_GPU, "Stand-in discrete GPU A", "0000:e3:00.0", 0xa0},
        {ANYDMA_DEVICE_GPU, "Stand-in discrete GPU B", "0000:e4:00.0", 0xa1},
        {ANYDMA_DEVICE_INTEGRATED_GPU, "Stand-in integrated GPU", "0000:00:1a.0", 0xa2},
        {ANYDMA_DEVICE_NPU, "Stand-in NPU", "0000:00:1b.0", 0xa8},
    };
    struct caller *caller = *state;
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    for (int i = 0; i < DEVICE_COUNT; i++) {
        anydma_region_t *region = region_on(caller->dma, device_names[i], MB);

        assert_ok(anydma_device_find(caller->dma, device_names[i], &info));
        assert_int_equal(info.kind, expected[i].kind);
        assert_string_equal(info.label, expected[i].label);
        assert_string_equal(info.pci_address, expected[i].pci_address);
        assert_int_equal(info.uuid[15], expected[i].uuid);
        assert_int_equal(info.memory_bytes, STANDIN_MEMORY);
        assert_int_equal(info.traits | ANYDMA_TRAIT_STABLE, info_of(region).traits);
        anydma_region_release(region);
    }
    assert_status(anydma_device_find(caller->dma, "ze:4", &info), -ENODEV);
}

static void a_broken_driver_does_not_hide_the_other(void **state)
{
    struct caller *caller = *state;
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    driver_fail(gpu_driver, "zeDeviceGet", ZE_RESULT_ERROR_UNKNOWN);
    assert_ok(anydma_device_find(caller->dma, "ze:0", &info));
    assert_int_equal(info.kind, ANYDMA_DEVICE_NPU);
}

static void traits_choose_the_kind_of_memory(void **state)
{
    static const struct {
        int device;
        ze_memory_type_t type;
        uint64_t asked, given;
    } cases[] = {
        {GPU_A, ZE_MEMORY_TYPE_DEVICE, 0, EXPORTS | LEGACY},
        {GPU_A, ZE_MEMORY_TYPE_DEVICE, ANYDMA_TRAIT_IPC_FD, EXPORTS | LEGACY},
        {GPU_A, ZE_MEMORY_TYPE_HOST, ANYDMA_TRAIT_CPU_MAPPED, PINNED | LEGACY},
        {GPU_A, ZE_MEMORY_TYPE_HOST, ANYDMA_TRAIT_PINNABLE, PINNED},
        {GPU_A, ZE_MEMORY_TYPE_HOST, MAPPED | ANYDMA_TRAIT_DMABUF, PINNED | EXPORTS | LEGACY},
        {GPU_A, ZE_MEMORY_TYPE_SHARED, ANYDMA_TRAIT_MIGRATING, ANYDMA_TRAIT_MIGRATING},
        {INTEGRATED, ZE_MEMORY_TYPE_HOST, 0, PINNED},
        {INTEGRATED, ZE_MEMORY_TYPE_DEVICE, ANYDMA_TRAIT_DMABUF, EXPORTS | LEGACY},
        {INTEGRATED, ZE_MEMORY_TYPE_SHARED, ANYDMA_TRAIT_MIGRATING, ANYDMA_TRAIT_MIGRATING},
        {NPU, ZE_MEMORY_TYPE_HOST, 0, PINNED},
        {NPU, ZE_MEMORY_TYPE_DEVICE, ANYDMA_TRAIT_DMABUF, EXPORTS | MAPPED | ANYDMA_TRAIT_UNCACHED},
    };
    struct caller *caller = *state;

    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_region_t *region = region_with(caller->dma, cases[i].device, MB + 1, cases[i].asked);
        anydma_region_info_t info = info_of(region);
        uint64_t stable = cases[i].given == ANYDMA_TRAIT_MIGRATING ? 0 : ANYDMA_TRAIT_STABLE;

        assert_int_equal(info.traits, cases[i].given | stable);
        assert_int_equal(type_of(region), cases[i].type);
        assert_ptr_equal(info.host_pointer, info.traits & MAPPED ? info.pointer : NULL);
        region_fill(caller->dma, region, 1, MB, i);
        assert_region(caller->dma, region, 1, MB, i, 0);
        anydma_region_release(region);
    }
}

static void traits_that_no_memory_has_are_refused(void **state)
{
    static const struct {
        int device;
        uint64_t traits;
    } cases[] = {
        {GPU_A, ANYDMA_TRAIT_MIGRATING | ANYDMA_TRAIT_PINNABLE},
        {GPU_A, ANYDMA_TRAIT_MIGRATING | ANYDMA_TRAIT_DMABUF},
        {GPU_A, ANYDMA_TRAIT_IPC_FABRIC},
        {NPU, ANYDMA_TRAIT_MIGRATING},
        {NPU, ANYDMA_TRAIT_IPC_LEGACY},
    };
    struct caller *caller = *state;

    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .traits = cases[i].traits};
        anydma_region_t *region;

        assert_status(
            anydma_region_alloc(caller->dma, device_names[cases[i].device], MB, &opts, &region),
            -ENOTSUP);
    }
}

static void host_memory_that_cannot_be_pinned_says_so(void **state)
{
    struct caller *caller = *state;
    int probe = (int)syscall(SYS_memfd_secret, 0);

    if (probe < 0)
        skip_because("this kernel has no memfd_secret, which stands in for a driver's mapping");
    close(probe);
    gpu_driver->settings.unpinnable_host = true;

    anydma_region_t *drivers = region_with(caller->dma, GPU_A, 32 * KB, MAPPED);
    anydma_region_t *ours = region_with(caller->dma, GPU_A, 32 * KB, ANYDMA_TRAIT_PINNABLE);

    assert_int_equal(info_of(drivers).traits, MAPPED | LEGACY | ANYDMA_TRAIT_STABLE);
    assert_int_equal(info_of(ours).traits, PINNED | ANYDMA_TRAIT_STABLE);
    anydma_region_release(drivers);
    anydma_region_release(ours);
}

static void memory_is_allocated_in_the_callers_context(void **state)
{
    struct caller *caller = *state;

    for (int device = 0; device < NPU; device++) {
        anydma_native_t native = caller_native(caller, device), out = ANYDMA_INIT(anydma_native_t);
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &native};
        anydma_region_t *region;

        native.device = NULL;
        assert_ok(anydma_region_alloc(caller->dma, device_names[device], MB, &opts, &region));
        assert_ok(anydma_region_native(region, &out));
        assert_ptr_equal(out.context, caller->gpu_context);
        assert_ptr_equal(out.device, caller->devices[device]);
        region_fill(caller->dma, region, 0, MB, device);
        assert_device_pattern(caller, device, info_of(region).pointer, MB, device);
        anydma_region_release(region);
    }
}

static void every_kind_can_be_larger_than_4_gib(void **state)
{
    static const uint64_t kinds[] = {0, MAPPED, ANYDMA_TRAIT_PINNABLE, ANYDMA_TRAIT_MIGRATING,
                                     MAPPED | ANYDMA_TRAIT_DMABUF};
    struct caller *caller = *state;

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        anydma_region_t *region = region_with(caller->dma, GPU_A, 4 * GB + MB, kinds[i]);

        assert_int_not_equal(type_of(region), ZE_MEMORY_TYPE_UNKNOWN);
        region_fill(caller->dma, region, 4 * GB - 100, 200, i);
        assert_region(caller->dma, region, 4 * GB - 100, 200, i, 0);
        anydma_region_release(region);
    }
}

static void a_driver_without_relaxed_limits_refuses_a_large_allocation(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *region;

    gpu_driver->settings.no_relaxed_limits = true;
    assert_status(anydma_region_alloc(caller->dma, "ze:0", 5 * GB, NULL, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "ZE_RESULT_ERROR_UNSUPPORTED_SIZE");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(gpus_and_npus_are_listed),
        caller_test(a_broken_driver_does_not_hide_the_other),
        caller_test(traits_choose_the_kind_of_memory),
        caller_test(traits_that_no_memory_has_are_refused),
        caller_test(host_memory_that_cannot_be_pinned_says_so),
        caller_test(memory_is_allocated_in_the_callers_context),
        caller_test(every_kind_can_be_larger_than_4_gib),
        caller_test(a_driver_without_relaxed_limits_refuses_a_large_allocation),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
