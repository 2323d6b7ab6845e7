/* dma-buf regions on the kernel's own exporters, where this kernel has them. */
#include "support/support.h"

#include <fcntl.h>
#include <linux/dma-heap.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (2 * MB)

static int exporter_open(const char *path, const char *reason)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        skip_because(reason);
    return fd;
}

static int heap_alloc(int access)
{
    int heap = exporter_open("/dev/dma_heap/system", "/dev/dma_heap/system is missing or closed");
    struct dma_heap_allocation_data request = {.len = SIZE, .fd_flags = access | O_CLOEXEC};

    assert_int_equal(ioctl(heap, DMA_HEAP_IOCTL_ALLOC, &request), 0);
    close(heap);
    return (int)request.fd;
}

/* Leaves pattern 2 in the first half, from byte 1. */
static void dmabuf_exercise(anydma_t *dma, int fd)
{
    anydma_region_t *region = region_of_fd(dma, fd), *again = region_of_fd(dma, fd);
    int file_fd = scratch_file(MB, 2);
    anydma_region_t *file = region_of_fd(dma, file_fd);
    anydma_region_info_t info = info_of(region);

    close(fd);
    assert_string_equal(info.device, "dmabuf");
    assert_int_equal(info.size, SIZE);
    assert_int_equal(info.traits, ANYDMA_TRAIT_DMABUF | ANYDMA_TRAIT_STABLE |
                                      ANYDMA_TRAIT_CPU_MAPPED | ANYDMA_TRAIT_HOST_MEMORY);
    region_fill(dma, region, 0, SIZE, 1);
    copy_with(region, 1, file, 0, MB, 0, NULL);
    assert_region(dma, again, 1, MB, 2, 0);
    copy_with(file, 0, region, MB + 4096, MB - 4096, 0, NULL);
    assert_file(file_fd, 0, MB - 4096, 1, MB + 4096);
    assert_status(anydma_copy(region, 1, again, 0, 2, NULL, NULL), -EINVAL);
    anydma_region_release(region);
    anydma_region_release(again);
    anydma_region_release(file);
    close(file_fd);
}

static void udmabuf_is_its_memfd(void **state)
{
    int device = exporter_open("/dev/udmabuf", "/dev/udmabuf is missing or closed");
    int memfd = memfd_create("pages", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    struct udmabuf_create request = {(uint32_t)memfd, UDMABUF_FLAGS_CLOEXEC, 0, SIZE};

    assert_int_equal(ftruncate(memfd, SIZE), 0);
    assert_int_equal(fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    dmabuf_exercise(*state, ioctl(device, UDMABUF_CREATE, &request));
    assert_file(memfd, 1, MB, 2, 0);
    close(memfd);
    close(device);
}

static void system_heap_takes_copies(void **state)
{
    dmabuf_exercise(*state, heap_alloc(O_RDWR));
}

static void read_only_heap_buffer_is_only_a_source(void **state)
{
    static const unsigned char zeros[4096];
    int fd = heap_alloc(O_RDONLY);
    anydma_region_t *region = region_of_fd(*state, fd), *host = region_on(*state, "host", 4096);

    region_fill(*state, host, 0, 4096, 1);
    assert_status(anydma_copy(region, 0, host, 0, 4096, NULL, NULL), -EBADF);
    copy_with(host, 0, region, 0, 4096, 0, NULL);
    assert_memory_equal(info_of(host).host_pointer, zeros, sizeof zeros);
    anydma_region_release(region);
    anydma_region_release(host);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        context_test(udmabuf_is_its_memfd),
        context_test(system_heap_takes_copies),
        context_test(read_only_heap_buffer_is_only_a_source),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
