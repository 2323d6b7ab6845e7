/* A buffer's figures. */
#include "buffer/state.h"

static uint64_t site_valid_bytes(anydma_buffer_t *buffer, const struct site *site)
{
    uint64_t bytes = 0;

    for (uint32_t word = 0; word < buffer->word_count; word++) {
        uint64_t valid = 0;

        buffer_for_each_replica (replica, buffer)
            valid |= replica->site == site ? replica->holdings[word].valid : 0;
        word_for_each_chunk (chunk, word, valid)
            bytes += stretch_bytes(buffer, (struct stretch){chunk, chunk + 1});
    }
    return bytes;
}

static void stats_add(anydma_buffer_stats_t *stats, anydma_buffer_t *buffer,
                      const struct site *site)
{
    stats->accesses += site->accesses;
    stats->remote_accesses += site->remote_accesses;
    stats->remote_bytes += site->remote_bytes;
    stats->migrations += site->migrations;
    stats->bytes_in += site->bytes_in;
    stats->bytes_out += site->bytes_out;
    stats->evictions += site->evictions;
    stats->spilled_bytes += site->spilled_bytes;
    stats->valid_bytes += site_valid_bytes(buffer, site);
    buffer_for_each_replica (replica, buffer) {
        if (replica->site == site && !replica->heir && !replica->orphaned)
            stats->allocated_bytes += replica->size;
    }
}

int anydma_buffer_stats(anydma_buffer_t *buffer, const char *device, anydma_buffer_stats_t *stats)
{
    anydma_buffer_stats_t now = {0};
    struct site *site = NULL;
    struct fault fault;

    REQUIRE(buffer);
    REQUIRE(stats);
    REFUSE_INHERITED(buffer->pool->dma);
    if (device && site_find(buffer, device, &site, &fault))
        return error_publish(&fault);
    pthread_mutex_lock(&buffer->pool->lock);
    for (unsigned i = 0; i < buffer->site_count; i++) {
        if (!site || site == &buffer->sites[i])
            stats_add(&now, buffer, &buffer->sites[i]);
    }
    if (site) {
        const struct ledger *ledger = site->ledger;

        now.budget_bytes =
            ledger->budget == UINT64_MAX ? ledger->device->memory_bytes : ledger->budget;
        now.budget_used_bytes = ledger->used;
    }
    pthread_mutex_unlock(&buffer->pool->lock);
    return SIZED_RETURN(stats, &now);
}
