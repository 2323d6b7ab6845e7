/* An application of HIP, for the shared tests. */
#include "standin/application.h"

#include <hip/hip_runtime_api.h>

#define check(call) assert_int_equal(call, hipSuccess)

const struct application app = {
    .runtime = "hip",
    .devices = {"hip:0", "hip:1"},
    .label = "HIP stand-in 1",
    .pci_address = "0000:a2:00.0",
    .too_old = 40421401,
    .has_virtual = STANDIN_MAJOR >= 6,
    .has_dmabuf = STANDIN_MAJOR >= 6,
};

void app_begin(void)
{
    app_select(0);
}

/* An application holds no reference in HIP. */
void app_end(void)
{
    check(hipDeviceSynchronize());
}

void app_select(int device)
{
    check(hipSetDevice(device));
}

unsigned char *app_alloc(uint64_t size)
{
    void *pointer = NULL;

    check(hipMalloc(&pointer, size));
    return pointer;
}

unsigned char *app_alloc_managed(uint64_t size)
{
    void *pointer = NULL;

    check(hipMallocManaged(&pointer, size, hipMemAttachGlobal));
    return pointer;
}

void app_free(void *pointer)
{
    check(hipFree(pointer));
}

unsigned char *app_host_alloc(uint64_t size, bool write_combined)
{
    void *pointer = NULL;

    check(hipHostMalloc(&pointer, size, write_combined ? hipHostMallocWriteCombined : 0));
    return pointer;
}

void app_host_free(void *pointer)
{
    check(hipHostFree(pointer));
}

void app_register(void *pointer, uint64_t size)
{
    check(hipHostRegister(pointer, size, 0));
}

void app_unregister(void *pointer)
{
    check(hipHostUnregister(pointer));
}

unsigned char *app_reserve(uint64_t size)
{
    void *pointer = NULL;

    check(hipMemAddressReserve(&pointer, size, 0, NULL, 0));
    return pointer;
}

void app_unreserve(void *pointer, uint64_t size)
{
    check(hipMemAddressFree(pointer, size));
}

void app_map(void *pointer, unsigned handle_types)
{
    hipMemAccessDesc access = {{hipMemLocationTypeDevice, 0}, hipMemAccessFlagsProtReadWrite};
    hipMemGenericAllocationHandle_t handle;

    check(hipGetDevice(&access.location.id));

    /* In HIP 6's order, whichever header is installed. */
    union {
        unsigned members[4];
        hipMemAllocationProp declared;
    } kind = {{hipMemAllocationTypePinned, handle_types, access.location.type, access.location.id}};

    check(hipMemCreate(&handle, GRANULE, &kind.declared, 0));
    check(hipMemMap(pointer, GRANULE, 0, handle, 0));
    check(hipMemSetAccess(pointer, GRANULE, &access, 1));
    check(hipMemRelease(handle));
}

void app_unmap(void *pointer)
{
    check(hipMemUnmap(pointer, GRANULE));
}

void *app_stream_open(int priority)
{
    hipStream_t stream = NULL;

    check(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, priority));
    return stream;
}

void app_stream_close(void *stream)
{
    check(hipStreamDestroy(stream));
}

bool app_stream_idle(void *stream)
{
    return hipStreamQuery(stream) == hipSuccess;
}

void app_stream_wait(void *stream)
{
    check(hipStreamSynchronize(stream));
}

void *app_event_after(void *stream)
{
    hipEvent_t event = NULL;

    check(hipEventCreateWithFlags(&event, 0));
    check(hipEventRecord(event, stream));
    return event;
}

void app_event_close(void *event)
{
    check(hipEventDestroy(event));
}

void app_copy(void *dst, const void *src, uint64_t length, void *stream)
{
    check(hipMemcpyAsync(dst, src, length, hipMemcpyDefault, stream));
}
