#include "xrt/fixture.h"

#define MAX_KEPT 64

static struct pile {
    void *items[MAX_KEPT];
    size_t count;
} regions, buffers, devices;

static void *pile_add(struct pile *pile, void *item)
{
    assert_non_null(item);
    assert_true(pile->count < MAX_KEPT);
    return pile->items[pile->count++] = item;
}

int cards_setup(void **state)
{
    standin_xrt_reset();
    return context_setup(state);
}

int cards_teardown(void **state)
{
    while (regions.count)
        anydma_region_release(regions.items[--regions.count]);
    anydma_close(*state);
    while (buffers.count)
        xrtBOFree(buffers.items[--buffers.count]);
    while (devices.count)
        xrtDeviceClose(devices.items[--devices.count]);
    assert_int_equal(standin_xrt_handles(), 0);
    return 0;
}

anydma_region_t *kept(anydma_region_t *region)
{
    return pile_add(&regions, region);
}

anydma_region_t *buffer_on(anydma_t *dma, const char *device, uint64_t size, uint64_t traits)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .traits = traits};
    anydma_region_t *region = NULL;

    assert_ok(anydma_region_alloc(dma, device, size, &opts, &region));
    return kept(region);
}

xrtDeviceHandle own_device(unsigned index)
{
    return pile_add(&devices, xrtDeviceOpen(index));
}

xrtBufferHandle own_buffer(xrtBufferHandle buffer)
{
    return pile_add(&buffers, buffer);
}

int wrap_try(anydma_t *dma, xrtDeviceHandle device, xrtBufferHandle buffer, uint64_t offset,
             uint64_t size, anydma_region_t **region)
{
    anydma_native_t native = {
        .struct_size = sizeof native, .context = device, .buffer = buffer, .offset = offset};
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = "xrt", .native = &native};

    return anydma_region_wrap_native(dma, size, &opts, region);
}

anydma_region_t *wrapped(anydma_t *dma, xrtDeviceHandle device, xrtBufferHandle buffer,
                         uint64_t offset, uint64_t size)
{
    anydma_region_t *region = NULL;

    assert_ok(wrap_try(dma, device, buffer, offset, size, &region));
    return kept(region);
}

anydma_native_t native_of(anydma_region_t *region)
{
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);

    assert_ok(anydma_region_native(region, &native));
    return native;
}

unsigned char *card_bytes(anydma_region_t *region)
{
    anydma_native_t native = native_of(region);

    return standin_xrt_card_bytes(native.buffer) + native.offset;
}
