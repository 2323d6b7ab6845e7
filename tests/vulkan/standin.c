/* The stand-in's instance and physical device. */
#include "vulkan/standin.h"

#include "base/library.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define VISIBLE VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
#define COHERENT VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT
#define VIDEO_DECODE 0x20

struct standin standin;

/* In an order that punishes taking the first that fits. */
const VkPhysicalDeviceMemoryProperties standin_memory = {
    TYPE_COUNT,
    {
        [TYPE_SPECIAL] = {LOCAL | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD, 0},
        [TYPE_BAR] = {LOCAL | VISIBLE | COHERENT, 2},
        [TYPE_CARD] = {LOCAL, 0},
        [TYPE_INCOHERENT] = {VISIBLE | CACHED, 1},
        [TYPE_COMBINED] = {VISIBLE | COHERENT, 1},
        [TYPE_CACHED] = {VISIBLE | COHERENT | CACHED, 1},
    },
    3,
    {{256 * MB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT},
     {GB, 0},
     {STANDIN_BAR_SIZE, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}},
};

static const VkQueueFamilyProperties families[FAMILY_COUNT] = {
    [FAMILY_VIDEO] = {.queueFlags = VIDEO_DECODE | VK_QUEUE_TRANSFER_BIT, .queueCount = 1},
    [FAMILY_SHADERS] = {.queueFlags = VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT,
                        .queueCount = 2},
    [FAMILY_DMA] = {.queueFlags = VK_QUEUE_TRANSFER_BIT, .queueCount = 2},
};

static const VkExtensionProperties extensions[] = {
    {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, 1},
    {VK_EXT_EXTERNAL_MEMORY_DMA_BUF_EXTENSION_NAME, 1},
    {VK_EXT_QUEUE_FAMILY_FOREIGN_EXTENSION_NAME, 1},
    {VK_EXT_PCI_BUS_INFO_EXTENSION_NAME, 1},
    {VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME, 1},
};

void standin_require(bool kept, const char *rule)
{
    if (kept)
        return;
    fprintf(stderr, "Vulkan stand-in: %s\n", rule);
    abort();
}

bool standin_call_fails(void)
{
    return standin.judge ? standin.judge() : atomic_fetch_sub(&standin.fail_call, 1) == 1;
}

void *standin_chain_find(const void *head, VkStructureType type)
{
    VkBaseOutStructure *at = ((const VkBaseOutStructure *)head)->pNext;

    while (at && at->sType != type)
        at = at->pNext;
    return at;
}

PFN_vkVoidFunction standin_replace(const struct replacement *list, const char *name)
{
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return (PFN_vkVoidFunction)list->function;
}

static VkResult create_instance(const VkInstanceCreateInfo *info, const void *allocator,
                                VkInstance *instance)
{
    if (standin.no_drivers)
        return VK_ERROR_INCOMPATIBLE_DRIVER;
    standin.alive++;
    return vkCreateInstance(info, allocator, instance);
}

static void destroy_instance(VkInstance instance, const void *allocator)
{
    standin.alive--;
    vkDestroyInstance(instance, allocator);
}

static uint32_t extension_count(void)
{
    return LENGTH_OF(extensions) - standin.no_host_import;
}

static VkResult list_extensions(VkPhysicalDevice physical, const char *layer, uint32_t *count,
                                VkExtensionProperties *list)
{
    standin_require(physical && !layer && (!list || *count >= extension_count()), "short list");
    *count = extension_count();
    if (list)
        memcpy(list, extensions, *count * sizeof *list);
    return VK_SUCCESS;
}

static void get_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties *properties)
{
    vkGetPhysicalDeviceProperties(physical, properties);
    properties->deviceType = standin.integrated ? VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU
                                                : VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
    if (standin.max_allocations)
        properties->limits.maxMemoryAllocationCount = (uint32_t)standin.max_allocations;
}

static void get_properties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *all)
{
    VkPhysicalDevicePCIBusInfoPropertiesEXT *pci =
        standin_chain_find(all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT);
    VkPhysicalDeviceMaintenance3Properties *limits =
        standin_chain_find(all, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES);

    vkGetPhysicalDeviceProperties2(physical, all);
    if (limits && standin.max_allocation_size)
        limits->maxMemoryAllocationSize = standin.max_allocation_size;
    if (pci)
        *pci = (VkPhysicalDevicePCIBusInfoPropertiesEXT){pci->sType, pci->pNext, 1, 3, 0, 2};
}

static void get_memory(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory)
{
    (void)physical;
    *memory = standin_memory;
}

static void get_families(VkPhysicalDevice physical, uint32_t *count, VkQueueFamilyProperties *list)
{
    standin_require(physical && (!list || *count >= FAMILY_COUNT), "short list");
    *count = FAMILY_COUNT;
    if (list)
        memcpy(list, families, sizeof families);
}

static void get_external(VkPhysicalDevice physical, const VkPhysicalDeviceExternalBufferInfo *info,
                         VkExternalBufferProperties *answer)
{
    (void)physical;
    answer->externalMemoryProperties = (VkExternalMemoryProperties){
        VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT |
            VK_EXTERNAL_MEMORY_FEATURE_DEDICATED_ONLY_BIT,
        info->handleType, info->handleType};
    if (info->handleType == VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT)
        answer->externalMemoryProperties.externalMemoryFeatures =
            standin.no_host_buffers ? 0 : VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT;
}

static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *asked,
                              const void *allocator, VkDevice *device)
{
    const char *host_import = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    VkDeviceQueueCreateInfo queue = asked->pQueueCreateInfos[0];
    VkDeviceCreateInfo info = *asked;

    standin_require(asked->enabledExtensionCount == extension_count(), "wrong extensions");
    for (uint32_t i = 0; i < asked->queueCreateInfoCount; i++) {
        const VkDeviceQueueCreateInfo *wanted = &asked->pQueueCreateInfos[i];

        standin_require(wanted->queueFamilyIndex < FAMILY_COUNT &&
                            wanted->queueCount <= families[wanted->queueFamilyIndex].queueCount &&
                            (!i || wanted->queueFamilyIndex != queue.queueFamilyIndex),
                        "no such queues");
    }
    if (standin_call_fails())
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    queue.queueFamilyIndex = 0;
    queue.queueCount = info.queueCreateInfoCount = info.enabledExtensionCount = 1;
    info.pQueueCreateInfos = &queue;
    info.ppEnabledExtensionNames = &host_import;
    standin.alive++;
    return vkCreateDevice(physical, &info, allocator, device);
}

static PFN_vkVoidFunction instance_function(VkInstance instance, const char *name)
{
    static const struct replacement replacements[] = {
        {"vkCreateInstance", create_instance},
        {"vkDestroyInstance", destroy_instance},
        {"vkEnumerateDeviceExtensionProperties", list_extensions},
        {"vkGetPhysicalDeviceProperties", get_properties},
        {"vkGetPhysicalDeviceProperties2", get_properties2},
        {"vkGetPhysicalDeviceMemoryProperties", get_memory},
        {"vkGetPhysicalDeviceQueueFamilyProperties", get_families},
        {"vkGetPhysicalDeviceExternalBufferProperties", get_external},
        {"vkCreateDevice", create_device},
        {"vkGetDeviceProcAddr", standin_device_function},
        {NULL, NULL},
    };
    PFN_vkVoidFunction ours = standin_replace(replacements, name);

    return ours ? ours : vkGetInstanceProcAddr(instance, name);
}

__typeof__(library_load) __real_library_load, __wrap_library_load;

int __wrap_library_load(const char *const *files, const struct symbol *symbols, size_t count,
                        void *table, struct fault *fault)
{
    int error = __real_library_load(files, symbols, count, table, fault);

    if (!error && strstr(files[0], "vulkan"))
        *(PFN_vkGetInstanceProcAddr *)table = instance_function;
    return error;
}
