#include "device/registration.h"

#include "base/arith.h"
#include "base/fork.h"
#include "base/pages.h"
#include "device/calm.h"
#include "device/device_region.h"
#include "device/domain.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* The registration lock: guards both kinds of list, and each entry's state and users. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void registrations_forget(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}
AFTER_FORK(registrations_forget)

bool registration_possible(const struct region *host, const struct domain *domain)
{
    return (host->traits.flags & TRAIT_REGISTRABLE) &&
           (domain->traits.abilities & DOMAIN_IMPORTS_HOST);
}

static int refuse_while_gated(struct fault *fault)
{
    return fault_set(fault, -ENOTSUP, 0,
                     "memory cannot be registered while the caller's queue waits for an op");
}

static int region_export_in_calm(struct region *region, uint64_t offset, uint64_t length, int *fd,
                                 uint64_t *shift, struct fault *fault)
{
    int code = region->ops->export_dmabuf(region, offset, length, fd, shift, fault);

    if (!code)
        *shift -= offset;
    return code;
}

int region_export(struct region *region, uint64_t offset, uint64_t length, int *fd, uint64_t *shift,
                  struct fault *fault)
{
    if (region->domain && !calm_try(domain_backend(region->domain)))
        return refuse_while_gated(fault);

    int code = region_export_in_calm(region, offset, length, fd, shift, fault);

    if (region->domain)
        calm_leave(domain_backend(region->domain));
    return code;
}

int registration_import_dmabuf(struct region *view, uint64_t *shift, struct region *region,
                               uint64_t offset, uint64_t length, struct fault *fault)
{
    int fd, code = region_export_in_calm(region, offset, length, &fd, shift, fault);

    if (code)
        return code;

    off_t size = lseek(fd, 0, SEEK_END);

    view->size = size > 0 ? (uint64_t)size : *shift + offset + length;
    view->traits.domain = &view->domain->traits;
    code = domain_backend(view->domain)->import_dmabuf(view, fd, fault);
    close(fd);
    return code;
}

/* The importer's runtime is in a calm. -EBUSY: the exporter's is not. */
static int registration_import(struct registration *registration, struct region *region,
                               bool as_dmabuf, uint64_t offset, uint64_t length)
{
    struct region *view = &registration->view;
    const struct backend *exporter = region->domain ? domain_backend(region->domain) : NULL;

    if (!as_dmabuf) {
        view->size = align_up(region->size, pages_base_size());
        view->serial = region->serial;
        view->traits.domain = &view->domain->traits;
        return domain_backend(view->domain)->import_host(view, region->cpu, &registration->fault);
    }
    if (exporter && !calm_try(exporter)) {
        refuse_while_gated(&registration->fault);
        return -EBUSY;
    }

    int code = registration_import_dmabuf(view, &registration->shift, region, offset, length,
                                          &registration->fault);

    if (exporter)
        calm_leave(exporter);
    return code;
}

/* Whatever stopped an import, the bytes can still go another way. */
static int registration_refusal(const struct registration *registration, struct fault *fault)
{
    *fault = registration->fault;
    return fault->code = -ENOTSUP;
}

static void registration_unlink(struct registration *registration)
{
    struct registration **at = &registration->region->registrations;

    while (*at != registration)
        at = &(*at)->next;
    *at = registration->next;
    list_remove(&registration->domain_link);
    pthread_cond_broadcast(&changed);
}

/* With the lock held. Waits out another thread's import or drop. */
static struct registration *registration_find(struct region *region, const struct domain *domain)
{
    for (struct registration *at = region->registrations; at;) {
        if (at->view.domain != domain) {
            at = at->next;
        } else if (at->state != REGISTRATION_CHANGING) {
            return at;
        } else {
            pthread_cond_wait(&changed, &lock);
            at = region->registrations;
        }
    }
    return NULL;
}

/* With the lock held, which it gives up meanwhile. A failure is kept too, so as not to repeat it.
 */
static struct registration *registration_add(struct region *region, struct domain *domain,
                                             bool as_dmabuf, struct fault *fault)
{
    struct registration *registration = calloc(1, sizeof *registration);

    if (!registration) {
        (void)fault_no_memory(fault);
        fault->code = -ENOTSUP;
        return NULL;
    }
    if (!calm_try(domain_backend(domain))) {
        free(registration);
        refuse_while_gated(fault);
        return NULL;
    }
    registration->view.domain = domain;
    registration->region = region;
    registration->next = region->registrations;
    region->registrations = registration;
    list_append(&domain->registrations, &registration->domain_link);
    pthread_mutex_unlock(&lock);

    int code = registration_import(registration, region, as_dmabuf, 0, region->size);

    calm_leave(domain_backend(domain));
    pthread_mutex_lock(&lock);

    /* A shortage may pass. That is worth another try where the hop cannot do without the import. */
    bool vital = as_dmabuf || (domain->traits.abilities & DOMAIN_NEEDS_IMPORT);

    if (code == -EBUSY || (code && vital && fault_is_shortage(&registration->fault))) {
        registration_refusal(registration, fault);
        registration_unlink(registration);
        free(registration);
        return NULL;
    }
    registration->state = code ? REGISTRATION_FAILED : REGISTRATION_READY;
    pthread_cond_broadcast(&changed);
    return registration;
}

static int registration_of_stable(struct region *region, struct domain *domain, bool as_dmabuf,
                                  bool create, struct registration **result, struct fault *fault)
{
    int code = -ENOTSUP;

    pthread_mutex_lock(&lock);

    struct registration *registration = registration_find(region, domain);

    if (!registration && create)
        registration = registration_add(region, domain, as_dmabuf, fault);
    if (registration && registration->state == REGISTRATION_READY) {
        registration->users++;
        *result = registration;
        code = 0;
    } else if (registration) {
        registration_refusal(registration, fault);
    }
    pthread_mutex_unlock(&lock);
    return code;
}

int registration_of_host(struct region *host, struct domain *domain, bool create,
                         struct registration **registration, struct fault *fault)
{
    return registration_of_stable(host, domain, false, create, registration, fault);
}

static void registration_drop_passing(struct deferred *dropping)
{
    struct registration *registration = CONTAINER_OF(dropping, struct registration, dropping);
    struct domain *domain = registration->view.domain;
    const struct backend *backend = domain_backend(domain);

    if (!calm_try(backend)) {
        calm_defer(backend, dropping);
        return;
    }
    device_region_release(&registration->view);
    calm_leave(backend);
    free(registration);
    domain_release(domain);
}

int registration_of_dmabuf(struct region *region, uint64_t offset, uint64_t length,
                           struct domain *domain, struct registration **result, struct fault *fault)
{
    if (region->traits.flags & ANYDMA_TRAIT_STABLE)
        return registration_of_stable(region, domain, true, true, result, fault);

    struct registration *registration = calloc(1, sizeof *registration);

    if (!registration)
        return fault_no_memory(fault);
    if (!calm_try(domain_backend(domain))) {
        free(registration);
        return refuse_while_gated(fault);
    }
    registration->view.domain = domain;
    registration->dropping.run = registration_drop_passing;

    int code = registration_import(registration, region, true, offset, length);

    calm_leave(domain_backend(domain));
    if (code) {
        code = registration_refusal(registration, fault);
        free(registration);
        return code;
    }
    domain_hold(domain);
    *result = registration;
    return 0;
}

void registration_return(struct registration *registration)
{
    if (!registration->region) {
        registration_drop_passing(&registration->dropping);
        return;
    }
    pthread_mutex_lock(&lock);
    if (!--registration->users)
        pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/*
 * With the lock held, which it gives up meanwhile. It stays listed until the runtime has let go,
 * so that neither the region nor the domain is freed under it.
 */
static void registration_drop(struct registration *registration)
{
    bool imported = registration->state == REGISTRATION_READY;

    registration->state = REGISTRATION_CHANGING;
    pthread_mutex_unlock(&lock);
    if (imported)
        device_region_release(&registration->view);
    pthread_mutex_lock(&lock);
    registration_unlink(registration);
    free(registration);
}

const struct backend *registrations_drop_region(struct region *region)
{
    const struct backend *obstacle = NULL;

    pthread_mutex_lock(&lock);
    region->draining++;
    for (struct registration *first; !obstacle && (first = region->registrations);) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a dropped one was unlinked first */
        const struct backend *backend = domain_backend(first->view.domain);

        if (first->state == REGISTRATION_CHANGING || first->users) {
            pthread_cond_wait(&changed, &lock);
        } else if (calm_try(backend)) {
            registration_drop(first);
            calm_leave(backend);
        } else {
            obstacle = backend;
        }
    }
    region->draining--;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return obstacle;
}

void registrations_await(struct region *region)
{
    pthread_mutex_lock(&lock);
    while (region->draining)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

void registrations_drop_domain(struct domain *domain)
{
    pthread_mutex_lock(&lock);
    while (!list_empty(&domain->registrations)) {
        struct registration *first =
            CONTAINER_OF(domain->registrations.next, struct registration, domain_link);

        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a dropped one was unlinked first */
        if (first->state == REGISTRATION_CHANGING)
            pthread_cond_wait(&changed, &lock);
        else
            registration_drop(first);
    }
    pthread_mutex_unlock(&lock);
}
