/*
 * RMA through libfabric. Each side of a connection has a party, with endpoints and protection
 * domains of its own, so that its keys are good for no other peer and closing it cuts off just one.
 * The exporter's party exposes ranges; the initiator's reads and writes them as targets.
 *
 * Any thread may call these. Those marked "blocks" may load the library or register memory.
 */
#ifndef OFI_OFI_H
#define OFI_OFI_H

#include "base/hop.h"

#include <sys/socket.h>

#define OFI_MAX_TICKET (32 * 1024)

struct ofi;          /* a context's: the library, its NICs, and the thread that drives them */
struct ofi_party;    /* one side of one connection */
struct ofi_exposure; /* a range that the other party may reach */
struct ofi_target;   /* the same range, as that other party sees it */
struct topology;

/* Loads nothing and starts no thread. NULL: out of memory. */
struct ofi *ofi_create(struct topology *topology);

/* All its parties have been closed. */
void ofi_destroy(struct ofi *ofi);

/*
 * Whether WAY_RDMA or WAY_OFI_TCP may work. -ENOTSUP and why. For WAY_RDMA it only looks at sysfs;
 * for WAY_OFI_TCP, which is used only on request, it blocks and loads libfabric.
 */
int ofi_plausible(enum peer_way way, struct fault *fault);

/* Reports on libfabric and the RDMA NICs, for `anydma info`. */
void ofi_survey(const struct finding_sink *sink);

struct ofi_settings {
    enum peer_way way;
    const char *nic; /* the user's choice, or NULL */
    /* This side's address on the control connection; AF_UNIX stands for loopback. */
    struct sockaddr_storage local;
    const char *advertise; /* the host that the other side reaches us at, or NULL */
    /*
     * NULL at an exporter. An initiator's gets steps that have their outcome, by step->link, on our
     * thread and with no lock of ours held. It may call all but ofi_target_probe and ofi_destroy.
     */
    void (*ended)(void *arg, struct list *steps);
    void *arg;
};

/* Blocks. -ENOTSUP and why. */
int ofi_party_open(struct ofi *ofi, const struct ofi_settings *settings, struct ofi_party **out,
                   struct nic_traits *traits, struct fault *fault);

/*
 * Blocks, but never on the other party. Destroys the endpoints: once it returns, no RMA touches
 * this side's memory, and each step has been handed back, with `why` if it was not done. So are
 * steps that are posted later. May be called more than once.
 */
void ofi_party_cut(struct ofi_party *party, const struct fault *why);

/* Blocks. Cuts and frees a party that has no exposure or target left. */
void ofi_party_close(struct ofi_party *party);

/*
 * Blocks. Registers a range on the NIC nearest to it, in as many parts as that NIC needs, and
 * writes what the other party needs into `ticket`. `flags` are the region's as they are now.
 * -ENOTSUP and why if it has to be staged: a file, memory that the NIC cannot reach or register,
 * or movable memory where the NIC needs fixed pages. The keys bound the range to the byte.
 */
int ofi_expose(struct ofi_party *party, struct region *region, uint64_t flags, uint64_t offset,
               uint64_t length, bool writable, struct ofi_exposure **out,
               unsigned char ticket[OFI_MAX_TICKET], size_t *ticket_size, struct fault *fault);

/* Blocks. The other party has no RMA in flight on it, or this party has been cut. */
void ofi_withdraw(struct ofi_exposure *exposure);

/* Blocks. The ticket comes from the wire, and is trusted in nothing. -EPROTO, -ENOTSUP. */
int ofi_target_open(struct ofi_party *party, const unsigned char *ticket, size_t ticket_size,
                    uint64_t length, struct ofi_target **out, struct fault *fault);

/* Blocks, for `timeout_ms` at most or until the party is cut: reads a byte. -ENOTSUP and why. */
int ofi_target_probe(struct ofi_target *target, uint64_t timeout_ms, struct fault *fault);

/*
 * Blocks, and comes before the party's first step. If locked memory is limited, registers the
 * staging memory now, while there is room: what no longer fits later has to go through it.
 */
int ofi_target_reserve(struct ofi_target *target, struct region *slots, struct fault *fault);

/* No step is in flight on it. */
void ofi_target_close(struct ofi_target *target);

/*
 * Does not block, and does not call `ended`: it is called with the engine's lock held. Takes a
 * step, of one span or many, whose TRAIT_FAR end is `target`; the other end is local. A write ends
 * only once it is visible to the exporter. Local memory that cannot be registered is STEP_REFUSED,
 * as is a target that no NIC ever reached. -ECONNRESET means that the way is lost for good.
 */
void ofi_post(struct ofi_target *target, struct step *step, bool write);

/* The same rules. Hands a step back early, as -ECANCELED, as soon as no RMA of it is in flight. */
void ofi_abandon(struct ofi_target *target, struct step *step);

/*
 * Since when its steps have waited for the other party with no RMA ending, as a monotonic_ns(). 0
 * if none waits: one whose local memory is being registered does not. Does not block.
 */
uint64_t ofi_party_still_since(struct ofi_party *party);

/* Pure. Why a NIC cannot reach local memory of these traits, or NULL; and what each use costs. */
const char *ofi_local_refusal(const struct nic_traits *nic, const struct traits *local,
                              double *startup);

#endif
