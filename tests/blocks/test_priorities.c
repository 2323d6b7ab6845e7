/* What each priority may keep in the queue of a place, and of a disk's spans. */
#include "support/rig.h"

#include "core/context.h"
#include "storage/fan_out.h"

static unsigned chunks_in_flight(anydma_op_t *handle)
{
    struct op *op = op_of(handle);
    unsigned count = 0;

    pthread_mutex_lock(&op->engine->lock);
    list_for_each (at, &op->chunks)
        count++;
    pthread_mutex_unlock(&op->engine->lock);
    return count;
}

static anydma_op_t *post_at(int priority, anydma_region_t *dst, anydma_region_t *src, uint64_t size)
{
    return post(dst, 0, src, 0, size, &(anydma_copy_opts_t){.priority = priority});
}

/* How many chunks a background read has in flight, beside an urgent op from the same or another
 * file system. The devices stand still, so nothing ends meanwhile. 0 if it took too long to tell.
 */
static unsigned background_depth(bool same_place)
{
    struct rig rig;

    rig_open(&rig, "held;held", 0);

    anydma_region_t *file = rig_file(&rig, 16 * MB, 1), *host = rig_region(&rig, "host", MB, 0);
    anydma_region_t *near = rig_region(&rig, "emu:0", MB, 0),
                    *far = rig_region(&rig, "emu:1", 16 * MB, 0);
    uint64_t start = monotonic_ns();
    anydma_op_t *urgent = post_at(ANYDMA_PRIORITY_HIGH, near, same_place ? file : host, MB);
    anydma_op_t *background = post_at(ANYDMA_PRIORITY_LOW, far, file, 16 * MB);
    unsigned depth = chunks_in_flight(background);

    depth = monotonic_ns() - start < NS_PER_SECOND ? depth : 0;
    rig_let_go(&rig);
    finish(urgent, 0);
    finish(background, 0);
    assert_region(rig.dma, far, 0, 16 * MB, 1, 0);
    rig_close(&rig);
    return depth;
}

static void background_makes_way_in_other_flows_of_a_place(void **state)
{
    unsigned depth;

    (void)state;
    assert_eventually((depth = background_depth(true)));
    assert_int_equal(depth, 1);
    assert_eventually((depth = background_depth(false)));
    assert_in_range(depth, 12, 16);
}

/* What a read at low priority has in flight at a disk, just after it has been posted. */
static uint64_t background_bytes(anydma_region_t *host, anydma_region_t *file, uint64_t size)
{
    const anydma_copy_opts_t opts = {.priority = ANYDMA_PRIORITY_LOW, .route = "page-cache"};
    anydma_op_t *handle = post(host, 0, file, 0, size, &opts);
    struct op *op = op_of(handle);
    uint64_t bytes = 0;

    pthread_mutex_lock(&op->engine->lock);
    list_for_each (at, &op->chunks)
        bytes += CONTAINER_OF(at, struct chunk, job.op_link)->piece.length;
    pthread_mutex_unlock(&op->engine->lock);
    finish(handle, 0);
    return bytes;
}

static void background_has_a_disk_to_itself_until_others_come(void **state)
{
    const uint64_t size = 48 * MB;
    struct rig rig;

    (void)state;
    rig_open(&rig, "", 0);

    anydma_region_t *file = rig_file(&rig, size, 1), *host = rig_region(&rig, "host", size, 0);

    assert_eventually(background_bytes(host, file, size) > 18 * MB);
    finish(post_at(0, host, file, KB), 0);
    assert_in_range(background_bytes(host, file, size), 0, 18 * MB);
    rig_close(&rig);
}

static void urgent_chunks_get_slots_that_background_would_hold(void **state)
{
    struct rig rig;

    (void)state;
    rig_open(&rig, "held", 0);

    anydma_region_t *file = rig_file(&rig, 32 * MB, 1);
    anydma_op_t *background = post_at(0, rig_region(&rig, "emu:0", 32 * MB, 0), file, 32 * MB);
    anydma_op_t *urgent =
        post_at(ANYDMA_PRIORITY_HIGH, rig_region(&rig, "emu:0", 16 * MB, 0), file, 16 * MB);

    assert_int_equal(chunks_in_flight(background), 16);
    assert_int_equal(chunks_in_flight(urgent), 8);
    rig_let_go(&rig);
    finish(urgent, 0);
    finish(background, 0);
    rig_close(&rig);
}

static void room_is_kept_for_a_while_and_then_given_back(void **state)
{
    const uint64_t start = 5 * NS_PER_SECOND;
    struct precedence precedence = {0};
    struct allowance tight, loose, none;

    (void)state;
    precedence_note(&precedence, 7, 1, start);
    assert_false(precedence_allowance(&precedence, 8, 2, true, start, &none));
    assert_false(precedence_allowance(&precedence, 7, 1, false, start, &none));
    assert_true(precedence_allowance(&precedence, 7, 2, false, start + 50 * NS_PER_MS, &loose));
    assert_false(precedence_allowance(&precedence, 7, 2, false, start + 200 * NS_PER_MS, &none));
    assert_true(precedence_allowance(&precedence, 7, 2, true, start + 200 * NS_PER_MS, &tight));
    assert_true(tight.bytes < loose.bytes && tight.chunks < loose.chunks);
    assert_false(precedence_allowance(&precedence, 7, 2, true, start + 2 * NS_PER_SECOND, &none));
    assert_int_equal(precedence.count, 0);
    for (uintptr_t place = 1; place <= PRECEDENCE_PLACES + 1; place++)
        precedence_note(&precedence, place, 0, start + place);
    assert_false(precedence_allowance(&precedence, 1, 2, true, start + 100, &none));
    assert_true(precedence_allowance(&precedence, 2, 2, true, start + 100, &tight));
}

static void no_queue_of_a_lane_starves(void **state)
{
    struct list entries[LEVEL_COUNT];
    unsigned turns[LEVEL_COUNT] = {0};
    struct level_queues queues;

    (void)state;
    level_queues_init(&queues);
    for (size_t level = 0; level < LEVEL_COUNT; level++)
        list_append(&queues.lists[level], &entries[level]);
    for (unsigned i = 0; i < 1000; i++)
        turns[level_queues_next(&queues) - entries]++;
    assert_in_range(turns[1], 20, 40);
    assert_in_range(turns[2], 10, 20);
}

static struct ranked {
    struct list link;
    struct rank rank;
} ranked[1000];

static struct rank *ranked_rank(struct list *link)
{
    return &CONTAINER_OF(link, struct ranked, link)->rank;
}

static void a_backlog_in_one_queue_goes_one_at_a_time(void **state)
{
    const size_t backlog = 10, stretch = LEVEL_PATIENCE + 1;
    struct list queue;

    (void)state;
    list_init(&queue);
    for (size_t i = 0; i < LENGTH_OF(ranked); i++) {
        ranked[i].rank = (struct rank){i >= backlog, 0};
        list_append(rank_place(&queue, ranked[i].rank.priority, ranked_rank), &ranked[i].link);
    }
    for (size_t turn = 1, old = 0, urgent = backlog; turn <= LENGTH_OF(ranked); turn++)
        assert_ptr_equal(list_pop(&queue),
                         &ranked[turn % stretch || old == backlog ? urgent++ : old++].link);
}

/* A disk that does its oldest request each time that it is reaped. */
static struct list disk_queue;

static void disk_start(struct port *port, struct step *step)
{
    (void)port;
    list_append(&disk_queue, &step->link);
}

static void disk_reap(struct port *port, struct list *ended)
{
    (void)port;
    CONTAINER_OF(disk_queue.next, struct step, link)->outcome = STEP_DONE;
    list_append(ended, list_pop(&disk_queue));
}

static unsigned disk_depth(int priority)
{
    unsigned count = 0;

    list_for_each (at, &disk_queue)
        count += CONTAINER_OF(at, struct step, link)->priority == priority;
    return count;
}

static void spans_keep_the_disk_deep_and_make_way(void **state)
{
    struct port disk = {254, .start = disk_start, .reap = disk_reap},
                *port = fan_out_create(&disk, 64);
    struct region file = {.place = 1}, memory = {0};
    struct span spans[STEP_MAX_SPANS];
    struct step steps[2];
    struct list ended;

    (void)state;
    list_init(&disk_queue);
    list_init(&ended);
    for (uint64_t i = 0; i < STEP_MAX_SPANS; i++)
        spans[i] = (struct span){i, 2 * i, 1};
    for (int i = 0; i < 2; i++)
        steps[i] = (struct step){.dst = {&memory},
                                 .src = {&file},
                                 .length = i ? 300 : STEP_MAX_SPANS,
                                 .spans = spans,
                                 .span_count = STEP_MAX_SPANS,
                                 .priority = i};
    port->start(port, &steps[0]);
    port->reap(port, &ended);
    assert_int_equal(disk_depth(0), 64);
    port->start(port, &steps[1]);
    for (unsigned i = 0; i < 200; i++)
        port->reap(port, &ended);
    assert_int_equal(disk_depth(1), 64);
    assert_int_equal(disk_depth(0), 4);
    while (list_empty(&ended))
        port->reap(port, &ended);
    assert_ptr_equal(list_pop(&ended), &steps[1].link);
    assert_int_equal(steps[1].outcome, STEP_DONE);
    assert_int_equal(disk_depth(0), 64);

    /* A step that is no longer wanted ends with the requests that it has in flight. */
    steps[0].unwanted = true;
    for (unsigned i = 0; i < 64; i++)
        port->reap(port, &ended);
    assert_ptr_equal(ended.next, &steps[0].link);
    assert_int_equal(steps[0].fault.code, -ECANCELED);
    fan_out_destroy(port);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(background_makes_way_in_other_flows_of_a_place),
        cmocka_unit_test(background_has_a_disk_to_itself_until_others_come),
        cmocka_unit_test(urgent_chunks_get_slots_that_background_would_hold),
        cmocka_unit_test(room_is_kept_for_a_while_and_then_given_back),
        cmocka_unit_test(no_queue_of_a_lane_starves),
        cmocka_unit_test(a_backlog_in_one_queue_goes_one_at_a_time),
        cmocka_unit_test(spans_keep_the_disk_deep_and_make_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
