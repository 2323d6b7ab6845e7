/* A stand-in for libcufile.so.0. cufile.h exports each call and checks its prototype. */
#include "standin/disksim.h"

#include <cufile.h>

const struct disksim_vendor disksim_vendor = {.bounces_unregistered = true,
                                              .checks_files_early = true};

static CUfileError_t status_of(unsigned code)
{
    return (CUfileError_t){(CUfileOpError)code, CUDA_SUCCESS};
}

CUfileError_t cuFileDriverOpen(void)
{
    return status_of(disksim_open());
}

long cuFileUseCount(void)
{
    return disksim_use_count();
}

/* Like the real one, it leaves the other bits as it finds them. */
CUfileError_t cuFileDriverGetProperties(CUfileDrvProps_t *props)
{
    props->nvfs.dcontrolflags |= disksim_control_flags();
    props->max_batch_io_timeout_msecs = 5;
    return status_of(0);
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr)
{
    return status_of(disksim_handle_register(fh, descr->type, descr->handle.fd, descr->fs_ops));
}

void cuFileHandleDeregister(CUfileHandle_t fh)
{
    disksim_handle_deregister(fh);
}

CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags)
{
    return status_of(disksim_pin(bufPtr_base, length, flags));
}

CUfileError_t cuFileBufDeregister(const void *bufPtr_base)
{
    return status_of(disksim_unpin(bufPtr_base));
}

ssize_t cuFileRead(CUfileHandle_t fh, void *bufPtr_base, size_t size, off_t file_offset,
                   off_t bufPtr_offset)
{
    return disksim_io(false, fh, bufPtr_base, size, file_offset, bufPtr_offset);
}

ssize_t cuFileWrite(CUfileHandle_t fh, const void *bufPtr_base, size_t size, off_t file_offset,
                    off_t bufPtr_offset)
{
    return disksim_io(true, fh, bufPtr_base, size, file_offset, bufPtr_offset);
}
