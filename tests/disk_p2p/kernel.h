/*
 * A stand-in for io_uring's dma-buf I/O, in place of the liburing calls that reach the kernel. A
 * memfd is a dma-buf. A request on one is checked as Linux 7.4 would, and then rewritten into an
 * ordinary one on a mapping, so the real kernel moves the bytes, late and in any order. Unlike
 * Linux 7.4 it takes any file, unless told not to. It aborts on what only a bug could ask.
 */
#ifndef DISK_P2P_KERNEL_H
#define DISK_P2P_KERNEL_H

#include <stdatomic.h>
#include <stdbool.h>

struct standin_kernel {
    /* For the test to set. All zeros is healthy hardware. */
    atomic_int register_error;           /* an errno */
    atomic_uint_least64_t refused_inode; /* a file whose filesystem has no dma-buf I/O */
    atomic_int io_error;                 /* an errno for every request ... */
    atomic_uint healthy_requests;        /* ... after this many more */
    atomic_bool again;                   /* two requests in three are EAGAIN */
    atomic_bool short_counts;
    atomic_bool astray;  /* the disk reaches other memory than was meant, and reports success */
    atomic_bool stalled; /* a request is not taken while this lasts */

    /* For the test to read. */
    atomic_uint attempts;   /* to register a dma-buf */
    atomic_uint registered; /* now */
    atomic_uint requests;
    atomic_bool waiting; /* a request is held up by `stalled` */
};

extern struct standin_kernel kernel;

#endif
