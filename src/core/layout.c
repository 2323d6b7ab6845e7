/* Making layouts, and refusing those whose blocks would overlap or stick out. */
#include "core/layout.h"

#include "core/extents.h"
#include "storage/file.h"

#include <inttypes.h>
#include <stdlib.h>

static int part_read(anydma_layers_t *part, const anydma_layers_t *parts, size_t number,
                     struct fault *fault)
{
    if (SIZED_READ_AT(part, parts, number, fault) ||
        reserved_check(part->reserved, "anydma_layers_t", fault))
        return fault->code;
    if (!part->layer_count)
        part->layer_count = 1;
    if (!part->block_stride)
        part->block_stride = part->block_bytes;
    return 0;
}

/* first + steps * stride, or UINT64_MAX where that is past the end of any region. */
static uint64_t offset_after(uint64_t first, uint64_t steps, uint64_t stride)
{
    uint64_t offset;

    return __builtin_mul_overflow(steps, stride, &offset) ||
                   !range_fits(first, offset, FILE_MAX_OFFSET)
               ? UINT64_MAX
               : first + offset;
}

static int part_check(const anydma_t *dma, const anydma_layers_t *part, struct fault *fault)
{
    if (!part->region)
        return fault_set(fault, -EINVAL, 0, "the region is NULL");
    if (part->region->dma != dma)
        return fault_set(fault, -EINVAL, 0, "the region belongs to another context");
    if (!part->block_bytes)
        return fault_set(fault, -EINVAL, 0, "block_bytes is 0");
    if (part->block_stride < part->block_bytes)
        return fault_set(fault, -EINVAL, 0,
                         "blocks of %" PRIu64 " bytes overlap at a stride of %" PRIu64,
                         part->block_bytes, part->block_stride);
    return 0;
}

static void layout_add(anydma_layout_t *layout, const anydma_layers_t *part)
{
    uint64_t stride = part->layer_stride;

    if (!stride)
        stride = part->block_stride / part->layer_count >= part->block_bytes
                     ? part->block_bytes
                     : offset_after(0, layout->block_count, part->block_stride);
    for (uint32_t i = 0; i < part->layer_count; i++) {
        region_hold(&part->region->region);
        layout->layers[layout->layer_count++] =
            (struct layer){part->region, offset_after(part->offset, i, stride), part->block_bytes,
                           part->block_stride};
    }
}

/* Files may yet grow, so how far they reach is for each copy to find out. */
static int layer_measure(const anydma_layout_t *layout, uint32_t number, struct extent *extents,
                         size_t *count, struct fault *fault)
{
    const struct layer *layer = &layout->layers[number];
    struct region *region = &layer->region->region, *face = NULL;
    uint64_t end = offset_after(offset_after(layer->offset, layout->block_count - 1, layer->stride),
                                1, layer->bytes);
    int code = 0;

    if (region->ops && region->ops->face && region->ops->face(region, &face, fault))
        return fault->code;
    region = face ? face : region;
    if (end == UINT64_MAX)
        code = fault_set(fault, -ERANGE, 0, "layer %u runs past the end of any region", number);
    else if (end > region->size && !region_is_file(region))
        code = fault_set(fault, -ERANGE, 0,
                         "layer %u ends at byte %" PRIu64 " of %s, which has %" PRIu64, number, end,
                         region->label, region->size);
    else
        *count =
            extents_add(extents, *count, region, layer->offset, end - layer->offset, number, true);
    if (face)
        region_release(face);
    return code;
}

/* `later` starts within `first`. If any of its blocks meets one of those, its block 0 does. */
static int layers_check_apart(const anydma_layout_t *layout, const struct extent *first,
                              const struct extent *later, struct fault *fault)
{
    const struct layer *a = &layout->layers[first->owner], *b = &layout->layers[later->owner];
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): part_check() refuses a stride of 0 */
    uint64_t phase = (later->start - first->start) % a->stride;

    if (phase < a->bytes || (a->stride == b->stride && b->bytes > a->stride - phase))
        return fault_set(fault, -EINVAL, 0, "layers %zu and %zu overlap", first->owner,
                         later->owner);
    if (a->stride != b->stride)
        return fault_set(fault, -EINVAL, 0,
                         "layers %zu and %zu interleave, but have different block strides",
                         first->owner, later->owner);
    return 0;
}

static int layout_check(const anydma_layout_t *layout, struct fault *fault)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.portability.UnixAPI): there is at least one layer */
    struct extent *extents = malloc(sizeof *extents * EXTENTS_OF_RANGE * layout->layer_count);
    int code = extents ? 0 : fault_no_memory(fault);
    size_t count = 0;

    for (uint32_t i = 0; !code && i < layout->layer_count; i++)
        code = layer_measure(layout, i, extents, &count, fault);
    if (!code)
        extents_sort(extents, count);
    for (size_t i = 0; !code && i < count; i++) {
        for (size_t j = i + 1; !code && j < count && extents[j].start < extents[i].end &&
                               extents_share_space(&extents[i], &extents[j]);
             j++)
            code = layers_check_apart(layout, &extents[i], &extents[j], fault);
    }
    free(extents);
    return code;
}

static int parts_count_layers(const anydma_t *dma, const anydma_layers_t *parts, size_t part_count,
                              uint64_t *layer_count, struct fault *fault)
{
    anydma_layers_t part;

    for (size_t i = 0; i < part_count && *layer_count <= ANYDMA_MAX_LAYERS; i++) {
        if (part_read(&part, parts, i, fault))
            return fault->code;
        if (part_check(dma, &part, fault))
            return fault_prefix(fault, "in part %zu", i);
        *layer_count += part.layer_count;
    }
    if (!*layer_count || *layer_count > ANYDMA_MAX_LAYERS)
        return fault_set(fault, -EINVAL, 0, "it needs from 1 to %d layers", ANYDMA_MAX_LAYERS);
    return 0;
}

static int layout_make(anydma_t *dma, const anydma_layers_t *parts, size_t part_count,
                       uint64_t block_count, anydma_layout_t **out, struct fault *fault)
{
    uint64_t layer_count = 0;
    anydma_layers_t part;

    if (!block_count || block_count > ANYDMA_MAX_BLOCKS)
        return fault_set(fault, -EINVAL, 0, "it needs from 1 to %llu blocks, not %" PRIu64,
                         ANYDMA_MAX_BLOCKS, block_count);
    if (context_check(dma, fault) ||
        parts_count_layers(dma, parts, part_count, &layer_count, fault))
        return fault->code;

    anydma_layout_t *layout = malloc(sizeof *layout + layer_count * sizeof layout->layers[0]);

    if (!layout)
        return fault_no_memory(fault);
    *layout = (anydma_layout_t){dma, block_count, 0};
    for (size_t i = 0; i < part_count && !part_read(&part, parts, i, fault); i++)
        layout_add(layout, &part);

    int code = layout_check(layout, fault);

    if (code)
        anydma_layout_release(layout);
    else
        *out = layout;
    return code;
}

int anydma_layout_create(anydma_t *dma, const anydma_layers_t *parts, size_t part_count,
                         uint64_t block_count, anydma_layout_t **out)
{
    struct fault fault;

    REQUIRE(out);
    *out = NULL;
    REQUIRE(parts);
    if (!layout_make(dma, parts, part_count, block_count, out, &fault))
        return 0;
    fault_prefix(&fault, "cannot make a layout");
    return error_publish(&fault);
}

void anydma_layout_release(anydma_layout_t *layout)
{
    for (uint32_t i = 0; layout && i < layout->layer_count; i++)
        anydma_region_release(layout->layers[i].region);
    free(layout);
}
