#include "base/finding.h"

#include <stdarg.h>
#include <stdio.h>

void finding_report(const struct finding_sink *sink, const char *topic, const char *subject,
                    const char *remedy, const char *format, ...)
{
    char text[2 * ANYDMA_MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    sink->visit(&(anydma_finding_t){sizeof(anydma_finding_t), topic, subject, text, remedy},
                sink->arg);
}
