/* The planner on a made-up hop table, and the cutting of runs, as pure functions. */
#include "support/support.h"

#include "plan/planner.h"
#include "plan/split.h"

#include <string.h>

/* Two hosts that share a GPU fabric. A place is a kind of memory, and a side. */
enum {
    RAM = 1,
    LEGACY = 2,
    FABRIC = 4,
    FAR = 8
};

static bool crosses(const struct traits *dst, const struct traits *src)
{
    return (dst->flags ^ src->flags) & FAR;
}

static bool engine_quote(const struct traits *dst, const struct traits *src, struct quote *quote)
{
    quote->cost = (struct cost){10e-6, (dst->flags | src->flags) & RAM ? 50e9 : 500e9};
    return !crosses(dst, src) && !(dst->flags & src->flags & RAM);
}

static bool fabric_quote(const struct traits *dst, const struct traits *src, struct quote *quote)
{
    quote->cost = (struct cost){10e-6, 400e9};
    quote->refusal = dst->flags & src->flags & FABRIC ? NULL : "no fabric handle";
    return crosses(dst, src);
}

static bool network_quote(const struct traits *dst, const struct traits *src, struct quote *quote)
{
    quote->cost = (struct cost){15e-6, 5e9};
    return crosses(dst, src) && (dst->flags & src->flags & RAM);
}

static const struct hop engine = {"engine", .quote = engine_quote};
static const struct hop fabric = {"fabric", .quote = fabric_quote};
static const struct hop network = {"network", .quote = network_quote};

static struct planner two_hosts(void)
{
    static const struct hop *const hops[] = {&engine, &fabric, &network};
    static const uint64_t stations[] = {RAM, FABRIC, FAR | RAM, FAR | FABRIC};
    struct planner planner;

    planner_init(&planner, hops, LENGTH_OF(hops));
    for (size_t i = 0; i < LENGTH_OF(stations); i++)
        planner.stations[planner.station_count++].flags = stations[i];
    return planner;
}

static const char *planned(const struct plan_request *request, struct plan *plan)
{
    const struct planner planner = two_hosts();
    const char *names[ANYDMA_MAX_HOPS + 1];

    planner_plan(&planner, request, plan);
    route_names(&plan->route, names);
    return route_text(names);
}

static void routes_stage_wherever_it_pays(void **state)
{
    static const struct {
        uint64_t src, dst, length;
        uint32_t demands;
        const char *route, *reason;
    } cases[] = {
        {FABRIC, FABRIC, GB, 0, "fabric", NULL},
        {LEGACY, FABRIC, GB, 0, "engine,fabric", "no fabric handle"},
        {RAM, LEGACY, GB, 0, "engine,fabric,engine", "no fabric handle"},
        {RAM, RAM, GB, 0, "engine,fabric,engine", "slower at this size"},
        {RAM, RAM, 64, 0, "network", NULL},
        {RAM, RAM, GB, ANYDMA_COPY_DIRECT_ONLY, "network", NULL},
        {RAM, LEGACY, 64, 0, "network,engine", "no fabric handle"},
        {RAM, LEGACY, GB, ANYDMA_COPY_DIRECT_ONLY, "", "no fabric handle"},
        {FABRIC, FABRIC, GB, ANYDMA_COPY_STAGED, "engine,fabric", "staging was forced"},
    };
    struct plan plan;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        struct plan_request request = {.dst.flags = cases[i].dst | FAR,
                                       .src.flags = cases[i].src,
                                       .length = cases[i].length,
                                       .demands = cases[i].demands};

        assert_string_equal(planned(&request, &plan), cases[i].route);
        if (cases[i].reason)
            assert_contains(plan.reason, cases[i].reason);
        else
            assert_null(plan.reason);
    }
}

static void a_route_costs_its_slowest_stage_and_the_fill(void **state)
{
    struct plan_request request = {.dst.flags = FAR | LEGACY, .src.flags = RAM, .length = GB};
    struct plan plan;

    (void)state;
    planned(&request, &plan);
    assert_float_equal(plan.route.seconds, 50e-6 + GB / 50e9 + MB / 400e9 + MB / 500e9, 1e-8);
    assert_int_equal(plan.route.stations[0], 1);
    assert_int_equal(plan.route.stations[1], 3);
}

static void bans_and_forced_routes(void **state)
{
    const struct ban ban = {NULL, &fabric, false, false, "the link is down"};
    const struct route longest = {5, {&engine, &engine, &network, &engine, &engine}, .seconds = 0};
    const struct route wrong = {1, {&engine}, .seconds = 0};
    struct plan_request request = {.dst.flags = FAR | FABRIC, .src.flags = FABRIC, .length = GB};
    struct plan plan;

    (void)state;
    request.forced = &longest;
    assert_string_equal(planned(&request, &plan), "engine,engine,network,engine,engine");
    request.forced = &wrong;
    assert_string_equal(planned(&request, &plan), "");
    request.forced = NULL;
    request.bans = &ban;
    assert_string_equal(planned(&request, &plan), "engine,fabric");
    assert_string_equal(plan.reason, "the link is down");
}

static void parts_cover_the_run_and_edges_stay_under_a_block(void **state)
{
    const struct traits file = {ANYDMA_TRAIT_FILE | ANYDMA_TRAIT_DIRECT_IO, .memory_align = 4,
                                .read_align = 512, .write_align = 4096};
    const struct traits memory = {.flags = TRAITS_OF_HOST};
    uint64_t seed = 1;
    unsigned cut = 0;

    (void)state;
    for (int round = 0; round < 100000; round++) {
        uint64_t length = 1 + random_next(&seed) % 20000, block = round % 2 ? 4096 : 512,
                 covered = 0;
        struct split_end disk = {&file, random_next(&seed) % 9000},
                         ram = {&memory, random_next(&seed) % 9000};
        struct part parts[SPLIT_MAX_PARTS];
        unsigned count = round % 2 ? split_run(disk, ram, length, 0, parts)
                                   : split_run(ram, disk, length, 0, parts);

        for (unsigned i = 0; i < count; i++) {
            covered += parts[i].length;
            assert_int_equal(parts[i].edge, i > 0);
            assert_true(!i || parts[i].length < block);
            assert_true(!i || !parts[i].skip || parts[i].skip + parts[i].length == length);
        }
        assert_int_equal(covered, length);
        assert_true(parts[0].length > length / 2);
        assert_int_equal(!(parts[0].dst_flags | parts[0].src_flags),
                         !((disk.position + parts[0].skip) % block || parts[0].length % block ||
                           (ram.position + parts[0].skip) % 4));
        if (length > 4 * block && disk.position % 4 == ram.position % 4)
            assert_int_equal(parts[0].dst_flags | parts[0].src_flags, 0);
        cut += count > 1;
    }
    assert_true(cut > 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(routes_stage_wherever_it_pays),
        cmocka_unit_test(a_route_costs_its_slowest_stage_and_the_fill),
        cmocka_unit_test(bans_and_forced_routes),
        cmocka_unit_test(parts_cover_the_run_and_edges_stay_under_a_block),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
