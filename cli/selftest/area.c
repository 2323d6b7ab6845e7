/* Putting known bytes into regions and checking them. Files and host memory need no library. */
#include "suite.h"

#include "file.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

static bool area_open_file(const struct suite *suite, uint64_t size, struct area *area,
                           struct verdict *verdict)
{
    if (!suite->scratch)
        return verdict_skip(verdict, "no folder takes a scratch file; name one with --scratch");
    area->fd = scratch_open(suite->scratch);
    if (area->fd < 0 || ftruncate(area->fd, (off_t)size))
        return verdict_fail(verdict, "cannot make a scratch file in %s: %m", suite->scratch);
    return verdict_expect(verdict, anydma_region_from_fd(suite->dma, area->fd, NULL, &area->region),
                          0, "making a region of the scratch file");
}

bool area_open(const struct suite *suite, const struct subject *subject, unsigned count,
               struct area *area, struct verdict *verdict)
{
    anydma_region_opts_t opts = ANYDMA_INIT(anydma_region_opts_t);
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    uint64_t size = count * AREA_BYTES;
    int status;

    *area = AREA_CLOSED;
    if (!subject->device)
        return area_open_file(suite, size, area, verdict);
    opts.traits = subject->trait;
    status = anydma_region_alloc(suite->dma, subject->device, size, &opts, &area->region);
    if (!status && !strcmp(subject->device, "host")) {
        status = anydma_region_info(area->region, &info);
        area->host = info.host_pointer;
    }
    return verdict_expect(verdict, status, 0, "allocating");
}

void area_close(struct area *area)
{
    anydma_region_release(area->region);
    if (area->fd >= 0)
        close(area->fd);
}

static bool area_access_device(const struct suite *suite, const struct area *area, uint64_t offset,
                               void *bytes, uint64_t length, bool write, struct verdict *verdict)
{
    anydma_region_t *plain = NULL;
    int status = anydma_region_wrap(suite->dma, bytes, length, NULL, &plain);

    if (!status && write)
        status = anydma_copy(area->region, offset, plain, 0, length, NULL, NULL);
    else if (!status)
        status = anydma_copy(plain, 0, area->region, offset, length, NULL, NULL);
    anydma_region_release(plain);
    return verdict_expect(verdict, status, 0, write ? "filling a region" : "reading a region back");
}

static bool area_write(const struct suite *suite, const struct area *area, uint64_t offset,
                       uint8_t *bytes, uint64_t length, struct verdict *verdict)
{
    offset += area->base;
    if (area->host) {
        memcpy(area->host + offset, bytes, length);
        return true;
    }
    if (area->fd < 0)
        return area_access_device(suite, area, offset, bytes, length, true, verdict);
    if (pwrite(area->fd, bytes, length, (off_t)offset) != (ssize_t)length)
        return verdict_fail(verdict, "cannot write the scratch file; is %s full?", suite->scratch);
    return true;
}

static bool area_read(const struct suite *suite, const struct area *area, uint64_t offset,
                      uint8_t *bytes, uint64_t length, struct verdict *verdict)
{
    offset += area->base;
    if (area->host) {
        memcpy(bytes, area->host + offset, length);
        return true;
    }
    if (area->fd < 0)
        return area_access_device(suite, area, offset, bytes, length, false, verdict);
    if (pread(area->fd, bytes, length, (off_t)offset) != (ssize_t)length)
        return verdict_fail(verdict, "cannot read the scratch file");
    return true;
}

bool area_fill(const struct suite *suite, const struct area *area, struct verdict *verdict)
{
    return area_write(suite, area, 0, suite->data, AREA_BYTES, verdict);
}

/* The index of the first byte that differs, or `length`. */
static uint64_t first_difference(const uint8_t *a, const uint8_t *b, uint64_t length)
{
    uint64_t index = 0;

    if (!memcmp(a, b, length))
        return length;
    while (a[index] == b[index])
        index++;
    return index;
}

bool area_holds(const struct suite *suite, const struct area *area, uint64_t offset,
                const uint8_t *expected, uint64_t length, struct verdict *verdict)
{
    /* Zeroed, or a read that delivers nothing could find the right bytes of an earlier one. */
    uint8_t *found = or_exit(calloc(length, 1));
    bool right = area_read(suite, area, offset, found, length, verdict);
    uint64_t wrong = right ? first_difference(found, expected, length) : length;

    if (wrong < length)
        right = verdict_fail(verdict, "wrong bytes: at offset %" PRIu64 ", %02x instead of %02x",
                             area->base + offset + wrong, found[wrong], expected[wrong]);
    free(found);
    return right;
}

anydma_segment_t span_segment(const struct area *dst, const struct area *src, struct span span)
{
    return (anydma_segment_t){dst->region, dst->base + GUARD_BYTES + span.dst_offset, src->region,
                              src->base + GUARD_BYTES + span.src_offset, span.length};
}

bool span_arm(const struct suite *suite, const struct area *dst, struct span span,
              struct verdict *verdict)
{
    return area_write(suite, dst, span.dst_offset, suite->guard + span.src_offset,
                      span.length + 2 * GUARD_BYTES, verdict);
}

bool span_check(const struct suite *suite, const struct area *dst, struct span span, bool arrived,
                struct verdict *verdict)
{
    uint64_t length = span.length + 2 * GUARD_BYTES;
    uint8_t *expected = memcpy(or_exit(malloc(length)), suite->guard + span.src_offset, length);
    size_t used;
    bool right;

    if (arrived)
        memcpy(expected + GUARD_BYTES, suite->data + GUARD_BYTES + span.src_offset, span.length);
    right = area_holds(suite, dst, span.dst_offset, expected, length, verdict);
    free(expected);
    used = strlen(verdict->detail);
    if (!right)
        snprintf(verdict->detail + used, sizeof(verdict->detail) - used,
                 ", after a copy of %" PRIu64 " bytes from offset %" PRIu64 " to %" PRIu64,
                 span.length, GUARD_BYTES + span.src_offset,
                 dst->base + GUARD_BYTES + span.dst_offset);
    return right;
}

int span_copy(const struct area *dst, const struct area *src, struct span span,
              anydma_copy_opts_t *opts, anydma_op_t **op)
{
    anydma_copy_opts_t defaults = ANYDMA_INIT(anydma_copy_opts_t);
    anydma_segment_t segment = span_segment(dst, src, span);

    if (!opts)
        opts = &defaults;
    opts->timeout_ms = op ? OP_TIMEOUT_MS : 0;
    return anydma_copy(segment.dst, segment.dst_offset, segment.src, segment.src_offset,
                       segment.length, opts, op);
}

bool span_try(const struct suite *suite, const struct area *dst, const struct area *src,
              struct span span, struct verdict *verdict)
{
    anydma_op_t *op = NULL;
    bool right = span_arm(suite, dst, span, verdict) &&
                 verdict_expect(verdict, span_copy(dst, src, span, NULL, &op), 0, "a copy") &&
                 verdict_await(verdict, op, 0, "a copy") &&
                 span_check(suite, dst, span, true, verdict);

    anydma_op_release(op);
    return right;
}
