#include "topology/topology.h"

#include "base/arith.h"
#include "topology/pci_tree.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MAX_NUMA_NODES 1024
#define BITS_PER_WORD (sizeof(unsigned long) * CHAR_BIT)

struct topology {
    pthread_mutex_t lock; /* held for the one scan, which every caller has to wait for anyway */
    bool scanned;
    struct fault fault; /* of the scan */
    struct pci_tree tree;
};

struct topology *topology_create(void)
{
    struct topology *topology = calloc(1, sizeof *topology);

    if (topology)
        pthread_mutex_init(&topology->lock, NULL);
    return topology;
}

void topology_destroy(struct topology *topology)
{
    if (!topology)
        return;
    pthread_mutex_destroy(&topology->lock);
    free(topology->tree.nodes);
    free(topology);
}

const struct pci_tree *topology_tree(struct topology *topology, struct fault *fault)
{
    pthread_mutex_lock(&topology->lock);
    if (!topology->scanned) {
        topology->scanned = true;
        if (!pci_tree_scan(&topology->tree, &topology->fault))
            pci_tree_complete(&topology->tree);
    }
    pthread_mutex_unlock(&topology->lock);
    if (topology->tree.nodes)
        return &topology->tree;
    *fault = topology->fault;
    return NULL;
}

void topology_locate(struct topology *topology, struct position *position)
{
    struct fault fault;
    const struct pci_tree *tree = position->pci.known ? topology_tree(topology, &fault) : NULL;
    const struct pci_node *node = tree ? pci_tree_find(tree, &position->pci) : NULL;

    if (!node)
        return;

    const struct pci_node *slowest = pci_node_bottleneck(node);

    position->numa_known = node->numa_node >= 0;
    position->numa_node = node->numa_node;
    position->link_rate = slowest ? slowest->link_rate : 0;
    /* The outermost switch wins: traffic anywhere below it need not reach the root port. */
    for (; node; node = pci_node_parent(node)) {
        uint32_t id = (uint32_t)(node - tree->nodes) + 1;

        if (node->role == PCI_SWITCH)
            position->pci_switch = id;
        if (node->role == PCI_HOST_BRIDGE)
            position->host_bridge = id;
    }
}

void topology_prefer_node(struct topology *topology, void *pages, uint64_t length, int numa_node)
{
    unsigned long mask[MAX_NUMA_NODES / BITS_PER_WORD] = {0};

    (void)topology;
    if (numa_node < 0 || numa_node >= MAX_NUMA_NODES)
        return;
    mask[numa_node / BITS_PER_WORD] = 1UL << numa_node % BITS_PER_WORD;
    /* The kernel reads one bit fewer than it is told. */
    syscall(SYS_mbind, pages, length, (long)MPOL_PREFERRED, mask, MAX_NUMA_NODES + 1L, 0L);
}

static bool subtree_is_shown(const struct pci_tree *tree, const struct pci_node *top,
                             const struct topology_device *devices, size_t count)
{
    for (const struct pci_node *node = top, *end = pci_tree_skip(tree, top); node < end; node++) {
        if (pci_node_class(node) || node->os_names[0])
            return true;
        for (size_t i = 0; i < count; i++) {
            if (pci_node_is(node, &devices[i]))
                return true;
        }
    }
    return false;
}

static void names_append(char *names, size_t size, const char *name)
{
    size_t used = strlen(names);

    snprintf(names + used, size - used, "%s%s", used && name[0] ? " " : "", name);
}

static void node_visit(const struct pci_node *node, const struct topology_device *devices,
                       size_t count, void (*visit)(const anydma_pci_node_t *node, void *arg),
                       void *arg)
{
    static const struct {
        const char *kind, *label;
    } roles[] = {
        [PCI_HOST_BRIDGE] = {"host-bridge", "host bridge"},
        [PCI_ROOT_PORT] = {"root-port", "root port"},
        [PCI_SWITCH] = {"switch", "switch"},
        [PCI_SWITCH_PORT] = {"bridge", "switch port"},
        [PCI_BRIDGE] = {"bridge", "bridge"},
        [PCI_DEVICE] = {"device", "device"},
    };
    const char *what = pci_node_class(node) ? pci_node_class(node) : roles[node->role].label;
    char address[ANYDMA_NAME_SIZE], label[64], names[512] = "";

    pci_address_format(&node->pci, address);
    snprintf(label, sizeof label, "%s [%04x:%04x]", what, node->vendor_id, node->device_id);
    for (size_t i = 0; i < count; i++) {
        if (pci_node_is(node, &devices[i]))
            names_append(names, sizeof names, devices[i].name);
    }
    names_append(names, sizeof names, node->os_names);
    visit(&(anydma_pci_node_t){.struct_size = sizeof(anydma_pci_node_t),
                               .depth = node->depth,
                               .numa_node = node->numa_node,
                               .kind = roles[node->role].kind,
                               .pci_address = address,
                               .label = node->pci.known ? label : what,
                               .names = names,
                               .link_rate = (uint64_t)node->link_rate},
          arg);
}

int topology_walk(struct topology *topology, const struct topology_device *devices, size_t count,
                  void (*visit)(const anydma_pci_node_t *node, void *arg), void *arg,
                  struct fault *fault)
{
    const struct pci_tree *tree = topology_tree(topology, fault);

    if (!tree)
        return fault_prefix(fault, "the PCIe tree is unknown");
    for (size_t i = 0; i < tree->count; i++) {
        if (subtree_is_shown(tree, &tree->nodes[i], devices, count))
            node_visit(&tree->nodes[i], devices, count, visit, arg);
    }
    return 0;
}
