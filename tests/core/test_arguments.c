/* Wrong arguments get an error that names the cause; ordinary variations just work. */
#include "support/rig.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void ranges_are_checked_before_anything_moves(void **state)
{
    static const uint64_t bad[][3] = {
        {0, 0, 4097},       {1, 0, 4096},       {0, 4097, 0},       {4097, 0, 0},
        {UINT64_MAX, 0, 2}, {0, UINT64_MAX, 2}, {2, 2, UINT64_MAX}, {0, INT64_MAX, 1},
    };
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *host = rig_region(&rig, "host", 4096, 1), *file = rig_file(&rig, 4096, 2);
    anydma_region_t *sources[] = {rig_region(&rig, "host", 4096, 2),
                                  rig_region(&rig, "emu:0", 4096, 2), file};
    anydma_op_t *op;

    for (size_t i = 0; i < LENGTH_OF(bad) * LENGTH_OF(sources); i++) {
        const uint64_t *range = bad[i / LENGTH_OF(sources)];
        anydma_region_t *src = sources[i % LENGTH_OF(sources)];

        assert_status(anydma_copy(host, range[0], src, range[1], range[2], NULL, NULL), -ERANGE);
        assert_contains(anydma_last_error(), "past the end");
        assert_status(anydma_copy(host, range[0], src, range[1], range[2], NULL, &op), -ERANGE);
        assert_null(op);
    }
    assert_status(anydma_copy(file, UINT64_MAX - 5, host, 0, 10, NULL, NULL), -ERANGE);
    assert_status(anydma_copy(file, INT64_MAX - 5, host, 0, 10, NULL, NULL), -ERANGE);
    assert_ok(anydma_copy(host, 4096, file, 4096, 0, NULL, NULL));
    assert_region(rig.dma, host, 0, 4096, 1, 0);
    assert_int_equal(info_of(file).size, 4096);
    rig_close(&rig);
}

static void overlap_is_found_through_any_handle(void **state)
{
    struct rig rig;
    int fd = scratch_file(8192, 1);

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *host = rig_region(&rig, "host", 8192, 1),
                    *emu = rig_region(&rig, "emu:0", 8192, 1);
    anydma_region_t *pairs[][2] = {
        {host, host},
        {host, rig_keep(&rig, region_around(rig.dma, info_of(host).pointer, 8192))},
        {emu, rig_keep(&rig, region_around(rig.dma, info_of(emu).pointer, 8192))},
        {rig_keep(&rig, region_of_fd(rig.dma, fd)), rig_keep(&rig, region_of_fd(rig.dma, fd))},
    };

    for (size_t i = 0; i < LENGTH_OF(pairs); i++) {
        assert_status(anydma_copy(pairs[i][0], 4095, pairs[i][1], 0, 4096, NULL, NULL), -EINVAL);
        assert_contains(anydma_last_error(), "overlap");
        assert_status(anydma_copy(pairs[i][0], 0, pairs[i][1], 4095, 4096, NULL, NULL), -EINVAL);
        assert_status(anydma_copy(pairs[i][0], 7, pairs[i][1], 7, 1, NULL, NULL), -EINVAL);
        assert_ok(anydma_copy(pairs[i][0], 4096, pairs[i][1], 0, 4096, NULL, NULL));
        assert_region(rig.dma, pairs[i][1], 4096, 4096, 1, 0);
    }
    rig_close(&rig);
    close(fd);
}

static void device_names(void **state)
{
    static const char *const unknown[] = {"", "gpu", "emu:", "emu:-1", "emu:0x", "emu:0:0", ":0"};
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);
    anydma_region_t *region;

    assert_ok(anydma_device_find(*state, "EMU:1", &info));
    assert_string_equal(info.name, "emu:1");
    assert_ok(anydma_device_find(*state, "Emu", &info));
    assert_string_equal(info.name, "emu:0");
    assert_ok(anydma_device_find(*state, "HOST", &info));
    assert_string_equal(info.name, "host");
    assert_ok(anydma_device_find(*state, "Auto", &info));
    assert_int_not_equal(info.kind, ANYDMA_DEVICE_EMULATED);
    for (size_t i = 0; i < LENGTH_OF(unknown); i++) {
        assert_status(anydma_region_alloc(*state, unknown[i], 1, NULL, &region), -EINVAL);
        assert_contains(anydma_last_error(), "the known ones are host, ");
    }
    assert_status(anydma_region_alloc(*state, "emu:2", 1, NULL, &region), -ENODEV);
    assert_contains(anydma_last_error(), "emu:0, emu:1, auto");
    assert_status(anydma_region_alloc(*state, "emu:4294967296", 1, NULL, &region), -ENODEV);
    assert_status(anydma_region_alloc(*state, "host", UINT64_MAX, NULL, &region), -ENOMEM);
    assert_ok(anydma_device_find(*state, "cuda:99", NULL));
    assert_status(anydma_device_find(*state, "cuda.bin", NULL), -EINVAL);
    assert_status(anydma_device_at(*state, 1000, &info), -ENOENT);
}

static void structs_may_be_older_or_newer(void **state)
{
    struct {
        anydma_config_t config;
        uint64_t future;
    } newer = {.config.struct_size = sizeof newer};
    struct {
        anydma_stats_t stats;
        uint64_t future;
    } out = {.stats.struct_size = sizeof out, .future = 7};
    anydma_config_t older = {offsetof(anydma_config_t, flags), MB, .flags = ~0U};
    anydma_config_t unsized = {.staging_bytes = 2 * MB};
    anydma_t *dma;

    (void)state;
    assert_ok(anydma_open(&newer.config, &dma));
    assert_ok(anydma_stats(dma, &out.stats));
    assert_int_equal(out.stats.staging_bytes, 32 * MB);
    assert_int_equal(out.future, 0);
    out.stats = (anydma_stats_t){offsetof(anydma_stats_t, staging_bytes), .staging_bytes = 5};
    assert_ok(anydma_stats(dma, &out.stats));
    assert_int_equal(out.stats.staging_bytes, 5);
    anydma_close(dma);
    newer.future = 1;
    assert_status(anydma_open(&newer.config, &dma), -E2BIG);
    assert_null(dma);
    assert_ok(anydma_open(&older, &dma));
    assert_int_equal(stats_of(dma).staging_bytes, MB);
    anydma_close(dma);
    assert_ok(anydma_open(&unsized, &dma));
    assert_int_equal(stats_of(dma).staging_bytes, 2 * MB);
    anydma_close(dma);
}

static void configuration_is_checked(void **state)
{
    static const struct {
        anydma_config_t config;
        const char *why;
    } cases[] = {
        {{.staging_bytes = 4096}, "staging budget"},
        {{.staging_bytes = UINT64_MAX}, "staging budget"},
        {{.queue_depth = 1025}, "queue depth"},
        {{.flags = 0x80}, "unknown configuration flags"},
        {{.costs = "warp-drive=1G"}, "uring-direct, sync-direct, page-cache"},
        {{.costs = "cpu-copy"}, "has no cost"},
        {{.costs = "cpu-copy=fast"}, "neither a time"},
    };
    anydma_config_t emu = {.emu = "rate=quick"};
    anydma_region_t *region;
    anydma_t *dma;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        assert_status(anydma_open(&cases[i].config, &dma), -EINVAL);
        assert_contains(anydma_last_error(), cases[i].why);
    }
    assert_ok(anydma_open(&emu, &dma));
    assert_status(anydma_region_alloc(dma, "emu:0", 1, NULL, &region), -EINVAL);
    assert_contains(anydma_last_error(), "rate=quick");
    anydma_close(dma);
}

static void copy_options_are_checked(void **state)
{
    static const anydma_copy_opts_t invalid[] = {
        {.flags = ANYDMA_COPY_DIRECT_ONLY | ANYDMA_COPY_STAGED},
        {.flags = 1U << 20},
        {.priority = 2},
        {.after_count = 1},
        {.route = "teleport"},
        {.route = "cpu-copy,cpu-copy,cpu-copy,cpu-copy,cpu-copy,cpu-copy"},
    };
    anydma_region_opts_t read_only = {.flags = ANYDMA_REGION_READ_ONLY};
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {sizeof opts, .route = "device-upload", .result = &result};
    anydma_region_t *foreign = region_on(*state, "host", 64), *locked;
    struct rig rig;

    rig_open(&rig, "", 0);

    anydma_region_t *a = rig_region(&rig, "host", 64, 1), *b = rig_region(&rig, "host", 64, 2);

    for (size_t i = 0; i < LENGTH_OF(invalid); i++)
        assert_status(anydma_copy(a, 0, b, 0, 64, &invalid[i], NULL), -EINVAL);
    assert_status(anydma_copy(a, 0, foreign, 0, 64, NULL, NULL), -EINVAL);
    assert_status(anydma_copy(NULL, 0, b, 0, 64, NULL, NULL), -EINVAL);
    assert_contains(anydma_last_error(), "dst is NULL");
    assert_ok(anydma_region_alloc(rig.dma, "host", 64, &read_only, &locked));
    assert_status(anydma_copy(rig_keep(&rig, locked), 0, b, 0, 64, NULL, NULL), -EBADF);
    assert_status(anydma_copy(a, 0, b, 0, 64, &opts, NULL), -ENOTSUP);
    assert_int_equal(result.status, -ENOTSUP);
    assert_string_equal(result.message, anydma_last_error());
    assert_region(rig.dma, a, 0, 64, 1, 0);

    opts.route = " CPU-copy -> cpu-copy ";
    assert_ok(anydma_copy(a, 0, b, 0, 64, &opts, NULL));
    assert_route(result, "cpu-copy,cpu-copy");
    opts.route = NULL;
    assert_ok(anydma_copy(a, 0, b, 0, 64, &opts, NULL));
    assert_route(result, "cpu-copy");
    assert_int_equal(result.direct_bytes, 64);
    anydma_region_release(foreign);
    rig_close(&rig);
}

static void page_size_hints(void **state)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE),
                   wrong[] = {1, 3 * page, page / 2, 1ULL << 50};
    anydma_region_opts_t opts = ANYDMA_INIT(anydma_region_opts_t);
    anydma_region_t *region;
    char bytes[64];

    for (size_t i = 0; i < LENGTH_OF(wrong); i++) {
        opts.page_size = wrong[i];
        assert_status(anydma_region_alloc(*state, "host", MB, &opts, &region), -EINVAL);
        assert_status(anydma_region_wrap(*state, bytes, 64, &opts, &region), -EINVAL);
    }
    opts.page_size = page;
    assert_ok(anydma_region_alloc(*state, "host", 8 * MB, &opts, &region));
    assert_int_equal(info_of(region).page_size, page);
    anydma_region_release(region);
    if (access("/sys/kernel/mm/hugepages/hugepages-2048kB", F_OK))
        skip_because("this kernel has no 2 MiB pages");
    opts.page_size = 2 * MB;
    assert_ok(anydma_region_alloc(*state, "host", 100, &opts, &region));
    region_fill(*state, region, 0, 100, 1);
    assert_region(*state, region, 0, 100, 1, 0);
    anydma_region_release(region);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranges_are_checked_before_anything_moves),
        cmocka_unit_test(overlap_is_found_through_any_handle),
        context_test(device_names),
        cmocka_unit_test(structs_may_be_older_or_newer),
        cmocka_unit_test(configuration_is_checked),
        context_test(copy_options_are_checked),
        context_test(page_size_hints),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
