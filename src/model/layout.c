/*
 * Allocates memory for tensors. A disk can write straight into memory only where address and file
 * offset agree modulo its block, and neighbours in a file are one read only if they are neighbours
 * in memory. So a region mirrors a stretch of the file, as far as the tensors' alignment allows.
 */
#include "model/slice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>

#define BLOCK 4096
#define DEVICE_ALIGNMENT 256
#define DEFAULT_REGION_BYTES (256 * MIB)
/* Less than this stays with a neighbour: alone it might be too short for a direct read. */
#define SMALL_SHARE 256
#define PADDING_SHARE 8
#define MIN_SLACK 256

struct placement {
    size_t index; /* in the caller's array */
    const char *device;
    uint32_t file, alignment;
    uint64_t file_offset, bytes;
    uint64_t slack; /* the padding that it is worth to have it agree with its file offset */
    anydma_region_t *region; /* a reference of its own */
    uint64_t offset;
};

struct layout {
    anydma_t *dma;
    anydma_model_alloc_opts_t opts;
    struct placement *placements;
    size_t count;
};

static int placement_compare(const void *first, const void *second)
{
    const struct placement *a = first, *b = second;
    int order = strcasecmp(a->device, b->device);

    if (order)
        return order;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    if (a->file_offset != b->file_offset)
        return a->file_offset < b->file_offset ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

/* The first of a stretch of neighbours decides for all of them, so it gets the slack of all. */
static void placements_weigh(struct placement *tensors, size_t count)
{
    uint64_t stretch = 0;

    for (size_t i = count; i--;) {
        struct placement *tensor = &tensors[i], *before = i ? tensor - 1 : NULL;
        bool follows = before && before->file == tensor->file &&
                       before->file_offset + before->bytes == tensor->file_offset;

        stretch += tensor->bytes;
        tensor->slack = max_u64((follows ? tensor->bytes : stretch) / PADDING_SHARE, MIN_SLACK);
        if (!follows)
            stretch = 0;
    }
}

/* Where a tensor goes in a region that is filled up to `end`, wasting no more than `slack`. */
static uint64_t placement_offset(const struct placement *tensor, uint64_t end, uint64_t slack)
{
    uint64_t padding = (tensor->file_offset - end) % BLOCK;

    if (tensor->bytes && is_aligned(tensor->file_offset, tensor->alignment) && padding <= slack)
        return end + padding;
    return align_up(end, tensor->alignment);
}

/*
 * Lays out as many of the tensors as belong in one region of about `limit` bytes, and returns how
 * many that is. With a limit of 0 the region is one tensor and not a byte more.
 */
static size_t region_plan(struct placement *tensors, size_t count, uint64_t limit, uint64_t *size)
{
    uint64_t small = limit / SMALL_SHARE;
    size_t taken = 0;

    for (*size = 0; taken < count; taken++) {
        struct placement *tensor = &tensors[taken];
        uint64_t slack = taken ? tensor->slack : limit ? BLOCK : 0;
        uint64_t offset = placement_offset(tensor, *size, slack);
        bool fits = offset < limit && tensor->bytes < limit - offset;
        bool clings =
            *size < small || (tensor->bytes < small && *size < tensors->bytes + 2 * limit);

        if (taken && !fits && !clings)
            break;
        tensor->offset = offset;
        *size = offset + tensor->bytes;
    }
    return taken;
}

/* The kernel would promise the memory, and kill the process when the load came to touch it. */
static int host_check_room(const struct placement *tensors, size_t count, struct fault *fault)
{
    uint64_t mebibytes = 0, bytes = 0;
    struct sysinfo system;

    for (size_t i = 0; i < count; i++) {
        bytes += tensors[i].bytes;
        mebibytes += bytes / MIB;
        bytes %= MIB;
    }
    if (sysinfo(&system))
        return 0;

    uint64_t room = ((uint64_t)system.totalram + system.totalswap) * system.mem_unit / MIB;

    if (mebibytes > room)
        return fault_set(fault, -ENOMEM, 0,
                         "the tensors take %" PRIu64 " MiB, but the host has only %" PRIu64
                         " MiB of memory and swap",
                         mebibytes, room);
    return 0;
}

static int layout_prepare_device(const struct layout *layout, struct placement *tensors,
                                 size_t count, struct fault *fault)
{
    anydma_device_info_t device = ANYDMA_INIT(anydma_device_info_t);

    if (fault_adopt(fault, anydma_device_find(layout->dma, tensors->device, &device)))
        return fault->code;

    bool host = device.kind == ANYDMA_DEVICE_HOST;
    uint64_t usual = host ? 1 : DEVICE_ALIGNMENT;
    uint64_t alignment = layout->opts.alignment ? layout->opts.alignment : usual;

    for (size_t i = 0; i < count; i++)
        tensors[i].alignment = (uint32_t)max_u64(tensors[i].alignment, alignment);
    return host ? host_check_room(tensors, count, fault) : 0;
}

/* Runtimes limit the size of one allocation, and not all say to what. So a refusal halves it. */
static int layout_fill_device(const struct layout *layout, struct placement *tensors, size_t count,
                              struct fault *fault)
{
    uint64_t limit = layout->opts.region_bytes, size;

    if (layout_prepare_device(layout, tensors, count, fault))
        return fault->code;
    placements_weigh(tensors, count);
    while (count) {
        size_t taken = region_plan(tensors, count, limit, &size);
        anydma_region_t *region;
        int code = anydma_region_alloc(layout->dma, tensors->device, max_u64(size, 1),
                                       layout->opts.memory, &region);

        if (code == -ENOMEM && limit) {
            limit = taken > 1 ? min_u64(limit, size) / 2 : 0;
            continue;
        }
        if (code)
            return fault_adopt(fault, code);
        for (count -= taken; taken--; tensors++) {
            region_hold(&region->region);
            tensors->region = region;
        }
        anydma_region_release(region);
        limit = max_u64(limit, min_u64(size, layout->opts.region_bytes));
    }
    return 0;
}

static int layout_fill(const struct layout *layout, struct fault *fault)
{
    struct placement *all = layout->placements;

    qsort(all, layout->count, sizeof *all, placement_compare);
    for (size_t first = 0, next = 0; first < layout->count; first = next) {
        while (next < layout->count && !strcasecmp(all[next].device, all[first].device))
            next++;
        if (layout_fill_device(layout, all + first, next - first, fault))
            return fault_prefix(fault, "cannot allocate the tensors on %.32s", all[first].device);
    }
    return 0;
}

static int layout_read_opts(anydma_model_alloc_opts_t *opts, const anydma_model_alloc_opts_t *given,
                            struct fault *fault)
{
    if (SIZED_READ(opts, given, fault))
        return fault->code;
    if (opts->alignment > BLOCK || (opts->alignment & (opts->alignment - 1)))
        return fault_set(fault, -EINVAL, 0,
                         "an alignment of %" PRIu64 " is not a power of two up to %d",
                         opts->alignment, BLOCK);
    if (!opts->device)
        opts->device = "host";
    opts->region_bytes =
        opts->region_bytes ? min_u64(opts->region_bytes, GIB * GIB) : DEFAULT_REGION_BYTES;
    return 0;
}

static int layout_collect(struct layout *layout, const anydma_model_t *model,
                          const anydma_tensor_t *tensors, size_t count, struct fault *fault)
{
    struct pick pick;

    layout->placements = calloc(max_u64(count, 1), sizeof *layout->placements);
    if (!layout->placements)
        return fault_no_memory(fault);
    for (size_t i = 0; i < count; i++) {
        if (pick_read(&pick, model, tensors, i, fault))
            return fault->code;
        if (!pick.given.region)
            layout->placements[layout->count++] = (struct placement){
                .index = i,
                .device = pick.given.device ? pick.given.device : layout->opts.device,
                .file = pick.tensor->file,
                .alignment = pick.tensor->dtype->alignment,
                .file_offset = pick.runs.first,
                .bytes = pick.bytes};
    }
    return 0;
}

static void placement_hand_over(const struct placement *placement, anydma_tensor_t *array)
{
    anydma_tensor_t *tensor = sized_element(array, placement->index, SIZING_OF(array));

    tensor->region = placement->region;
    tensor->region_offset = placement->offset;
    tensor->bytes = placement->bytes;
}

int anydma_model_alloc(anydma_model_t *model, anydma_tensor_t *tensors, size_t count,
                       const anydma_model_alloc_opts_t *opts)
{
    struct fault fault;

    REQUIRE(model);
    REQUIRE(tensors || !count);

    struct layout layout = {.dma = model->dma};
    bool failed =
        context_check(model->dma, &fault) || layout_read_opts(&layout.opts, opts, &fault) ||
        layout_collect(&layout, model, tensors, count, &fault) || layout_fill(&layout, &fault);

    for (size_t i = 0; i < layout.count; i++) {
        if (failed)
            anydma_region_release(layout.placements[i].region);
        else
            placement_hand_over(&layout.placements[i], tensors);
    }
    free(layout.placements);
    return failed ? model_publish(&fault) : 0;
}
