/* Compares a copy with its source by XXH3. It uses plain reads, and none of the routes it checks.
 */
#ifndef CLI_VERIFY_H
#define CLI_VERIFY_H

#include "file.h"

/*
 * Compares the first `size` bytes. A source that is a stream cannot be read again, so *checksum
 * comes in as that of what was read; otherwise it is set. Changes the files' O_DIRECT flags.
 */
int copy_verify(const struct file *source, const struct file *copy, uint64_t size,
                uint64_t *checksum);

#endif
