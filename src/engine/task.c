#include "engine/task.h"

#include "base/arith.h"
#include "engine/engine.h"

#include <stdlib.h>

/* The engine's side of a task, which outlives the owner's. */
struct task_run {
    struct chore chore;
    struct task *task;
    bool resume_due, stop_due, finished, disposed;
    bool has_dispose; /* without one, the owner may free the task as soon as it has finished it */
    struct fault failure, why;
    struct fault told; /* what the running call is given */
};

bool task_attach(struct task *task, struct op *op)
{
    op->task = calloc(1, sizeof *op->task);
    if (!op->task)
        return false;
    op->task->task = task;
    op->task->resume_due = true;
    op->task->has_dispose = task->dispose;
    op->state = OP_MOVING;
    task->op = op;
    return true;
}

static struct task_run *run_of(struct chore *chore)
{
    return CONTAINER_OF(chore, struct task_run, chore);
}

static int task_call_resume(struct chore *chore, struct fault *fault)
{
    struct task_run *run = run_of(chore);

    (void)fault;
    run->task->resume(run->task, run->told.code ? &run->told : NULL);
    return 0;
}

static int task_call_stop(struct chore *chore, struct fault *fault)
{
    struct task_run *run = run_of(chore);

    (void)fault;
    run->task->stop(run->task, &run->told);
    return 0;
}

static int task_call_dispose(struct chore *chore, struct fault *fault)
{
    (void)fault;
    run_of(chore)->task->dispose(run_of(chore)->task);
    return 0;
}

static void task_post(struct op *op, int (*call)(struct chore *, struct fault *))
{
    op->task->chore.run = call;
    chore_post_to(op, &op->task->chore, &op->engine->lanes[LANE_TASK]);
}

static void task_conclude(struct op *op, const struct fault *fault)
{
    struct task_run *run = op->task;

    run->finished = true;
    op->followed = NULL;
    if (fault)
        op->fault = *fault;
    /* A closing context refuses the task's next step a moment before it cancels the task. */
    if (op->fault.code == -ESHUTDOWN)
        op->fault.code = -ECANCELED;
    for (size_t i = 0; i < op->dependency_count; i++)
        list_remove(&op->dependencies[i].link);
    if (run->chore.run != task_call_dispose && lane_withdraw(&run->chore.job))
        op->chores--;
}

bool task_move(struct op *op)
{
    struct task_run *run = op->task;

    if (op->chores)
        return false;
    if (run->disposed)
        return true;
    if (!run->finished && run->stop_due && !run->task->stop)
        task_conclude(op, &run->why);
    if (run->finished) {
        run->disposed = true;
        if (!run->has_dispose)
            return true;
        task_post(op, task_call_dispose);
    } else if (run->stop_due) {
        run->stop_due = false;
        run->told = run->why;
        task_post(op, task_call_stop);
    } else if (run->resume_due && !op->unmet_dependencies && run->task->resume) {
        run->resume_due = false;
        run->told = run->failure;
        run->failure.code = 0;
        task_post(op, task_call_resume);
    }
    return false;
}

const char *task_name(const struct op *op)
{
    return op->task->task->name;
}

void task_note_stop(struct op *op, const struct fault *why)
{
    if (op->task->why.code)
        return;
    op->task->why = *why;
    op->task->stop_due = true;
    engine_attend(op);
}

void task_note_failure(struct op *op, const struct fault *failure)
{
    if (!op->task->failure.code)
        op->task->failure = *failure;
}

int task_await(struct task *task, struct op *const *ops, size_t count, struct fault *fault)
{
    struct op *op = task->op;
    struct engine *engine = op->engine;
    struct dependency *fresh = count ? calloc(count, sizeof *fresh) : NULL;

    if (count && !fresh)
        return fault_no_memory(fault);
    pthread_mutex_lock(&engine->lock);

    struct dependency *old = op->dependencies;

    for (size_t i = 0; i < op->dependency_count; i++)
        list_remove(&old[i].link);
    op->dependencies = fresh;
    op->dependency_count = op->unmet_dependencies = 0;
    for (size_t i = 0; i < count; i++) {
        if (ops[i])
            fresh[op->dependency_count++].on = ops[i];
    }
    op->task->resume_due = true;
    op_link_dependencies(op);
    engine_attend(op);
    engine_advance(engine);
    pthread_mutex_unlock(&engine->lock);
    if (old != op->inline_dependencies)
        free(old);
    return 0;
}

void task_wake(struct task *task)
{
    struct op *op = task->op;
    struct engine *engine = op->engine;

    pthread_mutex_lock(&engine->lock);
    op->task->resume_due = true;
    engine_attend(op);
    engine_advance(engine);
    pthread_mutex_unlock(&engine->lock);
}

bool op_is_signalled(struct op *op)
{
    pthread_mutex_lock(&op->engine->lock);

    bool signals = op->signals;

    pthread_mutex_unlock(&op->engine->lock);
    return signals;
}

bool task_bar_signals(struct task *task)
{
    struct op *op = task->op;

    pthread_mutex_lock(&op->engine->lock);

    bool barred = op->signals_barred = !op->signals;

    pthread_mutex_unlock(&op->engine->lock);
    return barred;
}

void task_follow(struct task *task, const struct op *child)
{
    pthread_mutex_lock(&task->op->engine->lock);
    task->op->followed = child;
    pthread_mutex_unlock(&task->op->engine->lock);
}

void task_credit(struct task *task, const struct op *child)
{
    struct op *op = task->op;

    pthread_mutex_lock(&op->engine->lock);
    op->followed = NULL;
    op->direct_bytes += child->direct_bytes;
    op->staged_bytes += child->staged_bytes;
    op->cached_bytes += child->cached_bytes;
    op->total_bytes =
        max_u64(op->total_bytes, op->direct_bytes + op->staged_bytes + op->cached_bytes);
    for (const struct tally *theirs = child->tallies; theirs; theirs = theirs->next) {
        struct tally *ours = op_tally(op, &theirs->route, theirs->reason);

        if (ours)
            ours->bytes += theirs->bytes;
        if (ours && theirs == child->detour)
            op->detour = ours;
    }
    pthread_mutex_unlock(&op->engine->lock);
}

void task_expect(struct task *task, uint64_t total_bytes)
{
    pthread_mutex_lock(&task->op->engine->lock);
    task->op->total_bytes = total_bytes;
    pthread_mutex_unlock(&task->op->engine->lock);
}

void task_finish(struct task *task, const struct fault *fault)
{
    struct op *op = task->op;
    struct engine *engine = op->engine;

    pthread_mutex_lock(&engine->lock);
    task_conclude(op, fault);
    engine_attend(op);
    engine_advance(engine);
    pthread_mutex_unlock(&engine->lock);
}
