/* Whose pointer or context this is. */
#include "device/ze/ze.h"

static int owner_set_device(const struct runtime *runtime, struct owner *owner,
                            ze_device_handle_t handle, struct fault *fault)
{
    for (unsigned i = 0; i < runtime->device_count; i++) {
        if (ze_device_has(runtime->devices[i].state, handle)) {
            owner->device = i;
            owner->native.device = handle;
            return 0;
        }
    }
    return fault_set(fault, -EINVAL, 0, "%p is not a device of any Level Zero driver",
                     (void *)handle);
}

/*
 * A pointer means something only in its context, so without the caller's we know just our own. Host
 * allocations are left to be the host memory that they are.
 */
static int locate_in_own_contexts(const struct runtime *runtime, const void *pointer,
                                  struct owner *owner, struct fault *fault)
{
    const struct ze_runtime *state = runtime->state;

    for (uint32_t i = 0; pointer && i < state->driver_count; i++) {
        ze_context_handle_t context = state->drivers[i].context;

        if (!context)
            continue;

        struct allocation found = ze_allocation_at(&state->loader, context, (uintptr_t)pointer);

        if (found.device && found.type != ZE_MEMORY_TYPE_HOST)
            return owner_set_device(runtime, owner, found.device, fault);
    }
    return fault_set(fault, pointer ? -ENOENT : -EINVAL, 0,
                     "Level Zero memory needs its ze_context_handle_t in native->context");
}

static bool context_has(const struct ze_loader *ze, ze_context_handle_t context, uint64_t address,
                        const struct allocation *found)
{
    if (ze_import_end(IMPORT_FOR_KERNELS, context, address))
        return true;
    /* Host memory that we imported for copies stays the host's: that may end at any time. */
    if (ze_import_end(IMPORT_FOR_COPIES, NULL, address))
        return false;
    return found->type != ZE_MEMORY_TYPE_UNKNOWN || ze_address_is_reserved(ze, context, address);
}

static bool runtime_has_one_driver(const struct runtime *runtime)
{
    const struct ze_runtime *state = runtime->state;

    return state->devices[0].driver == state->devices[runtime->device_count - 1].driver;
}

int ze_locate(struct runtime *runtime, const void *pointer, struct owner *owner,
              struct fault *fault)
{
    const struct ze_runtime *state = runtime->state;
    ze_context_handle_t context = owner->native.context;
    ze_device_handle_t device = owner->native.device;

    if (!context)
        return locate_in_own_contexts(runtime, pointer, owner, fault);
    if (pointer) {
        struct allocation found = ze_allocation_at(&state->loader, context, (uintptr_t)pointer);

        if (!context_has(&state->loader, context, (uintptr_t)pointer, &found))
            return fault_set(fault, -ENOENT, 0, "it is not memory of that Level Zero context");
        if (found.device)
            device = found.device;
    }
    /* No call gives a context's driver, and a device of another driver would crash it. */
    if (!device && pointer && !owner->named && !runtime_has_one_driver(runtime))
        return fault_set(fault, -EINVAL, 0,
                         "Level Zero does not say which device %p is for: set native->device, or "
                         "name one such as \"ze:0\"",
                         pointer);
    return owner_set_device(runtime, owner, device ? device : state->devices[owner->device].handle,
                            fault);
}
