/* A buffer's devices: their contexts, how to allocate there, and which can reach which. */
#include "buffer/state.h"

#include "base/library.h"
#include "device/domain.h"
#include "device/p2p_check.h"

#include <stdio.h>
#include <string.h>

struct site *site_of_device(anydma_buffer_t *buffer, const struct device *device)
{
    for (struct site *site = buffer->sites; site < buffer->sites + buffer->site_count; site++) {
        if (site->ledger->device == device)
            return site;
    }
    return NULL;
}

struct site *site_of_host(anydma_buffer_t *buffer)
{
    struct site *site = buffer->sites;

    while (site->ledger->device->kind != ANYDMA_DEVICE_HOST)
        site++;
    return site;
}

int site_find(anydma_buffer_t *buffer, const char *name, struct site **site, struct fault *fault)
{
    struct device *device;
    bool exact;

    for (*site = buffer->sites; *site < buffer->sites + buffer->site_count; ++*site) {
        if (!strcmp((*site)->name, name))
            return 0;
    }

    int code = catalog_find(buffer->pool->dma->catalog, name, &device, &exact, fault);

    if (!code && !(*site = site_of_device(buffer, device)))
        return fault_set(fault, -EINVAL, 0,
                         "the buffer is not for %s; list that device when creating it",
                         device->name);
    return code;
}

/* Finds the device and the domain that anydma_region_alloc() would allocate in. */
static int domain_for(struct device **device, bool exact, const anydma_native_t *native,
                      struct domain **domain, struct fault *fault)
{
    struct runtime *runtime = (*device)->runtime;
    struct owner owner = {.device = (*device)->index, .named = exact};
    int code = 0;

    if (!runtime->backend->domain_open)
        return 0;
    if (native->context) {
        owner.native = *native;
        code = runtime->backend->locate(runtime, NULL, &owner, fault);
    }
    if (!code &&
        (owner.device >= runtime->device_count || (exact && owner.device != (*device)->index)))
        code = fault_set(fault, -EINVAL, 0, "its native context is another device's");
    if (code)
        return code;
    *device = &runtime->devices[owner.device];
    return domain_acquire(*device, &owner.native, domain, fault);
}

static int memory_read(anydma_region_opts_t *memory, anydma_native_t *native,
                       const anydma_region_opts_t *given, struct fault *fault)
{
    if (SIZED_READ(memory, given, fault) || SIZED_READ(native, memory->native, fault))
        return fault->code;
    if (memory->flags || memory->device || memory->xclbin || memory->label)
        return fault_set(fault, -EINVAL, 0,
                         "of its region options, only native, traits, bank and page_size apply");
    return 0;
}

static int site_enter(anydma_buffer_t *buffer, struct site *site, struct device *device,
                      struct fault *fault)
{
    if (site_of_device(buffer, device))
        return fault_set(fault, -EINVAL, 0, "%s is listed twice", device->name);
    pthread_mutex_lock(&buffer->pool->lock);
    site->ledger = pool_ledger(buffer->pool, device);
    pthread_mutex_unlock(&buffer->pool->lock);
    if (!site->ledger)
        return fault_no_memory(fault);
    site->index = buffer->site_count++;
    return 0;
}

/* `adopted` may be NULL. Its device goes by its context, unless the caller has named one. */
static int site_open(anydma_buffer_t *buffer, const char *name, const anydma_region_opts_t *given,
                     const struct region *adopted, struct fault *fault)
{
    struct site *site = &buffer->sites[buffer->site_count];
    anydma_region_opts_t memory = {0};
    anydma_native_t native = {0};
    struct device *device;
    bool exact;
    int code = catalog_find(buffer->pool->dma->catalog, name, &device, &exact, fault);

    if (code)
        return code;
    code = memory_read(&memory, &native, given, fault);
    if (!code && adopted && adopted->domain && adopted->device == device && !native.context)
        domain_hold(site->domain = adopted->domain);
    else if (!code)
        code = domain_for(&device, exact, &native, &site->domain, fault);
    if (!code && adopted && adopted->device == device && adopted->domain != site->domain)
        code = fault_set(fault, -EINVAL, 0, "the origin to adopt is in another native context");
    if (!code)
        code = site_enter(buffer, site, device, fault);
    if (code) {
        if (site->domain)
            domain_release(site->domain);
        return fault_prefix(fault, "cannot make a buffer for %s", device->name);
    }
    snprintf(site->name, sizeof site->name, "%s",
             strlen(name) < sizeof site->name ? name : device->name);
    site->traits = memory.traits;
    site->page_size = memory.page_size;
    site->bank = memory.bank;
    return 0;
}

/*
 * A kernel cannot fall back on another route, so the link has to pass the first-use check, which
 * also enables it. That is done now, as it could not be while a gate is shut.
 */
static bool site_reaches(const struct site *user, const struct site *home)
{
    if (user == home || !user->domain || !home->domain)
        return false;

    const struct domain_traits *from = &user->domain->traits, *to = &home->domain->traits;

    if (from->runtime != to->runtime || !(from->p2p_reach >> to->index & 1) ||
        from->p2p_group != to->p2p_group)
        return false;

    struct region here = {.domain = user->domain}, there = {.domain = home->domain};
    struct step_end src = {.region = &here,
                           .flags = user->domain->device->default_flags | user->traits};
    struct step_end dst = {.region = &there,
                           .flags = home->domain->device->default_flags | home->traits};
    struct fault ignored;

    memcpy(here.name, user->domain->device->name, sizeof here.name);
    memcpy(there.name, home->domain->device->name, sizeof there.name);
    return !p2p_check(P2P_BY_RUNTIME, &dst, &src, &ignored);
}

int sites_open(anydma_buffer_t *buffer, const char *const *devices, size_t count,
               const anydma_buffer_opts_t *opts, struct fault *fault)
{
    const struct region *adopted = opts->flags & ANYDMA_BUFFER_ADOPT ? &opts->origin->region : NULL;
    bool has_host = false;
    int code = 0;

    for (size_t i = 0; !code && i < count; i++) {
        code = devices[i] ? site_open(buffer, devices[i], opts->memory ? opts->memory[i] : NULL,
                                      adopted, fault)
                          : fault_set(fault, -EINVAL, 0, "the name of device %zu is NULL", i);
        buffer->sites[i].listed = true;
        has_host |= !code && buffer->sites[i].ledger->device->kind == ANYDMA_DEVICE_HOST;
    }
    if (!code && !has_host)
        code = site_open(buffer, "host", NULL, adopted, fault);
    for (unsigned user = 0; !code && user < buffer->site_count; user++) {
        for (unsigned home = 0; home < buffer->site_count; home++)
            buffer->sites[user].reach |=
                (uint64_t)site_reaches(&buffer->sites[user], &buffer->sites[home]) << home;
    }
    return code;
}

int site_allocate(anydma_buffer_t *buffer, const struct site *site, uint64_t size,
                  anydma_region_t **region, struct fault *fault)
{
    anydma_native_t native = site->domain ? site->domain->native : (anydma_native_t){0};
    const anydma_region_opts_t opts = {.bank = site->bank,
                                       .traits = site->traits,
                                       .page_size = site->page_size,
                                       .native =
                                           site->domain && site->domain->foreign ? &native : NULL};

    /* The domain's copy may have these from a buffer that was wrapped, and is gone by now. */
    native.buffer = native.mapped = NULL;

    int code =
        anydma_region_alloc(buffer->pool->dma, site->ledger->device->name, size, &opts, region);

    return code ? fault_set(fault, code, 0, "%s", anydma_last_error()) : 0;
}

int site_make_resident(const struct site *site, anydma_region_t *region, struct fault *fault)
{
    if (!library_enter())
        return fault_exiting(fault);

    int code = domain_backend(site->domain)->make_resident(site->domain, &region->region, fault);

    library_leave();
    return code ? fault_prefix(fault, "cannot make a buffer resident on %s",
                               site->ledger->device->name)
                : 0;
}
