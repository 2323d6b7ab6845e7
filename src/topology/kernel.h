/* What the running kernel can do for p2p transfers. */
#ifndef TOPOLOGY_KERNEL_H
#define TOPOLOGY_KERNEL_H

#include <stdbool.h>

enum p2pdma_option {
    P2PDMA_UNKNOWN, /* the kernel's configuration is not to be seen, as in most containers */
    P2PDMA_OFF,
    P2PDMA_ON,
};

struct kernel {
    unsigned major, minor; /* zeros: unknown */
    enum p2pdma_option p2pdma;
    bool maps_p2pmem; /* it is recent enough to have p2pmem/allocate */
};

/* What goes in front of "/sys", "/proc" and "/boot": like hwloc, $HWLOC_FSROOT if that is set. */
const char *kernel_root(void);

struct kernel kernel_describe(void);

/* Whether the kernel lets p2p traffic cross every host bridge of this CPU. */
bool kernel_trusts_cpu(void);

#endif
