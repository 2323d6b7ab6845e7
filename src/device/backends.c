#include "device/backends.h"

extern const struct backend host_backend, emu_backend, cuda_backend, hip_backend, ze_backend,
    xrt_backend, opencl_backend, vulkan_backend, p2pmem_backend;

#ifdef HAVE_BACKEND_CUDA
#define CUDA_BACKEND (&cuda_backend)
#else
#define CUDA_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_HIP
#define HIP_BACKEND (&hip_backend)
#else
#define HIP_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_ZE
#define ZE_BACKEND (&ze_backend)
#else
#define ZE_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_XRT
#define XRT_BACKEND (&xrt_backend)
#else
#define XRT_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_OPENCL
#define OPENCL_BACKEND (&opencl_backend)
#else
#define OPENCL_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_VULKAN
#define VULKAN_BACKEND (&vulkan_backend)
#else
#define VULKAN_BACKEND NULL
#endif
#ifdef HAVE_BACKEND_P2PMEM
#define P2PMEM_BACKEND (&p2pmem_backend)
#else
#define P2PMEM_BACKEND NULL
#endif

const struct backend_entry backends[BACKEND_COUNT] = {
    {"host", &host_backend, NULL, false},
    {"cuda", CUDA_BACKEND, "NVIDIA's driver", false},
    {"hip", HIP_BACKEND, "ROCm's HIP runtime", false},
    {"ze", ZE_BACKEND, "the Level Zero loader and Intel's GPU or NPU driver", false},
    {"xrt", XRT_BACKEND, "XRT", false},
    {"opencl", OPENCL_BACKEND, "an OpenCL loader and driver", true},
    {"vulkan", VULKAN_BACKEND, "the Vulkan loader and a driver", false},
    {"p2pmem", P2PMEM_BACKEND, "sysfs", false},
    {"emu", &emu_backend, NULL, false},
};

size_t backend_number(const struct backend *backend)
{
    size_t number = 0;

    while (number < BACKEND_COUNT - 1 && backends[number].backend != backend)
        number++;
    return number;
}
