/* How traffic between two PCI functions would travel, by the rules of the kernel's p2p DMA. */
#ifndef TOPOLOGY_P2P_PATH_H
#define TOPOLOGY_P2P_PATH_H

#include "topology/topology.h"

enum p2p_path {
    P2P_PATH_UNKNOWN,    /* one of them is not in the tree */
    P2P_PATH_NONE,       /* they are the same function */
    P2P_PATH_SWITCH,     /* it turns round below their root port */
    P2P_PATH_CPU,        /* through host bridges that the kernel trusts */
    P2P_PATH_REDIRECTED, /* ACS sends it from their switch to a host bridge that is not trusted */
    P2P_PATH_UNTRUSTED,  /* there is no way but through such a host bridge */
    P2P_PATH_COUNT,
};

enum p2p_path p2p_path_find(struct topology *topology, const struct pci_address *a,
                            const struct pci_address *b);

#endif
