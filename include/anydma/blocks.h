/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Many small blocks in one op, as a KV cache moves them: by index between two layouts, or to and
 * from files that are named by path. docs/blocks.md has the layouts of vLLM and SGLang.
 *
 * The copies take `opts` and `op` as anydma_copy_list() does, and have its errors. Their arrays
 * and strings may be reused as soon as they return.
 */
#ifndef ANYDMA_BLOCKS_H
#define ANYDMA_BLOCKS_H

#include <anydma.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Block tables -------------------------------------------------------------------------- */

#define ANYDMA_MAX_LAYERS 4096
#define ANYDMA_MAX_BLOCKS (1ULL << 32)

/* Where numbered blocks lie. A block has one run of bytes in each of the layout's layers. */
typedef struct anydma_layout anydma_layout_t;

/*
 * Evenly spaced layers in one region: memory, a file or a peer's. Keys and values that lie apart
 * count as two layers. In layer L of these, block B is the `block_bytes` from
 *
 *     offset + L * layer_stride + B * block_stride
 */
typedef struct anydma_layers {
    size_t struct_size; /* the same throughout an array */
    anydma_region_t *region;
    uint64_t offset;
    uint64_t block_bytes;
    uint64_t block_stride; /* [block_bytes] */
    /* [block_bytes, if block_stride has room for all the layers; else all the blocks' strides] */
    uint64_t layer_stride;
    uint32_t layer_count; /* [1] */
    uint32_t reserved;
} anydma_layers_t;

/*
 * Describes `block_count` blocks, whose layers are those of `parts` in order. The layout holds the
 * regions. A file need not be as long as the layout says: it grows as blocks are written.
 * -ERANGE: a block lies outside its memory. -EINVAL: two blocks overlap; layers that interleave
 * have different block strides; a count or size is 0 or over its limit.
 */
int anydma_layout_create(anydma_t *dma, const anydma_layers_t *parts, size_t part_count,
                         uint64_t block_count, anydma_layout_t **out);

/* Gives up a layout's handle. Ops in flight do not need it. NULL is ignored. */
void anydma_layout_release(anydma_layout_t *layout);

typedef enum anydma_index_type {
    ANYDMA_INDEX_INT64,
    ANYDMA_INDEX_INT32,
    ANYDMA_INDEX_UINT64,
    ANYDMA_INDEX_UINT32,
} anydma_index_type_t;

/* One side of a copy of blocks. */
typedef struct anydma_blocks {
    size_t struct_size;
    anydma_layout_t *layout;
    const void *indices; /* an array in host memory [0, 1, 2 ...] */
    uint32_t index_type; /* anydma_index_type_t */
    uint32_t first_layer;
    uint32_t layer_count; /* [all from first_layer] */
    uint32_t reserved;
} anydma_blocks_t;

/*
 * Copies block src->indices[i] to block dst->indices[i], for each i below `count`, in no particular
 * order. Both sides must have as many layers, with the same block_bytes. A source may be named
 * twice. For anydma_op_segments() and opts->segment_status, each i is a segment.
 *
 * Refused before anything moves:
 *   -ERANGE  an index is negative or past the layout's blocks; a layer is past its layers; a
 *            source block lies past the end of its file (but see anydma_copy() on opts->after)
 *   -EINVAL  a destination is named twice, or overlaps a source; the layers do not match
 */
int anydma_copy_blocks(const anydma_blocks_t *dst, const anydma_blocks_t *src, size_t count,
                       const anydma_copy_opts_t *opts, anydma_op_t **op);

/* ---- Files by path ------------------------------------------------------------------------- */

typedef struct anydma_file_segment {
    const char *path; /* a relative one starts from the current folder, as it is at the call */
    uint64_t file_offset;
    anydma_region_t *region;
    uint64_t region_offset;
    uint64_t length;
} anydma_file_segment_t;

typedef enum anydma_file_access {
    ANYDMA_FILES_READ,
    /* Writes in place. Missing files and folders are made, as the umask allows. */
    ANYDMA_FILES_WRITE,
    /* The same into a new file, which takes the name only once all its segments have arrived. */
    ANYDMA_FILES_REPLACE,
} anydma_file_access_t;

/*
 * Copies between regions and any number of files, as one op. `access` is an anydma_file_access_t.
 * The files are opened in the background, within anydma_config_t.max_open_files, and once for all
 * the segments that spell a path alike. With ANYDMA_FILES_REPLACE, another spelling of the same
 * name is -EINVAL. ANYDMA_COPY_DURABLE covers new names as well.
 *
 * What is wrong with the regions' ranges, overlap included, is refused before anything moves. What
 * is wrong with a file (-ENOENT, -EACCES, -ERANGE if it is too short ...) is the status of its
 * segments, and stops the list unless it has ANYDMA_COPY_KEEP_GOING.
 */
int anydma_copy_files(anydma_t *dma, const anydma_file_segment_t *segments, size_t count,
                      uint32_t access, const anydma_copy_opts_t *opts, anydma_op_t **op);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
