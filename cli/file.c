#include "file.h"

#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <unistd.h>

/* Others than the kernel's may count no blocks too. */
bool filesystem_is_the_kernels(const struct statfs *filesystem)
{
    return !filesystem->f_blocks && filesystem->f_type != TMPFS_MAGIC &&
           filesystem->f_type != RAMFS_MAGIC && filesystem->f_type != FUSE_SUPER_MAGIC;
}

static int file_inspect(struct file *file)
{
    struct statfs filesystem;
    off_t size;

    if (fstat(file->fd, &file->status))
        return fail("cannot inspect %s: %m", file->path);
    if (S_ISDIR(file->status.st_mode))
        return fail("%s is a folder, not a file", file->path);
    if (S_ISBLK(file->status.st_mode)) {
        size = lseek(file->fd, 0, SEEK_END);
        if (size < 0)
            return fail("cannot find the size of %s: %m", file->path);
        file->size = (uint64_t)size;
        return 0;
    }
    file->blockless =
        !file->status.st_blocks && !fstatfs(file->fd, &filesystem) && !filesystem.f_blocks;
    file->stream = !S_ISREG(file->status.st_mode) ||
                   (file->blockless && filesystem_is_the_kernels(&filesystem));
    file->size = file->stream ? 0 : (uint64_t)file->status.st_size;
    return 0;
}

int file_adopt(struct file *file, const char *path, int fd)
{
    int status;

    *file = (struct file){.path = path, .fd = fd};
    status = file_inspect(file);
    if (status)
        file_close(file);
    return status;
}

int file_open(struct file *file, const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC | O_NOCTTY);

    *file = FILE_CLOSED;
    if (fd < 0)
        return fail("cannot open %s for %s: %m", path,
                    (flags & O_ACCMODE) == O_RDONLY ? "reading" : "writing");
    return file_adopt(file, path, fd);
}

int file_connect(struct file *file, anydma_t *dma, const struct arguments *arguments, size_t index)
{
    int status;

    *file = (struct file){.path = arguments->operands.items[index], .fd = -1};
    file->status.st_mode = 0666; /* for a copy of it */
    status = remote_open(&file->remote, dma, arguments, index);
    file->size = file->remote.size;
    return status;
}

void file_close(struct file *file)
{
    remote_close(&file->remote);
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

int file_limit(struct file *file, uint64_t size)
{
    if (file->stream)
        return fail("--size cannot be met: %s is a stream, which is read to its end", file->path);
    if (size > file->size)
        return fail("--size asks for %" PRIu64 " bytes, but %s has only %" PRIu64, size, file->path,
                    file->size);
    file->size = size;
    return 0;
}

bool file_same(const struct stat *a, const struct stat *b)
{
    if (S_ISBLK(a->st_mode) && S_ISBLK(b->st_mode))
        return a->st_rdev == b->st_rdev;
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

int file_evict(int fd)
{
    /* A filesystem that cannot sync has no dirty pages to keep in the cache. */
    if (fdatasync(fd) && errno != EINVAL && errno != EROFS)
        return -1;
    errno = posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    return errno ? -1 : 0;
}

int scratch_open(const char *folder)
{
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    char *path;

    if (fd >= 0 || (errno != EOPNOTSUPP && errno != EISDIR))
        return fd;
    path = text_format("%s/.anydma-XXXXXX", folder);
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

char *path_folder(const char *path)
{
    int length = (int)(path_name(path) - path);

    return length ? text_format("%.*s", length > 1 ? length - 1 : 1, path) : text_format(".");
}
