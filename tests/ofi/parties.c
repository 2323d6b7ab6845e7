/* What must hold on every provider. */
#include "base/arith.h"
#include "ofi/pair.h"
#include "ofi/ticket.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define STEPS 24

static void bytes_move_at_any_offset_and_size(void **state)
{
    static const uint64_t lengths[] = {1, 63, 4097, 300 * KB + 1, 5 * MB + 3};
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", 6 * MB, 1);
    anydma_region_t *locals[] = {rig_region(&pair->rig, "host", 6 * MB, 0),
                                 pair_wrap(pair, pages_fresh(NULL, 6 * MB), 6 * MB, false)};
    struct exposed range;
    struct fault fault;

    range_open(pair, &range, far, 1001, 6 * MB - 2000, true);
    assert_int_equal(ofi_target_probe(range.target, 60000, &fault), 0);
    assert_int_equal(ofi_party_still_since(pair->initiator), 0);
    for (size_t i = 0; i < 2 * LENGTH_OF(lengths); i++) {
        unsigned char *local = bytes_of(locals[i % 2]);
        uint64_t length = lengths[i / 2];

        pattern_fill(local, length + 20, 2, 0);
        pair_write(pair, &range, locals[i % 2], 7, 13, length);
        assert_pattern(bytes_of(far), 1014, 1, 0);
        assert_pattern(bytes_of(far) + 1014, length, 2, 7);
        assert_pattern(bytes_of(far) + 1014 + length, 100, 1, 1014 + length);
        pattern_fill(bytes_of(far) + 1014, length, 1, 1014);
        pair_read(pair, &range, locals[i % 2], 5, 13, length);
        assert_pattern(local, 5, 2, 0);
        assert_pattern(local + 5, length, 1, 1014);
        assert_pattern(local + 5 + length, 15, 2, 5 + length);
    }
    range_close(&range);
}

/* Up to 200 spans, each in a cell of its own at both ends, in opposite orders. */
static unsigned spans_draw(struct span *spans, uint64_t *seed, uint64_t *length)
{
    unsigned count = 2 + random_next(seed) % 199;

    *length = 0;
    for (unsigned i = 0; i < count; i++) {
        spans[i] = (struct span){i * 4 * KB + random_next(seed) % KB,
                                 (count - i) * 4 * KB + random_next(seed) % KB,
                                 KB + random_next(seed) % (2 * KB)};
        *length += spans[i].length;
    }
    return count;
}

static void spans_land_where_they_should(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", MB, 1);
    anydma_region_t *locals[] = {rig_region(&pair->rig, "host", MB, 2),
                                 pair_wrap(pair, pages_fresh(NULL, MB), MB, false)};
    unsigned char *expected = test_malloc(MB);
    struct span spans[200];
    struct exposed range;
    uint64_t seed = 5, length;

    range_open(pair, &range, far, 0, MB, true);
    for (unsigned round = 0; round < 12; round++) {
        bool write = round & 1;
        anydma_region_t *local = locals[round >> 1 & 1];
        unsigned count = spans_draw(spans, &seed, &length);
        struct step step = step_of(local, 0, 0, length, write);
        unsigned char *dst = bytes_of(write ? far : local), *src = bytes_of(write ? local : far);

        step.spans = spans;
        step.span_count = count;
        step.dst.packed = round / 4 == 1;
        step.src.packed = round / 4 == 2;
        pattern_fill(src, MB, 10 + round, 0);
        memcpy(expected, dst, MB);
        for (uint64_t i = 0, passed = 0; i < count; passed += spans[i++].length)
            memcpy(expected + (step.dst.packed ? passed : spans[i].dst_offset),
                   src + (step.src.packed ? passed : spans[i].src_offset), spans[i].length);
        assert_done(pair_run(pair, &range, step, write));
        assert_int_equal(memcmp(dst, expected, MB), 0);
    }
    range_close(&range);
    test_free(expected);
}

static void new_local_pages_are_used(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", MB, 1);
    struct exposed range;

    range_open(pair, &range, far, 0, MB, true);
    for (int stable = 0; stable < 2; stable++) {
        unsigned char *pages = pages_fresh(NULL, MB);
        anydma_region_t *local = pair_wrap(pair, pages, MB, stable);

        for (uint64_t seed = 2; seed < 5; seed++) {
            if (seed == 3)
                pages_fresh(pages, MB);
            else
                assert_int_equal(madvise(pages, MB, MADV_DONTNEED), 0);
            if (stable)
                assert_ok(anydma_region_refresh(local, 0, MB));
            pattern_fill(pages, MB / 2, seed, 0);
            pair_write(pair, &range, local, 0, 0, MB / 2);
            pair_read(pair, &range, local, MB / 2, 0, MB / 2);
            assert_pattern(pages + MB / 2, MB / 2, seed, 0);
        }
    }
    range_close(&range);
}

static void movable_memory_is_followed_or_refused(void **state)
{
    struct pair *pair = *state;
    unsigned char *pages = pages_fresh(NULL, MB);
    anydma_region_t *far = pair_wrap(pair, pages, MB, false);
    anydma_region_t *local = rig_region(&pair->rig, "host", MB, 0);
    struct exposed range;
    struct fault fault;

    if (pair->nic.needs_pins) {
        assert_int_equal(range_expose(pair, &range, far, 0, MB, false, &fault), -ENOTSUP);
        assert_contains(fault.text, "movable");
        return;
    }
    range_open(pair, &range, far, 0, MB, false);
    for (uint64_t seed = 1; seed < 3; seed++) {
        pattern_fill(pages_fresh(pages, MB), MB, seed, 0);
        pair_read(pair, &range, local, 0, 0, MB);
        assert_pattern(bytes_of(local), MB, seed, 0);
    }
    range_close(&range);
}

static void what_a_nic_cannot_reach_is_refused(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", MB, 1);
    anydma_region_t *odd[] = {rig_file(&pair->rig, MB, 1), rig_region(&pair->rig, "emu:0", MB, 0)};
    struct exposed range, refused;
    struct fault fault;

    range_open(pair, &range, far, 0, MB, false);
    for (size_t i = 0; i < LENGTH_OF(odd); i++) {
        assert_int_equal(range_expose(pair, &refused, odd[i], 0, MB, false, &fault), -ENOTSUP);
        assert_int_equal(pair_run(pair, &range, step_of(odd[i], 0, 0, MB, false), false).outcome,
                         STEP_REFUSED);
    }
    assert_int_equal(
        range_expose(pair, &refused, rig_region(&pair->rig, "emu:1", MB, 0), 0, MB, false, &fault),
        -ENOTSUP);
    assert_contains(fault.text, "only while it is mapped");
    assert_int_equal(range_expose(pair, &refused, far, 0, 0, false, &fault), -ENOTSUP);
    assert_int_equal(pair_run(pair, &range, step_of(far, 0, 1, MB, false), false).fault.code,
                     -ERANGE);
    range_close(&range);
}

/* The initiator's own checks are passed by, to see that the keys hold without them. */
static void keys_bound_rights_range_and_lifetime(void **state)
{
    enum {
        READ_ONLY,
        PAST_THE_END,
        WITHDRAWN
    };
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", 64 * KB, 1);
    anydma_region_t *local = rig_region(&pair->rig, "host", 64 * KB, 0);

    for (int kind = READ_ONLY; kind <= WITHDRAWN; kind++) {
        struct exposed range;
        struct ticket ticket;
        struct fault fault;

        pair_reconnect(pair);
        assert_int_equal(range_expose(pair, &range, far, 0, 1000, kind != READ_ONLY, &fault), 0);
        assert_int_equal(ticket_read(&ticket, range.ticket, range.ticket_size, 1000, &fault), 0);
        ticket.part_size = 2000;
        ticket_write(&ticket, range.ticket);
        free(ticket.parts);
        assert_int_equal(ofi_target_open(pair->initiator, range.ticket, range.ticket_size, 2000,
                                         &range.target, &fault),
                         0);
        pair_read(pair, &range, local, 0, 0, 1000);
        pattern_fill(bytes_of(local), 64 * KB, 2, 0);
        if (kind == WITHDRAWN) {
            ofi_withdraw(range.exposure);
            range.exposure = NULL;
        }

        struct step step = step_of(local, 0, kind == PAST_THE_END ? 1000 : 0, 1, true);

        assert_int_equal(pair_run(pair, &range, step, true).fault.code, -ECONNRESET);
        assert_pattern(bytes_of(far), 64 * KB, 1, 0);
        range_close(&range);
    }
}

static void steps_post(struct step *steps, const struct exposed *range, anydma_region_t *local)
{
    for (unsigned i = 0; i < STEPS; i++) {
        steps[i] = step_of(local, i * 256 * KB, i * 256 * KB, 256 * KB, false);
        ofi_post(range->target, &steps[i], false);
    }
}

/* Each step is either whole or has `code`, and nothing lands afterwards. */
static void steps_check(const struct step *steps, anydma_region_t *local, int code)
{
    for (unsigned i = 0; i < STEPS; i++) {
        if (steps[i].outcome == STEP_DONE)
            assert_pattern(bytes_of(local) + i * 256 * KB, 256 * KB, 1, i * 256 * KB);
        else
            assert_int_equal(steps[i].fault.code, code);
    }
    pattern_fill(bytes_of(local), 6 * MB, 9, 0);
    nap_ms(20);
    assert_pattern(bytes_of(local), 6 * MB, 9, 0);
}

static void no_byte_is_late(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", 6 * MB, 1);
    anydma_region_t *local = rig_region(&pair->rig, "host", 6 * MB, 0);
    struct fault why = {-ETIMEDOUT, 0, "the peer fell silent"};
    struct step steps[STEPS];
    struct exposed range;

    range_open(pair, &range, far, 0, 6 * MB, false);
    pair_read(pair, &range, local, 0, 0, 1);
    steps_post(steps, &range, local);
    for (unsigned i = 0; i < 2 * STEPS; i++)
        ofi_abandon(range.target, &steps[i % STEPS]);
    pair_await(pair, 1 + STEPS);
    steps_check(steps, local, -ECANCELED);

    steps_post(steps, &range, local);
    assert_eventually(pair_returned(pair) > 1 + STEPS);
    ofi_party_cut(pair->initiator, &why);
    assert_int_equal(pair_returned(pair), 1 + 2 * STEPS);
    steps_check(steps, local, -ETIMEDOUT);

    ofi_party_cut(pair->initiator, &(struct fault){-EIO, 0, "a later reason"});
    assert_string_equal(pair_run(pair, &range, step_of(local, 0, 0, 1, false), false).fault.text,
                        why.text);
    assert_int_equal(ofi_target_probe(range.target, 60000, &why), -ENOTSUP);
    range_close(&range);
}

static void a_cut_exporter_is_left_alone(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *far = rig_region(&pair->rig, "host", 4 * MB, 0);
    anydma_region_t *local = rig_region(&pair->rig, "host", 4 * MB, 2);
    struct fault why = {-ESTALE, 0, "it was revoked"}, fault;
    struct step step = step_of(local, 0, 0, 4 * MB, true);
    struct exposed range, later;

    range_open(pair, &range, far, 0, 4 * MB, true);
    pair_write(pair, &range, local, 0, 0, 1);
    ofi_post(range.target, &step, true);
    ofi_party_cut(pair->exporter, &why);
    pattern_fill(bytes_of(far), 4 * MB, 1, 0);
    pair_await(pair, 2);
    assert_int_equal(pair_run(pair, &range, step, true).fault.code, -ECONNRESET);
    assert_pattern(bytes_of(far), 4 * MB, 1, 0);
    assert_int_equal(range_expose(pair, &later, far, 0, MB, true, &fault), -ESTALE);
    range_close(&range);
}

static struct exposed last_range;

static void initiator_close(struct pair *pair)
{
    ofi_target_close(last_range.target);
    ofi_party_close(pair->initiator);
    pair->initiator = NULL;
}

static void a_party_can_be_closed_as_its_last_step_ends(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *region = rig_region(&pair->rig, "host", MB, 1);

    range_open(pair, &last_range, region, 0, KB, false);
    pair->on_return = initiator_close;
    pair_read(pair, &last_range, region, KB, 0, KB);
    assert_null(pair->initiator);
    ofi_withdraw(last_range.exposure);
}

static unsigned entries_in(const char *path)
{
    DIR *folder = opendir(path);
    unsigned count = 0;

    assert_non_null(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void parties_come_and_go_without_a_trace(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *region = rig_region(&pair->rig, "host", MB, 1);
    unsigned fds = 0, threads = 0;
    struct exposed range;

    for (unsigned round = 0; round < 12; round++) {
        range_open(pair, &range, region, 0, KB, false);
        pair_read(pair, &range, region, KB, 0, KB);
        range_close(&range);
        pair_reconnect(pair);
        if (round == 1) {
            fds = entries_in("/proc/self/fd");
            threads = entries_in("/proc/self/task");
        }
    }
    assert_int_equal(entries_in("/proc/self/fd"), fds);
    assert_in_range(entries_in("/proc/self/task"), 1, threads);
}

/* Twice what a rail keeps in flight, and then one urgent step. */
static struct {
    struct exposed range;
    struct step steps[17];
    unsigned ahead; /* of the urgent one, by their ends */
} crowd;

static void crowd_count(struct pair *pair)
{
    (void)pair;
    if (crowd.steps[16].outcome != STEP_PENDING)
        return;
    crowd.ahead = 0;
    for (size_t i = 0; i < 16; i++)
        crowd.ahead += crowd.steps[i].outcome != STEP_PENDING;
}

/* On the driver's thread, so that it finds them all at once. */
static void crowd_post(struct pair *pair)
{
    pair->on_return = crowd_count;
    for (size_t i = 0; i < LENGTH_OF(crowd.steps); i++)
        ofi_post(crowd.range.target, &crowd.steps[i], false);
}

static void an_urgent_step_passes_those_that_wait(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *local = rig_region(&pair->rig, "host", 4 * MB, 0);
    struct step first = step_of(local, 0, 0, 4 * MB, false);

    range_open(pair, &crowd.range, rig_region(&pair->rig, "host", 4 * MB, 1), 0, 4 * MB, false);
    for (size_t i = 0; i < LENGTH_OF(crowd.steps); i++)
        crowd.steps[i] = step_of(local, 0, 0, i < 16 ? 4 * MB : KB, false);
    crowd.steps[16].priority = ANYDMA_PRIORITY_HIGH;
    pair->on_return = crowd_post;
    ofi_post(crowd.range.target, &first, false);
    pair_await(pair, 1 + LENGTH_OF(crowd.steps));
    assert_done(crowd.steps[16]);
    assert_in_range(crowd.ahead, 0, 8);
    range_close(&crowd.range);
}

static bool process_is_idle(void)
{
    struct timespec before, after;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &before);
    nap_ms(50);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &after);
    return after.tv_sec == before.tv_sec && after.tv_nsec - before.tv_nsec < 2000000;
}

static void idle_parties_use_no_cpu(void **state)
{
    struct pair *pair = *state;
    anydma_region_t *region = rig_region(&pair->rig, "host", 2 * MB, 1);
    struct exposed range;

    range_open(pair, &range, region, 0, MB, true);
    pair_read(pair, &range, region, MB, 0, MB);
    pair_write(pair, &range, region, MB, 0, MB);
    for (int tries = 0; !process_is_idle(); tries++)
        assert_in_range(tries, 0, 20);
    ofi_party_cut(pair->exporter, &(struct fault){-ESTALE, 0, "it has gone"});
    for (int tries = 0; !process_is_idle(); tries++)
        assert_in_range(tries, 0, 20);
    range_close(&range);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        pair_test(bytes_move_at_any_offset_and_size),
        pair_test(spans_land_where_they_should),
        pair_test(new_local_pages_are_used),
        pair_test(movable_memory_is_followed_or_refused),
        pair_test(what_a_nic_cannot_reach_is_refused),
        pair_test(keys_bound_rights_range_and_lifetime),
        pair_test(no_byte_is_late),
        pair_test(a_cut_exporter_is_left_alone),
        pair_test(a_party_can_be_closed_as_its_last_step_ends),
        pair_test(parties_come_and_go_without_a_trace),
        pair_test(an_urgent_step_passes_those_that_wait),
        pair_test(idle_parties_use_no_cpu),
    };

    pair_choose();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
