/*
 * Grants: the parts of an export that peers may use now. Each request on such an export is a usage
 * for as long as it may touch the memory, and taking a grant back waits for the usages that meet
 * it.
 */
#include "serve/server.h"

#include "base/thread.h"
#include "core/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_USAGES 4096 /* of one session */

/* All of it is guarded by the server's lock. */
struct usage {
    struct list export_link, session_link;
    struct holding *holding;
    uint64_t claim;    /* the peer's name for it, or 0 if it ends with its request */
    bool cuttable;     /* it waits on the peer, and cutting that off would end it */
    uint64_t deadline; /* for that, once a revoke waits for it */
    struct list waits;
    struct blob extents;
};

struct wait {
    struct list link; /* in a usage's waits */
    struct withdrawal *withdrawal;
};

struct withdrawal {
    struct task task;
    server_t *server;
    struct export *export;
    struct wait *waits;
    size_t wait_count, pending;
    bool parked;      /* it has found that it must wait, ... */
    struct list link; /* ... and is about to be resumed */
};

static int extents_permit(const struct export *export, const struct blob *extents, bool writing,
                          struct fault *fault)
{
    for (size_t i = 0; i < wire_extent_count(extents); i++) {
        struct extent_on_wire extent = wire_extent(extents, i);

        if (!intervals_cover(writing ? &export->writable : &export->readable, extent.offset,
                             extent.offset + extent.length))
            return fault_set(fault, -EACCES, 0,
                             "the exporter has not granted %" PRIu32 " bytes at offset %" PRIu64
                             " for %s",
                             extent.length, extent.offset, writing ? "writing" : "reading");
    }
    return 0;
}

int usage_begin(struct request *request, const struct transfer_request *transfer, bool writing,
                struct fault *fault)
{
    struct holding *holding = request->holding;
    struct session *session = request->session;
    bool is_claim = request->type == MESSAGE_CLAIM;
    struct usage *usage = malloc(sizeof *usage + transfer->extents.size);

    if (!usage)
        return fault_no_memory(fault);
    *usage = (struct usage){
        .holding = holding,
        .claim = is_claim ? transfer->claim : 0,
        .cuttable = is_claim ? !holding->irrevocable : request_streams(request),
        .extents = {memcpy(usage + 1, transfer->extents.bytes, transfer->extents.size),
                    transfer->extents.size}};
    list_init(&usage->waits);
    pthread_mutex_lock(&session->server->lock);

    int code =
        session->usage_count < MAX_USAGES
            ? extents_permit(holding->export, &usage->extents, writing, fault)
            : fault_set(fault, -EBUSY, 0, "a connection may have %d chunks under way", MAX_USAGES);

    if (!code) {
        list_append(&holding->export->usages, &usage->export_link);
        list_append(&session->usages, &usage->session_link);
        session->usage_count++;
    }
    pthread_mutex_unlock(&session->server->lock);
    if (code)
        free(usage);
    else if (!is_claim)
        request->usage = usage;
    return code;
}

/* The lock is held. Withdrawals that have waited only for it are added to `due`. */
static void usage_remove(struct usage *usage, struct list *due)
{
    struct session *session = usage->holding->session;

    list_remove(&usage->export_link);
    list_remove(&usage->session_link);
    session->usage_count--;
    session->awaited_usages -= usage->deadline != 0;
    while (!list_empty(&usage->waits)) {
        struct withdrawal *withdrawal =
            CONTAINER_OF(list_pop(&usage->waits), struct wait, link)->withdrawal;

        if (!--withdrawal->pending && withdrawal->parked)
            list_append(due, &withdrawal->link);
    }
    free(usage);
}

/* Gives up the lock. */
static void withdrawals_resume(server_t *server, struct list *due)
{
    struct fault ignored;

    pthread_mutex_unlock(&server->lock);
    while (!list_empty(due))
        task_await(&CONTAINER_OF(list_pop(due), struct withdrawal, link)->task, NULL, 0, &ignored);
}

void usage_end(struct usage *usage)
{
    server_t *server = usage->holding->session->server;
    struct list due;

    list_init(&due);
    pthread_mutex_lock(&server->lock);
    usage_remove(usage, &due);
    withdrawals_resume(server, &due);
}

bool usage_is_awaited(const struct usage *usage)
{
    server_t *server = usage->holding->session->server;

    pthread_mutex_lock(&server->lock);

    bool awaited = !list_empty(&usage->waits);

    pthread_mutex_unlock(&server->lock);
    return awaited;
}

void claims_end(struct holding *holding, uint64_t claim)
{
    struct session *session = holding->session;
    struct list due;

    list_init(&due);
    pthread_mutex_lock(&session->server->lock);
    list_for_each (at, &session->usages) {
        struct usage *usage = CONTAINER_OF(at, struct usage, session_link);

        if (usage->holding != holding || !usage->claim || (claim && usage->claim != claim))
            continue;
        if (holding->doubt)
            holding->export->grant_doubt = holding->doubt;
        usage_remove(usage, &due);
        if (claim)
            break;
    }
    withdrawals_resume(session->server, &due);
}

uint64_t usages_deadline(struct session *session)
{
    uint64_t deadline = FOREVER;

    pthread_mutex_lock(&session->server->lock);
    for (struct list *at = session->usages.next; session->awaited_usages && at != &session->usages;
         at = at->next) {
        const struct usage *usage = CONTAINER_OF(at, struct usage, session_link);

        if (usage->deadline)
            deadline = min_u64(deadline, usage->deadline);
    }
    pthread_mutex_unlock(&session->server->lock);
    return deadline;
}

/* The lock is held. */
static int grants_check(server_t *server, const char *name, const anydma_extent_t *extents,
                        size_t count, struct export **export, struct fault *fault)
{
    *export = export_find(server, name);
    if (!*export)
        return fault_set(fault, -ENOENT, 0, "there is no export \"%.255s\"", name);
    if (!((*export)->flags & ANYDMA_EXPORT_BY_GRANT))
        return fault_set(fault, -EINVAL, 0, "\"%s\" was not exported with ANYDMA_EXPORT_BY_GRANT",
                         name);
    for (size_t i = 0; i < count; i++) {
        if (!range_fits(extents[i].offset, extents[i].length, (*export)->length))
            return fault_set(fault, -ERANGE, 0,
                             "extent %zu, of %" PRIu64 " bytes at offset %" PRIu64
                             ", runs past the end of the export, which has %" PRIu64,
                             i, extents[i].length, extents[i].offset, (*export)->length);
    }
    return 0;
}

static int extents_apply(bool (*change)(struct intervals *, uint64_t, uint64_t),
                         struct intervals *set, const anydma_extent_t *extents, size_t count,
                         struct fault *fault)
{
    for (const anydma_extent_t *extent = extents; extent < extents + count; extent++) {
        if (extent->length && !change(set, extent->offset, extent->offset + extent->length))
            return fault_no_memory(fault);
    }
    return 0;
}

static int export_grant(server_t *server, const char *name, const anydma_extent_t *extents,
                        size_t count, uint32_t flags, struct fault *fault)
{
    struct export *export;

    if (flags & ~ANYDMA_EXPORT_WRITABLE)
        return fault_set(fault, -EINVAL, 0, "a grant's only flag is ANYDMA_EXPORT_WRITABLE");
    if (grants_check(server, name, extents, count, &export, fault))
        return fault->code;
    if (flags & ~export->flags)
        return fault_set(fault, -EBADF, 0, "\"%s\" was exported read-only", name);
    if (extents_apply(intervals_add, &export->readable, extents, count, fault))
        return fault->code;
    return flags ? extents_apply(intervals_add, &export->writable, extents, count, fault) : 0;
}

int anydma_grant(anydma_server_t *server, const char *name, const anydma_extent_t *extents,
                 size_t count, uint32_t flags)
{
    struct fault fault;

    REQUIRE(server);
    REQUIRE(name);
    REQUIRE(extents || !count);
    REFUSE_INHERITED(server->dma);
    pthread_mutex_lock(&server->lock);

    int code = export_grant(server, name, extents, count, flags, &fault);

    pthread_mutex_unlock(&server->lock);
    return code ? error_publish(&fault) : 0;
}

static struct withdrawal *withdrawal_of(struct task *task)
{
    return CONTAINER_OF(task, struct withdrawal, task);
}

static void withdrawal_resume(struct task *task, const struct fault *failure)
{
    struct withdrawal *withdrawal = withdrawal_of(task);

    (void)failure;
    pthread_mutex_lock(&withdrawal->server->lock);

    bool waits = withdrawal->parked = withdrawal->pending;
    const struct fault *doubt = withdrawal->export->grant_doubt;

    pthread_mutex_unlock(&withdrawal->server->lock);
    if (!waits)
        task_finish(task, doubt);
}

static void withdrawal_stop(struct task *task, const struct fault *why)
{
    struct withdrawal *withdrawal = withdrawal_of(task);

    pthread_mutex_lock(&withdrawal->server->lock);

    /* If the last usage has just ended, one more resume is on its way. */
    bool resumes = withdrawal->parked && !withdrawal->pending;

    withdrawal->parked = false;
    pthread_mutex_unlock(&withdrawal->server->lock);
    if (!resumes)
        task_finish(task, why);
}

static void withdrawal_dispose(struct task *task)
{
    struct withdrawal *withdrawal = withdrawal_of(task);

    pthread_mutex_lock(&withdrawal->server->lock);
    for (size_t i = 0; i < withdrawal->wait_count; i++)
        list_remove(&withdrawal->waits[i].link);
    export_drop(withdrawal->server, withdrawal->export);
    server_release(withdrawal->server);
    free(withdrawal->waits);
    free(withdrawal);
}

static bool usage_meets(const struct usage *usage, const struct intervals *set)
{
    for (size_t i = 0; i < wire_extent_count(&usage->extents); i++) {
        struct extent_on_wire extent = wire_extent(&usage->extents, i);

        if (intervals_meet(set, extent.offset, extent.offset + extent.length))
            return true;
    }
    return false;
}

static void withdrawal_wait_for(struct withdrawal *withdrawal, struct usage *usage)
{
    struct wait *wait = &withdrawal->waits[withdrawal->wait_count++];
    struct session *session = usage->holding->session;

    wait->withdrawal = withdrawal;
    list_append(&usage->waits, &wait->link);
    withdrawal->pending++;
    if (!usage->cuttable || usage->deadline)
        return;
    usage->deadline = monotonic_ns() + withdrawal->server->settings.patience;
    session->awaited_usages++;
    watcher_wake(&session->watcher);
}

/* The lock is held. */
static int withdrawal_begin(struct withdrawal *withdrawal, const char *name,
                            const anydma_extent_t *extents, size_t count, struct fault *fault)
{
    struct intervals taken = {0};
    struct export *export;
    size_t usages = 0;

    if (grants_check(withdrawal->server, name, extents, count, &export, fault))
        return fault->code;
    list_for_each (at, &export->usages)
        usages++;
    withdrawal->waits = calloc(usages + 1, sizeof *withdrawal->waits);
    if (!withdrawal->waits)
        return fault_no_memory(fault);

    bool failed = (usages && extents_apply(intervals_add, &taken, extents, count, fault)) ||
                  extents_apply(intervals_remove, &export->writable, extents, count, fault) ||
                  extents_apply(intervals_remove, &export->readable, extents, count, fault);

    list_for_each (at, &export->usages) {
        if (!failed && usage_meets(CONTAINER_OF(at, struct usage, export_link), &taken))
            withdrawal_wait_for(withdrawal, CONTAINER_OF(at, struct usage, export_link));
    }
    intervals_clear(&taken);
    if (failed)
        return fault->code;
    withdrawal->export = export;
    export->references++;
    withdrawal->server->references++;
    return 0;
}

int anydma_grant_revoke(anydma_server_t *server, const char *name, const anydma_extent_t *extents,
                        size_t count, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct fault fault;

    REQUIRE(server);
    REQUIRE(name);
    REQUIRE(extents || !count);
    if (op && context_is_inherited(server->dma))
        *op = NULL;
    REFUSE_INHERITED(server->dma);

    struct withdrawal *withdrawal = calloc(1, sizeof *withdrawal);
    int code = withdrawal ? revoke_check_opts(server, opts, &fault) : fault_no_memory(&fault);

    if (!code) {
        withdrawal->task =
            (struct task){withdrawal_resume, withdrawal_stop, withdrawal_dispose, .name = "revoke"};
        withdrawal->server = server;
        pthread_mutex_lock(&server->lock);
        code = withdrawal_begin(withdrawal, name, extents, count, &fault);
        pthread_mutex_unlock(&server->lock);
    }
    if (!code)
        return task_call(server->dma, &withdrawal->task, opts, op);
    if (withdrawal)
        free(withdrawal->waits);
    free(withdrawal);
    if (op)
        *op = NULL;
    return error_publish(&fault);
}
