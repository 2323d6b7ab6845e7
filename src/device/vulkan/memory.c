/* Regions over VkBuffers: which memory the traits ask for, and which traits the memory has. */
#include "device/vulkan/vulkan.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT

static const struct placement shared_ram = {.need = VULKAN_MAPPABLE, .prefer = CACHED};
static const struct placement shared_uncached = {VULKAN_MAPPABLE, CACHED, LOCAL, 0};
static const struct placement system_ram = {VULKAN_MAPPABLE, LOCAL, CACHED, 0};
static const struct placement system_uncached = {VULKAN_MAPPABLE, LOCAL | CACHED, 0, 0};
static const struct placement behind_bar = {.need = VULKAN_MAPPABLE | LOCAL};
/* The part that the CPU can see may be as small as 256 MiB, so it is left to those who ask. */
static const struct placement on_card = {.need = LOCAL,
                                         .avoid = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT};

/* The buffers that regions own, in any context. Vulkan tells nothing of a VkBuffer to be wrapped.
 */
static pthread_mutex_t owned_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list owned = {&owned, &owned};

static const struct placement *placement_for(const struct vulkan_domain *domain, uint64_t traits)
{
    bool uncached = traits & ANYDMA_TRAIT_UNCACHED;

    if (domain->shares_ram)
        return uncached ? &shared_uncached : &shared_ram;
    if (traits & (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_PINNABLE))
        return uncached ? &system_uncached : &system_ram;
    return uncached || traits & ANYDMA_TRAIT_CPU_MAPPED ? &behind_bar : &on_card;
}

/* Of memory that the driver has mapped. Only a CPU device's is plain process memory, and pinnable.
 */
static uint64_t mapping_flags(const struct device *device, VkMemoryPropertyFlags properties)
{
    bool in_ram = device->traits.abilities & DOMAIN_SHARES_RAM || !(properties & LOCAL);

    if (device->kind == ANYDMA_DEVICE_CPU)
        return TRAITS_OF_HOST;
    return ANYDMA_TRAIT_CPU_MAPPED | (in_ram ? ANYDMA_TRAIT_HOST_MEMORY : 0) |
           (in_ram && properties & CACHED ? 0 : ANYDMA_TRAIT_UNCACHED);
}

static void view_release(struct region *region)
{
    struct vulkan_buffer *buffer = region->state;

    pthread_mutex_lock(&owned_lock);
    list_remove(&buffer->link);
    pthread_mutex_unlock(&owned_lock);
    vulkan_buffer_destroy(region->domain->state, buffer);
    free(buffer);
}

static void memory_release(struct region *region)
{
    struct vulkan_domain *domain = region->domain->state;

    if (!region->cpu)
        atomic_fetch_sub(&domain->unmapped_regions, 1);
    view_release(region);
}

static int memory_export(struct region *region, uint64_t offset, uint64_t length, int *fd,
                         uint64_t *fd_offset, struct fault *fault)
{
    const struct vulkan_domain *domain = region->domain->state;
    const struct vulkan_buffer *buffer = region->state;
    VkMemoryGetFdInfoKHR info = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL, buffer->memory,
                                 VK_EXTERNAL_MEMORY_HANDLE_TYPE_DMA_BUF_BIT_EXT};

    (void)length;
    if (!buffer->memory || !buffer->outside_family)
        return fault_set(fault, -ENOTSUP, 0, "this Vulkan memory was not allocated as a dma-buf");

    VkResult result = domain->vk.GetMemoryFdKHR(domain->device, &info, fd);

    if (result != VK_SUCCESS)
        return vulkan_fault(fault, result, "vkGetMemoryFdKHR");
    fcntl(*fd, F_SETFD, FD_CLOEXEC);
    *fd_offset = offset;
    return 0;
}

static const struct region_ops view_ops = {.release = view_release};
static const struct region_ops memory_ops = {.release = memory_release,
                                             .export_dmabuf = memory_export};

/* Gives `buffer` to the region, or destroys it. */
static int region_adopt(struct region *region, struct vulkan_buffer *buffer,
                        const struct region_ops *ops, struct fault *fault)
{
    struct vulkan_domain *domain = region->domain->state;
    struct vulkan_buffer *kept = malloc(sizeof *kept);

    if (!kept) {
        vulkan_buffer_destroy(domain, buffer);
        return fault_no_memory(fault);
    }
    *kept = *buffer;
    kept->device = domain->device;
    list_init(&kept->link);
    if (kept->handle) {
        pthread_mutex_lock(&owned_lock);
        list_append(&owned, &kept->link);
        pthread_mutex_unlock(&owned_lock);
    }
    region->state = kept;
    region->ops = ops;
    region->buffer = buffer->handle;
    region->cpu = buffer->host;
    if (ops == &memory_ops && !region->cpu)
        atomic_fetch_add(&domain->unmapped_regions, 1);
    return 0;
}

/* Pages of our own can be pinned, which a driver's mapping cannot, so files reach them directly. */
static int alloc_over_pages(struct region *region, uint64_t page_size, struct fault *fault)
{
    struct vulkan_buffer buffer = {0};
    struct pages pages;
    int error = pages_map(&pages, region->size, page_size, fault);

    if (error)
        return error;
    error =
        vulkan_buffer_import_host(region->domain->state, pages.base, pages.length, &buffer, fault);
    if (error) {
        pages_unmap(&pages);
        return error;
    }
    buffer.pages = pages;
    error = region_adopt(region, &buffer, &memory_ops, fault);
    if (!error) {
        region->traits.flags |= TRAITS_OF_HOST;
        region->traits.page_size = pages.page_size;
    }
    return error;
}

/* On the caller's device, asking for a dma-buf is how they say that the extension is enabled. */
static bool alloc_exportable(const struct domain *domain, uint64_t traits)
{
    const struct vulkan_domain *state = domain->state;

    return state->facts->dmabuf & VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT &&
           state->vk.GetMemoryFdKHR && (!domain->foreign || traits & ANYDMA_TRAIT_DMABUF);
}

static int alloc_from_heap(struct region *region, uint64_t traits, struct fault *fault)
{
    struct vulkan_domain *domain = region->domain->state;
    const struct placement *placement = placement_for(domain, traits);
    bool exportable = alloc_exportable(region->domain, traits);
    struct vulkan_buffer buffer = {0};
    int error = vulkan_buffer_allocate(domain, region->size, placement, exportable, &buffer, fault);

    /* Some drivers export only some of their memory types. */
    if (error == -ENOTSUP && exportable && !(traits & ANYDMA_TRAIT_DMABUF))
        error = vulkan_buffer_allocate(domain, region->size, placement, false, &buffer, fault);
    if (error == -ENOMEM && placement == &behind_bar && fault->native != VK_ERROR_TOO_MANY_OBJECTS)
        return fault_prefix(fault, "the BAR is full or too small (turn on Resizable BAR)");
    if (!error)
        error = region_adopt(region, &buffer, &memory_ops, fault);
    if (error)
        return error;
    if (buffer.host)
        region->traits.flags |= mapping_flags(region->domain->device, buffer.type.propertyFlags);
    if (buffer.outside_family)
        region->traits.flags |= ANYDMA_TRAIT_DMABUF;
    return 0;
}

int vulkan_alloc(struct region *region, const struct alloc_request *request, struct fault *fault)
{
    const struct vulkan_domain *domain = region->domain->state;
    uint64_t traits = request->traits;
    bool in_ram = domain->shares_ram || traits & (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_PINNABLE);

    if (in_ram && !(traits & (ANYDMA_TRAIT_DMABUF | ANYDMA_TRAIT_UNCACHED)) &&
        region->domain->traits.abilities & DOMAIN_IMPORTS_HOST) {
        int error = alloc_over_pages(region, request->page_size, fault);

        if (!error || error == -ENODEV || traits & ANYDMA_TRAIT_PINNABLE)
            return error;
    }
    return alloc_from_heap(region, traits, fault);
}

/* What we know of a buffer if it is one of ours, and otherwise what the caller says. */
static struct vulkan_buffer buffer_identify(const struct vulkan_domain *domain,
                                            const anydma_native_t *native)
{
    struct vulkan_buffer found = {.type.propertyFlags = native->memory_properties};

    if ((native->memory_properties & VULKAN_MAPPABLE) == VULKAN_MAPPABLE)
        found.host = native->mapped;
    pthread_mutex_lock(&owned_lock);
    list_for_each (at, &owned) {
        const struct vulkan_buffer *buffer = CONTAINER_OF(at, struct vulkan_buffer, link);

        if (buffer->handle == native->buffer && buffer->device == domain->device)
            found = *buffer;
    }
    pthread_mutex_unlock(&owned_lock);
    return found;
}

int vulkan_wrap(struct region *region, void *pointer, const anydma_native_t *native,
                struct fault *fault)
{
    const struct vulkan_domain *domain = region->domain->state;
    VkMemoryRequirements needs;

    (void)pointer;
    if (!native || !native->buffer)
        return fault_set(fault, -EINVAL, 0, "Vulkan needs a VkBuffer in native->buffer");
    /* Vulkan does not tell a buffer's size. What it needs of memory is that, rounded up. */
    domain->vk.GetBufferMemoryRequirements(domain->device, native->buffer, &needs);
    if (!range_fits(native->offset, region->size, needs.size))
        return fault_set(fault, -ERANGE, 0,
                         "%" PRIu64 " bytes at offset %" PRIu64
                         " do not fit a VkBuffer of %" PRIu64,
                         region->size, native->offset, (uint64_t)needs.size);

    const struct vulkan_buffer whole = buffer_identify(domain, native);
    struct vulkan_buffer borrowed = {.outside_family = whole.outside_family};

    if (whole.host)
        borrowed.host = (unsigned char *)whole.host + native->offset;

    int error = region_adopt(region, &borrowed, &memory_ops, fault);

    if (error)
        return error;
    region->buffer = native->buffer;
    region->offset = native->offset;
    if (whole.pages.base)
        region->traits.flags |= TRAITS_OF_HOST;
    else if (whole.host)
        region->traits.flags |= mapping_flags(region->domain->device, whole.type.propertyFlags);
    return 0;
}

/* Copies can go another way without an import. A lack of memory is told apart, as it may pass. */
static int view_finish(struct region *view, struct vulkan_buffer *buffer, int error,
                       struct fault *fault)
{
    if (!error)
        return region_adopt(view, buffer, &view_ops, fault);
    if (error != -ENODEV && error != -ENOMEM)
        fault->code = -ENOTSUP;
    return fault->code;
}

int vulkan_import_host(struct region *view, void *pages, struct fault *fault)
{
    struct vulkan_buffer buffer = {0};
    int error = vulkan_buffer_import_host(view->domain->state, pages, view->size, &buffer, fault);

    if (!error)
        view->traits.flags |= TRAITS_OF_HOST;
    return view_finish(view, &buffer, error, fault);
}

int vulkan_import_dmabuf(struct region *view, int fd, struct fault *fault)
{
    struct vulkan_buffer buffer = {0};
    int error = vulkan_buffer_import_dmabuf(view->domain->state, fd, view->size, &buffer, fault);

    return view_finish(view, &buffer, error, fault);
}
