/* What a region is like now, and telling it that it has changed. */
#include "core/context.h"

#include "base/attachment.h"
#include "device/calm.h"
#include "device/catalog.h"
#include "device/registration.h"
#include "storage/file.h"
#include "storage/ring.h"

#include <inttypes.h>
#include <stdio.h>

int region_current_traits(const struct region *region, uint64_t offset, uint64_t length,
                          struct traits *traits, struct fault *fault)
{
    /* The caller's own word on these stands, whatever the runtime finds. */
    uint64_t declared = region->traits.flags & (ANYDMA_TRAIT_READ_ONLY | ANYDMA_TRAIT_STABLE);
    int code = 0;

    *traits = region->traits;
    if (length && region->ops && region->ops->inspect)
        code = region->ops->inspect(region, offset, length, &traits->flags, fault);
    traits->flags = (traits->flags | declared) & ~region->lost_flags;
    if (traits->flags & ANYDMA_TRAIT_MIGRATING)
        traits->flags &= ~ANYDMA_TRAIT_PINNABLE;
    return code;
}

int anydma_region_info(anydma_region_t *region, anydma_region_info_t *info)
{
    REQUIRE(region);
    REQUIRE(info);
    REFUSE_INHERITED(region->dma);

    const struct region *base = &region->region;
    const struct position position =
        base->device ? catalog_device_traits(base->device).position : (struct position){0};
    anydma_region_info_t now = {.size = base->size, .alignment = 1, .numa_node = -1};
    struct traits traits;
    struct fault fault;

    if (base->file && file_size(base->file, &now.size, &fault))
        return error_publish(&fault);
    /* Memory that is not backed yet can still be described, as it was when it was wrapped. */
    if (region_current_traits(base, 0, base->size, &traits, &fault))
        traits = base->traits;
    snprintf(now.device, sizeof now.device, "%s", base->name);
    pci_address_format(&position.pci, now.pci_address);
    now.numa_node = position.numa_known ? position.numa_node : -1;
    now.host_pointer = traits.flags & ANYDMA_TRAIT_CPU_MAPPED ? base->cpu : NULL;
    now.pointer = base->domain ? (void *)(uintptr_t)base->address : now.host_pointer;
    now.traits = traits.flags & TRAIT_PUBLIC_MASK;
    now.page_size = traits.page_size;
    if (base->file && (traits.flags & ANYDMA_TRAIT_DIRECT_IO))
        now.alignment = traits.write_align;
    return SIZED_RETURN(info, &now);
}

int anydma_region_native(anydma_region_t *region, anydma_native_t *native)
{
    struct fault fault;

    REQUIRE(region);
    REQUIRE(native);
    REFUSE_INHERITED(region->dma);

    const struct region *base = &region->region;

    if (!base->domain) {
        fault_format(&fault, -ENOTSUP, 0, "%s has no native handles", base->label);
        return error_publish(&fault);
    }

    anydma_native_t handles = base->domain->native;

    handles.buffer = base->buffer;
    handles.offset = base->offset;
    /* The caller may reuse these handles for another buffer, which would inherit a mapping. */
    handles.mapped = NULL;
    handles.memory_properties = 0;
    return SIZED_RETURN(native, &handles);
}

static int region_drop_attachments(anydma_region_t *region, struct fault *fault)
{
    const struct domain *domain = region->region.domain;

    if (domain && calm_wait(domain_backend(domain), fault))
        return error_publish(fault);
    attachments_drop(&region->region);
    if (domain)
        calm_leave(domain_backend(domain));
    ring_sweep(region->dma->ring);
    return 0;
}

int anydma_region_refresh(anydma_region_t *region, uint64_t offset, uint64_t length)
{
    const struct backend *obstacle;
    struct fault fault;

    REQUIRE(region);

    struct region *base = &region->region;

    if (context_check(region->dma, &fault))
        return error_publish(&fault);
    if (!range_fits(offset, length, base->file ? FILE_MAX_OFFSET : base->size)) {
        fault_format(&fault, -ERANGE, 0,
                     "cannot refresh %" PRIu64 " bytes at offset %" PRIu64 ": %s has %" PRIu64,
                     length, offset, base->label, base->size);
        return error_publish(&fault);
    }
    base->lost_flags = 0;
    base->serial = region_new_serial();
    ring_refresh(base, offset, length);
    while ((obstacle = registrations_drop_region(base))) {
        if (calm_wait(obstacle, &fault))
            return error_publish(&fault);
        calm_leave(obstacle);
    }

    int code = region_drop_attachments(region, &fault);

    return !code && context_tell_tenants(region->dma, base, &fault) ? error_publish(&fault) : code;
}
