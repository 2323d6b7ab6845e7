/* One VkDevice, ours or the caller's, and the VkQueues that we submit to. */
#include "device/vulkan/vulkan.h"

#include <stdlib.h>

#define SHADER_QUEUE (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT)

/* The queues of a device of our own: one to lend to the caller, and others for copies if it has
 * any. */
struct queue_layout {
    uint32_t caller_family, copy_family;
    uint32_t first_copy, copy_count; /* indices within copy_family; 0 is the caller's in theirs */
};

static void port_lock(void *mutex)
{
    pthread_mutex_lock(mutex);
}

static void port_unlock(void *mutex)
{
    pthread_mutex_unlock(mutex);
}

/* A family that does nothing but copy is a DMA engine. 0: not for copies. */
static int family_rank_for_copies(VkQueueFlags flags)
{
    if (flags & SHADER_QUEUE)
        return flags & VK_QUEUE_GRAPHICS_BIT ? 1 : 2;
    return (flags & ~VK_QUEUE_SPARSE_BINDING_BIT & ~VK_QUEUE_PROTECTED_BIT) == VK_QUEUE_TRANSFER_BIT
               ? 3
               : 0;
}

static struct queue_layout queue_layout_choose(const struct vulkan_device *facts)
{
    struct queue_layout layout = {0};
    int best = 0;

    for (uint32_t i = facts->family_count; i--;) {
        if (facts->families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)
            layout.caller_family = i;
    }
    layout.copy_family = layout.caller_family;
    layout.copy_count = 1;
    for (uint32_t i = 0; i < facts->family_count; i++) {
        uint32_t taken = i == layout.caller_family;
        int rank = family_rank_for_copies(facts->families[i].queueFlags);

        if (rank <= best || facts->families[i].queueCount <= taken)
            continue;
        best = rank;
        layout.copy_family = i;
        layout.first_copy = taken;
        layout.copy_count = min_u64(facts->families[i].queueCount - taken, VULKAN_MAX_PORTS);
    }
    return layout;
}

static VkResult device_create(const struct vulkan_runtime *vulkan, struct vulkan_domain *state,
                              const struct queue_layout *layout)
{
    static const float priorities[VULKAN_MAX_PORTS + 1] = {0.5F, 0.5F, 0.5F};
    const struct vulkan_device *facts = state->facts;
    const char *extensions[EXTENSION_COUNT];
    VkDeviceQueueCreateInfo queues[] = {
        {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, layout->copy_family,
         layout->first_copy + layout->copy_count, priorities},
        {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, layout->caller_family, 1, priorities},
    };
    VkPhysicalDeviceTimelineSemaphoreFeatures timeline = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES,
        .timelineSemaphore = VK_TRUE};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount =
                                   layout->copy_family == layout->caller_family ? 1 : 2,
                               .pQueueCreateInfos = queues,
                               .ppEnabledExtensionNames = extensions};

    if (facts->has[EXTENSION_TIMELINE] || facts->api_version >= VK_API_VERSION_1_2)
        info.pNext = &timeline;
    for (size_t e = 0; e < EXTENSION_COUNT; e++) {
        if (facts->has[e])
            extensions[info.enabledExtensionCount++] = vulkan_extension_names[e];
    }
    return vulkan->vk.CreateDevice(facts->physical, &info, NULL, &state->device);
}

static int domain_open_own(struct domain *domain, struct fault *fault)
{
    const struct vulkan_runtime *vulkan = domain->device->runtime->state;
    struct vulkan_domain *state = domain->state;
    struct queue_layout layout = queue_layout_choose(state->facts);
    VkResult result = device_create(vulkan, state, &layout);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkCreateDevice");
    library_watch_exit();
    vulkan_device_api_load(&state->vk, vulkan->vk.GetDeviceProcAddr, state->device);
    state->copy_family = layout.copy_family;
    state->copy_ports = layout.copy_count;
    if (state->facts->has[EXTENSION_FOREIGN_FAMILY])
        state->outside_family = VK_QUEUE_FAMILY_FOREIGN_EXT;
    for (uint32_t i = 0; i < layout.copy_count; i++)
        state->vk.GetDeviceQueue(state->device, layout.copy_family, layout.first_copy + i,
                                 &state->ports[i].queue);

    bool one_queue = layout.copy_family == layout.caller_family && !layout.first_copy;
    struct vulkan_port *lent = &state->ports[one_queue ? 0 : layout.copy_count];

    state->vk.GetDeviceQueue(state->device, layout.caller_family, 0, &lent->queue);
    domain->native.instance = vulkan->instance;
    domain->native.device = state->facts->physical;
    domain->native.context = state->device;
    domain->native.queue = lent->queue;
    domain->native.queue_family = layout.caller_family;
    domain->native.queue_lock = lent->lock;
    domain->native.queue_unlock = lent->unlock;
    domain->native.queue_lock_arg = lent->lock_arg;
    if (state->facts->dmabuf & VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT)
        domain->traits.abilities |= DOMAIN_IMPORTS_DMABUF;
    return 0;
}

/*
 * A device gives out only the functions of extensions that it has enabled. The dma-buf extension
 * has none, so there is no telling whether the caller's device may import one.
 */
static void domain_open_foreign(struct domain *domain)
{
    const struct vulkan_runtime *vulkan = domain->device->runtime->state;
    const anydma_native_t *native = &domain->native;
    struct vulkan_domain *state = domain->state;
    struct vulkan_port *port = &state->ports[0];

    state->device = native->context;
    vulkan_device_api_load(
        &state->vk,
        (PFN_vkGetDeviceProcAddr)vulkan->lookup(native->instance, "vkGetDeviceProcAddr"),
        state->device);
    state->copy_family = native->queue_family;
    state->copy_ports = 1;
    port->queue = native->queue;
    if (native->queue_lock) {
        port->lock = native->queue_lock;
        port->unlock = native->queue_unlock;
        port->lock_arg = native->queue_lock_arg;
    }
}

/* The most that one import can hold. 0: none works, since a kernel can refuse what a driver offers.
 */
static uint64_t host_import_limit(struct vulkan_domain *state)
{
    const struct vulkan_device *facts = state->facts;
    struct vulkan_buffer buffer = {0};
    uint64_t limit = 0;
    struct pages pages;
    struct fault ignored;

    if (!facts->imports_host || !state->vk.GetMemoryHostPointerPropertiesEXT ||
        pages_map(&pages, pages_base_size(), 0, &ignored))
        return 0;
    if (!vulkan_buffer_import_host(state, pages.base, pages.length, &buffer, &ignored))
        limit = min_u64(facts->max_buffer, facts->memory.memoryHeaps[buffer.type.heapIndex].size);
    vulkan_buffer_destroy(state, &buffer);
    pages_unmap(&pages);
    return limit;
}

int vulkan_domain_open(struct domain *domain, struct fault *fault)
{
    struct vulkan_domain *state = calloc(1, sizeof *state);
    int error = 0;

    if (!state)
        return fault_no_memory(fault);
    domain->state = state;
    state->facts = domain->device->state;
    state->outside_family = VK_QUEUE_FAMILY_EXTERNAL;
    state->shares_ram = domain->traits.abilities & DOMAIN_SHARES_RAM;
    for (struct vulkan_port *port = state->ports; port < state->ports + COUNT_OF(state->ports);
         port++)
        *port = (struct vulkan_port){NULL, port_lock, port_unlock, &port->mutex,
                                     PTHREAD_MUTEX_INITIALIZER};
    if (domain->foreign)
        domain_open_foreign(domain);
    else
        error = domain_open_own(domain, fault);
    if (error) {
        free(state);
        domain->state = NULL;
        return error;
    }

    uint64_t import_limit = host_import_limit(state);

    if (import_limit)
        domain->traits.abilities |= DOMAIN_IMPORTS_HOST;
    /* Queues can do without relays only if the staging pool can be imported. */
    if (import_limit >= domain->device->runtime->staging_bytes)
        domain->traits.abilities |= DOMAIN_NEEDS_IMPORT;
    return 0;
}

void vulkan_domain_close(struct domain *domain)
{
    struct vulkan_domain *state = domain->state;

    if (!domain->foreign)
        state->vk.DestroyDevice(state->device, NULL);
    free(state);
}

/* Every region's copies go to the queue that opened the domain, under that queue's lock. */
int vulkan_domain_check(const struct domain *domain, const anydma_native_t *native,
                        struct fault *fault)
{
    const anydma_native_t *first = &domain->native;
    const char *remedy = domain->foreign ? "give all regions of one VkDevice the same"
                                         : "give those from anydma_region_native()";
    bool same_lock = native->queue_lock == first->queue_lock &&
                     native->queue_unlock == first->queue_unlock &&
                     (!native->queue_lock || native->queue_lock_arg == first->queue_lock_arg);

    if (native->queue != first->queue || native->queue_family != first->queue_family)
        return fault_set(fault, -EINVAL, 0,
                         "native->queue and queue_family are not those that anydma has for this "
                         "VkDevice; %s",
                         remedy);
    /* Our own lock may be left out. The caller's may not: it has to outlive this region too. */
    if (!same_lock && (domain->foreign || native->queue_lock))
        return fault_set(fault, -EINVAL, 0,
                         "native->queue_lock, queue_unlock and queue_lock_arg are not those that "
                         "anydma has for this VkDevice; %s",
                         remedy);
    return 0;
}
