#include "base/attachment.h"

#include "base/fork.h"

#include <pthread.h>

/* Guards every region's list. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void attachments_forget(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}
AFTER_FORK(attachments_forget)

void attachment_init(struct attachment *attachment, const void *owner,
                     void (*destroy)(struct attachment *attachment))
{
    *attachment = (struct attachment){owner, destroy, NULL, 1, false};
}

void attachment_hold(struct attachment *attachment)
{
    atomic_fetch_add(&attachment->references, 1);
}

void attachment_release(struct attachment *attachment)
{
    if (atomic_fetch_sub(&attachment->references, 1) == 1)
        attachment->destroy(attachment);
}

/* Holds what it returns: the owner's attachment, or else `fresh`, which it adds, or else NULL. */
static struct attachment *attachment_look_up(struct region *region, const void *owner,
                                             struct attachment *fresh, const uint64_t *serial)
{
    pthread_mutex_lock(&lock);

    struct attachment *found = region->attachments;

    while (found && found->owner != owner)
        found = found->next;
    if (!found && fresh && (!serial || *serial == region->serial)) {
        fresh->next = region->attachments;
        region->attachments = found = fresh;
    }
    if (found)
        attachment_hold(found);
    pthread_mutex_unlock(&lock);
    return found;
}

struct attachment *attachment_find(struct region *region, const void *owner)
{
    return attachment_look_up(region, owner, NULL, NULL);
}

struct attachment *attachment_keep(struct region *region, struct attachment *attachment)
{
    struct attachment *kept = attachment_look_up(region, attachment->owner, attachment, NULL);

    if (kept != attachment)
        attachment_release(attachment);
    return kept;
}

/* A refresh changes the serial before it takes the lock to drop what is kept. */
struct attachment *attachment_keep_since(struct region *region, struct attachment *attachment,
                                         uint64_t serial)
{
    struct attachment *kept = attachment_look_up(region, attachment->owner, attachment, &serial);

    if (!kept) {
        attachment->stale = true;
        return attachment;
    }
    if (kept != attachment)
        attachment_release(attachment);
    return kept;
}

void attachments_drop(struct region *region)
{
    pthread_mutex_lock(&lock);

    struct attachment *attachment = region->attachments;

    region->attachments = NULL;
    pthread_mutex_unlock(&lock);
    for (struct attachment *next; attachment; attachment = next) {
        next = attachment->next;
        attachment->stale = true;
        attachment_release(attachment);
    }
}
