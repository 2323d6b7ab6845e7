/*
 * The first-use check of a p2p route between a disk and a device. Behind a translating IOMMU the
 * kernel reports success and the bytes go astray, so one block goes both by that route and the
 * ordinary way, and the two are compared. It lands in the op's own destination, which is about to
 * be overwritten, so the check works on any memory and allocates nothing in a runtime.
 */
#include "engine/engine.h"

#include "base/arith.h"
#include "base/pages.h"
#include "storage/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define WITNESS_SIZE (64 * KIB)
#define WITNESS_TRIES 16
#define MAX_VERDICTS 256

struct check {
    struct engine *engine;
    struct junction *junction;
    struct region scratch; /* the witness, then as much again for what is compared with it */
    struct use host;
    uint64_t length, witness_offset;
    struct fault *fault;
};

/* Stable memory's own, which no place has; otherwise 0. */
static uint64_t region_identity(const struct region *region)
{
    return region->traits.flags & ANYDMA_TRAIT_STABLE ? (uint64_t)1 << 63 | region->serial : 0;
}

/*
 * Equal for regions that have one path to the other end. A filesystem has the device number of its
 * disk, but not its abilities; and a device's host memory says nothing of its BAR.
 */
static uint64_t path_identity(const struct use *use)
{
    const struct region *region = use->region;
    bool variant =
        region->file ? region->file->type == S_IFBLK : use->traits.flags & ANYDMA_TRAIT_HOST_MEMORY;

    if (!region->place)
        return region_identity(region);
    return ((uint64_t)region->place << 1 | variant) & INT64_MAX;
}

static bool use_is(const struct use *use, uint64_t identity)
{
    return identity == path_identity(use) || identity == region_identity(use->region);
}

const struct disk_verdict *disk_verdict_find(struct engine *engine, const struct hop *hop,
                                             const struct use *dst, const struct use *src)
{
    const struct disk_verdict *found = NULL;

    /* A failure outranks a pass, which may be of another region or another thread. */
    list_for_each (at, &engine->disk_verdicts) {
        const struct disk_verdict *verdict = CONTAINER_OF(at, struct disk_verdict, link);

        if (verdict->hop == hop && use_is(dst, verdict->dst) && use_is(src, verdict->src) &&
            (!found || *verdict->refusal))
            found = verdict;
    }
    return found;
}

static void verdict_add(const struct check *check, uint64_t dst, uint64_t src, const char *refusal)
{
    struct engine *engine = check->engine;
    struct disk_verdict *verdict = dst && src ? malloc(sizeof *verdict) : NULL;

    if (!verdict)
        return;
    *verdict = (struct disk_verdict){.hop = check->junction->hop, .dst = dst, .src = src};
    snprintf(verdict->refusal, sizeof verdict->refusal, "%s", refusal);
    pthread_mutex_lock(&engine->lock);
    list_append(&engine->disk_verdicts, &verdict->link);
    if (engine->disk_verdict_count == MAX_VERDICTS)
        free(CONTAINER_OF(list_pop(&engine->disk_verdicts), struct disk_verdict, link));
    else
        engine->disk_verdict_count++;
    pthread_mutex_unlock(&engine->lock);
}

/*
 * Right bytes and wrong ones both speak for the whole path, and wrong ones for both directions: a
 * write could fetch the witness from the very place to which a read has just misdelivered it.
 */
static void verdict_record(const struct check *check, const char *refusal)
{
    uint64_t to = path_identity(&check->junction->dst), from = path_identity(&check->junction->src);

    verdict_add(check, to, from, refusal);
    if (*refusal)
        verdict_add(check, from, to, refusal);
}

/* A refusal may be of this buffer alone, and movable memory may be another buffer next time. */
static int verdict_record_refusal(const struct check *check)
{
    const struct use *dst = &check->junction->dst, *src = &check->junction->src;

    verdict_add(check, dst->region->file ? path_identity(dst) : region_identity(dst->region),
                src->region->file ? path_identity(src) : region_identity(src->region),
                check->fault->text);
    return -ENOTSUP;
}

/* A blocking copy of one witness: by the hop on trial, or by any route but a disk's p2p. */
static int check_copy(const struct check *check, const struct use *dst, uint64_t dst_offset,
                      const struct use *src, uint64_t src_offset, bool on_trial)
{
    struct op *op = op_create(check->engine, 1);
    uint64_t length = check->length;

    if (!op)
        return fault_no_memory(check->fault);
    op->uses[op->use_count++] = (struct use){dst->region, dst->traits,
                                             .written = {dst_offset, dst_offset + length, length}};
    op->uses[op->use_count++] =
        (struct use){src->region, src->traits, .read = {src_offset, src_offset + length, length}};
    op->segments[op->segment_count++] =
        (struct segment){dst_offset, src_offset, length, length, 0, 1, 0, false};
    op->total_bytes = length;
    op->blocking = true;
    if (on_trial) {
        op->flags = ANYDMA_COPY_P2P_WRITE;
        op->forced = (struct route){1, {check->junction->hop}, .seconds = 0};
        op->borrowed = check->junction;
    }

    int code = engine_submit(op, check->fault);

    if (!code && (code = op->fault.code))
        *check->fault = op->fault;
    if (code == -ENOTSUP && op->refusals)
        fault_format(check->fault, code, 0, "%s", op->refusals->text);
    op_free(op);
    return code;
}

static int check_read_source(const struct check *check, uint64_t into)
{
    return check_copy(check, &check->host, into, &check->junction->src, check->witness_offset,
                      false);
}

static bool bytes_are_alike(const unsigned char *bytes, uint64_t length)
{
    return !memcmp(bytes, bytes + 1, length - 1);
}

/* A hole is read without the disk, and a broken route tends to give all zeros or all ones. */
static int check_find_witness(struct check *check)
{
    const struct junction *junction = check->junction;
    const struct file *file = junction->src.region->file;
    uint64_t first = junction->src_offset, span = junction->length - check->length;

    for (unsigned i = 0; i < (file ? 2 : 1) * WITNESS_TRIES; i++) {
        /* Any block of a file will do, if the op's own range has none. */
        if (i == WITNESS_TRIES) {
            first = 0;
            span = junction->src.size - check->length;
        }

        uint64_t skip = span / (WITNESS_TRIES - 1) * (i % WITNESS_TRIES);

        if (file && !(junction->src.traits.flags & TRAIT_DIRECT_FD))
            skip = min_u64(file_next_data(file, first + skip) - first, span);
        skip = align_down(skip, junction->block);
        if (i % WITNESS_TRIES && first + skip == check->witness_offset)
            continue;
        check->witness_offset = first + skip;
        if (!check_read_source(check, 0) && !bytes_are_alike(check->scratch.cpu, check->length))
            return 0;
    }
    return fault_set(check->fault, -ENOTSUP, 0,
                     "its first-use check needs a written block whose bytes are not all alike, and "
                     "found none in %s",
                     junction->src.region->label);
}

static int check_try_hop(const struct check *check, uint64_t src_offset)
{
    const struct junction *junction = check->junction;

    return check_copy(check, &junction->dst, junction->dst_offset, &junction->src, src_offset,
                      true);
}

static int check_compare(const struct check *check)
{
    const struct junction *junction = check->junction;
    const unsigned char *witness = check->scratch.cpu, *other = witness + WITNESS_SIZE;
    int code =
        check_copy(check, &check->host, WITNESS_SIZE, &junction->dst, junction->dst_offset, false);

    if (code)
        return code;
    if (!memcmp(witness, other, check->length)) {
        verdict_record(check, "");
        return 0;
    }

    /* Someone may have written to the witness meanwhile, and then the route is not to blame. */
    bool steady = !check_read_source(check, WITNESS_SIZE) && !memcmp(witness, other, check->length);

    fault_format(check->fault, -ENOTSUP, 0,
                 "it failed its first-use check: the transfer reported success but delivered wrong "
                 "bytes; look at the IOMMU in `anydma info`");
    if (steady)
        verdict_record(check, check->fault->text);
    return -ENOTSUP;
}

static int check_run(struct check *check)
{
    const struct junction *junction = check->junction;
    unsigned char *witness = check->scratch.cpu, *other = witness + WITNESS_SIZE;
    int code;

    /* First of all, so that a hop that is refused outright leaves the destination as it was. */
    if (check_try_hop(check, junction->src_offset) == -ENOTSUP)
        return verdict_record_refusal(check);
    if ((code = check_find_witness(check)))
        return code;
    for (uint64_t i = 0; i < check->length; i++)
        other[i] = (unsigned char)~witness[i];
    if ((code = check_copy(check, &junction->dst, junction->dst_offset, &check->host, WITNESS_SIZE,
                           false)))
        return code;
    code = check_try_hop(check, check->witness_offset);
    /* The same block has just gone the ordinary way, so this is the path's fault, not the medium's.
     */
    if (code == -EIO)
        fault_format(check->fault, code = -ENOTSUP, 0,
                     "it failed its first-use check with an I/O error that the ordinary route does "
                     "not have; look at the IOMMU and ACS in `anydma info`");
    if (code == -ENOTSUP)
        return verdict_record_refusal(check);
    return code ? code : check_compare(check);
}

int disk_check(struct engine *engine, struct junction *junction, struct fault *fault)
{
    bool reading = junction->src.region->file;
    struct check check = {engine, junction, .length = min_u64(junction->length, WITNESS_SIZE),
                          .fault = fault};
    struct pages pages;

    junction->block = split_block(&(reading ? &junction->src : &junction->dst)->traits,
                                  &(reading ? &junction->dst : &junction->src)->traits, !reading);
    if (junction->block > WITNESS_SIZE || (junction->dst.traits.flags & TRAIT_WRITE_ONLY))
        return fault_set(fault, -ENOTSUP, 0, "its first-use check cannot read a block of %s back",
                         junction->dst.region->label);
    if (pages_map(&pages, 2 * WITNESS_SIZE, 0, fault))
        return fault->code;
    check.scratch = (struct region){.size = 2 * WITNESS_SIZE,
                                    .traits.flags = TRAITS_OF_HOST,
                                    .cpu = pages.base,
                                    .label = "host",
                                    .references = 1};
    check.host = (struct use){&check.scratch, .traits = check.scratch.traits};

    int code = check_run(&check);

    pages_unmap(&pages);
    return code;
}
