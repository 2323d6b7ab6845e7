#include "command.h"
#include "destination.h"
#include "place.h"
#include "relay.h"
#include "size.h"
#include "verify.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct copy {
    const struct arguments *arguments;
    anydma_device_info_t devices[RELAY_MAX_DEVICES];
    struct file source;
    char *path; /* of the destination, inside DST if that is a folder */
    bool to_stdout;
    struct destination destination;
    struct relay relay;
    struct stopwatch watch;
    uint64_t checksum;
    bool verified;
};

static int copy_check_places(struct copy *copy, anydma_t *dma)
{
    const struct arguments *arguments = copy->arguments;
    int status = 0;

    if (arguments->via.count > RELAY_MAX_DEVICES)
        return fail_usage("--via can be given %d times at most", RELAY_MAX_DEVICES);
    for (size_t i = 0; i < arguments->operands.count && !status; i++) {
        struct place place;

        status = place_parse(dma, arguments->operands.items[i], &place);
        if (!status && place.kind == PLACE_DEVICE)
            return fail_usage("%s is a device, whose memory would be gone when cp ends. To copy "
                              "through it, use --via %s; for a file of that name, write ./%s",
                              place.operand, place.operand, place.operand);
    }
    for (size_t i = 0; i < arguments->via.count && !status; i++)
        status = device_find(dma, arguments->via.items[i], &copy->devices[i]);
    return status;
}

static char *destination_path(const char *source, const char *operand)
{
    struct stat status;

    if (stat(operand, &status) || !S_ISDIR(status.st_mode))
        return text_format("%s", operand);
    return text_format("%s%s%s", operand, *path_name(operand) ? "/" : "", path_name(source));
}

/* Whether what we print would end up among the copied bytes. */
static bool path_is_stdout(const char *path)
{
    struct stat named, output;

    return !stat(path, &named) && !fstat(STDOUT_FILENO, &output) && file_same(&named, &output) &&
           !S_ISCHR(named.st_mode);
}

static int copy_open_source(struct copy *copy, anydma_t *dma)
{
    const struct arguments *arguments = copy->arguments;
    const char *operand = arguments->operands.items[0];
    struct file *source = &copy->source;
    int status = operand_is_remote(operand) ? file_connect(source, dma, arguments, 0)
                                            : file_open(source, operand, O_RDONLY);

    if (status)
        return status;
    if (arguments->size.given)
        return file_limit(source, arguments->size.bytes);
    /* Only reading tells an empty file from one whose filesystem does not know its size. */
    if (S_ISREG(source->status.st_mode) && (!source->size || source->blockless)) {
        source->stream = true;
        source->size = 0;
    }
    return 0;
}

static int copy_open_export(struct copy *copy, anydma_t *dma)
{
    int status = destination_connect(&copy->destination, dma, copy->arguments);

    copy->path = text_format("%s", copy->arguments->operands.items[1]);
    if (!status && copy->arguments->durable && !copy->destination.file.remote.is_file)
        return fail("--durable cannot be met: %s is memory, not a file", copy->path);
    return status;
}

static int copy_open_file(struct copy *copy)
{
    const struct arguments *arguments = copy->arguments;
    unsigned flags = (arguments->in_place ? DESTINATION_IN_PLACE : 0) |
                     (arguments->verify ? DESTINATION_READ_BACK : 0) |
                     (arguments->p2p_writes ? DESTINATION_P2P : 0);

    copy->path = destination_path(copy->source.path, arguments->operands.items[1]);
    copy->to_stdout = path_is_stdout(copy->path);
    if (copy->to_stdout && arguments->json)
        return fail_usage("--json and the copy cannot both go to standard output");
    if (copy->to_stdout && fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND)
        flags |= DESTINATION_APPEND;
    return destination_open(&copy->destination, copy->path, &copy->source, flags);
}

static int copy_open(struct copy *copy, anydma_t *dma)
{
    const struct arguments *arguments = copy->arguments;
    int status = copy_open_source(copy, dma);

    if (!status)
        status = operand_is_remote(arguments->operands.items[1]) ? copy_open_export(copy, dma)
                                                                 : copy_open_file(copy);
    if (!status)
        status = relay_open(&copy->relay, dma, arguments, &copy->source, copy->devices,
                            &copy->destination.file);
    return status ? status : destination_reserve(&copy->destination, copy->source.size);
}

static uint64_t copy_bytes(const struct copy *copy)
{
    const struct relay *relay = &copy->relay;

    return relay->leg_count ? relay->legs[relay->leg_count - 1].bytes : 0;
}

static int copy_run(struct copy *copy, anydma_t *dma)
{
    const struct arguments *arguments = copy->arguments;
    int status;

    stopwatch_start(&copy->watch);
    status = relay_run(&copy->relay);
    if (!status && arguments->durable)
        status = destination_sync(&copy->destination);
    stopwatch_read(&copy->watch);

    if (!status && arguments->verify) {
        if (copy->relay.stream_checksum)
            copy->checksum = XXH3_64bits_digest(copy->relay.stream_checksum);
        status = copy_verify(dma, &copy->source, &copy->destination.file, copy_bytes(copy),
                             &copy->checksum);
        copy->verified = !status;
    }
    if (status)
        return status;
    return destination_commit(&copy->destination, copy_bytes(copy), arguments->durable);
}

static void copy_report(const struct copy *copy, json_t *report)
{
    char checksum[sizeof("0123456789abcdef")];
    json_t *legs;

    put_text(report, "source", copy->source.path);
    put_text(report, "destination", copy->path);
    put_count(report, "bytes", copy_bytes(copy));
    stopwatch_report(&copy->watch, report);
    put_flag(report, "verified", copy->verified);
    snprintf(checksum, sizeof(checksum), "%016" PRIx64, copy->checksum);
    if (copy->verified)
        put_text(report, "xxh3", checksum);
    legs = put_array(report, "legs");
    for (size_t i = 0; i < copy->relay.leg_count; i++)
        leg_report(&copy->relay.legs[i], append_object(legs));
}

static void copy_print(const struct copy *copy, FILE *stream)
{
    const struct stopwatch *watch = &copy->watch;

    for (size_t i = 0; i < copy->relay.leg_count; i++)
        leg_print(&copy->relay.legs[i], stream);
    print_line(stream, "copied %s in %s: %s, %s of CPU", size_label(copy_bytes(copy)).text,
               time_label(watch->seconds).text, rate_label(copy_bytes(copy), watch->seconds).text,
               time_label(watch->cpu_seconds).text);
    if (copy->verified)
        print_line(stream, "verified: XXH3 %016" PRIx64, copy->checksum);
}

static int cp_run(anydma_t *dma, const struct arguments *arguments, json_t *report)
{
    struct copy copy = {
        .arguments = arguments, .source = FILE_CLOSED, .destination = DESTINATION_CLOSED};
    int status = copy_check_places(&copy, dma);

    if (!status)
        status = copy_open(&copy, dma);
    if (!status) {
        status = copy_run(&copy, dma);
        copy_report(&copy, report);
    }
    if (!status && !arguments->json && (arguments->verbose || isatty(STDERR_FILENO)))
        copy_print(&copy, arguments->verbose && !copy.to_stdout ? stdout : stderr);

    relay_close(&copy.relay);
    destination_close(&copy.destination);
    file_close(&copy.source);
    free(copy.path);
    return status;
}

const struct command cp_command = {
    .name = "cp",
    .operands = "SRC DST",
    .summary = "copy between files and exports, or through a device",
    .description =
        "Copies the file SRC to DST, or into DST if that is a folder. A regular file is\n"
        "replaced in one step at the end, so a copy that fails leaves the old one whole.\n"
        "Either may be an export, anydma://HOST:PORT/NAME, which is written in place.\n"
        "Each --via adds a leg; give --route once for all legs, or once for each.\n",
    .min_operands = 2,
    .max_operands = 2,
    .groups = OPTIONS_ROUTE | OPTIONS_WRITES | OPTIONS_SIZE | OPTIONS_CP | OPTIONS_PEER,
    .run = cp_run,
};
