/*
 * Host memory that we have registered with the runtime. A registration holds for the whole process
 * and cannot be repeated, so domains and anydma contexts share it as a counted pin.
 *
 * Only imports of exactly the same pages share. If a part could keep a pin alive, the rest might be
 * unmapped and reused meanwhile, and a later import would be given the old pages. For the same
 * reason, a region shares only a pin that was made after it was wrapped or last refreshed.
 */
#include "device/gpu/gpu.h"

#include <stdlib.h>

/* All but `start`, `length`, `serial` and `holder` is guarded by the process's lock. */
struct pin {
    struct list link;
    uintptr_t start;
    uint64_t length;
    uint64_t serial;     /* drawn just before it was made */
    int holder;          /* the device whose primary context it keeps alive, or -1 */
    unsigned references; /* 0 and not busy: the runtime would not let go of it */
    bool busy;           /* it is being registered or unregistered */
};

static struct pin *pin_find(struct gpu_process *process, uintptr_t start, uint64_t length)
{
    list_for_each (at, &process->pins) {
        struct pin *pin = (struct pin *)at;

        if (pin->start < start + length && start < pin->start + pin->length)
            return pin;
    }
    return NULL;
}

bool gpu_pins_overlap(struct gpu_process *process, const void *bytes, uint64_t length)
{
    pthread_mutex_lock(&process->lock);

    bool found = pin_find(process, (uintptr_t)bytes, length);

    pthread_mutex_unlock(&process->lock);
    return found;
}

/* Ends a pin's busy spell. It is freed unless `registered`. */
static void pin_settle(struct gpu_process *process, struct pin *pin, bool registered)
{
    pthread_mutex_lock(&process->lock);
    pin->busy = false;
    process->pins_removed += !registered;
    if (!registered)
        list_remove(&pin->link);
    pthread_cond_broadcast(&process->settled);
    pthread_mutex_unlock(&process->lock);
    if (!registered)
        free(pin);
}

/* Returns a pin to share, or else `fresh`, now in the list; NULL if another is in the way. */
static struct pin *pin_claim(struct gpu_process *process, struct pin *fresh, uint64_t region_serial)
{
    struct pin *pin;

    pthread_mutex_lock(&process->lock);
    while ((pin = pin_find(process, fresh->start, fresh->length)) && pin->busy)
        pthread_cond_wait(&process->settled, &process->lock);
    if (!pin) {
        pin = fresh;
        list_append(&process->pins, &pin->link);
    } else if (pin->references && pin->start == fresh->start && pin->length == fresh->length &&
               pin->serial > region_serial) {
        pin->references++;
    } else {
        pin = NULL;
    }
    pthread_mutex_unlock(&process->lock);
    return pin;
}

/* Sets `*borrowed` instead if the caller has registered the pages. */
static int pin_register(const struct gpu_domain *domain, struct pin *pin, bool *borrowed,
                        struct fault *fault)
{
    const struct gpu_runtime *runtime = domain->runtime;
    unsigned char *pages = (unsigned char *)pin->start;
    struct gpu_place first, last;
    void *context;

    /* Before release 7, HIP lets a second registration through and then loses track of both. */
    int status = gpu_describe(runtime, pages, &first, fault);

    if (!status)
        status = gpu_describe(runtime, pages + pin->length - 1, &last, fault);
    if (status)
        return status;
    *borrowed = first.backing == GPU_BACKING_HOST && last.backing == GPU_BACKING_HOST;
    if (*borrowed)
        return 0;
    if (first.backing != GPU_BACKING_UNKNOWN || last.backing != GPU_BACKING_UNKNOWN)
        return fault_set(fault, -ENOTSUP, 0, "part of this memory already belongs to %s",
                         runtime->vendor->name);
    status = gpu_call(runtime, fault, host_register, pages, pin->length,
                      GPU_HOST_PORTABLE | GPU_HOST_MAPPED);
    if (status)
        return gpu_refusal(fault);
    /* A registration ends with the context that made it, and others may come to share this one. */
    if (domain->context && !domain->foreign &&
        !runtime->vendor->context_retain(runtime, domain->index, &context, fault))
        pin->holder = (int)domain->index;
    return 0;
}

static void view_release(struct region *view)
{
    const struct gpu_domain *domain = view->domain->state;
    const struct gpu_runtime *runtime = domain->runtime;
    struct gpu_process *process = runtime->vendor->process;
    struct pin *pin = view->state;
    struct gpu_visit visit;

    if (!pin)
        return;
    pthread_mutex_lock(&process->lock);

    bool last = pin->busy = --pin->references == 0;

    pthread_mutex_unlock(&process->lock);
    if (!last)
        return;

    bool entered = gpu_enter_to_release(domain, &visit);

    if (entered) {
        runtime->calls->host_unregister((void *)pin->start);
        gpu_leave(&visit);
        if (pin->holder >= 0)
            runtime->vendor->context_release(runtime, (unsigned)pin->holder);
    }
    pin_settle(process, pin, !entered);
}

static int view_pin(struct region *view, void *pages, struct fault *fault)
{
    const struct gpu_domain *domain = view->domain->state;
    struct gpu_process *process = domain->runtime->vendor->process;
    struct pin *fresh = malloc(sizeof *fresh);
    bool borrowed = false;

    if (!fresh)
        return fault_no_memory(fault);
    *fresh = (struct pin){
        .start = (uintptr_t)pages,
        .length = view->size,
        .serial = region_new_serial(),
        .holder = -1,
        .references = 1,
        .busy = true,
    };
    view->state = pin_claim(process, fresh, view->serial);
    if (view->state != fresh) {
        free(fresh);
        return view->state ? 0
                           : fault_set(fault, -ENOTSUP, 0,
                                       "some of these pages are registered for another region");
    }

    int status = pin_register(domain, fresh, &borrowed, fault);

    if (status || borrowed)
        view->state = NULL;
    pin_settle(process, fresh, view->state);
    return status;
}

/* Copies name the pages by their host address, so they stay right if a registration goes away. */
int gpu_import_host(struct region *view, void *pages, struct fault *fault)
{
    static const struct region_ops ops = {.release = view_release};
    const struct gpu_domain *domain = view->domain->state;
    struct gpu_visit visit;
    int status = gpu_enter(domain->runtime, domain, &visit, fault);

    if (status)
        return status;
    status = view_pin(view, pages, fault);
    if (!status) {
        view->ops = &ops;
        gpu_region_place(view, pages, &(struct gpu_place){.flags = TRAITS_OF_HOST, .host = pages});
    }
    gpu_leave(&visit);
    return status;
}
