/*
 * A task is an op that its owner ends: a connection being made, a buffer's migration, a save. It
 * waits for other ops, is waited for, cancelled and signalled as a copy is.
 */
#ifndef ENGINE_TASK_H
#define ENGINE_TASK_H

#include "base/fault.h"

#include <stdbool.h>

struct op;

/*
 * Embedded in the owner's struct. The calls come one at a time, from a lane of a few threads, with
 * no lock held. They may block on I/O or a runtime, but must not wait for another task.
 */
struct task {
    /*
     * Optional: all the ops that it waits for have ended, which at first are its dependencies.
     * `failure` is the first of their failures, as that op had it, or NULL.
     */
    void (*resume)(struct task *task, const struct fault *failure);
    /*
     * Optional: it was cancelled, is past its deadline, or the context is closing. Comes once, and
     * perhaps before any `resume`. The owner must see to task_finish(), now or at a later resume.
     * Without this call, the task is finished with `why`.
     */
    void (*stop)(struct task *task, const struct fault *why);
    /* Optional: the last call, after task_finish() and before the op ends. It may free the task.
     * Without it, only the task's own calls may both finish and free it. */
    void (*dispose)(struct task *task);

    struct op *op;    /* set at submission, and good until task_finish() */
    const char *name; /* in the log and the timeline, which leave out a task that has none */
};

/* Makes an op that is not yet submitted the task's. False: out of memory. */
bool task_attach(struct task *task, struct op *op);

/* The rest are for any thread that does not hold the engine's lock. */

/* Has `resume` called again once these ops have ended; NULLs are ignored. One wait at a time. */
int task_await(struct task *task, struct op *const *ops, size_t count, struct fault *fault);

/* Has `resume` called again, once whatever it is waiting for has ended. */
void task_wake(struct task *task);

/* Whether a queue of the caller's has been made to wait for the op. */
bool op_is_signalled(struct op *op);

/* Has later signals on the op refused, unless it has one already. False if it has. */
bool task_bar_signals(struct task *task);

/* Has a child's progress show in the result, until task_credit() or task_finish(). */
void task_follow(struct task *task, const struct op *child);

/* Adds the bytes and routes of an op that has ended to the task's result. */
void task_credit(struct task *task, const struct op *child);

/* Sets the result's total_bytes. */
void task_expect(struct task *task, uint64_t total_bytes);

/* Ends the task, once, with `fault` or with success if that is NULL. No `resume` starts later. */
void task_finish(struct task *task, const struct fault *fault);

#endif
