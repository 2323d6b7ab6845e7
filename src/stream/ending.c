/* Finishing and closing an end, and what it has to show. */
#include "stream/courier.h"

#include "base/thread.h"

#include <inttypes.h>

static int producer_verdict(const end_t *end, struct fault *fault)
{
    const struct stream *stream = end->stream;
    const end_t *consumer = end_opposite(end);
    bool left = consumer->finished || consumer->gone.code;
    bool told = !stream->courier || courier_has_told(stream->courier, !left);

    if (stream->posting || stream->copying || (!left && (stream->unlanded || !told)))
        return -EAGAIN;
    if (left && (stream->cut_short || !told)) {
        if (consumer->finished)
            fault_format(fault, -EPIPE, 0, "the stream's consumer has finished");
        else
            *fault = consumer->gone;
        return fault_prefix(fault, "not all frames have arrived");
    }
    if (!stream->failed)
        return 0;
    *fault = stream->first_failure;
    fault->code = -EBADMSG;
    return fault_prefix(fault, "%" PRIu64 " of %" PRIu64 " frames are lost; the first",
                        stream->failed, stream->committed);
}

static int end_verdict(const end_t *end, struct fault *fault)
{
    if (end->stream->shut.code) {
        *fault = end->stream->shut;
        return fault->code;
    }
    if (end->gone.code)
        return fault_set(fault, -ESHUTDOWN, 0, "this end of the stream has been closed");
    if (end->waits)
        return -EAGAIN;
    if (end->side == PRODUCER)
        return producer_verdict(end, fault);
    return stream_is_copying(end->stream, true) ? -EAGAIN : 0;
}

int anydma_stream_finish(anydma_stream_t *stream, int timeout_ms)
{
    uint64_t deadline = timeout_ms > 0 ? deadline_after_ms((uint64_t)timeout_ms) : 0;
    struct fault fault;
    int code;

    REQUIRE(stream);
    REFUSE_INHERITED(stream->stream->dma);
    stream_lock(stream->stream);
    stream->callers++;
    end_leave(stream, NULL);
    stream_changed(stream->stream);
    for (bool in_time = timeout_ms; (code = end_verdict(stream, &fault)) == -EAGAIN && in_time;)
        in_time = stream_sleep(stream->stream, timeout_ms < 0 ? FOREVER : deadline);
    stream->callers--;
    stream_changed(stream->stream);
    stream_unlock(stream->stream);
    if (code == -EAGAIN)
        fault_format(&fault, -EAGAIN, 0, "the stream's frames are not through yet");
    return code ? error_publish(&fault) : 0;
}

/* Stops the ops that touch the end's memory or its events, and waits for them. */
static void end_drain(end_t *end)
{
    struct stream *stream = end->stream;
    struct fault gone;

    fault_format(&gone, -EPIPE, 0, "the stream's %s was closed", end_name(end));
    end_leave(end, &gone);
    stream_changed(stream);
    while (end->callers || stream->posting)
        stream_sleep(stream, FOREVER);
    for (struct frame *frame = stream->frames; frame < stream->frames + stream->frame_count;
         frame++) {
        struct op *ops[] = {frame->copy, frame->waits[end->side][0], frame->waits[end->side][1]};

        for (size_t i = 0; i < COUNT_OF(ops); i++) {
            if (ops[i])
                op_stop(ops[i], -ECANCELED, gone.text);
        }
    }
    engine_advance(&stream->dma->engine);
    while (end->waits || stream->copying)
        stream_sleep(stream, FOREVER);
}

int anydma_stream_close(anydma_stream_t *stream)
{
    struct fault fault;

    if (!stream || context_is_inherited(stream->stream->dma))
        return 0;

    struct stream *whole = stream->stream;

    stream_lock(whole);
    end_drain(stream);
    stream_unlock(whole);

    int code = whole->courier ? whole->courier->dismiss(whole->courier, &fault) : 0;

    end_strip(stream);
    stream_lock(whole);

    bool last = !--whole->references;

    stream_unlock(whole);
    if (last)
        stream_destroy(whole);
    return code ? error_publish(&fault) : 0;
}

int anydma_stream_info(anydma_stream_t *stream, anydma_stream_info_t *info)
{
    REQUIRE(stream);
    REQUIRE(info);
    REFUSE_INHERITED(stream->stream->dma);

    struct stream *whole = stream->stream;

    stream_lock(whole);

    anydma_stream_info_t now = {
        .frame_size = whole->frame_size,
        .frame_count = whole->frame_count,
        .fd = stream->fd,
        .committed = whole->committed,
        .arrived = whole->arrived,
        .failed = whole->failed,
        .dropped = whole->dropped,
        .consumed = whole->consumed,
        .bytes = whole->bytes,
        .latency_median_ns = latency_percentile(&whole->latency, 50),
        .latency_p99_ns = latency_percentile(&whole->latency, 99),
        .latency_max_ns = whole->latency.max,
        .direct = whole->direct,
        .flags = whole->flags,
    };

    route_names(&whole->route, now.route);
    stream->polled = true;
    stream_changed(whole);
    stream_unlock(whole);
    return SIZED_RETURN(info, &now);
}
