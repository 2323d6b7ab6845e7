/* The caller's structs that begin with their size, and so may be an older or a newer release's. */
#ifndef CORE_SIZED_H
#define CORE_SIZED_H

#include "base/fault.h"

#include <anydma/blocks.h>
#include <anydma/buffer.h>
#include <anydma/model.h>
#include <anydma/peer.h>
#include <anydma/stream.h>

struct sizing {
    const char *type;
    size_t first; /* in the release that brought it, which is what a struct_size of 0 means */
    size_t now;
};

#define SIZING(type, last)                                                                         \
    ((struct sizing){#type, offsetof(type, last) + sizeof((type){0}.last), sizeof(type)})

/* Each with the field that was its last at first. A row never changes when its struct grows. */
/* clang-format off */
#define SIZING_ROW(type, last) type: SIZING(type, last)
#define SIZING_OF(ours) _Generic(*(ours), \
    SIZING_ROW(anydma_config_t, reserved), \
    SIZING_ROW(anydma_stats_t, registered_bytes), \
    SIZING_ROW(anydma_device_info_t, traits), \
    SIZING_ROW(anydma_native_t, queue_lock_arg), \
    SIZING_ROW(anydma_region_opts_t, label), \
    SIZING_ROW(anydma_region_info_t, numa_node), \
    SIZING_ROW(anydma_result_t, message), \
    SIZING_ROW(anydma_copy_opts_t, segment_status), \
    SIZING_ROW(anydma_event_t, value), \
    SIZING_ROW(anydma_layers_t, reserved), \
    SIZING_ROW(anydma_blocks_t, reserved), \
    SIZING_ROW(anydma_buffer_opts_t, memory), \
    SIZING_ROW(anydma_buffer_stats_t, budget_used_bytes), \
    SIZING_ROW(anydma_model_info_t, bytes), \
    SIZING_ROW(anydma_tensor_t, region_offset), \
    SIZING_ROW(anydma_metadata_t, count), \
    SIZING_ROW(anydma_model_alloc_opts_t, memory), \
    SIZING_ROW(anydma_peer_opts_t, handshake_ms), \
    SIZING_ROW(anydma_server_info_t, refused), \
    SIZING_ROW(anydma_export_opts_t, length), \
    SIZING_ROW(anydma_notice_t, data), \
    SIZING_ROW(anydma_peer_info_t, address), \
    SIZING_ROW(anydma_frames_t, region_count), \
    SIZING_ROW(anydma_stream_opts_t, copy), \
    SIZING_ROW(anydma_frame_t, handle_offset), \
    SIZING_ROW(anydma_stream_info_t, flags))
/* clang-format on */

/* Copies a caller's struct, which may be NULL, shorter or longer, into a whole one of ours. */
int sized_read(void *ours, const void *theirs, struct sizing sizing, struct fault *fault);
#define SIZED_READ(ours, theirs, fault) sized_read(ours, theirs, SIZING_OF(ours), fault)

/* Where an element of a caller's array is. The first gives the size of all. */
void *sized_element(const void *array, size_t index, struct sizing sizing);

/* Reads one. An element has at least the fields that the struct had at first. */
int sized_read_at(void *ours, const void *array, size_t index, struct sizing sizing,
                  struct fault *fault);
#define SIZED_READ_AT(ours, array, index, fault)                                                   \
    sized_read_at(ours, array, index, SIZING_OF(ours), fault)

/* Copies as much of ours as the caller's has room for, and zeroes any that is left over. */
int sized_write(void *theirs, const void *ours, struct sizing sizing, struct fault *fault);
#define SIZED_WRITE(theirs, ours, fault) sized_write(theirs, ours, SIZING_OF(ours), fault)

/* The same, and publishes a failure. */
int sized_return(void *theirs, const void *ours, struct sizing sizing);
#define SIZED_RETURN(theirs, ours) sized_return(theirs, ours, SIZING_OF(ours))

/* -E2BIG if a `reserved` field of `type` is set, as a later release's programs may have it. */
int reserved_check(uint32_t reserved, const char *type, struct fault *fault);

#endif
