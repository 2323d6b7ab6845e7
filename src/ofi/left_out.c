/* What a build without libfabric's headers has instead. No party opens, so nothing else is used. */
#include "ofi/ofi.h"

#ifndef HAVE_LIBFABRIC

#include <stdlib.h>

#define LEFT_OUT "libfabric was left out of this build"

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct ofi *ofi_create(struct topology *topology)
{
    return malloc(1);
}

void ofi_destroy(struct ofi *ofi)
{
    free(ofi);
}

int ofi_plausible(enum peer_way way, struct fault *fault)
{
    return fault_set(fault, -ENOTSUP, 0, LEFT_OUT);
}

void ofi_survey(const struct finding_sink *sink)
{
    finding_report(sink, "rdma", "libfabric", "install libfabric's headers and build again",
                   LEFT_OUT);
}

int ofi_party_open(struct ofi *ofi, const struct ofi_settings *settings, struct ofi_party **out,
                   struct nic_traits *traits, struct fault *fault)
{
    return ofi_plausible(settings->way, fault);
}

int ofi_expose(struct ofi_party *party, struct region *region, uint64_t flags, uint64_t offset,
               uint64_t length, bool writable, struct ofi_exposure **out,
               unsigned char ticket[OFI_MAX_TICKET], size_t *ticket_size, struct fault *fault)
{
    return ofi_plausible(WAY_RDMA, fault);
}

int ofi_target_open(struct ofi_party *party, const unsigned char *ticket, size_t ticket_size,
                    uint64_t length, struct ofi_target **out, struct fault *fault)
{
    return ofi_plausible(WAY_RDMA, fault);
}

int ofi_target_probe(struct ofi_target *target, uint64_t timeout_ms, struct fault *fault)
{
    return ofi_plausible(WAY_RDMA, fault);
}

int ofi_target_reserve(struct ofi_target *target, struct region *slots, struct fault *fault)
{
    return ofi_plausible(WAY_RDMA, fault);
}

uint64_t ofi_party_still_since(struct ofi_party *party)
{
    return 0;
}

void ofi_party_cut(struct ofi_party *party, const struct fault *why)
{
}
void ofi_party_close(struct ofi_party *party)
{
}
void ofi_withdraw(struct ofi_exposure *exposure)
{
}
void ofi_target_close(struct ofi_target *target)
{
}
void ofi_post(struct ofi_target *target, struct step *step, bool write)
{
}
void ofi_abandon(struct ofi_target *target, struct step *step)
{
}

#endif
