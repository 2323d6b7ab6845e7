/* The calls on an op that is under way. */
#include "core/context.h"

#include "base/thread.h"

int anydma_op_wait(anydma_op_t *op, int timeout_ms)
{
    REQUIRE(op);
    REFUSE_INHERITED(context_of(op_of(op)));

    uint64_t deadline = timeout_ms > 0 ? deadline_after_ms((uint64_t)timeout_ms) : 0;

    if (!engine_wait(op_of(op), timeout_ms < 0 ? FOREVER : deadline))
        return -EINPROGRESS;
    return op_of(op)->fault.code ? error_publish(&op_of(op)->fault) : 0;
}

int anydma_op_cancel(anydma_op_t *op)
{
    REQUIRE(op);
    REFUSE_INHERITED(context_of(op_of(op)));
    engine_cancel(op_of(op));
    return 0;
}

int anydma_op_result(anydma_op_t *op, anydma_result_t *result)
{
    anydma_result_t now;

    REQUIRE(op);
    REQUIRE(result);
    REFUSE_INHERITED(context_of(op_of(op)));
    engine_wait(op_of(op), 0);
    engine_result(op_of(op), &now);
    return SIZED_RETURN(result, &now);
}

int anydma_op_segments(anydma_op_t *op, size_t first, size_t count, int *status)
{
    struct fault fault;

    REQUIRE(op);
    REQUIRE(status || !count);
    REFUSE_INHERITED(context_of(op_of(op)));
    if (!range_fits(first, count, op_status_count(op_of(op)))) {
        fault_format(&fault, -ERANGE, 0, "asked for %zu segments from %zu, of a list of %zu", count,
                     first, op_status_count(op_of(op)));
        return error_publish(&fault);
    }
    engine_segments(op_of(op), first, count, status);
    return 0;
}

void anydma_op_release(anydma_op_t *op)
{
    if (!op || context_is_inherited(context_of(op_of(op))))
        return;

    anydma_t *dma = context_of(op_of(op));

    engine_release(op_of(op));
    context_release(dma);
}

int anydma_completion_fd(anydma_t *dma, int *fd)
{
    struct fault fault;

    REQUIRE(dma);
    REQUIRE(fd);
    REFUSE_INHERITED(dma);
    *fd = engine_completion_fd(&dma->engine);
    if (*fd >= 0)
        return 0;
    fault_format_errno(&fault, -*fd, "cannot make the completion descriptor");
    *fd = -1;
    return error_publish(&fault);
}

int anydma_completion_take(anydma_t *dma, anydma_op_t **op)
{
    REQUIRE(dma);
    REQUIRE(op);
    *op = NULL;
    REFUSE_INHERITED(dma);
    *op = (anydma_op_t *)engine_take_completion(&dma->engine);
    return *op ? 0 : -EAGAIN;
}
