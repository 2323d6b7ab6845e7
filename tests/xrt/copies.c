/* Bytes to, from and between cards, checked where a kernel would see them. */
#include "xrt/fixture.h"

#include <pthread.h>
#include <string.h>

#define SIZE (256 * KB)

static const uint64_t kinds[] = {ORDINARY, P2P, HOST_ONLY};

static const struct range {
    uint64_t dst, src, length;
} ranges[] = {
    {0, 0, SIZE},
    {1, 2, 1},
    {63, 64, 2},
    {64, 128, 4096},
    {5, 69, 8191},
    {4097, 3, 70001},
    {SIZE - 3, SIZE - 3, 3},
};

/* As a kernel would: the shadow is left stale. */
static void card_fill(anydma_region_t *region, uint64_t seed)
{
    pattern_fill(card_bytes(region), info_of(region).size, seed, 0);
}

static unsigned char *bytes_of(anydma_region_t *region)
{
    anydma_region_info_t info = info_of(region);

    return strcmp(info.device, "host") ? card_bytes(region) : info.host_pointer;
}

/* Every range arrives and its neighbours last, though all shadows are stale each time. */
static void ranges_check(anydma_region_t *dst, anydma_region_t *src, const char *route)
{
    static uint64_t seed;

    for (const struct range *range = ranges; range < ranges + LENGTH_OF(ranges); range++) {
        uint64_t end = range->dst + range->length;

        seed += 2;
        pattern_fill(bytes_of(dst), SIZE, seed, 0);
        pattern_fill(bytes_of(src), SIZE, seed + 1, 0);
        copy_with(dst, range->dst, src, range->src, range->length, 0, route);
        assert_pattern(bytes_of(dst), range->dst, seed, 0);
        assert_pattern(bytes_of(dst) + range->dst, range->length, seed + 1, range->src);
        assert_pattern(bytes_of(dst) + end, SIZE - end, seed, end);
        assert_pattern(bytes_of(src), SIZE, seed + 1, 0);
    }
}

static void all_kinds_check(anydma_t *dma)
{
    anydma_region_t *host = buffer_on(dma, "host", SIZE, 0);

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        anydma_region_t *buffer = buffer_on(dma, "xrt:0", SIZE, kinds[i]);

        ranges_check(buffer, host, "device-upload");
        ranges_check(host, buffer, "device-download");
        for (size_t j = 0; j < LENGTH_OF(kinds); j++) {
            bool crosses = (kinds[i] == HOST_ONLY) != (kinds[j] == HOST_ONLY);

            ranges_check(buffer, buffer_on(dma, "xrt:0", SIZE, kinds[j]),
                         !crosses                ? "device-copy"
                         : kinds[i] == HOST_ONLY ? "device-download"
                                                 : "device-upload");
        }
    }
}

static void partial_copies_spare_their_neighbours(void **state)
{
    all_kinds_check(*state);
    assert_true(standin_xrt_calls("xrtBOCopy") && standin_xrt_calls("xclUnmgdPread") &&
                standin_xrt_calls("xclUnmgdPwrite"));
}

static void card_without_dma_syncs_whole_blocks(void **state)
{
    standin_xrt_card(0)->no_dma = true;
    all_kinds_check(*state);

    xrtDeviceHandle device = own_device(0);
    xrtBufferHandle parent = own_buffer(xrtBOAlloc(device, 4096, 0, 0));
    anydma_region_t *region;

    ranges_check(wrapped(*state, device, own_buffer(xrtBOAlloc(device, SIZE, 0, 0)), 0, SIZE),
                 buffer_on(*state, "host", SIZE, 0), "device-upload");
    assert_status(wrap_try(*state, device, own_buffer(xrtBOSubAlloc(parent, 64, 1)), 0, 1, &region),
                  -ENOTSUP);
    assert_contains(anydma_last_error(), "wrap its parent");
}

static void sync_that_overruns_is_not_used(void **state)
{
    const uint64_t large = 9 * MB + 64;

    standin_xrt_card(0)->no_dma = standin_xrt_card(0)->overruns = true;

    anydma_region_t *host = buffer_on(*state, "host", SIZE, 0);
    anydma_region_t *ours = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    anydma_region_t *from = buffer_on(*state, "host", large, 0);
    anydma_region_t *to = buffer_on(*state, "xrt:0", large, ORDINARY);

    ranges_check(ours, host, "device-upload");
    ranges_check(ours, buffer_on(*state, "xrt:0", SIZE, ORDINARY), "device-copy");
    pattern_fill(bytes_of(from), large, 3, 0);
    copy_with(to, 0, from, 0, large, 0, "device-upload");
    assert_pattern(card_bytes(to), large, 3, 0);

    xrtDeviceHandle device = own_device(0);
    anydma_region_t *theirs =
        wrapped(*state, device, own_buffer(xrtBOAlloc(device, SIZE, 0, 0)), 0, SIZE);

    ranges_check(host, theirs, "device-download");
    card_fill(theirs, 1);
    assert_status(anydma_copy(theirs, 0, host, 0, 64, NULL, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "cannot write part of a buffer");
    assert_pattern(card_bytes(theirs), SIZE, 1, 0);
}

#define WRITERS 4
#define PIECE 7

struct writer {
    pthread_t thread;
    anydma_region_t *dst, *src;
    uint64_t first;
    int status;
};

static void *writer_run(void *arg)
{
    struct writer *writer = arg;

    for (uint64_t at = writer->first; !writer->status && at < 4096 * PIECE; at += WRITERS * PIECE)
        writer->status = anydma_copy(writer->dst, at, writer->src, at, PIECE, NULL, NULL);
    return NULL;
}

static void threads_write_parts_of_one_block(void **state)
{
    struct writer writers[WRITERS];

    standin_xrt_card(0)->no_dma = true;

    anydma_region_t *dst = buffer_on(*state, "xrt:0", 4096 * PIECE, ORDINARY);
    anydma_region_t *src = buffer_on(*state, "host", 4096 * PIECE, 0);

    pattern_fill(bytes_of(src), 4096 * PIECE, 1, 0);
    for (size_t i = 0; i < WRITERS; i++) {
        writers[i] = (struct writer){.dst = dst, .src = src, .first = i * PIECE};
        assert_int_equal(pthread_create(&writers[i].thread, NULL, writer_run, &writers[i]), 0);
    }
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(writers[i].thread, NULL);
        assert_ok(writers[i].status);
    }
    assert_pattern(card_bytes(dst), 4096 * PIECE, 1, 0);
}

static void parent_and_sub_buffer_agree(void **state)
{
    static const uint32_t flags[] = {0, XRT_BO_FLAGS_P2P, XRT_BO_FLAGS_HOST_ONLY};
    const uint64_t start = SIZE + 192;
    xrtDeviceHandle device = own_device(0);

    for (size_t i = 0; i < LENGTH_OF(flags); i++) {
        xrtBufferHandle whole = own_buffer(xrtBOAlloc(device, 4 * SIZE, flags[i], 0));
        xrtBufferHandle part = own_buffer(xrtBOSubAlloc(whole, SIZE, start));
        anydma_region_t *parent = wrapped(*state, device, whole, 0, 4 * SIZE);
        anydma_region_t *sub = wrapped(*state, device, part, 0, SIZE);

        assert_false(info_of(sub).traits & ANYDMA_TRAIT_DMABUF);
        region_fill(*state, parent, 0, 4 * SIZE, 1);
        assert_region(*state, sub, 0, SIZE, 1, start);
        card_fill(parent, 2);
        assert_region(*state, sub, 0, SIZE, 2, start);
        card_fill(parent, 3);
        region_fill(*state, sub, 1, SIZE - 2, 4);
        assert_region(*state, parent, 0, start + 1, 3, 0);
        assert_region(*state, parent, start + 1, SIZE - 2, 4, 0);
        assert_region(*state, parent, start + SIZE - 1, SIZE, 3, start + SIZE - 1);

        copy_with(sub, 0, parent, 0, SIZE, 0, "device-copy");
        assert_pattern(card_bytes(parent) + start, SIZE, 3, 0);
        assert_status(anydma_copy(sub, 0, parent, 193, SIZE, NULL, NULL), -EINVAL);
        assert_contains(anydma_last_error(), "overlap");
    }
}

static void sub_buffer_of_our_buffer_agrees(void **state)
{
    anydma_region_t *parent = buffer_on(*state, "xrt:0", 2 * SIZE, ORDINARY), *sub;
    anydma_region_t *far = buffer_on(*state, "xrt:1", SIZE, P2P);
    anydma_native_t native = native_of(parent);
    xrtBufferHandle part = xrtBOSubAlloc(native.buffer, SIZE, SIZE);

    assert_ok(wrap_try(*state, native.context, part, 0, SIZE, &sub));
    card_fill(parent, 1);
    copy_with(far, 0, sub, 0, SIZE, 0, NULL);
    assert_pattern(card_bytes(far), SIZE, 1, SIZE);
    copy_with(sub, 0, parent, 0, SIZE, 0, NULL);
    assert_region(*state, parent, SIZE, SIZE, 1, 0);
    anydma_region_release(sub);
    xrtBOFree(part);
}

static void cards_reach_each_others_p2p_buffers(void **state)
{
    anydma_region_t *near = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    anydma_region_t *far = buffer_on(*state, "xrt:1", SIZE, P2P);

    assert_route(copy_with(far, 0, near, 0, SIZE, 0, NULL), "dmabuf-push");
    ranges_check(far, near, "dmabuf-push");
    ranges_check(near, far, "dmabuf-pull");
    ranges_check(buffer_on(*state, "xrt:1", SIZE, ORDINARY), near, NULL);
}

static void one_import_serves_two_regions(void **state)
{
    xrtDeviceHandle device = own_device(1);
    xrtBufferHandle buffer = own_buffer(xrtBOAlloc(device, 2 * SIZE, XRT_BO_FLAGS_P2P, 0));
    anydma_region_t *near = buffer_on(*state, "xrt:0", SIZE, ORDINARY), *halves[2];

    for (uint64_t i = 0; i < 2; i++) {
        anydma_native_t native = {sizeof native, device, .buffer = buffer, .offset = i * SIZE};
        anydma_region_opts_t opts = {sizeof opts, ANYDMA_REGION_STABLE, .device = "xrt",
                                     .native = &native};

        assert_ok(anydma_region_wrap_native(*state, SIZE, &opts, &halves[i]));
        ranges_check(halves[i], near, "dmabuf-push");
    }
    anydma_region_release(halves[0]);
    ranges_check(kept(halves[1]), near, "dmabuf-push");
}

static void card_does_not_import_its_own_buffer(void **state)
{
    anydma_region_t *near = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    anydma_region_t *ours = buffer_on(*state, "xrt:0", SIZE, P2P);
    anydma_region_t *again = wrapped(*state, own_device(0), native_of(ours).buffer, 0, SIZE);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = "dmabuf-push"};

    assert_status(anydma_copy(again, 0, near, 0, SIZE, &opts, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "a dma-buf of its own");
    ranges_check(again, near, NULL);
}

static void shadow_can_be_the_host_end(void **state)
{
    anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    unsigned char *bytes = xrtBOMap(native_of(buffer).buffer);
    anydma_region_t *shadow = kept(region_around(*state, bytes, SIZE));

    pattern_fill(bytes, SIZE, 1, 0);
    copy_with(buffer, 0, shadow, 0, SIZE, 0, NULL);
    assert_pattern(card_bytes(buffer), SIZE, 1, 0);
    card_fill(buffer, 2);
    copy_with(shadow, 0, buffer, 0, SIZE, 0, NULL);
    assert_pattern(bytes, SIZE, 2, 0);
}

/* A sync of whole blocks must not cost the shadow its neighbours, which are the caller's too. */
static void shadow_ranges_check(anydma_t *dma)
{
    static const struct range parts[] = {
        {5, 5, 1000}, {70, 70, 3}, {64, 64, 65}, {63, 63, 65}, {5, 1005, 1000}, {1005, 5, 1000},
    };
    anydma_region_t *buffer = buffer_on(dma, "xrt:0", SIZE, ORDINARY);
    unsigned char *bytes = xrtBOMap(native_of(buffer).buffer);
    anydma_region_t *shadow = kept(region_around(dma, bytes, SIZE));

    for (const struct range *part = parts; part < parts + LENGTH_OF(parts); part++) {
        uint64_t end = part->dst + part->length;

        card_fill(buffer, 1);
        pattern_fill(bytes, SIZE, 2, 0);
        copy_with(buffer, part->dst, shadow, part->src, part->length, 0, NULL);
        assert_pattern(card_bytes(buffer), part->dst, 1, 0);
        assert_pattern(card_bytes(buffer) + part->dst, part->length, 2, part->src);
        assert_pattern(card_bytes(buffer) + end, SIZE - end, 1, end);
        assert_pattern(bytes, part->dst, 2, 0);
        assert_pattern(bytes + end, SIZE - end, 2, end);
    }
}

static void shadow_is_uploaded_in_parts_of_blocks(void **state)
{
    standin_xrt_card(0)->no_dma = true;
    shadow_ranges_check(*state);
}

static void shadow_is_relayed_in_parts_of_blocks(void **state)
{
    standin_xrt_card(0)->no_dma = standin_xrt_card(0)->overruns = true;
    shadow_ranges_check(*state);
}

static void download_spares_the_rest_of_the_shadow(void **state)
{
    standin_xrt_card(0)->no_dma = true;

    anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    unsigned char *bytes = xrtBOMap(native_of(buffer).buffer);

    card_fill(buffer, 1);
    pattern_fill(bytes, SIZE, 2, 0);
    copy_with(kept(region_around(*state, bytes, SIZE)), 5, buffer, 5, 1000, 0, NULL);
    assert_pattern(bytes, 5, 2, 0);
    assert_pattern(bytes + 5, 1000, 1, 5);
    assert_pattern(bytes + 1005, SIZE - 1005, 2, 1005);
}

static void refused_import_is_staged(void **state)
{
    standin_xrt_card(0)->no_import = true;

    anydma_region_t *near = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    anydma_region_t *far = buffer_on(*state, "xrt:1", SIZE, P2P);

    card_fill(near, 1);
    assert_int_equal(copy_with(far, 0, near, 0, SIZE, 0, NULL).staged_bytes, SIZE);
    assert_pattern(card_bytes(far), SIZE, 1, 0);
}

static void unpinnable_memory_crosses_the_bar_by_cpu(void **state)
{
    anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, P2P);
    anydma_region_t *host = buffer_on(*state, "host", SIZE, 0);

    card_fill(buffer, 1);
    standin_xrt_fail("xclUnmgdPread", 0, EFAULT);
    copy_with(host, 0, buffer, 0, SIZE, 0, "device-download");
    assert_pattern(bytes_of(host), SIZE, 1, 0);
}

static void errors_are_translated(void **state)
{
    static const struct {
        const char *call;
        uint64_t kind;
        int native, status;
    } cases[] = {
        {"xrtBOSync", ORDINARY, ENODEV, -ENODEV}, {"xrtBOSync", ORDINARY, EDEADLK, -ENODEV},
        {"xrtBOSync", ORDINARY, ENOMEM, -ENOMEM}, {"xrtBOSync", ORDINARY, ETIMEDOUT, -EIO},
        {"xrtBOSync", ORDINARY, ENOTTY, -EIO},    {"xrtBOSync", ORDINARY, 0, -EIO},
        {"xclUnmgdPwrite", P2P, EIO, -EIO},
    };
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {sizeof opts, .route = "device-upload", .result = &result};
    anydma_region_t *host = buffer_on(*state, "host", SIZE, 0);

    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, cases[i].kind);

        standin_xrt_fail(cases[i].call, 0, cases[i].native);
        assert_status(anydma_copy(buffer, 0, host, 0, SIZE, &opts, NULL), cases[i].status);
        assert_int_equal(result.native_code, cases[i].native);
        assert_contains(result.message, cases[i].call);
        region_fill(*state, buffer, 0, SIZE, i);
        assert_pattern(card_bytes(buffer), SIZE, i, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cards_test(partial_copies_spare_their_neighbours),
        cards_test(card_without_dma_syncs_whole_blocks),
        cards_test(sync_that_overruns_is_not_used),
        cards_test(threads_write_parts_of_one_block),
        cards_test(parent_and_sub_buffer_agree),
        cards_test(sub_buffer_of_our_buffer_agrees),
        cards_test(cards_reach_each_others_p2p_buffers),
        cards_test(one_import_serves_two_regions),
        cards_test(card_does_not_import_its_own_buffer),
        cards_test(shadow_can_be_the_host_end),
        cards_test(shadow_is_uploaded_in_parts_of_blocks),
        cards_test(shadow_is_relayed_in_parts_of_blocks),
        cards_test(download_spares_the_rest_of_the_shadow),
        cards_test(refused_import_is_staged),
        cards_test(unpinnable_memory_crosses_the_bar_by_cpu),
        cards_test(errors_are_translated),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
