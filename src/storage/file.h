/* A file, block device or seekable character device as a region. */
#ifndef STORAGE_FILE_H
#define STORAGE_FILE_H

#include "base/region.h"

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#define FILE_MAX_OFFSET ((uint64_t)INT64_MAX - ((uint64_t)1 << 30))

struct file {
    int fd;                   /* for the page cache, unless TRAIT_DIRECT_FD */
    int direct_fd;            /* O_DIRECT, or -1 */
    mode_t type;              /* S_IFREG, S_IFBLK or S_IFCHR */
    uint64_t device, inode;   /* its identity; a device node's is the device that it names */
    const char *unwritable;   /* why it is ANYDMA_TRAIT_READ_ONLY */
    pthread_rwlock_t flushes; /* shared by those that are under way */
    atomic_int flush_error;   /* the last, ... */
    atomic_uint_least64_t flush_failed; /* ... and a region_new_serial() from then */
    char label[NAME_MAX + 1];
};

/* Fills in a zeroed region. Direct I/O is left off if it needs blocks larger than `max_block`. */
int file_wrap(struct region *region, int fd, uint64_t max_block, struct fault *fault);

/* The same with a descriptor that nobody else has, which it keeps or closes. -EMFILE. */
int file_adopt(struct region *region, int fd, uint64_t max_block, struct fault *fault);

static inline bool file_grows(const struct file *file)
{
    return file->type == S_IFREG;
}

/* The size now. A character device has none, and gives FILE_MAX_OFFSET. */
int file_size(const struct file *file, uint64_t *size, struct fault *fault);

/* Whether a write that starts here would be past RLIMIT_FSIZE, which raises SIGXFSZ. */
bool file_past_limit(const struct file *file, uint64_t offset);

/* The first offset from `offset` that is not in a hole, as far as the filesystem will say. */
uint64_t file_next_data(const struct file *file, uint64_t offset);

/* Whether the page cache holds all of a range. False if the kernel will not say. */
bool file_is_cached(const struct file *file, uint64_t offset, uint64_t length);

#endif
