/* One request that is larger than any system call or 32-bit count. */
#include "support/rig.h"

#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define SIZE (5 * GB + 123)
#define MARK (64 * KB)
/* Not a multiple of any chunk, so that the marks fall differently across each boundary. */
#define STRIDE (256 * MB - 1000)

static void five_gibibytes_there_and_back(void **state)
{
    static unsigned char mark[MARK];
    struct statvfs disk;
    struct sysinfo machine;
    int source = scratch_file(0, 0), sink = scratch_file(0, 0);

    if (sysinfo(&machine) || (uint64_t)machine.totalram * machine.mem_unit < 12 * GB ||
        fstatvfs(sink, &disk) || (uint64_t)disk.f_bavail * disk.f_frsize < SIZE + GB)
        skip_because("this needs 12 GiB of memory and 6 GiB of disk");
    /* The source is sparse between its marks. */
    for (uint64_t at = (SIZE - MARK) % STRIDE; at < SIZE; at += STRIDE) {
        pattern_fill(mark, MARK, 1, at);
        assert_int_equal(pwrite(source, mark, MARK, (off_t)at), MARK);
    }
    file_evict(source);

    anydma_region_t *src = region_of_fd(*state, source), *dst = region_of_fd(*state, sink);
    anydma_region_t *host = region_on(*state, "host", SIZE);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.result = &result};
    const unsigned char *bytes = info_of(host).pointer;

    assert_ok(anydma_copy(host, 0, src, 0, SIZE, &opts, NULL));
    assert_int_equal(result.bytes, SIZE);
    assert_int_equal(result.direct_bytes, 5 * GB);
    assert_ok(anydma_copy(dst, 0, host, 0, SIZE, &opts, NULL));
    assert_int_equal(result.direct_bytes, 5 * GB);
    assert_int_equal(info_of(dst).size, SIZE);
    for (uint64_t at = (SIZE - MARK) % STRIDE; at < SIZE; at += STRIDE) {
        assert_pattern(bytes + at, MARK, 1, at);
        assert_file(sink, at, MARK, 1, at);
    }
    anydma_region_release(host);
    anydma_region_release(dst);
    anydma_region_release(src);
    close(source);
    close(sink);
}

int main(void)
{
    const struct CMUnitTest tests[] = {context_test(five_gibibytes_there_and_back)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
