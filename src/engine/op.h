/* An op, and the units of work that it is cut into. All of it is guarded by the engine's lock. */
#ifndef ENGINE_OP_H
#define ENGINE_OP_H

#include "base/remote.h"
#include "engine/block_table.h"
#include "engine/lane.h"
#include "plan/planner.h"
#include "plan/split.h"

/* Work for an op that moves no bytes. */
struct chore {
    struct job job;
    /* On a lane, with no lock held. May be NULL. */
    int (*run)(struct chore *chore, struct fault *fault);
    /* Then with the lock held; `fault` is NULL on success. May be NULL, and may free the chore. */
    void (*done)(struct chore *chore, const struct fault *fault);
};

/* A region as one op uses it. */
struct use {
    struct region *region;
    struct traits traits; /* as found at submission, less what has proved false since */
    struct range {
        uint64_t start, end, bytes; /* the hull of what is touched, and how much of it */
    } read, written;
    uint64_t size; /* at submission */
    bool patchy;   /* its hull does not have one set of traits */
    bool held;     /* the op has had a reference since it was built, and is not yet submitted */
    bool reserved, bracket_open;
    struct junction *junctions; /* with files, if it is memory */
    struct chore chore;
};

struct segment {
    uint64_t dst_offset, src_offset, length;
    uint64_t left;     /* not delivered yet */
    uint32_t dst, src; /* in op->uses */
    int32_t error;
    bool joins; /* it continues the segment before it, in both regions */
};

/* Bytes that go by one route: joined segments, many small runs between two regions, or a strand. */
struct piece {
    size_t segment;
    uint64_t skip, length;
    uint64_t planned_length; /* stays as it is while `length` is used up */
    uint64_t dst_flags, src_flags;
    bool edge;
    struct scatter scatter;
};

/* A disk's p2p hop, opened for one pair of an op's regions. */
struct junction {
    struct chore chore;
    struct junction *next;
    const struct hop *hop;
    const struct segment *segment;
    struct use dst, src; /* copies, for the chore to read with no lock held */
    uint64_t dst_offset, src_offset, length, block; /* of a piece that has not begun to move */
    bool proven, opened;
    void *state;
};

struct chunk {
    struct job job;
    struct piece piece;
    struct route route;
    unsigned stage;
    struct tally *tally;
    struct flow *flow;
    struct staging_pool *pools[ROUTE_MAX_SLOTS];
    uint64_t slots[ROUTE_MAX_SLOTS]; /* offsets in those */
    uint64_t skew, slot_size;        /* the data starts `skew` into the first slot */
    bool on_caller;
    void *hop_state;
    uint64_t dst_offset, src_offset; /* of its first byte */
    struct span *spans;              /* its own, if it has more than one */
    unsigned span_count;
    struct chunk_claim *claims[2]; /* on its source and its destination */
    struct outpost *outpost;       /* while that has its step */
    struct step step;
    uint64_t step_began; /* for the journal */
};

/* How many bytes went by one route. */
struct tally {
    struct tally *next;
    struct route route;
    uint64_t bytes;
    char reason[ANYDMA_MESSAGE_SIZE]; /* why it is not direct, or empty */
    char *rejected;                   /* for the journal: why no better route was taken; or NULL */
};

/* A hop that was refused between two of the op's regions. */
struct refusal {
    struct refusal *next, *same_bucket;
    uint32_t dst, src;
    struct ban ban;
    char text[ANYDMA_MESSAGE_SIZE];
};

/* The last plan made, since neighbours in a list mostly need the same one. */
struct memo {
    bool valid;
    uint32_t dst, src;
    uint64_t dst_flags, src_flags;
    unsigned size_class;
    struct scatter scatter; /* to within a factor of two */
    struct plan plan;
    struct tally *tally;
};

struct dependency {
    struct list link; /* in on->dependents */
    struct op *on, *op;
};

/* One of the caller's queues that waits for the op, or one of its events that the op waits for. */
struct native_link {
    struct chore chore;
    struct list link;
    struct domain *domain;
    void *handle;
    uint64_t since;
};

enum op_state {
    OP_WAITING,    /* for its dependencies */
    OP_MOVING,     /* cutting and running chunks */
    OP_CLOSING,    /* ending brackets and flushing files */
    OP_SIGNALLING, /* its status is final; the caller's queues are being released */
    OP_DISPOSING,  /* of regions that only it still held */
    OP_ENDED,
};

#define OP_INLINE_PIECES 4
#define OP_INLINE_DEPENDENCIES 2

struct op {
    struct engine *engine;
    struct journal_entry *entry; /* NULL unless the journal is on */

    /* Constant once submitted, but for the progress kept in segments and uses. */
    struct segment *segments;
    size_t segment_count;
    struct block_table *table; /* if the segments are strands of blocks */
    bool unnumbered;           /* its segments' numbers would mean nothing to the caller */
    void *owned;               /* its maker's, for owned_free() when the op is freed */
    void (*owned_free)(void *owned);
    struct use *uses;
    uint32_t use_count;
    struct dependency *dependencies;
    size_t dependency_count;
    uint32_t flags; /* ANYDMA_COPY_* */
    int priority;
    uint64_t deadline;      /* monotonic_ns(), or FOREVER */
    uint64_t durable_since; /* a region_new_serial() from before its first write */
    struct route forced;
    void *user_data; /* the caller's, or else for on_end */
    uint64_t total_bytes;
    bool blocking;
    struct task_run *task; /* see task.h */
    /* Optional: told of its end, with the lock held, so it can only take note and wake a thread. */
    void (*on_end)(const struct op *op);
    struct junction *borrowed; /* in a first-use check: the hop on trial, already open */

    enum op_state state;
    unsigned signals;    /* queues of the caller's that have been made to wait for it */
    bool signals_barred; /* no more may be */
    bool lingers;        /* its end waits for another op's gate */
    bool stopped;        /* cancelled, or past its deadline */
    unsigned references; /* the caller's and the engine's */
    struct list link;    /* in engine->ops, and once ended perhaps in engine->completions */
    struct list attention_link;
    struct list dependents, gates;
    size_t unmet_dependencies;
    struct native_link *watch;
    struct chore timeout;
    struct list chunks; /* in flight */
    unsigned chores;    /* in flight */
    struct lane caller; /* served by a blocking op's thread; others wait on it for the end */

    /* Cutting. */
    size_t next_segment;
    struct piece *pieces; /* a stack */
    size_t piece_count, piece_capacity;
    struct memo memos[2];             /* for bulk and for edges */
    struct refusal *refusals;         /* the latest first */
    struct refusal **refusal_buckets; /* one for each segment, once there is a refusal */
    struct chunk *offered;            /* cut, and waiting in its flow for admission */
    struct list flow_link;

    /* The result. */
    struct tally *tallies;
    uint64_t direct_bytes, staged_bytes, cached_bytes;
    const struct op *followed;  /* a task's child, whose bytes count while it runs */
    const struct tally *detour; /* a route, not direct, that took more than an edge */
    bool inherited;             /* the fault is a dependency's */
    struct fault fault;         /* the first; its code is 0 until then */

    struct fault survived; /* the first that it went on past; `fault` once all has moved */

    struct segment inline_segment;
    struct use inline_uses[2];
    struct piece inline_pieces[OP_INLINE_PIECES];
    struct dependency inline_dependencies[OP_INLINE_DEPENDENCIES];
    struct tally inline_tally; /* the first */
};

/* An empty op with room for `count` segments, or NULL. It holds no region until it is submitted. */
struct op *op_create(struct engine *engine, size_t count);
void op_free(struct op *op);

/* Takes the op as far as it can go now. */
void op_advance(struct op *op);

/* Keeps the first failure. No new chunk starts, but those on their way go on. */
void op_fail(struct op *op, const struct fault *fault);

/* A failure of some segments only: the same, unless the op is to keep going. */
void op_fail_part(struct op *op, const struct fault *fault);

/* As op_fail(), and takes back the chunks that no lane has started. */
void op_stop(struct op *op, int code, const char *why);

/* Queues a chore on the lane that serves `domain`, which may be NULL. */
void chore_post(struct op *op, struct chore *chore, struct domain *domain);
void chore_post_to(struct op *op, struct chore *chore, struct lane *lane);

/* Enters it with the ops in op->dependencies. */
void op_link_dependencies(struct op *op);

/* The op's tally of a route, made if need be; NULL for want of memory. `reason` may be NULL. */
struct tally *op_tally(struct op *op, const struct route *route, const char *reason);

/* The tally with the most bytes, or NULL. */
const struct tally *op_bulk(const struct op *op);
void op_result(const struct op *op, anydma_result_t *result);

/* ledger.c: how each of the caller's segments, or blocks, has fared. */

/* `length` bytes of a piece, from `skip`. */
struct piece piece_part(const struct op *op, struct piece piece, uint64_t skip, uint64_t length);
/* Notes that a piece has arrived, or has met `error`. Gives the caller's number for its start. */
size_t ledger_book(struct op *op, const struct piece *piece, int error);
void ledger_read(const struct op *op, size_t first, size_t count, int *status);
size_t op_status_count(const struct op *op);
/* Each puts "cannot copy SRC to DST" in front of a fault. */
int ledger_blame(const struct op *op, const struct segment *segment, size_t number,
                 struct fault *fault);
int segment_blame(const struct op *op, const struct segment *segment, struct fault *fault);

/* task.c: ops that their owners end. */

/* Makes the call that is due. True once the task has been finished and disposed of. */
bool task_move(struct op *op);
const char *task_name(const struct op *op);
void task_note_stop(struct op *op, const struct fault *why);
void task_note_failure(struct op *op, const struct fault *failure);

/* use_chores.c: what a region needs before and after an op's chunks. */

/* Whether the use can take this hop now. If not, the chore that readies it has been posted. */
bool use_ready(struct op *op, struct use *use, bool by_cpu, bool written);
void use_close(struct op *op, struct use *use);
void use_dispose(struct op *op, struct use *use);

/* junction.c: a disk's p2p hops. */

/* NULL if a chore must run first, or if the hop has been banned and the piece needs a new plan. */
struct junction *junction_ready(struct op *op, const struct piece *piece, const struct hop *hop);
void junctions_close(struct op *op, struct use *use);
/* These three need no lock. */
struct pairing junction_pairing(struct engine *engine, const struct use *dst,
                                const struct use *src);
int junction_open_hop(const struct hop *hop, const struct pairing *pairing, void **state,
                      struct fault *fault);
void junction_close_hop(const struct hop *hop, void *state);

/* scatter.c: small runs, taken together. */

/* Grows a small piece, whose run ends at `*next`, over the small runs that follow it. */
void scatter_gather(const struct op *op, struct piece *piece, size_t *next);
bool piece_is_scattered(const struct op *op, const struct piece *piece);
/* The bytes at the start of a piece that are contiguous at both ends. */
struct span piece_head(const struct op *op, const struct piece *piece);
/* Gives a chunk of a scattered piece its spans, and shortens it to as many as its route takes. */
void scatter_cut(const struct op *op, struct chunk *chunk);

/* cutter.c: turns segments into chunks. The first two need no lock before submission. */

unsigned run_split(const struct op *op, const struct segment *first, uint64_t length,
                   struct part parts[SPLIT_MAX_PARTS]);
/* Splits the run of joined segments at `first`, bulk first, and says where the next run starts. */
unsigned cutter_split(const struct op *op, size_t first, struct piece pieces[SPLIT_MAX_PARTS],
                      size_t *next);
bool cutter_has_more(const struct op *op);
/* The next chunk; or NULL if there is none, a chore must run first, or the op has failed. */
struct chunk *cutter_next(struct op *op);
/* Has a piece cut again. For want of memory, the op fails. */
void cutter_put_back(struct op *op, const struct piece *piece);

/* chunk_size.c */

/* A blocking copy that is over before another thread could have woken for it. */
bool op_is_small(const struct op *op);
/* Shortens a chunk's piece to what its route takes at once, and says who runs it. */
void chunk_measure(const struct op *op, struct chunk *chunk);

/* routing.c: gets pieces their routes. The first three need no lock before submission. */

#define DEMANDS (ANYDMA_COPY_DIRECT_ONLY | ANYDMA_COPY_STAGED)

struct plan_request routing_request(const struct op *op, const struct piece *piece);
/* Finds out whether routes meet the op's demands. */
int routing_vet(struct op *op, struct fault *fault);
int routing_no_route(const struct op *op, const struct piece *piece, const char *reason,
                     struct fault *fault);
/* NULL, with a fault, if there is no route. */
const struct memo *routing_plan(struct op *op, const struct piece *piece, struct fault *fault);
void routing_forget_plans(struct op *op);
/* Takes back a chunk that a hop would not carry, to be planned again with what that taught us. */
void routing_retry(struct op *op, const struct chunk *chunk);
/* Rules a hop out between a segment's regions, and copies the reason. False: out of memory. */
bool routing_ban(struct op *op, const struct segment *segment, struct ban ban);
/* The same for a direct hop, and has the op plan again. */
void routing_refuse(struct op *op, const struct segment *segment, const struct hop *hop,
                    const char *reason);
/* Whether a read from this source goes through the page cache where that has the data. */
bool op_may_use_cache(const struct op *op, const struct use *src);
/* The pools that only a segment's regions bring, in the order of their stations. */
size_t segment_pools(const struct op *op, const struct segment *segment,
                     struct staging_pool *pools[PLAN_MAX_STATIONS]);

/* claims.c: -EINPROGRESS if a claim has been posted as the chunk's step; 0 if it needs no more. */
int chunk_claim(struct chunk *chunk);
void chunk_unclaim(struct chunk *chunk);

/* pipeline.c: takes an admitted chunk through its stages. */
void chunk_launch(struct chunk *chunk);
void chunk_step_ended(struct chunk *chunk);
void chunk_withdraw(struct chunk *chunk);

#endif
