/* The caller's memory: whose it is, and what is behind it now. Nothing about it is remembered. */
#include "device/gpu/gpu.h"

#include "base/arith.h"
#include "base/mapping.h"
#include "base/pages.h"

#include <inttypes.h>

/* What a walk over a range has found. */
struct survey {
    struct gpu_place first; /* with the flags that hold for every byte */
    uint64_t known;         /* bytes before the first that is not this device's to use */
    bool unbacked;          /* some of those are only reserved */
};

static bool host_range_mapped(uint64_t address, uint64_t length)
{
    return mapping_access((void *)address, length) & MAPPING_READ;
}

int gpu_describe(const struct gpu_runtime *runtime, const void *pointer, struct gpu_place *place,
                 struct fault *fault)
{
    unsigned flags = 0;

    *place = (struct gpu_place){0};

    int status = runtime->vendor->describe(runtime, pointer, place, fault);

    if (status || place->backing != GPU_BACKING_HOST)
        return status;
    /* The driver maps write-combined memory itself, so the kernel cannot pin it. */
    if (!runtime->calls->host_flags(&flags, place->host) && flags & GPU_HOST_WRITE_COMBINED)
        place->flags = ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED;
    else
        place->flags = TRAITS_OF_HOST;
    return 0;
}

static int pointer_locate(const struct gpu_runtime *runtime, const void *pointer,
                          struct gpu_place *place, struct owner *owner, struct fault *fault)
{
    struct gpu_process *process = runtime->vendor->process;
    unsigned removed;
    bool ours;
    int status;

    /* A pin that goes between the two questions would pass for a registration of the caller's. */
    do {
        removed = process->pins_removed;
        status = gpu_describe(runtime, pointer, place, fault);
        ours = gpu_pins_overlap(process, pointer, 1);
    } while (!status && place->backing == GPU_BACKING_HOST && !ours &&
             removed != process->pins_removed);

    /* A runtime whose device is lost may fail every call, and must not stop host copies too. */
    if (status && !host_range_mapped((uintptr_t)pointer, 1))
        return status;
    /* Host memory that only we have registered is still ordinary host memory. */
    if (status || place->backing == GPU_BACKING_UNKNOWN ||
        (place->backing == GPU_BACKING_HOST && ours))
        return fault_set(
            fault, -ENOENT, 0,
            "%s has not allocated it, or it has been freed; for host memory, name no device",
            runtime->vendor->name);

    /* Every device can use host and managed memory, so there the caller's choice stands. */
    bool chosen = owner->named && place->backing != GPU_BACKING_DEVICE;

    if (!chosen && (unsigned)place->device < runtime->base->device_count)
        owner->device = (unsigned)place->device;
    else if (place->backing == GPU_BACKING_DEVICE)
        return fault_set(fault, -ENODEV, 0, "%p is on %s device %d, which is not in the list",
                         pointer, runtime->vendor->name, place->device);
    return 0;
}

int gpu_locate(struct runtime *base, const void *pointer, struct owner *owner, struct fault *fault)
{
    const struct gpu_runtime *runtime = base->state;
    struct gpu_place place;
    struct gpu_visit visit;

    if (!pointer && owner->native.buffer)
        return fault_set(fault, -EINVAL, 0, "%s memory has pointers: use anydma_region_wrap()",
                         runtime->vendor->name);

    int status = gpu_enter(runtime, NULL, &visit, fault);

    if (status)
        return status;
    if (pointer)
        status = pointer_locate(runtime, pointer, &place, owner, fault);
    if (!runtime->vendor->context_locate)
        owner->native.context = NULL;
    else if (!status)
        status = runtime->vendor->context_locate(runtime, pointer ? &place : NULL, owner, fault);
    gpu_leave(&visit);
    return status;
}

static bool place_usable(const struct gpu_domain *domain, const struct gpu_place *place)
{
    return place->backing == GPU_BACKING_DEVICE ? place->device == (int)domain->index
                                                : place->backing != GPU_BACKING_UNKNOWN;
}

/* A virtual range may be made of many mappings, each with its own traits, and have holes. */
static int range_survey(const struct gpu_domain *domain, uint64_t address, uint64_t length,
                        struct survey *survey, struct fault *fault)
{
    struct gpu_place place;

    *survey = (struct survey){0};
    while (survey->known < length) {
        uint64_t at = address + survey->known;
        int status = gpu_describe(domain->runtime, (void *)at, &place, fault);

        if (status || !place_usable(domain, &place) || (survey->known && place.whole))
            return status;
        if (!survey->known)
            survey->first = place;
        survey->first.flags &= place.flags;
        survey->unbacked |= place.backing == GPU_BACKING_RESERVED;
        /* Where the runtime does not say how far it goes, only the last byte can be checked. */
        survey->known =
            place.end > at ? place.end - address : max_u64(survey->known + 1, length - 1);
        if (place.whole)
            break;
    }
    return 0;
}

static int region_inspect(const struct region *region, uint64_t offset, uint64_t length,
                          uint64_t *flags, struct fault *fault)
{
    const struct gpu_domain *domain = region->domain->state;
    bool host = region->traits.flags & ANYDMA_TRAIT_HOST_MEMORY;
    uint64_t address = (host ? (uintptr_t)region->cpu : region->address) + offset;
    struct gpu_visit visit;
    struct survey survey;

    if (!length)
        return 0;

    int status = gpu_enter(domain->runtime, domain, &visit, fault);

    if (status)
        return status;
    status = range_survey(domain, address, length, &survey, fault);
    gpu_leave(&visit);
    if (status)
        return status;
    if (survey.unbacked)
        return fault_set(fault, -EFAULT, 0, "the %s range at %#" PRIx64 " is not all mapped",
                         domain->runtime->vendor->name, address);
    /* Host memory that is not registered any more is still there to be copied. */
    if (survey.known < length && host && host_range_mapped(address, length))
        return 0;
    if (survey.known < length)
        return fault_set(fault, -EFAULT, 0,
                         "the %s memory at %#" PRIx64 " has been freed, or now is another "
                         "device's: wrap the new allocation",
                         domain->runtime->vendor->name, address + survey.known);
    *flags = (*flags & ~GPU_MEMORY_TRAITS) | survey.first.flags;
    if (!region->cpu)
        *flags &= ~(TRAITS_OF_HOST | ANYDMA_TRAIT_UNCACHED | TRAIT_BRACKETED);
    return 0;
}

int gpu_access_end(struct region *region, bool write, struct fault *fault)
{
    const struct gpu_domain *domain = region->domain->state;
    volatile _Atomic uint32_t *flush = domain->device->write_flush;

    (void)fault;
    if (write && flush && !gpu_gone(domain->runtime)) {
        atomic_thread_fence(memory_order_seq_cst);
        /* A plain store: a register takes no locked exchange. Reading back waits for it. */
        atomic_store_explicit(flush, 1, memory_order_relaxed);
        atomic_thread_fence(memory_order_seq_cst);
        (void)atomic_load_explicit(flush, memory_order_relaxed);
    }
    return 0;
}

void gpu_region_place(struct region *region, void *pointer, const struct gpu_place *place)
{
    const struct gpu_domain *domain = region->domain->state;
    gpu_address address = pointer;

    region->traits.flags |= place->flags;
    region->traits.page_size = pages_base_size();
    if (place->flags & ANYDMA_TRAIT_CPU_MAPPED)
        region->cpu = place->host ? place->host : pointer;
    /* Kernels may see registered and write-combined memory at another address. */
    if (place->host && domain->runtime->calls->host_address(&address, place->host, 0))
        address = pointer;
    region->address = (uintptr_t)address;
}

static int range_wrap(struct region *region, void *pointer, struct fault *fault)
{
    const struct gpu_domain *domain = region->domain->state;
    uint64_t address = (uintptr_t)pointer, length = max_u64(region->size, 1);
    struct survey survey;
    int status = range_survey(domain, address, length, &survey, fault);

    if (status)
        return status;

    /* The caller may have registered just the first part of a host range. */
    bool host = survey.first.backing == GPU_BACKING_HOST;

    if (survey.known < length && !(host && host_range_mapped(address, length)))
        return fault_set(fault, -ERANGE, 0,
                         "%" PRIu64 " bytes at %p do not fit: the %s allocation has %" PRIu64
                         " from there",
                         region->size, pointer, domain->runtime->vendor->name, survey.known);
    gpu_region_place(region, pointer, &survey.first);
    return 0;
}

int gpu_wrap(struct region *region, void *pointer, const anydma_native_t *native,
             struct fault *fault)
{
    static const struct region_ops ops = {
        .inspect = region_inspect,
        .access_end = gpu_access_end,
        .export_dmabuf = gpu_export_dmabuf,
    };
    const struct gpu_domain *domain = region->domain->state;
    struct gpu_visit visit;
    int status = gpu_enter(domain->runtime, domain, &visit, fault);

    (void)native;
    if (status)
        return status;
    region->ops = &ops;
    status = range_wrap(region, pointer, fault);
    gpu_leave(&visit);
    return status;
}
