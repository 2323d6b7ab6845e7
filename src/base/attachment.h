/* What a hop keeps with a region from one op to the next, such as a handle or an exported fd. */
#ifndef BASE_ATTACHMENT_H
#define BASE_ATTACHMENT_H

#include "base/region.h"

/* The start of the hop's own struct. */
struct attachment {
    const void *owner; /* tells one kind from another */
    /* Undoes it and frees it, after the last reference, on any thread, with no lock held. */
    void (*destroy)(struct attachment *attachment);
    struct attachment *next;
    atomic_uint references;
    atomic_bool stale; /* its region has been refreshed or released */
};

/* It starts with one reference, the caller's, and attached to nothing. */
void attachment_init(struct attachment *attachment, const void *owner,
                     void (*destroy)(struct attachment *attachment));

/* A new reference to the region's attachment of that owner, or NULL. */
struct attachment *attachment_find(struct region *region, const void *owner);

/*
 * Lets a file or a stable region keep `attachment`, and returns it; or, if another thread's got
 * there first, releases it and returns that one. The caller has a reference to what is returned.
 */
struct attachment *attachment_keep(struct region *region, struct attachment *attachment);

/*
 * The same for one that holds the region's pages, as they were when it had this serial. If it has
 * been refreshed since, the attachment is not kept, and is stale.
 */
struct attachment *attachment_keep_since(struct region *region, struct attachment *attachment,
                                         uint64_t serial);

void attachment_hold(struct attachment *attachment);
void attachment_release(struct attachment *attachment);

/* Marks a region's attachments stale and lets go of them. Its runtime, if any, is in a calm. */
void attachments_drop(struct region *region);

#endif
