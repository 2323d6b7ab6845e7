/* What crosses the public boundary in the model calls: arrays of structs, and failures. */
#include "model/state.h"

#include <string.h>

#define PATH_SHOWN 140

int fault_adopt(struct fault *fault, int code)
{
    return code ? fault_set(fault, code, 0, "%s", anydma_last_error()) : 0;
}

int model_publish(struct fault *fault)
{
    for (unsigned char *at = (unsigned char *)fault->text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
    return error_publish(fault);
}

int model_refuse(const anydma_copy_opts_t *opts, anydma_op_t **op, struct fault *fault)
{
    anydma_result_t result = {.status = model_publish(fault), .user_data = opts->user_data};
    struct fault ignored;

    memcpy(result.message, fault->text, strlen(fault->text) + 1);
    if (op)
        *op = NULL;
    else if (opts->result)
        SIZED_WRITE(opts->result, &result, &ignored);
    return result.status;
}

const char *path_tail(const char *path)
{
    size_t length = strlen(path);

    if (length <= PATH_SHOWN)
        return path;

    const char *tail = path + length - PATH_SHOWN, *slash = strchr(tail, '/');

    return slash && slash[1] ? slash + 1 : tail;
}
