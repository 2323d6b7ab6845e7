/* What the address space holds at a range, asked without touching it. */
#ifndef BASE_MAPPING_H
#define BASE_MAPPING_H

#include <stdint.h>

#define MAPPING_PRESENT (1U << 0) /* mapped, if only as a reservation */
#define MAPPING_READ (1U << 1)
#define MAPPING_WRITE (1U << 2)
#define MAPPING_ALL (MAPPING_PRESENT | MAPPING_READ | MAPPING_WRITE)

/* The MAPPING_* that hold for every byte. Without /proc, all that is present counts as usable. */
unsigned mapping_access(const void *pointer, uint64_t length);

#endif
