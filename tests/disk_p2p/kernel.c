#include "disk_p2p/kernel.h"

#include <dlfcn.h>
#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UPDATE_EXTENDED 2
#define TYPE_DMABUF 2
#define PAGE 4096
#define MAX_REQUESTS 256
#define STRAY_SIZE (1 << 20)
/* Room for a request's own offset in the page, which the real kernel then checks. */
#define STRAY_ROOM (STRAY_SIZE + PAGE)

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

struct descriptor {
    uint32_t type, flags;
    uint64_t size, uaddr;
    int32_t dmabuf_fd, target_fd;
    uint64_t reserved[6];
};

struct entry {
    unsigned char *mapping; /* NULL unless it is a dma-buf */
    uint64_t size, target_inode;
    int target_fd;
    unsigned requests; /* in flight */
};

struct request {
    uint64_t user_data;
    struct entry *entry;
    int error;
};

struct standin_kernel kernel;

/* A ring is used by one thread, and a thread uses one ring at a time. */
static _Thread_local struct {
    struct entry *entries;
    unsigned entry_count, request_count;
    struct request requests[MAX_REQUESTS];
} ring;

static void rule_check(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "io_uring stand-in: %s\n", rule);
    abort();
}

/* Mappings are made by the bare system call, which no other stand-in watches. */
static void entry_empty(struct entry *entry)
{
    rule_check(!entry->requests, "an entry changed that a request may have yet to look up");
    if (!entry->mapping)
        return;
    syscall(SYS_munmap, entry->mapping, entry->size);
    entry->mapping = NULL;
    kernel.registered--;
}

/* These two yield an errno. */
static int entry_set(struct entry *entry, const struct descriptor *wanted)
{
    struct stat dmabuf, target;

    kernel.attempts++;
    rule_check(!wanted->size && !wanted->uaddr, "a dma-buf's descriptor has a size or an address");
    rule_check(!fstat(wanted->target_fd, &target), "the target is not open");
    rule_check(fcntl(wanted->target_fd, F_GETFL) & O_DIRECT, "the target is not O_DIRECT");
    rule_check(!fstat(wanted->dmabuf_fd, &dmabuf) && fcntl(wanted->dmabuf_fd, F_GET_SEALS) >= 0,
               "what is registered is not a dma-buf");
    rule_check(dmabuf.st_size <= UINT32_MAX, "offsets in this dma-buf would wrap");
    if (kernel.register_error || target.st_ino == kernel.refused_inode)
        return kernel.register_error ? kernel.register_error : EOPNOTSUPP;

    long mapping = syscall(SYS_mmap, NULL, dmabuf.st_size, PROT_READ | PROT_WRITE, MAP_SHARED,
                           wanted->dmabuf_fd, 0);

    rule_check(mapping != -1, "cannot map the dma-buf");
    entry_empty(entry);
    *entry = (struct entry){(unsigned char *)mapping, (uint64_t)dmabuf.st_size, target.st_ino,
                            wanted->target_fd, 0};
    kernel.registered++;
    return 0;
}

static int table_update(const struct io_uring_rsrc_update2 *update)
{
    const struct descriptor *wanted = (const struct descriptor *)(uintptr_t)update->data;
    static const uint64_t zeros[6];

    rule_check(ring.entries, "there is no sparse table to update");
    rule_check(update->nr == 1 && update->offset < ring.entry_count, "no such entry");
    rule_check(!update->resv2 && !wanted->flags && !memcmp(wanted->reserved, zeros, sizeof zeros),
               "a reserved field is set");
    if (wanted->type == TYPE_DMABUF)
        return entry_set(&ring.entries[update->offset], wanted);
    rule_check(!wanted->type && !wanted->size && !wanted->uaddr && !wanted->dmabuf_fd &&
                   !wanted->target_fd,
               "a descriptor is neither empty nor a dma-buf");
    entry_empty(&ring.entries[update->offset]);
    return 0;
}

int io_uring_register(unsigned fd, unsigned opcode, const void *arg, unsigned nr_args)
{
    uint32_t flags;

    (void)fd;
    rule_check(opcode == IORING_REGISTER_BUFFERS_UPDATE &&
                   nr_args == sizeof(struct io_uring_rsrc_update2),
               "not an update of buffers");
    /* The field's name changes with the headers. */
    memcpy(&flags, (const uint32_t *)arg + 1, sizeof flags);
    rule_check(flags == UPDATE_EXTENDED, "descriptors need the extended flag, and no other");

    int error = table_update(arg);

    return error ? -error : 1;
}

int io_uring_register_buffers_sparse(struct io_uring *uring, unsigned nr)
{
    int code = REAL(io_uring_register_buffers_sparse)(uring, nr);

    rule_check(!(uring->flags & IORING_SETUP_IOPOLL), "a polled ring takes no dma-bufs");
    if (!code) {
        ring.entries = calloc(nr, sizeof *ring.entries);
        ring.entry_count = nr;
    }
    return code;
}

int io_uring_register_buffers_update_tag(struct io_uring *uring, unsigned off,
                                         const struct iovec *iovecs, const __u64 *tags, unsigned nr)
{
    int count = REAL(io_uring_register_buffers_update_tag)(uring, off, iovecs, tags, nr);

    for (int i = 0; i < count; i++)
        entry_empty(&ring.entries[off + i]);
    return count;
}

void io_uring_queue_exit(struct io_uring *uring)
{
    for (unsigned i = 0; i < ring.entry_count; i++)
        rule_check(!ring.entries[i].mapping, "a dma-buf is left to the ring's slow teardown");
    free(ring.entries);
    ring.entries = NULL;
    ring.entry_count = 0;
    REAL(io_uring_queue_exit)(uring);
}

/* Yields an errno, or else makes the request an ordinary one. */
static int request_rewrite(struct io_uring_sqe *sqe, const struct entry *entry)
{
    static _Alignas(PAGE) unsigned char stray[STRAY_ROOM];
    unsigned number = kernel.requests++;
    struct stat target;

    rule_check(sqe->fd == entry->target_fd && !fstat(sqe->fd, &target) &&
                   target.st_ino == entry->target_inode,
               "a request is not on the file that its buffer is bound to");
    rule_check(sqe->addr <= entry->size && sqe->len <= entry->size - sqe->addr,
               "a request's address is not an offset in the dma-buf");
    /* The mapping is made on first use, and only then is this looked at. */
    if (entry->size % PAGE)
        return EINVAL;
    if (kernel.again && number % 3 != 2)
        return EAGAIN;
    if (kernel.io_error && !kernel.healthy_requests)
        return kernel.io_error;
    if (kernel.healthy_requests)
        kernel.healthy_requests--;
    if (kernel.short_counts && sqe->len > 2 * PAGE)
        sqe->len = sqe->len / (2 * PAGE) * PAGE;
    if (kernel.astray && sqe->len > STRAY_SIZE)
        sqe->len = STRAY_SIZE;
    sqe->opcode = sqe->opcode == IORING_OP_READ_FIXED ? IORING_OP_READ : IORING_OP_WRITE;
    sqe->addr = (uintptr_t)(kernel.astray ? stray + sqe->addr % PAGE : entry->mapping + sqe->addr);
    sqe->buf_index = 0;
    return 0;
}

/* A request that fails becomes a no-op, whose completion is then given the error. */
static void requests_take(struct io_uring *uring)
{
    for (unsigned at = uring->sq.sqe_head; at != uring->sq.sqe_tail; at++) {
        struct io_uring_sqe *sqe = &uring->sq.sqes[at & *uring->sq.kring_mask];
        bool fixed = sqe->opcode == IORING_OP_READ_FIXED || sqe->opcode == IORING_OP_WRITE_FIXED;

        if (!fixed || !ring.entries[sqe->buf_index].mapping)
            continue;
        for (; kernel.stalled; poll(NULL, 0, 1))
            kernel.waiting = true;
        kernel.waiting = false;

        struct entry *entry = &ring.entries[sqe->buf_index];
        struct request request = {sqe->user_data, entry, request_rewrite(sqe, entry)};

        /* Without deferred work, a completion could be posted and taken where we do not see it. */
        if (request.error || (uring->flags & IORING_SETUP_DEFER_TASKRUN)) {
            ring.requests[ring.request_count++] = request;
            entry->requests++;
        }
        if (request.error) {
            io_uring_prep_nop(sqe);
            sqe->user_data = request.user_data;
        }
    }
}

static int requests_end(struct io_uring *uring, int code)
{
    for (unsigned i = 0, ready = io_uring_cq_ready(uring); i < ready; i++) {
        struct io_uring_cqe *cqe = &uring->cq.cqes[(*uring->cq.khead + i) & *uring->cq.kring_mask];
        struct request *request = ring.requests, *end = request + ring.request_count;

        while (request < end && request->user_data != cqe->user_data)
            request++;
        if (request == end)
            continue;
        if (request->error)
            cqe->res = -request->error;
        request->entry->requests--;
        *request = ring.requests[--ring.request_count];
    }
    return code;
}

int io_uring_submit_and_wait(struct io_uring *uring, unsigned wait_nr)
{
    requests_take(uring);
    return requests_end(uring, REAL(io_uring_submit_and_wait)(uring, wait_nr));
}

int io_uring_submit_and_get_events(struct io_uring *uring)
{
    requests_take(uring);
    return requests_end(uring, REAL(io_uring_submit_and_get_events)(uring));
}
