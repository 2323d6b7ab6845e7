/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Buffers that live on several devices. Say which ranges a kernel will touch, and the buffer brings
 * the chunks that are stale there and orders the kernel against other uses. docs/buffers.md has the
 * policies and an example.
 *
 * The calls that take an `op` run in the background with it and block without, as anydma_copy()
 * does. `*op` is set to NULL when there is nothing to wait for. Of their anydma_copy_opts_t, only
 * priority, timeout_ms, after, user_data, result and ANYDMA_COPY_COMPLETION apply; with `after` or
 * ANYDMA_COPY_COMPLETION there is always an op. ANYDMA_COPY_DURABLE is -EINVAL.
 */
#ifndef ANYDMA_BUFFER_H
#define ANYDMA_BUFFER_H

#include <anydma.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define ANYDMA_MAX_BUFFER_DEVICES 63

typedef struct anydma_buffer anydma_buffer_t; /* bytes that any of a set of devices can use */
typedef struct anydma_use anydma_use_t;       /* one device's hold on ranges of buffers */

/* ---- Buffers ------------------------------------------------------------------------------- */

/* What happens when a device wants data that is elsewhere. Without p2p access, it always moves. */
typedef enum anydma_policy {
    ANYDMA_POLICY_ADAPTIVE, /* used in place until moving it pays */
    ANYDMA_POLICY_STAY,     /* used in place */
    ANYDMA_POLICY_MIGRATE,  /* moved */
    ANYDMA_POLICY_RESIDENT, /* on all devices from its first use, and sent to all after a write */
} anydma_policy_t;

/*
 * `origin` is part of the buffer: it is the replica of its device, outside any budget, and is
 * written back by anydma_buffer_flush() and anydma_buffer_release(). It may be a file.
 */
#define ANYDMA_BUFFER_ADOPT (1U << 0)

typedef struct anydma_buffer_opts {
    size_t struct_size;
    uint32_t flags;      /* ANYDMA_BUFFER_* */
    uint32_t policy;     /* anydma_policy_t */
    uint64_t chunk_size; /* the unit of coherence: a power of two, 4 KiB to 1 GiB [2 MiB] */
    /* A hint: where large `data` goes [the first device], and where data that stays is put. */
    const char *preferred;

    /* The first contents, from at most one of these two [undefined]. */
    const void *data; /* host memory, which may be freed as soon as the call returns */
    /* Read as its chunks are needed, so it must not change. The buffer holds the region. */
    anydma_region_t *origin;
    uint64_t origin_offset;

    /*
     * How to allocate on each of `devices`, in their order: `native` for the caller's own context,
     * `traits`, `bank` and `page_size`. An entry may be NULL. Such a context must outlive the
     * buffer and its uses.
     */
    const anydma_region_opts_t *const *memory;
} anydma_buffer_opts_t;

/*
 * Makes a buffer for `devices`. "host" can always use it, listed or not. It takes no device memory
 * until its first use, except that `data` of over 2 MiB goes straight to the preferred device.
 * -ENODEV or -EINVAL as for anydma_device_find(); -ERANGE: `origin` is too short;
 * -EBADF: it cannot be read or, to be adopted, written; -EBUSY, see anydma_op_signal().
 */
int anydma_buffer_create(anydma_t *dma, uint64_t size, const char *const *devices, size_t count,
                         const anydma_buffer_opts_t *opts, anydma_buffer_t **out);

/*
 * Gives up a buffer's handle, whatever it returns. Uses that have begun keep it alive. The op ends
 * when they are over, an adopted origin is up to date, and neither the origin nor a native context
 * is needed any more. Without `op` it waits only if the origin was adopted. NULL is ignored.
 */
int anydma_buffer_release(anydma_buffer_t *buffer, anydma_op_t **op);

/* Brings an adopted origin up to date with the uses begun so far. -EINVAL: there is none. */
int anydma_buffer_flush(anydma_buffer_t *buffer, const anydma_copy_opts_t *opts, anydma_op_t **op);

/*
 * Copies a range to `device` as a hint, whatever the policy, after the writes begun so far. A
 * `length` of 0 is the rest. Where anydma_use_begin() would find no memory, it does nothing; with
 * `op`, also where that would wait for memory.
 */
int anydma_buffer_prefetch(anydma_buffer_t *buffer, const char *device, uint64_t offset,
                           uint64_t length, const anydma_copy_opts_t *opts, anydma_op_t **op);

typedef struct anydma_buffer_stats {
    size_t struct_size;
    uint64_t accesses;        /* ranges that uses have named */
    uint64_t remote_accesses; /* those that were served in another device's memory ... */
    uint64_t remote_bytes;    /* ... and their traffic */
    uint64_t migrations;      /* transfers that brought chunks in */
    uint64_t bytes_in;
    uint64_t bytes_out;
    uint64_t evictions;
    uint64_t spilled_bytes;   /* of bytes_out, what went to a spill file */
    uint64_t allocated_bytes; /* now */
    uint64_t valid_bytes;     /* up to date there now */
    /* These two are the device's, over all buffers, and 0 in totals. */
    uint64_t budget_bytes;
    uint64_t budget_used_bytes;
} anydma_buffer_stats_t;

/* The buffer's figures for one of its devices, or with a NULL `device` their totals. */
int anydma_buffer_stats(anydma_buffer_t *buffer, const char *device, anydma_buffer_stats_t *stats);

/*
 * Limits the memory that all the context's buffers take on `device`; 0 is all that it has, as at
 * first. To make room, the replicas that were least recently used are evicted. What is nowhere else
 * goes to `spill`, a file that is ours to overwrite and grow, or to host memory if that is NULL.
 * A budget for "host" needs a spill file.
 */
int anydma_buffer_set_budget(anydma_t *dma, const char *device, uint64_t bytes,
                             anydma_region_t *spill);

/* ---- Uses ---------------------------------------------------------------------------------- */

typedef enum anydma_access_mode {
    ANYDMA_ACCESS_READ = 1,
    ANYDMA_ACCESS_WRITE,     /* and read: what it does not write keeps its value */
    ANYDMA_ACCESS_OVERWRITE, /* every byte is written, so the old ones need not be brought */
} anydma_access_mode_t;

typedef struct anydma_access {
    anydma_buffer_t *buffer;
    uint64_t offset;
    uint64_t length; /* [the rest] */
    uint32_t mode;   /* anydma_access_mode_t */
    uint32_t reserved;
    uint64_t traffic; /* a hint: how many bytes the kernel will load and store there [length] */

    /*
     * Set by anydma_use_begin(): where the range's first byte will be, until the use is over. All
     * the ranges of one buffer are in one region, at their true distances.
     */
    anydma_region_t *region; /* borrowed; another device's if the data is used in place */
    uint64_t region_offset;
    void *pointer; /* as the device's kernels see it; NULL if the runtime has only handles */
    void *handle;  /* as anydma_native_t.buffer: a cl_mem, a VkBuffer; else NULL */
    uint64_t handle_offset;
} anydma_access_t;

#define ANYDMA_USE_LOCAL (1U << 0)   /* in the device's own memory, whatever the policy */
#define ANYDMA_USE_NO_WAIT (1U << 1) /* -EAGAIN rather than wait for an allocation */

/*
 * Begins a use by `device` of all the ranges together. Readers share. Uses that conflict, where one
 * writes a chunk that the other touches, go in the order of these calls.
 *
 * With `op` it waits for neither data nor other uses: the ranges may be touched once the op has
 * succeeded, and anydma_use_signal() makes a kernel wait for that. If the op fails, the buffers
 * keep their contents. The use must be ended either way, but there is none if the call itself
 * fails.
 *
 * A buffer's first use on a device allocates, and only that can wait: while a signal is pending in
 * that runtime, or for the eviction of replicas of other sizes. A prefetch allocates ahead.
 *
 *   -ENOMEM  the ranges do not fit in the budget beside the uses that have not been ended
 *   -ERANGE  a range lies outside its buffer
 *   -EINVAL  a buffer is not for this device, or two are for different native contexts
 *   -EBUSY   the allocation has waited five seconds for what may be waiting for the caller
 */
int anydma_use_begin(const char *device, anydma_access_t *accesses, size_t count, uint32_t flags,
                     const anydma_copy_opts_t *opts, anydma_use_t **use, anydma_op_t **op);

/*
 * anydma_op_signal() for the use's own device, whose memory it may not be in. `op` is the one that
 * anydma_use_begin() gave; if that is NULL, the signal fires at once.
 *
 * -ECANCELED: the op has failed already, so queue no kernel; anydma_op_signal() says the same.
 * If it fails later, the kernel still runs, in its turn, and what it writes is discarded.
 * Where that was a chunk's only copy, uses of the chunk are -EIO until all of it is overwritten.
 */
int anydma_use_signal(anydma_use_t *use, anydma_op_t *op, anydma_event_t *event);

/*
 * Ends a use and its handle. It is over once its own op and `after` have ended, however they end,
 * and `event` has happened. Either may be NULL. The event is one of the use's device, as for
 * anydma_op_from_event(), and must live until the use is over; to know when, make an op of it.
 * If the call fails, the use is still open. A NULL `use` is ignored.
 */
int anydma_use_end(anydma_use_t *use, anydma_op_t *after, const anydma_event_t *event);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
