#include "model/slice.h"

#include <inttypes.h>

uint64_t runs_offset(const struct runs *runs, uint64_t number)
{
    uint64_t offset = runs->first;

    for (unsigned i = 0; i < runs->depth; i++) {
        offset += number % runs->strides[i].count * runs->strides[i].step;
        number /= runs->strides[i].count;
    }
    return offset;
}

static anydma_slice_t pick_range(const struct pick *pick, uint32_t dimension)
{
    anydma_slice_t range = {0, pick->tensor->shape[dimension], 1};

    if (dimension < pick->given.slice_rank)
        range = pick->given.slice[dimension];
    range.step = max_u64(range.step, 1);
    return range;
}

static int pick_check_ranges(const struct pick *pick, bool *empty, struct fault *fault)
{
    const struct tensor *tensor = pick->tensor;

    if (pick->given.slice_rank > tensor->rank)
        return fault_set(fault, -EINVAL, 0,
                         "tensor '%.80s' has %u dimensions, but its slice has %zu", tensor->name,
                         tensor->rank, pick->given.slice_rank);
    if (pick->given.slice_rank && !pick->given.slice)
        return fault_set(fault, -EINVAL, 0, "tensor '%.80s' has a slice_rank, but no slice",
                         tensor->name);
    for (uint32_t i = 0; i < tensor->rank; i++) {
        anydma_slice_t range = pick_range(pick, i);
        uint64_t size = tensor->shape[i];

        *empty |= !range.count;
        if (range.count
                ? range.start >= size || range.count - 1 > (size - 1 - range.start) / range.step
                : range.start > size)
            return fault_set(fault, -ERANGE, 0,
                             "%" PRIu64 " indexes from %" PRIu64 ", %" PRIu64
                             " apart, run past dimension %u of tensor '%.80s', which has %" PRIu64,
                             range.count, range.start, range.step, i, tensor->name, size);
    }
    return 0;
}

static void runs_repeat(struct runs *runs, uint64_t count, uint64_t step)
{
    struct stride *outer = runs->depth ? &runs->strides[runs->depth - 1] : NULL;

    if (!outer && step == runs->length) {
        runs->length *= count;
        return;
    }
    runs->count *= count;
    if (outer && step == outer->count * outer->step)
        outer->count *= count;
    else
        runs->strides[runs->depth++] = (struct stride){count, step};
}

static bool elements_to_bytes(uint64_t *amount, const struct dtype *dtype)
{
    bool whole = *amount % dtype->block_elements == 0;

    *amount = *amount / dtype->block_elements * dtype->block_bytes;
    return whole;
}

/* Works in elements, and nothing overflows, as the ranges lie within a tensor that has a size. */
static int pick_find_runs(struct pick *pick, struct fault *fault)
{
    const struct tensor *tensor = pick->tensor;
    struct runs *runs = &pick->runs;
    uint64_t pitch = 1;

    runs->length = 1;
    for (uint32_t i = tensor->rank; i--; pitch *= tensor->shape[i]) {
        anydma_slice_t range = pick_range(pick, i);

        runs->first += range.start * pitch;
        if (range.count > 1)
            runs_repeat(runs, range.count, range.step * pitch);
    }

    bool whole = elements_to_bytes(&runs->first, tensor->dtype) &&
                 elements_to_bytes(&runs->length, tensor->dtype);

    for (unsigned i = 0; whole && i < runs->depth; i++)
        whole = elements_to_bytes(&runs->strides[i].step, tensor->dtype);
    if (!whole)
        return fault_set(fault, -EINVAL, 0,
                         "the slice of tensor '%.80s' cuts through a block: %s packs %u elements "
                         "together",
                         tensor->name, tensor->dtype->name, tensor->dtype->block_elements);
    return 0;
}

int pick_read(struct pick *pick, const anydma_model_t *model, const anydma_tensor_t *array,
              size_t index, struct fault *fault)
{
    bool empty = false;

    if (SIZED_READ_AT(&pick->given, array, index, fault) ||
        reserved_check(pick->given.reserved, "anydma_tensor_t", fault))
        return fault->code;
    if (!pick->given.name)
        return fault_set(fault, -EINVAL, 0, "tensor %zu of the list has no name", index);
    pick->tensor = table_find_tensor(&model->table, pick->given.name);
    if (!pick->tensor)
        return fault_set(fault, -ENOENT, 0, "the model has no tensor '%.200s'", pick->given.name);
    pick->runs = (struct runs){.count = 1, .strides = pick->strides};
    if (pick_check_ranges(pick, &empty, fault) || (!empty && pick_find_runs(pick, fault)))
        return fault->code;
    pick->runs.first += pick->tensor->offset;
    pick->bytes = pick->runs.count * pick->runs.length;
    return 0;
}

int tensor_check_place(const anydma_tensor_t *given, uint64_t bytes, struct fault *fault)
{
    const struct region *region = given->region ? &given->region->region : NULL;

    if (bytes && !region)
        return fault_set(fault, -EINVAL, 0, "tensor '%.80s' has no region", given->name);
    /* A file's size is for the copy to find. */
    if (bytes && !region->file && !range_fits(given->region_offset, bytes, region->size))
        return fault_set(fault, -ERANGE, 0,
                         "the %" PRIu64 " bytes of tensor '%.80s' do not fit at offset %" PRIu64
                         " of a region of %" PRIu64,
                         bytes, given->name, given->region_offset, region->size);
    return 0;
}
