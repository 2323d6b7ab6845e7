/* Making a buffer, and freeing it. */
#include "buffer/state.h"

#include "device/calm.h"
#include "device/domain.h"
#include "storage/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_CHUNK_SIZE (2 * MIB)
#define MIN_CHUNK_SIZE (4 * KIB)
#define MAX_CHUNK_SIZE GIB
#define MAX_CHUNKS (1U << 24)
/* Keeping this much in host memory is cheap, and leaves the choice of a device open. */
#define SMALL_DATA (2 * MIB)

void *lines_alloc(size_t size)
{
    void *lines = aligned_alloc(CACHE_LINE, align_up(size, CACHE_LINE));

    return lines ? memset(lines, 0, size) : NULL;
}

void buffer_free(anydma_buffer_t *buffer)
{
    struct pool *pool = buffer->pool;
    anydma_t *dma = pool->dma;

    for (unsigned i = 0; i < buffer->site_count; i++) {
        if (buffer->sites[i].domain)
            domain_release(buffer->sites[i].domain);
    }
    free(buffer->credits);
    free(buffer);
    pool_release(pool);
    context_release(dma);
}

void buffer_drop(anydma_buffer_t *buffer)
{
    if (--buffer->references)
        return;
    buffer_for_each_replica (replica, buffer)
        replica_drop(replica);
    list_append(&buffer->pool->dead_buffers, &buffer->link);
}

static int origin_check(anydma_t *dma, uint64_t size, const anydma_buffer_opts_t *opts,
                        struct fault *fault)
{
    const struct region *origin = &opts->origin->region;
    uint64_t has = origin->size;

    if (opts->origin->dma != dma)
        return fault_set(fault, -EINVAL, 0, "the origin belongs to another context");
    if (origin->file && file_size(origin->file, &has, fault))
        return fault->code;
    if (!range_fits(opts->origin_offset, size, has))
        return fault_set(fault, -ERANGE, 0,
                         "a buffer of %" PRIu64 " bytes from offset %" PRIu64
                         " runs past the end of %s, which has %" PRIu64,
                         size, opts->origin_offset, origin->label, has);
    if (origin->traits.flags & TRAIT_WRITE_ONLY)
        return fault_set(fault, -EBADF, 0, "cannot fill a buffer from %s: it is write-only",
                         origin->label);
    if ((opts->flags & ANYDMA_BUFFER_ADOPT) && (origin->traits.flags & ANYDMA_TRAIT_READ_ONLY))
        return fault_set(fault, -EBADF, 0, "cannot adopt %s: it could not be written back",
                         origin->label);
    return 0;
}

static int opts_read(anydma_buffer_opts_t *opts, const anydma_buffer_opts_t *given, uint64_t size,
                     struct fault *fault)
{
    if (SIZED_READ(opts, given, fault))
        return fault->code;

    uint64_t chunk = opts->chunk_size = opts->chunk_size ? opts->chunk_size : DEFAULT_CHUNK_SIZE;

    if (opts->flags & ~ANYDMA_BUFFER_ADOPT)
        return fault_set(fault, -EINVAL, 0, "unknown buffer flags 0x%x", opts->flags);
    if (opts->policy > ANYDMA_POLICY_RESIDENT)
        return fault_set(fault, -EINVAL, 0, "unknown buffer policy %u", opts->policy);
    if (chunk < MIN_CHUNK_SIZE || chunk > MAX_CHUNK_SIZE || (chunk & (chunk - 1)))
        return fault_set(fault, -EINVAL, 0,
                         "a chunk of %" PRIu64 " bytes is not a power of two from 4 KiB to 1 GiB",
                         chunk);
    if (size > chunk * MAX_CHUNKS)
        return fault_set(fault, -EINVAL, 0,
                         "a buffer has at most %u chunks, which %" PRIu64
                         " bytes exceed; raise chunk_size",
                         MAX_CHUNKS, size);
    if (opts->data && opts->origin)
        return fault_set(fault, -EINVAL, 0, "a buffer starts from `data` or `origin`, not both");
    if (!opts->origin && ((opts->flags & ANYDMA_BUFFER_ADOPT) || opts->origin_offset))
        return fault_set(fault, -EINVAL, 0, "ANYDMA_BUFFER_ADOPT and origin_offset need `origin`");
    return 0;
}

static anydma_buffer_t *buffer_alloc(struct pool *pool, uint64_t size, size_t devices,
                                     const anydma_buffer_opts_t *opts)
{
    uint32_t chunks = (size + opts->chunk_size - 1) / opts->chunk_size, words = (chunks + 63) / 64;
    anydma_buffer_t *buffer = lines_alloc(sizeof *buffer + (devices + 1) * sizeof *buffer->sites +
                                          (words + 1) * sizeof *buffer->defined);

    if (!buffer)
        return NULL;
    context_hold(pool->dma);
    buffer->pool = pool;
    buffer->size = size;
    buffer->chunk_shift = __builtin_ctzll(opts->chunk_size);
    buffer->chunk_count = chunks;
    buffer->word_count = words;
    buffer->policy = opts->policy;
    buffer->references = 1;
    buffer->defined = (uint64_t *)&buffer->sites[devices + 1];
    list_init(&buffer->replicas);
    list_init(&buffer->claims);
    list_init(&buffer->movers);
    return buffer;
}

/* Nothing else knows the buffer yet, and an origin is in no ledger, so this needs no lock. */
static int buffer_take_origin(anydma_buffer_t *buffer, const anydma_buffer_opts_t *opts,
                              struct fault *fault)
{
    const struct region *region = &opts->origin->region;
    struct stretch all = buffer_stretch(buffer);

    buffer->adopted = opts->flags & ANYDMA_BUFFER_ADOPT;

    struct site *site =
        buffer->adopted && !region->traits.peer ? site_of_device(buffer, region->device) : NULL;

    buffer->origin = replica_create(buffer, site, opts->origin, opts->origin_offset, all);
    if (!buffer->origin)
        return fault_no_memory(fault);
    stretch_for_each_word (word, all) {
        struct holding *holding = &buffer->origin->holdings[word];

        buffer->defined[word] = holding->valid = holding->forecast = stretch_bits(all, word);
    }
    return 0;
}

static int buffer_load(anydma_buffer_t *buffer, struct site *site, anydma_region_t *data,
                       uint32_t flags)
{
    anydma_access_t access = {buffer, .mode = ANYDMA_ACCESS_OVERWRITE};
    /* The replica whose memory it takes over may have a use that is waiting for the caller. */
    const anydma_copy_opts_t opts = {.timeout_ms = flags ? CALM_PATIENCE_MS : 0};
    anydma_use_t *use;
    int code =
        anydma_use_begin(site->name, &access, 1, flags | ANYDMA_USE_LOCAL, &opts, &use, NULL);

    if (code)
        return code;
    code = anydma_copy(access.region, access.region_offset, data, 0, buffer->size, NULL, NULL);
    pthread_mutex_lock(&buffer->pool->lock);
    site->accesses--;
    use_end(use);
    pool_unlock(buffer->pool);
    return code;
}

static int buffer_take_data(anydma_buffer_t *buffer, const void *bytes, struct fault *fault)
{
    const anydma_region_opts_t opts = {.flags = ANYDMA_REGION_READ_ONLY, .label = "the data"};
    struct site *host = site_of_host(buffer);
    struct site *site = buffer->preferred ? buffer->preferred : buffer->sites;
    anydma_region_t *data;
    int code = anydma_region_wrap(buffer->pool->dma, (void *)bytes, buffer->size, &opts, &data);

    if (!code) {
        /* The device is only a hint, so it is not worth a wait or a refusal. */
        code = buffer->size > SMALL_DATA && site != host
                   ? buffer_load(buffer, site, data, ANYDMA_USE_NO_WAIT)
                   : -EAGAIN;
        if (code == -EAGAIN || code == -ENOMEM || code == -ETIMEDOUT)
            code = buffer_load(buffer, host, data, 0);
        anydma_region_release(data);
    }
    return code ? fault_set(fault, code, 0, "%s", anydma_last_error()) : 0;
}

static int buffer_open(anydma_buffer_t *buffer, const char *const *devices, size_t count,
                       const anydma_buffer_opts_t *opts, struct fault *fault)
{
    if (sites_open(buffer, devices, count, opts, fault))
        return fault->code;
    if (opts->preferred && site_find(buffer, opts->preferred, &buffer->preferred, fault))
        return fault_prefix(fault, "cannot prefer that device");
    if (!policy_open(buffer))
        return fault_no_memory(fault);
    if ((opts->origin && buffer_take_origin(buffer, opts, fault)) ||
        (opts->data && buffer_take_data(buffer, opts->data, fault)))
        return fault->code;
    pthread_mutex_lock(&buffer->pool->lock);
    buffer->unspread = opts->policy == ANYDMA_POLICY_RESIDENT ||
                       (opts->policy == ANYDMA_POLICY_STAY && buffer->preferred);
    pthread_mutex_unlock(&buffer->pool->lock);
    return 0;
}

int anydma_buffer_create(anydma_t *dma, uint64_t size, const char *const *devices, size_t count,
                         const anydma_buffer_opts_t *opts, anydma_buffer_t **out)
{
    anydma_buffer_opts_t settings;
    struct fault fault;
    struct pool *pool;

    REQUIRE(out);
    *out = NULL;
    REQUIRE(devices || !count);
    if (count > ANYDMA_MAX_BUFFER_DEVICES) {
        fault_format(&fault, -EINVAL, 0, "a buffer is for at most %d devices, not %zu",
                     ANYDMA_MAX_BUFFER_DEVICES, count);
        return error_publish(&fault);
    }
    if (context_check(dma, &fault) || opts_read(&settings, opts, size, &fault) ||
        (settings.origin && origin_check(dma, size, &settings, &fault)) ||
        pool_acquire(dma, &pool, &fault))
        return error_publish(&fault);

    anydma_buffer_t *buffer = buffer_alloc(pool, size, count, &settings);

    if (!buffer) {
        pool_release(pool);
        (void)fault_no_memory(&fault);
        return error_publish(&fault);
    }
    if (!buffer_open(buffer, devices, count, &settings, &fault)) {
        *out = buffer;
        return 0;
    }
    pthread_mutex_lock(&pool->lock);
    buffer->released = true;
    buffer_drop(buffer);
    pool_unlock(pool);
    return error_publish(&fault);
}
