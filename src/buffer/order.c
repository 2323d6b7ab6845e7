/*
 * The order of uses. All the claims of a use join their queues at once, and wait only for claims
 * that joined earlier, so uses cannot wait for each other in a circle.
 */
#include "buffer/state.h"

#include <stdlib.h>

#define MAX_SPARE_USES 64

anydma_use_t *use_create(struct pool *pool, size_t count)
{
    anydma_use_t *use = count <= SPARE_CLAIMS ? pool->spare_uses : NULL;

    if (use) {
        pool->spare_uses = use->next_spare;
        pool->spare_count--;
    } else if (!(use = malloc(sizeof *use + max_u64(count, SPARE_CLAIMS) * sizeof *use->claims))) {
        return NULL;
    }
    *use = (anydma_use_t){.pool = pool};
    return use;
}

static void use_free(anydma_use_t *use)
{
    struct pool *pool = use->pool;

    if (use->count > SPARE_CLAIMS || pool->spare_count == MAX_SPARE_USES) {
        free(use);
        return;
    }
    use->next_spare = pool->spare_uses;
    pool->spare_uses = use;
    pool->spare_count++;
}

void claim_place(struct claim *claim, struct replica *replica)
{
    for (; claim; claim = claim->sibling)
        replica_pin(claim->replica = replica);
}

static void claim_leave(struct claim *claim)
{
    struct replica *replica = claim->replica;

    if (!--replica->claims && replica->orphaned && !replica->leaving)
        replica_drop(replica);
    claim->replica = NULL;
}

void use_unplace(anydma_use_t *use)
{
    use_for_each_claim (claim, use) {
        if (claim->replica) {
            replica_unpin(claim->replica);
            claim_leave(claim);
        }
    }
}

void use_discard(anydma_use_t *use)
{
    use_unplace(use);
    use_free(use);
}

/* Within one replica nothing is copied, so there only the bytes themselves have to be apart. */
static bool claims_conflict(const struct claim *a, const struct claim *b)
{
    if (a->use == b->use || (!a->writes && !b->writes))
        return false;
    return a->replica == b->replica ? a->start < b->end && b->start < a->end
                                    : stretches_meet(a->stretch, b->stretch);
}

static size_t claim_blockers(const struct claim *claim)
{
    size_t count = 0;

    if (claim->writes || claim->buffer->writers) {
        list_for_each (at, &claim->buffer->claims)
            count += claims_conflict(claim, CONTAINER_OF(at, struct claim, link));
    }
    return count;
}

static void claim_join(struct claim *claim)
{
    anydma_buffer_t *buffer = claim->buffer;

    list_append(&buffer->claims, &claim->link);
    buffer->writers += claim->writes;
    buffer->waiting += claim->use->mover != NULL;
    buffer->references++;
}

static void claim_depart(struct claim *claim)
{
    anydma_buffer_t *buffer = claim->buffer;

    if (claim->writes || buffer->writers) {
        for (struct list *at = claim->link.next; at != &buffer->claims; at = at->next) {
            struct claim *later = CONTAINER_OF(at, struct claim, link);

            later->use->blockers -= claims_conflict(claim, later);
        }
    }
    list_remove(&claim->link);
    buffer->writers -= claim->writes;
    claim_leave(claim);
    if (buffer->waiting || !list_empty(&buffer->movers))
        buffer_stir(buffer);
    buffer_drop(buffer);
}

static bool use_has_turn(const anydma_use_t *use)
{
    for (size_t i = 0; i < use->count; i++) {
        if (use->claims[i].replica->elder)
            return false;
    }
    return !use->blockers;
}

static const struct claim *use_find_orphan(const anydma_use_t *use)
{
    for (size_t i = 0; i < use->count; i++) {
        if (use->claims[i].replica->orphaned)
            return &use->claims[i];
    }
    return NULL;
}

static bool claim_is_current(const struct claim *claim)
{
    const struct holding *holdings = claim->replica->holdings;
    uint64_t lacking = claim->replica->orphaned;

    if (monopoly_covers(&claim->buffer->granted, claim))
        return true;
    stretch_for_each_word (word, claim->stretch) {
        uint64_t stale = claim->buffer->defined[word] & ~holdings[word].valid;

        if (stale | holdings[word].busy)
            lacking |= stretch_bits(claim->stretch, word) &
                       (holdings[word].busy | (stale & ~stretch_bits(claim->overwritten, word)));
    }
    return !lacking;
}

static bool use_is_ready(const anydma_use_t *use)
{
    for (size_t i = 0; i < use->count; i++) {
        if (!claim_is_current(&use->claims[i]))
            return false;
    }
    return use_has_turn(use);
}

/* The one moment at which a chunk's other copies stop being valid. */
static void use_grant(anydma_use_t *use)
{
    use_for_each_claim (claim, use) {
        if (!claim->writes || monopoly_covers(&claim->buffer->granted, claim))
            continue;
        claim->buffer->granted = (struct monopoly){claim->replica, claim->stretch};
        stretch_for_each_word (word, claim->stretch) {
            uint64_t chunks = stretch_bits(claim->stretch, word);

            buffer_for_each_replica (replica, claim->buffer) {
                replica->holdings[word].valid &= ~chunks;
                replica->holdings[word].fresh &= ~chunks;
            }
            claim->replica->holdings[word].valid |= chunks;
            claim->buffer->defined[word] |= chunks;
        }
    }
}

/* A signal fires on failure too. What the kernel may then write must not pass for valid data. */
static void claim_spoil(const struct claim *claim)
{
    const struct replica *ours = claim->replica;

    replica_invalidate(claim->replica, claim->stretch);
    if (!ours->orphaned && !ours->elder)
        return;
    list_for_each (at, &ours->site->ledger->replicas) {
        struct replica *tenant = CONTAINER_OF(at, struct replica, ledger_link);

        if (tenant->region == ours->region && tenant != ours)
            replica_invalidate(tenant, tenant->stretch);
    }
}

static void use_spoil(anydma_use_t *use)
{
    use_for_each_claim (claim, use) {
        if (claim->writes)
            claim_spoil(claim);
    }
}

static void use_fail(anydma_use_t *use, struct task *task)
{
    use->failed = true;
    use->signalled |= !task_bar_signals(task);
    if (use->signalled)
        use_spoil(use);
    use_for_each_claim (claim, use)
        policy_recant(claim);
}

void use_retire_if_over(anydma_use_t *use)
{
    if (!use->ended || use->lasting || use->mover)
        return;
    if (use->failed && use->signalled)
        use_spoil(use);
    /* From the last, so that a claim need not pass over the rest of its own use. */
    for (size_t i = use->count; i--;)
        claim_depart(&use->claims[i]);
    use_free(use);
}

void use_end(anydma_use_t *use)
{
    use_for_each_claim (claim, use)
        replica_unpin(claim->replica);
    use->ended = true;
    use->pool->open_uses--;
    use_retire_if_over(use);
}

static enum move use_conclude(struct mover *mover)
{
    anydma_use_t *use = mover->use;

    if (mover->fault.code)
        use_fail(use, &mover->task);
    else
        use_grant(use);
    use->mover = NULL;
    use_for_each_claim (claim, use) {
        claim->buffer->waiting--;
        if (!list_empty(&claim->buffer->movers))
            buffer_stir(claim->buffer);
    }
    use_retire_if_over(use);
    return MOVE_DONE;
}

static bool claim_writes_an_only_copy(const struct claim *claim)
{
    uint64_t any = 0;

    stretch_for_each_word (word, claim->stretch)
        any |= stretch_bits(claim->stretch, word) & replica_only_copies(claim->replica, word);
    return claim->writes && any;
}

/* A cancel is only a request, and is not worth the data that use_spoil() would then give up. */
static void use_reprieve(struct mover *mover)
{
    bool asked = mover->fault.code == -ECANCELED || mover->fault.code == -ETIMEDOUT;

    if (!asked || !mover->stopped || mover->doomed || mover->reprieved || mover->pool->closing ||
        !op_is_signalled(mover->task.op))
        return;
    use_for_each_claim (claim, mover->use)
        mover->reprieved |= claim_writes_an_only_copy(claim);
    if (mover->reprieved)
        mover->fault.code = 0;
}

static enum move use_step(struct mover *mover)
{
    anydma_use_t *use = mover->use;
    const struct claim *orphan = use_find_orphan(use);

    if (orphan && !mover->fault.code)
        mover->fault = orphan->replica->site->ledger->failure;
    if (mover->started && !mover->doomed && use_is_ready(use)) {
        mover->fault.code = 0;
        return use_conclude(mover);
    }
    /* A kernel that is queued behind the op runs when that ends, which must not be out of turn. */
    if (!(mover->started && use_has_turn(use)) && !mover->pool->closing &&
        (!mover->stopped || !task_bar_signals(&mover->task)))
        return MOVE_WAIT;
    if (!orphan)
        use_reprieve(mover);
    use_for_each_claim (claim, use) {
        if (!mover->fault.code && transfer_add_stale(&mover->plan, claim->replica, claim->stretch,
                                                     claim->overwritten, &mover->fault))
            transfer_settle(&mover->plan, -ECANCELED);
    }
    if (mover->fault.code)
        return use_conclude(mover);
    /* With nothing to copy, another use's transfer is bringing what this one lacks. */
    return mover->plan.count ? MOVE_COPY : MOVE_WAIT;
}

__attribute__((noinline)) static int use_start(anydma_use_t *use, const anydma_copy_opts_t *opts,
                                               anydma_op_t **op, struct fault *fault)
{
    const struct mover model = {use_step, .use = use};

    return mover_start(use->pool, &model, opts, op, &use->mover, fault);
}

int use_enqueue(anydma_use_t *use, const anydma_copy_opts_t *opts, anydma_op_t **op,
                struct fault *fault)
{
    use_for_each_claim (claim, use)
        use->blockers += claim_blockers(claim);
    if (use_is_ready(use) &&
        !(opts && (opts->after_count || (opts->flags & ANYDMA_COPY_COMPLETION)))) {
        use_grant(use);
        *op = NULL;
    } else if (use_start(use, opts, op, fault)) {
        return fault->code;
    }
    use_for_each_claim (claim, use)
        claim_join(claim);
    use->pool->open_uses++;
    return 0;
}
