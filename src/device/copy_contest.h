/*
 * Chooses between memcpy and non-temporal stores by timing both on the copies that are being made
 * anyway. Which wins depends on the CPU and on whether the destination is in its cache, so the
 * trial is held again from time to time.
 */
#ifndef DEVICE_COPY_CONTEST_H
#define DEVICE_COPY_CONTEST_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define CONTEST_SAMPLES 7   /* of each method in a trial */
#define CONTEST_PERIOD 1024 /* copies from one trial to the next */

/* Starts zeroed. Threads may race on it: the worst outcome is a slower copy. */
struct contest {
    atomic_uint turn;
    atomic_bool streaming_won;
    atomic_uint_least64_t samples[2][CONTEST_SAMPLES]; /* ns for each MiB; [1] is streaming */
};

struct turn {
    bool streaming, timed;
    unsigned sample;
};

struct turn contest_next(struct contest *contest);

/* For a turn that is `timed`. */
void contest_record(struct contest *contest, struct turn turn, uint64_t bytes, uint64_t ns);

#endif
