#include "options.h"

#include <string.h>

#define FIELD(name) offsetof(struct arguments, name)

const struct option options[] = {
    {"--via", NULL, "DEVICE", OPTION_LIST, OPTIONS_CP, FIELD(via),
     "pass through this device's memory; may be repeated"},
    {"--verify", NULL, NULL, OPTION_FLAG, OPTIONS_CP | OPTIONS_LOAD, FIELD(verify),
     "read the copy back and compare checksums"},
    {"--durable", NULL, NULL, OPTION_FLAG, OPTIONS_CP, FIELD(durable),
     "end only when the copy is on stable storage"},
    {"--in-place", NULL, NULL, OPTION_FLAG, OPTIONS_CP, FIELD(in_place),
     "write into an existing DST instead of replacing it"},
    {"--verbose", "-v", NULL, OPTION_FLAG, OPTIONS_CP | OPTIONS_LOAD, FIELD(verbose),
     "print a line for each leg of a copy, or each tensor"},
    {"--to", NULL, "DEVICE", OPTION_TEXT, OPTIONS_LOAD, FIELD(to), "where to load [host]"},
    {"--map", NULL, "GLOB=DEVICE", OPTION_LIST, OPTIONS_LOAD, FIELD(map),
     "load these tensors there instead; may be repeated"},
    {"--only", NULL, "GLOB", OPTION_LIST, OPTIONS_LOAD, FIELD(only),
     "load just these tensors; may be repeated"},
    {"--slice", NULL, "GLOB=CUT", OPTION_LIST, OPTIONS_LOAD, FIELD(slices),
     "load just this part of them; may be repeated"},
    {"--align", NULL, "SIZE", OPTION_SIZE, OPTIONS_LOAD, FIELD(align),
     "align tensors [256; on host or with --direct-only, 1]"},
    {"--list", NULL, NULL, OPTION_FLAG, OPTIONS_LOAD, FIELD(list),
     "list the tensors, and load nothing"},
    {"--size", NULL, "SIZE", OPTION_SIZE, OPTIONS_SIZE, FIELD(size), "the bytes to copy"},
    {"--block", NULL, "SIZE", OPTION_SIZE, OPTIONS_BENCH, FIELD(block),
     "copy in blocks of this size, and report IOPS"},
    {"--random", NULL, NULL, OPTION_FLAG, OPTIONS_BENCH, FIELD(random),
     "shuffle the blocks, which are 4K by default"},
    {"--cold", NULL, NULL, OPTION_FLAG, OPTIONS_BENCH, FIELD(cold),
     "first drop the files from the page cache"},
    {"--stream", NULL, NULL, OPTION_FLAG, OPTIONS_BENCH, FIELD(stream),
     "time a stream of frames of --block [1M]"},
    {"--ring", NULL, "COUNT", OPTION_SIZE, OPTIONS_BENCH, FIELD(ring),
     "how many frames the stream has [4]"},
    {"--force", "-f", NULL, OPTION_FLAG, OPTIONS_BENCH, FIELD(force), "overwrite DST if it exists"},
    {"--scratch", NULL, "FOLDER", OPTION_TEXT, OPTIONS_SELFTEST, FIELD(scratch),
     "where to keep the nameless scratch files"},
    {"--direct-only", NULL, NULL, OPTION_FLAG, OPTIONS_ROUTE, FIELD(direct_only),
     "fail rather than stage or use the page cache"},
    {"--staged", NULL, NULL, OPTION_FLAG, OPTIONS_ROUTE, FIELD(staged),
     "stage even if there is a direct route"},
    {"--p2p-writes", NULL, NULL, OPTION_FLAG, OPTIONS_WRITES, FIELD(p2p_writes),
     "let a disk fetch what it writes from device memory"},
    {"--route", NULL, "HOP,HOP", OPTION_LIST, OPTIONS_ROUTE, FIELD(routes),
     "force these hops; `anydma explain` lists them"},
    {"--export", NULL, "NAME=PLACE", OPTION_LIST, OPTIONS_SERVE, FIELD(exports),
     "offer a file or new memory; may be repeated"},
    {"--listen", NULL, "ADDRESS", OPTION_TEXT, OPTIONS_SERVE, FIELD(listen),
     "HOST:PORT or unix:PATH [127.0.0.1:0, any port]"},
    {"--advertise", NULL, "ADDRESS", OPTION_TEXT, OPTIONS_SERVE, FIELD(advertise),
     "the HOST or HOST:PORT that peers reach it at"},
    {"--local-socket", NULL, "PATH", OPTION_TEXT, OPTIONS_SERVE, FIELD(local_socket),
     "a socket for this host's containers, or none"},
    {"--max-peers", NULL, "COUNT", OPTION_SIZE, OPTIONS_SERVE, FIELD(max_peers),
     "how many may be connected at once [256]"},
    {"--key-file", NULL, "FILE", OPTION_LIST, OPTIONS_PEER, FIELD(key_files),
     "the key of both ends, from `anydma keygen`"},
    {"--transport", NULL, "KIND", OPTION_TEXT, OPTIONS_PEER, FIELD(transport),
     "auto, local, rdma, ofi-tcp or tls [auto]"},
    {"--encrypted", NULL, NULL, OPTION_FLAG, OPTIONS_PEER, FIELD(encrypted),
     "send the payload by TLS, or not at all"},
    {"--timeout", NULL, "TIME", OPTION_TIME, OPTIONS_PEER, FIELD(timeout_ms),
     "give up on a peer that is silent this long [10s]"},
    {"--nic", NULL, "NIC", OPTION_TEXT, OPTIONS_PEER, FIELD(nic),
     "the NIC for rdma or ofi-tcp [the nearest]"},
    {"--fabric-via", NULL, "DEVICE", OPTION_TEXT, OPTIONS_PEER, FIELD(fabric_device),
     "the device that stages for a GPU fabric, or none"},
    {"--staging", NULL, "SIZE", OPTION_SIZE, 0, FIELD(staging),
     "all the staging memory there will be [32M]"},
    {"--costs", NULL, "LIST", OPTION_TEXT, 0, FIELD(costs),
     "override the planner's costs: HOP=20us+12G,..."},
    {"--no-io-uring", NULL, NULL, OPTION_FLAG, 0, FIELD(no_io_uring),
     "do file I/O with pread and pwrite"},
    {"--json", NULL, NULL, OPTION_FLAG, 0, FIELD(json), "print one JSON object"},
    {"--help", "-h", NULL, OPTION_FLAG, 0, FIELD(help), "print this help"},
    {"--version", "-V", NULL, OPTION_FLAG, 0, FIELD(version), "print the version"},
};

const size_t option_count = COUNT_OF(options);
_Static_assert(COUNT_OF(options) <= MAX_OPTIONS, "room to note each one");

bool option_applies(const struct option *option, unsigned groups)
{
    return !option->group || option->group & groups;
}

const struct option *option_find(const char *word, size_t length)
{
    for (const struct option *option = options; option < options + COUNT_OF(options); option++) {
        if (strlen(option->name) == length && !strncmp(word, option->name, length))
            return option;
        if (option->short_name && !strcmp(word, option->short_name))
            return option;
    }
    return NULL;
}

void options_describe(FILE *stream, unsigned groups)
{
    for (const struct option *option = options; option < options + COUNT_OF(options); option++) {
        char spelling[48];

        if (!option_applies(option, groups))
            continue;
        snprintf(spelling, sizeof(spelling), "%s %s", option->name,
                 option->value_name ? option->value_name : "");
        fprintf(stream, "  %2s%c %-21s%s\n", option->short_name ? option->short_name : "",
                option->short_name ? ',' : ' ', spelling, option->help);
    }
}
