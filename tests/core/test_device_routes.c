/* Routes follow from the flags of the two allocations; and gates, on emulated devices. */
#include "support/rig.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (9 * MB + 3)
#define DIRECT ANYDMA_COPY_DIRECT_ONLY

static void the_route_follows_the_flags(void **state)
{
    static const struct {
        const char *emu, *src, *dst;
        uint64_t size;
        uint32_t flags;
        const char *route;
    } cases[] = {
        {"plain", "host", "emu:0", SIZE, 0, "device-upload"},
        {"plain", "emu:0", "host", SIZE, 0, "device-download"},
        {"plain", "emu:0", "emu:0", SIZE, 0, "device-copy"},
        {"plain", "file", "emu:0", SIZE, 0, "uring-direct,device-upload"},
        {"plain", "emu:0", "file", SIZE, 0, "device-download,uring-direct"},
        {"pinnable", "file", "emu:0", SIZE, 0, "uring-direct"},
        {"pinnable,bracketed", "emu:0", "file", SIZE, 0, "uring-direct"},
        {"pinnable,bracketed;plain", "emu:0", "emu:1", SIZE, 0, "device-upload"},
        {"mapped,rate=4G", "file", "emu:0", SIZE, 0, "uring-direct,cpu-copy"},
        {"plain;plain", "emu:0", "emu:1", SIZE, 0, "device-download,device-upload"},
        {"p2p;plain", "emu:0", "emu:1", SIZE, 0, "device-p2p"},
        {"p2p,p2p-rate=1G;plain", "emu:0", "emu:1", SIZE, 0, "device-download,device-upload"},
        {"p2p;plain", "emu:1", "emu:0", SIZE, 0, "device-download,device-upload"},
        {"dmabuf;dmabuf", "emu:0", "emu:1", SIZE, 0, "dmabuf-push"},
        {"dmabuf,download-rate=1G;dmabuf", "emu:0", "emu:1", SIZE, 0, "dmabuf-pull"},
        {"bar,latency=10us", "host", "emu:0", 4096, 0, "cpu-copy"},
        {"bar,latency=10us", "host", "emu:0", SIZE, 0, "device-upload"},
        {"bar,latency=10us", "emu:0", "host", 64, 0, "cpu-copy"},
        {"bar,latency=10us", "emu:0", "host", 4096, 0, "device-download"},
        {"bar;bar", "emu:0", "emu:1", SIZE, 0, "device-download,device-upload"},
        {"bar;bar", "emu:0", "emu:1", SIZE, DIRECT, "cpu-copy"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_copy_opts_t opts = {.flags = cases[i].flags};
        uint64_t size = cases[i].size;
        anydma_plan_t *plan;
        struct rig rig;

        rig_open(&rig, cases[i].emu, 0);

        anydma_region_t *src = strcmp(cases[i].src, "file")
                                   ? rig_region(&rig, cases[i].src, size, 1)
                                   : rig_file(&rig, size, 1);
        anydma_region_t *dst = strcmp(cases[i].dst, "file")
                                   ? rig_region(&rig, cases[i].dst, size, 2)
                                   : rig_file(&rig, 0, 0);

        assert_ok(anydma_explain(dst, 0, src, 0, size, &opts, &plan));
        assert_string_equal(route_text(plan->chosen->hops), cases[i].route);
        assert_int_equal(plan->chosen->direct, !*plan->chosen->reason);
        for (size_t j = 0; j < plan->rejected_count; j++)
            assert_true(strlen(plan->rejected[j]->reason) > 10);
        anydma_plan_release(plan);
        assert_route(copy_with(dst, 0, src, 0, size, cases[i].flags, NULL), cases[i].route);
        assert_region(rig.dma, dst, 0, size, 1, 0);
        rig_close(&rig);
    }
}

static void costs_can_be_overridden(void **state)
{
    anydma_config_t config = {.emu = "p2p;plain",
                              .costs = " device-p2p = 1ms + 2GiB/s , cpu-copy=5G,"};
    anydma_plan_t *plan;
    anydma_t *dma;

    (void)state;
    assert_ok(anydma_open(&config, &dma));

    anydma_region_t *src = region_on(dma, "emu:0", 1), *dst = region_on(dma, "emu:1", 1);

    assert_ok(anydma_explain(dst, 0, src, 0, 2 * GB, NULL, &plan));
    assert_string_equal(route_text(plan->chosen->hops), "device-download,device-upload");
    assert_string_equal(route_text(plan->rejected[0]->hops), "device-p2p");
    assert_float_equal(plan->rejected[0]->seconds, 1.001, 1e-5);
    anydma_plan_release(plan);
    anydma_region_release(src);
    anydma_region_release(dst);
    anydma_close(dma);
}

static void a_route_that_delivers_zeros_is_dropped(void **state)
{
    anydma_copy_opts_t direct = {.flags = DIRECT};
    anydma_plan_t *plan;
    struct rig rig;

    (void)state;
    rig_open(&rig, "p2p-zeros;p2p", 0);

    anydma_region_t *a = rig_region(&rig, "emu:0", SIZE, 1),
                    *b = rig_region(&rig, "emu:1", SIZE, 2);

    assert_status(anydma_copy(b, 0, a, 0, SIZE, &direct, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), "delivered wrong bytes");
    assert_region(rig.dma, b, 0, SIZE, 2, 0);

    anydma_result_t result = copy_with(b, 0, a, 0, SIZE, 0, NULL);

    assert_int_equal(result.staged_bytes, SIZE);
    assert_contains(result.message, "first-use check");
    assert_region(rig.dma, b, 0, SIZE, 1, 0);
    assert_ok(anydma_explain(b, 0, a, 0, SIZE, &direct, &plan));
    assert_null(plan->chosen);
    assert_contains(plan->rejected[0]->reason, "first-use check");
    anydma_plan_release(plan);
    assert_route(copy_with(a, 0, b, 0, SIZE, 0, NULL), "device-p2p");
    rig_close(&rig);
}

static void a_wrapped_pointer_is_looked_at_by_each_copy(void **state)
{
    anydma_region_opts_t managed = {.traits = ANYDMA_TRAIT_MIGRATING}, named = {.device = "emu:0"};
    anydma_region_t *owner, *none;
    struct rig rig;

    (void)state;
    rig_open(&rig, "dmabuf;dmabuf", 0);

    anydma_region_t *src = rig_region(&rig, "emu:0", MB, 1);

    owner = region_on(rig.dma, "emu:1", 4 * MB);

    unsigned char *inside = (unsigned char *)info_of(owner).pointer + MB + 7;
    anydma_region_t *wrapped = rig_keep(&rig, region_around(rig.dma, inside, MB));

    assert_string_equal(info_of(wrapped).device, "emu:1");
    assert_false(info_of(wrapped).traits & ANYDMA_TRAIT_STABLE);
    assert_route(copy_with(wrapped, 0, src, 0, MB, 0, "dmabuf-push"), "dmabuf-push");
    assert_region(rig.dma, owner, MB + 7, MB, 1, 0);
    assert_status(anydma_region_wrap(rig.dma, inside, MB, &named, &none), -EINVAL);
    assert_contains(anydma_last_error(), "belongs to emu:1");
    assert_status(anydma_region_wrap(rig.dma, inside, 3 * MB, NULL, &none), -ERANGE);
    anydma_region_release(owner);
    assert_status(anydma_copy(wrapped, 0, src, 0, MB, NULL, NULL), -EFAULT);

    assert_ok(anydma_region_alloc(rig.dma, "emu:1", MB, &managed, &owner));
    assert_false(info_of(rig_keep(&rig, owner)).traits &
                 (ANYDMA_TRAIT_PINNABLE | ANYDMA_TRAIT_STABLE));
    assert_int_equal(copy_with(owner, 0, rig_file(&rig, MB, 2), 0, MB, 0, NULL).staged_bytes, MB);
    managed.traits = ANYDMA_TRAIT_UNCACHED;
    assert_status(anydma_region_alloc(rig.dma, "emu:1", MB, &managed, &none), -ENOTSUP);
    assert_contains(anydma_last_error(), "no uncached memory");
    rig_close(&rig);
}

static void a_device_that_needs_imports_stages_movable_memory(void **state)
{
    static unsigned char bytes[MB];
    struct rig rig;

    (void)state;
    rig_open(&rig, "needs-import", 0);
    pattern_fill(bytes, MB, 1, 0);

    anydma_region_t *emu = rig_region(&rig, "emu:0", MB, 2),
                    *host = rig_region(&rig, "host", MB, 0);
    anydma_region_t *movable = rig_keep(&rig, region_around(rig.dma, bytes, MB));

    assert_route(copy_with(emu, 0, movable, 0, MB, 0, NULL), "cpu-copy,device-upload");
    assert_route(copy_with(host, 0, emu, 0, MB, 0, NULL), "device-download");
    assert_region(rig.dma, host, 0, MB, 1, 0);
    rig_close(&rig);
}

static bool fired(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void a_signal_always_fires(void **state)
{
    static const int outcomes[] = {0, -ENODEV, -ECANCELED};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(outcomes); i++) {
        int queue = eventfd(0, EFD_CLOEXEC), again = eventfd(0, EFD_CLOEXEC);
        struct rig rig;

        rig_open(&rig, outcomes[i] == -ENODEV ? "p2p;fail-after=0" : "p2p;plain", 0);

        anydma_region_t *src = rig_region(&rig, "emu:0", SIZE, 1),
                        *dst = rig_region(&rig, "emu:1", SIZE, 0);
        anydma_op_t *event, *op;

        assert_ok(
            anydma_op_from_event(src, &(anydma_event_t){.value = (uint64_t)rig.hold}, &event));
        op = post(dst, 0, src, 0, SIZE, &(anydma_copy_opts_t){.after = &event, .after_count = 1});
        assert_ok(anydma_op_signal(op, dst, &(anydma_event_t){.value = (uint64_t)queue}));
        assert_false(fired(queue, 10));
        if (outcomes[i] == -ECANCELED)
            assert_ok(anydma_op_cancel(event));
        else
            rig_let_go(&rig);
        assert_true(fired(queue, 10000));
        assert_status(anydma_op_wait(op, 0), outcomes[i]);
        assert_ok(anydma_op_signal(op, dst, &(anydma_event_t){.value = (uint64_t)again}));
        assert_true(fired(again, 0));
        /* The first-use check needs scratch memory, so it must have run before the gate shut. */
        if (!outcomes[i])
            assert_route(result_of(op), "device-p2p");
        anydma_op_release(op);
        anydma_op_release(event);
        rig_close(&rig);
        close(queue);
        close(again);
    }
}

static void nothing_is_freed_while_a_queue_waits(void **state)
{
    int queue = eventfd(0, EFD_CLOEXEC);
    anydma_region_t *wrapped;
    anydma_op_t *event;
    struct rig rig;

    (void)state;
    rig_open(&rig, "memory=3M", 0);

    anydma_region_t *kept = rig_region(&rig, "emu:0", 1, 0),
                    *freed = region_on(rig.dma, "emu:0", 2 * MB);
    void *pointer = info_of(freed).pointer;

    assert_status(anydma_region_alloc(rig.dma, "emu:0", 2 * MB, NULL, &wrapped), -ENOMEM);
    assert_ok(anydma_op_from_event(kept, &(anydma_event_t){.value = (uint64_t)rig.hold}, &event));
    assert_ok(anydma_op_signal(event, kept, &(anydma_event_t){.value = (uint64_t)queue}));
    assert_status(anydma_op_signal(event, rig_region(&rig, "host", 1, 0), &(anydma_event_t){0}),
                  -ENOTSUP);
    anydma_region_release(freed);
    assert_string_equal(info_of(rig_keep(&rig, region_around(rig.dma, pointer, 1))).device,
                        "emu:0");
    assert_status(anydma_region_alloc(rig.dma, "emu:0", 1, NULL, &wrapped), -EBUSY);
    rig_let_go(&rig);
    finish(event, 0);
    rig_region(&rig, "emu:0", 2 * MB, 0);
    rig_close(&rig);
    close(queue);
}

static void emulated_pointers_fault(void **state)
{
    anydma_region_t *emu = region_on(*state, "emu:0", 4096);
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], info_of(emu).pointer, 1), -1);
    assert_int_equal(errno, EFAULT);
    assert_null(info_of(emu).host_pointer);
    close(ends[0]);
    close(ends[1]);
    anydma_region_release(emu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_route_follows_the_flags),
        cmocka_unit_test(costs_can_be_overridden),
        cmocka_unit_test(a_route_that_delivers_zeros_is_dropped),
        cmocka_unit_test(a_wrapped_pointer_is_looked_at_by_each_copy),
        cmocka_unit_test(a_device_that_needs_imports_stages_movable_memory),
        cmocka_unit_test(a_signal_always_fires),
        cmocka_unit_test(nothing_is_freed_while_a_queue_waits),
        context_test(emulated_pointers_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
