/*
 * Stands between the back end and the loader, and makes lavapipe look like a discrete GPU: several
 * memory types, a small BAR, a DMA queue family and dma-bufs. It aborts on a broken rule about any
 * of those, and turns the calls into ones that lavapipe and the validation layer can take.
 */
#ifndef VULKAN_STANDIN_H
#define VULKAN_STANDIN_H

#include "vulkan/caller.h"

#include <stdatomic.h>

#define STANDIN_PCI_ADDRESS "0001:03:00.2"
#define STANDIN_BAR_SIZE (16 * MB)

enum standin_family {
    FAMILY_VIDEO,
    FAMILY_SHADERS,
    FAMILY_DMA,
    FAMILY_COUNT,
};

enum standin_type {
    TYPE_SPECIAL, /* device-local, but it needs a feature that nobody enables */
    TYPE_BAR,
    TYPE_CARD,
    TYPE_INCOHERENT,
    TYPE_COMBINED,
    TYPE_CACHED,
    TYPE_COUNT,
};

struct standin {
    /* Set before anydma loads the runtime. */
    bool integrated;
    bool no_host_import;      /* it lacks the extension */
    bool refuses_host_import; /* it has the extension, but every import fails */
    bool no_host_buffers;     /* it has the extension, but not for buffers of our usage */
    bool no_drivers;
    int max_allocations;          /* 0: lavapipe's */
    uint64_t max_allocation_size; /* likewise */

    /* Set at any time. */
    atomic_bool lost;
    atomic_int fail_call; /* the call that counts this down to 0 runs out of memory */
    bool (*judge)(void);  /* if set, it says which do instead */

    atomic_int alive;     /* instances and devices; the validation layer counts what is in them */
    atomic_int last_type; /* of 1 MiB or a little more, which the staging pool is not */
    atomic_int allocations, frees;
    atomic_int dmabufs_imported;
    atomic_int submissions[FAMILY_COUNT];
};

extern struct standin standin;

/* Between standin.c and standin_device.c. */
struct replacement {
    const char *name;
    void *function;
};

extern const VkPhysicalDeviceMemoryProperties standin_memory;
void standin_require(bool kept, const char *rule);
bool standin_call_fails(void);
PFN_vkVoidFunction standin_replace(const struct replacement *list, const char *name);
PFN_vkVoidFunction standin_device_function(VkDevice device, const char *name);
/* The structure of that type in a pNext chain, or NULL. */
void *standin_chain_find(const void *head, VkStructureType type);

#endif
