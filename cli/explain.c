#include "command.h"
#include "file.h"
#include "place.h"
#include "route.h"
#include "size.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SAMPLE_BYTES (64 * KIB) /* a route follows from a region's traits, not from its size */
#define LARGE_COPY_BYTES GIB
#define BLOCK_BYTES (4 * KIB)

struct question {
    struct place from, to;
    anydma_region_t *src, *dst;
    struct remote remotes[2]; /* each shares its region with `src` or `dst` */
    anydma_copy_opts_t opts;
    struct stat source_status;
    bool endless;          /* the source is a stream */
    uint64_t source_bytes; /* 0 unless the source is a file or an export */
};

struct answer {
    const char *hops[ANYDMA_MAX_HOPS + 1]; /* empty if there is no route */
    bool direct;
};

/* Opens the destination as it is; or if it is yet to be made, a nameless file in its place. */
static int destination_sample(struct file *file, const char *path, bool p2p)
{
    struct stat status;
    bool exists = !stat(path, &status);
    char *folder;
    int fd;

    if (exists ? !S_ISDIR(status.st_mode) : errno != ENOENT)
        return file_open(file, path, (p2p ? O_RDWR : O_WRONLY) | O_NONBLOCK);
    folder = exists ? text_format("%s", path) : path_folder(path);
    fd = scratch_open(folder);
    free(folder);
    return fd < 0 ? fail("a copy could not create %s: %m", path) : file_adopt(file, path, fd);
}

static int question_open_export(struct question *question, anydma_t *dma,
                                const struct arguments *arguments, bool source)
{
    struct remote *remote = &question->remotes[!source];
    int status = remote_open(remote, dma, arguments, !source);

    *(source ? &question->src : &question->dst) = remote->region;
    if (source)
        question->source_bytes = remote->size;
    return status;
}

static int question_open_end(struct question *question, anydma_t *dma,
                             const struct arguments *arguments, bool source)
{
    const struct place *place = source ? &question->from : &question->to;
    anydma_region_t **region = source ? &question->src : &question->dst;
    struct file file;
    int status;

    if (place->kind == PLACE_REMOTE)
        return question_open_export(question, dma, arguments, source);
    if (place->kind == PLACE_DEVICE)
        return device_allocate(dma, place_name(place), SAMPLE_BYTES, region);
    /* O_NONBLOCK, or a FIFO would wait for its other end. */
    status = source ? file_open(&file, place->operand, O_RDONLY | O_NONBLOCK)
                    : destination_sample(&file, place->operand,
                                         question->opts.flags & ANYDMA_COPY_P2P_WRITE);
    if (status)
        return status;
    fcntl(file.fd, F_SETFL, 0);
    if (source) {
        question->source_bytes = file.size;
        question->source_status = file.status;
        question->endless = file.stream;
    }
    if (!source && question->source_bytes && file_same(&question->source_status, &file.status))
        status = fail("%s and %s are the same file", question->from.operand, place->operand);
    else
        status = file_region(dma, file.fd, file.path, region);
    file_close(&file);
    return status;
}

static int question_open(struct question *question, anydma_t *dma,
                         const struct arguments *arguments)
{
    int status = arguments_copy_opts(arguments, 0, 1, &question->opts);

    if (!status)
        status = place_parse(dma, arguments->operands.items[0], &question->from);
    if (!status)
        status = place_parse(dma, arguments->operands.items[1], &question->to);
    if (!status)
        status = question_open_end(question, dma, arguments, true);
    return status ? status : question_open_end(question, dma, arguments, false);
}

static int question_ask(const struct question *question, uint64_t size, struct answer *answer)
{
    anydma_plan_t *plan;
    int status = plan_make(question->dst, question->src, size, &question->opts, &plan);

    *answer = (struct answer){0};
    if (status)
        return status;
    if (plan->chosen) {
        memcpy(answer->hops, plan->chosen->hops, sizeof(answer->hops));
        answer->direct = plan->chosen->direct;
    }
    anydma_plan_release(plan);
    return 0;
}

/*
 * Narrows *high down to the first size after `low` whose route is not `current`. Larger sizes are
 * tried in whole blocks, so that the ranges show the costs and not the alignment.
 */
static int boundary_find(const struct question *question, const struct answer *current,
                         uint64_t low, uint64_t *high)
{
    uint64_t step = low < BLOCK_BYTES ? 1 : BLOCK_BYTES;

    while (*high - low > step) {
        uint64_t middle = low + (*high - low) / step / 2 * step;
        struct answer answer;
        int status = question_ask(question, middle, &answer);

        if (status)
            return status;
        if (route_equal(answer.hops, current->hops))
            low = middle;
        else
            *high = middle;
    }
    return 0;
}

static void range_append(json_t *ranges, uint64_t first, const struct answer *answer)
{
    json_t *range;

    if (json_array_size(ranges))
        put_count(json_array_get(ranges, json_array_size(ranges) - 1), "max_bytes", first - 1);
    range = append_object(ranges);
    put_count(range, "min_bytes", first);
    json_object_set_new(range, "max_bytes", json_null());
    put_route(range, answer->hops, answer->direct);
}

static int ranges_report(const struct question *question, json_t *ranges)
{
    uint64_t limit = MAX(question->source_bytes, LARGE_COPY_BYTES);
    uint64_t low = 1; /* the largest size known to take `current` */
    struct answer current, next;
    int status = question_ask(question, low, &current);

    range_append(ranges, low, &current);
    while (!status && low < limit) {
        uint64_t high = (uint64_t)2 << (63 - __builtin_clzll(low)); /* the next power of two */

        status = question_ask(question, high, &next);
        if (!status && !route_equal(next.hops, current.hops)) {
            status = boundary_find(question, &current, low, &high);
            if (!status)
                status = question_ask(question, high, &current);
            range_append(ranges, high, &current);
        }
        low = high;
    }
    return status;
}

static int plan_report(const struct question *question, uint64_t size, json_t *report)
{
    struct transport transport = transport_between(&question->remotes[0], &question->remotes[1]);
    const anydma_route_t *chosen;
    anydma_plan_t *plan;
    json_t *rejected;
    int status = plan_make(question->dst, question->src, size, &question->opts, &plan);

    if (status)
        return status;
    chosen = plan->chosen;
    if (!chosen)
        status =
            copy_fail(place_name(&question->from), place_name(&question->to), anydma_last_error());
    put_text(report, "source", place_name(&question->from));
    put_text(report, "destination", place_name(&question->to));
    put_count(report, "size", size);
    put_route(report, chosen ? chosen->hops : NULL, chosen && chosen->direct);
    put_transport(report, &transport, chosen && chosen->encrypted);
    put_text(report, "reason", chosen ? chosen->reason : anydma_last_error());
    if (chosen)
        put_real(report, "estimated_seconds", chosen->seconds);
    rejected = put_array(report, "rejected");
    for (size_t i = 0; i < plan->rejected_count; i++)
        append_rejected(rejected, plan->rejected[i], plan->rejected[i]->reason);
    anydma_plan_release(plan);
    return status;
}

static void route_print(const char *lead, const json_t *entry)
{
    struct joined route = get_joined(entry, "route", ",");

    print_line(stdout, "  %-17s%s%s", lead, *route.text ? route.text : "none",
               get_flag(entry, "direct") ? " (direct)" : "");
}

static void rejected_print(const json_t *rejected)
{
    size_t width = 0;

    for (size_t i = 0; i < json_array_size(rejected); i++)
        width = MAX(width, strlen(get_joined(json_array_get(rejected, i), "route", ",").text));
    if (json_array_size(rejected))
        puts("\nRejected");
    for (size_t i = 0; i < json_array_size(rejected); i++) {
        const json_t *entry = json_array_get(rejected, i);

        print_line(stdout, "  %-*s  %s", (int)width, get_joined(entry, "route", ",").text,
                   get_text(entry, "reason"));
    }
}

static void report_print(const struct question *question, const json_t *report)
{
    const json_t *estimate = json_object_get(report, "estimated_seconds");
    const json_t *ranges = json_object_get(report, "ranges");

    print_line(stdout, "%s -> %s, %s", place_name(&question->from), place_name(&question->to),
               size_label(get_count(report, "size")).text);
    route_print("route", report);
    if (estimate && json_object_get(report, "transport"))
        print_line(stdout, "  %-17s%s, %sencrypted", "transport", get_text(report, "transport"),
                   get_flag(report, "encrypted") ? "" : "not ");
    if (estimate && !get_flag(report, "direct"))
        print_line(stdout, "  %-17s%s", "not direct", get_text(report, "reason"));
    if (estimate)
        print_line(stdout, "  %-17s%s", "estimate", time_label(json_real_value(estimate)).text);

    if (ranges)
        puts("\nBy size");
    for (size_t i = 0; i < json_array_size(ranges); i++) {
        const json_t *range = json_array_get(ranges, i);
        char *lead = text_format("from %s", size_label(get_count(range, "min_bytes")).text);

        route_print(lead, range);
        free(lead);
    }
    rejected_print(json_object_get(report, "rejected"));
}

static int question_answer(const struct question *question, const struct arguments *arguments,
                           json_t *report)
{
    uint64_t room = question->to.kind == PLACE_REMOTE ? question->remotes[1].size : UINT64_MAX;
    uint64_t natural = question->from.kind == PLACE_DEVICE || question->endless
                           ? MIN(LARGE_COPY_BYTES, room)
                           : question->source_bytes;
    int status =
        plan_report(question, arguments->size.given ? arguments->size.bytes : natural, report);

    if (!json_object_get(report, "route"))
        return status;
    if (!arguments->size.given && ranges_report(question, put_array(report, "ranges")))
        return EXIT_FAILURE;
    if (!arguments->json)
        report_print(question, report);
    return status;
}

static int explain_run(anydma_t *dma, const struct arguments *arguments, json_t *report)
{
    struct question question = {0};
    int status = question_open(&question, dma, arguments);

    if (!status)
        status = question_answer(&question, arguments, report);
    anydma_region_release(question.dst);
    anydma_region_release(question.src);
    return status;
}

const struct command explain_command = {
    .name = "explain",
    .operands = "SRC DST",
    .summary = "the route that a copy would take, and why no other",
    .description =
        "Prints the route that a copy from SRC to DST would take, and each rejected route\n"
        "with its reason. Without --size, it also prints the route for each size range.\n"
        "SRC and DST are paths, devices or exports. No file is created or changed.\n",
    .min_operands = 2,
    .max_operands = 2,
    .groups = OPTIONS_ROUTE | OPTIONS_WRITES | OPTIONS_SIZE | OPTIONS_PEER,
    .run = explain_run,
};
