/* Cutting jobs into reads and writes, and reaping those. All of it runs on the driver. */
#include "base/arith.h"
#include "ofi/party.h"

#include <stdlib.h>

/* These keep a cancel prompt, and let a slow link show that it is alive. */
#define MAX_RMA_BYTES (4 * MIB)
#define MAX_BYTES_IN_FLIGHT (32 * MIB)

#define MAX_PIECES 4
#define REAP_BATCH 32
#define MAX_EVENTS_IN_A_TURN 16

/* Waking from a sleep takes about as long as this, so an answer is waited for awake first. */
#define SPIN_NS 50000
/* Where there is no fd, a sleep lasts a millisecond however soon the answer comes. */
#define POLLED_SPIN_NS (10 * NS_PER_MS)

/* One RMA as it is put together. */
struct batch {
    size_t count;
    uint64_t length;
    struct iovec local[MAX_PIECES];
    void *descriptors[MAX_PIECES];
    struct fi_rma_iov far[MAX_PIECES];
};

/* Adds as much as one key covers, and returns how much that is. */
static uint64_t batch_add(struct batch *batch, const struct ticket *ticket, uint64_t far_offset,
                          void *local, void *descriptor, uint64_t length)
{
    const struct ticket_part *part = &ticket->parts[far_offset / ticket->part_size];
    uint64_t within = far_offset % ticket->part_size;

    length = min_u64(length, ticket->part_size - within);
    batch->local[batch->count] = (struct iovec){local, length};
    batch->descriptors[batch->count] = descriptor;
    batch->far[batch->count++] = (struct fi_rma_iov){part->address + within, length, part->key};
    batch->length += length;
    return length;
}

/* The rail has a free RMA. Returns libfabric's result. */
static ssize_t batch_issue(struct batch *batch, struct job *job, bool write)
{
    struct path *path = job->path;
    struct rail *rail = path->rail;
    struct rma *rma = rail->free_rmas;
    struct fi_msg_rma message = {batch->local, batch->descriptors, batch->count,  path->peer,
                                 batch->far,   batch->count,       &rma->context, 0};
    uint64_t delivery = rail->nic->provider->verbs ? 0 : FI_DELIVERY_COMPLETE;
    ssize_t result = write ? fi_writemsg(path->ep, &message, FI_COMPLETION | delivery)
                           : fi_readmsg(path->ep, &message, FI_COMPLETION);

    if (result)
        return result;
    rail->free_rmas = rma->next_free;
    rail->rmas_in_flight++;
    rail->bytes_in_flight += batch->length;
    rma->job = job;
    rma->length = batch->length;
    job->in_flight++;
    return 0;
}

static void rma_retire(struct rail *rail, struct rma *rma)
{
    rma->job->in_flight--;
    rma->job = NULL;
    rma->next_free = rail->free_rmas;
    rail->free_rmas = rma;
    rail->rmas_in_flight--;
    rail->bytes_in_flight -= rma->length;
}

static ssize_t job_read_byte(struct job *job, uint64_t far_offset)
{
    struct rail *rail = job->path->rail;
    struct batch batch = {0};

    batch_add(&batch, &job->target->ticket, far_offset, rail->sink,
              rail->sink_pin ? rail->sink_pin->descriptor : NULL, 1);
    return batch_issue(&batch, job, false);
}

/* The pin of a local byte, or NULL if it needs none. */
static struct pin *job_pin_at(struct job *job, uint64_t offset)
{
    if (job->shelf && (!job->pin || !pin_has(job->pin, offset)))
        job->pin = shelf_find(job->shelf, job->path->rail, offset);
    return job->shelf ? job->pin : job->own_pin;
}

/* Issues the job's next bytes, and moves on if that worked. Returns libfabric's result. */
static ssize_t job_issue_bytes(struct job *job)
{
    const struct fi_info *info = job->path->rail->info;
    uint64_t most = min_u64(MAX_RMA_BYTES, info->ep_attr->max_msg_size);
    uint64_t pieces =
        min_u64(MAX_PIECES, min_u64(info->tx_attr->iov_limit, info->tx_attr->rma_iov_limit));
    struct walk walk = job->walk;
    uint64_t done = job->span_done, far = 0;
    struct batch batch = {0};

    most = min_u64(most, job->step->length - job->issued);
    do {
        while (done == walk.span.length && step_walk(job->step, &walk))
            done = 0;

        uint64_t at = job_local_offset(job, &walk.span) + done;
        uint64_t length = min_u64(walk.span.length - done, most - batch.length);
        const struct pin *pin = job_pin_at(job, at);
        void *local = pin ? (void *)(uintptr_t)(pin->address + at - pin->offset)
                          : region_cpu(job_local_end(job)->region, at);

        if (pin)
            length = min_u64(length, pin->offset + pin->length - at);
        far = job_far_offset(job, &walk.span) + done;
        length = batch_add(&batch, &job->target->ticket, far, local, pin ? pin->descriptor : NULL,
                           length);
        done += length;
        far += length;
    } while (batch.count < pieces && batch.length < most);

    ssize_t result = batch_issue(&batch, job, job->write);

    if (result)
        return result;
    job->walk = walk;
    job->span_done = done;
    job->issued += batch.length;
    if (job->write && job->path->rail->nic->provider->verbs)
        job->unflushed = far;
    return 0;
}

static bool job_has_bytes_to_issue(const struct job *job)
{
    return job->issued < job->step->length && !job->step->outcome && !job->abandoned;
}

/* A connection that has failed once is of no more use. Without one, only the job is lost. */
static void job_break(struct job *job, int error)
{
    const char *what = job->write ? "an RMA write failed" : "an RMA read failed";
    struct fault fault;

    job->unflushed = 0;
    if (job->path->rail->eq) {
        path_break(job->path, error, what);
        fault = job->path->fault;
    } else {
        fault_format(&fault, -ECONNRESET, error, "%s: %s", what, libfabric.strerror(error));
    }
    job_fail(job, &fault);
}

/* False if the provider has no room, which no fd may come to announce. */
static bool job_issue(struct job *job)
{
    struct rail *rail = job->path->rail;
    ssize_t result = 0;

    while (!result && rail->free_rmas) {
        if (!job_has_bytes_to_issue(job)) {
            /* Even an abandoned write has to be known to have landed, or a revoke would lie. */
            if (!job->unflushed)
                break;
            if (!(result = job_read_byte(job, job->unflushed - 1)))
                job->unflushed = 0;
        } else if (job->probe) {
            job->issued = !(result = job_read_byte(job, 0));
        } else if (rail->bytes_in_flight < MAX_BYTES_IN_FLIGHT) {
            result = job_issue_bytes(job);
        } else {
            break;
        }
    }
    if (result && result != -FI_EAGAIN)
        job_break(job, (int)-result);
    return result != -FI_EAGAIN;
}

static bool rail_reap_error(struct rail *rail)
{
    /* With room for what newer versions of the struct have at its end. */
    union {
        struct fi_cq_err_entry entry;
        uint64_t room[32];
    } error = {.room = {0}};

    if (fi_cq_readerr(rail->cq, &error.entry, 0) <= 0)
        return false;

    struct rma *rma = error.entry.op_context;

    if (rma && rma->job) {
        job_break(rma->job, abs(error.entry.err));
        rma_retire(rail, rma);
    }
    return true;
}

/* Empties the completion queue, and says whether it held anything. */
static bool rail_reap(struct rail *rail)
{
    struct fi_cq_entry entries[REAP_BATCH];

    for (bool any = false;; any = true) {
        ssize_t count = fi_cq_read(rail->cq, entries, REAP_BATCH);

        if (count == -FI_EAVAIL ? !rail_reap_error(rail) : count <= 0)
            return any;
        for (ssize_t i = 0; i < count; i++) {
            struct rma *rma = entries[i].op_context;

            if (rma && rma->job)
                rma_retire(rail, rma);
        }
    }
}

/* Its endpoint is closed, so what the queue does not hold by now will never be reported. */
static void job_write_off(struct job *job)
{
    struct rail *rail = job->path->rail;

    if (job->in_flight)
        rail_reap(rail);
    if (job->in_flight || job->unflushed || job->issued < job->step->length)
        job_fail(job, &job->path->fault);
    for (size_t i = 0; job->in_flight; i++) {
        if (rail->rmas[i].job == job)
            rma_retire(rail, &rail->rmas[i]);
    }
    job->unflushed = 0;
}

/* Whether there is another NIC to try for a job whose path never came up. */
static bool job_reroute(struct job *job)
{
    struct ofi_target *target = job->target;

    target->avoided |= 1U << job->nic;
    if (nics_nearest(&target->party->nics, target->avoided, NULL, 0) < 0)
        return false;
    job_unfit(job);
    return true;
}

static bool job_conclude(struct job *job)
{
    struct step *step = job->step;

    if (job->in_flight || job->unflushed || job_has_bytes_to_issue(job))
        return false;
    if (step->outcome == STEP_PENDING)
        step_conclude(step, job->issued == step->length
                                ? 0
                                : fault_set(&step->fault, -ECANCELED, 0, "it was cancelled"));
    return true;
}

/* False if a provider had no room. */
static bool jobs_advance(struct ofi_party *party, struct list *ended, struct list *unfitted)
{
    bool room = true;

    list_for_each (at, &party->active) {
        struct job *job = CONTAINER_OF(at, struct job, link);
        struct path *path = job->path;
        struct list *next = NULL;

        if (path && path->state == PATH_NEW)
            path_connect(path);
        if (path && path->state == PATH_UP && !job_issue(job))
            room = false;
        if (path && path->state == PATH_UNREACHED && job_reroute(job))
            next = unfitted;
        else if (path && (path->state == PATH_UNREACHED || path->state == PATH_BROKEN))
            job_write_off(job);
        if (next || job_conclude(job)) {
            list_remove(at);
            list_append(next ? next : ended, at);
        }
    }
    return room;
}

/* Sees to the rail's connections, and says when it needs the driver again. */
static enum demand rail_settle(struct rail *rail, uint64_t quiet_ns, bool exporter)
{
    bool polled = rail->cq_fd < 0;
    unsigned events = 0;

    while (events < MAX_EVENTS_IN_A_TURN && rail_handle_event(rail))
        events++;
    if (events || (rail->rmas_in_flight && quiet_ns < (polled ? POLLED_SPIN_NS : SPIN_NS)) ||
        !rail_may_sleep(rail))
        return DEMAND_NOW;
    return polled && (exporter || rail->rmas_in_flight) ? DEMAND_SOON : DEMAND_NONE;
}

enum demand party_advance(struct ofi_party *party, struct list *ended, struct list *unfitted)
{
    uint64_t now = monotonic_ns();

    for (unsigned i = 0; i < party->nics.count; i++) {
        if (party->rails[i] && rail_reap(party->rails[i]))
            party->still_since = party->busy_at = now;
    }
    if (!party->still_since && !list_empty(&party->active))
        party->still_since = now;

    enum demand demand = jobs_advance(party, ended, unfitted) ? DEMAND_NONE : DEMAND_SOON;

    if (list_empty(&party->active))
        party->still_since = 0;
    /* The steps go back first, since the next ones may come of that. */
    if (!list_empty(ended))
        return DEMAND_NOW;
    for (unsigned i = 0; i < party->nics.count; i++) {
        struct rail *rail = party->rails[i];
        enum demand own =
            rail ? rail_settle(rail, now - party->busy_at, !party->ended) : DEMAND_NONE;

        demand = own > demand ? own : demand;
    }
    return demand;
}
