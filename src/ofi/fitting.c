/* Finding a job the NIC, the path and the registrations of its local end. */
#include "base/arith.h"
#include "device/calm.h"
#include "ofi/party.h"
#include "ofi/reach.h"

#include <sys/resource.h>

/* Stable memory is registered in aligned tiles, as they come to be used. */
#define LARGEST_TILE (256 * MIB)
#define SMALLEST_TILE (64 * KIB)

/* Movable memory is registered from a step's first byte to its last, if that is not mostly gaps. */
#define SPARSEST 4

static int job_pin(struct job *job, const struct pin_request *request, struct pin **pin,
                   struct fault *fault)
{
    struct rail *rail = job->path->rail;
    const struct domain *domain =
        reach_by_host_address(&rail->traits, request->flags) ? NULL : request->region->domain;

    if (domain && !calm_try(domain_backend(domain)))
        return fault_set(fault, -ENOTSUP, 0,
                         "memory cannot be registered while the caller's queue waits for an op");

    int code = pin_open(rail, request, pin, fault);

    if (domain)
        calm_leave(domain_backend(domain));
    return code;
}

/* NULL: see `fault`. */
static struct pin *job_pin_tile(struct job *job, uint64_t offset, struct fault *fault)
{
    const struct step_end *end = job_local_end(job);
    struct pin_request request = {end->region, end->flags, 0, 0, FI_WRITE};
    struct pin *pin;

    if (!(end->flags & ANYDMA_TRAIT_READ_ONLY))
        request.access |= FI_READ;
    for (uint64_t tile = LARGEST_TILE; tile >= SMALLEST_TILE; tile /= 2) {
        uint64_t start = align_down(offset, tile),
                 length = min_u64(tile, end->region->size - start);

        if (length == request.length)
            continue;
        request.offset = start;
        request.length = length;
        if (!job_pin(job, &request, &pin, fault)) {
            shelf_add(job->shelf, pin);
            return pin;
        }
        if (!pin_fault_is_of_size(fault))
            break;
    }
    return NULL;
}

/* -EAGAIN: it would have to block. */
static int job_pin_stable(struct job *job, bool may_block, struct fault *fault)
{
    struct pin *pin = NULL;

    job->shelf = shelf_hold(job_local_end(job)->region);
    if (!job->shelf)
        return fault_no_memory(fault);
    for (struct walk walk = {0}; step_walk(job->step, &walk);) {
        uint64_t at = job_local_offset(job, &walk.span), end = at + walk.span.length;

        for (; at < end; at = pin->offset + pin->length) {
            if (!pin || !pin_has(pin, at))
                pin = shelf_find(job->shelf, job->path->rail, at);
            if (!pin && !may_block)
                return -EAGAIN;
            if (!pin && job->abandoned)
                return fault_set(fault, -ECANCELED, 0, "it was cancelled");
            if (!pin && !(pin = job_pin_tile(job, at, fault)))
                return fault->code;
        }
    }
    return 0;
}

static int job_pin_movable(struct job *job, struct fault *fault)
{
    const struct step_end *local = job_local_end(job);
    uint64_t start = UINT64_MAX, end = 0;

    for (struct walk walk = {0}; step_walk(job->step, &walk);) {
        start = min_u64(start, job_local_offset(job, &walk.span));
        end = max_u64(end, job_local_offset(job, &walk.span) + walk.span.length);
    }
    if ((end - start) / SPARSEST > job->step->length)
        return fault_set(fault, -ENOTSUP, 0,
                         "scattered pieces of movable memory are not worth registering");
    return job_pin(job,
                   &(struct pin_request){local->region, local->flags, start, end - start,
                                         job->write ? FI_WRITE : FI_READ},
                   &job->own_pin, fault);
}

static int job_pin_local(struct job *job, bool may_block, struct fault *fault)
{
    const struct step_end *end = job_local_end(job);
    const struct nic_traits *nic = &job->path->rail->traits;
    struct traits traits = end->region->traits;
    double startup;

    traits.flags = end->flags;

    const char *refusal = ofi_local_refusal(nic, &traits, &startup);

    if (refusal)
        return fault_set(fault, -ENOTSUP, 0, "%s", refusal);
    if (!nic->needs_pins)
        return 0;
    if (end->flags & (ANYDMA_TRAIT_STABLE | TRAIT_SLOT))
        return job_pin_stable(job, may_block, fault);
    return may_block ? job_pin_movable(job, fault) : -EAGAIN;
}

static struct path *target_dial(struct ofi_target *target, unsigned nic, struct fault *fault)
{
    struct rail *rail = party_rail(target->party, nic, fault);
    struct door door = target->ticket.door;

    if (!rail)
        return NULL;
    /* An interface's number means something only on its own host. */
    if (door.address.format == FI_SOCKADDR_IN6 && rail->nic->address.format == FI_SOCKADDR_IN6)
        door.address.v6.sin6_scope_id = rail->nic->address.v6.sin6_scope_id;

    struct path *path = path_find(rail, &door, fault);

    target->paths[nic] = path;
    return path;
}

/* Takes the nearest NIC that is not known to fail, or else the first, to fail with its reason. */
static int job_choose_path(struct job *job, bool may_block, struct fault *fault)
{
    struct ofi_target *target = job->target;
    const struct step_end *end = job_local_end(job);
    const struct ofi_party *party = target->party;
    bool reserved = end->region && end->region == party->reserved;
    struct walk first = {0};

    step_walk(job->step, &first);
    for (;;) {
        int nearest = reserved && !(target->avoided & 1U << party->reserved_nic)
                          ? (int)party->reserved_nic
                          : nics_nearest(&party->nics, target->avoided, end->region,
                                         job_local_offset(job, &first.span));

        job->nic = nearest < 0 ? 0 : (unsigned)nearest;
        job->path = target->paths[job->nic];
        if (!job->path && !may_block)
            return -EAGAIN;
        if (job->path || (job->path = target_dial(target, job->nic, fault)))
            return 0;
        if (nearest < 0 || fault->code != -ENOTSUP)
            return fault->code;
        target->avoided |= 1U << nearest;
    }
}

static int job_check_bounds(const struct job *job, struct fault *fault)
{
    for (struct walk walk = {0}; step_walk(job->step, &walk);) {
        if (!range_fits(job_far_offset(job, &walk.span), walk.span.length, job->target->length))
            return fault_set(fault, -ERANGE, 0, "the range is outside what the peer has exposed");
    }
    return 0;
}

bool job_fit(struct job *job, bool may_block)
{
    struct fault fault;
    int code = job_check_bounds(job, &fault);

    if (!code)
        code = job_choose_path(job, may_block, &fault);
    if (!code && !job->probe && job->step->length)
        code = job_pin_local(job, may_block, &fault);
    if (code)
        job_unfit(job);
    if (code == -EAGAIN && !may_block)
        return false;
    if (code)
        job_fail(job, &fault);
    return true;
}

int ofi_target_reserve(struct ofi_target *target, struct region *slots, struct fault *fault)
{
    struct step step = {.dst = {.region = slots, .flags = slots->traits.flags},
                        .length = slots->size};
    struct job job = {.target = target, .step = &step};
    struct ofi_party *party = target->party;
    struct rlimit limit;

    if (party->nics.at[0].provider->way != WAY_RDMA || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        limit.rlim_cur == RLIM_INFINITY)
        return 0;
    if (party_enter(party, fault))
        return fault->code;

    int code = job_choose_path(&job, true, fault);

    if (!code && !(code = job_pin_local(&job, true, fault))) {
        party->reserved = slots;
        party->reserved_nic = job.nic;
    }
    job_unfit(&job);
    party_leave(party);
    return code;
}

void job_unfit(struct job *job)
{
    if (job->own_pin)
        pin_close(job->own_pin);
    if (job->shelf)
        attachment_release(&job->shelf->attachment);
    job->path = NULL;
    job->shelf = NULL;
    job->pin = job->own_pin = NULL;
}
