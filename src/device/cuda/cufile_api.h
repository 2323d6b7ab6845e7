/* What cuFile has beyond the calls that it shares with hipFile. Checked against cufile.h. */
#ifndef DEVICE_CUDA_CUFILE_API_H
#define DEVICE_CUDA_CUFILE_API_H

#include "device/gpu/disk_calls.h"

enum {
    CUFILE_IO_ERROR = 5044,

    /* Bit numbers in `control_flags`. */
    CUFILE_COMPAT_MODE = 1,
    CUFILE_POSIX_MODE = 2,
    CUFILE_FALLBACK_MODE = 4,
};

struct cufile_properties {
    unsigned driver_version[2];
    size_t limits[2];
    unsigned status_flags;
    unsigned control_flags;
    unsigned rest[6];
};

struct cufile_calls {
    struct disk_calls disk;
    struct disk_status (*properties)(struct cufile_properties *);
    long (*use_count)(void);
};

#endif
