#include "storage/ring.h"

#include "base/arith.h"
#include "base/descriptor.h"
#include "base/fork.h"
#include "base/sysfs.h"
#include "storage/dmabuf_io.h"
#include "storage/file_io.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Two entries of the ring are kept for the wake-up. */
#define RING_ENTRIES 256
#define RING_DEPTH (RING_ENTRIES - 2)
/* After a wait, batches start at one request and grow by one for every so many, up to a limit. */
#define BATCH_GROWTH 16
#define MAX_BATCH 4
/* A kernel that takes no request for this many milliseconds in a row is given up on. */
#define MAX_STARVED_ENTERS 20

struct ring {
    struct port port;

    pthread_mutex_t lock;
    bool probed; /* guarded by `lock`, as are the next three */
    const char *refusal;
    bool running;          /* the thread is between open and close */
    struct list abandoned; /* ring_buffers for it to unregister */
    int wake_fd;           /* constant once probed, as is the next */
    bool has_dmabuf_io;

    /* The thread's own. */
    struct io_uring uring;
    struct buffer_table table;
    struct dmabuf_table dmabufs;
    bool opened, broken, wake_armed;
    unsigned starved_enters;
    unsigned submitted; /* since the last wait */
    struct list flying; /* in the order of queueing */
    struct list ended;
};

static struct ring *ring_of(struct port *port)
{
    return CONTAINER_OF(port, struct ring, port);
}

/* Submits nothing: that would tie the ring to the caller's thread, and interrupt it at teardown. */
static int ring_try(bool *has_dmabuf_io)
{
    struct io_uring uring;
    int code = io_uring_queue_init(2, &uring, 0);

    if (code)
        return code;
    code = io_uring_get_events(&uring);
    if (!code && !(uring.features & IORING_FEAT_FAST_POLL)) /* Linux 5.7 */
        code = -ENOSYS;
    *has_dmabuf_io = !code && dmabuf_io_probe(&uring);
    io_uring_queue_exit(&uring);
    return code;
}

static const char *ring_probe(struct ring *ring)
{
    char setting[8];

    fork_delay();

    int code = ring_try(&ring->has_dmabuf_io);

    fork_allow();
    if (!code && (ring->wake_fd = descriptor_lift(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) >= 0)
        return NULL;
    /* Descriptors come free again, so the next file has another try. */
    ring->probed = code && code != -EMFILE && code != -ENFILE;
    if (code == -EPERM &&
        sysfs_read(setting, sizeof setting, "/proc/sys/kernel/io_uring_disabled") &&
        setting[0] != '0')
        return "forbidden by the sysctl kernel.io_uring_disabled";
    if (code == -EPERM || code == -EACCES)
        return "forbidden, by a seccomp profile or a security module";
    if (code == -ENOSYS)
        return "missing from this kernel, too old, or hidden by a seccomp profile";
    return "not available: the process is short of descriptors or locked memory";
}

const char *ring_refusal(struct ring *ring)
{
    pthread_mutex_lock(&ring->lock);
    if (!ring->probed)
        ring->refusal = ring_probe(ring);

    const char *refusal = ring->refusal;

    ring->probed |= !refusal;
    pthread_mutex_unlock(&ring->lock);
    return refusal;
}

uint64_t ring_file_flags(struct ring *ring)
{
    return ring_refusal(ring) ? 0 : TRAIT_RING | (ring->has_dmabuf_io ? TRAIT_RING_DMABUF : 0);
}

static void ring_set_running(struct ring *ring, bool running)
{
    pthread_mutex_lock(&ring->lock);
    ring->running = running;
    pthread_mutex_unlock(&ring->lock);
}

static void ring_init(struct ring *ring)
{
    /* Best first: with deferred work, completions cost nothing until we ask for them. */
    static const unsigned setups[] = {IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN,
                                      IORING_SETUP_COOP_TASKRUN, 0};

    for (size_t i = 0; !ring->opened && i < COUNT_OF(setups); i++)
        ring->opened = !io_uring_queue_init(RING_ENTRIES, &ring->uring, setups[i]);
    ring->broken = !ring->opened;
    if (!ring->opened)
        return;

    int low = ring->uring.ring_fd, moved = low <= STDERR_FILENO ? descriptor_copy(low) : -1;

    if (moved >= 0) {
        ring->uring.ring_fd = ring->uring.enter_ring_fd = moved;
        close(low);
    }
    /* A child that had the ring would keep its buffers pinned. */
    io_uring_ring_dontfork(&ring->uring);
    descriptor_withhold(ring->uring.ring_fd, true);
}

/* Where that fails, as it does for want of a descriptor, it is tried again at the next step. */
static void ring_set_up(struct ring *ring)
{
    fork_delay();
    ring_init(ring);
    fork_allow();
}

static void ring_open(struct port *port)
{
    struct ring *ring = ring_of(port);

    ring_set_up(ring);
    ring->table.uring = &ring->uring;
    ring->dmabufs.buffers = &ring->table;
    ring_set_running(ring, true);
}

static void ring_refuse(struct ring *ring, struct step *step)
{
    fault_format(&step->fault, -ENOTSUP, 0, "the kernel refused io_uring");
    file_io_file(step)->lost_flags = TRAIT_RING;
    step->outcome = STEP_REFUSED;
    list_append(&ring->ended, &step->link);
}

/* A request on a dma-buf has the offset in it for an address. False: the step has been refused. */
static bool ring_find_buffer(struct ring *ring, struct step *step, const struct io_call *call,
                             int *fixed, uint64_t *address)
{
    const struct region *memory = file_io_memory(step)->region;
    const struct dmabuf_pair *pair = step->state;

    /* An edge uses one page of the staging pool, which is no reason to fault in a whole window. */
    bool worth_pinning = !(memory->traits.flags & TRAIT_SLOT) || call->length >= 64 * KIB;

    if (!pair) {
        *address = (uintptr_t)region_cpu(memory, call->position);
        *fixed = memory->ring_buffers
                     ? buffer_table_find(&ring->table, memory->ring_buffers, call->position,
                                         call->length, worth_pinning)
                     : -1;
        return true;
    }
    *address = call->position + pair->export->shift;
    *fixed = dmabuf_table_find(&ring->dmabufs, pair, call->fd);
    if (*fixed >= 0)
        return true;
    file_io_refuse_p2p(step, -*fixed, dmabuf_refusal(-*fixed));
    list_append(&ring->ended, &step->link);
    return false;
}

static void ring_queue(struct ring *ring, struct step *step)
{
    if (ring->broken) {
        ring_refuse(ring, step);
        return;
    }

    struct io_call call = file_io_next(step);
    uint64_t address;
    int fixed;

    if (!ring_find_buffer(ring, step, &call, &fixed, &address))
        return;

    int opcode = fixed < 0 ? (call.write ? IORING_OP_WRITE : IORING_OP_READ)
                           : (call.write ? IORING_OP_WRITE_FIXED : IORING_OP_READ_FIXED);
    struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

    io_uring_prep_rw(opcode, sqe, call.fd, (void *)(uintptr_t)address, (unsigned)call.length,
                     call.offset);
    sqe->buf_index = fixed < 0 ? 0 : (uint16_t)fixed;
    /* After EAGAIN, let a kernel worker block rather than have us spin. */
    io_uring_sqe_set_flags(sqe, step->attempts ? IOSQE_ASYNC : 0);
    io_uring_sqe_set_data(sqe, step);
    list_append(&ring->flying, &step->link);
    step->ticket = (unsigned)(fixed + 1);
    step->fork_mark = fork_mark();
    if (fixed >= 0)
        buffer_table_request_queued(&ring->table, fixed);
}

/* A step's ticket is its fixed buffer plus one, or 0. */
static void ring_land(struct ring *ring, struct step *step)
{
    list_remove(&step->link);
    if (step->ticket)
        buffer_table_request_ended(&ring->table, (int)step->ticket - 1);
}

/* The disk starts on these while we prepare the rest. It is nearest to idle just after a wait. */
static void ring_submit_early(struct ring *ring)
{
    unsigned ready = io_uring_sq_ready(&ring->uring);

    if (ready < min_u64(1 + ring->submitted / BATCH_GROWTH, MAX_BATCH))
        return;
    ring->submitted += ready;
    io_uring_submit_and_get_events(&ring->uring);
}

static void ring_start(struct port *port, struct step *step)
{
    struct ring *ring = ring_of(port);

    if (!ring->opened)
        ring_set_up(ring);
    if (file_io_begin(step))
        ring_queue(ring, step);
    else
        list_append(&ring->ended, &step->link);
    if (!ring->broken)
        ring_submit_early(ring);
}

static void ring_unregister_abandoned(struct ring *ring)
{
    pthread_mutex_lock(&ring->lock);
    while (!list_empty(&ring->abandoned)) {
        struct list *link = list_pop(&ring->abandoned);

        pthread_mutex_unlock(&ring->lock);
        buffer_table_remove(&ring->table, CONTAINER_OF(link, struct ring_buffers, link));
        pthread_mutex_lock(&ring->lock);
    }
    pthread_mutex_unlock(&ring->lock);
}

static void ring_answer_wake(struct ring *ring)
{
    eventfd_t count;

    eventfd_read(ring->wake_fd, &count);
    dmabuf_table_sweep(&ring->dmabufs, false);
    ring_unregister_abandoned(ring);
}

static void ring_collect(struct ring *ring)
{
    struct io_uring_cqe *cqe;

    while (ring->opened && io_uring_cq_ready(&ring->uring) &&
           !io_uring_peek_cqe(&ring->uring, &cqe)) {
        struct step *step = io_uring_cqe_get_data(cqe);
        int result = cqe->res;

        io_uring_cqe_seen(&ring->uring, cqe);
        if (!step) {
            ring->wake_armed = false;
            ring_answer_wake(ring);
            continue;
        }
        ring_land(ring, step);
        file_io_account(step, result);
        if (step->outcome == STEP_PENDING)
            ring_queue(ring, step);
        else
            list_append(&ring->ended, &step->link);
    }
}

/* The ring cannot be entered any more, so what the kernel has not taken from it will never run. */
static void ring_break(struct ring *ring)
{
    const struct io_uring_sq *sq = &ring->uring.sq;

    ring->broken = true;
    for (unsigned back = io_uring_sq_ready(&ring->uring); back; back--) {
        struct io_uring_sqe *sqe = &sq->sqes[(sq->sqe_tail - back) % RING_ENTRIES];
        struct step *step = (struct step *)(uintptr_t)sqe->user_data;

        io_uring_prep_nop(sqe);
        io_uring_sqe_set_data(sqe, NULL);
        if (step) {
            ring_land(ring, step);
            ring_refuse(ring, step);
        }
    }
}

static void ring_enter(struct ring *ring)
{
    if (!ring->wake_armed) {
        struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);

        io_uring_prep_poll_add(sqe, ring->wake_fd, POLLIN);
        io_uring_sqe_set_data(sqe, NULL);
        ring->wake_armed = true;
    }

    int code = list_empty(&ring->ended) ? io_uring_submit_and_wait(&ring->uring, 1)
                                        : io_uring_submit_and_get_events(&ring->uring);

    bool starved = code == -EAGAIN || code == -EBUSY || code == -ENOMEM;

    ring->submitted = 0;
    ring->starved_enters = starved ? ring->starved_enters + 1 : 0;
    if (starved && ring->starved_enters < MAX_STARVED_ENTERS) {
        poll(NULL, 0, 1);
        io_uring_get_events(&ring->uring);
    } else if (code < 0 && code != -EINTR) {
        ring_break(ring);
    }
}

static void ring_reap(struct port *port, struct list *ended)
{
    struct ring *ring = ring_of(port);

    if (!ring->broken) {
        ring_enter(ring);
    } else if (list_empty(&ring->ended)) {
        poll(&(struct pollfd){ring->wake_fd, POLLIN, 0}, 1, list_empty(&ring->flying) ? -1 : 1);
        ring_answer_wake(ring);
        /* With deferred work, what the kernel did take completes only when we ask. */
        if (!list_empty(&ring->flying))
            io_uring_get_events(&ring->uring);
    }
    ring_collect(ring);
    while (!list_empty(&ring->ended))
        list_append(ended, list_pop(&ring->ended));
}

static void ring_close(struct port *port)
{
    struct ring *ring = ring_of(port);

    ring_set_running(ring, false);
    dmabuf_table_sweep(&ring->dmabufs, true);
    ring_unregister_abandoned(ring);
    if (ring->opened) {
        fork_delay();
        descriptor_withhold(ring->uring.ring_fd, false);
        io_uring_queue_exit(&ring->uring);
        fork_allow();
    }
    ring->table.registered_bytes = 0;
}

static void ring_wake(struct port *port)
{
    eventfd_write(ring_of(port)->wake_fd, 1);
}

struct ring *ring_create(bool wanted)
{
    struct ring *ring = calloc(1, sizeof *ring);

    if (!ring)
        return NULL;
    ring->port = (struct port){RING_DEPTH, ring_open, ring_start, ring_reap, ring_close, ring_wake};
    pthread_mutex_init(&ring->lock, NULL);
    list_init(&ring->abandoned);
    list_init(&ring->flying);
    list_init(&ring->dmabufs.bindings);
    list_init(&ring->ended);
    ring->wake_fd = -1;
    ring->probed = !wanted;
    ring->refusal = wanted ? NULL : "turned off in the configuration";
    return ring;
}

void ring_destroy(struct ring *ring)
{
    if (ring->wake_fd >= 0)
        close(ring->wake_fd);
    pthread_mutex_destroy(&ring->lock);
    free(ring);
}

struct port *ring_port(struct ring *ring)
{
    return &ring->port;
}

int ring_adopt(struct region *region, struct fault *fault)
{
    region->ring_buffers = ring_buffers_create(region->cpu, region->size);
    return region->ring_buffers ? 0 : fault_no_memory(fault);
}

void ring_refresh(struct region *region, uint64_t offset, uint64_t length)
{
    if (region->ring_buffers)
        ring_buffers_refresh(region->ring_buffers, offset, length);
}

void ring_sweep(struct ring *ring)
{
    pthread_mutex_lock(&ring->lock);
    if (ring->running && ring->has_dmabuf_io)
        ring_wake(&ring->port);
    pthread_mutex_unlock(&ring->lock);
}

void ring_abandon(struct ring *ring, struct region *region)
{
    if (!region->ring_buffers)
        return;
    pthread_mutex_lock(&ring->lock);
    if (ring->running) {
        list_append(&ring->abandoned, &region->ring_buffers->link);
        ring_wake(&ring->port);
    } else {
        free(region->ring_buffers);
    }
    pthread_mutex_unlock(&ring->lock);
    region->ring_buffers = NULL;
}

uint64_t ring_registered_bytes(struct ring *ring)
{
    return ring->table.registered_bytes;
}
