/* Who waits for whom, and what is left when a use fails. */
#include "buffer/scene.h"

#include <pthread.h>
#include <stdlib.h>

#define SIZE (8 * CHUNK)
#define BOTH "emu:0 emu:1"
#define ROUNDS 150

static void readers_share_and_writers_take_turns(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);
    struct hold first = hold_begin("emu:0", buffer, READ, 0, SIZE);
    struct hold second = hold_begin("emu:1", buffer, READ, 0, SIZE);
    struct hold writer = hold_begin("emu:0", buffer, WRITE, 0, SIZE);
    struct hold last = hold_begin("emu:1", buffer, READ, 0, SIZE);

    hold_await(&first, 0);
    hold_await(&second, 0);
    hold_end(&first);
    assert_waiting(&writer);
    hold_end(&second);
    hold_await(&writer, 0);
    assert_waiting(&last);
    hold_fill(*state, &writer, 2);
    hold_end(&writer);
    hold_await(&last, 0);
    assert_hold(*state, &last, 2);
    hold_end(&last);
    buffer_done(buffer);
}

/* Halves that share a chunk take turns on two devices, but not on one. */
static void two_devices_write_halves_and_a_third_sees_both(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 3; round++) {
        uint64_t half = SIZE / 2 + (round ? 5 : 0);
        struct rig rig;

        rig_open(&rig, "plain;bar;pinnable", 0);

        anydma_buffer_t *buffer = buffer_with(rig.dma, SIZE, BOTH " emu:2", OPTS(0));
        struct hold low = hold_begin("emu:0", buffer, OVERWRITE, 0, half);
        struct hold high =
            hold_begin(round == 2 ? "emu:0" : "emu:1", buffer, OVERWRITE, half, SIZE - half);

        assert_null(low.op);
        assert_int_equal(high.op != NULL, round == 1);
        hold_fill(rig.dma, &low, 1);
        hold_end(&low);
        hold_await(&high, 0);
        hold_fill(rig.dma, &high, 1);
        hold_end(&high);
        assert_on(rig.dma, "emu:2", buffer, 0, SIZE, 1);
        buffer_done(buffer);
        rig_close(&rig);
    }
}

struct racer {
    pthread_t thread;
    pthread_barrier_t *start;
    const char *device;
    anydma_buffer_t *buffers[2];
    struct hold hold;
    int code;
};

static void *racer_read(void *arg)
{
    struct racer *racer = arg;

    pthread_barrier_wait(racer->start);
    racer->code = hold_try(&racer->hold, racer->device, racer->buffers[0], READ, 0, SIZE);
    return NULL;
}

static void racers_run(struct racer *racers, unsigned count, void *(*run)(void *))
{
    pthread_barrier_t start;

    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        racers[i].start = &start;
        assert_int_equal(pthread_create(&racers[i].thread, NULL, run, &racers[i]), 0);
    }
    for (unsigned i = 0; i < count; i++)
        pthread_join(racers[i].thread, NULL);
    for (unsigned i = 0; i < count; i++)
        assert_int_equal(racers[i].code, 0);
    pthread_barrier_destroy(&start);
}

static void first_uses_at_once_share_one_transfer(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 5; round++) {
        struct rig rig;

        rig_open(&rig, "held", 0);

        anydma_buffer_t *buffer = buffer_of(rig.dma, SIZE, "emu:0", 0, 1);
        struct racer racers[2] = {{.device = "emu:0", {buffer}}, {.device = "emu:0", {buffer}}};

        racers_run(racers, 2, racer_read);
        assert_waiting(&racers[0].hold);
        assert_waiting(&racers[1].hold);
        rig_let_go(&rig);
        for (unsigned i = 0; i < 2; i++) {
            hold_await(&racers[i].hold, 0);
            assert_hold(rig.dma, &racers[i].hold, 1);
            hold_end(&racers[i].hold);
        }
        assert_int_equal(figures(buffer, "emu:0").migrations, 1);
        assert_int_equal(figures(buffer, "emu:0").bytes_in, SIZE);
        assert_int_equal(figures(buffer, "emu:0").budget_used_bytes, SIZE);
        buffer_done(buffer);
        rig_close(&rig);
    }
}

static void *racer_count(void *arg)
{
    struct racer *racer = arg;

    pthread_barrier_wait(racer->start);
    for (unsigned round = 0; round < ROUNDS && !racer->code; round++) {
        anydma_access_t both[] = {{racer->buffers[0], .mode = WRITE},
                                  {racer->buffers[1], .mode = WRITE}};
        anydma_use_t *use;

        /* There is no room while other threads have the device's budget in use. */
        while ((racer->code = anydma_use_begin(racer->device, both, 2, 0, NULL, &use, NULL)) ==
               -ENOMEM)
            nap_ms(1);
        for (unsigned i = 0; i < 2 && !racer->code; i++)
            ++*(uint64_t *)both[i].pointer;
        anydma_use_end(use, NULL, NULL);
    }
    return NULL;
}

/* Three buffers, of which a device may have only two in the second round. */
static void opposite_orders_do_not_deadlock(void **state)
{
    static const uint64_t zeros[2];

    (void)state;
    for (unsigned tight = 0; tight < 2; tight++) {
        anydma_buffer_t *all[3];
        struct rig rig;

        rig_open(&rig, "pinnable;mapped", 0);
        assert_ok(anydma_buffer_set_budget(rig.dma, "emu:0", tight * 17, NULL));
        assert_ok(anydma_buffer_set_budget(rig.dma, "emu:1", tight * 17, NULL));
        for (unsigned i = 0; i < 3; i++)
            all[i] = buffer_with(rig.dma, 8 + i / 2, BOTH, OPTS(.data = zeros));

        struct racer racers[] = {
            {.device = "emu:0", {all[0], all[1]}}, {.device = "emu:1", {all[1], all[0]}},
            {.device = "emu:0", {all[1], all[2]}}, {.device = "host", {all[2], all[1]}},
            {.device = "emu:0", {all[2], all[0]}}, {.device = "emu:1", {all[0], all[2]}}};

        racers_run(racers, LENGTH_OF(racers), racer_count);
        assert_int_equal(figures(all[2], NULL).evictions + figures(all[1], NULL).evictions > 0,
                         tight);
        for (unsigned i = 0; i < 3; i++) {
            struct hold hold = hold_begin("host", all[i], READ, 0, 0);

            hold_await(&hold, 0);
            assert_int_equal(*(uint64_t *)hold.access.pointer, 4 * ROUNDS);
            hold_end(&hold);
            buffer_done(all[i]);
        }
        rig_close(&rig);
    }
}

static void a_use_lasts_until_its_event_and_its_op(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);

    for (unsigned last = 0; last < 2; last++) {
        struct hold writer = hold_begin("emu:0", buffer, WRITE, 0, SIZE);
        struct hold reader = hold_begin("emu:1", buffer, READ, 0, SIZE);
        anydma_event_t events[] = {event_make(), event_make()};
        anydma_op_t *op;

        hold_await(&writer, 0);
        assert_ok(anydma_op_from_event(writer.access.region, &events[0], &op));
        assert_ok(anydma_use_end(writer.use, op, &events[1]));
        anydma_op_release(op);
        event_fire(&events[!last]);
        assert_waiting(&reader);
        hold_fill(*state, &writer, 2 + last);
        event_fire(&events[last]);
        hold_await(&reader, 0);
        assert_hold(*state, &reader, 2 + last);
        hold_end(&reader);
        event_close(&events[0]);
        event_close(&events[1]);
    }
    buffer_done(buffer);
}

static void a_failed_or_cancelled_migration_leaves_the_old_copy(void **state)
{
    (void)state;
    for (int cancel = 0; cancel < 2; cancel++) {
        struct rig rig;

        rig_open(&rig, cancel ? "plain;held" : "plain;fail-after=1", 64 * KB);

        anydma_buffer_t *buffer = buffer_with(rig.dma, SIZE, BOTH, OPTS(0));

        fill_on(rig.dma, "emu:0", buffer, 0, SIZE, 1);

        struct hold hold = hold_begin("emu:1", buffer, WRITE, 0, SIZE);
        anydma_op_t *dependent =
            post(rig_region(&rig, "host", SIZE, 0), 0, hold.access.region, 0, SIZE,
                 &(anydma_copy_opts_t){.after = &hold.op, .after_count = 1});

        if (cancel) {
            assert_waiting(&hold);
            assert_ok(anydma_op_cancel(hold.op));
            nap_ms(20);
            rig_let_go(&rig);
        }

        /* A cancel that is not seen until the copy is through comes too late. */
        int code = anydma_op_wait(hold.op, -1);

        assert_true(cancel ? code == -ECANCELED || !code : code == -ENODEV);
        finish(dependent, code ? -ECANCELED : 0);
        hold_end(&hold);
        assert_int_equal(figures(buffer, "emu:1").valid_bytes, code ? 0 : SIZE);
        assert_int_equal(figures(buffer, "emu:0").valid_bytes, code ? SIZE : 0);
        assert_on(rig.dma, "host", buffer, 0, SIZE, 1);
        buffer_done(buffer);
        rig_close(&rig);
    }
}

static void a_lost_source_gives_way_to_another(void **state)
{
    struct rig rig;

    (void)state;
    rig_open(&rig, "fail-after=1,rate=9G;rate=1G", 0);

    anydma_buffer_t *buffer = buffer_with(rig.dma, CHUNK, BOTH, OPTS(0));

    fill_on(rig.dma, "emu:1", buffer, 0, CHUNK, 1);
    assert_ok(anydma_buffer_prefetch(buffer, "emu:0", 0, 0, NULL, NULL));
    assert_status(anydma_buffer_prefetch(buffer, "host", 0, 0, NULL, NULL), -ENODEV);
    assert_on(rig.dma, "host", buffer, 0, CHUNK, 1);
    buffer_done(buffer);
    rig_close(&rig);
}

static void a_use_that_gives_up_lets_the_next_one_by(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);
    struct hold reader = hold_begin("emu:0", buffer, READ, 0, SIZE);
    anydma_access_t access = {buffer, .mode = OVERWRITE};
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    const anydma_copy_opts_t opts = {.timeout_ms = 5, .result = &result};
    anydma_use_t *use;

    assert_status(anydma_use_begin("emu:1", &access, 1, 0, &opts, &use, NULL), -ETIMEDOUT);
    assert_null(use);
    assert_int_equal(result.status, -ETIMEDOUT);
    assert_on(*state, "emu:1", buffer, 0, SIZE, 1);
    hold_end(&reader);
    buffer_done(buffer);
}

static void options_that_need_an_op_get_one(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);
    anydma_copy_opts_t opts = {.flags = ANYDMA_COPY_COMPLETION, .user_data = buffer};
    struct hold hold = {.access = {buffer, .mode = READ}};
    anydma_op_t *taken;

    assert_ok(anydma_use_begin("host", &hold.access, 1, 0, &opts, &hold.use, &hold.op));
    assert_eventually(!anydma_completion_take(*state, &taken));
    assert_ptr_equal(taken, hold.op);
    assert_ptr_equal(result_of(taken).user_data, buffer);
    hold_end(&hold);

    /* So does a hint that is dropped. */
    assert_ok(anydma_buffer_set_budget(*state, "emu:0", 1, NULL));
    assert_ok(anydma_buffer_prefetch(buffer, "emu:0", 0, 0, &opts, &taken));
    assert_int_equal(finish(taken, 0).bytes, 0);
    buffer_done(buffer);
}

/* The kernel runs whatever becomes of the op, so it must neither run early nor be believed. */
static void a_signalled_use_that_fails_keeps_its_turn_and_spoils_its_writes(void **state)
{
    anydma_buffer_t *buffer = buffer_with(*state, SIZE, BOTH, OPTS(0));
    anydma_event_t gate = event_make(), never = event_make();
    anydma_op_t *input;

    fill_on(*state, "emu:0", buffer, 0, SIZE, 1);
    assert_on(*state, "emu:1", buffer, 0, CHUNK, 1);

    struct hold reader = hold_begin("emu:0", buffer, READ, 0, SIZE);
    struct hold writer = {.access = {buffer, 0, 2 * CHUNK, .mode = WRITE}};
    const anydma_copy_opts_t opts = {.after = &input, .after_count = 1};

    assert_ok(anydma_op_from_event(reader.access.region, &never, &input));
    assert_ok(anydma_use_begin("emu:0", &writer.access, 1, 0, &opts, &writer.use, &writer.op));
    assert_ok(anydma_op_signal(writer.op, writer.access.region, &gate));
    assert_ok(anydma_op_cancel(input));
    assert_ok(anydma_op_cancel(writer.op));
    finish(input, -ECANCELED);
    assert_false(event_fired(&gate, 10));
    hold_end(&reader);
    assert_true(event_fired(&gate, 10000));
    hold_await(&writer, -ECANCELED);
    hold_fill(*state, &writer, 9);
    hold_end(&writer);

    assert_on(*state, "emu:0", buffer, 0, CHUNK, 1);
    assert_on(*state, "emu:0", buffer, 2 * CHUNK, SIZE - 2 * CHUNK, 1);
    assert_status(anydma_buffer_prefetch(buffer, "emu:0", CHUNK, 1, NULL, NULL), -EIO);
    assert_contains(anydma_last_error(), "offset 65536 is lost");
    fill_on(*state, "emu:1", buffer, CHUNK, CHUNK, 1);
    assert_on(*state, "emu:0", buffer, 0, SIZE, 1);
    buffer_done(buffer);
    event_close(&gate);
    event_close(&never);
}

static void a_use_that_has_failed_takes_no_signal(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 2);
    anydma_event_t gate = event_make();

    fill_on(*state, "emu:0", buffer, 0, SIZE, 1);
    for (uint32_t flags = 0; flags <= ANYDMA_COPY_COMPLETION; flags += ANYDMA_COPY_COMPLETION) {
        struct hold reader = hold_begin("emu:0", buffer, READ, 0, SIZE);
        struct hold writer = {.access = {buffer, .mode = WRITE}};
        const anydma_copy_opts_t opts = {.flags = flags, .timeout_ms = 1};

        assert_ok(anydma_use_begin("emu:0", &writer.access, 1, 0, &opts, &writer.use, &writer.op));
        assert_status(anydma_op_wait(writer.op, -1), -ETIMEDOUT);
        assert_status(anydma_use_signal(writer.use, writer.op, &gate), -ECANCELED);
        assert_status(anydma_op_signal(writer.op, writer.access.region, &gate), -ECANCELED);
        assert_false(event_fired(&gate, 0));
        hold_await(&writer, -ETIMEDOUT);
        hold_end(&writer);
        hold_end(&reader);
        assert_on(*state, "emu:0", buffer, 0, SIZE, 1);
    }
    buffer_done(buffer);
    event_close(&gate);
}

static void a_lost_chunk_does_not_keep_the_rest_from_the_origin(void **state)
{
    anydma_region_t *origin = region_on(*state, "host", SIZE);
    anydma_buffer_t *buffer =
        buffer_with(*state, SIZE, BOTH, OPTS(.flags = ANYDMA_BUFFER_ADOPT, .origin = origin));
    struct hold writer = {.access = {buffer, CHUNK, CHUNK, .mode = WRITE}};
    anydma_event_t gate = event_make(), never = event_make();
    anydma_region_t *device = region_on(*state, "emu:0", 1);
    anydma_op_t *input;
    const anydma_copy_opts_t opts = {.after = &input, .after_count = 1};

    fill_on(*state, "emu:0", buffer, 0, SIZE, 1);
    assert_ok(anydma_op_from_event(device, &never, &input));
    assert_ok(anydma_use_begin("emu:0", &writer.access, 1, 0, &opts, &writer.use, &writer.op));
    assert_ok(anydma_use_signal(writer.use, writer.op, &gate));
    assert_ok(anydma_op_cancel(input));
    finish(input, -ECANCELED);
    hold_await(&writer, -ECANCELED);
    hold_end(&writer);
    assert_status(anydma_buffer_release(buffer, NULL), -EIO);
    assert_region(*state, origin, 0, CHUNK, 1, 0);
    assert_region(*state, origin, 2 * CHUNK, SIZE - 2 * CHUNK, 1, 2 * CHUNK);
    anydma_region_release(origin);
    anydma_region_release(device);
    event_close(&gate);
    event_close(&never);
}

static void a_first_spread_does_not_join_uses_that_are_apart(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, ANYDMA_POLICY_RESIDENT, 1);
    struct hold open = hold_begin("host", buffer, WRITE, 0, CHUNK);
    struct hold apart = hold_begin("emu:0", buffer, WRITE, 2 * CHUNK, CHUNK);

    assert_ok(apart.op ? anydma_op_wait(apart.op, 10000) : 0);
    hold_end(&apart);
    hold_end(&open);
    assert_on(*state, "emu:1", buffer, 0, SIZE, 1);
    buffer_done(buffer);
}

static void a_cancel_that_would_lose_data_is_not_followed(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);
    anydma_event_t gate = event_make();

    fill_on(*state, "emu:0", buffer, 0, CHUNK, 1);

    struct hold reader = hold_begin("host", buffer, READ, CHUNK, CHUNK);
    struct hold writer = hold_begin("emu:0", buffer, WRITE, 0, SIZE);

    assert_ok(anydma_use_signal(writer.use, writer.op, &gate));
    assert_ok(anydma_op_cancel(writer.op));
    assert_false(event_fired(&gate, 10));
    hold_end(&reader);
    hold_await(&writer, 0);
    hold_end(&writer);
    assert_on(*state, "host", buffer, 0, SIZE, 1);
    buffer_done(buffer);
    event_close(&gate);
}

static void only_an_allocation_waits_for_a_signal(void **state)
{
    anydma_buffer_t *buffer = buffer_of(*state, SIZE, BOTH, 0, 1);
    struct hold writer = hold_begin("host", buffer, WRITE, 0, SIZE);
    struct hold gated = hold_begin("emu:0", buffer, READ, 0, SIZE), next = gated;
    anydma_event_t gate = event_make();

    assert_ok(anydma_op_signal(gated.op, gated.access.region, &gate));
    assert_status(
        anydma_use_begin("emu:1", &next.access, 1, ANYDMA_USE_NO_WAIT, NULL, &next.use, &next.op),
        -EAGAIN);
    assert_contains(anydma_last_error(), "pending signal");
    assert_ok(
        anydma_use_begin("emu:0", &next.access, 1, ANYDMA_USE_NO_WAIT, NULL, &next.use, &next.op));
    hold_end(&next);
    hold_end(&writer);
    assert_on(*state, "emu:1", buffer, 0, SIZE, 1);
    assert_true(event_fired(&gate, 10000));
    hold_end(&gated);
    buffer_done(buffer);
    event_close(&gate);
}

/* Had each range to look at the others, this would time out. */
static void a_use_may_have_a_great_many_ranges(void **state)
{
    const size_t count = 1 << 18;
    anydma_buffer_t *buffer = buffer_of(*state, count, "emu:0", 0, 1);
    anydma_access_t *accesses = calloc(count, sizeof *accesses);
    anydma_use_t *use;

    for (size_t i = 0; i < count; i++)
        accesses[i] = (anydma_access_t){buffer, i, 1, .mode = WRITE};
    assert_ok(anydma_use_begin("emu:0", accesses, count, 0, NULL, &use, NULL));
    assert_int_equal(accesses[count - 1].region_offset, count - 1);
    assert_ok(anydma_use_end(use, NULL, NULL));
    assert_on(*state, "host", buffer, 0, count, 1);
    buffer_done(buffer);
    free(accesses);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        context_test(readers_share_and_writers_take_turns),
        cmocka_unit_test(two_devices_write_halves_and_a_third_sees_both),
        cmocka_unit_test(first_uses_at_once_share_one_transfer),
        cmocka_unit_test(opposite_orders_do_not_deadlock),
        context_test(a_use_lasts_until_its_event_and_its_op),
        cmocka_unit_test(a_failed_or_cancelled_migration_leaves_the_old_copy),
        cmocka_unit_test(a_lost_source_gives_way_to_another),
        context_test(a_use_that_gives_up_lets_the_next_one_by),
        context_test(options_that_need_an_op_get_one),
        context_test(a_signalled_use_that_fails_keeps_its_turn_and_spoils_its_writes),
        context_test(a_use_that_has_failed_takes_no_signal),
        context_test(a_lost_chunk_does_not_keep_the_rest_from_the_origin),
        context_test(a_first_spread_does_not_join_uses_that_are_apart),
        context_test(a_cancel_that_would_lose_data_is_not_followed),
        context_test(only_an_allocation_waits_for_a_signal),
        context_test(a_use_may_have_a_great_many_ranges),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
