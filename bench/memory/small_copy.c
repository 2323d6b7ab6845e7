/* A blocking 64-byte host copy, beside a mutex and memcpy; and with two threads on one region. */
#include "harness.h"

#include <pthread.h>
#include <string.h>

#define COPIES 20000000
#define LENGTH 64
#define PAGE 4096

static anydma_region_t *region;
static unsigned char *bytes;

/* Each thread has a page, and copies its first bytes to its middle. */
struct copier {
    _Alignas(128) pthread_mutex_t lock;
    uint64_t base;
};

static void *mutex_and_memcpy(void *arg)
{
    /* Volatile, so that this is the same call into libc that anydma makes. */
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    struct copier *copier = arg;

    for (int i = 0; i < COPIES; i++) {
        pthread_mutex_lock(&copier->lock);
        copy(bytes + copier->base + PAGE / 2, bytes + copier->base, LENGTH);
        pthread_mutex_unlock(&copier->lock);
    }
    return NULL;
}

static void *through_anydma(void *arg)
{
    const struct copier *copier = arg;
    int code = 0;

    for (int i = 0; i < COPIES; i++)
        code |=
            anydma_copy(region, copier->base + PAGE / 2, region, copier->base, LENGTH, NULL, NULL);
    must(code);
    return NULL;
}

struct team {
    void *(*work)(void *);
    unsigned size;
};

static void team_run(void *arg)
{
    const struct team *team = arg;
    struct copier copiers[2];
    pthread_t threads[2];

    for (unsigned i = 0; i < team->size; i++) {
        copiers[i] = (struct copier){PTHREAD_MUTEX_INITIALIZER, (uint64_t)i * PAGE};
        must(pthread_create(&threads[i], NULL, team->work, &copiers[i]));
    }
    for (unsigned i = 0; i < team->size; i++)
        pthread_join(threads[i], NULL);
}

static void team_prepare(void *arg)
{
    (void)arg;
    stamp_fill(bytes, 2 * PAGE, 0);
}

static void team_check(void *arg)
{
    for (uint64_t i = 0; i < ((const struct team *)arg)->size; i++)
        stamp_check(bytes + i * PAGE + PAGE / 2, LENGTH, i * PAGE);
}

int main(void)
{
    struct team teams[] = {
        {mutex_and_memcpy, 1}, {through_anydma, 1}, {mutex_and_memcpy, 2}, {through_anydma, 2}};
    static const char *const names[] = {"mutex and memcpy", "anydma",
                                        "mutex and memcpy, each of two threads",
                                        "anydma, each of two threads"};
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    struct contender rows[LENGTH_OF(teams)];
    anydma_t *dma;

    must(anydma_open(NULL, &dma));
    region = host_open(dma, 2 * PAGE, &bytes);
    must(anydma_copy(region, PAGE, region, 0, LENGTH, &(anydma_copy_opts_t){.result = &result},
                     NULL));
    must_have_taken(&result, "cpu-copy");
    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        rows[i] =
            (struct contender){names[i], &teams[i], team_prepare, team_run, .after = team_check};
    report_title("A blocking 64-byte host copy");
    race(rows, LENGTH_OF(rows), repeats_or(15));
    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        report_rate(&rows[i], COPIES, "copies");
    report_at_most("time, x mutex and memcpy", rows[1].median / rows[0].median, 8);
    report_at_least("copies each second, two threads x one", 2 * rows[1].median / rows[3].median,
                    1);
    report_at_most("time for each copy, two threads x one", rows[3].median / rows[1].median, 0);
    report_at_most("  the same for threads that share nothing", rows[2].median / rows[0].median, 0);
    anydma_region_release(region);
    anydma_close(dma);
    return 0;
}
