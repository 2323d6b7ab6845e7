/* A disk and an Intel GPU, through the real Level Zero loader over the test driver. */
#include "disk_p2p/scene.h"
#include "ze/caller.h"

#include <unistd.h>

static struct caller *caller_of(void **state)
{
    struct caller *caller = *state;

    assert_int_equal(kernel.registered, 0);
    kernel_reset();
    scene_require(caller->dma);
    return caller;
}

/* Reads a fresh file with pattern `seed`, to the start of `memory`. */
static anydma_result_t file_read(anydma_t *dma, anydma_region_t *memory, uint64_t length,
                                 uint64_t seed)
{
    int fd = scratch_file(length, seed);
    anydma_region_t *file = region_of_fd(dma, fd);
    anydma_result_t result = copy_with(memory, 0, file, 0, length, 0, NULL);

    anydma_region_release(file);
    close(fd);
    return result;
}

static void a_default_allocation_is_direct_on_either_kind_of_gpu(void **state)
{
    anydma_t *dma = caller_of(state)->dma;
    anydma_region_t *discrete = region_with(dma, GPU_A, SIZE, 0);
    anydma_region_t *small = region_with(dma, GPU_A, 8 * KB, 0);
    anydma_region_t *integrated = region_with(dma, INTEGRATED, SIZE, 0);

    assert_round_trip(dma, discrete, 0, SIZE);
    assert_round_trip(dma, small, 4 * KB, 4 * KB);
    assert_route(file_read(dma, integrated, SIZE, 1), "uring-direct");
    assert_region(dma, integrated, 0, SIZE, 1, 0);
    anydma_region_release(integrated);
    anydma_region_release(small);
    anydma_region_release(discrete);
}

static void the_callers_pointers_land_where_a_kernel_sees_them(void **state)
{
    /* The small ones are neighbours in one of the driver's pools, which is exported whole. */
    static const uint64_t sizes[] = {2 * SIZE, 64 * KB, 64 * KB};
    struct caller *caller = caller_of(state);
    unsigned char *pointers[LENGTH_OF(sizes)];

    for (size_t i = 0; i < LENGTH_OF(sizes); i++) {
        pointers[i] = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, sizes[i]);

        anydma_region_t *inside = caller_wrap(caller, GPU_A, pointers[i] + 8 * KB, sizes[i] / 2);

        assert_p2p(file_read(caller->dma, inside, sizes[i] / 2, i + 1));
        anydma_region_release(inside);
    }
    for (size_t i = 0; i < LENGTH_OF(sizes); i++) {
        assert_device_pattern(caller, GPU_A, pointers[i] + 8 * KB, sizes[i] / 2, i + 1);
        caller_free(caller, GPU_A, pointers[i]);
    }
}

static void a_reused_address_gets_the_new_allocation(void **state)
{
    struct caller *caller = caller_of(state);
    void *pointer = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, SIZE);
    anydma_region_t *memory = caller_wrap(caller, GPU_A, pointer, SIZE);
    int fd = scratch_file(SIZE, 1);
    anydma_region_t *file = region_of_fd(caller->dma, fd);

    assert_p2p(copy_ending(memory, file, 0, 0));
    caller_free(caller, GPU_A, pointer);
    gpu_driver->settings.next_address = pointer;
    assert_ptr_equal(caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, SIZE), pointer);
    assert_p2p(copy_ending(memory, file, 0, 0));
    assert_device_pattern(caller, GPU_A, pointer, SIZE, 1);
    anydma_region_release(file);
    anydma_region_release(memory);
    caller_free(caller, GPU_A, pointer);
    close(fd);
}

static void memory_that_may_be_compressed_is_staged(void **state)
{
    struct caller *caller = caller_of(state);

    gpu_driver->settings.compresses = true;

    void *pointer = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, SIZE);
    anydma_region_t *theirs = caller_wrap(caller, GPU_A, pointer, SIZE);
    anydma_region_t *ours = region_with(caller->dma, GPU_A, SIZE, 0);

    assert_staged(file_read(caller->dma, theirs, SIZE, 1), "not allocated for export");
    assert_device_pattern(caller, GPU_A, pointer, SIZE, 1);
    assert_round_trip(caller->dma, ours, 0, SIZE);
    anydma_region_release(ours);
    anydma_region_release(theirs);
    caller_free(caller, GPU_A, pointer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(a_default_allocation_is_direct_on_either_kind_of_gpu),
        caller_test(the_callers_pointers_land_where_a_kernel_sees_them),
        caller_test(a_reused_address_gets_the_new_allocation),
        caller_test(memory_that_may_be_compressed_is_staged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
