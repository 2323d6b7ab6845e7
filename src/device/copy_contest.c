#include "device/copy_contest.h"

#include "base/arith.h"

static uint64_t samples_median(atomic_uint_least64_t *samples)
{
    uint64_t sorted[CONTEST_SAMPLES];

    for (unsigned count = 0; count < CONTEST_SAMPLES; count++) {
        uint64_t value = samples[count];
        unsigned at = count;

        for (; at && sorted[at - 1] > value; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = value;
    }
    return sorted[CONTEST_SAMPLES / 2];
}

struct turn contest_next(struct contest *contest)
{
    unsigned turn = atomic_fetch_add(&contest->turn, 1) % CONTEST_PERIOD;

    if (turn < 2 * CONTEST_SAMPLES)
        return (struct turn){turn % 2, true, turn / 2};
    return (struct turn){contest->streaming_won, false, 0};
}

void contest_record(struct contest *contest, struct turn turn, uint64_t bytes, uint64_t ns)
{
    contest->samples[turn.streaming][turn.sample] = ns * MIB / bytes;
    if (turn.streaming && turn.sample == CONTEST_SAMPLES - 1)
        contest->streaming_won =
            samples_median(contest->samples[1]) < samples_median(contest->samples[0]);
}
