/* The machine's PCIe tree and NUMA nodes. Nothing is read until a call needs it. Thread-safe. */
#ifndef TOPOLOGY_TOPOLOGY_H
#define TOPOLOGY_TOPOLOGY_H

#include "base/fault.h"
#include "base/finding.h"
#include "base/traits.h"

#define PCI_CLASS_NVME 0x0108

struct topology;

/* One of our devices, for the tree and the findings to name. */
struct topology_device {
    const char *name;
    struct pci_address pci;
    uint64_t memory_bytes;
    bool discrete;
};

/* Addresses that are not known equal nothing. */
bool pci_address_equal(const struct pci_address *a, const struct pci_address *b);

/* NULL: out of memory. */
struct topology *topology_create(void);
void topology_destroy(struct topology *topology);

/* Fills in what it can of `position` from position->pci. */
void topology_locate(struct topology *topology, struct position *position);

/* Asks that untouched pages come from a NUMA node when it has room. Best effort. */
void topology_prefer_node(struct topology *topology, void *pages, uint64_t length, int numa_node);

int topology_walk(struct topology *topology, const struct topology_device *devices, size_t count,
                  void (*visit)(const anydma_pci_node_t *node, void *arg), void *arg,
                  struct fault *fault);

/* Reports, under the topic "pcie", small BARs, slow links, the IOMMU and ACS. */
void topology_survey(struct topology *topology, const struct topology_device *devices, size_t count,
                     const struct finding_sink *sink);

#endif
