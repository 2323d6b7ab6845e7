/* Seeded random lists, cancels and deadlines from several threads, against plain byte arrays. */
#include "support/rig.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 4
#define PLACES 8
#define SHARE (512 * KB) /* of each place, for each thread */
#define MAX_SEGMENTS 4
#define ROUNDS 400

struct worker {
    anydma_t *dma;
    anydma_region_t **places, *scratch;
    uint64_t seed, base;
    unsigned char *models[PLACES];
    unsigned stopped;
    const char *failure;
};

static uint64_t pick(struct worker *worker, uint64_t bound)
{
    return random_next(&worker->seed) % bound;
}

static uint64_t pick_aligned(struct worker *worker, uint64_t bound)
{
    static const uint64_t masks[] = {0, 0, 511, 4095};

    return pick(worker, bound) & ~masks[pick(worker, LENGTH_OF(masks))];
}

static int run_list(struct worker *worker, const anydma_segment_t *list, size_t count, int *status)
{
    anydma_copy_opts_t opts = {.flags = pick(worker, 4) ? 0 : ANYDMA_COPY_STAGED,
                               .priority = (int)pick(worker, 3) - 1,
                               .timeout_ms = !pick(worker, 8),
                               .segment_status = status};
    anydma_op_t *op;

    if (pick(worker, 2))
        return anydma_copy_list(worker->dma, list, count, &opts, NULL);

    int code = anydma_copy_list(worker->dma, list, count, &opts, &op);

    if (code)
        return code;
    if (!pick(worker, 3))
        anydma_op_cancel(op);
    code = anydma_op_wait(op, -1);
    anydma_op_segments(op, 0, count, status);
    anydma_op_release(op);
    return code;
}

/* Sources are in one half of the places and destinations in the other, each in a stripe. */
static void play_round(struct worker *worker)
{
    const uint64_t stripe = SHARE / MAX_SEGMENTS;
    size_t count = 1 + pick(worker, MAX_SEGMENTS), from[MAX_SEGMENTS], to[MAX_SEGMENTS];
    uint64_t turn = pick(worker, PLACES);
    anydma_segment_t list[MAX_SEGMENTS];
    int status[MAX_SEGMENTS];

    for (size_t i = 0; i < count; i++) {
        uint64_t length = pick_aligned(worker, stripe >> pick(worker, 8));

        from[i] = (turn + pick(worker, PLACES / 2)) % PLACES;
        to[i] = (turn + PLACES / 2 + pick(worker, PLACES / 2)) % PLACES;
        list[i] = (anydma_segment_t){
            worker->places[to[i]],
            worker->base + i * stripe + pick_aligned(worker, stripe - length),
            worker->places[from[i]], worker->base + pick_aligned(worker, SHARE - length), length};
    }

    int code = run_list(worker, list, count, status);

    if (code && code != -ECANCELED && code != -ETIMEDOUT)
        worker->failure = strdup(anydma_last_error());
    worker->stopped += code != 0;
    for (size_t i = 0; !worker->failure && i < count; i++) {
        /* What a stopped segment left is undefined, so it is done again. */
        if (status[i] && (!code || anydma_copy_list(worker->dma, &list[i], 1, NULL, NULL)))
            worker->failure = "a segment did not arrive";
        memcpy(worker->models[to[i]] + list[i].dst_offset - worker->base,
               worker->models[from[i]] + list[i].src_offset - worker->base, list[i].length);
    }
}

static void *work(void *arg)
{
    struct worker *worker = arg;

    for (int round = 0; round < ROUNDS && !worker->failure; round++)
        play_round(worker);
    return NULL;
}

static void check_model(struct rig *rig, struct worker *worker)
{
    if (worker->failure)
        fail_msg("%s", worker->failure);
    assert_in_range(worker->stopped, 1, ROUNDS / 2);
    for (size_t i = 0; i < PLACES; i++) {
        assert_ok(
            anydma_copy(worker->scratch, 0, rig->regions[i], worker->base, SHARE, NULL, NULL));
        assert_memory_equal(info_of(worker->scratch).pointer, worker->models[i], SHARE);
        free(worker->models[i]);
    }
}

static void play(uint64_t staging_bytes)
{
    static const char *const devices[] = {"host", "emu:0", "emu:1", "emu:2", "emu:3", "emu:4"};
    struct worker workers[THREADS];
    pthread_t threads[THREADS];
    struct rig rig;

    rig_open(&rig, "p2p;bar,dmabuf;pinnable,bracketed;needs-import,dmabuf;p2p-zeros",
             staging_bytes);
    for (size_t i = 0; i < PLACES; i++) {
        if (i % 4)
            rig_region(&rig, devices[i - 1 - i / 4], THREADS * SHARE, i + 1);
        else
            rig_file(&rig, THREADS * SHARE, i + 1);
    }

    anydma_region_t *scratch = rig_region(&rig, "host", SHARE, 0);

    for (uint64_t t = 0; t < THREADS; t++) {
        workers[t] =
            (struct worker){rig.dma, rig.regions, scratch, staging_bytes + t, .base = t * SHARE};
        for (size_t i = 0; i < PLACES; i++)
            pattern_fill(workers[t].models[i] = malloc(SHARE), SHARE, i + 1, t * SHARE);
        pthread_create(&threads[t], NULL, work, &workers[t]);
    }
    for (size_t t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
    for (size_t t = 0; t < THREADS; t++)
        check_model(&rig, &workers[t]);
    rig_close(&rig);
}

static void random_copies_agree_with_the_model(void **state)
{
    (void)state;
    play(64 * KB);
    play(32 * MB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_copies_agree_with_the_model)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
