/* A dma-buf that comes as a bare descriptor, from no runtime. */
#include "disk_p2p/scene.h"
#include "dmabuf/standin.h"

static void a_bare_dmabuf_is_reached_without_the_cpu(void **state)
{
    struct rig *rig = scene_of(state);
    struct standin_dmabuf *dmabuf = standin_dmabuf_create("xe", 2 * SIZE, 1);
    anydma_region_t *memory = region_of_fd(rig->dma, dmabuf->fd);

    assert_round_trip(rig->dma, memory, MB, SIZE);
    dmabuf->brackets = 0;
    assert_p2p(copy_ending(memory, rig_file(rig, SIZE, 2), 0, 0));
    assert_int_equal(dmabuf->brackets, 0);
    assert_file(dmabuf->fd, 0, SIZE, 2, 0);
    assert_file(dmabuf->fd, MB + SIZE, MB, 1, MB + SIZE);
    anydma_region_release(memory);
    assert_eventually(!kernel.registered);
    standin_dmabuf_destroy(dmabuf);
}

/* The copy comes right by another route, which says why. */
static void assert_read_avoids_hop(struct rig *rig, uint64_t size, const char *reason)
{
    struct standin_dmabuf *dmabuf = standin_dmabuf_create("xe", size, 1);
    anydma_region_t *memory = region_of_fd(rig->dma, dmabuf->fd);

    assert_contains(copy_ending(memory, rig_file(rig, SIZE, 2), 0, 0).message, reason);
    assert_file(dmabuf->fd, 0, SIZE, 2, 0);
    anydma_region_release(memory);
    standin_dmabuf_destroy(dmabuf);
}

static void each_dmabuf_is_checked_for_itself(void **state)
{
    struct rig *rig = scene_of(state);

    assert_read_avoids_hop(rig, SIZE + 512, "cannot reach");
    a_bare_dmabuf_is_reached_without_the_cpu(state);
    kernel.astray = true;
    assert_read_avoids_hop(rig, SIZE, "wrong bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scene_test(a_bare_dmabuf_is_reached_without_the_cpu),
        scene_test(each_dmabuf_is_checked_for_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
