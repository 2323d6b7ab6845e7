#include "storage/file.h"

#include "base/arith.h"
#include "base/descriptor.h"
#include "base/pages.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define LINK_SIZE 32
#define DEFAULT_BLOCK 4096
/* Keeps our descriptors off 0 to 2, where a stray printf would write into the file. */
#define FIRST_FD 3

static const char no_descriptor[] = "there was no descriptor free to open it for O_DIRECT";
static const char no_file_entry[] = "the system had too many files open to open it for O_DIRECT";

int file_size(const struct file *file, uint64_t *size, struct fault *fault)
{
    struct stat status;

    *size = FILE_MAX_OFFSET;
    if (file->type == S_IFCHR)
        return 0;
    if (file->type == S_IFBLK ? ioctl(file->fd, BLKGETSIZE64, size) : fstat(file->fd, &status))
        return fault_errno(fault, errno, "cannot read the size of %s", file->label);
    if (file->type != S_IFBLK)
        *size = (uint64_t)status.st_size;
    return 0;
}

uint64_t file_next_data(const struct file *file, uint64_t offset)
{
    off_t data = file->type == S_IFREG ? lseek(file->direct_fd, (off_t)offset, SEEK_DATA) : -1;

    return data < 0 ? offset : (uint64_t)data;
}

bool file_past_limit(const struct file *file, uint64_t offset)
{
    struct rlimit limit;

    return file->type == S_IFREG && !getrlimit(RLIMIT_FSIZE, &limit) && offset >= limit.rlim_cur;
}

/*
 * Filesystems run direct writes one at a time while they extend the file. fallocate cannot shrink
 * it, as ftruncate would in a race with another writer. If it fails, the writes find out why.
 */
static void file_reserve(struct region *region, uint64_t offset, uint64_t length, bool dense)
{
    const struct file *file = region->file;
    uint64_t end = offset + length;
    struct stat status;

    if (file->type != S_IFREG || file_past_limit(file, end - 1) || fstat(file->fd, &status))
        return;

    bool extends = end > (uint64_t)status.st_size;
    bool sparse = (uint64_t)status.st_blocks * 512 < (uint64_t)status.st_size;

    if (dense && (extends || sparse))
        fallocate(file->fd, 0, (off_t)offset, (off_t)length);
    else if (extends)
        fallocate(file->fd, 0, (off_t)end - 1, 1);
}

static void file_note_failed_flush(struct file *file, int error)
{
    uint64_t now = region_new_serial(), last = file->flush_failed;

    file->flush_error = error;
    while (last < now && !atomic_compare_exchange_weak(&file->flush_failed, &last, now))
        continue;
}

/*
 * The kernel tells of a lost page once, to whichever flush comes first, and it may have been any
 * writer's. So the error is for all who had begun, and a flush waits for what those beside it hear.
 */
static int file_flush(struct region *region, uint64_t since, struct fault *fault)
{
    struct file *file = region->file;
    int own = 0;

    pthread_rwlock_rdlock(&file->flushes);
    if (file->type != S_IFCHR && TEMP_FAILURE_RETRY(fdatasync(file->fd)))
        file_note_failed_flush(file, own = errno);
    pthread_rwlock_unlock(&file->flushes);
    if (own)
        return fault_errno(fault, own, "cannot flush %s to stable storage", file->label);
    pthread_rwlock_wrlock(&file->flushes);
    pthread_rwlock_unlock(&file->flushes);
    if (file->flush_failed <= since)
        return 0;
    return fault_errno(fault, file->flush_error,
                       "%s may have lost these bytes, so write them again (a peer opens it again "
                       "first): another flush has failed",
                       file->label);
}

static void file_release(struct region *region)
{
    struct file *file = region->file;

    if (file->direct_fd >= 0)
        close(file->direct_fd);
    close(file->fd);
    free(file);
}

static const struct region_ops file_ops = {
    .release = file_release,
    .reserve = file_reserve,
    .flush = file_flush,
};

/* A description of our own, whose flags the caller neither sees nor changes. */
static int file_reopen(const char *link, int flags)
{
    return descriptor_lift(open(link, flags | O_CLOEXEC | O_NOCTTY));
}

static bool file_lives_in_memory(int fd)
{
    struct statfs system;

    return !fstatfs(fd, &system) && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC ||
                                     system.f_type == HUGETLBFS_MAGIC);
}

/* Sets the alignments, or says why direct I/O is not to be had. */
static const char *file_measure(const struct file *file, const struct stat *status,
                                struct traits *traits)
{
    int sector = DEFAULT_BLOCK;

    if (file->type == S_IFCHR)
        return "a character device has no direct I/O";
    /* tmpfs takes O_DIRECT since Linux 6.6, but its files are the page cache. */
    if (file->type == S_IFREG && file_lives_in_memory(file->fd))
        return "this filesystem lives in the page cache, and has no direct I/O";
    if (file->type == S_IFBLK)
        ioctl(file->fd, BLKSSZGET, &sector);
    traits->read_align = (uint32_t)sector;
    traits->memory_align = (uint32_t)min_u64((uint64_t)sector, pages_base_size());
#ifdef STATX_DIOALIGN
    struct statx extended;

    if (!statx(file->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &extended) &&
        (extended.stx_mask & STATX_DIOALIGN)) {
        if (!extended.stx_dio_offset_align)
            return "this filesystem does not support O_DIRECT for this file";
        traits->read_align = extended.stx_dio_offset_align;
        traits->memory_align = (uint32_t)max_u64(extended.stx_dio_mem_align, 1);
    }
#endif
    /*
     * The edges of a write go through the page cache, which writes back whole pages and blocks, so
     * no direct write may share one with them. A huge st_blksize is only a hint, not a block.
     */
    uint64_t block = (uint64_t)status->st_blksize;

    if (block > 64 * KIB || (block & (block - 1)))
        block = 0;
    traits->write_align = (uint32_t)max_u64(max_u64(traits->read_align, pages_base_size()), block);
    return NULL;
}

static const char *file_open_direct(struct region *region, const char *link, int flags,
                                    const struct stat *status, uint64_t max_block)
{
    struct file *file = region->file;
    const char *refusal = file_measure(file, status, &region->traits);

    if (refusal)
        return refusal;
    if (region->traits.write_align > max_block || region->traits.memory_align > pages_base_size())
        return "this filesystem's blocks are too large for the staging budget";
    file->direct_fd = region->traits.flags & TRAIT_DIRECT_FD ? descriptor_copy(file->fd)
                                                             : file_reopen(link, flags | O_DIRECT);
    if (file->direct_fd >= 0)
        return NULL;
    if (errno == EMFILE || errno == ENFILE)
        return errno == EMFILE ? no_descriptor : no_file_entry;
    return errno == EINVAL ? "this filesystem does not support O_DIRECT"
                           : "the file cannot be opened again through /proc for O_DIRECT";
}

static void file_name(struct file *file, const char *link, const struct stat *status)
{
    char path[PATH_MAX];
    ssize_t length = readlink(link, path, sizeof path - 1);
    const char *name = "an unnamed file";

    if (length > 0 && status->st_nlink) {
        path[length] = '\0';
        name = file->type == S_IFREG ? basename(path) : path;
    }
    snprintf(file->label, sizeof file->label, "%.80s", name);
}

static int file_check_kind(int fd, int flags, const struct stat *status, struct fault *fault)
{
    if (S_ISDIR(status->st_mode))
        return fault_set(fault, -EISDIR, 0, "descriptor %d is a folder, not a file", fd);
    if (flags & O_PATH)
        return fault_set(fault, -EBADF, 0, "descriptor %d was opened O_PATH, without access", fd);
    if (S_ISREG(status->st_mode) || S_ISBLK(status->st_mode) ||
        (S_ISCHR(status->st_mode) && lseek(fd, 0, SEEK_CUR) >= 0))
        return 0;
    return fault_set(fault, -ESPIPE, 0,
                     "descriptor %d has no offsets: it is a pipe, a socket, a terminal or the like",
                     fd);
}

static void file_note_access(struct region *region, int flags)
{
    if ((flags & O_ACCMODE) == O_RDONLY)
        region->file->unwritable = "it was opened read-only";
    else if (flags & O_APPEND)
        region->file->unwritable = "it was opened O_APPEND, so it takes no writes at an offset";
    if (region->file->unwritable)
        region->traits.flags |= ANYDMA_TRAIT_READ_ONLY;
    if ((flags & O_ACCMODE) == O_WRONLY)
        region->traits.flags |= TRAIT_WRITE_ONLY;
}

/* With `own`, the file keeps `fd` itself if it is made. */
static int file_make(struct region *region, int fd, bool own, uint64_t max_block,
                     struct fault *fault)
{
    int flags = fcntl(fd, F_GETFL), kept = flags & (O_ACCMODE | O_SYNC | O_NOATIME);
    char link[LINK_SIZE];
    struct stat status;

    if (flags < 0 || fstat(fd, &status))
        return fault_errno(fault, errno, "cannot use descriptor %d", fd);
    if (file_check_kind(fd, flags, &status, fault))
        return fault->code;

    struct file *file = calloc(1, sizeof *file);

    if (!file)
        return fault_no_memory(fault);
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", fd);
    file->type = status.st_mode & S_IFMT;
    file->direct_fd = -1;
    file->flushes = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    /* Opening a character device again could reset it, or give another instance. */
    file->fd = own ? fd : file->type == S_IFCHR ? -1 : file_reopen(link, kept);
    region->traits.flags = ANYDMA_TRAIT_FILE;
    if (file->fd < 0) {
        file->fd = descriptor_copy(fd);
        region->traits.flags |= flags & O_DIRECT ? TRAIT_DIRECT_FD : 0;
    }
    if (file->fd < 0) {
        int code = fault_errno(fault, errno, "cannot duplicate descriptor %d", fd);

        free(file);
        return code;
    }
    file->device = file->type == S_IFREG ? status.st_dev : status.st_rdev;
    file->inode = file->type == S_IFREG ? status.st_ino : UINT64_MAX;
    file_name(file, link, &status);
    region->file = file;
    region->ops = &file_ops;
    region->label = file->label;
    region->place = (uintptr_t)file->device << 1 | 1;
    region->traits.page_size = pages_base_size();
    file_note_access(region, flags);
    region->traits.no_direct_io = file_open_direct(region, link, kept, &status, max_block);
    if (!region->traits.no_direct_io)
        region->traits.flags |= ANYDMA_TRAIT_DIRECT_IO;
    return 0;
}

int file_wrap(struct region *region, int fd, uint64_t max_block, struct fault *fault)
{
    return file_make(region, fd, false, max_block, fault);
}

int file_adopt(struct region *region, int fd, uint64_t max_block, struct fault *fault)
{
    int code = file_make(region, fd, fd >= FIRST_FD, max_block, fault);

    if (code || fd < FIRST_FD)
        close(fd);

    const char *refusal = region->traits.no_direct_io;

    if (code || (refusal != no_descriptor && refusal != no_file_entry))
        return code;
    file_release(region);
    return fault_errno(fault, refusal == no_descriptor ? EMFILE : ENFILE,
                       "cannot open it for O_DIRECT");
}
