/* What the tests on the io_uring stand-in share. */
#ifndef DISK_P2P_SCENE_H
#define DISK_P2P_SCENE_H

#include "disk_p2p/kernel.h"
#include "support/rig.h"

#define SIZE (3 * MB)
#define HOP "uring-dmabuf"
#define WRITE ANYDMA_COPY_P2P_WRITE
#define ONLY ANYDMA_COPY_DIRECT_ONLY

/* Heals the stand-in and zeroes its counts. */
void kernel_reset(void);

/* Skips the test if this machine has nothing to build the stand-in on. */
void scene_require(anydma_t *dma);

/* *state is a rig with emu:0 and emu:1, which export dma-bufs. Teardown fails if one is left. */
int scene_setup(void **state);
int scene_teardown(void **state);
#define scene_test(test) cmocka_unit_test_setup_teardown(test, scene_setup, scene_teardown)
struct rig *scene_of(void **state);

/* Every byte went by the hop. */
void assert_p2p(anydma_result_t result);
/* Every byte was staged, for this reason. */
void assert_staged(anydma_result_t result, const char *reason);

/* Reads a fresh file into a range of `memory`, writes that to another file, and checks both. */
void assert_round_trip(anydma_t *dma, anydma_region_t *memory, uint64_t offset, uint64_t length);

/* A blocking copy from offset 0 to offset 0, which must end with `status`. */
anydma_result_t copy_ending(anydma_region_t *dst, anydma_region_t *src, uint32_t flags, int status);

/* Why explain rejects the hop; NULL if it chooses it. The text lasts until the next call. */
const char *explain_refusal(anydma_region_t *dst, anydma_region_t *src, uint32_t flags);

#endif
