/*
 * Host to cuda:0 and back, beside the driver's own copy from pinned memory, which is what
 * cudaMemcpyAsync calls. The driver is loaded at run time, so this builds on any machine.
 */
#include "harness.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEVICE "cuda:0"
#define LARGEST (256 * MB)
#define TARGET_SIZE (64 * MB)
#define TARGET_RATIO 0.95
/* Shorter copies are timed in a batch of this many bytes, each waited for before the next. */
#define BATCH_BYTES (16 * MB)
#define MAX_BATCH 256
#define STREAM_NON_BLOCKING 1

static struct {
    int (*context_set)(void *context);
    int (*host_alloc)(void **pointer, size_t size, unsigned flags);
    int (*host_free)(void *pointer);
    int (*stream_create)(void **stream, unsigned flags);
    int (*stream_destroy)(void *stream);
    int (*stream_synchronize)(void *stream);
    int (*copy)(void *dst, const void *src, size_t length, void *stream);
} driver;

/* What all contenders share. The device's bytes are set and checked through `scratch`. */
struct rig {
    anydma_region_t *device;
    void *device_pointer, *stream, *scratch;
    uint64_t size, batch;
    bool upload;
};

struct job {
    struct rig *rig;
    void *host;
    anydma_region_t *region; /* NULL: the driver's own call */
    anydma_result_t result;
    bool pageable;
};

#define driver_call(member, ...) driver_check(driver.member(__VA_ARGS__), #member)

static void driver_check(int result, const char *what)
{
    if (result)
        bench_fail("the driver's %s gave CUDA error %d", what, result);
}

static void *symbol_of(void *library, const char *name)
{
    void *address = library ? dlsym(library, name) : NULL;

    if (!address)
        bench_fail("cannot find %s in libcuda.so.1", name);
    return address;
}

static void driver_load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);

    driver.context_set = symbol_of(library, "cuCtxSetCurrent");
    driver.host_alloc = symbol_of(library, "cuMemHostAlloc");
    driver.host_free = symbol_of(library, "cuMemFreeHost");
    driver.stream_create = symbol_of(library, "cuStreamCreate");
    driver.stream_destroy = symbol_of(library, "cuStreamDestroy_v2");
    driver.stream_synchronize = symbol_of(library, "cuStreamSynchronize");
    driver.copy = symbol_of(library, "cuMemcpyAsync");
}

static void driver_copy(const struct rig *rig, void *host, bool upload)
{
    driver_call(copy, upload ? rig->device_pointer : host, upload ? host : rig->device_pointer,
                rig->size, rig->stream);
    driver_call(stream_synchronize, rig->stream);
}

static void job_before(void *arg)
{
    const struct job *job = arg;
    const struct rig *rig = job->rig;

    stamp_fill(job->host, rig->size, 0);
    stamp_fill(rig->scratch, rig->size, 0);
    stamp_spoil(rig->upload ? rig->scratch : job->host, rig->size);
    driver_copy(rig, rig->scratch, true);
}

static void job_run(void *arg)
{
    struct job *job = arg;
    const struct rig *rig = job->rig;
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .result = &job->result};
    anydma_region_t *dst = rig->upload ? rig->device : job->region;
    anydma_region_t *src = rig->upload ? job->region : rig->device;

    for (uint64_t i = 0; i < rig->batch; i++) {
        if (job->region)
            must(anydma_copy(dst, 0, src, 0, rig->size, &opts, NULL));
        else
            driver_copy(rig, job->host, rig->upload);
    }
}

static void job_after(void *arg)
{
    static const char *const routes[2][2] = {
        {"device-download", "device-upload"},
        {"device-download,cpu-copy", "cpu-copy,device-upload"},
    };
    const struct job *job = arg;
    const struct rig *rig = job->rig;

    if (rig->upload)
        driver_copy(rig, rig->scratch, false);
    stamp_check(rig->upload ? rig->scratch : job->host, rig->size, 0);
    /* The planner may send pageable memory through its own pinned slots. */
    if (job->region)
        must_have_taken(&job->result, routes[job->pageable && job->result.route[1]][rig->upload]);
}

enum {
    DRIVER_PINNED,
    DRIVER_PAGEABLE,
    OURS_PINNED,
    OURS_HOST,
    OURS_PAGEABLE,
    JOB_COUNT,
};

static void size_race(struct rig *rig, struct job *jobs)
{
    static const char *const names[JOB_COUNT] = {
        "cuMemcpyAsync, pinned memory",     "cuMemcpyAsync, pageable memory",
        "anydma, the same pinned memory",   "anydma, memory allocated on \"host\"",
        "anydma, the same pageable memory",
    };
    struct contender contenders[JOB_COUNT];

    for (int i = 0; i < JOB_COUNT; i++)
        contenders[i] = (struct contender){.name = names[i],
                                           .arg = &jobs[i],
                                           .before = job_before,
                                           .run = job_run,
                                           .after = job_after};
    rig->batch = rig->size >= BATCH_BYTES ? 1 : BATCH_BYTES / rig->size;
    rig->batch = rig->batch > MAX_BATCH ? MAX_BATCH : rig->batch;
    report_title("%s, %" PRIu64 " KiB at a time",
                 rig->upload ? "host to " DEVICE : DEVICE " to host", rig->size / KB);
    race(contenders, JOB_COUNT, repeats_or(15));
    for (int i = 0; i < JOB_COUNT; i++)
        report_rate(&contenders[i], (double)(rig->size * rig->batch), NULL);

    double pinned = contenders[DRIVER_PINNED].median;
    double target = rig->size == TARGET_SIZE ? TARGET_RATIO : 0;

    report_at_least("pinned: anydma / cuMemcpyAsync", pinned / contenders[OURS_PINNED].median,
                    target);
    report_at_least("\"host\": anydma / cuMemcpyAsync, pinned",
                    pinned / contenders[OURS_HOST].median, target);
    report_at_least(jobs[OURS_PAGEABLE].result.direct ? "pageable: anydma, direct / cuMemcpyAsync"
                                                      : "pageable: anydma, staged / cuMemcpyAsync",
                    contenders[DRIVER_PAGEABLE].median / contenders[OURS_PAGEABLE].median, 0);
}

static void jobs_race(anydma_t *dma, struct rig *rig)
{
    static const uint64_t sizes[] = {4 * KB, 256 * KB, 4 * MB, TARGET_SIZE, LARGEST};
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    struct job jobs[JOB_COUNT];
    void *pinned = NULL, *pageable = aligned_alloc(2 * MB, LARGEST);

    if (!pageable)
        bench_fail("out of memory");
    memset(pageable, 0, LARGEST);
    driver_call(host_alloc, &pinned, LARGEST, 0);
    for (int i = 0; i < JOB_COUNT; i++)
        jobs[i] = (struct job){.rig = rig, .result = ANYDMA_INIT(anydma_result_t)};
    must(anydma_region_wrap(dma, pinned, LARGEST, NULL, &jobs[OURS_PINNED].region));
    must(anydma_region_wrap(dma, pageable, LARGEST, NULL, &jobs[OURS_PAGEABLE].region));
    must(anydma_region_alloc(dma, "host", LARGEST, NULL, &jobs[OURS_HOST].region));
    must(anydma_region_info(jobs[OURS_HOST].region, &info));
    jobs[DRIVER_PINNED].host = jobs[OURS_PINNED].host = pinned;
    jobs[DRIVER_PAGEABLE].host = jobs[OURS_PAGEABLE].host = pageable;
    jobs[OURS_PAGEABLE].pageable = true;
    jobs[OURS_HOST].host = info.host_pointer;

    /* From the largest down, so that "host" memory is registered as it is in steady use. */
    for (size_t i = 2 * LENGTH_OF(sizes); i-- > 0;) {
        rig->size = sizes[i / 2];
        rig->upload = i % 2;
        size_race(rig, jobs);
    }
    for (int i = 0; i < JOB_COUNT; i++)
        anydma_region_release(jobs[i].region);
    driver_call(host_free, pinned);
    free(pageable);
}

static void device_race(anydma_t *dma)
{
    /* Naming a trait of cuMemAlloc's memory gets that on an integrated GPU too. */
    anydma_region_opts_t opts = {.struct_size = sizeof opts, .traits = ANYDMA_TRAIT_IPC_LEGACY};
    anydma_region_info_t info = ANYDMA_INIT(anydma_region_info_t);
    anydma_native_t native = ANYDMA_INIT(anydma_native_t);
    struct rig rig = {0};

    must(anydma_region_alloc(dma, DEVICE, LARGEST, &opts, &rig.device));
    must(anydma_region_info(rig.device, &info));
    must(anydma_region_native(rig.device, &native));
    rig.device_pointer = info.pointer;
    driver_load();
    driver_call(context_set, native.context);
    driver_call(stream_create, &rig.stream, STREAM_NON_BLOCKING);
    driver_call(host_alloc, &rig.scratch, LARGEST, 0);
    jobs_race(dma, &rig);
    driver_call(host_free, rig.scratch);
    driver_call(stream_destroy, rig.stream);
    driver_call(context_set, NULL);
    anydma_region_release(rig.device);
}

int main(void)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);
    anydma_t *dma;

    must(anydma_open(NULL, &dma));

    int status = anydma_device_find(dma, DEVICE, &info);

    if (status == -ENODEV) {
        printf("skipped: %s\n", anydma_last_error());
    } else {
        must(status);
        report_title(DEVICE " is %s at %s", info.label, info.pci_address);
        device_race(dma);
    }
    anydma_close(dma);
    return 0;
}
