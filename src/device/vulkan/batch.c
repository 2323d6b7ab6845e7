#include "device/vulkan/batch.h"

#include "device/transfer.h"

#define RANGES_IN_COMMAND 64
#define COPY_ACCESS (VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define ANY_ACCESS (VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT)

/* Takes a dma-buf from the drivers that share it, or gives it back. */
static VkBufferMemoryBarrier hand_over(const struct vulkan_domain *domain, struct batch_end end,
                                       bool acquire)
{
    /* A buffer that all our families share has no one owner to name. */
    uint32_t ours = domain->facts->family_count > 1 ? VK_QUEUE_FAMILY_IGNORED : domain->copy_family;

    return (VkBufferMemoryBarrier){.sType = VK_STRUCTURE_TYPE_BUFFER_MEMORY_BARRIER,
                                   .srcAccessMask = acquire ? 0 : VK_ACCESS_TRANSFER_WRITE_BIT,
                                   .dstAccessMask = acquire ? COPY_ACCESS : 0,
                                   .srcQueueFamilyIndex = acquire ? end.outside_family : ours,
                                   .dstQueueFamilyIndex = acquire ? ours : end.outside_family,
                                   .buffer = end.buffer,
                                   .size = VK_WHOLE_SIZE};
}

/*
 * Before the copy: after all earlier work in the queue. After it: before all later work, and
 * visible to the host, which a fence alone does not see to.
 */
static void barrier_record(const struct vulkan_domain *domain, VkCommandBuffer commands,
                           struct batch_end dst, struct batch_end src, bool before)
{
    VkMemoryBarrier memory = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = before ? VK_ACCESS_MEMORY_WRITE_BIT : VK_ACCESS_TRANSFER_WRITE_BIT,
        .dstAccessMask = before ? COPY_ACCESS : ANY_ACCESS | VK_ACCESS_HOST_READ_BIT};
    VkBufferMemoryBarrier shared[2];
    uint32_t count = 0;

    if (dst.outside_family)
        shared[count++] = hand_over(domain, dst, before);
    if (src.outside_family && src.buffer != dst.buffer)
        shared[count++] = hand_over(domain, src, before);
    domain->vk.CmdPipelineBarrier(
        commands, before ? VK_PIPELINE_STAGE_ALL_COMMANDS_BIT : VK_PIPELINE_STAGE_TRANSFER_BIT,
        before ? VK_PIPELINE_STAGE_TRANSFER_BIT
               : VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT,
        0, 1, &memory, count, shared, 0, NULL);
}

static void ranges_record(const struct vulkan_domain *domain, VkCommandBuffer commands,
                          const struct batch_copy *copy)
{
    VkBufferCopy ranges[RANGES_IN_COMMAND] = {{copy->src.offset, copy->dst.offset, copy->length}};
    uint32_t count = !copy->spans;

    for (struct walk walk = {0}; copy->spans && step_walk(copy->spans, &walk);) {
        if (count == RANGES_IN_COMMAND) {
            domain->vk.CmdCopyBuffer(commands, copy->src.buffer, copy->dst.buffer, count, ranges);
            count = 0;
        }
        ranges[count++] = (VkBufferCopy){copy->src.offset + walk.span.src_offset,
                                         copy->dst.offset + walk.span.dst_offset, walk.span.length};
    }
    domain->vk.CmdCopyBuffer(commands, copy->src.buffer, copy->dst.buffer, count, ranges);
}

static VkResult batch_record(const struct vulkan_domain *domain, struct batch *batch,
                             const struct batch_copy *copy)
{
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    VkResult result = domain->vk.ResetFences(domain->device, 1, &batch->fence);

    if (result == VK_SUCCESS)
        result = domain->vk.BeginCommandBuffer(batch->commands, &begin);
    if (result != VK_SUCCESS)
        return result;
    barrier_record(domain, batch->commands, copy->dst, copy->src, true);
    ranges_record(domain, batch->commands, copy);
    barrier_record(domain, batch->commands, copy->dst, copy->src, false);
    return domain->vk.EndCommandBuffer(batch->commands);
}

int vulkan_batch_submit(const struct vulkan_domain *domain, const struct vulkan_port *port,
                        struct batch *batch, const struct batch_copy *copy, struct fault *fault)
{
    VkSubmitInfo submit = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .commandBufferCount = 1,
                           .pCommandBuffers = &batch->commands};
    VkResult result = batch_record(domain, batch, copy);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "recording a Vulkan copy");

    /* The caller submits its wait later than the gate shuts, and under this lock. So we either
     * see the gate, or are ahead of the wait. */
    port->lock(port->lock_arg);

    bool gated = vulkan_queue_gated(port->queue);

    if (!gated)
        result = domain->vk.QueueSubmit(port->queue, 1, &submit, batch->fence);
    port->unlock(port->lock_arg);
    if (gated)
        return fault_set(fault, -ENOTSUP, 0,
                         "the VkQueue for copies is waiting for anydma_op_signal(); give anydma a "
                         "queue of its own");
    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkQueueSubmit");
    batch->running = true;
    return 0;
}

VkResult vulkan_batch_wait(const struct vulkan_domain *domain, struct batch *batch)
{
    static const struct timespec pause = {.tv_nsec = NS_PER_MS};

    while (batch->running) {
        VkResult result =
            domain->vk.WaitForFences(domain->device, 1, &batch->fence, VK_TRUE, UINT64_MAX);

        /* These say that the wait failed, not the copy, which may still be using its memory. */
        if (result != VK_TIMEOUT && result != VK_ERROR_OUT_OF_HOST_MEMORY &&
            result != VK_ERROR_OUT_OF_DEVICE_MEMORY) {
            batch->running = false;
            return result;
        }
        nanosleep(&pause, NULL);
    }
    return VK_SUCCESS;
}
