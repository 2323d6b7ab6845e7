/* From one device to another: p2p and dma-bufs. */
#include "ze/caller.h"

#define SIZE (2 * MB)

struct pair {
    anydma_region_t *src, *dst;
};

static struct pair pair_of(anydma_t *dma, int src, int dst)
{
    return (struct pair){region_with(dma, src, SIZE, ANYDMA_TRAIT_DMABUF),
                         region_with(dma, dst, SIZE, ANYDMA_TRAIT_DMABUF)};
}

static void pair_release(struct pair pair)
{
    anydma_region_release(pair.src);
    anydma_region_release(pair.dst);
}

/* Copies by the planner's choice, checks the bytes, and gives the first hop. */
static const char *pair_copy(anydma_t *dma, struct pair pair)
{
    static uint64_t seed;

    region_fill(dma, pair.src, 0, SIZE, ++seed);

    anydma_result_t result = copy_with(pair.dst, 0, pair.src, 0, SIZE, 0, NULL);

    assert_region(dma, pair.dst, 0, SIZE, seed, 0);
    return result.route[0];
}

static void assert_route_refused(struct pair pair, const char *route)
{
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = route};

    assert_status(anydma_copy(pair.dst, 0, pair.src, 0, SIZE, &opts, NULL), -ENOTSUP);
}

static void p2p_copies_into_resident_memory(void **state)
{
    struct caller *caller = *state;

    for (int src = GPU_A; src <= GPU_B; src++) {
        struct pair pair = pair_of(caller->dma, src, GPU_B - src);

        assert_string_equal(pair_copy(caller->dma, pair), "device-p2p");

        int resident = gpu_driver->resident_p2p_copies;

        assert_route_works(caller->dma, pair.dst, pair.src, SIZE, "device-p2p");
        assert_true(gpu_driver->resident_p2p_copies > resident);
        pair_release(pair);
    }
}

static void p2p_needs_the_drivers_word(void **state)
{
    struct caller *caller = *state;

    gpu_driver->settings.no_p2p = true;
    for (int dst = GPU_B; dst < DEVICE_COUNT; dst++) {
        struct pair pair = pair_of(caller->dma, GPU_A, dst);

        assert_route_refused(pair, "device-p2p");
        assert_string_not_equal(pair_copy(caller->dma, pair), "device-p2p");
        pair_release(pair);
    }
}

static void p2p_that_delivers_zeros_is_dropped(void **state)
{
    struct caller *caller = *state;
    struct pair pair = pair_of(caller->dma, GPU_A, GPU_B);

    gpu_driver->settings.p2p_zeros = true;
    assert_string_not_equal(pair_copy(caller->dma, pair), "device-p2p");
    assert_route_refused(pair, "device-p2p");
    pair_release(pair);
}

static void memory_that_cannot_be_made_resident_goes_another_way(void **state)
{
    struct caller *caller = *state;
    struct pair pair = pair_of(caller->dma, GPU_A, GPU_B);

    assert_string_equal(pair_copy(caller->dma, pair), "device-p2p");
    driver_fail(gpu_driver, "zeContextMakeMemoryResident", ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY);
    pair_copy(caller->dma, pair);
    assert_int_equal(gpu_driver->settings.fail_countdown, 0);
    pair_release(pair);
}

static void allocations_of_one_device_each_get_their_own_route(void **state)
{
    struct caller *caller = *state;
    struct pair plain = pair_of(caller->dma, GPU_A, GPU_B);
    struct pair shared = {plain.src, region_with(caller->dma, GPU_B, SIZE, ANYDMA_TRAIT_MIGRATING)};

    for (int i = 0; i < 2; i++) {
        assert_route_works(caller->dma, plain.dst, plain.src, SIZE, "dmabuf-push");
        assert_route_refused(shared, "dmabuf-push");
        assert_string_equal(pair_copy(caller->dma, plain), "device-p2p");
        assert_string_not_equal(pair_copy(caller->dma, shared), "device-p2p");
    }
    anydma_region_release(shared.dst);
    pair_release(plain);
}

/* The teardown counts descriptors, and the driver aborts if one of its own was closed. */
static void dmabufs_work_whoever_closes_the_descriptor(void **state)
{
    struct caller *caller = *state;

    for (int keeps = 0; keeps < 2; keeps++) {
        gpu_driver->settings.keeps_imported_fd = keeps;
        for (int other = GPU_B; other < DEVICE_COUNT; other++) {
            struct pair pair = pair_of(caller->dma, GPU_A, other);

            assert_route_works(caller->dma, pair.dst, pair.src, SIZE, "dmabuf-push");
            assert_route_works(caller->dma, pair.src, pair.dst, SIZE, "dmabuf-pull");
            pair_release(pair);
        }
    }
}

static void a_dmabuf_larger_than_4_gib_is_imported(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *large = region_on(caller->dma, "ze:1", 4 * GB + SIZE);
    anydma_region_t *small = region_on(caller->dma, "ze:0", SIZE);

    region_fill(caller->dma, small, 0, SIZE, 8);
    copy_with(large, 4 * GB, small, 0, SIZE, 0, "dmabuf-push");
    assert_region(caller->dma, large, 4 * GB, SIZE, 8, 0);
    anydma_region_release(large);
    anydma_region_release(small);
}

/* A framework's block, and the driver's own pool, whose dma-buf starts before the allocation. */
static void an_interior_pointer_is_exported_at_its_offset(void **state)
{
    static const uint64_t sizes[] = {5 * MB + 3, 200 * KB};
    struct caller *caller = *state;
    anydma_region_t *other = region_on(caller->dma, "ze:1", 100 * KB);

    for (size_t i = 0; i < LENGTH_OF(sizes); i++) {
        unsigned char *before = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, sizes[i]);
        unsigned char *block = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, sizes[i]);
        anydma_region_t *part = caller_wrap(caller, GPU_A, block + sizes[i] / 2 - 1, 100 * KB);

        assert_route_works(caller->dma, other, part, 100 * KB, "dmabuf-pull");
        assert_route_works(caller->dma, part, other, 100 * KB, "dmabuf-push");
        anydma_region_release(part);
        caller_free(caller, GPU_A, before);
        caller_free(caller, GPU_A, block);
    }
    anydma_region_release(other);
}

static void memory_that_may_be_compressed_is_not_exported(void **state)
{
    struct caller *caller = *state;
    void *pointer = caller_alloc(caller, GPU_A, ZE_MEMORY_TYPE_DEVICE, SIZE);

    gpu_driver->settings.compresses = true;

    struct pair ours = pair_of(caller->dma, GPU_A, GPU_B);
    struct pair theirs = {caller_wrap(caller, GPU_A, pointer, SIZE), ours.dst};

    assert_route_works(caller->dma, ours.dst, ours.src, SIZE, "dmabuf-pull");
    assert_route_refused(theirs, "dmabuf-pull");
    pair_copy(caller->dma, theirs);
    anydma_region_release(theirs.src);
    pair_release(ours);
    caller_free(caller, GPU_A, pointer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(p2p_copies_into_resident_memory),
        caller_test(p2p_needs_the_drivers_word),
        caller_test(p2p_that_delivers_zeros_is_dropped),
        caller_test(memory_that_cannot_be_made_resident_goes_another_way),
        caller_test(allocations_of_one_device_each_get_their_own_route),
        caller_test(dmabufs_work_whoever_closes_the_descriptor),
        caller_test(a_dmabuf_larger_than_4_gib_is_imported),
        caller_test(an_interior_pointer_is_exported_at_its_offset),
        caller_test(memory_that_may_be_compressed_is_not_exported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
