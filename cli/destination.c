#include "destination.h"

#include "draft.h"
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#define MAX_SYMLINKS 40
#define IN_PLACE_ADVICE "; --in-place writes into the file instead, but not atomically"

/*
 * Whether the files of a folder belong to the kernel, so that none can be put in their place. That
 * covers /dev/stdout, which leads to /proc/self/fd/1 and means the open file, not its name.
 */
static bool folder_is_the_kernels(const char *folder)
{
    struct statfs filesystem;

    return !statfs(folder, &filesystem) && filesystem_is_the_kernels(&filesystem);
}

static bool file_keeps_its_bytes(int fd)
{
    struct statfs filesystem;

    return fcntl(fd, F_GET_SEALS) >= 0 ||
           (!fstatfs(fd, &filesystem) && !filesystem_is_the_kernels(&filesystem));
}

/* Follows the symlinks at the end of `path`. NULL if they lead to a file of the kernel's. */
static char *target_find(const char *path)
{
    char *target = text_format("%s", path);

    for (int depth = 0; depth < MAX_SYMLINKS && target; depth++) {
        char link[PATH_MAX] = "", *folder = path_folder(target), *next = NULL;

        if (!folder_is_the_kernels(folder)) {
            if (readlink(target, link, sizeof(link) - 1) < 0) {
                free(folder);
                break;
            }
            next = link[0] == '/' ? text_format("%s", link) : text_format("%s/%s", folder, link);
        }
        free(folder);
        free(target);
        target = next;
    }
    return target;
}

static int read_back_fail(const char *path)
{
    return fail("cannot verify %s: what is written to it cannot be read back", path);
}

static int destination_open_itself(struct destination *destination, const char *path,
                                   unsigned flags)
{
    mode_t mode = destination->old.st_mode;
    bool seekable = S_ISREG(mode) || S_ISBLK(mode);
    bool read_back = flags & DESTINATION_READ_BACK;
    bool reads = read_back || (flags & DESTINATION_P2P && seekable);
    int status;

    /* Before opening too, which for a FIFO would disturb its other end. */
    if (read_back && !seekable)
        return read_back_fail(path);
    destination->appends = S_ISREG(mode) && flags & DESTINATION_APPEND;
    /* O_EXCL refuses a block device that is mounted or otherwise in use. */
    status = file_open(&destination->file, path,
                       (reads ? O_RDWR : O_WRONLY) | (S_ISBLK(mode) ? O_EXCL : 0) |
                           (destination->appends ? O_APPEND : 0));
    if (!status && S_ISREG(mode))
        destination->file.stream =
            destination->appends || !file_keeps_its_bytes(destination->file.fd);
    if (!status && read_back && destination->file.stream)
        return read_back_fail(path);
    return status;
}

static int destination_open_draft(struct destination *destination, const char *path, mode_t mode)
{
    char *folder = path_folder(destination->target);
    int fd = -1, status;

    destination->folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (destination->folder >= 0)
        fd = draft_create(destination->folder, mode);
    if (fd >= 0)
        status = file_adopt(&destination->file, path, fd);
    else if (destination->replaces)
        status = fail("cannot replace %s, as no file can be created in %s: %m" IN_PLACE_ADVICE,
                      path, folder);
    else
        status = fail("cannot create %s: %m", path);
    free(folder);
    if (status)
        return status;

    /*
     * The kernel has applied the umask or the default ACL. Until the commit the mode is ours, so
     * that the library can open the file again for O_DIRECT even if it is to be read-only.
     */
    destination->mode = destination->file.status.st_mode & 0777;
    destination->file.stream = false;
    fchmod(fd, 0600);
    return 0;
}

static int destination_create(struct destination *destination, const char *path,
                              const struct file *source)
{
    struct stat link;

    if (!lstat(path, &link))
        return fail("not writing through dangling symlink %s", path);
    if (!*path_name(path))
        return fail("cannot create %s: there is no such folder", path);
    destination->target = text_format("%s", path);
    return destination_open_draft(destination, path, source ? source->status.st_mode & 0777 : 0666);
}

static bool path_is_mount_point(const char *path)
{
    struct statx status;

    return !statx(AT_FDCWD, path, 0, 0, &status) && status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

int destination_open(struct destination *destination, const char *path, const struct file *source,
                     unsigned flags)
{
    *destination = DESTINATION_CLOSED;
    if (stat(path, &destination->old)) {
        if (errno != ENOENT)
            return fail("cannot create %s: %m", path);
        return destination_create(destination, path, source);
    }
    if (S_ISDIR(destination->old.st_mode))
        return fail("cannot overwrite the folder %s with a file", path);
    if (source && file_same(&source->status, &destination->old))
        return fail("%s and %s are the same file", source->path, path);
    if (S_ISREG(destination->old.st_mode) && !(flags & DESTINATION_IN_PLACE))
        destination->target = target_find(path);
    if (!destination->target)
        return destination_open_itself(destination, path, flags);

    /* A rename asks only the folder, and would replace a write-protected file. */
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS))
        return fail("cannot open %s for writing: %m", path);
    if (path_is_mount_point(path))
        return fail("cannot replace %s, as it is a mount point" IN_PLACE_ADVICE, path);
    destination->replaces = true;
    return destination_open_draft(destination, path, 0600);
}

int destination_connect(struct destination *destination, anydma_t *dma,
                        const struct arguments *arguments)
{
    const char *const *operands = arguments->operands.items;

    *destination = DESTINATION_CLOSED;
    if (!strcmp(operands[0], operands[1]))
        return fail("%s and %s are the same export", operands[0], operands[1]);
    return file_connect(&destination->file, dma, arguments, 1);
}

int destination_reserve(struct destination *destination, uint64_t size)
{
    const struct file *file = &destination->file;

    if ((S_ISBLK(file->status.st_mode) || file->remote.region) && size > file->size)
        return fail("%s is too small: it holds %" PRIu64 " bytes, and %" PRIu64 " are needed",
                    file->path, file->size, size);
    if (!S_ISREG(file->status.st_mode) || file->stream || !size)
        return 0;
    /* Filesystems run direct writes that extend a file one at a time. */
    if (fallocate(file->fd, 0, 0, (off_t)size) &&
        (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
        return fail("cannot make room for %" PRIu64 " bytes in %s: %m", size, file->path);
    return 0;
}

int destination_sync(struct destination *destination)
{
    const struct file *file = &destination->file;

    if ((!file->stream || destination->appends) && !file->remote.region && fsync(file->fd))
        return fail("cannot flush %s to stable storage: %m", file->path);
    return 0;
}

/* Carries over the ACL, labels and the like, as far as allowed. Capabilities go with the bytes. */
static void attributes_copy(const char *path, int fd)
{
    char *names = or_exit(malloc(XATTR_LIST_MAX)), *value = or_exit(malloc(XATTR_SIZE_MAX));
    ssize_t length = listxattr(path, names, XATTR_LIST_MAX);

    fremovexattr(fd, "system.posix_acl_access"); /* inherited from the folder */
    for (char *name = names; name - names < length; name += strlen(name) + 1) {
        ssize_t size = getxattr(path, name, value, XATTR_SIZE_MAX);

        if (size >= 0 && strcmp(name, "security.capability") != 0)
            fsetxattr(fd, name, value, (size_t)size, 0);
    }
    free(value);
    free(names);
}

/* Best effort, as some filesystems have neither owners nor modes. */
static void destination_inherit(const struct destination *destination)
{
    const struct stat *old = &destination->old;
    mode_t mode = old->st_mode & 07777;
    int fd = destination->file.fd;

    attributes_copy(destination->target, fd);
    if (fchown(fd, (uid_t)-1, old->st_gid))
        mode &= ~(mode_t)S_ISGID;
    if (fchown(fd, old->st_uid, (gid_t)-1))
        mode &= ~(mode_t)S_ISUID;
    fchmod(fd, mode);
}

static int folder_sync(const struct destination *destination)
{
    int fd = openat(destination->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = 0;

    /* A folder that we may not read cannot be flushed by itself. */
    if (fd >= 0 ? fsync(fd) && errno != EINVAL : syncfs(destination->file.fd))
        status = fail("cannot flush the folder of %s: %m", destination->file.path);
    if (fd >= 0)
        close(fd);
    return status;
}

/* Network filesystems report failed writes when any descriptor of the file is closed. */
static int destination_flush(const struct destination *destination)
{
    int fd = dup(destination->file.fd);

    return fd < 0 || close(fd) ? fail("cannot write %s: %m", destination->file.path) : 0;
}

int destination_commit(struct destination *destination, uint64_t size, bool durable)
{
    const struct file *file = &destination->file;
    bool sized = S_ISREG(file->status.st_mode) && !file->stream;
    int status;

    if (file->remote.region)
        return 0;
    if (sized && (uint64_t)file->status.st_size > size && ftruncate(file->fd, (off_t)size))
        return fail("cannot set the length of %s: %m", file->path);
    if (destination->replaces)
        destination_inherit(destination);
    else if (destination->folder >= 0)
        fchmod(file->fd, destination->mode);
    status = durable ? destination_sync(destination) : destination_flush(destination);
    if (status || destination->folder < 0)
        return status;
    if (draft_publish(file->fd, path_name(destination->target)))
        return destination->replaces ? fail("cannot replace %s: %m" IN_PLACE_ADVICE, file->path)
                                     : fail("cannot create %s: %m", file->path);
    return durable ? folder_sync(destination) : 0;
}

void destination_close(struct destination *destination)
{
    file_close(&destination->file);
    if (destination->folder >= 0) {
        draft_discard();
        close(destination->folder);
    }
    free(destination->target);
}
