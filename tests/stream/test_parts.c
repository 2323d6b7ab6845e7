/* The histogram, the letters, and a peer whose letters cannot be true. */
#include "remote/service_call.h"
#include "serve/service.h"
#include "stream/courier.h"
#include "stream/scene.h"

#include <stdlib.h>
#include <string.h>

static int order_of(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

    return (a > b) - (a < b);
}

static void percentiles_are_within_two_percent(void **state)
{
    static struct latency latency;
    uint64_t samples[1000], seed = 1;

    (void)state;
    assert_int_equal(latency_percentile(&latency, 99), 0);
    for (unsigned shift = 0; shift < 64; shift++) {
        latency = (struct latency){0};
        for (size_t i = 0; i < LENGTH_OF(samples); i++)
            latency_add(&latency, samples[i] = random_next(&seed) >> shift >> i % 5);
        qsort(samples, LENGTH_OF(samples), sizeof *samples, order_of);
        for (unsigned percent = 1; percent <= 100; percent++) {
            uint64_t exact = samples[10 * percent - 1];
            uint64_t found = latency_percentile(&latency, percent);

            assert_true(max_u64(found, exact) - min_u64(found, exact) <= exact / 50);
        }
    }
}

static void letter_comes_back_as_written_and_not_when_cut(void **state)
{
    static struct letter letter = {LETTER_CLOSED, LETTER_MAX_RECORDS, 1ULL << 40, 7,
                                   .text = "a\033b"},
                         back;
    unsigned char bytes[WIRE_MAX_CALL];
    uint64_t seed = 1;

    (void)state;
    for (int i = 0; i < LETTER_MAX_RECORDS; i++)
        letter.records[i] = (struct record){RECORD_FRAME + i % 3, 2,    257 * i, -i,
                                            random_next(&seed),   seed, ~seed,   seed / 3};

    size_t size = letter_write(&letter, bytes);

    assert_true(letter_read(bytes, size, &back));
    letter.text[1] = '?';
    assert_memory_equal(&back, &letter, sizeof letter);
    for (size_t cut = 0; cut < size; cut++)
        assert_false(letter_read(bytes, cut, &back));
    assert_false(greeting_read(bytes, size, &(struct greeting){0}));
}

struct hand_call {
    struct call call;
    atomic_bool answered;
};

static void hand_call_answered(struct call *call)
{
    CONTAINER_OF(call, struct hand_call, call)->answered = true;
}

static int call_by_hand(anydma_region_t *export, const unsigned char *bytes, size_t size)
{
    struct hand_call made = {.call.answered = hand_call_answered};

    service_call(export, &made.call, bytes, size);
    assert_eventually(made.answered);
    return made.call.fault.code;
}

static void assert_unbelieved(struct pair *pair, bool to_producer, const struct letter *letter)
{
    const anydma_frames_t frames = {.device = "host"};
    const anydma_stream_opts_t opts = {.frame_size = KB,
                                       .producer = to_producer ? &frames : NULL,
                                       .consumer = to_producer ? NULL : &frames};
    const struct greeting join = {.joins = true, .produces = !to_producer};
    unsigned char greeting[WIRE_MAX_CALL], bytes[WIRE_MAX_CALL];
    size_t size = letter_write(letter, bytes);
    anydma_region_t *export;
    anydma_stream_t *end;
    int status;

    assert_ok(anydma_stream_offer(pair->server, "frames", &opts, &end));
    assert_ok(anydma_peer_open(pair->peer, "frames", &export, NULL, NULL));
    assert_int_equal(call_by_hand(export, bytes, size), -EPROTO);
    assert_int_equal(call_by_hand(export, greeting, greeting_write(&join, greeting)), 0);
    assert_int_equal(call_by_hand(export, bytes, size), -EPIPE);
    /* Of two records, the first is true. */
    for (int frames_left = letter->count - 1; !(status = frame_try(end, 0));)
        assert_true(frames_left-- > 0);
    assert_status(status, -EPIPE);
    assert_contains(anydma_last_error(), "broke the protocol");
    anydma_region_release(export);
    end_close(&end);
}

static void false_letter_ends_the_stream(void **state)
{
    static const struct letter to_consumer[] = {
        {.count = 1, .records = {{RECORD_FRAME, .index = 4}}},
        {.count = 1, .records = {{RECORD_FRAME, .length = KB + 1}}},
        {.count = 1, .records = {{RECORD_FRAME, .sequence = UINT64_MAX}}},
        {.count = 1, .records = {{RECORD_FRAME, .status = 1}}},
        {.count = 1, .records = {{.kind = RECORD_FREE}}},
        {.count = 1, .records = {{.kind = 9}}},
        {.count = 2, .records = {{.kind = RECORD_FRAME}, {RECORD_FRAME, .sequence = 1}}},
        {.count = 2, .records = {{.kind = RECORD_FRAME}, {RECORD_FRAME, .index = 1}}},
    };
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});
    for (size_t i = 0; i < LENGTH_OF(to_consumer); i++)
        assert_unbelieved(&pair, false, &to_consumer[i]);
    for (unsigned kind = RECORD_FRAME; kind <= RECORD_FREE; kind++)
        assert_unbelieved(&pair, true,
                          &(struct letter){.count = 1, .records = {{.kind = (uint8_t)kind}}});
    pair_close(&pair);
}

struct closing {
    anydma_stream_t *end;
    atomic_uint_least64_t ended_at;
};

static void *closing_run(void *arg)
{
    struct closing *closing = arg;

    end_close(&closing->end);
    closing->ended_at = monotonic_ns();
    return NULL;
}

/* Its last answers may only be queued, and would be lost if the process exited. */
static void offerer_stays_until_its_goodbye_is_echoed(void **state)
{
    const anydma_stream_opts_t opts = {.frame_size = KB,
                                       .consumer = &(anydma_frames_t){.device = "host"}};
    const struct greeting join = {.joins = true, .produces = true};
    static struct letter letter;
    unsigned char bytes[WIRE_MAX_CALL];
    struct closing closing = {0};
    anydma_region_t *export;
    struct pair pair;
    pthread_t thread;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});
    assert_ok(anydma_stream_offer(pair.server, "frames", &opts, &closing.end));
    assert_ok(anydma_peer_open(pair.peer, "frames", &export, NULL, NULL));
    assert_int_equal(call_by_hand(export, bytes, greeting_write(&join, bytes)), 0);

    uint64_t start = monotonic_ns();

    assert_int_equal(pthread_create(&thread, NULL, closing_run, &closing), 0);
    while (!call_by_hand(export, bytes, letter_write(&letter, bytes)))
        ;
    nap_ms(20);

    uint64_t echoed_at = monotonic_ns();

    letter.flags = LETTER_CLOSED;
    call_by_hand(export, bytes, letter_write(&letter, bytes));
    pthread_join(thread, NULL);
    assert_true(closing.ended_at >= min_u64(echoed_at, start + GOODBYE_MS * NS_PER_MS));
    anydma_region_release(export);
    pair_close(&pair);
}

static bool has_said_goodbye(const end_t *end)
{
    stream_lock(end->stream);

    bool said = end->stream->courier->said & LETTER_CLOSED;

    stream_unlock(end->stream);
    return said;
}

static void opener_echoes_a_goodbye(void **state)
{
    struct scene scene;

    (void)state;
    scene_open(&scene, (struct scene_settings){.arrangement = CONSUMER_OFFERS});
    end_close(&scene.consumer);
    assert_status(frame_try(scene.producer, PATIENCE_MS), -EPIPE);

    /* Only a machine that stalls for GOODBYE_MS has the export revoked first. */
    if (strstr(anydma_last_error(), "consumer was closed"))
        assert_eventually(has_said_goodbye(scene.producer));
    scene_close(&scene);
}

struct liar {
    struct service service;
    struct greeting shape;
};

static void liar_called(struct service *service, struct request *call, uint64_t peer,
                        const void *data, size_t size)
{
    unsigned char bytes[WIRE_MAX_CALL];

    (void)peer;
    (void)data;
    (void)size;
    service_answer(call, bytes,
                   greeting_write(&CONTAINER_OF(service, struct liar, service)->shape, bytes),
                   NULL);
}

static void liar_left(struct service *service, uint64_t peer)
{
    (void)service;
    (void)peer;
}

static void liar_ended(struct service *service)
{
    (void)service;
}

static void opener_gets_the_shape_that_it_asked_for_or_none(void **state)
{
    static const struct greeting lies[] = {
        {.produces = true, .frame_count = 2, .region_count = 1, 2 * KB, 2 * KB},
        {.produces = true, .frame_count = 3, .region_count = 1, KB, KB},
        {.produces = false, .frame_count = 2, .region_count = 1, KB, KB},
        {.produces = true, .frame_count = 2, .region_count = 3, KB, KB},
        {.produces = true, .frame_count = 2, .region_count = 1, KB, UINT64_MAX},
    };
    const anydma_stream_opts_t opts = {
        .frame_size = KB, .frame_count = 2, .consumer = &(anydma_frames_t){.device = "host"}};
    struct liar liars[LENGTH_OF(lies)];
    anydma_stream_t *end;
    struct fault fault;
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});
    for (size_t i = 0; i < LENGTH_OF(lies); i++) {
        const char name[] = {(char)('a' + i), '\0'};

        liars[i] = (struct liar){{liar_called, liar_left, liar_ended}, lies[i]};
        assert_ok(service_export(pair.server, name, rig_region(&pair.exporter, "host", MB, 0), NULL,
                                 &liars[i].service, &fault));
        assert_status(anydma_stream_open(pair.peer, name, &opts, &end), -EPROTO);
    }
    pair_close(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(percentiles_are_within_two_percent),
        cmocka_unit_test(letter_comes_back_as_written_and_not_when_cut),
        cmocka_unit_test(false_letter_ends_the_stream),
        cmocka_unit_test(offerer_stays_until_its_goodbye_is_echoed),
        cmocka_unit_test(opener_echoes_a_goodbye),
        cmocka_unit_test(opener_gets_the_shape_that_it_asked_for_or_none),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
