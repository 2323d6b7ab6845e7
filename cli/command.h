/* A command, and the command line that it is given. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include <anydma.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Which options a command takes, beyond those that all take. */
enum option_group {
    OPTIONS_ROUTE = 1 << 0,
    OPTIONS_SIZE = 1 << 1,
    OPTIONS_CP = 1 << 2,
    OPTIONS_BENCH = 1 << 3,
    OPTIONS_SELFTEST = 1 << 4,
    OPTIONS_LOAD = 1 << 5,
    OPTIONS_PEER = 1 << 6,
    OPTIONS_SERVE = 1 << 7,
    OPTIONS_WRITES = 1 << 8,
};

struct words {
    const char **items;
    size_t count;
};

struct size_option {
    bool given;
    uint64_t bytes;
};

struct arguments {
    const struct command *command; /* NULL if none was named */
    struct words operands;
    struct words via, routes;
    struct size_option size, block, staging;
    const char *costs, *scratch;
    bool help, version, json, no_io_uring;
    bool direct_only, staged, p2p_writes, durable;
    bool verify, verbose, in_place;
    bool random, cold, force;
    bool stream;
    struct size_option ring;
    const char *to;
    struct words only, slices, map;
    struct size_option align;
    bool list;

    struct words key_files, exports;
    const char *transport, *nic, *fabric_device, *listen, *advertise, *local_socket;
    struct size_option max_peers;
    uint32_t timeout_ms; /* 0: not given */
    bool encrypted;
};

struct command {
    const char *name;
    const char *operands;
    const char *summary;
    const char *description;
    size_t min_operands, max_operands;
    unsigned groups;
    /* Returns the exit status. Fills in `report`, and without --json prints its own text. */
    int (*run)(anydma_t *dma, const struct arguments *arguments, json_t *report);
};

extern const struct command info_command, explain_command, cp_command, bench_command,
    selftest_command, load_command, serve_command, keygen_command;

/* What runs in place of bench_command's own under --stream. */
int bench_stream_run(anydma_t *dma, const struct arguments *arguments, json_t *report);

/* `commands` ends with NULL. Reads on after an error, so that a later --json still counts. */
int arguments_parse(struct arguments *arguments, const struct command *const *commands, int argc,
                    char **argv);
void arguments_release(struct arguments *arguments);

/* The flags and the forced route of one of `leg_count` legs. */
int arguments_copy_opts(const struct arguments *arguments, size_t leg, size_t leg_count,
                        anydma_copy_opts_t *opts);

#endif
