/* What sysfs says of a PCI function. Like hwloc, it reads below $HWLOC_FSROOT if that is set. */
#ifndef TOPOLOGY_PCI_SYSFS_H
#define TOPOLOGY_PCI_SYSFS_H

#include "topology/pci_tree.h"

enum iommu_mode {
    IOMMU_NONE,
    IOMMU_PASSTHROUGH,
    IOMMU_TRANSLATING,
};

enum acs_state {
    ACS_DIRECT,
    ACS_REDIRECTS,
    ACS_UNREADABLE, /* the kernel shows that part of the configuration space only to root */
};

/* Whether sysfs has this very function. Unless node->in_sysfs says so, the others find nothing. */
bool pci_sysfs_has(const struct pci_node *node);

struct pci_link pci_sysfs_best_link(const struct pci_node *node);

/* The lanes that its link is using now. 0: unknown. */
unsigned pci_sysfs_lanes_in_use(const struct pci_node *node);

/* -1: unknown. */
int pci_sysfs_numa_node(const struct pci_node *node);

/* The size of its largest memory BAR. 0: unknown. */
uint64_t pci_sysfs_largest_bar(const struct pci_node *node);

enum iommu_mode pci_sysfs_iommu(const struct pci_node *node);
enum acs_state pci_sysfs_acs(const struct pci_node *node);

#endif
