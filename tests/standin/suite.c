/* The fixtures of the tests that run on the CUDA and HIP stand-ins. */
#include "standin/application.h"

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

static const void *thread_context;
static long objects_before;

int gpu_setup(void **state)
{
    gpusim_configure(gpusim_defaults());
    objects_before = gpusim_count().objects;
    app_begin();
    thread_context = gpusim_thread_context();
    return context_setup(state);
}

int gpu_teardown(void **state)
{
    gpusim_fail(NULL, 0, 0);
    anydma_close(*state);
    assert_true(gpusim_thread_is(thread_context));
    gpusim_configure(gpusim_defaults());
    app_end();
    assert_int_equal(gpusim_count().objects, objects_before);
    return 0;
}

int alloc_with(anydma_t *dma, const char *device, uint64_t size, uint64_t traits,
               anydma_region_t **out)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .traits = traits};

    return anydma_region_alloc(dma, device, size, &opts, out);
}

anydma_region_t *region_with(anydma_t *dma, const char *device, uint64_t size, uint64_t traits)
{
    anydma_region_t *region = NULL;

    assert_ok(alloc_with(dma, device, size, traits, &region));
    return region;
}

anydma_region_t *stable_around(anydma_t *dma, void *pointer, uint64_t size)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .flags = ANYDMA_REGION_STABLE};
    anydma_region_t *region = NULL;

    assert_ok(anydma_region_wrap(dma, pointer, size, &opts, &region));
    return region;
}

uint64_t traits_of(anydma_region_t *region)
{
    return info_of(region).traits & ~ANYDMA_TRAIT_STABLE;
}

unsigned char *pages_with(void *address, uint64_t size, uint64_t seed)
{
    void *pages = mmap(address, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

    assert_true(pages != MAP_FAILED);
    pattern_fill(pages, size, seed, 0);
    return pages;
}

void assert_carries(anydma_t *dma, anydma_region_t *dst, anydma_region_t *src, uint64_t length,
                    const char *route)
{
    static uint64_t seed = 1000;

    region_fill(dma, src, 0, length, ++seed);
    assert_route(copy_with(dst, 0, src, 0, length, 0, route), route);
    assert_region(dma, dst, 0, length, seed, 0);
}

void device_fill(void *device, uint64_t length, uint64_t seed)
{
    unsigned char *host = pages_with(NULL, length, seed);

    app_copy(device, host, length, NULL);
    app_stream_wait(NULL);
    munmap(host, length);
}

void assert_device(const void *device, uint64_t length, uint64_t seed)
{
    unsigned char *host = pages_with(NULL, length, seed + 1);

    app_copy(host, device, length, NULL);
    app_stream_wait(NULL);
    assert_pattern(host, length, seed, 0);
    munmap(host, length);
}

struct latch latch_make(anydma_t *dma)
{
    struct latch latch = {eventfd(0, EFD_CLOEXEC), NULL};
    anydma_event_t event = {.struct_size = sizeof event, .value = latch.fd};
    anydma_region_t *emulated = region_on(dma, "emu", 1);

    assert_ok(anydma_op_from_event(emulated, &event, &latch.op));
    anydma_region_release(emulated);
    return latch;
}

void latch_open(struct latch *latch)
{
    assert_int_equal(eventfd_write(latch->fd, 1), 0);
    assert_ok(anydma_op_wait(latch->op, -1));
    anydma_op_release(latch->op);
    close(latch->fd);
}
