/* Opening and closing a context. */
#include "core/context.h"

#include "base/descriptor.h"
#include "base/pages.h"
#include "device/domain.h"
#include "device/registration.h"
#include "peer/network.h"
#include "storage/fan_out.h"
#include "storage/ring.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEFAULT_STAGING (32 * MIB)
#define MIN_STAGING_PAGES 16
#define MAX_STAGING (64 * GIB)
#define DEFAULT_QUEUE_DEPTH 128
#define MAX_QUEUE_DEPTH 1024

const char *anydma_version(void)
{
    return ANYDMA_VERSION;
}

void context_hold(anydma_t *dma)
{
    atomic_fetch_add(&dma->references, 1);
}

void context_release(anydma_t *dma)
{
    if (atomic_fetch_sub(&dma->references, 1) != 1)
        return;
    engine_destroy(&dma->engine);
    network_destroy(dma->network);
    domains_release_own(dma->catalog);
    catalog_release(dma->catalog);
    file_budget_destroy(&dma->file_budget);
    fan_out_destroy(dma->file_port);
    ring_destroy(dma->ring);
    free(dma);
}

static int fault_inherited(struct fault *fault)
{
    return fault_set(fault, -ESHUTDOWN, 0,
                     "this was made before a fork, and works only in the parent; open a new "
                     "context in the child, and make it again there");
}

int error_inherited(void)
{
    struct fault fault;

    (void)fault_inherited(&fault);
    return error_publish(&fault);
}

int context_check(const anydma_t *dma, struct fault *fault)
{
    if (!dma)
        return fault_set(fault, -EINVAL, 0, "the context is NULL");
    if (context_is_inherited(dma))
        return fault_inherited(fault);
    return dma->closed ? fault_set(fault, -ESHUTDOWN, 0, "the context has been closed") : 0;
}

struct region *context_hold_staging(anydma_t *dma)
{
    pthread_mutex_lock(&dma->engine.lock);

    struct region *staging = dma->engine.closing || !dma->staging ? NULL : &dma->staging->region;

    if (staging)
        region_hold(staging);
    pthread_mutex_unlock(&dma->engine.lock);
    return staging;
}

void context_import_staging(struct domain *domain, void *dma)
{
    struct region *staging = context_hold_staging(dma);
    struct registration *registration;
    struct fault ignored;

    if (!staging)
        return;
    if (registration_possible(staging, domain) &&
        !registration_of_host(staging, domain, true, &registration, &ignored))
        registration_return(registration);
    region_release(staging);
}

static int config_read(anydma_config_t *config, const anydma_config_t *given, struct fault *fault)
{
    uint64_t page = pages_base_size();
    int code = SIZED_READ(config, given, fault);

    if (code)
        return code;
    if (config->flags & ~ANYDMA_CONFIG_NO_IO_URING)
        return fault_set(fault, -EINVAL, 0, "unknown configuration flags 0x%x", config->flags);
    if (reserved_check(config->reserved, "anydma_config_t", fault))
        return fault->code;
    if (!config->staging_bytes)
        config->staging_bytes = DEFAULT_STAGING;
    if (config->staging_bytes < MIN_STAGING_PAGES * page || config->staging_bytes > MAX_STAGING)
        return fault_set(fault, -EINVAL, 0,
                         "a staging budget of %" PRIu64 " bytes is outside %" PRIu64
                         " KiB to %" PRIu64 " GiB",
                         config->staging_bytes, MIN_STAGING_PAGES * page / KIB, MAX_STAGING / GIB);
    config->staging_bytes = align_down(config->staging_bytes, page);
    if (!config->queue_depth)
        config->queue_depth = DEFAULT_QUEUE_DEPTH;
    if (config->queue_depth > MAX_QUEUE_DEPTH)
        return fault_set(fault, -EINVAL, 0, "a queue depth of %u is over the limit of %d",
                         config->queue_depth, MAX_QUEUE_DEPTH);
    if (!config->costs)
        config->costs = secure_getenv("ANYDMA_COSTS");
    if (!config->emu)
        config->emu = secure_getenv("ANYDMA_EMU");
    return 0;
}

static anydma_t *context_create(const anydma_config_t *config)
{
    anydma_t *dma = aligned_alloc(_Alignof(anydma_t), sizeof *dma);

    if (!dma)
        return NULL;
    memset(dma, 0, sizeof *dma);
    dma->references = 1;
    dma->generation = fork_generation;
    dma->ring = ring_create(!(config->flags & ANYDMA_CONFIG_NO_IO_URING));
    if (!dma->ring)
        goto free_context;
    dma->file_port = fan_out_create(ring_port(dma->ring), config->queue_depth);
    if (!dma->file_port)
        goto destroy_ring;
    dma->catalog = catalog_create(config->emu, config->staging_bytes);
    if (!dma->catalog)
        goto destroy_port;
    dma->network = network_create(dma->catalog->topology);
    if (!dma->network)
        goto release_catalog;
    list_init(&dma->tenants);
    file_budget_init(&dma->file_budget, config->max_open_files);
    engine_init(&dma->engine, dma->file_port, config->staging_bytes, config->queue_depth);
    return dma;

release_catalog:
    catalog_release(dma->catalog);
destroy_port:
    fan_out_destroy(dma->file_port);
destroy_ring:
    ring_destroy(dma->ring);
free_context:
    free(dma);
    return NULL;
}

int anydma_open(const anydma_config_t *config, anydma_t **out)
{
    /* The pool is only address space until a slot is used. */
    static const anydma_region_opts_t pool = {.flags = ANYDMA_REGION_STABLE};
    anydma_config_t settings;
    struct fault fault;

    REQUIRE(out);
    *out = NULL;
    if (config_read(&settings, config, &fault))
        return error_publish(&fault);

    descriptors_plug_streams();

    anydma_t *dma = context_create(&settings);

    if (!dma) {
        (void)fault_no_memory(&fault);
        return error_publish(&fault);
    }

    int code = journal_open(&dma->engine.journal, &fault)
                   ? error_publish(&fault)
                   : anydma_region_alloc(dma, "host", settings.staging_bytes, &pool, &dma->staging);

    /* A child has no use for it, and a fork would copy all that is pinned of it. */
    if (!code)
        madvise(dma->staging->region.cpu, settings.staging_bytes, MADV_DONTFORK);
    if (!code &&
        (engine_add_station(&dma->engine, &dma->staging->region, &fault) ||
         (settings.costs && planner_parse_costs(&dma->engine.planner, settings.costs, &fault))))
        code = error_publish(&fault);
    if (code)
        anydma_close(dma);
    else
        *out = dma;
    return code;
}

void anydma_close(anydma_t *dma)
{
    struct fault ignored;

    if (!dma || context_is_inherited(dma))
        return;
    dma->closed = true;
    context_tell_tenants(dma, NULL, &ignored);
    engine_stop(&dma->engine);
    network_stop(dma->network);
    anydma_region_release(dma->staging);
    context_release(dma);
}

int anydma_stats(anydma_t *dma, anydma_stats_t *stats)
{
    anydma_stats_t now;

    REQUIRE(dma);
    REQUIRE(stats);
    REFUSE_INHERITED(dma);
    engine_stats(&dma->engine, &now);
    now.registered_bytes = ring_registered_bytes(dma->ring);
    return SIZED_RETURN(stats, &now);
}
