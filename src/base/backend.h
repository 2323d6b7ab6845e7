/*
 * What a back end implements. It is one folder of src/device and one `struct backend`.
 *
 *   runtime   the vendor's library, opened once for each anydma context
 *   device    one of the runtime's devices
 *   domain    a device in one native context, ours or the caller's
 *   queue     a private stream of copies in a domain, used by one thread at a time
 *
 * Calls come from any thread, ours or the caller's, and several at once unless said otherwise. Each
 * leaves the thread's current device context as it found it. A failing call fills in `fault`,
 * returns its code, and leaves nothing behind. -ENOTSUP means "not this way": the engine takes
 * another route and shows the text as the reason. Any other code fails the op.
 *
 * The layer above keeps domain_open, queue_open, alloc, import_*, export_dmabuf, share_*,
 * p2p_enable and all that undo them away from the time when a gate is shut. The other calls must
 * therefore never allocate, free or register memory in the runtime, nor wait for the whole device.
 */
#ifndef BASE_BACKEND_H
#define BASE_BACKEND_H

#include "base/finding.h"
#include "base/list.h"
#include "base/region.h"
#include "base/spares.h"

#define RUNTIME_MAX_DEVICES 64
#define QUEUE_DEPTH 32

/* Lanes and blocking callers each get a queue of their own. */
enum queue_role {
    QUEUE_INBOUND,
    QUEUE_OUTBOUND,
    QUEUE_CALLER,
    QUEUE_COUNT,
};

struct device {
    /* Set by runtime_open. */
    char label[128];
    anydma_device_kind_t kind;
    uint8_t uuid[16];
    uint64_t memory_bytes;
    uint64_t default_flags;      /* ANYDMA_TRAIT_* of a default allocation */
    struct domain_traits traits; /* abilities, p2p_reach, position.pci, and costs if it has any */
    void *state;

    /* Set by the layer above, once runtime_open has returned. */
    struct runtime *runtime;
    unsigned index;
    char name[ANYDMA_NAME_SIZE];
    struct list domains;      /* guarded by the catalog's lock */
    bool opening;             /* likewise: a thread is opening a domain */
    bool located;             /* likewise: the topology has been asked, ... */
    struct position position; /* ... and said this */
};

struct runtime {
    /* Set before runtime_open. */
    const struct backend *backend;
    const char *emu;        /* anydma_config_t.emu */
    uint64_t staging_bytes; /* the pool, which a domain with DOMAIN_NEEDS_IMPORT imports whole */
    struct catalog *catalog;

    /* Set by runtime_open. */
    void *state;
    char version[64]; /* for `anydma info`; may stay empty */
    unsigned device_count;
    struct device devices[RUNTIME_MAX_DEVICES];
};

/* Work that waits until no gate of a runtime is shut. */
struct deferred {
    struct list link;
    void (*run)(struct deferred *deferred);
};

#define LINK_STATE_SIZE 64

struct domain {
    /* Set before domain_open, which may amend the traits. */
    struct device *device;
    struct domain_traits traits;
    bool foreign;           /* the native context is the caller's */
    anydma_native_t native; /* the caller's handles if foreign; else domain_open puts ours here */
    void *state;            /* set by domain_open */
    /* Of LINK_STATE_SIZE, for a watch or a gate that is more than a handle. */
    struct spares link_states;

    /* The rest belongs to the layer above. */
    void *queues[QUEUE_COUNT];
    unsigned next_ticket[QUEUE_COUNT]; /* each belongs to the thread that has the queue */
    atomic_bool caller_queue_taken;
    uint64_t id;
    unsigned references;       /* guarded by the catalog's lock */
    struct list link;          /* likewise */
    struct list verdicts;      /* likewise: of first-use checks */
    struct list registrations; /* guarded by the registration lock */
    struct deferred closing;
};

/* The answer to "whose memory is this?". */
struct owner {
    unsigned device;
    bool named; /* the caller named that one device, not just its runtime */
    /* Starts as the caller's handles. A `context` left NULL means our own domain of the device. */
    anydma_native_t native;
};

struct alloc_request {
    uint64_t traits; /* ANYDMA_TRAIT_* wanted. The layer above refuses a result that lacks one. */
    uint64_t page_size;
    const char *xclbin;
    uint32_t bank;
};

struct step;

/* One end of a transfer: a region of this runtime, or else bare host memory. */
struct transfer_end {
    struct region *region; /* of the queue's domain, but for the destination of a p2p copy */
    uint64_t offset;
    void *host; /* if `region` is NULL: any host address, which must not stay pinned afterwards */
};

/* At any alignment, of 1 byte to 1 GiB. The ends do not overlap, and at most one is bare. */
struct transfer {
    struct transfer_end dst, src;
    uint64_t length;
    /* If not NULL, the transfer is this step's spans, counted from the two ends: transfer_walk().
     */
    const struct step *spans;
};

struct share; /* see device/share.h */

/* Members marked "optional" may be NULL. */
struct backend {
    const char *name;
    const struct hop *disk_hop; /* optional: the vendor's own route from a disk */

    /* Loads the library and lists its devices. The fault is what `anydma info` shows. */
    int (*runtime_open)(struct runtime *runtime, struct fault *fault);
    void (*runtime_close)(struct runtime *runtime);

    /* Optional: reports what it knows beyond its devices, for `anydma info`. */
    void (*survey)(struct runtime *runtime, const struct finding_sink *sink);

    /*
     * Optional, for runtimes with pointers: whether the process has already loaded and started the
     * library, so that an unknown pointer might be its. It must not load or start anything.
     */
    bool (*runtime_in_use)(void);

    /*
     * Finds the device and context of `pointer` or, if that is NULL, of the handles in
     * owner->native (a buffer to wrap, or just a context to allocate in). owner->device starts as
     * the device that the caller named, or 0. -ENOENT: the pointer is not this runtime's;
     * the user reads that fault too, if they named the runtime.
     */
    int (*locate)(struct runtime *runtime, const void *pointer, struct owner *owner,
                  struct fault *fault);

    int (*domain_open)(struct domain *domain, struct fault *fault);
    void (*domain_close)(struct domain *domain);

    /* Optional: refuses handles that name the domain's context but contradict domain->native. */
    int (*domain_check)(const struct domain *domain, const anydma_native_t *native,
                        struct fault *fault);

    int (*alloc)(struct region *region, const struct alloc_request *request, struct fault *fault);

    /* `pointer` or native->buffer is one that `locate` placed in region->domain. */
    int (*wrap)(struct region *region, void *pointer, const anydma_native_t *native,
                struct fault *fault);

    /*
     * Optional: makes view->size bytes of host memory, whole pages, a region of view->domain for
     * the copy engine. Several domains may import the same pages. With DOMAIN_IMPORTS_HOST.
     */
    int (*import_host)(struct region *view, void *pages, struct fault *fault);

    /* Optional: the same for a whole dma-buf. `fd` stays the caller's. DOMAIN_IMPORTS_DMABUF. */
    int (*import_dmabuf)(struct region *view, int fd, struct fault *fault);

    /*
     * Optional: a handle of share->kind, which the region has, to the allocation that holds a
     * range. It sets the members from `fd` on.
     */
    int (*share_make)(struct region *region, uint64_t offset, uint64_t length, struct share *share,
                      struct fault *fault);

    /* Optional: makes that allocation a region of whole->domain. share->fd stays the caller's. */
    int (*share_import)(struct region *whole, const struct share *share, struct fault *fault);

    /* Optional: writes up to FABRIC_ID_SIZE bytes that name the device's fabric. */
    int (*fabric_identify)(struct device *device, uint8_t *id, struct fault *fault);

    /* Optional: readies `domain` for copies into `target`. May be called more than once. */
    int (*p2p_enable)(struct domain *domain, struct domain *target, struct fault *fault);

    /* Optional: lets the kernels of `domain` reach a region of it, or of a device in its reach. */
    int (*make_resident)(struct domain *domain, const struct region *region, struct fault *fault);

    /*
     * Copies. `ticket` is below QUEUE_DEPTH and free again once finished. Each started copy is
     * finished, in the order of starting. copy_start hands the copy to the device, and may block.
     * copy_finish sleeps until the bytes are visible to the host and to the device's other queues.
     * A transfer of several spans is one copy, and its step lasts until that is finished.
     * When either fails, the device no longer touches the memory.
     */
    int (*queue_open)(struct domain *domain, enum queue_role role, void **queue,
                      struct fault *fault);
    void (*queue_close)(struct domain *domain, void *queue);
    int (*copy_start)(struct domain *domain, void *queue, unsigned ticket,
                      const struct transfer *transfer, struct fault *fault);
    int (*copy_finish)(struct domain *domain, void *queue, unsigned ticket, struct fault *fault);

    /*
     * Optional: a watch is the caller's event, as we wait for it. watch_open runs on the caller's
     * thread. watch_poll does not block: 0, -EINPROGRESS or a failure. A watch may be closed early.
     */
    int (*watch_open)(struct domain *domain, const anydma_event_t *event, void **watch,
                      struct fault *fault);
    int (*watch_poll)(struct domain *domain, void *watch, struct fault *fault);
    void (*watch_close)(struct domain *domain, void *watch);

    /*
     * Optional: a gate holds the caller's queue back. gate_shut runs on the caller's thread.
     * gate_release lets the queue go on and ends the gate; gates are released in any order, and
     * perhaps before the queue has reached them. gate_check, itself optional, fails for a gate that
     * the back end had to open early, and the op with it; it runs under the engine's lock.
     */
    int (*gate_shut)(struct domain *domain, anydma_event_t *event, void **gate,
                     struct fault *fault);
    int (*gate_check)(const void *gate, struct fault *fault);
    void (*gate_release)(struct domain *domain, void *gate);
};

static inline const struct backend *domain_backend(const struct domain *domain)
{
    return domain->device->runtime->backend;
}

#endif
