/* Decides by which ways a peer may reach an export or a window, and opens them. */
#include "serve/server.h"

#include "base/descriptor.h"
#include "device/catalog.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

/* One offer in the making. */
struct draft {
    struct request *request;
    struct session *session;
    struct holding *holding;
    struct region *region;
    struct offer *offer;
    uint64_t flags; /* the region's, as they are now */
    bool guarded;
    struct fault fault; /* of the last way that could not be opened */
};

static const char guarded[] = "the export is guarded, so the exporter copies it through a window";

static void way_shut(struct draft *draft, enum peer_way way, const char *reason)
{
    snprintf(draft->offer->reasons[way], WIRE_REASON_SIZE, "%s", reason);
}

/* `code` is the outcome of a call that has filled in draft->fault. */
static bool way_open_unless(struct draft *draft, enum peer_way way, int code)
{
    if (code)
        way_shut(draft, way, draft->fault.text);
    else
        draft->offer->ways |= 1U << way;
    return !code;
}

static bool is_cached_mapping(uint64_t flags)
{
    const uint64_t obstacles = ANYDMA_TRAIT_UNCACHED | ANYDMA_TRAIT_MIGRATING | TRAIT_BRACKETED;

    return (flags & (ANYDMA_TRAIT_CPU_MAPPED | obstacles)) == ANYDMA_TRAIT_CPU_MAPPED;
}

static const char *staging_reason(const struct draft *draft)
{
    if (draft->flags & ANYDMA_TRAIT_FILE)
        return "the export is a file, which the exporter moves through a window";
    if (is_cached_mapping(draft->flags))
        return "the exporter has to look at this memory for each copy, and moves it through a "
               "window";
    return "the export is device memory, which the exporter moves through a window";
}

static int fd_attach(struct draft *draft, int fd)
{
    draft->request->fd = descriptor_copy(fd);
    return draft->request->fd < 0 ? fault_errno(&draft->fault, errno, "cannot pass a descriptor")
                                  : 0;
}

static int share_offer(struct draft *draft, bool fabric)
{
    struct holding *holding = draft->holding;

    /* The handle would go on naming the old allocation after it had been freed. */
    if (!(draft->flags & ANYDMA_TRAIT_STABLE))
        return fault_set(&draft->fault, -ENOTSUP, 0,
                         "the exported memory is movable; declare it stable to share it directly");

    int code = share_make(draft->region, draft->flags, holding->offset, holding->length, fabric,
                          &holding->share, &draft->fault);

    if (code)
        return code;
    if (fabric && holding->export && !(holding->writable && holding->share.exact) &&
        !(holding->export->flags & ANYDMA_EXPORT_TRUST_FABRIC))
        code = fault_set(&draft->fault, -ENOTSUP, 0,
                         "a fabric handle would let the peer write the whole allocation, which is "
                         "more than was exported; ANYDMA_EXPORT_TRUST_FABRIC allows that");
    else if (holding->share.fd >= 0)
        code = fd_attach(draft, holding->share.fd);
    if (code)
        share_end(draft->region, &holding->share);
    holding->shared = !code;
    draft->offer->share = holding->share;
    return code;
}

static void offer_host_memory(struct draft *draft)
{
    const struct region_ops *ops = draft->region->ops;

    draft->offer->address = draft->holding->offset;
    if (!ops || !ops->memfd)
        way_shut(draft, WAY_SHM, "the exporter did not allocate it with ANYDMA_TRAIT_IPC_FD");
    else if (way_open_unless(draft, WAY_SHM, fd_attach(draft, ops->memfd(draft->region))))
        return;
    draft->offer->address = 0;
    if (!draft->session->attaches) {
        way_shut(draft, WAY_CMA, "cross-memory attach is not allowed between the two");
        return;
    }
    draft->offer->address = (uintptr_t)region_cpu(draft->region, draft->holding->offset);
    way_open_unless(draft, WAY_CMA, 0);
}

static void offer_locally(struct draft *draft)
{
    bool of_host = is_cached_mapping(draft->flags) &&
                   (draft->flags & TRAITS_OF_HOST) == TRAITS_OF_HOST &&
                   (!draft->region->domain || draft->holding->plain);
    /* A reason stands under the way that would have been taken. */
    enum peer_way way = of_host || (draft->flags & ANYDMA_TRAIT_FILE) ? WAY_SHM : WAY_DEVICE_IPC;

    if (draft->guarded)
        way_shut(draft, way, guarded);
    else if (!draft->session->same_user)
        way_shut(draft, way,
                 "the peer is another user, or one that a user namespace hides, so the exporter "
                 "copies through a shared ring");
    else if (draft->flags & ANYDMA_TRAIT_FILE)
        way_shut(draft, WAY_SHM, staging_reason(draft));
    else if (of_host)
        offer_host_memory(draft);
    else
        way_open_unless(draft, WAY_DEVICE_IPC, share_offer(draft, false));
    draft->holding->irrevocable = draft->offer->ways;
}

static int party_ensure(struct session *session, struct fault *fault)
{
    server_t *server = session->server;
    struct ofi_settings settings = {session->way,
                                    *server->settings.nic ? server->settings.nic : NULL,
                                    .advertise = server->advertises ? server->address.host : NULL};
    socklen_t size = sizeof settings.local;
    struct nic_traits nic;

    if (session->party)
        return 0;
    getsockname(session->fd, (struct sockaddr *)&settings.local, &size);
    return ofi_party_open(server->dma->network->ofi, &settings, &session->party, &nic, fault);
}

static int exposure_offer(struct draft *draft)
{
    struct holding *holding = draft->holding;
    unsigned char *ticket = (unsigned char *)(draft->request->answer + 1);
    size_t size = 0;
    int code = ofi_expose(draft->session->party, draft->region, draft->flags, holding->offset,
                          holding->length, holding->writable, &holding->exposure, ticket, &size,
                          &draft->fault);

    if (code)
        holding->exposure = NULL;
    else
        draft->offer->ticket = (struct blob){ticket, (uint32_t)size};
    return code;
}

static void offer_by_network(struct draft *draft)
{
    enum peer_way way = draft->session->way;

    if (way == WAY_TLS && draft->holding->plain)
        way_open_unless(draft, way, 0);
    else if (way == WAY_TLS || (draft->flags & ANYDMA_TRAIT_FILE))
        way_shut(draft, way, staging_reason(draft));
    else if (draft->guarded)
        way_shut(draft, way, guarded);
    else
        way_open_unless(draft, way, exposure_offer(draft));
}

/* The device that brings a region to a fabric: the one that was named, its own, or any. */
static int fabric_device_find(const struct session *session, const struct region *region,
                              struct device **device, struct fabric_id *id, struct fault *fault)
{
    const struct settings *settings = &session->server->settings;
    struct catalog *catalog = session->server->dma->catalog;
    bool exact;

    if (session->local || session->transport != TRANSPORT_AUTO)
        return fault_set(fault, -ENOTSUP, 0, "this connection keeps to the transport %s",
                         transport_name(session->local ? TRANSPORT_LOCAL : session->transport));
    if (!settings_allow_fabric(settings))
        return fault_set(fault, -ENOTSUP, 0, "GPU fabrics are turned off");
    *device = region->device;
    if (!*settings->fabric_device && region->domain && !fabric_of(*device, id, fault))
        return 0;
    if (*settings->fabric_device
            ? catalog_find(catalog, settings->fabric_device, device, &exact, fault)
            : fabric_find(catalog, NULL, device, fault))
        return fault->code;
    return fabric_of(*device, id, fault);
}

static void offer_by_fabric(struct draft *draft)
{
    const struct ask *ask = &draft->holding->ask;
    struct offer *offer = draft->offer;
    struct device *device;
    struct fabric_id own;

    offer->on_fabric =
        !fabric_device_find(draft->session, draft->region, &device, &offer->fabric, &draft->fault);
    /* For other memory, that a server is on no fabric is not news. */
    if (!offer->on_fabric && (draft->flags & ANYDMA_TRAIT_IPC_FABRIC)) {
        fault_prefix(&draft->fault, "at the server");
        way_shut(draft, WAY_FABRIC, draft->fault.text);
    }
    if (!offer->on_fabric || !ask->on_fabric)
        return;
    if (draft->guarded)
        way_shut(draft, WAY_FABRIC, guarded);
    else if (!(draft->flags & ANYDMA_TRAIT_IPC_FABRIC))
        way_shut(
            draft, WAY_FABRIC,
            "the export is not fabric-capable, so the exporter moves it through memory that is");
    else if (fabric_of(draft->region->device, &own, &draft->fault) ||
             !fabric_equal(&own, &ask->fabric))
        way_shut(draft, WAY_FABRIC, "the export's device is on another fabric");
    else
        draft->holding->irrevocable = way_open_unless(draft, WAY_FABRIC, share_offer(draft, true));
}

static struct draft draft_begin(struct request *request)
{
    struct holding *holding = request->holding;
    struct draft draft = {request, request->session, holding, &holding->region->region,
                          .offer = &request->answer->offer};
    const struct region_ops *ops = draft.region->ops;
    struct traits traits;

    /* Memory that is not backed yet is offered as it was when it was wrapped. */
    if (region_current_traits(draft.region, holding->offset, holding->length, &traits,
                              &draft.fault))
        traits = draft.region->traits;
    draft.flags = traits.flags;
    draft.guarded = holding->export && (holding->export->flags & ANYDMA_EXPORT_GUARDED);
    holding->plain = is_cached_mapping(draft.flags) && !(ops && ops->inspect);
    draft.offer->size = holding->length;
    draft.offer->flags =
        (draft.flags & TRAIT_PUBLIC_MASK) | (holding->writable ? 0 : ANYDMA_TRAIT_READ_ONLY);
    draft.offer->page_size = traits.page_size;
    return draft;
}

int offer_export(struct request *request, struct fault *fault)
{
    struct draft draft = draft_begin(request);

    (void)fault;
    draft.offer->space = draft.holding->export->space;
    draft.offer->by_grant = draft.holding->export->flags & ANYDMA_EXPORT_BY_GRANT;
    draft.offer->space_offset = draft.holding->export->space_offset + draft.holding->offset;
    if (!draft.holding->length)
        return 0;
    if (draft.session->local) {
        offer_locally(&draft);
    } else {
        offer_by_network(&draft);
        offer_by_fabric(&draft);
    }
    return 0;
}

/* Fresh device memory holds whatever was there before, and the peer can read all of it. */
static int window_clear(anydma_region_t *window, struct fault *fault)
{
    anydma_region_t *zeros;
    int code = anydma_region_alloc(window->dma, "host", window->region.size, NULL, &zeros);

    if (!code)
        code = anydma_copy(window, 0, zeros, 0, window->region.size, NULL, NULL);
    anydma_region_release(zeros);
    return error_recall(fault, code);
}

/* A disk ends its reads in bursts, and a network needs enough slots to stay busy between them. */
static uint64_t window_length(uint64_t budget, enum peer_way way)
{
    uint64_t share = way == WAY_SHM || way == WAY_FABRIC ? budget / 4 : budget / 2;

    return min_u64(max_u64(align_down(share, WIRE_MIN_WINDOW), WIRE_MIN_WINDOW), WIRE_MAX_WINDOW);
}

static int window_allocate(struct request *request, struct fault *fault)
{
    struct holding *holding = request->holding;
    anydma_t *dma = request->session->server->dma;
    enum peer_way way = holding->ask.way;
    anydma_region_opts_t opts = {.traits = way == WAY_SHM ? ANYDMA_TRAIT_IPC_FD : 0,
                                 .label = "a peer's window"};
    struct device *device = NULL;
    struct fabric_id id;

    if (way == WAY_FABRIC) {
        opts.traits = ANYDMA_TRAIT_IPC_FABRIC;
        if (fabric_device_find(request->session, &request->window->region->region, &device, &id,
                               fault))
            return fault->code;
    }
    holding->writable = true;
    holding->length = window_length(dma->engine.staging_bytes, way);
    if (error_recall(fault, anydma_region_alloc(dma, device ? device->name : "host",
                                                holding->length, &opts, &holding->region)))
        return fault->code;
    return device ? window_clear(holding->region, fault) : 0;
}

int offer_window(struct request *request, struct fault *fault)
{
    enum peer_way way = request->holding->ask.way;
    bool by_rma = way == WAY_RDMA || way == WAY_OFI_TCP;

    if ((by_rma && party_ensure(request->session, fault)) || window_allocate(request, fault))
        return fault_prefix(fault, "at the server");

    struct draft draft = draft_begin(request);
    int code = 0;

    if (way == WAY_SHM)
        code = fd_attach(&draft, draft.region->ops->memfd(draft.region));
    else if (way == WAY_FABRIC)
        code = share_offer(&draft, true);
    else if (by_rma)
        code = exposure_offer(&draft);
    if (way_open_unless(&draft, way, code))
        return 0;
    *fault = draft.fault;
    return fault_prefix(fault, "at the server");
}
