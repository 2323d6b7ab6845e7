/* The calling thread's last error. */
#include "core/context.h"

#include <string.h>

static _Thread_local char last_error[ANYDMA_MESSAGE_SIZE];

const char *anydma_last_error(void)
{
    return last_error;
}

int error_publish(const struct fault *fault)
{
    memcpy(last_error, fault->text, strlen(fault->text) + 1);
    return fault->code;
}

int error_null(const char *function, const char *name)
{
    struct fault fault;

    fault_format(&fault, -EINVAL, 0, "%s: %s is NULL", function, name);
    return error_publish(&fault);
}

int error_recall(struct fault *fault, int code)
{
    return code ? fault_set(fault, code, 0, "%s", anydma_last_error()) : 0;
}
