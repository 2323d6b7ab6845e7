/* What the cmocka tests share. Everything here uses the public API and fails the test on error. */
#ifndef SUPPORT_SUPPORT_H
#define SUPPORT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <anydma.h>
#include <cmocka.h>
#include <errno.h>
#include <stdbool.h>

#define KB ((uint64_t)1 << 10)
#define MB ((uint64_t)1 << 20)
#define GB ((uint64_t)1 << 30)
#define LENGTH_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The call returns `expected`; if not, anydma_last_error() is shown. */
#define assert_status(call, expected) check_status(call, expected, #call, __FILE__, __LINE__)
#define assert_ok(call) assert_status(call, 0)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
/* The result's hops, joined by commas. */
#define assert_route(result, hops) assert_string_equal(route_text((result).route), hops)

void check_status(int actual, int expected, const char *call, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
const char *route_text(const char *const *hops);

/* Skips the test with a reason. In CI, skip_missing() fails it: the thing could be installed. */
void skip_because(const char *reason);
void skip_missing(const char *reason);

/* cmocka fixtures: *state is a context with the default configuration. */
int context_setup(void **state);
int context_teardown(void **state);
#define context_test(test) cmocka_unit_test_setup_teardown(test, context_setup, context_teardown)

/* A seeded generator, and a seeded stream of bytes that can be entered at any `position`. */
uint64_t random_next(uint64_t *state);
void pattern_fill(void *bytes, uint64_t length, uint64_t seed, uint64_t position);
void assert_pattern(const void *bytes, uint64_t length, uint64_t seed, uint64_t position);

anydma_region_t *region_on(anydma_t *dma, const char *device, uint64_t size);
anydma_region_t *region_around(anydma_t *dma, void *pointer, uint64_t size);
anydma_region_t *region_of_fd(anydma_t *dma, int fd);
anydma_region_info_t info_of(anydma_region_t *region);

/* Put the pattern, from its position 0, into a range of any region; and check that it is there. */
void region_fill(anydma_t *dma, anydma_region_t *region, uint64_t offset, uint64_t length,
                 uint64_t seed);
void assert_region(anydma_t *dma, anydma_region_t *region, uint64_t offset, uint64_t length,
                   uint64_t seed, uint64_t position);

/* A background copy, waited for. `flags` are ANYDMA_COPY_*; `route` may be NULL. */
anydma_result_t copy_with(anydma_region_t *dst, uint64_t dst_offset, anydma_region_t *src,
                          uint64_t src_offset, uint64_t length, uint32_t flags, const char *route);

/* An unlinked file on a real filesystem, holding the pattern, and not in the page cache. */
int scratch_file(uint64_t size, uint64_t seed);
void file_evict(int fd);
void assert_file(int fd, uint64_t offset, uint64_t length, uint64_t seed, uint64_t position);

#endif
