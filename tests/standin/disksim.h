/*
 * The controls of the stand-ins for cuFile and hipFile, which read and write real files with
 * O_DIRECT. A request that the real library would bounce aborts the process, as does a broken rule.
 * Registering waits for every shut gate.
 */
#ifndef STANDIN_DISKSIM_H
#define STANDIN_DISKSIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct disksim_settings {
    unsigned open_result;
    unsigned control_flags; /* cuFile's */
    bool wrong_filesystem;
    size_t bar_bytes;  /* the most that one registration may take; 0: any */
    size_t most_bytes; /* that one call moves; 0: any */
    bool astray;       /* reports success, and moves nothing */
    /* From this file offset on, calls return `result` with `error` in errno. */
    uint64_t failing_from;
    long result;
    int error;
    unsigned delay_us;
};

struct disksim_counts {
    long opens, handles_made, pins_made; /* since disksim_configure() */
    uint64_t bytes_read, bytes_written;  /* likewise */
    long handles, pins;
};

#pragma GCC visibility push(default)
void disksim_configure(struct disksim_settings wanted);
struct disksim_counts disksim_count(void);
#pragma GCC visibility pop

/* The rest is for the stand-ins. Each says which kind it is. */
struct disksim_vendor {
    bool bounces_unregistered;
    bool checks_files_early; /* at registration, rather than at each request */
};

extern const struct disksim_vendor disksim_vendor;

unsigned disksim_open(void);
long disksim_use_count(void);
unsigned disksim_control_flags(void);
unsigned disksim_handle_register(void **out, unsigned type, int fd, const void *operations);
void disksim_handle_deregister(void *handle);
unsigned disksim_pin(const void *base, size_t length, int flags);
unsigned disksim_unpin(const void *base);
ssize_t disksim_io(bool write, void *handle, const void *base, size_t length, off_t offset,
                   off_t skip);

#endif
