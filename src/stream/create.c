/* Making and destroying a stream. */
#include "stream/state.h"

#include "base/descriptor.h"
#include "core/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STREAM_FLAGS (ANYDMA_STREAM_DROP_OLDEST | ANYDMA_STREAM_TRUST_FABRIC)
#define DEFAULT_FRAME_COUNT 4
/* No memory is as large, and a whole ring of such frames cannot overflow. */
#define MAX_FRAME_SIZE ((uint64_t)1 << 48)

int stream_request_read(struct stream_request *request, const anydma_stream_opts_t *given,
                        unsigned ends, struct fault *fault)
{
    const anydma_stream_opts_t *opts = &request->opts;

    if (SIZED_READ(&request->opts, given, fault) ||
        SIZED_READ(&request->frames[PRODUCER], opts->producer, fault) ||
        SIZED_READ(&request->frames[CONSUMER], opts->consumer, fault) ||
        request_read_opts(&request->copy, opts->copy, fault))
        return fault->code;
    request->given[PRODUCER] = opts->producer;
    request->given[CONSUMER] = opts->consumer;
    if (opts->flags & ~STREAM_FLAGS)
        return fault_set(fault, -EINVAL, 0, "unknown stream flags 0x%x",
                         opts->flags & ~STREAM_FLAGS);
    if ((unsigned)(request->given[PRODUCER] + request->given[CONSUMER]) != ends)
        return fault_set(fault, -EINVAL, 0, "the options must set %s",
                         ends == SIDES ? "both `producer` and `consumer`"
                                       : "one of `producer` and `consumer`: this end's");
    return 0;
}

static int shape_check(uint64_t frame_size, uint32_t frame_count, struct fault *fault)
{
    if (!frame_size || frame_size > MAX_FRAME_SIZE)
        return fault_set(fault, -EINVAL, 0,
                         "a frame_size of %" PRIu64 " is outside 1 byte to 256 TiB", frame_size);
    if (frame_count > ANYDMA_MAX_FRAMES)
        return fault_set(fault, -EINVAL, 0, "%u frames are over the limit of %d", frame_count,
                         ANYDMA_MAX_FRAMES);
    return 0;
}

static int stream_hear_refresh(struct tenant *tenant, struct region *region, struct fault *fault)
{
    (void)tenant;
    (void)region;
    (void)fault;
    return 0;
}

static void stream_hear_close(struct tenant *tenant)
{
    struct stream *stream = CONTAINER_OF(tenant, struct stream, tenant);

    stream_lock(stream);
    stream_changed(stream);
    stream_unlock(stream);
}

unsigned streams_count_on(const anydma_t *dma, const anydma_peer_t *peer)
{
    unsigned count = 0;

    list_for_each (at, &dma->tenants) {
        struct tenant *tenant = CONTAINER_OF(at, struct tenant, link);

        count += tenant->close == stream_hear_close &&
                 CONTAINER_OF(tenant, struct stream, tenant)->peer == peer;
    }
    return count;
}

static void stream_init(struct stream *stream, const struct stream_request *request)
{
    const anydma_copy_opts_t *copy = &request->copy;

    stream->tenant = (struct tenant){.refresh = stream_hear_refresh, .close = stream_hear_close};
    stream->frame_size = request->opts.frame_size;
    stream->flags = request->opts.flags;
    stream->copy_opts = (anydma_copy_opts_t){.struct_size = sizeof *copy,
                                             .flags = copy->flags & ~ANYDMA_COPY_COMPLETION,
                                             .priority = copy->priority,
                                             .timeout_ms = copy->timeout_ms};
    stream->references = request->given[PRODUCER] + request->given[CONSUMER];
    stream->joined = stream->copies;
    list_init(&stream->tenant.link);
    list_init(&stream->free);
    list_init(&stream->queue);
    list_init(&stream->reports);
    pthread_cond_init(&stream->drained, NULL);
    for (enum side side = PRODUCER; side < SIDES; side++) {
        stream->ends[side] =
            (end_t){.stream = stream, .side = side, .far = !request->given[side], .fd = -1};
        pthread_cond_init(&stream->ends[side].turn, NULL);
    }
    for (uint32_t i = 0; i < stream->frame_count; i++) {
        struct frame *frame = &stream->frames[i];

        frame->stream = stream;
        frame->index = i;
        list_init(&frame->link);
        list_init(&frame->report_link);
        /* A far producer starts with them all. */
        if (request->given[PRODUCER])
            list_append(&stream->free, &frame->link);
        else
            frame->state = FRAME_FILLING;
    }
}

static int stream_equip(struct stream *stream, const struct stream_request *request,
                        struct fault *fault)
{
    if (request->copy.route && !(stream->copy_opts.route = strdup(request->copy.route)))
        return fault_no_memory(fault);
    for (end_t *end = stream->ends; end < stream->ends + SIDES; end++) {
        if (end->far)
            continue;
        end->fd = descriptor_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        if (end->fd < 0)
            return fault_errno(fault, errno, "cannot make the stream's descriptor");
        if (end_furnish(end, &request->frames[end->side], fault))
            return fault->code;
    }
    if (stream_set_aside(stream, fault))
        return fault->code;
    return context_add_tenant(stream->dma, &stream->tenant, fault);
}

int stream_create(anydma_t *dma, const struct stream_request *request, bool copies,
                  struct stream **made, struct fault *fault)
{
    uint32_t count = request->opts.frame_count ? request->opts.frame_count : DEFAULT_FRAME_COUNT;
    int code = context_check(dma, fault);

    if (code || (code = shape_check(request->opts.frame_size, count, fault)))
        return code;

    struct stream *stream = calloc(1, sizeof *stream + count * sizeof *stream->frames);

    if (!stream)
        return fault_no_memory(fault);
    context_hold(dma);
    stream->dma = dma;
    stream->frame_count = count;
    stream->copies = copies;
    stream_init(stream, request);
    code = stream_equip(stream, request, fault);
    if (code)
        stream_destroy(stream);
    else
        *made = stream;
    return code;
}

void stream_destroy(struct stream *stream)
{
    context_remove_tenant(stream->dma, &stream->tenant);
    for (uint32_t i = 0; i < stream->frame_count; i++)
        anydma_op_release(stream->frames[i].handle);
    for (end_t *end = stream->ends; end < stream->ends + SIDES; end++) {
        end_strip(end);
        if (end->fd >= 0)
            close(end->fd);
        pthread_cond_destroy(&end->turn);
    }
    stream_put_back(stream);
    pthread_cond_destroy(&stream->drained);
    free((char *)stream->copy_opts.route);
    context_release(stream->dma);
    free(stream);
}

int anydma_stream_create(anydma_t *dma, const anydma_stream_opts_t *opts,
                         anydma_stream_t **producer, anydma_stream_t **consumer)
{
    struct stream_request request;
    struct stream *stream;
    struct fault fault;

    REQUIRE(producer);
    REQUIRE(consumer);
    *producer = *consumer = NULL;
    if (stream_request_read(&request, opts, SIDES, &fault) ||
        stream_create(dma, &request, true, &stream, &fault))
        goto fail;
    if (stream_rehearse(stream, &fault))
        goto destroy;
    *producer = &stream->ends[PRODUCER];
    *consumer = &stream->ends[CONSUMER];
    return 0;

destroy:
    stream_destroy(stream);
fail:
    fault_prefix(&fault, "cannot make the stream");
    return error_publish(&fault);
}
