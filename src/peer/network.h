/* What all of a context's servers and connections share. None of it starts until it is needed. */
#ifndef PEER_NETWORK_H
#define PEER_NETWORK_H

#include "base/turnstile.h"
#include "ofi/ofi.h"
#include "peer/loop.h"
#include "peer/tls.h"

struct network {
    struct loops *loops;
    struct ofi *ofi;
    struct tls_kit *_Atomic tls;
    struct turnstile look_ups;
};

/* NULL: out of memory. */
struct network *network_create(struct topology *topology);

/* Ends every connection, and the threads. */
void network_stop(struct network *network);
void network_destroy(struct network *network);

/* Makes sure of network->tls. */
int network_need_tls(struct network *network, struct fault *fault);

#endif
