#include "verify.h"

#include "output.h"
#include "progress.h"
#include "size.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <xxhash.h>

#define BUFFER_BYTES (4 * MIB)
#define BUFFER_ALIGNMENT (64 * KIB)

struct reading {
    const struct file *file;
    uint64_t size;
    struct progress progress;
    uint64_t checksum;
    int error; /* an errno; ENODATA if the file ended early */
};

static bool direct_io_set(int fd, bool on)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && !fcntl(fd, F_SETFL, on ? flags | O_DIRECT : flags & ~O_DIRECT);
}

/* With O_DIRECT where it works, so that the disk answers and not the page cache. */
static void *reading_run(void *arg)
{
    struct reading *reading = arg;
    char *buffer = or_exit(aligned_alloc(BUFFER_ALIGNMENT, BUFFER_BYTES));
    XXH3_state_t *state = or_exit(XXH3_createState());
    int fd = reading->file->fd;
    bool direct = direct_io_set(fd, true);

    XXH3_64bits_reset(state);
    for (uint64_t done = 0; done < reading->size && !reading->error;) {
        uint64_t wanted = MIN(reading->size - done, BUFFER_BYTES);
        ssize_t count = pread(fd, buffer, roundup(wanted, BUFFER_ALIGNMENT), (off_t)done);

        if (count > 0) {
            XXH3_64bits_update(state, buffer, MIN((uint64_t)count, wanted));
            done += MIN((uint64_t)count, wanted);
            progress_update(&reading->progress, done);
        } else if (count < 0 && errno == EINVAL && direct) {
            direct_io_set(fd, false);
            direct = false;
        } else if (!count || errno != EINTR) {
            reading->error = count ? errno : ENODATA;
        }
    }
    reading->checksum = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    free(buffer);
    return NULL;
}

static int reading_check(const struct reading *reading)
{
    if (!reading->error)
        return 0;
    return fail("cannot read %s to verify the copy: %s", reading->file->path,
                reading->error == ENODATA ? "it has become shorter" : strerror(reading->error));
}

int copy_verify(const struct file *source, const struct file *copy, uint64_t size,
                uint64_t *checksum)
{
    struct reading original = {.file = source, .size = size, .checksum = *checksum};
    struct reading written = {.file = copy, .size = size};
    pthread_t thread;
    bool threaded = !source->stream && !pthread_create(&thread, NULL, reading_run, &original);

    progress_start(&written.progress, "verifying", size);
    reading_run(&written);
    if (threaded)
        pthread_join(thread, NULL);
    else if (!source->stream)
        reading_run(&original);
    progress_end(&written.progress);

    if (reading_check(&original) || reading_check(&written))
        return EXIT_FAILURE;
    *checksum = original.checksum;
    if (original.checksum != written.checksum)
        return fail("verification failed: %s has the checksum %016" PRIx64 ", but its copy for %s "
                    "has %016" PRIx64 ". Either the source changed meanwhile or a route is "
                    "faulty, which `anydma selftest` can tell",
                    source->path, original.checksum, copy->path, written.checksum);
    return 0;
}
