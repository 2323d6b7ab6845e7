#include "device/opencl/loader.h"

#include "base/arith.h"
#include "base/library.h"

static const char *const files[] = {"libOpenCL.so.1", "libOpenCL.so", NULL};

static const struct symbol symbols[] = {
#define X(name, optional) {"cl" #name, offsetof(struct opencl_api, name), optional},
    OPENCL_FUNCTIONS(X)
#undef X
};

#define ROW(native, code)                                                                          \
    {                                                                                              \
        native, -(code), #native                                                                   \
    }

static const struct native_error errors[] = {
    ROW(CL_DEVICE_NOT_FOUND, ENODEV),
    ROW(CL_DEVICE_NOT_AVAILABLE, ENODEV),
    ROW(CL_PLATFORM_NOT_FOUND_KHR, ENODEV),
    ROW(CL_MEM_OBJECT_ALLOCATION_FAILURE, ENOMEM),
    ROW(CL_OUT_OF_RESOURCES, ENOMEM),
    ROW(CL_OUT_OF_HOST_MEMORY, ENOMEM),
    ROW(CL_INVALID_BUFFER_SIZE, ENOMEM),
    ROW(CL_INVALID_HOST_PTR, EFAULT),
    ROW(CL_MAP_FAILURE, EIO),
    ROW(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, EIO),
    ROW(CL_INVALID_COMMAND_QUEUE, EIO),
    ROW(CL_MEM_COPY_OVERLAP, EINVAL),
    ROW(CL_MISALIGNED_SUB_BUFFER_OFFSET, EINVAL),
    ROW(CL_INVALID_VALUE, EINVAL),
    ROW(CL_INVALID_PLATFORM, EINVAL),
    ROW(CL_INVALID_DEVICE, EINVAL),
    ROW(CL_INVALID_CONTEXT, EINVAL),
    ROW(CL_INVALID_QUEUE_PROPERTIES, EINVAL),
    ROW(CL_INVALID_MEM_OBJECT, EINVAL),
    ROW(CL_INVALID_EVENT, EINVAL),
    ROW(CL_INVALID_EVENT_WAIT_LIST, EINVAL),
    ROW(CL_INVALID_OPERATION, EINVAL),
    ROW(CL_INVALID_PROPERTY, EINVAL),
};

int opencl_api_load(struct opencl_api *cl, struct fault *fault)
{
    return library_load(files, symbols, COUNT_OF(symbols), cl, fault);
}

int opencl_fault(struct fault *fault, cl_int status, const char *call)
{
    return fault_native(fault, errors, COUNT_OF(errors), status, call);
}
