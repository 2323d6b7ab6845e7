/* Allocating a buffer. XRT gives no cause when it cannot, so single pages are tried to find it. */
#include "base/pages.h"
#include "device/xrt/card.h"

#include <inttypes.h>

/* The bank shares a word with the flags, and a larger number would set them. */
#define MAX_BANK 0xffffU
#define REMEMBERED_BANKS 64

static void *card_alloc(struct xrt_card *card, enum xrt_kind kind, uint64_t size, uint32_t bank)
{
    static const uint32_t flags[] = {
        [XRT_ORDINARY] = 0, [XRT_P2P] = XRT_FLAG_P2P, [XRT_HOST_ONLY] = XRT_FLAG_HOST_ONLY};
    void *handle = xrt_api.xrtBOAlloc(card->handle, size, flags[kind], bank);

    if (handle && bank < REMEMBERED_BANKS)
        atomic_fetch_or(&card->served[kind], 1ULL << bank);
    return handle;
}

static bool bank_has_served(struct xrt_card *card, enum xrt_kind kind, uint32_t bank)
{
    return bank < REMEMBERED_BANKS && (atomic_load(&card->served[kind]) >> bank & 1);
}

static bool bank_gives_page(struct xrt_card *card, enum xrt_kind kind, uint32_t bank)
{
    void *handle = card_alloc(card, kind, pages_base_size(), bank);

    if (handle)
        xrt_api.xrtBOFree(handle);
    return handle;
}

/* Whether the xclbin uses the bank. One that others filled before we first asked looks unused. */
static bool bank_exists(struct xrt_card *card, uint32_t bank)
{
    return bank_has_served(card, XRT_ORDINARY, bank) || bank_has_served(card, XRT_P2P, bank) ||
           bank_gives_page(card, XRT_ORDINARY, bank);
}

/* An xclbin need not use bank 0. Yields `bank` if it is usable, or if none is. */
static uint32_t card_first_bank(struct xrt_card *card, uint32_t bank)
{
    if (bank_exists(card, bank))
        return bank;
    for (uint32_t other = 0; other < REMEMBERED_BANKS; other++) {
        if (other != bank && bank_exists(card, other)) {
            atomic_store(&card->default_bank, other);
            return other;
        }
    }
    return bank;
}

static int refusal_explain(struct domain *domain, enum xrt_kind kind, uint64_t size, uint32_t bank,
                           struct fault *fault)
{
    const char *name = domain->device->name;
    struct xrt_card *card = domain->state;
    bool offered = bank_has_served(card, kind, bank) || bank_gives_page(card, kind, bank);

    if (kind == XRT_HOST_ONLY && offered)
        return fault_set(fault, -ENOMEM, ENOMEM,
                         "the host memory of %s has no room for %" PRIu64 " bytes", name, size);
    if (kind == XRT_HOST_ONLY)
        return fault_set(fault, -ENOTSUP, 0,
                         "%s has no host memory: the xclbin must use the HOST bank, and "
                         "`xrt-smi configure --host-mem --size 1G enable` must have been run",
                         name);
    if (kind == XRT_P2P && !offered && bank_gives_page(card, XRT_ORDINARY, bank))
        return fault_set(fault, -ENOTSUP, 0,
                         "%s cannot map bank %u through its BAR: run "
                         "`xrt-smi configure --p2p enable`, and reboot if it says so",
                         name, bank);
    if (offered || bank_exists(card, bank))
        return fault_set(fault, -ENOMEM, ENOMEM, "bank %u of %s has no room for %" PRIu64 " bytes",
                         bank, name, size);
    return fault_set(fault, -EINVAL, 0,
                     "the xclbin on %s does not use bank %u, or the bank is full; "
                     "`xclbinutil --info` lists the banks",
                     name, bank);
}

int xrt_handle_alloc(struct domain *domain, enum xrt_kind kind, uint64_t size, uint32_t bank,
                     void **handle, struct fault *fault)
{
    struct xrt_card *card = domain->state;
    uint32_t chosen = bank ? bank : atomic_load(&card->default_bank);

    if (bank > MAX_BANK)
        return fault_set(fault, -EINVAL, 0, "no xclbin has a bank %u", bank);
    *handle = card_alloc(card, kind, size, chosen);
    if (*handle)
        return 0;
    if (!xrt_xclbin_present(card))
        return fault_set(fault, -EINVAL, 0,
                         "%s has no xclbin loaded, and so no memory banks; name one in the "
                         "region's options, or load one with `xrt-smi program`",
                         domain->device->name);

    uint32_t first = bank || kind == XRT_HOST_ONLY ? chosen : card_first_bank(card, chosen);

    if (first != chosen)
        *handle = card_alloc(card, kind, size, first);
    return *handle ? 0 : refusal_explain(domain, kind, size, first, fault);
}
