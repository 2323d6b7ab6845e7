/*
 * A vendor's own route between a disk and its GPUs, in the style of cuFile. Such a library bounces
 * through other memory without telling, so it is used only in ways that leave it no reason to.
 *
 * An obstacle is written "CAUSE; REMEDY", with no semicolon in the remedy.
 */
#ifndef DEVICE_GPU_DISK_H
#define DEVICE_GPU_DISK_H

#include "base/hop.h"
#include "device/gpu/disk_calls.h"
#include "device/gpu/gpu.h"

/* One for each vendor in the process. */
struct disk_library {
    const char *name; /* also the prefix of its symbols */
    const struct hop *hop;
    const char *const *files;
    const struct symbol *symbols;
    size_t symbol_count;
    struct disk_calls *calls;
    const char *install_remedy, *driver_remedy, *file_remedy;
    bool needs_pins; /* it bounces memory that has not been registered with it */
    int io_error;    /* its code for a failure of the disk, or 0 if that is always an errno */

    /* The obstacle that its settings show, or NULL. Quick: it loads and opens nothing. */
    const char *(*screen)(void);
    /* Optional: the obstacle that its open driver shows, or NULL. */
    const char *(*verify)(void);
    /* Optional: more for `anydma info` to say, once the driver has been opened. */
    void (*survey)(const struct finding_sink *sink);

    pthread_mutex_t start_lock;
    bool loaded, opened; /* guarded by start_lock; `calls` is constant once loaded */

    pthread_mutex_t pin_lock;
    pthread_cond_t pins_changed;
    struct list pins; /* guarded by pin_lock */
};

#define DISK_LIBRARY_STATE(self)                                                                   \
    .start_lock = PTHREAD_MUTEX_INITIALIZER, .pin_lock = PTHREAD_MUTEX_INITIALIZER,                \
    .pins_changed = PTHREAD_COND_INITIALIZER, .pins = {&(self).pins, &(self).pins}

/* Device memory that is registered with the library, which knows it by its first address alone. */
struct disk_pin {
    struct list link;
    uint64_t base, length;
    const struct region *keeper; /* the stable region that has it; NULL if it is for one step */
    unsigned users;              /* the steps on a kept one; guarded by pin_lock */
    bool ready;                  /* a kept one takes new users; likewise */
    bool borrowed;               /* the caller registered this address, and will undo that */
};

static inline const struct gpu_domain *disk_domain(const struct region *memory)
{
    return memory->domain->state;
}

static inline struct disk_library *disk_library_of(const struct region *memory)
{
    return disk_domain(memory)->runtime->vendor->disk;
}

/* "<name><call> failed: <meaning> (<native>)". Returns -ENOTSUP. */
int disk_refusal(const struct disk_library *library, const char *call, int native,
                 struct fault *fault);

/* Adds "; <remedy>" to a fault, and makes it a refusal. Returns -ENOTSUP. */
int disk_advise(struct fault *fault, const char *remedy);

/* The refusal for what cannot be done while a gate is shut. Returns -ENOTSUP. */
int disk_refuse_gated(const struct disk_library *library, struct fault *fault);

/* In a calm: loads the library and opens its driver, if that has not been done. -ENOTSUP. */
int disk_start(struct runtime *base, struct fault *fault);

/* Pins a stable region until it is refreshed or released. -ENOTSUP: its steps would be refused. */
int disk_pin_prepare(struct region *memory, bool calm, struct fault *fault);

/*
 * Within a visit: a pin that covers a step's range until disk_pin_end(). It is the region's, or
 * else is made in `spare`. NULL, with a refusal, if there can be none now.
 */
struct disk_pin *disk_pin_begin(const struct region *memory, uint64_t address, uint64_t length,
                                struct disk_pin *spare, struct fault *fault);
void disk_pin_end(const struct region *memory, struct disk_pin *pin);

/* A member of `struct backend`. */
void disk_survey(struct runtime *base, const struct finding_sink *sink);

/* Members of `struct hop`. The vendor wraps the first. */
bool disk_hop_quote(const struct hop *hop, const struct traits *dst, const struct traits *src,
                    struct quote *quote);
int disk_hop_open(const struct pairing *pairing, void **state, struct fault *fault);
void disk_hop_close(void *state);
void disk_hop_start(struct step *step);

#define DISK_HOP_MEMBERS                                                                           \
    .flags = HOP_DISK_P2P, .runner = RUNNER_VENDOR_IO, .open = disk_hop_open,                      \
    .close = disk_hop_close, .start = disk_hop_start

#endif
