#include "device/catalog.h"

#include "base/descriptor.h"
#include "base/library.h"
#include "device/inheritance.h"
#include "device/share.h"
#include "topology/topology.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct catalog *catalog_create(const char *emu, uint64_t staging_bytes)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);

    if (!catalog)
        return NULL;
    pthread_mutex_init(&catalog->lock, NULL);
    pthread_cond_init(&catalog->changed, NULL);
    catalog->references = 1;
    catalog->emu = strdup(emu ? emu : "");
    catalog->staging_bytes = staging_bytes;
    catalog->topology = topology_create();
    if (catalog->emu && catalog->topology)
        return catalog;
    catalog_release(catalog);
    return NULL;
}

void catalog_release(struct catalog *catalog)
{
    pthread_mutex_lock(&catalog->lock);

    bool last = !--catalog->references;

    pthread_mutex_unlock(&catalog->lock);
    if (!last)
        return;
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        struct runtime *runtime = catalog->entries[i].runtime;

        if (runtime && runtime->backend->runtime_close && !library_exiting())
            runtime->backend->runtime_close(runtime);
        free(runtime);
    }
    if (catalog->topology)
        topology_destroy(catalog->topology);
    pthread_cond_destroy(&catalog->changed);
    pthread_mutex_destroy(&catalog->lock);
    free(catalog->emu);
    free(catalog);
}

static void runtime_name_devices(struct runtime *runtime, size_t number)
{
    for (unsigned i = 0; i < runtime->device_count; i++) {
        struct device *device = &runtime->devices[i];

        device->runtime = runtime;
        device->index = device->traits.index = i;
        device->traits.runtime = runtime;
        list_init(&device->domains);
        snprintf(device->name, sizeof device->name, "%s:%u", backends[number].name, i);
        if (number == BACKEND_HOST)
            *strchr(device->name, ':') = '\0';
    }
}

static int runtime_start(struct runtime *runtime, size_t number, struct fault *fault)
{
    /* Its loader would take the shortage for a missing driver, and remember that. */
    if (backends[number].package && !descriptors_to_spare())
        return fault_errno(fault, errno, "cannot start %s", backends[number].name);
    if (backends[number].package)
        descriptors_plug_streams();
    if (inheritance_begin_open(number, fault))
        return fault->code;

    int code = runtime->backend->runtime_open(runtime, fault);

    inheritance_end_open(number, !code && runtime->device_count);
    return code;
}

static struct runtime *runtime_open(struct catalog *catalog, size_t number, struct fault *fault)
{
    const struct backend *backend = backends[number].backend;
    struct runtime *runtime = backend ? calloc(1, sizeof *runtime) : NULL;

    if (!backend) {
        fault_format(fault, -ENODEV, 0, "left out of this build, for want of its headers");
        return NULL;
    }
    if (!runtime) {
        (void)fault_no_memory(fault);
        return NULL;
    }
    runtime->backend = backend;
    runtime->emu = catalog->emu;
    runtime->staging_bytes = catalog->staging_bytes;
    runtime->catalog = catalog;
    if (runtime_start(runtime, number, fault)) {
        free(runtime);
        return NULL;
    }
    runtime_name_devices(runtime, number);
    return runtime;
}

struct runtime *catalog_runtime(struct catalog *catalog, size_t number, struct fault *fault)
{
    struct catalog_entry *entry = &catalog->entries[number];

    pthread_mutex_lock(&catalog->lock);
    while (entry->state == RUNTIME_OPENING)
        pthread_cond_wait(&catalog->changed, &catalog->lock);
    if (entry->state == RUNTIME_UNTRIED) {
        entry->state = RUNTIME_OPENING;
        pthread_mutex_unlock(&catalog->lock);

        struct runtime *opened = runtime_open(catalog, number, &entry->fault);

        pthread_mutex_lock(&catalog->lock);
        entry->runtime = opened;
        entry->state =
            !opened && fault_is_shortage(&entry->fault) ? RUNTIME_UNTRIED : RUNTIME_TRIED;
        pthread_cond_broadcast(&catalog->changed);
    }

    struct runtime *runtime = entry->runtime;

    if (!runtime)
        *fault = entry->fault;
    pthread_mutex_unlock(&catalog->lock);
    return runtime;
}

struct runtime *catalog_open_runtime(struct catalog *catalog, size_t number)
{
    pthread_mutex_lock(&catalog->lock);

    struct runtime *runtime = catalog->entries[number].runtime;

    pthread_mutex_unlock(&catalog->lock);
    return runtime;
}

struct device *catalog_at(struct catalog *catalog, unsigned index)
{
    struct fault ignored;

    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        struct runtime *runtime = catalog_runtime(catalog, i, &ignored);

        if (runtime && index < runtime->device_count)
            return &runtime->devices[index];
        index -= runtime ? runtime->device_count : 0;
    }
    return NULL;
}

/* Higher is better for `auto`; 0 is never chosen over the host. */
static int device_rank(const struct device *device)
{
    switch (device->kind) {
    case ANYDMA_DEVICE_GPU:
        return 5;
    case ANYDMA_DEVICE_INTEGRATED_GPU:
        return 4;
    case ANYDMA_DEVICE_NPU:
        return 3;
    case ANYDMA_DEVICE_FPGA:
        return 2;
    case ANYDMA_DEVICE_CPU:
        return backends[backend_number(device->runtime->backend)].cpu_fallback;
    default:
        return 0;
    }
}

/* NULL if a shortage kept a runtime from opening, which might have had a better device. */
static struct device *catalog_best(struct catalog *catalog, struct fault *fault)
{
    struct device *best = NULL;

    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        /* A runtime takes time and memory to load, so load none that could not do better. */
        if (best && best->kind == ANYDMA_DEVICE_GPU)
            break;

        struct runtime *runtime = catalog_runtime(catalog, i, fault);

        if (!runtime && fault_is_shortage(fault))
            return NULL;
        for (unsigned j = 0; runtime && j < runtime->device_count; j++) {
            if (!best || device_rank(&runtime->devices[j]) > device_rank(best))
                best = &runtime->devices[j];
        }
    }
    return best;
}

static int catalog_unknown(struct catalog *catalog, const char *name, int code, const char *why,
                           struct fault *fault)
{
    char known[ANYDMA_MESSAGE_SIZE] = "";
    struct device *device;

    for (unsigned i = 0; (device = catalog_at(catalog, i)); i++) {
        size_t used = strlen(known);

        snprintf(known + used, sizeof known - used, "%s, ", device->name);
    }
    return fault_set(fault, code, 0, "unknown device \"%.40s\"%s; the known ones are %sauto", name,
                     why, known);
}

/* Returns the back end's number, or -1 if `name` does not have the form of a device name. */
static int name_parse(const char *name, unsigned long *index, bool *exact)
{
    size_t length = strcspn(name, ":");
    char *end = NULL;

    *exact = name[length] == ':';
    *index = *exact ? strtoul(name + length + 1, &end, 10) : 0;
    if (*exact && (!isdigit((unsigned char)name[length + 1]) || *end))
        return -1;
    for (int i = 0; i < BACKEND_COUNT; i++) {
        if (strlen(backends[i].name) == length && !strncasecmp(name, backends[i].name, length))
            return i;
    }
    return -1;
}

int catalog_check_name(const char *name, struct fault *fault)
{
    unsigned long index;
    bool exact;

    if (!strcasecmp(name, "auto") || name_parse(name, &index, &exact) >= 0)
        return 0;
    return fault_set(fault, -EINVAL, 0, "\"%.40s\" is not a device name", name);
}

int catalog_find(struct catalog *catalog, const char *name, struct device **device, bool *exact,
                 struct fault *fault)
{
    char why[ANYDMA_MESSAGE_SIZE];
    unsigned long index;

    if (!strcasecmp(name, "auto")) {
        *exact = true;
        *device = catalog_best(catalog, fault);
        return *device ? 0 : fault->code;
    }

    int number = name_parse(name, &index, exact);

    if (number < 0)
        return catalog_unknown(catalog, name, -EINVAL, "", fault);

    struct runtime *runtime = catalog_runtime(catalog, (size_t)number, fault);

    if (runtime && index < runtime->device_count) {
        *device = &runtime->devices[index];
        return 0;
    }
    if (runtime)
        return catalog_unknown(catalog, name, -ENODEV, "", fault);
    if (fault_is_shortage(fault) || !backends[number].package)
        return fault->code;

    int native = fault->native;

    if (library_is_absent(fault))
        snprintf(why, sizeof why, ": %.100s (it needs %s)", fault->text, backends[number].package);
    else
        snprintf(why, sizeof why, ": %.230s", fault->text);
    catalog_unknown(catalog, name, -ENODEV, why, fault);
    fault->native = native;
    return -ENODEV;
}

struct domain_traits catalog_device_traits(struct device *device)
{
    struct catalog *catalog = device->runtime->catalog;

    pthread_mutex_lock(&catalog->lock);

    struct domain_traits traits = device->traits;
    bool located = device->located;

    if (located)
        traits.position = device->position;
    pthread_mutex_unlock(&catalog->lock);
    if (located)
        return traits;
    topology_locate(catalog->topology, &traits.position);
    pthread_mutex_lock(&catalog->lock);
    device->position = traits.position;
    device->located = true;
    pthread_mutex_unlock(&catalog->lock);
    return traits;
}

void catalog_survey(struct catalog *catalog, const struct finding_sink *sink)
{
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        struct fault fault;
        struct runtime *runtime = catalog_runtime(catalog, i, &fault);
        char remedy[128];

        snprintf(remedy, sizeof remedy, "for its devices, if there are any, install %s",
                 backends[i].package ? backends[i].package : "");
        if (!runtime)
            finding_report(sink, "runtime", backends[i].name,
                           library_is_absent(&fault) ? remedy : NULL, "%s", fault.text);
        else if (backends[i].package)
            finding_report(sink, "runtime", backends[i].name, NULL, "%u device%s%s%s",
                           runtime->device_count, runtime->device_count == 1 ? "" : "s",
                           *runtime->version ? ", " : "", runtime->version);
        if (runtime)
            fabric_survey(runtime, sink);
    }
    for (size_t i = 0; i < BACKEND_COUNT; i++) {
        struct runtime *runtime = catalog_open_runtime(catalog, i);

        if (runtime && runtime->backend->survey)
            runtime->backend->survey(runtime, sink);
    }
}
