#include "topology/p2p_path.h"

#include "base/arith.h"
#include "topology/kernel.h"
#include "topology/pci_sysfs.h"

#define VENDOR_INTEL 0x8086

/* The kernel's list as of Linux 6.12. Later ones have more, so absence proves nothing. */
static const struct trusted_bridge {
    uint16_t device_id;
    bool between_bridges; /* traffic may also leave it for another */
} trusted_bridges[] = {
    {0x3c00, false}, {0x3c01, false}, {0x2f00, false}, {0x2f01, false}, {0x2030, true},
    {0x2031, true},  {0x2032, true},  {0x2033, true},  {0x2020, true},  {0x09a2, true},
};

static const struct pci_node *host_bridge_of(const struct pci_node *node)
{
    while (node->depth)
        node = pci_node_parent(node);
    return node;
}

/* A host bridge is known by the first function on its bus, which follows it in the tree. */
static bool host_bridge_is_trusted(const struct pci_node *bridge, bool between_bridges)
{
    const struct pci_node *first = bridge + 1;

    if (first->vendor_id != VENDOR_INTEL ||
        (first->role != PCI_ROOT_PORT && (first->pci.device || first->pci.function)))
        return false;
    for (size_t i = 0; i < COUNT_OF(trusted_bridges); i++) {
        if (trusted_bridges[i].device_id == first->device_id)
            return trusted_bridges[i].between_bridges || !between_bridges;
    }
    return false;
}

/* The lowest bridge above both that is not a host bridge, or NULL. */
static const struct pci_node *shared_bridge(const struct pci_node *a, const struct pci_node *b)
{
    while (a != b && (a->depth || b->depth)) {
        if (a->depth > b->depth)
            a = pci_node_parent(a);
        else
            b = pci_node_parent(b);
    }
    return a->depth ? a : NULL;
}

static bool branch_redirects(const struct pci_node *node, const struct pci_node *top)
{
    for (; pci_sysfs_acs(node) != ACS_REDIRECTS; node = pci_node_parent(node)) {
        if (node == top)
            return false;
    }
    return true;
}

enum p2p_path p2p_path_find(struct topology *topology, const struct pci_address *a,
                            const struct pci_address *b)
{
    struct fault fault;
    const struct pci_tree *tree = topology_tree(topology, &fault);
    const struct pci_node *one = tree ? pci_tree_find(tree, a) : NULL;
    const struct pci_node *other = tree ? pci_tree_find(tree, b) : NULL;

    if (!one || !other)
        return P2P_PATH_UNKNOWN;
    if (one == other)
        return P2P_PATH_NONE;

    const struct pci_node *shared = shared_bridge(one, other);
    bool apart = host_bridge_of(one) != host_bridge_of(other);

    if (shared && !branch_redirects(one, shared) && !branch_redirects(other, shared))
        return P2P_PATH_SWITCH;
    if (kernel_trusts_cpu() || (host_bridge_is_trusted(host_bridge_of(one), apart) &&
                                host_bridge_is_trusted(host_bridge_of(other), apart)))
        return P2P_PATH_CPU;
    return shared ? P2P_PATH_REDIRECTED : P2P_PATH_UNTRUSTED;
}
