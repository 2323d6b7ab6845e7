/* FPGA to GPU and back, on the XRT and HIP stand-ins, by every route that applies. */
#include "xrt/fixture.h"

#define SIZE (3 * MB)
#define STAGED "device-download,device-upload"

/* Of the HIP stand-in's two. */
#define SMALL_BAR "hip:0"
#define LARGE_BAR "hip:1"

struct pair {
    anydma_t *dma;
    anydma_region_t *fpga, *gpu;
};

static struct pair pair_of(anydma_t *dma, uint64_t kind, const char *gpu, uint64_t gpu_traits)
{
    return (struct pair){dma, buffer_on(dma, "xrt:0", SIZE, kind),
                         buffer_on(dma, gpu, SIZE, gpu_traits)};
}

/* What a kernel left on the card goes to the GPU, and comes back to another place. */
static void round_trip(const struct pair *pair, const char *there, const char *back)
{
    static const uint64_t ranges[][3] = {
        {0, 0, MB}, {1, 4097, MB + 1}, {4095, 63, 1}, {64, 0, 511}};
    static uint64_t seed;
    unsigned char *card = card_bytes(pair->fpga);

    for (size_t i = 0; i < LENGTH_OF(ranges); i++) {
        uint64_t from = ranges[i][0], via = ranges[i][1], length = ranges[i][2];
        uint64_t to = SIZE - length - from;

        seed += 2;
        pattern_fill(card, SIZE, seed, 0);
        region_fill(pair->dma, pair->gpu, 0, SIZE, seed + 1);
        assert_route(copy_with(pair->gpu, via, pair->fpga, from, length, 0, there), there);
        assert_region(pair->dma, pair->gpu, 0, via, seed + 1, 0);
        assert_region(pair->dma, pair->gpu, via, length, seed, from);
        assert_region(pair->dma, pair->gpu, via + length, 4096, seed + 1, via + length);
        assert_route(copy_with(pair->fpga, to, pair->gpu, via, length, 0, back), back);
        assert_pattern(card, to, seed, 0);
        assert_pattern(card + to, length, seed, from);
        assert_pattern(card + to + length, from, seed, to + length);
    }
}

static void assert_chosen(anydma_region_t *dst, anydma_region_t *src, uint64_t length,
                          const char *route)
{
    assert_route(copy_with(dst, 0, src, 0, length, 0, NULL), route);
}

static void gpu_imports_the_p2p_buffer(void **state)
{
    struct pair pair = pair_of(*state, P2P, SMALL_BAR, 0);

    round_trip(&pair, "dmabuf-pull", "dmabuf-push");

    /* Also when the card could import the GPU's memory instead. */
    pair.gpu = buffer_on(*state, SMALL_BAR, SIZE, ANYDMA_TRAIT_DMABUF);
    assert_chosen(pair.gpu, pair.fpga, SIZE, "dmabuf-pull");
    assert_chosen(pair.fpga, pair.gpu, SIZE, "dmabuf-push");
}

static void gpu_imports_the_callers_p2p_buffer(void **state)
{
    xrtDeviceHandle device = own_device(0);
    xrtBufferHandle buffer = own_buffer(xrtBOAlloc(device, SIZE + 777, XRT_BO_FLAGS_P2P, 1));
    struct pair pair = {*state, wrapped(*state, device, buffer, 777, SIZE),
                        buffer_on(*state, SMALL_BAR, SIZE, 0)};

    round_trip(&pair, "dmabuf-pull", "dmabuf-push");
}

static void gpu_imports_the_host_only_buffer(void **state)
{
    struct pair pair = pair_of(*state, HOST_ONLY, SMALL_BAR, 0);

    round_trip(&pair, "dmabuf-pull", "dmabuf-push");
}

static void card_imports_the_gpus_memory(void **state)
{
    struct pair pair = pair_of(*state, ORDINARY, SMALL_BAR, ANYDMA_TRAIT_DMABUF);

    round_trip(&pair, "dmabuf-push", "dmabuf-pull");
}

static void cpu_copies_between_bars(void **state)
{
    struct pair pair = pair_of(*state, P2P, LARGE_BAR, ANYDMA_TRAIT_CPU_MAPPED);

    round_trip(&pair, "cpu-copy", "cpu-copy");
    assert_chosen(pair.gpu, pair.fpga, 64, "cpu-copy");
    assert_chosen(pair.fpga, pair.gpu, 64, "cpu-copy");
    assert_string_not_equal(copy_with(pair.gpu, 0, pair.fpga, 0, SIZE, 0, NULL).route[0],
                            "cpu-copy");
}

static void every_kind_can_be_staged(void **state)
{
    static const uint64_t kinds[] = {ORDINARY, P2P, HOST_ONLY};

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        struct pair pair = pair_of(*state, kinds[i], SMALL_BAR, 0);

        round_trip(&pair, STAGED, STAGED);
    }
}

static void card_with_no_direct_route_says_why(void **state)
{
    standin_xrt_card(0)->no_import = true;

    struct pair pair = pair_of(*state, ORDINARY, SMALL_BAR, ANYDMA_TRAIT_DMABUF);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_COPY_DIRECT_ONLY};

    assert_chosen(pair.gpu, pair.fpga, SIZE, STAGED);
    assert_status(anydma_copy(pair.gpu, 0, pair.fpga, 0, SIZE, &opts, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "refused the dma-buf");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cards_test(gpu_imports_the_p2p_buffer),
        cards_test(gpu_imports_the_callers_p2p_buffer),
        cards_test(gpu_imports_the_host_only_buffer),
        cards_test(card_imports_the_gpus_memory),
        cards_test(cpu_copies_between_bars),
        cards_test(every_kind_can_be_staged),
        cards_test(card_with_no_direct_route_says_why),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
