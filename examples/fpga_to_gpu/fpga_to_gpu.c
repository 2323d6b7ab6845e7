/*
 * Moves a buffer from an FPGA card to a GPU and back, and prints the route each way.
 *
 *   fpga_to_gpu [GPU [XCLBIN [BANK]]]        for example: fpga_to_gpu hip:0 filter.xclbin 1
 */
#include <anydma.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE (16 << 20)

static void check(int status)
{
    if (status) {
        fprintf(stderr, "fpga_to_gpu: %s\n", anydma_last_error());
        exit(1);
    }
}

/* Memory that other devices can reach, if this device has any. On the card that is a P2P buffer. */
static anydma_region_t *alloc_reachable(anydma_t *dma, const char *device,
                                        anydma_region_opts_t opts)
{
    anydma_region_t *region;

    opts.traits = ANYDMA_TRAIT_DMABUF;

    int status = anydma_region_alloc(dma, device, SIZE, &opts, &region);

    if (status == -ENOTSUP) {
        printf("note: %s\n", anydma_last_error());
        opts.traits = 0;
        status = anydma_region_alloc(dma, device, SIZE, &opts, &region);
    }
    check(status);
    return region;
}

static void copy_and_report(const char *title, anydma_region_t *dst, anydma_region_t *src)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};

    check(anydma_copy(dst, 0, src, 0, SIZE, &opts, NULL));
    printf("%s:", title);
    for (const char *const *hop = result.route; *hop; hop++)
        printf(" %s", *hop);
    printf(" (%s)\n", result.direct ? "direct" : result.message);
}

int main(int argc, char **argv)
{
    static unsigned sent[SIZE / sizeof(unsigned)], received[SIZE / sizeof(unsigned)];
    anydma_region_opts_t gpu_opts = ANYDMA_INIT(anydma_region_opts_t), fpga_opts = gpu_opts;
    anydma_region_t *input, *output;
    anydma_t *dma;

    fpga_opts.xclbin = argc > 2 ? argv[2] : NULL;
    fpga_opts.bank = argc > 3 ? (uint32_t)strtoul(argv[3], NULL, 10) : 0;
    for (unsigned i = 0; i < SIZE / sizeof(unsigned); i++)
        sent[i] = i * 2654435761U;

    check(anydma_open(NULL, &dma));
    check(anydma_region_wrap(dma, sent, SIZE, NULL, &input));
    check(anydma_region_wrap(dma, received, SIZE, NULL, &output));

    anydma_region_t *fpga_out = alloc_reachable(dma, "xrt:0", fpga_opts);
    anydma_region_t *fpga_in = alloc_reachable(dma, "xrt:0", fpga_opts);
    anydma_region_t *gpu = alloc_reachable(dma, argc > 1 ? argv[1] : "hip:0", gpu_opts);

    /* The first and last copies stand for your kernels; anydma_region_native() has the handles. */
    check(anydma_copy(fpga_out, 0, input, 0, SIZE, NULL, NULL));
    copy_and_report("FPGA to GPU", gpu, fpga_out);
    copy_and_report("GPU to FPGA", fpga_in, gpu);
    check(anydma_copy(output, 0, fpga_in, 0, SIZE, NULL, NULL));

    anydma_region_t *regions[] = {input, output, fpga_out, fpga_in, gpu};

    for (size_t i = 0; i < sizeof regions / sizeof regions[0]; i++)
        anydma_region_release(regions[i]);
    anydma_close(dma);

    int differs = memcmp(sent, received, SIZE) != 0;

    puts(differs ? "the bytes differ" : "the bytes came back unchanged");
    return differs;
}
