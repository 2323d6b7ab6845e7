/*
 * Host access to buffers in system RAM.
 *
 * Any buffer can be mapped, but the mapping may be a copy that unmapping writes back whole, over
 * whatever another op or a kernel has put in the buffer meanwhile. No query tells the two apart, so
 * each domain tries it out, and only buffers that are mapped in place get a host address.
 */
#include "device/opencl/opencl.h"

#include "base/pages.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Larger than the buffers that drivers pool, and so treat differently. */
#define PROBE_SIZE (4 * MIB)

static const unsigned char mark[8] = {0xa7, 0x1d, 0x3a, 0x5c, 0xe9, 0x42, 0x86, 0xfb};

cl_int opencl_buffer_mark(const struct opencl_domain *domain, cl_mem buffer)
{
    cl_event event;
    cl_int status = domain->cl->EnqueueFillBuffer(domain->control, buffer, mark, sizeof mark, 0,
                                                  sizeof mark, 0, NULL, &event);

    return status ? status : opencl_event_finish(domain->cl, event);
}

bool opencl_mark_visible(const void *host)
{
    return !memcmp(host, mark, sizeof mark);
}

/* Not a blocking map, which some runtimes take to mean waiting for the whole queue. */
cl_int opencl_buffer_map(const struct opencl_domain *domain, cl_mem buffer, cl_map_flags flags,
                         uint64_t offset, uint64_t size, void **host)
{
    cl_event event;
    cl_int status;

    *host = domain->cl->EnqueueMapBuffer(domain->control, buffer, CL_FALSE, flags, offset, size, 0,
                                         NULL, &event, &status);
    return status ? status : opencl_event_finish(domain->cl, event);
}

cl_int opencl_buffer_unmap(const struct opencl_domain *domain, cl_mem buffer, void *host)
{
    cl_event event;
    cl_int status =
        domain->cl->EnqueueUnmapMemObject(domain->control, buffer, host, 0, NULL, &event);

    return status ? status : opencl_event_finish(domain->cl, event);
}

static void CL_CALLBACK probe_pages_unmap(cl_mem buffer, void *base)
{
    (void)buffer;
    pages_unmap(&(struct pages){.base = base, .length = PROBE_SIZE});
}

/* Whether the device's writes reach memory that we gave it, `skew` bytes off a page, by themselves.
 */
static bool probe_host_storage(const struct opencl_domain *domain, cl_mem_flags flags, size_t skew)
{
    const struct opencl_api *cl = domain->cl;
    struct pages pages;
    struct fault ignored;

    if (pages_map(&pages, PROBE_SIZE, pages_base_size(), &ignored))
        return false;

    cl_mem buffer =
        cl->CreateBuffer(domain->context, flags, PROBE_SIZE - skew, pages.base + skew, NULL);
    bool adopted =
        buffer && !cl->SetMemObjectDestructorCallback(buffer, probe_pages_unmap, pages.base);
    bool in_place =
        adopted && !opencl_buffer_mark(domain, buffer) && opencl_mark_visible(pages.base + skew);

    if (buffer)
        cl->ReleaseMemObject(buffer);
    if (!adopted)
        pages_unmap(&pages);
    return in_place;
}

/* The same for the runtime's own memory, which has an address only while it is mapped. */
static bool probe_runtime_storage(const struct opencl_domain *domain, cl_mem_flags flags)
{
    cl_mem buffer = domain->cl->CreateBuffer(domain->context, flags, PROBE_SIZE, NULL, NULL);
    bool in_place = false;
    void *host;

    if (!buffer)
        return false;
    if (!opencl_buffer_map(domain, buffer, CL_MAP_READ | CL_MAP_WRITE, 0, PROBE_SIZE, &host)) {
        /* Recycled memory may hold an earlier probe's mark. */
        memset(host, 0, sizeof mark);
        in_place = !opencl_buffer_mark(domain, buffer) && opencl_mark_visible(host);
        opencl_buffer_unmap(domain, buffer, host);
    }
    domain->cl->ReleaseMemObject(buffer);
    return in_place;
}

void opencl_storage_probe(struct opencl_domain *domain)
{
    bool *in_place = domain->in_place;

    in_place[STORAGE_IMPORT] = probe_host_storage(domain, domain->device->host_flags, 0);
    if (!domain->shares_ram)
        return;
    in_place[STORAGE_DEFAULT] = probe_runtime_storage(domain, 0);
    in_place[STORAGE_ALLOC_HOST] = probe_runtime_storage(domain, CL_MEM_ALLOC_HOST_PTR);
    in_place[STORAGE_HOST_ALIGNED] = probe_host_storage(domain, CL_MEM_USE_HOST_PTR, 0);
    in_place[STORAGE_HOST_UNALIGNED] = probe_host_storage(domain, CL_MEM_USE_HOST_PTR, 8);
}

/* A sub-buffer has the storage of its parent. */
static enum storage buffer_storage(const struct opencl_api *cl, cl_mem buffer)
{
    cl_mem parent = NULL;
    cl_mem_flags flags = 0;
    void *host = NULL;
    size_t size = 0;

    cl->GetMemObjectInfo(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL);
    if (parent)
        buffer = parent;
    cl->GetMemObjectInfo(buffer, CL_MEM_FLAGS, sizeof flags, &flags, NULL);
    if (!(flags & CL_MEM_USE_HOST_PTR))
        return flags & CL_MEM_ALLOC_HOST_PTR ? STORAGE_ALLOC_HOST : STORAGE_DEFAULT;
    cl->GetMemObjectInfo(buffer, CL_MEM_HOST_PTR, sizeof host, &host, NULL);
    cl->GetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof size, &size, NULL);
    return is_aligned((uintptr_t)host, OPENCL_HOST_ALIGNMENT) &&
                   is_aligned(size, OPENCL_HOST_GRANULE)
               ? STORAGE_HOST_ALIGNED
               : STORAGE_HOST_UNALIGNED;
}

/* This call pins its source as O_DIRECT does, so it fails on a driver's own, often uncached, pages.
 */
static bool address_pinnable(void *address)
{
    unsigned char byte;
    struct iovec to = {&byte, 1}, from = {address, 1};

    return process_vm_readv(getpid(), &to, 1, &from, 1, 0) == 1 || errno != EFAULT;
}

void *opencl_buffer_address(const struct opencl_domain *domain, cl_mem buffer, uint64_t offset,
                            uint64_t size)
{
    void *host;

    if (!domain->in_place[buffer_storage(domain->cl, buffer)] ||
        opencl_buffer_map(domain, buffer, CL_MAP_READ, offset, size, &host))
        return NULL;

    bool pinnable = address_pinnable(host);

    return !opencl_buffer_unmap(domain, buffer, host) && pinnable ? host : NULL;
}

/* Always for reading and writing: OpenCL forbids a second mapping that overlaps a writable one. */
static int region_map(struct region *region, struct fault *fault)
{
    const struct opencl_domain *domain = opencl_domain_of(region);
    void *host;
    cl_int status = opencl_buffer_map(domain, region->buffer, CL_MAP_READ | CL_MAP_WRITE,
                                      region->offset, region->size, &host);

    if (status == CL_INVALID_OPERATION || status == CL_MAP_FAILURE)
        return fault_set(fault, -ENOTSUP, status,
                         "the cl_mem cannot be mapped now; is it mapped elsewhere?");
    if (status != CL_SUCCESS)
        return opencl_domain_fault(domain, fault, status, "clEnqueueMapBuffer");
    if (host == region->cpu)
        return 0;
    opencl_buffer_unmap(domain, region->buffer, host);
    return fault_set(fault, -ENOTSUP, 0, "the OpenCL runtime has moved this buffer's mapping");
}

int opencl_access_begin(struct region *region, bool write, struct fault *fault)
{
    struct opencl_memory *memory = region->state;

    (void)write;
    pthread_mutex_lock(&memory->lock);

    int error = memory->brackets ? 0 : region_map(region, fault);

    if (!error)
        memory->brackets++;
    pthread_mutex_unlock(&memory->lock);
    return error;
}

int opencl_access_end(struct region *region, bool write, struct fault *fault)
{
    const struct opencl_domain *domain = opencl_domain_of(region);
    struct opencl_memory *memory = region->state;
    cl_int status = CL_SUCCESS;

    (void)write;
    pthread_mutex_lock(&memory->lock);
    if (!--memory->brackets)
        status = opencl_buffer_unmap(domain, region->buffer, region->cpu);
    pthread_mutex_unlock(&memory->lock);
    return status ? opencl_domain_fault(domain, fault, status, "clEnqueueUnmapMemObject") : 0;
}
