/*
 * What happens once in a process: finding the loader and its drivers, and exit. Each case is this
 * program run again with the case's name, so that it starts with nothing loaded.
 */
#include "support/support.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOADER "libze_loader.so.1"

void *__real_dlopen(const char *file, int flags);
void *__wrap_dlopen(const char *file, int flags);

static const char *loader_substitute;
static anydma_t *dma;
static anydma_region_t *regions[2];

void *__wrap_dlopen(const char *file, int flags)
{
    return __real_dlopen(
        loader_substitute && file && !strcmp(file, LOADER) ? loader_substitute : file, flags);
}

static void finding_keep(const anydma_finding_t *finding, void *text)
{
    if (!strcmp(finding->topic, "runtime") && !strcmp(finding->subject, "ze"))
        strncpy(text, finding->text, ANYDMA_MESSAGE_SIZE - 1);
}

static void assert_no_runtime(const char *reason)
{
    char finding[ANYDMA_MESSAGE_SIZE] = "";

    assert_status(anydma_region_alloc(dma, "ze:0", MB, NULL, &regions[0]), -ENODEV);
    assert_contains(anydma_last_error(), reason);
    assert_ok(anydma_survey(dma, finding_keep, finding));
    assert_contains(finding, reason);
    anydma_close(dma);
}

static void no_loader(void)
{
    loader_substitute = LOADER ".absent";
    assert_no_runtime(LOADER " is not installed");
}

static void a_broken_loader(void)
{
    loader_substitute = "/dev/null";
    assert_no_runtime(LOADER " does not load");
}

static void a_loader_that_is_too_old(void)
{
    loader_substitute = "libm.so.6";
    assert_no_runtime(LOADER " is too old");
}

static void no_driver(void)
{
    setenv("ZE_ENABLE_ALT_DRIVERS", "libze_absent.so", 1);
    assert_no_runtime("no Level Zero driver");
}

static void regions_open(void)
{
    regions[0] = region_on(dma, "ze:0", 8 * MB);
    regions[1] = region_on(dma, "ze:2", 8 * MB);
    region_fill(dma, regions[0], 0, 8 * MB, 1);
    copy_with(regions[1], 0, regions[0], 0, 8 * MB, ANYDMA_COPY_STAGED, NULL);
    assert_region(dma, regions[1], 0, 8 * MB, 1, 0);
}

static void everything_close(void)
{
    anydma_region_release(regions[0]);
    anydma_region_release(regions[1]);
    anydma_close(dma);
}

/* With one driver the loader steps aside, and the handles are the driver's own. */
static void one_driver(void)
{
    setenv("ZE_ENABLE_ALT_DRIVERS", "libze_standin_gpu.so", 1);
    regions_open();
    everything_close();
}

static void wrapping_host_memory_starts_no_driver(void)
{
    static char bytes[64];

    assert_non_null(dlopen(LOADER, RTLD_NOW));
    regions[0] = region_around(dma, bytes, sizeof bytes);
    assert_null(dlopen("libze_standin_gpu.so", RTLD_NOW | RTLD_NOLOAD));
    everything_close();
}

/* The driver shuts down in a handler that is registered later, and aborts on any call after it. */
static void closing_after_the_driver_has_shut_down(void)
{
    atexit(everything_close);
    regions_open();
}

static void never_closing(void)
{
    regions_open();
}

static void exiting_with_copies_in_flight(void)
{
    regions_open();
    for (int i = 0; i < 200; i++) {
        anydma_op_t *op;

        assert_ok(anydma_copy(regions[0], 0, regions[1], 0, 8 * MB, NULL, &op));
        anydma_op_release(op);
    }
    usleep(5000);
}

#define CASE(function, leaks)                                                                      \
    {                                                                                              \
#function, function, leaks                                                                 \
    }

static const struct process_case {
    const char *name;
    void (*run)(void);
    bool leaks; /* it leaves the driver's objects for the kernel to clear away */
} cases[] = {
    CASE(no_loader, false),
    CASE(a_broken_loader, false),
    CASE(a_loader_that_is_too_old, false),
    CASE(no_driver, false),
    CASE(one_driver, false),
    CASE(wrapping_host_memory_starts_no_driver, false),
    CASE(closing_after_the_driver_has_shut_down, true),
    CASE(never_closing, true),
    CASE(exiting_with_copies_in_flight, true),
};

static void case_exits_cleanly(void **state)
{
    const struct process_case *process_case = *state;
    pid_t child = fork();
    int status = -1;

    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        if (process_case->leaks)
            setenv("LSAN_OPTIONS", "detect_leaks=0", 1);
        execl("/proc/self/exe", "test_ze_process", process_case->name, NULL);
        _exit(127);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(int argc, char **argv)
{
    struct CMUnitTest tests[LENGTH_OF(cases)];

    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        if (argc == 2 && !strcmp(argv[1], cases[i].name)) {
            assert_ok(anydma_open(NULL, &dma));
            cases[i].run();
            return 0;
        }
        tests[i] = (struct CMUnitTest){cases[i].name, case_exits_cleanly,
                                       .initial_state = (void *)&cases[i]};
    }
    return argc == 1 ? cmocka_run_group_tests(tests, NULL, NULL) : 2;
}
