/* A context's io_uring, as the port that runs the uring-direct hop. */
#ifndef STORAGE_RING_H
#define STORAGE_RING_H

#include "base/finding.h"
#include "base/hop.h"

struct ring;

/* Makes no system call yet. NULL: out of memory. */
struct ring *ring_create(bool wanted);

/* The port is closed, and every region that had buffers is gone. */
void ring_destroy(struct ring *ring);

struct port *ring_port(struct ring *ring);

/* NULL if the kernel gives us io_uring, or else why not. The first call finds out. */
const char *ring_refusal(struct ring *ring);

/* The traits that the ring gives a file that takes direct I/O. */
uint64_t ring_file_flags(struct ring *ring);

/* A region has dropped its attachments, so the ring lets go of its dma-bufs and files too. */
void ring_sweep(struct ring *ring);

/* Lets the ring register a stable host region, piece by piece as I/O reaches it. */
int ring_adopt(struct region *region, struct fault *fault);

/* The pages of a range have changed: I/O from now on registers them anew. */
void ring_refresh(struct region *region, uint64_t offset, uint64_t length);

/* The region is going away, so its pages are unpinned. */
void ring_abandon(struct ring *ring, struct region *region);

uint64_t ring_registered_bytes(struct ring *ring);

/* Reports on io_uring, and on the limits that make file I/O slower. */
void storage_survey(struct ring *ring, uint64_t staging_bytes, const struct finding_sink *sink);

#endif
