/*
 * Copies. Between buffers, a copy is one batch. A device that cannot import the staging pool has no
 * way to reach a bare pointer, so those bytes pass in pieces through a few mapped relay buffers.
 */
#include "device/vulkan/batch.h"

#include "device/transfer.h"

#include <stdlib.h>
#include <string.h>

#define RELAY_COUNT 4
#define RELAY_SIZE MIB

/* What the piece in one relay is part of. */
struct relay {
    unsigned ticket;
    void *deliver_to; /* NULL for an upload */
    uint64_t length;
};

struct vulkan_queue {
    const struct vulkan_domain *domain;
    const struct vulkan_port *port;
    VkCommandPool pool;
    struct batch batches[QUEUE_DEPTH + RELAY_COUNT]; /* the tickets', then the relays' */
    VkResult results[QUEUE_DEPTH];                   /* of each ticket's pieces so far */
    struct vulkan_buffer relay_memory;
    struct relay relays[RELAY_COUNT];
    unsigned next_relay;
};

static int batches_create(struct vulkan_queue *queue, struct fault *fault)
{
    const struct vulkan_domain *domain = queue->domain;
    VkCommandPoolCreateInfo pool_info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                         domain->copy_family};
    VkFenceCreateInfo fence_info = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkCommandPool pool;
    VkResult result = domain->vk.CreateCommandPool(domain->device, &pool_info, NULL, &pool);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkCreateCommandPool");
    queue->pool = pool;

    VkCommandBuffer commands[COUNT_OF(queue->batches)];
    VkCommandBufferAllocateInfo commands_info = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                                 NULL, pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                                 COUNT_OF(commands)};

    result = domain->vk.AllocateCommandBuffers(domain->device, &commands_info, commands);
    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkAllocateCommandBuffers");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        VkFence fence;

        result = domain->vk.CreateFence(domain->device, &fence_info, NULL, &fence);
        if (result != VK_SUCCESS)
            return vulkan_fault(fault, result, "vkCreateFence");
        queue->batches[i] = (struct batch){commands[i], fence, false};
    }
    return 0;
}

int vulkan_queue_open(struct domain *domain, enum queue_role role, void **out, struct fault *fault)
{
    static const struct placement cached = {.need = VULKAN_MAPPABLE,
                                            .prefer = VK_MEMORY_PROPERTY_HOST_CACHED_BIT};
    struct vulkan_domain *state = domain->state;
    struct vulkan_queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return fault_no_memory(fault);
    queue->domain = state;
    queue->port = &state->ports[role % state->copy_ports];

    int error = batches_create(queue, fault);

    if (!error && !(domain->traits.abilities & DOMAIN_NEEDS_IMPORT))
        error = vulkan_buffer_allocate(state, RELAY_COUNT * RELAY_SIZE, &cached, false,
                                       &queue->relay_memory, fault);
    if (error)
        vulkan_queue_close(domain, queue);
    else
        *out = queue;
    return error;
}

void vulkan_queue_close(struct domain *domain, void *handle)
{
    struct vulkan_domain *state = domain->state;
    struct vulkan_queue *queue = handle;

    for (size_t i = 0; i < COUNT_OF(queue->batches); i++)
        state->vk.DestroyFence(state->device, queue->batches[i].fence, NULL);
    state->vk.DestroyCommandPool(state->device, queue->pool, NULL);
    vulkan_buffer_destroy(state, &queue->relay_memory);
    free(queue);
}

static struct batch_end batch_end_of(const struct transfer_end *end, uint64_t skip)
{
    const struct vulkan_buffer *buffer = end->region->state;

    return (struct batch_end){end->region->buffer, end->region->offset + end->offset + skip,
                              buffer->outside_family};
}

static unsigned char *relay_bytes(const struct vulkan_queue *queue, unsigned index)
{
    return (unsigned char *)queue->relay_memory.host + index * RELAY_SIZE;
}

/* Completes the piece in a relay, which may be an earlier ticket's, and so frees the relay. */
static void relay_settle(struct vulkan_queue *queue, unsigned index)
{
    const struct relay *relay = &queue->relays[index];
    struct batch *batch = &queue->batches[QUEUE_DEPTH + index];

    if (!batch->running)
        return;

    VkResult result = vulkan_batch_wait(queue->domain, batch);

    if (result != VK_SUCCESS)
        queue->results[relay->ticket] = result;
    else if (relay->deliver_to)
        memcpy(relay->deliver_to, relay_bytes(queue, index), relay->length);
}

/* Oldest first. */
static void relays_settle(struct vulkan_queue *queue, unsigned ticket)
{
    for (unsigned i = 0; i < RELAY_COUNT; i++) {
        unsigned index = (queue->next_relay + i) % RELAY_COUNT;

        if (queue->relays[index].ticket == ticket)
            relay_settle(queue, index);
    }
}

static int relay_start(struct vulkan_queue *queue, unsigned ticket, const struct transfer *transfer,
                       uint64_t done, struct fault *fault)
{
    bool upload = transfer->dst.region;
    unsigned index = queue->next_relay;
    struct relay *relay = &queue->relays[index];
    struct batch *batch = &queue->batches[QUEUE_DEPTH + index];
    struct batch_end near = {queue->relay_memory.handle, index * RELAY_SIZE, 0};
    struct batch_end far = batch_end_of(upload ? &transfer->dst : &transfer->src, done);
    uint64_t length = min_u64(transfer->length - done, RELAY_SIZE);

    queue->next_relay = (index + 1) % RELAY_COUNT;
    relay_settle(queue, index);
    *relay = (struct relay){ticket, NULL, length};
    if (upload)
        memcpy(relay_bytes(queue, index), (unsigned char *)transfer->src.host + done, length);
    else
        relay->deliver_to = (unsigned char *)transfer->dst.host + done;

    const struct batch_copy copy = {upload ? far : near, upload ? near : far, length, NULL};

    return vulkan_batch_submit(queue->domain, queue->port, batch, &copy, fault);
}

int vulkan_copy_start(struct domain *domain, void *handle, unsigned ticket,
                      const struct transfer *transfer, struct fault *fault)
{
    struct vulkan_queue *queue = handle;
    struct transfer part;
    int error = 0;

    queue->results[ticket] = VK_SUCCESS;
    if (transfer->dst.region && transfer->src.region) {
        const struct batch_copy copy = {batch_end_of(&transfer->dst, 0),
                                        batch_end_of(&transfer->src, 0), transfer->length,
                                        transfer->spans};

        return vulkan_batch_submit(domain->state, queue->port, &queue->batches[ticket], &copy,
                                   fault);
    }
    if (!queue->relay_memory.host || (!transfer->dst.region && !transfer->src.region))
        return fault_set(fault, -ENOTSUP, 0, "Vulkan copies only host memory that it has imported");
    for (struct walk walk = {0}; !error && transfer_walk(transfer, &walk, &part);) {
        for (uint64_t done = 0; done < part.length && !error; done += RELAY_SIZE)
            error = relay_start(queue, ticket, &part, done, fault);
    }
    if (error)
        relays_settle(queue, ticket);
    return error;
}

int vulkan_copy_finish(struct domain *domain, void *handle, unsigned ticket, struct fault *fault)
{
    struct vulkan_queue *queue = handle;
    VkResult result = vulkan_batch_wait(domain->state, &queue->batches[ticket]);

    relays_settle(queue, ticket);
    if (result == VK_SUCCESS)
        result = queue->results[ticket];
    return result ? vulkan_fault(fault, result, "a Vulkan copy") : 0;
}
