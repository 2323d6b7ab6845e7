#include "opencl/caller.h"

#include <stdlib.h>

int caller_setup(void **state)
{
    struct caller *caller = calloc(1, sizeof *caller);
    cl_platform_id platform;
    cl_uint count = 0;

    assert_cl(clGetPlatformIDs(1, &platform, NULL));
    assert_cl(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, caller->devices, &count));
    assert_int_equal(count, 2);
    caller->context = clCreateContext(NULL, 2, caller->devices, NULL, NULL, NULL);
    caller->queue = clCreateCommandQueue(caller->context, caller->devices[0], 0, NULL);
    assert_non_null(caller->queue);
    *state = caller;
    return anydma_open(NULL, &caller->dma);
}

int caller_teardown(void **state)
{
    struct caller *caller = *state;

    anydma_close(caller->dma);
    assert_cl(clReleaseCommandQueue(caller->queue));
    assert_cl(clReleaseContext(caller->context));
    free(caller);
    return 0;
}

cl_mem caller_buffer(struct caller *caller, cl_mem_flags flags, size_t size, void *host)
{
    cl_int status;
    cl_mem buffer = clCreateBuffer(caller->context, flags, size, host, &status);

    assert_cl(status);
    return buffer;
}

cl_mem caller_sub_buffer(cl_mem parent, size_t origin, size_t size)
{
    cl_buffer_region range = {origin, size};
    cl_int status;
    cl_mem buffer = clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &range, &status);

    assert_cl(status);
    return buffer;
}

int try_wrap(anydma_t *dma, const char *device, anydma_native_t native, uint64_t size,
             anydma_region_t **region)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = device, .native = &native};

    return anydma_region_wrap_native(dma, size, &opts, region);
}

anydma_region_t *caller_wrap(struct caller *caller, cl_mem buffer, uint64_t offset, uint64_t size)
{
    anydma_native_t native = {.buffer = buffer, .offset = offset, .device = caller->devices[0]};
    anydma_region_t *region = NULL;

    assert_ok(try_wrap(caller->dma, "opencl", native, size, &region));
    return region;
}

anydma_native_t native_of(anydma_region_t *region)
{
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);

    assert_ok(anydma_region_native(region, &native));
    return native;
}

void assert_buffer(cl_command_queue queue, cl_mem buffer, size_t offset, size_t length,
                   uint64_t seed, uint64_t position)
{
    void *bytes = malloc(length);
    cl_context context;

    assert_cl(clGetMemObjectInfo(buffer, CL_MEM_CONTEXT, sizeof context, &context, NULL));

    cl_mem readable = clCreateBuffer(context, 0, length, NULL, NULL);

    assert_cl(clEnqueueCopyBuffer(queue, buffer, readable, offset, 0, length, 0, NULL, NULL));
    assert_cl(clEnqueueReadBuffer(queue, readable, CL_TRUE, 0, length, bytes, 0, NULL, NULL));
    assert_pattern(bytes, length, seed, position);
    clReleaseMemObject(readable);
    free(bytes);
}
