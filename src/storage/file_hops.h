/* The hops between a file and memory. */
#ifndef STORAGE_FILE_HOPS_H
#define STORAGE_FILE_HOPS_H

#include "base/hop.h"

extern const struct hop uring_direct_hop, sync_direct_hop, page_cache_hop;

#endif
