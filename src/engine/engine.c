/* The engine's own life, its lanes, and the loop that takes ops forward. */
#include "engine/engine.h"

#include "base/arith.h"
#include "base/thread.h"
#include "device/backends.h"
#include "device/device_hops.h"
#include "device/share.h"
#include "engine/scheduler.h"
#include "peer/peer_hops.h"
#include "storage/file_hops.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* More copying threads than this share the same memory bandwidth. */
#define MAX_CPU_THREADS 4
/* Each blocks in one request, so this is the disk's queue depth without io_uring. */
#define FILE_THREADS 8
#define TASK_THREADS 8
/* Each only waits for a peer, and one that has stalled should not have them all. */
#define FAR_FLUSH_THREADS 64
#define SLOTS_IN_BUDGET 8
/* Kept, so that a steady run of copies allocates nothing. */
#define MAX_SPARE_OPS 64
#define MAX_SPARE_CHUNKS 512

/* Where no direct route works, the user is told the refusal of the earliest hop that applies. */
static const struct hop *const hop_table[] = {
    &p2p_direct_hop, &uring_dmabuf_hop, &uring_direct_hop,  &sync_direct_hop,
    &page_cache_hop, &device_copy_hop,  &device_upload_hop, &device_download_hop,
    &device_p2p_hop, &dmabuf_push_hop,  &dmabuf_pull_hop,   &cpu_copy_hop,
    &cma_hop,        &shm_hop,          &device_ipc_hop,    &rdma_hop,
    &ofi_tcp_hop,    &tls_hop,          &fabric_hop,        &peer_fill_hop,
    &peer_drain_hop,
};

_Static_assert(COUNT_OF(hop_table) + BACKEND_COUNT <= PLANNER_MAX_HOPS, "room for every hop");

static size_t hops_gather(const struct hop **hops)
{
    size_t count = 0;

    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        if (backends[i].backend && backends[i].backend->disk_hop)
            hops[count++] = backends[i].backend->disk_hop;
    }
    memcpy(hops + count, hop_table, sizeof hop_table);
    return count + COUNT_OF(hop_table);
}

void engine_init(struct engine *engine, struct port *file_port, uint64_t staging_bytes,
                 unsigned queue_depth)
{
    *engine = (struct engine){
        .staging_bytes = staging_bytes, .queue_depth = queue_depth, .completion_fd = -1};
    planner_init(&engine->planner, engine->hops, hops_gather(engine->hops));
    while (engine->planner.slot_size > staging_bytes / SLOTS_IN_BUDGET)
        engine->planner.slot_size /= 2;
    pthread_mutex_init(&engine->lock, NULL);
    spares_init(&engine->spare_ops, sizeof(struct op), MAX_SPARE_OPS);
    spares_init(&engine->spare_chunks, sizeof(struct chunk), MAX_SPARE_CHUNKS);
    spares_init(&engine->spare_links, sizeof(struct native_link), MAX_SPARE_OPS);
    pthread_cond_init(&engine->drained, NULL);
    lane_init(&engine->lanes[RUNNER_CPU], engine, "anydma-copy",
              (unsigned)min_u64(thread_cpu_count(), MAX_CPU_THREADS));
    lane_init(&engine->lanes[RUNNER_FILE_THREADS], engine, "anydma-file", FILE_THREADS);
    lane_init(&engine->lanes[RUNNER_VENDOR_IO], engine, "anydma-vendor", FILE_THREADS);
    lane_init(&engine->lanes[RUNNER_FILE_PORT], engine, "anydma-ring", 1);
    lane_init(&engine->lanes[LANE_TIMER], engine, "anydma-timer", 1);
    lane_init(&engine->lanes[LANE_DISPOSAL], engine, "anydma-free", 1);
    lane_init(&engine->lanes[LANE_FAR_FLUSH], engine, "anydma-flush", FAR_FLUSH_THREADS);
    lane_init(&engine->lanes[LANE_TASK], engine, "anydma-task", TASK_THREADS);
    engine->lanes[RUNNER_FILE_PORT].port = file_port;
    list_init(&engine->device_lanes);
    list_init(&engine->ops);
    list_init(&engine->attention);
    scheduler_init(engine);
    list_init(&engine->disk_verdicts);
    list_init(&engine->completions);
}

int engine_add_station(struct engine *engine, struct region *region, struct fault *fault)
{
    size_t index = engine->planner.station_count;
    int code = staging_pool_init(&engine->pools[index], region, fault);

    if (code)
        return code;
    region->traits.flags |= TRAIT_SLOT;
    engine->planner.stations[engine->planner.station_count++] = region->traits;
    return 0;
}

void engine_stop(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    list_for_each (at, &engine->ops)
        op_stop(CONTAINER_OF(at, struct op, link), -ECANCELED, "the context was closed");
    engine_advance(engine);
    while (!list_empty(&engine->ops))
        pthread_cond_wait(&engine->drained, &engine->lock);
    engine->stopping = true;
    for (size_t i = 0; i < LANE_COUNT; i++)
        lane_wake(&engine->lanes[i]);
    list_for_each (at, &engine->device_lanes)
        lane_wake(CONTAINER_OF(at, struct lane, link));
    pthread_mutex_unlock(&engine->lock);

    for (size_t i = 0; i < LANE_COUNT; i++)
        lane_join(&engine->lanes[i]);
    list_for_each (at, &engine->device_lanes) {
        lane_join(CONTAINER_OF(at, struct lane, link));
        free(CONTAINER_OF(at, struct lane, link));
    }
    journal_flush(&engine->journal);
}

void engine_destroy(struct engine *engine)
{
    journal_close(&engine->journal);
    scheduler_destroy(engine);
    spares_destroy(&engine->spare_ops);
    spares_destroy(&engine->spare_chunks);
    spares_destroy(&engine->spare_links);
    list_for_each (at, &engine->disk_verdicts)
        free(CONTAINER_OF(at, struct disk_verdict, link));
    for (size_t i = 0; i < engine->planner.station_count; i++)
        staging_pool_destroy(&engine->pools[i]);
    if (engine->completion_fd >= 0)
        close(engine->completion_fd);
    pthread_cond_destroy(&engine->drained);
    pthread_mutex_destroy(&engine->lock);
}

struct lane *engine_device_lane(struct engine *engine, const struct device *device,
                                enum queue_role role)
{
    static const char *const names[QUEUE_COUNT] = {"anydma-in", "anydma-out", "anydma-chores"};
    struct lane *lane;

    list_for_each (at, &engine->device_lanes) {
        lane = CONTAINER_OF(at, struct lane, link);
        if (lane->device == device && lane->role == role)
            return lane;
    }
    lane = malloc(sizeof *lane);
    if (!lane)
        return NULL;
    lane_init(lane, engine, names[role], 1);
    lane->device = device;
    lane->role = role;
    list_append(&engine->device_lanes, &lane->link);
    return lane;
}

void chore_post_to(struct op *op, struct chore *chore, struct lane *lane)
{
    chore->job.op = op;
    op->chores++;
    if (op->blocking)
        lane = &op->caller;
    /* A chore cannot be left undone, so it falls back on the thread that submission made sure of.
     */
    if (!lane || lane_post(lane, &chore->job))
        lane_post(&op->engine->lanes[LANE_TIMER], &chore->job);
}

void chore_post(struct op *op, struct chore *chore, struct domain *domain)
{
    chore_post_to(op, chore,
                  domain ? engine_device_lane(op->engine, domain->device, QUEUE_CALLER)
                         : &op->engine->lanes[RUNNER_FILE_THREADS]);
}

struct chunk *engine_take_chunk(struct op *op)
{
    struct chunk *chunk = spares_take(&op->engine->spare_chunks);
    struct fault fault;

    if (chunk) {
        chunk->job = (struct job){.op = op, .is_chunk = true};
        chunk->spans = NULL;
        chunk->outpost = NULL;
        return chunk;
    }
    (void)fault_no_memory(&fault);
    op_fail(op, &fault);
    return NULL;
}

void engine_give_chunk(struct engine *engine, struct chunk *chunk)
{
    free(chunk->spans);
    spares_give(&engine->spare_chunks, chunk);
}

void engine_attend(struct op *op)
{
    if (list_empty(&op->attention_link))
        list_append(&op->engine->attention, &op->attention_link);
}

void engine_advance(struct engine *engine)
{
    for (;;) {
        while (!list_empty(&engine->attention))
            op_advance(CONTAINER_OF(list_pop(&engine->attention), struct op, attention_link));

        struct chunk *chunk = scheduler_admit(engine);

        if (!chunk)
            return;
        engine_attend(chunk->job.op);
        chunk_launch(chunk);
    }
}
