/* The calls that read an open model's tables. */
#include "model/state.h"

int anydma_model_info(anydma_model_t *model, anydma_model_info_t *info)
{
    REQUIRE(model);
    REQUIRE(info);
    REFUSE_INHERITED(model->dma);

    anydma_model_info_t now = {.format = model->format == FORMAT_GGUF ? "gguf" : "safetensors",
                               .file_count = model->file_count,
                               .tensor_count = model->table.tensor_count,
                               .metadata_count = model->table.metadata_count};

    for (size_t i = 0; i < now.tensor_count; i++)
        now.bytes += model->table.tensors[i].bytes;
    return SIZED_RETURN(info, &now);
}

static int tensor_describe(const anydma_model_t *model, const struct tensor *tensor,
                           anydma_tensor_t *out)
{
    const anydma_tensor_t described = {.name = tensor->name,
                                       .dtype = tensor->dtype->name,
                                       .shape = tensor->shape,
                                       .rank = tensor->rank,
                                       .block_elements = tensor->dtype->block_elements,
                                       .block_bytes = tensor->dtype->block_bytes,
                                       .bytes = tensor->bytes,
                                       .file = model->files[tensor->file].path,
                                       .file_offset = tensor->offset};

    return SIZED_RETURN(out, &described);
}

static int index_refuse(const char *thing, size_t index, size_t count)
{
    struct fault fault;

    fault_format(&fault, -ENOENT, 0, "there is no %s %zu: the model has %zu", thing, index, count);
    return error_publish(&fault);
}

static int name_refuse(const char *thing, const char *name)
{
    struct fault fault;

    fault_format(&fault, -ENOENT, 0, "the model has no %s '%.200s'", thing, name);
    return model_publish(&fault);
}

int anydma_model_tensor_at(anydma_model_t *model, size_t index, anydma_tensor_t *tensor)
{
    REQUIRE(model);
    REQUIRE(tensor);
    REFUSE_INHERITED(model->dma);
    if (index >= model->table.tensor_count)
        return index_refuse("tensor", index, model->table.tensor_count);
    return tensor_describe(model, &model->table.tensors[index], tensor);
}

int anydma_model_tensor_find(anydma_model_t *model, const char *name, anydma_tensor_t *tensor)
{
    REQUIRE(model);
    REQUIRE(name);
    REQUIRE(tensor);
    REFUSE_INHERITED(model->dma);

    const struct tensor *found = table_find_tensor(&model->table, name);

    return found ? tensor_describe(model, found, tensor) : name_refuse("tensor", name);
}

int anydma_model_metadata_at(anydma_model_t *model, size_t index, anydma_metadata_t *metadata)
{
    REQUIRE(model);
    REQUIRE(metadata);
    REFUSE_INHERITED(model->dma);
    if (index >= model->table.metadata_count)
        return index_refuse("metadata entry", index, model->table.metadata_count);
    return SIZED_RETURN(metadata, &model->table.metadata[index]);
}

int anydma_model_metadata_find(anydma_model_t *model, const char *key, anydma_metadata_t *metadata)
{
    REQUIRE(model);
    REQUIRE(key);
    REQUIRE(metadata);
    REFUSE_INHERITED(model->dma);

    const anydma_metadata_t *found = table_find_metadata(&model->table, key);

    return found ? SIZED_RETURN(metadata, found) : name_refuse("metadata key", key);
}
