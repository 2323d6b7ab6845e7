/* What the p2pmem back end offers to the host's, which is the first to see a caller's mapping. */
#ifndef DEVICE_P2PMEM_P2PMEM_H
#define DEVICE_P2PMEM_P2PMEM_H

#include "base/backend.h"

/* Moves a wrapped region to the p2pmem device at that PCI address, if there is one. */
void p2pmem_claim(struct region *region, const char *pci_address);

#endif
