#include "engine/scheduler.h"

#include "base/arith.h"
#include "engine/engine.h"

#define MAX_SPARE_FLOWS 64
#define FLOW_WINDOW_BYTES (64 * MIB)
/* All that an urgent chunk finds ahead of it. Some disks need more to be kept busy, ... */
#define LOWEST_DISK_WINDOW_BYTES (16 * MIB)
/* ... so it holds only for this long after a higher level has used one. */
#define DISK_WARINESS_NS (60 * NS_PER_SECOND)
/* A span weighs at least this in a window, which bounds how many are cut with the lock held. */
#define SPAN_WEIGHT (4 * KIB)
/* On a disk it is a request, and a newcomer should not find tens of thousands ahead of it. */
#define DISK_SPAN_WEIGHT (32 * KIB)
/* A queue lets this many chunks go first for each level that it is down, and then has its turn. */
#define PRIORITY_LEAD 64
/* A flow can count on this share of the budget, however much its places hold through others. */
#define FLOW_FLOOR_SHARE 16

struct load {
    unsigned chunks;
    uint64_t bytes, slot_bytes;
};

struct flow {
    struct list link;
    uintptr_t dst, src; /* places */
    bool staged, on_caller, on_disk;
    struct list waiting[LEVEL_COUNT]; /* ops, by arrival */
    uint64_t turns[LEVEL_COUNT];      /* when each queue is due, in engine->admissions */
    struct load loads[LEVEL_COUNT];   /* in flight */
    unsigned chunk_count;             /* waiting or in flight */
};

static struct flow *flow_of(struct list *link)
{
    return CONTAINER_OF(link, struct flow, link);
}

static struct flow *flow_find(struct engine *engine, const struct region *dst,
                              const struct region *src, const struct chunk *chunk)
{
    bool staged = chunk->route.length > 1;

    list_for_each (at, &engine->flows) {
        struct flow *flow = flow_of(at);

        if (flow->dst == dst->place && flow->src == src->place && flow->staged == staged &&
            flow->on_caller == chunk->on_caller)
            return flow;
    }

    struct flow *flow = spares_take(&engine->spare_flows);

    if (!flow)
        return NULL;
    *flow = (struct flow){.dst = dst->place,
                          .src = src->place,
                          .staged = staged,
                          .on_caller = chunk->on_caller,
                          .on_disk = dst->file || src->file};
    for (size_t i = 0; i < LEVEL_COUNT; i++)
        list_init(&flow->waiting[i]);
    list_append(&engine->flows, &flow->link);
    return flow;
}

static unsigned op_level(const struct op *op)
{
    return level_of(op->priority);
}

static bool flow_has_level(const struct flow *flow, unsigned level)
{
    return flow->loads[level].chunks || !list_empty(&flow->waiting[level]);
}

/* Has lower levels, if any has work, make way at the places of a flow. Host memory has no queue. */
static void flow_assert(struct engine *engine, const struct flow *flow, unsigned level)
{
    size_t below = 0;

    for (unsigned lower = level + 1; lower < LEVEL_COUNT; lower++)
        below += engine->level_chunks[lower];
    if (!below)
        return;

    uint64_t now = monotonic_ns();

    if (flow->dst)
        precedence_note(&engine->precedence, flow->dst, level, now);
    if (flow->src)
        precedence_note(&engine->precedence, flow->src, level, now);
}

/* A level has just got work, and must not fill the queues that higher ones are using already. */
static void flows_assert_above(struct engine *engine, unsigned level)
{
    for (unsigned higher = 0; higher < level; higher++) {
        list_for_each (at, &engine->flows) {
            if (flow_has_level(flow_of(at), higher))
                flow_assert(engine, flow_of(at), higher);
        }
    }
}

static void flow_leave(struct engine *engine, struct flow *flow, unsigned level)
{
    flow_assert(engine, flow, level);
    if (flow->on_disk && level < LEVEL_LOWEST)
        engine->disks_wary_until = monotonic_ns() + DISK_WARINESS_NS;
    engine->level_chunks[level]--;
    if (--flow->chunk_count)
        return;
    list_remove(&flow->link);
    spares_give(&engine->spare_flows, flow);
}

static void flow_restart_turn(struct flow *flow, const struct op *op)
{
    flow->turns[op_level(op)] = op->engine->admissions + (uint64_t)op_level(op) * PRIORITY_LEAD;
}

static uint64_t op_turn(const struct op *op)
{
    return op->offered->flow->turns[op_level(op)];
}

bool scheduler_offer(struct op *op)
{
    struct chunk *chunk = op->offered;
    const struct segment *segment = &op->segments[chunk->piece.segment];
    unsigned level = op_level(op);

    chunk->flow =
        flow_find(op->engine, op->uses[segment->dst].region, op->uses[segment->src].region, chunk);
    if (!chunk->flow)
        return false;
    if (list_empty(&chunk->flow->waiting[level]))
        flow_restart_turn(chunk->flow, op);
    list_append(&chunk->flow->waiting[level], &op->flow_link);
    chunk->flow->chunk_count++;
    if (!op->engine->level_chunks[level]++)
        flows_assert_above(op->engine, level);
    flow_assert(op->engine, chunk->flow, level);
    return true;
}

void scheduler_retract(struct op *op)
{
    struct flow *flow = op->offered->flow;

    list_remove(&op->flow_link);
    op->offered = NULL;
    flow_leave(op->engine, flow, op_level(op));
}

static uint64_t chunk_slot_bytes(const struct chunk *chunk)
{
    return chunk->slot_size * (chunk->route.length - 1);
}

static uint64_t chunk_far_slot_bytes(const struct chunk *chunk)
{
    for (unsigned i = 0; i < chunk->route.length; i++) {
        if (chunk->route.hops[i]->runner == RUNNER_PEER)
            return chunk_slot_bytes(chunk);
    }
    return 0;
}

static struct load chunk_load(const struct chunk *chunk)
{
    uint64_t spans = chunk->spans ? chunk->span_count : 0;
    uint64_t weight = chunk->flow->on_disk ? DISK_SPAN_WEIGHT : SPAN_WEIGHT;

    return (struct load){1, max_u64(chunk->piece.length, spans * weight), chunk_slot_bytes(chunk)};
}

static void load_add(struct load *sum, struct load load)
{
    sum->chunks += load.chunks;
    sum->bytes += load.bytes;
    sum->slot_bytes += load.slot_bytes;
}

/* Of this level and those above it. */
static struct load flow_load(const struct flow *flow, unsigned level)
{
    struct load sum = {0};

    for (unsigned i = 0; i <= level; i++)
        load_add(&sum, flow->loads[i]);
    return sum;
}

static bool flow_touches(const struct flow *flow, uintptr_t place)
{
    return place && (flow->dst == place || flow->src == place);
}

/* The most that the flow, or either of its places, holds for this level and those above it. */
static uint64_t flow_slots_held(const struct engine *engine, const struct flow *flow,
                                unsigned level)
{
    uint64_t dst = 0, src = 0;

    list_for_each (at, &engine->flows) {
        uint64_t bytes = flow_load(flow_of(at), level).slot_bytes;

        dst += flow_touches(flow_of(at), flow->dst) ? bytes : 0;
        src += flow_touches(flow_of(at), flow->src) ? bytes : 0;
    }
    return max_u64(max_u64(dst, src), flow_load(flow, level).slot_bytes);
}

static uint64_t largest_slot(const struct engine *engine)
{
    return engine->planner.slot_size + engine->pools[0].unit;
}

/* A peer may need a slot of ours before it can answer, so those who wait for one leave one. */
static bool chunk_leaves_slots_to_serve(const struct engine *engine, const struct chunk *chunk)
{
    uint64_t bytes = chunk_far_slot_bytes(chunk);

    return !bytes || engine->far_slot_bytes + bytes + largest_slot(engine) <= engine->staging_bytes;
}

/*
 * A place grows only to what it leaves free: half the budget, the next a quarter, and so on. A
 * place is charged for a stalled partner too, hence the floor; but even that never gives it
 * everything.
 */
static bool flow_may_take(const struct engine *engine, const struct flow *flow, unsigned level,
                          const struct chunk *chunk)
{
    uint64_t budget = engine->staging_bytes, own = flow_load(flow, level).slot_bytes;
    uint64_t bytes = chunk_slot_bytes(chunk);

    if (own && own + bytes > budget / FLOW_FLOOR_SHARE)
        return flow_slots_held(engine, flow, level) + engine->slot_bytes + 2 * bytes <= budget;

    uint64_t held = flow_slots_held(engine, flow, LEVEL_LOWEST);

    /* If all of that is waiting for peers, this may be what they are waiting for. */
    return held + bytes + largest_slot(engine) <= budget ||
           (held <= engine->far_slot_bytes && !chunk_far_slot_bytes(chunk));
}

/* Whether a level, over all its flows, leaves the place's queue short enough for those above. */
static bool place_has_room(struct engine *engine, uintptr_t place, unsigned level,
                           const struct chunk *chunk)
{
    struct allowance allowance;
    struct load load = {0};
    bool contested = false;

    if (!level || !engine->precedence.count)
        return true;
    list_for_each (at, &engine->flows) {
        const struct flow *flow = flow_of(at);

        if (!flow_touches(flow, place))
            continue;
        if (!flow->on_caller)
            load_add(&load, flow->loads[level]);
        for (unsigned higher = 0; higher < level; higher++)
            contested |= flow_has_level(flow, higher);
    }
    return !precedence_allowance(&engine->precedence, place, level, contested, monotonic_ns(),
                                 &allowance) ||
           (load.chunks < allowance.chunks &&
            load.bytes + chunk_load(chunk).bytes <= allowance.bytes);
}

/* What a chunk lacks of a peer holds up only its own flow, unlike a lack of our own slots. */
static bool chunk_peers_ready(const struct chunk *chunk)
{
    const struct op *op = chunk->job.op;
    const struct segment *segment = &op->segments[chunk->piece.segment];
    const struct remote *dst = op->uses[segment->dst].region->remote;
    const struct remote *src = op->uses[segment->src].region->remote;

    if ((dst && dst->outpost->unsettled) || (src && src->outpost->unsettled))
        return false;
    for (unsigned i = 0; i + 1 < chunk->route.length; i++) {
        if (chunk->route.stations[i] >= op->engine->planner.station_count &&
            !staging_pool_has_room(chunk->pools[i], chunk->slot_size))
            return false;
    }
    return true;
}

static bool flow_queue_has_room(struct engine *engine, const struct flow *flow, unsigned level,
                                const struct chunk *chunk)
{
    const struct load load = flow_load(flow, level);

    if (load.chunks >= engine->queue_depth || load.bytes >= FLOW_WINDOW_BYTES)
        return false;
    /* Each flow always has one, so that neither urgent work nor a stalled neighbour starves it. */
    if (!flow->loads[level].chunks)
        return true;
    if (flow->on_disk && level == LEVEL_LOWEST &&
        flow->loads[level].bytes >= LOWEST_DISK_WINDOW_BYTES &&
        monotonic_ns() < engine->disks_wary_until)
        return false;
    return place_has_room(engine, flow->dst, level, chunk) &&
           place_has_room(engine, flow->src, level, chunk);
}

static bool flow_has_room(struct engine *engine, const struct flow *flow, unsigned level,
                          const struct chunk *chunk)
{
    /* What a caller runs on its own thread takes up no queue. */
    return (chunk->on_caller || flow_queue_has_room(engine, flow, level, chunk)) &&
           chunk_peers_ready(chunk) && (!flow->staged || flow_may_take(engine, flow, level, chunk));
}

static void slots_give(const struct chunk *chunk, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        staging_pool_give(chunk->pools[i], chunk->slots[i], chunk->slot_size);
}

/* All or none, so that no two chunks can each hold what the other needs. */
static bool slots_take(struct engine *engine, struct chunk *chunk)
{
    if (engine->slot_bytes + chunk_slot_bytes(chunk) > engine->staging_bytes)
        return false;
    for (unsigned i = 0; i + 1 < chunk->route.length; i++) {
        if (!staging_pool_take(chunk->pools[i], chunk->slot_size, &chunk->slots[i])) {
            slots_give(chunk, i);
            return false;
        }
    }
    return true;
}

static struct op *flow_best(struct engine *engine, const struct flow *flow, bool may_go_far,
                            struct op *best)
{
    for (unsigned level = 0; level < LEVEL_COUNT; level++) {
        if (list_empty(&flow->waiting[level]))
            continue;

        struct op *head = CONTAINER_OF(flow->waiting[level].next, struct op, flow_link);

        if ((!best || op_turn(head) < op_turn(best)) &&
            (may_go_far || !chunk_far_slot_bytes(head->offered)) &&
            flow_has_room(engine, flow, level, head->offered))
            best = head;
    }
    return best;
}

static struct op *scheduler_best(struct engine *engine, bool may_stage, bool may_go_far)
{
    struct op *best = NULL;

    list_for_each (at, &engine->flows) {
        if (may_stage || !flow_of(at)->staged)
            best = flow_best(engine, flow_of(at), may_go_far, best);
    }
    return best;
}

struct chunk *scheduler_admit(struct engine *engine)
{
    struct op *op = scheduler_best(engine, true, true);

    /* While the first in line waits for its slots, no smaller chunk takes them from under it. */
    if (op && !chunk_leaves_slots_to_serve(engine, op->offered))
        op = scheduler_best(engine, true, false);
    if (op && !slots_take(engine, op->offered))
        op = scheduler_best(engine, false, false);
    if (!op)
        return NULL;

    struct chunk *chunk = op->offered;

    engine->admissions++;
    flow_restart_turn(chunk->flow, op);
    load_add(&chunk->flow->loads[op_level(op)], chunk_load(chunk));
    engine->slot_bytes += chunk_slot_bytes(chunk);
    engine->far_slot_bytes += chunk_far_slot_bytes(chunk);
    list_remove(&op->flow_link);
    op->offered = NULL;
    return chunk;
}

void scheduler_retire(struct engine *engine, struct chunk *chunk)
{
    unsigned level = op_level(chunk->job.op);
    const struct load own = chunk_load(chunk);
    struct load *load = &chunk->flow->loads[level];

    slots_give(chunk, chunk->route.length - 1);
    engine->slot_bytes -= own.slot_bytes;
    engine->far_slot_bytes -= chunk_far_slot_bytes(chunk);
    *load =
        (struct load){load->chunks - 1, load->bytes - own.bytes, load->slot_bytes - own.slot_bytes};
    flow_leave(engine, chunk->flow, level);
}

void scheduler_init(struct engine *engine)
{
    list_init(&engine->flows);
    spares_init(&engine->spare_flows, sizeof(struct flow), MAX_SPARE_FLOWS);
}

void scheduler_destroy(struct engine *engine)
{
    spares_destroy(&engine->spare_flows);
}
