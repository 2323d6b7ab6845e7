/* Cards, xclbins, banks and the kinds of buffer, ours and the caller's. */
#include "xrt/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xclbin.h>

#define KIND_TRAITS(region) (info_of(region).traits & ~ANYDMA_TRAIT_STABLE)
#define P2P_TRAITS                                                                                 \
    (ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_UNCACHED | ANYDMA_TRAIT_DMABUF | ANYDMA_TRAIT_P2P_IO)
#define HOST_ONLY_TRAITS (ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_HOST_MEMORY | ANYDMA_TRAIT_DMABUF)

static int alloc_try(anydma_t *dma, uint64_t size, anydma_region_opts_t opts,
                     anydma_region_t **region)
{
    opts.struct_size = sizeof opts;

    int status = anydma_region_alloc(dma, "xrt:0", size, &opts, region);

    if (!status)
        kept(*region);
    return status;
}

#define assert_alloc_fails(dma, size, status, text, ...)                                           \
    do {                                                                                           \
        anydma_region_t *region_;                                                                  \
        assert_status(alloc_try(dma, size, (anydma_region_opts_t){__VA_ARGS__}, &region_),         \
                      status);                                                                     \
        assert_contains(anydma_last_error(), text);                                                \
    } while (0)

/* The bank in which an allocation lands. */
static unsigned bank_given(anydma_t *dma, anydma_region_opts_t opts)
{
    anydma_region_t *region = NULL;

    assert_ok(alloc_try(dma, 100, opts, &region));
    return standin_xrt_bank(native_of(region).buffer);
}

/* The path of an xclbin that uses `bank_mask`, and of which `missing` bytes are lost. */
static const char *xclbin_write(unsigned char id, uint32_t bank_mask, uint64_t missing)
{
    static char path[64];
    static int fd = -1;
    struct axlf top = {.m_magic = "xclbin2", .m_uniqueId = bank_mask};

    if (fd < 0)
        fd = scratch_file(0, 0);
    top.m_header.m_length = sizeof top + missing;
    top.m_header.uuid[15] = id;
    assert_int_equal(pwrite(fd, &top, sizeof top, 0), sizeof top);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static void cards_are_described(void **state)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);

    assert_ok(anydma_device_find(*state, "xrt:0", &info));
    assert_string_equal(info.label, "XRT stand-in");
    assert_string_equal(info.pci_address, "0000:b3:00.1");
    assert_int_equal(info.kind, ANYDMA_DEVICE_FPGA);
    assert_int_equal(info.memory_bytes, 64 * GB);
    assert_ok(anydma_device_find(*state, "xrt:1", &info));
    assert_string_equal(info.pci_address, "0001:d8:01.1");
    assert_status(anydma_device_find(*state, "xrt:2", &info), -ENODEV);
    /* This process loaded XRT itself, so the log is its own affair. */
    assert_int_equal(standin_xrt_calls("xrtIniStringSet"), 0);
}

static void card_that_does_not_open_keeps_its_place(void **state)
{
    standin_xrt_card(0)->open_error = EACCES;
    assert_alloc_fails(*state, 1, -EACCES, "no permission to use the card", 0);
    assert_string_equal(info_of(buffer_on(*state, "xrt:1", 1, 0)).pci_address, "0001:d8:01.1");
}

static void traits_choose_the_kind(void **state)
{
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, ORDINARY)), 0);
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, P2P)), P2P_TRAITS);
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, ANYDMA_TRAIT_DMABUF)), P2P_TRAITS);
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, ANYDMA_TRAIT_P2P_IO)), P2P_TRAITS);
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, HOST_ONLY_TRAITS)), HOST_ONLY_TRAITS);
    assert_alloc_fails(*state, 1, -ENOTSUP, "ipc-fabric", .traits = ANYDMA_TRAIT_IPC_FABRIC);

    standin_xrt_fail("xrtBOExport", 0, EINVAL);
    assert_int_equal(KIND_TRAITS(buffer_on(*state, "xrt", 1, P2P)),
                     P2P_TRAITS & ~ANYDMA_TRAIT_DMABUF);
}

static void refusals_say_why(void **state)
{
    struct standin_xrt_card *card = standin_xrt_card(0);

    card->no_p2p = card->no_host_bank = true;
    card->bank_bytes = MB;
    assert_alloc_fails(*state, 1, -ENOTSUP, "--p2p enable", .traits = P2P);
    assert_alloc_fails(*state, 1, -ENOTSUP, "--host-mem", .traits = HOST_ONLY);
    assert_alloc_fails(*state, 1, -EINVAL, "does not use bank 9", .bank = 9);
    assert_alloc_fails(*state, 1, -EINVAL, "no xclbin has a bank", .bank = 1U << 30);
    assert_alloc_fails(*state, 2 * MB, -ENOMEM, "bank 2 of xrt:0 has no room", .bank = 2);
    assert_alloc_fails(*state, UINT64_MAX, -ENOMEM, "bytes", 0);
    buffer_on(*state, "xrt:0", MB, ORDINARY);
    assert_alloc_fails(*state, 1, -ENOMEM, "bank 0 of xrt:0 has no room", 0);
    card->bank_mask = 0;
    assert_alloc_fails(*state, 1, -EINVAL, "has no xclbin loaded", 0);
}

static void full_bank_check(anydma_t *dma, uint64_t filling)
{
    standin_xrt_card(0)->bank_bytes = MB;
    buffer_on(dma, "xrt:0", MB, filling);
    assert_alloc_fails(dma, 1, -ENOMEM, "bank 0 of xrt:0 has no room", .traits = P2P);
    assert_alloc_fails(dma, 1, -ENOMEM, "bank 0 of xrt:0 has no room", .traits = ORDINARY);
}

static void bank_full_of_p2p_buffers_stays_the_default(void **state)
{
    full_bank_check(*state, P2P);
}

static void full_bank_is_not_taken_for_p2p_being_off(void **state)
{
    full_bank_check(*state, ORDINARY);
}

static void failures_leave_nothing_behind(void **state)
{
    buffer_on(*state, "xrt:0", 1, ORDINARY);

    unsigned handles = standin_xrt_handles();

    standin_xrt_fail("xrtBOAddress", 0, ENODEV);
    assert_alloc_fails(*state, 1, -ENODEV, "xrtBOAddress failed", 0);
    standin_xrt_fail("xrtBOMap", 0, EINVAL);
    assert_alloc_fails(*state, 1, -ENOTSUP, "no host side", 0);
    assert_int_equal(standin_xrt_handles(), handles);
}

static void xclbin_is_loaded_once_and_gives_the_banks(void **state)
{
    const char *path = xclbin_write(7, 1U << 5 | 1U << 9, 0);

    standin_xrt_card(0)->bank_mask = 0;
    assert_int_equal(bank_given(*state, (anydma_region_opts_t){.xclbin = path, .bank = 9}), 9);
    assert_int_equal(bank_given(*state, (anydma_region_opts_t){.xclbin = path}), 5);
    assert_int_equal(bank_given(*state, (anydma_region_opts_t){.traits = P2P}), 5);
    assert_int_equal(standin_xrt_calls("xrtDeviceLoadXclbinFile"), 1);
    assert_alloc_fails(*state, 1, -EBUSY, "another xclbin is in use",
                       .xclbin = xclbin_write(8, 1, 0));
}

static void next_xclbin_has_its_own_banks(void **state)
{
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .xclbin = xclbin_write(7, 0x20, 0)};
    anydma_region_t *region;

    assert_ok(anydma_region_alloc(*state, "xrt:0", 1, &opts, &region));
    anydma_region_release(region);
    opts.xclbin = xclbin_write(8, 0x21, 0);
    assert_int_equal(bank_given(*state, opts), 0);
}

static void bad_xclbins_are_refused(void **state)
{
    assert_alloc_fails(*state, 1, -ENOENT, "cannot open the xclbin absent.xclbin",
                       .xclbin = "absent.xclbin");
    assert_alloc_fails(*state, 1, -EISDIR, "cannot read the xclbin", .xclbin = ".");
    assert_alloc_fails(*state, 1, -EINVAL, "is not an xclbin", .xclbin = "/proc/self/exe");
    assert_alloc_fails(*state, 1, -EINVAL, "cut short", .xclbin = xclbin_write(7, 1, 1));
    standin_xrt_fail("xrtDeviceLoadXclbinFile", 0, EOPNOTSUPP);
    assert_alloc_fails(*state, 1, -EINVAL, "another platform", .xclbin = xclbin_write(7, 1, 0));
}

static void callers_buffers_keep_their_kind(void **state)
{
    static const uint64_t kinds[][2] = {
        {0, 0}, {XRT_BO_FLAGS_P2P, P2P_TRAITS}, {XRT_BO_FLAGS_HOST_ONLY, HOST_ONLY_TRAITS}};
    xrtDeviceHandle device = own_device(1);

    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        xrtBufferHandle buffer = own_buffer(xrtBOAlloc(device, MB + 5, kinds[i][0], 2));
        anydma_region_t *region = wrapped(*state, device, buffer, 77, MB - 72);

        assert_string_equal(info_of(region).device, "xrt:1");
        assert_int_equal(KIND_TRAITS(region), kinds[i][1]);
        assert_ptr_equal(native_of(region).context, device);
        region_fill(*state, region, 3, MB - 75, i);
        assert_pattern(standin_xrt_card_bytes(buffer) + 80, MB - 75, i, 0);
    }
}

static void allocation_can_be_in_the_callers_device(void **state)
{
    anydma_native_t native = {.struct_size = sizeof native, .context = own_device(0)};
    anydma_region_t *region = NULL;

    assert_ok(alloc_try(*state, 1, (anydma_region_opts_t){.native = &native}, &region));
    assert_ptr_equal(native_of(region).context, native.context);
}

static void bad_handles_are_refused(void **state)
{
    xrtDeviceHandle device = own_device(0);
    xrtBufferHandle buffer = own_buffer(xrtBOAlloc(device, 4096, 0, 0));
    xrtBufferHandle hidden = own_buffer(xrtBOAlloc(device, 4096, XRT_BO_FLAGS_DEV_ONLY, 0));
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .device = "xrt"};
    anydma_region_t *region;

    assert_status(wrap_try(*state, NULL, buffer, 0, 1, &region), -EINVAL);
    assert_status(wrap_try(*state, buffer, buffer, 0, 1, &region), -EINVAL);
    assert_contains(anydma_last_error(), "as an xrtDeviceHandle");
    assert_status(wrap_try(*state, device, device, 0, 1, &region), -EINVAL);
    assert_contains(anydma_last_error(), "as an xrtBufferHandle");
    assert_status(wrap_try(*state, device, buffer, 1, 4096, &region), -ERANGE);
    assert_status(wrap_try(*state, device, buffer, UINT64_MAX, 2, &region), -ERANGE);
    assert_status(wrap_try(*state, device, hidden, 0, 1, &region), -ENOTSUP);
    assert_contains(anydma_last_error(), "XRT_BO_FLAGS_DEV_ONLY");
    assert_status(anydma_region_wrap(*state, xrtBOMap(buffer), 1, &opts, &region), -EFAULT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cards_test(cards_are_described),
        cards_test(card_that_does_not_open_keeps_its_place),
        cards_test(traits_choose_the_kind),
        cards_test(refusals_say_why),
        cards_test(bank_full_of_p2p_buffers_stays_the_default),
        cards_test(full_bank_is_not_taken_for_p2p_being_off),
        cards_test(failures_leave_nothing_behind),
        cards_test(xclbin_is_loaded_once_and_gives_the_banks),
        cards_test(next_xclbin_has_its_own_banks),
        cards_test(bad_xclbins_are_refused),
        cards_test(callers_buffers_keep_their_kind),
        cards_test(allocation_can_be_in_the_callers_device),
        cards_test(bad_handles_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
