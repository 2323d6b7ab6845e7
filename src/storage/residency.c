/* Asks whether a range of a file is in the page cache, without reading it. */
#include "storage/file.h"

#include "base/arith.h"
#include "base/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451 /* Linux 6.5 */
#endif

/* Mapping a file to ask costs more than a small read saves. */
#define MINCORE_MIN_LENGTH (64 * KIB)
#define MINCORE_PAGES 1024

/* To one who neither owns the file nor may write it, mincore says that every page is there. */
static bool mincore_is_truthful(int fd)
{
    struct stat status;

    return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR || geteuid() == 0 ||
           (!fstat(fd, &status) && status.st_uid == geteuid());
}

static bool mincore_finds_all(int fd, uint64_t start, uint64_t pages)
{
    uint64_t page = pages_base_size();
    unsigned char *map = mmap(NULL, pages * page, PROT_NONE, MAP_SHARED, fd, (off_t)start);
    unsigned char resident[MINCORE_PAGES];
    bool all = map != MAP_FAILED;

    for (uint64_t done = 0; all && done < pages; done += MINCORE_PAGES) {
        uint64_t count = min_u64(pages - done, MINCORE_PAGES);

        all = !mincore(map + done * page, count * page, resident);
        for (uint64_t i = 0; all && i < count; i++)
            all = resident[i] & 1;
    }
    if (map != MAP_FAILED)
        munmap(map, pages * page);
    return all;
}

bool file_is_cached(const struct file *file, uint64_t offset, uint64_t length)
{
    uint64_t page = pages_base_size(), start = align_down(offset, page);
    uint64_t pages = (align_up(offset + length, page) - start) / page;
    uint64_t range[2] = {offset, length};
    uint64_t counts[5] = {0}; /* cached, dirty, under writeback, evicted, recently evicted */

    if (!length)
        return false;
    if (!syscall(SYS_cachestat, file->fd, range, counts, 0))
        return counts[0] >= pages;
    return length >= MINCORE_MIN_LENGTH && mincore_is_truthful(file->fd) &&
           mincore_finds_all(file->fd, start, pages);
}
