/* A snapshot of the PCI tree as plain data, so that hwloc is needed only while it is taken. */
#ifndef TOPOLOGY_PCI_TREE_H
#define TOPOLOGY_PCI_TREE_H

#include "topology/topology.h"

enum pci_role {
    PCI_HOST_BRIDGE,
    PCI_ROOT_PORT,
    PCI_SWITCH,      /* a switch's upstream port */
    PCI_SWITCH_PORT, /* one of its downstream ports */
    PCI_BRIDGE,      /* to conventional PCI, or with nothing behind it */
    PCI_DEVICE,
};

/* All zeros: unknown. */
struct pci_link {
    double gigatransfers;
    unsigned lanes;
};

struct pci_node {
    enum pci_role role;
    unsigned depth; /* 0 for a host bridge */
    struct pci_address pci;
    uint16_t class_id, vendor_id, device_id;
    int numa_node;        /* -1: unknown */
    char os_names[128];   /* its disks and network interfaces, separated by spaces */
    bool in_sysfs;        /* false if hwloc was given the description of another machine */
    struct pci_link best; /* what this end of its link can do */
    double link_rate;     /* bytes per second of the link to its parent; 0: none, or unknown */
};

/* Depth first, so a node's subtree is the run of deeper nodes that follows it. */
struct pci_tree {
    struct pci_node *nodes;
    size_t count;
    unsigned numa_count;
};

/* Fills in a zeroed tree from hwloc. A bridge below another is a PCI_BRIDGE so far. */
int pci_tree_scan(struct pci_tree *tree, struct fault *fault);

/* Adds what hwloc does not say: the roles of the bridges, and the links at their best. */
void pci_tree_complete(struct pci_tree *tree);

/* The topology's tree, taken on first use and constant from then on. NULL: see `fault`. */
const struct pci_tree *topology_tree(struct topology *topology, struct fault *fault);

const struct pci_node *pci_tree_find(const struct pci_tree *tree, const struct pci_address *pci);

/* The first node after the subtree of `node`. */
const struct pci_node *pci_tree_skip(const struct pci_tree *tree, const struct pci_node *node);

/* NULL for a host bridge. */
const struct pci_node *pci_node_parent(const struct pci_node *node);

/* Of `node` and those above it, the lowest with the slowest link. NULL if no rate is known. */
const struct pci_node *pci_node_bottleneck(const struct pci_node *node);

/* "GPU", "disk controller" ... for a device that moves bulk data, else NULL. */
const char *pci_node_class(const struct pci_node *node);

/* Whether `node` is `device`. */
bool pci_node_is(const struct pci_node *node, const struct topology_device *device);

/* Bytes per second in each direction, after line coding. */
double pci_link_rate(struct pci_link link);

#endif
