/* Posting copies. */
#include "core/request.h"

#include "device/device_hops.h"

#include <stdio.h>
#include <string.h>

/* A larger copy goes through the engine, which may stream it past the caches. */
#define PLAIN_MAX_BYTES MIB

/* Tells a blocking caller about a copy that never became an op. */
static int copy_refuse(const anydma_t *dma, const anydma_copy_opts_t *opts, size_t count,
                       size_t refused, const struct fault *fault)
{
    anydma_result_t result = {
        .status = fault->code, .native_code = fault->native, .user_data = opts->user_data};
    struct fault ignored;

    if (dma)
        journal_refusal(&dma->engine.journal, fault);
    snprintf(result.message, sizeof result.message, "%s", fault->text);
    if (opts->result)
        SIZED_WRITE(opts->result, &result, &ignored);
    for (size_t i = 0; opts->segment_status && i < count; i++)
        opts->segment_status[i] = refused == i || refused == SIZE_MAX ? fault->code : -ECANCELED;
    return error_publish(fault);
}

static int copy_conclude(struct op *op, const anydma_copy_opts_t *opts)
{
    int code = op->fault.code ? error_publish(&op->fault) : 0;
    anydma_result_t result;
    struct fault ignored;

    if (opts->result) {
        engine_result(op, &result);
        SIZED_WRITE(opts->result, &result, &ignored);
    }
    if (opts->segment_status)
        engine_segments(op, 0, op_status_count(op), opts->segment_status);
    op_free(op);
    return code;
}

static int post_check(const anydma_t *dma, const struct request_maker *maker, size_t count,
                      const anydma_copy_opts_t *opts, struct fault *fault)
{
    anydma_result_t blank = {0};

    if (count > ANYDMA_MAX_SEGMENTS)
        return fault_set(fault, -EINVAL, 0, "a list of %zu segments is over the limit of %u", count,
                         ANYDMA_MAX_SEGMENTS);
    if (maker->refusal) {
        *fault = *maker->refusal;
        return fault->code;
    }
    /* Better now than after the bytes have moved. */
    if (opts->result && SIZED_WRITE(opts->result, &blank, fault))
        return fault->code;
    return context_check(dma, fault);
}

int request_post(anydma_t *dma, struct request_maker *maker, size_t count,
                 const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    anydma_copy_opts_t settings;
    size_t refused = SIZE_MAX;
    struct op *made = NULL;
    struct fault fault;
    int code = request_read_opts(&settings, opts, &fault);

    if (op) {
        settings.result = NULL;
        settings.segment_status = NULL;
    } else {
        settings.flags &= ~ANYDMA_COPY_COMPLETION;
    }
    code = code || post_check(dma, maker, count, &settings, &fault) ||
           maker->make(maker, &settings, &made, &refused, &fault);
    /* Not before now: in a chain, `op` may well be the variable that `after` points at. */
    if (op)
        *op = code ? NULL : (anydma_op_t *)made;
    if (code) {
        if (made)
            op_free(made);
        return copy_refuse(dma, &settings, count > ANYDMA_MAX_SEGMENTS ? 0 : count, refused,
                           &fault);
    }
    made->blocking = !op;
    /* Another thread may take the op from the completion queue, and release it, at any moment. */
    context_hold(dma);
    if ((!made->task && routing_vet(made, &fault)) || engine_submit(made, &fault)) {
        op_free(made);
        code = copy_refuse(dma, &settings, count, refused, &fault);
    } else if (op) {
        return 0;
    } else {
        code = copy_conclude(made, &settings);
    }
    if (op)
        *op = NULL;
    context_release(dma);
    return code;
}

struct list_request {
    struct request_maker maker;
    anydma_t *dma;
    const anydma_segment_t *segments;
    size_t count;
};

static int list_make(struct request_maker *maker, const anydma_copy_opts_t *opts, struct op **op,
                     size_t *refused, struct fault *fault)
{
    const struct list_request *list = CONTAINER_OF(maker, struct list_request, maker);

    if (list->count && !list->segments)
        return fault_set(fault, -EINVAL, 0, "the list of %zu segments is NULL", list->count);
    if (request_build(list->dma, list->segments, list->count, opts, op, refused, fault))
        return fault->code;
    return request_check(*op, refused, fault);
}

int anydma_copy_list(anydma_t *dma, const anydma_segment_t *segments, size_t count,
                     const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct list_request list = {{.make = list_make}, dma, segments, count};

    return request_post(dma, &list.maker, count, opts, op);
}

static bool opts_are_plain(const anydma_copy_opts_t *opts)
{
    return !opts ||
           (opts->struct_size == sizeof *opts && !(opts->flags & ~ANYDMA_COPY_DIRECT_ONLY) &&
            !opts->priority && !opts->timeout_ms && !opts->after_count && !opts->route &&
            !opts->segment_status &&
            (!opts->result || opts->result->struct_size == sizeof *opts->result));
}

/* Out of line, so that the common case carries none of its weight. */
__attribute__((noinline)) static void plain_copy_report(const anydma_copy_opts_t *opts,
                                                        uint64_t length)
{
    *opts->result = (anydma_result_t){.struct_size = sizeof *opts->result,
                                      .bytes = length,
                                      .total_bytes = length,
                                      .direct_bytes = length,
                                      .route = {cpu_copy_hop.name},
                                      .direct = true,
                                      .user_data = opts->user_data};
}

/* A blocking copy within host memory has one possible route, so it shares no state with anyone. */
static bool plain_copy(const anydma_region_t *dst, uint64_t dst_offset, const anydma_region_t *src,
                       uint64_t src_offset, uint64_t length, const anydma_copy_opts_t *opts)
{
    if (!dst->plain || !src->plain || length > PLAIN_MAX_BYTES || dst->dma != src->dma ||
        atomic_load_explicit(&dst->dma->closed, memory_order_relaxed) ||
        context_is_inherited(dst->dma) || (dst->region.traits.flags & ANYDMA_TRAIT_READ_ONLY) ||
        !range_fits(dst_offset, length, dst->region.size) ||
        !range_fits(src_offset, length, src->region.size) || !opts_are_plain(opts))
        return false;

    unsigned char *to = region_cpu(&dst->region, dst_offset);
    const unsigned char *from = region_cpu(&src->region, src_offset);

    if ((uintptr_t)to - (uintptr_t)from < length || (uintptr_t)from - (uintptr_t)to < length)
        return false;
    memcpy(to, from, length);
    if (opts && opts->result)
        plain_copy_report(opts, length);
    return true;
}

int anydma_copy(anydma_region_t *dst, uint64_t dst_offset, anydma_region_t *src,
                uint64_t src_offset, uint64_t length, const anydma_copy_opts_t *opts,
                anydma_op_t **op)
{
    if (op && (!dst || !src))
        *op = NULL;
    REQUIRE(dst);
    REQUIRE(src);
    if (!op && plain_copy(dst, dst_offset, src, src_offset, length, opts))
        return 0;

    const anydma_segment_t segment = {dst, dst_offset, src, src_offset, length};

    return anydma_copy_list(dst->dma, &segment, 1, opts, op);
}
