#include "device/domain.h"

#include "base/arith.h"
#include "base/library.h"
#include "device/calm.h"
#include "device/p2p_check.h"
#include "device/registration.h"

#include <stdlib.h>

static struct catalog *domain_catalog(const struct domain *domain)
{
    return domain->device->runtime->catalog;
}

static void domain_shut(struct domain *domain, unsigned open_queues)
{
    const struct backend *backend = domain_backend(domain);

    if (!library_enter())
        return;
    while (open_queues--)
        backend->queue_close(domain, domain->queues[open_queues]);
    backend->domain_close(domain);
    library_leave();
}

static void domain_destroy(struct deferred *closing)
{
    struct domain *domain = CONTAINER_OF(closing, struct domain, closing);
    const struct backend *backend = domain_backend(domain);
    struct catalog *catalog = domain_catalog(domain);

    if (!calm_try(backend)) {
        calm_defer(backend, closing);
        return;
    }
    registrations_drop_domain(domain);
    domain_shut(domain, QUEUE_COUNT);
    calm_leave(backend);
    p2p_verdicts_free(domain);
    spares_destroy(&domain->link_states);
    free(domain);
    catalog_release(catalog);
}

/* The queues are made now because they could not be later, while a gate is shut. */
static int domain_open(struct domain *domain, struct fault *fault)
{
    const struct backend *backend = domain_backend(domain);
    int code = calm_wait(backend, fault);

    if (code)
        return code;
    code = backend->domain_open(domain, fault);
    for (unsigned role = 0; !code && role < QUEUE_COUNT; role++) {
        code = backend->queue_open(domain, role, &domain->queues[role], fault);
        if (code)
            domain_shut(domain, role);
    }
    calm_leave(backend);
    return code;
}

static int domain_create(struct device *device, const anydma_native_t *native,
                         struct domain **created, struct fault *fault)
{
    static atomic_uint_least64_t last_id;
    struct domain *domain = calloc(1, sizeof *domain);

    if (!domain)
        return fault_no_memory(fault);
    domain->device = device;
    domain->traits = catalog_device_traits(device);
    domain->foreign = native && native->context;
    if (domain->foreign)
        domain->native = *native;
    domain->id = ++last_id;
    domain->references = domain->foreign ? 1 : 2;
    domain->closing.run = domain_destroy;
    list_init(&domain->verdicts);
    list_init(&domain->registrations);
    spares_init(&domain->link_states, LINK_STATE_SIZE, 0);

    int code = domain_open(domain, fault);

    if (code)
        free(domain);
    else
        *created = domain;
    return code;
}

static struct domain *domain_find(struct device *device, const anydma_native_t *native)
{
    const void *context = native ? native->context : NULL;

    list_for_each (at, &device->domains) {
        struct domain *domain = CONTAINER_OF(at, struct domain, link);

        if (context ? domain->native.context == context : !domain->foreign) {
            domain->references++;
            return domain;
        }
    }
    return NULL;
}

static int domain_check(const struct domain *domain, const anydma_native_t *native,
                        struct fault *fault)
{
    const struct backend *backend = domain_backend(domain);

    return native && native->context && backend->domain_check
               ? backend->domain_check(domain, native, fault)
               : 0;
}

int domain_acquire(struct device *device, const anydma_native_t *native, struct domain **domain,
                   struct fault *fault)
{
    struct catalog *catalog = device->runtime->catalog;
    int code = 0;

    pthread_mutex_lock(&catalog->lock);
    while (!(*domain = domain_find(device, native)) && device->opening)
        pthread_cond_wait(&catalog->changed, &catalog->lock);
    if (!*domain) {
        device->opening = true;
        pthread_mutex_unlock(&catalog->lock);
        code = domain_create(device, native, domain, fault);
        pthread_mutex_lock(&catalog->lock);
        device->opening = false;
        pthread_cond_broadcast(&catalog->changed);
        if (!code) {
            list_append(&device->domains, &(*domain)->link);
            catalog->references++;
        }
    }
    pthread_mutex_unlock(&catalog->lock);
    if (!code && (code = domain_check(*domain, native, fault))) {
        domain_release(*domain);
        *domain = NULL;
    }
    return code;
}

void domain_hold(struct domain *domain)
{
    struct catalog *catalog = domain_catalog(domain);

    pthread_mutex_lock(&catalog->lock);
    domain->references++;
    pthread_mutex_unlock(&catalog->lock);
}

void domain_release(struct domain *domain)
{
    struct catalog *catalog = domain_catalog(domain);

    pthread_mutex_lock(&catalog->lock);

    bool last = !--domain->references;

    if (last)
        list_remove(&domain->link);
    pthread_mutex_unlock(&catalog->lock);
    if (last)
        domain_destroy(&domain->closing);
}

/* Domains are listed in the order of their ids, so an id marks a position that survives changes. */
static struct domain *domain_after(struct device *device, uint64_t id)
{
    struct catalog *catalog = device->runtime->catalog;
    struct domain *next = NULL;

    pthread_mutex_lock(&catalog->lock);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed domain was unlinked first */
    list_for_each (at, &device->domains) {
        struct domain *domain = CONTAINER_OF(at, struct domain, link);

        if (domain->id > id) {
            domain->references++;
            next = domain;
            break;
        }
    }
    pthread_mutex_unlock(&catalog->lock);
    return next;
}

void domains_visit(struct runtime *runtime, void (*visit)(struct domain *domain, void *arg),
                   void *arg)
{
    for (unsigned i = 0; i < runtime->device_count; i++) {
        struct domain *domain;

        for (uint64_t id = 0; (domain = domain_after(&runtime->devices[i], id));) {
            id = domain->id;
            visit(domain, arg);
            domain_release(domain);
        }
    }
}

/* The visit holds a reference, so this is never the last. */
static void domain_disown(struct domain *domain, void *catalog)
{
    pthread_mutex_t *lock = &((struct catalog *)catalog)->lock;

    pthread_mutex_lock(lock);
    domain->references -= !domain->foreign;
    pthread_mutex_unlock(lock);
}

void domains_release_own(struct catalog *catalog)
{
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        struct runtime *runtime = catalog_open_runtime(catalog, i);

        if (runtime)
            domains_visit(runtime, domain_disown, catalog);
    }
}
