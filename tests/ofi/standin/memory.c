/* Registrations: of host memory, of dma-bufs, and of device pointers. */
#include "standin.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PAGE 4096

/* Of libfabric 1.20 and 1.22, whatever the headers are. */
#define FLAG_DMABUF (1ULL << 40)
#define OFFSET_OF_PAGE_SIZE 88

struct dmabuf {
    int fd;
    uint64_t offset;
    size_t length;
    uintptr_t base;
};

void mr_access(const struct mr *mr, uint64_t address, void *bytes, size_t length, bool store)
{
    void *host = (void *)(uintptr_t)address;
    off_t at = (off_t)(mr->fd_offset + address - mr->address);

    if (mr->fd < 0)
        memcpy(store ? host : bytes, store ? bytes : host, length);
    else
        REQUIRE((store ? pwrite(mr->fd, bytes, length, at) : pread(mr->fd, bytes, length, at)) ==
                    (ssize_t)length,
                "a dma-buf cannot be reached");
}

static int mr_close(struct fid *fid)
{
    ENTER();
    struct mr *mr = (struct mr *)fid;

    if (--mr->shares)
        return 0;
    if (mr->bound)
        mr->bound->mrs--;
    if (mr->fd >= 0)
        close(mr->fd);
    standin_ofi.registered_bytes -= (int64_t)mr->length;
    list_remove(&mr->link);
    object_destroy(mr, &mr->domain->children);
    return 0;
}

static int mr_bind(struct fid *fid, struct fid *endpoint, uint64_t flags)
{
    ENTER();
    struct mr *mr = (struct mr *)fid;

    REQUIRE(!mr->enabled && !flags && endpoint->fclass == FI_CLASS_EP, "a needless or bad bind");
    mr->bound = (struct endpoint *)endpoint;
    mr->bound->mrs++;
    return 0;
}

/* A key is known only once the registration is enabled. */
static int mr_enable(struct fid *fid, int command, void *arg)
{
    ENTER();
    struct mr *mr = (struct mr *)fid;

    REQUIRE(command == FI_ENABLE && !arg && mr->bound, "a registration was enabled unbound");
    if (standin_fails())
        return -FI_EIO;
    mr->enabled = true;
    mr->fid.key = ~mr->fid.key;
    return 0;
}

static int mr_take_dmabuf(struct mr *mr, const struct dmabuf *dmabuf, int device)
{
    struct stat info;

    REQUIRE(api_now() >= FI_VERSION(1, 20), "FI_MR_DMABUF needs version 1.20");
    REQUIRE(!fstat(dmabuf->fd, &info) && range_fits(dmabuf->offset, dmabuf->length, info.st_size),
            "a range is not within its dma-buf");
    REQUIRE(!(dmabuf->base % PAGE), "a dma-buf's address and offset disagree within a page");
    REQUIRE(mr->iface || profile_now()->type == FI_EP_MSG, "a dma-buf passes for host memory");
    mr->address = dmabuf->base + dmabuf->offset;
    mr->length = dmabuf->length;
    mr->fd_offset = dmabuf->offset;
    mr->fd = dmabuf->fd;
    /* CXI takes only the address from this, and asks the runtime for the rest. */
    if (provider_is("cxi") && mr->iface == FI_HMEM_ZE && SETTINGS.pointer_export)
        mr->fd = SETTINGS.pointer_export((void *)(uintptr_t)mr->address, device, &mr->fd_offset);
    return 0;
}

static int mr_take_pointer(struct mr *mr, const struct fi_mr_attr *attr)
{
    mr->address = (uintptr_t)attr->mr_iov->iov_base;
    mr->length = attr->mr_iov->iov_len;
    if (mr->iface) {
        if (mr->iface != FI_HMEM_ZE || !SETTINGS.pointer_export)
            return -FI_ENOSYS;
        mr->fd = SETTINGS.pointer_export(attr->mr_iov->iov_base, attr->device.ze, &mr->fd_offset);
        return mr->fd < 0 ? -FI_EFAULT : 0;
    }

    /* Pinning needs every page to be there, and to be writable if the NIC is to write. */
    uint64_t start = align_down(mr->address, PAGE);
    bool writes = mr->access & (FI_READ | FI_REMOTE_WRITE);

    if (SETTINGS.largest && mr->length > SETTINGS.largest)
        return -FI_EINVAL;
    return madvise((void *)(uintptr_t)start, mr->address + mr->length - start,
                   writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ)
               ? -FI_EFAULT
               : 0;
}

static int mr_take_key(struct mr *mr, uint64_t requested)
{
    static uint32_t last;
    const struct profile *profile = profile_now();

    /* CXI has no key for local use. With its cache on, a key is just where the memory is mapped. */
    if (provider_is("cxi") && !(mr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE))) {
        mr->fid.key = ~FI_KEY_NOTAVAIL;
        return 0;
    }
    if (provider_is("cxi") && SETTINGS.caches) {
        mr->fid.key = ~mr->address;
        return 0;
    }
    if (profile->mr_mode & FI_MR_PROV_KEY) {
        mr->fid.key = ++last;
        return 0;
    }
    REQUIRE(!(requested >> 8 * profile->key_size), "a key is longer than mr_key_size");
    if (SETTINGS.taken_keys) {
        SETTINGS.taken_keys--;
        return -FI_ENOKEY;
    }
    mr->fid.key = profile->mr_mode & FI_MR_ENDPOINT ? ~requested : requested;
    return 0;
}

static struct mr *cache_find(struct domain *domain, const struct mr *like)
{
    list_for_each (at, &domain->mrs) {
        struct mr *mr = CONTAINER_OF(at, struct mr, link);

        if (SETTINGS.caches && provider_is("verbs") && mr->address == like->address &&
            mr->length >= like->length)
            return mr;
    }
    return NULL;
}

static struct mr *mr_create(const struct mr *draft, const struct fi_mr_attr *attr, uint64_t flags)
{
    static struct fi_ops base = {.close = mr_close, .bind = mr_bind, .control = mr_enable};
    struct domain *domain = draft->domain;
    struct mr *mr = object_create(sizeof *mr, FI_CLASS_MR, attr->context, &base, &domain->children);
    struct fid fid = mr->fid.fid;
    size_t page_size = 0;

    *mr = *draft;
    mr->fid.fid = fid;
    mr->fid.mem_desc = mr;
    mr->enabled = !(profile_now()->mr_mode & FI_MR_ENDPOINT);
    if (mr->fd >= 0)
        mr->fd = fcntl(mr->fd, F_DUPFD_CLOEXEC, 0);
    list_append(&domain->mrs, &mr->link);
    if (api_now() >= FI_VERSION(1, 22))
        memcpy(&page_size, (const char *)attr + OFFSET_OF_PAGE_SIZE, sizeof page_size);
    standin_ofi.page_size = page_size;
    standin_ofi.registrations++;
    standin_ofi.by_dmabuf += !!flags;
    standin_ofi.by_device_pointer += !flags && mr->iface;
    standin_ofi.registered_bytes += (int64_t)mr->length;
    return mr;
}

static int mr_register(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                       struct fid_mr **out)
{
    ENTER();
    struct mr draft = {
        .domain = (struct domain *)fid, .iface = attr->iface, .access = attr->access, .fd = -1};

    REQUIRE(attr->iov_count == 1 && !attr->offset && !(flags & ~FLAG_DMABUF), "a bad registration");
    REQUIRE(draft.domain->hmem || (!flags && !attr->iface), "device memory without FI_HMEM");
    if (attr->iface && SETTINGS.no_runtimes)
        return -FI_ENOSYS;

    int result = flags
                     ? mr_take_dmabuf(&draft, (const struct dmabuf *)attr->mr_iov, attr->device.ze)
                     : mr_take_pointer(&draft, attr);

    if (!result && SETTINGS.largest && draft.length > SETTINGS.largest)
        result = -FI_EINVAL;
    if (!result && SETTINGS.lockable &&
        (uint64_t)standin_ofi.registered_bytes + draft.length > SETTINGS.lockable)
        result = -FI_ENOMEM;
    if (!result)
        result = standin_fails() ? -FI_ENOMEM : mr_take_key(&draft, attr->requested_key);
    if (result)
        return result;

    struct mr *mr = cache_find(draft.domain, &draft);

    if (!mr)
        mr = mr_create(&draft, attr, flags);
    mr->shares++;
    *out = &mr->fid;
    return 0;
}

struct fi_ops_mr mr_ops = {.regattr = mr_register};
