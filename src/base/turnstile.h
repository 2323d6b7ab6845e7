/* Keeps slow work to a few of a lane's threads. Whoever ends one piece does the next. */
#ifndef BASE_TURNSTILE_H
#define BASE_TURNSTILE_H

#include "base/list.h"

#include <pthread.h>

struct turnstile {
    pthread_mutex_t lock;
    unsigned inside;
    struct list waiting;
};

static inline void turnstile_init(struct turnstile *turnstile)
{
    pthread_mutex_init(&turnstile->lock, NULL);
    turnstile->inside = 0;
    list_init(&turnstile->waiting);
}

static inline void turnstile_destroy(struct turnstile *turnstile)
{
    pthread_mutex_destroy(&turnstile->lock);
}

/* True if the work may begin. Otherwise turnstile_leave() gives `link` to one who is inside. */
static inline bool turnstile_enter(struct turnstile *turnstile, unsigned limit, struct list *link)
{
    pthread_mutex_lock(&turnstile->lock);

    bool now = turnstile->inside < limit;

    turnstile->inside += now;
    if (!now)
        list_append(&turnstile->waiting, link);
    pthread_mutex_unlock(&turnstile->lock);
    return now;
}

/* The work that has waited longest, which is now the caller's to do; or NULL. */
static inline struct list *turnstile_leave(struct turnstile *turnstile)
{
    pthread_mutex_lock(&turnstile->lock);

    struct list *next = list_empty(&turnstile->waiting) ? NULL : list_pop(&turnstile->waiting);

    turnstile->inside -= !next;
    pthread_mutex_unlock(&turnstile->lock);
    return next;
}

#endif
