/* What `anydma info` says of p2p storage. Disks in the same plight share a line. */
#include "storage/disk.h"

#include "base/arith.h"
#include "topology/kernel.h"
#include "topology/p2p_path.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TOPIC "storage"
#define NAMES_SHOWN 6

struct group {
    unsigned count;
    char names[NAMES_SHOWN * (ANYDMA_NAME_SIZE + 2) + 32];
    size_t shown; /* the length of the list, without "and 3 more" */
};

struct verdict {
    const char *text, *remedy;
};

static void group_add(struct group *group, const char *name)
{
    char *end = group->names + group->shown;
    size_t room = sizeof group->names - group->shown;

    if (++group->count > NAMES_SHOWN)
        snprintf(end, room, " and %u more", group->count - NAMES_SHOWN);
    else
        group->shown += (size_t)snprintf(end, room, "%s%.31s", group->shown ? ", " : "", name);
}

static void survey_kernel(const struct finding_sink *sink)
{
    static const struct verdict verdicts[] = {
        [P2PDMA_UNKNOWN] = {"p2p routes need CONFIG_PCI_P2PDMA; this kernel's options are not in "
                            "/boot or /lib/modules, so that is unchecked",
                            NULL},
        [P2PDMA_OFF] = {"built without CONFIG_PCI_P2PDMA, so no disk reaches p2pmem, and GPU "
                        "drivers move a shared buffer to system memory",
                        "for p2p routes, boot a kernel that has CONFIG_PCI_P2PDMA=y"},
        [P2PDMA_ON] = {"has CONFIG_PCI_P2PDMA", NULL},
    };
    struct kernel kernel = kernel_describe();

    if (kernel.maps_p2pmem)
        finding_report(sink, TOPIC, "kernel", verdicts[kernel.p2pdma].remedy, "%s",
                       verdicts[kernel.p2pdma].text);
    else
        finding_report(sink, TOPIC, "kernel",
                       "for p2p routes, boot Linux 6.2 or later with CONFIG_PCI_P2PDMA=y",
                       "Linux %u.%u is too old to let a program send direct I/O to p2pmem",
                       kernel.major, kernel.minor);
}

static void survey_kinds(const struct disk *disks, size_t count, const struct finding_sink *sink)
{
    static const struct verdict verdicts[] = {
        [DISK_PCIE_NVME] = {"PCIe NVMe, as p2p routes need", NULL},
        [DISK_MULTIPATH] = {"NVMe multipath is in between, and hides that the drive can do p2p",
                            "if each NVMe drive has one port, boot with nvme_core.multipath=N"},
        [DISK_FABRIC_NVME] =
            {"NVMe over a network, so there is no p2p route",
             "for p2p routes, copy the data from the network to a local NVMe drive"},
        [DISK_DEVICE_MAPPER] = {"the device mapper (LVM, dm-crypt) is in between, and passes no "
                                "p2p I/O",
                                "for p2p routes, keep the data on a plain partition of an NVMe "
                                "drive, outside LVM and dm-crypt"},
        [DISK_RAID] =
            {"software RAID is in between, and is not known to pass p2p I/O",
             "for p2p routes, spread the files over NVMe drives that are not in an array"},
        [DISK_OTHER] = {"not a PCIe NVMe drive, so there is no p2p route",
                        "for p2p routes, keep the data on a PCIe NVMe drive"},
    };
    struct group groups[COUNT_OF(verdicts)] = {0};

    for (size_t i = 0; i < count; i++)
        group_add(&groups[disks[i].kind], disks[i].name);
    for (size_t kind = 0; kind < COUNT_OF(groups); kind++) {
        if (groups[kind].count)
            finding_report(sink, TOPIC, "disks", verdicts[kind].remedy, "%s: %s",
                           groups[kind].names, verdicts[kind].text);
    }
    if (!count)
        finding_report(sink, TOPIC, "disks", NULL, "this process sees none in /sys/block");
}

static void survey_filesystems(const struct disk *disks, size_t count,
                               const struct finding_sink *sink)
{
    struct group group = {0};
    char name[2 * ANYDMA_NAME_SIZE];

    for (size_t i = 0; i < count; i++) {
        if (disks[i].kind != DISK_PCIE_NVME || !disks[i].odd_filesystem[0])
            continue;
        snprintf(name, sizeof name, "%s on %s", disks[i].odd_filesystem, disks[i].name);
        group_add(&group, name);
    }
    if (group.count)
        finding_report(
            sink, TOPIC, "filesystems", "for p2p routes, use ext4, XFS or the block device itself",
            "%s: not known to leave direct I/O to the disk alone, as p2p routes need", group.names);
}

static void survey_paths(struct topology *topology, const struct topology_device *device,
                         const struct disk *disks, size_t count, const struct finding_sink *sink)
{
    static const struct {
        const char *before, *after, *remedy;
    } verdicts[] = {
        [P2P_PATH_NONE] = {"is on the controller of", "", NULL},
        [P2P_PATH_SWITCH] = {"shares a switch with", "", NULL},
        [P2P_PATH_CPU] = {"has a path through the CPU to", "", NULL},
        [P2P_PATH_REDIRECTED] = {"is out of reach of",
                                 ": ACS turns their traffic to a host bridge that Linux is not "
                                 "known to trust with p2p",
                                 "turn off ACS redirection between it and the drives "
                                 "(pci=disable_acs_redir)"},
        [P2P_PATH_UNTRUSTED] =
            {"is out of reach of",
             ": Linux is not known to trust the host bridge between them with p2p",
             "put the drives below the same PCIe switch, or use an AMD Zen or "
             "Intel Xeon Scalable CPU"},
    };
    struct group groups[P2P_PATH_COUNT] = {0};

    for (size_t i = 0; i < count; i++) {
        if (disks[i].kind == DISK_PCIE_NVME)
            group_add(&groups[p2p_path_find(topology, &device->pci, &disks[i].pci)], disks[i].name);
    }
    for (size_t path = P2P_PATH_NONE; path < P2P_PATH_COUNT; path++) {
        if (groups[path].count)
            finding_report(sink, TOPIC, device->name, verdicts[path].remedy, "%s %s%s",
                           verdicts[path].before, groups[path].names, verdicts[path].after);
    }
}

/* Several runtimes may list one card. */
static bool device_is_new(const struct topology_device *devices, size_t index)
{
    for (size_t i = 0; i < index; i++) {
        if (devices[i].discrete && pci_address_equal(&devices[i].pci, &devices[index].pci))
            return false;
    }
    return true;
}

void disks_survey(struct topology *topology, const struct topology_device *devices, size_t count,
                  const struct finding_sink *sink)
{
    struct disk *disks;
    size_t disk_count = disks_list(&disks);

    survey_kernel(sink);
    survey_kinds(disks, disk_count, sink);
    survey_filesystems(disks, disk_count, sink);
    for (size_t i = 0; i < count; i++) {
        if (devices[i].discrete && device_is_new(devices, i))
            survey_paths(topology, &devices[i], disks, disk_count, sink);
    }
    free(disks);
}
