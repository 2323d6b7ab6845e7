/* Starting a vendor's disk library, and saying why it cannot be used. */
#include "device/gpu/disk.h"

#include "base/arith.h"
#include "base/thread.h"
#include "device/calm.h"

#include <stdio.h>
#include <string.h>

#define MEANING_ROW(name, cufile, hipfile, code, meaning) {code, meaning},

static const struct {
    int native;
    const char *text;
} meanings[] = {DISK_ERRORS(MEANING_ROW)};

int disk_refusal(const struct disk_library *library, const char *call, int native,
                 struct fault *fault)
{
    for (size_t i = 0; i < COUNT_OF(meanings); i++) {
        if (meanings[i].native == native)
            return fault_set(fault, -ENOTSUP, native, "%s%s failed: %s (%d)", library->name, call,
                             meanings[i].text, native);
    }
    return fault_set(fault, -ENOTSUP, native, "%s%s failed with code %d", library->name, call,
                     native);
}

int disk_advise(struct fault *fault, const char *remedy)
{
    const struct fault cause = *fault;

    return fault_set(fault, -ENOTSUP, cause.native, "%.200s; %s", cause.text, remedy);
}

int disk_refuse_gated(const struct disk_library *library, struct fault *fault)
{
    return fault_set(fault, -ENOTSUP, 0,
                     "nothing can be registered with %s while a signal is pending; use a stable "
                     "region, and submit the copy before anydma_op_signal()",
                     library->name);
}

static int disk_load(struct disk_library *library, struct fault *fault)
{
    struct fault cause; /* written even on success */

    if (!library->loaded)
        library->loaded = !library_load(library->files, library->symbols, library->symbol_count,
                                        library->calls, &cause);
    if (library->loaded)
        return 0;
    *fault = cause;
    return disk_advise(fault, library->install_remedy);
}

static void *driver_open(void *arg)
{
    struct gpu_runtime *runtime = arg;
    struct disk_library *library = runtime->vendor->disk;
    struct gpu_visit visit;

    if (gpu_enter(runtime, NULL, &visit, &runtime->no_disk))
        return NULL;

    unsigned code = library->calls->driver_open().code;

    gpu_leave(&visit);
    library->opened = !code || code == DISK_OPEN_ALREADY;
    if (library->opened)
        library_watch_exit();
    else
        disk_refusal(library, "DriverOpen", (int)code, &runtime->no_disk);
    return NULL;
}

/*
 * The library visits every GPU and starts threads, so it gets a thread whose context and signal
 * mask are nobody's. The driver is never closed: that would also drop what the caller has
 * registered, if the caller left the opening to its first call.
 */
static void driver_open_apart(struct gpu_runtime *runtime)
{
    pthread_t thread;
    int error = thread_start(&thread, "anydma-vendor", driver_open, runtime);

    if (error)
        fault_format_errno(&runtime->no_disk, error, "cannot start a thread");
    else
        pthread_join(thread, NULL);
}

/* Leaves the answer in runtime->no_disk, so that a slow failure is paid for once. */
static void disk_try(struct gpu_runtime *runtime)
{
    struct disk_library *library = runtime->vendor->disk;
    const char *obstacle = runtime->disk_obstacle;

    if (disk_load(library, &runtime->no_disk))
        return;
    if (!obstacle && !library->opened)
        driver_open_apart(runtime);
    if (!obstacle && !library->opened) {
        disk_advise(&runtime->no_disk, library->driver_remedy);
        return;
    }
    if (!obstacle && library->verify)
        obstacle = library->verify();
    if (obstacle)
        fault_format(&runtime->no_disk, -ENOTSUP, 0, "%s", obstacle);
}

int disk_start(struct runtime *base, struct fault *fault)
{
    struct gpu_runtime *runtime = base->state;
    struct disk_library *library = runtime->vendor->disk;

    pthread_mutex_lock(&library->start_lock);
    if (!runtime->disk_tried)
        disk_try(runtime);
    runtime->disk_tried = true;
    pthread_mutex_unlock(&library->start_lock);
    if (runtime->no_disk.code)
        *fault = runtime->no_disk;
    return runtime->no_disk.code;
}

static bool runtime_has_disk_hop(const struct runtime *base)
{
    for (unsigned i = 0; i < base->device_count; i++) {
        if (base->devices[i].traits.disk_hop)
            return true;
    }
    return false;
}

static void obstacle_report(const struct disk_library *library, const char *obstacle,
                            const struct finding_sink *sink)
{
    const char *end = strrchr(obstacle, ';');

    finding_report(sink, "storage", library->hop->name, end + strlen("; "), "%.*s",
                   (int)(end - obstacle), obstacle);
}

void disk_survey(struct runtime *base, const struct finding_sink *sink)
{
    const struct gpu_runtime *runtime = base->state;
    const struct disk_library *library = runtime->vendor->disk;
    struct fault fault;

    if (!runtime_has_disk_hop(base) || library_exiting())
        return;
    if (!calm_try(base->backend)) {
        finding_report(sink, "storage", library->hop->name, NULL,
                       "not examined while a signal is pending");
        return;
    }

    int code = disk_start(base, &fault);

    calm_leave(base->backend);
    if (code) {
        obstacle_report(library, fault.text, sink);
        return;
    }
    finding_report(sink, "storage", library->hop->name, NULL,
                   "available, with compatibility mode off; each file is asked if it takes it");
    if (library->survey)
        library->survey(sink);
}
