/* p2p memory and BARs as regions, on a real kernel. The argument is the machine. */
#include "support/rig.h"

#include <fcntl.h>
#include <linux/vfio.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (2 * MB)
#define RW (PROT_READ | PROT_WRITE)
#define NOBODY 65534
#define BAR_TRAITS (ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED)

#define OWNER "0000:03:00.0"
#define CARD "0000:00:08.0" /* QEMU's ivshmem, whose BAR 2 is plain memory */
#define DEVICES "/sys/bus/pci/devices/"

static void *fd_map(int fd, uint64_t offset, void *address)
{
    void *bytes =
        mmap(address, SIZE, RW, MAP_SHARED | (address ? MAP_FIXED : 0), fd, (off_t)offset);

    assert_ptr_not_equal(bytes, MAP_FAILED);
    return bytes;
}

static void *path_map(const char *path, uint64_t offset, void *address)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    void *bytes = fd_map(fd, offset, address);

    close(fd);
    return bytes;
}

static void path_write(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
    close(fd);
}

static void devices_are_in_address_order(void **state)
{
    anydma_device_info_t first = ANYDMA_INIT(anydma_device_info_t), second = first;

    assert_ok(anydma_device_find(*state, "p2pmem:0", &first));
    assert_ok(anydma_device_find(*state, "p2pmem:1", &second));
    assert_string_equal(first.pci_address, OWNER);
    assert_true(strcmp(first.pci_address, second.pci_address) < 0);
    assert_int_equal(first.memory_bytes, 128 * MB);
    assert_int_equal(second.memory_bytes, 16 * MB);
    assert_int_equal(first.kind, ANYDMA_DEVICE_P2P_MEMORY);
    assert_int_equal(first.traits, BAR_TRAITS | ANYDMA_TRAIT_P2P_IO | ANYDMA_TRAIT_STABLE);
    assert_contains(first.label, "NVMe controller memory");
    assert_status(anydma_device_find(*state, "p2pmem:2", &first), -ENODEV);
    assert_ok(anydma_device_find(*state, "auto", &first));
    assert_string_equal(first.name, "host");
}

static void memory_runs_out_and_comes_back(void **state)
{
    anydma_region_t *most = region_on(*state, "p2pmem:1", 12 * MB), *more;

    assert_status(anydma_region_alloc(*state, "p2pmem:1", 12 * MB, NULL, &more), -ENOMEM);
    assert_contains(anydma_last_error(), "of its 16777216 bytes are free");
    assert_status(anydma_region_alloc(*state, "p2pmem:1", 2048 * GB, NULL, &more), -ENOMEM);
    anydma_region_release(most);
    anydma_region_release(region_on(*state, "p2pmem:1", 12 * MB));
    anydma_region_release(region_on(*state, "p2pmem:1", 0));
}

static void ordinary_user_is_told_what_to_open(void **state)
{
    anydma_region_t *region;

    assert_int_equal(setegid(NOBODY), 0);
    assert_int_equal(seteuid(NOBODY), 0);

    int status = anydma_region_alloc(*state, "p2pmem:0", MB, NULL, &region);

    assert_int_equal(seteuid(0), 0);
    assert_int_equal(setegid(0), 0);
    assert_status(status, -EACCES);
    assert_contains(anydma_last_error(),
                    "no permission to write " DEVICES OWNER "/p2pmem/allocate");
}

static void mapping_of_the_allocator_is_its_devices(void **state)
{
    unsigned char *bytes = path_map(DEVICES OWNER "/p2pmem/allocate", 0, NULL);
    anydma_region_t *region = region_around(*state, bytes + 100, MB), *other;

    assert_string_equal(info_of(region).device, "p2pmem:0");
    assert_string_equal(info_of(region).pci_address, OWNER);
    assert_int_equal(info_of(region).traits, BAR_TRAITS | ANYDMA_TRAIT_P2P_IO);
    assert_status(anydma_region_wrap(*state, bytes, MB,
                                     &(anydma_region_opts_t){.device = "p2pmem:1"}, &other),
                  -EINVAL);
    anydma_region_release(region);
    munmap(bytes, SIZE);
}

/* Unmaps `bytes`. */
static void check_bar(unsigned char *bytes)
{
    static uint64_t seed;
    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY};
    struct rig rig;

    for (uint32_t flags = 0; flags <= ANYDMA_REGION_STABLE; flags++, seed += 2) {
        anydma_region_t *bar;

        rig_open(&rig, "", 0);
        assert_ok(anydma_region_wrap(rig.dma, bytes, SIZE, &(anydma_region_opts_t){.flags = flags},
                                     &bar));
        assert_string_equal(info_of(rig_keep(&rig, bar)).device, "bar");
        assert_int_equal(info_of(bar).traits & ~ANYDMA_TRAIT_STABLE, BAR_TRAITS);

        anydma_region_t *host = rig_region(&rig, "host", SIZE, seed + 1);
        anydma_region_t *file = rig_file(&rig, SIZE, seed + 2), *out = rig_file(&rig, 0, 0);
        anydma_region_t *gpu = rig_region(&rig, "emu:0", SIZE, 0);

        assert_route(copy_with(bar, 3, host, 0, MB + 5, 0, NULL), "cpu-copy");
        assert_pattern(bytes + 3, MB + 5, seed + 1, 0);
        assert_status(anydma_copy(bar, 0, file, 0, SIZE, &direct, NULL), -ENOTSUP);
        assert_route(copy_with(bar, 0, file, 0, SIZE, 0, NULL), "uring-direct,cpu-copy");
        assert_route(copy_with(host, 0, bar, 7, MB, 0, NULL), "cpu-copy");
        assert_region(rig.dma, host, 0, MB, seed + 2, 7);
        assert_route(copy_with(out, 0, bar, 0, SIZE, 0, NULL), "cpu-copy,uring-direct");
        assert_region(rig.dma, out, 0, SIZE, seed + 2, 0);
        copy_with(gpu, 0, bar, 0, SIZE, 0, NULL);
        assert_region(rig.dma, gpu, 0, SIZE, seed + 2, 0);
        rig_close(&rig);
    }
    munmap(bytes, SIZE);
}

static void bar_from_sysfs_takes_cpu_copies(void **state)
{
    (void)state;
    check_bar(path_map(DEVICES CARD "/resource2", 0, NULL));
    check_bar(path_map(DEVICES CARD "/resource2_wc", 0, NULL));
}

/* /dev/mem maps a BAR in the same way as UIO and most custom drivers. */
static void bar_from_a_device_node_takes_cpu_copies(void **state)
{
    FILE *resources = fopen(DEVICES CARD "/resource", "re");
    char line[128];

    (void)state;
    for (int bar = 0; bar <= 2; bar++)
        assert_non_null(fgets(line, sizeof line, resources));
    fclose(resources);
    check_bar(path_map("/dev/mem", strtoull(line, NULL, 16), NULL));
}

static void bar_from_vfio_takes_cpu_copies(void **state)
{
    struct vfio_region_info bar = {.argsz = sizeof bar, .index = VFIO_PCI_BAR2_REGION_INDEX};
    char link[256] = "", path[300];

    (void)state;
    path_write(DEVICES CARD "/driver_override", "vfio-pci");
    path_write("/sys/bus/pci/drivers_probe", CARD);
    assert_true(readlink(DEVICES CARD "/iommu_group", link, sizeof link - 1) > 0);
    snprintf(path, sizeof path, "/dev/vfio/%s", basename(link));

    int container = open("/dev/vfio/vfio", O_RDWR | O_CLOEXEC);
    int group = open(path, O_RDWR | O_CLOEXEC);

    assert_int_equal(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container), 0);
    assert_int_equal(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1_IOMMU), 0);

    int device = ioctl(group, VFIO_GROUP_GET_DEVICE_FD, CARD);

    assert_int_equal(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &bar), 0);
    check_bar(fd_map(device, bar.offset, NULL));
    close(device);
    close(group);
    close(container);
}

static void bar_mapped_into_a_reservation_is_noticed(void **state)
{
    void *bytes = mmap(NULL, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    anydma_plan_t *plan;
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *region = rig_keep(&rig, region_around(rig.dma, bytes, SIZE));

    path_map(DEVICES CARD "/resource2", 0, bytes);
    assert_int_equal(info_of(region).traits, BAR_TRAITS);
    assert_ok(anydma_explain(region, 0, rig_file(&rig, SIZE, 1), 0, SIZE, NULL, &plan));
    assert_string_equal(route_text(plan->chosen->hops), "uring-direct,cpu-copy");
    anydma_plan_release(plan);
    rig_close(&rig);
    munmap(bytes, SIZE);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest plain[] = {
        context_test(devices_are_in_address_order),
        context_test(memory_runs_out_and_comes_back),
        context_test(ordinary_user_is_told_what_to_open),
        context_test(mapping_of_the_allocator_is_its_devices),
        cmocka_unit_test(bar_from_sysfs_takes_cpu_copies),
        cmocka_unit_test(bar_from_a_device_node_takes_cpu_copies),
        cmocka_unit_test(bar_mapped_into_a_reservation_is_noticed),
    };
    const struct CMUnitTest translating[] = {
        cmocka_unit_test(bar_from_vfio_takes_cpu_copies),
    };
    const char *machine = argc == 2 ? argv[1] : "";

    if (!strcmp(machine, "plain"))
        return cmocka_run_group_tests(plain, NULL, NULL);
    if (!strcmp(machine, "translating"))
        return cmocka_run_group_tests(translating, NULL, NULL);
    fputs("this runs only inside the virtual machine that tests/vm/run starts\n", stderr);
    return 2;
}
