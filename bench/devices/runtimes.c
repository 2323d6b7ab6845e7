/* Host to device and back, and OpenCL to Vulkan, beside the runtimes' own calls on the same
 * buffers. */
#include "opencl_rival.h"

#include <stdio.h>
#include <vulkan/vulkan.h>

#define SIZE (64 * MB)
#define REPEATS 51

enum place {
    HOST,
    OPENCL,
    VULKAN
};

static anydma_region_t *regions[3];
static struct opencl_buffer opencl;
static unsigned char *host_bytes, *vulkan_bytes;

/* Vulkan copies only between buffers, so the host's memory is a host-visible one throughout. */
static struct {
    anydma_region_t *staging;
    anydma_native_t host, device;
    VkCommandPool pool;
    VkCommandBuffer commands[2]; /* upload and download, recorded once */
    VkFence fence;
} vulkan;

static anydma_region_t *vulkan_region(anydma_t *dma, uint64_t traits, anydma_native_t *native,
                                      unsigned char **bytes)
{
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_region_t *region;

    must(anydma_region_alloc(dma, "vulkan:0", SIZE, &(anydma_region_opts_t){.traits = traits},
                             &region));
    must(anydma_region_native(region, native));
    must(anydma_region_info(region, &info));
    *bytes = info.host_pointer;
    return region;
}

static void vulkan_open(anydma_t *dma)
{
    vulkan.staging = vulkan_region(dma, ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED,
                                   &vulkan.host, &host_bytes);
    regions[VULKAN] = vulkan_region(dma, ANYDMA_TRAIT_CPU_MAPPED, &vulkan.device, &vulkan_bytes);

    VkDevice device = vulkan.device.context;
    VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                    .queueFamilyIndex = vulkan.device.queue_family};

    must(vkCreateCommandPool(device, &pool, NULL, &vulkan.pool));

    VkCommandBufferAllocateInfo buffers = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = vulkan.pool, .commandBufferCount = 2};

    must(vkAllocateCommandBuffers(device, &buffers, vulkan.commands));
    must(vkCreateFence(device, &(VkFenceCreateInfo){.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO},
                       NULL, &vulkan.fence));
    for (int down = 0; down < 2; down++) {
        const anydma_native_t *src = down ? &vulkan.device : &vulkan.host,
                              *dst = down ? &vulkan.host : &vulkan.device;

        must(vkBeginCommandBuffer(
            vulkan.commands[down],
            &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
        vkCmdCopyBuffer(vulkan.commands[down], src->buffer, dst->buffer, 1,
                        &(VkBufferCopy){src->offset, dst->offset, SIZE});
        must(vkEndCommandBuffer(vulkan.commands[down]));
    }
}

static void vulkan_copy(bool down)
{
    VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                           .pCommandBuffers = &vulkan.commands[down]};

    must(vkQueueSubmit(vulkan.device.queue, 1, &submit, vulkan.fence));
    must(vkWaitForFences(vulkan.device.context, 1, &vulkan.fence, VK_TRUE, UINT64_MAX));
    must(vkResetFences(vulkan.device.context, 1, &vulkan.fence));
}

struct trip {
    const char *name;
    enum place src, dst;
    double target;
    const char *route;
    bool forced;
};

static void by_runtime(void *arg)
{
    const struct trip *trip = arg;

    if (trip->src == OPENCL)
        must(clEnqueueReadBuffer(opencl.queue, opencl.memory, CL_TRUE, 0, SIZE, host_bytes, 0, NULL,
                                 NULL));
    if (trip->dst == OPENCL)
        must(clEnqueueWriteBuffer(opencl.queue, opencl.memory, CL_TRUE, 0, SIZE, host_bytes, 0,
                                  NULL, NULL));
    if (trip->src == VULKAN || trip->dst == VULKAN)
        vulkan_copy(trip->src == VULKAN);
}

static void by_anydma(void *arg)
{
    const struct trip *trip = arg;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    must(anydma_copy(
        regions[trip->dst], 0, regions[trip->src], 0, SIZE,
        &(anydma_copy_opts_t){.route = trip->forced ? trip->route : NULL, .result = &result},
        NULL));
    must_have_taken(&result, trip->route);
}

static void trip_spoil(void *arg)
{
    const struct trip *trip = arg;

    if (trip->dst == OPENCL)
        opencl_buffer_spoil(&opencl);
    else
        stamp_spoil(trip->dst == HOST ? host_bytes : vulkan_bytes, SIZE);
}

static void trip_check(void *arg)
{
    const struct trip *trip = arg;

    if (trip->dst == OPENCL)
        opencl_buffer_check(&opencl);
    else
        stamp_check(trip->dst == HOST ? host_bytes : vulkan_bytes, SIZE, 0);
}

static void bench_trip(struct trip *trip)
{
    char route[128] = "", name[160];
    anydma_plan_t *plan;

    must(anydma_explain(regions[trip->dst], 0, regions[trip->src], 0, SIZE,
                        &(anydma_copy_opts_t){.route = trip->route}, &plan));
    snprintf(route, sizeof route, "%s%s%s", plan->chosen->hops[0], plan->chosen->hops[1] ? "," : "",
             plan->chosen->hops[1] ? plan->chosen->hops[1] : "");
    anydma_plan_release(plan);
    snprintf(name, sizeof name, "anydma, by %s", trip->route = route);

    struct contender rows[] = {
        {trip->src != HOST && trip->dst != HOST ? "download, then upload"
                                                : "the runtime's own call",
         trip, trip_spoil, by_runtime, .after = trip_check},
        {name, trip, trip_spoil, by_anydma, .after = trip_check},
    };

    report_title("64 MiB, %s", trip->name);
    race(rows, LENGTH_OF(rows), repeats_or(REPEATS));
    report_rate(&rows[0], SIZE, NULL);
    report_rate(&rows[1], SIZE, NULL);
    report_at_least("x the rival", rows[0].median / rows[1].median, trip->target);
    trip->route = NULL;
}

int main(void)
{
    /* A CPU device is reached by cpu-copy, so the way to a discrete one is forced too. */
    struct trip trips[] = {
        {"host to opencl:0", HOST, OPENCL, 0.95, NULL, false},
        {"opencl:0 to host", OPENCL, HOST, 0.95, NULL, false},
        {"host to opencl:0, forced", HOST, OPENCL, 0.95, "device-upload", true},
        {"opencl:0 to host, forced", OPENCL, HOST, 0.95, "device-download", true},
        {"host to vulkan:0", HOST, VULKAN, 0.95, NULL, false},
        {"vulkan:0 to host", VULKAN, HOST, 0.95, NULL, false},
        {"opencl:0 to vulkan:0", OPENCL, VULKAN, 1.5, NULL, false},
    };
    anydma_t *dma;

    must(anydma_open(NULL, &dma));
    report_title("%s", device_title(dma, "opencl:0"));
    puts(device_title(dma, "vulkan:0"));
    opencl_buffer_open(&opencl, dma, SIZE);
    regions[OPENCL] = opencl.region;
    vulkan_open(dma);
    stamp_fill(host_bytes, SIZE, 0);
    must(anydma_region_wrap(dma, host_bytes, SIZE, NULL, &regions[HOST]));
    for (size_t i = 0; i < LENGTH_OF(trips); i++)
        bench_trip(&trips[i]);
    vkDestroyFence(vulkan.device.context, vulkan.fence, NULL);
    vkDestroyCommandPool(vulkan.device.context, vulkan.pool, NULL);
    anydma_region_release(regions[HOST]);
    anydma_region_release(regions[VULKAN]);
    anydma_region_release(vulkan.staging);
    opencl_buffer_close(&opencl);
    anydma_close(dma);
    return 0;
}
