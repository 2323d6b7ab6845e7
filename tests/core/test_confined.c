/* The real kernel saying no: seccomp, resource limits, a full disk, and a block device's end. */
#include "support/rig.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/loop.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (6 * MB + 100)

/* Confinement cannot be undone, so it happens in a child, where a failed check aborts. */
static void in_child(void (*body)(long), long arg)
{
    int status;

    fflush(NULL);

    pid_t child = fork();

    if (!child) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGABRT, SIG_DFL);
        body(arg);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void forbid(long call)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (unsigned)call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {LENGTH_OF(rules), rules};

    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

struct wanted {
    const char *subject;
    char text[512];
};

static void keep_complaint(const anydma_finding_t *finding, void *arg)
{
    struct wanted *wanted = arg;

    if (finding->remedy && !strcmp(finding->subject, wanted->subject))
        snprintf(wanted->text, sizeof wanted->text, "%s", finding->text);
}

static void assert_complains(anydma_t *dma, const char *subject, const char *text)
{
    struct wanted wanted = {subject, ""};

    assert_ok(anydma_survey(dma, keep_complaint, &wanted));
    assert_contains(wanted.text, text);
}

static void round_trip(struct rig *rig, anydma_region_t *file, const char *hop)
{
    anydma_region_t *emu = rig_region(rig, "emu:0", SIZE, 0), *out = rig_file(rig, 0, 0);

    assert_string_equal(copy_with(emu, 0, file, 0, SIZE, 0, NULL).route[0], hop);
    assert_string_equal(copy_with(out, 0, emu, 0, SIZE, 0, NULL).route[1], hop);
    assert_region(rig->dma, out, 0, SIZE, 1, 0);
}

static void copy_without_call(long call)
{
    bool ring_works = call == SYS_io_uring_register;
    struct rig rig;

    forbid(call);
    rig_open(&rig, "", 0);
    round_trip(&rig, rig_file(&rig, SIZE, 1), ring_works ? "uring-direct" : "sync-direct");
    if (!ring_works)
        assert_complains(rig.dma, "io_uring", "slower");
    rig_close(&rig);
}

static void copy_after_losing_call(long call)
{
    struct rig rig;

    rig_open(&rig, "", 0);

    anydma_region_t *file = rig_file(&rig, SIZE, 1);

    forbid(call);
    round_trip(&rig, file, "sync-direct");
    rig_close(&rig);
}

static void io_uring_is_forbidden(void **state)
{
    (void)state;
    in_child(copy_without_call, SYS_io_uring_setup);
    in_child(copy_without_call, SYS_io_uring_enter);
    in_child(copy_without_call, SYS_io_uring_register);
    in_child(copy_after_losing_call, SYS_io_uring_setup);
    in_child(copy_after_losing_call, SYS_io_uring_enter);
}

static void copy_without_cachestat(long call)
{
    int fd = scratch_file(SIZE, 1);
    struct rig rig;

    forbid(call);
    rig_open(&rig, "", 0);

    anydma_region_t *file = rig_keep(&rig, region_of_fd(rig.dma, fd));
    anydma_region_t *host = rig_region(&rig, "host", SIZE, 0);

    assert_int_equal(copy_with(host, 0, file, 0, 6 * MB, 0, NULL).direct_bytes, 6 * MB);
    assert_file(fd, 0, SIZE, 1, 0);
    assert_int_equal(copy_with(host, 0, file, 0, 6 * MB, 0, NULL).cached_bytes, 6 * MB);
    rig_close(&rig);
}

static void older_kernels_are_asked_about_the_cache_another_way(void **state)
{
    (void)state;
    in_child(copy_without_cachestat, 451);
}

static void copy_with_little_locked_memory(long limit)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    struct rig rig;

    assert_int_equal(syscall(SYS_capget, &header, sets), 0);
    sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    assert_int_equal(syscall(SYS_capset, &header, sets), 0);
    assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){(rlim_t)limit, (rlim_t)limit}), 0);
    rig_open(&rig, "", 0);

    anydma_region_t *emu = rig_region(&rig, "emu:0", SIZE, 0);

    /* The limit counts all of this user's rings, so ours may or may not fit in it. */
    assert_contains(copy_with(emu, 0, rig_file(&rig, SIZE, 1), 0, SIZE, 0, NULL).route[0],
                    "-direct");
    assert_region(rig.dma, emu, 0, SIZE, 1, 0);
    assert_int_equal(stats_of(rig.dma).registered_bytes, 0);
    assert_complains(rig.dma, "locked memory", "64 KiB");
    rig_close(&rig);
}

static void locked_memory_is_scarce(void **state)
{
    (void)state;
    in_child(copy_with_little_locked_memory, 64 * KB);
}

static void write_past_limit(long limit)
{
    struct rig rig;

    rig_open(&rig, "", 0);

    anydma_region_t *host = rig_region(&rig, "host", SIZE, 1), *file = rig_file(&rig, 0, 0);

    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)limit, (rlim_t)limit}), 0);
    assert_status(anydma_copy(file, 0, host, 0, SIZE, NULL, NULL), -EFBIG);
    assert_status(anydma_copy(file, (uint64_t)limit - 50, host, 0, 100, NULL, NULL), -EFBIG);
    assert_ok(anydma_copy(file, 0, host, 0, (uint64_t)limit, NULL, NULL));
    rig_close(&rig);
}

static void the_file_size_limit_is_an_error_and_not_a_signal(void **state)
{
    (void)state;
    in_child(write_past_limit, 2 * MB);
    in_child(write_past_limit, 2 * MB + 1000);
}

static void character_devices(void **state)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC), full = open("/dev/full", O_RDWR | O_CLOEXEC);
    anydma_region_t *sink = region_of_fd(*state, null), *brim = region_of_fd(*state, full);
    anydma_region_t *host = region_on(*state, "host", SIZE);

    assert_ok(anydma_copy(sink, 0, host, 0, SIZE, NULL, NULL));
    assert_status(anydma_copy(host, 0, sink, 0, SIZE, NULL, NULL), -ERANGE);
    assert_status(anydma_copy(brim, 0, host, 0, SIZE, NULL, NULL), -ENOSPC);
    assert_contains(anydma_last_error(), "writing /dev/full at offset");
    anydma_region_release(host);
    anydma_region_release(brim);
    anydma_region_release(sink);
    close(null);
    close(full);
}

/* It detaches itself when it is closed. */
static int loop_device(int backing, unsigned sector)
{
    struct loop_config config = {(unsigned)backing, sector, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC), fd = -1;
    char path[32];

    for (int tries = 0; control >= 0 && fd < 0 && tries < 10; tries++) {
        snprintf(path, sizeof path, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
        fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config)) {
            close(fd);
            fd = -1;
        }
    }
    if (control >= 0)
        close(control);
    if (fd < 0)
        skip_because("making a loop device needs root");
    return fd;
}

static void block_devices(void **state)
{
    for (unsigned sector = 512; sector <= 4096; sector *= 8) {
        uint64_t size = 4 * MB + sector, length = size - 1000;
        int backing = scratch_file(size, 1), fd = loop_device(backing, sector);
        anydma_region_t *disk = region_of_fd(*state, fd), *host = region_on(*state, "host", 5 * MB);

        assert_int_equal(info_of(disk).size, size);
        assert_true(
            copy_with(host, 1000, disk, 1000, length, ANYDMA_COPY_DIRECT_ONLY, NULL).direct);
        assert_region(*state, host, 1000, length, 1, 1000);
        region_fill(*state, host, 1000, length, 2);
        assert_true(copy_with(disk, 1000, host, 1000, length, ANYDMA_COPY_DURABLE, NULL).direct);
        assert_file(backing, 0, 1000, 1, 0);
        assert_file(backing, 1000, length, 2, 0);
        assert_status(anydma_copy(disk, 1001, host, 0, length, NULL, NULL), -ERANGE);
        anydma_region_release(host);
        anydma_region_release(disk);
        close(fd);
        close(backing);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(io_uring_is_forbidden),
        cmocka_unit_test(older_kernels_are_asked_about_the_cache_another_way),
        cmocka_unit_test(locked_memory_is_scarce),
        cmocka_unit_test(the_file_size_limit_is_an_error_and_not_a_signal),
        context_test(character_devices),
        context_test(block_devices),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
