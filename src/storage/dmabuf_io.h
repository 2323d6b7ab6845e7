/*
 * io_uring's I/O on a dma-buf (Linux 7.4): the disk reaches device memory through a registered
 * buffer, which the kernel binds to one open file.
 */
#ifndef STORAGE_DMABUF_IO_H
#define STORAGE_DMABUF_IO_H

#include "base/attachment.h"
#include "base/hop.h"
#include "storage/buffer_table.h"

/* The uring-dmabuf hop's state for one op and one pair of regions. */
struct dmabuf_pair {
    struct dmabuf_target {
        struct attachment attachment; /* the file's */
        /* The last device whose memory it would not register, so that it is not asked again. */
        atomic_uintptr_t refused_place;
    } * target;
    struct dmabuf_export {
        struct attachment attachment;
        int fd;
        uint64_t size;
        uint64_t shift; /* the region's byte N is at N + shift in the dma-buf */
    } * export;
    struct port *port;
    uintptr_t place; /* the memory's */
    bool passing;    /* the memory is movable, so the export ends with the op */
};

int dmabuf_pair_open(const struct pairing *pairing, void **state, struct fault *fault);
void dmabuf_pair_close(void *state);

/* The registrations of one ring. Only its thread touches them. */
struct dmabuf_table {
    struct buffer_table *buffers;
    struct list bindings; /* the last used first */
};

/* Whether the kernel knows the descriptor format. `uring` has no buffer table yet. */
bool dmabuf_io_probe(struct io_uring *uring);

/* The fixed buffer of a pair, registered if need be; or a negative errno. */
int dmabuf_table_find(struct dmabuf_table *table, const struct dmabuf_pair *pair, int target_fd);

/* What to tell the user of an errno from dmabuf_table_find(). */
const char *dmabuf_refusal(int error);

/* Unregisters what belongs to regions that have gone or changed; or everything. */
void dmabuf_table_sweep(struct dmabuf_table *table, bool everything);

#endif
