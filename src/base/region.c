#include "base/region.h"

uint64_t region_new_serial(void)
{
    static atomic_uint_least64_t last;

    return ++last;
}
