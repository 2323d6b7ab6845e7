/* Intrusive circular lists. A head and an unlinked entry both point at themselves. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>

struct list {
    struct list *prev, *next;
};

/* The body may remove `at`, and no other entry. */
#define list_for_each(at, head)                                                                    \
    for (struct list * (at) = (head)->next, *at##_next = (at)->next; (at) != (head);               \
         (at) = at##_next, at##_next = (at)->next)

static inline void list_init(struct list *list)
{
    list->prev = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

/* Links `entry` in front of `at`. With a head for `at`, that is the end of the list. */
static inline void list_append(struct list *at, struct list *entry)
{
    entry->prev = at->prev;
    entry->next = at;
    at->prev->next = entry;
    at->prev = entry;
}

/* Harmless on an entry that is not linked. */
static inline void list_remove(struct list *entry)
{
    entry->prev->next = entry->next;
    entry->next->prev = entry->prev;
    list_init(entry);
}

/* The list must not be empty. */
static inline struct list *list_pop(struct list *head)
{
    struct list *entry = head->next;

    head->next = entry->next;
    entry->next->prev = head;
    list_init(entry);
    return entry;
}

#endif
