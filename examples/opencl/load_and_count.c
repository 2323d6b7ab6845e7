/*
 * Loads a file into the application's own cl_mem, and counts its lines with a kernel that waits
 * for the load by an event: no host thread stands between the two.
 *
 *   load_and_count FILE
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <anydma.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *source = "kernel void count(global const char *text, global uint *lines)"
                            "{ if (text[get_global_id(0)] == '\\n') atomic_inc(lines); }";

static void check(int status)
{
    if (status) {
        fprintf(stderr, "%s\n", anydma_last_error());
        exit(1);
    }
}

static void check_cl(cl_int status)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", status);
        exit(1);
    }
}

static cl_uint count_after(cl_event loaded, cl_context context, cl_device_id device, cl_mem text,
                           size_t size)
{
    cl_uint lines = 0;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_mem total = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof lines, &lines, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);

    check_cl(clBuildProgram(program, 1, &device, "", NULL, NULL));

    cl_kernel count = clCreateKernel(program, "count", NULL);

    check_cl(clSetKernelArg(count, 0, sizeof text, &text));
    check_cl(clSetKernelArg(count, 1, sizeof total, &total));
    check_cl(clEnqueueNDRangeKernel(queue, count, 1, NULL, &size, NULL, 1, &loaded, NULL));
    check_cl(clEnqueueReadBuffer(queue, total, CL_TRUE, 0, sizeof lines, &lines, 0, NULL, NULL));
    clReleaseKernel(count);
    clReleaseProgram(program);
    clReleaseMemObject(total);
    clReleaseCommandQueue(queue);
    return lines;
}

int main(int argc, char **argv)
{
    int fd = argc == 2 ? open(argv[1], O_RDONLY) : -1;
    off_t size = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);

    if (size <= 0) {
        fprintf(stderr, "usage: %s FILE (one that can be read and is not empty)\n", argv[0]);
        return 2;
    }

    cl_platform_id platform;
    cl_device_id device;
    cl_int status;

    check_cl(clGetPlatformIDs(1, &platform, NULL));
    check_cl(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));

    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_mem text = clCreateBuffer(context, CL_MEM_READ_ONLY, size, NULL, &status);

    check_cl(status);

    anydma_native_t native = {.struct_size = sizeof native, .buffer = text};
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = "opencl", .native = &native};
    anydma_event_t loaded = ANYDMA_INIT(anydma_event_t);
    anydma_region_t *file, *buffer;
    anydma_op_t *load;
    anydma_t *dma;

    check(anydma_open(NULL, &dma));
    check(anydma_region_from_fd(dma, fd, NULL, &file));
    check(anydma_region_wrap_native(dma, size, &opts, &buffer));
    check(anydma_copy(buffer, 0, file, 0, size, NULL, &load));
    check(anydma_op_signal(load, buffer, &loaded));

    cl_uint lines = count_after(loaded.event, context, device, text, size);

    /* The event fires even if the load failed, so ask before trusting the result. */
    check(anydma_op_wait(load, -1));
    printf("%u lines\n", lines);

    anydma_op_release(load);
    anydma_region_release(buffer);
    anydma_region_release(file);
    anydma_close(dma);
    clReleaseEvent(loaded.event);
    clReleaseMemObject(text);
    clReleaseContext(context);
    close(fd);
    return 0;
}
