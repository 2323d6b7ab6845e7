/* One buffer-to-buffer copy on a VkQueue: its command buffer, barriers and fence. */
#ifndef DEVICE_VULKAN_BATCH_H
#define DEVICE_VULKAN_BATCH_H

#include "device/vulkan/vulkan.h"

struct batch {
    VkCommandBuffer commands;
    VkFence fence;
    bool running;
};

struct batch_end {
    VkBuffer buffer;
    uint64_t offset;
    bool dmabuf;
};

/* -ENOTSUP: the queue may be held up by work that waits for us. */
int vulkan_batch_submit(const struct vulkan_domain *domain, const struct port *port,
                        struct batch *batch, struct batch_end dst, struct batch_end src,
                        uint64_t length, struct fault *fault);

/* Returns once the batch has stopped running, if it was. */
VkResult vulkan_batch_wait(const struct vulkan_domain *domain, struct batch *batch);

#endif
