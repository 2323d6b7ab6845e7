/* From a caller's ranges to a queued use: checks, places, and tells the caller where. */
#include "buffer/state.h"

#include "base/thread.h"

#include <inttypes.h>

static int access_check(const anydma_access_t *access, const struct pool *pool, struct fault *fault)
{
    if (!access->buffer)
        return fault_set(fault, -EINVAL, 0, "the buffer is NULL");
    if (access->buffer->pool != pool)
        return fault_set(fault, -EINVAL, 0, "the buffers belong to different contexts");
    if (access->mode < ANYDMA_ACCESS_READ || access->mode > ANYDMA_ACCESS_OVERWRITE)
        return fault_set(fault, -EINVAL, 0,
                         "mode %u is not ANYDMA_ACCESS_READ, _WRITE or _OVERWRITE", access->mode);
    if (reserved_check(access->reserved, "anydma_access_t", fault))
        return fault->code;
    if (!range_fits(access->offset, access->length, access->buffer->size))
        return fault_set(fault, -ERANGE, 0,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " run past the end of the buffer, which has %" PRIu64,
                         access->length, access->offset, access->buffer->size);
    return 0;
}

/* A buffer's sites never change, so these are found before the lock is taken. */
static int accesses_check(const anydma_access_t *accesses, size_t count, const char *device,
                          struct site **first, struct fault *fault)
{
    const struct pool *pool = accesses->buffer ? accesses->buffer->pool : NULL;

    for (size_t i = 0; i < count; i++) {
        struct site *site = NULL;
        int code = access_check(&accesses[i], pool, fault);

        if (!code && device)
            code = site_find(accesses[i].buffer, device, &site, fault);
        if (!i)
            *first = site;
        if (!code && i && site && *first &&
            (site->domain != (*first)->domain || site->ledger != (*first)->ledger))
            code = fault_set(fault, -EINVAL, 0,
                             "the buffers are for different native contexts of %s", device);
        if (code)
            return count > 1 ? fault_prefix(fault, "in access %zu", i) : code;
    }
    return 0;
}

static void claim_measure(struct claim *claim, const anydma_access_t *access)
{
    const anydma_buffer_t *buffer = access->buffer;
    unsigned shift = buffer->chunk_shift;
    uint64_t start = access->offset, end = access->length ? start + access->length : buffer->size;
    uint64_t slack = ((uint64_t)1 << shift) - 1;

    claim->start = start;
    claim->end = end;
    claim->traffic = access->traffic ? access->traffic : end - start;
    claim->stretch = (struct stretch){start >> shift, (start < end ? end + slack : start) >> shift};
    claim->writes = access->mode != ANYDMA_ACCESS_READ && start < end;
    claim->overwritten = (struct stretch){0, 0};
    if (access->mode == ANYDMA_ACCESS_OVERWRITE)
        claim->overwritten = (struct stretch){
            (start + slack) >> shift, end == buffer->size ? claim->stretch.end : end >> shift};
    /* Even an empty range has a place, so a window must hold the chunk that it is in. */
    claim->hull = (struct stretch){start >> shift, (end + slack) >> shift};
}

/* The first claim on each buffer leads the others, which all get its replica. */
static void use_fill(anydma_use_t *use, const anydma_access_t *accesses, size_t count,
                     struct site *site)
{
    uint64_t mark = ++use->pool->last_mark;

    use->count = count;
    for (size_t i = 0; i < count; i++) {
        struct claim *claim = &use->claims[i];
        anydma_buffer_t *buffer = accesses[i].buffer;

        claim->use = use;
        claim->buffer = buffer;
        claim->site = i && site ? site_of_device(buffer, site->ledger->device) : site;
        claim->replica = NULL;
        claim->sibling = NULL;
        claim->leads = buffer->mark != mark;
        claim_measure(claim, &accesses[i]);
        if (claim->leads) {
            buffer->mark = mark;
            buffer->first = claim;
            continue;
        }

        struct claim *leader = buffer->first;

        claim->sibling = leader->sibling;
        leader->sibling = claim;
        leader->hull = (struct stretch){min_u64(leader->hull.first, claim->hull.first),
                                        max_u64(leader->hull.end, claim->hull.end)};
    }
}

/* Gives up the lock meanwhile. */
static int claim_make_resident(const struct claim *claim, struct fault *fault)
{
    const struct site *site = claim->site;
    struct pool *pool = claim->use->pool;
    int code = 0;

    if (site->domain && domain_backend(site->domain)->make_resident) {
        pool_unlock(pool);
        code = site_make_resident(site, claim->replica->region, fault);
        pthread_mutex_lock(&pool->lock);
    }
    claim->replica->resident |= (uint64_t)!code << site->index;
    return code;
}

/* `*remote` says whether a failure may be got round by not using other devices' memory. */
static int use_place(anydma_use_t *use, const struct terms *terms, enum leaning leaning,
                     bool *remote, struct fault *fault)
{
    bool placed = true;

    use_for_each_claim (claim, use) {
        if (!claim->leads)
            continue;

        struct replica *replica =
            claim->site ? policy_choose(claim, leaning) : claim->buffer->origin;

        if (replica)
            claim_place(claim, replica);
        placed &= replica != NULL;
    }
    if (!placed && room_provide(use, !(terms->flags & ANYDMA_USE_NO_WAIT),
                                terms->opts && terms->opts->timeout_ms
                                    ? deadline_after_ms(terms->opts->timeout_ms)
                                    : FOREVER,
                                fault))
        return fault->code;
    use_for_each_claim (claim, use) {
        if (claim->site && !(claim->replica->resident >> claim->site->index & 1) &&
            claim_make_resident(claim, fault)) {
            *remote = claim->replica->site != claim->site;
            if (*remote)
                claim->site->reach &= ~(1ULL << claim->replica->site->index);
            return fault->code;
        }
    }
    return 0;
}

static void claim_tell(const struct claim *claim, anydma_access_t *access)
{
    const struct replica *replica = claim->replica;
    uint64_t offset = claim->start + replica->shift;

    access->region = replica->region;
    access->region_offset = offset;
    access->pointer = replica->address ? (void *)(replica->address + offset) : NULL;
    access->handle = replica->handle;
    access->handle_offset = replica->handle ? replica->handle_offset + offset : 0;
    claim->site->accesses++;
    if (claim->replica->site != claim->site) {
        claim->site->remote_accesses++;
        claim->site->remote_bytes += claim->traffic;
    }
}

static int use_admit(anydma_use_t *use, const struct terms *terms, anydma_op_t **op,
                     struct fault *fault)
{
    enum leaning leaning = terms->flags & ANYDMA_USE_LOCAL ? LEAN_LOCAL : LEAN_NOWHERE;

    for (;;) {
        bool again = false;
        int code = use_place(use, terms, leaning, &again, fault);

        if (!code)
            return use_enqueue(use, terms->opts, op, fault);
        if (!again && code == -ENOMEM && leaning == LEAN_NOWHERE && use->claims->site &&
            use->claims->site->reach)
            leaning = LEAN_REMOTE;
        else if (!again)
            return code;
        use_unplace(use);
    }
}

/* Gives up the lock meanwhile. */
__attribute__((noinline)) static void buffer_spread_first(anydma_buffer_t *buffer,
                                                          const struct site *user)
{
    buffer->unspread = false;
    buffer_spread(buffer, site_of_device(buffer, user->ledger->device), 0, 0);
}

int use_begin(const struct terms *terms, anydma_access_t *accesses, size_t count,
              anydma_use_t **out, anydma_op_t **op, struct fault *fault)
{
    struct site *site = NULL;

    if (accesses->buffer)
        buffer_prefetch(accesses->buffer);

    int code = accesses_check(accesses, count, terms->device, &site, fault);

    if (code)
        return code;

    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): there is an access, and it is checked */
    struct pool *pool = accesses->buffer->pool;

    if (atomic_load_explicit(&pool->dma->closed, memory_order_relaxed))
        return context_check(pool->dma, fault);
    pthread_mutex_lock(&pool->lock);
    for (size_t i = 0; i < count; i++) {
        /* Behind a writer, the hint would hold up uses that have no quarrel with that. */
        if (accesses[i].buffer->unspread && !accesses[i].buffer->writers && !terms->hint && site &&
            site->domain)
            buffer_spread_first(accesses[i].buffer, site);
    }

    anydma_use_t *use = use_create(pool, count);

    if (use)
        use_fill(use, accesses, count, site);
    code = use ? use_admit(use, terms, op, fault) : fault_no_memory(fault);
    for (size_t i = 0; !code && i < count; i++) {
        policy_note(&use->claims[i], terms->hint);
        if (!terms->hint)
            claim_tell(&use->claims[i], &accesses[i]);
    }
    if (code && use)
        use_discard(use);
    else if (!code && terms->hint)
        use_end(use);
    else if (!code)
        *out = use;
    pool_unlock(pool);
    return code;
}
