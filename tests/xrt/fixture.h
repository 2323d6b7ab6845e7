/* What the tests on the XRT stand-in share. */
#ifndef XRT_FIXTURE_H
#define XRT_FIXTURE_H

#include "support/support.h"
#include "xrt/standin/control.h"

#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>

#define ORDINARY 0
#define P2P ANYDMA_TRAIT_CPU_MAPPED
#define HOST_ONLY ANYDMA_TRAIT_HOST_MEMORY

/*
 * cmocka fixtures: *state is a context that has not looked at the cards yet, so a test may still
 * change them. Teardown lets go of all that the calls below gave, and fails if XRT holds more.
 */
int cards_setup(void **state);
int cards_teardown(void **state);
#define cards_test(test) cmocka_unit_test_setup_teardown(test, cards_setup, cards_teardown)

anydma_region_t *kept(anydma_region_t *region);
anydma_region_t *buffer_on(anydma_t *dma, const char *device, uint64_t size, uint64_t traits);

/* The test's own handles, as a caller would have them. */
xrtDeviceHandle own_device(unsigned index);
xrtBufferHandle own_buffer(xrtBufferHandle buffer);

int wrap_try(anydma_t *dma, xrtDeviceHandle device, xrtBufferHandle buffer, uint64_t offset,
             uint64_t size, anydma_region_t **region);
anydma_region_t *wrapped(anydma_t *dma, xrtDeviceHandle device, xrtBufferHandle buffer,
                         uint64_t offset, uint64_t size);

anydma_native_t native_of(anydma_region_t *region);

/* The region's bytes as a kernel on the card sees them. */
unsigned char *card_bytes(anydma_region_t *region);

#endif
