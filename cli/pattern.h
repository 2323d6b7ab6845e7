/* Seeded numbers and bytes, the same on every run. */
#ifndef CLI_PATTERN_H
#define CLI_PATTERN_H

#include <stddef.h>
#include <stdint.h>

/* A 64-bit linear congruential generator, of which only the high half is good. */
static inline uint32_t pattern_next(uint64_t *state)
{
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(*state >> 32);
}

static inline void pattern_write(uint32_t *words, size_t bytes)
{
    uint64_t state = 1;

    for (size_t i = 0; i < bytes / sizeof(*words); i++)
        words[i] = pattern_next(&state);
}

#endif
