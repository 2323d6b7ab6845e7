/*
 * A stream, as one process has it. A frame goes round
 *
 *     FREE -> FILLING -> QUEUED -> HELD -> RETURNED -> FREE
 *
 * and, somewhere after QUEUED begins, it lands: it arrives or fails. Between two processes each has
 * a whole stream, in which a courier plays the far end: it takes frames and gives them back as the
 * real one says.
 *
 * Frames move on at the ends of ops, where the engine's lock is held, so that lock guards all that
 * changes here. A local stream thus needs no thread.
 */
#ifndef STREAM_STATE_H
#define STREAM_STATE_H

#include "core/context.h"
#include "stream/latency.h"
#include "stream/letter.h"

#include <anydma/stream.h>

enum side {
    PRODUCER,
    CONSUMER,
    SIDES,
};

enum frame_state {
    FRAME_FREE,     /* in stream->free */
    FRAME_FILLING,  /* the producer's */
    FRAME_POSTING,  /* a thread is making ops for it, with no lock held */
    FRAME_QUEUED,   /* in stream->queue */
    FRAME_HELD,     /* the consumer's */
    FRAME_RETURNED, /* nobody's, but ops may still touch it */
};

/* An end's `after`, and its event. */
#define END_WAITS 2

struct frame {
    struct stream *stream;
    struct list link;
    struct list report_link; /* in stream->reports */
    uint32_t index;
    enum frame_state state;
    uint64_t sequence, length, tag;
    uint64_t ready_at; /* monotonic_ns() */
    uint64_t latency;
    bool landed;
    bool lent; /* the consumer here has taken it, and it has not been free since */
    enum fate fate;

    /* The ops that have yet to end. The engine keeps each until then. */
    struct op *waits[SIDES][END_WAITS];
    struct op *copy;
    anydma_op_t *handle; /* of the last copy, until the consumer takes it */
    struct fault fault;  /* its code is 0 unless the frame is lost */
};

struct anydma_stream {
    struct stream *stream;
    enum side side;
    bool far; /* the courier plays it */

    /* Constant until it is closed. A far end has them only where the copies are made. */
    anydma_frame_t *frames;
    anydma_region_t **regions;
    uint32_t region_count; /* 1, or one for each frame */
    uint64_t stride;       /* between the frames of one region */
    bool borrowed;         /* the regions are the caller's */
    uint32_t linked_count; /* of the frames whose domains have link states set aside */

    bool finished;
    struct fault gone;   /* why it is no longer there; the code is 0 until then */
    unsigned waits;      /* of its frames' */
    unsigned callers;    /* threads that use it while they do not hold the lock */
    unsigned sleepers;   /* on `turn`, ... */
    unsigned impatient;  /* ... and those of them that want an op */
    pthread_cond_t turn; /* a take would not wait */
    int fd;
    bool polled, readable; /* `fd` is kept true only once someone has it */
};

typedef struct anydma_stream end_t;

struct stream {
    anydma_t *dma;
    struct tenant tenant;
    uint64_t frame_size;
    uint32_t frame_count;
    bool copies; /* this process makes them */
    anydma_copy_opts_t copy_opts;
    end_t ends[SIDES];
    size_t spare_ops, spare_chunks, spare_flows, spare_links; /* set aside in the engine */

    struct courier *courier;   /* set once, before the caller has the stream */
    const anydma_peer_t *peer; /* likewise; only ever compared */
    uint32_t flags;
    unsigned references; /* one for each end that is here and has not been closed */
    struct fault shut;   /* -ESHUTDOWN once the context or the server is closed */
    struct list free, queue;
    struct list reports; /* landed here, which a far producer has to hear */
    unsigned posting, copying, unlanded, lent;
    bool joined;    /* both ends exist */
    bool cut_short; /* the consumer went while frames were on their way */
    bool wanting;   /* the producer has found the ring full, and no frame has come free since */
    pthread_cond_t drained;
    unsigned drainers;

    uint64_t committed, arrived, failed, dropped, consumed, bytes;
    struct fault first_failure;
    struct route route;
    bool direct;
    struct latency latency;

    struct frame frames[];
};

static inline void stream_lock(struct stream *stream)
{
    pthread_mutex_lock(&stream->dma->engine.lock);
}

static inline void stream_unlock(struct stream *stream)
{
    pthread_mutex_unlock(&stream->dma->engine.lock);
}

static inline end_t *end_opposite(const end_t *end)
{
    return &end->stream->ends[!end->side];
}

static inline const char *end_name(const end_t *end)
{
    return end->side == PRODUCER ? "producer" : "consumer";
}

static inline struct frame *frame_first(const struct list *list)
{
    return list_empty(list) ? NULL : CONTAINER_OF(list->next, struct frame, link);
}

static inline bool frame_waits(const struct frame *frame, enum side side)
{
    return frame->waits[side][0] || frame->waits[side][1];
}

/* create.c */

/* The caller's options, whole and checked. `frames` has those of the ends that it names. */
struct stream_request {
    anydma_stream_opts_t opts;
    anydma_copy_opts_t copy;
    anydma_frames_t frames[SIDES];
    bool given[SIDES];
};

/* With `ends` 1 or 2, as many as must be named. The shape is checked by stream_create(). */
int stream_request_read(struct stream_request *request, const anydma_stream_opts_t *given,
                        unsigned ends, struct fault *fault);
/* Makes the stream, and the memory of the ends that are named. The other is far. */
int stream_create(anydma_t *dma, const struct stream_request *request, bool copies,
                  struct stream **made, struct fault *fault);
/* No op of its frames is left. */
void stream_destroy(struct stream *stream);
/* How many of the context's streams were opened over a connection. The lock is held. */
unsigned streams_count_on(const anydma_t *dma, const anydma_peer_t *peer);

/* memory.c. No lock is held. */

int end_furnish(end_t *end, const anydma_frames_t *frames, struct fault *fault);
/* Makes room for the regions, which are then the caller's to fill in before end_lay_out(). */
int end_reserve(end_t *end, uint32_t region_count, uint64_t stride, struct fault *fault);
void end_lay_out(end_t *end);
void end_strip(end_t *end);
/* Refuses what a frame's copy would, and registers all that it may need. */
int stream_rehearse(struct stream *stream, struct fault *fault);

/* reserve.c. No lock is held. */

/* The most chunks that the stream's copies have at once. */
size_t stream_chunk_count(const struct stream *stream);
/* Each is undone by its opposite, even after a failure. An end has its frames meanwhile. */
int stream_set_aside(struct stream *stream, struct fault *fault);
void stream_put_back(struct stream *stream);
int end_set_aside(end_t *end, struct fault *fault);
void end_put_back(end_t *end);

/* cycle.c. The lock is held, and stream_changed() is the caller's to call afterwards. */

/* Gives a frame the next sequence number, and a place in the queue. */
void frame_enqueue(struct frame *frame);
/* It has arrived, or failed if frame->fault says so. */
void frame_land(struct frame *frame, uint64_t latency);
/* Takes it off its list. It is free once its ops have ended. */
void frame_retire(struct frame *frame, enum fate fate);
/* Has the frame follow ops to their ends. Any of them may be NULL, or have ended. */
void frame_follow(struct frame *frame, enum side side, anydma_op_t *const waits[END_WAITS],
                  anydma_op_t *copy);
/* The frame that may be dropped now, if any. */
struct frame *stream_victim(const struct stream *stream);
void frame_drop(struct frame *victim);
/* What a take would give: 0, -EAGAIN or an ending. `fault` may be NULL. */
int end_outlook(const end_t *end, bool impatient, struct fault *fault);
/* Why the end can begin nothing more, or 0. */
int end_refusal(const end_t *end, struct fault *fault);
/* Whether a frame is on its way that the consumer has `taken`, or else one that it has not. */
bool stream_is_copying(const struct stream *stream, bool taken);
/* It has finished, or with a reason has gone. */
void end_leave(end_t *end, const struct fault *why);
/* Wakes whoever can now go on. */
void stream_changed(struct stream *stream);
/* Waits for that. False at the deadline. */
bool stream_sleep(struct stream *stream, uint64_t deadline);

/* handover.c */

/* Posts the copy of frame->length bytes, with no lock held. */
int frame_post_copy(struct frame *frame, anydma_op_t *const waits[END_WAITS], anydma_op_t **copy,
                    struct fault *fault);

#endif
