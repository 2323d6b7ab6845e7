/* What a region needs before an op's first chunk touches it, and after the last has. */
#include "engine/engine.h"

#include "base/arith.h"
#include "base/library.h"

/* A smaller write is one request, so there is nothing for a reservation to keep parallel. */
#define WORTH_RESERVING MIB

static struct use *use_of(struct chore *chore)
{
    return CONTAINER_OF(chore, struct use, chore);
}

static void use_post(struct op *op, struct use *use, int (*run)(struct chore *, struct fault *),
                     void (*done)(struct chore *, const struct fault *))
{
    use->chore.run = run;
    use->chore.done = done;
    if (use->region->remote && !use->region->domain)
        chore_post_to(op, &use->chore, &op->engine->lanes[LANE_FAR_FLUSH]);
    else
        chore_post(op, &use->chore, use->region->domain);
}

static int use_reserve(struct chore *chore, struct fault *fault)
{
    const struct use *use = use_of(chore);
    uint64_t length = use->written.end - use->written.start;

    (void)fault;
    use->region->ops->reserve(use->region, use->written.start, length,
                              use->written.bytes == length);
    return 0;
}

static int use_bracket(const struct use *use, int (*call)(struct region *, bool, struct fault *),
                       struct fault *fault)
{
    if (!library_enter())
        return fault_exiting(fault);

    int code = call(use->region, use->written.bytes, fault);

    library_leave();
    return code;
}

static int use_begin_access(struct chore *chore, struct fault *fault)
{
    return use_bracket(use_of(chore), use_of(chore)->region->ops->access_begin, fault);
}

static void use_access_begun(struct chore *chore, const struct fault *fault)
{
    struct use *use = use_of(chore);

    use->bracket_open = !fault;
    if (fault && fault->code == -ENOTSUP) {
        use->traits.flags &= ~(TRAITS_OF_HOST | TRAIT_BRACKETED);
        routing_forget_plans(chore->job.op);
    } else if (fault) {
        op_fail(chore->job.op, fault);
    }
}

bool use_ready(struct op *op, struct use *use, bool by_cpu, bool written)
{
    const struct region_ops *ops = use->region->ops;

    if (written && !use->reserved && ops && ops->reserve && use->written.bytes > WORTH_RESERVING) {
        use->reserved = true;
        use_post(op, use, use_reserve, NULL);
        return false;
    }
    if (!by_cpu || use->bracket_open || !(use->traits.flags & TRAIT_BRACKETED))
        return true;
    if (!ops || !ops->access_begin)
        return use->bracket_open = true;
    use_post(op, use, use_begin_access, use_access_begun);
    return false;
}

static int use_end_access(struct chore *chore, struct fault *fault)
{
    return use_bracket(use_of(chore), use_of(chore)->region->ops->access_end, fault);
}

static int use_flush(struct chore *chore, struct fault *fault)
{
    struct region *region = use_of(chore)->region;

    return region->ops->flush(region, chore->job.op->durable_since, fault);
}

/* A peer may be the very thing that a stopped op was waiting for, so it is not asked to flush. */
static int use_forgo_flush(struct chore *chore, struct fault *fault)
{
    (void)chore;
    return fault_set(fault, -ECANCELED, 0, "the op was stopped before the peer had flushed it");
}

/* Bytes that could not be flushed or handed back to their device have not arrived after all. */
static void use_closed(struct chore *chore, const struct fault *fault)
{
    struct op *op = chore->job.op;

    if (!fault)
        return;
    op_fail(op, fault);
    for (size_t i = 0; i < op->segment_count; i++) {
        struct segment *segment = &op->segments[i];

        if (segment->length && !segment->error && &op->uses[segment->dst] == use_of(chore))
            segment->error = fault->code;
    }
}

void use_close(struct op *op, struct use *use)
{
    const struct region_ops *ops = use->region->ops;
    bool moved = op->direct_bytes || op->staged_bytes || op->cached_bytes;

    junctions_close(op, use);
    if (use->bracket_open && ops && ops->access_end)
        use_post(op, use, use_end_access, use_closed);
    else if ((op->flags & ANYDMA_COPY_DURABLE) && use->written.bytes && moved && ops && ops->flush)
        use_post(op, use, use->region->remote && op->stopped ? use_forgo_flush : use_flush,
                 use_closed);
}

static int use_destroy(struct chore *chore, struct fault *fault)
{
    struct region *region = use_of(chore)->region;

    (void)fault;
    region->destroy(region);
    return 0;
}

void use_dispose(struct op *op, struct use *use)
{
    if (!region_drop(use->region))
        return;
    use->chore.run = use_destroy;
    use->chore.done = NULL;
    /* Unregistering host memory waits for gates, so it keeps off the threads that gated ops need.
     */
    op->lingers |= use->region->borrowed_stable;
    if (use->region->borrowed_stable)
        chore_post_to(op, &use->chore, &op->engine->lanes[LANE_DISPOSAL]);
    else
        chore_post(op, &use->chore, use->region->domain);
}
