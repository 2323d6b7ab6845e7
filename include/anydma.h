/* SPDX-License-Identifier: Apache-2.0 */
/*
 * anydma copies bytes between files, host memory and accelerators by the fastest safe route, and
 * says which route it took.
 *
 * Conventions
 * - Calls return 0 or a negative errno; anydma_last_error() then has the explanation.
 * - Handles are opaque and may be used from any number of threads.
 * - Option and result structs begin with their own size, so that they can grow. Start from
 *   ANYDMA_INIT(type). A NULL struct or a zero field means the default, and a non-zero field that
 *   this library does not know is -E2BIG; an unknown flag is -EINVAL. A struct_size of 0 means the
 *   size that the struct had when it was first released.
 * - The library does not print, exit, install signal handlers, or change the caller's fd flags,
 *   file offset or current device context. Signals neither end its waits nor lengthen them.
 * - Its descriptors are close-on-exec and never 0, 1 or 2. Where one of those three is closed,
 *   anydma_open() fills it with one that can be neither read nor written.
 * - After fork(), all that the child inherited stays the parent's: calls on it are -ESHUTDOWN, and
 *   those that release, close or end it do nothing. A new context works there, but a vendor's
 *   runtime that was started before the fork is -ENODEV.
 */
#ifndef ANYDMA_H
#define ANYDMA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define ANYDMA_VERSION "0.1.0"

/* anydma_copy_opts_t opts = ANYDMA_INIT(anydma_copy_opts_t); */
#ifdef __cplusplus
#define ANYDMA_INIT(type)                                                                          \
    ([] {                                                                                          \
        type initial_ = {};                                                                        \
        initial_.struct_size = sizeof initial_;                                                    \
        return initial_;                                                                           \
    }())
#else
#define ANYDMA_INIT(type)                                                                          \
    {                                                                                              \
        .struct_size = sizeof(type)                                                                \
    }
#endif

#define ANYDMA_MAX_HOPS 5
#define ANYDMA_NAME_SIZE 32
#define ANYDMA_MESSAGE_SIZE 384

typedef struct anydma anydma_t;               /* a context: threads, staging memory, runtimes */
typedef struct anydma_region anydma_region_t; /* a range of bytes, anywhere */
typedef struct anydma_op anydma_op_t;         /* work that runs in the background */

/* ---- Context ------------------------------------------------------------------------------- */

#define ANYDMA_CONFIG_NO_IO_URING (1U << 0) /* do file I/O with pread and pwrite on threads */

typedef struct anydma_config {
    size_t struct_size;
    uint64_t staging_bytes; /* all the staging memory there will be: 64 KiB to 64 GiB [32 MiB] */
    uint32_t flags;         /* ANYDMA_CONFIG_* */
    uint32_t queue_depth;   /* chunks in flight between two places, at most 1024 [128] */
    const char *costs;      /* "HOP=20us+12G,...": start-up and bytes per second [$ANYDMA_COSTS] */
    const char *emu;        /* the emulated devices, see docs/emu.md [$ANYDMA_EMU] */
    /* Named by path and open at once, with two descriptors each [RLIMIT_NOFILE / 8, up to 256] */
    uint32_t max_open_files;
    uint32_t reserved;
} anydma_config_t;

/* Makes a context. It starts no thread and loads no runtime until a call needs one. */
int anydma_open(const anydma_config_t *config, anydma_t **out);

/*
 * Cancels all ops, waits for them to end, and stops the threads. Regions and ops that are left
 * keep their memory and results until released; new work on them is -ESHUTDOWN. NULL is ignored.
 */
void anydma_close(anydma_t *dma);

/* This thread's last failure: the cause, the native code and the remedy. Never NULL. */
const char *anydma_last_error(void);

/* The version of the library that is running, which may be newer than ANYDMA_VERSION. */
const char *anydma_version(void);

/* Totals since anydma_open(). Blocking host-to-host copies of up to 1 MiB are not counted. */
typedef struct anydma_stats {
    size_t struct_size;
    uint64_t ops;    /* that have ended */
    uint64_t chunks; /* that have been delivered */
    uint64_t direct_bytes;
    uint64_t staged_bytes;
    uint64_t cached_bytes;
    uint64_t staging_bytes;      /* the budget */
    uint64_t staging_peak_bytes; /* the most of it that was ever in use */
    uint64_t registered_bytes;   /* host memory that is registered with io_uring now */
} anydma_stats_t;

/* Reads the context's totals. */
int anydma_stats(anydma_t *dma, anydma_stats_t *stats);

/* ---- Traits: what one allocation can do ---------------------------------------------------- */

#define ANYDMA_TRAIT_FILE (1ULL << 0)        /* a file or a block device */
#define ANYDMA_TRAIT_DIRECT_IO (1ULL << 1)   /* a file that takes O_DIRECT */
#define ANYDMA_TRAIT_HOST_MEMORY (1ULL << 2) /* lives in system RAM */
#define ANYDMA_TRAIT_CPU_MAPPED (1ULL << 3)  /* the CPU can address it */
#define ANYDMA_TRAIT_UNCACHED (1ULL << 4)    /* ... but not through its caches, as with a BAR */
#define ANYDMA_TRAIT_PINNABLE (1ULL << 5)    /* the kernel can pin it, so a disk can reach it */
#define ANYDMA_TRAIT_DMABUF (1ULL << 6)      /* is a dma-buf, or can be exported as one */
#define ANYDMA_TRAIT_IPC_LEGACY (1ULL << 7)  /* shareable by the runtime's opaque IPC handle */
#define ANYDMA_TRAIT_IPC_FD (1ULL << 8)      /* shareable by a file descriptor */
#define ANYDMA_TRAIT_IPC_FABRIC (1ULL << 9)  /* shareable across a GPU fabric */
#define ANYDMA_TRAIT_STABLE (1ULL << 10)     /* its pages stay put; without this it is movable */
#define ANYDMA_TRAIT_MIGRATING (1ULL << 11)  /* migrates on demand, and is never pinned */
#define ANYDMA_TRAIT_POOLED (1ULL << 12)     /* comes from a runtime's memory pool */
#define ANYDMA_TRAIT_READ_ONLY (1ULL << 13)  /* cannot be a destination */
#define ANYDMA_TRAIT_P2P_IO (1ULL << 14)     /* device memory whose mapping takes O_DIRECT */
#define ANYDMA_TRAIT_PEER (1ULL << 15)       /* another process's: see anydma/peer.h */

/* The name of one trait, such as "cpu-mapped", or NULL if `trait` is not exactly one. */
const char *anydma_trait_name(uint64_t trait);

/* ---- Devices ------------------------------------------------------------------------------- */

/*
 * A device is named "host", "ze:N", "cuda:N", "hip:N", "opencl:N", "vulkan:N", "xrt:N", "p2pmem:N",
 * "emu:N" or "auto": the best real accelerator, else a CPU OpenCL device, else "host". Letter case
 * does not matter, and ":0" may be left out.
 */
typedef enum anydma_device_kind {
    ANYDMA_DEVICE_HOST,
    ANYDMA_DEVICE_GPU,
    ANYDMA_DEVICE_INTEGRATED_GPU,
    ANYDMA_DEVICE_NPU,
    ANYDMA_DEVICE_FPGA,
    ANYDMA_DEVICE_CPU, /* a real runtime that computes on the CPU: PoCL, lavapipe */
    ANYDMA_DEVICE_EMULATED,
    ANYDMA_DEVICE_P2P_MEMORY, /* a BAR that the kernel publishes for p2p: an NVMe CMB, an FPGA */
} anydma_device_kind_t;

typedef struct anydma_device_info {
    size_t struct_size;
    char name[ANYDMA_NAME_SIZE];        /* "ze:0" */
    char label[128];                    /* what its runtime calls it */
    char pci_address[ANYDMA_NAME_SIZE]; /* "0000:03:00.0", or empty */
    uint8_t uuid[16];                   /* zeros if it has none */
    uint32_t kind;                      /* anydma_device_kind_t */
    int32_t numa_node;                  /* -1: unknown */
    uint64_t memory_bytes;
    uint64_t traits; /* of a default allocation */
} anydma_device_info_t;

/* The device at `index` in the list of all; -ENOENT past the end. Loads every runtime. */
int anydma_device_at(anydma_t *dma, unsigned index, anydma_device_info_t *info);

/*
 * The device called `name`, loading only the runtime that it needs, unless it fails and lists the
 * known ones. With a NULL `info` it loads nothing, and just says if `name` has a device's form.
 * -EINVAL: not a device name. -ENODEV: no such device, or its runtime is missing.
 */
int anydma_device_find(anydma_t *dma, const char *name, anydma_device_info_t *info);

/* One fact about this machine that bears on the routes. The strings last for the visit. */
typedef struct anydma_finding {
    size_t struct_size;
    const char *topic;   /* "runtime", "storage", "memory", "rdma" or "pcie" */
    const char *subject; /* "cuda", "io_uring", "0000:03:00.0" */
    const char *text;
    const char *remedy; /* what to change for a faster route; NULL if nothing is in the way */
} anydma_finding_t;

/* Visits the findings, topic by topic. Loads every runtime. */
int anydma_survey(anydma_t *dma, void (*visit)(const anydma_finding_t *finding, void *arg),
                  void *arg);

/* One node of the PCIe tree. The strings last for the visit and are never NULL. */
typedef struct anydma_pci_node {
    size_t struct_size;
    uint32_t depth;          /* 0 for a host bridge */
    int32_t numa_node;       /* -1: unknown */
    const char *kind;        /* "host-bridge", "root-port", "switch", "bridge" or "device" */
    const char *pci_address; /* empty for a host bridge */
    const char *label;
    const char *names;  /* its device and disk names, separated by spaces: "cuda:0 vulkan:1" */
    uint64_t link_rate; /* bytes per second; 0: unknown */
} anydma_pci_node_t;

/* Visits the accelerators, disks and NICs and the bridges above them, depth first. */
int anydma_pci_tree(anydma_t *dma, void (*visit)(const anydma_pci_node_t *node, void *arg),
                    void *arg);

/* ---- Regions ------------------------------------------------------------------------------- */

/*
 * A runtime's own handles. Going in, they stay the caller's, and must outlive the region and the
 * ops on it. A pending anydma_op_signal() can put the region's free off, even one of another
 * runtime or context, so they must also last until a time when none is pending in the process.
 * Coming out, they are borrowed from the region.
 *
 *             context               device               buffer
 *   ze        ze_context_handle_t   ze_device_handle_t   -
 *   cuda      CUcontext             -                    -
 *   hip       -                     -                    -
 *   opencl    cl_context            cl_device_id         cl_mem
 *   vulkan    VkDevice              VkPhysicalDevice     VkBuffer
 *   xrt       xrtDeviceHandle       -                    xrtBufferHandle
 */
typedef struct anydma_native {
    size_t struct_size;
    void *context;
    void *device;
    void *buffer;
    uint64_t offset; /* of the region's first byte in `buffer` */

    /* Vulkan only. The regions of one VkDevice have the same queue and lock, else -EINVAL. */
    void *instance;                /* VkInstance */
    void *queue;                   /* VkQueue that takes transfers */
    uint32_t queue_family;         /* the family of `queue` */
    uint32_t memory_properties;    /* VkMemoryPropertyFlags of the buffer's memory, if `mapped` */
    void *mapped;                  /* going in only: where the buffer's byte 0 is mapped, or NULL */
    void (*queue_lock)(void *arg); /* held around every use of `queue`, by both sides */
    void (*queue_unlock)(void *arg);
    void *queue_lock_arg;
} anydma_native_t;

/*
 * The pages behind this memory do not change, so it may stay registered with the kernel and the
 * runtimes. If they do change, call anydma_region_refresh() before the next copy.
 */
#define ANYDMA_REGION_STABLE (1U << 0)
#define ANYDMA_REGION_READ_ONLY (1U << 1) /* refuse it as a destination */

typedef struct anydma_region_opts {
    size_t struct_size;
    uint32_t flags;     /* ANYDMA_REGION_* */
    uint32_t bank;      /* xrt alloc: the memory bank of the xclbin */
    uint64_t traits;    /* alloc: ANYDMA_TRAIT_* that the memory must have, else -ENOTSUP */
    uint64_t page_size; /* a hint: 0, or a page size that the OS supports, else -EINVAL */
    const char *device; /* wrap: the owner, as a device ("ze:1") or just its runtime ("ze") */
    const anydma_native_t *native; /* the caller's context, to allocate or to wrap in */
    const char *xclbin;            /* xrt alloc: the path of an xclbin to load first */
    const char *label;             /* what messages call it [its file or device name] */
} anydma_region_opts_t;

/*
 * Allocates `size` bytes, with undefined contents, on `device`.
 * -ENODEV or -EINVAL as for anydma_device_find(); -ENOMEM; -EBUSY, see anydma_op_signal().
 */
int anydma_region_alloc(anydma_t *dma, const char *device, uint64_t size,
                        const anydma_region_opts_t *opts, anydma_region_t **out);

/*
 * Makes a region of the caller's memory, host or device, and finds out whose it is. That starts no
 * runtime which the process has not loaded. Level Zero pointers need opts->native->context.
 *
 * The memory is movable unless declared stable: nothing stays pinned, so its pages may change
 * between copies. It may be only reserved for now. Unmapping it and then copying is a bug in the
 * caller, as with memcpy. -EFAULT: no runtime knows the pointer and it is not mapped.
 */
int anydma_region_wrap(anydma_t *dma, void *ptr, uint64_t size, const anydma_region_opts_t *opts,
                       anydma_region_t **out);

/*
 * The same for memory that has a handle instead of a pointer. opts->device names the runtime and
 * opts->native has the handles. -ERANGE: the buffer is too small.
 */
int anydma_region_wrap_native(anydma_t *dma, uint64_t size, const anydma_region_opts_t *opts,
                              anydma_region_t **out);

/*
 * Makes a region of a file, a block device, a seekable character device or a dma-buf, with the
 * access that `fd` has. It keeps its own descriptors, so the caller may close `fd`. Closing them
 * drops the process's F_SETLK locks on the file, as any close does; F_OFD_SETLK locks are safe.
 * -EBADF; -EISDIR; -ESPIPE for a pipe, socket or terminal.
 */
int anydma_region_from_fd(anydma_t *dma, int fd, const anydma_region_opts_t *opts,
                          anydma_region_t **out);

typedef struct anydma_region_info {
    size_t struct_size;
    char device[ANYDMA_NAME_SIZE];      /* a device name, "file", "dmabuf", "bar" or "peer" */
    char pci_address[ANYDMA_NAME_SIZE]; /* or empty */
    void *pointer;                      /* as the device's kernels see it; NULL if it has none */
    void *host_pointer;                 /* NULL unless it is CPU-mapped, and not a peer's */
    uint64_t size;                      /* a file's is read now */
    uint64_t traits;                    /* ANYDMA_TRAIT_*, as they are now */
    uint64_t page_size;
    uint32_t alignment; /* a file's offsets and lengths go direct, both ways, at this multiple */
    int32_t numa_node;  /* -1: unknown */
} anydma_region_info_t;

/* Describes a region as it is now, or wrapped memory that is not backed as it was at first. */
int anydma_region_info(anydma_region_t *region, anydma_region_info_t *info);

/* The runtime's handles for a region, to run kernels on it. -ENOTSUP for host memory and files. */
int anydma_region_native(anydma_region_t *region, anydma_native_t *native);

/*
 * Says that the pages behind a range of a stable region have changed. Drops what was registered or
 * learned about them; copies submitted afterwards use the new pages.
 * -ERANGE; -EBUSY if a peer is slow to let go of the old pages, or see anydma_op_signal().
 */
int anydma_region_refresh(anydma_region_t *region, uint64_t offset, uint64_t length);

/* Takes one more reference, for anydma_region_release(). It keeps a borrowed region too. */
void anydma_region_retain(anydma_region_t *region);

/*
 * Gives up a region's handle. Ops in flight keep it alive. NULL is ignored. For stable host memory
 * of the caller's that a runtime has registered, it waits for that runtime's pending signals; and
 * so does the end of an op that is the last to hold such a region.
 */
void anydma_region_release(anydma_region_t *region);

/* ---- Copies -------------------------------------------------------------------------------- */

/*
 * A route is a chain of hops with staging slots between them. A byte is counted once: as staged if
 * it passed through a slot, else as cached if it passed through the page cache, else as direct.
 */
typedef struct anydma_result {
    size_t struct_size;
    int32_t status;      /* 0, a negative errno, or -EINPROGRESS */
    int32_t native_code; /* the runtime's or the kernel's own code for the failure */
    uint64_t bytes;      /* delivered so far */
    uint64_t total_bytes;
    uint64_t direct_bytes;
    uint64_t staged_bytes;
    uint64_t cached_bytes;
    /* The hops that took the bulk of the bytes, then NULL. The names are static strings. */
    const char *route[ANYDMA_MAX_HOPS + 1];
    /* No slot and no page cache, but for under one block at each end of a mostly direct segment. */
    uint32_t direct;
    uint32_t reserved;
    void *user_data;
    char message[ANYDMA_MESSAGE_SIZE]; /* why it failed, or else why it was not direct */
} anydma_result_t;

#define ANYDMA_COPY_DIRECT_ONLY (1U << 0) /* -ENOTSUP rather than a slot or the page cache */
#define ANYDMA_COPY_STAGED (1U << 1)      /* pass through a slot even if there is a direct route */
#define ANYDMA_COPY_DURABLE (1U << 2)     /* end only when written files are on stable storage */
#define ANYDMA_COPY_COMPLETION (1U << 3)  /* at its end, queue it for anydma_completion_take() */
/* Let a disk fetch what it writes from device memory. Opt-in, as a faulty path destroys data. */
#define ANYDMA_COPY_P2P_WRITE (1U << 4)
/*
 * An I/O error fails only the segments of the request that met it, and in a list a source file that
 * is too short only those past its end. The op ends with the first such error once the rest have
 * arrived; anydma_op_segments() says which did.
 */
#define ANYDMA_COPY_KEEP_GOING (1U << 5)

#define ANYDMA_PRIORITY_LOW (-1)
#define ANYDMA_PRIORITY_HIGH 1

typedef struct anydma_copy_opts {
    size_t struct_size;
    uint32_t flags;   /* ANYDMA_COPY_* */
    int32_t priority; /* ANYDMA_PRIORITY_* or 0: whose chunks go first; see docs/blocks.md */
    /* The deadline, from submission. Past it the op stops, drains, and ends -ETIMEDOUT. */
    uint64_t timeout_ms;
    /* Ops that must succeed first, or this one ends -ECANCELED. NULL entries are ignored. */
    anydma_op_t *const *after;
    size_t after_count;
    const char *route;       /* force these hops for the bulk: "uring-direct,device-upload" */
    void *user_data;         /* comes back in the result */
    anydma_result_t *result; /* blocking copies: filled in, on failure too */
    int *segment_status;     /* blocking lists: one for each segment, filled in on failure too */
} anydma_copy_opts_t;

/*
 * Copies `length` bytes. With `op` it returns at once and the copy runs in the background; without,
 * it blocks and returns the copy's status. Every byte moves or the copy fails, and then the
 * destination range is undefined. A destination file grows as needed.
 *
 * The copy uses the pages that are at the addresses now, and they must stay until it ends. Once it
 * has ended, however it ended, it touches neither region again.
 *
 * Refused before anything moves:
 *   -ERANGE     a range lies outside its region (also if a source file shrinks later)
 *   -EINVAL     the ranges overlap, by address or inode; or the options conflict
 *   -EBADF      the destination is read-only or was opened O_APPEND; the source is write-only
 *   -EFAULT     wrapped memory is not backed yet, or its device allocation is gone
 *   -ENOTSUP    no route meets the options
 *   -ESHUTDOWN  the context is closed
 * A direct-only copy whose route fails its first-use check is -ENOTSUP too, but as a failure of the
 * op, so its destination range is undefined. With opts->after and no ANYDMA_COPY_KEEP_GOING, a
 * local source file that the op does not write need only be long enough once the op starts.
 *
 * A failed flush fails every ANYDMA_COPY_DURABLE copy to that region that has been submitted, since
 * the kernel does not say whose bytes were lost. A peer's fail until it opens the export again.
 */
int anydma_copy(anydma_region_t *dst, uint64_t dst_offset, anydma_region_t *src,
                uint64_t src_offset, uint64_t length, const anydma_copy_opts_t *opts,
                anydma_op_t **op);

typedef struct anydma_segment {
    anydma_region_t *dst;
    uint64_t dst_offset;
    anydma_region_t *src;
    uint64_t src_offset;
    uint64_t length;
} anydma_segment_t;

#define ANYDMA_MAX_SEGMENTS (1U << 28)

/*
 * Copies many segments, over any regions of `dma`, as one op and in no particular order. The array
 * may be reused as soon as the call returns. A segment that continues the one before it in both
 * regions is merged with it. No destination may overlap another destination or a source. The first
 * failure stops the list, unless it has ANYDMA_COPY_KEEP_GOING.
 */
int anydma_copy_list(anydma_t *dma, const anydma_segment_t *segments, size_t count,
                     const anydma_copy_opts_t *opts, anydma_op_t **op);

/* ---- Ops ----------------------------------------------------------------------------------- */

/* Waits up to `timeout_ms` (-1: forever, 0: just look). The op's status, or -EINPROGRESS. */
int anydma_op_wait(anydma_op_t *op, int timeout_ms);

/* Asks the op to stop, and returns. It still has to be waited for, and ends 0 or -ECANCELED. */
int anydma_op_cancel(anydma_op_t *op);

/* The op's result, or its progress if it is still running. Returns 0 whatever its status is. */
int anydma_op_result(anydma_op_t *op, anydma_result_t *result);

/*
 * The status of `count` segments from `first`: 0 if every byte arrived, -EINPROGRESS, the error
 * that hit the segment, or -ECANCELED if the op stopped before finishing it. -ERANGE.
 */
int anydma_op_segments(anydma_op_t *op, size_t first, size_t count, int *status);

/* Gives up an op's handle. A running op goes on, detached. NULL is ignored. */
void anydma_op_release(anydma_op_t *op);

/*
 * A descriptor for poll or epoll that is readable while anydma_completion_take() has an op to give.
 * It belongs to the context: do not read or close it.
 */
int anydma_completion_fd(anydma_t *dma, int *fd);

/*
 * The oldest ANYDMA_COPY_COMPLETION op that has ended and has been neither taken nor released. It
 * is the handle that the copy returned, not a new one. -EAGAIN: there is none.
 */
int anydma_completion_take(anydma_t *dma, anydma_op_t **op);

/* ---- Ordering against a runtime's queues --------------------------------------------------- */

/*
 *              anydma_op_from_event() waits for       anydma_op_signal() releases
 *   ze         event: a host-visible ze event         event: the same, in the caller's wait list
 *   cuda, hip  event, or else all work now in stream  stream: all work that is put in it later
 *   opencl     event: a cl_event                      event: set to a new cl_event for the
 *                                                     caller's wait list; the caller releases it
 *   vulkan     event, value: a timeline semaphore     event, value: one that only we signal
 *                                                     stream: the VkQueue that waits, if it is
 *                                                     not the region's own
 *   xrt        event: an xrtRunHandle, once started   -
 *              stream: or else an xrt::run's address
 *   emu        value: an eventfd, until readable      value: an eventfd, which gets 1 added
 */
typedef struct anydma_event {
    size_t struct_size;
    void *event;
    void *stream; /* NULL is the default stream */
    uint64_t value;
} anydma_event_t;

/*
 * Makes an op that ends when a native event has happened, for a copy's `after` list. `region` is
 * any region in the event's context. The event must live until the op ends.
 * -ENOTSUP: the region's runtime has no events.
 */
int anydma_op_from_event(anydma_region_t *region, const anydma_event_t *event, anydma_op_t **op);

/*
 * Makes a queue of the caller's wait for `op`, with no host thread blocked. `region` is any region
 * in that queue's context. The signal always fires, on failure and cancel too, so read the op's
 * status before trusting the data. -ECANCELED: it is a buffer's op, and has failed already.
 *
 * Runtimes may wait for all their queues when memory is allocated, freed or registered, which
 * would deadlock. So while a signal is pending in a runtime, anydma_region_alloc() there waits for
 * it (-EBUSY after five seconds), and frees are put off: of its memory, and of other runtimes'
 * memory that it has imported for a copy.
 *
 * A device may also run our copy behind the queue that waits for it; each runtime's page in docs/
 * says how to avoid that. -ENOTSUP: the runtime has no signals, or they would deadlock as it is set
 * up. On Level Zero, such a signal fires early after ten seconds, and its op ends -EDEADLK.
 */
int anydma_op_signal(anydma_op_t *op, anydma_region_t *region, anydma_event_t *event);

/* ---- Explain ------------------------------------------------------------------------------- */

typedef struct anydma_route {
    size_t struct_size;
    const char *hops[ANYDMA_MAX_HOPS + 1]; /* then NULL */
    uint32_t direct;
    uint32_t usable;    /* it works, and can be forced with anydma_copy_opts_t.route */
    double seconds;     /* the planner's estimate, if usable */
    const char *reason; /* why it was rejected; for the chosen one, why it is not direct, or "" */
    uint32_t encrypted; /* it passes to or from a peer, and only by TLS */
    uint32_t reserved;
} anydma_route_t;

typedef struct anydma_plan {
    size_t struct_size;
    const anydma_route_t *chosen; /* NULL if no route meets the options */
    const anydma_route_t *const *rejected;
    size_t rejected_count;
} anydma_plan_t;

/*
 * Says which route a background copy would take for the bulk of its bytes, and why not the others.
 * It changes neither region, and the range may be larger than they are. It runs the first-use
 * check of a p2p route into a scratch buffer, except for a write to a disk. When no route meets the
 * options it still returns 0, and anydma_last_error() has the message that the copy would give.
 */
int anydma_explain(anydma_region_t *dst, uint64_t dst_offset, anydma_region_t *src,
                   uint64_t src_offset, uint64_t length, const anydma_copy_opts_t *opts,
                   anydma_plan_t **plan);

/* Frees a plan, with its routes and their reasons. NULL is ignored. */
void anydma_plan_release(anydma_plan_t *plan);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
