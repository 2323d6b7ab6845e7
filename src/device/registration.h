/*
 * A registration makes a region addressable by another domain's copy engine: host memory by import,
 * device memory through a dma-buf. A stable region keeps its registrations until it is refreshed or
 * released. A movable region's is made for one step and dropped after it.
 */
#ifndef DEVICE_REGISTRATION_H
#define DEVICE_REGISTRATION_H

#include "base/backend.h"

struct registration {
    struct region view; /* in the importing domain; the region's byte N is at N + `shift` in it */
    uint64_t shift;

    struct region *region; /* NULL if it was made for one step */
    struct registration *next;
    struct list domain_link;
    enum {
        REGISTRATION_CHANGING,
        REGISTRATION_READY,
        REGISTRATION_FAILED
    } state;
    unsigned users;
    struct fault fault;
    struct deferred dropping;
};

/* Whether a domain may import this host memory. */
bool registration_possible(const struct region *host, const struct domain *domain);

/*
 * The import of registrable host memory. With `create` false, only one that is already there.
 * -ENOTSUP if it is not to be had now.
 */
int registration_of_host(struct region *host, struct domain *domain, bool create,
                         struct registration **registration, struct fault *fault);

/* The import of a range of another domain's memory, as a dma-buf. */
int registration_of_dmabuf(struct region *region, uint64_t offset, uint64_t length,
                           struct domain *domain, struct registration **result,
                           struct fault *fault);

/* The step that used it is over. */
void registration_return(struct registration *registration);

/* A dma-buf of a range, for the caller to close. The region's byte N is at N + `*shift` in it. */
int region_export(struct region *region, uint64_t offset, uint64_t length, int *fd, uint64_t *shift,
                  struct fault *fault);

/* Imports the dma-buf of a range as `view`. Both runtimes are in a calm. */
int registration_import_dmabuf(struct region *view, uint64_t *shift, struct region *region,
                               uint64_t offset, uint64_t length, struct fault *fault);

/* Drops all of a region's. Returns NULL, or a back end whose shut gate is in the way. */
const struct backend *registrations_drop_region(struct region *region);

/* Waits until no thread is dropping the region's. */
void registrations_await(struct region *region);

/* Drops all in a domain that nothing uses any more. Its runtime is in a calm. */
void registrations_drop_domain(struct domain *domain);

#endif
