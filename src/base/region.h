/* A range of bytes anywhere, as back ends make it and hops use it. */
#ifndef BASE_REGION_H
#define BASE_REGION_H

#include "base/fault.h"
#include "base/traits.h"

#include <stdatomic.h>

struct region;

/* Every member may be NULL. All but `release` can be called from several threads at once. */
struct region_ops {
    /* Undoes alloc, wrap or import. Nothing is in flight on the region. */
    void (*release)(struct region *region);

    /*
     * Movable memory, at each submission, on the caller's thread: asks the runtime what is behind
     * the range now, and corrects `*flags`, which start as the region's. It must not block or
     * change the region. -EFAULT: the allocation is gone.
     */
    int (*inspect)(const struct region *region, uint64_t offset, uint64_t length, uint64_t *flags,
                   struct fault *fault);

    /*
     * TRAIT_BRACKETED: the host uses `cpu` only between these. Brackets of different ops overlap.
     * -ENOTSUP from begin sends the op by a route that does not need `cpu`.
     */
    int (*access_begin)(struct region *region, bool write, struct fault *fault);
    int (*access_end)(struct region *region, bool write, struct fault *fault);

    /*
     * ANYDMA_TRAIT_DMABUF: a dma-buf that covers the range as it is mapped now. The caller closes
     * `*fd`. Byte `offset` of the region is at `*fd_offset` in it.
     */
    int (*export_dmabuf)(struct region *region, uint64_t offset, uint64_t length, int *fd,
                         uint64_t *fd_offset, struct fault *fault);

    /* Host memory with ANYDMA_TRAIT_IPC_FD: the sealed memfd that it maps, which stays its own. */
    int (*memfd)(const struct region *region);

    /* A handle on a peer's export: a new reference to the region that stands for it now. */
    int (*face)(struct region *handle, struct region **face, struct fault *fault);

    /* Files: make room for writes that will fill the range, or only reach its end. Best effort. */
    void (*reserve)(struct region *region, uint64_t offset, uint64_t length, bool dense);
    /* Files: put on stable storage what was written `since`, which is a region_new_serial(). */
    int (*flush)(struct region *region, uint64_t since, struct fault *fault);
};

struct region {
    /* Set before the back end sees the region. */
    struct domain *domain; /* NULL for files and ordinary host memory */
    struct device *device; /* NULL for files and dma-bufs */
    uint64_t size;

    /* Set by the back end, and constant from then on. Of the traits: flags and page_size. */
    struct traits traits;
    const struct region_ops *ops;
    unsigned char *cpu;     /* byte 0 for the CPU, if ANYDMA_TRAIT_CPU_MAPPED */
    uint64_t address;       /* byte 0 for the device, if the runtime has pointers */
    void *buffer;           /* the native handle, if it has handles, ... */
    uint64_t offset;        /* ... and byte 0 in it */
    void *parent;           /* if `buffer` is a sub-buffer, the outermost one, ... */
    uint64_t parent_offset; /* ... and byte 0 in that: it is how overlap is found */
    void *state;            /* the back end's own */

    /* The rest belongs to the layers above the back ends. */
    char name[ANYDMA_NAME_SIZE];
    const char *label; /* for messages: a file's own name, or else `name` */
    uintptr_t place;   /* equal for regions of one device or one filesystem; 0 for host memory */
    atomic_uint_least64_t serial; /* never used again; a refresh gives it a new one */
    struct file *file;
    struct remote *remote;              /* if it is a peer's; see remote.h */
    struct attachment *attachments;     /* see attachment.h */
    struct registration *registrations; /* in other domains; guarded by the registration lock */
    struct ring_buffers *ring_buffers;  /* io_uring fixed buffers, if declared stable */
    atomic_uint_least64_t lost_flags;   /* traits that proved false in use, if it is stable */
    atomic_uint draining;               /* threads that wait for its registrations to fall idle */
    bool borrowed_stable; /* the caller's host memory, whose destruction may wait for a calm */
    atomic_uint references;
    void (*destroy)(struct region *region); /* run, with no lock held, after the last reference */
};

/* Greater than any that this process has had. */
uint64_t region_new_serial(void);

/* The CPU address of a byte. */
static inline unsigned char *region_cpu(const struct region *region, uint64_t offset)
{
    return region->cpu + offset;
}

static inline void region_hold(struct region *region)
{
    atomic_fetch_add_explicit(&region->references, 1, memory_order_relaxed);
}

/* True if that was the last reference; the caller then sees to region->destroy. */
static inline bool region_drop(struct region *region)
{
    return atomic_fetch_sub_explicit(&region->references, 1, memory_order_acq_rel) == 1;
}

#endif
