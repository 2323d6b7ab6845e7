/*
 * The exporter's side.
 *
 *   session   one connection. It runs on one of the network's loops, and so must never block.
 *   holding   a lease, as the server keeps it: one session's hold on an export or a window.
 *   request   a message that is being worked on, and then its answer.
 *
 * An export is free of peers exactly when it has no holding. Locks nest in the order: the
 * engine's, the server's, the loops'.
 */
#ifndef SERVE_SERVER_H
#define SERVE_SERVER_H

#include "base/spares.h"
#include "core/context.h"
#include "peer/channel.h"
#include "peer/network.h"
#include "serve/intervals.h"
#include "serve/service.h"

#define MAX_HOLDINGS 16384 /* of one session */

typedef struct anydma_server server_t;

struct export
{
    char name[ANYDMA_MAX_EXPORT_NAME + 1];
    anydma_region_t *region;
    uint64_t offset, length;
    uint64_t space, space_offset; /* of its region's byte 0, for peers to find overlap */
    uint32_t flags;               /* ANYDMA_EXPORT_* */
    struct service *service;      /* or NULL */

    /* Guarded by the server's lock. */
    struct list link, holdings, usages;
    struct intervals readable, writable; /* what is granted */
    unsigned references;                 /* its name's, its holdings', and a revoke's */
    bool revoked;
    /* A peer was let off without having let go: of the export, and of granted bytes. */
    const struct fault *doubt, *grant_doubt;
    struct task *waiter; /* the revoke, to be resumed when the last holding ends */
};

struct holding {
    struct session *session;
    struct export *export;   /* NULL for a window, ... */
    anydma_region_t *region; /* ... which owns this */
    uint64_t id, offset, length;
    uint64_t since; /* a region_new_serial() from when it was made */
    bool writable, is_window;
    struct ask ask; /* what it was made for, to renew it by */

    /* Set while it is prepared. */
    bool plain;       /* the loop may touch its memory */
    bool irrevocable; /* the peer has the memory itself */
    bool shared;
    struct share share;
    struct ofi_exposure *exposure;

    /* The loop's own. */
    unsigned busy, streams; /* the requests that use it, and those of them that wait on the peer */
    bool announced, released, recalled, renewing;
    bool cut_first;
    const struct fault *doubt; /* why its peer may yet touch the memory, or NULL */
    struct list overdue_link;
    uint64_t deadline;
    struct errand errand;

    /* Guarded by the server's lock. */
    struct list export_link, touched_link;
    bool revoked, ending, left;
    bool renewable, stale; /* it names pages, which a refresh has replaced */
    struct holding *predecessor, *successor;
};

struct request {
    struct list link;
    struct list op_link; /* in session->copies */
    struct session *session;
    uint16_t type;
    uint32_t id; /* 0 if the server speaks unasked */
    struct holding *holding, *window;
    struct usage *usage;
    struct rank rank;   /* in the outbox */
    bool oversized;     /* it is not one of session->requests */
    struct fault fault; /* its code is 0 unless it has failed */

    struct errand errand;
    struct op *op;
    struct message *answer; /* where there is more to say than its type, or the fault */
    int fd;
    uint64_t lease; /* RECALL */

    /* GET and PUT: how far the payload has got. */
    struct blob extents;
    size_t next_extent;
    unsigned char *at;
    uint64_t run, left;
};

enum session_phase {
    SESSION_NEW,
    SESSION_SHAKING,
    SESSION_GREETING,
    SESSION_SERVING,
    SESSION_CUT,  /* we have hung up; the peer may yet have memory of ours */
    SESSION_GONE, /* it has hung up too */
};

struct session {
    server_t *server;
    struct watcher watcher;
    int fd;
    bool is_unix;
    uint64_t number, born;

    /* The loop's own. Errands read what was settled before they were sent. */
    enum session_phase phase;
    struct channel *channel;
    enum transport transport;
    bool local, same_user, attaches;
    bool greeted, has_way, choosing_way, has_opened;
    const struct fault *let_off; /* why it was ended without having hung up, or NULL */
    enum peer_way way;
    struct ofi_party *party;
    struct holding **table; /* by the low bits of their ids */
    unsigned table_size, table_count, table_hint, window_count, irrevocable_count;
    uint64_t last_id;
    struct list outbox, copies, overdue;
    struct request *incoming, *outgoing; /* whose payloads are under way */
    unsigned asked, request_count;       /* those that have ids, and all */
    struct spares requests;              /* each with room for a message after it */
    bool pong_due;
    uint64_t receipted; /* when `incoming` began, or was last acknowledged */
    uint64_t owed_since;
    uint64_t copied; /* by the loop itself, for the last request */
    struct errand errand;

    /* Guarded by the server's lock. */
    struct list link; /* in server->strangers or server->peers */
    struct list returned, touched, usages;
    unsigned holding_count, notice_count, usage_count, awaited_usages;
    bool stranger, counted, evicted, has_ticket;
    unsigned char ticket[WIRE_TICKET_SIZE], proof[WIRE_TICKET_SIZE];
};

struct listener {
    server_t *server;
    struct watcher watcher;
    int fd;
    bool is_unix;
};

struct anydma_server {
    anydma_t *dma;
    struct tenant tenant;
    struct settings settings;
    struct address address; /* as it is advertised */
    bool advertises;
    struct locality locality;
    unsigned max_peers;
    uint64_t handshake; /* in nanoseconds */
    uint64_t instance, cookie, bias;
    struct listener listeners[2];
    int notice_fd;
    struct turnstile flushes; /* of requests */

    pthread_mutex_t lock;
    pthread_cond_t changed, noticed;
    unsigned references;
    bool closing, forcing;
    void *names; /* a tree of exports */
    struct list exports, strangers, peers, notices;
    unsigned listener_count, session_count, stranger_count, peer_count, notice_count;
    uint64_t last_number, refused;
};

/* Whether it holds the memory for as long as the peer takes to send or receive a payload. */
static inline bool request_streams(const struct request *request)
{
    return request->type == MESSAGE_GET || request->type == MESSAGE_PUT;
}

/* server.c */
void server_release(server_t *server);

/* listener.c: takes `fd`, in any case. */
int listener_start(server_t *server, int fd, bool is_unix, struct fault *fault);

/* session.c */

/* Takes `fd`, in any case. */
void session_start(server_t *server, int fd, bool is_unix);
/* NULL: out of memory. `extra` bytes follow it, and a call's answer needs none. */
struct request *request_create(struct session *session, uint16_t type, uint32_t id, size_t extra);
/* Lets go of its holdings, and queues its answer. */
void request_answer(struct request *request);
void request_free(struct request *request);
/* From any thread: gives it back to the loop. */
void request_return(struct request *request);

/* greeting.c: up to the welcome. */
int greeting_advance(struct session *session, struct fault *fault);

/* exchange.c: messages in and answers out. */
int exchange_receive(struct session *session, struct fault *fault);
int exchange_send(struct session *session, struct fault *fault);
/* Refuses the GETs that a revoke waits for and that have not begun, as others may hold them up. */
void exchange_withdraw_reads(struct session *session);

/* transfers.c: each starts work on a request, which is answered now or returned later. */
void transfer_start(struct request *request, const struct message *message);
void flush_start(struct request *request, const struct message *message);
/* Moves on to the next run of a payload, once the last is used up. */
void request_seek(struct request *request);

/* holding.c, on the loop. */
void holding_open(struct request *request, const struct ask *ask);
void holding_open_window(struct request *request, const struct ask *ask);
/* The errand that prepared it has come back. */
void holding_announce(struct request *request);
struct holding *holding_find(struct session *session, uint64_t id);
/* Ends it if nothing stands in the way any more. */
void holding_settle(struct holding *holding);
/* Acts on a revoke or a refresh. -ENOMEM. */
int holding_attend(struct holding *holding, struct fault *fault);
/* Has its session look at it. From any thread, with the lock held. */
void holding_touch(struct holding *holding);

/* offer.c: may block. They fill in the request's answer. */
int offer_export(struct request *request, struct fault *fault);
int offer_window(struct request *request, struct fault *fault);

/* exports.c. The lock is held for the first two, and the second gives it up. */
struct export *export_find(server_t *server, const char *name);
void export_drop(server_t *server, struct export *export);
int revoke_check_opts(server_t *server, const anydma_copy_opts_t *opts, struct fault *fault);
/* Takes a holding's reference, and resumes a revoke that has waited for it. */
void export_leave(server_t *server, struct holding *holding);
void exports_revoke_all(server_t *server);
int exports_refresh(server_t *server, struct region *region, struct fault *fault);

/* grants.c */

/* -EACCES unless it is all granted. A claim lasts until claims_end(); others are the request's. */
int usage_begin(struct request *request, const struct transfer_request *transfer, bool writing,
                struct fault *fault);
void usage_end(struct usage *usage);
bool usage_is_awaited(const struct usage *usage);
/* Ends one of the holding's, or with 0 all. */
void claims_end(struct holding *holding, uint64_t claim);
/* When the peer will have kept the revoke of a grant waiting for too long. */
uint64_t usages_deadline(struct session *session);

/* service.c */
void service_start(struct request *request, const struct service_message *message);
/* Before export_leave(). */
void service_leave(struct holding *holding);

/* notices.c */
int notice_queue(struct session *session, const struct blob *data, struct fault *fault);
/* The lock is held. */
void notices_disown(struct session *session);
void notices_free(server_t *server);

#endif
