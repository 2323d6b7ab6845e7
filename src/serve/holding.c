/* The life of a holding: opened, announced, recalled or renewed, and ended. */
#include "serve/server.h"

#include <stdlib.h>
#include <string.h>

/* An id is a place in the table, under a count that makes it unlike every earlier one. */
#define INDEX_BITS 16
#define MAX_WINDOWS 4

struct holding *holding_find(struct session *session, uint64_t id)
{
    uint64_t index = id & ((1U << INDEX_BITS) - 1);
    struct holding *holding = index < session->table_size ? session->table[index] : NULL;

    return holding && holding->id == id && holding->announced ? holding : NULL;
}

static int table_make_room(struct session *session, struct fault *fault)
{
    if (session->table_count == MAX_HOLDINGS)
        return fault_set(fault, -EMFILE, 0, "a connection may have %d exports open at once",
                         MAX_HOLDINGS);
    if (session->table_count < session->table_size)
        return 0;

    unsigned size = session->table_size ? 2 * session->table_size : 8;
    struct holding **grown = realloc(session->table, size * sizeof *grown);

    if (!grown)
        return fault_no_memory(fault);
    memset(grown + session->table_size, 0, (size - session->table_size) * sizeof *grown);
    session->table = grown;
    session->table_size = size;
    return 0;
}

/* It is the request's, and busy, until it has been announced. */
static int holding_create(struct request *request, const struct ask *ask, struct fault *fault)
{
    struct session *session = request->session;

    if (table_make_room(session, fault))
        return fault->code;

    struct holding *holding = calloc(1, sizeof *holding);

    request->answer = holding ? calloc(1, sizeof *request->answer + OFI_MAX_TICKET) : NULL;
    if (!request->answer) {
        free(holding);
        return fault_no_memory(fault);
    }
    while (session->table[session->table_hint])
        session->table_hint = (session->table_hint + 1) % session->table_size;
    session->table[session->table_hint] = request->holding = holding;
    session->table_count++;
    holding->session = session;
    holding->id = ++session->last_id << INDEX_BITS | session->table_hint;
    holding->since = region_new_serial();
    holding->ask = *ask;
    holding->busy = 1;
    holding->share.fd = -1;
    list_init(&holding->overdue_link);
    list_init(&holding->export_link);
    list_init(&holding->touched_link);
    request->answer->offer.lease = holding->id;
    pthread_mutex_lock(&session->server->lock);
    session->holding_count++;
    pthread_mutex_unlock(&session->server->lock);
    return 0;
}

/* The lock is held. Until it is prepared, it has to be taken for one that a refresh concerns. */
static void holding_join(struct holding *holding, struct export *export)
{
    holding->export = export;
    holding->region = export->region;
    holding->offset = export->offset;
    holding->length = export->length;
    holding->writable = export->flags & ANYDMA_EXPORT_WRITABLE;
    holding->revoked = export->revoked;
    holding->renewable = true;
    export->references++;
    list_append(&export->holdings, &holding->export_link);
}

static void holding_prepare(struct errand *errand)
{
    struct request *request = CONTAINER_OF(errand, struct request, errand);
    struct fault fault;

    if (request->type == MESSAGE_WINDOW ? offer_window(request, &fault)
                                        : offer_export(request, &fault))
        request->fault = fault;
    request_return(request);
}

static void request_refuse(struct request *request)
{
    if (request->holding)
        request->holding->released = true;
    request_answer(request);
}

void holding_open(struct request *request, const struct ask *ask)
{
    server_t *server = request->session->server;
    struct export *export = NULL;

    request->session->has_opened = true;
    if (!holding_create(request, ask, &request->fault)) {
        pthread_mutex_lock(&server->lock);
        export = export_find(server, ask->name);
        if (export)
            holding_join(request->holding, export);
        else
            fault_format(&request->fault, -ENOENT, 0, "the server has no export of that name");
        pthread_mutex_unlock(&server->lock);
    }
    if (export)
        errand_send(server->dma, &request->errand, holding_prepare);
    else
        request_refuse(request);
}

static bool session_allows_way(const struct session *session, enum peer_way way)
{
    static const enum transport transports[WAY_COUNT] = {
        [WAY_RDMA] = TRANSPORT_RDMA, [WAY_OFI_TCP] = TRANSPORT_OFI_TCP, [WAY_TLS] = TRANSPORT_TLS};

    if (session->local)
        return way == WAY_SHM;
    if (session->transport == TRANSPORT_AUTO)
        return way == WAY_RDMA || way == WAY_TLS;
    return session->transport == transports[way];
}

static int window_check(struct request *request, const struct ask *ask, struct fault *fault)
{
    struct session *session = request->session;

    if (session->window_count == MAX_WINDOWS)
        return fault_set(fault, -EMFILE, 0, "a connection may have %d windows", MAX_WINDOWS);
    if (ask->way == WAY_FABRIC) {
        struct holding *holding = holding_find(session, ask->lease);

        if (!holding || !holding->export || holding->recalled)
            return fault_set(fault, -ESTALE, 0, "the export has been revoked");
        holding->busy++;
        request->window = holding;
        return 0;
    }
    /* Errands read the way, so it changes only before the first export is opened. */
    if (session->choosing_way || session->has_opened || !session_allows_way(session, ask->way))
        return fault_set(fault, -ENOTSUP, 0, "the server does not offer that transport now");
    return 0;
}

void holding_open_window(struct request *request, const struct ask *ask)
{
    struct session *session = request->session;

    if (window_check(request, ask, &request->fault) ||
        holding_create(request, ask, &request->fault)) {
        request_refuse(request);
        return;
    }
    request->holding->is_window = true;
    session->window_count++;
    if (ask->way != WAY_FABRIC) {
        session->choosing_way = true;
        session->has_way = false;
        session->way = ask->way;
        session->attaches = ask->attaches;
    }
    errand_send(session->server->dma, &request->errand, holding_prepare);
}

void holding_touch(struct holding *holding)
{
    if (holding->ending || !list_empty(&holding->touched_link))
        return;
    list_append(&holding->session->touched, &holding->touched_link);
    watcher_wake(&holding->session->watcher);
}

void holding_announce(struct request *request)
{
    struct holding *holding = request->holding;
    struct session *session = request->session;
    server_t *server = session->server;

    if (holding->is_window && holding->ask.way != WAY_FABRIC) {
        session->choosing_way = false;
        session->has_way = !request->fault.code;
    }
    pthread_mutex_lock(&server->lock);
    holding->renewable = holding->exposure || holding->shared;
    holding->stale &= holding->renewable;
    if (holding->revoked)
        fault_format(&request->fault, -ENOENT, 0, "the export has just been revoked");
    else if (holding->stale)
        holding_touch(holding);
    /* If it cannot be renewed, the old one must not be used on. */
    if (request->fault.code && holding->predecessor) {
        holding->predecessor->revoked = true;
        holding_touch(holding->predecessor);
    }
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    holding->announced = !request->fault.code && session->phase == SESSION_SERVING;
    holding->released = !holding->announced;
    session->irrevocable_count += holding->announced && holding->irrevocable;
    if (request->fault.code && !request->id)
        request_free(request);
    else
        request_answer(request);
}

static void holding_end(struct errand *errand)
{
    static const struct fault why = {-ESTALE, 0, "the peer was cut off"};
    struct holding *holding = CONTAINER_OF(errand, struct holding, errand);
    struct session *session = holding->session;
    server_t *server = session->server;

    /* Withdrawing a key does not stop an RMA that is under way. */
    if (holding->exposure && holding->cut_first)
        ofi_party_cut(session->party, &why);
    if (holding->exposure)
        ofi_withdraw(holding->exposure);
    if (holding->shared)
        share_end(&holding->region->region, &holding->share);
    if (holding->export) {
        claims_end(holding, 0);
        service_leave(holding);
        export_leave(server, holding);
    } else {
        anydma_region_release(holding->region);
    }
    pthread_mutex_lock(&server->lock);
    if (holding->successor) {
        holding->successor->predecessor = NULL;
        holding_touch(holding->successor);
    }
    if (holding->predecessor)
        holding->predecessor->successor = NULL;
    session->holding_count--;
    watcher_wake(&session->watcher);
    pthread_mutex_unlock(&server->lock);
    free(holding);
}

static bool holding_is_over(const struct holding *holding)
{
    enum session_phase phase = holding->session->phase;

    if (holding->released || phase == SESSION_GONE)
        return true;
    /* Where only we move the bytes, to refuse the next request is to have cut the peer off. */
    return !holding->irrevocable &&
           (phase == SESSION_CUT || (holding->recalled && !holding->exposure));
}

void holding_settle(struct holding *holding)
{
    struct session *session = holding->session;

    if (holding->busy || !holding_is_over(holding))
        return;
    session->table[holding->id & ((1U << INDEX_BITS) - 1)] = NULL;
    session->table_count--;
    session->window_count -= holding->is_window;
    session->irrevocable_count -= holding->announced && holding->irrevocable;
    holding->cut_first = !holding->released;
    holding->doubt = holding->irrevocable && !holding->released ? session->let_off : NULL;
    list_remove(&holding->overdue_link);
    pthread_mutex_lock(&session->server->lock);
    holding->ending = true;
    list_remove(&holding->touched_link);
    pthread_mutex_unlock(&session->server->lock);
    /* Refusals are answered at once, so their errands could pile up without limit. */
    if (holding->region)
        errand_send(session->server->dma, &holding->errand, holding_end);
    else
        holding_end(&holding->errand);
}

static int holding_recall(struct holding *holding, struct fault *fault)
{
    struct request *recall = request_create(holding->session, MESSAGE_RECALL, 0, 0);

    if (!recall)
        return fault_no_memory(fault);
    recall->lease = holding->id;
    request_answer(recall);
    holding->recalled = true;
    holding->deadline = monotonic_ns() + holding->session->server->settings.patience;
    list_append(&holding->session->overdue, &holding->overdue_link);
    holding_settle(holding);
    return 0;
}

/* The peer has no deadline: it keeps the old lease for as long as its ops on that take. */
static int holding_renew(struct holding *holding, struct fault *fault)
{
    server_t *server = holding->session->server;
    struct request *renewal = request_create(holding->session, MESSAGE_RENEW, 0, 0);

    if (!renewal || holding_create(renewal, &holding->ask, fault)) {
        if (renewal)
            request_free(renewal);
        return holding_recall(holding, fault);
    }
    holding->renewing = true;
    renewal->answer->offer.replaces = holding->id;
    pthread_mutex_lock(&server->lock);
    holding_join(renewal->holding, holding->export);
    holding->successor = renewal->holding;
    renewal->holding->predecessor = holding;
    pthread_mutex_unlock(&server->lock);
    errand_send(server->dma, &renewal->errand, holding_prepare);
    return 0;
}

int holding_attend(struct holding *holding, struct fault *fault)
{
    server_t *server = holding->session->server;

    if (!holding->announced || holding->released || holding->recalled ||
        holding->session->phase != SESSION_SERVING)
        return 0;
    pthread_mutex_lock(&server->lock);

    /* The peer takes one renewal at a time. */
    bool revoked = holding->revoked, due = holding->stale && !holding->predecessor;

    pthread_mutex_unlock(&server->lock);
    if (revoked)
        return holding_recall(holding, fault);
    return due && !holding->renewing ? holding_renew(holding, fault) : 0;
}
