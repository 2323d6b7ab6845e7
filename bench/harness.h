/* What the benchmarks share: interleaved repeats, medians, checks, and the table they print. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include <anydma.h>
#include <stdbool.h>

#define KB ((uint64_t)1 << 10)
#define MB ((uint64_t)1 << 20)
#define GB ((uint64_t)1 << 30)
#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_REPEATS 101

/* One way of doing a job. Only `run` is timed. */
struct contender {
    const char *name;
    void *arg;
    void (*before)(void *arg); /* optional: evict, and spoil the destination */
    void (*run)(void *arg);
    void (*after)(void *arg); /* optional: check the bytes and the route */

    /* Results. */
    double seconds[MAX_REPEATS], cpu_seconds[MAX_REPEATS];
    double median, low, high; /* of the seconds; low and high are the quartiles */
    double cpu_median;        /* of all the process's threads */
};

/* Runs each contender once unrecorded, then `repeats` times in turn, in a rotating order. */
void race(struct contender *contenders, size_t count, unsigned repeats);

/* From a `run` that times itself, as a child process does: these figures replace the harness's. */
void race_override(double seconds, double cpu_seconds);

/* $BENCH_REPEATS, or `usual`. */
unsigned repeats_or(unsigned usual);

void report_title(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* A row in GB/s with CPU seconds per GB; or, with `unit`, in millions of that each second. */
void report_rate(const struct contender *contender, double amount, const char *unit);

/* A row that compares `value` with a target; a `target` of 0 just reports it. */
void report_at_least(const char *what, double value, double target);
void report_at_most(const char *what, double value, double target);

/* The one with the lowest median. */
const struct contender *fastest_of(const struct contender *contenders, size_t count);

double seconds_now(void);
double cpu_seconds_now(void);

/* These end the program when what they check is wrong. */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define must(call) must_succeed(call, #call)
void must_succeed(int code, const char *call);
/* The bulk went by `hops`, joined by commas, and so did nearly all of the bytes. */
void must_have_taken(const anydma_result_t *result, const char *hops);

/* Host memory on huge pages, filled with stamps. */
anydma_region_t *host_open(anydma_t *dma, uint64_t size, unsigned char **bytes);

/* The device's label, marked if it is a CPU device. */
const char *device_title(anydma_t *dma, const char *name);

/* A file of stamps in $BENCH_DIR, or else the current folder. The caller unlinks `path`. */
int stamp_file(const char *name, uint64_t size, char path[4096]);
/* Reads it around the page cache, and checks that it holds the stamps from `position`. */
void stamp_file_check(const char *path, uint64_t size, uint64_t position);
void file_evict(int fd);

/* Words that tell their own position, so that any misplaced or missing block shows. */
void stamp_fill(void *bytes, uint64_t length, uint64_t position);
void stamp_check(const void *bytes, uint64_t length, uint64_t position);
/* Breaks one word in each 512 bytes. */
void stamp_spoil(void *bytes, uint64_t length);

#endif
