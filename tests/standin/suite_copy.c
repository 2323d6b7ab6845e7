/* Copies: registration of host memory, p2p, dma-bufs, waiting, and failures. */
#include "standin/application.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define SIZE (4 * MB)

static long pageable_during(anydma_region_t *dst, anydma_region_t *src, const char *route)
{
    long before = gpusim_count().pageable_copies;

    copy_with(dst, 0, src, 0, SIZE, 0, route);
    return gpusim_count().pageable_copies - before;
}

static void only_stable_memory_is_registered(void **state)
{
    unsigned char *pages = pages_with(NULL, SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);
    anydma_region_t *host = region_around(*state, pages, SIZE);

    assert_true(pageable_during(device, host, "device-upload") > 0);
    anydma_region_release(host);

    long registrations = gpusim_count().registrations;

    host = stable_around(*state, pages, SIZE);
    assert_int_equal(pageable_during(device, host, "device-upload"), 0);
    assert_int_equal(gpusim_count().registrations, registrations + 1);
    assert_device(info_of(device).pointer, SIZE, 1);

    /* Our registration does not make it the runtime's memory. */
    anydma_region_t *again = region_around(*state, pages, SIZE);

    assert_string_equal(info_of(again).device, "host");
    assert_carries(*state, again, device, SIZE - 3, "device-download");
    anydma_region_release(again);
    anydma_region_release(host);
    assert_int_equal(gpusim_count().registrations, registrations);
    anydma_region_release(device);
    munmap(pages, SIZE);
}

static void contexts_and_devices_share_a_registration(void **state)
{
    unsigned char *pages = pages_with(NULL, SIZE, 1);
    anydma_t *first = NULL;

    /* Without the application's references, closing `first` could end the registering context. */
    app_end();
    assert_ok(anydma_open(NULL, &first));

    anydma_t *contexts[] = {first, *state};
    anydma_region_t *hosts[2], *devices[2];

    for (int i = 0; i < 2; i++)
        hosts[i] = stable_around(contexts[i], pages, SIZE);
    for (int i = 0; i < 2; i++) {
        devices[i] = region_on(contexts[i], app.devices[i], SIZE);
        assert_int_equal(pageable_during(devices[i], hosts[i], "device-upload"), 0);
    }
    for (int i = 0; i < 2; i++) {
        assert_int_equal(pageable_during(hosts[i], devices[i], "device-download"), 0);
        anydma_region_release(hosts[i]);
        anydma_region_release(devices[i]);
        anydma_close(i ? NULL : first);
    }
    assert_pattern(pages, SIZE, 1, 0);
    munmap(pages, SIZE);
    app_begin();
}

static void the_callers_registration_is_used_and_left_alone(void **state)
{
    unsigned char *pages = pages_with(NULL, 2 * SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);
    anydma_region_t *inside = stable_around(*state, pages, SIZE);
    anydma_region_t *across = stable_around(*state, pages + SIZE / 2, SIZE);

    app_register(pages, SIZE);
    assert_int_equal(pageable_during(device, inside, "device-upload"), 0);
    assert_carries(*state, device, across, SIZE, "device-upload");
    assert_carries(*state, across, device, SIZE, "device-download");
    anydma_region_release(across);
    anydma_region_release(inside);
    anydma_region_release(device);
    app_unregister(pages);
    munmap(pages, 2 * SIZE);
}

static void overlapping_regions_both_copy(void **state)
{
    unsigned char *pages = pages_with(NULL, 2 * SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);
    anydma_region_t *regions[2];

    for (int i = 0; i < 2; i++) {
        regions[i] = stable_around(*state, pages + i * MB, SIZE);
        assert_carries(*state, device, regions[i], SIZE, "device-upload");
        assert_carries(*state, regions[i], device, SIZE, "device-download");
    }
    anydma_region_release(regions[0]);
    anydma_region_release(regions[1]);
    anydma_region_release(device);
    munmap(pages, 2 * SIZE);
}

static void another_regions_stale_registration_is_not_used(void **state)
{
    unsigned char *pages = pages_with(NULL, SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);
    anydma_region_t *stable = stable_around(*state, pages, SIZE);
    anydma_region_t *movable = region_around(*state, pages, SIZE);

    assert_carries(*state, device, stable, SIZE, "device-upload");
    pages_with(pages, SIZE, 2);
    gpusim_pages_replaced(pages);
    assert_carries(*state, device, movable, SIZE - 1, "device-upload");
    assert_carries(*state, movable, device, SIZE - 1, "device-download");
    assert_ok(anydma_region_refresh(stable, 0, SIZE));
    assert_int_equal(pageable_during(device, stable, "device-upload"), 0);
    anydma_region_release(movable);
    anydma_region_release(stable);
    anydma_region_release(device);
    munmap(pages, SIZE);
}

static void a_twin_does_not_keep_old_pages_for_a_new_or_refreshed_region(void **state)
{
    unsigned char *pages = pages_with(NULL, SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);
    anydma_region_t *twins[3] = {stable_around(*state, pages, SIZE),
                                 stable_around(*state, pages, SIZE)};

    for (int i = 0; i < 2; i++)
        assert_int_equal(pageable_during(device, twins[i], "device-upload"), 0);
    pages_with(pages, SIZE, 2);
    gpusim_pages_replaced(pages);
    assert_ok(anydma_region_refresh(twins[1], 0, SIZE));
    twins[2] = stable_around(*state, pages, SIZE);
    for (int i = 1; i < 3; i++) {
        assert_carries(*state, device, twins[i], SIZE, "device-upload");
        assert_carries(*state, twins[i], device, SIZE, "device-download");
    }
    for (int i = 0; i < 3; i++)
        anydma_region_release(twins[i]);
    anydma_region_release(device);
    munmap(pages, SIZE);
}

static void memory_that_the_caller_has_half_registered_avoids_a_stale_pin(void **state)
{
    unsigned char *pages = pages_with(NULL, 2 * SIZE, 1);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);

    app_register(pages, SIZE);

    anydma_region_t *whole = region_around(*state, pages, 2 * SIZE);
    anydma_region_t *stable = stable_around(*state, pages + SIZE, SIZE);

    assert_int_equal(pageable_during(device, stable, "device-upload"), 0);
    pages_with(pages + SIZE, SIZE, 2);
    gpusim_pages_replaced(pages + SIZE);
    copy_with(device, 0, whole, SIZE, SIZE, 0, NULL);
    assert_region(*state, device, 0, SIZE, 2, 0);
    anydma_region_release(stable);
    anydma_region_release(whole);
    anydma_region_release(device);
    app_unregister(pages);
    munmap(pages, 2 * SIZE);
}

static void *context_churn(void *pages)
{
    int status = 0;

    for (int i = 0; i < 6 && !status; i++) {
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_REGION_STABLE};
        anydma_region_t *host = NULL, *device = NULL;
        anydma_t *dma = NULL;

        status = anydma_open(NULL, &dma) || anydma_region_wrap(dma, pages, SIZE, &opts, &host) ||
                 anydma_region_alloc(dma, app.devices[i % 2], SIZE, NULL, &device) ||
                 anydma_copy(device, 0, host, 0, SIZE, NULL, NULL);
        anydma_region_release(host);
        anydma_region_release(device);
        anydma_close(dma);
    }
    return status ? NULL : pages;
}

static void threads_register_and_release_the_same_pages(void **state)
{
    unsigned char *pages = pages_with(NULL, SIZE, 1);
    pthread_t threads[4];
    void *outcome;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, context_churn, pages), 0);
    for (size_t i = 0; i < LENGTH_OF(threads); i++) {
        pthread_join(threads[i], &outcome);
        assert_ptr_equal(outcome, pages);
    }
    munmap(pages, SIZE);
}

static void p2p_reaches_plain_and_shareable_memory(void **state)
{
    const uint64_t kinds[] = {0, app.has_virtual ? ANYDMA_TRAIT_IPC_FD : 0};
    anydma_region_t *src = region_on(*state, app.devices[1], SIZE);
    struct gpusim_counts before = gpusim_count();

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        anydma_region_t *dst = region_with(*state, app.devices[0], SIZE, kinds[i]);

        assert_int_equal(traits_of(dst) & ANYDMA_TRAIT_IPC_FD, kinds[i]);
        assert_carries(*state, dst, src, SIZE - 1, "device-p2p");
        assert_carries(*state, src, dst, SIZE - 1, "device-p2p");
        assert_route(copy_with(dst, 0, src, 0, SIZE, 0, NULL), "device-p2p");
        anydma_region_release(dst);
    }
    assert_true(gpusim_count().p2p_copies > before.p2p_copies);
    assert_int_equal(gpusim_count().p2p_through_host, before.p2p_through_host);
    anydma_region_release(src);
}

static double p2p_estimate(void)
{
    anydma_plan_t *plan = NULL;
    anydma_t *dma = NULL;

    assert_ok(anydma_open(NULL, &dma));

    anydma_region_t *src = region_on(dma, app.devices[1], 1),
                    *dst = region_on(dma, app.devices[0], 1);

    assert_ok(anydma_explain(dst, 0, src, 0, GB, NULL, &plan));
    assert_string_equal(route_text(plan->chosen->hops), "device-p2p");

    double seconds = plan->chosen->seconds;

    anydma_plan_release(plan);
    anydma_region_release(src);
    anydma_region_release(dst);
    anydma_close(dma);
    return seconds;
}

static void the_planner_knows_of_a_link_between_gpus(void **state)
{
    double over_pcie = p2p_estimate();

    (void)state;
    configure(.linked = true);
    assert_true(p2p_estimate() < over_pcie / 2);
}

static void p2p_that_delivers_zeros_is_dropped(void **state)
{
    configure(.p2p_zeros = true);

    anydma_region_t *src = region_on(*state, app.devices[1], SIZE);
    anydma_region_t *dst = region_on(*state, app.devices[0], SIZE);

    region_fill(*state, src, 0, SIZE, 4);
    assert_string_not_equal(copy_with(dst, 0, src, 0, SIZE, 0, NULL).route[0], "device-p2p");
    assert_device(info_of(dst).pointer, SIZE, 4);
    anydma_region_release(src);
    anydma_region_release(dst);
}

static void a_virtual_range_that_is_closed_to_the_source_still_gets_its_bytes(void **state)
{
    if (!app.has_virtual)
        skip_because("this release has no usable virtual memory");

    unsigned char *range = app_reserve(GRANULE);

    app_map(range, 0);

    anydma_region_t *src = region_on(*state, app.devices[1], GRANULE);
    anydma_region_t *dst = region_around(*state, range, GRANULE);

    region_fill(*state, src, 0, GRANULE, 6);
    copy_with(dst, 0, src, 0, GRANULE, 0, NULL);
    assert_device(range, GRANULE, 6);
    anydma_region_release(src);
    anydma_region_release(dst);
    app_unmap(range);
    app_unreserve(range, GRANULE);
}

static anydma_t *context_with_importer(void)
{
    anydma_config_t config = {.struct_size = sizeof config, .emu = "dmabuf"};
    anydma_t *dma = NULL;

    if (!app.has_dmabuf)
        skip_because("this release has no dma-bufs");
    assert_ok(anydma_open(&config, &dma));
    return dma;
}

static void an_inner_pointer_is_exported_at_its_offset_and_afresh_after_reuse(void **state)
{
    anydma_t *dma = context_with_importer();
    unsigned char *block = app_alloc(SIZE), *inner = block + MB + 300;
    anydma_region_t *region = region_around(dma, inner, MB), *other = region_on(dma, "emu", MB);

    (void)state;
    for (uint64_t seed = 1; seed <= 2; seed++) {
        device_fill(inner, MB, seed);
        copy_with(other, 0, region, 0, MB, 0, "dmabuf-pull");
        assert_region(dma, other, 0, MB, seed, 0);
        app_free(block);
        assert_ptr_equal(app_alloc(SIZE), block);
    }
    assert_carries(dma, region, other, MB, "dmabuf-push");
    anydma_region_release(region);
    anydma_region_release(other);
    anydma_close(dma);
    assert_int_equal(gpusim_count().exports_held, 0);
    app_free(block);
}

/* CUDA 13.0 imports only on an integrated GPU. */
static void another_drivers_dmabuf_is_imported(void **state)
{
    anydma_t *dma = context_with_importer();

    (void)state;
    configure(.integrated = true);

    anydma_region_t *region = region_with(dma, app.runtime, MB, ANYDMA_TRAIT_IPC_LEGACY);
    anydma_region_t *other = region_with(dma, "emu", MB, ANYDMA_TRAIT_DMABUF);

    assert_carries(dma, other, region, MB - 1, "dmabuf-push");
    assert_carries(dma, region, other, MB - 1, "dmabuf-pull");
    anydma_region_release(region);
    anydma_region_release(other);
    anydma_close(dma);
}

static double cpu_seconds(void)
{
    struct timespec used;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static void a_slow_copy_is_slept_through_whatever_its_size(void **state)
{
    anydma_region_t *host = region_on(*state, "host", MB);
    anydma_region_t *device = region_on(*state, app.runtime, MB);

    assert_carries(*state, device, host, MB, "device-upload");
    configure(.copy_delay_ns = 200000000);
    for (uint64_t length = 64; length <= MB; length *= 16384) {
        double before = cpu_seconds();

        copy_with(device, 0, host, 0, length, 0, "device-upload");
        assert_true(cpu_seconds() - before < 0.05);
    }
    anydma_region_release(host);
    anydma_region_release(device);
}

/* The stand-in aborts at a call that would spoil the capture. */
static void another_threads_graph_capture_is_not_disturbed(void **state)
{
    configure(.capturing = true);

    anydma_region_t *host = region_on(*state, "host", SIZE);
    anydma_region_t *device = region_on(*state, app.runtime, SIZE);

    assert_carries(*state, device, host, SIZE, "device-upload");
    anydma_region_release(host);
    anydma_region_release(device);
}

static void a_lost_device_fails_alone(void **state)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};
    anydma_region_t *host = region_on(*state, "host", SIZE);
    anydma_region_t *lost = region_on(*state, app.devices[0], SIZE);
    anydma_region_t *sound = region_on(*state, app.devices[1], SIZE);

    assert_carries(*state, lost, host, SIZE, "device-upload");
    configure(.lost[0] = true);
    assert_status(anydma_copy(lost, 0, host, 0, SIZE, &opts, NULL), -ENODEV);
    assert_int_equal(result.native_code, 719);
    assert_carries(*state, sound, host, SIZE, "device-upload");
    anydma_region_release(host);
    anydma_region_release(lost);
    anydma_region_release(sound);
}

static void a_failed_copy_has_no_late_bytes(void **state)
{
    static const char *const calls[] = {"event_record", "event_query"};
    anydma_region_t *host = region_on(*state, "host", 64 * KB);
    anydma_region_t *device = region_on(*state, app.runtime, 64 * KB);
    void *bytes = info_of(host).host_pointer;

    for (size_t i = 0; i < LENGTH_OF(calls); i++) {
        assert_carries(*state, host, device, 64 * KB, "device-download");
        gpusim_fail(calls[i], 0, 999);
        assert_status(anydma_copy(host, 0, device, 0, 64 * KB, NULL, NULL), -EIO);
        pattern_fill(bytes, 64 * KB, 7, 0);
        /* Freeing lets every stream run to its end. */
        app_free(app_alloc(1));
        assert_pattern(bytes, 64 * KB, 7, 0);
    }
    anydma_region_release(host);
    anydma_region_release(device);
}

/* Sends the pattern through every kind of memory. It may fail, but it may not lie. */
static int bytes_tour(anydma_t *dma, unsigned char *pages)
{
    const uint64_t length = 300 * KB;
    const uint64_t kinds[] = {ANYDMA_TRAIT_POOLED, 0, app.has_virtual ? ANYDMA_TRAIT_IPC_FD : 0,
                              ANYDMA_TRAIT_MIGRATING, ANYDMA_TRAIT_HOST_MEMORY};
    const anydma_region_opts_t stable = {.flags = ANYDMA_REGION_STABLE};
    anydma_region_t *from = NULL, *to = NULL;
    /* Even this asks the runtime, which may own the pointer. */
    int status = anydma_region_wrap(dma, pages, length, &stable, &from);

    memset(pages + MB, 0, length);
    for (size_t i = 0; !status && i <= LENGTH_OF(kinds); i++) {
        status = i < LENGTH_OF(kinds) ? alloc_with(dma, app.devices[i == 1], length, kinds[i], &to)
                                      : anydma_region_wrap(dma, pages + MB, length, NULL, &to);
        if (status)
            break;
        status = anydma_copy(to, 0, from, 0, length, NULL, NULL);
        anydma_region_release(from);
        from = to;
    }
    anydma_region_release(from);
    if (!status)
        assert_pattern(pages + MB, length, 9, 0);
    return status;
}

static void any_call_may_fail_and_nothing_leaks_or_lies(void **state)
{
    anydma_config_t config = {.struct_size = sizeof config, .staging_bytes = MB};
    unsigned char *pages = pages_with(NULL, 2 * MB, 9);
    long objects = gpusim_count().objects, failed_tours = 0;

    (void)state;
    for (long skip = 0, caused = -1; caused != gpusim_count().failures; skip++) {
        anydma_t *dma = NULL;

        caused = gpusim_count().failures;
        assert_ok(anydma_open(&config, &dma));
        gpusim_fail(NULL, skip, skip % 2 ? 2 : 999);
        failed_tours += bytes_tour(dma, pages) != 0;
        anydma_close(dma);
        assert_int_equal(gpusim_count().objects, objects);
    }
    assert_true(failed_tours > 20);
    munmap(pages, 2 * MB);
}

int copy_tests(void)
{
    const struct CMUnitTest copies[] = {
        gpu_test(only_stable_memory_is_registered),
        gpu_test(contexts_and_devices_share_a_registration),
        gpu_test(the_callers_registration_is_used_and_left_alone),
        gpu_test(overlapping_regions_both_copy),
        gpu_test(another_regions_stale_registration_is_not_used),
        gpu_test(a_twin_does_not_keep_old_pages_for_a_new_or_refreshed_region),
        gpu_test(memory_that_the_caller_has_half_registered_avoids_a_stale_pin),
        gpu_test(threads_register_and_release_the_same_pages),
        gpu_test(p2p_reaches_plain_and_shareable_memory),
        gpu_test(the_planner_knows_of_a_link_between_gpus),
        gpu_test(p2p_that_delivers_zeros_is_dropped),
        gpu_test(a_virtual_range_that_is_closed_to_the_source_still_gets_its_bytes),
        gpu_test(an_inner_pointer_is_exported_at_its_offset_and_afresh_after_reuse),
        gpu_test(another_drivers_dmabuf_is_imported),
        gpu_test(a_slow_copy_is_slept_through_whatever_its_size),
        gpu_test(another_threads_graph_capture_is_not_disturbed),
        gpu_test(a_lost_device_fails_alone),
        gpu_test(a_failed_copy_has_no_late_bytes),
        gpu_test(any_call_may_fail_and_nothing_leaks_or_lies),
    };

    return cmocka_run_group_tests(copies, NULL, NULL);
}
