#include "storage/buffer_table.h"

#include "base/arith.h"

#include <stdlib.h>

#define WINDOW_SIZE (16 * MIB)

static uint64_t window_count(uint64_t size)
{
    return align_up(size, WINDOW_SIZE) / WINDOW_SIZE;
}

static uint64_t window_length(const struct ring_buffers *buffers, uint64_t number)
{
    return min_u64(WINDOW_SIZE, buffers->size - number * WINDOW_SIZE);
}

struct ring_buffers *ring_buffers_create(unsigned char *base, uint64_t size)
{
    struct ring_buffers *buffers =
        calloc(1, sizeof *buffers + window_count(size) * sizeof buffers->windows[0]);

    if (!buffers)
        return NULL;
    buffers->base = base;
    buffers->size = size;
    for (uint64_t i = 0; i < window_count(size); i++)
        buffers->windows[i].index = -1;
    return buffers;
}

void ring_buffers_refresh(struct ring_buffers *buffers, uint64_t offset, uint64_t length)
{
    for (uint64_t i = offset / WINDOW_SIZE; i < window_count(offset + length); i++)
        atomic_fetch_add(&buffers->windows[i].wanted, 1);
}

static bool buffer_table_set(struct buffer_table *table, int index, void *base, uint64_t length)
{
    struct iovec range = {base, length};

    return io_uring_register_buffers_update_tag(table->uring, (unsigned)index, &range, NULL, 1) > 0;
}

int buffer_table_take(struct buffer_table *table)
{
    if (!table->tried && !io_uring_register_buffers_sparse(table->uring, BUFFER_TABLE_SIZE)) {
        for (; table->free_count < BUFFER_TABLE_SIZE; table->free_count++)
            table->free_indexes[table->free_count] = BUFFER_TABLE_SIZE - 1 - table->free_count;
    }
    table->tried = true;
    return table->free_count ? table->free_indexes[--table->free_count] : -1;
}

void buffer_table_give(struct buffer_table *table, int index)
{
    struct table_entry *entry = &table->entries[index];

    entry->given_back = entry->requests;
    if (!entry->requests && buffer_table_set(table, index, NULL, 0))
        table->free_indexes[table->free_count++] = (uint16_t)index;
}

void buffer_table_request_queued(struct buffer_table *table, int index)
{
    table->entries[index].requests++;
}

void buffer_table_request_ended(struct buffer_table *table, int index)
{
    if (!--table->entries[index].requests && table->entries[index].given_back)
        buffer_table_give(table, index);
}

static void window_unregister(struct buffer_table *table, struct ring_buffers *buffers,
                              uint64_t number)
{
    struct window *window = &buffers->windows[number];

    if (window->index < 0)
        return;
    buffer_table_give(table, window->index);
    table->registered_bytes -= window_length(buffers, number);
    window->index = -1;
}

static void window_register(struct buffer_table *table, struct ring_buffers *buffers,
                            uint64_t number)
{
    int index = buffer_table_take(table);
    uint64_t length = window_length(buffers, number);

    if (index < 0)
        return;
    if (!buffer_table_set(table, index, buffers->base + number * WINDOW_SIZE, length)) {
        table->free_count++;
        return;
    }
    table->registered_bytes += length;
    buffers->windows[number].index = index;
}

int buffer_table_find(struct buffer_table *table, struct ring_buffers *buffers, uint64_t offset,
                      uint64_t length, bool may_register)
{
    uint64_t number = offset / WINDOW_SIZE;
    struct window *window = &buffers->windows[number];

    if (!range_fits(offset % WINDOW_SIZE, length, window_length(buffers, number)))
        return -1;

    unsigned wanted = atomic_load(&window->wanted) + 1;

    if (window->have != wanted && !may_register)
        return -1;
    if (window->have != wanted) {
        window->have = wanted;
        window_unregister(table, buffers, number);
        window_register(table, buffers, number);
    }
    return window->index;
}

void buffer_table_remove(struct buffer_table *table, struct ring_buffers *buffers)
{
    for (uint64_t i = 0; i < window_count(buffers->size); i++)
        window_unregister(table, buffers, i);
    free(buffers);
}
