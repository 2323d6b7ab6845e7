/* The peak memory and wall time of `anydma cp --via`, for files of 1 and 10 GiB. */
#include "harness.h"

#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

struct run {
    char *program, *device, *option;
    uint64_t size;
    char source[4096], sink[4104];
    double peak_mib;
};

static void run_prepare(void *arg)
{
    unlink(((const struct run *)arg)->sink);
}

static void run_cp(void *arg)
{
    struct run *run = arg;
    char *arguments[] = {run->program, "cp",        run->source, run->sink,
                         "--via",      run->device, run->option, NULL};
    struct rusage usage;
    double start = seconds_now();
    pid_t child;
    int status;

    must(posix_spawn(&child, run->program, NULL, NULL, arguments, environ));
    must(wait4(child, &status, 0, &usage) != child || status);
    race_override(seconds_now() - start,
                  (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
                      (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1e-6);
    if ((double)usage.ru_maxrss / 1024 > run->peak_mib)
        run->peak_mib = (double)usage.ru_maxrss / 1024;
}

static void run_check(void *arg)
{
    const struct run *run = arg;

    stamp_file_check(run->sink, run->size, 0);
    unlink(run->sink);
}

/* Takes the path of the anydma command. */
int main(int count, char **arguments)
{
    static const uint64_t sizes[] = {0, GB, 10 * GB};
    static char *const options[] = {"--direct-only", "--staged"};
    static struct run runs[LENGTH_OF(sizes)][LENGTH_OF(options)];
    char name[96];

    if (count != 2)
        bench_fail("give the path of the anydma command");
    report_title("anydma cp --via opencl:0, as a whole process");
    for (size_t i = 0; i < LENGTH_OF(sizes); i++) {
        struct run *pair = runs[i];
        struct contender rows[LENGTH_OF(options)];

        close(stamp_file("footprint", sizes[i], pair->source));
        for (size_t j = 0; j < LENGTH_OF(options); j++) {
            /* An empty file touches no window and no staging, so that run shows the runtime's own.
             */
            pair[j].program = arguments[1];
            pair[j].device = "opencl:0";
            pair[j].option = i ? options[j] : NULL;
            pair[j].size = sizes[i];
            memmove(pair[j].source, pair->source, sizeof pair->source);
            snprintf(pair[j].sink, sizeof pair[j].sink, "%s.copy", pair->source);
            rows[j] = (struct contender){name, &pair[j], run_prepare, run_cp, .after = run_check};
        }
        race(rows, LENGTH_OF(rows), sizes[i] > GB ? 1 : 3);
        unlink(pair->source);
        for (size_t j = 0; i && j < LENGTH_OF(options); j++) {
            snprintf(name, sizeof name, "%d GiB, %s", (int)(sizes[i] / GB), options[j]);
            report_rate(&rows[j], (double)sizes[i], NULL);
            report_at_most("peak MiB beyond the runtime's own",
                           pair[j].peak_mib - runs[0][0].peak_mib, 96);
        }
    }
    return 0;
}
