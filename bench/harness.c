#include "harness.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static double override_seconds, override_cpu_seconds;

static double clock_seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

double seconds_now(void)
{
    return clock_seconds(CLOCK_MONOTONIC);
}

double cpu_seconds_now(void)
{
    return clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
}

void race_override(double seconds, double cpu_seconds)
{
    override_seconds = seconds;
    override_cpu_seconds = cpu_seconds;
}

static void contender_run(struct contender *contender, unsigned repeat)
{
    if (contender->before)
        contender->before(contender->arg);
    override_seconds = 0;

    double cpu = cpu_seconds_now(), start = seconds_now();

    contender->run(contender->arg);
    contender->seconds[repeat] = seconds_now() - start;
    contender->cpu_seconds[repeat] = cpu_seconds_now() - cpu;
    if (override_seconds > 0) {
        contender->seconds[repeat] = override_seconds;
        contender->cpu_seconds[repeat] = override_cpu_seconds;
    }
    if (contender->after)
        contender->after(contender->arg);
}

static int double_order(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void race(struct contender *contenders, size_t count, unsigned repeats)
{
    for (size_t i = 0; i < count; i++)
        contender_run(&contenders[i], 0);
    for (unsigned repeat = 0; repeat < repeats; repeat++) {
        for (size_t i = 0; i < count; i++)
            contender_run(&contenders[(i + repeat) % count], repeat);
    }
    for (struct contender *contender = contenders; contender < contenders + count; contender++) {
        qsort(contender->seconds, repeats, sizeof(double), double_order);
        qsort(contender->cpu_seconds, repeats, sizeof(double), double_order);
        contender->median = contender->seconds[repeats / 2];
        contender->low = contender->seconds[repeats / 4];
        contender->high = contender->seconds[repeats - 1 - repeats / 4];
        contender->cpu_median = contender->cpu_seconds[repeats / 2];
    }
}

unsigned repeats_or(unsigned usual)
{
    const char *text = getenv("BENCH_REPEATS");
    unsigned long repeats = text && *text ? strtoul(text, NULL, 10) : usual;

    if (repeats < 1 || repeats > MAX_REPEATS)
        bench_fail("BENCH_REPEATS must be from 1 to %d", MAX_REPEATS);
    return (unsigned)repeats;
}

const struct contender *fastest_of(const struct contender *contenders, size_t count)
{
    const struct contender *fastest = contenders;

    for (size_t i = 1; i < count; i++) {
        if (contenders[i].median < fastest->median)
            fastest = &contenders[i];
    }
    return fastest;
}

void report_title(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    putchar('\n');
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    fflush(stdout);
}

void report_rate(const struct contender *contender, double amount, const char *unit)
{
    double scaled = amount / (unit ? 1e6 : 1e9);

    printf("  %-50s %8.3f %s%s/s (%.3f to %.3f)  %.3f CPU s per %s\n", contender->name,
           scaled / contender->median, unit ? "M " : "GB", unit ? unit : "",
           scaled / contender->high, scaled / contender->low, contender->cpu_median / scaled,
           unit ? "million" : "GB");
    fflush(stdout);
}

static void report_target(const char *what, double value, const char *bound, double target,
                          bool met)
{
    printf("  => %-47s %8.3f", what, value);
    if (target > 0)
        printf("   target: %s %g, %s", bound, target, met ? "met" : "MISSED");
    putchar('\n');
    fflush(stdout);
}

void report_at_least(const char *what, double value, double target)
{
    report_target(what, value, "at least", target, value >= target);
}

void report_at_most(const char *what, double value, double target)
{
    report_target(what, value, "at most", target, value <= target);
}

void bench_fail(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    fputs("benchmark failed: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(1);
}

void must_succeed(int code, const char *call)
{
    if (code)
        bench_fail("%s gave %d: %s", call, code, anydma_last_error());
}

void must_have_taken(const anydma_result_t *result, const char *hops)
{
    char taken[256] = "";
    uint64_t counted = result->direct_bytes;

    for (size_t i = 0; result->route[i]; i++)
        snprintf(taken + strlen(taken), sizeof taken - strlen(taken), "%s%s", i ? "," : "",
                 result->route[i]);
    if (strchr(hops, ','))
        counted = result->staged_bytes;
    else if (!strcmp(hops, "page-cache"))
        counted = result->cached_bytes;
    if (strcmp(taken, hops) != 0 || (double)counted < 0.99 * (double)result->total_bytes)
        bench_fail("meant to time %s, but the route was %s, with %" PRIu64 " of %" PRIu64
                   " bytes (%s)",
                   hops, taken, counted, result->total_bytes, result->message);
}
