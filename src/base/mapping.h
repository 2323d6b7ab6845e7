/* What the address space holds at a range, asked without touching it. */
#ifndef BASE_MAPPING_H
#define BASE_MAPPING_H

#include "base/fault.h"

#define MAPPING_PRESENT (1U << 0) /* mapped, if only as a reservation */
#define MAPPING_READ (1U << 1)
#define MAPPING_WRITE (1U << 2)
#define MAPPING_ALL (MAPPING_PRESENT | MAPPING_READ | MAPPING_WRITE)

#define TRAITS_OF_BAR (ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED)

enum mapping_kind {
    MAPPING_MEMORY, /* ordinary memory, or a file */
    MAPPING_BAR,    /* some of it is, or may be, on a device */
    MAPPING_P2PMEM, /* all of it comes from the p2pmem/allocate of one device, ... */
};

struct mapping {
    unsigned access;
    enum mapping_kind kind;
    char provider[ANYDMA_NAME_SIZE]; /* ... at this PCI address */
};

/* The MAPPING_* that hold for every byte. Without /proc, all that is present counts as usable. */
unsigned mapping_access(const void *pointer, uint64_t length);

/* The same, and what is behind the range. Without /proc, everything is ordinary memory. */
struct mapping mapping_describe(const void *pointer, uint64_t length);

/* Judges a range's `access` for a copy: -EFAULT, or 0 with ANYDMA_TRAIT_READ_ONLY added if it is.
 */
int mapping_admit(unsigned access, const void *pointer, uint64_t length, uint64_t *flags,
                  struct fault *fault);

#endif
