/* A place is what an operand names: a file or a device. */
#ifndef CLI_PLACE_H
#define CLI_PLACE_H

#include <anydma.h>
#include <jansson.h>
#include <stdbool.h>

enum place_kind {
    PLACE_FILE,
    PLACE_DEVICE,
};

struct place {
    enum place_kind kind;
    const char *operand;
    anydma_device_info_t device;
};

int place_parse(anydma_t *dma, const char *operand, struct place *place);

/* The path, or the device's own name: "opencl:0" for "auto". */
const char *place_name(const struct place *place);

int device_find(anydma_t *dma, const char *name, anydma_device_info_t *device);
int device_allocate(anydma_t *dma, const char *name, uint64_t size, anydma_region_t **region);
int file_region(anydma_t *dma, int fd, const char *path, anydma_region_t **region);

/* Sets `traits` to a list of names. */
void put_traits(json_t *object, uint64_t traits);

#endif
