/* What the engine and the hops know of a peer's region. */
#ifndef BASE_REMOTE_H
#define BASE_REMOTE_H

#include "base/hop.h"

#include <sys/types.h>

/* The exporter's window in host memory, its window on a fabric, and our own slots on that. */
#define REMOTE_MAX_POOLS 3

struct staging_pool;

/* A chunk's leave to touch granted bytes by itself. It is the state of a claim_hop step. */
struct chunk_claim {
    bool written; /* it is for the step's destination */
    /* The outpost's own. */
    struct list link;
    uint64_t id, lease;
};

/* A connection. It runs RUNNER_PEER steps on threads of its own: see engine_steps_ended(). */
struct outpost {
    /* With the engine's lock held, so neither blocks or hands a step back. */
    void (*post)(struct outpost *outpost, struct step *step);
    void (*abandon)(struct outpost *outpost, struct step *step);
    /* Likewise. The chunk is over, whether or not it got the claim, which the outpost frees. */
    void (*unclaim)(struct outpost *outpost, struct chunk_claim *claim);

    /*
     * Requests that were abandoned and that the peer may still carry out. Until they have been
     * answered no chunk of this connection is admitted, as it might meet one in a slot or a range.
     */
    atomic_uint unsettled;

    /* While a region of the connection is held, these are open or -1. */
    int socket, pidfd;
    pid_t pid;
};

struct remote {
    struct peer_traits traits;
    struct outpost *outpost;
    struct staging_pool *pools[REMOTE_MAX_POOLS];
    unsigned pool_count;
    bool by_grant;
    uint64_t space,
        space_offset;        /* the exporter's file or memory, and byte 0 in it, to find overlap */
    uint64_t address;        /* WAY_CMA: byte 0 in the exporter's address space */
    atomic_uchar *populated; /* WAY_SHM: for each block, whether its pages are mapped here */
    /* Set once, to a fault that lives as long as the region: no new op may use it. */
    const struct fault *_Atomic gone;
};

/* The end of a step whose connection runs it. */
static inline const struct step_end *step_far_end(const struct step *step)
{
    return (step->dst.flags & TRAIT_FAR) || !step->src.region->remote ? &step->dst : &step->src;
}

#endif
