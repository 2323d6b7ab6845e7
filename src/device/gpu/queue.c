/* Copies on a private stream, with an event for each ticket. */
#include "device/gpu/gpu.h"

#include "base/arith.h"
#include "device/transfer.h"

#include <stdlib.h>
#include <string.h>

/* A copy up to this size is over before a sleeping thread would be awake again. */
#define SMALL_COPY (256 * KIB)
#define SPIN_NS ((uint64_t)60000)
#define MAX_NAP_NS NS_PER_MS

#define BOUNCE_HALF SMALL_COPY
#define BOUNCE_EVENT(half) (QUEUE_DEPTH + (half))

struct queue {
    const struct gpu_domain *domain;
    const struct gpu_runtime *runtime;
    gpu_stream stream;
    gpu_event events[QUEUE_DEPTH + 2];
    bool small[QUEUE_DEPTH];
    void *bounce; /* two halves of pinned memory */
};

/*
 * Streams share the device's hardware queues, and a copy that is queued behind the gate which waits
 * for it never runs. Ours take a rare priority, which keeps them apart in HIP and may do in CUDA.
 */
int gpu_stream_open(const struct gpu_runtime *runtime, gpu_stream *stream, struct fault *fault)
{
    int lowest = 0, highest = 0;
    int status = gpu_call(runtime, fault, priority_range, &lowest, &highest);

    return status ? status
                  : gpu_call(runtime, fault, stream_create, stream, GPU_STREAM_NON_BLOCKING,
                             runtime->vendor->low_priority ? lowest : highest);
}

static void queue_empty(const struct queue *queue)
{
    const struct gpu_calls *calls = queue->runtime->calls;

    for (size_t i = 0; i < COUNT_OF(queue->events) && queue->events[i]; i++)
        calls->event_destroy(queue->events[i]);
    if (queue->stream)
        calls->stream_destroy(queue->stream);
    if (queue->bounce)
        calls->host_free(queue->bounce);
}

static int queue_fill(struct queue *queue, struct fault *fault)
{
    const struct gpu_runtime *runtime = queue->runtime;
    struct gpu_visit visit;
    int status = gpu_enter(runtime, queue->domain, &visit, fault);

    if (status)
        return status;
    status = gpu_stream_open(runtime, &queue->stream, fault);
    for (size_t i = 0; !status && i < COUNT_OF(queue->events); i++)
        status = gpu_call(runtime, fault, event_create, &queue->events[i],
                          GPU_EVENT_BLOCKING_SYNC | GPU_EVENT_DISABLE_TIMING);
    if (!status)
        status = gpu_call(runtime, fault, host_alloc, &queue->bounce, 2 * BOUNCE_HALF,
                          GPU_HOST_PORTABLE | GPU_HOST_MAPPED);
    if (status)
        queue_empty(queue);
    gpu_leave(&visit);
    return status;
}

int gpu_queue_open(struct domain *base, enum queue_role role, void **out, struct fault *fault)
{
    struct queue *queue = calloc(1, sizeof *queue);

    (void)role;
    if (!queue)
        return fault_no_memory(fault);
    queue->domain = base->state;
    queue->runtime = queue->domain->runtime;

    int status = queue_fill(queue, fault);

    if (status)
        free(queue);
    else
        *out = queue;
    return status;
}

void gpu_queue_close(struct domain *base, void *state)
{
    struct gpu_visit visit;

    if (gpu_enter_to_release(base->state, &visit)) {
        queue_empty(state);
        gpu_leave(&visit);
    }
    free(state);
}

static int event_await(const struct gpu_runtime *runtime, gpu_event event, bool small,
                       struct fault *fault)
{
    uint64_t start = monotonic_ns();
    gpu_result result;

    while ((result = runtime->calls->event_query(event)) == GPU_NOT_READY) {
        uint64_t waited = monotonic_ns() - start;

        if (small && waited < SPIN_NS)
            continue;
        if (runtime->vendor->synchronize_safe)
            return gpu_call(runtime, fault, event_synchronize, event);

        /* Naps grow with the wait, so that the last one adds only a few percent to it. */
        struct timespec nap = timespec_of(min_u64(waited / 32 + 1, MAX_NAP_NS));

        nanosleep(&nap, NULL);
        if (gpu_gone(runtime))
            return fault_set(fault, -ENODEV, 0, "%s has shut down", runtime->vendor->name);
    }
    return gpu_check(runtime, result, offsetof(struct gpu_calls, event_query), fault);
}

/*
 * Both runtimes refuse a range that crosses the edge of a host registration, and older HIP also one
 * that crosses from one mapping of a virtual range to the next. Halving finds the edge.
 */
static int range_enqueue(const struct queue *queue, struct gpu_end dst, struct gpu_end src,
                         uint64_t length, struct fault *fault)
{
    const struct gpu_runtime *runtime = queue->runtime;

    for (uint64_t piece = length; length;) {
        int status = runtime->vendor->copy(runtime, dst, src, piece, queue->stream, fault);

        if (status && (fault->native != GPU_INVALID_VALUE || piece == 1))
            return status;
        if (status) {
            piece /= 2;
            continue;
        }
        dst.address += piece;
        src.address += piece;
        length -= piece;
        piece = length;
    }
    return 0;
}

static struct gpu_end bounce_half(const struct queue *queue, uint64_t done)
{
    return (struct gpu_end){NULL, (unsigned char *)queue->bounce + done % (2 * BOUNCE_HALF)};
}

static gpu_event bounce_event(const struct queue *queue, uint64_t done)
{
    return queue->events[BOUNCE_EVENT(done / BOUNCE_HALF % 2)];
}

static int bounce_upload(const struct queue *queue, struct gpu_end dst, const unsigned char *src,
                         uint64_t length, struct fault *fault)
{
    for (uint64_t done = 0; done < length; done += BOUNCE_HALF) {
        uint64_t piece = min_u64(length - done, BOUNCE_HALF);
        struct gpu_end half = bounce_half(queue, done), to = {dst.domain, dst.address + done};
        gpu_event event = bounce_event(queue, done);
        int status = event_await(queue->runtime, event, true, fault);

        if (status)
            return status;
        memcpy(half.address, src + done, piece);
        status = range_enqueue(queue, to, half, piece, fault);
        if (!status)
            status = gpu_call(queue->runtime, fault, event_record, event, queue->stream);
        if (status)
            return status;
    }
    return 0;
}

static int bounce_fetch(const struct queue *queue, struct gpu_end src, uint64_t done,
                        uint64_t length, struct fault *fault)
{
    struct gpu_end from = {src.domain, src.address + done};
    int status = range_enqueue(queue, bounce_half(queue, done), from,
                               min_u64(length - done, BOUNCE_HALF), fault);

    return status ? status
                  : gpu_call(queue->runtime, fault, event_record, bounce_event(queue, done),
                             queue->stream);
}

static int bounce_download(const struct queue *queue, unsigned char *dst, struct gpu_end src,
                           uint64_t length, struct fault *fault)
{
    int status = bounce_fetch(queue, src, 0, length, fault);

    for (uint64_t done = 0; !status && done < length; done += BOUNCE_HALF) {
        if (length - done > BOUNCE_HALF)
            status = bounce_fetch(queue, src, done + BOUNCE_HALF, length, fault);
        if (!status)
            status = event_await(queue->runtime, bounce_event(queue, done), true, fault);
        if (!status)
            memcpy(dst + done, bounce_half(queue, done).address,
                   min_u64(length - done, BOUNCE_HALF));
    }
    return status;
}

/*
 * Whether bare host memory must be kept from the runtime. It would find another region's pin by
 * address, and that may be awaiting a refresh, or be released during the copy. And it copies
 * pageable memory by registering it, or through buffers that a gated stream may hold.
 */
static bool bounce_needed(const struct queue *queue, const unsigned char *host, uint64_t length)
{
    struct gpu_process *process = queue->runtime->vendor->process;
    struct gpu_place place;
    struct fault ignored;

    if (gpu_pins_overlap(process, host, length))
        return true;
    if (!atomic_load(&process->gates_shut))
        return false;
    return gpu_describe(queue->runtime, host, &place, &ignored) ||
           place.backing == GPU_BACKING_UNKNOWN || place.end < (uintptr_t)host + length;
}

static struct gpu_end end_resolve(const struct transfer_end *end)
{
    const struct region *region = end->region;

    if (!region)
        return (struct gpu_end){NULL, end->host};
    if (region->traits.flags & ANYDMA_TRAIT_HOST_MEMORY)
        return (struct gpu_end){NULL, region_cpu(region, end->offset)};
    return (struct gpu_end){region->domain->state,
                            (unsigned char *)(region->address + end->offset)};
}

/* Host memory that neither an allocation nor a pin of ours keeps registered. */
static bool end_is_bare(const struct transfer_end *end, struct gpu_end resolved)
{
    return !resolved.domain && !(end->region && end->region->state);
}

/* What was wrapped as pinned memory may have been freed, and its address given to device memory. */
static bool still_host(const struct queue *queue, struct gpu_end end)
{
    struct gpu_place place;
    struct fault ignored;

    return !gpu_describe(queue->runtime, end.address, &place, &ignored) &&
           place.backing != GPU_BACKING_DEVICE;
}

static int transfer_enqueue(const struct queue *queue, const struct transfer *transfer,
                            struct fault *fault)
{
    struct gpu_end dst = end_resolve(&transfer->dst), src = end_resolve(&transfer->src);

    /* CUDA would use the CPU too, and HIP may use another device's default stream, gate and all. */
    if (!dst.domain && !src.domain && still_host(queue, dst) && still_host(queue, src)) {
        memcpy(dst.address, src.address, transfer->length);
        return 0;
    }
    if (end_is_bare(&transfer->src, src) && bounce_needed(queue, src.address, transfer->length))
        return bounce_upload(queue, dst, src.address, transfer->length, fault);
    if (end_is_bare(&transfer->dst, dst) && bounce_needed(queue, dst.address, transfer->length))
        return bounce_download(queue, dst.address, src, transfer->length, fault);

    int status = range_enqueue(queue, dst, src, transfer->length, fault);

    /* This is how CUDA says that a virtual range has not been opened to this device. */
    if (status && dst.domain && src.domain && dst.domain != src.domain &&
        fault->native == GPU_INVALID_VALUE)
        return gpu_refusal(fault);
    return status;
}

/* After a failure, whatever did reach the stream must be over before the memory is given back. */
static int queue_leave(const struct queue *queue, const struct gpu_visit *visit, int status)
{
    if (status && !gpu_gone(queue->runtime))
        queue->runtime->calls->stream_synchronize(queue->stream);
    gpu_leave(visit);
    return status;
}

int gpu_copy_start(struct domain *base, void *state, unsigned ticket,
                   const struct transfer *transfer, struct fault *fault)
{
    struct queue *queue = state;
    struct transfer part;
    struct gpu_visit visit;
    int status = gpu_enter(queue->runtime, base->state, &visit, fault);

    if (status)
        return status;
    queue->small[ticket] = transfer->length <= SMALL_COPY;
    for (struct walk walk = {0}; !status && transfer_walk(transfer, &walk, &part);)
        status = transfer_enqueue(queue, &part, fault);
    if (!status)
        status =
            gpu_call(queue->runtime, fault, event_record, queue->events[ticket], queue->stream);
    return queue_leave(queue, &visit, status);
}

int gpu_copy_finish(struct domain *base, void *state, unsigned ticket, struct fault *fault)
{
    struct queue *queue = state;
    struct gpu_visit visit;
    int status = gpu_enter(queue->runtime, base->state, &visit, fault);

    if (status) {
        if (!gpu_gone(queue->runtime))
            queue->runtime->calls->stream_synchronize(queue->stream);
        return status;
    }
    status = event_await(queue->runtime, queue->events[ticket], queue->small[ticket], fault);
    return queue_leave(queue, &visit, status);
}
