/*
 * Judges whether the server is still there. Providers may never report a dead peer, so steps that
 * go by RMA are judged here too.
 */
#include "remote/link.h"

#include "base/thread.h"
#include "peer/peer_hops.h"

/* RMA cannot be taken back. A stopped op waits this long for it to move, and then ends the link. */
#define RMA_GRACE_NS NS_PER_SECOND

void rma_post(link_t *link, struct step *step)
{
    bool write = step->dst.flags & TRAIT_FAR;

    pthread_mutex_lock(&link->lock);
    step->custody = CUSTODY_RMA;
    link->rma_count++;
    if (!link->rma_watched)
        watcher_wake(&link->watcher);
    link->rma_watched = true;
    pthread_mutex_unlock(&link->lock);
    ofi_post(lease_of(step_far_end(step)->region)->target, step, write);
}

void rma_abandon(link_t *link, struct step *step)
{
    if (!link->rma_abandoned++)
        link->rma_abandoned_since = monotonic_ns();
    ofi_abandon(lease_of(step_far_end(step)->region)->target, step);
}

void rma_ended(void *arg, struct list *steps)
{
    link_t *link = arg;
    struct fault lost;

    lost.code = 0;
    pthread_mutex_lock(&link->lock);
    list_for_each (at, steps) {
        struct step *step = CONTAINER_OF(at, struct step, link);

        step->custody = CUSTODY_NONE;
        link->rma_count--;
        link->rma_abandoned -= step->abandoned;
        /* A write that was lost may yet land, whether or not its op still wants it. */
        if (step->outcome != STEP_FAILED || (step->fault.code != -ECONNRESET &&
                                             (step->abandoned || !outpost_hung_up(&link->outpost))))
            continue;
        lost = step->fault;
        step->fault.code = -ESTALE;
        fault_prefix(&step->fault, "%s is no longer connected", link->name);
    }
    pthread_mutex_unlock(&link->lock);
    if (lost.code)
        link_doom(link, &lost);
    engine_steps_ended(&link->dma->engine, steps);
}

/*
 * When a silence will have lasted too long. After a quarter of the patience it sets `*doubted`, and
 * the rest runs from then, in case it was this process that stood still.
 */
static uint64_t silence_deadline(uint64_t since, uint64_t patience, uint64_t now, uint64_t *doubted)
{
    uint64_t quarter = patience / 4;

    if (*doubted <= since && now < since + quarter)
        return since + quarter;
    if (*doubted <= since)
        *doubted = now;
    return *doubted + 3 * quarter;
}

/* When the RMA in flight will have stood still for too long; and since when it has. */
static uint64_t rma_deadline(link_t *link, uint64_t now, uint64_t *since)
{
    uint64_t deadline = FOREVER, patience = link->settings.patience;

    pthread_mutex_lock(&link->lock);
    link->rma_watched = link->rma_count;
    if (link->rma_count) {
        uint64_t still = ofi_party_still_since(link->party);

        *since = still ? still : now;
        if (link->rma_abandoned && patience > RMA_GRACE_NS) {
            *since = max_u64(*since, link->rma_abandoned_since);
            patience = RMA_GRACE_NS;
        }
        deadline = silence_deadline(*since, patience, now, &link->rma_doubted);
    }
    pthread_mutex_unlock(&link->lock);
    return deadline;
}

/* A server that is only slow answers a ping. */
static uint64_t answer_deadline(link_t *link, uint64_t now)
{
    uint64_t since = max_u64(link->channel->heard, link->waiting_since), pinged = link->pinged;

    if (!link->flight_count)
        return FOREVER;

    uint64_t deadline = silence_deadline(since, link->settings.patience, now, &link->pinged);

    if (link->pinged != pinged) {
        link->ping_due = true;
        watcher_wake(&link->watcher);
    }
    return deadline;
}

int liveness_check(link_t *link, struct fault *fault)
{
    uint64_t now = monotonic_ns(), since = now;
    uint64_t answer = answer_deadline(link, now), rma = rma_deadline(link, now, &since);

    if (now >= answer)
        return fault_set(fault, -ETIMEDOUT, 0, "it was silent for %llu ms",
                         (unsigned long long)(link->settings.patience / NS_PER_MS));
    if (now >= rma)
        return fault_set(fault, -ETIMEDOUT, 0, "RMA to it stood still for %llu ms",
                         (unsigned long long)((now - since) / NS_PER_MS));
    watcher_time(&link->watcher, min_u64(answer, rma));
    return 0;
}
