/* An open model, and what the calls on it share. It does not change once it is open. */
#ifndef MODEL_STATE_H
#define MODEL_STATE_H

#include "core/context.h"
#include "model/formats.h"

struct model_file {
    char *path;
    anydma_region_t *region;
    uint64_t size;
};

struct anydma_model {
    anydma_t *dma; /* kept alive by the files' regions, of which there is at least one */
    enum model_format format;
    struct model_file *files;
    size_t file_count;
    struct table table;
};

/* What one of our own public calls has just failed with, as a fault. Returns `code`. */
int fault_adopt(struct fault *fault, int code);

/* error_publish(), for a text that may quote a file's control characters. */
int model_publish(struct fault *fault);

/* The same for a call that makes an op: clears `*op`, or else fills in the result of `opts`. */
int model_refuse(const anydma_copy_opts_t *opts, anydma_op_t **op, struct fault *fault);

/* As much of the end of a path as leaves a message room for its cause. */
const char *path_tail(const char *path);

/* A name of the form STEM-00001-of-00003.EXTENSION. */
struct part_name {
    size_t digits_at; /* of the first number */
    unsigned number, count;
};

bool part_name_parse(const char *name, struct part_name *part);

/* The name of part `number`, counted from 1, to free(); NULL for want of memory. */
char *part_name_sibling(const char *name, const struct part_name *part, unsigned number);

/* The path, to free(), of the file that stands for the one model in a folder. */
int folder_find_model(const char *folder, char **path, struct fault *fault);

#endif
