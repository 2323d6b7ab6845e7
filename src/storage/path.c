#include "storage/path.h"

#include "base/arith.h"
#include "base/descriptor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* O_NONBLOCK, since opening a FIFO would wait for its other end. Such a thing is refused later. */
#define OPEN_FLAGS (O_CLOEXEC | O_NOCTTY | O_NONBLOCK)
#define DRAFT_ATTEMPTS 16
/* A message has room for this much of a path, whose end says the most. */
#define SHOWN_LENGTH 200

static int path_fault(struct fault *fault, int error, const char *verb, const char *path)
{
    size_t length = strlen(path), cut = length > SHOWN_LENGTH ? length - SHOWN_LENGTH : 0;

    while (((unsigned char)path[cut] & 0xc0) == 0x80)
        cut++;
    return fault_errno(fault, error, "cannot %s %s%s", verb, cut ? "..." : "", path + cut);
}

/* With its last slash. */
static size_t folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? (size_t)(slash - path) + 1 : 0;
}

bool paths_share_folder(const char *a, const char *b)
{
    return folder_length(a) == folder_length(b) && !memcmp(a, b, folder_length(a));
}

static int open_again_if_interrupted(const char *path, int flags, mode_t mode)
{
    int fd;

    while ((fd = open(path, flags | OPEN_FLAGS, mode)) < 0 && errno == EINTR)
        continue;
    return fd;
}

static void folder_spell(char folder[PATH_MAX], const char *path)
{
    snprintf(folder, PATH_MAX, "%.*s.", (int)folder_length(path), path);
}

int path_find_entry(const char *path, struct path_entry *entry, struct fault *fault)
{
    char folder[PATH_MAX];
    struct stat status;

    folder_spell(folder, path);
    if (stat(folder, &status))
        return path_fault(fault, errno, "find the folder of", path);
    *entry = (struct path_entry){status.st_dev, status.st_ino, path + folder_length(path)};
    return 0;
}

int path_entry_order(const void *left, const void *right)
{
    const struct path_entry *a = left, *b = right;

    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    if (a->folder != b->folder)
        return a->folder < b->folder ? -1 : 1;
    return strcmp(a->name, b->name);
}

static int folder_open(const char *path)
{
    char folder[PATH_MAX];

    folder_spell(folder, path);
    return open_again_if_interrupted(folder, O_RDONLY | O_DIRECTORY, 0);
}

/* An errno. Some filesystems have no such call, and keep their names by other means. */
static int folder_flush(int fd)
{
    return TEMP_FAILURE_RETRY(fsync(fd)) && errno != EINVAL ? errno : 0;
}

int path_flush_folder(const char *path, int inside, struct fault *fault)
{
    int fd = folder_open(path), error = fd < 0 ? errno : folder_flush(fd);

    if (fd >= 0)
        close(fd);
    /* The folder may not be readable, or no descriptor free; its whole filesystem does as well. */
    else if (inside >= 0)
        error = TEMP_FAILURE_RETRY(syncfs(inside)) ? errno : 0;
    return error ? path_fault(fault, error, "flush the folder of", path) : 0;
}

/* The parent is opened first: a retry that found the folder there would not flush it. */
static int folder_make(const char *folder, bool durable, struct fault *fault)
{
    int parent = durable ? folder_open(folder) : -1, error = 0;

    if (durable && parent < 0)
        return path_fault(fault, errno, "flush the folder of", folder);
    if (mkdir(folder, 0777) && errno != EEXIST)
        error = errno;
    else if (durable)
        error = folder_flush(parent);
    if (durable)
        close(parent);
    return error ? path_fault(fault, error, "make the folder", folder) : 0;
}

static int folders_make(const char *path, bool durable, struct fault *fault)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof folder, "%s", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (access(folder, F_OK) && folder_make(folder, durable, fault))
            return fault->code;
    }
    return 0;
}

/* A disk's p2p write is checked by reading it back, so reading is asked for where it is allowed. */
static int file_create(const char *path, int flags, mode_t mode)
{
    int fd = open_again_if_interrupted(path, O_RDWR | O_CREAT | flags, mode);

    return fd < 0 && errno == EACCES
               ? open_again_if_interrupted(path, O_WRONLY | O_CREAT | flags, mode)
               : fd;
}

/* `name` is what the user knows it as. */
static int path_create(const char *path, const char *name, int flags, mode_t mode, bool durable,
                       struct fault *fault)
{
    int fd = file_create(path, flags, mode);

    if (fd < 0 && errno == ENOENT) {
        if (folders_make(path, durable, fault))
            return fault->code;
        fd = file_create(path, flags, mode);
    }
    return fd < 0 ? path_fault(fault, errno, "write", name) : fd;
}

int path_open_read(const char *path, struct fault *fault)
{
    int fd = open_again_if_interrupted(path, O_RDONLY, 0);

    return fd < 0 ? path_fault(fault, errno, "open", path) : fd;
}

int path_open_write(const char *path, bool durable, struct fault *fault)
{
    return path_create(path, path, 0, 0666, durable, fault);
}

static int draft_create(const char *path, mode_t mode, bool durable, char **draft,
                        struct fault *fault)
{
    if (asprintf(draft, "%.*s.anydma-%x-%" PRIx64, (int)folder_length(path), path,
                 (unsigned)gettid(), monotonic_ns()) < 0) {
        *draft = NULL;
        return fault_no_memory(fault);
    }

    int fd = path_create(*draft, path, O_EXCL, mode, durable, fault);

    if (fd < 0) {
        free(*draft);
        *draft = NULL;
    }
    return fd;
}

int path_open_draft(const char *path, bool durable, char **draft, int *mode, struct fault *fault)
{
    struct stat old;
    bool exists = !stat(path, &old);
    int fd = -EEXIST;

    if (!exists && errno != ENOENT)
        return path_fault(fault, errno, "write", path);
    if (!path[folder_length(path)] || (exists && !S_ISREG(old.st_mode)))
        return path_fault(fault, !exists || S_ISDIR(old.st_mode) ? EISDIR : EINVAL,
                          "replace what is not a regular file,", path);
    /* A private file's new contents are never open to others, not even as a draft. */
    for (unsigned i = 0; fd == -EEXIST && i < DRAFT_ATTEMPTS; i++)
        fd = draft_create(path, exists ? 0600 : 0666, durable, draft, fault);
    *mode = exists ? (int)(old.st_mode & ACCESSPERMS) : -1;
    return fd;
}

int path_confirm_writes(const char *path, int fd, struct fault *fault)
{
    int copy = descriptor_copy(fd);

    return (copy >= 0 ? close(copy) : fdatasync(fd)) && errno != EINVAL
               ? path_fault(fault, errno, "write", path)
               : 0;
}

int path_replace(const char *path, const char *draft, struct fault *fault)
{
    return rename(draft, path) ? path_fault(fault, errno, "replace", path) : 0;
}
