/*
 * The pipeline and the planner, on emulated links whose speeds are known. These figures say how
 * well stages overlap and how well routes are chosen. They say nothing about any hardware.
 */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* p2p has one latency where staging has two, but half the rate, so the best route changes. */
#define LINKS "p2p,rate=2G,p2p-rate=1G,latency=200us;rate=3G,latency=200us"
#define MAX_ROUTES 8
#define BYTES_TO_TIME (16 * MB)

static anydma_region_t *devices[2], *host, *readback;
static unsigned char *readback_bytes;

struct copy {
    anydma_region_t *dst, *src;
    uint64_t size;
    char route[96];
    bool forced;
};

static void copy_run(void *arg)
{
    const struct copy *copy = arg;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.route = copy->forced ? copy->route : NULL, .result = &result};

    for (uint64_t i = 0; i == 0 || (i < 30 && i * copy->size < BYTES_TO_TIME); i++)
        must(anydma_copy(copy->dst, 0, copy->src, 0, copy->size, &opts, NULL));
    must_have_taken(&result, copy->route);
}

/* The links are slow, so only the last of the range is spoiled and read back. */
static uint64_t checked_length(const struct copy *copy)
{
    return copy->size < 8 * MB ? copy->size : 8 * MB;
}

static void copy_spoil(void *arg)
{
    const struct copy *copy = arg;
    uint64_t length = checked_length(copy);

    memset(readback_bytes, 0, length);
    must(anydma_copy(copy->dst, copy->size - length, readback, 0, length, NULL, NULL));
}

static void copy_check(void *arg)
{
    const struct copy *copy = arg;
    uint64_t length = checked_length(copy);

    must(anydma_copy(readback, 0, copy->dst, copy->size - length, length, NULL, NULL));
    stamp_check(readback_bytes, length, copy->size - length);
}

static struct contender contender_of(struct copy *copy)
{
    return (struct contender){copy->route, copy, copy_spoil, copy_run, .after = copy_check};
}

static void bench_overlap(void)
{
    struct copy copies[] = {
        {host, devices[0], 256 * MB, "device-download", true},
        {devices[1], host, 256 * MB, "device-upload", true},
        {devices[1], devices[0], 256 * MB, "device-download,device-upload", true},
    };
    struct contender rows[LENGTH_OF(copies)];

    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        rows[i] = contender_of(&copies[i]);
    report_title("256 MiB staged between throttled emu devices");
    race(rows, LENGTH_OF(rows), repeats_or(7));
    report_at_least(
        "x its slowest stage",
        (rows[0].median > rows[1].median ? rows[0].median : rows[1].median) / rows[2].median, 0.9);
}

static struct copy copy_by(const anydma_route_t *route, uint64_t size, bool forced)
{
    struct copy copy = {devices[1], devices[0], size, "", forced};

    for (size_t i = 0; route->hops[i]; i++)
        snprintf(copy.route + strlen(copy.route), sizeof copy.route - strlen(copy.route), "%s%s",
                 i ? "," : "", route->hops[i]);
    return copy;
}

static void bench_choice(uint64_t size)
{
    struct copy copies[MAX_ROUTES];
    struct contender rows[MAX_ROUTES];
    anydma_plan_t *plan;
    size_t count = 0;
    char what[160];

    must(anydma_explain(devices[1], 0, devices[0], 0, size, NULL, &plan));
    copies[count++] = copy_by(plan->chosen, size, false);
    copies[count++] = copy_by(plan->chosen, size, true);
    for (size_t i = 0; i < plan->rejected_count && count < MAX_ROUTES; i++) {
        if (plan->rejected[i]->usable)
            copies[count++] = copy_by(plan->rejected[i], size, true);
    }
    anydma_plan_release(plan);
    for (size_t i = 0; i < count; i++)
        rows[i] = contender_of(&copies[i]);
    race(rows, count, repeats_or(size > 64 * MB ? 3 : 9));
    snprintf(what, sizeof what, "%10" PRIu64 " bytes, %s", size, copies[0].route);
    report_at_most(what, rows[0].median / fastest_of(rows + 1, count - 1)->median, 1.1);
}

int main(void)
{
    unsigned char *bytes;
    anydma_t *dma;

    must(anydma_open(&(anydma_config_t){.emu = LINKS}, &dma));
    must(anydma_region_alloc(dma, "emu:0", GB, NULL, &devices[0]));
    must(anydma_region_alloc(dma, "emu:1", GB, NULL, &devices[1]));
    host = host_open(dma, GB, &bytes);
    readback = host_open(dma, 8 * MB, &readback_bytes);
    must(anydma_copy(devices[0], 0, host, 0, GB, NULL, NULL));
    bench_overlap();
    report_title("The planner's choice between them: its time, x that of the best forced route");
    for (uint64_t size = 64; size <= GB; size *= size >= 64 * KB && size < 4 * MB ? 2 : 4)
        bench_choice(size);
    anydma_region_release(readback);
    anydma_region_release(host);
    anydma_region_release(devices[1]);
    anydma_region_release(devices[0]);
    anydma_close(dma);
    return 0;
}
