/* Any driver's dma-buf as a region. It belongs to no domain. */
#ifndef DEVICE_DMABUF_DMABUF_H
#define DEVICE_DMABUF_DMABUF_H

#include "base/region.h"

#define DMABUF_NAME_SIZE 64

bool dmabuf_recognise(int fd);

/* The kernel's name for the driver that made it. False if the kernel does not say. */
bool dmabuf_exporter(int fd, char name[DMABUF_NAME_SIZE]);

/* Whether that is known to be cached system RAM. Others may map a BAR or write-combined pages. */
bool dmabuf_exporter_gives_ram(const char *name);

/* Fills in a zeroed region, size included, as a back end's wrap does. It keeps its own fd. */
int dmabuf_wrap(struct region *region, int fd, struct fault *fault);

#endif
