/* The driver's map of addresses; imports of host memory and virtual ranges, which only add to it.
 */
#include "driver.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct _ze_physical_mem_handle_t {
    ze_device_handle_t device;
    unsigned char *bytes;
    uint64_t size;
};

static struct block *blocks;

int memfd_of_size(uint64_t size)
{
    int fd = memfd_create("ze-standin", MFD_CLOEXEC);

    REQUIRE(fd >= 0 && !ftruncate(fd, (off_t)size), "cannot make a memfd");
    return fd;
}

/* Addresses that fault when the CPU touches them, on a device page's boundary. */
void *addresses_reserve(void *where, uint64_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (where ? MAP_FIXED_NOREPLACE : 0);
    uint64_t slack = where ? 0 : DEVICE_PAGE;
    unsigned char *raw = mmap(where, size + slack, PROT_NONE, flags, -1, 0);

    REQUIRE(raw != MAP_FAILED, "cannot reserve addresses");
    if (where)
        return raw;

    uint64_t lead = ROUND_UP((uintptr_t)raw, DEVICE_PAGE) - (uintptr_t)raw;

    if (lead)
        munmap(raw, lead);
    munmap(raw + lead + size, slack - lead);
    return raw + lead;
}

struct block *block_add(enum block_kind kind, ze_context_handle_t context, void *address,
                        uint64_t size)
{
    static uint64_t ids;
    struct block *block = object_create(context, sizeof *block);

    *block = (struct block){.next = blocks,
                            .kind = kind,
                            .context = context,
                            .address = address,
                            .bytes = address,
                            .size = size,
                            .id = ++ids,
                            .fd = -1};
    blocks = block;
    return block;
}

void block_remove(struct block *block)
{
    struct block **link = &blocks;

    REQUIRE(!block->users, "memory was freed during a copy");
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    object_destroy(block->context, block);
}

struct block *block_find(ze_context_handle_t context, unsigned kinds, const void *address,
                         uint64_t size)
{
    for (struct block *block = blocks; block; block = block->next) {
        uintptr_t start = (uintptr_t)block->address;

        if (kinds >> block->kind & 1 && (!context || block->context == context) &&
            (uintptr_t)address < start + block->size && start < (uintptr_t)address + size)
            return block;
    }
    return NULL;
}

struct block *block_at(ze_context_handle_t context, const void *address)
{
    return block_find(context, KIND(ALLOCATION) | KIND(POOL) | KIND(MEMMAP) | KIND(MAPPING),
                      address, 1);
}

bool block_covers(const struct block *block, const unsigned char *address, uint64_t size)
{
    uint64_t offset = address - block->address;

    if (block->kind == BLOCK_POOL)
        return offset % POOL_PIECE + size <= block->pieces[offset / POOL_PIECE];
    return offset + size <= block->size;
}

static struct block *import_add(enum block_kind kind, ze_context_handle_t context, void *pages,
                                uint64_t size)
{
    REQUIRE(!((uintptr_t)pages % PAGE) && size && !(size % PAGE), "an import is not whole pages");
    REQUIRE(!block_find(STANDIN_NPU ? context : NULL, ~KIND(RESERVATION), pages, size),
            "an import overlaps memory that the driver knows");
    if (msync(pages, size, MS_ASYNC))
        return NULL;
    standin_control.imports++;
    return block_add(kind, context, pages, size);
}

void import_remove(struct block *block)
{
    standin_control.imports--;
    block_remove(block);
}

ze_result_t memmap_create(ze_context_handle_t context, void *pages, uint64_t size, void **pointer)
{
    REQUIRE(!SETTINGS.no_memmap, "an extension was used that the driver does not list");

    struct block *block = import_add(BLOCK_MEMMAP, context, pages, size);

    if (!block)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    block->type = ZE_MEMORY_TYPE_HOST;
    *pointer = pages;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pointer_import(void *driver, void *pages, size_t size)
{
    ENTER("zexDriverImportExternalPointer");
    driver_check(driver);
    return import_add(BLOCK_POINTER_IMPORT, NULL, pages, size) ? ZE_RESULT_SUCCESS
                                                               : ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
}

static ze_result_t pointer_release(void *driver, void *pages)
{
    ENTER_INFALLIBLE();
    struct block *block = block_find(NULL, KIND(POINTER_IMPORT), pages, 1);

    driver_check(driver);
    REQUIRE(block, "a pointer was released that is not imported");
    import_remove(block);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pointer_find(void *driver, void *pointer, void **base)
{
    ENTER_INFALLIBLE();
    struct block *block = block_find(NULL, KIND(POINTER_IMPORT), pointer, 1);

    driver_check(driver);
    if (!block)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *base = block->address;
    return ZE_RESULT_SUCCESS;
}

void *pointer_import_call(const char *name)
{
    if (!strcmp(name, "zexDriverImportExternalPointer"))
        return (void *)pointer_import;
    if (!strcmp(name, "zexDriverReleaseImportedPointer"))
        return (void *)pointer_release;
    return strcmp(name, "zexDriverGetHostPointerBaseAddress") ? NULL : (void *)pointer_find;
}

static ze_result_t physical_create(ze_context_handle_t context, ze_device_handle_t device,
                                   ze_physical_mem_desc_t *desc, ze_physical_mem_handle_t *out)
{
    ENTER("zePhysicalMemCreate");
    void *bytes = mmap(NULL, desc->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    REQUIRE(bytes != MAP_FAILED, "cannot map physical memory");
    *out = object_create(context, sizeof **out);
    **out = (struct _ze_physical_mem_handle_t){device, bytes, desc->size};
    return ZE_RESULT_SUCCESS;
}

static ze_result_t physical_destroy(ze_context_handle_t context, ze_physical_mem_handle_t physical)
{
    ENTER_INFALLIBLE();
    munmap(physical->bytes, physical->size);
    object_destroy(context, physical);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t virtual_reserve(ze_context_handle_t context, const void *start, size_t size,
                                   void **pointer)
{
    ENTER("zeVirtualMemReserve");
    (void)start;
    *pointer = addresses_reserve(NULL, size);
    block_add(BLOCK_RESERVATION, context, *pointer, size);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t virtual_free(ze_context_handle_t context, const void *pointer, size_t size)
{
    ENTER_INFALLIBLE();
    struct block *block = block_find(context, KIND(RESERVATION), pointer, size);

    REQUIRE(block && !block_find(context, KIND(MAPPING), pointer, size), "a bad virtual free");
    munmap(block->address, block->size);
    block_remove(block);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t virtual_map(ze_context_handle_t context, const void *pointer, size_t size,
                               ze_physical_mem_handle_t physical, size_t offset,
                               ze_memory_access_attribute_t access)
{
    ENTER("zeVirtualMemMap");
    (void)access;
    REQUIRE(block_find(context, KIND(RESERVATION), pointer, size) &&
                !block_find(context, KIND(MAPPING), pointer, size) &&
                offset + size <= physical->size,
            "a bad virtual mapping");

    struct block *block = block_add(BLOCK_MAPPING, context, (void *)pointer, size);

    block->type = ZE_MEMORY_TYPE_DEVICE;
    block->device = physical->device;
    block->bytes = physical->bytes + offset;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t virtual_unmap(ze_context_handle_t context, const void *pointer, size_t size)
{
    ENTER_INFALLIBLE();
    for (struct block *block; (block = block_find(context, KIND(MAPPING), pointer, size));)
        block_remove(block);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t virtual_get_access(ze_context_handle_t context, const void *pointer, size_t size,
                                      ze_memory_access_attribute_t *access, size_t *reach)
{
    ENTER_INFALLIBLE();
    context_check(context);
    if (STANDIN_NPU)
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    REQUIRE(!((uintptr_t)pointer % DEVICE_PAGE) && !(size % DEVICE_PAGE),
            "a virtual range is not whole pages");

    struct block *block = block_find(context, KIND(RESERVATION), pointer, 1);

    if (!block)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *access = ZE_MEMORY_ACCESS_ATTRIBUTE_READWRITE;
    *reach = block->size;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetPhysicalMemProcAddrTable, ze_physical_mem_dditable_t)
{
    table->pfnCreate = physical_create;
    table->pfnDestroy = physical_destroy;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetVirtualMemProcAddrTable, ze_virtual_mem_dditable_t)
{
    table->pfnReserve = virtual_reserve;
    table->pfnFree = virtual_free;
    table->pfnMap = virtual_map;
    table->pfnUnmap = virtual_unmap;
    table->pfnGetAccessAttribute = virtual_get_access;
    return ZE_RESULT_SUCCESS;
}
