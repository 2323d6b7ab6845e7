/* One run of a flow with a fault in it, from opening its contexts to counting what is left. */
#ifndef SWEEP_TRIAL_H
#define SWEEP_TRIAL_H

#include "support/support.h"
#include "sweep/injection.h"

#include <anydma/blocks.h>
#include <anydma/buffer.h>
#include <anydma/model.h>
#include <anydma/stream.h>

enum manner {
    /* After these two, a call that failed is made again with no fault, and the flow goes on. */
    ONLY_NTH,
    FROM_NTH,
    FROM_NTH_AND_QUIT, /* the first failure is followed by releasing and closing everything */
    MANNERS,
};

struct trial;

enum {
    /* It has two contexts and a connection, which a failure may end; so no call is made again. */
    FLOW_CONNECTS = 1,
    FLOW_ON_RUNTIMES = 2, /* it is run on each runtime, and not just on emu */
    FLOW_BACK_END = 4,    /* ... where it also reaches allocations and system calls of theirs */
    /* On emu, even the short form fails each of these alone. */
    FLOW_EVERY_ALLOCATION = 8,
    FLOW_EVERY_SYSTEM_CALL = 16,
    FLOW_EVERY_ONWARD = 32, /* ... and also together with all that follow it */
};

struct flow {
    const char *name;
    void (*run)(struct trial *trial);
    const char *setting; /* for `run` */
    anydma_config_t config;
    unsigned flags; /* FLOW_* */
};

/* All that a flow has, so that it can be stopped at any step. */
struct belongings {
    anydma_region_t *regions[16];
    size_t region_count;
    anydma_op_t *ops[4];
    anydma_layout_t *layouts[2];
    anydma_buffer_t *buffers[2];
    anydma_use_t *use;
    anydma_stream_t *streams[2];
    anydma_model_t *model;
    anydma_tensor_t tensors[4];
    anydma_server_t *server;
    anydma_peer_t *peer;
    int fds[2]; /* 0: none */
};

struct trial {
    const struct flow *flow;
    enum injection_kind kind;
    enum manner manner;
    long nth;
    unsigned hang_ms, settle_ms; /* how long it may take, and how late a runtime may free */
    bool brief; /* the flow is not run again, to see that the contexts still work */

    /* For the flow. */
    anydma_t *dma, *far;
    uint64_t seed;        /* new on each pass, so that old bytes are not taken for right ones */
    uint32_t patience_ms; /* for peers */
    struct belongings own;

    /* What came of it. */
    struct injection_report report;
    unsigned failures;
    char problem[1024]; /* empty if all was as promised */

    bool faulty;
    jmp_buf stop;
};

void trial_run(struct trial *trial);

/* Says which trial it is, and where its first fault fell. */
void trial_describe(const struct trial *trial, char *text, size_t size);

/* Makes a call that may fail, if it does so with a clear error. It need not return. */
#define STEP(call)                                                                                 \
    do {                                                                                           \
        unsigned tries_ = 0;                                                                       \
        while (step_must_repeat(trial, call, #call, tries_))                                       \
            tries_++;                                                                              \
    } while (0)

/* The same for a call that cannot be made twice. */
#define LAST_STEP(call) step_final(trial, call, #call)

bool step_must_repeat(struct trial *trial, int code, const char *call, unsigned tries);
void step_final(struct trial *trial, int code, const char *call);

/* Unless `kept`, notes the problem and stops the flow. */
void trial_expect(struct trial *trial, bool kept, const char *promise);

/* A step that allocates a region of the trial's. */
anydma_region_t *trial_region(struct trial *trial, anydma_t *dma, const char *device, uint64_t size,
                              uint64_t traits);
/* A place for another. */
anydma_region_t **trial_slot(struct trial *trial);

/* These meet no fault. The pattern is that of support.h. */
void trial_fill(struct trial *trial, anydma_t *dma, anydma_region_t *region, uint64_t offset,
                uint64_t length, uint64_t seed);
void trial_check(struct trial *trial, anydma_t *dma, anydma_region_t *region, uint64_t offset,
                 uint64_t length, uint64_t seed, uint64_t position);
void trial_check_bytes(struct trial *trial, const void *bytes, uint64_t length, uint64_t seed,
                       uint64_t position);
void trial_check_file(struct trial *trial, const char *path, uint64_t offset, uint64_t length,
                      uint64_t seed, uint64_t position);

/* The most that those take at once. */
#define TRIAL_MAX_BYTES MB
/* An empty folder for what a flow writes. Nothing hidden may be left in it. */
#define TRIAL_FOLDER "out"

#endif
