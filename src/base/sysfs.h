/* Reading the kernel's one-line files. */
#ifndef BASE_SYSFS_H
#define BASE_SYSFS_H

#include <stdbool.h>
#include <stddef.h>

/* Reads the file that `format` names into `text`, less any white space at its end. */
bool sysfs_read(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#endif
