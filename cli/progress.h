/* A progress bar on stderr, if that is a terminal. A zeroed one shows nothing. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct progress {
    const char *activity;
    uint64_t done, total; /* a total of 0 is unknown */
    bool shown;
    double started, drawn;
    int width; /* of the line on the screen */
};

void progress_start(struct progress *progress, const char *activity, uint64_t total);
void progress_update(struct progress *progress, uint64_t done);

/* Wipes the bar off its line. */
void progress_end(struct progress *progress);

/* How long to sleep between updates: forever (-1) if nothing is shown. */
int progress_interval_ms(const struct progress *progress);

#endif
