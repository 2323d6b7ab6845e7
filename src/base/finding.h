/* Where the parts of the library send what they have to say for `anydma info`. */
#ifndef BASE_FINDING_H
#define BASE_FINDING_H

#include <anydma.h>

struct finding_sink {
    void (*visit)(const anydma_finding_t *finding, void *arg);
    void *arg;
};

/* `remedy` is NULL when nothing is in the way. */
void finding_report(const struct finding_sink *sink, const char *topic, const char *subject,
                    const char *remedy, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

#endif
