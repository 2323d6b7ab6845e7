#include "disk_p2p/scene.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

void kernel_reset(void)
{
    memset(&kernel, 0, sizeof kernel);
}

void scene_require(anydma_t *dma)
{
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = "uring-direct"};
    int fd = scratch_file(4 * KB, 1);
    anydma_region_t *file = region_of_fd(dma, fd), *host = region_on(dma, "host", 4 * KB);
    int status = anydma_copy(host, 0, file, 0, 4 * KB, &opts, NULL);

    anydma_region_release(host);
    anydma_region_release(file);
    close(fd);
    if (status == -ENOTSUP)
        skip_because(anydma_last_error());
}

int scene_setup(void **state)
{
    static struct rig rig;

    kernel_reset();
    rig_open(*state = &rig, "dmabuf;dmabuf", 0);
    return 0;
}

int scene_teardown(void **state)
{
    kernel.stalled = false;
    rig_close(*state);
    assert_int_equal(kernel.registered, 0);
    return 0;
}

struct rig *scene_of(void **state)
{
    struct rig *rig = *state;

    scene_require(rig->dma);
    return rig;
}

void assert_p2p(anydma_result_t result)
{
    assert_string_equal(result.message, "");
    assert_route(result, HOP);
    assert_true(result.direct);
    assert_int_equal(result.direct_bytes, result.total_bytes);
}

void assert_staged(anydma_result_t result, const char *reason)
{
    assert_false(result.direct);
    assert_int_equal(result.staged_bytes, result.total_bytes);
    assert_contains(result.message, reason);
}

void assert_round_trip(anydma_t *dma, anydma_region_t *memory, uint64_t offset, uint64_t length)
{
    static atomic_uint last_seed = 100;
    unsigned seed = ++last_seed;
    int in = scratch_file(length, seed), out = scratch_file(0, 0);
    anydma_region_t *from = region_of_fd(dma, in), *to = region_of_fd(dma, out);

    assert_p2p(copy_with(memory, offset, from, 0, length, 0, NULL));
    assert_region(dma, memory, offset, length, seed, 0);
    assert_p2p(copy_with(to, 0, memory, offset, length, WRITE, NULL));
    assert_file(out, 0, length, seed, 0);
    assert_int_equal(info_of(to).size, length);
    anydma_region_release(from);
    anydma_region_release(to);
    close(in);
    close(out);
}

anydma_result_t copy_ending(anydma_region_t *dst, anydma_region_t *src, uint32_t flags, int status)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = flags, .result = &result};

    assert_status(anydma_copy(dst, 0, src, 0, SIZE, &opts, NULL), status);
    return result;
}

const char *explain_refusal(anydma_region_t *dst, anydma_region_t *src, uint32_t flags)
{
    static char reason[ANYDMA_MESSAGE_SIZE];
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .flags = flags};
    anydma_plan_t *plan = NULL;

    assert_ok(anydma_explain(dst, 0, src, 0, SIZE, &opts, &plan));

    bool chosen = plan->chosen && !strcmp(route_text(plan->chosen->hops), HOP);

    *reason = '\0';
    for (size_t i = 0; i < plan->rejected_count; i++) {
        if (!strcmp(route_text(plan->rejected[i]->hops), HOP))
            snprintf(reason, sizeof reason, "%s", plan->rejected[i]->reason);
    }
    anydma_plan_release(plan);
    return chosen ? NULL : reason;
}
