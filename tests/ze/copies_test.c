/* Copies between Level Zero memory, the host and files, and the imports that they rest on. */
#include "ze/caller.h"

#include <level_zero/loader/ze_loader.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (3 * MB)

static anydma_region_t *pages_wrap(anydma_t *dma, void *pages, uint64_t size, uint32_t flags)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .flags = flags, .device = "host"};
    anydma_region_t *region = NULL;

    assert_ok(anydma_region_wrap(dma, pages, size, &opts, &region));
    return region;
}

static unsigned char *pages_at(void *where, uint64_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0);
    void *pages = mmap(where, size, PROT_READ | PROT_WRITE, flags, -1, 0);

    assert_ptr_not_equal(pages, MAP_FAILED);
    return pages;
}

/* Loads a cold file into a default allocation and writes it back. Gives the load's result. */
static anydma_result_t file_round_trip(anydma_t *dma, int device, uint32_t flags)
{
    int in = scratch_file(SIZE, 7), out = scratch_file(0, 0);
    anydma_region_t *source = region_of_fd(dma, in), *target = region_of_fd(dma, out);
    anydma_region_t *memory = region_on(dma, device_names[device], SIZE);
    anydma_result_t result = copy_with(memory, 0, source, 0, SIZE, flags, NULL);

    assert_region(dma, memory, 0, SIZE, 7, 0);
    copy_with(target, 0, memory, 0, SIZE, flags, NULL);
    assert_file(out, 0, SIZE, 7, 0);
    anydma_region_release(memory);
    anydma_region_release(source);
    anydma_region_release(target);
    close(in);
    close(out);
    return result;
}

static void a_file_reaches_a_discrete_gpu_through_imported_slots(void **state)
{
    struct caller *caller = *state;
    int fd = scratch_file(SIZE, 1);
    anydma_region_t *file = region_of_fd(caller->dma, fd);
    anydma_region_t *memory = region_on(caller->dma, "ze:0", SIZE);
    int bare = gpu_driver->bare_copies, compute = gpu_driver->compute_engine_copies;
    int engine = gpu_driver->copy_engine_copies;
    anydma_result_t result = copy_with(memory, 0, file, 0, SIZE, 0, NULL);

    assert_string_equal(result.route[1], "device-upload");
    assert_int_equal(result.staged_bytes, SIZE);
    assert_int_equal(gpu_driver->bare_copies, bare);
    assert_int_equal(gpu_driver->compute_engine_copies, compute);
    assert_true(gpu_driver->copy_engine_copies > engine);
    assert_region(caller->dma, memory, 0, SIZE, 1, 0);
    anydma_region_release(memory);
    anydma_region_release(file);
    close(fd);
}

static void a_file_goes_direct_to_devices_that_share_ram(void **state)
{
    struct caller *caller = *state;

    for (int device = INTEGRATED; device <= NPU; device++) {
        anydma_result_t result = file_round_trip(caller->dma, device, ANYDMA_COPY_DIRECT_ONLY);

        assert_int_equal(result.direct_bytes, SIZE);
        assert_null(result.route[1]);
    }
}

static void files_load_whichever_imports_a_driver_has(void **state)
{
    struct caller *caller = *state;

    for (int lacks = 0; lacks < 4; lacks++) {
        gpu_driver->settings.no_memmap = npu_driver->settings.no_memmap = lacks & 1;
        gpu_driver->settings.no_pointer_import = lacks & 2;
        for (int device = 0; device < DEVICE_COUNT; device++)
            file_round_trip(caller->dma, device, 0);
        assert_int_equal(gpu_driver->imports > 0, lacks != 3);
        caller_reopen(caller);
    }
}

static void every_device_runs_copies_on_its_engine(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *host = region_on(caller->dma, "host", SIZE);

    for (int device = 0; device < DEVICE_COUNT; device++) {
        anydma_region_t *a = region_with(caller->dma, device, SIZE, ANYDMA_TRAIT_DMABUF);
        anydma_region_t *b = region_with(caller->dma, device, SIZE, ANYDMA_TRAIT_DMABUF);

        assert_route_works(caller->dma, a, host, SIZE, "device-upload");
        assert_route_works(caller->dma, host, a, SIZE, "device-download");
        assert_route_works(caller->dma, b, a, SIZE, "device-copy");
        anydma_region_release(a);
        anydma_region_release(b);
    }
    anydma_region_release(host);
}

static void movable_host_memory_does_not_stay_pinned(void **state)
{
    struct caller *caller = *state;
    unsigned char *pages = pages_at(NULL, SIZE);
    anydma_region_t *host = pages_wrap(caller->dma, pages, SIZE, 0);
    anydma_region_t *memory = region_on(caller->dma, "ze:0", SIZE);

    for (uint64_t seed = 1; seed <= 2; seed++) {
        int bare = gpu_driver->bare_copies;

        pattern_fill(pages_at(pages, SIZE), SIZE, seed, 0);
        copy_with(memory, 0, host, 0, SIZE, 0, "device-upload");
        assert_true(gpu_driver->bare_copies > bare);
        assert_int_equal(gpu_driver->pins, 0);
        assert_region(caller->dma, memory, 0, SIZE, seed, 0);
    }
    anydma_region_release(memory);
    anydma_region_release(host);
    munmap(pages, SIZE);
}

static void host_memory_that_the_driver_cannot_pin_is_staged(void **state)
{
    struct caller *caller = *state;
    int fd = (int)syscall(SYS_memfd_secret, 0);

    if (fd < 0)
        skip_because("this kernel has no memfd_secret, which stands in for a driver's mapping");
    assert_int_equal(ftruncate(fd, 32 * KB), 0);

    void *pages = mmap(NULL, 32 * KB, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    anydma_region_t *host = pages_wrap(caller->dma, pages, 32 * KB, 0);
    anydma_region_t *memory = region_on(caller->dma, "ze:0", 32 * KB);

    pattern_fill(pages, 32 * KB, 3, 0);
    assert_int_equal(copy_with(memory, 0, host, 0, 32 * KB, 0, NULL).staged_bytes, 32 * KB);
    assert_region(caller->dma, memory, 0, 32 * KB, 3, 0);
    anydma_region_release(memory);
    anydma_region_release(host);
    munmap(pages, 32 * KB);
    close(fd);
}

/* The driver aborts on a second import of the same pages, or a release too many. */
static void the_same_pages_serve_many_devices_and_contexts(void **state)
{
    struct caller *caller = *state;
    unsigned char *pages = pages_at(NULL, 2 * SIZE);

    for (int only_memmap = 0; only_memmap < 2; only_memmap++) {
        anydma_t *other;

        gpu_driver->settings.no_pointer_import = only_memmap;
        assert_ok(anydma_open(NULL, &other));

        anydma_t *dmas[] = {caller->dma, caller->dma, other, other};
        const uint64_t offsets[] = {0, 0, 0, MB};
        anydma_region_t *hosts[4];

        for (int i = 0; i < 4; i++)
            hosts[i] = pages_wrap(dmas[i], pages + offsets[i], SIZE, ANYDMA_REGION_STABLE);
        for (int i = 0; i < 8; i++) {
            anydma_region_t *memory = region_on(dmas[i / 2], device_names[i % 2], SIZE);

            assert_route_works(dmas[i / 2], memory, hosts[i / 2], SIZE, "device-upload");
            assert_true(gpu_driver->imports > 0);
            anydma_region_release(memory);
        }
        for (int i = 0; i < 4; i++)
            anydma_region_release(hosts[i]);
        caller_reopen(caller);
        anydma_close(other);
        assert_int_equal(gpu_driver->imports, 0);
    }
    munmap(pages, 2 * SIZE);
}

static void pages_that_the_caller_has_imported_are_left_alone(void **state)
{
    struct caller *caller = *state;
    unsigned char *pages = pages_at(NULL, SIZE);
    ze_result_t (*import)(void *, void *, size_t), (*release)(void *, void *);
    void *driver;

    assert_ze(zelLoaderTranslateHandle(ZEL_HANDLE_DRIVER, caller->gpu_handle, &driver));
    assert_ze(zeDriverGetExtensionFunctionAddress(
        caller->gpu_handle, "zexDriverImportExternalPointer", (void **)&import));
    assert_ze(zeDriverGetExtensionFunctionAddress(
        caller->gpu_handle, "zexDriverReleaseImportedPointer", (void **)&release));
    assert_ze(import(driver, pages, SIZE));

    anydma_region_t *host = pages_wrap(caller->dma, pages, SIZE, ANYDMA_REGION_STABLE);
    anydma_region_t *memory = region_on(caller->dma, "ze:0", SIZE);

    assert_route_works(caller->dma, memory, host, SIZE, "device-upload");
    anydma_region_release(memory);
    anydma_region_release(host);
    caller_reopen(caller);
    assert_int_equal(gpu_driver->imports, 1);
    assert_ze(release(driver, pages));
    munmap(pages, SIZE);
}

static void one_copy_moves_more_than_4_gib(void **state)
{
    static const uint64_t markers[] = {0, GB - 50, 2 * GB - 50, 4 * GB - 50, 4 * GB + SIZE - 100};
    struct caller *caller = *state;
    anydma_region_t *src = region_on(caller->dma, "ze:0", 4 * GB + SIZE);
    anydma_region_t *dst = region_on(caller->dma, "ze:0", 4 * GB + SIZE + 4 * KB);

    for (size_t i = 0; i < LENGTH_OF(markers); i++)
        region_fill(caller->dma, src, markers[i], 100, i);

    anydma_result_t result = copy_with(dst, 4 * KB, src, 0, 4 * GB + SIZE, 0, NULL);

    assert_route(result, "device-copy");
    assert_int_equal(result.bytes, 4 * GB + SIZE);
    for (size_t i = 0; i < LENGTH_OF(markers); i++)
        assert_region(caller->dma, dst, markers[i] + 4 * KB, 100, i, 0);
    anydma_region_release(src);
    anydma_region_release(dst);
}

static void a_long_list_outruns_the_command_lists(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *src = region_on(caller->dma, "ze:0", SIZE);
    anydma_region_t *dst = region_on(caller->dma, "ze:0", SIZE);
    anydma_segment_t segments[200];
    anydma_op_t *op;

    region_fill(caller->dma, src, 0, SIZE, 5);
    for (uint64_t i = 0; i < LENGTH_OF(segments); i++)
        segments[i] = (anydma_segment_t){dst, i * 1001, src, i * 7001, 1001};
    assert_ok(anydma_copy_list(caller->dma, segments, LENGTH_OF(segments), NULL, &op));
    assert_ok(anydma_op_wait(op, -1));
    for (uint64_t i = 0; i < LENGTH_OF(segments); i++)
        assert_region(caller->dma, dst, i * 1001, 1001, 5, i * 7001);
    anydma_op_release(op);
    anydma_region_release(src);
    anydma_region_release(dst);
}

static void a_slow_copy_is_not_waited_for_by_spinning(void **state)
{
    struct caller *caller = *state;
    anydma_region_t *src = region_on(caller->dma, "ze:0", SIZE);
    anydma_region_t *dst = region_on(caller->dma, "ze:0", SIZE);
    int spins = gpu_driver->spinning_waits;
    anydma_op_t *op;

    gpu_driver->settings.stalled = true;
    assert_ok(anydma_copy(dst, 0, src, 0, SIZE, NULL, &op));
    assert_status(anydma_op_wait(op, 50), -EINPROGRESS);
    gpu_driver->settings.stalled = false;
    assert_ok(anydma_op_wait(op, -1));
    assert_int_equal(gpu_driver->spinning_waits, spins);
    anydma_op_release(op);
    anydma_region_release(src);
    anydma_region_release(dst);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        caller_test(a_file_reaches_a_discrete_gpu_through_imported_slots),
        caller_test(a_file_goes_direct_to_devices_that_share_ram),
        caller_test(files_load_whichever_imports_a_driver_has),
        caller_test(every_device_runs_copies_on_its_engine),
        caller_test(movable_host_memory_does_not_stay_pinned),
        caller_test(host_memory_that_the_driver_cannot_pin_is_staged),
        caller_test(the_same_pages_serve_many_devices_and_contexts),
        caller_test(pages_that_the_caller_has_imported_are_left_alone),
        caller_test(one_copy_moves_more_than_4_gib),
        caller_test(a_long_list_outruns_the_command_lists),
        caller_test(a_slow_copy_is_not_waited_for_by_spinning),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
