/* Memory between processes: by a legacy handle, or that of its physical memory or of its pool. */
#include "device/gpu/allocation.h"

#include <fcntl.h>
#include <string.h>

/* What share->handle holds. It goes to peers, so a new field comes last and may be 0. */
struct ticket {
    uint64_t process;
    uint64_t pooled;
    struct gpu_ipc_handle handle; /* legacy or fabric */
    struct gpu_pool_pointer pointer;
};

_Static_assert(sizeof(struct ticket) <= SHARE_HANDLE_SIZE, "a share has room for it");
_Static_assert(offsetof(struct ticket, pooled) == 8 && offsetof(struct ticket, handle) == 16 &&
                   offsetof(struct ticket, pointer) == 80,
               "released peers look there");

/* The allocation, or the one mapping of a virtual range, that holds what is to be shared. */
struct origin {
    gpu_address base;
    uint64_t size;
    uint64_t used;         /* the bytes of it that are not padding of ours */
    gpu_physical physical; /* if it is ours */
    gpu_pool pool;
};

static int origin_find(const struct gpu_runtime *runtime, const struct region *region,
                       uint64_t address, uint64_t length, struct origin *origin,
                       struct fault *fault)
{
    const struct allocation *own = region->state;
    struct gpu_place place;

    if (own) {
        *origin =
            (struct origin){own->address, own->length, region->size, own->physical, own->pool};
        return 0;
    }
    if (gpu_describe(runtime, (void *)address, &place, fault))
        return fault->code;
    if (place.backing != GPU_BACKING_DEVICE || !place.start || place.end <= address)
        return fault_set(fault, -ENOTSUP, 0, "%s does not say which allocation holds this memory",
                         runtime->vendor->name);
    if (length > place.end - address)
        return fault_set(fault, -ENOTSUP, 0,
                         "the range spans several %s mappings, and a handle covers just one",
                         runtime->vendor->name);
    *origin = (struct origin){.base = (gpu_address)place.start, .pool = place.pool};
    origin->size = origin->used = place.end - place.start;
    return 0;
}

/* HIP's call to find a mapping's memory does not always count a reference, but is never needed. */
static int virtual_export(const struct gpu_runtime *runtime, const struct origin *origin,
                          unsigned type, void *handle, struct fault *fault)
{
    gpu_physical physical = origin->physical;

    if (!runtime->calls->virtual_export || (!physical && !runtime->calls->virtual_retain))
        return fault_set(fault, -ENOTSUP, 0, "this release of %s cannot export virtual memory",
                         runtime->vendor->name);
    if (!physical && gpu_call(runtime, fault, virtual_retain, &physical, origin->base))
        return fault->code;

    int status = gpu_call(runtime, fault, virtual_export, handle, physical, type, 0);

    if (!origin->physical)
        runtime->calls->virtual_release(physical);
    return status;
}

static int origin_export(const struct gpu_runtime *runtime, const struct origin *origin,
                         struct share *share, struct ticket *ticket, struct fault *fault)
{
    unsigned type = gpu_handle_types(share->kind);
    void *handle = type == GPU_HANDLE_FD ? (void *)&share->fd : &ticket->handle;

    if (!type)
        return gpu_call(runtime, fault, ipc_export, &ticket->handle, origin->base);
    if (!origin->pool)
        return virtual_export(runtime, origin, type, handle, fault);
    ticket->pooled = true;

    /* A pointer is exported from a pool that already is. */
    int status = gpu_call(runtime, fault, pool_export, handle, origin->pool, type, 0);

    if (!status)
        status = gpu_call(runtime, fault, pool_export_pointer, &ticket->pointer, origin->base);
    if (status)
        share_end(NULL, share);
    return status;
}

/* A handle gives all of a pool, and all of the block that a small allocation lies in. */
static bool origin_is_just(const struct origin *origin, const struct region *region,
                           uint64_t length, uint64_t kind)
{
    if (length != origin->used || (origin->pool && !region->state))
        return false;
    return kind != ANYDMA_TRAIT_IPC_LEGACY ||
           is_aligned((uintptr_t)origin->base | origin->size, BLOCK_SIZE);
}

static int share_failure(uint64_t kind, const char *need, struct fault *fault)
{
    if (fault->code == -EPERM && kind == ANYDMA_TRAIT_IPC_FABRIC)
        fault_prefix(fault, "%s", need);
    return fault->code;
}

int gpu_share_make(struct region *region, uint64_t offset, uint64_t length, struct share *share,
                   struct fault *fault)
{
    const struct gpu_domain *domain = region->domain->state;
    struct ticket ticket = {.process = share_process_id()};
    uint64_t address = region->address + offset;
    struct origin origin = {0};
    struct gpu_visit visit;
    int status = gpu_enter(domain->runtime, domain, &visit, fault);

    if (status)
        return status;
    status = origin_find(visit.runtime, region, address, length, &origin, fault);
    if (!status)
        status = origin_export(visit.runtime, &origin, share, &ticket, fault);
    gpu_leave(&visit);
    if (status)
        return share_failure(share->kind, "a fabric handle needs an IMEX channel", fault);
    if (share->fd >= 0)
        fcntl(share->fd, F_SETFD, FD_CLOEXEC);
    memcpy(share->handle, &ticket, sizeof ticket);
    share->size = origin.size;
    share->offset = address - (uintptr_t)origin.base;
    share->exact = origin_is_just(&origin, region, length, share->kind);
    return 0;
}

static struct ticket ticket_of(const struct share *share)
{
    struct ticket ticket;

    memcpy(&ticket, share->handle, sizeof ticket);
    return ticket;
}

/* The size is only the peer's word, and what lies past the import is our caller's memory. */
static int import_measure(const struct gpu_runtime *runtime, const struct allocation *memory,
                          struct fault *fault)
{
    gpu_address base = NULL;
    size_t size = 0;

    if (gpu_call(runtime, fault, memory_range, &base, &size, memory->address))
        return fault->code;

    /* HIP has no base for what it did not allocate. */
    uint64_t offset = base ? (uintptr_t)memory->address - (uintptr_t)base : 0;

    if (range_fits(offset, memory->length, size))
        return 0;
    return fault_set(fault, -ENOTSUP, 0, "the peer's allocation is smaller than it says");
}

/* The runtime counts the opens of one handle, and gives each the same address. */
static int legacy_import(const struct gpu_runtime *runtime, struct allocation *memory,
                         struct fault *fault)
{
    const struct gpu_ipc_handle handle = ticket_of(memory->share).handle;
    gpu_address address = NULL;
    int status = gpu_call(runtime, fault, ipc_open, &address, handle, GPU_IPC_LAZY_P2P);

    if (status && fault->native == GPU_INVALID_VALUE)
        status = gpu_call(runtime, fault, ipc_open, &address, handle, 0);
    if (status)
        return status;
    memory->address = address;
    return import_measure(runtime, memory, fault);
}

static void legacy_close(const struct gpu_calls *calls, const struct allocation *memory)
{
    if (!memory->address)
        return;
    /* As with an unmapping, nothing says that this waits for the caller's kernels. */
    calls->device_synchronize();
    calls->ipc_close(memory->address);
}

/* The runtime takes neither the descriptor nor the ticket over. */
static void *native_handle(const struct gpu_runtime *runtime, const struct share *share,
                           struct ticket *ticket)
{
    if (share->kind == ANYDMA_TRAIT_IPC_FABRIC)
        return &ticket->handle;
    return runtime->fd_by_address ? (void *)&share->fd : (void *)(intptr_t)share->fd;
}

static int virtual_import(const struct gpu_runtime *runtime, struct allocation *memory,
                          struct fault *fault)
{
    const struct share *share = memory->share;
    struct ticket ticket = ticket_of(share);
    int status = gpu_call(runtime, fault, virtual_import, &memory->physical,
                          native_handle(runtime, share, &ticket), gpu_handle_types(share->kind));

    /* Mapping more than there is fails, so the size needs no other check. */
    return status ? status : gpu_virtual_map(runtime, memory, 0, fault);
}

static int pooled_import(const struct gpu_runtime *runtime, struct allocation *memory,
                         struct fault *fault)
{
    const struct share *share = memory->share;
    struct ticket ticket = ticket_of(share);
    int status = gpu_call(runtime, fault, pool_import, &memory->pool,
                          native_handle(runtime, share, &ticket), gpu_handle_types(share->kind), 0);

    if (!status)
        status = gpu_allocation_grant(runtime, memory, fault);
    if (!status)
        status = gpu_call(runtime, fault, pool_import_pointer, &memory->address, memory->pool,
                          &ticket.pointer);
    return status ? status : import_measure(runtime, memory, fault);
}

static void pooled_close(const struct gpu_calls *calls, const struct allocation *memory)
{
    if (memory->address) {
        /* Freeing pooled memory waits for nothing. */
        calls->device_synchronize();
        calls->memory_free(memory->address);
    }
    if (memory->pool)
        calls->pool_destroy(memory->pool);
}

static const struct way legacy_way = {legacy_import, legacy_close};
static const struct way virtual_way = {virtual_import, gpu_virtual_free};
static const struct way pooled_way = {pooled_import, pooled_close};

/* NULL if the device has no such memory, in which case the runtime may lack the calls too. */
static const struct way *import_way(const struct gpu_domain *domain, uint64_t kind, bool pooled)
{
    const uint64_t *offers = domain->device->offers;

    if (kind == ANYDMA_TRAIT_IPC_LEGACY)
        return &legacy_way;
    if (pooled)
        return offers[GPU_MEMORY_POOLED] & kind ? &pooled_way : NULL;
    return offers[GPU_MEMORY_VIRTUAL] & kind && domain->runtime->calls->virtual_import
               ? &virtual_way
               : NULL;
}

int gpu_share_import(struct region *whole, const struct share *share, struct fault *fault)
{
    const struct gpu_domain *domain = whole->domain->state;
    const struct ticket ticket = ticket_of(share);
    const struct allocation plan = {
        .domain = domain,
        .way = import_way(domain, share->kind, ticket.pooled),
        .share = share,
        .length = share->size,
    };

    if (!plan.way)
        return fault_set(fault, -ENOTSUP, 0, "%s cannot import %s memory", whole->device->name,
                         anydma_trait_name(share->kind));
    if (plan.way != &virtual_way && ticket.process == share_process_id())
        return fault_set(fault, -ENOTSUP, 0,
                         "%s cannot open this kind of handle in the process that made it",
                         domain->runtime->vendor->name);
    if (!gpu_allocation_make(whole, &plan, fault))
        return 0;
    return share_failure(
        share->kind, "both processes need the same IMEX channel, and nvidia-imex running", fault);
}
