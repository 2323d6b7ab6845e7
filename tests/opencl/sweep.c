#include "opencl/sweep.h"

#include <fcntl.h>

#define SIZE (MB + 1)
/* Each trial starts the runtime anew, which takes ThreadSanitizer a second. */
#ifdef __SANITIZE_THREAD__
#define STRIDE 5
#else
#define STRIDE 1
#endif

anydma_t *context_with_dmabuf_peer(void)
{
    anydma_config_t config = {
        .struct_size = sizeof config, .staging_bytes = 4 * MB, .emu = "dmabuf"};
    anydma_t *dma;

    assert_ok(anydma_open(&config, &dma));
    return dma;
}

static int descriptors_open(void)
{
    int count = 0;

    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static bool relay_fails(const char *name, const char *native_name)
{
    anydma_t *dma = context_with_dmabuf_peer();
    anydma_region_t *host = region_on(dma, "host", SIZE), *peer = region_on(dma, "emu", SIZE);
    anydma_region_t *device = NULL;
    int status = anydma_region_alloc(dma, name, SIZE, NULL, &device);

    if (!status) {
        region_fill(dma, peer, 0, SIZE, 6);
        status = anydma_copy(device, 0, peer, 0, SIZE, NULL, NULL);
    }
    if (!status)
        status = anydma_copy(host, 0, device, 0, SIZE, NULL, NULL);
    if (status) {
        assert_status(status, -ENOMEM);
        assert_contains(anydma_last_error(), native_name);
    } else {
        assert_region(dma, host, 0, SIZE, 6, 0);
    }
    anydma_region_release(device);
    anydma_region_release(peer);
    anydma_region_release(host);
    anydma_close(dma);
    return status;
}

void assert_any_call_may_fail(const char *device, atomic_int *fail_call, const atomic_int *held,
                              const char *native_name)
{
    int descriptors = descriptors_open(), failures = 0, call = 0;

    do {
        *fail_call = call += STRIDE;
        failures += relay_fails(device, native_name);
        assert_int_equal(*held, 0);
        assert_int_equal(descriptors_open(), descriptors);
    } while (*fail_call <= 0);
    assert_true(failures >= 5 / STRIDE);
}
