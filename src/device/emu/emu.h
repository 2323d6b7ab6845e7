/* Emulated devices, for tests. docs/emu.md lists their settings. */
#ifndef DEVICE_EMU_EMU_H
#define DEVICE_EMU_EMU_H

#include "base/backend.h"

struct emu_device {
    /* Switches. */
    bool mapped, bar, p2p_io, pinnable, bracketed, dmabuf, needs_import, p2p, p2p_zeros, corrupt;
    /* Amounts; a negative one is not set. */
    double rate, download_rate, p2p_rate, latency, memory, fail_after, hold_fd;

    atomic_uint_least64_t allocated, copies;
    atomic_uint_least64_t link_free_at[2]; /* monotonic_ns() for the way in, and the way out */
};

static inline struct emu_device *emu_device_of(const struct domain *domain)
{
    return domain->device->state;
}

/* Reads one device's settings. */
int emu_configure(struct emu_device *emu, struct device *device, char *text, struct fault *fault);

/* The traits of an allocation on `emu` for which `wanted` was asked. */
uint64_t emu_flags(const struct emu_device *emu, uint64_t wanted);

bool emu_in_use(void);
int emu_locate(struct runtime *runtime, const void *pointer, struct owner *owner,
               struct fault *fault);
int emu_alloc(struct region *region, const struct alloc_request *request, struct fault *fault);
int emu_wrap(struct region *region, void *pointer, const anydma_native_t *native,
             struct fault *fault);
int emu_import_host(struct region *view, void *pages, struct fault *fault);
int emu_import_dmabuf(struct region *view, int fd, struct fault *fault);

/* Where the copy engine finds a range; NULL if no allocation holds it any more. */
unsigned char *emu_bytes(const struct transfer_end *end, uint64_t length);

int emu_queue_open(struct domain *domain, enum queue_role role, void **queue, struct fault *fault);
void emu_queue_close(struct domain *domain, void *queue);
int emu_copy_start(struct domain *domain, void *queue, unsigned ticket,
                   const struct transfer *transfer, struct fault *fault);
int emu_copy_finish(struct domain *domain, void *queue, unsigned ticket, struct fault *fault);

#endif
