/* Reads and writes. They happen when their completion queue is read. */
#include "standin.h"

#define MAX_PIECES 4

struct rma {
    struct list link;
    bool write, delivers;
    void *context;
    fi_addr_t peer;
    size_t count;
    struct iovec local[MAX_PIECES];
    struct mr *descriptors[MAX_PIECES];
    struct fi_rma_iov far[MAX_PIECES];
};

/* A write that has completed but is not visible yet: it lands when a read follows it. */
struct unlanded {
    struct list link;
    struct fi_rma_iov far;
    unsigned char bytes[];
};

static bool held;

void rmas_hold(bool now)
{
    ENTER();
    held = now;
    queues_wake();
}

static const struct mr *local_check(const struct endpoint *endpoint, const struct rma *rma,
                                    size_t i)
{
    static const struct mr any_host_memory = {.fd = -1};

    if (!rma->descriptors[i]) {
        REQUIRE(!(profile_now()->mr_mode & FI_MR_LOCAL), "local memory has no descriptor");
        return &any_host_memory;
    }
    list_for_each (at, &endpoint->domain->mrs) {
        const struct mr *mr = CONTAINER_OF(at, struct mr, link);

        if (mr != rma->descriptors[i])
            continue;
        REQUIRE(mr->enabled && (mr->access & (rma->write ? FI_WRITE : FI_READ)) &&
                    range_fits((uintptr_t)rma->local[i].iov_base - mr->address,
                               rma->local[i].iov_len, mr->length),
                "a descriptor does not cover its use");
        return mr;
    }
    REQUIRE(false, "a descriptor is closed, or of another domain");
    return NULL;
}

/* The registration that allows this, or NULL. */
static const struct mr *far_check(const struct endpoint *peer, const struct fi_rma_iov *far,
                                  bool write, uint64_t *address)
{
    list_for_each (at, &peer->domain->mrs) {
        const struct mr *mr = CONTAINER_OF(at, struct mr, link);

        *address = far->addr + (profile_now()->mr_mode & FI_MR_VIRT_ADDR ? 0 : mr->address);
        if (mr->fid.key == far->key && mr->enabled &&
            (mr->access & (write ? FI_REMOTE_WRITE : FI_REMOTE_READ)) &&
            range_fits(*address - mr->address, far->len, mr->length))
            return mr;
    }
    return NULL;
}

/* Returns 0 or an error. With no `peer`, they are lost. */
static int writes_land(struct endpoint *endpoint, const struct endpoint *peer)
{
    int error = 0;

    while (!list_empty(&endpoint->unlanded)) {
        struct unlanded *write = CONTAINER_OF(list_pop(&endpoint->unlanded), struct unlanded, link);
        uint64_t address;
        const struct mr *mr = peer ? far_check(peer, &write->far, true, &address) : NULL;

        if (mr)
            mr_access(mr, address, write->bytes, write->far.len, true);
        else
            error = FI_EACCES;
        free(write);
    }
    return error;
}

static int piece_run(struct endpoint *endpoint, const struct endpoint *peer, const struct rma *rma,
                     size_t i)
{
    const struct mr *local = local_check(endpoint, rma, i), *far;
    uint64_t here = (uintptr_t)rma->local[i].iov_base, there;
    size_t length = rma->far[i].len;
    struct unlanded *passing = malloc(sizeof *passing + length);

    REQUIRE(passing, "out of memory");
    standin_ofi.initiated[endpoint->domain->nic] += length;
    standin_ofi.served[peer->domain->nic] += length;
    if (rma->write) {
        passing->far = rma->far[i];
        mr_access(local, here, passing->bytes, length, false);
        list_append(&endpoint->unlanded, &passing->link);
        return rma->delivers ? writes_land(endpoint, peer) : 0;
    }

    int error = writes_land(endpoint, peer);

    if (!error && (far = far_check(peer, &rma->far[i], false, &there))) {
        mr_access(far, there, passing->bytes, length, false);
        mr_access(local, here, passing->bytes, length, true);
    } else {
        error = FI_EACCES;
    }
    free(passing);
    return error;
}

static struct rma *rma_take(struct endpoint *endpoint)
{
    endpoint->queued--;
    standin_ofi.in_flight--;
    return CONTAINER_OF(list_pop(&endpoint->rmas), struct rma, link);
}

bool rmas_pending(const struct queue *cq)
{
    list_for_each (at, &endpoints) {
        const struct endpoint *endpoint = CONTAINER_OF(at, struct endpoint, link);

        if (endpoint->cq == cq && endpoint->queued && !held)
            return true;
    }
    return false;
}

void rmas_run(const struct queue *cq)
{
    list_for_each (at, &endpoints) {
        struct endpoint *endpoint = CONTAINER_OF(at, struct endpoint, link);

        while (endpoint->cq == cq && endpoint->queued && !held) {
            struct rma *rma = rma_take(endpoint);
            const struct endpoint *peer =
                endpoint->av ? endpoint_find(endpoint, &endpoint->av->names[rma->peer])
                             : endpoint->peer;
            int error = peer ? 0 : FI_EHOSTUNREACH;

            for (size_t i = 0; i < rma->count && !error; i++)
                error = piece_run(endpoint, peer, rma, i);
            /* An endpoint that cannot shake hands with its peer has no RMA to blame for that. */
            if (!peer && provider_is("efa")) {
                REQUIRE(endpoint->eq, "efa aborts on an error when it has no event queue");
                queue_push(endpoint->eq, 0, FI_EIO, NULL);
                standin_ofi.stray_errors++;
            }
            queue_push(endpoint->cq, 0, error, rma->context);
            free(rma);
        }
    }
}

/* A closed endpoint reports nothing of what it had in flight. */
void rmas_discard(struct endpoint *endpoint)
{
    while (endpoint->queued)
        free(rma_take(endpoint));
    writes_land(endpoint, NULL);
}

static void rma_check(const struct endpoint *endpoint, const struct rma *rma)
{
    size_t total = 0;

    REQUIRE(endpoint->av ? endpoint->enabled : endpoint->connected, "an endpoint is not ready");
    REQUIRE(endpoint->domain->uses_descriptors, "cxi would register the memory anew for each RMA");
    REQUIRE(endpoint->av || !rma->delivers, "verbs does not promise delivery");
    for (size_t i = 0; i < rma->count; i++) {
        const struct mr *mr = local_check(endpoint, rma, i);

        REQUIRE(rma->local[i].iov_len == rma->far[i].len && rma->far[i].len, "a bad piece");
        REQUIRE(!rma->write || mr->fd < 0 || mr->iface || rma->far[i].len > endpoint->inject_size,
                "a short write would be copied by the CPU, out of a dma-buf");
        total += rma->far[i].len;
    }
    REQUIRE(total <= profile_now()->max_message, "an RMA is longer than max_msg_size");
}

static ssize_t rma_post(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags,
                        bool write)
{
    static unsigned posts;

    ENTER();
    struct endpoint *endpoint = (struct endpoint *)ep;
    size_t count = message->iov_count;

    REQUIRE(count == message->rma_iov_count && count <= profile_now()->iov_limit,
            "too many pieces");
    if (endpoint->queued == QUEUE_SIZE || (SETTINGS.full_every && !(++posts % SETTINGS.full_every)))
        return -FI_EAGAIN;

    int error = SETTINGS.post_error ? SETTINGS.post_error(write) : 0;

    if (error)
        return -error;

    struct rma *rma = malloc(sizeof *rma);

    REQUIRE(rma, "out of memory");
    *rma = (struct rma){.write = write,
                        .delivers = flags & FI_DELIVERY_COMPLETE,
                        .context = message->context,
                        .peer = message->addr,
                        .count = count};
    memcpy(rma->local, message->msg_iov, count * sizeof *rma->local);
    memcpy(rma->descriptors, message->desc, count * sizeof *rma->descriptors);
    memcpy(rma->far, message->rma_iov, count * sizeof *rma->far);
    rma_check(endpoint, rma);
    memset(message->context, 0xa5, sizeof(struct fi_context2));
    list_append(&endpoint->rmas, &rma->link);
    endpoint->queued++;
    standin_ofi.in_flight++;
    queue_wake(endpoint->cq);
    return 0;
}

static ssize_t rma_read(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return rma_post(ep, message, flags, false);
}

static ssize_t rma_write(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags)
{
    return rma_post(ep, message, flags, true);
}

struct fi_ops_rma rma_ops = {.readmsg = rma_read, .writemsg = rma_write};
