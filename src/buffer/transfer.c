/* Copying chunks between replicas. They become valid only once they have arrived. */
#include "buffer/state.h"

#include "core/request.h"

#include <inttypes.h>
#include <stdlib.h>

#define UNPRICED (-1.0)
#define LAST_RESORT_SECONDS 1e6

static double source_price(struct replica *src, const struct replica *dst)
{
    if (src->price == UNPRICED) {
        const struct plan_request request = {.dst = dst->region->region.traits,
                                             .src = src->region->region.traits,
                                             .length = chunk_start(dst->buffer, 1)};
        struct plan plan;

        planner_plan(&dst->buffer->pool->dma->engine.planner, &request, &plan);
        src->price = plan.route.length && !src->suspect ? plan.route.seconds : LAST_RESORT_SECONDS;
    }
    return src->price;
}

static struct replica *source_choose(const struct replica *dst, uint32_t chunk)
{
    struct replica *best = NULL;

    buffer_for_each_replica (src, dst->buffer) {
        if ((src->holdings[chunk / 64].valid >> chunk % 64 & 1) &&
            (!best || source_price(src, dst) < source_price(best, dst)))
            best = src;
    }
    return best;
}

static bool plan_extend(struct transfer_plan *plan, struct replica *dst, struct replica *src,
                        uint32_t chunk)
{
    struct leg *last = plan->count ? &plan->legs[plan->count - 1] : NULL;

    if (last && last->dst == dst && last->src == src && last->stretch.end == chunk) {
        last->stretch.end++;
        return true;
    }
    if (!plan->legs || plan->count == plan->capacity) {
        size_t capacity = 2 * plan->capacity + 4;
        struct leg *legs = realloc(plan->legs, capacity * sizeof *legs);

        if (!legs)
            return false;
        plan->legs = legs;
        plan->capacity = capacity;
    }
    plan->legs[plan->count++] = (struct leg){dst, src, {chunk, chunk + 1}};
    dst->transfers++;
    src->transfers++;
    return true;
}

int transfer_add(struct transfer_plan *plan, struct replica *dst, struct replica *src,
                 uint32_t word, uint64_t chunks, struct fault *fault)
{
    word_for_each_chunk (chunk, word, chunks) {
        struct replica *from = src ? src : source_choose(dst, chunk);

        if (!from)
            return fault_set(fault, -EIO, 0,
                             "the buffer's chunk at offset %" PRIu64
                             " is lost: a signal let a kernel write over its only copy although "
                             "that use had failed; overwrite the whole chunk",
                             chunk_start(dst->buffer, chunk));
        if (!plan_extend(plan, dst, from, chunk))
            return fault_no_memory(fault);
        dst->buffer->granted.replica = NULL;
        dst->holdings[word].busy |= 1ULL << chunk % 64;
        dst->holdings[word].fresh |= 1ULL << chunk % 64;
    }
    return 0;
}

static uint64_t chunks_held(const anydma_buffer_t *buffer, uint32_t word)
{
    uint64_t held = 0;

    buffer_for_each_replica (replica, buffer)
        held |= replica->holdings[word].valid;
    return held;
}

static int stale_add(struct transfer_plan *plan, struct replica *dst, struct stretch stretch,
                     struct stretch skipped, bool only_held, struct fault *fault)
{
    stretch_for_each_word (word, stretch) {
        const struct holding *holding = &dst->holdings[word];
        uint64_t stale = stretch_bits(stretch, word) & ~stretch_bits(skipped, word) &
                         dst->buffer->defined[word] & ~holding->valid & ~holding->busy;

        if (only_held)
            stale &= chunks_held(dst->buffer, word);
        if (transfer_add(plan, dst, NULL, word, stale, fault))
            return fault->code;
    }
    return 0;
}

int transfer_add_stale(struct transfer_plan *plan, struct replica *dst, struct stretch stretch,
                       struct stretch skipped, struct fault *fault)
{
    buffer_for_each_replica (replica, dst->buffer)
        replica->price = UNPRICED;
    /* An origin gets all that there is first, and the mover's next step finds what is lost. */
    if (dst == dst->buffer->origin) {
        int code = stale_add(plan, dst, stretch, skipped, true, fault);

        if (code || plan->count)
            return code;
    }
    return stale_add(plan, dst, stretch, skipped, false, fault);
}

/*
 * Memory that has a host address only while all of it is mapped, as OpenCL's does, may not be in a
 * kernel's hands meanwhile. That is certain only if the transfer replaces all of it, and no other
 * chunk could be in use. Otherwise the device's copy engine has to do.
 */
static void use_keep_unmapped(struct use *use)
{
    const uint64_t mappable = TRAIT_BRACKETED | ANYDMA_TRAIT_HOST_MEMORY;

    if (use->traits.domain && (use->traits.flags & mappable) == mappable &&
        use->written.bytes < use->region->size)
        use->traits.flags &= ~(TRAITS_OF_HOST | TRAIT_BRACKETED);
}

struct transfer_request {
    struct request_maker maker;
    anydma_segment_t *segments;
    size_t count;
};

static int transfer_make(struct request_maker *maker, const anydma_copy_opts_t *opts,
                         struct op **op, size_t *refused, struct fault *fault)
{
    const struct transfer_request *request = CONTAINER_OF(maker, struct transfer_request, maker);
    anydma_t *dma = request->segments->dst->dma;

    if (request_build(dma, request->segments, request->count, opts, op, refused, fault) ||
        request_check(*op, refused, fault))
        return fault->code;
    for (uint32_t i = 0; i < (*op)->use_count; i++)
        use_keep_unmapped(&(*op)->uses[i]);
    return 0;
}

int transfer_post(const struct transfer_plan *plan, int32_t priority, anydma_op_t **op,
                  struct fault *fault)
{
    const anydma_copy_opts_t opts = {.priority = priority};
    anydma_segment_t *segments = malloc(plan->count * sizeof *segments);

    if (!segments)
        return fault_no_memory(fault);
    for (size_t i = 0; i < plan->count; i++) {
        const struct leg *leg = &plan->legs[i];
        uint64_t start = chunk_start(leg->dst->buffer, leg->stretch.first);

        segments[i] = (anydma_segment_t){leg->dst->region, start + leg->dst->shift,
                                         leg->src->region, start + leg->src->shift,
                                         stretch_bytes(leg->dst->buffer, leg->stretch)};
    }

    struct transfer_request request = {{.make = transfer_make}, segments, plan->count};
    int code = request_post(plan->legs->dst->region->dma, &request.maker, plan->count, &opts, op);

    free(segments);
    return code ? fault_set(fault, code, 0, "%s", anydma_last_error()) : 0;
}

static void leg_count(const struct leg *leg, bool first)
{
    uint64_t bytes = stretch_bytes(leg->dst->buffer, leg->stretch);

    if (leg->dst->site) {
        leg->dst->site->bytes_in += bytes;
        leg->dst->site->migrations += first;
    }
    if (leg->src->site) {
        leg->src->site->bytes_out += bytes;
        leg->src->site->spilled_bytes += leg->dst->spilled ? bytes : 0;
    }
}

void transfer_settle(struct transfer_plan *plan, int code)
{
    for (const struct leg *leg = plan->legs; plan->count; leg++, plan->count--) {
        stretch_for_each_word (word, leg->stretch) {
            struct holding *holding = &leg->dst->holdings[word];
            uint64_t chunks = stretch_bits(leg->stretch, word);

            holding->valid |= code ? 0 : holding->fresh & chunks;
            holding->busy &= ~chunks;
        }
        if (!code)
            leg_count(leg, leg == plan->legs || leg[-1].dst != leg->dst);
        /* The fault may be the other end's, but then trying another source does no harm. */
        if (code != -ECANCELED)
            leg->src->suspect = code;
        leg->dst->transfers--;
        leg->src->transfers--;
        if (plan->count == 1 || leg[1].dst->buffer != leg->dst->buffer)
            buffer_stir(leg->dst->buffer);
    }
}
