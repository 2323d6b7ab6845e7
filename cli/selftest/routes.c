/* Awkward copies between two subjects: as the planner likes, and on each route that it offers. */
#include "suite.h"

#include "command.h"
#include "file.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define MAX_ROUTES 32
/* A shorter copy may be all head and tail, which go their own way. */
#define BULK_BYTES (64 * KIB)
/* The only files that are written are scratch files, so this is the place to try p2p writes. */
#define PAIR_OPTS                                                                                  \
    {                                                                                              \
        .struct_size = sizeof(anydma_copy_opts_t), .flags = ANYDMA_COPY_P2P_WRITE                  \
    }

/* Around a block, a page and a chunk; with offsets that agree and that do not. Largest last. */
static const struct span spans[] = {
    {0, 0, 0},
    {0, 0, 1},
    {4095, 1, 3},
    {2, 7, 511},
    {512, 512, 512},
    {1, 1, 4095},
    {0, 4096, 4096},
    {4096, 0, 4097},
    {4093, 4093, 65537},
    {3, 4090, 131071},
    {0, 0, 256 * KIB},
    {100, 4196, MIB + 1},
    {0, 0, 2 * MIB + 4099},
};

struct pair {
    struct suite *suite;
    struct area src, dst;
    struct verdict planned, direct;
    struct verdict forced[MAX_ROUTES]; /* one for each route, named by its hops */
    size_t forced_count;
};

static bool result_check(const anydma_result_t *result, struct span span, struct verdict *verdict)
{
    uint64_t counted = result->direct_bytes + result->staged_bytes + result->cached_bytes;

    if (result->bytes == span.length && counted == span.length)
        return true;
    return verdict_fail(verdict,
                        "a copy of %" PRIu64 " bytes reported %" PRIu64 ", of which %" PRIu64
                        " direct, staged or cached",
                        span.length, result->bytes, counted);
}

/* A source that is in the page cache would be read from there. */
static bool pair_arm(const struct pair *pair, struct span span, struct verdict *verdict)
{
    if (pair->src.fd >= 0 && file_evict(pair->src.fd))
        return verdict_fail(verdict, "cannot flush the scratch file: %m");
    return span_arm(pair->suite, &pair->dst, span, verdict);
}

static bool pair_try_blocking(struct pair *pair, struct span span)
{
    anydma_copy_opts_t opts = ANYDMA_INIT(anydma_copy_opts_t);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    struct verdict *verdict = &pair->planned;
    int status;

    if (!pair_arm(pair, span, verdict))
        return false;
    opts.result = &result;
    status = span_copy(&pair->dst, &pair->src, span, &opts, NULL);
    memcpy(verdict->hops, result.route, sizeof(verdict->hops));
    verdict->direct = result.direct;
    return verdict_expect(verdict, status, 0, "a blocking copy") &&
           result_check(&result, span, verdict) &&
           span_check(pair->suite, &pair->dst, span, true, verdict);
}

static bool pair_try_forced(const struct pair *pair, struct span span, struct verdict *verdict)
{
    anydma_copy_opts_t opts = PAIR_OPTS;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    struct joined route = route_text(verdict->hops);
    anydma_op_t *op;

    opts.route = route.text;
    if (!pair_arm(pair, span, verdict) ||
        !verdict_expect(verdict, span_copy(&pair->dst, &pair->src, span, &opts, &op), 0,
                        "a copy on a route that was offered"))
        return false;
    anydma_op_wait(op, -1);
    anydma_op_result(op, &result);
    anydma_op_release(op);

    /* A driver may say "not this way" as late as the first transfer. */
    if (result.status == -ENOTSUP)
        return verdict_skip(verdict, "%s", result.message);
    if (result.status)
        return verdict_fail(verdict, "a copy of %" PRIu64 " bytes failed with %d: %s", span.length,
                            result.status, result.message);
    if (span.length >= BULK_BYTES && !route_equal(result.route, verdict->hops))
        return verdict_fail(verdict, "the copy took %s instead", route_text(result.route).text);
    return result_check(&result, span, verdict) &&
           span_check(pair->suite, &pair->dst, span, true, verdict);
}

static void pair_try_route(struct pair *pair, struct span span, const anydma_route_t *route)
{
    struct verdict *verdict = pair->forced, *end = pair->forced + pair->forced_count;

    while (verdict < end && !route_equal(verdict->hops, route->hops))
        verdict++;
    if (verdict == pair->forced + MAX_ROUTES) {
        verdict_note(&pair->planned, OUTCOME_FAILED, "more than %d routes are offered", MAX_ROUTES);
        return;
    }
    if (verdict == end) {
        memcpy(verdict->hops, route->hops, sizeof(verdict->hops));
        pair->forced_count++;
    }
    verdict->direct = route->direct;
    if (verdict->outcome == OUTCOME_PASSED)
        pair_try_forced(pair, span, verdict);
}

static void pair_try_routes(struct pair *pair, struct span span)
{
    anydma_segment_t segment = span_segment(&pair->dst, &pair->src, span);
    const anydma_copy_opts_t opts = PAIR_OPTS;
    anydma_plan_t *plan;
    int status = anydma_explain(segment.dst, segment.dst_offset, segment.src, segment.src_offset,
                                segment.length, &opts, &plan);

    if (!verdict_expect(&pair->planned, status, 0, "explaining"))
        return;
    if (plan->chosen)
        pair_try_route(pair, span, plan->chosen);
    else
        verdict_note(&pair->planned, OUTCOME_FAILED, "%s", anydma_last_error());
    for (size_t i = 0; i < plan->rejected_count; i++) {
        if (plan->rejected[i]->usable)
            pair_try_route(pair, span, plan->rejected[i]);
    }
    anydma_plan_release(plan);
}

/* Whether the disk and the device reach each other; if not, the report says what is in the way. */
static bool pair_try_direct(struct pair *pair)
{
    static const struct span span = {0, 0, 2 * MIB};
    anydma_copy_opts_t opts = PAIR_OPTS;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    struct verdict *verdict = &pair->direct;
    int status;

    if (!pair_arm(pair, span, verdict))
        return false;
    opts.flags |= ANYDMA_COPY_DIRECT_ONLY;
    opts.result = &result;
    status = span_copy(&pair->dst, &pair->src, span, &opts, NULL);
    if (status == -ENOTSUP)
        return verdict_skip(verdict, "%s", anydma_last_error());
    memcpy(verdict->hops, result.route, sizeof(verdict->hops));
    verdict->direct = result.direct;
    if (!status && result.direct_bytes != span.length)
        return verdict_fail(verdict, "only %" PRIu64 " bytes went direct", result.direct_bytes);
    return verdict_expect(verdict, status, 0, "a direct-only copy") &&
           span_check(pair->suite, &pair->dst, span, true, verdict);
}

static bool pair_try(struct pair *pair)
{
    if (!area_fill(pair->suite, &pair->src, &pair->planned))
        return false;
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        if (pair->planned.outcome == OUTCOME_PASSED)
            pair_try_blocking(pair, spans[i]);
        if (spans[i].length)
            pair_try_routes(pair, spans[i]);
    }
    if (pair->planned.outcome == OUTCOME_PASSED)
        area_holds(pair->suite, &pair->src, 0, pair->suite->data, AREA_BYTES, &pair->planned);
    return true;
}

void routes_check(struct suite *suite, const struct subject *from, const struct subject *to)
{
    struct pair pair = {.suite = suite, .dst = AREA_CLOSED};
    char *name = text_format("%s -> %s", from->name, to ? to->name : "itself");
    bool with_disk = false;

    if (area_open(suite, from, to ? 1 : 2, &pair.src, &pair.planned) &&
        (!to || area_open(suite, to, 1, &pair.dst, &pair.planned))) {
        if (!to) {
            pair.dst = pair.src;
            pair.dst.base = AREA_BYTES;
        }
        with_disk = pair_try(&pair) && (pair.src.fd < 0) != (pair.dst.fd < 0);
        if (with_disk)
            pair_try_direct(&pair);
    }
    if (to)
        area_close(&pair.dst);
    area_close(&pair.src);

    suite_record(suite, name, "planned", &pair.planned);
    for (size_t i = 0; i < pair.forced_count; i++)
        suite_record(suite, name, "forced", &pair.forced[i]);
    if (with_disk)
        suite_record(suite, name, "direct", &pair.direct);
    free(name);
}
