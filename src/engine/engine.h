/*
 * The engine runs ops. It has no thread of its own: it is a state machine under one lock, which
 * whoever posts an op or finishes a job takes forward. The lock is never held across I/O or a call
 * into a runtime.
 */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "base/spares.h"
#include "engine/journal.h"
#include "engine/op.h"
#include "engine/precedence.h"
#include "engine/staging_pool.h"

/* After the lanes of the host's runners come those for deadlines, frees, flushes at peers and
 * tasks. */
#define LANE_TIMER (RUNNER_FILE_PORT + 1)
#define LANE_DISPOSAL (LANE_TIMER + 1)
#define LANE_FAR_FLUSH (LANE_DISPOSAL + 1)
#define LANE_TASK (LANE_FAR_FLUSH + 1)
#define LANE_COUNT (LANE_TASK + 1)

/* What the first-use check found of one hop, one way, between a disk and a device. */
struct disk_verdict {
    struct list link;
    const struct hop *hop;
    uint64_t dst, src;
    char refusal[ANYDMA_MESSAGE_SIZE]; /* empty if it passed */
};

struct engine {
    /* Constant once the first op is posted. */
    struct planner planner;
    const struct hop *hops[PLANNER_MAX_HOPS];
    uint64_t staging_bytes;
    unsigned queue_depth;
    struct journal journal;

    struct spares spare_ops, spare_chunks, spare_flows, spare_links;

    pthread_mutex_t lock;
    struct staging_pool pools[PLANNER_MAX_STATIONS];
    uint64_t slot_bytes;     /* in use, in all pools */
    uint64_t far_slot_bytes; /* of those, by chunks that wait for a peer on their way */
    struct lane lanes[LANE_COUNT];
    struct list device_lanes;
    struct list ops;       /* that have not ended */
    struct list attention; /* ops that may be able to advance */
    struct list flows;
    size_t level_chunks[LEVEL_COUNT]; /* offered or in flight */
    struct precedence precedence;
    uint64_t disks_wary_until; /* monotonic_ns(): so long, the lowest level has a small window */
    struct list disk_verdicts;
    unsigned disk_verdict_count;
    uint64_t admissions;
    struct span cut_spans[STEP_MAX_SPANS]; /* scratch */
    struct list completions;
    int completion_fd; /* readable while there are completions; -1 until it is asked for */
    anydma_stats_t stats;
    pthread_cond_t drained;
    bool closing;  /* it takes no new op */
    bool stopping; /* its threads are to end */
};

/* ---- For the layer above. These take the lock themselves. ---- */

void engine_init(struct engine *engine, struct port *file_port, uint64_t staging_bytes,
                 unsigned queue_depth);

/* Makes a region, of the budget's size, a place that slots come from. The first is the host's. */
int engine_add_station(struct engine *engine, struct region *region, struct fault *fault);

/* Cancels all ops, waits for them, and ends the threads. */
void engine_stop(struct engine *engine);
void engine_destroy(struct engine *engine);

/* Starts an op, and holds its regions. A blocking one has ended when this returns. */
int engine_submit(struct op *op, struct fault *fault);

/* False if the op has not ended by `deadline`. */
bool engine_wait(struct op *op, uint64_t deadline);
void engine_cancel(struct op *op);
void engine_result(struct op *op, anydma_result_t *result);
void engine_segments(struct op *op, size_t first, size_t count, int *status);
void engine_release(struct op *op);
void engine_stats(struct engine *engine, anydma_stats_t *stats);

/* An outpost hands back steps that have their outcome; or none, once it has settled. */
void engine_steps_ended(struct engine *engine, struct list *steps);

/* Stops every op that uses a peer's region which is gone. */
void engine_stop_gone(struct engine *engine);

/* The descriptor, or a negative errno. */
int engine_completion_fd(struct engine *engine);
struct op *engine_take_completion(struct engine *engine);

/* Says that a gate is coming, or is not after all. False: see task_bar_signals(). */
bool engine_book_signal(struct op *op);
void engine_unbook_signal(struct op *op);

/* False if the op's status is final already; the gate is then still the caller's to end. */
bool engine_add_gate(struct op *op, struct native_link *gate);

/* Holds the regions of segment `*at`, gives their traits, and skips to the next pair, if any. */
bool engine_hold_pair(struct op *op, size_t *at, struct use *dst, struct use *src);

/* These two call the runtime, so no lock is held. They do not free the link. */
void gate_end(struct native_link *gate);
void watch_end(struct native_link *watch);

/* Runs the first-use check of an open junction, with no lock held. -ENOTSUP with the reason. */
int disk_check(struct engine *engine, struct junction *junction, struct fault *fault);

/* ---- Within the engine, with the lock held. ---- */

/* Has engine_advance() look at an op. */
void engine_attend(struct op *op);

/* Takes everything as far as it can go. Call it before giving up the lock. */
void engine_advance(struct engine *engine);

/* QUEUE_CALLER gives the device's lane for chores. NULL: out of memory. */
struct lane *engine_device_lane(struct engine *engine, const struct device *device,
                                enum queue_role role);

/* NULL: out of memory, and the op has failed. */
struct chunk *engine_take_chunk(struct op *op);
void engine_give_chunk(struct engine *engine, struct chunk *chunk);

const struct disk_verdict *disk_verdict_find(struct engine *engine, const struct hop *hop,
                                             const struct use *dst, const struct use *src);

void op_inherit_failure(struct op *op, const struct op *dependency);
void watch_start(struct op *op);
void watch_close(struct op *op);
/* Fails an op that has come to its end, if a gate of it has let the caller's queue through. */
void gates_check(struct op *op);
void gates_release(struct op *op);

#endif
