/* What the benchmarks copy: memory and files whose bytes can be checked. */
#include "harness.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PIECE (8 * MB)

static uint64_t stamp_at(uint64_t position)
{
    return (position + 1) * 0x9e3779b97f4a7c15;
}

void stamp_fill(void *bytes, uint64_t length, uint64_t position)
{
    for (uint64_t i = 0; i < length / 8; i++)
        ((uint64_t *)bytes)[i] = stamp_at(position + 8 * i);
}

void stamp_check(const void *bytes, uint64_t length, uint64_t position)
{
    for (uint64_t i = 0; i < length / 8; i++) {
        if (((const uint64_t *)bytes)[i] != stamp_at(position + 8 * i))
            bench_fail("wrong bytes at offset %" PRIu64, position + 8 * i);
    }
}

void stamp_spoil(void *bytes, uint64_t length)
{
    for (uint64_t i = 0; i < length / 8; i += 64)
        ((uint64_t *)bytes)[i] = 0;
}

anydma_region_t *host_open(anydma_t *dma, uint64_t size, unsigned char **bytes)
{
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_region_t *region;

    must(anydma_region_alloc(dma, "host", size, NULL, &region));
    must(anydma_region_info(region, &info));
    stamp_fill(*bytes = info.pointer, size, 0);
    return region;
}

const char *device_title(anydma_t *dma, const char *name)
{
    static char title[256];
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    must(anydma_device_find(dma, name, &info));
    snprintf(title, sizeof title, "%s is %s%s", info.name, info.label,
             info.kind == ANYDMA_DEVICE_CPU ? ", a CPU device" : "");
    return title;
}

void file_evict(int fd)
{
    must(fdatasync(fd));
    must(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
}

int stamp_file(const char *name, uint64_t size, char path[4096])
{
    const char *folder = getenv("BENCH_DIR");

    snprintf(path, 4096, "%s/anydma-bench-%s", folder && *folder ? folder : ".", name);

    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    void *piece = malloc(PIECE);

    if (fd < 0 || !piece || (size && posix_fallocate(fd, 0, (off_t)size)))
        bench_fail("cannot make %s of %" PRIu64 " bytes; set BENCH_DIR to a disk with room", path,
                   size);
    for (uint64_t at = 0; at < size; at += PIECE) {
        uint64_t count = size - at < PIECE ? size - at : PIECE;

        stamp_fill(piece, count, at);
        must(pwrite(fd, piece, count, (off_t)at) != (ssize_t)count);
    }
    free(piece);
    file_evict(fd);
    return fd;
}

void stamp_file_check(const char *path, uint64_t size, uint64_t position)
{
    int fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC);
    void *piece = aligned_alloc(2 * MB, PIECE);

    if (fd < 0 || !piece)
        bench_fail("cannot read %s with O_DIRECT", path);
    for (uint64_t at = 0; at < size; at += PIECE) {
        uint64_t count = size - at < PIECE ? size - at : PIECE;

        must(pread(fd, piece, PIECE, (off_t)at) != (ssize_t)count);
        stamp_check(piece, count, position + at);
    }
    free(piece);
    close(fd);
}
