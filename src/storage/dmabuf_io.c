#include "storage/dmabuf_io.h"

#include "base/arith.h"
#include "device/registration.h"

#include <stdlib.h>
#include <unistd.h>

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

static const char file_owner, export_owner;

static void file_mark_destroy(struct attachment *attachment)
{
    free(attachment);
}

static void export_destroy(struct attachment *attachment)
{
    struct dmabuf_export *export = CONTAINER_OF(attachment, struct dmabuf_export, attachment);

    close(export->fd);
    free(export);
}

static int export_open(struct dmabuf_pair *pair, const struct pairing *pairing, struct fault *fault)
{
    struct region *memory = pairing->memory.region;
    struct attachment *attachment = pair->passing ? NULL : attachment_find(memory, &export_owner);

    if (!attachment) {
        struct dmabuf_export *export = malloc(sizeof *export);
        int code = export ? region_export(memory, pair->passing ? pairing->memory.offset : 0,
                                          pair->passing ? pairing->length : memory->size,
                                          &export->fd, &export->shift, fault)
                          : fault_no_memory(fault);

        if (code) {
            free(export);
            return code;
        }
        attachment_init(attachment = &export->attachment, &export_owner, export_destroy);
        if (!pair->passing)
            attachment = attachment_keep(memory, attachment);
    }
    pair->export = CONTAINER_OF(attachment, struct dmabuf_export, attachment);
    return 0;
}

static struct attachment *file_mark(struct region *file)
{
    struct attachment *mark = attachment_find(file, &file_owner);

    if (mark || !(mark = malloc(sizeof *mark)))
        return mark;
    attachment_init(mark, &file_owner, file_mark_destroy);
    return attachment_keep(file, mark);
}

int dmabuf_pair_open(const struct pairing *pairing, void **state, struct fault *fault)
{
    struct dmabuf_pair *pair = malloc(sizeof *pair);

    if (!pair || !(pair->file = file_mark(pairing->file))) {
        free(pair);
        return fault_no_memory(fault);
    }
    pair->port = pairing->port;
    pair->passing = !(pairing->memory.flags & ANYDMA_TRAIT_STABLE);
    if (!export_open(pair, pairing, fault)) {
        *state = pair;
        return 0;
    }
    attachment_release(pair->file);
    free(pair);
    return fault->code = -ENOTSUP;
}

void dmabuf_pair_close(void *state)
{
    struct dmabuf_pair *pair = state;

    if (pair->passing) {
        pair->export->attachment.stale = true;
        pair->port->wake(pair->port);
    }
    attachment_release(&pair->export->attachment);
    attachment_release(pair->file);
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

    if (code && index >= 0)
        buffer_table_give(table->buffers, index);
    if (code) {
        free(binding);
        return code;
    }
    *binding =
        (struct binding){.file = pair->file, .export = &pair->export->attachment, .index = index};
    attachment_hold(binding->file);
    attachment_hold(binding->export);
    list_append(table->bindings.next, &binding->link);
    return index;
}

int dmabuf_table_find(struct dmabuf_table *table, const struct dmabuf_pair *pair, int target_fd)
{
    list_for_each (at, &table->bindings) {
        const struct binding *binding = CONTAINER_OF(at, struct binding, link);

        if (binding->file == pair->file && binding->export == &pair->export->attachment) {
            list_remove(at);
            list_append(table->bindings.next, at);
            return binding->index;
        }
    }
    return binding_add(table, pair, target_fd);
}
