/* Allocating and wrapping Vulkan buffers, on lavapipe. */
#include "vulkan/caller.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define IN_RAM (ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_PINNABLE)
#define SIZE (9 * MB + 5)

/* First, while the process has no threads to lose in the fork. */
static void a_validation_error_stops_a_test(void **state)
{
    pid_t child = fork();
    int status;

    (void)state;
    if (!child) {
        struct caller caller;

        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        close(STDOUT_FILENO);
        caller_open(&caller, CALLER_PLAIN);
        buffer_create(&caller.native, 1);
        caller_close(&caller);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), SIGTRAP);
}

static void files_reach_allocated_memory_directly(void **state)
{
    anydma_t *dma = *state;
    int in = scratch_file(4 * MB, 1), out = scratch_file(0, 0);
    anydma_region_t *source = region_of_fd(dma, in), *sink = region_of_fd(dma, out);
    anydma_region_t *one = region_on(dma, "vulkan", 4 * MB),
                    *two = region_on(dma, "vulkan", 4 * MB);

    assert_int_equal(info_of(one).traits & IN_RAM, IN_RAM);
    assert_true(copy_with(one, 0, source, 0, 4 * MB, ANYDMA_COPY_DIRECT_ONLY, NULL).direct);
    assert_route(copy_with(two, 0, one, 0, 4 * MB, 0, "device-copy"), "device-copy");
    assert_true(copy_with(sink, 0, two, 0, 4 * MB, ANYDMA_COPY_DIRECT_ONLY, NULL).direct);
    assert_file(out, 0, 4 * MB, 1, 0);
    anydma_region_release(one);
    anydma_region_release(two);
    anydma_region_release(source);
    anydma_region_release(sink);
    close(in);
    close(out);
}

static void impossible_allocations_are_explained(void **state)
{
    anydma_region_opts_t uncached = {.struct_size = sizeof uncached,
                                     .traits = ANYDMA_TRAIT_UNCACHED};
    anydma_region_t *region;

    assert_status(anydma_region_alloc(*state, "vulkan", 1024 * GB, NULL, &region), -ENOMEM);
    assert_contains(anydma_last_error(), "1099511627776");
    assert_status(anydma_region_alloc(*state, "vulkan", 1, &uncached, &region), -ENOTSUP);
}

/* The device is destroyed as soon as its regions are released, while the context lives on. */
static void unmapped_round_trip(anydma_t *dma, enum caller_device kind)
{
    struct caller caller;

    caller_open(&caller, kind);

    struct caller_buffer buffer = buffer_create(&caller.native, SIZE + 200);
    unsigned char *bytes = malloc(SIZE + 1);
    int fd = scratch_file(0, 0);
    anydma_region_t *device = wrap_buffer(dma, &caller.native, buffer, 99, SIZE + 1, false);
    anydma_region_t *host = region_around(dma, bytes, SIZE + 1), *file = region_of_fd(dma, fd);

    assert_int_equal(info_of(device).traits & IN_RAM, 0);
    pattern_fill(buffer.bytes, SIZE + 200, 9, 0);
    pattern_fill(bytes + 1, SIZE, kind, 0);
    copy_with(device, 1, host, 1, SIZE, 0, NULL);
    assert_pattern(buffer.bytes, 100, 9, 0);
    assert_pattern(buffer.bytes + 100, SIZE, kind, 0);
    assert_pattern(buffer.bytes + 100 + SIZE, 100, 9, 100 + SIZE);
    assert_ok(anydma_copy(host, 0, device, 4, SIZE - 3, NULL, NULL));
    assert_pattern(bytes, SIZE - 3, kind, 3);
    copy_with(file, 0, device, 1, SIZE, 0, NULL);
    assert_file(fd, 0, SIZE, kind, 0);
    assert_true(caller.locks_taken >= 3);
    anydma_region_release(device);
    buffer_destroy(&caller.native, buffer);
    caller_close(&caller);
    anydma_region_release(host);
    anydma_region_release(file);
    close(fd);
    free(bytes);
}

static void unmapped_buffers_copy_whatever_the_device_has_enabled(void **state)
{
    unmapped_round_trip(*state, CALLER_PLAIN);
    unmapped_round_trip(*state, CALLER_TIMELINES);
    unmapped_round_trip(*state, CALLER_IMPORTS_HOST);
}

static void only_coherent_mappings_are_used(void **state)
{
    struct caller caller;
    anydma_region_t *incoherent;

    caller_open(&caller, CALLER_PLAIN);

    struct caller_buffer buffer = buffer_create(&caller.native, MB);
    anydma_region_t *coherent = wrap_buffer(*state, &caller.native, buffer, 77, KB, true);
    anydma_native_t native = caller.native;

    native.buffer = buffer.handle;
    native.mapped = buffer.bytes;
    native.memory_properties = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
    assert_ok(try_wrap_buffer(*state, native, MB, &incoherent));
    assert_null(info_of(incoherent).host_pointer);
    assert_ptr_equal(info_of(coherent).host_pointer, buffer.bytes + 77);
    region_fill(*state, coherent, 0, KB, 2);
    assert_region(*state, incoherent, 77, KB, 2, 0);
    assert_status(anydma_copy(incoherent, 80, coherent, 0, 10, NULL, NULL), -EINVAL);
    anydma_region_release(incoherent);
    anydma_region_release(coherent);
    buffer_destroy(&caller.native, buffer);
    caller_close(&caller);
}

static void memory_is_allocated_in_the_callers_device(void **state)
{
    anydma_region_t *ours = region_on(*state, "vulkan", MB);

    region_fill(*state, ours, 0, MB, 3);
    for (int kind = CALLER_PLAIN; kind <= CALLER_IMPORTS_HOST; kind++) {
        struct caller caller;
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &caller.native};
        anydma_region_t *made;

        caller_open(&caller, kind);
        assert_ok(anydma_region_alloc(*state, "vulkan", MB - 1, &opts, &made));
        assert_ptr_equal(handles_of(made).context, caller.native.context);

        struct caller_buffer buffer = buffer_create(&caller.native, MB);
        anydma_region_t *wrapped = wrap_buffer(*state, &caller.native, buffer, 0, MB, false);

        copy_with(made, 0, ours, 1, MB - 1, 0, NULL);
        copy_with(wrapped, 0, made, 0, MB - 1, 0, "device-upload");
        assert_pattern(buffer.bytes, MB - 1, 3, 1);
        anydma_region_release(wrapped);
        anydma_region_release(made);
        buffer_destroy(&caller.native, buffer);
        caller_close(&caller);
    }
    anydma_region_release(ours);
}

static void the_caller_can_make_buffers_in_our_device(void **state)
{
    anydma_region_t *ours = region_on(*state, "vulkan", MB);
    anydma_native_t device = handles_of(ours);
    struct caller_buffer buffer = buffer_create(&device, MB);
    anydma_region_t *theirs = wrap_buffer(*state, &device, buffer, 0, MB, false);

    region_fill(*state, ours, 0, MB, 4);
    copy_with(theirs, 0, ours, 0, MB, 0, "device-upload");
    assert_pattern(buffer.bytes, MB, 4, 0);
    anydma_region_release(theirs);
    buffer_destroy(&device, buffer);
    anydma_region_release(ours);
}

static void assert_refused(anydma_t *dma, anydma_native_t native, int status, const char *text)
{
    anydma_region_t *region;

    assert_status(try_wrap_buffer(dma, native, MB, &region), status);
    assert_contains(anydma_last_error(), text);
}

static void wrong_handles_are_refused(void **state)
{
    struct caller caller;

    caller_open(&caller, CALLER_PLAIN);

    struct caller_buffer buffer = buffer_create(&caller.native, MB);
    anydma_native_t bad[8];

    caller.native.buffer = buffer.handle;
    for (size_t i = 0; i < LENGTH_OF(bad); i++)
        bad[i] = caller.native;
    bad[0].instance = bad[1].device = bad[2].context = bad[3].queue = bad[4].buffer = NULL;
    bad[5].queue_unlock = NULL;
    bad[6].queue_family = 1;
    bad[7].offset = 4096;
    assert_refused(*state, bad[0], -EINVAL, "VkInstance");
    assert_refused(*state, bad[1], -EINVAL, "VkPhysicalDevice");
    assert_refused(*state, bad[2], -EINVAL, "VkDevice");
    assert_refused(*state, bad[3], -EINVAL, "VkQueue");
    assert_refused(*state, bad[4], -EINVAL, "buffer");
    assert_refused(*state, bad[5], -EINVAL, "queue_unlock");
    assert_refused(*state, bad[6], -EINVAL, "queue family 1");
    assert_refused(*state, bad[7], -ERANGE, "offset 4096");
    buffer_destroy(&caller.native, buffer);
    caller_close(&caller);
}

static void other_lock(void *arg)
{
    (void)arg;
}

/* `first` has opened the device. None of these queues is used, so they need not exist. */
static void assert_other_queues_refused(anydma_t *dma, anydma_region_t *first)
{
    anydma_native_t other[4];

    for (size_t i = 0; i < LENGTH_OF(other); i++)
        other[i] = handles_of(first);
    other[0].queue = other;
    other[1].queue_lock = other[1].queue_unlock = other_lock;
    other[2].queue_unlock = other_lock;
    other[3].queue_lock_arg = other;
    for (size_t i = 0; i < LENGTH_OF(other); i++) {
        anydma_region_opts_t opts = {.struct_size = sizeof opts, .native = &other[i]};
        anydma_region_t *region;

        assert_refused(dma, other[i], -EINVAL, i ? "queue_lock" : "queue_family");
        assert_status(anydma_region_alloc(dma, "vulkan", 1, &opts, &region), -EINVAL);
    }
}

static void the_callers_device_has_one_queue_and_one_lock(void **state)
{
    struct caller caller;
    anydma_region_t *first;

    caller_open(&caller, CALLER_PLAIN);

    struct caller_buffer buffer = buffer_create(&caller.native, MB);
    anydma_native_t locked = caller.native, bare = caller.native;

    locked.buffer = bare.buffer = buffer.handle;
    bare.queue_lock = bare.queue_unlock = NULL;
    assert_ok(try_wrap_buffer(*state, bare, MB, &first));
    assert_refused(*state, locked, -EINVAL, "queue_lock");
    anydma_region_release(first);
    assert_ok(try_wrap_buffer(*state, locked, MB, &first));
    assert_refused(*state, bare, -EINVAL, "queue_lock");
    assert_other_queues_refused(*state, first);
    anydma_region_release(first);
    buffer_destroy(&caller.native, buffer);
    caller_close(&caller);
}

static void our_device_takes_its_own_lock_or_none(void **state)
{
    anydma_region_t *ours = region_on(*state, "vulkan", MB), *again;
    anydma_native_t bare = handles_of(ours);

    assert_other_queues_refused(*state, ours);
    bare.queue_lock = bare.queue_unlock = NULL;
    assert_ok(try_wrap_buffer(*state, bare, MB, &again));
    anydma_region_release(again);
    anydma_region_release(ours);
}

/* The validation layer reports two threads in vkQueueSubmit at once. */
static void lanes_share_a_queue_that_came_without_a_lock(void **state)
{
    struct caller caller;
    anydma_region_t *host = region_on(*state, "host", 4 * MB);
    anydma_op_t *ops[64];

    caller_open(&caller, CALLER_TIMELINES);
    caller.native.queue_lock = caller.native.queue_unlock = NULL;

    struct caller_buffer buffer = buffer_create(&caller.native, 4 * MB);
    anydma_region_t *device = wrap_buffer(*state, &caller.native, buffer, 0, 4 * MB, false);
    unsigned char *bytes = info_of(host).host_pointer;

    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        uint64_t at = i * 64 * KB;

        pattern_fill((i % 2 ? bytes : buffer.bytes) + at, 64 * KB, 5, at);
    }
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        assert_ok(anydma_copy(i % 2 ? device : host, i * 64 * KB, i % 2 ? host : device,
                              i * 64 * KB, 64 * KB, NULL, &ops[i]));
    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        assert_ok(anydma_op_wait(ops[i], -1));
        anydma_op_release(ops[i]);
    }
    assert_pattern(bytes, 4 * MB, 5, 0);
    assert_pattern(buffer.bytes, 4 * MB, 5, 0);
    anydma_region_release(device);
    anydma_region_release(host);
    buffer_destroy(&caller.native, buffer);
    caller_close(&caller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_validation_error_stops_a_test),
        context_test(files_reach_allocated_memory_directly),
        context_test(impossible_allocations_are_explained),
        context_test(unmapped_buffers_copy_whatever_the_device_has_enabled),
        context_test(only_coherent_mappings_are_used),
        context_test(memory_is_allocated_in_the_callers_device),
        context_test(the_caller_can_make_buffers_in_our_device),
        context_test(wrong_handles_are_refused),
        context_test(the_callers_device_has_one_queue_and_one_lock),
        context_test(our_device_takes_its_own_lock_or_none),
        context_test(lanes_share_a_queue_that_came_without_a_lock),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
