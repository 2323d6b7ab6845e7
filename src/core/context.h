/* What the public entry points share. */
#ifndef CORE_CONTEXT_H
#define CORE_CONTEXT_H

#include "base/arith.h"
#include "base/fork.h"
#include "core/file_budget.h"
#include "core/sized.h"
#include "engine/engine.h"
#include "engine/task.h"

/* A server, which has to hear of what is done to the context and its regions. */
struct tenant {
    struct list link;
    unsigned visitors;
    /* Both may block. `close` comes before the ops are cancelled. */
    int (*refresh)(struct tenant *tenant, struct region *region, struct fault *fault);
    void (*close)(struct tenant *tenant);
};

struct anydma {
    /* Read by every small copy, so these have a cache line that nothing writes to. */
    _Alignas(64) atomic_bool closed;
    unsigned generation;                 /* the fork_generation that opened it */
    _Alignas(64) atomic_uint references; /* the caller's, and one for each region and op handle */
    atomic_bool staging_placed;
    struct catalog *catalog;
    struct ring *ring;
    struct port *file_port;
    struct file_budget file_budget;
    anydma_region_t *staging;
    struct network *network;
    struct list tenants; /* guarded by the engine's lock, as are their visitors */
    struct engine engine;
};

struct anydma_region {
    struct region region;
    anydma_t *dma;
    bool plain; /* ordinary host memory that needs no look before a copy */
    uint64_t dmabuf_inode;
    char label[96];
    struct deferred disposal;
    void (*disposed)(anydma_region_t *region); /* in place of free(), for one that is embedded */
};

/* Work that may block, for a thread that may not. */
struct errand {
    struct task task;
    void (*run)(struct errand *errand); /* may free the errand */
};

/* The public handle is the engine's op under another name. */
static inline struct op *op_of(anydma_op_t *op)
{
    return (struct op *)op;
}

static inline anydma_t *context_of(const struct op *op)
{
    return CONTAINER_OF(op->engine, anydma_t, engine);
}

/* Here or at a peer. */
static inline bool region_is_file(const struct region *region)
{
    return region->file || (region->remote && (region->remote->traits.flags & ANYDMA_TRAIT_FILE));
}

void context_hold(anydma_t *dma);
void context_release(anydma_t *dma);

/* It was opened before a fork, and this is the child: none of its locks may be taken. */
static inline bool context_is_inherited(const anydma_t *dma)
{
    return dma->generation != fork_generation;
}

/* Publishes -ESHUTDOWN. A public call that does not begin with context_check() has this. */
int error_inherited(void);
#define REFUSE_INHERITED(dma)                                                                      \
    do {                                                                                           \
        if (context_is_inherited(dma))                                                             \
            return error_inherited();                                                              \
    } while (0)

/* -EINVAL for NULL; -ESHUTDOWN once it is closed, or if it is inherited. */
int context_check(const anydma_t *dma, struct fault *fault);

/* Takes a reference to the staging pool; NULL once the context is closing. */
struct region *context_hold_staging(anydma_t *dma);

/* Registers the staging pool with a domain now, rather than at its first staged copy. */
void context_import_staging(struct domain *domain, void *dma);

/* -ESHUTDOWN. Leaving waits until no other thread is calling the tenant. */
int context_add_tenant(anydma_t *dma, struct tenant *tenant, struct fault *fault);
void context_remove_tenant(anydma_t *dma, struct tenant *tenant);

/* Tells the tenants that a region has been refreshed; or with NULL, that the context is closing. */
int context_tell_tenants(anydma_t *dma, struct region *refreshed, struct fault *fault);

/* Readies a zeroed region that has no memory yet, with one reference. Its end lets go of `dma`. */
void region_init(anydma_region_t *region, anydma_t *dma, uint64_t size);

/* A region of a file that the library has opened. It keeps `fd`, or closes it. */
int region_from_own_fd(anydma_t *dma, int fd, const char *label, anydma_region_t **out,
                       struct fault *fault);

/* Gives up a reference to a region. */
void region_release(struct region *region);

/* A region's traits as they are now, for a range of it. */
int region_current_traits(const struct region *region, uint64_t offset, uint64_t length,
                          struct traits *traits, struct fault *fault);

/*
 * Submits a task, with the deadline, dependencies, user_data and ANYDMA_COPY_COMPLETION of `opts`.
 * With no `op` it runs detached. On failure, none of the task's calls is made.
 */
int task_start(anydma_t *dma, struct task *task, const anydma_copy_opts_t *opts, anydma_op_t **op,
               struct fault *fault);

/*
 * The same as a public call does it: with no `op` it blocks and fills in opts->result. A failure is
 * published, and the task is disposed of in any case.
 */
int task_call(anydma_t *dma, struct task *task, const anydma_copy_opts_t *opts, anydma_op_t **op);

/* Runs it on the tasks' lane; or at once on this thread, if the context can take no more ops. */
void errand_send(anydma_t *dma, struct errand *errand, void (*run)(struct errand *errand));

/* What a task ends with when one of the caller's dependencies has failed: -ECANCELED. */
int task_inherit(struct fault *fault, const struct fault *failure);

/* Makes `fault` this thread's last error, and returns its code. */
int error_publish(const struct fault *fault);

/* The other way: makes a fault of what a public call has just returned, and returns that. */
int error_recall(struct fault *fault, int code);

/* Publishes -EINVAL: "<function>: <name> is NULL". */
int error_null(const char *function, const char *name);
#define REQUIRE(argument)                                                                          \
    do {                                                                                           \
        if (!(argument))                                                                           \
            return error_null(__func__, #argument);                                                \
    } while (0)

#endif
