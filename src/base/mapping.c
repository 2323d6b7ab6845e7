#include "base/mapping.h"

#include "base/arith.h"
#include "base/pages.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* PROCMAP_QUERY of Linux 6.11. */
struct map_query {
    uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define MAP_QUERY _IOWR('f', 17, struct map_query)
#define MAP_QUERY_READABLE 1
#define MAP_QUERY_WRITABLE 2
#define MAP_QUERY_SHARED 8

/* A walk over the kernel's areas, from `at` to `end`. */
struct walk {
    uint64_t start, at, end;
    bool wants_kind;
    struct mapping found;
};

static bool name_is_a_drivers(const char *name)
{
    struct stat status;

    /* VFIO's devices have no node. Only /dev is looked at, since stat() elsewhere may hang. */
    return !strncmp(name, "anon_inode:", strlen("anon_inode:")) ||
           (!strncmp(name, "/dev/", strlen("/dev/")) && !stat(name, &status) &&
            S_ISCHR(status.st_mode));
}

/*
 * A driver maps a BAR as bare page frames (VM_PFNMAP). /proc/self/smaps shows that, but only after
 * walking the page tables of all before it. This hint, harmless to real pages, is refused for them.
 */
static bool area_has_bare_frames(uint64_t address)
{
    return madvise((void *)(uintptr_t)align_down(address, pages_base_size()), 1, MADV_COLD) &&
           errno == EINVAL;
}

/* In sysfs a PCI function's folder is named for its address. */
static struct mapping shared_area_describe(uint64_t address, const char *name)
{
    struct mapping area = {.kind = MAPPING_MEMORY};

    if (!fnmatch("/*/*:??:??.?/p2pmem/allocate", name, 0)) {
        const char *end = name + strlen(name) - strlen("/p2pmem/allocate");
        const char *folder = (const char *)memrchr(name, '/', (size_t)(end - name)) + 1;

        area.kind = MAPPING_P2PMEM;
        snprintf(area.provider, sizeof area.provider, "%.*s", (int)(end - folder), folder);
    } else if (!fnmatch("/*/*:??:??.?/resource[0-5]*", name, 0) ||
               (name_is_a_drivers(name) && area_has_bare_frames(address))) {
        area.kind = MAPPING_BAR;
    }
    return area;
}

/* Takes in the area that holds walk->at. `flags` are MAP_QUERY_*. */
static void walk_step(struct walk *walk, uint64_t area_end, uint64_t flags, const char *name)
{
    struct mapping area = {.kind = MAPPING_MEMORY}, *found = &walk->found;

    if (walk->wants_kind && (flags & MAP_QUERY_SHARED))
        area = shared_area_describe(walk->at, name);
    area.access = MAPPING_PRESENT | (flags & MAP_QUERY_READABLE ? MAPPING_READ : 0) |
                  (flags & MAP_QUERY_WRITABLE ? MAPPING_WRITE : 0);
    if (walk->at == walk->start)
        *found = area;
    found->access &= area.access;
    /* The way that a BAR is copied suits any mixture. */
    if (area.kind != found->kind || strcmp(area.provider, found->provider) != 0)
        found->kind = MAPPING_BAR;
    walk->at = area_end;
}

/* Returns false if this kernel cannot answer. */
static bool walk_query(struct walk *walk, int fd)
{
    char name[PATH_MAX];

    while (walk->at < walk->end) {
        struct map_query query = {.size = sizeof query, .address = walk->at};

        name[0] = '\0';
        if (walk->wants_kind) {
            query.name = (uintptr_t)name;
            query.name_size = sizeof name;
        }
        if (ioctl(fd, MAP_QUERY, &query))
            return errno == ENOENT;
        walk_step(walk, query.end, query.flags, name);
    }
    return true;
}

static void walk_parse(struct walk *walk, FILE *maps)
{
    char *line = NULL, rights[5];
    size_t capacity = 0;

    while (walk->at < walk->end && getline(&line, &capacity, maps) > 0) {
        char *rest;
        uint64_t first = strtoull(line, &rest, 16), last = strtoull(rest + 1, &rest, 16);
        int name_at = 0;

        if (last <= walk->at)
            continue;
        if (first > walk->at || sscanf(rest, "%4s %*s %*s %*s %n", rights, &name_at) != 1)
            break;
        rest[strcspn(rest, "\n")] = '\0';
        walk_step(walk, last,
                  (rights[0] == 'r' ? MAP_QUERY_READABLE : 0) |
                      (rights[1] == 'w' ? MAP_QUERY_WRITABLE : 0) |
                      (rights[3] == 's' ? MAP_QUERY_SHARED : 0),
                  rest + name_at);
    }
    free(line);
}

static struct mapping mapping_walk(const void *pointer, uint64_t length, bool wants_kind)
{
    uint64_t start = (uintptr_t)pointer;
    struct walk walk = {start, start, 0, wants_kind, {.access = MAPPING_ALL}};

    if (__builtin_add_overflow(start, length, &walk.end))
        return (struct mapping){0};

    FILE *maps = fopen("/proc/thread-self/maps", "re");

    if (!maps) {
        start = align_down(start, pages_base_size());
        if (!msync((void *)(uintptr_t)start, walk.end - start, MS_ASYNC))
            walk.at = walk.end;
    } else {
        if (!walk_query(&walk, fileno(maps)))
            walk_parse(&walk, maps);
        fclose(maps);
    }
    return walk.at < walk.end ? (struct mapping){0} : walk.found;
}

unsigned mapping_access(const void *pointer, uint64_t length)
{
    return mapping_walk(pointer, length, false).access;
}

struct mapping mapping_describe(const void *pointer, uint64_t length)
{
    return mapping_walk(pointer, length, true);
}

int mapping_admit(unsigned access, const void *pointer, uint64_t length, uint64_t *flags,
                  struct fault *fault)
{
    if (!(access & MAPPING_READ))
        return fault_set(fault, -EFAULT, 0, "the %" PRIu64 " bytes at %p are %s", length, pointer,
                         access ? "reserved, but not backed yet" : "not mapped");
    if (!(access & MAPPING_WRITE))
        *flags |= ANYDMA_TRAIT_READ_ONLY;
    return 0;
}
