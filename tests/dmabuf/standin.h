/*
 * A stand-in for the kernel's dma-bufs, at the system calls that the library makes. Each is a memfd
 * whose mapping faults outside DMA_BUF_IOCTL_SYNC brackets, and is read-only inside one for
 * reading. Tests play the device, with pread and pwrite.
 */
#ifndef DMABUF_STANDIN_H
#define DMABUF_STANDIN_H

#include <stdbool.h>
#include <stdint.h>

struct standin_dmabuf {
    int fd;

    /* For the test to set. */
    const char *exporter;
    bool unwatched;         /* new mappings are a device's, and need no bracket */
    int mmap_error;         /* an errno */
    int begin_error;        /* likewise */
    int end_error;          /* likewise */
    unsigned interruptions; /* so many syncs fail first, with EINTR and EAGAIN in turn */

    /* For the test to read. */
    unsigned brackets; /* that have begun */
    unsigned readers, writers;
    void *mapping;
    uint64_t size, inode;
};

/* One that holds the pattern. */
struct standin_dmabuf *standin_dmabuf_create(const char *exporter, uint64_t size, uint64_t seed);

/* Fails the test if a bracket or a mapping is left. */
void standin_dmabuf_destroy(struct standin_dmabuf *dmabuf);

#endif
