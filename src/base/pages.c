#include "base/pages.h"

#include "base/arith.h"
#include "base/sysfs.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define THP_FOLDER "/sys/kernel/mm/transparent_hugepage"
#define MAX_MAPPING ((uint64_t)1 << 56)

static uint64_t pmd_size;
static bool transparent_enabled;

static void pages_probe(void)
{
    char line[128];

    if (sysfs_read(line, sizeof line, THP_FOLDER "/hpage_pmd_size"))
        pmd_size = strtoull(line, NULL, 10);
    transparent_enabled =
        sysfs_read(line, sizeof line, THP_FOLDER "/enabled") && !strstr(line, "[never]");
}

uint64_t pages_base_size(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t pages_transparent_size(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, pages_probe);
    return transparent_enabled ? pmd_size : 0;
}

bool pages_size_supported(uint64_t page_size)
{
    char path[96];

    if (page_size == pages_base_size() || page_size == pages_transparent_size())
        return true;
    snprintf(path, sizeof path, "/sys/kernel/mm/hugepages/hugepages-%" PRIu64 "kB",
             page_size / KIB);
    return is_aligned(page_size, KIB) && (page_size == pmd_size || access(path, F_OK) == 0);
}

static bool pages_map_reserved(struct pages *pages, uint64_t size, uint64_t page_size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | __builtin_ctzll(page_size) << 26;
    uint64_t length = align_up(size, page_size);
    void *base = mmap(NULL, length, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (base == MAP_FAILED)
        return false;
    *pages = (struct pages){base, length, page_size};
    return true;
}

int pages_map(struct pages *pages, uint64_t size, uint64_t page_size, struct fault *fault)
{
    uint64_t small = pages_base_size(), huge = pages_transparent_size();

    if (size > MAX_MAPPING)
        return fault_errno(fault, ENOMEM, "cannot map %" PRIu64 " bytes", size);
    size = max_u64(size, 1);
    if (page_size > small && pages_map_reserved(pages, size, page_size))
        return 0;

    bool want_huge = huge && (page_size ? page_size > small : size >= huge);
    uint64_t alignment = want_huge ? huge : small;
    uint64_t length = align_up(size, page_size > small ? alignment : small);
    uint64_t slack = alignment - small;
    unsigned char *raw =
        mmap(NULL, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (raw == MAP_FAILED)
        return fault_errno(fault, errno, "cannot map %" PRIu64 " bytes", size);

    uint64_t lead = align_up((uintptr_t)raw, alignment) - (uintptr_t)raw;

    if (lead)
        munmap(raw, lead);
    if (slack > lead)
        munmap(raw + lead + length, slack - lead);
    *pages = (struct pages){raw + lead, length, alignment};
    if (want_huge || page_size)
        madvise(pages->base, length, want_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return 0;
}

void pages_unmap(struct pages *pages)
{
    if (pages->base)
        munmap(pages->base, pages->length);
    pages->base = NULL;
}
