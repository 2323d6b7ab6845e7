#include "storage/disk.h"

#include "base/arith.h"
#include "base/sysfs.h"
#include "topology/kernel.h"

#include <dirent.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEXT_SIZE 64

static bool attribute_read(const char *disk, const char *name, char text[TEXT_SIZE])
{
    return sysfs_read(text, TEXT_SIZE, "%s/sys/block/%s/%s", kernel_root(), disk, name);
}

static bool attribute_is(const char *disk, const char *name, const char *value)
{
    char text[TEXT_SIZE];

    return attribute_read(disk, name, text) && !strcmp(text, value);
}

static bool attribute_exists(const char *disk, const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/sys/block/%s/%s", kernel_root(), disk, name);
    return !access(path, F_OK);
}

/* The hidden ones are the single paths of a multipath disk. */
static int entry_is_disk(const struct dirent *entry)
{
    static const char *const others[] = {".", "loop", "ram", "zram", "sr", "fd"};

    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (!strncmp(entry->d_name, others[i], strlen(others[i])))
            return false;
    }
    return !attribute_is(entry->d_name, "size", "0") && !attribute_is(entry->d_name, "hidden", "1");
}

/* An NVMe disk's device is its controller or, with multipath, the subsystem that holds several. */
static enum disk_kind nvme_kind(const char *name)
{
    char text[TEXT_SIZE], pattern[PATH_MAX];
    glob_t found;

    if (attribute_read(name, "device/transport", text))
        return strcmp(text, "pcie") ? DISK_FABRIC_NVME : DISK_PCIE_NVME;
    snprintf(pattern, sizeof pattern, "%s/sys/block/%s/device/nvme*/transport", kernel_root(),
             name);

    bool fabric = !glob(pattern, 0, NULL, &found) &&
                  sysfs_read(text, sizeof text, "%s", found.gl_pathv[0]) &&
                  strcmp(text, "pcie") != 0;

    globfree(&found);
    return fabric ? DISK_FABRIC_NVME : DISK_MULTIPATH;
}

static struct disk disk_describe(const char *name)
{
    struct disk disk = {.kind = DISK_OTHER};
    char address[TEXT_SIZE];

    snprintf(disk.name, sizeof disk.name, "%.31s", name);
    if (attribute_exists(name, "dm"))
        disk.kind = DISK_DEVICE_MAPPER;
    else if (attribute_exists(name, "md"))
        disk.kind = DISK_RAID;
    else if (!strncmp(name, "nvme", strlen("nvme")))
        disk.kind = nvme_kind(name);
    if (disk.kind == DISK_PCIE_NVME && attribute_read(name, "device/address", address))
        disk.pci = pci_address_parse(address);
    return disk;
}

/* vfat is the firmware's partition, which nobody loads from. */
static bool filesystem_is_odd(const char *type)
{
    return strcmp(type, "ext4") != 0 && strcmp(type, "xfs") != 0 && strcmp(type, "vfat") != 0;
}

/* By the source's name, since btrfs has device numbers of its own. A partition is a folder. */
static void disks_note_filesystems(struct disk *disks, size_t count)
{
    char path[PATH_MAX], source[ANYDMA_NAME_SIZE], type[sizeof disks->odd_filesystem], *line = NULL;
    size_t capacity = 0;

    snprintf(path, sizeof path, "%s/proc/mounts", kernel_root());

    FILE *mounts = fopen(path, "re");

    if (!mounts)
        return;
    while (getline(&line, &capacity, mounts) > 0) {
        if (sscanf(line, "/dev/%31s %*s %15s", source, type) != 2 || !filesystem_is_odd(type))
            continue;
        for (size_t i = 0; i < count; i++) {
            if (!strcmp(source, disks[i].name) || attribute_exists(disks[i].name, source))
                memcpy(disks[i].odd_filesystem, type, sizeof type);
        }
    }
    free(line);
    fclose(mounts);
}

size_t disks_list(struct disk **disks)
{
    struct dirent **entries = NULL;
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/sys/block", kernel_root());

    int found = scandir(path, &entries, entry_is_disk, versionsort);
    size_t count = 0;

    *disks = found > 0 ? calloc((size_t)found, sizeof **disks) : NULL;
    for (int i = 0; i < found; i++) {
        if (*disks)
            (*disks)[count++] = disk_describe(entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    disks_note_filesystems(*disks, count);
    return count;
}
