/* Vulkan's functions, looked up for one instance or device, and its error codes in our terms. */
#ifndef DEVICE_VULKAN_LOADER_H
#define DEVICE_VULKAN_LOADER_H

#include "base/fault.h"

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

/* Vulkan 1.1 has them all. */
#define VULKAN_INSTANCE_FUNCTIONS(X)                                                               \
    X(DestroyInstance)                                                                             \
    X(EnumeratePhysicalDevices)                                                                    \
    X(EnumerateDeviceExtensionProperties)                                                          \
    X(GetPhysicalDeviceProperties)                                                                 \
    X(GetPhysicalDeviceProperties2)                                                                \
    X(GetPhysicalDeviceMemoryProperties)                                                           \
    X(GetPhysicalDeviceQueueFamilyProperties)                                                      \
    X(GetPhysicalDeviceExternalBufferProperties)                                                   \
    X(CreateDevice)                                                                                \
    X(GetDeviceProcAddr)

/* The last five are NULL on a device that has not enabled them. Vulkan 1.0 has the rest. */
#define VULKAN_DEVICE_FUNCTIONS(X)                                                                 \
    X(DestroyDevice)                                                                               \
    X(GetDeviceQueue)                                                                              \
    X(QueueSubmit)                                                                                 \
    X(CreateBuffer)                                                                                \
    X(DestroyBuffer)                                                                               \
    X(GetBufferMemoryRequirements)                                                                 \
    X(AllocateMemory)                                                                              \
    X(FreeMemory)                                                                                  \
    X(BindBufferMemory)                                                                            \
    X(MapMemory)                                                                                   \
    X(CreateCommandPool)                                                                           \
    X(DestroyCommandPool)                                                                          \
    X(AllocateCommandBuffers)                                                                      \
    X(BeginCommandBuffer)                                                                          \
    X(EndCommandBuffer)                                                                            \
    X(CmdPipelineBarrier)                                                                          \
    X(CmdCopyBuffer)                                                                               \
    X(CreateFence)                                                                                 \
    X(DestroyFence)                                                                                \
    X(ResetFences)                                                                                 \
    X(WaitForFences)                                                                               \
    X(GetMemoryHostPointerPropertiesEXT)                                                           \
    X(GetMemoryFdKHR)                                                                              \
    X(GetMemoryFdPropertiesKHR)                                                                    \
    X(GetSemaphoreCounterValue)                                                                    \
    X(SignalSemaphore)

#define X(name) PFN_vk##name name;
struct vulkan_instance_api {
    VULKAN_INSTANCE_FUNCTIONS(X)
};

struct vulkan_device_api {
    VULKAN_DEVICE_FUNCTIONS(X)
};
#undef X

int vulkan_loader_open(PFN_vkGetInstanceProcAddr *lookup, struct fault *fault);

/* Where a function has an enabled extension's KHR name as well, that one is taken. */
void vulkan_instance_api_load(struct vulkan_instance_api *vk, PFN_vkGetInstanceProcAddr lookup,
                              VkInstance instance);
void vulkan_device_api_load(struct vulkan_device_api *vk, PFN_vkGetDeviceProcAddr lookup,
                            VkDevice device);

/* Fills in `fault` for a failed call, and returns its code, which is never 0. */
int vulkan_fault(struct fault *fault, VkResult result, const char *call);

#endif
