/* Loads a file into the program's own Level Zero allocation: level_zero_load_file FILE */
#include <anydma.h>
#include <fcntl.h>
#include <inttypes.h>
#include <level_zero/ze_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void check_ze(ze_result_t result, const char *what)
{
    if (result != ZE_RESULT_SUCCESS) {
        fprintf(stderr, "%s failed: %#x\n", what, (unsigned)result);
        exit(1);
    }
}

static void check(int status)
{
    if (status) {
        fprintf(stderr, "%s\n", anydma_last_error());
        exit(1);
    }
}

/* The part that uses anydma. */
static void file_load(int fd, uint64_t size, ze_context_handle_t context, ze_device_handle_t device,
                      void *pointer)
{
    anydma_native_t native = {.struct_size = sizeof native, .context = context, .device = device};
    anydma_region_opts_t in_ze = {.struct_size = sizeof in_ze, .device = "ze", .native = &native};
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};
    anydma_region_t *file, *memory;
    anydma_t *dma;

    check(anydma_open(NULL, &dma));
    check(anydma_region_from_fd(dma, fd, NULL, &file));
    check(anydma_region_wrap(dma, pointer, size, &in_ze, &memory));
    check(anydma_copy(memory, 0, file, 0, size, &opts, NULL));

    printf("loaded %" PRIu64 " bytes by", result.bytes);
    for (const char *const *hop = result.route; *hop; hop++)
        printf(" %s", *hop);
    printf("\n");

    anydma_region_release(memory);
    anydma_region_release(file);
    anydma_close(dma);
}

int main(int argc, char **argv)
{
    ze_context_desc_t context_desc = {.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC};
    ze_device_mem_alloc_desc_t memory_desc = {.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC};
    ze_driver_handle_t driver;
    ze_device_handle_t device;
    ze_context_handle_t context;
    uint32_t count = 1;
    struct stat file;
    void *pointer;

    if (argc != 2) {
        fprintf(stderr, "usage: %s FILE\n", argv[0]);
        return 2;
    }

    int fd = open(argv[1], O_RDONLY | O_CLOEXEC);

    if (fd < 0 || fstat(fd, &file)) {
        perror(argv[1]);
        return 1;
    }
    check_ze(zeInit(0), "zeInit");
    check_ze(zeDriverGet(&count, &driver), "zeDriverGet");
    check_ze(zeDeviceGet(driver, &count, &device), "zeDeviceGet");
    check_ze(zeContextCreate(driver, &context_desc, &context), "zeContextCreate");
    check_ze(zeMemAllocDevice(context, &memory_desc, file.st_size, 0, device, &pointer),
             "zeMemAllocDevice");

    file_load(fd, file.st_size, context, device, pointer);
    /* Kernels can read `pointer` now. */

    zeMemFree(context, pointer);
    zeContextDestroy(context);
    close(fd);
    return 0;
}
