#include "model/compose.h"

#include "model/slice.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WIDEST_ALIGNMENT 8
/* Data that starts on a block can be written and read directly, at any alignment in memory. */
#define BLOCK 4096
#define BLOCK_WORTH_PADDING MIB

struct draft {
    struct table table;       /* the caller's tensors, in the caller's order */
    anydma_segment_t *places; /* where each of them is */
    FILE *json;
    bool broken; /* some of the JSON could not be written */
};

static int draft_add_tensor(struct draft *draft, const anydma_tensor_t *given, struct fault *fault)
{
    if (!given->name || !given->dtype || (given->rank && !given->shape))
        return fault_set(fault, -EINVAL, 0, "tensor %zu lacks a name, a dtype or a shape",
                         draft->table.tensor_count);

    const struct dtype *dtype = dtype_of_safetensors(given->dtype);
    struct text name = {given->name, strlen(given->name)};
    struct tensor *tensor;

    if (!dtype)
        return fault_set(fault, -EINVAL, 0, "safetensors has no dtype '%.32s', for tensor '%.80s'",
                         given->dtype, given->name);
    if (!strcmp(given->name, SAFETENSORS_METADATA))
        return fault_set(fault, -EINVAL, 0, "a tensor cannot be called " SAFETENSORS_METADATA);
    if (given->slice_rank)
        return fault_set(fault, -EINVAL, 0,
                         "tensor '%.80s' has a slice; give the shape of what its region holds",
                         given->name);
    if (given->rank > ANYDMA_MAX_RANK)
        return fault_set(fault, -EFBIG, 0, "tensor '%.80s' has %u dimensions; the limit is %d",
                         given->name, given->rank, ANYDMA_MAX_RANK);
    if (table_add_tensor(&draft->table, name, dtype, given->shape, given->rank, &tensor, fault))
        return fault->code;
    draft->places[tensor - draft->table.tensors] = (anydma_segment_t){
        .src = given->region, .src_offset = given->region_offset, .length = tensor->bytes};
    return tensor_check_place(given, tensor->bytes, fault);
}

static int draft_add_metadata(struct draft *draft, const anydma_metadata_t *given,
                              struct fault *fault)
{
    if (!given->key || !given->text)
        return fault_set(fault, -EINVAL, 0, "metadata entry %zu lacks a key or a text",
                         draft->table.metadata_count);

    /* The size of a number that came from GGUF is not the size of its text. */
    bool sized = given->size && (!given->type || !strcmp(given->type, "string"));
    const anydma_metadata_t value = {
        .type = "string", .data = given->text, .size = sized ? given->size : strlen(given->text)};

    if (table_add_metadata(&draft->table, (struct text){given->key, strlen(given->key)}, &value,
                           fault))
        return fault->code;

    int code = text_check_utf8((struct text){value.data, value.size}, fault);

    if (code == -EILSEQ)
        return fault_set(fault, -EINVAL, 0, "the metadata for '%.80s' is not UTF-8", given->key);
    return code;
}

static int draft_collect(struct draft *draft, const anydma_tensor_t *tensors, size_t count,
                         const anydma_metadata_t *metadata, size_t metadata_count,
                         struct fault *fault)
{
    anydma_metadata_t entry;
    anydma_tensor_t tensor;

    for (size_t i = 0; i < count; i++) {
        if (SIZED_READ_AT(&tensor, tensors, i, fault) ||
            reserved_check(tensor.reserved, "anydma_tensor_t", fault) ||
            draft_add_tensor(draft, &tensor, fault))
            return fault->code;
    }
    for (size_t i = 0; i < metadata_count; i++) {
        if (SIZED_READ_AT(&entry, metadata, i, fault) || draft_add_metadata(draft, &entry, fault))
            return fault->code;
    }
    return table_seal(&draft->table, fault);
}

static void draft_write_string(struct draft *draft, const char *before, const char *text,
                               size_t length)
{
    json_t *string = json_stringn_nocheck(text, length);

    fputs(before, draft->json);
    draft->broken |= json_dumpf(string, draft->json, JSON_ENCODE_ANY) != 0;
    json_decref(string);
}

static void draft_write_metadata(struct draft *draft)
{
    const struct table *table = &draft->table;

    for (size_t i = 0; i < table->metadata_count; i++) {
        const anydma_metadata_t *entry = &table->metadata[i];

        draft_write_string(draft, i ? "," : "\"" SAFETENSORS_METADATA "\":{", entry->key,
                           strlen(entry->key));
        draft_write_string(draft, ":", entry->data, entry->size);
    }
    if (table->metadata_count)
        fputc('}', draft->json);
}

static void draft_write_number(struct draft *draft, const char *before, uint64_t number)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRIu64, number);
    fputs(before, draft->json);
    fputs(digits, draft->json);
}

static void draft_write_tensor(struct draft *draft, const struct tensor *tensor, bool first,
                               uint64_t offset)
{
    draft_write_string(draft, first ? "" : ",", tensor->name, strlen(tensor->name));
    draft_write_string(draft, ":{\"dtype\":", tensor->dtype->name, strlen(tensor->dtype->name));
    fputs(",\"shape\":[", draft->json);
    for (uint32_t i = 0; i < tensor->rank; i++)
        draft_write_number(draft, i ? "," : "", tensor->shape[i]);
    draft_write_number(draft, "],\"data_offsets\":[", offset);
    draft_write_number(draft, ",", offset + tensor->bytes);
    fputs("]}", draft->json);
}

/* The format allows no padding, so the widest types go first, which leaves every tensor aligned. */
static int draft_write_tensors(struct draft *draft, struct composition *file, struct fault *fault)
{
    bool first = !draft->table.metadata_count;

    for (unsigned alignment = WIDEST_ALIGNMENT; alignment; alignment /= 2) {
        for (size_t i = 0; i < draft->table.tensor_count; i++) {
            const struct tensor *tensor = &draft->table.tensors[i];

            if (tensor->dtype->alignment != alignment)
                continue;
            if (!range_fits(file->file_size, tensor->bytes, INT64_MAX / 2))
                return fault_set(fault, -EFBIG, 0, "the tensors are more than a file can hold");
            draft_write_tensor(draft, tensor, first, file->file_size);
            draft->places[i].dst_offset = file->file_size;
            if (tensor->bytes)
                file->segments[file->segment_count++] = draft->places[i];
            file->file_size += tensor->bytes;
            first = false;
        }
    }
    return 0;
}

/* Puts the header in front of the tensors. */
static int composition_prefix(struct composition *file, anydma_t *dma, struct text json,
                              struct fault *fault)
{
    uint64_t size = align_up(SAFETENSORS_PREFIX + json.length,
                             file->file_size >= BLOCK_WORTH_PADDING ? BLOCK : WIDEST_ALIGNMENT);
    uint64_t length = size - SAFETENSORS_PREFIX;

    if (length > MODEL_MAX_HEADER)
        return fault_set(fault, -EFBIG, 0, "its header would be over the limit of %d bytes",
                         MODEL_MAX_HEADER);
    if (fault_adopt(fault, anydma_region_alloc(dma, "host", size, NULL, &file->header)))
        return fault->code;

    unsigned char *bytes = file->header->region.cpu;

    for (unsigned i = 0; i < SAFETENSORS_PREFIX; i++)
        *bytes++ = (unsigned char)(length >> 8 * i);
    memset(mempcpy(bytes, json.bytes, json.length), ' ', length - json.length);
    for (size_t i = 0; i < file->segment_count; i++)
        file->segments[i].dst_offset += size;
    file->segments[file->segment_count++] = (anydma_segment_t){.src = file->header, .length = size};
    file->file_size += size;
    return 0;
}

static int draft_write(struct draft *draft, struct composition *file, anydma_t *dma,
                       struct fault *fault)
{
    char *json = NULL;
    size_t length;

    draft->json = open_memstream(&json, &length);
    if (!draft->json)
        return fault_no_memory(fault);
    fputc('{', draft->json);
    draft_write_metadata(draft);

    int code = draft_write_tensors(draft, file, fault);

    fputc('}', draft->json);
    draft->broken |= ferror(draft->json) != 0;
    if (fclose(draft->json) || draft->broken || !json)
        code = fault_no_memory(fault);
    if (!code)
        code = composition_prefix(file, dma, (struct text){json, length}, fault);
    free(json);
    return code;
}

int composition_make(struct composition *file, anydma_t *dma, const anydma_tensor_t *tensors,
                     size_t count, const anydma_metadata_t *metadata, size_t metadata_count,
                     struct fault *fault)
{
    if (count > MODEL_MAX_TENSORS)
        return fault_set(fault, -EFBIG, 0, "%zu tensors are over the limit of %u", count,
                         MODEL_MAX_TENSORS);

    struct draft draft = {.places = calloc(count + 1, sizeof *draft.places)};
    int code;

    file->segments = calloc(count + 1, sizeof *file->segments);
    if (!draft.places || !file->segments)
        code = fault_no_memory(fault);
    else if (!(code = draft_collect(&draft, tensors, count, metadata, metadata_count, fault)))
        code = draft_write(&draft, file, dma, fault);
    /* What would be damage in a file is a mistake in a call. */
    if (code == -EBADMSG)
        code = fault->code = -EINVAL;
    table_free(&draft.table);
    free(draft.places);
    return code;
}

void composition_free(struct composition *file)
{
    anydma_region_release(file->header);
    free(file->segments);
}
