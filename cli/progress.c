#include "progress.h"

#include "size.h"
#include "stopwatch.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define INTERVAL_MS 100
#define BAR_CELLS 24

/* A line that reached the last column would wrap, and could not be drawn over. */
static int terminal_width(void)
{
    struct winsize size;

    return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) || !size.ws_col ? 80 : size.ws_col) - 1;
}

static void progress_draw(struct progress *progress, double now)
{
    struct label done = size_label(progress->done);
    struct label rate = rate_label(progress->done, now - progress->started);
    int room = terminal_width();
    char line[160], bar[BAR_CELLS + 1] = "";

    if (progress->total) {
        double share = MIN((double)progress->done / (double)progress->total, 1);

        memset(bar, '#', (size_t)(share * BAR_CELLS));
        snprintf(line, sizeof(line), "%s %3d%% [%-*s] %s of %s, %s", progress->activity,
                 (int)(share * 100), BAR_CELLS, bar, done.text, size_label(progress->total).text,
                 rate.text);
    } else {
        snprintf(line, sizeof(line), "%s %s, %s", progress->activity, done.text, rate.text);
    }
    progress->width = MIN(MAX(progress->width, (int)strlen(line)), room);
    progress->drawn = now;
    fprintf(stderr, "\r%-*.*s", progress->width, progress->width, line);
}

void progress_start(struct progress *progress, const char *activity, uint64_t total)
{
    *progress = (struct progress){.activity = activity, .total = total};
    progress->shown = isatty(STDERR_FILENO);
    progress->started = clock_seconds(CLOCK_MONOTONIC);
    if (progress->shown)
        progress_draw(progress, progress->started);
}

void progress_update(struct progress *progress, uint64_t done)
{
    double now;

    progress->done = done;
    if (!progress->shown)
        return;
    now = clock_seconds(CLOCK_MONOTONIC);
    if ((now - progress->drawn) * 1e3 >= INTERVAL_MS || done == progress->total)
        progress_draw(progress, now);
}

void progress_end(struct progress *progress)
{
    if (progress->shown)
        fprintf(stderr, "\r%*s\r", progress->width, "");
    progress->shown = false;
}

int progress_interval_ms(const struct progress *progress)
{
    return progress->shown ? INTERVAL_MS : -1;
}
