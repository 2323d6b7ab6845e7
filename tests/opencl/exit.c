/*
 * exit DEVICE late|never|busy: uses a device, and leaves main() with everything still open.
 * "late" then closes from a destructor, after the runtime's exit handlers. "busy" leaves a long
 * chain of copies running. The process must exit with 0, neither crashing nor hanging.
 */
#include <anydma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE (8 << 20)

static anydma_t *dma;
static anydma_region_t *host, *device;
static anydma_op_t *op;
static bool close_late;

__attribute__((destructor)) static void close_from_destructor(void)
{
    if (!close_late)
        return;
    anydma_close(dma);
    anydma_op_release(op);
    anydma_region_release(device);
    anydma_region_release(host);
}

static void check(int status)
{
    if (!status)
        return;
    fprintf(stderr, "%s\n", anydma_last_error());
    exit(1);
}

/* Through the runtime's own queues, where the planner might have chosen the CPU. */
static void copy_next(void)
{
    anydma_op_t *previous = op;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts,
                               .route = "device-copy",
                               .after = &previous,
                               .after_count = previous != NULL};

    check(anydma_copy(device, SIZE, device, 0, SIZE, &opts, &op));
    anydma_op_release(previous);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    check(anydma_open(NULL, &dma));
    check(anydma_region_alloc(dma, "host", SIZE, NULL, &host));
    check(anydma_region_alloc(dma, argv[1], 2 * SIZE, NULL, &device));
    check(anydma_copy(device, 0, host, 0, SIZE, NULL, NULL));
    copy_next();
    check(anydma_op_wait(op, -1));
    for (int i = 0; i < 1000 && !strcmp(argv[2], "busy"); i++)
        copy_next();
    close_late = !strcmp(argv[2], "late");
    return 0;
}
