/* Blocks from a disk to a device, and a foreground read beside a background write. */
#include "opencl_rival.h"
#include "storage/ceiling.h"

#include <anydma/blocks.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SIZE (2 * GB)
#define REPEATS 9
#define WRITE_GIGABYTES 10
#define WRITE_REPEATS 5
#define PAUSE_US 2000
#define MAX_READS 100000

static char path[4096];
static int fd;

struct table {
    anydma_t *dma;
    uint64_t block, count;
    const char *route;
    struct opencl_buffer device;
    anydma_region_t *file;
    anydma_blocks_t dst, src;
};

static int64_t *indices_shuffled(uint64_t count, unsigned seed)
{
    int64_t *indices = calloc(count, sizeof *indices);

    for (uint64_t i = 0; i < count; i++) {
        uint64_t other = (uint64_t)rand_r(&seed) % (i + 1);

        indices[i] = indices[other];
        indices[other] = (int64_t)i;
    }
    return indices;
}

static anydma_blocks_t side_open(const struct table *table, anydma_region_t *region, uint64_t size,
                                 unsigned seed)
{
    anydma_blocks_t side = {.indices = indices_shuffled(size / table->block, seed)};

    must(anydma_layout_create(table->dma,
                              &(anydma_layers_t){.region = region, .block_bytes = table->block}, 1,
                              size / table->block, &side.layout));
    return side;
}

static void table_open(struct table *table, unsigned depth)
{
    must(anydma_open(&(anydma_config_t){.queue_depth = depth}, &table->dma));
    must(anydma_region_from_fd(table->dma, fd, NULL, &table->file));
    opencl_buffer_open(&table->device, table->dma, SIZE / 2);
    table->dst = side_open(table, table->device.region, SIZE / 2, 1);
    table->src = side_open(table, table->file, SIZE, 2);
}

static void table_close(struct table *table)
{
    anydma_layout_release(table->dst.layout);
    anydma_layout_release(table->src.layout);
    free((void *)table->dst.indices);
    free((void *)table->src.indices);
    opencl_buffer_close(&table->device);
    anydma_region_release(table->file);
    anydma_close(table->dma);
}

static void table_chill(void *arg)
{
    opencl_buffer_spoil(&((struct table *)arg)->device);
    file_evict(fd);
}

static void table_run(void *arg)
{
    const struct table *table = arg;
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    const anydma_copy_opts_t opts = {
        .flags = ANYDMA_COPY_STAGED, .route = table->route, .result = &result};

    must(anydma_copy_blocks(&table->dst, &table->src, table->count, &opts, NULL));
    must_have_taken(&result, table->route ? table->route : "uring-direct,cpu-copy");
}

static void table_check(void *arg)
{
    const struct table *table = arg;
    const int64_t *to = table->dst.indices, *from = table->src.indices;
    cl_int error;
    unsigned char *bytes =
        clEnqueueMapBuffer(table->device.queue, table->device.memory, CL_TRUE, CL_MAP_READ, 0,
                           table->device.size, 0, NULL, NULL, &error);

    must(error);
    for (uint64_t i = 0; i < table->count; i++)
        stamp_check(bytes + (uint64_t)to[i] * table->block, table->block,
                    (uint64_t)from[i] * table->block);
    must(clEnqueueUnmapMemObject(table->device.queue, table->device.memory, bytes, 0, NULL, NULL));
    must(clFinish(table->device.queue));
}

static void bench_table(uint64_t block, uint64_t count)
{
    struct disk_job fio = {path, .size = SIZE, .random_reads = count, .random_block = block};
    struct table tables[] = {{NULL, block, count, .route = NULL},
                             {NULL, block, count, .route = "uring-direct,device-upload"}};
    struct contender rows[] = {
        {fio.name, &fio, NULL, fio_run, .after = NULL},
        {"anydma at depth 64, staged", &tables[0], table_chill, table_run, .after = table_check},
        {"the same by the copy engine", &tables[1], table_chill, table_run, .after = table_check},
    };

    table_open(&tables[0], 64);
    table_open(&tables[1], 64);
    report_title("%u scattered blocks of %u KiB from a file to %s", (unsigned)count,
                 (unsigned)(block / KB), device_title(tables->dma, "opencl:0"));
    sweep(&fio, "fio", fio_run);
    race(rows, LENGTH_OF(rows), repeats_or(REPEATS));
    for (size_t i = 0; i < LENGTH_OF(rows); i++)
        report_rate(&rows[i], (double)count, "blocks");
    report_at_least("staged, x fio", rows[0].median / rows[1].median, 0.8);
    report_at_least("by the copy engine, x fio", rows[0].median / rows[2].median, 0.8);
    table_close(&tables[0]);
    table_close(&tables[1]);
}

static anydma_region_t *file, *landing;
static unsigned char *landed;
static int direct_fd;
static unsigned write_gigabytes = WRITE_GIGABYTES;

struct sample {
    double seconds;
    uint64_t written; /* by the background, meanwhile */
};

struct writer {
    anydma_t *dma;
    anydma_region_t *sink, *source;
};

struct mix {
    const struct writer *writer;
    int background, foreground;
    void (*read)(const struct mix *mix, uint64_t offset); /* or NULL */
    unsigned passes, count;
    /* Of all the recorded passes: one has too few slow reads for a p99 to differ from its worst. */
    struct sample reads[MAX_READS];
};

static int sample_order(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;

    return (a->seconds > b->seconds) - (a->seconds < b->seconds);
}

static void read_by_anydma(const struct mix *mix, uint64_t offset)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    must(anydma_copy(landing, 0, file, offset, MB,
                     &(anydma_copy_opts_t){.priority = mix->foreground, .result = &result}, NULL));
    must_have_taken(&result, "uring-direct");
}

/* It meets none of our queues, so what it waits for is the kernel's or the disk's. */
static void read_by_pread(const struct mix *mix, uint64_t offset)
{
    (void)mix;
    must(pread(direct_fd, landed, MB, (off_t)offset) != MB);
}

static anydma_result_t progress_of(anydma_op_t *op)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);

    must(anydma_op_result(op, &result));
    return result;
}

static struct sample foreground_read(const struct mix *mix, anydma_op_t *write, unsigned *seed)
{
    uint64_t offset = (uint64_t)rand_r(seed) % (SIZE / MB) * MB, before = progress_of(write).bytes;
    double start = seconds_now();

    mix->read(mix, offset);

    double seconds = seconds_now() - start;
    uint64_t after = progress_of(write).bytes;

    stamp_check(landed, MB, offset);
    return (struct sample){seconds, after - before};
}

static void mix_run(void *arg)
{
    struct mix *mix = arg;
    anydma_segment_t segments[WRITE_GIGABYTES];
    unsigned seed = mix->passes;
    anydma_op_t *op;

    for (uint64_t i = 0; i < write_gigabytes; i++)
        segments[i] = (anydma_segment_t){mix->writer->sink, i * GB, mix->writer->source, 0, GB};
    must(anydma_copy_list(mix->writer->dma, segments, write_gigabytes,
                          &(anydma_copy_opts_t){.priority = mix->background}, &op));
    while (mix->read && mix->count < MAX_READS && !usleep(PAUSE_US) &&
           anydma_op_wait(op, 0) == -EINPROGRESS)
        mix->reads[mix->count++] = foreground_read(mix, op, &seed);
    must(anydma_op_wait(op, -1));

    const anydma_result_t result = progress_of(op);

    must_have_taken(&result, "uring-direct");
    anydma_op_release(op);
    if (!mix->passes++)
        mix->count = 0;
}

/* Gives the p99. If the write stood still during the worst read, the whole disk did. */
static double mix_report(struct mix *mix)
{
    if (!mix->count)
        bench_fail("the write was over before the first read");
    qsort(mix->reads, mix->count, sizeof *mix->reads, sample_order);

    const struct sample *worst = &mix->reads[mix->count - 1];
    double p99 = mix->reads[mix->count * 99 / 100].seconds;

    printf("    %u reads: median %.1f ms, p99 %.1f, worst %.1f, during which %u MiB were written\n",
           mix->count, mix->reads[mix->count / 2].seconds * 1e3, p99 * 1e3, worst->seconds * 1e3,
           (unsigned)(worst->written / MB));
    return p99;
}

static void writer_open(struct writer *writer, int sink_fd)
{
    unsigned char *bytes;

    must(anydma_open(NULL, &writer->dma));
    must(anydma_region_from_fd(writer->dma, sink_fd, NULL, &writer->sink));
    writer->source = host_open(writer->dma, GB, &bytes);
}

static void writer_close(const struct writer *writer)
{
    anydma_region_release(writer->source);
    anydma_region_release(writer->sink);
    anydma_close(writer->dma);
}

static void bench_priorities(void)
{
    static struct writer shared, solitary;
    static struct mix equal, ranked, bare, alone, wary, alone_low;
    struct contender rows[] = {
        {"the write, with equal priorities", &equal, .run = mix_run},
        {"the write at low priority, the reads at high", &ranked, .run = mix_run},
        {"the write, beside plain O_DIRECT reads", &bare, .run = mix_run},
        {"the write alone", &alone, .run = mix_run},
        {"alone at low priority, with nothing higher", &alone_low, .run = mix_run},
        {"the same within a minute of something higher", &wary, .run = mix_run},
    };
    double p99s[LENGTH_OF(rows)];
    char sink_path[4096];
    int sink_fd = stamp_file("background", 0, sink_path);

    equal.writer = ranked.writer = bare.writer = alone.writer = wary.writer = &shared;
    alone_low.writer = &solitary;
    equal.read = ranked.read = read_by_anydma;
    bare.read = read_by_pread;
    ranked.background = wary.background = alone_low.background = ANYDMA_PRIORITY_LOW;
    ranked.foreground = ANYDMA_PRIORITY_HIGH;
    must((direct_fd = open(path, O_RDONLY | O_DIRECT | O_CLOEXEC)) < 0);
    writer_open(&shared, sink_fd);
    writer_open(&solitary, sink_fd);
    must(anydma_region_from_fd(shared.dma, fd, NULL, &file));
    landing = host_open(shared.dma, MB, &landed);
    report_title("Foreground reads of 1 MiB, 2 ms apart, during a write of %u GiB",
                 write_gigabytes);
    file_evict(fd);
    race(rows, LENGTH_OF(rows), repeats_or(WRITE_REPEATS));
    stamp_file_check(sink_path, GB, 0);
    for (size_t i = 0; i < LENGTH_OF(rows); i++) {
        struct mix *mix = rows[i].arg;

        report_rate(&rows[i], (double)(write_gigabytes * GB), NULL);
        p99s[i] = mix->read ? mix_report(mix) : 0;
    }
    report_at_most("p99, x that with equal priorities", p99s[1] / p99s[0], 1.0 / 3);
    report_at_most("p99 with equal priorities, x plain reads'", p99s[0] / p99s[2], 0);
    report_at_least("alone at low priority, x its usual speed", rows[3].median / rows[4].median,
                    0.9);
    report_at_least("the same within a minute of something higher", rows[3].median / rows[5].median,
                    0);
    anydma_region_release(landing);
    anydma_region_release(file);
    writer_close(&shared);
    writer_close(&solitary);
    must(close(direct_fd) || close(sink_fd) || unlink(sink_path));
}

/* Takes one part to run: `tables`, or `priorities [GiB to write]`. With none, it runs both. */
int main(int count, char **names)
{
    if (count > 2)
        write_gigabytes = (unsigned)strtoul(names[2], NULL, 10);
    if (!write_gigabytes || write_gigabytes > WRITE_GIGABYTES)
        bench_fail("the write must be of 1 to %d GiB", WRITE_GIGABYTES);
    fd = stamp_file("blocks", SIZE, path);
    if (count == 1 || !strcmp(names[1], "tables")) {
        bench_table(4 * KB, 100000);
        bench_table(64 * KB, 10000);
    }
    if (count == 1 || !strcmp(names[1], "priorities"))
        bench_priorities();
    return unlink(path);
}
