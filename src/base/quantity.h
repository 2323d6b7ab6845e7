/* Reading numbers with units from configuration text, whatever the locale. */
#ifndef BASE_QUANTITY_H
#define BASE_QUANTITY_H

#include <stdbool.h>

/* "4096", "4k", "1.5G", "2MiB", "12GB/s": units are binary. */
bool quantity_bytes(const char *text, double *bytes);

/* "20us", "1.5ms", "2s", "100ns", "0". */
bool quantity_seconds(const char *text, double *seconds);

/* Cuts the text up to the next `separator` off `*rest`, less white space. NULL at the end. */
char *quantity_field(char **rest, char separator);

#endif
