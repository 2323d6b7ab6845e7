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

static struct xrt_dmabuf *dmabuf_create(int fd, struct fault *fault)
{
    struct stat file;
    struct xrt_dmabuf *dmabuf = fstat(fd, &file) ? NULL : malloc(sizeof *dmabuf);

    if (dmabuf)
        *dmabuf =
            (struct xrt_dmabuf){.filesystem = file.st_dev, .inode = file.st_ino, .references = 1};
    else
        fault_format_errno(fault, errno, "cannot keep track of the dma-buf");
    return dmabuf;
}

int xrt_dmabuf_note_export(struct xrt_card *card, struct xrt_buffer *buffer, struct fault *fault)
{
    buffer->dmabuf = dmabuf_create(buffer->fd, fault);
    if (!buffer->dmabuf)
        return fault->code;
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

/* With the lock held. Yields `fresh`, or the entry that was there already, or NULL. */
static struct xrt_dmabuf *card_import(struct xrt_card *card, int fd, struct xrt_dmabuf *fresh,
                                      struct fault *fault)
{
    struct xrt_dmabuf *known = card_find(card, fresh);

    if (known && !known->imported) {
        fault_format(fault, -ENOTSUP, 0, "the card cannot import a dma-buf of its own");
        return NULL;
    }
    if (known) {
        known->references++;
        return known;
    }
    errno = 0;
    fresh->imported = xrt_api.xrtBOImport(card->handle, fd);
    if (!fresh->imported) {
        fault_format(fault, -ENOTSUP, errno, "the card's driver refused the dma-buf; see dmesg");
        return NULL;
    }
    list_append(&card->dmabufs, &fresh->link);
    return fresh;
}

static struct xrt_dmabuf *dmabuf_import(struct xrt_card *card, int fd, struct fault *fault)
{
    struct xrt_dmabuf *fresh = exporter_check(fd, fault) ? NULL : dmabuf_create(fd, fault);

    if (!fresh)
        return NULL;
    pthread_mutex_lock(&card->dmabufs_lock);

    struct xrt_dmabuf *dmabuf = card_import(card, fd, fresh, fault);

    pthread_mutex_unlock(&card->dmabufs_lock);
    if (dmabuf != fresh)
        free(fresh);
    return dmabuf;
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
    struct xrt_buffer *buffer = calloc(1, sizeof *buffer);

    if (!buffer)
        return fault_no_memory(fault);
    buffer->kind = XRT_IMPORTED;
    buffer->dmabuf = dmabuf_import(xrt_card_of(view), fd, fault);
    if (!buffer->dmabuf) {
        free(buffer);
        return fault->code;
    }
    view->buffer = buffer->dmabuf->imported;
    view->traits.page_size = pages_base_size();
    view->ops = &view_ops;
    view->state = buffer;
    return 0;
}
