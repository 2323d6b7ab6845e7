/* A stand-in for libhipfile.so.0. Few machines have hipfile.h, so it takes our declarations. */
#include "device/gpu/disk_calls.h"
#include "standin/disksim.h"

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE(member, call) EXPORTED __typeof__(*((struct disk_calls *)0)->member) hipFile##call;

DISK_SYMBOLS(DECLARE)

const struct disksim_vendor disksim_vendor = {0};

struct disk_status hipFileDriverOpen(void)
{
    return (struct disk_status){disksim_open(), 0};
}

struct disk_status hipFileHandleRegister(void **out, struct disk_descriptor *file)
{
    return (struct disk_status){
        disksim_handle_register(out, file->type, file->handle.fd, file->operations), 0};
}

void hipFileHandleDeregister(void *handle)
{
    disksim_handle_deregister(handle);
}

struct disk_status hipFileBufRegister(const void *base, size_t length, int flags)
{
    return (struct disk_status){disksim_pin(base, length, flags), 0};
}

struct disk_status hipFileBufDeregister(const void *base)
{
    return (struct disk_status){disksim_unpin(base), 0};
}

long hipFileRead(void *handle, void *base, size_t length, int64_t offset, int64_t skip)
{
    return disksim_io(false, handle, base, length, offset, skip);
}

long hipFileWrite(void *handle, const void *base, size_t length, int64_t offset, int64_t skip)
{
    return disksim_io(true, handle, base, length, offset, skip);
}
