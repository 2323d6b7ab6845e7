/* An offer is one --export of serve: NAME=PLACE[,SIZE][,rw], and the region that it becomes. */
#ifndef CLI_OFFER_H
#define CLI_OFFER_H

#include "command.h"
#include "file.h"
#include "place.h"

struct offer {
    char *name; /* the place's operand shares its allocation */
    struct place place;
    struct size_option size; /* once it is open, `bytes` is the size in any case */
    uint32_t flags;          /* ANYDMA_EXPORT_* */
    anydma_region_t *region;
    struct file claim; /* with a path: a block device, which stays open to keep others off it */
    bool created;      /* its file did not exist */
};

/* Changes nothing outside. `offer` starts zeroed; call offer_close() on failure too. */
int offer_parse(struct offer *offer, anydma_t *dma, const char *text);

/* Opens or creates the file, or allocates the memory and zeroes it. */
int offer_open(struct offer *offer, anydma_t *dma);

/* Unless it was `served`, a file that was created for it is removed. */
void offer_close(struct offer *offer, bool served);

#endif
