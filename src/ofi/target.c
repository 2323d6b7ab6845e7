/* The initiator's side: targets, and the steps that are posted on them. */
#include "base/arith.h"
#include "base/thread.h"
#include "ofi/party.h"

#include <inttypes.h>
#include <stdlib.h>

/* A probe that has timed out is still in flight, so it is one block that the driver can free. */
struct probe {
    struct job job;
    struct step step;
};

int ofi_target_open(struct ofi_party *party, const unsigned char *ticket, size_t ticket_size,
                    uint64_t length, struct ofi_target **out, struct fault *fault)
{
    const struct provider *provider = party->nics.at[0].provider;
    struct ofi_target *target = calloc(1, sizeof *target);

    if (!target)
        return fault_no_memory(fault);
    target->party = party;
    target->references = 1;
    target->length = length;

    int code = ticket_read(&target->ticket, ticket, ticket_size, length, fault);

    if (!code && target->ticket.provider != provider->number)
        code = fault_set(fault, -ENOTSUP, 0, "the peer's NIC is not of libfabric's %s provider",
                         provider->name);
    if (code)
        ofi_target_close(target);
    else
        *out = target;
    return code;
}

void ofi_target_close(struct ofi_target *target)
{
    if (!target || --target->references)
        return;
    free(target->ticket.parts);
    free(target);
}

/* With the lock held. NULL: out of memory. */
static struct job *job_create(struct ofi_party *party)
{
    if (list_empty(&party->idle_jobs))
        return calloc(1, sizeof(struct job));

    struct job *job = CONTAINER_OF(list_pop(&party->idle_jobs), struct job, link);

    *job = (struct job){.is_partys = true};
    return job;
}

/* The lock is held, unless it is a probe. */
void job_free(struct job *job)
{
    struct ofi_party *party = job->target->party;

    ofi_target_close(job->target);
    if (job->is_partys)
        list_append(&party->idle_jobs, &job->link);
    else
        free(job);
}

/* With the lock held. */
static void job_submit(struct job *job, struct ofi_target *target, struct step *step)
{
    job->target = target;
    job->step = step;
    job->rank.priority = step->priority;
    target->references++;
    list_append(&target->party->jobs, &job->party_link);
    list_append(&target->party->inbox, &job->link);
    driver_call(target->party);
}

void ofi_post(struct ofi_target *target, struct step *step, bool write)
{
    struct ofi_party *party = target->party;

    step->moved = 0;
    step->outcome = STEP_PENDING;
    pthread_mutex_lock(&party->ofi->lock);

    struct job *job = job_create(party);

    if (job) {
        job->write = write;
        job_submit(job, target, step);
    } else {
        step_conclude(step, fault_no_memory(&step->fault));
        list_append(&party->stranded, &step->link);
        driver_call(party);
    }
    pthread_mutex_unlock(&party->ofi->lock);
}

void ofi_abandon(struct ofi_target *target, struct step *step)
{
    struct ofi_party *party = target->party;

    pthread_mutex_lock(&party->ofi->lock);
    list_for_each (at, &party->jobs) {
        struct job *job = CONTAINER_OF(at, struct job, party_link);

        if (job->step == step) {
            job->abandoned = true;
            driver_call(party);
            break;
        }
    }
    /* It need not wait for the fitter to be done with others. */
    list_for_each (at, &party->ofi->unfitted) {
        if (CONTAINER_OF(at, struct job, link)->step == step) {
            list_remove(at);
            list_append(&party->inbox, at);
            break;
        }
    }
    pthread_mutex_unlock(&party->ofi->lock);
}

int ofi_target_probe(struct ofi_target *target, uint64_t timeout_ms, struct fault *fault)
{
    struct ofi *ofi = target->party->ofi;
    struct probe *probe = calloc(1, sizeof *probe);
    uint64_t deadline = deadline_after_ms(timeout_ms);

    if (!probe)
        return fault_no_memory(fault);
    probe->job.probe = true;
    probe->step.length = 1;
    pthread_mutex_lock(&ofi->lock);
    job_submit(&probe->job, target, &probe->step);
    while (!probe->job.probe_ended && thread_wait_until(&ofi->changed, &ofi->lock, deadline))
        ;

    bool ended = probe->job.probe_ended;

    if (!ended) {
        probe->job.abandoned = probe->job.probe_orphaned = true;
        driver_call(target->party);
    }
    pthread_mutex_unlock(&ofi->lock);
    if (!ended)
        return fault_set(fault, -ENOTSUP, 0, "the peer's NIC did not answer within %" PRIu64 " ms",
                         timeout_ms);

    int code = probe->step.outcome == STEP_DONE ? 0 : -ENOTSUP;

    if (code) {
        *fault = probe->step.fault;
        fault->code = code;
    }
    job_free(&probe->job);
    return code;
}
