/* Posting a list of files by path. Nothing here touches a filesystem. */
#include "core/file_list.h"

#include "core/request.h"
#include "storage/file.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct file_request {
    struct request_maker maker;
    anydma_t *dma;
    const anydma_file_segment_t *segments;
    size_t count;
    uint32_t access;

    /* Scratch. */
    uint32_t *numbers; /* of each segment's file */
    char *folder;      /* the current one, if a path is relative */
    size_t path_bytes;
};

static uint64_t path_hash(const char *path)
{
    uint64_t hash = 0xcbf29ce484222325;

    while (*path)
        hash = (hash ^ (unsigned char)*path++) * 0x100000001b3;
    return hash ^ hash >> 32;
}

static int path_measure(struct file_request *request, const char *path, struct fault *fault)
{
    if (*path != '/' && !request->folder && !(request->folder = getcwd(NULL, 0)))
        return fault_errno(fault, errno, "cannot find the current folder");
    request->path_bytes += (*path == '/' ? 0 : strlen(request->folder) + 1) + strlen(path) + 1;
    return 0;
}

/* Numbers the files in the order in which they are first named. */
static int paths_number(struct file_request *request, size_t *file_count, size_t *refused,
                        struct fault *fault)
{
    size_t mask = ((size_t)4 << (63 - __builtin_clzll(request->count | 1))) - 1;
    uint32_t *firsts = calloc(mask + 1, sizeof *firsts); /* a path's first segment plus 1, or 0 */
    int code = firsts ? 0 : fault_no_memory(fault);

    for (uint32_t i = 0; !code && i < request->count; i++) {
        const char *path = request->segments[i].path;

        if (!path || !*path || !request->segments[i].region) {
            *refused = i;
            code = fault_set(fault, -EINVAL, 0, "segment %u has no %s", i,
                             path && *path ? "region" : "path");
            break;
        }

        size_t at = path_hash(path) & mask;

        while (firsts[at] && strcmp(request->segments[firsts[at] - 1].path, path) != 0)
            at = (at + 1) & mask;
        if (firsts[at]) {
            request->numbers[i] = request->numbers[firsts[at] - 1];
            continue;
        }
        firsts[at] = i + 1;
        request->numbers[i] = (uint32_t)(*file_count)++;
        code = path_measure(request, path, fault);
    }
    free(firsts);
    return code;
}

static char *file_describe(struct listed_file *file, const struct file_request *request,
                           const char *path, char *room)
{
    struct region *region = &file->stand_in.region;

    file->path = room;
    if (*path != '/')
        room = stpcpy(stpcpy(room, request->folder), "/");
    /* The list keeps the first reference for good. Its own address makes it a space by itself. */
    region_init(&file->stand_in, request->dma, FILE_MAX_OFFSET);
    region->buffer = file;
    region->label = room + (strrchr(path, '/') ? strrchr(path, '/') + 1 - path : 0);
    return stpcpy(room, path) + 1;
}

static void files_describe(struct file_list *list, const struct file_request *request,
                           anydma_segment_t *segments)
{
    char *room = list->paths;

    for (uint32_t i = 0; i < request->count; i++) {
        const anydma_file_segment_t *given = &request->segments[i];
        struct listed_file *file = &list->files[request->numbers[i]];

        if (!file->count++) {
            room = file_describe(file, request, given->path, room);
            file->first = i;
        } else {
            list->next[file->last] = i;
        }
        file->last = i;
        segments[i] = list->access == ANYDMA_FILES_READ
                          ? (anydma_segment_t){given->region, given->region_offset, &file->stand_in,
                                               given->file_offset, given->length}
                          : (anydma_segment_t){&file->stand_in, given->file_offset, given->region,
                                               given->region_offset, given->length};
    }
}

static void entry_keep(void *entry)
{
    (void)entry;
}

static void file_list_free(void *owned)
{
    struct file_list *list = owned;

    pthread_mutex_destroy(&list->lock);
    tdestroy(list->entries, entry_keep);
    free(list->files);
    free(list->next);
    free(list->paths);
    free(list);
}

static int file_list_build(struct file_list *list, struct file_request *request,
                           const anydma_copy_opts_t *opts, struct op **op, size_t *refused,
                           struct fault *fault)
{
    request->numbers = calloc(request->count + 1, sizeof *request->numbers);
    if (!request->numbers)
        return fault_no_memory(fault);
    if (paths_number(request, &list->file_count, refused, fault))
        return fault->code;

    anydma_segment_t *segments = malloc((request->count + 1) * sizeof *segments);
    int code = 0;

    list->files = calloc(list->file_count + 1, sizeof *list->files);
    list->next = calloc(request->count + 1, sizeof *list->next);
    list->paths = malloc(request->path_bytes + 1);
    if (segments && list->files && list->next && list->paths) {
        files_describe(list, request, segments);
        code = request_build(request->dma, segments, request->count, opts, op, refused, fault);
    } else {
        code = fault_no_memory(fault);
    }
    free(segments);
    return code;
}

static int file_request_make(struct request_maker *maker, const anydma_copy_opts_t *opts,
                             struct op **op, size_t *refused, struct fault *fault)
{
    struct file_request *request = CONTAINER_OF(maker, struct file_request, maker);
    struct file_list *list = calloc(1, sizeof *list);

    if (!list)
        return fault_no_memory(fault);
    list->task = (struct task){file_list_resume, file_list_stop, .name = "files"};
    list->dma = request->dma;
    list->access = request->access;
    pthread_mutex_init(&list->lock, NULL);

    int code = file_list_build(list, request, opts, op, refused, fault);

    free(request->numbers);
    free(request->folder);
    if (code) {
        file_list_free(list);
        return code;
    }
    (*op)->owned = list;
    (*op)->owned_free = file_list_free;
    /* A source that is too short must not be left out, or its file would be taken for whole. */
    (*op)->flags &= ~ANYDMA_COPY_KEEP_GOING;
    if (request_check(*op, refused, fault))
        return fault->code;
    (*op)->flags |= opts->flags & ANYDMA_COPY_KEEP_GOING;
    /* Even a segment of no bytes is not done until its file has been opened. */
    for (size_t i = 0; i < request->count; i++)
        (*op)->segments[i].left = max_u64((*op)->segments[i].left, 1);
    return task_attach(&list->task, *op) ? 0 : fault_no_memory(fault);
}

int anydma_copy_files(anydma_t *dma, const anydma_file_segment_t *segments, size_t count,
                      uint32_t access, const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct file_request request = {
        {.make = file_request_make}, dma, segments, count, access, .folder = NULL};
    struct fault fault = {0};

    if (access > ANYDMA_FILES_REPLACE)
        fault_format(&fault, -EINVAL, 0, "%u is not an anydma_file_access_t", access);
    if (count && !segments)
        fault_format(&fault, -EINVAL, 0, "the list of %zu segments is NULL", count);
    request.maker.refusal = fault.code ? &fault : NULL;
    return request_post(dma, &request.maker, count, opts, op);
}
