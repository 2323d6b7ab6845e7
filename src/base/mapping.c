#include "base/mapping.h"

#include "base/arith.h"
#include "base/pages.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* PROCMAP_QUERY of Linux 6.11. The kernel accepts its struct cut short after the fields we use. */
struct map_query {
    uint64_t size, query_flags, address, start, end, flags;
};
#define MAP_QUERY _IOC(_IOC_READ | _IOC_WRITE, 'f', 17, 104)
#define MAP_QUERY_READABLE 1
#define MAP_QUERY_WRITABLE 2

static unsigned access_of(bool readable, bool writable)
{
    return MAPPING_PRESENT | (readable ? MAPPING_READ : 0) | (writable ? MAPPING_WRITE : 0);
}

static bool mapping_query(int fd, uint64_t at, uint64_t end, unsigned *access)
{
    for (*access = MAPPING_ALL; at < end;) {
        struct map_query query = {.size = sizeof query, .address = at};

        if (ioctl(fd, MAP_QUERY, &query)) {
            *access = 0;
            return errno == ENOENT;
        }
        *access &= access_of(query.flags & MAP_QUERY_READABLE, query.flags & MAP_QUERY_WRITABLE);
        at = query.end;
    }
    return true;
}

static unsigned mapping_parse(FILE *maps, uint64_t at, uint64_t end)
{
    unsigned access = MAPPING_ALL;
    char *line = NULL, rights[5];
    size_t capacity = 0;
    uint64_t first, last;

    while (at < end && getline(&line, &capacity, maps) > 0) {
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s", &first, &last, rights) != 3 || first > at)
            break;
        if (last > at) {
            access &= access_of(rights[0] == 'r', rights[1] == 'w');
            at = last;
        }
    }
    free(line);
    return at < end ? 0 : access;
}

unsigned mapping_access(const void *pointer, uint64_t length)
{
    uint64_t start = (uintptr_t)pointer, end;
    unsigned access;

    if (__builtin_add_overflow(start, length, &end))
        return 0;

    FILE *maps = fopen("/proc/thread-self/maps", "re");

    if (!maps) {
        start = align_down(start, pages_base_size());
        return msync((void *)(uintptr_t)start, end - start, MS_ASYNC) ? 0 : MAPPING_ALL;
    }
    if (!mapping_query(fileno(maps), start, end, &access))
        access = mapping_parse(maps, start, end);
    fclose(maps);
    return access;
}
