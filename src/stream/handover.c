/* Taking, committing and returning frames. */
#include "stream/state.h"

#include "base/thread.h"

#include <inttypes.h>

static int end_await(end_t *end, bool impatient, uint64_t deadline, struct fault *fault)
{
    struct stream *stream = end->stream;
    int code;

    for (bool in_time = deadline; (code = end_outlook(end, impatient, fault)) == -EAGAIN;) {
        if (end->side == PRODUCER && !stream->wanting) {
            stream->wanting = true;
            stream_changed(stream);
        }
        if (!in_time)
            return fault_set(fault, -EAGAIN, 0, "%s",
                             end->side == PRODUCER ? "the stream has no free frame"
                                                   : "no frame has come");
        end->sleepers++;
        end->impatient += impatient;
        in_time = thread_wait_until(&end->turn, &stream->dma->engine.lock, deadline);
        end->sleepers--;
        end->impatient -= impatient;
    }
    return code;
}

static void producer_take(end_t *end, anydma_frame_t *taken)
{
    struct stream *stream = end->stream;

    if (list_empty(&stream->free))
        frame_drop(stream_victim(stream));

    struct frame *frame = CONTAINER_OF(list_pop(&stream->free), struct frame, link);

    frame->state = FRAME_FILLING;
    *taken = end->frames[frame->index];
    taken->sequence = stream->committed;
}

/* `*copy` is the handle of the frame's copy, if this process made it. */
static int consumer_take(end_t *end, anydma_frame_t *taken, anydma_op_t **copy, struct fault *fault)
{
    struct frame *frame = CONTAINER_OF(list_pop(&end->stream->queue), struct frame, link);
    bool lost = frame->landed && frame->fault.code;

    if (!lost) {
        *taken = end->frames[frame->index];
        taken->length = frame->length;
    }
    taken->sequence = frame->sequence;
    taken->tag = frame->tag;
    *copy = frame->handle;
    frame->handle = NULL;
    frame->state = FRAME_HELD;
    frame->lent = true;
    end->stream->lent++;
    if (!lost)
        return 0;
    *fault = frame->fault;
    fault->code = -EBADMSG;
    frame_retire(frame, FATE_SKIPPED);
    return fault_prefix(fault, "frame %" PRIu64 " is lost", taken->sequence);
}

int anydma_stream_take(anydma_stream_t *stream, anydma_frame_t *frame, int timeout_ms,
                       anydma_op_t **op)
{
    uint64_t deadline = timeout_ms > 0 ? deadline_after_ms((uint64_t)timeout_ms) : 0;
    anydma_frame_t taken = {.index = UINT32_MAX};
    anydma_op_t *copy = NULL;
    struct fault fault;

    if (op)
        *op = NULL;
    REQUIRE(stream);
    REQUIRE(frame);
    REFUSE_INHERITED(stream->stream->dma);

    bool impatient = op && stream->side == CONSUMER;
    /* Both are better refused now than after the frame has left the ring. */
    int code = SIZED_RETURN(frame, &taken);

    if (!code && impatient && !stream->stream->copies)
        code = anydma_copy_list(stream->stream->dma, NULL, 0, NULL, &copy);
    if (code)
        return code;
    stream_lock(stream->stream);
    stream->callers++;
    code = end_await(stream, impatient, timeout_ms < 0 ? FOREVER : deadline, &fault);
    if (!code && stream->side == PRODUCER)
        producer_take(stream, &taken);
    else if (!code)
        code = consumer_take(stream, &taken, copy ? &(anydma_op_t *){NULL} : &copy, &fault);
    stream->callers--;
    stream_changed(stream->stream);
    stream_unlock(stream->stream);
    if (impatient && !code)
        *op = copy;
    else
        anydma_op_release(copy);
    SIZED_RETURN(frame, &taken);
    return code ? error_publish(&fault) : 0;
}

/* Makes one of the end's frames this thread's alone, until frame_yield(). */
static int frame_claim(end_t *end, const anydma_frame_t *given, bool to_commit,
                       struct frame **claimed, struct fault *fault)
{
    struct stream *stream = end->stream;
    struct frame *frame = given->index < stream->frame_count ? &stream->frames[given->index] : NULL;
    int code = 0;

    stream_lock(stream);
    if (!frame || frame->state != (end->side == PRODUCER ? FRAME_FILLING : FRAME_HELD) ||
        (end->side == CONSUMER && given->sequence != frame->sequence))
        code = fault_set(fault, -EINVAL, 0,
                         "this end of the stream does not hold that frame: it was never taken, or "
                         "has been handed back already");
    else if (to_commit)
        code = end_refusal(end, fault);
    if (!code) {
        frame->state = FRAME_POSTING;
        stream->posting += to_commit;
        end->callers++;
        *claimed = frame;
    }
    stream_unlock(stream);
    return code;
}

/* Gives up the lock. The end may be closed from then on. */
static void frame_yield(end_t *end, bool committing)
{
    end->stream->posting -= committing;
    end->callers--;
    stream_changed(end->stream);
    stream_unlock(end->stream);
}

/* An event is not looked at once the call that named it has failed. */
static void waits_withdraw(anydma_op_t *waits[END_WAITS])
{
    for (size_t i = 0; i < END_WAITS; i++) {
        if (waits[i]) {
            engine_cancel(op_of(waits[i]));
            engine_wait(op_of(waits[i]), FOREVER);
        }
    }
}

/*
 * Each wait is an op of its own, because one with two dependencies would end at the first failure,
 * while the other may still be using the frame.
 */
static int waits_post(const end_t *end, const struct frame *frame, anydma_op_t *after,
                      const anydma_event_t *event, anydma_op_t *waits[END_WAITS],
                      struct fault *fault)
{
    const anydma_copy_opts_t follower = {.after = &after, .after_count = 1};
    int code = after ? anydma_copy_list(end->stream->dma, NULL, 0, &follower, &waits[0]) : 0;

    if (!code && event)
        code = anydma_op_from_event(end->frames[frame->index].region, event, &waits[1]);
    return code ? error_recall(fault, code) : 0;
}

int frame_post_copy(struct frame *frame, anydma_op_t *const waits[END_WAITS], anydma_op_t **copy,
                    struct fault *fault)
{
    const struct stream *stream = frame->stream;
    const anydma_frame_t *to = &stream->ends[CONSUMER].frames[frame->index];
    const anydma_frame_t *from = &stream->ends[PRODUCER].frames[frame->index];
    anydma_copy_opts_t opts = stream->copy_opts;

    opts.after = waits;
    opts.after_count = waits && (waits[0] || waits[1]) ? END_WAITS : 0;

    int code = anydma_copy(to->region, to->region_offset, from->region, from->region_offset,
                           frame->length, &opts, copy);

    return code ? error_recall(fault, code) : 0;
}

static int frame_read(anydma_frame_t *whole, const anydma_frame_t *given, struct fault *fault)
{
    return SIZED_READ(whole, given, fault)
               ? fault->code
               : reserved_check(whole->reserved, "anydma_frame_t", fault);
}

static int commit_read(const end_t *end, anydma_frame_t *whole, const anydma_frame_t *given,
                       struct fault *fault)
{
    if (end->side != PRODUCER)
        return fault_set(fault, -EINVAL, 0,
                         "only a producer commits; a consumer calls anydma_stream_return()");
    if (frame_read(whole, given, fault))
        return fault->code;
    if (whole->length > end->stream->frame_size)
        return fault_set(fault, -ERANGE, 0,
                         "a frame of %" PRIu64 " bytes is over this stream's %" PRIu64,
                         whole->length, end->stream->frame_size);
    return 0;
}

static int commit_post(const end_t *end, struct frame *frame, anydma_op_t *after,
                       const anydma_event_t *event, anydma_op_t *waits[END_WAITS],
                       anydma_op_t **copy, struct fault *fault)
{
    int code = waits_post(end, frame, after, event, waits, fault);

    if (!code && end->stream->copies)
        code = frame_post_copy(frame, waits, copy, fault);
    if (code)
        waits_withdraw(waits);
    /* The engine may hear of it before the courier does. */
    if (code == -ESTALE && end_opposite(end)->far) {
        fault->code = -EPIPE;
        return fault_prefix(fault, "the stream's consumer has gone");
    }
    return code;
}

int anydma_stream_commit(anydma_stream_t *stream, anydma_frame_t *frame, anydma_op_t *after,
                         const anydma_event_t *event)
{
    anydma_op_t *waits[END_WAITS] = {NULL}, *copy = NULL, *unused = NULL;
    struct frame *claimed;
    anydma_frame_t whole;
    struct fault fault;

    REQUIRE(stream);
    REQUIRE(frame);
    REFUSE_INHERITED(stream->stream->dma);
    if (commit_read(stream, &whole, frame, &fault) ||
        frame_claim(stream, &whole, true, &claimed, &fault))
        return error_publish(&fault);
    claimed->length = whole.length;
    claimed->tag = whole.tag;
    claimed->fault.code = 0;
    claimed->ready_at = monotonic_ns();

    int code = commit_post(stream, claimed, after, event, waits, &copy, &fault);

    stream_lock(stream->stream);
    claimed->state = FRAME_FILLING;
    if (!code) {
        unused = claimed->handle;
        claimed->handle = copy;
        frame_enqueue(claimed);
        frame_follow(claimed, PRODUCER, waits, copy);
        whole.sequence = claimed->sequence;
    }
    frame_yield(stream, true);
    anydma_op_release(unused);
    anydma_op_release(waits[0]);
    anydma_op_release(waits[1]);
    return code ? error_publish(&fault) : SIZED_RETURN(frame, &whole);
}

int anydma_stream_return(anydma_stream_t *stream, const anydma_frame_t *frame, anydma_op_t *after,
                         const anydma_event_t *event)
{
    anydma_op_t *waits[END_WAITS] = {NULL};
    struct frame *claimed;
    anydma_frame_t whole;
    struct fault fault;

    REQUIRE(stream);
    REQUIRE(frame);
    REFUSE_INHERITED(stream->stream->dma);
    if (frame_read(&whole, frame, &fault) || frame_claim(stream, &whole, false, &claimed, &fault))
        return error_publish(&fault);

    int code = waits_post(stream, claimed, after, event, waits, &fault);

    if (code)
        waits_withdraw(waits);
    stream_lock(stream->stream);
    claimed->state = stream->side == PRODUCER ? FRAME_FILLING : FRAME_HELD;
    if (!code) {
        frame_follow(claimed, stream->side, waits, NULL);
        frame_retire(claimed, stream->side == PRODUCER ? FATE_SKIPPED : FATE_CONSUMED);
    }
    frame_yield(stream, false);
    anydma_op_release(waits[0]);
    anydma_op_release(waits[1]);
    return code ? error_publish(&fault) : 0;
}
