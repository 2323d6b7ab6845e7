/* Lists of files by path: the budget of descriptors, failures, replacing, and durability. */
#include "storage/path.h"
#include "support/rig.h"

#include "core/context.h"

#include <anydma/blocks.h>
#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SIZE (8 * KB)
#define MAX_FILES 10000

static struct rig rig;
static char folder[4096], names[MAX_FILES][24];
static anydma_file_segment_t segments[MAX_FILES];
static int status[MAX_FILES];
static struct rlimit usual_limit;
static atomic_uint file_flushes, folder_flushes, most_open;
static atomic_int flush_error, close_error;

static unsigned entries_in(const char *path)
{
    DIR *listing = opendir(path);
    unsigned count = 0;

    while (listing && readdir(listing))
        count++;
    if (listing)
        closedir(listing);
    return listing ? count - 2 : 0;
}

static unsigned descriptors_open(void)
{
    unsigned count = 0;

    for (int fd = 0; fd < 128; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __real_close(int fd);
int __wrap_close(int fd);
int __wrap_fsync(int fd);
int __wrap_fdatasync(int fd);
int __wrap_mkdir(const char *path, mode_t mode);

/* As NFS does when the server has refused what was written. */
int __wrap_close(int fd)
{
    int error = close_error, result = __real_close(fd);

    if (error)
        errno = error;
    return error ? -1 : result;
}

/* The process runs out of descriptors just as a folder of this name is made. */
int __wrap_mkdir(const char *path, mode_t mode)
{
    if (!strcmp(path, "starved"))
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, usual_limit.rlim_max});
    return mkdirat(AT_FDCWD, path, mode);
}

/* Nothing is really flushed, since no test can tell, and it would take seconds. */
int __wrap_fsync(int fd)
{
    struct stat about;

    folder_flushes += !fstat(fd, &about) && S_ISDIR(about.st_mode);
    errno = flush_error;
    return flush_error ? -1 : 0;
}

int __wrap_fdatasync(int fd)
{
    unsigned now = descriptors_open();

    (void)fd;
    file_flushes++;
    for (unsigned most = most_open;
         now > most && !atomic_compare_exchange_weak(&most_open, &most, now);)
        continue;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int setup(void **state)
{
    const char *scratch = getenv("ANYDMA_TEST_SCRATCH");
    char emu[32];

    snprintf(folder, sizeof folder, "%s/files-XXXXXX", scratch ? scratch : "/var/tmp");
    file_flushes = 0;
    folder_flushes = 0;
    most_open = 0;
    flush_error = 0;
    rig = (struct rig){.hold = eventfd(0, EFD_CLOEXEC)};
    snprintf(emu, sizeof emu, "plain;hold-fd=%d", rig.hold);
    return !mkdtemp(folder) || chdir(folder) || getrlimit(RLIMIT_NOFILE, &usual_limit) ||
           anydma_open(&(anydma_config_t){.max_open_files = *(unsigned *)*state, .emu = emu},
                       &rig.dma);
}

static int entry_remove(const char *path, const struct stat *about, int kind, struct FTW *at)
{
    (void)about, (void)kind, (void)at;
    return remove(path);
}

static int teardown(void **state)
{
    (void)state;
    setrlimit(RLIMIT_NOFILE, &usual_limit);
    rig_close(&rig);
    return chdir("/") || nftw(folder, entry_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static void segments_point_at(anydma_region_t *region, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof names[i], "kv/%zx/%zu.bin", i % 4, i);
        segments[i] = (anydma_file_segment_t){names[i], 0, region, i * SIZE, SIZE};
    }
}

static int files_copy(size_t count, uint32_t access, uint32_t flags)
{
    return anydma_copy_files(rig.dma, segments, count, access,
                             &(anydma_copy_opts_t){.flags = flags, .segment_status = status}, NULL);
}

static void assert_round_trip(size_t count, uint32_t access)
{
    anydma_region_t *back = rig_region(&rig, "emu:0", count * SIZE, 0);
    anydma_op_t *op;

    segments_point_at(rig_region(&rig, "host", count * SIZE, 1), count);
    assert_ok(files_copy(count, access, ANYDMA_COPY_DURABLE));
    assert_int_equal(file_flushes, count);
    assert_true(folder_flushes >= 5 + 4);
    segments_point_at(back, count);
    assert_ok(anydma_copy_files(rig.dma, segments, count, ANYDMA_FILES_READ, NULL, &op));
    /* Neither the paths nor the current folder are needed any longer. */
    names[count - 1][0] = '\0';
    assert_ok(chdir("/"));

    anydma_result_t result = finish(op, 0);

    assert_int_equal(result.bytes, count * SIZE);
    assert_int_equal(result.total_bytes, count * SIZE);
    assert_region(rig.dma, back, 0, count * SIZE, 1, 0);
}

static void limit_descriptors(rlim_t count)
{
    assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){count, usual_limit.rlim_max}));
}

static void many_files_under_a_low_limit(void **state)
{
    unsigned before = descriptors_open();

    (void)state;
    limit_descriptors(64);
    assert_round_trip(getenv("ANYDMA_TEST_LARGE") ? MAX_FILES : 1000, ANYDMA_FILES_WRITE);
    /* Eight files, four workers' folders, and the ring's two descriptors. */
    assert_in_range(most_open, before + 2, before + 2 * 8 + 4 + 2);
    assert_in_range(descriptors_open(), before, before + 2);
}

static void the_budget_is_shared_by_all_ops(void **state)
{
    const size_t each = 20;
    unsigned before = descriptors_open();
    anydma_op_t *ops[9];

    (void)state;
    segments_point_at(rig_region(&rig, "host", LENGTH_OF(ops) * each * SIZE, 1),
                      LENGTH_OF(ops) * each);
    for (size_t i = 0; i < LENGTH_OF(ops); i++) {
        const anydma_copy_opts_t opts = {.flags = ANYDMA_COPY_DURABLE,
                                         .priority = (int)(i % 3) - 1};

        assert_ok(anydma_copy_files(rig.dma, &segments[i * each], each, ANYDMA_FILES_WRITE, &opts,
                                    &ops[i]));
    }
    for (size_t i = 0; i < LENGTH_OF(ops); i++)
        assert_int_equal(finish(ops[i], 0).bytes, each * SIZE);
    assert_in_range(most_open, before + 2, before + 2 * 3 + 3 + 2);
}

static unsigned files_taken(void)
{
    pthread_mutex_lock(&rig.dma->file_budget.lock);

    unsigned taken = rig.dma->file_budget.taken[0];

    pthread_mutex_unlock(&rig.dma->file_budget.lock);
    return taken;
}

/* The budget is 16 files. */
static void stalled_lists_leave_files_for_more_urgent_ones(void **state)
{
    static const struct {
        int priority;
        unsigned taken;
        int gets_by;
    } rounds[] = {{ANYDMA_PRIORITY_LOW, 4, ANYDMA_PRIORITY_LOW},
                  {ANYDMA_PRIORITY_LOW, 8, 0},
                  {ANYDMA_PRIORITY_LOW, 8, 0},
                  {0, 12, ANYDMA_PRIORITY_HIGH},
                  {0, 12, ANYDMA_PRIORITY_HIGH}};
    const size_t count = 20;
    anydma_region_t *host = rig_region(&rig, "host", count * SIZE, 1);
    anydma_op_t *stalled[LENGTH_OF(rounds)];

    (void)state;
    segments_point_at(host, count);
    assert_ok(files_copy(count, ANYDMA_FILES_WRITE, 0));
    for (size_t i = 0; i < LENGTH_OF(rounds); i++) {
        segments_point_at(rig_region(&rig, "emu:1", count * SIZE, 0), count);
        assert_ok(anydma_copy_files(rig.dma, segments, count, ANYDMA_FILES_READ,
                                    &(anydma_copy_opts_t){.priority = rounds[i].priority},
                                    &stalled[i]));
        assert_eventually(files_taken() == rounds[i].taken);
        segments_point_at(host, count);
        assert_ok(anydma_copy_files(
            rig.dma, segments, count, ANYDMA_FILES_READ,
            &(anydma_copy_opts_t){.priority = rounds[i].gets_by, .timeout_ms = 20000}, NULL));
    }
    rig_let_go(&rig);
    for (size_t i = 0; i < LENGTH_OF(rounds); i++)
        assert_int_equal(finish(stalled[i], 0).bytes, count * SIZE);
    assert_int_equal(files_taken(), 0);
}

static void a_process_that_is_short_of_descriptors_makes_do(void **state)
{
    (void)state;
    segments_point_at(rig_region(&rig, "host", 300 * SIZE, 1), 300);
    assert_ok(files_copy(1, ANYDMA_FILES_WRITE, 0));
    limit_descriptors(descriptors_open() + 3);
    assert_round_trip(300, ANYDMA_FILES_REPLACE);
    limit_descriptors(3);
    segments_point_at(segments[0].region, 300);
    assert_ok(chdir(folder));
    assert_status(files_copy(300, ANYDMA_FILES_READ, ANYDMA_COPY_KEEP_GOING), -EMFILE);
    assert_int_equal(status[299], -EMFILE);
}

static void a_list_goes_on_past_bad_files(void **state)
{
    anydma_region_t *back = rig_region(&rig, "host", 200 * SIZE, 2);
    int expected[200] = {[3] = -ENOENT, [70] = -ERANGE, [71] = -EISDIR, [150] = -ESPIPE};

    (void)state;
    segments_point_at(rig_region(&rig, "host", 200 * SIZE, 1), 200);
    assert_ok(files_copy(200, ANYDMA_FILES_WRITE, 0));
    assert_ok(unlink(names[3]) || truncate(names[70], SIZE - 1) || unlink(names[71]) ||
              mkdir(names[71], 0700) || unlink(names[150]) || mkfifo(names[150], 0600));
    segments_point_at(back, 200);
    assert_int_not_equal(files_copy(200, ANYDMA_FILES_READ, ANYDMA_COPY_KEEP_GOING), 0);
    assert_memory_equal(status, expected, sizeof expected);
    for (uint64_t i = 0; i < 200; i++)
        assert_region(rig.dma, back, i * SIZE, SIZE, expected[i] ? 2 : 1, i * SIZE);

    assert_status(files_copy(1, 3, 0), -EINVAL);
    assert_status(anydma_copy_files(rig.dma, &segments[3], 1, ANYDMA_FILES_READ, NULL, NULL),
                  -ENOENT);
    assert_contains(anydma_last_error(), "kv/3/3.bin: No such file");
}

/* The budget is one file, so the order is known. */
static void the_first_failure_stops_a_list(void **state)
{
    (void)state;
    segments_point_at(rig_region(&rig, "host", 4 * SIZE, 1), 4);
    assert_ok(files_copy(2, ANYDMA_FILES_WRITE, 0));
    assert_status(files_copy(4, ANYDMA_FILES_READ, 0), -ENOENT);
    assert_memory_equal(status, ((int[]){0, 0, -ENOENT, -ECANCELED}), 4 * sizeof *status);
}

static void mistakes_are_refused_before_a_file_is_made(void **state)
{
    anydma_region_t *host = rig_region(&rig, "host", 3 * SIZE, 1);

    (void)state;
    segments_point_at(host, 4);
    assert_status(files_copy(4, ANYDMA_FILES_WRITE, ANYDMA_COPY_KEEP_GOING), -ERANGE);
    segments[2].path = "kv/0/0.bin";
    assert_status(files_copy(3, ANYDMA_FILES_WRITE, 0), -EINVAL);
    assert_contains(anydma_last_error(), "overlaps segment 0");
    segments[1].region_offset = 1;
    assert_status(files_copy(2, ANYDMA_FILES_READ, 0), -EINVAL);
    segments[1].path = "";
    assert_status(files_copy(2, ANYDMA_FILES_WRITE, 0), -EINVAL);
    assert_memory_equal(status, ((int[]){-ECANCELED, -EINVAL}), 2 * sizeof *status);
    assert_ok(files_copy(0, ANYDMA_FILES_WRITE, 0));
    assert_int_equal(entries_in("."), 0);
}

static void assert_path(const char *path, uint64_t offset, uint64_t length, uint64_t position)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    assert_file(fd, offset, length, 1, position);
    close(fd);
}

static void a_file_is_replaced_whole_or_not_at_all(void **state)
{
    anydma_region_t *host = rig_region(&rig, "host", MB, 1);
    struct rlimit size_limit;
    struct stat about;

    (void)state;
    segments[0] = (anydma_file_segment_t){"old", 0, host, 0, MB};
    segments[1] = (anydma_file_segment_t){"empty", 0, host, 0, 0};
    assert_ok(files_copy(2, ANYDMA_FILES_WRITE, 0));
    assert_ok(chmod("old", 0640));
    segments[0] = (anydma_file_segment_t){"old", 100, host, 7, 5000};
    segments[1] = (anydma_file_segment_t){"new", 0, host, 9, 10};
    segments[2] = (anydma_file_segment_t){"old", 2 * MB, host, 3, 100};
    assert_ok(getrlimit(RLIMIT_FSIZE, &size_limit));
    assert_ok(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MB, size_limit.rlim_max}));

    int code = files_copy(3, ANYDMA_FILES_REPLACE, ANYDMA_COPY_KEEP_GOING);

    assert_ok(setrlimit(RLIMIT_FSIZE, &size_limit));
    assert_status(code, -EFBIG);
    assert_memory_equal(status, ((int[]){-ECANCELED, 0, -EFBIG}), 3 * sizeof *status);
    assert_path("old", 0, MB, 0);
    assert_path("new", 0, 10, 9);

    segments[2].file_offset = 0;
    assert_ok(files_copy(3, ANYDMA_FILES_REPLACE, 0));
    assert_path("old", 0, 100, 3);
    assert_path("old", 100, 5000, 7);
    assert_ok(stat("old", &about));
    assert_int_equal(about.st_size, 5100);
    assert_int_equal(about.st_mode & 0777, 0640);
    assert_ok(mkfifo("fifo", 0600));
    segments[0].path = "fifo";
    assert_status(files_copy(1, ANYDMA_FILES_REPLACE, 0), -EINVAL);
    assert_int_equal(entries_in("."), 4);
}

static void a_source_that_is_too_short_replaces_nothing(void **state)
{
    (void)state;
    segments[0] = (anydma_file_segment_t){"old", 0, rig_region(&rig, "host", SIZE, 1), 0, SIZE};
    assert_ok(files_copy(1, ANYDMA_FILES_WRITE, 0));
    segments[0].region = rig_file(&rig, SIZE - 1, 2);
    for (uint32_t access = ANYDMA_FILES_WRITE; access <= ANYDMA_FILES_REPLACE; access++) {
        assert_status(files_copy(1, access, ANYDMA_COPY_KEEP_GOING), -ERANGE);
        assert_int_equal(status[0], -ERANGE);
        assert_path("old", 0, SIZE, 0);
    }
}

static void a_write_that_fails_at_its_close_replaces_nothing(void **state)
{
    anydma_region_t *host = rig_region(&rig, "host", SIZE, 1);

    (void)state;
    segments[0] = (anydma_file_segment_t){"old", 0, host, 0, 100};
    assert_ok(files_copy(1, ANYDMA_FILES_WRITE, 0));
    for (uint32_t access = ANYDMA_FILES_WRITE; access <= ANYDMA_FILES_REPLACE; access++) {
        segments[0].region_offset = access == ANYDMA_FILES_REPLACE;
        close_error = EDQUOT;

        int code = files_copy(1, access, 0);

        close_error = 0;
        assert_status(code, -EDQUOT);
        assert_int_equal(status[0], -EDQUOT);
        assert_path("old", 0, 100, 0);
    }
    assert_int_equal(entries_in("."), 1);
}

/* Root may open anything, so the test gives that up. Threads that start later inherit the loss. */
static void *read_only_file_replace(void *result)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {{0}};

    if (!syscall(SYS_capset, &header, none))
        anydma_copy_files(rig.dma, segments, 1, ANYDMA_FILES_REPLACE,
                          &(anydma_copy_opts_t){.result = result}, NULL);
    return NULL;
}

static void a_read_only_file_is_replaced_by_the_same_route(void **state)
{
    anydma_result_t locked = {.status = -EINPROGRESS}, usual = {0};
    struct stat about;
    pthread_t thread;

    (void)state;
    segments[0] = (anydma_file_segment_t){"old", 0, rig_region(&rig, "host", MB, 1), 0, MB};
    assert_ok(close(creat("old", 0400)));
    assert_ok(pthread_create(&thread, NULL, read_only_file_replace, &locked));
    pthread_join(thread, NULL);
    assert_ok(locked.status);
    assert_path("old", 0, MB, 0);
    assert_ok(stat("old", &about));
    assert_int_equal(about.st_mode & 0777, 0400);
    segments[0].path = "new";
    assert_ok(anydma_copy_files(rig.dma, segments, 1, ANYDMA_FILES_REPLACE,
                                &(anydma_copy_opts_t){.result = &usual}, NULL));
    assert_int_equal(locked.direct_bytes, usual.direct_bytes);
}

static void two_spellings_do_not_replace_each_other(void **state)
{
    static const char *const others[] = {"./kv//a", "kv/../kv/a", "link/a"};
    anydma_region_t *host = rig_region(&rig, "host", MB, 1);

    (void)state;
    assert_ok(mkdir("kv", 0700) || symlink("kv", "link"));
    for (size_t i = 0; i < LENGTH_OF(others); i++) {
        segments[0] = (anydma_file_segment_t){"kv/a", 0, host, 0, 10};
        segments[1] = (anydma_file_segment_t){others[i], 10, host, 10, 10};
        segments[2] = (anydma_file_segment_t){"a", 0, host, 0, 10};
        assert_status(files_copy(3, ANYDMA_FILES_REPLACE, ANYDMA_COPY_KEEP_GOING), -EINVAL);
        assert_contains(anydma_last_error(), "Spell it one way");
        assert_int_equal(status[0] + status[1], -EINVAL);
        assert_int_equal(status[2], 0);
        assert_path("kv/a", status[0] ? 10 : 0, 10, status[0] ? 10 : 0);
        assert_int_equal(entries_in("kv"), 1);
    }
}

static void a_name_that_cannot_be_flushed_is_a_failure(void **state)
{
    (void)state;
    segments_point_at(rig_region(&rig, "host", 8 * SIZE, 1), 8);
    assert_ok(files_copy(8, ANYDMA_FILES_WRITE, 0));
    assert_int_equal(file_flushes + folder_flushes, 0);
    flush_error = EIO;
    assert_status(files_copy(8, ANYDMA_FILES_WRITE, ANYDMA_COPY_DURABLE | ANYDMA_COPY_KEEP_GOING),
                  -EIO);
    for (size_t i = 0; i < 8; i++)
        assert_int_equal(status[i], -EIO);
}

static void a_stopped_list_leaves_only_whole_files(void **state)
{
    anydma_op_t *ops[2], *event;
    int gate = eventfd(0, 0);
    unsigned whole = 0;

    (void)state;
    segments_point_at(rig_region(&rig, "emu:0", 400 * SIZE, 1), 400);
    assert_ok(
        anydma_op_from_event(segments->region, &(anydma_event_t){.value = (uint64_t)gate}, &event));
    assert_ok(anydma_copy_files(rig.dma, segments, 400, ANYDMA_FILES_REPLACE,
                                &(anydma_copy_opts_t){.after = &event, .after_count = 1}, ops));
    assert_ok(anydma_op_cancel(event));
    finish(ops[0], -ECANCELED);
    finish(event, -ECANCELED);
    assert_int_equal(entries_in("."), 0);

    for (size_t i = 0; i < 2; i++)
        assert_ok(anydma_copy_files(rig.dma, &segments[200 * i], 200, ANYDMA_FILES_REPLACE, NULL,
                                    &ops[i]));
    assert_eventually(result_of(ops[0]).bytes);
    assert_ok(anydma_op_cancel(ops[0]));
    anydma_close(rig.dma);
    rig.dma = NULL;
    for (size_t i = 0; i < 2; i++) {
        assert_ok(anydma_op_segments(ops[i], 0, 200, &status[200 * i]));
        anydma_op_release(ops[i]);
    }
    for (uint64_t i = 0; i < 400; i++) {
        assert_int_equal(status[i], access(names[i], F_OK) ? -ECANCELED : 0);
        if (!status[i])
            assert_path(names[i], 0, SIZE, i * SIZE);
        whole += !status[i];
    }
    assert_int_equal(
        entries_in("kv/0") + entries_in("kv/1") + entries_in("kv/2") + entries_in("kv/3"), whole);
    close(gate);
}

#define files_test(test, budget)                                                                   \
    cmocka_unit_test_prestate_setup_teardown(test, setup, teardown, &(unsigned){budget})

/* A second try would find the folder there, and leave its parent alone. */
static void a_new_folder_is_flushed_even_with_no_descriptor_left(void **state)
{
    struct fault fault;
    int code = path_open_write("starved/file", true, &fault);

    (void)state;
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual_limit), 0);
    assert_int_equal(code, -EMFILE);
    assert_int_equal(folder_flushes, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        files_test(many_files_under_a_low_limit, 0),
        files_test(the_budget_is_shared_by_all_ops, 3),
        files_test(stalled_lists_leave_files_for_more_urgent_ones, 16),
        files_test(a_process_that_is_short_of_descriptors_makes_do, 100),
        files_test(a_list_goes_on_past_bad_files, 0),
        files_test(the_first_failure_stops_a_list, 1),
        files_test(mistakes_are_refused_before_a_file_is_made, 0),
        files_test(a_file_is_replaced_whole_or_not_at_all, 0),
        files_test(a_source_that_is_too_short_replaces_nothing, 0),
        files_test(a_write_that_fails_at_its_close_replaces_nothing, 0),
        files_test(a_read_only_file_is_replaced_by_the_same_route, 0),
        files_test(two_spellings_do_not_replace_each_other, 0),
        files_test(a_name_that_cannot_be_flushed_is_a_failure, 0),
        files_test(a_new_folder_is_flushed_even_with_no_descriptor_left, 0),
        files_test(a_stopped_list_leaves_only_whole_files, 6),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
