/* Allocating and wrapping OpenCL buffers, on PoCL. */
#include "opencl/caller.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define IN_RAM (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_PINNABLE)

static cl_uint map_count(cl_mem buffer)
{
    cl_uint count = 0;

    assert_cl(clGetMemObjectInfo(buffer, CL_MEM_MAP_COUNT, sizeof count, &count, NULL));
    return count;
}

static void files_reach_allocated_memory_directly(void **state)
{
    struct caller *caller = *state;
    int in = scratch_file(4 * MB, 1), out = scratch_file(0, 0);
    anydma_region_t *source = region_of_fd(caller->dma, in), *sink = region_of_fd(caller->dma, out);
    anydma_region_t *device = region_on(caller->dma, "opencl:1", 4 * MB);
    anydma_native_t native = native_of(device);
    cl_command_queue queue = clCreateCommandQueue(native.context, native.device, 0, NULL);

    assert_int_equal(info_of(device).traits & IN_RAM, IN_RAM);
    assert_ptr_equal(native.device, caller->devices[1]);
    assert_true(copy_with(device, 0, source, 0, 4 * MB, ANYDMA_COPY_DIRECT_ONLY, NULL).direct);
    assert_int_equal(map_count(native.buffer), 0);
    assert_buffer(queue, native.buffer, 0, 4 * MB, 1, 0);
    assert_true(copy_with(sink, 0, device, 0, 4 * MB, ANYDMA_COPY_DIRECT_ONLY, NULL).direct);
    assert_file(out, 0, 4 * MB, 1, 0);
    clReleaseCommandQueue(queue);
    anydma_region_release(device);
    anydma_region_release(source);
    anydma_region_release(sink);
    close(in);
    close(out);
}

static bool page_is_mapped(void *page)
{
    return msync(page, 1, MS_ASYNC) == 0;
}

static void pages_last_as_long_as_the_caller_retains_the_buffer(void **state)
{
    struct caller *caller = *state;
    anydma_native_t ours = {.context = caller->context};
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &ours};
    anydma_region_t *region;
    void *pages;

    assert_ok(anydma_region_alloc(caller->dma, "opencl:0", MB + 1, &opts, &region));

    anydma_native_t native = native_of(region);

    assert_ptr_equal(native.context, caller->context);
    assert_cl(clRetainMemObject(native.buffer));
    assert_cl(clGetMemObjectInfo(native.buffer, CL_MEM_HOST_PTR, sizeof pages, &pages, NULL));
    region_fill(caller->dma, region, 0, MB + 1, 2);
    anydma_region_release(region);
    assert_buffer(caller->queue, native.buffer, 0, MB + 1, 2, 0);
    assert_true(page_is_mapped(pages));
    assert_cl(clReleaseMemObject(native.buffer));
    for (int waited = 0; page_is_mapped(pages); waited++) {
        assert_true(waited < 5000);
        usleep(1000);
    }
}

static void a_buffer_over_the_limit_is_explained(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *region;
    cl_ulong limit;

    assert_cl(clGetDeviceInfo(caller->devices[0], CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof limit,
                              &limit, NULL));
    assert_status(anydma_region_alloc(caller->dma, "opencl", limit + 1, NULL, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "CL_DEVICE_MAX_MEM_ALLOC_SIZE");
    anydma_region_release(region_on(caller->dma, "opencl", limit));
}

static void wrapped_buffers_of_every_storage_go_direct(void **state)
{
    struct caller *caller = *state;
    unsigned char *pages = aligned_alloc(4096, 2 * MB + 4096);
    const struct {
        cl_mem_flags flags;
        void *host;
    } kinds[] = {
        {0, NULL},
        {CL_MEM_READ_ONLY, NULL}, /* which binds kernels, and not us */
        {CL_MEM_ALLOC_HOST_PTR, NULL},
        {CL_MEM_USE_HOST_PTR, pages},
        {CL_MEM_USE_HOST_PTR, pages + 136},
    };

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        cl_mem buffer = caller_buffer(caller, kinds[i].flags, 2 * MB, kinds[i].host);
        anydma_region_t *whole = caller_wrap(caller, buffer, 0, 2 * MB);
        anydma_region_t *part = caller_wrap(caller, buffer, 4099, MB);
        anydma_region_t *host = region_on(caller->dma, "host", MB);

        assert_int_equal(info_of(part).traits & IN_RAM, IN_RAM);
        region_fill(caller->dma, whole, 0, 2 * MB, 9);
        region_fill(caller->dma, host, 0, MB, i);
        copy_with(part, 0, host, 0, 1001, 0, "cpu-copy");
        copy_with(part, 1001, host, 1001, MB - 1001, 0, "device-upload");
        assert_int_equal(map_count(buffer), 0);
        assert_buffer(caller->queue, buffer, 0, 4099, 9, 0);
        assert_buffer(caller->queue, buffer, 4099, MB, i, 0);
        assert_buffer(caller->queue, buffer, 4099 + MB, MB - 4099, 9, 4099 + MB);
        anydma_region_release(host);
        anydma_region_release(part);
        anydma_region_release(whole);
        clReleaseMemObject(buffer);
    }
    free(pages);
}

static void buffers_that_shut_the_host_out_still_copy(void **state)
{
    static const cl_mem_flags flags[] = {CL_MEM_HOST_NO_ACCESS, CL_MEM_HOST_READ_ONLY,
                                         CL_MEM_HOST_WRITE_ONLY};
    struct caller *caller = *state;

    for (size_t i = 0; i < LENGTH_OF(flags); i++) {
        cl_mem parent = caller_buffer(caller, flags[i], 6 * MB, NULL);
        cl_mem buffer = caller_sub_buffer(parent, 4096, 5 * MB + 8);
        anydma_region_t *region = caller_wrap(caller, buffer, 0, 5 * MB + 8);

        assert_int_equal(info_of(region).traits & ANYDMA_TRAIT_CPU_MAPPED, 0);
        region_fill(caller->dma, region, 3, 5 * MB + 1, i);
        assert_buffer(caller->queue, parent, 4096 + 3, 5 * MB + 1, i, 0);
        assert_region(caller->dma, region, 4, 5 * MB, i, 1);
        anydma_region_release(region);
        clReleaseMemObject(buffer);
        clReleaseMemObject(parent);
    }
}

static void a_sub_buffer_is_part_of_its_parent(void **state)
{
    struct caller *caller = *state;
    cl_mem parent = caller_buffer(caller, CL_MEM_HOST_NO_ACCESS, MB, NULL);
    cl_mem child = caller_sub_buffer(parent, 64 * KB, 128 * KB);
    anydma_region_t *whole = caller_wrap(caller, parent, 0, MB);
    anydma_region_t *part = caller_wrap(caller, child, 100, 64 * KB);

    region_fill(caller->dma, part, 0, 64 * KB, 3);
    assert_region(caller->dma, whole, 64 * KB + 100, 64 * KB, 3, 0);
    assert_status(anydma_copy(whole, 64 * KB + 109, part, 0, 10, NULL, NULL), -EINVAL);
    assert_route(copy_with(whole, 512 * KB, part, 0, 64 * KB, 0, NULL), "device-copy");
    assert_buffer(caller->queue, parent, 512 * KB, 64 * KB, 3, 0);
    anydma_region_release(part);
    anydma_region_release(whole);
    clReleaseMemObject(child);
    clReleaseMemObject(parent);
}

static void wrong_handles_are_refused(void **state)
{
    struct caller *caller = *state;
    anydma_t *dma = caller->dma;
    cl_context other = clCreateContext(NULL, 1, caller->devices, NULL, NULL, NULL);
    cl_mem buffer = clCreateBuffer(other, 0, 1000, NULL, NULL);
    cl_image_format format = {CL_RGBA, CL_UNORM_INT8};
    cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 8};
    cl_mem image = clCreateImage(other, 0, &format, &shape, NULL, NULL);
    const struct {
        anydma_native_t native;
        uint64_t size;
        int status;
        const char *text;
    } cases[] = {
        {{.buffer = buffer}, 1001, -ERANGE, "cl_mem of 1000"},
        {{.buffer = buffer, .offset = 1}, 1000, -ERANGE, "offset 1"},
        {{.buffer = buffer, .offset = UINT64_MAX}, 2, -ERANGE, ""},
        {{.buffer = image}, 8, -EINVAL, "image"},
        {{.context = other}, 8, -EINVAL, "buffer"},
        {{.buffer = buffer, .context = caller->context}, 8, -EINVAL, "does not belong"},
        {{.buffer = buffer, .device = caller->devices[1]}, 8, -EINVAL, "not a device of"},
    };
    anydma_region_t *region;

    assert_non_null(image);
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        assert_status(try_wrap(dma, "opencl", cases[i].native, cases[i].size, &region),
                      cases[i].status);
        assert_contains(anydma_last_error(), cases[i].text);
    }
    clReleaseMemObject(image);
    clReleaseMemObject(buffer);
    clReleaseContext(other);
}

static void a_sub_device_counts_as_its_parent(void **state)
{
    struct caller *caller = *state;
    const cl_device_partition_property one_core[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 0, 0};
    cl_device_id part;
    anydma_region_t *region;

    assert_cl(clCreateSubDevices(caller->devices[1], one_core, 1, &part, NULL));

    cl_context context = clCreateContext(NULL, 1, &part, NULL, NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, 0, KB, NULL, NULL);

    assert_ok(try_wrap(caller->dma, "opencl", (anydma_native_t){.buffer = buffer}, KB, &region));
    assert_string_equal(info_of(region).device, "opencl:1");
    region_fill(caller->dma, region, 0, KB, 4);
    assert_region(caller->dma, region, 0, KB, 4, 0);
    anydma_region_release(region);
    clReleaseMemObject(buffer);
    clReleaseContext(context);
    clReleaseDevice(part);
}

/* Unmapped, as a discrete GPU's memory is: host memory takes other hops. */
static anydma_region_t *unmapped_on(anydma_t *dma, cl_context context, const char *device)
{
    anydma_native_t native = {.buffer =
                                  clCreateBuffer(context, CL_MEM_HOST_NO_ACCESS, MB, NULL, NULL)};
    anydma_region_t *region;

    assert_ok(try_wrap(dma, device, native, MB, &region));
    clReleaseMemObject(native.buffer);
    return region;
}

static void only_devices_of_one_context_copy_to_each_other(void **state)
{
    struct caller *caller = *state;
    cl_context other = clCreateContext(NULL, 2, caller->devices, NULL, NULL, NULL);
    anydma_region_t *first = unmapped_on(caller->dma, caller->context, "opencl:0");
    anydma_region_t *second = unmapped_on(caller->dma, caller->context, "opencl:1");
    anydma_region_t *apart = unmapped_on(caller->dma, other, "opencl:1");
    anydma_copy_opts_t p2p = {.struct_size = sizeof p2p, .route = "device-p2p"};

    assert_ptr_equal(native_of(second).device, caller->devices[1]);
    region_fill(caller->dma, first, 0, MB, 5);
    assert_route(copy_with(second, 7, first, 1, MB - 7, 0, "device-p2p"), "device-p2p");
    assert_buffer(caller->queue, native_of(second).buffer, 7, MB - 7, 5, 1);
    assert_status(anydma_copy(apart, 0, first, 0, MB, &p2p, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "different contexts");
    anydma_region_release(apart);
    anydma_region_release(second);
    anydma_region_release(first);
    clReleaseContext(other);
}

#define WRITERS 4
#define STRIPE (64 * KB + 3)

struct writer {
    pthread_t thread;
    anydma_region_t *device, *host;
    uint64_t offset;
    const char *route;
    int status;
};

static void *writer_run(void *arg)
{
    struct writer *writer = arg;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = writer->route};

    for (int i = 0; i < 100 && !writer->status; i++)
        writer->status = anydma_copy(writer->device, writer->offset, writer->host, writer->offset,
                                     STRIPE, &opts, NULL);
    return NULL;
}

static void threads_share_one_mapping(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *device = region_on(caller->dma, "opencl", WRITERS * STRIPE);
    anydma_region_t *host = region_on(caller->dma, "host", WRITERS * STRIPE);
    struct writer writers[WRITERS];

    region_fill(caller->dma, host, 0, WRITERS * STRIPE, 6);
    for (size_t i = 0; i < WRITERS; i++) {
        writers[i] = (struct writer){.device = device,
                                     .host = host,
                                     .offset = i * STRIPE,
                                     .route = i ? "cpu-copy" : "device-upload"};
        assert_int_equal(pthread_create(&writers[i].thread, NULL, writer_run, &writers[i]), 0);
    }
    for (size_t i = 0; i < WRITERS; i++) {
        pthread_join(writers[i].thread, NULL);
        assert_ok(writers[i].status);
    }
    assert_int_equal(map_count(native_of(device).buffer), 0);
    assert_region(caller->dma, device, 0, WRITERS * STRIPE, 6, 0);
    anydma_region_release(host);
    anydma_region_release(device);
}

static void threads_that_started_first_copy_in_each_context(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *host = region_on(caller->dma, "host", 2 * MB);

    region_fill(caller->dma, host, 0, MB, 7);
    copy_with(host, MB, host, 0, MB, 0, NULL);

    cl_mem buffer = caller_buffer(caller, 0, MB, NULL);
    anydma_region_t *theirs = caller_wrap(caller, buffer, 0, MB);
    anydma_region_t *ours = region_on(caller->dma, "opencl:0", MB);

    copy_with(ours, 0, host, MB, MB, 0, "device-upload");
    copy_with(theirs, 0, ours, 0, MB, 0, "device-download,device-upload");
    assert_buffer(caller->queue, buffer, 0, MB, 7, 0);
    anydma_region_release(ours);
    anydma_region_release(theirs);
    anydma_region_release(host);
    clReleaseMemObject(buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(files_reach_allocated_memory_directly),
        caller_test(pages_last_as_long_as_the_caller_retains_the_buffer),
        caller_test(a_buffer_over_the_limit_is_explained),
        caller_test(wrapped_buffers_of_every_storage_go_direct),
        caller_test(buffers_that_shut_the_host_out_still_copy),
        caller_test(a_sub_buffer_is_part_of_its_parent),
        caller_test(wrong_handles_are_refused),
        caller_test(a_sub_device_counts_as_its_parent),
        caller_test(only_devices_of_one_context_copy_to_each_other),
        caller_test(threads_share_one_mapping),
        caller_test(threads_that_started_first_copy_in_each_context),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
