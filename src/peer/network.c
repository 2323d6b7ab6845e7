#include "peer/network.h"

#include <stdlib.h>

struct network *network_create(struct topology *topology)
{
    struct network *network = calloc(1, sizeof *network);

    if (!network)
        return NULL;
    network->loops = loops_create();
    network->ofi = network->loops ? ofi_create(topology) : NULL;
    if (network->ofi) {
        turnstile_init(&network->look_ups);
        return network;
    }
    loops_destroy(network->loops);
    free(network);
    return NULL;
}

void network_stop(struct network *network)
{
    loops_stop(network->loops);
}

void network_destroy(struct network *network)
{
    turnstile_destroy(&network->look_ups);
    tls_kit_destroy(network->tls);
    ofi_destroy(network->ofi);
    loops_destroy(network->loops);
    free(network);
}

int network_need_tls(struct network *network, struct fault *fault)
{
    struct tls_kit *kit = NULL, *none = NULL;

    if (network->tls)
        return 0;

    int code = tls_kit_create(&kit, fault);

    if (!code && !atomic_compare_exchange_strong(&network->tls, &none, kit))
        tls_kit_destroy(kit);
    return code;
}
