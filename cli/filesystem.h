/* What the storage under a path can do. */
#ifndef CLI_FILESYSTEM_H
#define CLI_FILESYSTEM_H

#include <anydma.h>
#include <jansson.h>

/* `path` exists. What cannot be found out is null, and `text` says why. No file is changed. */
json_t *filesystem_report(anydma_t *dma, const char *path);
void filesystem_print(const json_t *entry);

#endif
