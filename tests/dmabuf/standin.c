#include "dmabuf/standin.h"

#include "support/support.h"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define WRAPPED(result, name, ...)                                                                 \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)

WRAPPED(int, fstatfs64, int fd, struct statfs *filesystem);
WRAPPED(off_t, lseek64, int fd, off_t offset, int whence);
WRAPPED(int, open64, const char *path, int flags, mode_t mode);
WRAPPED(void *, mmap64, void *hint, size_t size, int protection, int flags, int fd, off_t offset);
WRAPPED(int, munmap, void *address, size_t size);
WRAPPED(int, ioctl, int fd, unsigned long request, void *argument);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct standin_dmabuf dmabufs[4];

static void rule_check(bool holds, const char *rule)
{
    if (holds)
        return;
    fprintf(stderr, "dma-buf stand-in: %s\n", rule);
    abort();
}

static struct standin_dmabuf *dmabuf_of(int fd)
{
    struct standin_dmabuf *found = NULL;
    struct stat file;

    if (fd < 0 || fstat(fd, &file) || fcntl(fd, F_GET_SEALS) < 0)
        return NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < LENGTH_OF(dmabufs); i++)
        found = dmabufs[i].inode == file.st_ino ? &dmabufs[i] : found;
    pthread_mutex_unlock(&lock);
    return found;
}

struct standin_dmabuf *standin_dmabuf_create(const char *exporter, uint64_t size, uint64_t seed)
{
    struct standin_dmabuf *dmabuf = dmabufs;
    int fd = memfd_create("dmabuf", MFD_CLOEXEC);
    void *bytes = malloc(size);
    struct stat file;

    pattern_fill(bytes, size, seed, 0);
    assert_int_equal(pwrite(fd, bytes, size, 0), size);
    assert_int_equal(fstat(fd, &file), 0);
    free(bytes);
    pthread_mutex_lock(&lock);
    while (dmabuf->inode)
        rule_check(++dmabuf < dmabufs + LENGTH_OF(dmabufs), "too many dma-bufs");
    *dmabuf =
        (struct standin_dmabuf){.fd = fd, .exporter = exporter, .size = size, .inode = file.st_ino};
    pthread_mutex_unlock(&lock);
    return dmabuf;
}

void standin_dmabuf_destroy(struct standin_dmabuf *dmabuf)
{
    pthread_mutex_lock(&lock);

    struct standin_dmabuf last = *dmabuf;

    *dmabuf = (struct standin_dmabuf){0};
    pthread_mutex_unlock(&lock);
    close(last.fd);
    assert_int_equal(last.readers + last.writers, 0);
    assert_null(last.mapping);
}

int __wrap_fstatfs64(int fd, struct statfs *filesystem)
{
    int result = __real_fstatfs64(fd, filesystem);

    if (!result && dmabuf_of(fd))
        filesystem->f_type = DMA_BUF_MAGIC;
    return result;
}

/* The kernel answers these two, and keeps no offset. */
off_t __wrap_lseek64(int fd, off_t offset, int whence)
{
    const struct standin_dmabuf *dmabuf = dmabuf_of(fd);

    if (!dmabuf)
        return __real_lseek64(fd, offset, whence);
    if (!offset && (whence == SEEK_END || whence == SEEK_SET))
        return whence == SEEK_END ? (off_t)dmabuf->size : 0;
    errno = EINVAL;
    return -1;
}

int __wrap_open64(const char *path, int flags, mode_t mode)
{
    const char *number = strstr(path, "/fdinfo/");
    const struct standin_dmabuf *dmabuf =
        number ? dmabuf_of((int)strtol(number + strlen("/fdinfo/"), NULL, 10)) : NULL;

    if (!dmabuf)
        return __real_open64(path, flags, mode);

    int fd = memfd_create("fdinfo", MFD_CLOEXEC);

    dprintf(fd, "pos:\t0\nflags:\t02\nmnt_id:\t15\nino:\t7\nsize:\t4096\ncount:\t1\n");
    dprintf(fd, "exp_name:\t%s\nname:\tsystem\n", dmabuf->exporter);
    __real_lseek64(fd, 0, SEEK_SET);
    return fd;
}

void *__wrap_mmap64(void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
    struct standin_dmabuf *dmabuf = dmabuf_of(fd);

    if (dmabuf && dmabuf->mmap_error) {
        errno = dmabuf->mmap_error;
        return MAP_FAILED;
    }

    void *mapping = __real_mmap64(hint, size, protection, flags, fd, offset);

    if (!dmabuf || dmabuf->unwatched || mapping == MAP_FAILED)
        return mapping;
    rule_check((flags & MAP_SHARED) && !offset && size == dmabuf->size, "not one shared mapping");
    pthread_mutex_lock(&lock);
    /* Only the first mapping is watched. */
    if (!dmabuf->mapping) {
        dmabuf->mapping = mapping;
        mprotect(mapping, size, PROT_NONE);
    }
    pthread_mutex_unlock(&lock);
    return mapping;
}

int __wrap_munmap(void *address, size_t size)
{
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < LENGTH_OF(dmabufs); i++) {
        if (dmabufs[i].mapping == address)
            dmabufs[i].mapping = NULL;
    }
    pthread_mutex_unlock(&lock);
    return __real_munmap(address, size);
}

/* With the lock held. Yields an errno. A bracket whose end fails is over all the same. */
static int dmabuf_sync(struct standin_dmabuf *dmabuf, uint64_t flags)
{
    unsigned *open = flags & DMA_BUF_SYNC_WRITE ? &dmabuf->writers : &dmabuf->readers;
    bool end = flags & DMA_BUF_SYNC_END;

    rule_check(!(flags & ~DMA_BUF_SYNC_VALID_FLAGS_MASK), "a sync has unknown flags");
    rule_check(flags & DMA_BUF_SYNC_READ, "a write-only bracket may lose the bytes not written");
    if (dmabuf->interruptions)
        return dmabuf->interruptions-- % 2 ? EINTR : EAGAIN;
    if (!end && dmabuf->begin_error)
        return dmabuf->begin_error;
    rule_check(!end || *open, "a bracket ends that did not begin with the same flags");
    *open += end ? -1 : 1;
    dmabuf->brackets += !end;
    mprotect(dmabuf->mapping, dmabuf->size,
             dmabuf->writers   ? PROT_READ | PROT_WRITE
             : dmabuf->readers ? PROT_READ
                               : PROT_NONE);
    return end ? dmabuf->end_error : 0;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    struct standin_dmabuf *dmabuf = dmabuf_of(fd);

    if (!dmabuf)
        return __real_ioctl(fd, request, argument);
    rule_check(request == DMA_BUF_IOCTL_SYNC, "an ioctl that dma-bufs do not have");
    pthread_mutex_lock(&lock);

    int error = dmabuf_sync(dmabuf, ((struct dma_buf_sync *)argument)->flags);

    pthread_mutex_unlock(&lock);
    errno = error;
    return error ? -1 : 0;
}
