/* A disk and a P2P buffer, with a kernel that takes O_DIRECT on the mapping and one that does not.
 */
#include "device/xrt/card.h"
#include "disk_p2p/scene.h"
#include "xrt/fixture.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What O_DIRECT answers for an address in `bar`; an errno, or 0. */
static atomic_int bar_error;
static _Atomic(unsigned char *) bar;
static atomic_uint bar_calls;

static bool call_is_refused(int fd, const void *buffer)
{
    if ((uintptr_t)buffer - (uintptr_t)bar >= SIZE || !(fcntl(fd, F_GETFL) & O_DIRECT))
        return false;
    bar_calls++;
    errno = bar_error;
    return errno;
}

ssize_t __real_pread64(int fd, void *buffer, size_t length, off_t offset);
ssize_t __wrap_pread64(int fd, void *buffer, size_t length, off_t offset);
ssize_t __real_pwrite64(int fd, const void *buffer, size_t length, off_t offset);
ssize_t __wrap_pwrite64(int fd, const void *buffer, size_t length, off_t offset);

ssize_t __wrap_pread64(int fd, void *buffer, size_t length, off_t offset)
{
    return call_is_refused(fd, buffer) ? -1 : __real_pread64(fd, buffer, length, offset);
}

ssize_t __wrap_pwrite64(int fd, const void *buffer, size_t length, off_t offset)
{
    return call_is_refused(fd, buffer) ? -1 : __real_pwrite64(fd, buffer, length, offset);
}

static anydma_region_t *file_of(anydma_t *dma, uint64_t size, uint64_t seed)
{
    int fd = scratch_file(size, seed);
    anydma_region_t *file = kept(region_of_fd(dma, fd));

    close(fd);
    if (!(info_of(file).traits & ANYDMA_TRAIT_DIRECT_IO))
        skip_because("the scratch folder's filesystem has no direct I/O");
    return file;
}

/* As on Linux 7.4, the filesystem takes no dma-buf I/O, which a P2P buffer is offered to first. */
static int disk_setup(void **state)
{
    setenv("ANYDMA_XRT_P2P_IO", "1", 1);
    kernel_reset();
    kernel.register_error = EOPNOTSUPP;
    return cards_setup(state);
}

#define disk_test(test) cmocka_unit_test_setup_teardown(test, disk_setup, cards_teardown)

static void assert_both_ways_direct(anydma_t *dma, anydma_region_t *buffer,
                                    const unsigned char *on_card)
{
    anydma_region_t *out = file_of(dma, 0, 0);
    const anydma_result_t results[] = {
        copy_with(buffer, 0, file_of(dma, SIZE, 1), 0, SIZE, 0, NULL),
        copy_with(out, 0, buffer, 0, SIZE, WRITE, NULL),
    };

    for (size_t i = 0; i < LENGTH_OF(results); i++) {
        assert_route(results[i], "p2p-direct");
        assert_int_equal(results[i].direct_bytes, SIZE);
    }
    assert_pattern(on_card, SIZE, 1, 0);
    assert_region(dma, out, 0, SIZE, 1, 0);
}

static void a_disk_reaches_our_p2p_buffers_and_the_callers(void **state)
{
    anydma_region_t *ours = buffer_on(*state, "xrt:0", SIZE, ANYDMA_TRAIT_P2P_IO);
    xrtDeviceHandle device = own_device(1);
    xrtBufferHandle parent = own_buffer(xrtBOAlloc(device, 2 * SIZE, XRT_BO_FLAGS_P2P, 0));
    xrtBufferHandle part = own_buffer(xrtBOSubAlloc(parent, SIZE + 8 * KB, MB));

    assert_both_ways_direct(*state, ours, card_bytes(ours));
    assert_both_ways_direct(*state, wrapped(*state, device, part, 8 * KB, SIZE),
                            standin_xrt_card_bytes(parent) + MB + 8 * KB);
}

static void other_buffers_and_unasked_writes_are_staged(void **state)
{
    anydma_region_t *file = file_of(*state, SIZE, 1);
    anydma_region_t *ordinary = buffer_on(*state, "xrt:0", SIZE, ORDINARY);
    anydma_region_t *p2p = buffer_on(*state, "xrt:0", SIZE, P2P);

    assert_int_equal(copy_with(ordinary, 0, file, 0, SIZE, 0, NULL).staged_bytes, SIZE);
    assert_pattern(card_bytes(ordinary), SIZE, 1, 0);
    pattern_fill(card_bytes(p2p), SIZE, 2, 0);

    anydma_result_t result = copy_with(file, 0, p2p, 0, SIZE, 0, NULL);

    assert_int_equal(result.staged_bytes, SIZE);
    assert_contains(result.message, "opt-in");
    assert_region(*state, file, 0, SIZE, 2, 0);
}

static void a_kernel_that_refuses_the_mapping_is_asked_once(void **state)
{
    static const int errors[] = {EFAULT, EREMOTEIO, EINVAL};
    anydma_copy_opts_t only = {sizeof only, .flags = ONLY | WRITE};

    for (size_t i = 0; i < 2 * LENGTH_OF(errors); i++) {
        anydma_region_t *ends[] = {buffer_on(*state, "xrt:0", SIZE, P2P), file_of(*state, SIZE, 2)};
        size_t to = i % 2;

        pattern_fill(card_bytes(ends[0]), SIZE, 1, 0);
        bar = info_of(ends[0]).host_pointer;
        bar_error = errors[i / 2];
        bar_calls = 0;
        assert_status(anydma_copy(ends[to], 0, ends[!to], 0, SIZE, &only, NULL), -ENOTSUP);

        anydma_result_t result = copy_with(ends[to], 0, ends[!to], 0, SIZE, WRITE, NULL);

        bar_error = 0;
        assert_int_equal(bar_calls, 1);
        assert_int_equal(result.staged_bytes, SIZE);
        assert_contains(result.message, "the disk cannot reach this memory");
        assert_region(*state, ends[to], 0, SIZE, 2 - to, 0);
    }
}

static void a_cards_host_memory_does_not_vouch_for_its_bar(void **state)
{
    scene_require(*state);
    kernel.register_error = 0;
    assert_round_trip(*state, buffer_on(*state, "xrt:0", SIZE, HOST_ONLY), 0, SIZE);
    kernel.astray = true;

    anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, P2P);

    assert_route(copy_ending(buffer, file_of(*state, SIZE, 1), 0, 0), "p2p-direct");
    assert_pattern(card_bytes(buffer), SIZE, 1, 0);
}

static void only_a_kernel_seen_to_lack_the_p2p_core_is_trusted(void **state)
{
    static const struct {
        const char *symbols;
        bool trusted;
    } cases[] = {
        {"0 T dma_pci_p2pdma_supported\n0 T pci_enable_device\n", true},
        {"0 T pci_enable_device\n0 T pci_p2pdma_add_resource\n0 T pci_read\n", false},
        {"", false},
    };
    char path[32];

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        int fd = memfd_create("symbols", MFD_CLOEXEC);

        dprintf(fd, "%s", cases[i].symbols);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        assert_int_equal(xrt_symbols_lack_p2p_core(path), cases[i].trusted);
        close(fd);
    }
    assert_false(xrt_symbols_lack_p2p_core("absent"));
    unsetenv("ANYDMA_XRT_P2P_IO");
    assert_int_equal(xrt_p2p_io_allowed(), xrt_symbols_lack_p2p_core("/proc/kallsyms"));
}

static void remedy_count(const anydma_finding_t *finding, void *count)
{
    *(unsigned *)count += finding->remedy && strstr(finding->remedy, "ANYDMA_XRT_P2P_IO");
}

static void a_mapping_that_is_kept_from_the_disk_is_staged(void **state)
{
    unsigned remedies = 0;

    setenv("ANYDMA_XRT_P2P_IO", "0", 1);

    anydma_region_t *buffer = buffer_on(*state, "xrt:0", SIZE, P2P);

    bar = info_of(buffer).host_pointer;
    bar_calls = 0;
    assert_false(info_of(buffer).traits & (ANYDMA_TRAIT_P2P_IO | ANYDMA_TRAIT_DMABUF));
    assert_int_equal(copy_ending(buffer, file_of(*state, SIZE, 1), 0, 0).staged_bytes, SIZE);
    assert_pattern(card_bytes(buffer), SIZE, 1, 0);
    assert_int_equal(bar_calls, 0);
    assert_ok(anydma_survey(*state, remedy_count, &remedies));
    assert_int_equal(remedies, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        disk_test(a_disk_reaches_our_p2p_buffers_and_the_callers),
        disk_test(other_buffers_and_unasked_writes_are_staged),
        disk_test(a_kernel_that_refuses_the_mapping_is_asked_once),
        disk_test(a_cards_host_memory_does_not_vouch_for_its_bar),
        disk_test(only_a_kernel_seen_to_lack_the_p2p_core_is_trusted),
        disk_test(a_mapping_that_is_kept_from_the_disk_is_staged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
