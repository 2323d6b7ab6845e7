/* The requests that move an export's bytes. Every one is held to its lease's bounds and rights. */
#include "serve/server.h"

#include "core/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Flushes share their threads with opens and revokes, which a slow disk must not hold up. */
#define MAX_FLUSHERS 2

static int holding_use(struct request *request, uint64_t id, struct holding **used,
                       struct fault *fault)
{
    struct holding *holding = holding_find(request->session, id);

    if (!holding || holding->recalled || holding->released)
        return fault_set(fault, -ESTALE, 0, "the export has been revoked");
    holding->busy++;
    holding->streams += request_streams(request);
    *used = holding;
    return 0;
}

static uint64_t extents_total(const struct blob *extents)
{
    uint64_t total = 0;

    for (size_t i = 0; i < wire_extent_count(extents); i++)
        total += wire_extent(extents, i).length;
    return total;
}

static int extents_check(const struct holding *holding, const struct blob *extents, bool writing,
                         struct fault *fault)
{
    if (writing && !holding->writable)
        return fault_set(fault, -EBADF, 0, "the export is read-only");
    for (size_t i = 0; i < wire_extent_count(extents); i++) {
        struct extent_on_wire extent = wire_extent(extents, i);

        if (!range_fits(extent.offset, extent.length, holding->length))
            return fault_set(fault, -ERANGE, 0,
                             "%" PRIu32 " bytes at offset %" PRIu64
                             " run past the end of the export, which has %" PRIu64,
                             extent.length, extent.offset, holding->length);
    }
    return 0;
}

static int transfer_check(struct request *request, const struct transfer_request *transfer,
                          struct fault *fault)
{
    bool writing = request->type == MESSAGE_PUT || request->type == MESSAGE_DRAIN ||
                   (request->type == MESSAGE_CLAIM && transfer->writing);

    if (holding_use(request, transfer->lease, &request->holding, fault) ||
        extents_check(request->holding, &transfer->extents, writing, fault))
        return fault->code;
    if (request->holding->export && (request->holding->export->flags & ANYDMA_EXPORT_BY_GRANT) &&
        usage_begin(request, transfer, writing, fault))
        return fault->code;
    if (request->type == MESSAGE_CLAIM)
        return 0;
    if (request_streams(request))
        return request->holding->plain
                   ? 0
                   : fault_set(fault, -EINVAL, 0, "the export has to go through a window");
    if (holding_use(request, transfer->window, &request->window, fault))
        return fault->code;
    if (!request->holding->export || request->window->export ||
        !range_fits(transfer->window_offset, request->left, request->window->length))
        return fault_set(fault, -ERANGE, 0, "that is not between an export and a part of a window");
    return 0;
}

void request_seek(struct request *request)
{
    if (request->run)
        return;

    struct extent_on_wire extent = wire_extent(&request->extents, request->next_extent++);

    request->at =
        region_cpu(&request->holding->region->region, request->holding->offset + extent.offset);
    request->run = extent.length;
}

static void window_copy_now(struct request *request, const struct transfer_request *transfer)
{
    unsigned char *slot = region_cpu(&request->window->region->region, transfer->window_offset);

    request->extents = transfer->extents;
    request->session->copied = request->left;
    for (; request->left; request->run = 0) {
        request_seek(request);
        if (request->type == MESSAGE_FILL)
            memcpy(slot, request->at, request->run);
        else
            memcpy(request->at, slot, request->run);
        slot += request->run;
        request->left -= request->run;
    }
}

static void window_copy_ended(const struct op *op)
{
    struct request *request = op->user_data;

    request->fault = op->fault;
    if (op->fault.code)
        fault_prefix(&request->fault, "at the exporter");
    request_return(request);
}

static void segments_fill(anydma_segment_t *segments, const struct request *request,
                          const struct transfer_request *transfer)
{
    anydma_region_t *export = request->holding->region, *window = request->window->region;
    uint64_t slot = transfer->window_offset;

    for (size_t i = 0; i < wire_extent_count(&transfer->extents); i++) {
        struct extent_on_wire extent = wire_extent(&transfer->extents, i);
        uint64_t offset = request->holding->offset + extent.offset;

        segments[i] = request->type == MESSAGE_FILL
                          ? (anydma_segment_t){window, slot, export, offset, extent.length}
                          : (anydma_segment_t){export, offset, window, slot, extent.length};
        slot += extent.length;
    }
}

static int window_copy_post(struct request *request, const struct transfer_request *transfer,
                            struct fault *fault)
{
    const anydma_copy_opts_t opts = {.priority = transfer->priority, .user_data = request};
    size_t count = wire_extent_count(&transfer->extents), refused;
    anydma_segment_t one, *segments = count == 1 ? &one : malloc(count * sizeof *segments);
    struct op *op;

    if (!segments)
        return fault_no_memory(fault);
    segments_fill(segments, request, transfer);

    int code =
        request_build(request->session->server->dma, segments, count, &opts, &op, &refused, fault);

    if (segments != &one)
        free(segments);
    if (code)
        return code;
    op->on_end = window_copy_ended;
    if (request_check(op, &refused, fault) || routing_vet(op, fault) || engine_submit(op, fault)) {
        op_free(op);
        return fault_prefix(fault, "at the exporter");
    }
    request->op = op;
    list_append(&request->session->copies, &request->op_link);
    return 0;
}

void transfer_start(struct request *request, const struct message *message)
{
    const struct transfer_request *transfer = &message->transfer;
    struct fault fault;

    request->left = extents_total(&transfer->extents);
    /* NOLINTNEXTLINE(bugprone-signed-char-misuse,cert-str34-c): it is a number, -1 to 1 */
    request->rank.priority = transfer->priority;
    request->session->copied = 0;
    if (transfer_check(request, transfer, &fault))
        request->fault = fault;
    if (request->type == MESSAGE_PUT) {
        request->session->incoming = request;
        return;
    }
    if (!request->fault.code && request->window) {
        if (request->holding->plain && request->window->plain)
            window_copy_now(request, transfer);
        else if (window_copy_post(request, transfer, &fault))
            request->fault = fault;
        else
            return;
    }
    request_answer(request);
}

static void flusher_run(struct errand *errand)
{
    for (struct request *request = CONTAINER_OF(errand, struct request, errand), *next; request;
         request = next) {
        struct region *region = &request->holding->region->region;

        if (region->ops->flush(region, request->holding->since, &request->fault))
            fault_prefix(&request->fault, "at the exporter");

        /* The server lasts only as long as a request is out. */
        struct list *waiting = turnstile_leave(&request->session->server->flushes);

        next = waiting ? CONTAINER_OF(waiting, struct request, link) : NULL;
        request_return(request);
    }
}

void flush_start(struct request *request, const struct message *message)
{
    server_t *server = request->session->server;

    if (holding_use(request, message->transfer.lease, &request->holding, &request->fault) ||
        !request->holding->writable || !request->holding->region->region.file) {
        request_answer(request);
        return;
    }
    if (turnstile_enter(&server->flushes, MAX_FLUSHERS, &request->link))
        errand_send(server->dma, &request->errand, flusher_run);
}
