/* Posting tasks, for the calls that are ops but not copies. */
#include "core/request.h"

static int task_opts_read(anydma_copy_opts_t *opts, const anydma_copy_opts_t *given, bool blocking,
                          struct fault *fault)
{
    anydma_result_t blank = {0};

    if (request_read_opts(opts, given, fault))
        return fault->code;
    opts->route = NULL;
    opts->flags &= blocking ? 0 : ANYDMA_COPY_COMPLETION;
    if (!blocking)
        opts->result = NULL;
    return opts->result ? SIZED_WRITE(opts->result, &blank, fault) : 0;
}

static int task_submit(anydma_t *dma, struct task *task, const anydma_copy_opts_t *opts,
                       anydma_op_t **op, struct fault *fault)
{
    struct op *made;
    size_t refused;
    int code = context_check(dma, fault);

    if (code || (code = request_build(dma, NULL, 0, opts, &made, &refused, fault)))
        return code;
    /* Another thread may take the op from the completion queue, and release it, at any moment. */
    context_hold(dma);
    *op = (anydma_op_t *)made;
    code = task_attach(task, made) ? engine_submit(made, fault) : fault_no_memory(fault);
    if (code) {
        op_free(made);
        context_release(dma);
    }
    return code;
}

int task_start(anydma_t *dma, struct task *task, const anydma_copy_opts_t *opts, anydma_op_t **op,
               struct fault *fault)
{
    anydma_copy_opts_t settings;
    anydma_op_t *detached;
    int code = task_opts_read(&settings, opts, false, fault);

    if (!code)
        code = task_submit(dma, task, &settings, op ? op : &detached, fault);
    if (code && op)
        *op = NULL;
    if (!code && !op)
        anydma_op_release(detached);
    return code;
}

int task_call(anydma_t *dma, struct task *task, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    anydma_copy_opts_t settings;
    anydma_op_t *own;
    struct fault fault;

    if (task_opts_read(&settings, opts, !op, &fault) ||
        task_submit(dma, task, &settings, op ? op : &own, &fault)) {
        if (dma)
            journal_refusal(&dma->engine.journal, &fault);
        if (task->dispose)
            task->dispose(task);
        if (op)
            *op = NULL;
        return error_publish(&fault);
    }
    if (op)
        return 0;

    int code = anydma_op_wait(own, -1);

    if (settings.result)
        anydma_op_result(own, settings.result);
    anydma_op_release(own);
    return code;
}

int task_inherit(struct fault *fault, const struct fault *failure)
{
    return fault_set(fault, -ECANCELED, 0, "an op that this one depends on failed: %s",
                     failure->text);
}

static void errand_call(struct task *task, const struct fault *ignored)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, task);

    (void)ignored;
    task_finish(task, NULL);
    errand->run(errand);
}

void errand_send(anydma_t *dma, struct errand *errand, void (*run)(struct errand *errand))
{
    struct fault ignored;

    *errand = (struct errand){{.resume = errand_call, .stop = errand_call}, run};
    if (task_start(dma, &errand->task, NULL, NULL, &ignored))
        run(errand);
}
