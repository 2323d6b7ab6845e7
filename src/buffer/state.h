/*
 * What buffers are made of.
 *
 *   pool      all of one context's buffers, under one lock
 *   ledger    one device's budget, and its replicas from the least recently used
 *   site      one of a buffer's devices
 *   replica   memory for a buffer, or for a window of it, and which chunks are valid there
 *   claim     one range of a use, in its buffer's queue
 *   mover     a task that waits for its turn and runs transfers
 *
 * A use is placed when it begins, on a forecast of where the chunks will be. What to copy is
 * decided only when its turn comes, from where they are. So a failure can spoil a forecast, but no
 * data.
 *
 * The pool's lock guards everything here, and comes before the engine's. Functions that say so give
 * it up meanwhile.
 */
#ifndef BUFFER_STATE_H
#define BUFFER_STATE_H

#include "buffer/chunks.h"
#include "core/context.h"

#include <anydma/buffer.h>
#include <stdalign.h>

/* Uses of up to this many ranges are kept for reuse. */
#define SPARE_CLAIMS 4

struct pool {
    pthread_mutex_t lock;
    struct list dead_replicas, dead_buffers; /* for pool_unlock() to dispose of */
    anydma_use_t *spare_uses;
    unsigned spare_count;
    size_t open_uses; /* that the caller has yet to end */
    uint64_t last_mark;
    bool closing;

    anydma_t *dma;
    atomic_uint references; /* the keeper's, and one for each buffer and mover */
    struct task keeper;     /* never finishes until the context closes, and so hears of that */
    struct list link;       /* guarded by the lock of the list of pools */
    pthread_cond_t changed; /* memory has been allocated or freed, or an eviction has failed */
    struct list ledgers, movers;
    struct list spilled;  /* replicas in spill files, by offset */
    unsigned write_backs; /* evictions that are copying */
};

struct ledger {
    struct list replicas;
    uint64_t pinned;  /* of `used`, what open uses hold */
    uint64_t used;    /* allocated, or about to be */
    uint64_t leaving; /* of `used`, what evictions will free */
    uint64_t budget;
    struct list link;
    struct device *device;
    anydma_region_t *spill;
    unsigned failures;    /* evictions that failed ... */
    struct fault failure; /* ... and the last one's cause */
};

/*
 * In a site, a replica and a buffer, what a use of resident data touches comes first and starts on
 * a cache line. With many buffers, the lines that it misses are most of its cost.
 */
#define CACHE_LINE 64

struct site {
    alignas(CACHE_LINE) char name[ANYDMA_NAME_SIZE]; /* as the caller gave it */
    uint64_t reach;        /* bit N: its kernels can use the replicas of site N in place */
    struct domain *domain; /* NULL for the host */
    uint64_t accesses;
    unsigned index;
    bool listed; /* by the caller, which the host need not be */
    bool allocating;

    struct ledger *ledger;
    uint64_t remote_accesses, remote_bytes;
    uint64_t migrations, bytes_in, bytes_out, evictions, spilled_bytes;
    uint64_t traits, page_size;
    uint32_t bank;
};

/* 64 chunks of a replica. */
struct holding {
    uint64_t valid;
    uint64_t forecast; /* valid once the uses that have begun have run */
    uint64_t busy;     /* a transfer is writing them ... */
    uint64_t fresh;    /* ... and nobody has written them elsewhere since it started */
};

struct replica {
    struct list link;        /* in buffer->replicas */
    struct list ledger_link; /* in its ledger, or in pool->spilled */
    anydma_buffer_t *buffer;
    struct site *site;     /* NULL for a spill file, and an origin that is no device's replica */
    struct ledger *ledger; /* NULL unless it counts against a budget */
    anydma_region_t *region;
    uintptr_t address; /* these three are the region's, to spare a use looking at that */
    void *handle;
    uint64_t handle_offset;
    struct stretch stretch;
    uint64_t shift; /* the buffer's byte N is at N + shift in the region */
    uint64_t size;
    uint64_t resident; /* bit N: made resident for site N */
    unsigned pins;     /* claims of uses that the caller has yet to end */
    unsigned claims;   /* of uses that are not over */
    bool leaving;      /* it takes no new use */
    bool orphaned;     /* its elder could not be evicted after all */
    bool in_place;     /* other devices may be let at it */
    bool spilled;
    bool suspect; /* the last transfer from it failed */
    /*
     * An heir takes over the memory of a replica that is being evicted, so that a use need not wait
     * to learn its place. It may be touched once it has no elder. The last of a line pays for it.
     */
    struct replica *elder, *heir;
    unsigned transfers; /* legs that read or write it */
    double price;       /* scratch, for choosing a source */
    struct holding holdings[];
};

/* Chunks that one replica has to itself, noted so that using them again need not look at each. */
struct monopoly {
    const struct replica *replica; /* NULL: none is known */
    struct stretch stretch;
};

struct anydma_buffer {
    struct pool *pool;
    uint64_t size;
    struct list replicas;
    unsigned site_count, chunk_shift;
    anydma_policy_t policy;
    bool adopted, released;
    bool unspread;       /* its policy sends it somewhere ahead of its first use */
    struct list claims;  /* in the order of beginning */
    size_t writers;      /* among them */
    size_t references;   /* the caller's, and one for each claim and each of `movers` */
    size_t waiting;      /* claims of uses that have a mover */
    struct list movers;  /* its evictions and its release */
    uint64_t mark;       /* equal to pool->last_mark: the use being built ... */
    struct claim *first; /* ... has this claim on it */
    uint64_t *defined;   /* chunks that have contents: one that is valid nowhere is lost */
    /* The last write's, until a transfer starts or a replica loses chunks; and its forecast. */
    struct monopoly granted, noted;
    struct credits *credits;
    uint32_t chunk_count, word_count;
    struct replica *origin;
    struct site *preferred; /* NULL unless the caller named one */
    struct list link;
    struct site sites[];
};

struct claim {
    struct list link;
    anydma_use_t *use;
    anydma_buffer_t *buffer;
    struct site *site;
    struct replica *replica;
    struct claim *sibling; /* the use's next claim on this buffer */
    uint64_t start, end, traffic;
    struct stretch stretch;
    struct stretch overwritten; /* in full, so that they need not be brought */
    struct stretch hull;        /* of its siblings too, if it leads them */
    bool leads, writes;
};

struct anydma_use {
    struct pool *pool;
    struct mover *mover; /* until its op ends */
    size_t blockers;     /* earlier claims that conflict with its own */
    bool ended;          /* by the caller */
    bool lasting;        /* until what the caller ended it with */
    bool signalled;      /* a kernel is known to be queued behind its op */
    bool failed;
    anydma_use_t *next_spare;
    size_t count;
    struct claim claims[];
};

/* Chunks on their way from one replica to another. */
struct leg {
    struct replica *dst, *src;
    struct stretch stretch;
};

struct transfer_plan {
    struct leg *legs;
    size_t count, capacity;
};

enum move {
    MOVE_WAIT, /* until it is stirred */
    MOVE_COPY, /* what is in its plan */
    MOVE_DONE, /* with its fault, if it has one */
};

struct mover {
    /* Looks at how things stand. On MOVE_DONE it has let go of its subject. May give up the lock.
     */
    enum move (*step)(struct mover *mover);
    anydma_use_t *use;
    anydma_buffer_t *buffer;
    struct replica *replica;
    struct region *parting; /* held, and given up as it finishes */
    struct transfer_plan plan;
    struct fault fault; /* the first */
    bool started;       /* its dependencies have ended */
    bool doomed;        /* ... and one has failed */
    bool stopped;       /* it was cancelled, or is past its deadline */
    bool reprieved;     /* ... but goes on, since to stop would lose data */
    bool spilling, spill_failed;

    struct task task;
    struct pool *pool;
    struct list link, buffer_link;
    anydma_op_t *copy;
    int32_t priority;
    bool parked;
};

/* GCC takes a function that only prefetches to have no effect, and drops the calls to it. */
__attribute__((always_inline)) static inline void lines_prefetch(const void *start, size_t size)
{
    for (size_t at = 0; at < size; at += CACHE_LINE)
        __builtin_prefetch((const char *)start + at, 1);
}

/* Asks for the lines together, since each would otherwise be missed in its turn. */
__attribute__((always_inline)) static inline void buffer_prefetch(const anydma_buffer_t *buffer)
{
    lines_prefetch(buffer, sizeof *buffer + CACHE_LINE);
}

static inline uint64_t chunk_start(const anydma_buffer_t *buffer, uint32_t chunk)
{
    return min_u64((uint64_t)chunk << buffer->chunk_shift, buffer->size);
}

static inline uint64_t stretch_bytes(const anydma_buffer_t *buffer, struct stretch stretch)
{
    return chunk_start(buffer, stretch.end) - chunk_start(buffer, stretch.first);
}

static inline struct stretch buffer_stretch(const anydma_buffer_t *buffer)
{
    return (struct stretch){0, buffer->chunk_count};
}

static inline bool monopoly_covers(const struct monopoly *monopoly, const struct claim *claim)
{
    return monopoly->replica == claim->replica && stretch_covers(monopoly->stretch, claim->stretch);
}

/* Whether a new use of the stretch may be placed on it. */
static inline bool replica_is_open(const struct replica *replica, struct stretch stretch)
{
    return !replica->leaving && !replica->orphaned && stretch_covers(replica->stretch, stretch);
}

/* The body may drop `replica`, and no other. */
#define buffer_for_each_replica(each, owner)                                                       \
    for (struct replica * (each) = CONTAINER_OF((owner)->replicas.next, struct replica, link),     \
                          *next_;                                                                  \
         &(each)->link != &(owner)->replicas &&                                                    \
         (next_ = CONTAINER_OF((each)->link.next, struct replica, link), true);                    \
         (each) = next_)

#define use_for_each_claim(claim_, use_)                                                           \
    for (struct claim * (claim_) = (use_)->claims; (claim_) < (use_)->claims + (use_)->count;      \
         (claim_)++)

/* ---- pool.c ---- */

/* These two are called without the lock. */
int pool_acquire(anydma_t *dma, struct pool **pool, struct fault *fault);
void pool_release(struct pool *pool);

/* Frees what has died, which calls runtimes, and gives up the lock. */
void pool_unlock(struct pool *pool);
/* The first half of that. False if there was nothing; else it gave up the lock meanwhile. */
bool pool_sweep(struct pool *pool);

/* NULL: out of memory. */
struct ledger *pool_ledger(struct pool *pool, struct device *device);

/* ---- buffer.c ---- */

/* Zeroed memory that starts on a cache line, for free(); or NULL. */
void *lines_alloc(size_t size);

void buffer_drop(anydma_buffer_t *buffer);
/* With no lock held. */
void buffer_free(anydma_buffer_t *buffer);

/* ---- sites.c: called without the lock. ---- */

/* Gives the buffer its sites, the host among them. On failure, buffer_free() closes those made. */
int sites_open(anydma_buffer_t *buffer, const char *const *devices, size_t count,
               const anydma_buffer_opts_t *opts, struct fault *fault);
int site_find(anydma_buffer_t *buffer, const char *name, struct site **site, struct fault *fault);
/* NULL if that is not one of the buffer's. */
struct site *site_of_device(anydma_buffer_t *buffer, const struct device *device);
struct site *site_of_host(anydma_buffer_t *buffer);
int site_allocate(anydma_buffer_t *buffer, const struct site *site, uint64_t size,
                  anydma_region_t **region, struct fault *fault);
int site_make_resident(const struct site *site, anydma_region_t *region, struct fault *fault);

/* ---- replica.c ---- */

/* Holds the region, where the stretch starts at `offset`. NULL: out of memory. */
struct replica *replica_create(anydma_buffer_t *buffer, struct site *site, anydma_region_t *region,
                               uint64_t offset, struct stretch stretch);
/* Enters it in its site's ledger, whose `used` has the bytes already. */
void replica_enlist(struct replica *replica);
void replica_retire(struct replica *replica);
/* `heir` has been made on the region of `elder`, which is retired and the last of its line. */
void replica_bequeath(struct replica *elder, struct replica *heir);
/* Takes it back into use, and orphans its heirs. */
void replica_reinstate(struct replica *replica);
/* Nothing refers to it any more. */
void replica_drop(struct replica *replica);
/* Puts it last in its ledger. */
void replica_touch(struct replica *replica);
void replica_pin(struct replica *replica);
void replica_unpin(struct replica *replica);
void replica_invalidate(struct replica *replica, struct stretch stretch);
/* The chunks in one word that are valid there and nowhere else. */
uint64_t replica_only_copies(const struct replica *replica, uint32_t word);
/* One that a new use of the stretch could be placed on, or NULL. */
struct replica *replica_find(anydma_buffer_t *buffer, const struct site *site,
                             struct stretch stretch);

/* ---- room.c: these give up the lock. ---- */

/* Gives a pinned replica to each of the use's claims that has none. `deadline` bounds any wait. */
int room_provide(anydma_use_t *use, bool may_wait, uint64_t deadline, struct fault *fault);
/* A new replica, whatever the budget says. */
int room_allocate(anydma_buffer_t *buffer, struct site *site, struct stretch stretch,
                  struct replica **replica, struct fault *fault);

/* ---- eviction.c ---- */

/* The replica that should go next, or NULL. */
struct replica *eviction_victim(struct ledger *ledger);
/* Evicts it, now or in the background. `heir` may be NULL, and is dropped on failure. */
int eviction_start(struct replica *victim, struct replica *heir, struct fault *fault);

/* ---- transfer.c ---- */

/* Adds the chunks in one word, each from its cheapest valid source unless `src` is given. */
int transfer_add(struct transfer_plan *plan, struct replica *dst, struct replica *src,
                 uint32_t word, uint64_t chunks, struct fault *fault);
/* Adds the chunks of the stretch, but for `skipped`, that `dst` lacks and is not being sent. */
int transfer_add_stale(struct transfer_plan *plan, struct replica *dst, struct stretch stretch,
                       struct stretch skipped, struct fault *fault);
/* Needs no lock. */
int transfer_post(const struct transfer_plan *plan, int32_t priority, anydma_op_t **op,
                  struct fault *fault);
/* Records how it ended, and empties the plan. */
void transfer_settle(struct transfer_plan *plan, int code);

/* ---- mover.c ---- */

/* Starts a copy of `model`, of which only `step` and the subject are set. `op` may be NULL. */
int mover_start(struct pool *pool, const struct mover *model, const anydma_copy_opts_t *opts,
                anydma_op_t **op, struct mover **started, struct fault *fault);
void mover_wake(struct mover *mover);
/* Something about the buffer has changed that one of its movers may be waiting for. */
void buffer_stir(anydma_buffer_t *buffer);

/* ---- order.c ---- */

/* NULL: out of memory. */
anydma_use_t *use_create(struct pool *pool, size_t count);
/* Gives a leading claim and its siblings their replica, pinned. */
void claim_place(struct claim *claim, struct replica *replica);
/* These two are for a use that is not queued. */
void use_unplace(anydma_use_t *use);
void use_discard(anydma_use_t *use);
/* Queues a use whose claims are placed and pinned. `*op` is NULL if it is ready at once. */
int use_enqueue(anydma_use_t *use, const anydma_copy_opts_t *opts, anydma_op_t **op,
                struct fault *fault);
/* The caller's part is done. The use is freed once it has no mover and is not `lasting`. */
void use_end(anydma_use_t *use);
void use_retire_if_over(anydma_use_t *use);

/* ---- policy.c ---- */

/* Makes the credits, if the policy needs any. False: out of memory. */
bool policy_open(anydma_buffer_t *buffer);
enum leaning {
    LEAN_NOWHERE,
    LEAN_LOCAL,  /* never another device's memory */
    LEAN_REMOTE, /* its own has no room for more */
};

/* The replica for a leading claim and its siblings. NULL: a new one on its own device. */
struct replica *policy_choose(const struct claim *claim, enum leaning leaning);
/* Brings the forecast up to date with a claim, and the credits unless it is a mere hint. */
void policy_note(const struct claim *claim, bool hint);
/* Takes the forecast of a claim that has failed back to how things are. */
void policy_recant(const struct claim *claim);

/* ---- placement.c ---- */

/* A use's terms, checked. */
struct terms {
    const char *device; /* NULL: the adopted origin */
    uint32_t flags;
    bool hint;                      /* it ends by itself */
    const anydma_copy_opts_t *opts; /* whole, or NULL */
};

/* anydma_use_begin() with an `op`, called without the lock. */
int use_begin(const struct terms *terms, anydma_access_t *accesses, size_t count,
              anydma_use_t **out, anydma_op_t **op, struct fault *fault);

/* ---- use.c ---- */

/* Sends a range where the policy wants it, if that needs no wait. Gives up the lock. */
void buffer_spread(anydma_buffer_t *buffer, const struct site *user, uint64_t offset,
                   uint64_t length);

#endif
