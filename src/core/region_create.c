/* The ways to make a region, and the one way in which it ends. */
#include "core/context.h"

#include "base/pages.h"
#include "device/calm.h"
#include "device/device_region.h"
#include "device/dmabuf/dmabuf.h"
#include "device/registration.h"
#include "storage/file.h"
#include "storage/ring.h"
#include "topology/topology.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define REGION_FLAGS (ANYDMA_REGION_STABLE | ANYDMA_REGION_READ_ONLY)
#define KNOWN_TRAITS (2 * ANYDMA_TRAIT_PEER - 1)
#define ASKABLE_TRAITS                                                                             \
    ((2 * ANYDMA_TRAIT_P2P_IO - 1) &                                                               \
     ~(ANYDMA_TRAIT_FILE | ANYDMA_TRAIT_DIRECT_IO | ANYDMA_TRAIT_READ_ONLY))
#define MAX_REGION_SIZE ((uint64_t)1 << 56)

/* A region in the making. */
struct draft {
    anydma_region_t *region;
    anydma_region_opts_t opts;
    anydma_native_t native; /* opts.native points here, or is NULL */
    struct fault fault;
};

static void region_dispose(struct deferred *disposal)
{
    anydma_region_t *region = CONTAINER_OF(disposal, anydma_region_t, disposal);
    const struct backend *obstacle = device_region_dismantle(&region->region);
    anydma_t *dma = region->dma;

    if (obstacle) {
        calm_defer(obstacle, disposal);
        return;
    }
    ring_sweep(dma->ring);
    if (region->disposed)
        region->disposed(region);
    else
        free(region);
    context_release(dma);
}

static void region_destroy(struct region *base)
{
    anydma_region_t *region = CONTAINER_OF(base, anydma_region_t, region);
    const struct backend *obstacle;
    struct fault ignored;

    ring_abandon(region->dma->ring, base);
    /*
     * Runtimes look registrations up by address. One that outlived the caller's pages would send
     * copies of whatever is mapped there next to the old ones, so this cannot be put off.
     */
    while (base->borrowed_stable && (obstacle = registrations_drop_region(base))) {
        if (!calm_wait(obstacle, &ignored))
            calm_leave(obstacle);
    }
    region_dispose(&region->disposal);
}

void region_init(anydma_region_t *region, anydma_t *dma, uint64_t size)
{
    region->dma = dma;
    region->disposal.run = region_dispose;
    region->region.size = size;
    region->region.label = region->region.name;
    region->region.serial = region_new_serial();
    region->region.references = 1;
    region->region.destroy = region_destroy;
}

void region_release(struct region *region)
{
    if (region_drop(region))
        region->destroy(region);
}

void anydma_region_retain(anydma_region_t *region)
{
    if (region)
        region_hold(&region->region);
}

void anydma_region_release(anydma_region_t *region)
{
    if (region && !context_is_inherited(region->dma))
        region_release(&region->region);
}

static int opts_check(const anydma_region_opts_t *opts, uint64_t size, struct fault *fault)
{
    if (opts->flags & ~REGION_FLAGS)
        return fault_set(fault, -EINVAL, 0, "unknown region flags 0x%x", opts->flags);
    if (opts->traits & ~KNOWN_TRAITS)
        return fault_set(fault, -ENOTSUP, 0,
                         "anydma " ANYDMA_VERSION " does not know the traits 0x%" PRIx64,
                         (uint64_t)(opts->traits & ~KNOWN_TRAITS));
    if (opts->traits & ~ASKABLE_TRAITS)
        return fault_set(fault, -EINVAL, 0, "the traits 0x%" PRIx64 " cannot be asked for",
                         (uint64_t)(opts->traits & ~ASKABLE_TRAITS));
    if (opts->page_size && !pages_size_supported(opts->page_size))
        return fault_set(fault, -EINVAL, 0,
                         "this system has no pages of %" PRIu64 " bytes; give 0, %" PRIu64
                         " or a size from /sys/kernel/mm/hugepages",
                         opts->page_size, pages_base_size());
    if (size > MAX_REGION_SIZE)
        return fault_set(fault, -ENOMEM, 0, "%" PRIu64 " bytes is more than any memory holds",
                         size);
    return 0;
}

static int draft_begin(struct draft *draft, anydma_t *dma, uint64_t size,
                       const anydma_region_opts_t *opts, anydma_region_t **out)
{
    struct fault *fault = &draft->fault;

    *out = draft->region = NULL;
    if (context_check(dma, fault) || SIZED_READ(&draft->opts, opts, fault) ||
        SIZED_READ(&draft->native, draft->opts.native, fault) ||
        opts_check(&draft->opts, size, fault))
        return fault->code;
    if (draft->opts.native)
        draft->opts.native = &draft->native;
    draft->region = calloc(1, sizeof *draft->region);
    if (!draft->region)
        return fault_no_memory(fault);
    region_init(draft->region, dma, size);
    return 0;
}

/* The pool's pages are untouched as a rule, so the first device with a node can still claim them.
 */
static void staging_prepare(anydma_t *dma, struct domain *domain)
{
    const struct position *position = &domain->traits.position;

    if (position->numa_known && !atomic_exchange(&dma->staging_placed, true))
        topology_prefer_node(dma->catalog->topology, dma->staging->region.cpu,
                             dma->staging->region.size, position->numa_node);
    /* Such a domain has no other way to the host, and could not import once a gate is shut. */
    if (domain->traits.abilities & DOMAIN_NEEDS_IMPORT)
        context_import_staging(domain, dma);
}

static int draft_finish(struct draft *draft, int code, anydma_region_t **out)
{
    anydma_region_t *handle = draft->region;

    if (code) {
        free(handle);
        return error_publish(&draft->fault);
    }

    struct region *region = &handle->region;
    bool host = !region->domain && (region->traits.flags & TRAITS_OF_HOST) == TRAITS_OF_HOST;

    context_hold(handle->dma);
    if (draft->opts.label) {
        snprintf(handle->label, sizeof handle->label, "%s", draft->opts.label);
        region->label = handle->label;
    }
    if (draft->opts.flags & ANYDMA_REGION_READ_ONLY)
        region->traits.flags |= ANYDMA_TRAIT_READ_ONLY;
    /* What passes the engine by is not in the journal. */
    handle->plain = host && !region->ops->inspect && !journal_is_on(&handle->dma->engine.journal);
    if (host && (draft->opts.flags & ANYDMA_REGION_STABLE) && ring_adopt(region, &draft->fault)) {
        region_release(region);
        return error_publish(&draft->fault);
    }
    if (region->domain)
        staging_prepare(handle->dma, region->domain);
    *out = handle;
    return 0;
}

int anydma_region_alloc(anydma_t *dma, const char *device, uint64_t size,
                        const anydma_region_opts_t *opts, anydma_region_t **out)
{
    struct draft draft;
    struct device *found;
    bool exact;

    REQUIRE(device);
    REQUIRE(out);

    int code = draft_begin(&draft, dma, size, opts, out);

    if (!code)
        code = catalog_find(dma->catalog, device, &found, &exact, &draft.fault);
    if (!code) {
        const struct alloc_request request = {draft.opts.traits, draft.opts.page_size,
                                              draft.opts.xclbin, draft.opts.bank};

        code = device_region_alloc(&draft.region->region, found, exact, draft.opts.native, &request,
                                   &draft.fault);
    }
    return draft_finish(&draft, code, out);
}

static void draft_declare_stable(struct draft *draft)
{
    struct region *region = &draft->region->region;

    if (region->traits.flags & ANYDMA_TRAIT_MIGRATING)
        return;
    region->traits.flags |= ANYDMA_TRAIT_STABLE;
    /* Runtimes pin whole pages, and a shared page would take a neighbour's memory with it. */
    if (!region->domain && (region->traits.flags & ANYDMA_TRAIT_PINNABLE) &&
        is_aligned((uintptr_t)region->cpu | region->size, pages_base_size())) {
        region->traits.flags |= TRAIT_REGISTRABLE;
        region->borrowed_stable = true;
    }
}

static int region_wrap(anydma_t *dma, void *pointer, uint64_t size,
                       const anydma_region_opts_t *opts, anydma_region_t **out)
{
    struct draft draft;
    int code = draft_begin(&draft, dma, min_u64(size, MAX_REGION_SIZE), opts, out);

    if (!code && !pointer && !draft.native.buffer)
        code = fault_set(&draft.fault, -EINVAL, 0, "opts->native->buffer names no buffer to wrap");
    if (!code && !draft.opts.device && (!pointer || draft.native.context))
        code = fault_set(&draft.fault, -EINVAL, 0,
                         "native handles do not say whose they are: set opts->device to their "
                         "runtime, such as \"ze\" or \"opencl\"");
    if (!code)
        code = device_region_wrap(&draft.region->region, dma->catalog, draft.opts.device, pointer,
                                  draft.opts.native, &draft.fault);
    if (!code && draft.opts.page_size && !draft.region->region.domain)
        draft.region->region.traits.page_size = draft.opts.page_size;
    if (!code && (draft.opts.flags & ANYDMA_REGION_STABLE))
        draft_declare_stable(&draft);
    return draft_finish(&draft, code, out);
}

int anydma_region_wrap(anydma_t *dma, void *ptr, uint64_t size, const anydma_region_opts_t *opts,
                       anydma_region_t **out)
{
    struct fault fault;

    REQUIRE(out);
    if (ptr)
        return region_wrap(dma, ptr, size, opts, out);
    /* What an empty array's pointer often is. */
    if (!size)
        return anydma_region_alloc(dma, "host", 0, NULL, out);
    *out = NULL;
    fault_format(&fault, -EFAULT, 0, "cannot wrap %" PRIu64 " bytes at a NULL pointer", size);
    return error_publish(&fault);
}

int anydma_region_wrap_native(anydma_t *dma, uint64_t size, const anydma_region_opts_t *opts,
                              anydma_region_t **out)
{
    REQUIRE(out);
    return region_wrap(dma, NULL, size, opts, out);
}

static int draft_from_dmabuf(struct draft *draft, int fd)
{
    struct region *region = &draft->region->region;
    struct stat status;

    if (fstat(fd, &status))
        return fault_errno(&draft->fault, errno, "cannot use descriptor %d", fd);
    snprintf(region->name, sizeof region->name, "dmabuf");
    draft->region->dmabuf_inode = status.st_ino;
    return dmabuf_wrap(region, fd, &draft->fault);
}

static int draft_from_file(struct draft *draft, int fd,
                           int (*make)(struct region *, int, uint64_t, struct fault *))
{
    struct region *region = &draft->region->region;
    anydma_t *dma = draft->region->dma;
    int code = make(region, fd, dma->engine.planner.slot_size, &draft->fault);

    snprintf(region->name, sizeof region->name, "file");
    if (!code && (region->traits.flags & ANYDMA_TRAIT_DIRECT_IO))
        region->traits.flags |= ring_file_flags(dma->ring);
    return code;
}

int anydma_region_from_fd(anydma_t *dma, int fd, const anydma_region_opts_t *opts,
                          anydma_region_t **out)
{
    struct draft draft;

    REQUIRE(out);

    int code = draft_begin(&draft, dma, 0, opts, out);

    if (!code)
        code = dmabuf_recognise(fd) ? draft_from_dmabuf(&draft, fd)
                                    : draft_from_file(&draft, fd, file_wrap);
    return draft_finish(&draft, code, out);
}

int region_from_own_fd(anydma_t *dma, int fd, const char *label, anydma_region_t **out,
                       struct fault *fault)
{
    struct draft draft;
    int code = draft_begin(&draft, dma, 0, &(anydma_region_opts_t){.label = label}, out);

    if (code)
        close(fd);
    else
        code = draft_from_file(&draft, fd, file_adopt);
    return error_recall(fault, draft_finish(&draft, code, out));
}
