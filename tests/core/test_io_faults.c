/*
 * A kernel that misbehaves, made by rewriting requests on their way to the real one. A short count
 * is a request that really was shortened, so a byte that is not asked for again stays wrong.
 */
#include "support/rig.h"

#include <fcntl.h>
#include <liburing.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (5 * MB + 333)

static _Atomic enum mischief {
    NONE,
    SHORT_AND_INTERRUPTED,
    BAD_PLACE,
    NO_DIRECT_IO,
    NO_DIRECT_OPEN,
    NO_REOPEN,
    BAD_FLUSH,
} mischief;
static atomic_int bad_errno;
static atomic_uint_least64_t bad_offset;
static atomic_uint calls, flushes;

/* Returns an errno for the request, or 0 after perhaps shortening it. */
static int meddle(int fd, uint64_t offset, size_t *length)
{
    bool direct = fcntl(fd, F_GETFL) & O_DIRECT;
    unsigned turn = calls++ % 5;

    if (mischief == SHORT_AND_INTERRUPTED && turn < 2)
        return turn ? EAGAIN : EINTR;
    if (mischief == SHORT_AND_INTERRUPTED && turn < 4 && *length > 8192)
        *length = direct ? *length / 8192 * 4096 + 512 * (turn - 2) : *length / 2 + 1;
    if (mischief == BAD_PLACE && offset >= bad_offset && offset < bad_offset + MB)
        return bad_errno;
    if (mischief == BAD_PLACE && offset < bad_offset && offset + *length > bad_offset)
        *length = bad_offset - offset;
    return mischief == NO_DIRECT_IO && direct ? EINVAL : 0;
}

#define WRAPPED(type, name, ...)                                                                   \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

WRAPPED(ssize_t, pread64, int fd, void *buffer, size_t length, off_t offset)
{
    errno = meddle(fd, (uint64_t)offset, &length);
    return errno ? -1 : __real_pread64(fd, buffer, length, offset);
}

WRAPPED(ssize_t, pwrite64, int fd, const void *buffer, size_t length, off_t offset)
{
    errno = meddle(fd, (uint64_t)offset, &length);
    return errno ? -1 : __real_pwrite64(fd, buffer, length, offset);
}

WRAPPED(int, fdatasync, int fd)
{
    flushes++;
    errno = EIO;
    return mischief == BAD_FLUSH ? -1 : __real_fdatasync(fd);
}

WRAPPED(int, open64, const char *path, int flags, mode_t mode)
{
    errno = mischief == NO_REOPEN ? EACCES : EINVAL;
    if (mischief == NO_REOPEN || (mischief == NO_DIRECT_OPEN && (flags & O_DIRECT)))
        return -1;
    return __real_open64(path, flags, mode);
}

/* A failed request becomes a no-op whose completion is then given the error. */
static int submit(struct io_uring *ring, int (*real)(struct io_uring *, unsigned), unsigned wait)
{
    struct {
        uint64_t user_data;
        int error;
    } failed[256];
    size_t count = 0;

    for (unsigned at = ring->sq.sqe_head; at != ring->sq.sqe_tail; at++) {
        struct io_uring_sqe *sqe = &ring->sq.sqes[at & *ring->sq.kring_mask];
        size_t length = sqe->len;

        if (!sqe->user_data)
            continue;
        failed[count].user_data = sqe->user_data;
        failed[count].error = meddle(sqe->fd, sqe->off, &length);
        sqe->len = (unsigned)length;
        if (failed[count].error) {
            io_uring_prep_nop(sqe);
            sqe->user_data = failed[count++].user_data;
        }
    }

    int code = real(ring, wait);

    for (unsigned i = 0, ready = io_uring_cq_ready(ring); i < ready; i++) {
        struct io_uring_cqe *cqe = &ring->cq.cqes[(*ring->cq.khead + i) & *ring->cq.kring_mask];

        for (size_t j = 0; j < count; j++)
            cqe->res = cqe->user_data == failed[j].user_data ? -failed[j].error : cqe->res;
    }
    return code;
}

WRAPPED(int, io_uring_submit_and_wait, struct io_uring *ring, unsigned wait)
{
    return submit(ring, __real_io_uring_submit_and_wait, wait);
}

static int submit_without_waiting(struct io_uring *ring, unsigned wait);

WRAPPED(int, io_uring_submit_and_get_events, struct io_uring *ring)
{
    return submit(ring, submit_without_waiting, 0);
}

static int submit_without_waiting(struct io_uring *ring, unsigned wait)
{
    (void)wait;
    return __real_io_uring_submit_and_get_events(ring);
}

static const char *const file_hops[] = {"uring-direct", "sync-direct", "page-cache"};

static int rig_setup(void **state)
{
    static struct rig rig;

    mischief = NONE;
    rig_open(*state = &rig, "", 0);
    return 0;
}

static int rig_teardown(void **state)
{
    rig_close(*state);
    return 0;
}

static void short_counts_and_interruptions_are_resumed(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *file = rig_file(rig, SIZE, 1);

    for (size_t i = 0; i < LENGTH_OF(file_hops); i++) {
        anydma_region_t *host = rig_region(rig, "host", SIZE, 2), *out = rig_file(rig, 0, 0);
        anydma_region_t *emu = rig_region(rig, "emu:0", SIZE, 2);

        mischief = SHORT_AND_INTERRUPTED;
        calls = 0;
        assert_route(copy_with(host, 0, file, 0, SIZE, 0, file_hops[i]), file_hops[i]);
        assert_route(copy_with(out, 0, host, 0, SIZE, 0, file_hops[i]), file_hops[i]);
        copy_with(emu, 0, file, 77, SIZE - 77, 0, NULL);
        assert_true(calls > 40);
        mischief = NONE;
        assert_region(rig->dma, out, 0, SIZE, 1, 0);
        assert_region(rig->dma, emu, 0, SIZE - 77, 1, 77);
    }
}

static void check_failing_list(struct rig *rig, anydma_region_t *host, const char *hop, int error)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_region_t *out = rig_file(rig, 0, 0);
    anydma_segment_t list[40];
    int status[LENGTH_OF(list)];
    anydma_copy_opts_t opts = {.route = hop, .result = &result, .segment_status = status};
    uint64_t size = 128 * KB, completed = 0;

    /* They are neighbours, so the request that fails covers several, some of which do arrive. */
    for (uint64_t i = 0; i < LENGTH_OF(list); i++)
        list[i] = (anydma_segment_t){out, i * size, host, i * size, size};
    bad_errno = error;
    bad_offset = 10 * size;
    mischief = BAD_PLACE;
    assert_status(anydma_copy_list(rig->dma, list, LENGTH_OF(list), &opts, NULL), -error);
    mischief = NONE;
    assert_int_equal(result.native_code, error);
    assert_contains(result.message, "writing");
    for (uint64_t i = 0; i < LENGTH_OF(list); i++) {
        if (i < 18)
            assert_int_equal(status[i], i < 10 ? 0 : -error);
        if (!status[i])
            assert_region(rig->dma, out, i * size, size, 1, i * size);
        completed += status[i] ? 0 : size;
    }
    assert_int_equal(result.bytes, completed);
    assert_ok(anydma_copy_list(rig->dma, list, LENGTH_OF(list), &opts, NULL));
    assert_region(rig->dma, out, 0, LENGTH_OF(list) * size, 1, 0);
}

static void a_failed_write_is_reported_with_what_completed(void **state)
{
    anydma_region_t *host = rig_region(*state, "host", SIZE, 1);

    for (size_t i = 0; i < 2 * LENGTH_OF(file_hops); i++)
        check_failing_list(*state, host, file_hops[i / 2], i % 2 ? EIO : ENOSPC);
}

static void a_media_error_is_not_retried_by_another_route(void **state)
{
    anydma_region_t *file = rig_file(*state, SIZE, 1), *emu = rig_region(*state, "emu:0", SIZE, 0);

    bad_errno = ENODATA;
    bad_offset = 0;
    calls = 0;
    mischief = BAD_PLACE;
    assert_contains(finish(post(emu, 0, file, 0, 4096, NULL), -ENODATA).message, "reading");
    assert_int_equal(calls, 1);
}

static void a_refusal_of_direct_io_falls_back_and_says_so(void **state)
{
    struct rig *rig = *state;
    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY};

    for (enum mischief kind = NO_DIRECT_IO; kind <= NO_REOPEN; kind++) {
        int fd = scratch_file(SIZE, 1);
        anydma_region_t *host = rig_region(rig, "host", SIZE, 2);

        mischief = kind;

        anydma_region_t *file = rig_keep(rig, region_of_fd(rig->dma, fd));
        anydma_region_t *other = rig_keep(rig, region_of_fd(rig->dma, fd));

        assert_status(anydma_copy(host, 0, other, 0, SIZE, &direct, NULL), -ENOTSUP);
        assert_contains(anydma_last_error(), "O_DIRECT");

        anydma_result_t result = copy_with(host, 0, file, 0, SIZE, 0, NULL);

        assert_int_equal(result.cached_bytes, SIZE);
        assert_false(result.direct);
        assert_contains(result.message, "O_DIRECT");
        assert_false(info_of(file).traits & ANYDMA_TRAIT_DIRECT_IO);
        assert_region(rig->dma, host, 0, SIZE, 1, 0);
        region_fill(rig->dma, file, 0, SIZE, 3);
        assert_file(fd, 0, SIZE, 3, 0);
        close(fd);
    }
}

static void a_direct_descriptor_that_cannot_be_reopened(void **state)
{
    struct rig *rig = *state;
    int fd = scratch_file(SIZE, 1);
    anydma_region_t *host = rig_region(rig, "host", SIZE, 2);

    assert_int_equal(fcntl(fd, F_SETFL, O_DIRECT), 0);
    mischief = NO_REOPEN;

    anydma_region_t *file = rig_keep(rig, region_of_fd(rig->dma, fd));

    assert_region(rig->dma, file, 5, SIZE - 5, 1, 5);
    assert_ok(anydma_copy(file, 4096, host, 1, 8192, NULL, NULL));
    assert_region(rig->dma, file, 4096, 8192, 2, 1);
    assert_status(anydma_copy(file, 1, host, 0, 100, NULL, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "only whole blocks");
    close(fd);
}

static void durable_writes_are_flushed(void **state)
{
    anydma_region_t *file = rig_file(*state, 0, 0), *host = rig_region(*state, "host", SIZE, 1);
    int status;
    anydma_copy_opts_t durable = {.flags = ANYDMA_COPY_DURABLE, .segment_status = &status};

    flushes = 0;
    copy_with(file, 0, host, 0, SIZE, 0, NULL);
    copy_with(host, 0, file, 0, SIZE, ANYDMA_COPY_DURABLE, NULL);
    assert_int_equal(flushes, 0);
    copy_with(file, 0, host, 0, SIZE, ANYDMA_COPY_DURABLE, NULL);
    assert_int_equal(flushes, 1);
    mischief = BAD_FLUSH;
    assert_status(anydma_copy(file, 0, host, 0, 100, &durable, NULL), -EIO);
    assert_contains(anydma_last_error(), "stable storage");
    assert_int_equal(status, -EIO);
}

/* The kernel tells only one flush, though the lost page may have been another op's. */
static void a_failed_flush_fails_all_that_had_begun(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *file = rig_file(rig, 0, 0), *host = rig_region(rig, "host", KB, 1);
    const anydma_copy_opts_t durable = {.flags = ANYDMA_COPY_DURABLE};
    int go = eventfd(0, EFD_CLOEXEC);
    anydma_op_t *start;

    assert_ok(anydma_op_from_event(rig_region(rig, "emu:0", 1, 0),
                                   &(anydma_event_t){.value = (uint64_t)go}, &start));

    anydma_op_t *begun = post(
        file, KB, host, 0, KB,
        &(anydma_copy_opts_t){.flags = ANYDMA_COPY_DURABLE, .after = &start, .after_count = 1});

    mischief = BAD_FLUSH;
    assert_status(anydma_copy(file, 0, host, 0, KB, &durable, NULL), -EIO);
    mischief = NONE;
    eventfd_write(go, 1);
    assert_contains(finish(begun, -EIO).message, "another flush has failed");
    assert_ok(anydma_copy(file, 0, host, 0, KB, &durable, NULL));
    finish(start, 0);
    close(go);
}

static void a_file_is_measured_after_what_its_reader_waits_for(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *file = rig_file(rig, 0, 0), *back = rig_region(rig, "host", 2 * SIZE, 0);
    int go = eventfd(0, EFD_CLOEXEC);
    anydma_op_t *ops[2];

    assert_ok(anydma_op_from_event(rig_region(rig, "emu:0", 1, 0),
                                   &(anydma_event_t){.value = (uint64_t)go}, &ops[0]));
    ops[1] = post(file, 0, rig_region(rig, "host", SIZE, 1), 0, SIZE,
                  &(anydma_copy_opts_t){.after = &ops[0], .after_count = 1});

    const anydma_copy_opts_t later = {.after = &ops[1], .after_count = 1};
    anydma_op_t *fits = post(back, 0, file, 0, SIZE, &later);
    anydma_op_t *too_long = post(back, SIZE, file, 1, SIZE, &later);

    eventfd_write(go, 1);
    finish(fits, 0);
    finish(too_long, -ERANGE);
    finish(ops[1], 0);
    finish(ops[0], 0);
    assert_region(rig->dma, back, 0, SIZE, 1, 0);
    close(go);
}

/* The room that it makes for its writes would pass for a source of zeros. */
static void a_copy_within_a_file_does_not_read_past_its_end(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *host = rig_region(rig, "host", 2, 1), *twins[2];
    anydma_op_t *other = post(host, 0, host, 1, 1, NULL);
    const anydma_copy_opts_t later = {.after = &other, .after_count = 1};
    int fd = memfd_create("file", MFD_CLOEXEC);

    assert_int_equal(ftruncate(fd, MB), 0);
    for (size_t i = 0; i < LENGTH_OF(twins); i++) {
        assert_ok(anydma_region_from_fd(rig->dma, fd, NULL, &twins[i]));
        rig_keep(rig, twins[i]);
        assert_status(anydma_copy(twins[0], 8 * MB, twins[i], 2 * MB, 2 * MB, &later, NULL),
                      -ERANGE);
        assert_int_equal(info_of(twins[0]).size, MB);
    }
    finish(other, 0);
    close(fd);
}

static void a_segment_that_is_left_out_takes_no_room(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *in = rig_file(rig, 2 * MB, 1), *out = rig_file(rig, 0, 0);
    const anydma_segment_t list[] = {{out, 0, in, 0, 2 * MB}, {out, 2 * MB, in, 0, 64 * MB}};
    const anydma_copy_opts_t opts = {.flags = ANYDMA_COPY_KEEP_GOING};

    assert_status(anydma_copy_list(rig->dma, list, 2, &opts, NULL), -ERANGE);
    assert_int_equal(info_of(out).size, 2 * MB);
    assert_region(rig->dma, out, 0, 2 * MB, 1, 0);
}

#define rig_test(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        rig_test(short_counts_and_interruptions_are_resumed),
        rig_test(a_failed_write_is_reported_with_what_completed),
        rig_test(a_media_error_is_not_retried_by_another_route),
        rig_test(a_refusal_of_direct_io_falls_back_and_says_so),
        rig_test(a_direct_descriptor_that_cannot_be_reopened),
        rig_test(durable_writes_are_flushed),
        rig_test(a_failed_flush_fails_all_that_had_begun),
        rig_test(a_file_is_measured_after_what_its_reader_waits_for),
        rig_test(a_copy_within_a_file_does_not_read_past_its_end),
        rig_test(a_segment_that_is_left_out_takes_no_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
