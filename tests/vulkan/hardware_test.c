/* What only a GPU's driver does, played by the stand-in. */
#include "opencl/sweep.h"
#include "vulkan/standin.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define SIZE (5 * MB + 5)
#define HOST ANYDMA_TRAIT_HOST_MEMORY
#define MAPPED ANYDMA_TRAIT_CPU_MAPPED
#define UNCACHED ANYDMA_TRAIT_UNCACHED
#define PINNABLE ANYDMA_TRAIT_PINNABLE
#define DMABUF ANYDMA_TRAIT_DMABUF

static int standin_setup(void **state)
{
    memset(&standin, 0, sizeof standin);
    *state = context_with_dmabuf_peer();
    return 0;
}

static int standin_teardown(void **state)
{
    anydma_close(*state);
    assert_int_equal(standin.alive, 0);
    assert_int_equal(standin.submissions[FAMILY_VIDEO] + standin.submissions[FAMILY_SHADERS], 0);
    return 0;
}

static int try_alloc(anydma_t *dma, uint64_t size, uint64_t traits, anydma_region_t **region)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .traits = traits};

    return anydma_region_alloc(dma, "vulkan", size, &opts, region);
}

static void a_gpu_is_described(void **state)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    assert_ok(anydma_device_find(*state, "vulkan", &info));
    assert_int_equal(info.kind, ANYDMA_DEVICE_GPU);
    assert_string_equal(info.pci_address, STANDIN_PCI_ADDRESS);
    assert_memory_not_equal(info.uuid, (uint8_t[16]){0}, sizeof info.uuid);
    assert_int_equal(info.memory_bytes, 256 * MB + STANDIN_BAR_SIZE);
    assert_int_equal(info.traits & (MAPPED | DMABUF), DMABUF);
}

static void a_loader_without_drivers_says_so(void **state)
{
    anydma_region_t *region;

    standin.no_drivers = true;
    assert_status(try_alloc(*state, 1, 0, &region), -ENODEV);
    assert_contains(anydma_last_error(), "no Vulkan driver is installed");
}

static void assert_placed(anydma_t *dma, uint64_t asked, int type, uint64_t traits)
{
    anydma_region_t *region;

    standin.last_type = -1;
    assert_ok(try_alloc(dma, MB + 1, asked, &region));
    assert_int_equal(standin.last_type, type);
    assert_int_equal(info_of(region).traits & (HOST | MAPPED | UNCACHED | PINNABLE | DMABUF),
                     traits);
    region_fill(dma, region, 1, MB, asked);
    assert_region(dma, region, 2, MB - 1, asked, 1);
    anydma_region_release(region);
}

static void traits_choose_the_memory_of_a_discrete_gpu(void **state)
{
    assert_placed(*state, 0, TYPE_CARD, DMABUF);
    assert_placed(*state, MAPPED, TYPE_BAR, MAPPED | UNCACHED | DMABUF);
    assert_placed(*state, HOST, TYPE_CACHED, HOST | MAPPED | PINNABLE);
    assert_placed(*state, HOST | DMABUF, TYPE_CACHED, HOST | MAPPED | DMABUF);
    assert_placed(*state, HOST | UNCACHED, TYPE_COMBINED, HOST | MAPPED | UNCACHED | DMABUF);
}

static void an_integrated_gpu_gets_pages_that_a_disk_can_reach(void **state)
{
    standin.integrated = true;
    assert_placed(*state, 0, TYPE_CACHED, HOST | MAPPED | PINNABLE);
}

static void an_integrated_gpu_without_host_import_gets_mapped_memory(void **state)
{
    anydma_region_t *region;

    standin.integrated = standin.no_host_import = true;
    assert_placed(*state, 0, TYPE_CACHED, HOST | MAPPED | DMABUF);
    assert_status(try_alloc(*state, MB, PINNABLE, &region), -ENOTSUP);
}

static void full_heaps_are_explained(void **state)
{
    anydma_region_t *region;

    assert_status(try_alloc(*state, STANDIN_BAR_SIZE + 1, MAPPED, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "Resizable BAR");
    assert_status(try_alloc(*state, 257 * MB, 0, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "268435456");
}

static void assert_file_is_staged(anydma_t *dma)
{
    int fd = scratch_file(SIZE, 1);
    anydma_region_t *file = region_of_fd(dma, fd), *device = region_on(dma, "vulkan", SIZE);

    assert_int_equal(copy_with(device, 0, file, 0, SIZE, 0, NULL).staged_bytes, SIZE);
    assert_int_equal(copy_with(file, SIZE, device, 1, SIZE - 1, 0, NULL).staged_bytes, SIZE - 1);
    assert_file(fd, SIZE, SIZE - 1, 1, 1);
    assert_true(standin.submissions[FAMILY_DMA] >= 2);
    anydma_region_release(device);
    anydma_region_release(file);
    close(fd);
}

static void files_are_staged_through_the_imported_pool(void **state)
{
    assert_file_is_staged(*state);
}

static void files_arrive_without_host_import(void **state)
{
    standin.no_host_import = true;
    assert_file_is_staged(*state);
}

static void files_arrive_when_the_kernel_refuses_host_import(void **state)
{
    standin.refuses_host_import = true;
    assert_file_is_staged(*state);
}

static void files_arrive_when_buffers_cannot_be_host_memory(void **state)
{
    standin.no_host_buffers = true;
    assert_file_is_staged(*state);
}

static void assert_file_is_staged_with(uint64_t budget)
{
    anydma_config_t config = {.struct_size = sizeof config, .staging_bytes = budget};
    anydma_t *dma;

    assert_ok(anydma_open(&config, &dma));
    assert_file_is_staged(dma);
    anydma_close(dma);
}

static void files_arrive_when_the_pool_is_too_large_for_a_buffer(void **state)
{
    (void)state;
    standin.max_allocation_size = 8 * MB;
    assert_file_is_staged_with(16 * MB);
}

static void files_arrive_when_the_pool_is_too_large_for_its_heap(void **state)
{
    (void)state;
    assert_file_is_staged_with(GB + 2 * MB);
}

static void allocations_stop_at_the_devices_limit(void **state)
{
    anydma_region_t *regions[9];

    standin.max_allocations = LENGTH_OF(regions) - 1;
    for (int round = 0; round < 2; round++) {
        int status, count = 0;

        while (!(status = try_alloc(*state, KB, 0, &regions[count])))
            count++;
        assert_status(status, -ENOMEM);
        assert_contains(anydma_last_error(), "maxMemoryAllocationCount");
        assert_int_equal(standin.allocations - standin.frees, standin.max_allocations);
        assert_true(count > 0);
        while (count)
            anydma_region_release(regions[--count]);
    }
}

static void dmabufs_go_out_and_come_in(void **state)
{
    anydma_region_t *other = region_on(*state, "emu", SIZE);
    anydma_region_t *device = region_on(*state, "vulkan", SIZE);
    const struct {
        anydma_region_t *dst, *src;
        const char *route;
    } ways[] = {
        {other, device, "dmabuf-pull"},
        {device, other, "dmabuf-push"},
        {device, other, "dmabuf-pull"},
        {other, device, "dmabuf-push"},
    };

    for (size_t i = 0; i < LENGTH_OF(ways); i++) {
        region_fill(*state, ways[i].src, 0, SIZE, i);
        assert_route(copy_with(ways[i].dst, 1, ways[i].src, 3, SIZE - 3, 0, ways[i].route),
                     ways[i].route);
        assert_region(*state, ways[i].dst, 1, SIZE - 3, i, 3);
    }
    assert_true(standin.dmabufs_imported > 0);
    anydma_region_release(device);
    anydma_region_release(other);
}

/* The stand-in stops at a copy that has not acquired a dma-buf from the family that holds it. */
static void assert_part_is_handed_over(anydma_t *dma, anydma_native_t handles)
{
    anydma_region_t *part;

    handles.offset = KB;
    assert_ok(try_wrap_buffer(dma, handles, MB, &part));
    region_fill(dma, part, 0, MB, 7);
    assert_region(dma, part, 0, MB, 7, 0);
    anydma_region_release(part);
}

static void a_part_of_our_dmabuf_is_handed_over_in_any_context(void **state)
{
    anydma_region_t *whole = region_on(*state, "vulkan", SIZE);
    anydma_native_t handles = handles_of(whole);
    PFN_vkGetDeviceQueue get_queue =
        (PFN_vkGetDeviceQueue)standin_device_function(handles.context, "vkGetDeviceQueue");
    anydma_t *other = context_with_dmabuf_peer();

    assert_part_is_handed_over(*state, handles);
    assert_region(*state, whole, KB, MB, 7, 0);
    handles.queue_family = FAMILY_DMA;
    get_queue(handles.context, FAMILY_DMA, 0, (VkQueue *)&handles.queue);
    assert_part_is_handed_over(other, handles);
    anydma_close(other);
    anydma_region_release(whole);
}

static void a_part_of_our_buffer_keeps_its_mapping(void **state)
{
    static const uint64_t asked[] = {MAPPED, HOST, HOST | UNCACHED};
    const uint64_t kind = HOST | MAPPED | UNCACHED | PINNABLE;

    for (size_t i = 0; i < LENGTH_OF(asked); i++) {
        anydma_region_t *whole, *part;

        assert_ok(try_alloc(*state, MB, asked[i], &whole));

        anydma_native_t handles = handles_of(whole);

        /* A caller may put another buffer among these handles, which has not this mapping. */
        assert_null(handles.mapped);
        handles.offset = 77;
        assert_ok(try_wrap_buffer(*state, handles, KB, &part));
        assert_ptr_equal(info_of(part).host_pointer, (char *)info_of(whole).host_pointer + 77);
        assert_int_equal(info_of(part).traits & kind, info_of(whole).traits & kind);
        anydma_region_release(part);
        anydma_region_release(whole);
    }
}

static void another_queue_family_is_refused(void **state)
{
    anydma_region_t *whole = region_on(*state, "vulkan", MB), *part;
    anydma_native_t handles = handles_of(whole);

    handles.queue_family = FAMILY_DMA;
    assert_status(try_wrap_buffer(*state, handles, MB, &part), -EINVAL);
    assert_contains(anydma_last_error(), "queue_family");
    anydma_region_release(whole);
}

/* The queue that is lent out is not the DMA engine's, so it can wait for any copy. */
static void assert_unmapped_memory_can_be_waited_for(anydma_t *dma)
{
    int fd = scratch_file(SIZE, 2);
    anydma_region_t *file = region_of_fd(dma, fd), *device = region_on(dma, "vulkan", SIZE);
    anydma_native_t handles = handles_of(device);
    VkSemaphore latch = timeline_create(&handles), loaded = timeline_create(&handles);
    anydma_op_t *held = op_at(device, latch, 1), *load;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .after = &held, .after_count = 1};

    assert_int_equal(handles.queue_family, FAMILY_SHADERS);
    assert_ok(anydma_copy(device, 0, file, 0, SIZE, &opts, &load));
    assert_ok(try_signal(load, device, loaded, 1, NULL));

    int allocations = standin.allocations;

    timeline_signal(&handles, latch, 1);
    timeline_wait(&handles, loaded, 1);
    assert_int_equal(standin.allocations, allocations);
    assert_ok(anydma_op_wait(load, -1));
    assert_region(dma, device, 0, SIZE, 2, 0);
    anydma_op_release(load);
    anydma_op_release(held);
    vkDestroySemaphore(handles.context, latch, NULL);
    vkDestroySemaphore(handles.context, loaded, NULL);
    anydma_region_release(device);
    anydma_region_release(file);
    close(fd);
}

static void copies_go_on_while_a_gate_is_shut(void **state)
{
    assert_unmapped_memory_can_be_waited_for(*state);
}

static void relayed_copies_go_on_while_a_gate_is_shut(void **state)
{
    standin.no_host_import = true;
    assert_unmapped_memory_can_be_waited_for(*state);
}

/* The import has to go before the memory does, and cannot while its runtime's signal is pending. */
static void an_importers_signal_puts_a_free_off(void **state)
{
    anydma_region_t *gpu = region_on(*state, "vulkan", MB), *other = region_on(*state, "emu", MB);
    int latch = eventfd(0, 0), fired = eventfd(0, 0);
    anydma_event_t start = {.struct_size = sizeof start, .value = (uint64_t)latch};
    anydma_event_t end = {.struct_size = sizeof end, .value = (uint64_t)fired};
    anydma_op_t *held;

    copy_with(other, 0, gpu, 0, MB, 0, "dmabuf-pull");
    assert_ok(anydma_op_from_event(other, &start, &held));
    assert_ok(anydma_op_signal(held, other, &end));

    int frees = standin.frees;

    anydma_region_release(gpu);
    assert_int_equal(standin.frees, frees);
    assert_ok(eventfd_write(latch, 1));
    assert_ok(anydma_op_wait(held, -1));
    assert_int_equal(standin.frees, frees + 1);
    anydma_op_release(held);
    anydma_region_release(other);
    close(latch);
    close(fired);
}

static void a_lost_device_fails_alone(void **state)
{
    anydma_region_t *gpu = region_on(*state, "vulkan", MB), *other = region_on(*state, "emu", MB);
    anydma_native_t handles = handles_of(gpu);
    VkSemaphore never = timeline_create(&handles);
    anydma_op_t *waiting = op_at(gpu, never, 1);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};

    standin.lost = true;
    assert_status(anydma_copy(gpu, 0, gpu, KB, KB, &opts, NULL), -ENODEV);
    assert_int_equal(result.native_code, VK_ERROR_DEVICE_LOST);
    assert_status(anydma_op_wait(waiting, 60000), -ENODEV);
    region_fill(*state, other, 0, MB, 3);
    assert_region(*state, other, 0, MB, 3, 0);
    anydma_op_release(waiting);
    vkDestroySemaphore(handles.context, never, NULL);
    anydma_region_release(other);
    anydma_region_release(gpu);
}

static void any_call_may_run_out_of_memory(void **state)
{
    (void)state;
    for (int relayed = 0; relayed < 2; relayed++) {
        standin.no_host_import = relayed;
        assert_any_call_may_fail("vulkan", &standin.fail_call, &standin.alive,
                                 "VK_ERROR_OUT_OF_DEVICE_MEMORY (-2)");
    }
}

#define standin_test(test) cmocka_unit_test_setup_teardown(test, standin_setup, standin_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        standin_test(a_gpu_is_described),
        standin_test(a_loader_without_drivers_says_so),
        standin_test(traits_choose_the_memory_of_a_discrete_gpu),
        standin_test(an_integrated_gpu_gets_pages_that_a_disk_can_reach),
        standin_test(an_integrated_gpu_without_host_import_gets_mapped_memory),
        standin_test(full_heaps_are_explained),
        standin_test(files_are_staged_through_the_imported_pool),
        standin_test(files_arrive_without_host_import),
        standin_test(files_arrive_when_the_kernel_refuses_host_import),
        standin_test(files_arrive_when_buffers_cannot_be_host_memory),
        standin_test(files_arrive_when_the_pool_is_too_large_for_a_buffer),
        standin_test(files_arrive_when_the_pool_is_too_large_for_its_heap),
        standin_test(allocations_stop_at_the_devices_limit),
        standin_test(dmabufs_go_out_and_come_in),
        standin_test(a_part_of_our_buffer_keeps_its_mapping),
        standin_test(a_part_of_our_dmabuf_is_handed_over_in_any_context),
        standin_test(another_queue_family_is_refused),
        standin_test(copies_go_on_while_a_gate_is_shut),
        standin_test(relayed_copies_go_on_while_a_gate_is_shut),
        standin_test(an_importers_signal_puts_a_free_off),
        standin_test(a_lost_device_fails_alone),
        standin_test(any_call_may_run_out_of_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
