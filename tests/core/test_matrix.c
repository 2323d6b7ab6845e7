/*
 * Every ordered pair of file, host and the seven kinds of device, at awkward sizes and offsets, on
 * every route that the planner offers. A device is tried with its default memory and, where it has
 * them, with memory that exports a dma-buf and memory that the CPU can address.
 */
#include "support/rig.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SIZE (MB + 64 * KB)
#define GUARD (4 * KB)
#define SOURCE_SEED 1
#define GUARD_SEED 2

static const char *const kinds[] = {"file", "host",   "emu",    "ze", "cuda",
                                    "hip",  "opencl", "vulkan", "xrt"};
static const uint64_t variants[] = {0, ANYDMA_TRAIT_DMABUF, ANYDMA_TRAIT_CPU_MAPPED};
static const struct shape {
    uint64_t dst_offset, src_offset, length;
} shapes[] = {{GUARD + 1, 3, 1},
              {GUARD + 511, 4095, 4097},
              {2 * GUARD, 4096, 64 * KB},
              {GUARD + 77, 77, MB + 1}};

static anydma_t *dma;
static anydma_region_t *guards, *readback;
static char hops_seen[512];

/* NULL if the device has no such memory, or if its default is already that. */
static anydma_region_t *place_open(const char *kind, unsigned index, uint64_t traits)
{
    anydma_device_info_t device = ANYDMA_INIT(anydma_device_info_t);
    anydma_region_opts_t opts = {.traits = traits};
    anydma_region_t *region = NULL;
    char name[ANYDMA_NAME_SIZE];

    if (!strcmp(kind, "file") && traits)
        return NULL;
    if (!strcmp(kind, "file")) {
        int fd = scratch_file(SIZE, GUARD_SEED);

        region = region_of_fd(dma, fd);
        close(fd);
        return region;
    }
    snprintf(name, sizeof name, "%s:%u", kind, index);
    if (anydma_device_find(dma, name, &device) && anydma_device_find(dma, kind, &device))
        skip_missing(anydma_last_error());
    if (device.traits & traits)
        return NULL;

    int code = anydma_region_alloc(dma, device.name, SIZE, &opts, &region);

    if (!traits || code != -ENOTSUP)
        assert_ok(code);
    return region;
}

static void check_route(anydma_region_t *dst, anydma_region_t *src, const struct shape *shape,
                        const anydma_route_t *route)
{
    uint64_t start = shape->dst_offset - GUARD, span = shape->length + 2 * GUARD;
    const unsigned char *bytes = info_of(readback).pointer;
    char hops[256];

    snprintf(hops, sizeof hops, "%s", route_text(route->hops));
    assert_ok(anydma_copy(dst, start, guards, 0, span, NULL, NULL));
    assert_route(copy_with(dst, shape->dst_offset, src, shape->src_offset, shape->length, 0, hops),
                 hops);
    assert_ok(anydma_copy(readback, 0, dst, start, span, NULL, NULL));
    assert_pattern(bytes, GUARD, GUARD_SEED, 0);
    assert_pattern(bytes + GUARD, shape->length, SOURCE_SEED, shape->src_offset);
    assert_pattern(bytes + span - GUARD, GUARD, GUARD_SEED, span - GUARD);
    for (const char *const *hop = route->hops; *hop; hop++) {
        size_t used = strlen(hops_seen);

        if (!strstr(hops_seen, *hop))
            snprintf(hops_seen + used, sizeof hops_seen - used, "%s ", *hop);
    }
}

static unsigned check_places(anydma_region_t *dst, anydma_region_t *src)
{
    unsigned routes = 0;

    for (const struct shape *shape = shapes; shape < shapes + LENGTH_OF(shapes); shape++) {
        /* A forced route does not heed the page cache, so this lists the direct hops too. */
        anydma_copy_opts_t opts = {.route = "cpu-copy"};
        anydma_plan_t *plan;

        assert_ok(anydma_explain(dst, shape->dst_offset, src, shape->src_offset, shape->length,
                                 &opts, &plan));
        for (size_t i = 0; i <= plan->rejected_count; i++) {
            const anydma_route_t *route = i ? plan->rejected[i - 1] : plan->chosen;

            if (route && route->usable) {
                check_route(dst, src, shape, route);
                routes++;
            }
        }
        anydma_plan_release(plan);
    }
    assert_true(routes >= LENGTH_OF(shapes));
    return routes;
}

static void check_pair(void **state)
{
    size_t pair = (uintptr_t)*state;
    const char *from = kinds[pair / LENGTH_OF(kinds)], *to = kinds[pair % LENGTH_OF(kinds)];

    for (size_t i = 0; i < LENGTH_OF(variants); i++) {
        anydma_region_t *src = place_open(from, 0, variants[i]);

        if (src)
            region_fill(dma, src, 0, SIZE, SOURCE_SEED);
        /* Within one kind, both the same device and its neighbour. */
        for (size_t j = 0; src && j < LENGTH_OF(variants) * (from == to ? 2 : 1); j++) {
            anydma_region_t *dst =
                place_open(to, j >= LENGTH_OF(variants), variants[j % LENGTH_OF(variants)]);

            if (dst)
                check_places(dst, src);
            anydma_region_release(dst);
        }
        anydma_region_release(src);
    }
}

static void every_hop_was_tried(void **state)
{
    static const char *const hops[] = {
        "uring-direct",    "sync-direct", "page-cache", "cpu-copy",    "device-upload",
        "device-download", "device-copy", "device-p2p", "dmabuf-push", "dmabuf-pull"};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(hops); i++)
        assert_contains(hops_seen, hops[i]);
}

static int matrix_setup(void **state)
{
    anydma_config_t config = {.emu = "p2p,dmabuf;bar,dmabuf"};

    (void)state;
    assert_ok(anydma_open(&config, &dma));
    guards = region_on(dma, "host", SIZE);
    readback = region_on(dma, "host", SIZE);
    pattern_fill(info_of(guards).pointer, SIZE, GUARD_SEED, 0);
    return 0;
}

static int matrix_teardown(void **state)
{
    (void)state;
    anydma_region_release(guards);
    anydma_region_release(readback);
    anydma_close(dma);
    return 0;
}

int main(void)
{
    enum {
        PAIRS = LENGTH_OF(kinds) * LENGTH_OF(kinds)
    };
    static char names[PAIRS][32];
    struct CMUnitTest tests[PAIRS + 1] = {[PAIRS] = cmocka_unit_test(every_hop_was_tried)};

    for (size_t i = 0; i < PAIRS; i++) {
        snprintf(names[i], sizeof names[i], "%s_to_%s", kinds[i / LENGTH_OF(kinds)],
                 kinds[i % LENGTH_OF(kinds)]);
        tests[i] = (struct CMUnitTest){names[i], check_pair, NULL, NULL, (void *)(uintptr_t)i};
    }
    return cmocka_run_group_tests(tests, matrix_setup, matrix_teardown);
}
