/*
 * Copies. The card's memory is the truth and a shadow is only a way to it: a range of the shadow is
 * fetched before it is read, and nothing is sent that was not just written or fetched. So buffers
 * that share a shadow, as a sub-buffer and its parent do, always agree.
 */
#include "base/arith.h"
#include "device/stream_copy.h"
#include "device/transfer.h"
#include "device/xrt/card.h"

#include <string.h>

/* Below this, crossing the BAR with the CPU is quicker than a system call and a DMA. */
#define MIN_RAW_DMA (4 * KIB)

/* One end of a copy. Bare host memory has only `bytes`, and an import has all but that. */
struct end {
    const struct xrt_buffer *buffer;
    void *handle;
    uint64_t offset; /* in `handle` */
    unsigned char *bytes;
    struct domain *domain;
};

/* Bytes of a shadow that a sync is about to overwrite. */
struct stash {
    unsigned char *at;
    uint64_t length;
    unsigned char bytes[XRT_BLOCK];
};

static struct end end_of(const struct transfer_end *side)
{
    if (!side->region)
        return (struct end){.bytes = side->host};

    const struct xrt_buffer *buffer = side->region->state;
    uint64_t offset = side->region->offset + side->offset;

    return (struct end){buffer, side->region->buffer, offset,
                        buffer->host ? buffer->host + offset : NULL, side->region->domain};
}

static bool end_is(const struct end *end, enum xrt_kind kind)
{
    return end->buffer && end->buffer->kind == kind;
}

/* xrtBOCopy forgets where a sub-buffer starts, and the caller's handle may be one. */
static bool end_suits_engine(const struct end *end)
{
    return end->buffer && end->buffer->owned && end->buffer->kind != XRT_HOST_ONLY;
}

static bool end_splits_block(const struct xrt_card *card, const struct end *end, uint64_t length)
{
    return !card->has_dma && end_is(end, XRT_ORDINARY) &&
           !is_aligned(end->offset | length, XRT_BLOCK);
}

static int end_sync(const struct xrt_card *card, const struct end *end, unsigned direction,
                    uint64_t skip, uint64_t length, struct fault *fault)
{
    uint64_t block = card->has_dma || !end_is(end, XRT_ORDINARY) ? 1 : XRT_BLOCK;
    uint64_t first = align_down(end->offset + skip, block);
    uint64_t last = align_up(end->offset + skip + length, block);

    if (!end->buffer || end_is(end, XRT_P2P))
        return 0;
    if (direction == XRT_SYNC_TO_DEVICE && end->buffer->overruns)
        return xrt_shadow_relay(end->domain, end->handle, end->buffer->host, first, last - first,
                                fault);
    errno = 0;
    if (!xrt_api.xrtBOSync(end->handle, direction, last - first, first))
        return 0;
    return xrt_fault(fault, "xrtBOSync");
}

static struct stash stash_take(unsigned char *at, uint64_t length)
{
    struct stash stash = {at, length, {0}};

    memcpy(stash.bytes, at, length);
    return stash;
}

static void stash_return(const struct stash *stash)
{
    memcpy(stash->at, stash->bytes, stash->length);
}

/* Makes the neighbours in the first and last blocks current, and leaves the range as it is. */
static int neighbours_fetch(const struct xrt_card *card, const struct end *end, uint64_t length,
                            struct fault *fault)
{
    uint64_t edge = min_u64(length, XRT_BLOCK);
    const struct stash first = stash_take(end->bytes, edge);
    const struct stash last = stash_take(end->bytes + length - edge, edge);
    int status = end_sync(card, end, XRT_SYNC_FROM_DEVICE, 0, 1, fault);

    if (!status)
        status = end_sync(card, end, XRT_SYNC_FROM_DEVICE, length - 1, 1, fault);
    stash_return(&first);
    stash_return(&last);
    return status;
}

/*
 * Changes no byte outside the range, on the card or in the shadow, though whole blocks move. The
 * shadow may be the host end of this copy and of others.
 */
static int range_sync(const struct xrt_card *card, const struct end *end, unsigned direction,
                      uint64_t length, struct fault *fault)
{
    if (!end_splits_block(card, end, length))
        return end_sync(card, end, direction, 0, length, fault);

    uint64_t before = end->offset % XRT_BLOCK, stop = end->offset + length;
    const struct stash head = stash_take(end->bytes - before, before);
    const struct stash tail = stash_take(end->bytes + length, align_up(stop, XRT_BLOCK) - stop);
    int status = direction == XRT_SYNC_TO_DEVICE ? neighbours_fetch(card, end, length, fault) : 0;

    if (!status)
        status = end_sync(card, end, direction, 0, length, fault);
    stash_return(&head);
    stash_return(&tail);
    return status;
}

/*
 * xrtBOSync does nothing for a P2P buffer, but the driver can run a DMA between pinned host memory
 * and a card address. -ENOTSUP, with no fault: it is for the CPU to do.
 */
static int bar_dma(const struct xrt_card *card, const struct end *dst, const struct end *src,
                   uint64_t length, struct fault *fault)
{
    bool upload = end_is(dst, XRT_P2P);
    const struct end *bar = upload ? dst : src, *host = upload ? src : dst;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): one end is a P2P buffer */
    uint64_t address = bar->buffer->address + bar->offset;

    if (!card->has_dma || !xrt_api.xclUnmgdPread || !xrt_api.xclUnmgdPwrite ||
        end_is(host, XRT_P2P) || length < MIN_RAW_DMA ||
        !is_aligned(address ^ (uintptr_t)host->bytes, XRT_BLOCK))
        return -ENOTSUP;
    errno = 0;

    ssize_t result = upload ? xrt_api.xclUnmgdPwrite(card->xcl, 0, host->bytes, length, address)
                            : xrt_api.xclUnmgdPread(card->xcl, 0, host->bytes, length, address);

    if (!result)
        return 0;
    /* A positive result is the number of pages that it could pin, which was too few. */
    if (result > 0 || errno == EFAULT || errno == EPERM || errno == EACCES || errno == EOPNOTSUPP)
        return -ENOTSUP;
    return xrt_fault(fault, upload ? "xclUnmgdPwrite" : "xclUnmgdPread");
}

static int bytes_move(const struct xrt_card *card, const struct end *dst, const struct end *src,
                      uint64_t length, struct fault *fault)
{
    bool to_bar = end_is(dst, XRT_P2P), from_bar = end_is(src, XRT_P2P);

    if (!to_bar && !from_bar) {
        /* The host end may be the shadow itself, which the caller has from xrtBOMap. */
        if (dst->bytes != src->bytes)
            memmove(dst->bytes, src->bytes, length);
        return 0;
    }

    int status = bar_dma(card, dst, src, length, fault);

    if (status != -ENOTSUP)
        return status;
    bar_copy(dst->bytes, to_bar, src->bytes, from_bar, length);
    return 0;
}

static int host_copy(const struct xrt_card *card, const struct end *dst, const struct end *src,
                     uint64_t length, struct fault *fault)
{
    int status = range_sync(card, src, XRT_SYNC_FROM_DEVICE, length, fault);

    if (!status)
        status = bytes_move(card, dst, src, length, fault);
    return status ? status : range_sync(card, dst, XRT_SYNC_TO_DEVICE, length, fault);
}

/*
 * A copy that splits a block runs alone: it rewrites the rest of that block, which another may be
 * using. One lock serves all: a buffer can be in any context.
 */
static int host_copy_in_turn(const struct xrt_card *card, const struct end *dst,
                             const struct end *src, uint64_t length, struct fault *fault)
{
    static pthread_rwlock_t turn = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

    if (end_splits_block(card, dst, length) || end_splits_block(card, src, length))
        pthread_rwlock_wrlock(&turn);
    else
        pthread_rwlock_rdlock(&turn);

    int status = host_copy(card, dst, src, length, fault);

    pthread_rwlock_unlock(&turn);
    return status;
}

static int engine_copy(const struct end *dst, const struct end *src, uint64_t length,
                       struct fault *fault)
{
    errno = 0;
    if (!xrt_api.xrtBOCopy(dst->handle, src->handle, length, dst->offset, src->offset))
        return 0;
    return xrt_fault(fault, "xrtBOCopy");
}

static int import_copy(const struct end *dst, const struct end *src, uint64_t length,
                       struct fault *fault)
{
    if (!end_suits_engine(end_is(dst, XRT_IMPORTED) ? src : dst))
        return fault_set(fault, -ENOTSUP, 0,
                         "XRT copies a dma-buf only to and from card memory that anydma allocated");

    int status = engine_copy(dst, src, length, fault);

    /* With no engine for it, XRT ends up trying to sync the import, and that is its answer. */
    if (status == -EINVAL)
        fault->code = status = -ENOTSUP;
    return status;
}

static int part_copy(const struct xrt_card *card, const struct transfer *transfer,
                     struct fault *fault)
{
    struct end dst = end_of(&transfer->dst), src = end_of(&transfer->src);
    uint64_t length = transfer->length;

    if (!dst.bytes || !src.bytes)
        return import_copy(&dst, &src, length, fault);
    if (dst.buffer && dst.buffer->overruns && !end_suits_engine(&dst))
        return fault_set(fault, -ENOTSUP, 0,
                         "on a card without DMA this XRT cannot write part of a buffer; let anydma "
                         "allocate it, or use a P2P or host-only one");
    if (end_suits_engine(&dst) && end_suits_engine(&src) &&
        is_aligned(dst.offset | src.offset | length, XRT_BLOCK))
        return engine_copy(&dst, &src, length, fault);
    if (!card->has_dma && (end_is(&dst, XRT_ORDINARY) || end_is(&src, XRT_ORDINARY)))
        return host_copy_in_turn(card, &dst, &src, length, fault);
    return host_copy(card, &dst, &src, length, fault);
}

/* XRT's copies all block, so there is nothing left for copy_finish. */
int xrt_copy(struct domain *domain, void *queue, unsigned ticket, const struct transfer *transfer,
             struct fault *fault)
{
    struct transfer part;
    int status = 0;

    (void)queue;
    (void)ticket;
    for (struct walk walk = {0}; !status && transfer_walk(transfer, &walk, &part);)
        status = part_copy(domain->state, &part, fault);
    return status;
}
