/* The providers that we use, the NICs that they offer, and which is nearest to some memory. */
#ifndef OFI_NIC_H
#define OFI_NIC_H

#include "ofi/loader.h"
#include "ofi/ofi.h"

#include <netinet/in.h>

#define MAX_NICS 32
#define MAX_ADDRESS 128

struct provider {
    const char *name;
    uint8_t number; /* in tickets, so it never changes */
    enum peer_way way;
    enum fi_ep_type type;
    /* Only the NIC touches the memory: a write is delivered once a later read has come back. */
    bool verbs;
    bool aborts;              /* on an error that belongs to no RMA, unless it has an event queue */
    bool ignores_descriptors; /* and registers local memory anew for each RMA, until told not to */
};

struct address {
    uint32_t format; /* FI_SOCKADDR_IN ... */
    uint32_t size;
    union {
        unsigned char bytes[MAX_ADDRESS];
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

struct nic {
    const struct provider *provider;
    char name[64];          /* its domain's; empty where the address alone is to say */
    struct address address; /* with FI_EP_MSG: where it is bound, with port 0 */
    bool home;              /* it has the address of the control connection */
    bool hmem;
    double rate;
    struct position position;
};

/* All of one provider. The first is the one to take where nearness does not decide. */
struct nics {
    unsigned count;
    struct nic at[MAX_NICS];
};

/* The NICs that a party with these settings may use, at least one. -ENOTSUP and why. */
int nics_find(const struct ofi_settings *settings, struct nics *nics, struct fault *fault);

/* All that can do RDMA. */
void nics_list(struct nics *nics);

/* The nearest of those whose bit is not in `avoided`, or -1. `region` may be NULL. */
int nics_nearest(const struct nics *nics, uint32_t avoided, const struct region *region,
                 uint64_t offset);

/* What to open the NIC with, for libfabric.freeinfo(). NULL: see `fault`. */
struct fi_info *nic_describe(const struct nic *nic, struct fault *fault);

struct nic_traits nic_traits_of(const struct nic *nic);

/* An IP address with port 0; of size 0 if `from` is something else. */
struct address address_of_host(const struct sockaddr *from);

bool address_equal(const struct address *a, const struct address *b);

/* "10.0.0.1", or "the peer" if it is no IP address. */
const char *address_format(const struct address *address, char text[INET6_ADDRSTRLEN]);

static inline in_port_t *address_port(struct address *address)
{
    return address->any.sa_family == AF_INET ? &address->v4.sin_port : &address->v6.sin6_port;
}

#endif
