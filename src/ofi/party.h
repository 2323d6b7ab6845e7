/*
 * What the files of this folder share. A context has two threads. The driver makes every call on an
 * endpoint or a queue, and never blocks but to sleep. The fitter does what may block on a step's
 * behalf: it opens rails and paths, and registers local memory.
 */
#ifndef OFI_PARTY_H
#define OFI_PARTY_H

#include "base/level.h"
#include "ofi/pin.h"
#include "ofi/ticket.h"

#include <pthread.h>

struct ofi {
    struct topology *topology;
    pthread_mutex_t lock;   /* guards the rest, and is never held across a call into libfabric */
    pthread_cond_t changed; /* a party has been left or cut, or a probe has ended */
    pthread_cond_t fitting; /* there is work for the fitter */
    bool driver_runs, fitter_runs, stopping, driver_sleeps;
    pthread_t driver, fitter;
    int epoll, bell;
    struct list ready;         /* parties that the driver is to serve now, ... */
    struct list polled;        /* ... and soon, since no fd will say when */
    struct ofi_party *current; /* the one that it is serving */
    uint64_t departures;       /* of parties: epoll's events from before one are void */
    struct list unfitted;      /* jobs */
};

/* A step, or a probe, on its way. It belongs to the thread whose list it is in. */
struct job {
    struct list link, party_link;
    struct ofi_target *target;
    struct step *step;
    struct rank rank; /* in party->active */
    bool write, is_partys;
    atomic_bool abandoned;
    bool probe, probe_ended, probe_orphaned; /* guarded by the context's lock */

    /* Its fitting. Neither of the last two is set if the NIC needs no registration. */
    struct path *path;
    unsigned nic;
    struct shelf *shelf; /* stable memory */
    struct pin *own_pin; /* movable memory */

    struct walk walk;
    uint64_t span_done, issued;
    struct pin *pin; /* the last one used */
    unsigned in_flight;
    uint64_t unflushed; /* where its last write ended, or 0 if a read has followed it */
};

/* As many as the engine has on their way by default. More come from the heap. */
#define PARTY_JOBS 128

enum party_state {
    PARTY_OPEN,
    PARTY_CUTTING,
    PARTY_CUT,
};

struct ofi_party {
    struct ofi *ofi;
    void (*ended)(void *arg, struct list *steps);
    void *arg;
    struct nics nics;
    struct address advertised; /* or of size 0 */
    struct rail *_Atomic rails[MAX_NICS];
    atomic_uint_least64_t still_since;
    const struct region *reserved; /* slots that are registered ... */
    unsigned reserved_nic;         /* ... on this NIC, and may not fit on another too */

    /* Guarded by the context's lock. */
    enum party_state state;
    struct fault why;  /* it was cut */
    unsigned visitors; /* threads that are using its rails */
    struct list link;  /* in `ready` or `polled` */
    bool is_ready;
    struct list jobs;      /* all of them, by job->party_link */
    struct list inbox;     /* jobs that are new, or back from the fitter */
    struct list stranded;  /* steps for which there was no memory to make a job */
    struct list idle_jobs; /* of `own_jobs` */
    struct job own_jobs[PARTY_JOBS];

    /* The driver's. */
    struct list active; /* jobs that have been fitted, in the order in which they issue */
    uint64_t busy_at;   /* when a job last came, or an RMA ended */
};

struct ofi_target {
    struct ofi_party *party;
    atomic_uint references;
    uint64_t length;
    struct ticket ticket;
    struct path *_Atomic paths[MAX_NICS];
    atomic_uint_least32_t avoided; /* NICs that cannot reach it */
};

/* Brackets a blocking use of the party's rails. Fails once it is cut, or the process exits. */
int party_enter(struct ofi_party *party, struct fault *fault);
void party_leave(struct ofi_party *party);

/* Blocks, within that bracket. The party's rail on a NIC, opened if need be. NULL: see `fault`. */
struct rail *party_rail(struct ofi_party *party, unsigned nic, struct fault *fault);

/* With the lock held: starts the driver and, if asked, the fitter. */
int driver_start(struct ofi *ofi, bool fitter, struct fault *fault);
void driver_stop(struct ofi *ofi);

/* With the lock held: has the driver serve the party. */
void driver_call(struct ofi_party *party);

/* Has the driver wake, or no longer wake, for a rail's fds. */
int driver_watch(struct ofi_party *party, struct rail *rail, struct fault *fault);
void driver_unwatch(struct ofi *ofi, struct rail *rail);

/* With the lock held, which it gives up meanwhile: hands back all the steps of a cut party. */
void driver_empty(struct ofi_party *party);

/*
 * Gives a job its path and pins, or else its step an outcome. Unless it may block, it does so only
 * if all is at hand, and otherwise returns false.
 */
bool job_fit(struct job *job, bool may_block);
void job_unfit(struct job *job);

/* Frees a job that is in no list, and lets go of its target. */
void job_free(struct job *job);

enum demand {
    DEMAND_NONE,
    DEMAND_SOON,
    DEMAND_NOW,
};

/*
 * For the driver: reaps and issues RMAs, and moves jobs from party->active to `ended`, or to
 * `unfitted` if another NIC has to be tried. Says when the party should be served again.
 */
enum demand party_advance(struct ofi_party *party, struct list *ended, struct list *unfitted);

static inline const struct step_end *job_local_end(const struct job *job)
{
    return job->write ? &job->step->src : &job->step->dst;
}

static inline uint64_t job_local_offset(const struct job *job, const struct span *span)
{
    return job->write ? span->src_offset : span->dst_offset;
}

static inline uint64_t job_far_offset(const struct job *job, const struct span *span)
{
    return job->write ? span->dst_offset : span->src_offset;
}

static inline void job_fail(struct job *job, const struct fault *fault)
{
    if (job->step->outcome != STEP_PENDING)
        return;
    job->step->fault = *fault;
    step_conclude(job->step, fault->code);
}

#endif
