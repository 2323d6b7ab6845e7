/* The contract suite: what its checks share. */
#ifndef CLI_SELFTEST_SUITE_H
#define CLI_SELFTEST_SUITE_H

#include "route.h"
#include "size.h"

#define AREA_BYTES (3 * MIB)
#define GUARD_BYTES (8 * KIB)
#define OP_TIMEOUT_MS 60000

enum outcome {
    OUTCOME_PASSED,
    OUTCOME_FAILED,
    OUTCOME_SKIPPED,
    OUTCOME_COUNT,
};

struct verdict {
    enum outcome outcome;
    const char *hops[ANYDMA_MAX_HOPS + 1];
    bool direct;
    char detail[2 * ANYDMA_MESSAGE_SIZE];
};

struct suite {
    anydma_t *dma;
    const char *scratch; /* a folder; NULL if none takes files */
    uint8_t *data;       /* AREA_BYTES that every source holds */
    uint8_t *guard;      /* their complement, so that a byte too many or too few always shows */
    json_t *checks;
    bool quiet;
    unsigned counts[OUTCOME_COUNT];
};

/* A kind of memory on a device, or a scratch file. */
struct subject {
    char name[2 * ANYDMA_NAME_SIZE];
    const char *device; /* NULL for a file */
    uint64_t trait;     /* asked for when allocating, or 0 */
};

/* AREA_BYTES of a region, from `base`. */
struct area {
    anydma_region_t *region;
    uint64_t base;
    int fd;        /* a file's, or -1 */
    uint8_t *host; /* the host device's memory, or NULL */
};

#define AREA_CLOSED ((struct area){.fd = -1})

/* A copy between two areas. The offsets count from the end of the first GUARD_BYTES. */
struct span {
    uint64_t dst_offset, src_offset, length;
};

/* Functions that take a verdict return whether the check can go on. The first verdict stands. */
PRINTF_LIKE(3)
void verdict_note(struct verdict *verdict, enum outcome outcome, const char *format, ...);
#define verdict_fail(verdict, ...) (verdict_note(verdict, OUTCOME_FAILED, __VA_ARGS__), false)
#define verdict_skip(verdict, ...) (verdict_note(verdict, OUTCOME_SKIPPED, __VA_ARGS__), false)

/* Fails unless the call that did `what` has just returned `expected`. */
bool verdict_expect(struct verdict *verdict, int status, int expected, const char *what);

/* Waits for an op, which must end with `expected`, and notes its route. */
bool verdict_await(struct verdict *verdict, anydma_op_t *op, int expected, const char *what);

void suite_record(struct suite *suite, const char *subject, const char *check,
                  const struct verdict *verdict);

/* Opens a region of `count` areas, of which `area` is the first. Close it on failure too. */
bool area_open(const struct suite *suite, const struct subject *subject, unsigned count,
               struct area *area, struct verdict *verdict);
void area_close(struct area *area);

/* Makes the area a source, which holds suite->data. */
bool area_fill(const struct suite *suite, const struct area *area, struct verdict *verdict);

/* Whether `length` bytes from `offset` equal `expected`. */
bool area_holds(const struct suite *suite, const struct area *area, uint64_t offset,
                const uint8_t *expected, uint64_t length, struct verdict *verdict);

anydma_segment_t span_segment(const struct area *dst, const struct area *src, struct span span);

/* Before a copy: puts guard bytes where the span will land, and around it. */
bool span_arm(const struct suite *suite, const struct area *dst, struct span span,
              struct verdict *verdict);

/* After it: the span has the source's bytes if it `arrived`, and all else is still guard. */
bool span_check(const struct suite *suite, const struct area *dst, struct span span, bool arrived,
                struct verdict *verdict);

/* anydma_copy() of a span. A background copy gets a deadline. */
int span_copy(const struct area *dst, const struct area *src, struct span span,
              anydma_copy_opts_t *opts, anydma_op_t **op);

/* Arms, copies in the background, and checks. */
bool span_try(const struct suite *suite, const struct area *dst, const struct area *src,
              struct span span, struct verdict *verdict);

/* Awkward copies on every route from one subject to another; with `to` NULL, inside one region. */
void routes_check(struct suite *suite, const struct subject *from, const struct subject *to);

/* What one kind of memory owes beyond plain copies: wrapping, lists, dependencies and so on. */
void behaviour_check(struct suite *suite, const struct subject *subject,
                     const struct subject *host);

#endif
