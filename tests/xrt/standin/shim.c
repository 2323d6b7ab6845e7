/* The stand-in's libxrt_core: the older xcl calls. */
#include "xrt/standin/state.h"

#include <stdio.h>
#include <string.h>

__attribute__((constructor)) static void shim_register(void)
{
    standin_xrt_shim_loaded = true;
}

/* XRT's header declares it without a prototype. */
unsigned int xclProbe(void); /* NOLINT(readability-redundant-declaration) */

unsigned int xclProbe(void)
{
    return standin_xrt_fails(__func__) ? 0 : STANDIN_XRT_CARDS;
}

static unsigned card_of(xclDeviceHandle handle)
{
    const struct file *file = standin_xrt_file(handle);

    if (!file)
        standin_xrt_broken("an xclDeviceHandle was used that is not open");
    return file->card;
}

int xclGetDeviceInfo2(xclDeviceHandle handle, struct xclDeviceInfo2 *info)
{
    const struct standin_xrt_card *card = standin_xrt_card(card_of(handle));

    memset(info, 0, sizeof *info);
    snprintf(info->mName, sizeof info->mName, "XRT stand-in");
    info->mDDRBankCount = 4;
    info->mDDRSize = info->mDDRBankCount * card->bank_bytes;
    info->mDMAThreads = card->no_dma ? 0 : 2;
    info->mPciSlot = card->pci_slot;
    return 0;
}

/* The driver does not check the address, so a wrong one would hit somebody's data. */
static unsigned char *card_bytes_at(xclDeviceHandle handle, uint64_t address, size_t size)
{
    unsigned card = card_of(handle);
    unsigned char *bytes = NULL;

    pthread_mutex_lock(&standin_xrt_lock);
    for (const struct buffer *buffer = standin_xrt_buffers; buffer; buffer = buffer->next) {
        const struct memory *memory = buffer->memory;

        if (memory->card == card && !memory->imported && address >= memory->address &&
            address + size <= memory->address + memory->size)
            bytes = memory->bytes + (address - memory->address);
    }
    pthread_mutex_unlock(&standin_xrt_lock);
    if (!bytes || standin_xrt_card(card)->no_dma)
        standin_xrt_broken("a DMA lies outside every buffer, or the card has no DMA");
    return bytes;
}

ssize_t xclUnmgdPread(xclDeviceHandle handle, unsigned int flags, void *buf, size_t size,
                      uint64_t offset)
{
    if (flags || standin_xrt_fails(__func__))
        return -1;
    standin_xrt_dma(buf, card_bytes_at(handle, offset, size), size);
    return 0;
}

ssize_t xclUnmgdPwrite(xclDeviceHandle handle, unsigned int flags, const void *buf, size_t size,
                       uint64_t offset)
{
    if (flags || standin_xrt_fails(__func__))
        return -1;
    standin_xrt_dma(card_bytes_at(handle, offset, size), buf, size);
    return 0;
}
