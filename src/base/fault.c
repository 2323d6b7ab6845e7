#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void fault_append(struct fault *fault, const char *cause)
{
    size_t used = strlen(fault->text);

    snprintf(fault->text + used, sizeof fault->text - used, ": %s", cause);
}

void fault_format(struct fault *fault, int code, int native, const char *format, ...)
{
    va_list args;

    fault->code = code;
    fault->native = native;
    va_start(args, format);
    vsnprintf(fault->text, sizeof fault->text, format, args);
    va_end(args);
}

void fault_format_errno(struct fault *fault, int error, const char *format, ...)
{
    char buffer[128];
    va_list args;

    fault->code = error > 0 ? -error : -EIO;
    fault->native = error;
    va_start(args, format);
    vsnprintf(fault->text, sizeof fault->text, format, args);
    va_end(args);
    fault_append(fault, strerror_r(error, buffer, sizeof buffer));
}

int fault_native(struct fault *fault, const struct native_error *table, size_t count, int native,
                 const char *call)
{
    for (size_t i = 0; i < count; i++) {
        if (table[i].native == native)
            return fault_set(fault, table[i].code, native, "%s failed: %s (%d)", call,
                             table[i].name, native);
    }
    return fault_set(fault, -EIO, native, "%s failed with code %d", call, native);
}

int fault_prefix(struct fault *fault, const char *format, ...)
{
    char cause[sizeof fault->text];
    va_list args;

    snprintf(cause, sizeof cause, "%s", fault->text);
    va_start(args, format);
    vsnprintf(fault->text, sizeof fault->text, format, args);
    va_end(args);
    fault_append(fault, cause);
    return fault->code;
}
