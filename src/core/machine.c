/* The calls that describe the machine: its devices, its PCIe tree, and what stands in the way. */
#include "core/context.h"

#include "device/catalog.h"
#include "ofi/ofi.h"
#include "storage/disk.h"
#include "storage/ring.h"
#include "topology/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int device_describe(struct device *device, anydma_device_info_t *out)
{
    struct position position = catalog_device_traits(device).position;
    anydma_device_info_t info = {
        .kind = device->kind,
        .numa_node = position.numa_known ? position.numa_node : -1,
        .memory_bytes = device->memory_bytes,
        .traits = (device->default_flags | ANYDMA_TRAIT_STABLE) & TRAIT_PUBLIC_MASK,
    };

    snprintf(info.name, sizeof info.name, "%s", device->name);
    snprintf(info.label, sizeof info.label, "%s", device->label);
    pci_address_format(&position.pci, info.pci_address);
    memcpy(info.uuid, device->uuid, sizeof info.uuid);
    return SIZED_RETURN(out, &info);
}

int anydma_device_at(anydma_t *dma, unsigned index, anydma_device_info_t *info)
{
    struct fault fault;

    REQUIRE(info);
    if (context_check(dma, &fault))
        return error_publish(&fault);

    struct device *device = catalog_at(dma->catalog, index);

    if (device)
        return device_describe(device, info);
    fault_format(&fault, -ENOENT, 0, "there is no device at index %u", index);
    return error_publish(&fault);
}

int anydma_device_find(anydma_t *dma, const char *name, anydma_device_info_t *info)
{
    struct device *device;
    struct fault fault;
    bool exact;

    REQUIRE(name);
    if (!info)
        return catalog_check_name(name, &fault) ? error_publish(&fault) : 0;
    if (context_check(dma, &fault) || catalog_find(dma->catalog, name, &device, &exact, &fault))
        return error_publish(&fault);
    return device_describe(device, info);
}

/* The caller frees `*devices`. */
static int devices_on_pci(anydma_t *dma, struct topology_device **devices, size_t *count,
                          struct fault *fault)
{
    const struct device *device;
    int code = context_check(dma, fault);

    if (code)
        return code;
    *count = 0;
    *devices = calloc((size_t)BACKEND_COUNT * RUNTIME_MAX_DEVICES, sizeof **devices);
    if (!*devices)
        return fault_no_memory(fault);
    for (unsigned i = 0; (device = catalog_at(dma->catalog, i)); i++) {
        if (device->traits.position.pci.known)
            (*devices)[(*count)++] = (struct topology_device){
                device->name, device->traits.position.pci, device->memory_bytes,
                !(device->traits.abilities & DOMAIN_SHARES_RAM)};
    }
    return 0;
}

int anydma_survey(anydma_t *dma, void (*visit)(const anydma_finding_t *finding, void *arg),
                  void *arg)
{
    const struct finding_sink sink = {visit, arg};
    struct topology_device *devices;
    struct fault fault;
    size_t count;

    REQUIRE(visit);
    if (devices_on_pci(dma, &devices, &count, &fault))
        return error_publish(&fault);
    catalog_survey(dma->catalog, &sink);
    disks_survey(dma->catalog->topology, devices, count, &sink);
    storage_survey(dma->ring, dma->engine.staging_bytes, &sink);
    ofi_survey(&sink);
    topology_survey(dma->catalog->topology, devices, count, &sink);
    free(devices);
    return 0;
}

int anydma_pci_tree(anydma_t *dma, void (*visit)(const anydma_pci_node_t *node, void *arg),
                    void *arg)
{
    struct topology_device *devices;
    struct fault fault;
    size_t count;

    REQUIRE(visit);
    if (devices_on_pci(dma, &devices, &count, &fault))
        return error_publish(&fault);

    int code = topology_walk(dma->catalog->topology, devices, count, visit, arg, &fault);

    free(devices);
    return code ? error_publish(&fault) : 0;
}
