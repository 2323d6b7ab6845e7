/* The uring-dmabuf hop where the kernel and the hardware have it. */
#include "disk_p2p/scene.h"

#include <pthread.h>
#include <unistd.h>

static void reads_and_writes_are_direct(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", 2 * SIZE, 1);

    assert_round_trip(rig->dma, memory, MB, SIZE);
    assert_round_trip(rig->dma, memory, MB + 4 * KB, 4 * KB);
    assert_region(rig->dma, memory, 0, MB, 1, 0);
    assert_region(rig->dma, memory, MB + SIZE, SIZE - MB, 1, MB + SIZE);
    assert_int_equal(stats_of(rig->dma).staging_peak_bytes, 0);
}

static void blocking_copies_are_direct_at_any_size(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};

    assert_ok(anydma_copy(memory, 8 * KB, file, 4 * KB, 4 * KB, &opts, NULL));
    assert_p2p(result);
    assert_region(rig->dma, memory, 8 * KB, 4 * KB, 2, 4 * KB);
    assert_region(rig->dma, memory, 12 * KB, MB, 1, 12 * KB);
    assert_p2p(copy_ending(memory, file, ONLY, 0));
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
}

static void writes_are_opt_in(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);

    assert_contains(explain_refusal(file, memory, 0), "opt-in");
    assert_null(explain_refusal(file, memory, WRITE));
    assert_contains(copy_ending(file, memory, ONLY, -ENOTSUP).message, "opt-in");
    assert_region(rig->dma, file, 0, SIZE, 2, 0);
    assert_staged(copy_ending(file, memory, 0, 0), "opt-in");
    assert_region(rig->dma, file, 0, SIZE, 1, 0);
    assert_int_equal(kernel.requests, 0);
}

static void only_the_unaligned_edges_are_staged(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *in = rig_file(rig, SIZE, 2);
    anydma_region_t *out = rig_file(rig, SIZE, 3);
    const uint64_t length = 2 * MB + 777, end = 100 + length;
    const anydma_result_t results[] = {
        copy_with(memory, 100, in, 4196, length, ONLY, NULL),
        copy_with(out, 100, memory, 100, length, ONLY | WRITE, NULL),
    };
    anydma_region_t *const written[] = {memory, out};

    for (size_t i = 0; i < LENGTH_OF(results); i++) {
        assert_route(results[i], HOP);
        assert_true(results[i].direct);
        assert_in_range(results[i].staged_bytes, 1, 2 * info_of(out).alignment);
        assert_region(rig->dma, written[i], 0, 100, 1 + 2 * i, 0);
        assert_region(rig->dma, written[i], 100, length, 2, 4196);
        assert_region(rig->dma, written[i], end, SIZE - end, 1 + 2 * i, end);
    }
}

static void offsets_that_disagree_are_staged(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);

    assert_staged(copy_with(memory, 1, file, 0, MB, 0, NULL), "alignment");
    assert_region(rig->dma, memory, 1, MB, 2, 0);
}

static void a_pointer_into_an_allocation_keeps_its_offset(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *whole = rig_region(rig, "emu:0", 2 * SIZE, 1);
    unsigned char *inside = (unsigned char *)info_of(whole).pointer + 68 * KB;

    for (uint32_t flags = 0; flags <= ANYDMA_REGION_STABLE; flags++) {
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .flags = flags};
        anydma_region_t *part = NULL;

        assert_ok(anydma_region_wrap(rig->dma, inside, SIZE, &opts, &part));
        assert_round_trip(rig->dma, rig_keep(rig, part), 8 * KB, 2 * MB);
        assert_region(rig->dma, whole, 0, 76 * KB, 1, 0);
        assert_region(rig->dma, whole, 76 * KB + 2 * MB, MB, 1, 76 * KB + 2 * MB);
    }
}

static void a_list_spans_files_and_devices(void **state)
{
    enum {
        FILES = 3,
        BLOCKS = 48
    };
    struct rig *rig = scene_of(state);
    anydma_region_t *memories[] = {rig_region(rig, "emu:0", SIZE, 9),
                                   rig_region(rig, "emu:1", SIZE, 9)};
    anydma_region_t *files[FILES];
    anydma_segment_t segments[BLOCKS];
    anydma_op_t *op = NULL;

    for (size_t i = 0; i < FILES; i++)
        files[i] = rig_file(rig, SIZE, i + 1);
    for (uint64_t i = 0; i < BLOCKS; i++) {
        segments[i] = (anydma_segment_t){memories[i % 2], i * 64 * KB, files[i % FILES],
                                         (BLOCKS - 1 - i) * 64 * KB, 32 * KB};
    }
    assert_ok(anydma_copy_list(rig->dma, segments, BLOCKS, NULL, &op));
    assert_p2p(finish(op, 0));
    assert_int_equal(kernel.attempts, 2 * FILES);
    for (uint64_t i = 0; i < BLOCKS; i++) {
        uint64_t gap = segments[i].dst_offset + 32 * KB;

        assert_region(rig->dma, segments[i].dst, segments[i].dst_offset, 32 * KB, i % FILES + 1,
                      segments[i].src_offset);
        assert_region(rig->dma, segments[i].dst, gap, 32 * KB, 9, gap);
    }
}

static void spurious_eagain_and_short_counts_are_resumed(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);

    for (unsigned mischief = 1; mischief < 4; mischief++) {
        kernel.again = mischief & 1;
        kernel.short_counts = mischief & 2;
        assert_round_trip(rig->dma, memory, 0, SIZE);
    }
}

static void data_in_the_page_cache_is_not_read_again(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);
    int fd = scratch_file(SIZE, 2);
    anydma_region_t *file = rig_keep(rig, region_of_fd(rig->dma, fd));

    assert_p2p(copy_ending(memory, file, 0, 0));
    assert_file(fd, 0, SIZE, 2, 0);
    close(fd);
    region_fill(rig->dma, memory, 0, SIZE, 1);
    kernel.requests = 0;
    assert_staged(copy_ending(memory, file, 0, 0), "page cache");
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
    assert_int_equal(kernel.requests, 0);
    assert_p2p(copy_ending(memory, file, ONLY, 0));
}

struct worker {
    pthread_t thread;
    anydma_region_t *memory, *in, *out;
    uint64_t offset;
    unsigned direct_copies;
};

#define ROUNDS 8

static void *worker_run(void *arg)
{
    struct worker *worker = arg;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = WRITE, .route = HOP};
    uint64_t at = worker->offset;

    for (unsigned i = 0; i < ROUNDS; i++) {
        worker->direct_copies += !anydma_copy(worker->memory, at, worker->in, at, MB, &opts, NULL);
        worker->direct_copies += !anydma_copy(worker->out, at, worker->memory, at, MB, &opts, NULL);
        anydma_region_refresh(i % 2 ? worker->memory : worker->in, 0, MB);
    }
    return NULL;
}

static void threads_share_regions_and_refresh_them(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *stable = rig_region(rig, "emu:0", 4 * MB, 1);
    anydma_region_t *movable =
        rig_keep(rig, region_around(rig->dma, info_of(stable).pointer, 4 * MB));
    anydma_region_t *in = rig_file(rig, 4 * MB, 2), *out = rig_file(rig, 4 * MB, 3);
    struct worker workers[4];

    kernel.again = true;
    for (size_t i = 0; i < LENGTH_OF(workers); i++) {
        workers[i] = (struct worker){0, i % 2 ? movable : stable, in, out, i * MB, 0};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, worker_run, &workers[i]), 0);
    }
    for (size_t i = 0; i < LENGTH_OF(workers); i++)
        pthread_join(workers[i].thread, NULL);
    for (size_t i = 0; i < LENGTH_OF(workers); i++)
        assert_int_equal(workers[i].direct_copies, 2 * ROUNDS);
    assert_region(rig->dma, stable, 0, 4 * MB, 2, 0);
    assert_region(rig->dma, out, 0, 4 * MB, 2, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(reads_and_writes_are_direct),
        scene_test(blocking_copies_are_direct_at_any_size),
        scene_test(writes_are_opt_in),
        scene_test(only_the_unaligned_edges_are_staged),
        scene_test(offsets_that_disagree_are_staged),
        scene_test(a_pointer_into_an_allocation_keeps_its_offset),
        scene_test(a_list_spans_files_and_devices),
        scene_test(spurious_eagain_and_short_counts_are_resumed),
        scene_test(data_in_the_page_cache_is_not_read_again),
        scene_test(threads_share_regions_and_refresh_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
