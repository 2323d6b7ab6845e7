/* An open file, and what kind it is. A peer's export is one too, of a fixed size and with no fd. */
#ifndef CLI_FILE_H
#define CLI_FILE_H

#include "remote.h"

#include <sys/stat.h>
#include <sys/vfs.h>

struct file {
    const char *path; /* as the user knows it */
    int fd;
    struct stat status;
    uint64_t size;  /* 0 for a stream */
    bool stream;    /* has no size to trust: a pipe, a character device, a file of /proc or /sys */
    bool blockless; /* neither it nor its filesystem counts blocks, so its size may be made up */
    struct remote remote;
};

#define FILE_CLOSED ((struct file){.fd = -1})

/* Refuses a folder. On failure the file is closed. */
int file_open(struct file *file, const char *path, int flags);

/* Opens the export that an operand names, as remote_open() does. Close it on failure too. */
int file_connect(struct file *file, anydma_t *dma, const struct arguments *arguments, size_t index);

/* Takes over `fd`, on failure too. */
int file_adopt(struct file *file, const char *path, int fd);
void file_close(struct file *file);

/* Makes the file seem to end after `size` bytes, as --size asks. Fails if it has fewer. */
int file_limit(struct file *file, uint64_t size);

bool file_same(const struct stat *a, const struct stat *b);

/* Such as /proc and /sys, which make their files' contents up when they are read. */
bool filesystem_is_the_kernels(const struct statfs *filesystem);

/* Writes out the file's dirty pages and drops it from the page cache. 0, or -1 with errno. */
int file_evict(int fd);

/* An empty file in `folder` that has no name: its descriptor, or -1 with errno. */
int scratch_open(const char *folder);

/* The folder that holds `path`, to free(), and the name in it, which points into `path`. */
char *path_folder(const char *path);
const char *path_name(const char *path);

#endif
