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

/* A device's path to a disk does not change; nor does a stable region's. Otherwise 0. */
static uint64_t region_identity(const struct region *region)
{
    if (region->place)
        return region->place;
    return region->traits.flags & ANYDMA_TRAIT_STABLE ? (uint64_t)1 << 63 | region->serial : 0;
}

const struct disk_verdict *disk_verdict_find(struct engine *engine, const struct hop *hop,
                                             const struct region *dst, const struct region *src)
{
    list_for_each (at, &engine->disk_verdicts) {
        const struct disk_verdict *verdict = CONTAINER_OF(at, struct disk_verdict, link);

        if (verdict->hop == hop && verdict->dst == region_identity(dst) &&
            verdict->src == region_identity(src))
            return verdict;
    }
    return NULL;
}

static void verdict_record(const struct check *check, const char *refusal)
{
    struct engine *engine = check->engine;
    const struct junction *junction = check->junction;
    uint64_t dst = region_identity(junction->dst.region),
             src = region_identity(junction->src.region);
    struct disk_verdict *verdict = dst && src ? malloc(sizeof *verdict) : NULL;

    if (!verdict)
        return;
    *verdict = (struct disk_verdict){.hop = junction->hop, .dst = dst, .src = src};
    snprintf(verdict->refusal, sizeof verdict->refusal, "%s", refusal);
    pthread_mutex_lock(&engine->lock);
    /* A failure goes in front, to outrank a pass that another thread recorded meanwhile. */
    list_append(*refusal ? engine->disk_verdicts.next : &engine->disk_verdicts, &verdict->link);
    if (++engine->disk_verdict_count > MAX_VERDICTS) {
        verdict = CONTAINER_OF(engine->disk_verdicts.prev, struct disk_verdict, link);
        list_remove(&verdict->link);
        free(verdict);
        engine->disk_verdict_count--;
    }
    pthread_mutex_unlock(&engine->lock);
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

static int check_run(struct check *check)
{
    const struct junction *junction = check->junction;
    const struct use *dst = &junction->dst;
    unsigned char *witness = check->scratch.cpu, *other = witness + WITNESS_SIZE;
    int code = check_find_witness(check);

    for (uint64_t i = 0; !code && i < check->length; i++)
        other[i] = (unsigned char)~witness[i];
    if (code ||
        (code = check_copy(check, dst, junction->dst_offset, &check->host, WITNESS_SIZE, false)))
        return code;
    code =
        check_copy(check, dst, junction->dst_offset, &junction->src, check->witness_offset, true);
    /* Movable memory may be of another kind next time, so a refusal does not speak for it. */
    if (code == -ENOTSUP &&
        ((dst->traits.flags | junction->src.traits.flags) & ANYDMA_TRAIT_STABLE))
        verdict_record(check, check->fault->text);
    if (code ||
        (code = check_copy(check, &check->host, WITNESS_SIZE, dst, junction->dst_offset, false)))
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
