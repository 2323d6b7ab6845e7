/*
 * The first-use check. A runtime may claim p2p access and then deliver zeros, as happens behind a
 * translating IOMMU, so a pattern goes over each p2p route before any of the user's data does.
 */
#ifndef DEVICE_P2P_CHECK_H
#define DEVICE_P2P_CHECK_H

#include "base/hop.h"

enum p2p_way {
    P2P_BY_RUNTIME,  /* the source's copy engine writes to a device of the same runtime */
    P2P_DMABUF_PUSH, /* the source's domain imports the destination */
    P2P_DMABUF_PULL, /* the destination's domain imports the source */
};

/* The verdict for this kind of memory on these two domains, found once. -ENOTSUP: the reason. */
int p2p_check(enum p2p_way way, const struct step_end *dst, const struct step_end *src,
              struct fault *fault);

void p2p_verdicts_free(struct domain *domain);

#endif
