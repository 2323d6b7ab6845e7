/* The OpenCL loader's functions, and its error codes in our terms. */
#ifndef DEVICE_OPENCL_LOADER_H
#define DEVICE_OPENCL_LOADER_H

#include "base/fault.h"

/* Everything that is called without a check for an extension is in OpenCL 1.2. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>

/* X(name, optional) */
#define OPENCL_FUNCTIONS(X)                                                                        \
    X(GetPlatformIDs, false)                                                                       \
    X(GetPlatformInfo, false)                                                                      \
    X(GetDeviceIDs, false)                                                                         \
    X(GetDeviceInfo, false)                                                                        \
    X(GetExtensionFunctionAddressForPlatform, false)                                               \
    X(CreateContext, false)                                                                        \
    X(GetContextInfo, false)                                                                       \
    X(RetainContext, false)                                                                        \
    X(ReleaseContext, false)                                                                       \
    X(CreateCommandQueue, false)                                                                   \
    X(ReleaseCommandQueue, false)                                                                  \
    X(Flush, false)                                                                                \
    X(Finish, false)                                                                               \
    X(CreateBuffer, false)                                                                         \
    X(CreateBufferWithProperties, true)                                                            \
    X(GetMemObjectInfo, false)                                                                     \
    X(SetMemObjectDestructorCallback, false)                                                       \
    X(RetainMemObject, false)                                                                      \
    X(ReleaseMemObject, false)                                                                     \
    X(EnqueueReadBuffer, false)                                                                    \
    X(EnqueueWriteBuffer, false)                                                                   \
    X(EnqueueCopyBuffer, false)                                                                    \
    X(EnqueueFillBuffer, false)                                                                    \
    X(EnqueueMapBuffer, false)                                                                     \
    X(EnqueueUnmapMemObject, false)                                                                \
    X(CreateUserEvent, false)                                                                      \
    X(SetUserEventStatus, false)                                                                   \
    X(GetEventInfo, false)                                                                         \
    X(WaitForEvents, false)                                                                        \
    X(RetainEvent, false)                                                                          \
    X(ReleaseEvent, false)

struct opencl_api {
#define X(name, optional) __typeof__(cl##name) *(name);
    OPENCL_FUNCTIONS(X)
#undef X
};

int opencl_api_load(struct opencl_api *cl, struct fault *fault);

/* Fills in `fault` for a failed call, and returns its code, which is never 0. */
int opencl_fault(struct fault *fault, cl_int status, const char *call);

#endif
