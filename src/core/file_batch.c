/* One batch of a list of files: opened, copied as an ordinary list, and closed. */
#include "core/file_list.h"

#include "base/thread.h"
#include "core/request.h"
#include "storage/file.h"

#include <search.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool list_is_durable(const struct file_list *list)
{
    return list->access != ANYDMA_FILES_READ && (list->task.op->flags & ANYDMA_COPY_DURABLE);
}

/* Gives a file's segments their own errors, from `copied` if there is that, or else `code`. */
static void file_report(const struct file_list *list, const struct listed_file *file,
                        const struct segment *copied, int code)
{
    struct op *op = list->task.op;

    pthread_mutex_lock(&op->engine->lock);
    for (uint32_t i = 0, at = file->first; i < file->count; i++, at = list->next[at]) {
        struct segment *segment = &op->segments[at];

        segment->error = copied && copied[i].error  ? copied[i].error
                         : copied && copied[i].left ? -ECANCELED
                                                    : code;
        /* The context is closing, which for a list that it had accepted is a cancel. */
        if (segment->error == -ESHUTDOWN)
            segment->error = -ECANCELED;
        segment->left = 0;
    }
    pthread_mutex_unlock(&op->engine->lock);
}

static void opening_discard(struct opening *opening)
{
    anydma_region_release(opening->region);
    if (opening->draft)
        unlink(opening->draft);
    free(opening->draft);
    opening->region = NULL;
    opening->draft = NULL;
}

/* Two spellings of one name would each get a draft, and the later would undo the earlier. */
static int file_claim_name(struct listed_file *file, struct file_list *list, struct fault *fault)
{
    if (path_find_entry(file->path, &file->entry, fault))
        return fault->code;
    pthread_mutex_lock(&list->lock);

    struct path_entry *const *node = tsearch(&file->entry, &list->entries, path_entry_order);
    const struct path_entry *first = node ? *node : NULL;

    pthread_mutex_unlock(&list->lock);
    if (!first)
        return fault_no_memory(fault);
    if (first == &file->entry)
        return 0;
    return fault_set(
        fault, -EINVAL, 0,
        "cannot replace %.150s twice: the list also names it as %.150s. Spell it one way",
        file->path, CONTAINER_OF(first, struct listed_file, entry)->path);
}

static int opening_open(struct opening *opening, struct file_list *list, struct fault *fault)
{
    const char *path = opening->file->path;
    int fd, mode = -1;

    if (list->access == ANYDMA_FILES_READ)
        fd = path_open_read(path, fault);
    else if (list->access == ANYDMA_FILES_WRITE)
        fd = path_open_write(path, list_is_durable(list), fault);
    else
        fd = path_open_draft(path, list_is_durable(list), &opening->draft, &mode, fault);
    if (fd < 0)
        return fd;

    const char *label = opening->file->stand_in.region.label;

    if (region_from_own_fd(list->dma, fd, label, &opening->region, fault))
        return fault_prefix(fault, "cannot use %.200s", path);
    /* Not sooner, as a read-only file could not have been opened again for O_DIRECT. */
    if (mode >= 0)
        fchmod(opening->region->region.file->fd, (mode_t)mode);
    return opening->draft ? file_claim_name(opening->file, list, fault) : 0;
}

void batch_fail_next(struct file_worker *worker, const struct fault *fault)
{
    file_report(worker->list, &worker->list->files[worker->next++], NULL, fault->code);
    file_list_fail(worker->list, fault);
}

int batch_open_next(struct file_worker *worker, struct fault *fault)
{
    struct opening *opening = &worker->batch[worker->batch_count];

    *opening = (struct opening){.file = &worker->list->files[worker->next]};

    int code = opening_open(opening, worker->list, fault);

    if (!code) {
        worker->batch_count++;
        worker->next++;
        return 0;
    }
    opening_discard(opening);
    if (code == -EMFILE || code == -ENFILE)
        return code;
    batch_fail_next(worker, fault);
    return 0;
}

static anydma_segment_t *opening_segments(const struct opening *opening,
                                          const struct file_list *list, anydma_segment_t *segments)
{
    const struct op *op = list->task.op;
    bool reading = list->access == ANYDMA_FILES_READ;

    for (uint32_t i = 0, at = opening->file->first; i < opening->file->count;
         i++, at = list->next[at]) {
        const struct segment *segment = &op->segments[at];
        anydma_region_t *other = CONTAINER_OF(
            op->uses[reading ? segment->dst : segment->src].region, anydma_region_t, region);

        *segments++ = (anydma_segment_t){reading ? other : opening->region, segment->dst_offset,
                                         reading ? opening->region : other, segment->src_offset,
                                         segment->length};
    }
    return segments;
}

/* routing_vet() marks the segment that has no route. */
static size_t copy_culprit(const struct op *copy, int code)
{
    for (size_t i = 0; i < copy->segment_count; i++) {
        if (copy->segments[i].error == code)
            return i;
    }
    return SIZE_MAX;
}

static int batch_build(const struct file_worker *worker, size_t count, struct op **copy,
                       size_t *refused, struct fault *fault)
{
    const struct op *op = worker->list->task.op;
    const anydma_copy_opts_t opts = {.flags = (op->flags & ~ANYDMA_COPY_COMPLETION),
                                     .priority = op->priority};
    anydma_segment_t *segments = malloc(count * sizeof *segments), *end = segments;

    if (!segments)
        return fault_no_memory(fault);
    for (unsigned i = 0; i < worker->batch_count; i++) {
        if (worker->batch[i].region)
            end = opening_segments(&worker->batch[i], worker->list, end);
    }

    int code = request_build(worker->list->dma, segments, count, &opts, copy, refused, fault);

    free(segments);
    if (code)
        return code;
    (*copy)->forced = op->forced;
    (*copy)->unnumbered = true;
    /* So that a short file is its own segments' failure, whether or not the list goes on. */
    (*copy)->flags |= ANYDMA_COPY_KEEP_GOING;
    code = request_check(*copy, refused, fault);
    (*copy)->flags = opts.flags;
    return code;
}

static int batch_submit(struct file_worker *worker, size_t count, size_t *refused,
                        struct fault *fault)
{
    struct op *copy = NULL;
    int code = batch_build(worker, count, &copy, refused, fault);

    if (!code && (code = routing_vet(copy, fault)))
        *refused = copy_culprit(copy, code);
    if (!code && !(code = engine_submit(copy, fault)))
        worker->copy = copy;
    else if (copy)
        op_free(copy);
    return code;
}

/* Drops the file that has segment `refused` of the batch, or every file if none is to blame. */
static void batch_drop(struct file_worker *worker, size_t refused, const struct fault *fault)
{
    size_t first = 0;

    for (struct opening *at = worker->batch; at < worker->batch + worker->batch_count; at++) {
        if (!at->region)
            continue;
        if (refused == SIZE_MAX || refused - first < at->file->count) {
            file_report(worker->list, at->file, NULL, fault->code);
            opening_discard(at);
        }
        first += at->file->count;
    }
    file_list_fail(worker->list, fault);
}

void batch_post(struct file_worker *worker)
{
    for (;;) {
        size_t count = 0, refused = SIZE_MAX;
        struct fault fault;

        for (unsigned i = 0; i < worker->batch_count; i++)
            count += worker->batch[i].region ? worker->batch[i].file->count : 0;
        if (!count || !batch_submit(worker, count, &refused, &fault))
            return;
        batch_drop(worker, refused, &fault);
    }
}

/* Gives a whole draft its name. Says what becomes of the segments that did arrive. */
static int opening_name(struct opening *opening, struct file_list *list,
                        const struct segment *copied)
{
    struct fault fault;
    int code = 0;

    if (list->access != ANYDMA_FILES_READ && !list_is_durable(list) &&
        path_confirm_writes(opening->file->path, opening->region->region.file->fd, &fault)) {
        file_list_fail(list, &fault);
        return fault.code;
    }
    if (!opening->draft)
        return 0;
    for (uint32_t i = 0; i < opening->file->count; i++)
        code = copied[i].error || copied[i].left ? -ECANCELED : code;
    if (!code && (code = path_replace(opening->file->path, opening->draft, &fault)))
        file_list_fail(list, &fault);
    if (!code) {
        free(opening->draft);
        opening->draft = NULL;
    }
    return code;
}

/* Flushes each folder once, for all the files of the batch that are in it. */
static void batch_flush_folders(struct file_worker *worker, const struct segment *const *copied,
                                int *codes)
{
    bool flushed[FILE_BATCH] = {false};
    struct fault fault;

    for (unsigned i = 0; i < worker->batch_count; i++) {
        const char *path = worker->batch[i].file->path;

        if (flushed[i] || !copied[i] || codes[i])
            continue;

        int code = path_flush_folder(path, worker->batch[i].region->region.file->fd, &fault);

        if (code)
            file_list_fail(worker->list, &fault);
        for (unsigned j = i; j < worker->batch_count; j++) {
            if (codes[j] || !paths_share_folder(path, worker->batch[j].file->path))
                continue;
            flushed[j] = true;
            codes[j] = code;
        }
    }
}

static void batch_settle(struct file_worker *worker, const struct segment *segments)
{
    const struct segment *copied[FILE_BATCH] = {NULL};
    unsigned count = worker->batch_count;
    int codes[FILE_BATCH] = {0};

    for (unsigned i = 0; i < count; i++) {
        if (!worker->batch[i].region)
            continue;
        copied[i] = segments;
        segments += worker->batch[i].file->count;
        codes[i] = opening_name(&worker->batch[i], worker->list, copied[i]);
    }
    if (list_is_durable(worker->list))
        batch_flush_folders(worker, copied, codes);
    for (unsigned i = 0; i < count; i++) {
        opening_discard(&worker->batch[i]);
        if (copied[i])
            file_report(worker->list, worker->batch[i].file, copied[i], codes[i]);
    }
}

void batch_close(struct file_worker *worker)
{
    struct op *copy = worker->copy;

    if (copy) {
        /* Its status is final a moment before it lets go of the files. */
        engine_wait(copy, FOREVER);
        if (copy->fault.code)
            file_list_fail(worker->list, &copy->fault);
        task_credit(&worker->list->task, copy);
        batch_settle(worker, copy->segments);
        engine_release(copy);
    }
    worker->copy = NULL;
    worker->batch_count = 0;
}
