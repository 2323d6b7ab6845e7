/* An application's side of OpenCL: its own context over both PoCL devices, a queue and a kernel. */
#ifndef OPENCL_CALLER_H
#define OPENCL_CALLER_H

#include "support/support.h"

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>

#define assert_cl(call) assert_int_equal(call, CL_SUCCESS)

struct caller {
    anydma_t *dma;
    cl_device_id devices[2];
    cl_context context;
    cl_command_queue queue; /* on the first device */
};

/* cmocka fixtures: *state is a struct caller. */
int caller_setup(void **state);
int caller_teardown(void **state);
#define caller_test(test) cmocka_unit_test_setup_teardown(test, caller_setup, caller_teardown)

cl_mem caller_buffer(struct caller *caller, cl_mem_flags flags, size_t size, void *host);
cl_mem caller_sub_buffer(cl_mem parent, size_t origin, size_t size);

int try_wrap(anydma_t *dma, const char *device, anydma_native_t native, uint64_t size,
             anydma_region_t **region);
anydma_region_t *caller_wrap(struct caller *caller, cl_mem buffer, uint64_t offset, uint64_t size);
anydma_native_t native_of(anydma_region_t *region);

/* By OpenCL alone, whatever the buffer's host-access flags. */
void assert_buffer(cl_command_queue queue, cl_mem buffer, size_t offset, size_t length,
                   uint64_t seed, uint64_t position);

#endif
