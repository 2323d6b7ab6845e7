/* What the tests on the OpenCL and Vulkan stand-ins share. */
#ifndef OPENCL_SWEEP_H
#define OPENCL_SWEEP_H

#include "support/support.h"

#include <stdatomic.h>

/* A context whose emu device exports and imports dma-bufs. */
anydma_t *context_with_dmabuf_peer(void);

/*
 * Copies from emu through `device` to the host, in a new context each time, with `*fail_call` set
 * to 1, 2, ... until it is not reached. Each run delivers the bytes, or is -ENOMEM and says
 * `native_name`; and leaves no descriptor open and `*held` at 0.
 */
void assert_any_call_may_fail(const char *device, atomic_int *fail_call, const atomic_int *held,
                              const char *native_name);

#endif
