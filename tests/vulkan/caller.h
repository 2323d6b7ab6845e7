/* An application's side of Vulkan: its own device on lavapipe, buffers, and a compute shader. */
#ifndef VULKAN_CALLER_H
#define VULKAN_CALLER_H

#include "support/support.h"

#include <pthread.h>
#include <vulkan/vulkan.h>

#define assert_vk(call) assert_int_equal(call, VK_SUCCESS)

enum caller_device {
    CALLER_PLAIN,        /* Vulkan 1.0 with no extensions */
    CALLER_TIMELINES,    /* Vulkan 1.2 */
    CALLER_IMPORTS_HOST, /* ... and VK_EXT_external_memory_host */
};

struct caller {
    anydma_native_t native;
    pthread_mutex_t queue_mutex;
    unsigned locks_taken;
};

struct caller_buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    unsigned char *bytes;
};

void caller_open(struct caller *caller, enum caller_device kind);
/* The validation layer stops the test if anything is left in the device. */
void caller_close(struct caller *caller);

/* These take any device: the caller's, or the one that anydma_region_native() gave. */
struct caller_buffer buffer_create(const anydma_native_t *device, uint64_t size);
void buffer_destroy(const anydma_native_t *device, struct caller_buffer buffer);
VkSemaphore timeline_create(const anydma_native_t *device);
uint64_t timeline_value(const anydma_native_t *device, VkSemaphore timeline);
void timeline_signal(const anydma_native_t *device, VkSemaphore timeline, uint64_t value);
void timeline_wait(const anydma_native_t *device, VkSemaphore timeline, uint64_t value);

int try_wrap_buffer(anydma_t *dma, anydma_native_t native, uint64_t size, anydma_region_t **region);
anydma_region_t *wrap_buffer(anydma_t *dma, const anydma_native_t *device,
                             struct caller_buffer buffer, uint64_t offset, uint64_t size,
                             bool mapped);
anydma_native_t handles_of(anydma_region_t *region);
anydma_op_t *op_at(anydma_region_t *region, VkSemaphore timeline, uint64_t value);
int try_signal(anydma_op_t *op, anydma_region_t *region, VkSemaphore timeline, uint64_t value,
               VkQueue waiter);

/* Inverts the first `size` bytes of a buffer. */
struct shader {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkDescriptorPool descriptors;
    VkCommandPool pool;
    VkCommandBuffer commands;
};

struct shader shader_create(const anydma_native_t *device, VkBuffer buffer, uint64_t size);
/* Runs when `before` reaches 1, and then sets `after` to 1. */
void shader_submit(const anydma_native_t *device, const struct shader *shader, VkSemaphore before,
                   VkSemaphore after);
void shader_destroy(const anydma_native_t *device, const struct shader *shader);

#endif
