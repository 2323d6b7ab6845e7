/* Making and unmaking regions through a back end. */
#ifndef DEVICE_DEVICE_REGION_H
#define DEVICE_DEVICE_REGION_H

#include "device/catalog.h"

/* Each fills in a zeroed region whose size is set, and holds its domain if it has one. */
int device_region_alloc(struct region *region, struct device *device, bool exact,
                        const anydma_native_t *native, const struct alloc_request *request,
                        struct fault *fault);

/* `device` may be NULL with a pointer: the runtimes that the process uses are then asked. */
int device_region_wrap(struct region *region, struct catalog *catalog, const char *device,
                       void *pointer, const anydma_native_t *native, struct fault *fault);

/* Calls the back end's release, unless its runtime may have shut down. It is in a calm. */
void device_region_release(struct region *region);

/*
 * Drops the region's registrations, its memory and its domain. Returns NULL; or a back end whose
 * shut gate is in the way, and is then to be called again.
 */
const struct backend *device_region_dismantle(struct region *region);

#endif
