#include "topology/pci_tree.h"

#include "base/arith.h"
#include "topology/pci_sysfs.h"

bool pci_address_equal(const struct pci_address *a, const struct pci_address *b)
{
    return a->known && b->known && a->domain == b->domain && a->bus == b->bus &&
           a->device == b->device && a->function == b->function;
}

bool pci_node_is(const struct pci_node *node, const struct topology_device *device)
{
    return pci_address_equal(&node->pci, &device->pci);
}

const struct pci_node *pci_tree_find(const struct pci_tree *tree, const struct pci_address *pci)
{
    for (size_t i = 0; i < tree->count; i++) {
        if (pci_address_equal(&tree->nodes[i].pci, pci))
            return &tree->nodes[i];
    }
    return NULL;
}

const struct pci_node *pci_tree_skip(const struct pci_tree *tree, const struct pci_node *node)
{
    const struct pci_node *next = node + 1;

    while (next < tree->nodes + tree->count && next->depth > node->depth)
        next++;
    return next;
}

const struct pci_node *pci_node_parent(const struct pci_node *node)
{
    const struct pci_node *parent = node;

    if (!node->depth)
        return NULL;
    while (parent->depth >= node->depth)
        parent--;
    return parent;
}

const struct pci_node *pci_node_bottleneck(const struct pci_node *node)
{
    const struct pci_node *slowest = NULL;

    for (; node; node = pci_node_parent(node)) {
        if (node->link_rate > 0 && (!slowest || node->link_rate < slowest->link_rate))
            slowest = node;
    }
    return slowest;
}

const char *pci_node_class(const struct pci_node *node)
{
    static const struct {
        uint16_t id, mask;
        const char *name;
    } classes[] = {
        {PCI_CLASS_NVME, 0xffff, "NVMe drive"},
        {0x0100, 0xff00, "disk controller"},
        {0x0200, 0xff00, "NIC"},
        {0x0c06, 0xffff, "NIC"},
        {0x0300, 0xff00, "GPU"},
        {0x0b40, 0xffff, "accelerator"},
        {0x1200, 0xff00, "accelerator"},
    };

    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        if ((node->class_id & classes[i].mask) == classes[i].id)
            return classes[i].name;
    }
    return NULL;
}

double pci_link_rate(struct pci_link link)
{
    double coding = link.gigatransfers <= 5    ? 8.0 / 10
                    : link.gigatransfers <= 32 ? 128.0 / 130
                                               : 242.0 / 256;

    return link.gigatransfers * 1e9 * coding * link.lanes / 8;
}

/* The port type is in a part of the configuration space that only root reads; the shape tells. */
static enum pci_role bridge_role(const struct pci_tree *tree, const struct pci_node *bridge,
                                 const struct pci_node *parent)
{
    if (parent->role == PCI_HOST_BRIDGE)
        return PCI_ROOT_PORT;
    if (parent->role == PCI_SWITCH)
        return PCI_SWITCH_PORT;
    for (const struct pci_node *at = bridge + 1, *end = pci_tree_skip(tree, bridge); at < end;
         at++) {
        if (at->role == PCI_BRIDGE && parent->role != PCI_BRIDGE)
            return PCI_SWITCH;
    }
    return PCI_BRIDGE;
}

/*
 * Some GPUs sit behind a switch on their own chip, whose inner links claim the slowest speed there
 * is. The link that counts is the one above that switch.
 */
static bool link_is_on_chip(const struct pci_node *node, const struct pci_node *port)
{
    return port->role == PCI_SWITCH_PORT && port->vendor_id == node->vendor_id &&
           node->best.gigatransfers < 5 && node->best.lanes == 1;
}

/* An idle device trains its link down, so the rate is the best that both ends can do. */
static double link_best_rate(const struct pci_node *node, const struct pci_node *port)
{
    struct pci_link link = node->best;

    if (node->role == PCI_ROOT_PORT || node->role == PCI_SWITCH_PORT || link_is_on_chip(node, port))
        return 0;
    if (!link.lanes)
        return node->link_rate;
    if (port->best.lanes && port->role != PCI_SWITCH) {
        link.lanes = (unsigned)min_u64(link.lanes, port->best.lanes);
        if (port->best.gigatransfers < link.gigatransfers)
            link.gigatransfers = port->best.gigatransfers;
    }
    return pci_link_rate(link);
}

void pci_tree_complete(struct pci_tree *tree)
{
    for (size_t i = 0; i < tree->count; i++) {
        struct pci_node *node = &tree->nodes[i];
        const struct pci_node *parent = pci_node_parent(node);

        if (!parent)
            continue;
        if (node->role == PCI_BRIDGE)
            node->role = bridge_role(tree, node, parent);
        node->in_sysfs = pci_sysfs_has(node);
        node->best = pci_sysfs_best_link(node);
        node->link_rate = link_best_rate(node, parent);
        /* hwloc gives the nodes next to the device's CPUs, of which there may be several. */
        if (node->numa_node < 0)
            node->numa_node = pci_sysfs_numa_node(node);
    }
}
