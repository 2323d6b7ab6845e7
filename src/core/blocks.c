/* Posting a copy of blocks: two layouts and two index arrays become a table of strands. */
#include "core/layout.h"

#include "core/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* What a break costs on each kind of side, beside one in host memory. */
#define REQUEST_WEIGHT 16.0
#define DEVICE_WEIGHT 4.0

struct block_copy {
    struct request_maker maker;
    struct side dst, src;
    size_t count;
};

/* A layer on both sides. Those that agree in `shape` form a strand. */
struct crossing {
    struct shape {
        uint64_t dst, src; /* in op->uses */
        uint64_t cell, dst_stride, src_stride;
    } shape;
    uint64_t order;
    struct plane plane;
};

static int side_read(struct side *side, const anydma_blocks_t *given, struct fault *fault)
{
    anydma_blocks_t *blocks = &side->given;

    if (SIZED_READ(blocks, given, fault) ||
        reserved_check(blocks->reserved, "anydma_blocks_t", fault))
        return fault->code;
    if (!blocks->layout)
        return fault_set(fault, -EINVAL, 0, "the %s has no layout", side->role);
    if (blocks->index_type > ANYDMA_INDEX_UINT32)
        return fault_set(fault, -EINVAL, 0, "the %s's index type, %u, is unknown", side->role,
                         blocks->index_type);

    uint32_t layers = blocks->layout->layer_count;

    if (!range_fits(blocks->first_layer, max_u64(blocks->layer_count, 1), layers))
        return fault_set(fault, -ERANGE, 0, "the %s has layers 0 to %u, and not layer %" PRIu64,
                         side->role, layers - 1,
                         blocks->first_layer + max_u64(blocks->layer_count, 1) - 1);
    if (!blocks->layer_count)
        blocks->layer_count = layers - blocks->first_layer;
    side->layers = &blocks->layout->layers[blocks->first_layer];
    return 0;
}

static int sides_match(const struct side *dst, const struct side *src, struct fault *fault)
{
    if (dst->given.layout->dma != src->given.layout->dma)
        return fault_set(fault, -EINVAL, 0, "the layouts belong to different contexts");
    if (dst->given.layer_count != src->given.layer_count)
        return fault_set(fault, -EINVAL, 0, "the source has %u layers, and the destination %u",
                         src->given.layer_count, dst->given.layer_count);
    for (uint32_t i = 0; i < dst->given.layer_count; i++) {
        if (dst->layers[i].bytes != src->layers[i].bytes)
            return fault_set(fault, -EINVAL, 0,
                             "a block has %" PRIu64 " bytes in the source's layer %u, and %" PRIu64
                             " in the destination's layer %u",
                             src->layers[i].bytes, src->given.first_layer + i, dst->layers[i].bytes,
                             dst->given.first_layer + i);
    }
    return 0;
}

static double use_weight(const struct use *use)
{
    const struct region *region = use->region;

    if (region->file ||
        ((region->traits.flags & TRAIT_FAR) && region->remote->traits.refusals[WAY_CMA]))
        return REQUEST_WEIGHT;
    return region->traits.flags & ANYDMA_TRAIT_HOST_MEMORY ? 1 : DEVICE_WEIGHT;
}

static int crossing_order(const void *left, const void *right)
{
    const struct crossing *a = left, *b = right;

    if (a->shape.dst != b->shape.dst)
        return a->shape.dst < b->shape.dst ? -1 : 1;

    int order = memcmp(&a->shape, &b->shape, sizeof a->shape);

    return order ? order : (a->order > b->order) - (a->order < b->order);
}

/* Makes an op with a segment of no bytes for each layer, which has it find and hold the regions. */
static int layers_build(const struct block_copy *copy, const anydma_copy_opts_t *opts,
                        struct op **op, struct fault *fault)
{
    uint32_t layers = copy->count ? copy->dst.given.layer_count : 0;
    anydma_segment_t *segments = calloc(layers + 1, sizeof *segments);
    size_t refused;

    if (!segments)
        return fault_no_memory(fault);
    for (uint32_t i = 0; i < layers; i++)
        segments[i] = (anydma_segment_t){.dst = copy->dst.layers[i].region,
                                         .src = copy->src.layers[i].region};

    int code =
        request_build(copy->dst.given.layout->dma, segments, layers, opts, op, &refused, fault);

    free(segments);
    return code;
}

static struct crossing crossing_of(const struct block_copy *copy, const struct op *op, size_t layer)
{
    const struct layer *dst = &copy->dst.layers[layer], *src = &copy->src.layers[layer];
    const struct segment *segment = &op->segments[layer];
    bool by_source = use_weight(&op->uses[segment->src]) > use_weight(&op->uses[segment->dst]);

    return (struct crossing){{segment->dst, segment->src, dst->bytes, dst->stride, src->stride},
                             by_source ? src->offset : dst->offset,
                             {dst->offset, src->offset}};
}

static void range_add_layer(struct range *range, const struct side *side, uint64_t offset,
                            uint64_t stride, uint64_t cell, size_t count)
{
    range->start = min_u64(range->start, offset + side->lowest * stride);
    range->end = max_u64(range->end, offset + side->highest * stride + cell);
    range->bytes += cell * count;
}

static void strand_add_layer(const struct block_copy *copy, struct op *op,
                             const struct crossing *crossing)
{
    struct segment *segment = &op->segments[op->segment_count - 1];
    const struct shape *shape = &crossing->shape;

    op->table->strands[op->segment_count - 1].plane_count++;
    op->table->block_bytes += shape->cell;
    segment->left = segment->length += shape->cell * copy->count;
    range_add_layer(&op->uses[shape->dst].written, &copy->dst, crossing->plane.dst_offset,
                    shape->dst_stride, shape->cell, copy->count);
    range_add_layer(&op->uses[shape->src].read, &copy->src, crossing->plane.src_offset,
                    shape->src_stride, shape->cell, copy->count);
}

/* Replaces the layers' segments with the strands'. */
static int strands_make(const struct block_copy *copy, struct op *op, struct fault *fault)
{
    size_t layers = op->segment_count;
    struct crossing *crossings = malloc(layers * sizeof *crossings);
    struct block_table *table = op->table;
    bool overflows = false;

    if (!crossings)
        return fault_no_memory(fault);
    for (size_t i = 0; i < layers; i++)
        crossings[i] = crossing_of(copy, op, i);
    qsort(crossings, layers, sizeof *crossings, crossing_order);
    op->segment_count = 0;
    for (size_t i = 0; i < layers; i++) {
        const struct shape *shape = &crossings[i].shape;

        if (!i || memcmp(shape, &crossings[i - 1].shape, sizeof *shape) != 0) {
            table->strands[op->segment_count] = (struct strand){
                shape->cell, shape->dst_stride, shape->src_stride, .planes = &table->planes[i]};
            op->segments[op->segment_count++] =
                (struct segment){.dst = (uint32_t)shape->dst, .src = (uint32_t)shape->src};
        }
        table->planes[i] = crossings[i].plane;
        strand_add_layer(copy, op, &crossings[i]);
        /* The destinations differ and fit their layer, so only the sum can overflow. */
        overflows |=
            __builtin_add_overflow(op->total_bytes, shape->cell * copy->count, &op->total_bytes);
    }
    free(crossings);
    return overflows ? fault_set(fault, -ERANGE, 0, "they add up to more than 2^64 bytes") : 0;
}

/* Blocks go in the order of their destinations, unless the source has more to gain from its own. */
static void strands_arrange(const struct op *op)
{
    struct block_table *table = op->table;
    struct scatter breaks = block_table_breaks(table);

    if (use_weight(&op->uses[op->segments->src]) == REQUEST_WEIGHT &&
        use_weight(&op->uses[op->segments->dst]) < REQUEST_WEIGHT &&
        breaks.dst_breaks > table->count / 2) {
        keyed_sort(table->pairs, table->scratch, table->count, PAIR_SRC_BITS);
        breaks = block_table_breaks(table);
    }
    for (size_t i = 0; i < op->segment_count; i++)
        strand_arrange(&table->strands[i], table->count, breaks,
                       use_weight(&op->uses[op->segments[i].dst]),
                       use_weight(&op->uses[op->segments[i].src]));
}

static int table_attach(struct block_copy *copy, struct op *op, size_t *refused,
                        struct fault *fault)
{
    op->table = block_table_create(copy->count, op->segment_count);
    if (!op->table)
        return fault_no_memory(fault);
    if (pairs_read(op->table, &copy->dst, &copy->src, refused, fault) ||
        strands_make(copy, op, fault) ||
        pairs_check_overlap(op, &copy->dst, &copy->src, refused, fault))
        return fault_prefix(fault, "cannot copy the blocks");
    strands_arrange(op);
    block_table_start(op->table);
    return request_check_table(op, refused, fault);
}

static int block_copy_make(struct request_maker *maker, const anydma_copy_opts_t *opts,
                           struct op **op, size_t *refused, struct fault *fault)
{
    struct block_copy *copy = CONTAINER_OF(maker, struct block_copy, maker);
    int code = layers_build(copy, opts, op, fault);

    return code || !copy->count ? code : table_attach(copy, *op, refused, fault);
}

int anydma_copy_blocks(const anydma_blocks_t *dst, const anydma_blocks_t *src, size_t count,
                       const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct block_copy copy = {
        {.make = block_copy_make}, {.role = "destination"}, {.role = "source"}, count};
    struct fault fault;

    if (side_read(&copy.dst, dst, &fault) || side_read(&copy.src, src, &fault) ||
        sides_match(&copy.dst, &copy.src, &fault)) {
        fault_prefix(&fault, "cannot copy the blocks");
        copy.maker.refusal = &fault;
    }
    return request_post(copy.maker.refusal ? NULL : copy.dst.given.layout->dma, &copy.maker, count,
                        opts, op);
}
