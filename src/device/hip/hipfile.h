/* The hipfile hop, for the rest of the HIP back end. */
#ifndef DEVICE_HIP_HIPFILE_H
#define DEVICE_HIP_HIPFILE_H

#include "device/gpu/disk.h"

extern const struct hop hipfile_hop;
extern struct disk_library hipfile_library;

#endif
