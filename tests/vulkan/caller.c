#include "vulkan/caller.h"

static void caller_lock(void *arg)
{
    struct caller *caller = arg;

    pthread_mutex_lock(&caller->queue_mutex);
    caller->locks_taken++;
}

static void caller_unlock(void *arg)
{
    pthread_mutex_unlock(&((struct caller *)arg)->queue_mutex);
}

void caller_open(struct caller *caller, enum caller_device kind)
{
    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = kind == CALLER_PLAIN ? VK_API_VERSION_1_0
                                                                        : VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    VkPhysicalDeviceTimelineSemaphoreFeatures timelines = {
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, NULL, VK_TRUE};
    VkDeviceQueueCreateInfo queue_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                          .queueCount = 1,
                                          .pQueuePriorities = &(float){1}};
    const char *extension = VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME;
    VkDeviceCreateInfo device_info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                      .pNext = kind == CALLER_PLAIN ? NULL : &timelines,
                                      .queueCreateInfoCount = 1,
                                      .pQueueCreateInfos = &queue_info,
                                      .enabledExtensionCount = kind == CALLER_IMPORTS_HOST,
                                      .ppEnabledExtensionNames = &extension};
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue;
    uint32_t count;

    assert_vk(vkCreateInstance(&instance_info, NULL, &instance));
    assert_vk(vkEnumeratePhysicalDevices(instance, &count, NULL));
    assert_int_equal(count, 1);
    assert_vk(vkEnumeratePhysicalDevices(instance, &count, &physical));
    assert_vk(vkCreateDevice(physical, &device_info, NULL, &device));
    vkGetDeviceQueue(device, 0, 0, &queue);
    *caller = (struct caller){.native = {.instance = instance,
                                         .device = physical,
                                         .context = device,
                                         .queue = queue,
                                         .queue_lock = caller_lock,
                                         .queue_unlock = caller_unlock,
                                         .queue_lock_arg = caller},
                              .queue_mutex = PTHREAD_MUTEX_INITIALIZER};
}

void caller_close(struct caller *caller)
{
    vkDestroyDevice(caller->native.context, NULL);
    vkDestroyInstance(caller->native.instance, NULL);
}

/* Lavapipe's one memory type has every property. */
struct caller_buffer buffer_create(const anydma_native_t *device, uint64_t size)
{
    VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                               .size = size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    struct caller_buffer buffer;
    VkMemoryRequirements needs;
    void *bytes;

    assert_vk(vkCreateBuffer(device->context, &info, NULL, &buffer.handle));
    vkGetBufferMemoryRequirements(device->context, buffer.handle, &needs);

    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, 0};

    assert_vk(vkAllocateMemory(device->context, &allocation, NULL, &buffer.memory));
    assert_vk(vkBindBufferMemory(device->context, buffer.handle, buffer.memory, 0));
    assert_vk(vkMapMemory(device->context, buffer.memory, 0, VK_WHOLE_SIZE, 0, &bytes));
    buffer.bytes = bytes;
    return buffer;
}

void buffer_destroy(const anydma_native_t *device, struct caller_buffer buffer)
{
    vkDestroyBuffer(device->context, buffer.handle, NULL);
    vkFreeMemory(device->context, buffer.memory, NULL);
}

VkSemaphore timeline_create(const anydma_native_t *device)
{
    VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, NULL,
                                      VK_SEMAPHORE_TYPE_TIMELINE, 0};
    VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0};
    VkSemaphore timeline;

    assert_vk(vkCreateSemaphore(device->context, &info, NULL, &timeline));
    return timeline;
}

uint64_t timeline_value(const anydma_native_t *device, VkSemaphore timeline)
{
    uint64_t value;

    assert_vk(vkGetSemaphoreCounterValue(device->context, timeline, &value));
    return value;
}

void timeline_signal(const anydma_native_t *device, VkSemaphore timeline, uint64_t value)
{
    VkSemaphoreSignalInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, timeline, value};

    assert_vk(vkSignalSemaphore(device->context, &info));
}

void timeline_wait(const anydma_native_t *device, VkSemaphore timeline, uint64_t value)
{
    VkSemaphoreWaitInfo info = {
        VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, NULL, 0, 1, &timeline, &value};

    assert_vk(vkWaitSemaphores(device->context, &info, 60000000000));
}

int try_wrap_buffer(anydma_t *dma, anydma_native_t native, uint64_t size, anydma_region_t **region)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = "vulkan", .native = &native};

    return anydma_region_wrap_native(dma, size, &opts, region);
}

anydma_region_t *wrap_buffer(anydma_t *dma, const anydma_native_t *device,
                             struct caller_buffer buffer, uint64_t offset, uint64_t size,
                             bool mapped)
{
    anydma_native_t native = *device;
    anydma_region_t *region = NULL;

    native.buffer = buffer.handle;
    native.offset = offset;
    native.mapped = mapped ? buffer.bytes : NULL;
    native.memory_properties =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    assert_ok(try_wrap_buffer(dma, native, size, &region));
    return region;
}

anydma_native_t handles_of(anydma_region_t *region)
{
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);

    assert_ok(anydma_region_native(region, &native));
    return native;
}

anydma_op_t *op_at(anydma_region_t *region, VkSemaphore timeline, uint64_t value)
{
    anydma_event_t event = {.struct_size = sizeof event, .event = timeline, .value = value};
    anydma_op_t *op = NULL;

    assert_ok(anydma_op_from_event(region, &event, &op));
    return op;
}

int try_signal(anydma_op_t *op, anydma_region_t *region, VkSemaphore timeline, uint64_t value,
               VkQueue waiter)
{
    anydma_event_t event = {sizeof event, timeline, waiter, value};

    return anydma_op_signal(op, region, &event);
}
