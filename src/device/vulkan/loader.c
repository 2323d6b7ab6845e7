#include "device/vulkan/loader.h"

#include "base/arith.h"
#include "base/library.h"

static const struct native_error errors[] = {
    {VK_ERROR_OUT_OF_HOST_MEMORY, -ENOMEM, "VK_ERROR_OUT_OF_HOST_MEMORY"},
    {VK_ERROR_OUT_OF_DEVICE_MEMORY, -ENOMEM, "VK_ERROR_OUT_OF_DEVICE_MEMORY"},
    {VK_ERROR_TOO_MANY_OBJECTS, -ENOMEM, "VK_ERROR_TOO_MANY_OBJECTS"},
    {VK_ERROR_MEMORY_MAP_FAILED, -ENOMEM, "VK_ERROR_MEMORY_MAP_FAILED"},
    {VK_ERROR_DEVICE_LOST, -ENODEV, "VK_ERROR_DEVICE_LOST"},
    {VK_ERROR_INITIALIZATION_FAILED, -ENODEV, "VK_ERROR_INITIALIZATION_FAILED"},
    {VK_ERROR_INCOMPATIBLE_DRIVER, -ENODEV, "VK_ERROR_INCOMPATIBLE_DRIVER"},
    {VK_ERROR_LAYER_NOT_PRESENT, -ENODEV, "VK_ERROR_LAYER_NOT_PRESENT"},
    {VK_ERROR_EXTENSION_NOT_PRESENT, -ENODEV, "VK_ERROR_EXTENSION_NOT_PRESENT"},
    {VK_ERROR_FEATURE_NOT_PRESENT, -ENODEV, "VK_ERROR_FEATURE_NOT_PRESENT"},
    {VK_ERROR_INVALID_EXTERNAL_HANDLE, -ENOTSUP, "VK_ERROR_INVALID_EXTERNAL_HANDLE"},
    {VK_ERROR_VALIDATION_FAILED_EXT, -EINVAL, "VK_ERROR_VALIDATION_FAILED_EXT"},
    {VK_ERROR_UNKNOWN, -EIO, "VK_ERROR_UNKNOWN"},
};

int vulkan_loader_open(PFN_vkGetInstanceProcAddr *lookup, struct fault *fault)
{
    static const char *const files[] = {"libvulkan.so.1", "libvulkan.so", NULL};
    static const struct symbol symbol = {"vkGetInstanceProcAddr", 0, false};

    return library_load(files, &symbol, 1, lookup, fault);
}

#define LOAD(name)                                                                                 \
    vk->name = (PFN_vk##name)lookup(handle, "vk" #name "KHR");                                     \
    if (!vk->name)                                                                                 \
        vk->name = (PFN_vk##name)lookup(handle, "vk" #name);

void vulkan_instance_api_load(struct vulkan_instance_api *vk, PFN_vkGetInstanceProcAddr lookup,
                              VkInstance instance)
{
    VkInstance handle = instance;

    VULKAN_INSTANCE_FUNCTIONS(LOAD)
}

void vulkan_device_api_load(struct vulkan_device_api *vk, PFN_vkGetDeviceProcAddr lookup,
                            VkDevice device)
{
    VkDevice handle = device;

    VULKAN_DEVICE_FUNCTIONS(LOAD)
}

int vulkan_fault(struct fault *fault, VkResult result, const char *call)
{
    return fault_native(fault, errors, COUNT_OF(errors), result, call);
}
