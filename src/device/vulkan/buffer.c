/* Making a VkBuffer, and allocating or importing the memory behind it. */
#include "device/vulkan/vulkan.h"

#include "base/descriptor.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define HANDLE_HOST VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
#define HANDLE_DMABUF VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT

/* A type with any other property is for a special use, or needs a feature that may be off. */
#define ORDINARY                                                                                   \
    (VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT | VULKAN_MAPPABLE)

/* Shared by all queue families, so that nobody has to hand the buffer from one to another. */
static int buffer_create(const struct vulkan_domain *domain, uint64_t size,
                         VkExternalMemoryHandleTypeFlags handle_types, struct vulkan_buffer *buffer,
                         VkMemoryRequirements *needs, struct fault *fault)
{
    const struct vulkan_device *facts = domain->facts;
    uint32_t families[VULKAN_MAX_FAMILIES];
    VkExternalMemoryBufferCreateInfo external = {
        .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = handle_types};
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .pNext = handle_types ? &external : NULL,
                               .size = max_u64(size, 1),
                               .usage = VULKAN_BUFFER_USAGE,
                               .sharingMode = facts->family_count > 1 ? VK_SHARING_MODE_CONCURRENT
                                                                      : VK_SHARING_MODE_EXCLUSIVE,
                               .queueFamilyIndexCount = facts->family_count,
                               .pQueueFamilyIndices = families};
    VkBuffer handle;

    if (size > facts->max_buffer)
        return fault_set(fault, -ENOMEM, VK_ERROR_OUT_OF_DEVICE_MEMORY,
                         "one buffer on this device holds at most %" PRIu64
                         " bytes (maxMemoryAllocationSize), not %" PRIu64 "; use several regions",
                         facts->max_buffer, size);
    for (uint32_t i = 0; i < facts->family_count; i++)
        families[i] = i;

    VkResult result = domain->vk.CreateBuffer(domain->device, &info, NULL, &handle);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkCreateBuffer");
    buffer->handle = handle;
    buffer->outside_family = handle_types == HANDLE_DMABUF ? domain->outside_family : 0;
    domain->vk.GetBufferMemoryRequirements(domain->device, handle, needs);
    return 0;
}

/* The index of the best type among `allowed`. */
static int memory_type_choose(const VkPhysicalDeviceMemoryProperties *memory, uint32_t allowed,
                              const struct placement *placement, uint64_t size, struct fault *fault)
{
    int chosen = -1, best = INT32_MIN;
    uint64_t largest_heap = 0;

    for (uint32_t i = 0; i < memory->memoryTypeCount; i++) {
        VkMemoryPropertyFlags flags = memory->memoryTypes[i].propertyFlags;
        uint64_t heap = memory->memoryHeaps[memory->memoryTypes[i].heapIndex].size;
        int score = __builtin_popcount(flags & placement->prefer) -
                    __builtin_popcount(flags & placement->avoid);

        if (!(allowed >> i & 1) || (flags & placement->need) != placement->need ||
            flags & (placement->forbid | ~ORDINARY))
            continue;
        largest_heap = max_u64(largest_heap, heap);
        if (size <= heap && score > best) {
            best = score;
            chosen = (int)i;
        }
    }
    if (chosen >= 0)
        return chosen;
    if (!largest_heap)
        return fault_set(fault, -ENOTSUP, 0, "the device has no suitable memory type");
    return fault_set(fault, -ENOMEM, VK_ERROR_OUT_OF_DEVICE_MEMORY,
                     "%" PRIu64 " bytes do not fit the device's %" PRIu64
                     " bytes of this kind of memory",
                     size, largest_heap);
}

/* One allocation too many is undefined: the driver need not refuse it. */
static int memory_allocate(struct vulkan_domain *domain, const VkMemoryAllocateInfo *info,
                           VkDeviceMemory *memory, struct fault *fault)
{
    if (domain->allocations++ >= domain->facts->max_allocations) {
        domain->allocations--;
        return fault_set(fault, -ENOMEM, VK_ERROR_TOO_MANY_OBJECTS,
                         "this device allows %" PRIu32 " allocations (maxMemoryAllocationCount); "
                         "use fewer and larger regions",
                         domain->facts->max_allocations);
    }

    VkResult result = domain->vk.AllocateMemory(domain->device, info, NULL, memory);

    if (result == VK_SUCCESS)
        return 0;
    domain->allocations--;
    return vulkan_fault(fault, result, "vkAllocateMemory");
}

/* `origin` is the chain that says where the memory comes from, if not just from the heap. */
static int buffer_back(struct vulkan_domain *domain, struct vulkan_buffer *buffer,
                       const VkMemoryRequirements *needs, const struct placement *placement,
                       const void *origin, struct fault *fault)
{
    const VkPhysicalDeviceMemoryProperties *types = &domain->facts->memory;
    int type = memory_type_choose(types, needs->memoryTypeBits, placement, needs->size, fault);

    if (type < 0)
        return type;

    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, origin, needs->size,
                                 (uint32_t)type};
    VkDeviceMemory memory;
    int error = memory_allocate(domain, &info, &memory, fault);

    if (error)
        return error;
    buffer->memory = memory;
    buffer->type = types->memoryTypes[type];

    VkResult result = domain->vk.BindBufferMemory(domain->device, buffer->handle, memory, 0);

    return result ? vulkan_fault(fault, result, "vkBindBufferMemory") : 0;
}

int vulkan_buffer_allocate(struct vulkan_domain *domain, uint64_t size,
                           const struct placement *placement, bool exportable,
                           struct vulkan_buffer *buffer, struct fault *fault)
{
    VkMemoryRequirements needs = {0};
    int error = buffer_create(domain, size, exportable ? HANDLE_DMABUF : 0, buffer, &needs, fault);

    if (error)
        return error;

    VkMemoryDedicatedAllocateInfo dedicated = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO, .buffer = buffer->handle};
    VkExportMemoryAllocateInfo export = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, &dedicated,
                                         HANDLE_DMABUF};

    error = buffer_back(domain, buffer, &needs, placement, exportable ? &export : NULL, fault);
    if (!error && (placement->need & VULKAN_MAPPABLE) == VULKAN_MAPPABLE) {
        VkResult result = domain->vk.MapMemory(domain->device, buffer->memory, 0, VK_WHOLE_SIZE, 0,
                                               &buffer->host);

        if (result != VK_SUCCESS)
            error = vulkan_fault(fault, result, "vkMapMemory");
    }
    if (error)
        vulkan_buffer_destroy(domain, buffer);
    return error;
}

/* Narrows the buffer's needs to memory that exists already: `size` bytes of one of `types`. */
static int needs_meet(VkMemoryRequirements *needs, uint64_t size, uint32_t types,
                      struct fault *fault)
{
    if (needs->size > size)
        return fault_set(fault, -ENOTSUP, 0, "the driver needs %" PRIu64 " bytes, not %" PRIu64,
                         (uint64_t)needs->size, size);
    needs->size = size;
    needs->memoryTypeBits &= types;
    return 0;
}

int vulkan_buffer_import_host(struct vulkan_domain *domain, void *pages, uint64_t size,
                              struct vulkan_buffer *buffer, struct fault *fault)
{
    static const struct placement coherent = {.need = VULKAN_MAPPABLE,
                                              .prefer = VK_MEMORY_PROPERTY_HOST_CACHED_BIT};
    VkImportMemoryHostPointerInfoEXT import = {
        VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT, NULL, HANDLE_HOST, pages};
    VkMemoryHostPointerPropertiesEXT offered = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_HOST_POINTER_PROPERTIES_EXT};
    VkMemoryRequirements needs = {0};
    VkResult result =
        domain->vk.GetMemoryHostPointerPropertiesEXT(domain->device, HANDLE_HOST, pages, &offered);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkGetMemoryHostPointerPropertiesEXT");

    int error = buffer_create(domain, size, HANDLE_HOST, buffer, &needs, fault);

    if (!error)
        error = needs_meet(&needs, size, offered.memoryTypeBits, fault);
    if (!error)
        error = buffer_back(domain, buffer, &needs, &coherent, &import, fault);
    if (error)
        vulkan_buffer_destroy(domain, buffer);
    else
        buffer->host = pages;
    return error;
}

static int buffer_back_with_dmabuf(struct vulkan_domain *domain, struct vulkan_buffer *buffer,
                                   const VkMemoryRequirements *needs, int fd, struct fault *fault)
{
    static const struct placement anywhere = {0};
    bool alone = domain->facts->dmabuf & VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT;
    VkMemoryDedicatedAllocateInfo dedicated = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_DEDICATED_ALLOCATE_INFO, .buffer = buffer->handle};
    VkImportMemoryFdInfoKHR import = {VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                      alone ? &dedicated : NULL, HANDLE_DMABUF,
                                      descriptor_copy(fd)};

    if (import.fd < 0)
        return fault_errno(fault, errno, "cannot duplicate the dma-buf");

    int error = buffer_back(domain, buffer, needs, &anywhere, &import, fault);

    /* An import that succeeded has taken the descriptor, even if binding then failed. */
    if (!buffer->memory)
        close(import.fd);
    return error;
}

int vulkan_buffer_import_dmabuf(struct vulkan_domain *domain, int fd, uint64_t size,
                                struct vulkan_buffer *buffer, struct fault *fault)
{
    VkMemoryFdPropertiesKHR offered = {.sType = VK_STRUCTURE_TYPE_MEMORY_FD_PROPERTIES_KHR};
    VkMemoryRequirements needs = {0};
    VkResult result =
        domain->vk.GetMemoryFdPropertiesKHR(domain->device, HANDLE_DMABUF, fd, &offered);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkGetMemoryFdPropertiesKHR");

    int error = buffer_create(domain, size, HANDLE_DMABUF, buffer, &needs, fault);

    if (!error)
        error = needs_meet(&needs, size, offered.memoryTypeBits, fault);
    if (!error)
        error = buffer_back_with_dmabuf(domain, buffer, &needs, fd, fault);
    if (error)
        vulkan_buffer_destroy(domain, buffer);
    return error;
}

void vulkan_buffer_destroy(struct vulkan_domain *domain, struct vulkan_buffer *buffer)
{
    if (buffer->handle) {
        domain->vk.DestroyBuffer(domain->device, buffer->handle, NULL);
        domain->vk.FreeMemory(domain->device, buffer->memory, NULL);
        domain->allocations -= buffer->memory != VK_NULL_HANDLE;
        pages_unmap(&buffer->pages);
    }
    *buffer = (struct vulkan_buffer){0};
}
