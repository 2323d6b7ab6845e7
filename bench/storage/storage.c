/* A 2 GiB file to and from host and OpenCL memory, beside what the disk can do. */
#include "ceiling.h"
#include "opencl_rival.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE (2 * GB)
#define REPEATS 11
#define RANDOM_READS (128 * KB)
#define BLOCK (4 * KB)

static anydma_t *dma;
static anydma_region_t *file, *host;
static struct opencl_buffer device;
static unsigned char *bytes;
static char path[4096];
static int fd;

struct copy {
    anydma_region_t *dst, *src;
    uint32_t flags;
    const char *route; /* that it is meant to take */
    bool forced;
    anydma_result_t result;
};

static void copy_run(void *arg)
{
    struct copy *copy = arg;
    anydma_copy_opts_t opts = {
        .flags = copy->flags, .route = copy->forced ? copy->route : NULL, .result = &copy->result};

    must(anydma_copy(copy->dst, 0, copy->src, 0, SIZE, &opts, NULL));
    must_have_taken(&copy->result, copy->route);
}

static void host_spoil(void *arg)
{
    (void)arg;
    stamp_spoil(bytes, SIZE);
}

static void host_chill(void *arg)
{
    host_spoil(arg);
    file_evict(fd);
}

static void host_check(void *arg)
{
    (void)arg;
    stamp_check(bytes, SIZE, 0);
}

static void device_chill(void *arg)
{
    (void)arg;
    opencl_buffer_spoil(&device);
    file_evict(fd);
}

static void device_check(void *arg)
{
    (void)arg;
    opencl_buffer_check(&device);
}

static void plain_read(void *arg)
{
    (void)arg;
    for (uint64_t at = 0; at < SIZE; at += 256 * MB)
        must(pread(fd, bytes + at, 256 * MB, (off_t)at) != 256 * MB);
}

static void read_then_upload(void *arg)
{
    plain_read(arg);
    must(clEnqueueWriteBuffer(device.queue, device.memory, CL_TRUE, 0, SIZE, bytes, 0, NULL, NULL));
}

/* Leaves the cache as the next contender would have found it, had this one not run. */
static void upload_check(void *arg)
{
    device_check(arg);
    file_evict(fd);
}

static void report_all(struct contender *contenders, size_t count, double amount, const char *unit)
{
    race(contenders, count, repeats_or(REPEATS));
    for (size_t i = 0; i < count; i++)
        report_rate(&contenders[i], amount, unit);
}

static void report_direct(const char *what, const struct contender *ours,
                          const struct contender *ceiling)
{
    report_at_least(what, ceiling->median / ours->median, 0.95);
    report_at_most("  its CPU seconds per GB", ours->cpu_median / (SIZE / 1e9), 0.05);
}

static void bench_cold_reads(struct disk_job *fio, struct disk_job *ring)
{
    struct copy copies[] = {
        {host, file, 0, "uring-direct", .forced = false},
        {device.region, file, 0, "uring-direct", .forced = false},
        {device.region, file, ANYDMA_COPY_STAGED, "uring-direct,cpu-copy", .forced = false},
        {device.region, file, ANYDMA_COPY_STAGED, "uring-direct,device-upload", .forced = true},
    };
    struct contender rows[] = {
        {fio->name, fio, host_chill, fio_run, .after = NULL},
        {ring->name, ring, host_chill, ring_run, .after = host_check},
        {"anydma to host", &copies[0], host_chill, copy_run, .after = host_check},
        {"anydma to opencl:0", &copies[1], device_chill, copy_run, .after = device_check},
        {"anydma to opencl:0, staged", &copies[2], device_chill, copy_run, .after = device_check},
        {"anydma to opencl:0, staged by the copy engine", &copies[3], device_chill, copy_run,
         .after = device_check},
        {"read, then clEnqueueWriteBuffer", NULL, device_chill, read_then_upload,
         .after = upload_check},
    };

    report_title("Reading a cold 2 GiB file (%s)", device_title(dma, "opencl:0"));
    report_all(rows, LENGTH_OF(rows), SIZE, NULL);

    const struct contender *ceiling = fastest_of(rows, 2);

    report_direct("to host, x the ceiling", &rows[2], ceiling);
    report_direct("to opencl:0, x the ceiling", &rows[3], ceiling);
    report_at_least("staged, x the ceiling", ceiling->median / rows[4].median, 0.8);
    report_at_least("staged by the copy engine, x the ceiling", ceiling->median / rows[5].median,
                    0.8);
    report_at_least("direct, x read then upload", rows[6].median / rows[3].median, 0);
    report_at_least("staged, x read then upload", rows[6].median / rows[4].median, 0);
}

static void bench_warm_reads(struct disk_job *fio, struct disk_job *ring)
{
    struct copy copy = {host, file, 0, "page-cache", .forced = false};
    struct contender rows[] = {
        {fio->name, fio, host_spoil, fio_run, .after = NULL},
        {ring->name, ring, host_spoil, ring_run, .after = host_check},
        {"read", NULL, host_spoil, plain_read, .after = host_check},
        {"anydma to host", &copy, host_spoil, copy_run, .after = host_check},
    };

    report_title("Reading it from the page cache");
    plain_read(NULL);
    report_all(rows, LENGTH_OF(rows), SIZE, NULL);
    report_at_least("x the better of the ceiling and read",
                    fastest_of(rows, 3)->median / rows[3].median, 0.95);
    file_evict(fd);
}

struct list {
    anydma_t *dma;
    anydma_segment_t *segments;
};

static void list_run(void *arg)
{
    const struct list *list = arg;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    must(anydma_copy_list(list->dma, list->segments, RANDOM_READS,
                          &(anydma_copy_opts_t){.result = &result}, NULL));
    must_have_taken(&result, "uring-direct");
}

static void list_check(void *arg)
{
    const struct list *list = arg;

    for (uint64_t i = 0; i < RANDOM_READS; i++)
        stamp_check(bytes + i * BLOCK, BLOCK, list->segments[i].src_offset);
}

static void list_open(struct list *list, unsigned depth)
{
    anydma_region_t *src, *dst;
    unsigned seed = 1;

    must(anydma_open(&(anydma_config_t){.queue_depth = depth}, &list->dma));
    must(anydma_region_from_fd(list->dma, fd, NULL, &src));
    must(anydma_region_wrap(list->dma, bytes, SIZE, NULL, &dst));
    list->segments = calloc(RANDOM_READS, sizeof *list->segments);
    for (uint64_t i = 0; i < RANDOM_READS; i++)
        list->segments[i] = (anydma_segment_t){
            dst, i * BLOCK, src, (uint64_t)rand_r(&seed) % (SIZE / BLOCK) * BLOCK, BLOCK};
}

static void list_close(struct list *list)
{
    anydma_region_release(list->segments->dst);
    anydma_region_release(list->segments->src);
    anydma_close(list->dma);
    free(list->segments);
}

static void bench_random_reads(void)
{
    struct disk_job fio = {path, .size = SIZE, .random_reads = RANDOM_READS};
    struct list lists[2];
    struct contender rows[] = {
        {fio.name, &fio, host_spoil, fio_run, .after = NULL},
        {"anydma, one list at depth 64", &lists[0], host_spoil, list_run, .after = list_check},
        {"anydma, one list at its default depth", &lists[1], host_spoil, list_run,
         .after = list_check},
    };

    report_title("Random 4 KiB reads from it");
    sweep(&fio, "fio", fio_run);
    list_open(&lists[0], 64);
    list_open(&lists[1], 0);
    report_all(rows, LENGTH_OF(rows), RANDOM_READS, "reads");
    report_at_least("at depth 64, x fio", rows[0].median / rows[1].median, 0.9);
    report_at_least("at the default depth, x fio", rows[0].median / rows[2].median, 0.9);
    list_close(&lists[0]);
    list_close(&lists[1]);
}

/* fio writes noise, so every other contender has something to put right. */
static struct disk_job fio_writes;

static void file_spoil(void *arg)
{
    (void)arg;
    fio_run(&fio_writes);
    file_evict(fd);
}

static void file_check(void *arg)
{
    (void)arg;
    stamp_file_check(path, SIZE, 0);
}

static void bench_writes(void)
{
    struct disk_job ring = {path, true, SIZE, .bytes = bytes};
    struct copy copies[] = {{file, host, 0, "uring-direct", .forced = false},
                            {file, device.region, 0, "uring-direct", .forced = false}};
    struct contender rows[] = {
        {fio_writes.name, &fio_writes, file_spoil, fio_run, .after = NULL},
        {ring.name, &ring, file_spoil, ring_run, .after = file_check},
        {"anydma from host", &copies[0], file_spoil, copy_run, .after = file_check},
        {"anydma from opencl:0", &copies[1], file_spoil, copy_run, .after = file_check},
    };

    report_title("Writing over it");
    stamp_fill(bytes, SIZE, 0);
    fio_writes = (struct disk_job){path, true, .size = SIZE};
    sweep(&fio_writes, "fio", fio_run);
    sweep(&ring, "bare io_uring", ring_run);
    report_all(rows, LENGTH_OF(rows), SIZE, NULL);
    report_direct("from host, x the ceiling", &rows[2], fastest_of(rows, 2));
    report_direct("from opencl:0, x the ceiling", &rows[3], fastest_of(rows, 2));
}

static bool wanted(int count, char **names, const char *name)
{
    for (int i = 1; i < count; i++) {
        if (!strcmp(names[i], name))
            return true;
    }
    return count == 1;
}

/* Takes the parts to run: cold, warm, random, write. With none, it runs all. */
int main(int count, char **names)
{
    fd = stamp_file("storage", SIZE, path);
    must(anydma_open(NULL, &dma));
    must(anydma_region_from_fd(dma, fd, NULL, &file));
    host = host_open(dma, SIZE, &bytes);
    opencl_buffer_open(&device, dma, SIZE);

    struct disk_job fio = {path, .size = SIZE}, ring = {path, .size = SIZE, .bytes = bytes};

    if (wanted(count, names, "cold") || wanted(count, names, "warm")) {
        sweep(&fio, "fio", fio_run);
        sweep(&ring, "bare io_uring", ring_run);
    }
    if (wanted(count, names, "cold"))
        bench_cold_reads(&fio, &ring);
    if (wanted(count, names, "warm"))
        bench_warm_reads(&fio, &ring);
    if (wanted(count, names, "random"))
        bench_random_reads();
    if (wanted(count, names, "write"))
        bench_writes();
    opencl_buffer_close(&device);
    anydma_region_release(host);
    anydma_region_release(file);
    anydma_close(dma);
    return unlink(path);
}
