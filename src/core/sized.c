#include "core/sized.h"

#include "core/context.h"

#include <string.h>

/* No struct will grow past this, so a larger size is one that was never set. */
#define MAX_STRUCT_SIZE 16384

static size_t size_claimed(const void *theirs, struct sizing sizing)
{
    size_t size;

    memcpy(&size, theirs, sizeof size);
    return size ? size : sizing.first;
}

static int size_check(size_t size, struct fault *fault)
{
    if (size < sizeof size || size > MAX_STRUCT_SIZE)
        return fault_set(fault, size > MAX_STRUCT_SIZE ? -E2BIG : -EINVAL, 0,
                         "a struct_size of %zu makes no sense; start from ANYDMA_INIT()", size);
    return 0;
}

int sized_read(void *ours, const void *theirs, struct sizing sizing, struct fault *fault)
{
    size_t size = theirs ? size_claimed(theirs, sizing) : 0;
    int code = theirs ? size_check(size, fault) : 0;

    memset(ours, 0, sizing.now);
    if (code)
        return code;
    for (size_t at = sizing.now; at < size; at++) {
        if (((const unsigned char *)theirs)[at])
            return fault_set(fault, -E2BIG, 0,
                             "%s sets a field, at byte %zu, that anydma " ANYDMA_VERSION
                             " does not have; upgrade the library",
                             sizing.type, at);
    }
    if (size)
        memcpy(ours, theirs, min_u64(sizing.now, size));
    memcpy(ours, &sizing.now, sizeof sizing.now);
    return 0;
}

void *sized_element(const void *array, size_t index, struct sizing sizing)
{
    return (char *)array + index * size_claimed(array, sizing);
}

int sized_read_at(void *ours, const void *array, size_t index, struct sizing sizing,
                  struct fault *fault)
{
    const void *element = sized_element(array, index, sizing);
    size_t size = size_claimed(element, sizing);

    if (size != size_claimed(array, sizing) || size < sizing.first)
        return fault_set(fault, -EINVAL, 0,
                         "element %zu of an array of %s has a struct_size of %zu; start each from "
                         "ANYDMA_INIT()",
                         index, sizing.type, size);
    return sized_read(ours, element, sizing, fault);
}

int sized_write(void *theirs, const void *ours, struct sizing sizing, struct fault *fault)
{
    size_t size = size_claimed(theirs, sizing);
    int code = size_check(size, fault);

    if (code)
        return code;
    memcpy(theirs, ours, min_u64(sizing.now, size));
    memcpy(theirs, &size, sizeof size);
    if (size > sizing.now)
        memset((char *)theirs + sizing.now, 0, size - sizing.now);
    return 0;
}

int sized_return(void *theirs, const void *ours, struct sizing sizing)
{
    struct fault fault;

    return sized_write(theirs, ours, sizing, &fault) ? error_publish(&fault) : 0;
}

int reserved_check(uint32_t reserved, const char *type, struct fault *fault)
{
    if (!reserved)
        return 0;
    return fault_set(fault, -E2BIG, 0,
                     "%s sets its reserved field; zero it, or upgrade the library", type);
}
