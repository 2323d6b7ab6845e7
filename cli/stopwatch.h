/* Wall time, and the CPU time of all the process's threads. */
#ifndef CLI_STOPWATCH_H
#define CLI_STOPWATCH_H

#include "output.h"

#include <time.h>

struct stopwatch {
    double started, cpu_started;
    double seconds, cpu_seconds; /* up to the latest stopwatch_read() */
};

static inline double clock_seconds(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static inline void stopwatch_start(struct stopwatch *watch)
{
    watch->cpu_started = clock_seconds(CLOCK_PROCESS_CPUTIME_ID);
    watch->started = clock_seconds(CLOCK_MONOTONIC);
}

static inline void stopwatch_read(struct stopwatch *watch)
{
    watch->seconds = clock_seconds(CLOCK_MONOTONIC) - watch->started;
    watch->cpu_seconds = clock_seconds(CLOCK_PROCESS_CPUTIME_ID) - watch->cpu_started;
}

static inline void stopwatch_report(const struct stopwatch *watch, json_t *object)
{
    put_real(object, "seconds", watch->seconds);
    put_real(object, "cpu_seconds", watch->cpu_seconds);
}

#endif
