#include "topology/pci_sysfs.h"

#include "base/arith.h"
#include "base/sysfs.h"
#include "topology/kernel.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_LANES 32
#define RESOURCE_IS_MEMORY 0x200 /* the kernel's IORESOURCE_MEM */

static void attribute_path(const struct pci_node *node, const char *name, char path[PATH_MAX])
{
    char address[ANYDMA_NAME_SIZE];

    pci_address_format(&node->pci, address);
    snprintf(path, PATH_MAX, "%s/sys/bus/pci/devices/%s/%s", kernel_root(), address, name);
}

static bool attribute_read(const struct pci_node *node, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];

    attribute_path(node, name, path);
    return node->in_sysfs && sysfs_read(text, size, "%s", path);
}

static long attribute_number(const struct pci_node *node, const char *name, long otherwise)
{
    char text[32];

    return attribute_read(node, name, text, sizeof text) ? strtol(text, NULL, 0) : otherwise;
}

bool pci_sysfs_has(const struct pci_node *node)
{
    struct pci_node probe = {.pci = node->pci, .in_sysfs = node->pci.known};

    return attribute_number(&probe, "vendor", -1) == node->vendor_id &&
           attribute_number(&probe, "device", -1) == node->device_id;
}

/* A function without a link reports 0, 63 or 255. */
static unsigned attribute_lanes(const struct pci_node *node, const char *name)
{
    long lanes = attribute_number(node, name, 0);

    return lanes > 0 && lanes <= MAX_LANES ? (unsigned)lanes : 0;
}

struct pci_link pci_sysfs_best_link(const struct pci_node *node)
{
    unsigned lanes = attribute_lanes(node, "max_link_width");
    unsigned whole = 0, tenths = 0;
    char text[32];

    /* "2.5 GT/s PCIe", "8 GT/s" or "Unknown". strtod() would follow the caller's locale. */
    if (!lanes || !attribute_read(node, "max_link_speed", text, sizeof text) ||
        sscanf(text, "%4u.%1u", &whole, &tenths) < 1 || !whole)
        return (struct pci_link){0};
    return (struct pci_link){whole + tenths / 10.0, lanes};
}

unsigned pci_sysfs_lanes_in_use(const struct pci_node *node)
{
    return attribute_lanes(node, "current_link_width");
}

int pci_sysfs_numa_node(const struct pci_node *node)
{
    return (int)attribute_number(node, "numa_node", -1);
}

uint64_t pci_sysfs_largest_bar(const struct pci_node *node)
{
    char text[512], *at = text;
    uint64_t largest = 0;

    if (!attribute_read(node, "resource", text, sizeof text))
        return 0;
    /* The lines after these are the ROM and the windows of virtual functions. */
    for (int bar = 0; bar < PCI_STD_NUM_BARS; bar++) {
        uint64_t first = strtoull(at, &at, 16);
        uint64_t last = strtoull(at, &at, 16);
        uint64_t flags = strtoull(at, &at, 16);

        if ((flags & RESOURCE_IS_MEMORY) && last > first)
            largest = max_u64(largest, last - first + 1);
    }
    return largest;
}

enum iommu_mode pci_sysfs_iommu(const struct pci_node *node)
{
    char type[32];

    if (!attribute_read(node, "iommu_group/type", type, sizeof type))
        return IOMMU_NONE;
    return strcmp(type, "identity") ? IOMMU_TRANSLATING : IOMMU_PASSTHROUGH;
}

static enum acs_state config_find_acs(const uint32_t *words, size_t length)
{
    size_t offset = PCI_CFG_SPACE_SIZE;

    if (length < PCI_CFG_SPACE_SIZE)
        return ACS_UNREADABLE;
    /* The list of extended capabilities is the device's to write, and may be a loop. */
    for (size_t left = length / 8; left && offset >= PCI_CFG_SPACE_SIZE && offset + 8 <= length;
         left--) {
        uint32_t header = le32toh(words[offset / 4]);
        uint32_t control = le32toh(words[offset / 4 + 1]) >> 16;

        /* The same bits as the kernel's own test for p2p DMA. */
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS)
            return control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC) ? ACS_REDIRECTS : ACS_DIRECT;
        offset = PCI_EXT_CAP_NEXT(header);
    }
    return ACS_DIRECT;
}

enum acs_state pci_sysfs_acs(const struct pci_node *node)
{
    uint32_t words[PCI_CFG_SPACE_EXP_SIZE / 4];
    char path[PATH_MAX];

    attribute_path(node, "config", path);

    int fd = node->in_sysfs ? open(path, O_RDONLY | O_CLOEXEC) : -1;

    if (fd < 0)
        return ACS_UNREADABLE;

    ssize_t length = read(fd, words, sizeof words);

    close(fd);
    return config_find_acs(words, length > 0 ? (size_t)length : 0);
}
