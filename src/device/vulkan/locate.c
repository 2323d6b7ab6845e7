/* Which of our devices the caller's handles, from an instance of their own, refer to. */
#include "device/vulkan/vulkan.h"

#include <string.h>

#define COPYING_QUEUE (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT)

static int handles_check(const anydma_native_t *native, struct fault *fault)
{
    const struct {
        const void *handle;
        const char *what;
    } needed[] = {
        {native->instance, "a VkInstance in native->instance"},
        {native->device, "a VkPhysicalDevice in native->device"},
        {native->context, "a VkDevice in native->context"},
        {native->queue, "a VkQueue in native->queue"},
    };

    for (size_t i = 0; i < COUNT_OF(needed); i++) {
        if (!needed[i].handle)
            return fault_set(fault, -EINVAL, 0, "Vulkan needs %s", needed[i].what);
    }
    if (!native->queue_lock != !native->queue_unlock)
        return fault_set(fault, -EINVAL, 0, "native->queue_lock and queue_unlock go together");
    return 0;
}

static uint64_t devices_of_model(const struct runtime *runtime,
                                 const VkPhysicalDeviceProperties *model)
{
    uint64_t found = 0;

    for (unsigned i = 0; i < runtime->device_count; i++) {
        const struct vulkan_device *facts = runtime->devices[i].state;

        if (facts->vendor_id == model->vendorID && facts->device_id == model->deviceID &&
            facts->driver_version == model->driverVersion)
            found |= (uint64_t)1 << i;
    }
    return found;
}

/* A bit for each of our devices that `physical` could be. */
static uint64_t devices_like(const struct runtime *runtime, const struct vulkan_instance_api *vk,
                             VkPhysicalDevice physical)
{
    VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &id};

    vk->GetPhysicalDeviceProperties(physical, &all.properties);

    uint64_t found = devices_of_model(runtime, &all.properties);

    /* The caller's instance may be Vulkan 1.0, so ask for the UUID only to tell twins apart. */
    if (__builtin_popcountll(found) < 2 || !vk->GetPhysicalDeviceProperties2)
        return found;
    vk->GetPhysicalDeviceProperties2(physical, &all);

    uint64_t same = 0;

    for (unsigned i = 0; i < runtime->device_count; i++) {
        if (!memcmp(runtime->devices[i].uuid, id.deviceUUID, sizeof id.deviceUUID))
            same |= found & (uint64_t)1 << i;
    }
    return same ? same : found;
}

int vulkan_locate(struct runtime *runtime, const void *pointer, struct owner *owner,
                  struct fault *fault)
{
    const struct vulkan_runtime *vulkan = runtime->state;
    const anydma_native_t *native = &owner->native;
    struct vulkan_instance_api vk;

    if (pointer)
        return fault_set(fault, -ENOENT, 0,
                         "Vulkan memory is wrapped by its VkBuffer, with "
                         "anydma_region_wrap_native()");

    int error = handles_check(native, fault);

    if (error)
        return error;
    vulkan_instance_api_load(&vk, vulkan->lookup, native->instance);

    uint64_t found = devices_like(runtime, &vk, native->device);

    if (!found)
        return fault_set(fault, -ENODEV, 0,
                         "native->device is not among the devices with Vulkan 1.1 or later");
    if (!(found >> owner->device & 1))
        owner->device = (unsigned)__builtin_ctzll(found);

    const struct vulkan_device *facts = runtime->devices[owner->device].state;

    if (native->queue_family >= facts->family_count ||
        !(facts->families[native->queue_family].queueFlags & COPYING_QUEUE))
        return fault_set(fault, -EINVAL, 0, "the device has no queue family %u that can copy",
                         native->queue_family);
    return 0;
}
