#include "filesystem.h"

#include "file.h"
#include "machine.h"
#include "output.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

/* A line of mountinfo begins with the mount's id, and has the type after " - ". */
static void put_filesystem_type(json_t *entry, const char *path)
{
    struct statx status;
    char *line = NULL;
    size_t capacity = 0;
    FILE *mounts;

    put_text(entry, "filesystem", NULL);
    if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_MNT_ID, &status) ||
        !(status.stx_mask & STATX_MNT_ID) || S_ISBLK(status.stx_mode))
        return;
    mounts = fopen("/proc/self/mountinfo", "re");
    if (!mounts)
        return;
    while (getline(&line, &capacity, mounts) > 0) {
        char *type = strstr(line, " - ");

        if (type && strtoull(line, NULL, 10) == status.stx_mnt_id) {
            type += strlen(" - ");
            put_text(entry, "filesystem", strsep(&type, " "));
        }
    }
    free(line);
    fclose(mounts);
}

/* Any file of a folder in which we cannot make one. */
static int folder_open_any_file(const char *path)
{
    DIR *folder = opendir(path);
    int fd = -1;

    if (!folder)
        return -1;
    for (struct dirent *entry; fd < 0 && (entry = readdir(folder));) {
        if (entry->d_type == DT_REG)
            fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    }
    closedir(folder);
    return fd;
}

static int sample_open(const char *path)
{
    struct stat status;
    int fd, error;

    if (stat(path, &status))
        return -1;
    if (!S_ISDIR(status.st_mode))
        return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    fd = scratch_open(path);
    error = errno;
    if (fd < 0)
        fd = folder_open_any_file(path);
    errno = error;
    return fd;
}

static char *abilities_report(const anydma_region_info_t *info, json_t *entry)
{
    bool direct = info->traits & ANYDMA_TRAIT_DIRECT_IO;

    put_flag(entry, "direct_io", direct);
    put_position(entry, info->pci_address, info->numa_node);
    if (!direct) {
        put_text(
            entry, "remedy",
            "for direct routes, keep the files on a disk, with a filesystem such as ext4 or XFS");
        return text_format("no direct I/O, so copies go through the page cache");
    }
    put_count(entry, "alignment", info->alignment);
    return text_format("direct I/O at multiples of %" PRIu32 " bytes%s%s", info->alignment,
                       *info->pci_address ? ", on the disk at " : "", info->pci_address);
}

json_t *filesystem_report(anydma_t *dma, const char *path)
{
    static const char *const unknown[] = {"direct_io", "alignment", "pci_address", "numa_node",
                                          "remedy"};
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_region_t *region = NULL;
    json_t *entry = json_object();
    char *text;
    int fd;

    put_text(entry, "path", path);
    put_filesystem_type(entry, path);
    for (size_t i = 0; i < sizeof(unknown) / sizeof(unknown[0]); i++)
        put_text(entry, unknown[i], NULL);
    fd = sample_open(path);
    if (fd < 0)
        text = text_format("unknown, as no file could be opened there: %m");
    else if (anydma_region_from_fd(dma, fd, NULL, &region) || anydma_region_info(region, &info))
        text = text_format("unknown: %s", anydma_last_error());
    else
        text = abilities_report(&info, entry);
    put_text(entry, "text", text);
    free(text);
    anydma_region_release(region);
    if (fd >= 0)
        close(fd);
    return entry;
}

void filesystem_print(const json_t *entry)
{
    const char *type = get_text(entry, "filesystem");

    print_line(stdout, "  %-13s %s%s%s", get_text(entry, "path"), type, *type ? ": " : "",
               get_text(entry, "text"));
}
