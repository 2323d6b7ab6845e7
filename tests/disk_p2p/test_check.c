/* The first-use check, against a disk that reports success and reaches the wrong memory. */
#include "disk_p2p/scene.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define WRONG "delivered wrong bytes"
#define NO_WITNESS "found none"

/* A file of SIZE bytes that is a hole up to `data`, and has pattern 2 from there. */
static anydma_region_t *sparse_file(struct rig *rig, uint64_t data)
{
    int fd = scratch_file(SIZE, 2);
    anydma_region_t *file = rig_keep(rig, region_of_fd(rig->dma, fd));

    if (fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, (off_t)data))
        skip_because("the scratch folder's filesystem makes no holes");
    file_evict(fd);
    close(fd);
    return file;
}

static void assert_zeros(struct rig *rig, anydma_region_t *region, uint64_t length)
{
    anydma_region_t *host = rig_region(rig, "host", length, 7);
    void *zeros = calloc(1, length);

    assert_ok(anydma_copy(host, 0, region, 0, length, NULL, NULL));
    assert_memory_equal(info_of(host).host_pointer, zeros, length);
    free(zeros);
}

static void wrong_bytes_are_caught_either_way(void **state)
{
    struct rig *rig = scene_of(state);

    kernel.astray = true;
    for (size_t to = 0; to < 2; to++) {
        const char *device = to ? "emu:1" : "emu:0";
        anydma_region_t *ends[] = {rig_region(rig, device, SIZE, 1), rig_file(rig, SIZE, 2)};

        assert_staged(copy_with(ends[to], 0, ends[!to], 0, SIZE, WRITE, NULL), WRONG);
        assert_region(rig->dma, ends[to], 0, SIZE, 2 - to, 0);

        /* It is held against the path, whichever regions come next. */
        anydma_region_t *next[] = {rig_region(rig, device, SIZE, 3), rig_file(rig, SIZE, 4)};

        kernel.requests = 0;
        assert_contains(explain_refusal(next[to], next[!to], WRITE), WRONG);
        assert_contains(copy_ending(next[to], next[!to], ONLY | WRITE, -ENOTSUP).message, WRONG);
        assert_region(rig->dma, next[to], 0, SIZE, 3 + to, 0);
        assert_int_equal(kernel.requests, 0);
    }
}

static void a_destination_that_has_the_bytes_already_proves_nothing(void **state)
{
    struct rig *rig = scene_of(state);

    kernel.astray = true;
    assert_staged(copy_ending(rig_region(rig, "emu:0", SIZE, 1), rig_file(rig, SIZE, 1), 0, 0),
                  WRONG);
}

static void explain_runs_the_check_on_scratch_memory(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);

    kernel.astray = true;
    assert_contains(explain_refusal(memory, rig_file(rig, SIZE, 2), 0), WRONG);
    assert_region(rig->dma, memory, 0, SIZE, 1, 0);
}

static void a_pass_speaks_for_one_device_and_one_direction(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);

    assert_p2p(copy_ending(memory, file, 0, 0));
    kernel.requests = 0;
    assert_p2p(copy_ending(rig_region(rig, "emu:0", SIZE, 1), rig_file(rig, SIZE, 3), 0, 0));
    assert_int_equal(kernel.requests, SIZE / MB);
    kernel.astray = true;
    assert_staged(copy_ending(rig_region(rig, "emu:1", SIZE, 1), file, 0, 0), WRONG);
    region_fill(rig->dma, memory, 0, SIZE, 5);
    assert_staged(copy_ending(file, memory, WRITE, 0), WRONG);
}

static void a_write_cannot_pass_on_what_a_read_misdelivered(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *out = rig_file(rig, 0, 0);

    kernel.astray = true;
    assert_staged(copy_ending(memory, rig_file(rig, SIZE, 2), 0, 0), WRONG);
    assert_staged(copy_ending(out, memory, WRITE, 0), WRONG);
    assert_region(rig->dma, out, 0, SIZE, 2, 0);
}

static void a_hole_is_no_witness(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *file = sparse_file(rig, SIZE - 4 * KB);

    for (unsigned astray = 0; astray < 2; astray++) {
        anydma_region_t *memory = rig_region(rig, astray ? "emu:1" : "emu:0", SIZE, 1);

        kernel.astray = astray;

        /* The range is all hole, so the witness has to come from beyond it. */
        anydma_result_t result = copy_with(memory, 0, file, 0, MB, 0, NULL);

        assert_int_equal(result.direct, !astray);
        assert_contains(result.message, astray ? WRONG : "");
        assert_zeros(rig, memory, MB);
        assert_region(rig->dma, memory, MB, SIZE - MB, 1, MB);
    }
}

static void with_no_witness_nothing_is_learned(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);

    kernel.astray = true;
    assert_staged(copy_ending(memory, sparse_file(rig, SIZE), 0, 0), NO_WITNESS);
    assert_zeros(rig, memory, SIZE);
    assert_staged(copy_ending(file, memory, WRITE, 0), NO_WITNESS);
    assert_zeros(rig, file, SIZE);
    assert_staged(copy_ending(memory, rig_file(rig, SIZE, 3), 0, 0), WRONG);

    anydma_region_t *other = rig_region(rig, "emu:1", SIZE, 1);

    kernel.astray = false;
    assert_staged(copy_ending(other, sparse_file(rig, SIZE), 0, 0), NO_WITNESS);
    assert_round_trip(rig->dma, other, 0, SIZE);
}

static void an_io_error_of_the_path_alone_fails_the_check(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);

    kernel.io_error = EIO;
    assert_staged(copy_ending(memory, rig_file(rig, SIZE, 2), 0, 0), "I/O error");
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(wrong_bytes_are_caught_either_way),
        scene_test(a_destination_that_has_the_bytes_already_proves_nothing),
        scene_test(explain_runs_the_check_on_scratch_memory),
        scene_test(a_pass_speaks_for_one_device_and_one_direction),
        scene_test(a_write_cannot_pass_on_what_a_read_misdelivered),
        scene_test(a_hole_is_no_witness),
        scene_test(with_no_witness_nothing_is_learned),
        scene_test(an_io_error_of_the_path_alone_fails_the_check),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
