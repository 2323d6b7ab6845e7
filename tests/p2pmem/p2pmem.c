/*
 * p2pmem and BARs on a described machine, with plain files in place of the kernel's. That shows
 * names, traits and errors; tests/vm has the real thing.
 */
#include "topology/machine.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (64 * KB)
#define RW (PROT_READ | PROT_WRITE)
#define BAR_TRAITS (ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED)
#define HOST_TRAITS (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_PINNABLE)
#define DEVICES "/sys/bus/pci/devices/"
#define BEHIND_VMD "10000:01:00.0"

static int open_error, mmap_error;
static bool kernel_before_6_11;

static const char *path_redirect(const char *path)
{
    static char full[PATH_MAX];

    if (strncmp(path, DEVICES, strlen(DEVICES)) != 0)
        return path;
    snprintf(full, sizeof full, "%s%s", getenv("HWLOC_FSROOT"), path);
    return full;
}

int __real_glob64(const char *pattern, int flags, void *on_error, glob_t *found);
int __wrap_glob64(const char *pattern, int flags, void *on_error, glob_t *found);
int __real_open64(const char *path, int flags, mode_t mode);
int __wrap_open64(const char *path, int flags, mode_t mode);
void *__real_mmap64(void *address, size_t length, int rights, int flags, int fd, off_t offset);
void *__wrap_mmap64(void *address, size_t length, int rights, int flags, int fd, off_t offset);
int __real_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_glob64(const char *pattern, int flags, void *on_error, glob_t *found)
{
    const char *redirected = path_redirect(pattern);
    size_t extra = strlen(redirected) - strlen(pattern);
    int status = __real_glob64(redirected, flags, on_error, found);

    for (size_t i = 0; !status && i < found->gl_pathc; i++)
        memmove(found->gl_pathv[i], found->gl_pathv[i] + extra,
                strlen(found->gl_pathv[i]) - extra + 1);
    return status;
}

int __wrap_open64(const char *path, int flags, mode_t mode)
{
    if (!open_error || !strstr(path, "/allocate"))
        return __real_open64(path_redirect(path), flags, mode);
    errno = open_error;
    return -1;
}

void *__wrap_mmap64(void *address, size_t length, int rights, int flags, int fd, off_t offset)
{
    if (!mmap_error || fd < 0)
        return __real_mmap64(address, length, rights, flags, fd, offset);
    errno = mmap_error;
    return MAP_FAILED;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    if (!kernel_before_6_11 || _IOC_TYPE(request) != 'f')
        return __real_ioctl(fd, request, argument);
    errno = ENOTTY;
    return -1;
}

static int window_open(const char *address, const char *name)
{
    char path[128];

    snprintf(path, sizeof path, DEVICES "%s/%s", address, name);
    machine_set(address, name, "");

    int fd = open(path, O_RDWR | O_CLOEXEC);

    assert_int_equal(ftruncate(fd, SIZE), 0);
    return fd;
}

/* `at` may be NULL. */
static unsigned char *window_map(const char *address, const char *name, void *at)
{
    int fd = window_open(address, name);
    void *bytes = mmap(at, SIZE, RW, MAP_SHARED | (at ? MAP_FIXED : 0), fd, 0);

    assert_ptr_not_equal(bytes, MAP_FAILED);
    close(fd);
    return bytes;
}

static void provider_add(const char *address, const char *size)
{
    machine_set(address, "p2pmem/size", size);
    machine_set(address, "p2pmem/available", "32768\n");
    close(window_open(address, "p2pmem/allocate"));
}

static int providers_setup(void **state)
{
    machine_setup(state);
    provider_add(BEHIND_VMD, "4096\n");
    provider_add(GPU_ON_NODE_1, "4096\n");
    provider_add(GPU_ON_SWITCH, "0\n");
    provider_add(NVME_ON_SWITCH, "65536\n");
    provider_add(FPGA_ON_SWITCH, "65536\n");
    return context_setup(state);
}

static int providers_teardown(void **state)
{
    open_error = mmap_error = 0;
    return context_teardown(state) | machine_teardown(state);
}

#define providers_test(test)                                                                       \
    cmocka_unit_test_setup_teardown(test, providers_setup, providers_teardown)

static void devices_come_in_address_order(void **state)
{
    static const char *const expected[][3] = {
        {"p2pmem:0", FPGA_ON_SWITCH, "PCI device memory [4444:0001]"},
        {"p2pmem:1", NVME_ON_SWITCH, "NVMe controller memory [5555:0001]"},
        {"p2pmem:2", GPU_ON_NODE_1, "PCI device memory [3333:0001]"},
        {"p2pmem:3", BEHIND_VMD, "PCI device memory [0000:0000]"},
    };
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    for (size_t i = 0; i < LENGTH_OF(expected); i++) {
        assert_ok(anydma_device_find(*state, expected[i][0], &info));
        assert_string_equal(info.pci_address, expected[i][1]);
        assert_string_equal(info.label, expected[i][2]);
        assert_int_equal(info.kind, ANYDMA_DEVICE_P2P_MEMORY);
    }
}

static void memory_takes_cpu_copies(void **state)
{
    anydma_region_t *region = region_on(*state, "p2pmem", SIZE - 1);

    assert_int_equal(info_of(region).traits,
                     BAR_TRAITS | ANYDMA_TRAIT_P2P_IO | ANYDMA_TRAIT_STABLE);
    assert_string_equal(info_of(region).pci_address, FPGA_ON_SWITCH);
    region_fill(*state, region, 1, SIZE - 2, 1);
    assert_pattern((char *)info_of(region).host_pointer + 1, SIZE - 2, 1, 0);
    anydma_region_release(region);
}

static void refusals_say_what_to_do(void **state)
{
    static const struct {
        int open_error, mmap_error, status;
        uint64_t size;
        const char *text;
    } cases[] = {
        {EACCES, 0, -EACCES, KB,
         "no permission to write " DEVICES FPGA_ON_SWITCH "/p2pmem/allocate"},
        {EROFS, 0, -EACCES, KB, "a container needs /sys writable"},
        {ENOENT, 0, -ENODEV, KB, "is gone"},
        {0, ENOMEM, -ENOMEM, SIZE, "32768 of its 65536 bytes are free"},
        {0, ENOMEM, -ENOMEM, KB, "but not in one piece"},
        {0, ENODEV, -ENODEV, KB, "cannot map"},
    };
    anydma_region_t *region;

    anydma_region_release(region_on(*state, "p2pmem:0", KB));
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        open_error = cases[i].open_error;
        mmap_error = cases[i].mmap_error;
        assert_status(anydma_region_alloc(*state, "p2pmem:0", cases[i].size, NULL, &region),
                      cases[i].status);
        assert_contains(anydma_last_error(), cases[i].text);
    }
}

static void check_absence(const char *cause)
{
    anydma_region_t *region;
    anydma_t *dma;

    assert_ok(anydma_open(NULL, &dma));
    assert_status(anydma_region_alloc(dma, "p2pmem:0", KB, NULL, &region), -ENODEV);
    assert_contains(anydma_last_error(), cause);
    anydma_close(dma);
}

static void absence_has_its_cause(void **state)
{
    (void)state;
    machine_write("proc/sys/kernel/osrelease", "6.1.0-9-amd64\n");
    check_absence("Linux 6.1 is too old to map p2p memory, which takes 6.2");
    machine_write("proc/sys/kernel/osrelease", "6.2.0\n");
    check_absence("no PCI device offers p2p memory, or the kernel lacks CONFIG_PCI_P2PDMA");
    machine_write("boot/config-6.2.0", "# CONFIG_PCI_P2PDMA is not set\n");
    check_absence("built without CONFIG_PCI_P2PDMA");
    machine_write("boot/config-6.2.0", "CONFIG_PCI=y\nCONFIG_PCI_P2PDMA=y\n");
    check_absence("no PCI device offers p2p memory;");
}

static void assert_wraps_as(anydma_t *dma, void *bytes, uint64_t size, const char *device,
                            uint64_t traits)
{
    anydma_region_t *region = region_around(dma, bytes, size);

    assert_string_equal(info_of(region).device, device);
    assert_int_equal(info_of(region).traits, traits);
    anydma_region_release(region);
}

static void mappings_are_told_apart(void **state)
{
    unsigned char *bytes = mmap(NULL, 6 * SIZE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    window_map(FPGA_ON_SWITCH, "resource2_wc", bytes + SIZE);
    window_map(FPGA_ON_SWITCH, "p2pmem/allocate", bytes + 2 * SIZE);
    window_map(NVME_ON_SWITCH, "p2pmem/allocate", bytes + 3 * SIZE);
    window_map(NVME_ON_SWITCH, "p2pmem/allocate", bytes + 4 * SIZE);
    window_map(NVME_ON_SWITCH, "resources", bytes + 5 * SIZE);
    for (int round = 0; round < 2; round++) {
        kernel_before_6_11 = !round;
        assert_wraps_as(*state, bytes, SIZE, "host", HOST_TRAITS);
        assert_wraps_as(*state, bytes + 5 * SIZE, SIZE, "host", HOST_TRAITS);
        assert_wraps_as(*state, bytes + SIZE + 1, 100, "bar", BAR_TRAITS);
        assert_wraps_as(*state, bytes + 3 * SIZE, 2 * SIZE, "p2pmem:1",
                        BAR_TRAITS | ANYDMA_TRAIT_P2P_IO);
        /* Mixtures: with memory, with a BAR, and of two devices. */
        for (uint64_t i = 0; i < 3; i++)
            assert_wraps_as(*state, bytes + i * SIZE, SIZE + 1, "bar", BAR_TRAITS);
    }
    munmap(bytes, 6 * SIZE);
}

static void named_device_must_own_all_of_it(void **state)
{
    unsigned char *bytes = mmap(NULL, 2 * SIZE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    anydma_region_opts_t runtime = {.device = "p2pmem"}, other = {.device = "p2pmem:0"};
    anydma_region_t *region;

    window_map(NVME_ON_SWITCH, "p2pmem/allocate", bytes);
    assert_status(anydma_region_wrap(*state, bytes, SIZE, &other, &region), -EINVAL);
    assert_status(anydma_region_wrap(*state, bytes, SIZE + 1, &runtime, &region), -EFAULT);
    assert_status(anydma_region_wrap(*state, bytes + SIZE, 1, &runtime, &region), -EFAULT);
    assert_ok(anydma_region_wrap(*state, bytes, SIZE, &runtime, &region));
    assert_string_equal(info_of(region).device, "p2pmem:1");
    anydma_region_release(region);
    munmap(bytes, 2 * SIZE);
}

static void changed_mapping_changes_the_traits(void **state)
{
    unsigned char *bytes = window_map(NVME_ON_SWITCH, "p2pmem/allocate", NULL);
    anydma_region_t *region = region_around(*state, bytes, SIZE);

    assert_int_equal(mprotect(bytes, SIZE, PROT_READ), 0);
    assert_int_equal(info_of(region).traits,
                     BAR_TRAITS | ANYDMA_TRAIT_P2P_IO | ANYDMA_TRAIT_READ_ONLY);
    window_map(FPGA_ON_SWITCH, "p2pmem/allocate", bytes);
    assert_int_equal(info_of(region).traits, BAR_TRAITS);
    anydma_region_release(region);
    munmap(bytes, SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        providers_test(devices_come_in_address_order),
        providers_test(memory_takes_cpu_copies),
        providers_test(refusals_say_what_to_do),
        machine_test(absence_has_its_cause),
        providers_test(mappings_are_told_apart),
        providers_test(named_device_must_own_all_of_it),
        providers_test(changed_mapping_changes_the_traits),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
