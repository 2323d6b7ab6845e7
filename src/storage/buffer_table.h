/*
 * A ring's fixed buffers. A region is registered in windows, each when I/O first reaches it, so
 * that a small read does not pin a large region. Only the ring's thread touches the table.
 */
#ifndef STORAGE_BUFFER_TABLE_H
#define STORAGE_BUFFER_TABLE_H

#include "base/list.h"
#include "base/region.h"

#include <liburing.h>

#define BUFFER_TABLE_SIZE 4096

struct window {
    atomic_uint wanted; /* counts refreshes, from any thread */
    unsigned have;      /* `wanted` + 1 when it was last tried; 0 if never */
    int index;          /* in the table, or -1 */
};

/* One region's windows. It outlives the region until the ring's thread has unregistered them. */
struct ring_buffers {
    struct list link;
    unsigned char *base;
    uint64_t size;
    struct window windows[];
};

struct buffer_table {
    struct io_uring *uring;
    bool tried;
    unsigned free_count;
    uint16_t free_indexes[BUFFER_TABLE_SIZE];
    struct table_entry {
        uint16_t requests; /* in flight */
        bool given_back;
    } entries[BUFFER_TABLE_SIZE];
    atomic_uint_least64_t registered_bytes;
};

struct ring_buffers *ring_buffers_create(unsigned char *base, uint64_t size);
void ring_buffers_refresh(struct ring_buffers *buffers, uint64_t offset, uint64_t length);

/* An empty entry, or -1; and emptying one to give it back. */
int buffer_table_take(struct buffer_table *table);
void buffer_table_give(struct buffer_table *table, int index);

/*
 * The kernel looks a request's entry up only when it issues the request, which may be later and on
 * a worker. So an entry that is given back stays as it is until its last request has ended.
 */
void buffer_table_request_queued(struct buffer_table *table, int index);
void buffer_table_request_ended(struct buffer_table *table, int index);

/* The fixed buffer that holds a range, or -1 if the kernel is to pin it for this one call. */
int buffer_table_find(struct buffer_table *table, struct ring_buffers *buffers, uint64_t offset,
                      uint64_t length, bool may_register);

/* Unregisters and frees `buffers`. */
void buffer_table_remove(struct buffer_table *table, struct ring_buffers *buffers);

#endif
