/* The file that a command writes: a draft that replaces the path at the end, or the path itself. */
#ifndef CLI_DESTINATION_H
#define CLI_DESTINATION_H

#include "file.h"

enum destination_flag {
    DESTINATION_IN_PLACE = 1 << 0,  /* write into a file that exists */
    DESTINATION_READ_BACK = 1 << 1, /* open it for reading too, and refuse a stream */
    DESTINATION_P2P = 1 << 2,    /* likewise, for the first-use check, but take a stream as it is */
    DESTINATION_APPEND = 1 << 3, /* if it is written in place, add to its end */
};

struct destination {
    struct file file;
    int folder;   /* of the draft; -1 if the file is written in place */
    char *target; /* the path, with the symlinks at its end followed */
    bool appends;
    bool replaces;
    struct stat old; /* if it replaces */
    mode_t mode;     /* if not */
};

#define DESTINATION_CLOSED ((struct destination){.file.fd = -1, .folder = -1})

/* `source` may be NULL; it gives a new file its mode. Call destination_close() on failure too. */
int destination_open(struct destination *destination, const char *path, const struct file *source,
                     unsigned flags);

/* The same for a DST that is an export, which is written in place. */
int destination_connect(struct destination *destination, anydma_t *dma,
                        const struct arguments *arguments);

/* Makes room for `size` bytes, or fails before any is written. */
int destination_reserve(struct destination *destination, uint64_t size);

/* Waits until what was written is on stable storage. For an export, its copies have to ask. */
int destination_sync(struct destination *destination);

/* Cuts a regular file to `size`, and puts a draft in its place. */
int destination_commit(struct destination *destination, uint64_t size, bool durable);

/* Without a commit, a draft vanishes. */
void destination_close(struct destination *destination);

#endif
