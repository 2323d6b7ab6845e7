/* Real files against host and device memory: sizes, offsets, routes and what the result says. */
#include "support/rig.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GUARD (8 * KB)
#define GUARD_SEED 99

static const uint64_t sizes[] = {0, 1, 511, 4095, 4097, 40000, MB + 1};
static const uint64_t offsets[] = {0, 1, 512, 4095};

static uint64_t size_of(int fd)
{
    struct stat status;

    assert_int_equal(fstat(fd, &status), 0);
    return (uint64_t)status.st_size;
}

static int reopen(int fd, int flags)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, flags | O_CLOEXEC);
}

/* Alternates between the two, since a small blocking copy runs on the caller's thread. */
static void copy_either_way(anydma_region_t *dst, uint64_t dst_offset, anydma_region_t *src,
                            uint64_t src_offset, uint64_t length, unsigned round)
{
    if (round % 3)
        copy_with(dst, dst_offset, src, src_offset, length, 0, NULL);
    else
        assert_ok(anydma_copy(dst, dst_offset, src, src_offset, length, NULL, NULL));
}

static void check_offsets(anydma_t *dma, const char *device)
{
    int source = scratch_file(2 * MB, 1);
    anydma_region_t *file = region_of_fd(dma, source), *memory = region_on(dma, device, 2 * MB);
    unsigned round = 0;

    for (size_t i = 0; i < LENGTH_OF(sizes) * 16; i++) {
        uint64_t size = sizes[i / 16], at = offsets[i % 4], to = GUARD + offsets[i / 4 % 4];
        int sink = scratch_file(0, 0);
        anydma_region_t *written = region_of_fd(dma, sink);

        region_fill(dma, memory, 0, to + size + GUARD, GUARD_SEED);
        copy_either_way(memory, to, file, at, size, round++);
        assert_region(dma, memory, 0, to, GUARD_SEED, 0);
        assert_region(dma, memory, to, size, 1, at);
        assert_region(dma, memory, to + size, GUARD, GUARD_SEED, to + size);

        copy_either_way(written, at, memory, to, size, round++);
        assert_int_equal(size_of(sink), size ? at + size : 0);
        assert_file(sink, at, size, 1, at);
        anydma_region_release(written);
        close(sink);
    }
    anydma_region_release(memory);
    anydma_region_release(file);
    close(source);
}

static void any_offset_against_host_memory(void **state)
{
    check_offsets(*state, "host");
}

static void any_offset_against_device_memory(void **state)
{
    check_offsets(*state, "emu:0");
}

static void any_offset_without_io_uring_in_a_tiny_budget(void **state)
{
    anydma_config_t config = {sizeof config, 64 * KB, .flags = ANYDMA_CONFIG_NO_IO_URING};
    anydma_t *dma;

    (void)state;
    assert_ok(anydma_open(&config, &dma));
    check_offsets(dma, "host");
    anydma_close(dma);
}

static void file_to_file_leaves_its_surroundings(void **state)
{
    int source = scratch_file(3 * MB, 1);
    anydma_region_t *src = region_of_fd(*state, source);

    for (size_t i = 0; i < 32; i++) {
        uint64_t size = i < 16 ? 5000 : 2 * MB + 77, at = offsets[i % 4], to = offsets[i / 4 % 4];
        int sink = scratch_file(to + size + GUARD, GUARD_SEED);
        anydma_region_t *dst = region_of_fd(*state, sink);
        anydma_result_t result = copy_with(dst, to, src, at, size, 0, NULL);

        /* A block-aligned read leaves the data where a direct write cannot start. */
        if (i >= 16 && (at - to) % 2)
            assert_route(result, "uring-direct,cpu-copy,uring-direct");
        else if (i >= 16 && at == to)
            assert_route(result, "uring-direct,uring-direct");
        assert_int_equal(size_of(sink), to + size + GUARD);
        assert_file(sink, 0, to, GUARD_SEED, 0);
        assert_file(sink, to, size, 1, at);
        assert_file(sink, to + size, GUARD, GUARD_SEED, to + size);
        anydma_region_release(dst);
        close(sink);
    }
    anydma_region_release(src);
    close(source);
}

static uint64_t cached_pages(int fd, uint64_t size)
{
    unsigned char *map = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0), resident[4096] = {0};
    uint64_t count = 0;

    assert_int_equal(mincore(map, size, resident), 0);
    for (size_t i = 0; i < sizeof resident; i++)
        count += resident[i] & 1;
    munmap(map, size);
    return count;
}

static void only_the_edges_leave_the_direct_route(void **state)
{
    int fd = scratch_file(4 * MB, 2);
    anydma_region_t *file = region_of_fd(*state, fd), *host = region_on(*state, "host", 4 * MB);
    uint64_t block = info_of(file).alignment, length = 3 * MB + 50;
    anydma_result_t result = copy_with(host, 100, file, 100, length, ANYDMA_COPY_DIRECT_ONLY, NULL);

    assert_route(result, "uring-direct");
    assert_true(result.direct);
    assert_in_range(result.staged_bytes, 1, 2 * block - 1);
    assert_int_equal(stats_of(*state).registered_bytes, 0);
    assert_int_equal(cached_pages(fd, 4 * MB), 0);

    result = copy_with(file, 100, host, 100, length, ANYDMA_COPY_DIRECT_ONLY, NULL);
    assert_true(result.direct);
    assert_int_equal(result.cached_bytes, block - 100 + 150);
    assert_file(fd, 0, 4 * MB, 2, 0);

    file_evict(fd);
    result = copy_with(host, 101, file, 100, length, 0, NULL);
    assert_route(result, "uring-direct,cpu-copy");
    assert_false(result.direct);
    assert_contains(result.message, "agree modulo");
    assert_int_equal(cached_pages(fd, 4 * MB), 0);

    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY};

    assert_status(anydma_copy(host, 101, file, 100, length, &direct, NULL), -ENOTSUP);
    assert_status(anydma_copy(host, 0, file, 0, 100, &direct, NULL), -ENOTSUP);
    anydma_region_release(host);
    anydma_region_release(file);
    close(fd);
}

static void cached_data_comes_from_the_page_cache(void **state)
{
    int fd = scratch_file(8 * MB, 3);
    anydma_region_t *file = region_of_fd(*state, fd), *host = region_on(*state, "host", 8 * MB);

    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    assert_file(fd, 0, 6 * MB, 3, 0);

    anydma_result_t result = copy_with(host, 0, file, 0, 8 * MB, 0, NULL);
    anydma_plan_t *plan;

    assert_route(result, "page-cache");
    assert_int_equal(result.cached_bytes, 6 * MB);
    assert_int_equal(result.direct_bytes, 2 * MB);
    assert_contains(result.message, "already in the page cache");
    assert_pattern(info_of(host).pointer, 8 * MB, 3, 0);
    assert_ok(anydma_explain(host, 0, file, 0, 8 * MB, NULL, &plan));
    assert_string_equal(route_text(plan->chosen->hops), "page-cache");
    anydma_plan_release(plan);

    result = copy_with(host, 0, file, 0, 8 * MB, ANYDMA_COPY_DIRECT_ONLY, NULL);
    assert_int_equal(result.direct_bytes, 8 * MB);
    result = copy_with(host, 0, file, 0, 8 * MB, ANYDMA_COPY_STAGED, NULL);
    assert_int_equal(result.staged_bytes, 8 * MB);
    anydma_region_release(host);
    anydma_region_release(file);
    close(fd);
}

static void a_file_in_memory_says_that_it_is_not_direct(void **state)
{
    int fd = memfd_create("tmpfs", MFD_CLOEXEC);
    anydma_region_t *file = region_of_fd(*state, fd), *host = region_on(*state, "host", 2 * MB);
    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY};

    region_fill(*state, file, 0, 2 * MB, 4);

    anydma_result_t result = copy_with(host, 0, file, 0, 2 * MB, 0, NULL);

    assert_int_equal(result.cached_bytes, 2 * MB);
    assert_contains(result.message, "no direct I/O");
    assert_pattern(info_of(host).pointer, 2 * MB, 4, 0);
    assert_status(anydma_copy(host, 0, file, 0, 2 * MB, &direct, NULL), -ENOTSUP);
    anydma_region_release(host);
    anydma_region_release(file);
    close(fd);
}

static void descriptors_keep_their_rights_and_state(void **state)
{
    static const struct {
        int flags, read, write;
        const char *why;
    } cases[] = {
        {O_RDONLY, 0, -EBADF, "opened read-only"},
        {O_RDWR | O_APPEND, 0, -EBADF, "O_APPEND"},
        {O_WRONLY, -EBADF, 0, "write-only"},
        {O_RDWR | O_DIRECT, 0, 0, ""},
    };
    int original = scratch_file(MB, 5);
    anydma_region_t *host = region_on(*state, "host", MB);

    pattern_fill(info_of(host).pointer, MB, 5, 0);
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        int fd = reopen(original, cases[i].flags), flags = fcntl(fd, F_GETFL);

        lseek(fd, 77, SEEK_SET);

        anydma_region_t *file = region_of_fd(*state, fd);

        assert_status(anydma_copy(host, 3, file, 3, 500000, NULL, NULL), cases[i].read);
        assert_status(anydma_copy(file, 3, host, 3, 500000, NULL, NULL), cases[i].write);
        assert_contains(anydma_last_error(), cases[i].why);
        assert_int_equal(fcntl(fd, F_GETFL), flags);
        assert_int_equal(lseek(fd, 0, SEEK_CUR), 77);
        close(fd);
        anydma_region_release(file);
        assert_int_equal(size_of(original), MB);
        assert_file(original, 0, MB, 5, 0);
    }
    anydma_region_release(host);
    close(original);
}

static void what_has_no_offsets_is_refused(void **state)
{
    int ends[2], folder = open(".", O_RDONLY | O_CLOEXEC);
    anydma_region_t *region;

    assert_int_equal(pipe(ends), 0);
    assert_status(anydma_region_from_fd(*state, ends[0], NULL, &region), -ESPIPE);
    assert_status(anydma_region_from_fd(*state, folder, NULL, &region), -EISDIR);
    assert_status(anydma_region_from_fd(*state, -1, NULL, &region), -EBADF);
    assert_null(region);
    close(ends[0]);
    close(ends[1]);
    close(folder);
}

struct writer {
    anydma_region_t *file, *host;
    uint64_t first;
    int status;
};

#define WRITERS 4
#define STRIPE 70001
#define STRIPES 96

static void *write_stripes(void *arg)
{
    struct writer *writer = arg;

    for (uint64_t i = writer->first; i < STRIPES && !writer->status; i += WRITERS) {
        anydma_op_t *op;

        writer->status =
            anydma_copy(writer->file, i * STRIPE, writer->host, i * STRIPE, STRIPE, NULL, &op);
        if (!writer->status)
            writer->status = anydma_op_wait(op, -1);
        anydma_op_release(op);
    }
    return NULL;
}

static void adjacent_writers_do_not_damage_each_other(void **state)
{
    anydma_region_t *host = region_on(*state, "host", STRIPE * STRIPES);

    pattern_fill(info_of(host).pointer, STRIPE * STRIPES, 6, 0);
    /* Into an empty file, which all of them extend, and over old contents. */
    for (uint64_t round = 0; round < 4; round++) {
        int fd = scratch_file(round % 2 * STRIPE * STRIPES, 7);
        struct writer writers[WRITERS];
        pthread_t threads[WRITERS];

        for (uint64_t i = 0; i < WRITERS; i++) {
            writers[i] = (struct writer){region_of_fd(*state, fd), host, i, 0};
            pthread_create(&threads[i], NULL, write_stripes, &writers[i]);
        }
        for (size_t i = 0; i < WRITERS; i++) {
            pthread_join(threads[i], NULL);
            assert_ok(writers[i].status);
            anydma_region_release(writers[i].file);
        }
        assert_int_equal(size_of(fd), STRIPE * STRIPES);
        assert_file(fd, 0, STRIPE * STRIPES, 6, 0);
        file_evict(fd);
        assert_file(fd, 0, STRIPE * STRIPES, 6, 0);
        close(fd);
    }
    anydma_region_release(host);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        context_test(any_offset_against_host_memory),
        context_test(any_offset_against_device_memory),
        cmocka_unit_test(any_offset_without_io_uring_in_a_tiny_budget),
        context_test(file_to_file_leaves_its_surroundings),
        context_test(only_the_edges_leave_the_direct_route),
        context_test(cached_data_comes_from_the_page_cache),
        context_test(a_file_in_memory_says_that_it_is_not_direct),
        context_test(descriptors_keep_their_rights_and_state),
        context_test(what_has_no_offsets_is_refused),
        context_test(adjacent_writers_do_not_damage_each_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
