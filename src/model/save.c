/* A save is two copies into a file with no name, and a task that then gives it one. */
#include "core/request.h"
#include "engine/task_regions.h"
#include "model/children.h"
#include "model/compose.h"
#include "model/replacement.h"

#include <stdlib.h>
#include <string.h>

enum {
    TENSORS,
    HEADER,
    COPY_COUNT
};

struct save {
    struct task task;
    struct replacement file;
    anydma_op_t *copies[COPY_COUNT];
    struct region **held; /* the sources, so that a copy is never the last to hold one */
    size_t held_count;
    uint64_t file_size;
    bool started, flushed;
    struct fault fault;
};

static void save_stop(struct task *task, const struct fault *why)
{
    struct save *save = CONTAINER_OF(task, struct save, task);

    if (!save->fault.code)
        save->fault = *why;
    children_stop(task, save->copies, COPY_COUNT, &save->fault);
}

/* The flush and the rename are two turns, so that a cancel during the flush still counts. */
static int save_advance(struct save *save)
{
    if (save->flushed) {
        if (!replacement_commit(&save->file, &save->fault))
            task_finish(&save->task, NULL);
        return save->fault.code;
    }
    if (!save->started) {
        save->started = true;
        task_expect(&save->task, save->file_size);
        task_follow(&save->task, op_of(save->copies[TENSORS]));
        return children_await(&save->task, save->copies, COPY_COUNT, &save->fault);
    }
    save->flushed = true;
    /* The last detour to be credited is the one that the result explains. */
    task_credit(&save->task, op_of(save->copies[HEADER]));
    task_credit(&save->task, op_of(save->copies[TENSORS]));
    if (replacement_flush(&save->file, &save->fault))
        return save->fault.code;
    return children_await(&save->task, NULL, 0, &save->fault);
}

static void save_resume(struct task *task, const struct fault *failure)
{
    struct save *save = CONTAINER_OF(task, struct save, task);

    if (!failure && !save->fault.code && save_advance(save))
        fault_prefix(&save->fault, "cannot save %s", path_tail(save->file.path));
    if (failure || save->fault.code)
        save_stop(task, failure ? failure : &save->fault);
}

static void save_dispose(struct task *task)
{
    struct save *save = CONTAINER_OF(task, struct save, task);

    children_dispose(save->copies, COPY_COUNT);
    while (save->held_count)
        task_release_region(task, save->held[--save->held_count]);
    replacement_close(&save->file);
    free(save->held);
    free(save);
}

/* The header is in our own host memory, where the route that suits the tensors may not start. */
static int save_post_copies(struct save *save, anydma_t *dma, const struct composition *contents,
                            const anydma_copy_opts_t *opts)
{
    anydma_copy_opts_t tensors = child_opts(opts), header = tensors;
    size_t last = contents->segment_count - 1;

    tensors.after = opts->after;
    tensors.after_count = opts->after_count;
    header.after = &save->copies[TENSORS];
    header.after_count = 1;
    header.route = NULL;
    header.flags &= ~ANYDMA_COPY_DIRECT_ONLY;

    int code = anydma_copy_list(dma, contents->segments, last, &tensors, &save->copies[TENSORS]);

    if (code)
        return code;
    return anydma_copy_list(dma, &contents->segments[last], 1, &header, &save->copies[HEADER]);
}

/* The copies are posted at once, so that they check and hold the regions as any copy does. */
static int save_post(struct save *save, anydma_t *dma, const char *path,
                     const struct composition *contents, const anydma_copy_opts_t *opts,
                     struct fault *fault)
{
    const anydma_region_opts_t named = {.label = basename(path)};
    anydma_region_t *file;

    save->held = calloc(contents->segment_count, sizeof *save->held);
    if (!save->held)
        return fault_no_memory(fault);
    if (replacement_open(&save->file, path, fault) ||
        fault_adopt(fault, anydma_region_from_fd(dma, save->file.fd, &named, &file)))
        return fault->code;
    for (size_t i = 0; i < contents->segment_count; i++) {
        contents->segments[i].dst = file;
        region_hold(save->held[save->held_count++] = &contents->segments[i].src->region);
    }
    save->file_size = contents->file_size;

    int code = fault_adopt(fault, save_post_copies(save, dma, contents, opts));

    anydma_region_release(file);
    return code;
}

static int save_start(anydma_t *dma, const char *path, const struct composition *contents,
                      anydma_copy_opts_t *opts, struct save **out, struct fault *fault)
{
    struct save *save = calloc(1, sizeof *save);

    if (!save)
        return fault_no_memory(fault);
    save->task = (struct task){
        .resume = save_resume, .stop = save_stop, .dispose = save_dispose, .name = "save"};
    save->file = REPLACEMENT_NONE;
    if (save_post(save, dma, path, contents, opts, fault)) {
        save_dispose(&save->task);
        return fault->code;
    }
    opts->after_count = 0;
    *out = save;
    return 0;
}

int anydma_model_save(anydma_t *dma, const char *path, const anydma_tensor_t *tensors, size_t count,
                      const anydma_metadata_t *metadata, size_t metadata_count,
                      const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct composition contents = {0};
    anydma_copy_opts_t settings;
    struct save *save = NULL;
    struct fault fault;

    if (op && (!path || (!tensors && count) || (!metadata && metadata_count)))
        *op = NULL;
    REQUIRE(path);
    REQUIRE(tensors || !count);
    REQUIRE(metadata || !metadata_count);
    if (!request_read_opts(&settings, opts, &fault) && !context_check(dma, &fault) &&
        !composition_make(&contents, dma, tensors, count, metadata, metadata_count, &fault))
        save_start(dma, path, &contents, &settings, &save, &fault);
    composition_free(&contents);
    if (save)
        return task_call(dma, &save->task, &settings, op);
    fault_prefix(&fault, "cannot save %s", path_tail(path));
    return model_refuse(&settings, op, &fault);
}
