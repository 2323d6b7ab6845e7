/*
 * Memory in a PCI BAR that its driver has handed to the kernel's p2p allocator: an NVMe drive's
 * controller memory, or an FPGA's. Each mmap of the device's p2pmem/allocate is one allocation.
 */
#include "device/p2pmem/p2pmem.h"

#include "base/arith.h"
#include "base/mapping.h"
#include "base/pages.h"
#include "base/sysfs.h"
#include "device/catalog.h"
#include "topology/kernel.h"
#include "topology/topology.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices/"
#define TRAITS_OF_P2PMEM (TRAITS_OF_BAR | ANYDMA_TRAIT_P2P_IO)

extern const struct backend p2pmem_backend;

static uint64_t attribute_number(const struct device *device, const char *name)
{
    char address[ANYDMA_NAME_SIZE], text[32];

    pci_address_format(&device->traits.position.pci, address);
    return sysfs_read(text, sizeof text, DEVICES "%s/%s", address, name) ? strtoull(text, NULL, 0)
                                                                         : 0;
}

static void runtime_add_device(struct runtime *runtime, const char *address)
{
    struct device *device = &runtime->devices[runtime->device_count];

    device->traits.position.pci = pci_address_parse(address);
    device->memory_bytes = attribute_number(device, "p2pmem/size");
    if (!device->memory_bytes)
        return;
    snprintf(device->label, sizeof device->label, "%s [%04" PRIx64 ":%04" PRIx64 "]",
             attribute_number(device, "class") >> 8 == PCI_CLASS_NVME ? "NVMe controller memory"
                                                                      : "PCI device memory",
             attribute_number(device, "vendor"), attribute_number(device, "device"));
    device->kind = ANYDMA_DEVICE_P2P_MEMORY;
    device->default_flags = TRAITS_OF_P2PMEM;
    runtime->device_count++;
}

static int runtime_explain_absence(struct fault *fault)
{
    struct kernel kernel = kernel_describe();

    if (!kernel.maps_p2pmem)
        return fault_set(fault, -ENODEV, 0,
                         "Linux %u.%u is too old to map p2p memory, which takes 6.2", kernel.major,
                         kernel.minor);
    if (kernel.p2pdma == P2PDMA_OFF)
        return fault_set(fault, -ENODEV, 0, "this kernel was built without CONFIG_PCI_P2PDMA");
    return fault_set(fault, -ENODEV, 0, "no PCI device offers p2p memory%s",
                     kernel.p2pdma == P2PDMA_ON ? "" : ", or the kernel lacks CONFIG_PCI_P2PDMA");
}

/* A domain of five digits comes after those of four, and the rest has a fixed width. */
static int path_compare(const void *a, const void *b)
{
    const char *one = *(const char *const *)a, *other = *(const char *const *)b;
    int longer = (int)strlen(one) - (int)strlen(other);

    return longer ? longer : strcmp(one, other);
}

static int p2pmem_runtime_open(struct runtime *runtime, struct fault *fault)
{
    glob_t found = {0};
    int status = glob(DEVICES "*/p2pmem/allocate", GLOB_NOSORT, NULL, &found);

    if (!status)
        qsort(found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, path_compare);
    for (size_t i = 0; i < found.gl_pathc && runtime->device_count < RUNTIME_MAX_DEVICES; i++)
        runtime_add_device(runtime, found.gl_pathv[i] + strlen(DEVICES));
    globfree(&found);
    if (status == GLOB_NOSPACE)
        return fault_no_memory(fault);
    return runtime->device_count ? 0 : runtime_explain_absence(fault);
}

static struct device *runtime_find(struct runtime *runtime, const char *pci_address)
{
    struct pci_address pci = pci_address_parse(pci_address);

    for (unsigned i = 0; i < runtime->device_count; i++) {
        if (pci_address_equal(&runtime->devices[i].traits.position.pci, &pci))
            return &runtime->devices[i];
    }
    return NULL;
}

static int p2pmem_locate(struct runtime *runtime, const void *pointer, struct owner *owner,
                         struct fault *fault)
{
    if (!pointer)
        return fault_set(fault, -EINVAL, 0, "p2p memory has no native handles");

    struct mapping mapping = mapping_describe(pointer, 1);
    const struct device *device = runtime_find(runtime, mapping.provider);

    if (!device)
        return fault_set(fault, -ENOENT, 0, "it is not a mapping of any p2pmem/allocate");
    owner->device = device->index;
    return 0;
}

/* What was learned of this device's path to a disk does not hold for whatever is mapped next. */
static int p2pmem_inspect(const struct region *region, uint64_t offset, uint64_t length,
                          uint64_t *flags, struct fault *fault)
{
    struct mapping mapping = mapping_describe(region_cpu(region, offset), length);

    if (mapping.kind != MAPPING_P2PMEM ||
        runtime_find(region->device->runtime, mapping.provider) != region->device)
        *flags &= ~ANYDMA_TRAIT_P2P_IO;
    return mapping_admit(mapping.access, region_cpu(region, offset), length, flags, fault);
}

static void region_enter(struct region *region, struct device *device)
{
    static const struct region_ops ops = {.inspect = p2pmem_inspect};

    region->device = device;
    region->ops = &ops;
    region->traits.flags = TRAITS_OF_P2PMEM;
    snprintf(region->name, sizeof region->name, "%s", device->name);
}

static int p2pmem_wrap(struct region *region, void *pointer, const anydma_native_t *native,
                       struct fault *fault)
{
    (void)native;
    if (mapping_describe(pointer, max_u64(region->size, 1)).kind != MAPPING_P2PMEM)
        return fault_set(fault, -ENOENT, 0, "only the start of it is memory of %s", region->name);
    region->cpu = pointer;
    region_enter(region, region->device);
    return 0;
}

void p2pmem_claim(struct region *region, const char *pci_address)
{
    struct fault ignored;
    struct runtime *runtime = catalog_runtime(region->device->runtime->catalog,
                                              backend_number(&p2pmem_backend), &ignored);
    struct device *device = runtime ? runtime_find(runtime, pci_address) : NULL;

    if (device)
        region_enter(region, device);
}

static uint64_t region_length(const struct region *region)
{
    return align_up(max_u64(region->size, 1), pages_base_size());
}

static void p2pmem_free(struct region *region)
{
    munmap(region->cpu, region_length(region));
}

static int allocator_open(const struct device *device, struct fault *fault)
{
    char address[ANYDMA_NAME_SIZE], path[sizeof DEVICES + 2 * ANYDMA_NAME_SIZE];

    pci_address_format(&device->traits.position.pci, address);
    snprintf(path, sizeof path, DEVICES "%s/p2pmem/allocate", address);

    int fd = open(path, O_RDWR | O_CLOEXEC), error = errno;

    if (fd >= 0)
        return fd;
    if (error == EACCES || error == EPERM)
        return fault_set(fault, -EACCES, error,
                         "no permission to write %s; run as root, or give that file to your group",
                         path);
    if (error == EROFS)
        return fault_set(fault, -EACCES, error,
                         "%s is on a read-only mount; a container needs /sys writable", path);
    if (error == ENOENT)
        return fault_set(fault, -ENODEV, error, "%s is gone, with the device or its driver", path);
    return fault_errno(fault, error, "cannot open %s", path);
}

static int allocator_refusal(const struct region *region, int error, struct fault *fault)
{
    uint64_t unused = attribute_number(region->device, "p2pmem/available");

    /* The file claims 1 TiB, and sysfs itself refuses more than that. */
    if (error != ENOMEM && region_length(region) <= unused)
        return fault_errno(fault, error, "cannot map its p2pmem/allocate");
    return fault_set(fault, -ENOMEM, error, "%" PRIu64 " of its %" PRIu64 " bytes are free%s",
                     unused, region->device->memory_bytes,
                     region_length(region) <= unused ? ", but not in one piece" : "");
}

static int p2pmem_alloc(struct region *region, const struct alloc_request *request,
                        struct fault *fault)
{
    static const struct region_ops ops = {.release = p2pmem_free};
    int fd = allocator_open(region->device, fault);

    (void)request;
    if (fd < 0)
        return fd;

    void *base = mmap(NULL, region_length(region), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = errno;

    close(fd);
    if (base == MAP_FAILED)
        return allocator_refusal(region, error, fault);
    /* A child that inherited the mapping would keep the device's scarce memory from being freed. */
    madvise(base, region_length(region), MADV_DONTFORK);
    region->ops = &ops;
    region->cpu = base;
    region->traits.flags = TRAITS_OF_P2PMEM;
    return 0;
}

const struct backend p2pmem_backend = {
    .name = "p2pmem",
    .runtime_open = p2pmem_runtime_open,
    .locate = p2pmem_locate,
    .alloc = p2pmem_alloc,
    .wrap = p2pmem_wrap,
};
