/*
 * Registering device memory with a disk library that would bounce it otherwise.
 *
 * A stable region keeps one pin. Other memory is pinned for each step, which holds a calm until it
 * has unpinned: a gate that shuts in the middle of an op then waits for a few steps, and never
 * finds a pin of movable memory that can no longer be undone. It also fits through a small BAR.
 */
#include "device/gpu/disk.h"

#include "base/arith.h"
#include "base/attachment.h"
#include "device/calm.h"

#include <stdlib.h>

/* Only its region holds a reference outside a calm, so it is destroyed in one. */
struct kept_pin {
    struct attachment attachment;
    struct disk_pin pin;
    bool whole;           /* `pin` was made; if not, each step makes its own */
    struct fault refusal; /* why not even one block can be pinned */
};

static const char kept_owner;

/* The pin of a region's whole blocks, within which each of its steps lies. */
static struct disk_pin region_blocks(const struct region *memory)
{
    uint64_t base = align_up(memory->address, DISK_ALIGN);
    uint64_t end = max_u64(align_down(memory->address + memory->size, DISK_ALIGN), base);

    return (struct disk_pin){.base = base, .length = end - base, .keeper = memory};
}

static struct disk_pin *pin_at(struct disk_library *library, uint64_t base)
{
    list_for_each (at, &library->pins) {
        struct disk_pin *pin = CONTAINER_OF(at, struct disk_pin, link);

        if (pin->base == base)
            return pin;
    }
    return NULL;
}

/*
 * Makes the address ours, so that "registered already" can only mean the caller. Another region's
 * pin cannot be shared: the pages may have changed since, and that region not been refreshed yet.
 */
static bool pin_claim(struct disk_library *library, struct disk_pin *pin)
{
    const struct disk_pin *other;

    pthread_mutex_lock(&library->pin_lock);
    while ((other = pin_at(library, pin->base)) && !other->ready)
        pthread_cond_wait(&library->pins_changed, &library->pin_lock);
    if (!other)
        list_append(&library->pins, &pin->link);
    pthread_mutex_unlock(&library->pin_lock);
    return !other;
}

static void pin_unclaim(struct disk_library *library, struct disk_pin *pin)
{
    pthread_mutex_lock(&library->pin_lock);
    list_remove(&pin->link);
    pthread_cond_broadcast(&library->pins_changed);
    pthread_mutex_unlock(&library->pin_lock);
}

/* Within a visit and a calm. The fault has a native code only if the library refused. */
static int pin_make(struct disk_library *library, struct disk_pin *pin, struct fault *fault)
{
    if (!pin_claim(library, pin))
        return fault_set(
            fault, -ENOTSUP, 0,
            "another region has this address registered with %s; copy through that one",
            library->name);

    unsigned code = library->calls->buffer_register((void *)pin->base, pin->length, 0).code;

    pin->borrowed = code == DISK_PINNED_ALREADY;
    if (!code || pin->borrowed)
        return 0;
    pin_unclaim(library, pin);
    disk_refusal(library, "BufRegister", (int)code, fault);
    return disk_advise(fault, "unregistered memory would be bounced, so use a plain allocation, "
                              "and look at the size of the BAR in `anydma info`");
}

static void pin_undo(struct disk_library *library, struct disk_pin *pin)
{
    if (!pin->borrowed)
        library->calls->buffer_deregister((void *)pin->base);
    pin_unclaim(library, pin);
}

static void kept_unpin(struct disk_library *library, struct kept_pin *kept)
{
    struct gpu_visit visit;

    pthread_mutex_lock(&library->pin_lock);
    kept->pin.ready = false;
    while (kept->pin.users)
        pthread_cond_wait(&library->pins_changed, &library->pin_lock);
    pthread_mutex_unlock(&library->pin_lock);

    bool entered = library_enter();

    if (entered && gpu_enter_to_release(disk_domain(kept->pin.keeper), &visit)) {
        pin_undo(library, &kept->pin);
        gpu_leave(&visit);
    } else {
        pin_unclaim(library, &kept->pin);
    }
    if (entered)
        library_leave();
}

static void kept_destroy(struct attachment *attachment)
{
    struct kept_pin *kept = CONTAINER_OF(attachment, struct kept_pin, attachment);

    if (kept->whole)
        kept_unpin(disk_library_of(kept->pin.keeper), kept);
    free(kept);
}

/* Fails only for what may pass. What the library says of the memory is kept. */
static int kept_pin_make(struct disk_library *library, struct kept_pin *kept, struct fault *fault)
{
    struct disk_pin block = {.base = kept->pin.base, .length = DISK_ALIGN};

    if (!pin_make(library, &kept->pin, fault)) {
        /* The caller may undo its own at any time, so each step has to ask again. */
        kept->whole = !kept->pin.borrowed;
        if (!kept->whole)
            pin_undo(library, &kept->pin);
        return 0;
    }
    if (!fault->native)
        return fault->code;
    if (!pin_make(library, &block, &kept->refusal))
        pin_undo(library, &block);
    return 0;
}

static struct attachment *kept_attach(struct region *memory, struct fault *fault)
{
    struct disk_library *library = disk_library_of(memory);
    const struct gpu_domain *domain = disk_domain(memory);
    struct kept_pin *kept = malloc(sizeof *kept);
    uint64_t serial = memory->serial;
    struct gpu_visit visit;
    int code = kept ? gpu_enter(domain->runtime, domain, &visit, fault) : fault_no_memory(fault);

    if (!code) {
        *kept = (struct kept_pin){.pin = region_blocks(memory)};
        code = kept_pin_make(library, kept, fault);
        gpu_leave(&visit);
    }
    if (code) {
        free(kept);
        return NULL;
    }
    pthread_mutex_lock(&library->pin_lock);
    kept->pin.ready = kept->whole;
    pthread_cond_broadcast(&library->pins_changed);
    pthread_mutex_unlock(&library->pin_lock);
    attachment_init(&kept->attachment, &kept_owner, kept_destroy);
    return attachment_keep_since(memory, &kept->attachment, serial);
}

/* The region's pin, with one more user, or NULL. */
static struct disk_pin *kept_use(const struct region *memory)
{
    struct disk_library *library = disk_library_of(memory);

    pthread_mutex_lock(&library->pin_lock);

    struct disk_pin *pin = pin_at(library, region_blocks(memory).base);

    if (pin && pin->keeper == memory && pin->ready)
        pin->users++;
    else
        pin = NULL;
    pthread_mutex_unlock(&library->pin_lock);
    return pin;
}

static bool kept_exists(const struct region *memory)
{
    struct disk_pin *pin = kept_use(memory);

    if (pin)
        disk_pin_end(memory, pin);
    return pin;
}

int disk_pin_prepare(struct region *memory, bool calm, struct fault *fault)
{
    if (kept_exists(memory))
        return 0;
    if (!calm)
        return disk_refuse_gated(disk_library_of(memory), fault);
    if (!(memory->traits.flags & ANYDMA_TRAIT_STABLE) || !region_blocks(memory).length)
        return 0;

    struct attachment *attachment = attachment_find(memory, &kept_owner);

    /* Another thread may have got there first, for the same region. */
    if (!attachment && !(attachment = kept_attach(memory, fault)))
        return kept_exists(memory) ? 0 : gpu_refusal(fault);
    *fault = CONTAINER_OF(attachment, struct kept_pin, attachment)->refusal;
    attachment_release(attachment);
    return fault->code;
}

struct disk_pin *disk_pin_begin(const struct region *memory, uint64_t address, uint64_t length,
                                struct disk_pin *spare, struct fault *fault)
{
    const struct backend *backend = domain_backend(memory->domain);
    struct disk_pin *pin = kept_use(memory);

    if (pin)
        return pin;
    if (!calm_try(backend)) {
        disk_refuse_gated(disk_library_of(memory), fault);
        return NULL;
    }
    *spare = (struct disk_pin){.base = address, .length = length};
    if (!pin_make(disk_library_of(memory), spare, fault))
        return spare;
    calm_leave(backend);
    return kept_use(memory);
}

void disk_pin_end(const struct region *memory, struct disk_pin *pin)
{
    struct disk_library *library = disk_library_of(memory);

    if (!pin->keeper) {
        pin_undo(library, pin);
        calm_leave(domain_backend(memory->domain));
        return;
    }
    pthread_mutex_lock(&library->pin_lock);
    if (!--pin->users && !pin->ready)
        pthread_cond_broadcast(&library->pins_changed);
    pthread_mutex_unlock(&library->pin_lock);
}
