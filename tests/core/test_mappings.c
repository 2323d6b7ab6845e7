/* Host memory whose pages change, are not there yet, or cannot be pinned. */
#include "support/rig.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (2 * MB)
#define RW (PROT_READ | PROT_WRITE)

static unsigned char *map_at(void *address, int protection, int fd)
{
    int flags = (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (address ? MAP_FIXED : 0);
    void *mapping = mmap(address, SIZE, protection, flags, fd, 0);

    assert_ptr_not_equal(mapping, MAP_FAILED);
    return mapping;
}

/* Each way leaves fresh zero pages at the address, and each fools a long-lived pin. */
static void replace_pages(unsigned char *bytes, int memfd, unsigned way)
{
    if (way == 0)
        assert_int_equal(fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, SIZE), 0);
    else if (way == 1)
        map_at(bytes, RW, -1);
    else
        assert_int_equal(madvise(bytes, SIZE, MADV_DONTNEED), 0);
    assert_int_equal(bytes[SIZE - 1] | bytes[0], 0);
}

static void check_changing_pages(uint32_t flags)
{
    anydma_region_opts_t opts = {.flags = flags};
    int memfd = memfd_create("pages", MFD_CLOEXEC);
    anydma_region_t *region;
    struct rig rig;

    assert_int_equal(ftruncate(memfd, SIZE), 0);
    rig_open(&rig, "", 0);

    unsigned char *bytes = map_at(NULL, RW, memfd);
    anydma_region_t *file = rig_file(&rig, SIZE, 1), *out = rig_file(&rig, 0, 0);

    assert_ok(anydma_region_wrap(rig.dma, bytes, SIZE, &opts, &region));
    assert_int_equal(!!(info_of(region).traits & ANYDMA_TRAIT_STABLE), !!flags);
    for (unsigned way = 0; way < 4; way++) {
        assert_route(copy_with(region, 0, file, 0, SIZE, 0, NULL), "uring-direct");
        assert_pattern(bytes, SIZE, 1, 0);
        assert_int_equal(stats_of(rig.dma).registered_bytes, flags ? SIZE : 0);
        replace_pages(bytes, memfd, way);
        if (flags)
            assert_ok(anydma_region_refresh(region, 0, SIZE));
        pattern_fill(bytes, SIZE, 10 + way, 0);
        assert_route(copy_with(out, 0, region, 0, SIZE, 0, NULL), "uring-direct");
        assert_region(rig.dma, out, 0, SIZE, 10 + way, 0);
    }
    assert_status(anydma_region_refresh(region, 1, SIZE), -ERANGE);
    anydma_region_release(region);
    assert_eventually(stats_of(rig.dma).registered_bytes == 0);
    rig_close(&rig);
    munmap(bytes, SIZE);
    close(memfd);
}

static void movable_memory_uses_its_new_pages(void **state)
{
    (void)state;
    check_changing_pages(0);
}

static void stable_memory_stays_registered_until_refreshed(void **state)
{
    (void)state;
    check_changing_pages(ANYDMA_REGION_STABLE);
}

static void reserved_memory_works_once_it_is_backed(void **state)
{
    anydma_region_opts_t opts = {0};
    anydma_region_t *region;
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *sources[] = {rig_file(&rig, SIZE, 1), rig_region(&rig, "host", SIZE, 1),
                                  rig_region(&rig, "emu:0", SIZE, 1)};

    for (size_t i = 0; i < 2 * LENGTH_OF(sources); i++) {
        anydma_region_t *source = sources[i / 2];
        unsigned char *bytes = map_at(NULL, PROT_NONE, -1);

        opts.flags = i % 2 ? ANYDMA_REGION_STABLE : 0;
        assert_ok(anydma_region_wrap(rig.dma, bytes, SIZE, &opts, &region));
        assert_status(anydma_copy(region, 0, source, 0, SIZE, NULL, NULL), -EFAULT);
        assert_contains(anydma_last_error(), "not backed yet");
        assert_int_equal(mprotect(bytes, MB, RW), 0);
        assert_status(anydma_copy(region, 1, source, 0, MB, NULL, NULL), -EFAULT);
        assert_ok(anydma_copy(region, 0, source, 0, MB, NULL, NULL));
        assert_pattern(bytes, MB, 1, 0);
        map_at(bytes, RW, -1);
        assert_ok(anydma_region_refresh(region, 0, SIZE));
        assert_ok(anydma_copy(region, 0, source, 0, SIZE, NULL, NULL));
        assert_pattern(bytes, SIZE, 1, 0);
        anydma_region_release(region);
        munmap(bytes, SIZE);
    }
    rig_close(&rig);
}

static void a_list_may_step_over_an_unbacked_gap(void **state)
{
    unsigned char *bytes = map_at(NULL, RW, -1);

    assert_int_equal(mprotect(bytes + MB / 2, MB, PROT_NONE), 0);

    anydma_region_t *region = region_around(*state, bytes, SIZE),
                    *host = region_on(*state, "host", SIZE);
    anydma_segment_t list[] = {{region, 0, host, 0, 1000}, {region, SIZE - 1000, host, 1000, 1000}};

    pattern_fill(info_of(host).pointer, 2000, 1, 0);
    assert_ok(anydma_copy_list(*state, list, 2, NULL, NULL));
    assert_pattern(bytes + SIZE - 1000, 1000, 1, 1000);
    list[1].dst_offset = MB;
    assert_status(anydma_copy_list(*state, list, 2, NULL, NULL), -EFAULT);
    assert_contains(anydma_last_error(), "segment 1");
    anydma_region_release(host);
    anydma_region_release(region);
    munmap(bytes, SIZE);
}

static void absent_and_read_only_memory_is_refused(void **state)
{
    int fd = scratch_file(SIZE, 1);
    unsigned char *bytes = map_at(NULL, PROT_READ, fd), *gone = map_at(NULL, RW, -1);
    anydma_region_t *region = region_around(*state, bytes, SIZE), *file = region_of_fd(*state, fd);
    anydma_region_t *lost = region_around(*state, gone, SIZE), *none;

    assert_region(*state, region, 0, SIZE, 1, 0);
    assert_status(anydma_copy(region, 0, lost, 0, 64, NULL, NULL), -EBADF);
    assert_status(anydma_region_wrap(*state, NULL, 1, NULL, &none), -EFAULT);
    assert_status(anydma_region_wrap(*state, (void *)4096, 1, NULL, &none), -EFAULT);
    assert_status(anydma_region_wrap(*state, gone, UINT64_MAX, NULL, &none), -EFAULT);
    /* The kernel's EFAULT must not be taken for memory that merely cannot be pinned. */
    assert_int_equal(mprotect(gone, SIZE, PROT_NONE), 0);
    assert_status(
        anydma_copy(lost, 0, file, 0, SIZE, &(anydma_copy_opts_t){.route = "uring-direct"}, NULL),
        -EFAULT);
    anydma_region_release(lost);
    anydma_region_release(file);
    anydma_region_release(region);
    munmap(gone, SIZE);
    munmap(bytes, SIZE);
    close(fd);
}

static void memory_that_cannot_be_pinned_is_staged(void **state)
{
    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY};
    int secret = (int)syscall(SYS_memfd_secret, O_CLOEXEC);
    struct rig rig;

    (void)state;
    if (secret < 0)
        skip_because("this kernel has no memfd_secret");
    assert_int_equal(ftruncate(secret, SIZE), 0);
    rig_open(&rig, "", 0);

    unsigned char *bytes = map_at(NULL, RW, secret);
    anydma_region_t *region = rig_keep(&rig, region_around(rig.dma, bytes, SIZE));
    anydma_region_t *file = rig_file(&rig, SIZE, 1), *out = rig_file(&rig, 0, 0);

    assert_status(anydma_copy(region, 0, file, 0, SIZE, &direct, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "the kernel cannot pin this memory");

    anydma_result_t result = copy_with(region, 0, file, 0, SIZE, 0, NULL);

    assert_int_equal(result.staged_bytes, SIZE);
    assert_contains(result.message, "cannot pin");
    assert_pattern(bytes, SIZE, 1, 0);
    assert_int_equal(copy_with(out, 0, region, 0, SIZE, 0, NULL).staged_bytes, SIZE);
    assert_region(rig.dma, out, 0, SIZE, 1, 0);
    /* It is movable, so the refusal does not outlive the pages that earned it. */
    map_at(bytes, RW, -1);
    assert_int_equal(copy_with(region, 0, file, 0, SIZE, 0, NULL).direct_bytes, SIZE);
    rig_close(&rig);
    munmap(bytes, SIZE);
    close(secret);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(movable_memory_uses_its_new_pages),
        cmocka_unit_test(stable_memory_stays_registered_until_refreshed),
        cmocka_unit_test(reserved_memory_works_once_it_is_backed),
        context_test(a_list_may_step_over_an_unbacked_gap),
        context_test(absent_and_read_only_memory_is_refused),
        cmocka_unit_test(memory_that_cannot_be_pinned_is_staged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
