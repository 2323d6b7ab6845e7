/*
 * A cuFile program, ported: porting_load_and_save INPUT OUTPUT
 * It reads a file into its own CUDA allocation, and writes that to another. The comments give the
 * calls that each line replaces.
 */
#include <anydma.h>
#include <cuda.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void require(int failed, const char *what)
{
    if (failed) {
        fprintf(stderr, "%s failed: %s\n", what, anydma_last_error());
        exit(1);
    }
}

static void require_cuda(CUresult result)
{
    if (result != CUDA_SUCCESS) {
        fprintf(stderr, "CUDA failed with code %d\n", (int)result);
        exit(1);
    }
}

static void result_print(const char *verb, const anydma_result_t *result)
{
    printf("%s %" PRIu64 " bytes by", verb, result->bytes);
    for (const char *const *hop = result->route; *hop; hop++)
        printf(" %s", *hop);
    printf("%s%s\n", result->direct ? "" : ": ", result->direct ? "" : result->message);
}

static void load_and_save(int input_fd, int output_fd, void *pointer, uint64_t size)
{
    anydma_region_opts_t stable = {.struct_size = sizeof stable, .flags = ANYDMA_REGION_STABLE};
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};
    anydma_region_t *input, *output, *memory;
    anydma_t *dma;

    /* cuFileDriverOpen */
    require(anydma_open(NULL, &dma), "opening");
    /* cuFileHandleRegister */
    require(anydma_region_from_fd(dma, input_fd, NULL, &input), "the input");
    require(anydma_region_from_fd(dma, output_fd, NULL, &output), "the output");
    /* cuFileBufRegister */
    require(anydma_region_wrap(dma, pointer, size, &stable, &memory), "wrapping");

    /* cuFileRead, and the loop around it */
    require(anydma_copy(memory, 0, input, 0, size, &opts, NULL), "reading");
    result_print("read", &result);

    /* cuFileWrite, its loop, and fsync */
    opts.flags = ANYDMA_COPY_P2P_WRITE | ANYDMA_COPY_DURABLE;
    require(anydma_copy(output, 0, memory, 0, size, &opts, NULL), "writing");
    result_print("wrote", &result);

    /* cuFileBufDeregister, cuFileHandleDeregister, cuFileDriverClose */
    anydma_region_release(memory);
    anydma_region_release(output);
    anydma_region_release(input);
    anydma_close(dma);
}

static int file_open(const char *path, int flags, struct stat *status)
{
    int fd = open(path, flags | O_CLOEXEC, 0666);

    if (fd < 0 || fstat(fd, status)) {
        perror(path);
        exit(1);
    }
    return fd;
}

int main(int argc, char **argv)
{
    struct stat input, output;
    CUcontext context;
    CUdeviceptr pointer;
    CUdevice device;

    if (argc != 3) {
        fprintf(stderr, "usage: %s INPUT OUTPUT\n", argv[0]);
        return 2;
    }

    /* Neither needs O_DIRECT. The output is readable for the first-use check. */
    int input_fd = file_open(argv[1], O_RDONLY, &input);
    int output_fd = file_open(argv[2], O_RDWR | O_CREAT | O_EXCL, &output);

    require_cuda(cuInit(0));
    require_cuda(cuDeviceGet(&device, 0));
    require_cuda(cuDevicePrimaryCtxRetain(&context, device));
    require_cuda(cuCtxPushCurrent(context));
    require_cuda(cuMemAlloc(&pointer, (size_t)input.st_size / 4096 * 4096 + 4096));

    load_and_save(input_fd, output_fd, (void *)pointer, input.st_size);

    cuMemFree(pointer);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRelease(device);
    close(output_fd);
    close(input_fd);
    return 0;
}
