/* What callers' threads do with ops: submit, wait, cancel, read and release them. */
#include "engine/engine.h"

#include "base/arith.h"
#include "base/descriptor.h"
#include "base/thread.h"

#include <stdio.h>
#include <sys/eventfd.h>

static void op_time_out(struct chore *chore, const struct fault *fault)
{
    struct op *op = chore->job.op;

    (void)fault;
    /* The op does not wait for this chore, so it was never counted. */
    op->chores++;
    op_stop(op, -ETIMEDOUT,
            op->task ? "the op did not end by its deadline"
                     : "the copy did not end by its deadline");
}

void op_link_dependencies(struct op *op)
{
    for (size_t i = 0; i < op->dependency_count; i++) {
        struct dependency *dependency = &op->dependencies[i];

        dependency->op = op;
        list_init(&dependency->link);
        if (dependency->on->state < OP_SIGNALLING) {
            list_append(&dependency->on->dependents, &dependency->link);
            op->unmet_dependencies++;
        } else if (dependency->on->fault.code) {
            op_inherit_failure(op, dependency->on);
        }
    }
}

/* Why one of the op's regions can no longer be used, or NULL. */
static const struct fault *op_gone(const struct op *op)
{
    for (uint32_t i = 0; i < op->use_count; i++) {
        const struct remote *remote = op->uses[i].region->remote;

        if (remote && remote->gone)
            return remote->gone;
    }
    return NULL;
}

void engine_stop_gone(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    list_for_each (at, &engine->ops) {
        struct op *op = CONTAINER_OF(at, struct op, link);
        const struct fault *gone = op->state <= OP_MOVING ? op_gone(op) : NULL;

        if (gone)
            op_stop(op, gone->code, gone->text);
    }
    engine_advance(engine);
    pthread_mutex_unlock(&engine->lock);
}

static int engine_accept(struct engine *engine, const struct op *op, struct fault *fault)
{
    int error = 0;

    if (engine->closing)
        return fault_set(fault, -ESHUTDOWN, 0, "the context has been closed");
    if (op_gone(op))
        return fault_set(fault, -ESTALE, 0, "%s", op_gone(op)->text);
    if (!op->blocking || op->deadline != FOREVER)
        error = lane_ensure_thread(&engine->lanes[LANE_TIMER]);
    /* A task may wait for a copy, so it must never fall back on the same thread as its chores. */
    if (!error && op->task)
        error = lane_ensure_thread(&engine->lanes[LANE_TASK]);
    return error ? fault_errno(fault, error, "cannot start a thread") : 0;
}

int engine_submit(struct op *op, struct fault *fault)
{
    struct engine *engine = op->engine;

    if (op->entry)
        journal_op_posted(op);
    pthread_mutex_lock(&engine->lock);

    int code = engine_accept(engine, op, fault);

    if (!code) {
        op->references = 2;
        list_append(&engine->ops, &op->link);
        for (struct use *use = op->uses; use < op->uses + op->use_count; use++) {
            if (!use->held)
                region_hold(use->region);
            use->held = false;
        }
        op_link_dependencies(op);
        if (op->deadline != FOREVER) {
            op->timeout =
                (struct chore){{.op = op, .not_before.key = op->deadline}, NULL, op_time_out};
            lane_post(&engine->lanes[LANE_TIMER], &op->timeout.job);
        }
        if (op->watch)
            watch_start(op);
        engine_attend(op);
        engine_advance(engine);
        if (op->blocking)
            lane_serve(op);
    }
    pthread_mutex_unlock(&engine->lock);
    return code;
}

bool engine_wait(struct op *op, uint64_t deadline)
{
    pthread_mutex_t *lock = &op->engine->lock;

    pthread_mutex_lock(lock);
    /* Once a queue has been released, its owner must be able to read the status, so wait it out. */
    for (bool in_time = deadline; op->state != OP_ENDED;) {
        if (op->state >= OP_SIGNALLING && op->signals && !op->lingers)
            thread_wait_until(&op->caller.work, lock, FOREVER);
        else if (in_time)
            in_time = thread_wait_until(&op->caller.work, lock, deadline);
        else
            break;
    }

    bool ended = op->state == OP_ENDED;

    pthread_mutex_unlock(lock);
    return ended;
}

void engine_cancel(struct op *op)
{
    pthread_mutex_lock(&op->engine->lock);
    op_stop(op, -ECANCELED, "the op was cancelled");
    engine_advance(op->engine);
    pthread_mutex_unlock(&op->engine->lock);
}

const struct tally *op_bulk(const struct op *op)
{
    const struct tally *bulk = NULL;

    for (const struct tally *tally = op->tallies; tally; tally = tally->next) {
        if (!bulk || tally->bytes > bulk->bytes)
            bulk = tally;
    }
    return bulk;
}

void op_result(const struct op *op, anydma_result_t *result)
{
    const struct tally *bulk = op_bulk(op);

    *result = (anydma_result_t){
        .struct_size = sizeof *result,
        .status = op->state == OP_ENDED ? op->fault.code : -EINPROGRESS,
        .native_code = op->fault.native,
        .bytes = op->direct_bytes + op->staged_bytes + op->cached_bytes,
        .total_bytes = op->total_bytes,
        .direct_bytes = op->direct_bytes,
        .staged_bytes = op->staged_bytes,
        .cached_bytes = op->cached_bytes,
        .direct = !op->detour && (!bulk || route_is_direct(&bulk->route)),
        .user_data = op->on_end ? NULL : op->user_data,
    };
    if (op->followed) {
        result->direct_bytes += op->followed->direct_bytes;
        result->staged_bytes += op->followed->staged_bytes;
        result->cached_bytes += op->followed->cached_bytes;
        result->bytes = result->direct_bytes + result->staged_bytes + result->cached_bytes;
    }
    if (bulk)
        route_names(&bulk->route, result->route);

    const struct tally *detour = bulk && *bulk->reason ? bulk : op->detour;

    if (op->fault.code || detour)
        snprintf(result->message, sizeof result->message, "%s",
                 op->fault.code ? op->fault.text : detour->reason);
}

void engine_result(struct op *op, anydma_result_t *result)
{
    pthread_mutex_lock(&op->engine->lock);
    op_result(op, result);
    pthread_mutex_unlock(&op->engine->lock);
}

void engine_segments(struct op *op, size_t first, size_t count, int *status)
{
    pthread_mutex_lock(&op->engine->lock);
    ledger_read(op, first, count, status);
    pthread_mutex_unlock(&op->engine->lock);
}

static void completion_remove(struct engine *engine, struct op *op)
{
    bool listed = !list_empty(&op->link);
    eventfd_t count;

    list_remove(&op->link);
    if (listed && list_empty(&engine->completions) && engine->completion_fd >= 0)
        eventfd_read(engine->completion_fd, &count);
}

void engine_release(struct op *op)
{
    struct engine *engine = op->engine;

    pthread_mutex_lock(&engine->lock);

    bool last = !--op->references;

    if (last)
        completion_remove(engine, op);
    pthread_mutex_unlock(&engine->lock);
    if (last)
        op_free(op);
}

int engine_completion_fd(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    if (engine->completion_fd < 0)
        engine->completion_fd =
            descriptor_lift(eventfd(!list_empty(&engine->completions), EFD_CLOEXEC | EFD_NONBLOCK));

    int fd = engine->completion_fd < 0 ? -errno : engine->completion_fd;

    pthread_mutex_unlock(&engine->lock);
    return fd;
}

struct op *engine_take_completion(struct engine *engine)
{
    struct op *op = NULL;

    pthread_mutex_lock(&engine->lock);
    if (!list_empty(&engine->completions)) {
        op = CONTAINER_OF(engine->completions.next, struct op, link);
        completion_remove(engine, op);
    }
    pthread_mutex_unlock(&engine->lock);
    return op;
}

void engine_stats(struct engine *engine, anydma_stats_t *stats)
{
    pthread_mutex_lock(&engine->lock);
    *stats = engine->stats;
    stats->staging_bytes = engine->staging_bytes;
    for (size_t i = 0; i < engine->planner.station_count; i++)
        stats->staging_peak_bytes += engine->pools[i].peak_bytes;
    pthread_mutex_unlock(&engine->lock);
}

bool engine_book_signal(struct op *op)
{
    pthread_mutex_lock(&op->engine->lock);

    bool booked = !op->signals_barred;

    op->signals += booked;
    pthread_mutex_unlock(&op->engine->lock);
    return booked;
}

void engine_unbook_signal(struct op *op)
{
    pthread_mutex_lock(&op->engine->lock);
    op->signals--;
    pthread_mutex_unlock(&op->engine->lock);
}

bool engine_add_gate(struct op *op, struct native_link *gate)
{
    pthread_mutex_lock(&op->engine->lock);

    bool added = op->state < OP_SIGNALLING;

    if (added)
        list_append(&op->gates, &gate->link);
    pthread_mutex_unlock(&op->engine->lock);
    return added;
}

bool engine_hold_pair(struct op *op, size_t *at, struct use *dst, struct use *src)
{
    pthread_mutex_lock(&op->engine->lock);

    bool found = op->state <= OP_MOVING && *at < op->segment_count;

    if (found) {
        const struct segment *segment = &op->segments[*at];

        *dst = op->uses[segment->dst];
        *src = op->uses[segment->src];
        region_hold(dst->region);
        region_hold(src->region);
        while (*at < op->segment_count && op->segments[*at].dst == segment->dst &&
               op->segments[*at].src == segment->src)
            ++*at;
    }
    pthread_mutex_unlock(&op->engine->lock);
    return found;
}
