/* The calls that begin and end uses: the caller's own, and those that only bring data. */
#include "buffer/state.h"

#include "core/events.h"
#include "core/request.h"

#include <string.h>

#define USE_FLAGS (ANYDMA_USE_LOCAL | ANYDMA_USE_NO_WAIT)
#define MAX_ACCESSES (1U << 20)

static int opts_read(anydma_copy_opts_t *opts, const anydma_copy_opts_t *given, bool blocking,
                     struct fault *fault)
{
    if (request_read_opts(opts, given, fault))
        return fault->code;
    /* Dropped in silence, like the flags that choose routes, this one would lose data. */
    if (opts->flags & ANYDMA_COPY_DURABLE)
        return fault_set(fault, -EINVAL, 0,
                         "ANYDMA_COPY_DURABLE does not apply to buffers; flush, then fsync the "
                         "adopted file");
    opts->flags &= blocking ? 0 : ANYDMA_COPY_COMPLETION;
    if (!blocking)
        opts->result = NULL;

    /* This stands if there turns out to be nothing to wait for. */
    const anydma_result_t nothing = {.direct = true, .user_data = opts->user_data};

    return opts->result ? SIZED_WRITE(opts->result, &nothing, fault) : 0;
}

static int call_refuse(const anydma_copy_opts_t *opts, anydma_op_t **op, const struct fault *fault)
{
    anydma_result_t result = {.status = fault->code, .native_code = fault->native};
    struct fault ignored;

    if (op)
        *op = NULL;
    if (opts && opts->result) {
        result.user_data = opts->user_data;
        memcpy(result.message, fault->text, sizeof result.message);
        SIZED_WRITE(opts->result, &result, &ignored);
    }
    return error_publish(fault);
}

static int use_begin_empty(struct pool *pool, const anydma_copy_opts_t *opts, anydma_op_t **op,
                           struct fault *fault)
{
    pthread_mutex_lock(&pool->lock);

    anydma_use_t *use = use_create(pool, 0);
    int code = use ? use_enqueue(use, opts, op, fault) : fault_no_memory(fault);

    if (!code)
        use_end(use);
    else if (use)
        use_discard(use);
    pool_unlock(pool);
    return code;
}

/* Publishes a failure. Without `op` it blocks, and the use is then left open only on success. */
static int use_call(struct terms terms, anydma_access_t *accesses, size_t count,
                    const anydma_copy_opts_t *given, anydma_use_t **use, anydma_op_t **op)
{
    anydma_copy_opts_t opts;
    anydma_op_t *own = NULL;
    struct fault fault;

    if (given && opts_read(&opts, given, !op, &fault))
        return call_refuse(NULL, op, &fault);
    terms.opts = given ? &opts : NULL;
    if (accesses->buffer && context_is_inherited(accesses->buffer->pool->dma)) {
        context_check(accesses->buffer->pool->dma, &fault);
        return call_refuse(terms.opts, op, &fault);
    }

    int code = use_begin(&terms, accesses, count, use, op ? op : &own, &fault);

    /* A hint that finds no memory is dropped, but whoever waits for it must still be answered. */
    if (terms.hint && terms.device && (code == -ENOMEM || code == -EAGAIN))
        code = use_begin_empty(accesses->buffer->pool, terms.opts, op ? op : &own, &fault);
    if (code)
        return call_refuse(terms.opts, op, &fault);
    if (!own)
        return 0;
    code = anydma_op_wait(own, -1);
    if (given && opts.result)
        anydma_op_result(own, opts.result);
    anydma_op_release(own);
    if (code && use) {
        anydma_use_end(*use, NULL, NULL);
        *use = NULL;
    }
    return code;
}

int anydma_use_begin(const char *device, anydma_access_t *accesses, size_t count, uint32_t flags,
                     const anydma_copy_opts_t *opts, anydma_use_t **use, anydma_op_t **op)
{
    struct fault fault;

    if (use)
        *use = NULL;
    if (op && (!use || !device || !accesses))
        *op = NULL;
    REQUIRE(use);
    REQUIRE(device);
    REQUIRE(accesses);
    if (flags & ~USE_FLAGS)
        fault_format(&fault, -EINVAL, 0, "unknown use flags 0x%x", flags & ~USE_FLAGS);
    else if (!count || count > MAX_ACCESSES)
        fault_format(&fault, -EINVAL, 0, "a use has 1 to %u accesses, not %zu", MAX_ACCESSES,
                     count);
    else
        return use_call((struct terms){device, .flags = flags}, accesses, count, opts, use, op);
    return call_refuse(NULL, op, &fault);
}

int anydma_buffer_prefetch(anydma_buffer_t *buffer, const char *device, uint64_t offset,
                           uint64_t length, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    anydma_access_t access = {buffer, offset, length, .mode = ANYDMA_ACCESS_READ};
    const struct terms terms = {device, ANYDMA_USE_LOCAL | (op ? ANYDMA_USE_NO_WAIT : 0),
                                .hint = true};

    if (op && (!buffer || !device))
        *op = NULL;
    REQUIRE(buffer);
    REQUIRE(device);
    return use_call(terms, &access, 1, opts, NULL, op);
}

int anydma_buffer_flush(anydma_buffer_t *buffer, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    anydma_access_t access = {buffer, .mode = ANYDMA_ACCESS_READ};
    struct fault fault;

    if (op && !buffer)
        *op = NULL;
    REQUIRE(buffer);
    if (buffer->adopted)
        return use_call((struct terms){.hint = true}, &access, 1, opts, NULL, op);
    fault_format(&fault, -EINVAL, 0,
                 "the buffer has nothing to flush to; create it with ANYDMA_BUFFER_ADOPT");
    return call_refuse(NULL, op, &fault);
}

void buffer_spread(anydma_buffer_t *buffer, const struct site *user, uint64_t offset,
                   uint64_t length)
{
    for (struct site *site = buffer->sites; site < buffer->sites + buffer->site_count; site++) {
        const struct terms terms = {site->name, ANYDMA_USE_LOCAL | ANYDMA_USE_NO_WAIT,
                                    .hint = true};
        anydma_access_t access = {buffer, offset, length, .mode = ANYDMA_ACCESS_READ};
        bool wanted =
            buffer->policy == ANYDMA_POLICY_RESIDENT
                ? site->listed && site != user
                : site == buffer->preferred && (site == user || user->reach >> site->index & 1);
        struct fault ignored;
        anydma_op_t *op;

        if (!wanted)
            continue;
        pool_unlock(buffer->pool);
        if (!use_begin(&terms, &access, 1, NULL, &op, &ignored))
            anydma_op_release(op);
        pthread_mutex_lock(&buffer->pool->lock);
    }
}

/*
 * Whether what a claim writes is to be sent round now. A later writer would make that useless, and
 * would hold up uses that have no quarrel with it.
 */
static bool claim_spreads(const struct claim *claim)
{
    const struct list *claims = &claim->buffer->claims;

    if (!claim->writes || claim->buffer->policy != ANYDMA_POLICY_RESIDENT ||
        claim->buffer->released)
        return false;
    for (struct list *at = claims->next; at != claims; at = at->next) {
        const struct claim *other = CONTAINER_OF(at, struct claim, link);

        if (other->writes && other->use != claim->use && !other->use->ended &&
            stretches_meet(other->stretch, claim->stretch))
            return false;
    }
    return true;
}

/* Gives up the lock meanwhile. The use is still open, so the copies queue behind it. */
static void use_spread(anydma_use_t *use)
{
    use_for_each_claim (claim, use) {
        if (claim_spreads(claim))
            buffer_spread(claim->buffer, claim->site, claim->start, claim->end - claim->start);
    }
}

static void use_dismiss(anydma_use_t *use)
{
    struct pool *pool = use->pool;

    pthread_mutex_lock(&pool->lock);
    use_spread(use);
    use_end(use);
    pool_unlock(pool);
}

/* The memory may be another device's, but the events are the user's own. */
static struct event_owner use_event_owner(const anydma_use_t *use)
{
    const struct site *site = use->claims->site;

    return (struct event_owner){use->pool->dma, site->domain, site->ledger->device->name};
}

int anydma_use_signal(anydma_use_t *use, anydma_op_t *op, anydma_event_t *event)
{
    REQUIRE(use);
    REQUIRE(event);
    REFUSE_INHERITED(use->pool->dma);

    int code = event_signal(use_event_owner(use), op, event);

    pthread_mutex_lock(&use->pool->lock);
    use->signalled |= !code;
    pthread_mutex_unlock(&use->pool->lock);
    return code;
}

static enum move use_outlast(struct mover *mover)
{
    mover->fault.code = 0;
    mover->use->lasting = false;
    use_retire_if_over(mover->use);
    return MOVE_DONE;
}

/* A context that is closing ends all ops anyway, so that is no failure. */
static int use_dismiss_after(anydma_use_t *use, anydma_op_t *const ops[2], struct fault *fault)
{
    const anydma_copy_opts_t opts = {.after = ops, .after_count = 2};
    const struct mover model = {use_outlast, .use = use};
    struct pool *pool = use->pool;

    pthread_mutex_lock(&pool->lock);

    int code = mover_start(pool, &model, &opts, NULL, NULL, fault);

    use->lasting = !code;
    if (!code || code == -ESHUTDOWN) {
        use_spread(use);
        use_end(use);
        code = 0;
    }
    pool_unlock(pool);
    return code;
}

__attribute__((noinline)) static int use_end_later(anydma_use_t *use, anydma_op_t *after,
                                                   const anydma_event_t *event)
{
    anydma_op_t *ops[2] = {after, NULL};
    struct fault fault;
    int code = event ? event_watch(use_event_owner(use), event, &ops[1]) : 0;

    if (code && code != -ESHUTDOWN)
        return code;
    code = use_dismiss_after(use, ops, &fault);
    if (code && ops[1]) {
        anydma_op_cancel(ops[1]);
        anydma_op_wait(ops[1], -1);
    }
    anydma_op_release(ops[1]);
    return code ? error_publish(&fault) : 0;
}

int anydma_use_end(anydma_use_t *use, anydma_op_t *after, const anydma_event_t *event)
{
    if (!use || context_is_inherited(use->pool->dma))
        return 0;
    if (after || event)
        return use_end_later(use, after, event);
    use_dismiss(use);
    return 0;
}
