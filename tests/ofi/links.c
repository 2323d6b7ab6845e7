/* What ends a connection over RDMA and what must not, on the stand-in libfabric. */
#include "ofi/loader.h"
#include "ofi/standin/control.h"
#include "peers/pair.h"
#include "topology/machine.h"

#include <dlfcn.h>
#include <sys/resource.h>
#include <time.h>

#define PATIENCE_S 100
#define STAGING (4 * MB)

static struct standin_ofi *standin;
static atomic_int seconds_skipped;

int __real_clock_gettime(clockid_t clock, struct timespec *now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *now);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = __real_clock_gettime(clock, now);

    now->tv_sec += seconds_skipped;
    return result;
}

static int standin_load(void **state)
{
    struct fault fault;

    (void)state;
    if (libfabric_load(&fault))
        fail_msg("%s", fault.text);
    standin = dlsym(dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD), "standin_ofi");
    return standin ? 0 : -1;
}

struct scene {
    struct pair pair;
    anydma_region_t *export, *far, *near;
};

static int scene_connect(struct scene *scene, const char *transport, anydma_peer_t **peer)
{
    const anydma_peer_opts_t opts = {
        .key = TEST_KEY, .transport = transport, .nic = "nic1", .patience_ms = PATIENCE_S * 1000};

    return anydma_connect(scene->pair.initiator.dma, scene->pair.address, &opts, peer, NULL, NULL);
}

static void scene_open(struct scene *scene, struct standin_ofi_settings settings,
                       uint32_t servers_patience_ms)
{
    struct pair *pair = &scene->pair;

    seconds_skipped = 0;
    settings.all_nics = true;
    *standin = (struct standin_ofi){.settings = settings, .hold = standin->hold};
    machine_write("sys/class/infiniband/nic0/node_type", "1: CA");
    pair_open(pair, (struct pair_settings){.staging_bytes = STAGING,
                                           .server = {.nic = "nic0",
                                                      .local_socket = "none",
                                                      .patience_ms = servers_patience_ms},
                                           .unconnected = true});
    assert_ok(scene_connect(scene, settings.lockable == STAGING ? NULL : "rdma", &pair->peer));
    scene->export = rig_region(&pair->exporter, "host", MB, 1);
    scene->far = pair_share(pair, "x", scene->export, ANYDMA_EXPORT_WRITABLE);
    scene->near = rig_region(&pair->initiator, "host", MB, 2);
}

static int scene_status(const struct scene *scene)
{
    anydma_peer_info_t info = ANYDMA_INIT(anydma_peer_info_t);

    assert_ok(anydma_peer_info(scene->pair.peer, &info));
    return info.status;
}

/* As if the process had been stopped for longer than its patience. */
static void scene_skip_time(struct scene *scene)
{
    seconds_skipped += PATIENCE_S + 1;
    /* The turn that ends the first may not have judged the server yet. */
    for (int i = 0; i < 2; i++)
        anydma_peer_notify(scene->pair.peer, "", 0, NULL, NULL);
}

static anydma_op_t *scene_post_held(anydma_region_t *dst, anydma_region_t *src)
{
    standin->hold(true);

    anydma_op_t *op = post(dst, 0, src, 0, MB, NULL);

    assert_eventually(standin->in_flight);
    return op;
}

static void a_client_that_was_stopped_does_not_blame_the_server(void **state)
{
    struct scene scene;

    (void)state;
    scene_open(&scene, (struct standin_ofi_settings){0}, 0);

    anydma_op_t *op = scene_post_held(scene.near, scene.far);

    scene_skip_time(&scene);
    standin->hold(false);
    finish(op, 0);
    assert_region(scene.pair.initiator.dma, scene.near, 0, MB, 1, 0);

    op = scene_post_held(scene.near, scene.far);
    scene_skip_time(&scene);
    scene_skip_time(&scene);
    assert_contains(finish(op, -ETIMEDOUT).message, "stood still");
    standin->hold(false);
    pair_close(&scene.pair);
}

static atomic_bool registering_stalls, registering_has_stalled;

static bool registering_stall(void)
{
    for (; registering_stalls; nap_ms(1))
        registering_has_stalled = true;
    return false;
}

static void slow_registration_is_not_the_servers_silence(void **state)
{
    struct scene scene;

    (void)state;
    scene_open(&scene, (struct standin_ofi_settings){.judge = registering_stall}, 0);
    registering_stalls = true;

    anydma_op_t *op = post(scene.near, 0, scene.far, 0, MB, NULL);

    assert_eventually(registering_has_stalled);
    for (int i = 0; i < 3; i++)
        scene_skip_time(&scene);
    registering_stalls = false;
    assert_route(finish(op, 0), "rdma");
    assert_region(scene.pair.initiator.dma, scene.near, 0, MB, 1, 0);
    pair_close(&scene.pair);
}

static void a_refresh_cuts_off_no_peer_for_a_long_copy(void **state)
{
    struct scene scene;

    (void)state;
    scene_open(&scene, (struct standin_ofi_settings){0}, 300);

    anydma_op_t *op = scene_post_held(scene.near, scene.far);

    assert_status(anydma_region_refresh(scene.export, 0, MB), -EBUSY);
    standin->hold(false);
    finish(op, 0);
    assert_eventually(!anydma_region_refresh(scene.export, 0, MB));
    assert_region(scene.pair.initiator.dma, scene.far, 0, MB, 1, 0);
    pair_close(&scene.pair);
}

/* It may yet land, so the server must not be told that the memory is free of it. */
static void a_cancelled_write_that_is_lost_ends_the_connection(void **state)
{
    struct scene scene;

    (void)state;
    scene_open(&scene, (struct standin_ofi_settings){.provider = "cxi"}, 0);

    anydma_op_t *op = scene_post_held(scene.far, scene.near);

    assert_ok(anydma_op_cancel(op));
    standin->hold(true); /* for its lock, which the last reader of the settings had */
    standin->settings.isolated = 1U << 1;
    standin->hold(false);
    finish(op, -ECANCELED);
    assert_int_not_equal(scene_status(&scene), 0);
    pair_close(&scene.pair);
}

static void a_limit_on_locked_memory_leaves_staging_or_tls(void **state)
{
    static const struct {
        uint64_t lockable;
        const char *hop;
    } cases[] = {{3 * STAGING, "rdma"}, {STAGING, "tls"}};
    struct rlimit limit;

    (void)state;
    assert_int_equal(getrlimit(RLIMIT_MEMLOCK, &limit), 0);
    if (limit.rlim_cur == RLIM_INFINITY)
        assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){1024 * MB, limit.rlim_max}), 0);
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        struct scene scene;
        anydma_peer_t *forced;

        scene_open(&scene, (struct standin_ofi_settings){.lockable = cases[i].lockable}, 0);
        for (uint64_t taken = 0; taken <= cases[i].lockable; taken += MB) {
            anydma_region_t *near = rig_region(&scene.pair.initiator, "host", MB, 0);

            assert_contains(route_text(copy_with(near, 0, scene.far, 0, MB, 0, NULL).route),
                            cases[i].hop);
            assert_pattern(info_of(near).host_pointer, MB, 1, 0);
        }
        assert_status(scene_connect(&scene, "rdma", &forced), -ENOTSUP);
        assert_contains(anydma_last_error(), "ulimit -l");
        pair_close(&scene.pair);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        machine_test(a_client_that_was_stopped_does_not_blame_the_server),
        machine_test(slow_registration_is_not_the_servers_silence),
        machine_test(a_refresh_cuts_off_no_peer_for_a_long_copy),
        machine_test(a_cancelled_write_that_is_lost_ends_the_connection),
        machine_test(a_limit_on_locked_memory_leaves_staging_or_tls),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, standin_load, NULL);
}
