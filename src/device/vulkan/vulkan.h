/* What the files of the Vulkan back end share. */
#ifndef DEVICE_VULKAN_VULKAN_H
#define DEVICE_VULKAN_VULKAN_H

#include "base/arith.h"
#include "base/backend.h"
#include "base/library.h"
#include "base/pages.h"
#include "device/vulkan/loader.h"

#include <pthread.h>

#define VULKAN_MAX_FAMILIES 16
#define VULKAN_MAX_PORTS 2

/* Of every buffer that we make, so that the caller's shaders and draws can use it. */
#define VULKAN_BUFFER_USAGE                                                                        \
    (VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |                         \
     VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |                     \
     VK_BUFFER_USAGE_VERTEX_BUFFER_BIT | VK_BUFFER_USAGE_INDEX_BUFFER_BIT |                        \
     VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT)

/* We never flush or invalidate, so only such memory is used through a mapping. */
#define VULKAN_MAPPABLE (VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)

enum extension {
    EXTENSION_HOST_MEMORY,
    EXTENSION_MEMORY_FD,
    EXTENSION_DMABUF,
    EXTENSION_FOREIGN_FAMILY,
    EXTENSION_TIMELINE,
    EXTENSION_PCI,
    EXTENSION_COUNT,
};

extern const char *const vulkan_extension_names[EXTENSION_COUNT];

/* What our instance says of a physical device. It holds for the caller's instance too. */
struct vulkan_device {
    VkPhysicalDevice physical;
    uint32_t api_version, vendor_id, device_id, driver_version;
    bool has[EXTENSION_COUNT];
    bool imports_host;
    VkExternalMemoryFeatureFlags dmabuf;
    uint64_t max_buffer;
    uint32_t max_allocations;
    VkPhysicalDeviceMemoryProperties memory;
    uint32_t family_count;
    VkQueueFamilyProperties families[VULKAN_MAX_FAMILIES];
};

struct vulkan_runtime {
    PFN_vkGetInstanceProcAddr lookup;
    struct vulkan_instance_api vk;
    VkInstance instance;
    struct vulkan_device devices[RUNTIME_MAX_DEVICES];
};

/* A VkQueue. Several of our queues, and perhaps the caller, take turns to submit to it. */
struct vulkan_port {
    VkQueue queue;
    void (*lock)(void *arg);
    void (*unlock)(void *arg);
    void *lock_arg;
    pthread_mutex_t mutex; /* the lock, unless the caller has one */
};

struct vulkan_domain {
    struct vulkan_device_api vk;
    const struct vulkan_device *facts;
    VkDevice device;
    bool shares_ram;
    uint32_t copy_family;
    uint32_t outside_family; /* stands for the other drivers that share a dma-buf */
    unsigned copy_ports;     /* the first of `ports`; the caller may have the next */
    struct vulkan_port ports[VULKAN_MAX_PORTS + 1];
    atomic_uint allocations;      /* of VkDeviceMemory, by us */
    atomic_uint unmapped_regions; /* that only a VkQueue can reach */
};

/* A VkBuffer with memory of its own. */
struct vulkan_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    VkMemoryType type;
    void *host;
    struct pages pages; /* if they are ours */
    /* Of a dma-buf, imported or exportable: who has it between our copies. Otherwise 0. */
    uint32_t outside_family;
    VkDevice device;  /* set while a region owns it, ... */
    struct list link; /* ... and it is listed: see memory.c */
};

/* How to choose among memory types. Of equally good ones, the driver lists the fastest first. */
struct placement {
    VkMemoryPropertyFlags need, forbid, prefer, avoid;
};

/* runtime.c */
int vulkan_runtime_open(struct runtime *runtime, struct fault *fault);
void vulkan_runtime_close(struct runtime *runtime);

/* locate.c */
int vulkan_locate(struct runtime *runtime, const void *pointer, struct owner *owner,
                  struct fault *fault);

/* domain.c */
int vulkan_domain_open(struct domain *domain, struct fault *fault);
void vulkan_domain_close(struct domain *domain);
int vulkan_domain_check(const struct domain *domain, const anydma_native_t *native,
                        struct fault *fault);

/* buffer.c: these take a zeroed `buffer`, and leave it zeroed on failure. */
int vulkan_buffer_allocate(struct vulkan_domain *domain, uint64_t size,
                           const struct placement *placement, bool exportable,
                           struct vulkan_buffer *buffer, struct fault *fault);
int vulkan_buffer_import_host(struct vulkan_domain *domain, void *pages, uint64_t size,
                              struct vulkan_buffer *buffer, struct fault *fault);
int vulkan_buffer_import_dmabuf(struct vulkan_domain *domain, int fd, uint64_t size,
                                struct vulkan_buffer *buffer, struct fault *fault);
void vulkan_buffer_destroy(struct vulkan_domain *domain, struct vulkan_buffer *buffer);

/* memory.c: region.state is a struct vulkan_buffer, which has no handle if it is wrapped. */
int vulkan_alloc(struct region *region, const struct alloc_request *request, struct fault *fault);
int vulkan_wrap(struct region *region, void *pointer, const anydma_native_t *native,
                struct fault *fault);
int vulkan_import_host(struct region *view, void *pages, struct fault *fault);
int vulkan_import_dmabuf(struct region *view, int fd, struct fault *fault);

/* queue.c */
int vulkan_queue_open(struct domain *domain, enum queue_role role, void **out, struct fault *fault);
void vulkan_queue_close(struct domain *domain, void *handle);
int vulkan_copy_start(struct domain *domain, void *handle, unsigned ticket,
                      const struct transfer *transfer, struct fault *fault);
int vulkan_copy_finish(struct domain *domain, void *handle, unsigned ticket, struct fault *fault);

/* semaphore.c */
int vulkan_watch_open(struct domain *domain, const anydma_event_t *event, void **watch,
                      struct fault *fault);
int vulkan_watch_poll(struct domain *domain, void *watch, struct fault *fault);
void vulkan_watch_close(struct domain *domain, void *watch);
int vulkan_gate_shut(struct domain *domain, anydma_event_t *event, void **out, struct fault *fault);
void vulkan_gate_release(struct domain *domain, void *handle);
/* Whether the caller may have submitted work to `queue` that waits for one of our ops. */
bool vulkan_queue_gated(VkQueue queue);

#endif
