/* Exports: making them, revoking them, and renewing their leases after a refresh. */
#include "serve/server.h"

#include "base/thread.h"
#include "core/extents.h"
#include "core/request.h"
#include "storage/file.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Leaves room for any region below the largest offset that the wire takes. */
#define SPACE_SIZE ((uint64_t)1 << 62)

#define EXPORT_FLAGS                                                                               \
    (ANYDMA_EXPORT_WRITABLE | ANYDMA_EXPORT_GUARDED | ANYDMA_EXPORT_TRUST_FABRIC |                 \
     ANYDMA_EXPORT_BY_GRANT)

struct revocation {
    struct task task;
    server_t *server;
    struct export *export;
    bool waiting; /* it has been made the export's waiter */
};

/* The tree's keys point at the names in the exports. */
static int name_order(const void *left, const void *right)
{
    return strcmp(left, right);
}

struct export *export_find(server_t *server, const char *name)
{
    char *const *node = tfind(name, &server->names, name_order);

    return node ? CONTAINER_OF(*node, struct export, name) : NULL;
}

void export_drop(server_t *server, struct export *export)
{
    bool last = !--export->references;

    if (last)
        list_remove(&export->link);
    pthread_mutex_unlock(&server->lock);
    if (!last)
        return;
    anydma_region_release(export->region);
    if (export->service)
        export->service->ended(export->service);
    intervals_clear(&export->readable);
    intervals_clear(&export->writable);
    free(export);
}

void export_leave(server_t *server, struct holding *holding)
{
    struct export *export = holding->export;
    struct task *waiter = NULL;
    struct fault ignored;

    pthread_mutex_lock(&server->lock);
    list_remove(&holding->export_link);
    if (holding->doubt)
        export->doubt = holding->doubt;
    if (list_empty(&export->holdings)) {
        waiter = export->waiter;
        export->waiter = NULL;
    }
    pthread_cond_broadcast(&server->changed);
    export_drop(server, export);
    if (waiter)
        task_await(waiter, NULL, 0, &ignored);
}

static int export_measure(struct export *export, const anydma_export_opts_t *opts,
                          struct fault *fault)
{
    const struct region *region = &export->region->region;
    bool writable = opts->flags & ANYDMA_EXPORT_WRITABLE;
    uint64_t size = region->size;

    if (region->file && file_size(region->file, &size, fault))
        return fault->code;
    export->offset = opts->offset;
    export->length = opts->length ? opts->length : size - min_u64(opts->offset, size);
    if (writable && region->file && file_grows(region->file))
        size = FILE_MAX_OFFSET;
    if (!range_fits(export->offset, export->length, size))
        return fault_set(fault, -ERANGE, 0,
                         "%" PRIu64 " bytes at offset %" PRIu64 " run past its end, at %" PRIu64,
                         export->length, export->offset, size);
    if (writable && (region->traits.flags & ANYDMA_TRAIT_READ_ONLY))
        return fault_set(fault, -EBADF, 0, "it is read-only, so it cannot be made writable");
    return 0;
}

/* Equal for the same bytes under two names, and says of where they are only how far apart. */
static void export_find_space(struct export *export, const server_t *server)
{
    struct extent extents[EXTENTS_OF_RANGE] = {{.space = {UINT64_MAX, (uintptr_t) export->region}}};

    extents_add(extents, 0, &export->region->region, 0, 1, 0, false);

    uint64_t identity = extents->space.id ^ extents->space.kind << 40;
    uint64_t mixed = (identity ^ server->instance) * 0x9e3779b97f4a7c15;

    export->space = (mixed ^ mixed >> 29 ^ server->cookie) * 0xbf58476d1ce4e5b9;
    /* A file's offsets take all the room that there is, and are no secret. */
    if (!export->region->region.file)
        export->space_offset = (extents->start + server->bias) % SPACE_SIZE;
}

static int export_prepare(server_t *server, struct export *export, const char *name,
                          const anydma_export_opts_t *given, struct fault *fault)
{
    const struct region *region = &export->region->region;
    anydma_export_opts_t opts;

    if (SIZED_READ(&opts, given, fault) ||
        reserved_check(opts.reserved, "anydma_export_opts_t", fault) ||
        export_name_check(name, fault))
        return fault->code;
    if (opts.flags & ~EXPORT_FLAGS)
        return fault_set(fault, -EINVAL, 0, "unknown export flags 0x%x",
                         opts.flags & ~EXPORT_FLAGS);
    if (export->region->dma != server->dma)
        return fault_set(fault, -EINVAL, 0, "it and the server belong to different contexts");
    if (region->traits.flags & ANYDMA_TRAIT_PEER)
        return fault_set(fault, -EINVAL, 0, "it is another server's export");
    snprintf(export->name, sizeof export->name, "%s", name);
    export->flags = opts.flags;
    export_find_space(export, server);
    export->references = 1;
    list_init(&export->holdings);
    list_init(&export->usages);
    return export_measure(export, &opts, fault);
}

static int export_enter(server_t *server, struct export *export, struct fault *fault)
{
    int code = 0;

    pthread_mutex_lock(&server->lock);
    if (server->closing)
        code = fault_set(fault, -ESHUTDOWN, 0, "the server has been closed");
    else if (export_find(server, export->name))
        code = fault_set(fault, -EEXIST, 0, "the name \"%s\" is taken", export->name);
    else if (!tsearch(export->name, &server->names, name_order))
        code = fault_no_memory(fault);
    if (!code) {
        region_hold(&export->region->region);
        list_append(&server->exports, &export->link);
    }
    pthread_mutex_unlock(&server->lock);
    return code;
}

int service_export(anydma_server_t *server, const char *name, anydma_region_t *region,
                   const anydma_export_opts_t *opts, struct service *service, struct fault *fault)
{
    struct export *export = calloc(1, sizeof *export);

    if (!export)
        return fault_no_memory(fault);
    export->region = region;
    export->service = service;
    if (!export_prepare(server, export, name, opts, fault) && !export_enter(server, export, fault))
        return 0;
    free(export);
    return fault_prefix(fault, "cannot export %s", region->region.label);
}

int anydma_export(anydma_server_t *server, const char *name, anydma_region_t *region,
                  const anydma_export_opts_t *opts)
{
    struct fault fault;

    REQUIRE(server);
    REQUIRE(name);
    REQUIRE(region);
    REFUSE_INHERITED(server->dma);
    return service_export(server, name, region, opts, NULL, &fault) ? error_publish(&fault) : 0;
}

/* The lock is held. The name's reference passes to the caller. */
static void export_revoke(server_t *server, struct export *export)
{
    tdelete(export->name, &server->names, name_order);
    export->revoked = true;
    list_for_each (at, &export->holdings) {
        struct holding *holding = CONTAINER_OF(at, struct holding, export_link);

        holding->revoked = true;
        holding_touch(holding);
    }
}

void exports_revoke_all(server_t *server)
{
    for (pthread_mutex_lock(&server->lock); server->names; pthread_mutex_lock(&server->lock)) {
        struct export *export = CONTAINER_OF(*(char **)server->names, struct export, name);

        export_revoke(server, export);
        export_drop(server, export);
    }
    pthread_mutex_unlock(&server->lock);
}

static struct revocation *revocation_of(struct task *task)
{
    return CONTAINER_OF(task, struct revocation, task);
}

static void revocation_resume(struct task *task, const struct fault *failure)
{
    struct revocation *revocation = revocation_of(task);
    struct export *export = revocation->export;

    (void)failure;
    pthread_mutex_lock(&revocation->server->lock);

    const struct fault *doubt = export->doubt;

    revocation->waiting = !list_empty(&export->holdings);
    export->waiter = revocation->waiting ? task : NULL;
    pthread_mutex_unlock(&revocation->server->lock);
    if (!revocation->waiting)
        task_finish(task, doubt);
}

static void revocation_stop(struct task *task, const struct fault *why)
{
    struct revocation *revocation = revocation_of(task);

    pthread_mutex_lock(&revocation->server->lock);

    /* If the last holding has just ended, one more resume is on its way. */
    bool resumes = revocation->waiting && !revocation->export->waiter;

    revocation->export->waiter = NULL;
    pthread_mutex_unlock(&revocation->server->lock);
    if (!resumes)
        task_finish(task, why);
}

static void revocation_dispose(struct task *task)
{
    struct revocation *revocation = revocation_of(task);

    pthread_mutex_lock(&revocation->server->lock);
    export_drop(revocation->server, revocation->export);
    server_release(revocation->server);
    free(revocation);
}

int revoke_check_opts(server_t *server, const anydma_copy_opts_t *opts, struct fault *fault)
{
    anydma_copy_opts_t settings;

    if (request_read_opts(&settings, opts, fault) || context_check(server->dma, fault))
        return fault->code;
    if (settings.after_count)
        return fault_set(fault, -EINVAL, 0, "a revoke begins at once, so it takes no `after`");
    return 0;
}

static int revocation_begin(struct revocation *revocation, server_t *server, const char *name,
                            const anydma_copy_opts_t *opts, struct fault *fault)
{
    if (revoke_check_opts(server, opts, fault))
        return fault->code;
    revocation->task =
        (struct task){revocation_resume, revocation_stop, revocation_dispose, .name = "revoke"};
    revocation->server = server;
    pthread_mutex_lock(&server->lock);
    revocation->export = export_find(server, name);
    if (revocation->export) {
        export_revoke(server, revocation->export);
        server->references++;
    }
    pthread_mutex_unlock(&server->lock);
    return revocation->export ? 0
                              : fault_set(fault, -ENOENT, 0, "there is no export \"%.255s\"", name);
}

int anydma_revoke(anydma_server_t *server, const char *name, const anydma_copy_opts_t *opts,
                  anydma_op_t **op)
{
    struct fault fault;

    REQUIRE(server);
    REQUIRE(name);
    if (op && context_is_inherited(server->dma))
        *op = NULL;
    REFUSE_INHERITED(server->dma);

    struct revocation *revocation = calloc(1, sizeof *revocation);

    if (revocation ? revocation_begin(revocation, server, name, opts, &fault)
                   : fault_no_memory(&fault)) {
        free(revocation);
        if (op)
            *op = NULL;
        return error_publish(&fault);
    }
    return task_call(server->dma, &revocation->task, opts, op);
}

/* Counts the holdings that name a region's old pages; with `mark`, those that name any. */
static unsigned holdings_stale(server_t *server, const struct region *region, bool mark)
{
    unsigned count = 0;

    list_for_each (link, &server->exports) {
        struct export *export = CONTAINER_OF(link, struct export, link);

        if (&export->region->region != region)
            continue;
        list_for_each (at, &export->holdings) {
            struct holding *holding = CONTAINER_OF(at, struct holding, export_link);

            if (mark && holding->renewable) {
                holding->stale = true;
                holding_touch(holding);
            }
            count += holding->stale;
        }
    }
    return count;
}

int exports_refresh(server_t *server, struct region *region, struct fault *fault)
{
    /* One that cannot be renewed is recalled, and may be cut off only after one patience. */
    uint64_t deadline = monotonic_ns() + 2 * server->settings.patience;

    pthread_mutex_lock(&server->lock);

    unsigned count = holdings_stale(server, region, true);

    for (bool in_time = true; count && in_time; count = holdings_stale(server, region, false))
        in_time = thread_wait_until(&server->changed, &server->lock, deadline);
    pthread_mutex_unlock(&server->lock);
    if (count)
        return fault_set(fault, -EBUSY, 0, "a peer has not let go of the old pages of %s",
                         region->label);
    return 0;
}
