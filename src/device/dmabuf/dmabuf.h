/* Any driver's dma-buf as a region. It belongs to no domain. */
#ifndef DEVICE_DMABUF_DMABUF_H
#define DEVICE_DMABUF_DMABUF_H

#include "base/region.h"

bool dmabuf_recognise(int fd);

/* Fills in a zeroed region, size included, as a back end's wrap does. It keeps its own fd. */
int dmabuf_wrap(struct region *region, int fd, struct fault *fault);

#endif
