/* An intrusive pairing heap: the least key first, with removal of any entry and no allocation. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include <stdint.h>

struct heap_entry {
    uint64_t key;
    struct heap_entry *child, *next;
    struct heap_entry *prev; /* the sibling before it, or else its parent */
};

/* `*top` is the least entry, or NULL. */
void heap_add(struct heap_entry **top, struct heap_entry *entry);
void heap_remove(struct heap_entry **top, struct heap_entry *entry);

#endif
