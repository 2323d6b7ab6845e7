/* Allocations. Each is a sparse memfd, which is also its dma-buf. */
#include "driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STYPE_MEMMAP_SYSMEM 0x20037
#define RESULT_ADDRESS_NOT_FOUND ((ze_result_t)0x78000021)
#define NPU_ADDRESS 0x80000000U

struct memmap_desc {
    ze_base_desc_t base;
    void *pages;
    uint64_t size;
};

/* What a chain of descriptors asks for. */
struct request {
    bool relaxed, exported;
    const ze_external_memory_import_fd_t *import;
    const struct memmap_desc *memmap;
};

static struct request request_parse(const void *chain, ze_memory_type_t type)
{
    struct request request = {0};

    /* The NPU driver reads one descriptor. */
    for (const ze_base_desc_t *desc = chain; desc; desc = STANDIN_NPU ? NULL : desc->pNext) {
        switch ((int)desc->stype) {
        case ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC:
            REQUIRE(!STANDIN_NPU && !SETTINGS.no_relaxed_limits,
                    "an extension was used that the driver does not list");
            request.relaxed = type != ZE_MEMORY_TYPE_HOST || desc == chain;
            break;
        case ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC:
            request.exported = true;
            break;
        case ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD:
            request.import = (const void *)desc;
            break;
        case STYPE_MEMMAP_SYSMEM:
            request.memmap = (const void *)desc;
            break;
        default:
            rule_broken("an unknown descriptor");
        }
    }
    return request;
}

/* Only host memory, and all of an NPU's, is open to the CPU at its address. */
static struct block *block_map(enum block_kind kind, ze_context_handle_t context,
                               ze_memory_type_t type, int fd, uint64_t size)
{
    uint64_t mapped_size = ROUND_UP(size, PAGE);
    void *address = addresses_reserve(atomic_exchange(&SETTINGS.next_address, NULL), mapped_size);
    bool open = STANDIN_NPU || type == ZE_MEMORY_TYPE_HOST;
    struct block *block = block_add(kind, context, address, size);

    block->bytes = mmap(open ? address : NULL, mapped_size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | (open ? MAP_FIXED : 0), fd, 0);
    REQUIRE(block->bytes != MAP_FAILED, "cannot map an allocation");
    block->mapped_size = mapped_size;
    block->type = type;
    block->fd = fd;
    return block;
}

static void block_unmap(struct block *block)
{
    REQUIRE(!close(block->fd), "the program closed a descriptor that is the driver's");
    if (block->bytes != block->address)
        munmap(block->bytes, block->mapped_size);
    munmap(block->address, block->mapped_size);
    block_remove(block);
}

void pools_release(ze_context_handle_t context)
{
    for (struct block *pool; (pool = block_find(context, KIND(POOL), NULL, UINTPTR_MAX));) {
        for (int i = 0; i < POOL_PIECES; i++)
            REQUIRE(!pool->pieces[i], "a context was destroyed before its allocations");
        block_unmap(pool);
    }
}

/* A context has one pool, for the first device that asks. NULL: it cannot serve this. */
static void *pool_take(ze_context_handle_t context, ze_device_handle_t device, uint64_t size)
{
    struct block *pool = block_find(context, KIND(POOL), NULL, UINTPTR_MAX);

    if (!pool) {
        pool = block_map(BLOCK_POOL, context, ZE_MEMORY_TYPE_DEVICE,
                         memfd_of_size(POOL_PIECES * POOL_PIECE), POOL_PIECES * POOL_PIECE);
        pool->device = device;
    }
    for (uint64_t i = 0; pool->device == device && i < POOL_PIECES; i++) {
        if (!pool->pieces[i]) {
            pool->pieces[i] = size;
            return pool->address + i * POOL_PIECE;
        }
    }
    return NULL;
}

static int dmabuf_take(const ze_external_memory_import_fd_t *import, uint64_t size)
{
    struct stat info;

    REQUIRE(import->flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF && !fstat(import->fd, &info) &&
                size <= (uint64_t)info.st_size,
            "a bad dma-buf import");

    int fd = fcntl(import->fd, F_DUPFD_CLOEXEC, 0);

    if (!STANDIN_NPU && !SETTINGS.keeps_imported_fd)
        close(import->fd);
    return fd;
}

static int backing_create(ze_memory_type_t type, uint64_t size)
{
    if (type != ZE_MEMORY_TYPE_HOST || !SETTINGS.unpinnable_host)
        return memfd_of_size(ROUND_UP(size, DEVICE_PAGE));

    int fd = (int)syscall(SYS_memfd_secret, O_CLOEXEC);

    REQUIRE(fd >= 0 && !ftruncate(fd, (off_t)ROUND_UP(size, PAGE)), "cannot make secret memory");
    return fd;
}

static ze_result_t memory_alloc(ze_context_handle_t context, ze_memory_type_t type,
                                const void *chain, uint64_t size, ze_device_handle_t device,
                                void **pointer)
{
    struct request request = request_parse(chain, type);

    context_check(context);
    if (device && device_lost(device))
        return ZE_RESULT_ERROR_DEVICE_LOST;
    if (!size || (!STANDIN_NPU && !request.relaxed && size > STANDIN_MAX_ALLOCATION))
        return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    if (size > STANDIN_MEMORY)
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    if (request.memmap)
        return memmap_create(context, request.memmap->pages, request.memmap->size, pointer);
    if (!STANDIN_NPU && type == ZE_MEMORY_TYPE_DEVICE && !chain && size <= POOL_PIECE) {
        *pointer = pool_take(context, device, size);
        if (*pointer)
            return ZE_RESULT_SUCCESS;
    }

    int fd = request.import ? dmabuf_take(request.import, size) : backing_create(type, size);
    struct block *block = block_map(BLOCK_ALLOCATION, context, type, fd, size);

    block->device = device;
    block->exportable = request.exported;
    *pointer = block->address;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t alloc_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                                size_t size, size_t alignment, ze_device_handle_t device,
                                void **pointer)
{
    ENTER("zeMemAllocDevice");
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC && alignment <= DEVICE_PAGE,
            "a bad device allocation");
    return memory_alloc(context, ZE_MEMORY_TYPE_DEVICE, desc->pNext, size, device, pointer);
}

static ze_result_t alloc_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *desc,
                              size_t size, size_t alignment, void **pointer)
{
    ENTER("zeMemAllocHost");
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC && alignment <= DEVICE_PAGE,
            "a bad host allocation");
    return memory_alloc(context, ZE_MEMORY_TYPE_HOST, desc->pNext, size, NULL, pointer);
}

static ze_result_t alloc_shared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                                const ze_host_mem_alloc_desc_t *host, size_t size, size_t alignment,
                                ze_device_handle_t device, void **pointer)
{
    ENTER("zeMemAllocShared");
    REQUIRE(host->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC && alignment <= DEVICE_PAGE,
            "a bad shared allocation");
    return memory_alloc(context, ZE_MEMORY_TYPE_SHARED, desc->pNext, size, device, pointer);
}

static ze_result_t memory_free(ze_context_handle_t context, void *pointer)
{
    ENTER_INFALLIBLE();
    struct block *block = block_at(context, pointer);

    REQUIRE(block && block->kind != BLOCK_MAPPING && block_covers(block, pointer, 1),
            "memory was freed that the context has not allocated");

    uint64_t offset = (unsigned char *)pointer - block->address;

    REQUIRE(block->kind == BLOCK_POOL ? offset % POOL_PIECE == 0 : offset == 0,
            "an interior pointer was freed");
    if (block->kind == BLOCK_POOL)
        block->pieces[offset / POOL_PIECE] = 0;
    else if (block->kind == BLOCK_MEMMAP)
        import_remove(block);
    else
        block_unmap(block);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t block_export(const struct block *block, ze_external_memory_export_fd_t *export)
{
    ze_result_t injected = failure_due("export");

    REQUIRE(export->stype == ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD &&
                export->flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
            "a bad export");
    REQUIRE(block->kind != BLOCK_MAPPING, "a mapping was exported, at an offset that none knows");
    REQUIRE(block->exportable || !SETTINGS.compresses, "compressed memory was exported");
    if (injected)
        return injected;
    if (block->fd < 0 || block->type == ZE_MEMORY_TYPE_SHARED ||
        (STANDIN_NPU && !block->exportable))
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    export->fd = STANDIN_NPU ? dup(block->fd) : block->fd;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t memory_get_properties(ze_context_handle_t context, const void *pointer,
                                         ze_memory_allocation_properties_t *out,
                                         ze_device_handle_t *device)
{
    ENTER_INFALLIBLE();
    struct block *block = block_at(context, pointer);

    context_check(context);
    out->type = block ? block->type : ZE_MEMORY_TYPE_UNKNOWN;
    if (!block)
        return STANDIN_NPU ? ZE_RESULT_ERROR_NOT_AVAILABLE : ZE_RESULT_SUCCESS;
    out->id = block->id;
    out->pageSize = STANDIN_NPU || block->type == ZE_MEMORY_TYPE_HOST ? PAGE : DEVICE_PAGE;
    if (device && !STANDIN_NPU)
        *device = block->device;
    return out->pNext ? block_export(block, out->pNext) : ZE_RESULT_SUCCESS;
}

static ze_result_t memory_get_range(ze_context_handle_t context, const void *pointer, void **base,
                                    size_t *size)
{
    ENTER_INFALLIBLE();
    struct block *block = block_at(context, pointer);

    if (!block || !block_covers(block, pointer, 1))
        return RESULT_ADDRESS_NOT_FOUND;
    *base = STANDIN_NPU ? (void *)NPU_ADDRESS : block->address;
    *size = block->size;
    if (block->kind == BLOCK_POOL) {
        uint64_t piece = ((const unsigned char *)pointer - block->address) / POOL_PIECE;

        *base = block->address + piece * POOL_PIECE;
        *size = block->pieces[piece];
    }
    return ZE_RESULT_SUCCESS;
}

ze_result_t memory_make_resident(ze_context_handle_t context, ze_device_handle_t device,
                                 void *pointer, size_t size)
{
    ENTER("zeContextMakeMemoryResident");
    if (STANDIN_NPU)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;

    struct block *block = block_at(context, pointer);

    REQUIRE(block && size, "memory was made resident that is not the context's");
    block->resident |= 1U << device_root(device)->index;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetMemProcAddrTable, ze_mem_dditable_t)
{
    table->pfnAllocDevice = alloc_device;
    table->pfnAllocHost = alloc_host;
    table->pfnAllocShared = alloc_shared;
    table->pfnFree = memory_free;
    table->pfnGetAllocProperties = memory_get_properties;
    table->pfnGetAddressRange = memory_get_range;
    return ZE_RESULT_SUCCESS;
}
