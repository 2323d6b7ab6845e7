/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Loads the tensors of safetensors and GGUF models into any regions, and saves safetensors from any
 * regions. docs/models.md has the layouts, the routes and the limits.
 *
 * To load a whole model: describe each tensor with anydma_model_tensor_at(), and give that array to
 * anydma_model_alloc() and then to anydma_model_load().
 *
 * The calls that take an `op` run in the background with it and block without, as anydma_copy()
 * does. All of anydma_copy_opts_t applies to them but segment_status. Their arrays and strings may
 * be reused as soon as they return. In an array, every element has the same struct_size.
 */
#ifndef ANYDMA_MODEL_H
#define ANYDMA_MODEL_H

#include <anydma.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define ANYDMA_MAX_RANK 32

typedef struct anydma_model anydma_model_t; /* the open files of a model, and their tables */

/* ---- Opening and listing ------------------------------------------------------------------- */

/*
 * Opens a safetensors file, an index of shards, a GGUF file (any one of a split model), or a folder
 * that holds one model. It checks every header against its file, and takes no device memory.
 * -ENOENT: no such file, shard or model; -EBADMSG: not a model, damaged or cut short; -ENOTSUP: a
 * version or a type that we do not know; -EFBIG: over a limit; -EINVAL: several models in a folder.
 */
int anydma_model_open(anydma_t *dma, const char *path, anydma_model_t **out);

/* Gives up a model's handle and all that it lent. Loads and regions go on. NULL is ignored. */
void anydma_model_release(anydma_model_t *model);

typedef struct anydma_model_info {
    size_t struct_size;
    const char *format; /* a static string: "safetensors" or "gguf" */
    size_t file_count;  /* that hold tensors: an index is not counted */
    size_t tensor_count;
    size_t metadata_count;
    uint64_t bytes; /* of all the tensors */
} anydma_model_info_t;

/* Gives a model's format, and counts what it holds. */
int anydma_model_info(anydma_model_t *model, anydma_model_info_t *info);

/* Along one dimension: `count` indexes from `start`, `step` apart. A step of 0 is 1. */
typedef struct anydma_slice {
    uint64_t start;
    uint64_t count;
    uint64_t step;
} anydma_slice_t;

/* A tensor, or a slice of one, and where it is in memory. There it is always dense, row by row. */
typedef struct anydma_tensor {
    size_t struct_size;

    /* What the model says. The pointers are borrowed from it. */
    const char *name;      /* UTF-8 */
    const char *dtype;     /* as its format spells it: "BF16", "F8_E4M3", "Q4_K" */
    const uint64_t *shape; /* in elements, outermost first, so the reverse of ggml's `ne` */
    uint32_t rank;
    uint32_t block_elements; /* this many elements, 1 unless quantised or under a byte, ... */
    uint32_t block_bytes;    /* ... take this many bytes */
    uint32_t reserved;
    uint64_t bytes;
    const char *file; /* the path of the file that holds it */
    uint64_t file_offset;

    /* What the caller says. Describing a tensor clears these. */
    const anydma_slice_t *slice; /* for the first `slice_rank` dimensions; the rest are whole */
    size_t slice_rank;
    const char *device; /* for anydma_model_alloc(): this tensor's own, to make a device map */
    anydma_region_t *region;
    uint64_t region_offset; /* of its first byte */
} anydma_tensor_t;

/* Describes the tensor at `index`, in the order of the files' bytes. -ENOENT past the end. */
int anydma_model_tensor_at(anydma_model_t *model, size_t index, anydma_tensor_t *tensor);

/* The same by name. -ENOENT. */
int anydma_model_tensor_find(anydma_model_t *model, const char *name, anydma_tensor_t *tensor);

/* The pointers are borrowed from the model. In safetensors every value is a string. */
typedef struct anydma_metadata {
    size_t struct_size;
    const char *key; /* UTF-8 */
    /* "string", "bool", "u8" to "u64", "i8" to "i64", "f32" or "f64"; for an array, with "[]". */
    const char *type;
    const char *text; /* a string, or a number or a bool spelled out; NULL for an array */
    /*
     * A string's bytes, which may hold NULs. Otherwise the `count` values as GGUF has them: little
     * endian and unaligned, with a 64-bit length before each string. "array[]" has arrays in turn.
     */
    const void *data;
    uint64_t size;
    uint64_t count;
} anydma_metadata_t;

/* The metadata at `index`. Of a key that several files have, the first counts. -ENOENT. */
int anydma_model_metadata_at(anydma_model_t *model, size_t index, anydma_metadata_t *metadata);

/* The same by key. -ENOENT. */
int anydma_model_metadata_find(anydma_model_t *model, const char *key, anydma_metadata_t *metadata);

/* ---- Loading ------------------------------------------------------------------------------- */

typedef struct anydma_model_alloc_opts {
    size_t struct_size;
    const char *device; /* for the tensors that name none ["host"] */
    /*
     * Each tensor's offset is a multiple of this power of two, up to 4096, and of what its type
     * needs. 1 lets the most go direct. [1 on "host"; elsewhere 256, which GPU kernels expect]
     */
    uint64_t alignment;
    /* Neighbours share a region up to about this size; 1 gives each its own [256 MiB]. */
    uint64_t region_bytes;
    const anydma_region_opts_t *memory; /* for anydma_region_alloc() */
} anydma_model_alloc_opts_t;

/*
 * Allocates memory for those of `tensors` whose `region` is NULL, laid out to load fast. It reads
 * `name`, `slice` and `device`, and sets `region`, `region_offset` and `bytes`, which is the
 * slice's size.
 *
 * Each gets a reference of its own, also where they share a region: call anydma_region_release()
 * once for each. They outlive the model and the context. On failure nothing is changed.
 * -ENOENT, -ERANGE and -EINVAL as for anydma_model_load(); the errors of anydma_region_alloc().
 */
int anydma_model_alloc(anydma_model_t *model, anydma_tensor_t *tensors, size_t count,
                       const anydma_model_alloc_opts_t *opts);

/*
 * Loads `tensors` as one op. It reads `name`, `slice`, `region` and `region_offset`. The regions
 * may be any of the model's context, a peer's too. They load fastest at an address that equals
 * `file_offset` modulo 4096; where only that keeps a load from being direct, the result says so.
 *
 * Refused before anything moves, besides what anydma_copy_list() refuses:
 *   -ENOENT   no such tensor
 *   -ERANGE   a slice lies outside its tensor, or a tensor does not fit in its region
 *   -EINVAL   a slice has too many dimensions, or cuts through a block
 *   -ENOTSUP  direct-only or a forced route, for a slice whose short rows have to be gathered
 */
int anydma_model_load(anydma_model_t *model, const anydma_tensor_t *tensors, size_t count,
                      const anydma_copy_opts_t *opts, anydma_op_t **op);

/* ---- Saving -------------------------------------------------------------------------------- */

/*
 * Writes `tensors` to `path` as safetensors. It reads `name`, `dtype`, `shape`, `rank`, `region`
 * and `region_offset`; an empty tensor needs no region. Of `metadata` it reads `key` and `text`,
 * which has `size` bytes if that is set. A forced route and DIRECT_ONLY are for the tensors alone.
 *
 * The file takes the name only once it is whole and on stable storage. After a failure, a cancel or
 * a crash, what was at `path` is still there. A symbolic link is replaced, not followed.
 * -EINVAL: a name twice, text that is not UTF-8, a slice, or a type that safetensors does not have.
 * -ERANGE: a tensor does not fit in its region. -EFBIG: over a limit. The errors of open(2).
 */
int anydma_model_save(anydma_t *dma, const char *path, const anydma_tensor_t *tensors, size_t count,
                      const anydma_metadata_t *metadata, size_t metadata_count,
                      const anydma_copy_opts_t *opts, anydma_op_t **op);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
