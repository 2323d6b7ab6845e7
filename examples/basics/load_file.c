/* Loads a file into a device's memory, and says how it got there: load_file FILE [DEVICE] */
#include <anydma.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &result};
    anydma_region_t *file = NULL, *memory = NULL;
    anydma_t *dma = NULL;
    int fd = argc > 1 ? open(argv[1], O_RDONLY) : -1;

    if (fd < 0) {
        fputs("usage: load_file FILE [DEVICE], with a file that can be read\n", stderr);
        return 1;
    }

    int failed = anydma_open(NULL, &dma) || anydma_region_from_fd(dma, fd, NULL, &file) ||
                 anydma_region_info(file, &info) ||
                 anydma_region_alloc(dma, argc > 2 ? argv[2] : "auto", info.size, NULL, &memory) ||
                 anydma_copy(memory, 0, file, 0, info.size, &opts, NULL);

    if (failed) {
        fprintf(stderr, "%s\n", anydma_last_error());
    } else {
        printf("%" PRIu64 " bytes by", result.bytes);
        for (const char *const *hop = result.route; *hop; hop++)
            printf(" %s", *hop);
        printf(result.direct ? ", direct\n" : ", not direct: %s\n", result.message);
    }
    anydma_region_release(memory);
    anydma_region_release(file);
    anydma_close(dma);
    return failed;
}
