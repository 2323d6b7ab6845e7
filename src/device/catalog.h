/* A context's runtimes and devices: opened on first need, and found by name. */
#ifndef DEVICE_CATALOG_H
#define DEVICE_CATALOG_H

#include "base/finding.h"
#include "device/backends.h"

#include <pthread.h>

struct catalog_entry {
    enum {
        RUNTIME_UNTRIED,
        RUNTIME_OPENING,
        RUNTIME_TRIED
    } state;
    struct runtime *runtime; /* NULL if it failed ... */
    struct fault fault;      /* ... for this reason */
};

struct catalog {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    unsigned references; /* the context's, and one for each domain */
    char *emu;
    uint64_t staging_bytes;
    struct topology *topology;
    struct catalog_entry entries[BACKEND_COUNT];
};

/* NULL: out of memory. `emu` is copied. */
struct catalog *catalog_create(const char *emu, uint64_t staging_bytes);

/* Drops a reference. The last one closes the runtimes. */
void catalog_release(struct catalog *catalog);

/* The runtime of back end `number`, opened if need be; or NULL, and the fault says why. */
struct runtime *catalog_runtime(struct catalog *catalog, size_t number, struct fault *fault);

/* The same, but NULL rather than opening it. */
struct runtime *catalog_open_runtime(struct catalog *catalog, size_t number);

/* Finds a device by any name that a user may give. `*exact` tells "ze:0" from a bare "ze". */
int catalog_find(struct catalog *catalog, const char *name, struct device **device, bool *exact,
                 struct fault *fault);

/* -EINVAL unless `name` has the form of a device name. */
int catalog_check_name(const char *name, struct fault *fault);

/* The device at `index` in the list of all, or NULL. */
struct device *catalog_at(struct catalog *catalog, unsigned index);

/* The device's traits, with its position filled in from the topology. */
struct domain_traits catalog_device_traits(struct device *device);

/* Reports each runtime's state. */
void catalog_survey(struct catalog *catalog, const struct finding_sink *sink);

#endif
