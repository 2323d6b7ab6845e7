#include "core/request.h"

#include "base/thread.h"
#include "storage/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define COPY_FLAGS                                                                                 \
    (ANYDMA_COPY_DIRECT_ONLY | ANYDMA_COPY_STAGED | ANYDMA_COPY_DURABLE | ANYDMA_COPY_COMPLETION | \
     ANYDMA_COPY_P2P_WRITE | ANYDMA_COPY_KEEP_GOING)
#define CAUTIONARY_TRAITS (ANYDMA_TRAIT_UNCACHED | ANYDMA_TRAIT_MIGRATING | TRAIT_BRACKETED)

/* Finds a region's use in constant time. The table exists once the op's own two are outgrown. */
struct use_index {
    uint32_t *table; /* a use's number plus 1, or 0; twice as many as `capacity` */
    size_t capacity;
};

int request_read_opts(anydma_copy_opts_t *opts, const anydma_copy_opts_t *given,
                      struct fault *fault)
{
    int code = SIZED_READ(opts, given, fault);

    if (code)
        return code;
    if (opts->flags & ~COPY_FLAGS)
        return fault_set(fault, -EINVAL, 0, "unknown copy flags 0x%x", opts->flags & ~COPY_FLAGS);
    if ((opts->flags & ANYDMA_COPY_DIRECT_ONLY) && (opts->flags & ANYDMA_COPY_STAGED))
        return fault_set(fault, -EINVAL, 0, "a copy cannot be both direct-only and staged");
    if (opts->priority < ANYDMA_PRIORITY_LOW || opts->priority > ANYDMA_PRIORITY_HIGH)
        return fault_set(fault, -EINVAL, 0, "priority %d is not -1, 0 or 1", opts->priority);
    if (opts->after_count && !opts->after)
        return fault_set(fault, -EINVAL, 0, "after_count is set, but `after` is NULL");
    return 0;
}

static uint32_t *index_find(const struct use_index *index, const struct op *op,
                            const struct region *region)
{
    size_t mask = 2 * index->capacity - 1, at = (uintptr_t)region * 0x9e3779b97f4a7c15 >> 32 & mask;

    while (index->table[at] && op->uses[index->table[at] - 1].region != region)
        at = (at + 1) & mask;
    return &index->table[at];
}

static bool index_grow(struct use_index *index, struct op *op)
{
    size_t capacity = 4 * index->capacity;
    struct use *uses = malloc(capacity * sizeof *uses);
    uint32_t *table = calloc(2 * capacity, sizeof *table);

    if (!uses || !table) {
        free(uses);
        free(table);
        return false;
    }
    memcpy(uses, op->uses, op->use_count * sizeof *uses);
    if (op->uses != op->inline_uses)
        free(op->uses);
    free(index->table);
    op->uses = uses;
    *index = (struct use_index){table, capacity};
    for (uint32_t i = 0; i < op->use_count; i++)
        *index_find(index, op, uses[i].region) = i + 1;
    return true;
}

static bool use_find(struct use_index *index, struct op *op, struct region *region,
                     uint32_t *number)
{
    if (index->table) {
        *number = *index_find(index, op, region);
        if ((*number)--)
            return true;
    }
    for (*number = 0; !index->table && *number < op->use_count; ++*number) {
        if (op->uses[*number].region == region)
            return true;
    }
    if (op->use_count == index->capacity && !index_grow(index, op))
        return false;
    *number = op->use_count++;
    op->uses[*number] =
        (struct use){.region = region, .read.start = UINT64_MAX, .written.start = UINT64_MAX};
    if (index->table)
        *index_find(index, op, region) = *number + 1;
    return true;
}

static void range_add(struct range *range, uint64_t offset, uint64_t length)
{
    if (!length)
        return;
    range->start = min_u64(range->start, offset);
    range->end = max_u64(range->end, offset + length);
    range->bytes += length;
}

static bool segment_joins(const struct segment *before, const struct segment *segment)
{
    return before->length && segment->length && before->dst == segment->dst &&
           before->src == segment->src &&
           before->dst_offset + before->length == segment->dst_offset &&
           before->src_offset + before->length == segment->src_offset;
}

static int op_add_segment(struct op *op, struct use_index *index, const anydma_segment_t *given,
                          struct fault *fault)
{
    struct segment *segment = &op->segments[op->segment_count];

    if (!given->dst || !given->src)
        return fault_set(fault, -EINVAL, 0, "the %s region is NULL",
                         given->dst ? "source" : "destination");
    if (&given->dst->dma->engine != op->engine || &given->src->dma->engine != op->engine)
        return fault_set(fault, -EINVAL, 0, "the regions belong to different contexts");
    if (!range_fits(max_u64(given->dst_offset, given->src_offset), given->length,
                    FILE_MAX_OFFSET) ||
        __builtin_add_overflow(op->total_bytes, given->length, &op->total_bytes))
        return fault_set(fault, -ERANGE, 0,
                         "a copy of %" PRIu64 " bytes from offset %" PRIu64 " to offset %" PRIu64
                         " overflows: it runs past the end of any region",
                         given->length, given->src_offset, given->dst_offset);
    *segment = (struct segment){given->dst_offset, given->src_offset, given->length, given->length,
                                .error = 0};
    if (!use_find(index, op, &given->dst->region, &segment->dst) ||
        !use_find(index, op, &given->src->region, &segment->src))
        return fault_no_memory(fault);
    range_add(&op->uses[segment->dst].written, given->dst_offset, given->length);
    range_add(&op->uses[segment->src].read, given->src_offset, given->length);
    segment->joins = op->segment_count++ && segment_joins(segment - 1, segment);
    return 0;
}

static int op_apply_opts(struct op *op, const anydma_copy_opts_t *opts, struct fault *fault)
{
    op->flags = opts->flags;
    op->priority = opts->priority;
    op->user_data = opts->user_data;
    op->durable_since = op->flags & ANYDMA_COPY_DURABLE ? region_new_serial() : 0;
    op->deadline = opts->timeout_ms ? deadline_after_ms(opts->timeout_ms) : FOREVER;
    if (opts->after_count > OP_INLINE_DEPENDENCIES &&
        !(op->dependencies = calloc(opts->after_count, sizeof *op->dependencies)))
        return fault_no_memory(fault);
    for (size_t i = 0; i < opts->after_count; i++) {
        struct op *on = op_of(opts->after[i]);

        /* A NULL is left out, so that the first round of a loop needs no case of its own. */
        if (!on)
            continue;
        if (on->engine != op->engine)
            return fault_set(fault, -EINVAL, 0, "dependency %zu is an op of another context", i);
        op->dependencies[op->dependency_count++].on = on;
    }
    return opts->route ? route_parse(&op->engine->planner, opts->route, &op->forced, fault) : 0;
}

/* A peer's region may be renewed or taken back, so an op holds on to what it is now. */
static int op_take_faces(struct op *op, struct fault *fault)
{
    for (struct use *use = op->uses; use < op->uses + op->use_count; use++) {
        const struct region_ops *ops = use->region->ops;
        struct region *face;

        if (!ops || !ops->face)
            continue;
        if (ops->face(use->region, &face, fault))
            return fault->code;
        use->region = face;
        use->held = true;
    }
    return 0;
}

int request_build(anydma_t *dma, const anydma_segment_t *segments, size_t count,
                  const anydma_copy_opts_t *opts, struct op **op, size_t *refused,
                  struct fault *fault)
{
    struct use_index index = {NULL, COUNT_OF((*op)->inline_uses)};

    *op = op_create(&dma->engine, count);
    if (!*op)
        return fault_no_memory(fault);

    int code = op_apply_opts(*op, opts, fault);

    for (size_t i = 0; !code && i < count; i++) {
        code = op_add_segment(*op, &index, &segments[i], fault);
        if (code)
            *refused = i;
        if (code && count > 1)
            fault_prefix(fault, "in segment %zu", i);
    }
    free(index.table);
    if (code || (code = op_take_faces(*op, fault))) {
        op_free(*op);
        *op = NULL;
    }
    return code;
}

static struct range use_hull(const struct use *use)
{
    uint64_t start = min_u64(use->read.start, use->written.start);
    uint64_t end = max_u64(use->read.end, use->written.end);

    return end ? (struct range){start, end, end - start} : (struct range){0};
}

static bool op_writes_file(const struct op *op, const struct file *file)
{
    for (const struct use *use = op->uses; use < op->uses + op->use_count; use++) {
        const struct file *other = use->written.bytes ? use->region->file : NULL;

        if (other && other->device == file->device && other->inode == file->inode)
            return true;
    }
    return false;
}

/* Looks at the region once for the whole op. Where that fails, each segment is looked at. */
static int use_inspect(const struct op *op, struct use *use, struct fault *fault)
{
    struct range hull = use_hull(use);

    use->size = use->region->size;
    if (use->region->file && file_size(use->region->file, &use->size, fault))
        return fault->code;
    /*
     * What the op waits for may be writing it. If not, the reads will find it short, unless the op
     * has made it longer itself.
     */
    if (op->dependency_count && !(op->flags & ANYDMA_COPY_KEEP_GOING) && use->region->file &&
        use->read.end > use->size && file_grows(use->region->file) &&
        !op_writes_file(op, use->region->file))
        use->size = use->read.end;
    use->patchy =
        !range_fits(hull.start, hull.bytes, use->region->file ? FILE_MAX_OFFSET : use->size) ||
        region_current_traits(use->region, hull.start, hull.bytes, &use->traits, fault) ||
        (use->written.bytes && (use->traits.flags & ANYDMA_TRAIT_READ_ONLY));
    if (use->patchy)
        region_current_traits(use->region, 0, 0, &use->traits, fault);
    return 0;
}

static int end_check(struct use *use, uint64_t offset, uint64_t length, bool written,
                     struct fault *fault)
{
    const struct file *file = use->region->file;
    const char *role = written ? "destination" : "source";
    struct traits traits = use->traits;

    if (!(written && file && file_grows(file)) && !range_fits(offset, length, use->size))
        return fault_set(fault, -ERANGE, 0,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " run past the end of the %s, which has %" PRIu64,
                         length, offset, role, use->size);
    if (use->patchy && length) {
        if (region_current_traits(use->region, offset, length, &traits, fault))
            return fault_prefix(fault, "in the %s", role);
        /* What lets a route in must hold for every segment; what keeps one out, for any. */
        use->traits.flags = (use->traits.flags & traits.flags) |
                            ((use->traits.flags | traits.flags) & CAUTIONARY_TRAITS);
    }
    if (written && (traits.flags & ANYDMA_TRAIT_READ_ONLY))
        return fault_set(fault, -EBADF, 0, "the destination cannot be written: %s",
                         file && file->unwritable ? file->unwritable : "it is read-only");
    if (!written && (traits.flags & TRAIT_WRITE_ONLY))
        return fault_set(fault, -EBADF, 0, "the source cannot be read: it is write-only");
    return 0;
}

static int uses_inspect(struct op *op, struct fault *fault)
{
    for (uint32_t i = 0; i < op->use_count; i++) {
        if (use_inspect(op, &op->uses[i], fault))
            return fault->code;
    }
    return 0;
}

static int span_check(struct op *op, const struct segment *segment, struct span span,
                      struct fault *fault)
{
    int code = end_check(&op->uses[segment->src], span.src_offset, span.length, false, fault);

    return code ? code
                : end_check(&op->uses[segment->dst], span.dst_offset, span.length, true, fault);
}

/* A file's size is news to the caller, where any other range that does not fit is a mistake. */
static bool segment_fails_alone(const struct op *op, const struct segment *segment)
{
    const struct use *src = &op->uses[segment->src], *dst = &op->uses[segment->dst];

    return (op->flags & ANYDMA_COPY_KEEP_GOING) && region_is_file(src->region) &&
           !range_fits(segment->src_offset, segment->length, src->size) &&
           (dst->region->file || range_fits(segment->dst_offset, segment->length, dst->size));
}

static void segment_leave_out(struct op *op, struct segment *segment, const struct fault *fault)
{
    segment->error = fault->code;
    segment->length = 0;
    segment->joins = false;
    if (segment + 1 < op->segments + op->segment_count)
        segment[1].joins = false;
    op_fail_part(op, fault);
}

/* Room is made in a file for all that is to be written, which must not count what was left out. */
static void uses_recount(struct op *op)
{
    for (uint32_t i = 0; i < op->use_count; i++)
        op->uses[i].written = (struct range){.start = UINT64_MAX};
    for (const struct segment *at = op->segments; at < op->segments + op->segment_count; at++)
        range_add(&op->uses[at->dst].written, at->dst_offset, at->length);
}

int request_check(struct op *op, size_t *refused, struct fault *fault)
{
    if (uses_inspect(op, fault))
        return fault->code;
    for (size_t i = 0; i < op->segment_count; i++) {
        struct segment *segment = &op->segments[i];

        if (!span_check(op, segment,
                        (struct span){segment->dst_offset, segment->src_offset, segment->length},
                        fault))
            continue;
        segment_blame(op, segment, fault);
        if (!segment_fails_alone(op, segment)) {
            *refused = i;
            return fault->code;
        }
        segment_leave_out(op, segment, fault);
    }
    if (op->survived.code)
        uses_recount(op);
    return request_check_overlap(op, refused, fault);
}

/* Where this holds, no range in the use's hull needs a look of its own. */
static bool use_is_sound(struct use *use, bool written)
{
    const struct range *range = written ? &use->written : &use->read;
    struct fault ignored;

    return !use->patchy &&
           !end_check(use, range->start, range->end - range->start, written, &ignored);
}

static int strand_check(struct op *op, const struct segment *segment, size_t *refused,
                        struct fault *fault)
{
    const struct strand *strand = &op->table->strands[segment - op->segments];

    if (use_is_sound(&op->uses[segment->src], false) && use_is_sound(&op->uses[segment->dst], true))
        return 0;
    for (const struct keyed *pair = op->table->pairs; pair < op->table->pairs + op->table->count;
         pair++) {
        for (uint32_t plane = 0; plane < strand->plane_count; plane++) {
            if (span_check(op, segment, strand_cell(strand, pair, plane), fault))
                return ledger_blame(op, segment, *refused = pair->value, fault);
        }
    }
    return 0;
}

int request_check_table(struct op *op, size_t *refused, struct fault *fault)
{
    int code = uses_inspect(op, fault);

    for (size_t i = 0; !code && i < op->segment_count; i++)
        code = strand_check(op, &op->segments[i], refused, fault);
    return code;
}
