/* What is behind an address now, and the caller's memory as a region. */
#include "base/arith.h"
#include "base/library.h"
#include "base/pages.h"
#include "device/ze/ze.h"

#include <inttypes.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif

/* Virtual ranges are reserved and mapped in multiples of this. */
#define VIRTUAL_GRAIN (64 * KIB)

/* The flags that follow from what is behind an address. */
#define TRAITS_OF_ALLOCATION                                                                       \
    (TRAITS_OF_HOST | TRAITS_OF_EXPORT | ANYDMA_TRAIT_UNCACHED | ANYDMA_TRAIT_IPC_LEGACY |         \
     ANYDMA_TRAIT_MIGRATING | ANYDMA_TRAIT_POOLED)

struct bounds {
    uint64_t base, end;
};

struct allocation ze_allocation_at(const struct ze_loader *ze, ze_context_handle_t context,
                                   uint64_t address)
{
    ze_memory_allocation_properties_t found = {.stype =
                                                   ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    ze_device_handle_t device = NULL;

    /* To an unknown address the GPU driver answers with a type, and the NPU driver with an error.
     */
    if (ze->zeMemGetAllocProperties(context, (void *)(uintptr_t)address, &found, &device))
        return (struct allocation){.type = ZE_MEMORY_TYPE_UNKNOWN};
    if (found.type == MEMORY_TYPE_HOST_IMPORTED)
        found.type = ZE_MEMORY_TYPE_HOST;
    return (struct allocation){found.type, device, found.id, found.pageSize};
}

bool ze_allocation_holds(const struct domain *domain, const struct allocation *allocation,
                         uint64_t address)
{
    struct allocation there =
        ze_allocation_at(ze_loader_of(domain), domain->native.context, address);

    return there.type == allocation->type && there.id == allocation->id;
}

/*
 * A host allocation is ordinary pages or the mapping of a kernel driver's buffer, depending on the
 * driver and the device. The kernel refuses this advice for just the mappings that it cannot pin.
 */
static bool address_is_pinnable(uint64_t address)
{
    uint64_t page = pages_base_size();

    return madvise((void *)(uintptr_t)align_down(address, page), page, MADV_POPULATE_READ) == 0;
}

uint64_t ze_allocation_flags(const struct domain *domain, const struct allocation *allocation,
                             uint64_t address)
{
    const struct ze_device *device = ze_device_of(domain);
    uint64_t ipc = device->driver->ipc ? ANYDMA_TRAIT_IPC_LEGACY : 0;
    uint64_t mapped = ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED;

    /* The NPU driver maps every kind for the CPU, the device kind write-combined. None migrates. */
    if (allocation->type == ZE_MEMORY_TYPE_DEVICE)
        return ipc | (device->npu ? mapped | ANYDMA_TRAIT_UNCACHED : 0);
    /*
     * The GPU driver brings shared memory back to the host from a SIGSEGV handler. That does
     * not serve a system call, and would drag the whole allocation over, so we use only the engine.
     */
    if (allocation->type == ZE_MEMORY_TYPE_SHARED && !device->npu)
        return ANYDMA_TRAIT_MIGRATING;
    return ipc | mapped | (address_is_pinnable(address) ? ANYDMA_TRAIT_PINNABLE : 0);
}

bool ze_address_is_reserved(const struct ze_loader *ze, ze_context_handle_t context,
                            uint64_t address)
{
    void *page = (void *)(uintptr_t)align_down(address, VIRTUAL_GRAIN);
    ze_memory_access_attribute_t access;
    size_t size;

    return page &&
           !ze->zeVirtualMemGetAccessAttribute(context, page, VIRTUAL_GRAIN, &access, &size);
}

/* Finds where the allocation at `address` starts and ends, or at least that it reaches `end`. */
static bool allocation_bounds(const struct domain *domain, const struct allocation *allocation,
                              uint64_t address, uint64_t end, struct bounds *bounds)
{
    void *base = NULL;
    size_t size = 0;

    /* The NPU driver gives the base as the device sees it, which says nothing about the pointer. */
    if (ze_device_of(domain)->npu) {
        *bounds = (struct bounds){address, end};
        if (!ze_allocation_holds(domain, allocation, end - 1))
            bounds->end = address + 1;
        return true;
    }
    /* A freed part of a pool still has the pool's properties, but it has no range. */
    if (ze_loader_of(domain)->zeMemGetAddressRange(domain->native.context,
                                                   (void *)(uintptr_t)address, &base, &size))
        return false;
    *bounds = (struct bounds){(uintptr_t)base, (uintptr_t)base + size};
    return bounds->base <= address && address < bounds->end;
}

/* What a plain allocation of the caller's can do beyond its kind. */
static uint64_t allocation_sharing_flags(const struct domain *domain,
                                         const struct allocation *allocation,
                                         const struct bounds *bounds)
{
    const struct ze_device *device = ze_device_of(domain);
    uint64_t flags = 0;

    if (device->npu)
        return 0;
    if (ze_allocation_holds(domain, allocation, bounds->base - 1) ||
        ze_allocation_holds(domain, allocation, bounds->end))
        flags |= ANYDMA_TRAIT_POOLED;
    /* No call tells whether memory is compressed, and another device would read it as noise. */
    if (allocation->type == ZE_MEMORY_TYPE_DEVICE && device->exports_dmabuf &&
        !device->may_compress)
        flags |= TRAITS_OF_EXPORT;
    return flags;
}

/* The flags of the allocation at `address`, or of the one mapping there in a virtual range. */
static int piece_examine(const struct domain *domain, uint64_t address, uint64_t end,
                         bool is_virtual, uint64_t *flags, struct bounds *bounds,
                         struct fault *fault)
{
    /* Our own pages, which are no allocation to a driver that has only pointer imports. */
    *bounds = (struct bounds){address,
                              ze_import_end(IMPORT_FOR_KERNELS, domain->native.context, address)};
    *flags = TRAITS_OF_HOST;
    if (bounds->end)
        return 0;

    struct allocation found =
        ze_allocation_at(ze_loader_of(domain), domain->native.context, address);

    if (found.type == ZE_MEMORY_TYPE_UNKNOWN ||
        !allocation_bounds(domain, &found, address, end, bounds))
        return fault_set(fault, -EFAULT, 0, "%s has no memory at 0x%" PRIx64 ": %s",
                         domain->device->name, address,
                         is_virtual ? "nothing is mapped there now" : "the allocation is gone");
    if (found.type == ZE_MEMORY_TYPE_DEVICE && found.device &&
        !ze_device_has(ze_device_of(domain), found.device))
        return fault_set(fault, -EFAULT, 0,
                         "the memory at 0x%" PRIx64 " is not on %s now: wrap it again", address,
                         domain->device->name);
    *flags = ze_allocation_flags(domain, &found, address);
    /* A mapping's dma-buf is all its physical memory, and no call tells the offset in that. */
    if (!is_virtual)
        *flags |= allocation_sharing_flags(domain, &found, bounds);
    return 0;
}

/* What all of a range can do now. -ERANGE: it runs past the end of its allocation. */
static int range_examine(const struct domain *domain, uint64_t address, uint64_t length,
                         uint64_t *flags, struct fault *fault)
{
    const struct ze_loader *ze = ze_loader_of(domain);
    bool is_virtual = ze_address_is_reserved(ze, domain->native.context, address);
    uint64_t end = address + max_u64(length, 1);
    struct bounds bounds;

    *flags = TRAITS_OF_ALLOCATION;
    for (uint64_t at = address; at < end; at = bounds.end) {
        uint64_t piece_flags;

        if (at != address &&
            !(is_virtual && ze_address_is_reserved(ze, domain->native.context, at)))
            return fault_set(fault, -ERANGE, 0,
                             "%" PRIu64 " bytes at 0x%" PRIx64
                             " run past the end of their Level Zero allocation",
                             length, address);
        if (piece_examine(domain, at, end, is_virtual, &piece_flags, &bounds, fault))
            return fault->code;
        *flags &= piece_flags;
    }
    return 0;
}

static int wrapped_inspect(const struct region *region, uint64_t offset, uint64_t length,
                           uint64_t *flags, struct fault *fault)
{
    uint64_t now;

    if (library_exiting())
        return fault_exiting(fault);
    if (range_examine(region->domain, region->address + offset, length, &now, fault)) {
        fault->code = -EFAULT;
        return -EFAULT;
    }
    /* The address was a device's when it was wrapped, and region->cpu cannot change. */
    if (!region->cpu)
        now &= ~(TRAITS_OF_HOST | ANYDMA_TRAIT_UNCACHED);
    *flags = (*flags & ~TRAITS_OF_ALLOCATION) | now;
    return 0;
}

static const struct region_ops wrapped_ops = {
    .inspect = wrapped_inspect,
    .export_dmabuf = ze_export_wrapped,
};

int ze_wrap(struct region *region, void *pointer, const anydma_native_t *native,
            struct fault *fault)
{
    const struct domain *domain = region->domain;
    const struct ze_loader *ze = ze_loader_of(domain);
    uint64_t address = (uintptr_t)pointer, flags;

    (void)native;
    if (!pointer)
        return fault_set(fault, -EINVAL, 0,
                         "Level Zero memory has a pointer, not a handle: use anydma_region_wrap()");
    if (!range_fits(address, region->size, UINT64_MAX))
        return fault_set(fault, -ERANGE, 0, "the range runs past the end of the address space");

    int status = range_examine(domain, address, region->size, &flags, fault);

    /* A virtual range may be backed later. */
    if (status == -EFAULT && ze_address_is_reserved(ze, domain->native.context, address))
        flags = 0;
    else if (status)
        return status;
    region->traits.flags = flags;
    region->traits.page_size = ze_allocation_at(ze, domain->native.context, address).page_size;
    region->address = address;
    region->cpu = flags & ANYDMA_TRAIT_CPU_MAPPED ? pointer : NULL;
    region->ops = &wrapped_ops;
    return 0;
}
