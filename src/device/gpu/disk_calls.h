/*
 * The calls, structs and codes that cuFile and hipFile have in common. A test checks them against
 * each vendor's header.
 */
#ifndef DEVICE_GPU_DISK_CALLS_H
#define DEVICE_GPU_DISK_CALLS_H

#include <stddef.h>
#include <stdint.h>

enum {
    DISK_HANDLE_FD = 1,
    /* Of offsets, lengths and addresses. Anything else is bounced, or refused by the driver. */
    DISK_ALIGN = 4096,
};

/* X(our name, cuFile's, hipFile's, code, meaning). Reads and writes return the code negated. */
#define DISK_ERRORS(X)                                                                             \
    X(DISK_NO_DRIVER, CU_FILE_DRIVER_NOT_INITIALIZED, hipFileDriverNotInitialized, 5001,           \
      "its driver is not loaded")                                                                  \
    X(DISK_WRONG_DRIVER, CU_FILE_DRIVER_VERSION_MISMATCH, hipFileDriverVersionMismatch, 5004,      \
      "its driver is of another release")                                                          \
    X(DISK_WRONG_PLATFORM, CU_FILE_PLATFORM_NOT_SUPPORTED, hipFilePlatformNotSupported, 5007,      \
      "this machine is not supported")                                                             \
    X(DISK_WRONG_FILESYSTEM, CU_FILE_IO_NOT_SUPPORTED, hipFileIONotSupported, 5008,                \
      "this filesystem or disk is not supported")                                                  \
    X(DISK_WRONG_GPU, CU_FILE_DEVICE_NOT_SUPPORTED, hipFileDeviceNotSupported, 5009,               \
      "this GPU is not supported")                                                                 \
    X(DISK_WRONG_MEMORY, CU_FILE_CUDA_MEMORY_TYPE_INVALID, hipFileHipMemoryTypeInvalid, 5013,      \
      "this kind of memory is not supported")                                                      \
    X(DISK_PIN_LIMIT, CU_FILE_INVALID_MAPPING_SIZE, hipFileInvalidMappingSize, 5016,               \
      "more would be pinned than is allowed")                                                      \
    X(DISK_PAST_PIN, CU_FILE_INVALID_MAPPING_RANGE, hipFileInvalidMappingRange, 5017,              \
      "the range is longer than what was registered there")                                        \
    X(DISK_WRONG_FILE, CU_FILE_INVALID_FILE_TYPE, hipFileInvalidFileType, 5018,                    \
      "this kind of file is not supported")                                                        \
    X(DISK_PINNED_ALREADY, CU_FILE_MEMORY_ALREADY_REGISTERED, hipFileMemoryAlreadyRegistered,      \
      5023, "the address is registered already")                                                   \
    X(DISK_DENIED, CU_FILE_PERMISSION_DENIED, hipFilePermissionDenied, 5025,                       \
      "access to its driver or the file is denied")                                                \
    X(DISK_OPEN_ALREADY, CU_FILE_DRIVER_ALREADY_OPEN, hipFileDriverAlreadyOpen, 5026,              \
      "its driver is open already")                                                                \
    X(DISK_INTERNAL, CU_FILE_INTERNAL_ERROR, hipFileInternalError, 5030,                           \
      "it has no direct path for this, or an internal error")                                      \
    X(DISK_DISABLED, CU_FILE_IO_DISABLED, hipFileIODisabled, 5034,                                 \
      "its settings exclude this file")                                                            \
    X(DISK_PIN_FAILED, CU_FILE_GPU_MEMORY_PINNING_FAILED, hipFileGPUMemoryPinningFailed, 5036,     \
      "the memory cannot be pinned")

#define DISK_DECLARE_ERROR(name, cufile, hipfile, code, meaning) name = (code),

enum {
    DISK_ERRORS(DISK_DECLARE_ERROR)
};

struct disk_status {
    unsigned code;
    unsigned runtime_code;
};

struct disk_descriptor {
    unsigned type;
    union {
        int fd;
        void *win32;
    } handle;
    const void *operations;
};

/* Applied to a vendor's types too, by the tests of its header. */
#define DISK_PROTOTYPES(status, descriptor)                                                        \
    status (*driver_open)(void);                                                                   \
    status (*handle_register)(void **, __typeof__(descriptor) *);                                  \
    void (*handle_deregister)(void *);                                                             \
    status (*buffer_register)(const void *, size_t, int);                                          \
    status (*buffer_deregister)(const void *);                                                     \
    long (*read)(void *, void *, size_t, int64_t, int64_t);                                        \
    long (*write)(void *, const void *, size_t, int64_t, int64_t);

/* X(member, call): a vendor's symbol is its prefix and then `call`. */
#define DISK_SYMBOLS(X)                                                                            \
    X(driver_open, DriverOpen)                                                                     \
    X(handle_register, HandleRegister)                                                             \
    X(handle_deregister, HandleDeregister)                                                         \
    X(buffer_register, BufRegister)                                                                \
    X(buffer_deregister, BufDeregister)                                                            \
    X(read, Read)                                                                                  \
    X(write, Write)

/* A vendor's table of calls begins with this. */
struct disk_calls {
    DISK_PROTOTYPES(struct disk_status, struct disk_descriptor)
};

#endif
