/* Disks against p2p memory on a real kernel. The argument is the machine that ./run has booted. */
#include "support/rig.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (4 * MB)
#define STALE 99             /* the pattern that a destination holds beforehand */
#define BAD_SECTOR (20 * MB) /* where ./run has QEMU fail every read of the disk "bad" */
#define P2P_WRITE ANYDMA_COPY_P2P_WRITE
#define UNREACHABLE "cannot reach"
#define WRONG_BYTES "wrong bytes"

/* A disk or a file, and memory on the device, in a context that has learned nothing yet. */
struct pair {
    struct rig rig;
    int fd;
    anydma_region_t *disk, *memory;
    uint64_t seed; /* of the disk's first SIZE bytes */
};

/* Each use has a new pattern, so that nothing passes on what an earlier test left behind. */
static uint64_t seed_next(void)
{
    static uint64_t seed = 1000;

    return seed++;
}

static void file_fill(int fd, uint64_t offset, uint64_t length, uint64_t seed)
{
    unsigned char *bytes = malloc(length);

    pattern_fill(bytes, length, seed, offset);
    assert_int_equal(pwrite(fd, bytes, length, (off_t)offset), length);
    free(bytes);
    file_evict(fd);
}

/* `place` is a block device, or a folder in which to make a file. */
static void pair_open_blank(struct pair *pair, const char *place, const char *device)
{
    bool raw = !strncmp(place, "disks/", strlen("disks/"));

    pair->fd = open(place, O_RDWR | O_CLOEXEC | (raw ? 0 : O_TMPFILE), 0600);
    assert_true(pair->fd >= 0);
    pair->seed = seed_next();
    rig_open(&pair->rig, "", 0);
    pair->disk = rig_keep(&pair->rig, region_of_fd(pair->rig.dma, pair->fd));
    pair->memory = rig_region(&pair->rig, device, SIZE, STALE);
}

static void pair_open(struct pair *pair, const char *place, const char *device)
{
    pair_open_blank(pair, place, device);
    file_fill(pair->fd, 0, SIZE, pair->seed);
}

static void pair_close(struct pair *pair)
{
    rig_close(&pair->rig);
    close(pair->fd);
}

static anydma_result_t pair_read(struct pair *pair, uint32_t flags)
{
    anydma_result_t result = copy_with(pair->memory, 0, pair->disk, 0, SIZE, flags, NULL);

    assert_pattern(info_of(pair->memory).host_pointer, SIZE, pair->seed, 0);
    return result;
}

static anydma_result_t pair_write(struct pair *pair, uint32_t flags)
{
    pair->seed = seed_next();
    pattern_fill(info_of(pair->memory).host_pointer, SIZE, pair->seed, 0);

    anydma_result_t result = copy_with(pair->disk, 0, pair->memory, 0, SIZE, flags, NULL);

    file_evict(pair->fd);
    assert_file(pair->fd, 0, SIZE, pair->seed, 0);
    file_evict(pair->fd);
    return result;
}

static void assert_p2p(anydma_result_t result)
{
    if (!result.direct)
        fail_msg("not direct: %s", result.message);
    assert_route(result, "p2p-direct");
    assert_int_equal(result.staged_bytes, 0);
    assert_int_equal(result.direct_bytes, result.total_bytes);
}

static void assert_fell_back(anydma_result_t result, const char *reason)
{
    assert_false(result.direct);
    assert_int_equal(result.direct_bytes, 0);
    assert_contains(result.message, reason);
}

static void check_direct(const char *place, const char *device)
{
    struct pair pair;

    pair_open(&pair, place, device);
    assert_p2p(pair_read(&pair, 0));
    assert_p2p(pair_write(&pair, P2P_WRITE));
    region_fill(pair.rig.dma, pair.memory, 0, SIZE, STALE);
    assert_p2p(pair_read(&pair, ANYDMA_COPY_DIRECT_ONLY));
    pair_close(&pair);
}

/* Each of the four goes first once, so that each has to find out for itself. */
static void check_indirect(const char *place, const char *reason)
{
    anydma_copy_opts_t direct = {.flags = ANYDMA_COPY_DIRECT_ONLY | P2P_WRITE};

    for (unsigned first = 0; first < 4; first++) {
        struct pair pair;

        pair_open(&pair, place, "p2pmem:0");
        if (first == 1)
            assert_fell_back(pair_write(&pair, P2P_WRITE), "");
        if (first == 2) {
            assert_status(anydma_copy(pair.memory, 0, pair.disk, 0, SIZE, &direct, NULL), -ENOTSUP);
            assert_contains(anydma_last_error(), reason);
        }
        if (first == 3) {
            assert_status(anydma_copy(pair.disk, 0, pair.memory, 0, SIZE, &direct, NULL), -ENOTSUP);
            /* An outright refusal leaves the disk as it was. Wrong bytes show only once written. */
            if (!strcmp(reason, WRONG_BYTES))
                file_fill(pair.fd, 0, SIZE, pair.seed);
        }
        region_fill(pair.rig.dma, pair.memory, 0, SIZE, STALE);
        assert_fell_back(pair_read(&pair, 0), reason);
        pair_close(&pair);
    }
}

static void drive_reaches_its_own_memory(void **state)
{
    (void)state;
    check_direct("disks/owner", "p2pmem:0");
    check_direct("disks/second", "p2pmem:1");
}

static void raw_drive_on_the_switch_is_direct(void **state)
{
    (void)state;
    check_direct("disks/near", "p2pmem:0");
}

static void ext4_is_direct(void **state)
{
    (void)state;
    check_direct("ext4", "p2pmem:0");
}

static void xfs_is_direct(void **state)
{
    (void)state;
    check_direct("xfs", "p2pmem:0");
}

static void new_file_is_written_directly(void **state)
{
    static const char *const places[] = {"ext4", "xfs"};
    struct pair pair;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(places); i++) {
        pair_open_blank(&pair, places[i], "p2pmem:0");
        assert_p2p(pair_write(&pair, P2P_WRITE));
        assert_int_equal(lseek(pair.fd, 0, SEEK_END), SIZE);
        pair_close(&pair);
    }
}

static void writes_are_direct_only_on_request(void **state)
{
    struct pair pair;

    (void)state;
    pair_open(&pair, "ext4", "p2pmem:0");
    assert_p2p(pair_read(&pair, 0));
    assert_fell_back(pair_write(&pair, 0), "P2P_WRITE");
    pair_close(&pair);
}

static void only_the_edges_are_not_direct(void **state)
{
    const uint64_t at = 100, length = SIZE - 333;
    struct pair pair;

    (void)state;
    pair_open(&pair, "xfs", "p2pmem:0");

    const unsigned char *bytes = info_of(pair.memory).host_pointer;
    anydma_result_t result = copy_with(pair.memory, at, pair.disk, at, length, 0, NULL);

    assert_route(result, "p2p-direct");
    assert_in_range(result.direct_bytes, length - 8 * KB, length - 1);
    assert_pattern(bytes, at, STALE, 0);
    assert_pattern(bytes + at, length, pair.seed, at);
    assert_pattern(bytes + at + length, SIZE - at - length, STALE, at + length);

    region_fill(pair.rig.dma, pair.memory, 0, SIZE, 1);
    assert_route(copy_with(pair.disk, at, pair.memory, at, length, P2P_WRITE, NULL), "p2p-direct");
    file_evict(pair.fd);
    assert_file(pair.fd, 0, at, pair.seed, 0);
    assert_file(pair.fd, at, length, 1, at);
    assert_file(pair.fd, at + length, SIZE - at - length, pair.seed, at + length);

    file_evict(pair.fd);
    assert_false(copy_with(pair.memory, 1, pair.disk, 4 * KB, MB, 0, NULL).direct);
    assert_pattern(bytes + 1, MB, 1, 4 * KB);
    pair_close(&pair);
}

static void callers_own_mapping_is_direct(void **state)
{
    int fd = open("/sys/bus/pci/devices/0000:03:00.0/p2pmem/allocate", O_RDWR | O_CLOEXEC);
    void *bytes = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    struct pair pair;

    (void)state;
    assert_ptr_not_equal(bytes, MAP_FAILED);
    pair_open(&pair, "ext4", "host");
    pair.memory = rig_keep(&pair.rig, region_around(pair.rig.dma, bytes, SIZE));
    assert_p2p(pair_read(&pair, 0));
    assert_p2p(pair_write(&pair, P2P_WRITE));
    pair_close(&pair);
    munmap(bytes, SIZE);
    close(fd);
}

static void drive_beyond_the_host_bridge_falls_back(void **state)
{
    (void)state;
    check_indirect("disks/second", UNREACHABLE);
    check_indirect("far", UNREACHABLE);
}

static void other_kinds_of_disk_fall_back(void **state)
{
    (void)state;
    check_indirect("disks/virtio", UNREACHABLE);
    check_indirect("disks/mapped", UNREACHABLE);
    check_indirect("disks/multipath", UNREACHABLE);
}

static void refusal_is_held_against_one_pair_only(void **state)
{
    struct pair pair;

    (void)state;
    pair_open(&pair, "disks/second", "p2pmem:0");
    assert_fell_back(pair_read(&pair, 0), UNREACHABLE);

    anydma_region_t *own = rig_region(&pair.rig, "p2pmem:1", SIZE, STALE);
    anydma_region_t *near = rig_file(&pair.rig, SIZE, 1),
                    *host = rig_region(&pair.rig, "host", SIZE, STALE);

    assert_p2p(copy_with(own, 0, pair.disk, 0, SIZE, 0, NULL));
    assert_region(pair.rig.dma, own, 0, SIZE, pair.seed, 0);
    assert_p2p(copy_with(pair.memory, 0, near, 0, SIZE, 0, NULL));
    assert_region(pair.rig.dma, pair.memory, 0, SIZE, 1, 0);
    assert_route(copy_with(host, 0, pair.disk, 0, SIZE, 0, NULL), "uring-direct");
    pair_close(&pair);
}

static void check_media_error(const char *path, uint64_t size, const char *device, const char *hop)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.result = &result};
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    uint64_t seed = seed_next();
    struct rig rig;

    file_fill(fd, 0, size, seed);
    rig_open(&rig, "", 0);

    anydma_region_t *disk = rig_keep(&rig, region_of_fd(rig.dma, fd));
    anydma_region_t *memory = rig_region(&rig, device, size, 0);
    int status = anydma_copy(memory, 0, disk, 0, size, &opts, NULL);

    /* ENODATA is the kernel's word for a medium error. */
    assert_status(status, -ENODATA);
    assert_int_equal(result.native_code, ENODATA);
    assert_contains(result.message, "at offset");
    assert_in_range(result.bytes, 1, size - 1);
    assert_route(result, hop);
    /* The error is the disk's, and costs the route nothing. */
    assert_route(copy_with(memory, 0, disk, 0, MB, 0, NULL), hop);
    assert_region(rig.dma, memory, 0, MB, seed, 0);
    rig_close(&rig);
    close(fd);
}

static void media_error_is_reported(void **state)
{
    (void)state;
    /* The file fills most of its small filesystem, and so lies across the sector. */
    check_media_error("bad/file", BAD_SECTOR + 4 * MB, "p2pmem:0", "p2p-direct");
    check_media_error("bad/file", BAD_SECTOR + 4 * MB, "host", "uring-direct");
}

/* Without this, the tests of the first-use check would pass on a machine that delivers. */
static void kernel_reports_success_for_wrong_bytes(void **state)
{
    unsigned char expected[4 * KB];
    struct pair pair;

    (void)state;
    pair_open(&pair, "disks/near", "p2pmem:0");

    int fd = open("disks/near", O_RDONLY | O_DIRECT | O_CLOEXEC);
    void *bytes = info_of(pair.memory).host_pointer;

    pattern_fill(expected, sizeof expected, pair.seed, 0);
    assert_int_equal(pread(fd, bytes, sizeof expected, 0), sizeof expected);
    assert_memory_not_equal(bytes, expected, sizeof expected);
    close(fd);
    pair_close(&pair);
}

static void wrong_bytes_are_caught(void **state)
{
    (void)state;
    check_indirect("disks/near", WRONG_BYTES);
    check_indirect("ext4", WRONG_BYTES);
    check_indirect("xfs", WRONG_BYTES);
}

static void new_file_is_not_written_wrong(void **state)
{
    struct pair pair;

    (void)state;
    pair_open_blank(&pair, "ext4", "p2pmem:0");
    assert_fell_back(pair_write(&pair, P2P_WRITE), "");
    pair_close(&pair);
}

enum blank {
    BLANK_HOLE,
    BLANK_UNWRITTEN,
    BLANK_ZEROS,
    BLANK_COUNT
};

/* The kernel fills in holes by itself, so reading one says nothing about the disk's reach. */
static void check_blank_start(const char *place, enum blank blank)
{
    const uint64_t start = SIZE - 64 * KB;
    unsigned char *zeros = calloc(1, start);
    struct pair pair;

    pair_open_blank(&pair, place, "p2pmem:0");
    if (blank == BLANK_UNWRITTEN)
        assert_int_equal(fallocate(pair.fd, 0, 0, SIZE), 0);
    if (blank == BLANK_ZEROS)
        assert_int_equal(pwrite(pair.fd, zeros, start, 0), start);
    file_fill(pair.fd, start, SIZE - start, pair.seed);

    const unsigned char *bytes = info_of(pair.memory).host_pointer;

    /* First a copy of nothing but the blank part, which must not earn the route any trust. */
    for (uint64_t length = MB; length <= SIZE; length += SIZE - MB) {
        region_fill(pair.rig.dma, pair.memory, 0, SIZE, STALE);
        copy_with(pair.memory, 0, pair.disk, 0, length, 0, NULL);
        assert_int_equal(memcmp(bytes, zeros, length < start ? length : start), 0);
    }
    assert_pattern(bytes + start, SIZE - start, pair.seed, start);
    pair_close(&pair);
    free(zeros);
}

static void blank_start_of_a_file_proves_nothing(void **state)
{
    (void)state;
    for (enum blank blank = 0; blank < BLANK_COUNT; blank++) {
        check_blank_start("ext4", blank);
        check_blank_start("xfs", blank);
        check_blank_start("far", blank);
    }
    check_blank_start("disks/near", BLANK_ZEROS);
}

static void trusted_host_bridge_is_crossed(void **state)
{
    (void)state;
    check_direct("far", "p2pmem:0");
    check_direct("disks/near", "p2pmem:1");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest plain[] = {
        cmocka_unit_test(drive_reaches_its_own_memory),
        cmocka_unit_test(raw_drive_on_the_switch_is_direct),
        cmocka_unit_test(ext4_is_direct),
        cmocka_unit_test(xfs_is_direct),
        cmocka_unit_test(new_file_is_written_directly),
        cmocka_unit_test(writes_are_direct_only_on_request),
        cmocka_unit_test(only_the_edges_are_not_direct),
        cmocka_unit_test(callers_own_mapping_is_direct),
        cmocka_unit_test(drive_beyond_the_host_bridge_falls_back),
        cmocka_unit_test(other_kinds_of_disk_fall_back),
        cmocka_unit_test(refusal_is_held_against_one_pair_only),
        cmocka_unit_test(blank_start_of_a_file_proves_nothing),
        cmocka_unit_test(media_error_is_reported),
    };
    const struct CMUnitTest translating[] = {
        cmocka_unit_test(kernel_reports_success_for_wrong_bytes),
        cmocka_unit_test(wrong_bytes_are_caught),
        cmocka_unit_test(new_file_is_not_written_wrong),
        cmocka_unit_test(blank_start_of_a_file_proves_nothing),
        cmocka_unit_test(drive_reaches_its_own_memory),
    };
    const struct CMUnitTest epyc[] = {
        cmocka_unit_test(raw_drive_on_the_switch_is_direct),
        cmocka_unit_test(trusted_host_bridge_is_crossed),
    };
    const char *machine = argc == 2 ? argv[1] : "";

    if (!strcmp(machine, "plain"))
        return cmocka_run_group_tests(plain, NULL, NULL);
    if (!strcmp(machine, "translating"))
        return cmocka_run_group_tests(translating, NULL, NULL);
    if (!strcmp(machine, "epyc"))
        return cmocka_run_group_tests(epyc, NULL, NULL);
    fputs("this runs only inside the virtual machine that tests/vm/run starts\n", stderr);
    return 2;
}
