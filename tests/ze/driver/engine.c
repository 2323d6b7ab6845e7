/* The copy engine: which memory it may touch, and moving the bytes. */
#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* From this size on, a copy between allocations costs only what has been written in them. */
#define SPARSE_COPY ((uint64_t)1 << 20)

/* The piece of one end that is contiguous for the engine. */
struct span {
    struct block *block; /* NULL: plain host memory */
    unsigned char *bytes;
    uint64_t size;
};

/* The kernel pins the other side of this call, as it would for a GPU. */
static bool pointer_is_pinnable(const unsigned char *pointer)
{
    char byte;
    struct iovec here = {&byte, 1}, there = {(void *)pointer, 1};

    return syscall(SYS_process_vm_readv, getpid(), &here, 1, &there, 1, 0) == 1 || errno != EFAULT;
}

static ze_result_t end_prepare(ze_context_handle_t context, const unsigned char *pointer,
                               uint64_t size, bool *is_host, int *pins)
{
    struct block *block = block_at(context, pointer);

    if (STANDIN_NPU && !block)
        return ZE_RESULT_ERROR_UNINITIALIZED;
    if (block && block->kind == BLOCK_MAPPING)
        return ZE_RESULT_SUCCESS;
    if (block && (STANDIN_NPU || block->kind != BLOCK_MEMMAP)) {
        REQUIRE(block_covers(block, pointer, size), "a copy runs outside its allocation");
        return ZE_RESULT_SUCCESS;
    }
    *is_host = true;
    if (!block)
        block = block_find(NULL, KIND(POINTER_IMPORT), pointer, 1);
    if (block && block_covers(block, pointer, size))
        return ZE_RESULT_SUCCESS;
    block = block_at(NULL, pointer);
    REQUIRE(!block || block->type == ZE_MEMORY_TYPE_HOST, "a copy names another context's memory");

    if (!pointer_is_pinnable(pointer))
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    ++*pins;
    standin_control.bare_copies++;
    return ZE_RESULT_SUCCESS;
}

ze_result_t copy_prepare(struct copy *copy, ze_context_handle_t context, int *pins)
{
    ze_result_t result = end_prepare(context, copy->dst, copy->size, &copy->dst_is_host, pins);

    REQUIRE(copy->size, "a copy of no bytes");
    REQUIRE(copy->dst + copy->size <= copy->src || copy->src + copy->size <= copy->dst,
            "the ends of a copy overlap");
    return result ? result : end_prepare(context, copy->src, copy->size, &copy->src_is_host, pins);
}

static struct span span_take(ze_context_handle_t context, const unsigned char *pointer,
                             uint64_t size, bool is_host)
{
    if (is_host)
        return (struct span){NULL, (unsigned char *)pointer, size};

    struct block *block = block_at(context, pointer);

    REQUIRE(block, "a copy ran into memory that is freed or not mapped");

    uint64_t offset = pointer - block->address;

    block->users++;
    return (struct span){block, block->bytes + offset,
                         size < block->size - offset ? size : block->size - offset};
}

static void span_give_back(const struct span *span)
{
    if (span->block)
        span->block->users--;
}

static bool span_is_remote(const struct span *span, ze_device_handle_t device)
{
    if (!span->block || !span->block->device ||
        device_root(span->block->device) == device_root(device))
        return false;
    REQUIRE(span->block->type == ZE_MEMORY_TYPE_DEVICE &&
                device_reaches(device, span->block->device),
            "a copy names memory that its device cannot reach");
    return true;
}

/* Empties the destination, then copies what is not a hole in the source. */
static bool bytes_move_sparse(const struct span *dst, const struct span *src, uint64_t size)
{
    if (size < SPARSE_COPY || !dst->block || !src->block || dst->block->fd < 0 ||
        src->block->fd < 0)
        return false;

    off_t start = src->bytes - src->block->bytes, end = start + (off_t)size;
    int fd = src->block->fd;

    if (lseek(fd, start, SEEK_HOLE) >= end ||
        fallocate(dst->block->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                  dst->bytes - dst->block->bytes, (off_t)size))
        return false;
    for (off_t at = start; (at = lseek(fd, at, SEEK_DATA)) >= 0 && at < end;) {
        off_t hole = lseek(fd, at, SEEK_HOLE);

        hole = hole < end ? hole : end;
        memcpy(dst->bytes + (at - start), src->bytes + (at - start), hole - at);
        at = hole;
    }
    return true;
}

void copy_run(const struct copy *copy, ze_context_handle_t context, ze_device_handle_t device)
{
    for (uint64_t done = 0; done < copy->size;) {
        uint64_t left = copy->size - done;
        struct span dst = span_take(context, copy->dst + done, left, copy->dst_is_host);
        struct span src = span_take(context, copy->src + done, dst.size, copy->src_is_host);
        bool dst_remote = span_is_remote(&dst, device);
        bool p2p = span_is_remote(&src, device) || dst_remote;

        if (dst_remote && dst.block->resident >> device_root(device)->index & 1)
            standin_control.resident_p2p_copies++;
        pthread_mutex_unlock(&driver_lock);
        if (p2p && SETTINGS.p2p_zeros)
            memset(dst.bytes, 0, src.size);
        else if (!bytes_move_sparse(&dst, &src, src.size))
            memcpy(dst.bytes, src.bytes, src.size);
        pthread_mutex_lock(&driver_lock);
        span_give_back(&dst);
        span_give_back(&src);
        done += src.size;
    }
}
