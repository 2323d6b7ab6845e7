/* The hipfile hop: the shared tests, and those of hipFile's settings. */
#include "standin/disk_suite.h"

#include <stdlib.h>

static void compat_allow(bool allowed)
{
    unsetenv("HIPFILE_FORCE_COMPAT_MODE");
    if (allowed)
        unsetenv("HIPFILE_ALLOW_COMPAT_MODE");
    else
        setenv("HIPFILE_ALLOW_COMPAT_MODE", "False", 1);
}

const struct disk_vendor disk_vendor = {
    .hop = "hipfile",
    .compat_remedy = "HIPFILE_ALLOW_COMPAT_MODE=false",
    .file_cause = "hipFileRead failed: it has no direct path",
    .compat_allow = compat_allow,
};

static void variables_are_read_as_hipfile_reads_them(void **state)
{
    setenv("HIPFILE_FORCE_COMPAT_MODE", "TRUE", 1);
    assert_refused(*state, "is forced", "unset HIPFILE_FORCE_COMPAT_MODE");
    compat_allow(false);
    setenv("HIPFILE_ALLOW_COMPAT_MODE", "0", 1);
    disk_reopen(*state);
    assert_refused(*state, "is allowed", disk_vendor.compat_remedy);
}

static void a_signalled_read_of_movable_memory_is_direct(void **state)
{
    struct disk_rig *rig = *state;
    unsigned char *pointer = app_alloc(DISK_SIZE);
    anydma_region_t *movable = region_around(rig->dma, pointer, DISK_SIZE);
    struct gated_read read = gated_read_begin(rig, movable);

    assert_route(gated_read_end(&read), "hipfile");
    assert_device(pointer, DISK_SIZE, DISK_SEED);
    anydma_region_release(movable);
    app_free(pointer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        disk_test(variables_are_read_as_hipfile_reads_them),
        disk_test(a_signalled_read_of_movable_memory_is_direct),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);

    int failed = disk_start_tests();

    failed += disk_copy_tests();
    return failed + cmocka_run_group_tests(tests, NULL, NULL) ? EXIT_FAILURE : EXIT_SUCCESS;
}
