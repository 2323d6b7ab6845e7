/*
 * Importing dma-bufs. The kernel gives an open file one handle for each dma-buf, however often it
 * is imported, and that is the exporting buffer's own handle if it came from that file. The first
 * xrtBOFree closes it for all. So a card lists the dma-bufs that it knows, shares their imports and
 * refuses its own; and dmabufs_lock is held while one is imported or freed.
 */
#include "base/arith.h"
#include "base/pages.h"
#include "device/dmabuf/dmabuf.h"
#include "device/xrt/card.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct xrt_dmabuf {
    struct list link;
    dev_t filesystem;
    ino_t inode;
    void *imported; /* NULL: we exported it */
    unsigned references;
};

static int dmabuf_create(int fd, struct xrt_dmabuf **out, struct fault *fault)
{
    struct stat file;

    if (fstat(fd, &file))
        return fault_errno(fault, errno, "cannot identify the dma-buf");
    *out = malloc(sizeof **out);
    if (!*out)
        return fault_no_memory(fault);
    **out = (struct xrt_dmabuf){.filesystem = file.st_dev, .inode = file.st_ino, .references = 1};
    return 0;
}

int xrt_dmabuf_note_export(struct xrt_card *card, struct xrt_buffer *buffer, struct fault *fault)
{
    int status = dmabuf_create(buffer->fd, &buffer->dmabuf, fault);

    if (status)
        return status;
    pthread_mutex_lock(&card->dmabufs_lock);
    list_append(&card->dmabufs, &buffer->dmabuf->link);
    pthread_mutex_unlock(&card->dmabufs_lock);
    return 0;
}

void xrt_dmabuf_drop(struct xrt_card *card, struct xrt_dmabuf *dmabuf)
{
    pthread_mutex_lock(&card->dmabufs_lock);
    if (!--dmabuf->references) {
        if (dmabuf->imported)
            xrt_api.xrtBOFree(dmabuf->imported);
        list_remove(&dmabuf->link);
        free(dmabuf);
    }
    pthread_mutex_unlock(&card->dmabufs_lock);
}

static struct xrt_dmabuf *card_find(struct xrt_card *card, const struct xrt_dmabuf *wanted)
{
    list_for_each (at, &card->dmabufs) {
        struct xrt_dmabuf *dmabuf = CONTAINER_OF(at, struct xrt_dmabuf, link);

        if (dmabuf->filesystem == wanted->filesystem && dmabuf->inode == wanted->inode)
            return dmabuf;
    }
    return NULL;
}

/*
 * The card's driver takes a page for granted behind every address of a dma-buf. The kernel's own
 * GPU drivers see to that for such an importer, if need be by moving the buffer to system RAM.
 */
static int exporter_check(int fd, struct fault *fault)
{
    char name[DMABUF_NAME_SIZE];

    if (!dmabuf_exporter(fd, name) || dmabuf_exporter_gives_ram(name) || !strcmp(name, "drm") ||
        !strcmp(name, "i915"))
        return 0;
    return fault_set(
        fault, -ENOTSUP, 0,
        "the card's driver needs pages behind a dma-buf, and one from %s may have none", name);
}

/* With the lock held. `*out` becomes `fresh`, or else the entry that was there. */
static int card_import(struct xrt_card *card, int fd, struct xrt_dmabuf *fresh,
                       struct xrt_dmabuf **out, struct fault *fault)
{
    struct xrt_dmabuf *known = card_find(card, fresh);

    if (known && !known->imported)
        return fault_set(fault, -ENOTSUP, 0, "the card cannot import a dma-buf of its own");
    if (known) {
        known->references++;
        *out = known;
        return 0;
    }
    if (exporter_check(fd, fault))
        return fault->code;
    errno = 0;
    fresh->imported = xrt_api.xrtBOImport(card->handle, fd);
    if (!fresh->imported)
        return fault_set(fault, -ENOTSUP, errno,
                         "the card's driver refused the dma-buf; see dmesg");
    list_append(&card->dmabufs, &fresh->link);
    *out = fresh;
    return 0;
}

static void view_release(struct region *view)
{
    struct xrt_buffer *buffer = view->state;

    xrt_dmabuf_drop(xrt_card_of(view), buffer->dmabuf);
    free(buffer);
}

int xrt_import_dmabuf(struct region *view, int fd, struct fault *fault)
{
    static const struct region_ops view_ops = {.release = view_release};
    struct xrt_card *card = xrt_card_of(view);
    struct xrt_buffer *buffer = calloc(1, sizeof *buffer);
    struct xrt_dmabuf *fresh = NULL;
    int status = buffer ? dmabuf_create(fd, &fresh, fault) : fault_no_memory(fault);

    if (status)
        goto free_state;
    pthread_mutex_lock(&card->dmabufs_lock);
    status = card_import(card, fd, fresh, &buffer->dmabuf, fault);
    pthread_mutex_unlock(&card->dmabufs_lock);
    if (buffer->dmabuf != fresh)
        free(fresh);
    if (status)
        goto free_state;
    buffer->kind = XRT_IMPORTED;
    view->buffer = buffer->dmabuf->imported;
    view->traits.page_size = pages_base_size();
    view->ops = &view_ops;
    view->state = buffer;
    return 0;
free_state:
    free(buffer);
    return status;
}
