#include "base/heap.h"

#include <stddef.h>

static struct heap_entry *heap_meld(struct heap_entry *a, struct heap_entry *b)
{
    if (!a || !b)
        return a ? a : b;

    struct heap_entry *parent = b->key < a->key ? b : a, *child = parent == a ? b : a;

    child->prev = parent;
    child->next = parent->child;
    if (child->next)
        child->next->prev = child;
    parent->child = child;
    return parent;
}

/* In pairs from the left, then all from the right: that is what keeps removal logarithmic. */
static struct heap_entry *heap_meld_siblings(struct heap_entry *first)
{
    struct heap_entry *pairs = NULL, *top = NULL;

    while (first) {
        struct heap_entry *second = first->next, *rest = second ? second->next : NULL;
        struct heap_entry *pair = heap_meld(first, second);

        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    for (struct heap_entry *rest; pairs; pairs = rest) {
        rest = pairs->next;
        top = heap_meld(top, pairs);
    }
    return top;
}

void heap_add(struct heap_entry **top, struct heap_entry *entry)
{
    entry->child = NULL;
    *top = heap_meld(*top, entry);
}

void heap_remove(struct heap_entry **top, struct heap_entry *entry)
{
    if (entry == *top) {
        *top = NULL;
    } else {
        *(entry->prev->child == entry ? &entry->prev->child : &entry->prev->next) = entry->next;
        if (entry->next)
            entry->next->prev = entry->prev;
    }
    *top = heap_meld(*top, heap_meld_siblings(entry->child));
}
