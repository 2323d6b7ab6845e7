/* The hops between a file and memory. */
#ifndef STORAGE_FILE_HOPS_H
#define STORAGE_FILE_HOPS_H

#include "base/hop.h"

extern const struct hop uring_direct_hop, sync_direct_hop, page_cache_hop;
extern const struct hop uring_dmabuf_hop, p2p_direct_hop;

/*
 * What all of a disk's p2p hops have in common. Returns the end that is device memory, with the
 * quote filled in; or NULL if the pair is not a file and such memory.
 */
const struct traits *disk_p2p_quote(const struct traits *dst, const struct traits *src,
                                    struct quote *quote);

#endif
