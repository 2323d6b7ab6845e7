/* The machine's disks, as sysfs shows them, and what keeps each from a p2p route. */
#ifndef STORAGE_DISK_H
#define STORAGE_DISK_H

#include "topology/topology.h"

enum disk_kind {
    DISK_PCIE_NVME,
    DISK_MULTIPATH, /* PCIe NVMe, behind the kernel's own multipath layer */
    DISK_FABRIC_NVME,
    DISK_DEVICE_MAPPER,
    DISK_RAID,
    DISK_OTHER,
};

struct disk {
    char name[ANYDMA_NAME_SIZE];
    enum disk_kind kind;
    struct pci_address pci;  /* of a DISK_PCIE_NVME */
    char odd_filesystem[16]; /* the type of one on it that is neither ext4 nor XFS, or empty */
};

/* In order of name, without those in memory or in files. The caller frees `*disks`. */
size_t disks_list(struct disk **disks);

/* Reports, under the topic "storage", on the kernel, the disks, and their paths to `devices`. */
void disks_survey(struct topology *topology, const struct topology_device *devices, size_t count,
                  const struct finding_sink *sink);

#endif
