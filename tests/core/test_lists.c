/* Segment lists: many regions, merged neighbours, overlap, and a status for each segment. */
#include "support/rig.h"

#include <stdlib.h>
#include <string.h>

static void neighbours_become_one_request(void **state)
{
    enum {
        COUNT = 1024,
        BLOCK = 1000
    };
    static anydma_segment_t list[COUNT];
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.flags = ANYDMA_COPY_DIRECT_ONLY, .result = &result};
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *file = rig_file(&rig, MB, 1), *host = rig_region(&rig, "host", MB, 0);

    /* No segment could go direct by itself. */
    for (uint64_t i = 0; i < COUNT; i++)
        list[i] = (anydma_segment_t){host, i * BLOCK, file, i * BLOCK, BLOCK};
    assert_ok(anydma_copy_list(rig.dma, list, COUNT, &opts, NULL));
    assert_int_equal(stats_of(rig.dma).chunks, 1);
    assert_int_equal(result.direct_bytes, COUNT * BLOCK);
    assert_region(rig.dma, host, 0, COUNT * BLOCK, 1, 0);
    rig_close(&rig);
}

static void a_list_spans_many_regions(void **state)
{
    enum {
        COUNT = 300,
        LENGTH = 5000
    };
    static const char *const devices[] = {"host", "emu:0", "emu:1"};
    anydma_region_t *regions[COUNT];
    anydma_segment_t list[2 * COUNT];
    int status[2 * COUNT];
    anydma_op_t *op;
    struct rig rig;

    (void)state;
    rig_open(&rig, "plain;bar", 0);

    anydma_region_t *sources[] = {rig_file(&rig, 2 * MB, 1), rig_region(&rig, "emu:0", 2 * MB, 1)};

    for (uint64_t i = 0; i < COUNT; i++) {
        regions[i] = region_on(rig.dma, devices[i % 3], LENGTH);
        list[i] = (anydma_segment_t){regions[i], 0, sources[i % 2], i * LENGTH, i % 7 * 100};
        list[COUNT + i] = (anydma_segment_t){regions[i], list[i].length, sources[0],
                                             i * LENGTH + list[i].length, LENGTH - list[i].length};
    }
    assert_ok(anydma_copy_list(rig.dma, list, 2 * COUNT, NULL, &op));
    memset(list, 0xff, sizeof list);
    assert_ok(anydma_op_wait(op, -1));
    assert_ok(anydma_op_segments(op, 0, 2 * COUNT, status));
    assert_status(anydma_op_segments(op, 1, 2 * COUNT, status), -ERANGE);
    assert_int_equal(finish(op, 0).bytes, COUNT * LENGTH);
    for (uint64_t i = 0; i < COUNT; i++) {
        assert_int_equal(status[i] | status[COUNT + i], 0);
        assert_region(rig.dma, regions[i], 0, LENGTH, 1, i * LENGTH);
        anydma_region_release(regions[i]);
    }
    rig_close(&rig);
}

static bool ranges_meet(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
    return a_length && b_length && a < b + b_length && b < a + a_length;
}

static void overlap_agrees_with_checking_every_pair(void **state)
{
    anydma_region_t *host = region_on(*state, "host", 64 * KB);
    anydma_region_t *alias = region_around(*state, info_of(host).pointer, 64 * KB);
    uint64_t seed = 1;
    unsigned refused = 0;

    for (int round = 0; round < 2000; round++) {
        size_t count = 1 + random_next(&seed) % 24;
        uint64_t apart = round % 2 ? 32 * KB : 0;
        anydma_segment_t list[24];
        bool clash = false;

        for (size_t i = 0; i < count; i++)
            list[i] = (anydma_segment_t){host, random_next(&seed) % (30 * KB), i % 2 ? host : alias,
                                         apart + random_next(&seed) % (30 * KB),
                                         random_next(&seed) % 200};
        for (size_t i = 0; i < count * count; i++) {
            const anydma_segment_t *a = &list[i / count], *b = &list[i % count];

            clash |= ranges_meet(a->dst_offset, a->length, b->src_offset, b->length) ||
                     (a != b && ranges_meet(a->dst_offset, a->length, b->dst_offset, b->length));
        }
        assert_status(anydma_copy_list(*state, list, count, NULL, NULL), clash ? -EINVAL : 0);
        refused += clash;
    }
    assert_in_range(refused, 400, 1600);
    anydma_region_release(alias);
    anydma_region_release(host);
}

static void one_bad_segment_refuses_the_list(void **state)
{
    int status[3];
    anydma_copy_opts_t opts = {.segment_status = status};
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *dst = rig_region(&rig, "host", 300, 1),
                    *src = rig_region(&rig, "emu:0", 300, 2);
    anydma_segment_t list[] = {
        {dst, 0, src, 0, 100}, {dst, 100, src, 201, 100}, {dst, 200, src, 0, 100}};

    assert_status(anydma_copy_list(rig.dma, list, 3, &opts, NULL), -ERANGE);
    assert_memory_equal(status, ((int[]){-ECANCELED, -ERANGE, -ECANCELED}), sizeof status);
    assert_contains(anydma_last_error(), "segment 1");
    list[1].src = NULL;
    assert_status(anydma_copy_list(rig.dma, list, 3, &opts, NULL), -EINVAL);
    assert_status(anydma_copy_list(rig.dma, list, SIZE_MAX, &opts, NULL), -EINVAL);
    assert_contains(anydma_last_error(), "over the limit");
    assert_region(rig.dma, dst, 0, 300, 1, 0);
    assert_ok(anydma_copy_list(rig.dma, NULL, 0, NULL, NULL));
    rig_close(&rig);
}

static void posting_does_not_wait_for_full_queues(void **state)
{
    enum {
        COUNT = 15000,
        BLOCK = 512
    };
    static anydma_segment_t list[COUNT];
    static anydma_op_t *ops[COUNT];
    anydma_op_t *op;
    struct rig rig;
    int status;

    (void)state;
    rig_open(&rig, "held", 64 * KB);

    anydma_region_t *file = rig_file(&rig, COUNT * BLOCK, 1);
    anydma_region_t *emu = rig_region(&rig, "emu:0", 2 * COUNT * BLOCK, 0);

    /* The device takes nothing until all of this has returned, so any wait would be for ever. */
    for (uint64_t i = 0; i < COUNT; i++) {
        uint64_t at = i * 7919 % COUNT * BLOCK;

        ops[i] = post(emu, COUNT * BLOCK + at, file, at, BLOCK, NULL);
        list[i] = (anydma_segment_t){emu, at, file, at, BLOCK};
    }
    assert_ok(anydma_copy_list(rig.dma, list, COUNT, NULL, &op));
    assert_ok(anydma_op_segments(op, 0, 1, &status));
    assert_int_equal(status, -EINPROGRESS);
    rig_let_go(&rig);
    finish(op, 0);
    for (size_t i = 0; i < COUNT; i++)
        finish(ops[i], 0);
    assert_region(rig.dma, emu, 0, COUNT * BLOCK, 1, 0);
    assert_region(rig.dma, emu, COUNT * BLOCK, COUNT * BLOCK, 1, 0);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_become_one_request),
        cmocka_unit_test(a_list_spans_many_regions),
        context_test(overlap_agrees_with_checking_every_pair),
        cmocka_unit_test(one_bad_segment_refuses_the_list),
        cmocka_unit_test(posting_does_not_wait_for_full_queues),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
