/* What tests can set and see in the stand-in libfabric, which exports it as `standin_ofi`. */
#ifndef OFI_STANDIN_CONTROL_H
#define OFI_STANDIN_CONTROL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* NIC N is called nicN, has the address 10.9.N.1, and takes the place of a PCI function here. */
#define STANDIN_NICS 3
#define STANDIN_PCI_BUSES                                                                          \
    {                                                                                              \
        0x07, 0x05, 0x84                                                                           \
    }

/* To be set while no party is open. All zeros is one NIC with no limits. */
struct standin_ofi_settings {
    const char *provider; /* "verbs", "efa" or "cxi" [$STANDIN_OFI] */
    bool all_nics;
    unsigned isolated; /* bit N: NIC N reaches no other */
    bool no_hmem;      /* it takes no device memory */
    bool no_runtimes;  /* it was built without the GPUs' runtimes */
    bool on_demand;    /* it follows the page tables */
    bool no_wait_fd;
    bool caches;             /* it was started with its registration cache on */
    uint64_t largest;        /* registration */
    uint64_t lockable;       /* bytes, in all registrations */
    unsigned taken_keys;     /* so many of the keys that are asked for next are in use */
    unsigned full_every;     /* each Nth RMA finds the queue full */
    unsigned fail_countdown; /* the Nth call from now that opens or registers something fails */
    bool (*judge)(void);     /* if set, it says which of those fail instead */
    /* If set, the error that an RMA meets as it is posted, or 0. */
    int (*post_error)(bool write);
    /* As a runtime would: a device pointer's dma-buf, which stays the runtime's, or -1. */
    int (*pointer_export)(const void *pointer, int device, uint64_t *offset);
};

struct standin_ofi {
    struct standin_ofi_settings settings;
    void (*hold)(bool held); /* while it is held, no RMA goes on */

    /* Now. */
    atomic_int objects;
    atomic_int in_flight;
    atomic_int_least64_t registered_bytes;

    /* So far. */
    atomic_int registrations, by_dmabuf, by_device_pointer;
    atomic_int stray_errors, stray_errors_read; /* efa's, which belong to no RMA */
    atomic_uint_least64_t page_size;            /* of the last registration */
    atomic_uint_least64_t initiated[STANDIN_NICS], served[STANDIN_NICS]; /* bytes */
};

#endif
