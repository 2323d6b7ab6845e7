/* What the tests of the cufile and hipfile hops share. Each vendor's file has main(). */
#ifndef STANDIN_DISK_SUITE_H
#define STANDIN_DISK_SUITE_H

#include "standin/application.h"
#include "standin/disksim.h"

/* More than two chunks. */
#define DISK_SIZE (17 * MB)
#define DISK_SEED 7

struct disk_vendor {
    const char *hop;
    bool pins;
    const char *compat_remedy, *file_cause;
    void (*compat_allow)(bool allowed);
};

extern const struct disk_vendor disk_vendor;

/* *state in a disk_test. The runtime has not been opened yet, and compatibility mode is off. */
struct disk_rig {
    anydma_t *dma;
    int fd;
    anydma_region_t *file; /* DISK_SIZE bytes of DISK_SEED's pattern */
    anydma_region_t *gpu;  /* from disk_gpu() */
};

int disk_setup(void **state);
int disk_teardown(void **state);
#define disk_test(test) cmocka_unit_test_setup_teardown(test, disk_setup, disk_teardown)
#define disk_configure(...) disksim_configure((struct disksim_settings){__VA_ARGS__})

/* A stable region of DISK_SIZE bytes on device 0. */
anydma_region_t *disk_gpu(struct disk_rig *rig);

/* Reads the file's first DISK_SIZE bytes over others, and checks them and the route. */
void assert_loads_directly(struct disk_rig *rig, anydma_region_t *dst);
void assert_loads_staged(struct disk_rig *rig, anydma_region_t *dst, const char *reason);

/* Explain gives the cause and the remedy, a copy is staged, and a direct-only one fails. */
void assert_refused(struct disk_rig *rig, const char *cause, const char *remedy);

/* There is one such finding. `remedy` may be NULL. */
void assert_finding(anydma_t *dma, const char *subject, const char *text, const char *remedy);

/* Closes the context and opens another, which reads the settings again. */
void disk_reopen(struct disk_rig *rig);

/* A read that waits for a latch, and a stream that waits for the read. */
struct gated_read {
    struct latch latch;
    anydma_op_t *op;
    void *stream;
};

struct gated_read gated_read_begin(struct disk_rig *rig, anydma_region_t *dst);
anydma_result_t gated_read_end(struct gated_read *read);

/* Each returns how many failed. The first must run before anything has opened the driver. */
int disk_start_tests(void);
int disk_copy_tests(void);

#endif
