/*
 * The client's side of a connection.
 *
 *   link     the connection: an anydma_peer_t. Its socket is run by one of the network's loops.
 *   lease    the server's leave to use an export or a window. It is the region that ops hold, so
 *            its end is what tells the server that we have let go.
 *   handle   the caller's region. It stands for one lease after another, as they are renewed.
 *   call     a request that is not a step.
 *
 * Locks nest in the order: the engine's, a link's, the loops'.
 */
#ifndef REMOTE_LINK_H
#define REMOTE_LINK_H

#include "base/pages.h"
#include "core/context.h"
#include "device/catalog.h"
#include "peer/channel.h"
#include "peer/network.h"

typedef struct anydma_peer link_t;

enum window_kind {
    WINDOW_HOST,
    WINDOW_FABRIC,
    WINDOW_KINDS,
};

struct lease {
    anydma_region_t face;
    struct remote remote;
    link_t *link;
    struct offer offer; /* its ticket is a copy, and its reasons become ours */
    int fd;
    bool is_window;

    struct pages pages;
    struct ofi_target *target;
    struct lease *windows[WINDOW_KINDS]; /* an export's, which it holds */
    struct staging_pool pool;            /* a window's */
    anydma_region_t *slots;              /* a fabric window's counterpart on this side, ... */
    struct staging_pool slot_pool;       /* ... and its pool */

    /* Guarded by the link's lock. */
    struct list list;      /* in link->leases, and after its end in link->releases */
    struct handle *handle; /* that holds it */
    bool renewed;
    struct lease *successor; /* that was offered before a handle had this one */
    struct fault gone;
    struct errand errand;
};

struct handle {
    anydma_region_t region;
    link_t *link;
    char name[ANYDMA_MAX_EXPORT_NAME + 1];
    /* Guarded by the link's lock. */
    struct lease *lease;
    struct fault stale; /* why it has none */
};

struct call {
    struct message request;
    bool early; /* part of connecting, or of joining a fabric: it goes first */
    /* Called once, on any thread and with no lock held, unless the call is withdrawn. */
    void (*answered)(struct call *call);
    struct fault fault;                 /* its code is 0 on success */
    struct lease *lease;                /* from an OFFER; the caller's to release */
    unsigned char reply[WIRE_MAX_CALL]; /* from a REPLY */
    size_t reply_size;

    /* Guarded by the link's lock. */
    struct list list;
    struct flight *flight;
    bool only_place; /* it keeps its place in line, and is not yet to be sent */
};

/* A request that awaits its answer. With neither step nor call, it has been abandoned. */
struct flight {
    uint16_t type; /* 0: free */
    bool opens_window, unsettles;
    uint32_t length;
    struct step *step;
    struct call *call;
};

/* A payload on its way out of a step's memory, or into it. */
struct payload {
    struct flight *flight; /* NULL between payloads */
    struct walk walk;
    unsigned char *at;
    uint64_t run, left;   /* bytes at `at`, and in all */
    unsigned char *spill; /* the rest of an abandoned one that must still go out */
};

struct dial {
    enum {
        DIAL_NEXT,
        DIAL_CONNECTING,
        DIAL_SHAKING,
        DIAL_GREETING,
        DIAL_DONE
    } phase;
    struct list link; /* while it waits for its turn to look the name up */
    struct addrinfo *addresses, *next;
    struct channel *first; /* the TLS connection, while the local socket is tried */
    uint64_t deadline;
    struct fault fault; /* of the address that says the most */
};

enum link_state {
    LINK_CONNECTING,
    LINK_READY,
    LINK_DEAD,
};

struct anydma_peer {
    anydma_t *dma;
    struct settings settings;
    struct address address;
    char name[ANYDMA_ADDRESS_SIZE];
    struct outpost outpost;
    struct watcher watcher;
    struct errand errand;

    /* Written while connecting, and constant once it is ready. */
    struct welcome welcome;
    enum peer_way way; /* to its host window */
    bool local, same_user, attaches;
    char reasons[WAY_COUNT][WIRE_REASON_SIZE]; /* why it has no such way at all, or empty */
    struct ofi_party *party;
    struct nic_traits nic;

    /* The loop's own. */
    struct channel *channel;
    struct dial dial;
    struct payload outgoing, incoming;
    unsigned flight_count;
    uint64_t offer_count; /* ever, in answer to our own requests */
    uint64_t waiting_since, pinged, rma_doubted;
    bool ping_due;
    bool settled; /* an abandoned request has been answered, and the engine does not know yet */

    pthread_mutex_t lock;
    pthread_cond_t flushed;
    enum link_state state;
    bool was_ready;
    struct fault fault; /* what ended it, or is about to */
    unsigned users;     /* the connection lasts while it has any: handles, tasks, exports' leases */
    unsigned holds;     /* its descriptors stay open while it has any: the loop, and every lease */
    struct level_queues steps;
    struct list calls, leases, releases;
    struct list unclaims;
    uint64_t last_claim;
    struct list buried;   /* leases that a dead link has been through */
    uint64_t lease_count; /* with those in `releases` */
    void *lease_tree;     /* by id */
    struct flight flights[WIRE_MAX_REQUESTS];
    bool has_abandoned;
    struct lease *windows[WINDOW_KINDS];
    struct device *fabric_device;
    struct fabric_id fabric;
    bool joining_fabric; /* one open does that for all, and the others wait in `calls` */
    unsigned rma_count, rma_abandoned;
    uint64_t rma_abandoned_since;
    bool rma_watched; /* the loop has a timer running for them */
};

/* link.c: its life. */

/* It has one user, and the hold that link_die() gives up. */
link_t *link_create(anydma_t *dma, const struct settings *settings, const struct address *address);
void link_use(link_t *link);
void link_hold(link_t *link);
void link_let_go(link_t *link, unsigned users, unsigned holds);

/* Has the loop end it. */
void link_doom(link_t *link, const struct fault *why);
/* On the loop; or anywhere, if it has not joined one and never will. */
void link_die(link_t *link, const struct fault *why);
/* What work on a dead link is told. The lock is held. */
int link_stale(const link_t *link, struct fault *fault);

/* Our device on the fabric that it shares with the server, or NULL. `id` may be NULL. */
struct device *link_fabric(link_t *link, struct fabric_id *id);

void link_keep_place(link_t *link, struct call *call);
void link_call(link_t *link, struct call *call);
/* True if `answered` will not be called. */
bool link_withdraw(link_t *link, struct call *call);

/* dial.c */

/* Starts to connect. The link's first call is answered once the server has welcomed us. */
void dial_start(link_t *link);
void dial_end(link_t *link);

/* traffic.c: a link's turn on the loop, and the steps that the engine gives it or takes back. */

int traffic_advance(link_t *link, struct fault *fault);
void traffic_post(struct outpost *outpost, struct step *step);
void traffic_abandon(struct outpost *outpost, struct step *step);
void traffic_unclaim(struct outpost *outpost, struct chunk_claim *claim);
/* Fails every step and call that it has. */
void traffic_end(link_t *link, const struct fault *why);

/* `lease` goes to the flight's call, if there still is one. A step is added to `ended`. */
void flight_end(link_t *link, struct flight *flight, const struct fault *fault, struct lease *lease,
                struct list *ended);
/* Moves on to the next run of the step's local memory, once the last is used up. */
void payload_seek(struct payload *payload, bool outgoing);
void payload_pass(struct payload *payload, uint64_t bytes);

/* requests.c and answers.c. -EAGAIN when the socket has no more for now. */
int requests_send(link_t *link, struct fault *fault);
int answers_receive(link_t *link, struct list *ended, struct fault *fault);

/* liveness.c: whether the server still answers, and the steps that go by RMA. */

/* Sets the loop's timer, and link->ping_due. -ETIMEDOUT. */
int liveness_check(link_t *link, struct fault *fault);
void rma_post(link_t *link, struct step *step);
void rma_abandon(link_t *link, struct step *step);
void rma_ended(void *arg, struct list *steps);

enum custody {
    CUSTODY_NONE,
    CUSTODY_SOCKET,
    CUSTODY_RMA,
};

/* lease.c */

static inline struct lease *lease_of(const struct region *region)
{
    return CONTAINER_OF(region, struct lease, face.region);
}

/* On the loop. On success it has taken `*fd`. */
int lease_create(link_t *link, const struct offer *offer, int *fd, bool is_window,
                 struct lease **lease, struct fault *fault);
/* May block. NULL is ignored. */
void lease_release(struct lease *lease);
/* For the loop, which must not. */
void lease_release_later(struct lease *lease);
void lease_recall(link_t *link, uint64_t id);
void lease_renew(link_t *link, struct lease *fresh);
/* Makes a lease the handle's, with the caller's reference. May block. */
int lease_adopt(struct handle *handle, struct lease *lease, struct fault *fault);
/* Takes the handle's lease, and its reference. The lock is held. */
struct lease *handle_take_lease(struct handle *handle);

/* face.c: makes a region of a lease. Both may block. */

/* Only a window can fail: an export that is out of reach goes through a window. */
int face_build(struct lease *lease, struct device *fabric_device, struct fault *fault);
void face_dismantle(struct lease *lease);

/* asking.c: a task that goes from one call to the next. */

struct asking {
    struct task task;
    link_t *link;
    struct call call;
    /* At its start, and after each answer. -EINPROGRESS if it has asked again. */
    int (*advance)(struct asking *asking, struct fault *fault);
    /* Last of all, with NULL on success. The asking, which starts its block, is then freed. */
    void (*conclude)(struct asking *asking, const struct fault *fault);
    bool asked, stopped;
    struct fault outcome;
};

void asking_init(struct asking *asking, link_t *link, const char *name);
/* Sends asking->call.request, and gives -EINPROGRESS. */
int asking_ask(struct asking *asking);
/* The lease of the last answer, and its reference. */
struct lease *asking_take_lease(struct asking *asking);

#endif
