/* The memory of an end's frames, and readying the route between the two. */
#include "stream/state.h"

#include "base/pages.h"
#include "core/extents.h"
#include "core/request.h"
#include "device/domain.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CACHE_LINE 64

int end_reserve(end_t *end, uint32_t region_count, uint64_t stride, struct fault *fault)
{
    end->frames = calloc(end->stream->frame_count, sizeof *end->frames);
    end->regions = calloc(region_count, sizeof(anydma_region_t *));
    if (!end->frames || !end->regions)
        return fault_no_memory(fault);
    end->region_count = region_count;
    end->stride = stride;
    return 0;
}

static void *pointer_advance(void *pointer, uint64_t offset)
{
    return pointer ? (char *)pointer + offset : NULL;
}

void end_lay_out(end_t *end)
{
    for (uint32_t i = 0; i < end->stream->frame_count; i++) {
        anydma_region_t *region = end->regions[end->region_count > 1 ? i : 0];
        uint64_t offset = end->region_count > 1 ? 0 : i * end->stride;
        anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): all the regions are there */
        void *handle = region->region.domain ? region->region.buffer : NULL;

        anydma_region_info(region, &info);
        end->frames[i] = (anydma_frame_t){
            .index = i,
            .length = end->stream->frame_size,
            .region = region,
            .region_offset = offset,
            .pointer = pointer_advance(info.pointer, offset),
            .host_pointer = pointer_advance(info.host_pointer, offset),
            .handle = handle,
            .handle_offset = handle ? region->region.offset + offset : 0,
        };
    }
}

void end_strip(end_t *end)
{
    end_put_back(end);
    while (end->region_count)
        anydma_region_release(end->regions[--end->region_count]);
    free(end->regions);
    free(end->frames);
    end->regions = NULL;
    end->frames = NULL;
}

/* A kernel's argument is often a whole buffer, so on a device each frame is one. */
static int end_allocate(end_t *end, const anydma_frames_t *frames, struct fault *fault)
{
    anydma_device_info_t device = ANYDMA_INIT(anydma_device_info_t);
    const struct stream *stream = end->stream;
    uint64_t size = stream->frame_size, page = pages_base_size();
    anydma_region_opts_t opts;
    int code = anydma_device_find(stream->dma, frames->device, &device);

    if (code)
        return error_recall(fault, code);

    bool together = device.kind == ANYDMA_DEVICE_HOST;
    uint64_t stride = align_up(size, size < page ? CACHE_LINE : page);

    if (SIZED_READ(&opts, frames->memory, fault) ||
        end_reserve(end, together ? 1 : stream->frame_count, stride, fault))
        return fault->code;
    opts.flags |= ANYDMA_REGION_STABLE;
    if (together && !stream->copies)
        opts.traits |= ANYDMA_TRAIT_IPC_FD;
    for (uint32_t i = 0; !code && i < end->region_count; i++)
        code = anydma_region_alloc(stream->dma, frames->device,
                                   together ? stride * stream->frame_count : size, &opts,
                                   &end->regions[i]);
    return code ? error_recall(fault, code) : 0;
}

static int region_vet(const end_t *end, const anydma_region_t *region, uint64_t needed,
                      struct fault *fault)
{
    if (!region)
        return fault_set(fault, -EINVAL, 0, "a region is NULL");
    if (region->dma != end->stream->dma)
        return fault_set(fault, -EINVAL, 0, "%s belongs to another context", region->region.label);
    if (!region->region.file && region->region.size < needed)
        return fault_set(fault, -ERANGE, 0, "%s has %" PRIu64 " bytes, and %" PRIu64 " are needed",
                         region->region.label, region->region.size, needed);
    return 0;
}

/* One frame would be filled while the other is in use. */
static int regions_check_apart(const end_t *end, struct fault *fault)
{
    struct extent extents[EXTENTS_OF_RANGE * ANYDMA_MAX_FRAMES];
    const struct extent *clash, *other;
    size_t count = 0;

    for (uint32_t i = 0; i < end->region_count; i++)
        count = extents_add(extents, count, &end->regions[i]->region, 0, end->stream->frame_size, i,
                            true);
    clash = extents_clash(extents, count, true, &other);
    return clash ? fault_set(fault, -EINVAL, 0,
                             "regions %zu and %zu overlap; give each frame memory of its own",
                             other->owner, clash->owner)
                 : 0;
}

static int end_borrow(end_t *end, const anydma_frames_t *frames, struct fault *fault)
{
    const struct stream *stream = end->stream;
    size_t count = frames->region_count;

    if (count != 1 && count != stream->frame_count)
        return fault_set(fault, -EINVAL, 0, "%zu regions are neither one nor one for each of %u",
                         count, stream->frame_count);
    if (end_reserve(end, (uint32_t)count, stream->frame_size, fault))
        return fault->code;
    end->borrowed = true;
    for (size_t i = 0; i < count; i++) {
        if (region_vet(end, frames->regions[i], stream->frame_size * stream->frame_count / count,
                       fault))
            return fault->code;
        end->regions[i] = frames->regions[i];
        region_hold(&end->regions[i]->region);
    }
    return regions_check_apart(end, fault);
}

int end_furnish(end_t *end, const anydma_frames_t *frames, struct fault *fault)
{
    int code;

    if (!frames->device == !frames->regions)
        code = fault_set(fault, -EINVAL, 0, "give either a device or regions");
    else
        code = frames->device ? end_allocate(end, frames, fault) : end_borrow(end, frames, fault);
    if (code)
        return fault_prefix(fault, "the %s's frames", end_name(end));
    end_lay_out(end);
    return end_set_aside(end, fault);
}

/* A consumer that keeps its queue full always has a gate shut, so this is the only calm. */
static void op_warm(anydma_t *dma, const struct op *op)
{
    for (uint32_t i = 0; i < op->use_count; i++) {
        if (op->uses[i].region->domain)
            context_import_staging(op->uses[i].region->domain, dma);
    }
    for (size_t i = 0; i < op->segment_count; i++)
        hops_warm(dma, &op->uses[op->segments[i].dst], &op->uses[op->segments[i].src]);
}

int stream_rehearse(struct stream *stream, struct fault *fault)
{
    anydma_segment_t segments[ANYDMA_MAX_FRAMES];
    struct op *op;
    size_t refused;

    for (uint32_t i = 0; i < stream->frame_count; i++) {
        const anydma_frame_t *to = &stream->ends[CONSUMER].frames[i];
        const anydma_frame_t *from = &stream->ends[PRODUCER].frames[i];

        segments[i] = (anydma_segment_t){to->region, to->region_offset, from->region,
                                         from->region_offset, stream->frame_size};
    }
    if (request_build(stream->dma, segments, stream->frame_count, &stream->copy_opts, &op, &refused,
                      fault))
        return fault->code;

    int code = request_check(op, &refused, fault) || routing_vet(op, fault) ? fault->code : 0;

    if (!code)
        op_warm(stream->dma, op);
    op_free(op);
    return code;
}
