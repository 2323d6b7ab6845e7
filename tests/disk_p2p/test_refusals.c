/* The kernel says no, early or late, or the disk fails. */
#include "disk_p2p/scene.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define NO_SUPPORT "takes no dma-buf I/O"

static void a_filesystem_without_it_is_asked_once(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);
    anydma_region_t *movable =
        rig_keep(rig, region_around(rig->dma, info_of(memory).pointer, SIZE));

    kernel.register_error = EOPNOTSUPP;
    assert_staged(copy_with(movable, 0, file, 0, SIZE, 0, NULL), NO_SUPPORT);
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
    assert_staged(copy_ending(movable, file, 0, 0), NO_SUPPORT);
    assert_staged(copy_ending(memory, file, 0, 0), NO_SUPPORT);
    assert_staged(copy_ending(file, memory, WRITE, 0), NO_SUPPORT);
    assert_contains(explain_refusal(memory, file, 0), NO_SUPPORT);
    assert_int_equal(kernel.attempts, 1);

    /* Stable memory that was turned down is not offered to the filesystem's other files. */
    for (uint64_t seed = 3; seed < 6; seed++) {
        assert_staged(copy_ending(memory, rig_file(rig, SIZE, seed), 0, 0), NO_SUPPORT);
        assert_region(rig->dma, memory, 0, SIZE, seed, 0);
    }
    assert_int_equal(kernel.attempts, 2);
}

static void explain_finds_a_refusal_and_changes_nothing(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);

    kernel.register_error = EOPNOTSUPP;
    assert_contains(explain_refusal(memory, rig_file(rig, SIZE, 2), 0), NO_SUPPORT);
    kernel.register_error = 0;
    assert_null(explain_refusal(memory, rig_file(rig, SIZE, 3), 0));
    assert_region(rig->dma, memory, 0, SIZE, 1, 0);
}

static void a_refusal_falls_back_or_fails_with_nothing_moved(void **state)
{
    static const struct {
        atomic_int *when;
        int error;
        const char *reason;
    } cases[] = {
        {&kernel.register_error, EOPNOTSUPP, NO_SUPPORT},
        {&kernel.register_error, EINVAL, "would not register"},
        {&kernel.register_error, ENOMEM, "would not register"},
        {&kernel.io_error, EINVAL, "cannot reach"},
        {&kernel.io_error, EOPNOTSUPP, "cannot reach"},
        {&kernel.io_error, EREMOTEIO, "cannot reach"},
        {&kernel.io_error, ENOMEM, "cannot reach"},
    };
    anydma_t *dma = scene_of(state)->dma;

    for (size_t i = 0; i < 2 * LENGTH_OF(cases); i++) {
        int fd = scratch_file(SIZE, 1);
        anydma_region_t *ends[] = {region_of_fd(dma, fd), region_on(dma, "emu:0", SIZE)};
        size_t to = i % 2, from = !to;

        region_fill(dma, ends[1], 0, SIZE, 2);
        *cases[i / 2].when = cases[i / 2].error;
        assert_contains(copy_ending(ends[to], ends[from], ONLY | WRITE, -ENOTSUP).message,
                        cases[i / 2].reason);
        assert_region(dma, ends[to], 0, SIZE, to + 1, 0);
        assert_staged(copy_ending(ends[to], ends[from], WRITE, 0), cases[i / 2].reason);
        assert_region(dma, ends[to], 0, SIZE, from + 1, 0);
        *cases[i / 2].when = 0;
        anydma_region_release(ends[0]);
        anydma_region_release(ends[1]);
        close(fd);
    }
    /* None of that was held against the device. */
    assert_round_trip(dma, rig_region(*state, "emu:0", SIZE, 1), 0, SIZE);
}

static void one_file_of_a_list_may_refuse(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", 2 * SIZE, 1);
    int fd = scratch_file(SIZE, 3);
    const anydma_segment_t segments[] = {
        {memory, 0, rig_file(rig, SIZE, 2), 0, SIZE},
        {memory, SIZE, rig_keep(rig, region_of_fd(rig->dma, fd)), 0, SIZE},
    };
    anydma_op_t *op = NULL;
    struct stat status;

    assert_int_equal(fstat(fd, &status), 0);
    close(fd);
    kernel.refused_inode = status.st_ino;
    assert_ok(anydma_copy_list(rig->dma, segments, 2, NULL, &op));

    anydma_result_t result = finish(op, 0);

    assert_int_equal(result.direct_bytes, SIZE);
    assert_int_equal(result.staged_bytes, SIZE);
    assert_false(result.direct);
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
    assert_region(rig->dma, memory, SIZE, SIZE, 3, 0);
}

static void a_disk_that_lets_go_in_mid_copy_is_staged_from_there(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1), *file = rig_file(rig, SIZE, 2);

    assert_round_trip(rig->dma, memory, 0, SIZE);
    kernel.healthy_requests = 1;
    kernel.io_error = ENOENT;

    anydma_result_t result = copy_ending(memory, file, 0, 0);

    assert_int_equal(result.direct_bytes, MB);
    assert_int_equal(result.staged_bytes, SIZE - MB);
    assert_false(result.direct);
    assert_region(rig->dma, memory, 0, SIZE, 2, 0);
}

static void a_media_error_is_reported_and_not_retried(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *ends[] = {rig_region(rig, "emu:0", SIZE, 1), rig_file(rig, SIZE, 2)};

    assert_round_trip(rig->dma, ends[0], 0, SIZE);
    for (size_t to = 0; to < 2; to++) {
        kernel.healthy_requests = 2;
        kernel.io_error = to ? EIO : ENODATA;

        anydma_result_t result = copy_ending(ends[to], ends[!to], WRITE, -kernel.io_error);

        assert_contains(result.message, "at offset 2097152");
        assert_int_equal(result.direct_bytes, 2 * MB);
        assert_int_equal(result.staged_bytes, 0);
        kernel.io_error = 0;
        assert_p2p(copy_ending(ends[to], ends[!to], WRITE, 0));
    }
}

static void a_dmabuf_whose_offsets_would_wrap_is_not_offered(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *huge = rig_region(rig, "emu:0", 4 * GB + SIZE, 0);
    anydma_region_t *file = rig_file(rig, SIZE, 1);

    assert_contains(explain_refusal(huge, file, 0), "4 GiB");
    assert_staged(copy_with(huge, 4 * GB, file, 0, SIZE, 0, NULL), "4 GiB");
    assert_region(rig->dma, huge, 4 * GB, SIZE, 1, 0);
    assert_round_trip(rig->dma, rig_region(rig, "emu:0", 4 * GB - 4 * KB, 0), 4 * GB - 2 * MB, MB);
}

static void a_write_only_file_cannot_be_checked(void **state)
{
    struct rig *rig = scene_of(state);
    anydma_region_t *memory = rig_region(rig, "emu:0", SIZE, 1);
    int fd = scratch_file(0, 0);
    char link[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);

    int write_only = open(link, O_WRONLY | O_CLOEXEC);
    anydma_region_t *file = rig_keep(rig, region_of_fd(rig->dma, write_only));

    assert_contains(explain_refusal(file, memory, WRITE), "write-only");
    assert_staged(copy_ending(file, memory, WRITE, 0), "write-only");
    assert_file(fd, 0, SIZE, 1, 0);
    close(write_only);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_filesystem_without_it_is_asked_once),
        scene_test(explain_finds_a_refusal_and_changes_nothing),
        scene_test(a_refusal_falls_back_or_fails_with_nothing_moved),
        scene_test(one_file_of_a_list_may_refuse),
        scene_test(a_disk_that_lets_go_in_mid_copy_is_staged_from_there),
        scene_test(a_media_error_is_reported_and_not_retried),
        scene_test(a_dmabuf_whose_offsets_would_wrap_is_not_offered),
        scene_test(a_write_only_file_cannot_be_checked),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
