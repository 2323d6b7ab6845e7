/* Domains: shared by the regions of one device and native context, and counted by them. */
#ifndef DEVICE_DOMAIN_H
#define DEVICE_DOMAIN_H

#include "device/catalog.h"

/*
 * The domain of `device` for native->context, or our own if that is NULL. A caller's context is
 * used only while a region needs it; our own stays open until domains_release_own().
 */
int domain_acquire(struct device *device, const anydma_native_t *native, struct domain **domain,
                   struct fault *fault);

void domain_hold(struct domain *domain);
void domain_release(struct domain *domain);

/* Calls `visit` on each open domain of a runtime, with no lock held. */
void domains_visit(struct runtime *runtime, void (*visit)(struct domain *domain, void *arg),
                   void *arg);

/* No domain is acquired after this. */
void domains_release_own(struct catalog *catalog);

#endif
