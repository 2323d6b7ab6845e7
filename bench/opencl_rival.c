#include "opencl_rival.h"

static void *buffer_map(const struct opencl_buffer *buffer)
{
    cl_int code;
    void *bytes =
        clEnqueueMapBuffer(buffer->queue, buffer->memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                           buffer->size, 0, NULL, NULL, &code);

    must(code);
    return bytes;
}

static void buffer_unmap(const struct opencl_buffer *buffer, void *bytes)
{
    must(clEnqueueUnmapMemObject(buffer->queue, buffer->memory, bytes, 0, NULL, NULL));
    must(clFinish(buffer->queue));
}

void opencl_buffer_open(struct opencl_buffer *buffer, anydma_t *dma, uint64_t size)
{
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);
    cl_int code;

    must(anydma_region_alloc(dma, "opencl:0", size, NULL, &buffer->region));
    must(anydma_region_native(buffer->region, &native));
    buffer->queue = clCreateCommandQueue(native.context, native.device, 0, &code);
    must(code);
    buffer->memory = native.buffer;
    buffer->size = size;

    void *bytes = buffer_map(buffer);

    stamp_fill(bytes, size, 0);
    buffer_unmap(buffer, bytes);
}

void opencl_buffer_close(struct opencl_buffer *buffer)
{
    clReleaseCommandQueue(buffer->queue);
    anydma_region_release(buffer->region);
}

void opencl_buffer_spoil(const struct opencl_buffer *buffer)
{
    void *bytes = buffer_map(buffer);

    stamp_spoil(bytes, buffer->size);
    buffer_unmap(buffer, bytes);
}

void opencl_buffer_check(const struct opencl_buffer *buffer)
{
    void *bytes = buffer_map(buffer);

    stamp_check(bytes, buffer->size, 0);
    buffer_unmap(buffer, bytes);
}
