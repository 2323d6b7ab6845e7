/* Makes a region of a lease, by mapping or importing what the server offered. */
#include "remote/link.h"

#include "base/thread.h"
#include "peer/peer_hops.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CLOSE_POLL_MS 200
#define WAY(way) (1U << (way))
#define WAYS_OF_ONE_HOST (WAY(WAY_SHM) | WAY(WAY_CMA) | WAY(WAY_DEVICE_IPC))

struct flush {
    struct call call;
    link_t *link;
    bool answered;
};

static void flush_answered(struct call *call)
{
    struct flush *flush = CONTAINER_OF(call, struct flush, call);
    link_t *link = flush->link;

    pthread_mutex_lock(&link->lock);
    flush->answered = true;
    pthread_cond_broadcast(&link->flushed);
    pthread_mutex_unlock(&link->lock);
}

static int face_flush(struct region *region, uint64_t since, struct fault *fault)
{
    link_t *link = lease_of(region)->link;
    struct flush flush = {.call.answered = flush_answered, .link = link};

    (void)since; /* the exporter answers for all that the lease has written */
    flush.call.request.type = MESSAGE_FLUSH;
    flush.call.request.transfer.lease = lease_of(region)->offer.lease;
    list_init(&flush.call.list);
    link_call(link, &flush.call);
    pthread_mutex_lock(&link->lock);
    while (!flush.answered) {
        /* A server that answers pings and nothing else must not keep the context from closing. */
        if (thread_wait_until(&link->flushed, &link->lock, deadline_after_ms(CLOSE_POLL_MS)) ||
            !link->dma->closed)
            continue;
        pthread_mutex_unlock(&link->lock);
        if (link_withdraw(link, &flush.call))
            return fault_set(fault, -ECANCELED, 0, "the context was closed");
        pthread_mutex_lock(&link->lock);
    }
    pthread_mutex_unlock(&link->lock);
    *fault = flush.call.fault;
    return fault->code;
}

static int face_map(struct lease *lease, struct fault *fault)
{
    const struct offer *offer = &lease->offer;
    struct region *region = &lease->face.region;
    bool writable = !(offer->flags & ANYDMA_TRAIT_READ_ONLY);

    if (lease->fd < 0)
        return fault_set(fault, -EMFILE, 0, "there was no descriptor free for the shared memory");
    if (pages_join(&lease->pages, lease->fd, writable, fault))
        return fault->code;
    /* A child could not use it, and would keep it from being freed. */
    madvise(lease->pages.base, lease->pages.length, MADV_DONTFORK);
    /* A connection may have more exports open than a process has descriptors. */
    close(lease->fd);
    lease->fd = -1;
    if (!range_fits(offer->address, offer->size, lease->pages.length))
        return fault_set(fault, -EPROTO, 0, "the shared memory is smaller than the export");
    lease->remote.populated = calloc(offer->size / SHM_BLOCK + 1, sizeof(atomic_uchar));
    region->cpu = lease->pages.base + offer->address;
    region->traits.flags |= TRAITS_OF_HOST | TRAIT_SHARED;
    if (writable && is_aligned(offer->address, pages_base_size()))
        region->traits.flags |= TRAIT_REGISTRABLE;
    return 0;
}

static int face_import(struct lease *lease, struct device *fabric_device, struct fault *fault)
{
    struct region *region = &lease->face.region;

    lease->offer.share.fd = lease->fd;

    int code =
        share_import(region, lease->link->dma->catalog, &lease->offer.share, fabric_device, fault);

    if (!code && !fabric_device)
        region->traits.flags |= TRAIT_SHARED;
    return code;
}

static int face_open_way(struct lease *lease, enum peer_way way, struct device *fabric_device,
                         struct fault *fault)
{
    const struct offer *offer = &lease->offer;

    switch (way) {
    case WAY_SHM:
        return face_map(lease, fault);
    case WAY_DEVICE_IPC:
        return face_import(lease, NULL, fault);
    case WAY_FABRIC:
        return face_import(lease, fabric_device, fault);
    case WAY_RDMA:
    case WAY_OFI_TCP:
        return ofi_target_open(lease->link->party, offer->ticket.bytes, offer->ticket.size,
                               offer->size, &lease->target, fault);
    default:
        return 0;
    }
}

/* What the server offers is not taken on trust: an address, say, only from this user. */
static unsigned link_ways(const link_t *link, const struct device *fabric_device)
{
    if (!link->local)
        return WAY(link->way) | (fabric_device ? WAY(WAY_FABRIC) : 0);
    return WAY(WAY_SHM) | (link->attaches ? WAY(WAY_CMA) : 0) |
           (link->same_user ? WAY(WAY_DEVICE_IPC) : 0);
}

/* Gives the ways that are open. `fault` is left with the last failure. */
static unsigned face_open_ways(struct lease *lease, struct device *fabric_device,
                               struct fault *fault)
{
    unsigned wanted = lease->offer.ways & link_ways(lease->link, fabric_device), open = 0;

    for (enum peer_way way = 0; way < WAY_COUNT; way++) {
        char *reason = lease->offer.reasons[way];

        lease->remote.traits.refusals[way] = reason;
        if (!(wanted & WAY(way)) || (open & WAYS_OF_ONE_HOST))
            continue;
        if (face_open_way(lease, way, fabric_device, fault)) {
            snprintf(reason, WIRE_REASON_SIZE, "%s", fault->text);
            continue;
        }
        lease->remote.traits.refusals[way] = NULL;
        open |= WAY(way);
    }
    return open;
}

/* Where the whole connection lacks a way, this side knows best why. The lock is held. */
static void face_add_reasons(struct lease *lease)
{
    const link_t *link = lease->link;

    for (enum peer_way way = 0; way < WAY_COUNT; way++) {
        bool of_interest = way == WAY_CMA      ? *lease->offer.reasons[way]
                           : way == WAY_FABRIC ? lease->offer.on_fabric
                                               : true;

        if (of_interest && *link->reasons[way])
            snprintf(lease->offer.reasons[way], WIRE_REASON_SIZE, "%s", link->reasons[way]);
    }
}

static void face_take_windows(struct lease *lease)
{
    struct remote *remote = &lease->remote;

    pthread_mutex_lock(&lease->link->lock);
    face_add_reasons(lease);
    for (size_t kind = 0; kind < WINDOW_KINDS; kind++) {
        struct lease *window = lease->link->windows[kind];

        if (!window || (kind == WINDOW_FABRIC && !lease->offer.on_fabric))
            continue;
        region_hold(&window->face.region);
        lease->windows[kind] = window;
        remote->pools[remote->pool_count++] = &window->pool;
        if (window->slots)
            remote->pools[remote->pool_count++] = &window->slot_pool;
    }
    pthread_mutex_unlock(&lease->link->lock);
}

/* It is no TRAIT_SLOT: a disk fills those out to whole blocks, and the peer can read this one. */
static int window_finish(struct lease *lease, unsigned open, struct fault *fault)
{
    if (!open)
        return fault->code;
    if (lease->offer.size < WIRE_MIN_WINDOW || lease->offer.size > WIRE_MAX_WINDOW ||
        (lease->offer.flags & ANYDMA_TRAIT_READ_ONLY))
        return fault_set(fault, -EPROTO, 0, "it offered a window that is of no use");
    for (enum peer_way way = 0; way < WAY_COUNT; way++)
        *lease->offer.reasons[way] = '\0';
    return staging_pool_init(&lease->pool, &lease->face.region, fault);
}

int face_build(struct lease *lease, struct device *fabric_device, struct fault *fault)
{
    static const struct region_ops file_ops = {.flush = face_flush};
    const struct offer *offer = &lease->offer;
    struct region *region = &lease->face.region;
    struct remote *remote = &lease->remote;
    link_t *link = lease->link;

    snprintf(region->name, sizeof region->name, "peer");
    region->traits.page_size = pages_base_size();
    if (offer->flags & ANYDMA_TRAIT_FILE)
        region->ops = &file_ops;
    remote->traits = (struct peer_traits){
        link, lease->is_window, offer->flags & TRAIT_PUBLIC_MASK,
        .own_ways = link->local ? WAYS_OF_ONE_HOST : WAY(link->way), .nic = link->nic};
    remote->outpost = &link->outpost;
    remote->by_grant = offer->by_grant;
    remote->space = offer->space;
    remote->space_offset = offer->space_offset;
    remote->address = offer->address;
    fault_format(fault, -EPROTO, 0, "it offered no way to reach its window");

    unsigned open = face_open_ways(lease, fabric_device, fault);

    if (!(region->traits.flags & TRAIT_SHARED))
        region->traits.flags = (region->traits.flags & ANYDMA_TRAIT_IPC_FABRIC) | TRAIT_FAR;
    region->traits.flags |=
        ANYDMA_TRAIT_PEER | ANYDMA_TRAIT_STABLE | (offer->flags & ANYDMA_TRAIT_READ_ONLY);
    region->traits.peer = &remote->traits;
    region->remote = remote;
    region->place = (uintptr_t)link;
    if (lease->is_window)
        return window_finish(lease, open, fault);
    face_take_windows(lease);
    return 0;
}

void face_dismantle(struct lease *lease)
{
    if (lease->target)
        ofi_target_close(lease->target);
    pages_unmap(&lease->pages);
    free(lease->remote.populated);
    staging_pool_destroy(&lease->pool);
    staging_pool_destroy(&lease->slot_pool);
    anydma_region_release(lease->slots);
    for (size_t kind = 0; kind < WINDOW_KINDS; kind++)
        lease_release(lease->windows[kind]);
}
