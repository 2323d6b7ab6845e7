/* Checks what is to be saved, lays out the safetensors file, and writes its header. */
#ifndef MODEL_COMPOSE_H
#define MODEL_COMPOSE_H

#include "model/state.h"

/* Starts out zeroed, and has to be freed even after a failure. */
struct composition {
    anydma_region_t *header;
    anydma_segment_t *segments; /* the tensors and then the header, with no `dst` as yet */
    size_t segment_count;
    uint64_t file_size;
};

int composition_make(struct composition *file, anydma_t *dma, const anydma_tensor_t *tensors,
                     size_t count, const anydma_metadata_t *metadata, size_t metadata_count,
                     struct fault *fault);
void composition_free(struct composition *file);

#endif
