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
    uint32_t outside_family; /* 0 unless it is a dma-buf */
};

/* The ends are where the offsets of `spans` count from, if that is not NULL. */
struct batch_copy {
    struct batch_end dst, src;
    uint64_t length;
    const struct step *spans;
};

/* -ENOTSUP: the queue may be held up by work that waits for us. */
int vulkan_batch_submit(const struct vulkan_domain *domain, const struct vulkan_port *port,
                        struct batch *batch, const struct batch_copy *copy, struct fault *fault);

/* Returns once the batch has stopped running, if it was. */
VkResult vulkan_batch_wait(const struct vulkan_domain *domain, struct batch *batch);

#endif
