/* Opens a disk's p2p hop for a pair of an op's regions, and closes it after their last chunk. */
#include "engine/engine.h"

#include "base/arith.h"
#include "base/library.h"
#include "device/registration.h"

#include <stdlib.h>

static struct junction *junction_of(struct chore *chore)
{
    return CONTAINER_OF(chore, struct junction, chore);
}

struct pairing junction_pairing(struct engine *engine, const struct use *dst, const struct use *src)
{
    bool reading = src->region->file;
    const struct use *memory = reading ? dst : src;
    /* Another segment may use the same pair the other way round, so this covers both. */
    uint64_t start = min_u64(memory->read.start, memory->written.start);
    uint64_t end = min_u64(max_u64(memory->read.end, memory->written.end), memory->region->size);

    start = min_u64(start, end);
    return (struct pairing){(reading ? src : dst)->region,
                            {memory->region, start, memory->traits.flags, 0, false},
                            end - start,
                            engine->lanes[RUNNER_FILE_PORT].port,
                            region_export};
}

int junction_open_hop(const struct hop *hop, const struct pairing *pairing, void **state,
                      struct fault *fault)
{
    if (!hop->open)
        return 0;
    if (!library_enter())
        return fault_exiting(fault);

    int code = hop->open(pairing, state, fault);

    library_leave();
    return code;
}

void junction_close_hop(const struct hop *hop, void *state)
{
    if (!hop->close || !library_enter())
        return;
    hop->close(state);
    library_leave();
}

static int junction_open(struct chore *chore, struct fault *fault)
{
    struct junction *junction = junction_of(chore);
    struct op *op = chore->job.op;
    const struct pairing pairing = junction_pairing(op->engine, &junction->dst, &junction->src);
    int code = junction_open_hop(junction->hop, &pairing, &junction->state, fault);

    junction->opened = !code;
    return code || junction->proven ? code : disk_check(op->engine, junction, fault);
}

static void junction_opened(struct chore *chore, const struct fault *fault)
{
    const struct junction *junction = junction_of(chore);
    struct op *op = chore->job.op;
    bool goes_on = (op->flags & (ANYDMA_COPY_KEEP_GOING | ANYDMA_COPY_DIRECT_ONLY)) ==
                       ANYDMA_COPY_KEEP_GOING &&
                   !op->forced.length;

    if (!fault || op->stopped)
        return;
    /* In an op that goes on, the ordinary route finds out which segments an I/O error is for. */
    if (fault->code == -ENOTSUP || goes_on) {
        routing_refuse(op, junction->segment, junction->hop, fault->text);
        return;
    }
    op->segments[junction->segment - op->segments].error = fault->code;
    op_fail(op, fault);
}

/* The check makes blocking copies, so it keeps off the threads that run their steps. */
static void junction_post(struct op *op, struct junction *junction)
{
    const struct region *memory =
        junction->dst.region->file ? junction->src.region : junction->dst.region;

    chore_post_to(op, &junction->chore,
                  engine_device_lane(op->engine, memory->device, QUEUE_CALLER));
}

static struct junction *junction_find(const struct use *memory, const struct hop *hop,
                                      const struct use *dst, const struct use *src)
{
    struct junction *junction = memory->junctions;

    while (junction && (junction->hop != hop || junction->dst.region != dst->region ||
                        junction->src.region != src->region))
        junction = junction->next;
    return junction;
}

struct junction *junction_ready(struct op *op, const struct piece *piece, const struct hop *hop)
{
    const struct segment *segment = &op->segments[piece->segment];
    struct use *dst = &op->uses[segment->dst], *src = &op->uses[segment->src];
    struct use *memory = src->region->file ? dst : src;
    struct junction *junction = op->borrowed ? op->borrowed : junction_find(memory, hop, dst, src);

    if (junction)
        return junction;

    const struct disk_verdict *verdict = disk_verdict_find(op->engine, hop, dst, src);
    const struct span head = piece_head(op, piece);
    struct fault fault;

    if (verdict && *verdict->refusal) {
        routing_refuse(op, segment, hop, verdict->refusal);
        return NULL;
    }
    junction = calloc(1, sizeof *junction);
    if (!junction) {
        (void)fault_no_memory(&fault);
        op_fail(op, &fault);
        return NULL;
    }
    *junction = (struct junction){.chore = {.run = junction_open, .done = junction_opened},
                                  .next = memory->junctions,
                                  .hop = hop,
                                  .segment = segment,
                                  .dst = *dst,
                                  .src = *src,
                                  .dst_offset = head.dst_offset,
                                  .src_offset = head.src_offset,
                                  .length = head.length,
                                  .proven = verdict};
    memory->junctions = junction;
    junction_post(op, junction);
    return NULL;
}

static int junction_close(struct chore *chore, struct fault *fault)
{
    (void)fault;
    junction_close_hop(junction_of(chore)->hop, junction_of(chore)->state);
    return 0;
}

static void junction_free(struct chore *chore, const struct fault *fault)
{
    (void)fault;
    free(junction_of(chore));
}

void junctions_close(struct op *op, struct use *use)
{
    for (struct junction *junction; (junction = use->junctions);) {
        use->junctions = junction->next;
        junction->chore.run = junction_close;
        junction->chore.done = junction_free;
        if (junction->opened && junction->hop->close)
            junction_post(op, junction);
        else
            free(junction);
    }
}
