/* What stands between this machine's devices and their fastest routes, and how to remove it. */
#include "base/arith.h"
#include "topology/kernel.h"
#include "topology/pci_sysfs.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define TOPIC "pcie"
#define MB_PER_SECOND 1e6
#define IOMMU_REMEDY "boot with iommu=pt, if you trust the machine's devices"

struct survey {
    const struct pci_tree *tree;
    const struct topology_device *devices;
    size_t count;
    const struct finding_sink *sink;
};

/* One card, which several runtimes may list. */
struct card {
    const struct pci_node *node;
    const char *name;      /* in the first of them */
    uint64_t memory_bytes; /* the most that any of them reports */
    char address[ANYDMA_NAME_SIZE];
};

/* False unless `node` is one of our discrete devices. */
static bool card_of_node(const struct survey *survey, const struct pci_node *node,
                         struct card *card)
{
    *card = (struct card){.node = node};
    for (size_t i = 0; i < survey->count; i++) {
        const struct topology_device *device = &survey->devices[i];

        if (!device->discrete || !pci_node_is(node, device))
            continue;
        card->name = card->name ? card->name : device->name;
        card->memory_bytes = max_u64(card->memory_bytes, device->memory_bytes);
    }
    pci_address_format(&node->pci, card->address);
    return card->name;
}

static void card_report_bar(const struct survey *survey, const struct card *card)
{
    uint64_t bar = pci_sysfs_largest_bar(card->node);

    if (!bar || bar >= card->memory_bytes)
        return;
    finding_report(survey->sink, TOPIC, card->address,
                   "turn on Above 4G Decoding and Resizable BAR in the firmware; on an FPGA card, "
                   "enable p2p with its management tool",
                   "%s has a small BAR: the CPU and other devices can reach %" PRIu64
                   " MiB of its %" PRIu64 " MiB",
                   card->name, bar / MIB, card->memory_bytes / MIB);
}

/* The card's own link is the lowest that has a rate: any below it are on its chip. */
static void card_report_link(const struct survey *survey, const struct card *card)
{
    const struct pci_node *own = card->node, *slowest = pci_node_bottleneck(own);
    char address[ANYDMA_NAME_SIZE];

    if (!slowest)
        return;
    while (own != slowest && own->link_rate <= 0)
        own = pci_node_parent(own);

    const struct pci_node *port = pci_node_parent(own);
    unsigned in_use = pci_sysfs_lanes_in_use(own), lanes = own->best.lanes;

    pci_address_format(&slowest->pci, address);
    if (slowest->link_rate < pci_link_rate(own->best))
        finding_report(survey->sink, TOPIC, card->address, "move the card to a faster slot",
                       "%s could move %.0f MB/s, but the link above %s carries %.0f MB/s",
                       card->name, pci_link_rate(own->best) / MB_PER_SECOND, address,
                       slowest->link_rate / MB_PER_SECOND);
    if (port && port->best.lanes)
        lanes = (unsigned)min_u64(lanes, port->best.lanes);
    if (in_use && in_use < lanes)
        finding_report(survey->sink, TOPIC, card->address,
                       "if that lasts while it is busy, reseat the card or try another slot",
                       "%s is using %u of its link's %u lanes", card->name, in_use, lanes);
}

static void card_report_iommu(const struct survey *survey, const struct card *card)
{
    enum iommu_mode mode = pci_sysfs_iommu(card->node);

    if (mode == IOMMU_TRANSLATING)
        finding_report(survey->sink, TOPIC, card->address, IOMMU_REMEDY,
                       "the IOMMU translates the DMA of %s, which slows pinning and makes some "
                       "drivers refuse p2p",
                       card->name);
    else if (mode == IOMMU_PASSTHROUGH)
        finding_report(survey->sink, TOPIC, card->address, NULL,
                       "the IOMMU passes the DMA of %s through", card->name);
}

/* The ends that a p2p copy could have in a subtree. */
struct ends {
    unsigned cards; /* our devices */
    unsigned all;   /* those, and the disks and NICs */
};

static struct ends subtree_ends(const struct survey *survey, const struct pci_node *top)
{
    struct ends ends = {0};
    struct card card;

    for (const struct pci_node *node = top, *end = pci_tree_skip(survey->tree, top); node < end;
         node++) {
        bool ours = card_of_node(survey, node, &card);

        ends.cards += ours;
        ends.all += ours || pci_node_class(node);
    }
    return ends;
}

/* Whether a copy to or from one of our devices could cross the switch by this port. */
static bool port_carries_p2p(const struct survey *survey, const struct pci_node *port)
{
    const struct pci_node *top = port;
    struct ends below = subtree_ends(survey, port);

    for (const struct pci_node *node = port; node; node = pci_node_parent(node))
        top = node->role == PCI_SWITCH ? node : top;

    struct ends whole = subtree_ends(survey, top);

    return below.all && whole.all > below.all && whole.cards;
}

/* Returns whether it could tell. */
static bool port_report_acs(const struct survey *survey, const struct pci_node *port)
{
    enum acs_state state = pci_sysfs_acs(port);
    char address[ANYDMA_NAME_SIZE], remedy[160];

    if (state == ACS_REDIRECTS) {
        pci_address_format(&port->pci, address);
        snprintf(remedy, sizeof remedy,
                 "boot with pci=disable_acs_redir=%s, unless virtual machines share the switch",
                 address);
        finding_report(survey->sink, TOPIC, address, remedy,
                       "ACS on this switch port sends p2p traffic the long way, through the CPU");
    }
    return state != ACS_UNREADABLE;
}

static void survey_report_acs(const struct survey *survey)
{
    unsigned unread = 0;

    for (size_t i = 0; i < survey->tree->count; i++) {
        const struct pci_node *node = &survey->tree->nodes[i];

        if (node->role == PCI_SWITCH_PORT && node->in_sysfs && port_carries_p2p(survey, node))
            unread += !port_report_acs(survey, node);
    }
    if (unread)
        finding_report(
            survey->sink, TOPIC, "acs", "run `anydma info` as root",
            "only root can see whether ACS redirects p2p traffic at %u of the switch ports",
            unread);
}

static void survey_report_machine(const struct survey *survey)
{
    const struct pci_tree *tree = survey->tree;
    unsigned bridges = 0, switches = 0;
    char address[ANYDMA_NAME_SIZE];

    for (size_t i = 0; i < tree->count; i++) {
        bridges += tree->nodes[i].role == PCI_HOST_BRIDGE;
        switches += tree->nodes[i].role == PCI_SWITCH;
    }
    finding_report(survey->sink, TOPIC, "topology", NULL,
                   "NUMA nodes: %u, host bridges: %u, switches: %u", tree->numa_count, bridges,
                   switches);
    for (size_t i = 0; i < survey->count; i++) {
        const struct topology_device *device = &survey->devices[i];

        pci_address_format(&device->pci, address);
        if (device->pci.known && !pci_tree_find(tree, &device->pci))
            finding_report(survey->sink, TOPIC, address, NULL,
                           "%s is not in the PCIe tree that this process sees, so its link and "
                           "NUMA node are unknown",
                           device->name);
    }
}

/* Such as "Intel VT-d (dmar0 and 3 more)". False if there is none. */
static bool iommu_name(char *name, size_t size)
{
    static const struct {
        const char *prefix, *name;
    } makes[] = {{"dmar", "Intel VT-d"}, {"ivhd", "AMD-Vi"}, {"smmu", "Arm SMMU"}, {"", "present"}};
    char pattern[PATH_MAX], more[32] = "";
    size_t make = 0;
    glob_t units;

    snprintf(pattern, sizeof pattern, "%s/sys/class/iommu/*", kernel_root());
    if (glob(pattern, 0, NULL, &units))
        return false;

    const char *first = basename(units.gl_pathv[0]);

    while (strncmp(first, makes[make].prefix, strlen(makes[make].prefix)) != 0)
        make++;
    if (units.gl_pathc > 1)
        snprintf(more, sizeof more, " and %zu more", units.gl_pathc - 1);
    snprintf(name, size, "%s (%.40s%s)", makes[make].name, first, more);
    globfree(&units);
    return true;
}

static void survey_report_iommu(const struct survey *survey)
{
    unsigned drives = 0;
    char name[128];

    if (!iommu_name(name, sizeof name))
        return;
    for (size_t i = 0; i < survey->tree->count; i++) {
        const struct pci_node *node = &survey->tree->nodes[i];

        drives += node->class_id == PCI_CLASS_NVME && pci_sysfs_iommu(node) == IOMMU_TRANSLATING;
    }
    if (drives)
        finding_report(
            survey->sink, TOPIC, "iommu", IOMMU_REMEDY,
            "%s translates the DMA of %u NVMe drive%s, which can lead p2p transfers astray", name,
            drives, drives == 1 ? "" : "s");
    else
        finding_report(survey->sink, TOPIC, "iommu", NULL, "%s", name);
}

void topology_survey(struct topology *topology, const struct topology_device *devices, size_t count,
                     const struct finding_sink *sink)
{
    struct fault fault;
    struct survey survey = {topology_tree(topology, &fault), devices, count, sink};
    struct card card;

    if (!survey.tree) {
        finding_report(sink, TOPIC, "topology",
                       fault.code == -ENODEV ? "install hwloc 2.1 or later (Debian: libhwloc15)"
                                             : "check that /sys is mounted, and HWLOC_* if set",
                       "link speeds, distances and NUMA nodes are unknown: %s", fault.text);
        return;
    }
    survey_report_machine(&survey);
    survey_report_iommu(&survey);
    for (size_t i = 0; i < survey.tree->count; i++) {
        if (!card_of_node(&survey, &survey.tree->nodes[i], &card))
            continue;
        card_report_bar(&survey, &card);
        card_report_link(&survey, &card);
        card_report_iommu(&survey, &card);
    }
    survey_report_acs(&survey);
}
