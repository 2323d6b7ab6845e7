/* anydma load: brings a model's tensors onto devices, and says how. */
#include "load.h"
#include "leg.h"
#include "place.h"
#include "size.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

struct load {
    anydma_t *dma;
    const struct arguments *arguments;
    anydma_model_t *model;
    anydma_device_info_t device;
    struct choice choice;
    uint64_t bytes;
    bool loaded;
    uint64_t *checksums; /* once they are verified */
    struct leg leg;
};

static void metadata_report(anydma_model_t *model, json_t *report)
{
    anydma_metadata_t entry = ANYDMA_INIT(anydma_metadata_t);
    json_t *all = json_object();

    json_object_set_new(report, "metadata", all);
    for (size_t i = 0; !anydma_model_metadata_at(model, i, &entry); i++) {
        if (entry.text) {
            put_text(all, entry.key, entry.text);
            continue;
        }

        json_t *array = json_object();

        put_text(array, "type", entry.type);
        put_count(array, "count", entry.count);
        json_object_set_new(all, entry.key, array);
    }
}

static void tensor_report(const struct load *load, size_t index, json_t *object)
{
    anydma_region_info_t region = ANYDMA_INIT(anydma_region_info_t);
    const anydma_tensor_t *tensor = &load->choice.tensors[index];
    char checksum[17];

    put_text(object, "name", tensor->name);
    put_text(object, "dtype", tensor->dtype);

    json_t *shape = put_array(object, "shape");

    for (size_t i = 0; i < tensor->rank; i++)
        json_array_append_new(shape, json_integer((json_int_t)tensor_range(tensor, i).count));
    put_count(object, "bytes", tensor->bytes);
    if (tensor->region && !anydma_region_info(tensor->region, &region))
        put_text(object, "device", region.device);
    if (!load->checksums)
        return;
    snprintf(checksum, sizeof(checksum), "%016" PRIx64, load->checksums[index]);
    put_text(object, "xxh3", checksum);
}

/* The name comes last, so that no name can push the other columns about. */
static void tensor_print(const struct load *load, size_t index)
{
    json_t *object = json_object();
    char *shape;

    tensor_report(load, index, object);
    shape = or_exit(json_dumps(json_object_get(object, "shape"), 0));
    print_line(stdout, "%-8s %-20s %10s  %s%s%s%s%s", get_text(object, "dtype"), shape,
               size_label(get_count(object, "bytes")).text, get_text(object, "device"),
               load->arguments->list ? "" : "  ", get_text(object, "xxh3"),
               load->checksums ? "  " : "", get_text(object, "name"));
    free(shape);
    json_decref(object);
}

static void load_report(const struct load *load, json_t *report)
{
    anydma_model_info_t info = ANYDMA_INIT(anydma_model_info_t);

    anydma_model_info(load->model, &info);
    put_text(report, "format", info.format);
    put_count(report, "files", info.file_count);
    if (load->arguments->list)
        put_count(report, "bytes", load->bytes);
    else
        leg_report(&load->leg, report);
    put_flag(report, "verified", load->checksums);
    metadata_report(load->model, report);

    json_t *tensors = put_array(report, "tensors");

    for (size_t i = 0; i < load->choice.count; i++)
        tensor_report(load, i, append_object(tensors));
}

static void load_print(const struct load *load)
{
    anydma_model_info_t info = ANYDMA_INIT(anydma_model_info_t);
    const struct arguments *arguments = load->arguments;
    size_t count = load->choice.count;

    anydma_model_info(load->model, &info);
    for (size_t i = 0; (arguments->list || arguments->verbose) && i < count; i++)
        tensor_print(load, i);
    print_line(stdout, "%zu tensor%s, %s, from %zu %s file%s%s%s%s", count, count == 1 ? "" : "s",
               size_label(load->bytes).text, info.file_count, info.format,
               info.file_count == 1 ? "" : "s", arguments->list ? "" : ", loaded in ",
               arguments->list ? "" : time_label(load->leg.watch.seconds).text,
               load->checksums ? " and verified" : "");
    if (!arguments->list)
        leg_print(&load->leg, stdout);
}

static int load_find_devices(struct load *load)
{
    const struct arguments *arguments = load->arguments;
    anydma_device_info_t mapped;
    int status = device_find(load->dma, arguments->to ? arguments->to : "host", &load->device);

    load->leg.to = arguments->map.count ? "the mapped devices" : load->device.name;
    for (size_t i = 0; !status && i < arguments->map.count; i++)
        status = device_find(load->dma, strrchr(arguments->map.items[i], '=') + 1, &mapped);
    return status;
}

static int load_move(struct load *load)
{
    const struct arguments *arguments = load->arguments;
    anydma_model_alloc_opts_t layout = ANYDMA_INIT(anydma_model_alloc_opts_t);
    struct choice *choice = &load->choice;
    struct progress progress;
    anydma_op_t *op;
    int status;

    layout.device = load->device.name;
    layout.alignment = arguments->align.given ? arguments->align.bytes : arguments->direct_only;
    stopwatch_start(&load->leg.watch);
    if (anydma_model_alloc(load->model, choice->tensors, choice->count, &layout) ||
        anydma_model_load(load->model, choice->tensors, choice->count, &load->leg.opts, &op))
        return fail("%s", anydma_last_error());
    progress_start(&progress, "loading", load->bytes);
    status = leg_finish_op(&load->leg, &op, &progress, true);
    stopwatch_read(&load->leg.watch);
    progress_end(&progress);
    return status;
}

/* The largest tensor stands for all. This is only for the report, so a failure is passed over. */
static void load_explain(struct load *load)
{
    const anydma_tensor_t *largest = load->choice.tensors;
    anydma_region_t *file;

    for (size_t i = 1; i < load->choice.count; i++) {
        if (load->choice.tensors[i].bytes > largest->bytes)
            largest = &load->choice.tensors[i];
    }

    int fd = largest->bytes ? open(largest->file, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;

    if (fd < 0)
        return;
    if (!anydma_region_from_fd(load->dma, fd, NULL, &file)) {
        anydma_explain(largest->region, largest->region_offset, file, largest->file_offset,
                       largest->bytes, &load->leg.opts, &load->leg.plan);
        anydma_region_release(file);
    }
    close(fd);
}

static int load_verify(struct load *load)
{
    uint64_t *checksums = or_exit(calloc(load->choice.count + 1, sizeof(*checksums)));
    int status = choice_verify(&load->choice, load->dma, checksums);

    if (status)
        free(checksums);
    else
        load->checksums = checksums;
    return status;
}

static int load_check_usage(const struct arguments *arguments)
{
    uint64_t align = arguments->align.bytes;

    if (arguments->list && arguments->verify)
        return fail_usage("--list loads nothing, so there is nothing to --verify");
    if (arguments->align.given && (!align || align > 4 * KIB || (align & (align - 1))))
        return fail_usage("--align has to be a power of two, up to 4096");
    return 0;
}

/* Loading would not tell a hop that does not exist from the other things that are -EINVAL. */
static int load_check_route(struct load *load)
{
    anydma_region_t *region;
    anydma_plan_t *plan = NULL;

    if (!load->leg.opts.route)
        return 0;
    if (anydma_region_alloc(load->dma, "host", 1, NULL, &region))
        return fail("%s", anydma_last_error());

    int status = plan_make(region, region, 0, &load->leg.opts, &plan);

    anydma_plan_release(plan);
    anydma_region_release(region);
    return status;
}

static int load_perform(struct load *load)
{
    const struct arguments *arguments = load->arguments;
    int status;

    if ((status = load_check_usage(arguments)) ||
        (status = arguments_copy_opts(arguments, 0, 1, &load->leg.opts)) ||
        (status = load_check_route(load)))
        return status;
    if (anydma_model_open(load->dma, load->leg.from, &load->model))
        return fail("%s", anydma_last_error());
    if ((status = choice_make(&load->choice, load->model, arguments)))
        return status;
    for (size_t i = 0; i < load->choice.count; i++)
        load->bytes += load->choice.tensors[i].bytes;
    if (arguments->list)
        return 0;
    if ((status = load_find_devices(load)) || (status = load_move(load)))
        return status;
    load->loaded = true;
    if (arguments->json)
        load_explain(load);
    return arguments->verify ? load_verify(load) : 0;
}

static int load_run(anydma_t *dma, const struct arguments *arguments, json_t *report)
{
    struct load load = {.dma = dma, .arguments = arguments};
    int status;

    load.leg.from = arguments->operands.items[0];
    status = load_perform(&load);
    if ((!status || load.loaded) && arguments->json)
        load_report(&load, report);
    else if (!status)
        load_print(&load);
    leg_release(&load.leg);
    free(load.checksums);
    choice_release(&load.choice);
    anydma_model_release(load.model);
    return status;
}

const struct command load_command = {
    .name = "load",
    .operands = "MODEL",
    .summary = "load a safetensors or GGUF model onto devices",
    .description =
        "Loads MODEL, and prints the route and the speed. MODEL is a safetensors file, an\n"
        "index of shards, any part of a GGUF model, or a folder with one model in it.\n"
        "\n"
        "A GLOB matches tensor names, and the first match counts. A CUT has a range for\n"
        "each leading dimension, with commas between: START:STOP[:STEP] as in Python, an\n"
        "INDEX, or PART/PARTS. So ':,1/4' is the second quarter of the columns.\n",
    .min_operands = 1,
    .max_operands = 1,
    .groups = OPTIONS_ROUTE | OPTIONS_LOAD,
    .run = load_run,
};
