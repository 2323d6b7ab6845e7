/* The OpenCL runtime's own view of a region, for rivals to use and for checks to go around anydma.
 */
#ifndef BENCH_OPENCL_RIVAL_H
#define BENCH_OPENCL_RIVAL_H

#include "harness.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

struct opencl_buffer {
    anydma_region_t *region;
    cl_command_queue queue;
    cl_mem memory;
    uint64_t size;
};

/* Allocates on opencl:0, and fills it with stamps. */
void opencl_buffer_open(struct opencl_buffer *buffer, anydma_t *dma, uint64_t size);
void opencl_buffer_close(struct opencl_buffer *buffer);
void opencl_buffer_spoil(const struct opencl_buffer *buffer);
void opencl_buffer_check(const struct opencl_buffer *buffer);

#endif
