/* A rail is one party's use of one NIC. A path leads from it to one of the other party's. */
#ifndef OFI_RAIL_H
#define OFI_RAIL_H

#include "ofi/nic.h"

#define RAIL_DEPTH 128
#define SECRET_SIZE 16

struct job;
struct pin;

/* One read or write in flight. */
struct rma {
    struct fi_context2 context;
    struct job *job; /* NULL while it is free */
    uint64_t length;
    struct rma *next_free;
};

/* Where a rail listens, and what it takes to be let in. */
struct door {
    struct address address;
    unsigned char secret[SECRET_SIZE];
};

enum path_state {
    PATH_NEW,
    PATH_CONNECTING,
    PATH_UP,
    PATH_UNREACHED, /* it never came up */
    PATH_BROKEN,
};

/* Once it has been made, it is the driver's. */
struct path {
    struct list link;
    struct rail *rail;
    struct door door;
    bool accepted;
    enum path_state state;
    struct fid_ep *ep; /* with FI_EP_RDM, the rail's */
    fi_addr_t peer;
    struct fault fault; /* why it is down */
};

struct rail {
    const struct nic *nic;
    struct nic_traits traits;
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_cq *cq;
    struct fid_eq *eq;     /* FI_EP_MSG */
    struct fid_pep *pep;   /* FI_EP_MSG, at an exporter */
    struct fid_av *av;     /* FI_EP_RDM */
    struct fid_ep *ep;     /* FI_EP_RDM */
    struct fid_eq *errors; /* where provider->aborts */
    int cq_fd, eq_fd;      /* -1: none. Without a cq_fd, the rail has to be polled. */
    struct door door;

    unsigned char sink[8]; /* what flushes and probes read into */
    struct pin *sink_pin;

    struct list pins; /* guarded by the pin lock, ... */
    unsigned closing; /* ... as is the number of those that are being closed */

    struct list dialled; /* paths; the fitter's, once steps are posted */

    /* The driver's. */
    struct list accepted;
    unsigned accepted_count;
    struct rma *free_rmas;
    unsigned rmas_in_flight;
    uint64_t bytes_in_flight;
    struct rma rmas[RAIL_DEPTH];
};

/* Blocks. With `listens`, the other party can reach it at rail->door. NULL: see `fault`. */
struct rail *rail_open(const struct nic *nic, bool listens, struct fault *fault);

/* Blocks. No other thread uses it. Afterwards the NIC touches none of its memory. */
void rail_close(struct rail *rail);

/* Whether it is safe to sleep until one of its fds is readable. */
bool rail_may_sleep(struct rail *rail);

/* Blocks. The rail's path to that door, made if need be. NULL: see `fault`. */
struct path *path_find(struct rail *rail, const struct door *door, struct fault *fault);

/* The rest is for the driver. */

/* Takes a new path to PATH_CONNECTING, or to PATH_UNREACHED. */
void path_connect(struct path *path);

/* Closes a connection. Its RMAs will touch nothing more, but may never be reported. */
void path_break(struct path *path, int error, const char *what);

/* Sees to the next of the rail's connection events. False if there was none. */
bool rail_handle_event(struct rail *rail);

/* Frees a list of paths. */
void paths_close(struct list *paths);

#endif
