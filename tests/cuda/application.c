/* An application of the CUDA driver API, for the shared tests. */
#include "standin/application.h"

#include <cuda.h>

#define check(call) assert_int_equal(call, CUDA_SUCCESS)

const struct application app = {
    .runtime = "cuda",
    .devices = {"cuda:0", "cuda:1"},
    .label = "CUDA stand-in 1",
    .pci_address = "0000:cb:00.0",
    .too_old = 11020,
    .has_virtual = true,
    .has_dmabuf = true,
};

static CUcontext primary[GPUSIM_DEVICES];

void app_begin(void)
{
    check(cuInit(0));
    for (int i = 0; i < GPUSIM_DEVICES; i++)
        check(cuDevicePrimaryCtxRetain(&primary[i], i));
    check(cuCtxPushCurrent(primary[0]));
}

void app_end(void)
{
    CUcontext popped;

    check(cuCtxPopCurrent(&popped));
    for (int i = 0; i < GPUSIM_DEVICES; i++)
        check(cuDevicePrimaryCtxRelease(i));
}

void app_select(int device)
{
    check(cuCtxSetCurrent(primary[device]));
}

unsigned char *app_alloc(uint64_t size)
{
    CUdeviceptr address = 0;

    check(cuMemAlloc(&address, size));
    return (unsigned char *)address;
}

unsigned char *app_alloc_managed(uint64_t size)
{
    CUdeviceptr address = 0;

    check(cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    return (unsigned char *)address;
}

void app_free(void *pointer)
{
    check(cuMemFree((CUdeviceptr)pointer));
}

unsigned char *app_host_alloc(uint64_t size, bool write_combined)
{
    void *pointer = NULL;

    check(cuMemHostAlloc(&pointer, size, write_combined ? CU_MEMHOSTALLOC_WRITECOMBINED : 0));
    return pointer;
}

void app_host_free(void *pointer)
{
    check(cuMemFreeHost(pointer));
}

void app_register(void *pointer, uint64_t size)
{
    check(cuMemHostRegister(pointer, size, 0));
}

void app_unregister(void *pointer)
{
    check(cuMemHostUnregister(pointer));
}

unsigned char *app_reserve(uint64_t size)
{
    CUdeviceptr address = 0;

    check(cuMemAddressReserve(&address, size, 0, 0, 0));
    return (unsigned char *)address;
}

void app_unreserve(void *pointer, uint64_t size)
{
    check(cuMemAddressFree((CUdeviceptr)pointer, size));
}

void app_map(void *pointer, unsigned handle_types)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;

    check(cuCtxGetDevice(&access.location.id));

    CUmemAllocationProp kind = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = handle_types,
        .location = access.location,
    };

    check(cuMemCreate(&handle, GRANULE, &kind, 0));
    check(cuMemMap((CUdeviceptr)pointer, GRANULE, 0, handle, 0));
    check(cuMemSetAccess((CUdeviceptr)pointer, GRANULE, &access, 1));
    check(cuMemRelease(handle));
}

void app_unmap(void *pointer)
{
    check(cuMemUnmap((CUdeviceptr)pointer, GRANULE));
}

void *app_stream_open(int priority)
{
    CUstream stream = NULL;

    check(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, priority));
    return stream;
}

void app_stream_close(void *stream)
{
    check(cuStreamDestroy(stream));
}

bool app_stream_idle(void *stream)
{
    return cuStreamQuery(stream) == CUDA_SUCCESS;
}

void app_stream_wait(void *stream)
{
    check(cuStreamSynchronize(stream));
}

void *app_event_after(void *stream)
{
    CUevent event = NULL;

    check(cuEventCreate(&event, 0));
    check(cuEventRecord(event, stream));
    return event;
}

void app_event_close(void *event)
{
    check(cuEventDestroy(event));
}

void app_copy(void *dst, const void *src, uint64_t length, void *stream)
{
    check(cuMemcpyAsync((CUdeviceptr)dst, (CUdeviceptr)src, length, stream));
}
