/* Allocating: the traits that are asked for choose the kind of memory. */
#include "base/arith.h"
#include "base/pages.h"
#include "device/ze/ze.h"

#include <stdlib.h>
#include <unistd.h>

enum memory_kind {
    MEMORY_DEVICE,
    MEMORY_HOST,
    MEMORY_SHARED,
    MEMORY_PAGES, /* the kernel's pages, imported: the one kind that a disk is sure to reach */
};

static const ze_memory_type_t memory_types[] = {
    [MEMORY_DEVICE] = ZE_MEMORY_TYPE_DEVICE,
    [MEMORY_HOST] = ZE_MEMORY_TYPE_HOST,
    [MEMORY_SHARED] = ZE_MEMORY_TYPE_SHARED,
};

struct imported_pages {
    struct pages pages;
    struct host_import *import;
};

static enum memory_kind memory_kind_for(uint32_t abilities, uint64_t traits)
{
    bool shares_ram = abilities & DOMAIN_SHARES_RAM;

    if (traits & ANYDMA_TRAIT_MIGRATING)
        return MEMORY_SHARED;
    /* Only the driver's own allocations can be shared. */
    if (traits & (TRAITS_OF_EXPORT | ANYDMA_TRAIT_IPC_LEGACY))
        return traits & TRAITS_OF_HOST ? MEMORY_HOST : MEMORY_DEVICE;
    if (abilities & DOMAIN_IMPORTS_HOST && (shares_ram || traits & ANYDMA_TRAIT_PINNABLE))
        return MEMORY_PAGES;
    return shares_ram || traits & TRAITS_OF_HOST ? MEMORY_HOST : MEMORY_DEVICE;
}

uint64_t ze_default_flags(const struct device *device)
{
    const struct ze_device *state = device->state;
    uint64_t ipc = state->driver->ipc ? ANYDMA_TRAIT_IPC_LEGACY : 0;

    switch (memory_kind_for(device->traits.abilities, 0)) {
    case MEMORY_PAGES:
        return TRAITS_OF_HOST;
    case MEMORY_HOST:
        return ipc | ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED;
    default:
        return ipc | (state->exports_dmabuf ? TRAITS_OF_EXPORT : 0);
    }
}

const void *ze_limits_relax(const struct ze_device *device, uint64_t size,
                            ze_relaxed_allocation_limits_exp_desc_t *limits, const void *next)
{
    if (size <= device->driver->max_allocation ||
        !(device->driver->extensions & EXTENSION_RELAXED_LIMITS))
        return next;
    /* At the head, because for host memory the GPU driver looks nowhere else. */
    *limits = (ze_relaxed_allocation_limits_exp_desc_t){
        .stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
        .pNext = next,
        .flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
    };
    return limits;
}

static void pages_release(struct region *region)
{
    struct imported_pages *imported = region->state;

    ze_import_release(imported->import);
    pages_unmap(&imported->pages);
    free(imported);
}

static const struct region_ops pages_ops = {.release = pages_release};

static int pages_alloc(struct region *region, uint64_t page_size, struct fault *fault)
{
    struct imported_pages *imported = calloc(1, sizeof *imported);

    if (!imported)
        return fault_no_memory(fault);
    if (pages_map(&imported->pages, region->size, page_size, fault))
        goto free_state;
    if (ze_import_acquire(region->domain, imported->pages.base, imported->pages.length,
                          IMPORT_FOR_KERNELS, &imported->import, fault))
        goto unmap;
    region->traits.flags = TRAITS_OF_HOST;
    region->traits.page_size = imported->pages.page_size;
    region->cpu = imported->pages.base;
    region->address = (uintptr_t)imported->pages.base;
    region->state = imported;
    region->ops = &pages_ops;
    return 0;

unmap:
    pages_unmap(&imported->pages);
free_state:
    free(imported);
    return fault->code;
}

void ze_allocation_release(struct region *region)
{
    ze_loader_of(region->domain)
        ->zeMemFree(region->domain->native.context, ze_pointer_of(region, 0));
}

static const struct region_ops allocation_ops = {
    .release = ze_allocation_release,
    .export_dmabuf = ze_export_allocated,
};

static int allocation_create(const struct domain *domain, enum memory_kind kind, uint64_t size,
                             bool exported, void **pointer, struct fault *fault)
{
    const struct ze_loader *ze = ze_loader_of(domain);
    ze_context_handle_t context = domain->native.context;
    ze_external_memory_export_desc_t export = {
        .stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
        .flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
    };
    ze_relaxed_allocation_limits_exp_desc_t limits;
    const void *chain =
        ze_limits_relax(ze_device_of(domain), size, &limits, exported ? &export : NULL);
    ze_device_mem_alloc_desc_t device = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
                                         .pNext = chain};
    ze_host_mem_alloc_desc_t host = {.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
                                     .pNext = kind == MEMORY_HOST ? chain : NULL};
    uint64_t alignment = pages_base_size();

    if (kind == MEMORY_HOST)
        return ZE_CALL(ze, fault, zeMemAllocHost, context, &host, size, alignment, pointer);
    if (kind == MEMORY_SHARED)
        return ZE_CALL(ze, fault, zeMemAllocShared, context, &device, &host, size, alignment,
                       domain->native.device, pointer);
    return ZE_CALL(ze, fault, zeMemAllocDevice, context, &device, size, alignment,
                   domain->native.device, pointer);
}

/* The GPU driver cannot export a host allocation that it has made of ordinary pages. */
static bool allocation_exports(struct region *region)
{
    struct fault ignored;
    uint64_t offset;
    int fd;

    if (ze_export_allocated(region, 0, region->size, &fd, &offset, &ignored))
        return false;
    close(fd);
    return true;
}

static int allocation_alloc(struct region *region, enum memory_kind kind, uint64_t traits,
                            struct fault *fault)
{
    const struct domain *domain = region->domain;
    /* Asking for export also keeps device memory out of the driver's pools, and uncompressed. */
    bool exported = ze_device_of(domain)->exports_dmabuf &&
                    (kind == MEMORY_DEVICE || (kind == MEMORY_HOST && traits & TRAITS_OF_EXPORT));
    void *pointer;
    int status =
        allocation_create(domain, kind, max_u64(region->size, 1), exported, &pointer, fault);

    if (status)
        return status;
    region->address = (uintptr_t)pointer;

    struct allocation made =
        ze_allocation_at(ze_loader_of(domain), domain->native.context, region->address);

    made.type = memory_types[kind];
    region->traits.flags = ze_allocation_flags(domain, &made, region->address);
    if (exported && (kind == MEMORY_DEVICE || allocation_exports(region)))
        region->traits.flags |= TRAITS_OF_EXPORT;
    region->traits.page_size = made.page_size;
    region->cpu = region->traits.flags & ANYDMA_TRAIT_CPU_MAPPED ? pointer : NULL;
    region->ops = &allocation_ops;
    return 0;
}

int ze_alloc(struct region *region, const struct alloc_request *request, struct fault *fault)
{
    enum memory_kind kind = memory_kind_for(region->domain->traits.abilities, request->traits);

    if (kind == MEMORY_PAGES) {
        if (!pages_alloc(region, request->page_size, fault))
            return 0;
        if (fault->code == -ENODEV)
            return -ENODEV;
        /* An import has limits that the driver's own memory has not. The flags show the change. */
        kind = MEMORY_HOST;
    }
    return allocation_alloc(region, kind, request->traits, fault);
}
