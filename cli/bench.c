#include "command.h"
#include "destination.h"
#include "leg.h"
#include "pattern.h"
#include "place.h"
#include "size.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>

#define DEFAULT_BYTES (256 * MIB)
#define DEFAULT_BLOCK (4 * KIB)
#define SINK_BYTES (4 * MIB)
#define WARM_UP_BYTES MIB
#define BLOCKS_IN_FLIGHT 64

struct bench {
    anydma_t *dma;
    const struct arguments *arguments;
    struct place from, to;
    struct file source;
    struct destination destination;
    anydma_region_t *src, *dst; /* an export's is borrowed from its file */
    uint64_t size, block, block_count;
    anydma_segment_t *shuffled; /* under --random */
    struct leg leg;
    struct progress progress;
};

static int bench_measure_source(struct bench *bench)
{
    struct file *source = &bench->source;

    if (!source->size)
        return fail("%s is empty, so there is nothing to time", source->path);
    if (!bench->arguments->size.given)
        bench->size = source->size;
    return file_limit(source, bench->size);
}

static int bench_open_source_file(struct bench *bench)
{
    struct file *source = &bench->source;
    int status = file_open(source, bench->from.operand, O_RDONLY | O_NONBLOCK);

    if (status)
        return status;
    fcntl(source->fd, F_SETFL, 0); /* O_NONBLOCK was only so as not to wait for a FIFO */
    status = file_region(bench->dma, source->fd, source->path, &bench->src);
    return status || S_ISCHR(source->status.st_mode) ? status : bench_measure_source(bench);
}

static int bench_open_source_export(struct bench *bench)
{
    int status = file_connect(&bench->source, bench->dma, bench->arguments, 0);

    bench->src = bench->source.remote.region;
    return status ? status : bench_measure_source(bench);
}

static int bench_open_destination_export(struct bench *bench)
{
    const struct file *file = &bench->destination.file;
    int status = destination_connect(&bench->destination, bench->dma, bench->arguments);

    bench->dst = file->remote.region;
    if (status)
        return status;
    if (file->remote.is_file && !bench->arguments->force)
        return fail("%s is a file; --force overwrites it", file->path);
    if (!bench->arguments->size.given && !bench->source.size && file->size)
        bench->size = MIN(bench->size, file->size);
    return 0;
}

static int bench_open_destination_file(struct bench *bench)
{
    const char *path = bench->to.operand;
    unsigned flags = DESTINATION_IN_PLACE | (bench->arguments->p2p_writes ? DESTINATION_P2P : 0);
    struct stat old;
    int status;

    if (!stat(path, &old)) {
        if (S_ISFIFO(old.st_mode))
            return fail("cannot time a copy to %s: it is a pipe", path);
        if ((S_ISREG(old.st_mode) || S_ISBLK(old.st_mode)) && !bench->arguments->force)
            return fail("%s exists; --force overwrites it", path);
    }
    status = destination_open(&bench->destination, path,
                              bench->source.fd >= 0 ? &bench->source : NULL, flags);
    if (status)
        return status;
    return file_region(bench->dma, bench->destination.file.fd, path, &bench->dst);
}

/* Memory comes last, since the other end may settle the size. */
static int bench_open_ends(struct bench *bench)
{
    enum place_kind from = bench->from.kind, to = bench->to.kind;
    int status = 0;

    if (from != PLACE_DEVICE)
        status =
            from == PLACE_FILE ? bench_open_source_file(bench) : bench_open_source_export(bench);
    if (!status && to != PLACE_DEVICE)
        status = to == PLACE_FILE ? bench_open_destination_file(bench)
                                  : bench_open_destination_export(bench);
    if (!status && from == PLACE_DEVICE)
        status = device_allocate(bench->dma, bench->leg.from, bench->size, &bench->src);
    if (!status && to == PLACE_DEVICE)
        status = device_allocate(bench->dma, bench->leg.to, bench->size, &bench->dst);
    return status;
}

static int bench_open(struct bench *bench)
{
    const struct arguments *arguments = bench->arguments;
    int status = arguments_copy_opts(arguments, 0, 1, &bench->leg.opts);

    bench->size = arguments->size.given ? arguments->size.bytes : DEFAULT_BYTES;
    if (!bench->size || (arguments->block.given && !arguments->block.bytes))
        return fail_usage("%s '0' leaves nothing to time", bench->size ? "--block" : "--size");
    if (!status)
        status = place_parse(bench->dma, arguments->operands.items[0], &bench->from);
    if (!status)
        status = place_parse(bench->dma, arguments->operands.items[1], &bench->to);
    if (status)
        return status;
    bench->leg.from = place_name(&bench->from);
    bench->leg.to = place_name(&bench->to);

    status = bench_open_ends(bench);
    bench->leg.transport =
        transport_between(&bench->source.remote, &bench->destination.file.remote);
    return status;
}

static anydma_segment_t bench_block(const struct bench *bench, uint64_t index)
{
    uint64_t offset = index * bench->block;

    return (anydma_segment_t){bench->dst, offset, bench->src, offset,
                              MIN(bench->block, bench->size - offset)};
}

static int bench_cut_blocks(struct bench *bench)
{
    const struct arguments *arguments = bench->arguments;
    uint64_t seed = 1;

    bench->block = arguments->random ? DEFAULT_BLOCK : bench->size;
    bench->block = MIN(arguments->block.given ? arguments->block.bytes : bench->block, bench->size);
    bench->block_count = howmany(bench->size, bench->block);
    if (!arguments->random)
        return 0;
    if (bench->block_count <= ANYDMA_MAX_SEGMENTS)
        bench->shuffled = calloc(bench->block_count, sizeof(*bench->shuffled));
    if (!bench->shuffled)
        return fail("%" PRIu64 " blocks are too many for one list; raise --block or lower --size",
                    bench->block_count);
    for (uint64_t i = 0; i < bench->block_count; i++) {
        uint64_t other = pattern_next(&seed) * (i + 1) >> 32;

        bench->shuffled[i] = bench->shuffled[other];
        bench->shuffled[other] = bench_block(bench, i);
    }
    return 0;
}

/* A peer's memory is mapped page by page as it is first used, and a source is not ours to fill. */
static int bench_touch_export(const struct bench *bench)
{
    anydma_region_t *sink = NULL;
    int status = device_allocate(bench->dma, "host", SINK_BYTES, &sink);

    for (uint64_t done = 0; done < bench->size && !status; done += SINK_BYTES) {
        if (anydma_copy(sink, 0, bench->src, done, MIN(SINK_BYTES, bench->size - done), NULL, NULL))
            status = leg_fail(&bench->leg, anydma_last_error());
    }
    anydma_region_release(sink);
    return status;
}

/* Untouched memory would be timed for its page faults, and zeros are too kind to some hardware. */
static int bench_fill(const struct bench *bench, bool source)
{
    const struct place *place = source ? &bench->from : &bench->to;
    const struct file *file = source ? &bench->source : &bench->destination.file;

    if (place->kind == PLACE_FILE || file->remote.is_file)
        return 0;
    if (place->kind == PLACE_REMOTE && source)
        return bench_touch_export(bench);
    return region_paint(bench->dma, source ? bench->src : bench->dst, place_name(place),
                        bench->size, true);
}

static int bench_evict(const struct bench *bench)
{
    const struct file *files[] = {&bench->source, &bench->destination.file};

    for (size_t i = 0; i < COUNT_OF(files) && bench->arguments->cold; i++) {
        if (files[i]->fd >= 0 && !files[i]->stream && file_evict(files[i]->fd))
            return fail("cannot drop %s from the page cache: %m", files[i]->path);
    }
    return 0;
}

/*
 * Starts threads, rings and queues. It is held to the route of the real pass, since a small copy
 * might take another. Whatever goes wrong here, the real pass meets again and reports.
 */
static void bench_warm_up(const struct bench *bench)
{
    struct joined route = route_text(bench->leg.plan->chosen->hops);
    anydma_copy_opts_t opts = bench->leg.opts;
    anydma_op_t *op;

    opts.route = route.text;
    if (anydma_copy(bench->dst, 0, bench->src, 0, MIN(bench->block, WARM_UP_BYTES), &opts, &op))
        return;
    anydma_op_wait(op, -1);
    anydma_op_release(op);
}

static int bench_prepare(struct bench *bench)
{
    int status = bench_cut_blocks(bench);

    if (!status)
        status = bench_evict(bench);
    if (!status)
        status = leg_plan(&bench->leg, bench->dst, bench->src, bench->block);
    if (!status && bench->to.kind != PLACE_DEVICE)
        status = destination_reserve(&bench->destination, bench->size);
    if (!status)
        status = bench_fill(bench, true);
    if (!status)
        status = bench_fill(bench, false);
    if (status)
        return status;
    bench_warm_up(bench);
    return bench_evict(bench);
}

static int bench_pass_shuffled(struct bench *bench)
{
    anydma_op_t *op;

    if (anydma_copy_list(bench->dma, bench->shuffled, bench->block_count, &bench->leg.opts, &op))
        return leg_fail(&bench->leg, anydma_last_error());
    return leg_finish_op(&bench->leg, &op, &bench->progress, true);
}

/* An op for each block, because a list would merge them back into one. */
static int bench_pass_in_order(struct bench *bench)
{
    anydma_op_t *ops[BLOCKS_IN_FLIGHT] = {0};
    int status = 0;

    for (uint64_t i = 0; i < bench->block_count + BLOCKS_IN_FLIGHT && !status; i++) {
        anydma_op_t **op = &ops[i % BLOCKS_IN_FLIGHT];
        anydma_segment_t block;

        if (*op)
            status = leg_finish_op(&bench->leg, op, &bench->progress, true);
        if (status || i >= bench->block_count)
            continue;
        block = bench_block(bench, i);
        if (anydma_copy(block.dst, block.dst_offset, block.src, block.src_offset, block.length,
                        &bench->leg.opts, op))
            status = leg_fail(&bench->leg, anydma_last_error());
    }
    for (size_t i = 0; i < BLOCKS_IN_FLIGHT; i++)
        op_abandon(&ops[i]);
    return status;
}

static int bench_pass(struct bench *bench)
{
    int status;

    progress_start(&bench->progress, "timing", bench->size);
    stopwatch_start(&bench->leg.watch);
    status = bench->shuffled ? bench_pass_shuffled(bench) : bench_pass_in_order(bench);
    stopwatch_read(&bench->leg.watch);
    progress_end(&bench->progress);
    if (!status && bench->to.kind == PLACE_FILE)
        status = destination_commit(&bench->destination, bench->size, false);
    return status;
}

static void bench_report(const struct bench *bench, json_t *report)
{
    const struct arguments *arguments = bench->arguments;
    const struct stopwatch *watch = &bench->leg.watch;
    bool blocks = arguments->block.given || arguments->random;
    double iops = (double)bench->block_count / watch->seconds;

    put_real(report, "bytes_per_second", (double)bench->size / watch->seconds);
    if (blocks) {
        put_count(report, "block", bench->block);
        put_count(report, "blocks", bench->block_count);
        put_flag(report, "random", arguments->random);
        put_real(report, "iops", iops);
    }
    if (arguments->json)
        return;
    leg_print(&bench->leg, stdout);
    print_line(stdout, "%s in %s, %s of CPU (%.3f s per GB)", size_label(bench->size).text,
               time_label(watch->seconds).text, time_label(watch->cpu_seconds).text,
               watch->cpu_seconds * 1e9 / (double)bench->size);
    if (blocks)
        print_line(stdout, "%" PRIu64 " block%s of %s, %s: %.0f IOPS", bench->block_count,
                   bench->block_count == 1 ? "" : "s", size_label(bench->block).text,
                   arguments->random ? "shuffled" : "in order", iops);
}

static int bench_run(anydma_t *dma, const struct arguments *arguments, json_t *report)
{
    struct bench bench = {
        .dma = dma,
        .arguments = arguments,
        .source = FILE_CLOSED,
        .destination = DESTINATION_CLOSED,
    };
    int status = bench_open(&bench);

    if (!status)
        status = bench_prepare(&bench);
    if (!status)
        status = bench_pass(&bench);
    if (bench.leg.plan)
        leg_report(&bench.leg, report);
    if (!status)
        bench_report(&bench, report);

    leg_release(&bench.leg);
    free(bench.shuffled);
    if (bench.to.kind != PLACE_REMOTE)
        anydma_region_release(bench.dst);
    if (bench.from.kind != PLACE_REMOTE)
        anydma_region_release(bench.src);
    destination_close(&bench.destination);
    file_close(&bench.source);
    return status;
}

const struct command bench_command = {
    .name = "bench",
    .operands = "SRC DST",
    .summary = "time one pass between ready regions",
    .description =
        "Times one pass from SRC to DST, which are paths, devices or exports.\n"
        "Allocating, filling and warming up are not timed. The size is that of the source\n"
        "file or export, or else 256M. Memory that DST exports is overwritten.\n",
    .min_operands = 2,
    .max_operands = 2,
    .groups = OPTIONS_ROUTE | OPTIONS_WRITES | OPTIONS_SIZE | OPTIONS_BENCH | OPTIONS_PEER,
    .run = bench_run,
};
