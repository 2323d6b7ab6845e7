#include "storage/dmabuf_io.h"

#include "base/arith.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The block layer has 32 bits for an offset in a dma-buf, and not every kernel checks for that. */
#define MAX_DMABUF_SIZE UINT32_MAX

/* The kernel's interface, which headers before Linux 7.4 lack. */
#define UPDATE_EXTENDED (1U << 1)
enum {
    DESCRIPTOR_EMPTY = 0,
    DESCRIPTOR_DMABUF = 2
};

struct buffer_update {
    uint32_t index, flags;
    uint64_t descriptors, tags;
    uint32_t count, reserved;
};

struct buffer_descriptor {
    uint32_t type, flags;
    uint64_t size, address;
    int32_t dmabuf_fd, target_fd;
    uint64_t reserved[6];
};

_Static_assert(sizeof(struct buffer_update) == sizeof(struct io_uring_rsrc_update2), "kernel ABI");
_Static_assert(sizeof(struct buffer_descriptor) == 80, "kernel ABI");

struct binding {
    struct list link;
    struct attachment *file, *export;
    int index;
};

static const char target_owner, export_owner;

static void target_destroy(struct attachment *attachment)
{
    free(CONTAINER_OF(attachment, struct dmabuf_target, attachment));
}

static struct dmabuf_target *target_open(struct region *file)
{
    struct attachment *attachment = attachment_find(file, &target_owner);

    if (!attachment) {
        struct dmabuf_target *target = calloc(1, sizeof *target);

        if (!target)
            return NULL;
        attachment_init(&target->attachment, &target_owner, target_destroy);
        attachment = attachment_keep(file, &target->attachment);
    }
    return CONTAINER_OF(attachment, struct dmabuf_target, attachment);
}

static void export_destroy(struct attachment *attachment)
{
    struct dmabuf_export *export = CONTAINER_OF(attachment, struct dmabuf_export, attachment);

    close(export->fd);
    free(export);
}

static struct attachment *export_create(const struct pairing *pairing, uint64_t offset,
                                        uint64_t length, struct fault *fault)
{
    struct dmabuf_export *export = malloc(sizeof *export);
    struct stat status;

    if (export ? pairing->export_dmabuf(pairing->memory.region, offset, length, &export->fd,
                                        &export->shift, fault)
               : fault_no_memory(fault)) {
        free(export);
        return NULL;
    }
    export->size = fstat(export->fd, &status) ? UINT64_MAX : (uint64_t)status.st_size;
    attachment_init(&export->attachment, &export_owner, export_destroy);
    return &export->attachment;
}

static int export_open(struct dmabuf_pair *pair, const struct pairing *pairing, struct fault *fault)
{
    struct region *memory = pairing->memory.region;
    uint64_t serial = memory->serial;
    struct attachment *attachment =
        pair->passing ? export_create(pairing, pairing->memory.offset, pairing->length, fault)
                      : attachment_find(memory, &export_owner);

    if (!attachment && !pair->passing &&
        (attachment = export_create(pairing, 0, memory->size, fault)))
        attachment = attachment_keep_since(memory, attachment, serial);
    if (!attachment)
        return fault->code = -ENOTSUP;
    pair->export = CONTAINER_OF(attachment, struct dmabuf_export, attachment);
    if (pair->export->size <= MAX_DMABUF_SIZE)
        return 0;
    attachment_release(attachment);
    return fault_set(fault, -ENOTSUP, 0,
                     "the kernel does no I/O on a dma-buf of 4 GiB or more; make several smaller "
                     "allocations");
}

const char *dmabuf_refusal(int error)
{
    if (error == EOPNOTSUPP)
        return "this filesystem or disk takes no dma-buf I/O (in Linux 7.4 only a raw PCIe NVMe "
               "device does), or the device's driver will not share the memory with it";
    return "the kernel would not register the dma-buf for this disk";
}

int dmabuf_pair_open(const struct pairing *pairing, void **state, struct fault *fault)
{
    struct dmabuf_pair *pair = malloc(sizeof *pair);
    int code;

    if (!pair || !(pair->target = target_open(pairing->file))) {
        free(pair);
        return fault_no_memory(fault);
    }
    pair->port = pairing->port;
    pair->place = pairing->memory.region->place;
    pair->passing = !(pairing->memory.flags & ANYDMA_TRAIT_STABLE);
    if (pair->place && pair->place == pair->target->refused_place)
        code = fault_set(fault, -ENOTSUP, 0, "%s", dmabuf_refusal(EOPNOTSUPP));
    else
        code = export_open(pair, pairing, fault);
    if (!code) {
        *state = pair;
        return 0;
    }
    attachment_release(&pair->target->attachment);
    free(pair);
    return code;
}

void dmabuf_pair_close(void *state)
{
    struct dmabuf_pair *pair = state;

    if (pair->passing)
        pair->export->attachment.stale = true;
    /* After a refresh in mid-copy, the op has registered again what the ring had swept. */
    if (pair->export->attachment.stale || pair->target->attachment.stale)
        pair->port->wake(pair->port);
    attachment_release(&pair->export->attachment);
    attachment_release(&pair->target->attachment);
    free(pair);
}

static int descriptor_set(struct io_uring *uring, int index,
                          const struct buffer_descriptor *descriptor)
{
    const struct buffer_update update = {
        (uint32_t)index, UPDATE_EXTENDED, (uintptr_t)descriptor, 0, 1, 0};
    int count = io_uring_register((unsigned)uring->ring_fd, IORING_REGISTER_BUFFERS_UPDATE, &update,
                                  sizeof update);

    return count == 1 ? 0 : count < 0 ? count : -EINVAL;
}

bool dmabuf_io_probe(struct io_uring *uring)
{
    return !io_uring_register_buffers_sparse(uring, 1) &&
           !descriptor_set(uring, 0, &(struct buffer_descriptor){.type = DESCRIPTOR_EMPTY});
}

static void binding_drop(struct dmabuf_table *table, struct binding *binding)
{
    buffer_table_give(table->buffers, binding->index);
    list_remove(&binding->link);
    attachment_release(binding->export);
    attachment_release(binding->file);
    free(binding);
}

void dmabuf_table_sweep(struct dmabuf_table *table, bool everything)
{
    list_for_each (at, &table->bindings) {
        struct binding *binding = CONTAINER_OF(at, struct binding, link);

        if (everything || binding->file->stale || binding->export->stale)
            binding_drop(table, binding);
    }
}

static int binding_add(struct dmabuf_table *table, const struct dmabuf_pair *pair, int target_fd)
{
    const struct buffer_descriptor descriptor = {DESCRIPTOR_DMABUF, .dmabuf_fd = pair->export->fd,
                                                 .target_fd = target_fd};
    struct binding *binding = malloc(sizeof *binding);
    int index = binding ? buffer_table_take(table->buffers) : -1;

    if (binding && index < 0 && !list_empty(&table->bindings)) {
        binding_drop(table, CONTAINER_OF(table->bindings.prev, struct binding, link));
        index = buffer_table_take(table->buffers);
    }

    int code = index < 0 ? -ENOMEM : descriptor_set(table->buffers->uring, index, &descriptor);

    if (code == -EOPNOTSUPP)
        pair->target->refused_place = pair->place;
    if (code && index >= 0)
        buffer_table_give(table->buffers, index);
    if (code) {
        free(binding);
        return code;
    }
    *binding = (struct binding){
        .file = &pair->target->attachment, .export = &pair->export->attachment, .index = index};
    attachment_hold(binding->file);
    attachment_hold(binding->export);
    list_append(table->bindings.next, &binding->link);
    return index;
}

int dmabuf_table_find(struct dmabuf_table *table, const struct dmabuf_pair *pair, int target_fd)
{
    list_for_each (at, &table->bindings) {
        const struct binding *binding = CONTAINER_OF(at, struct binding, link);

        if (binding->file == &pair->target->attachment &&
            binding->export == &pair->export->attachment) {
            list_remove(at);
            list_append(table->bindings.next, at);
            return binding->index;
        }
    }
    return binding_add(table, pair, target_fd);
}
