#include "machine.h"

#include "command.h"
#include "output.h"
#include "place.h"
#include "size.h"

#include <string.h>
#include <sys/utsname.h>

void machine_report(json_t *report)
{
    struct utsname system = {0};

    uname(&system);
    put_text(report, "version", anydma_version());
    put_text(report, "kernel", system.release);
    put_text(report, "architecture", system.machine);
    put_array(report, "devices");
}

void put_position(json_t *object, const char *pci_address, int numa_node)
{
    put_text(object, "pci_address", *pci_address ? pci_address : NULL);
    json_object_set_new(object, "numa_node", numa_node < 0 ? json_null() : json_integer(numa_node));
}

static void put_uuid(json_t *object, const uint8_t uuid[16])
{
    char text[2 * 16 + 1];

    for (size_t i = 0; i < 16; i++)
        sprintf(text + 2 * i, "%02x", uuid[i]);
    put_text(object, "uuid", text[strspn(text, "0")] ? text : NULL);
}

void machine_add_device(json_t *report, const anydma_device_info_t *device)
{
    static const char *const kinds[] = {
        [ANYDMA_DEVICE_HOST] = "host",
        [ANYDMA_DEVICE_GPU] = "gpu",
        [ANYDMA_DEVICE_INTEGRATED_GPU] = "integrated-gpu",
        [ANYDMA_DEVICE_NPU] = "npu",
        [ANYDMA_DEVICE_FPGA] = "fpga",
        [ANYDMA_DEVICE_CPU] = "cpu",
        [ANYDMA_DEVICE_EMULATED] = "emulated",
        [ANYDMA_DEVICE_P2P_MEMORY] = "p2p-memory",
    };
    json_t *entry = append_object(json_object_get(report, "devices"));

    put_text(entry, "name", device->name);
    put_text(entry, "label", device->label);
    put_text(entry, "kind", device->kind < COUNT_OF(kinds) ? kinds[device->kind] : "other");
    put_count(entry, "memory_bytes", device->memory_bytes);
    put_position(entry, device->pci_address, device->numa_node);
    put_uuid(entry, device->uuid);
    put_traits(entry, device->traits);
}

void machine_print(const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices");

    print_line(stdout, "anydma %s on Linux %s, %s", get_text(report, "version"),
               get_text(report, "kernel"), get_text(report, "architecture"));
    puts("\nDevices");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i);
        const char *address = get_text(device, "pci_address");
        struct joined traits = get_joined(device, "traits", " ");

        print_line(stdout, "  %-13s %s (%s, %s%s%s)", get_text(device, "name"),
                   get_text(device, "label"), get_text(device, "kind"),
                   size_label(get_count(device, "memory_bytes")).text, *address ? ", " : "",
                   address);
        if (*traits.text)
            print_line(stdout, "  %-13s flags: %s", "", traits.text);
    }
}

static void finding_append(const anydma_finding_t *finding, void *findings)
{
    json_t *entry = append_object(findings);

    put_text(entry, "topic", finding->topic);
    put_text(entry, "subject", finding->subject);
    put_text(entry, "text", finding->text);
    put_text(entry, "remedy", finding->remedy);
}

int findings_report(anydma_t *dma, json_t *report)
{
    if (anydma_survey(dma, finding_append, put_array(report, "findings")))
        return fail("cannot survey this machine: %s", anydma_last_error());
    return 0;
}

void findings_print(const json_t *report, const char *topic)
{
    const json_t *findings = json_object_get(report, "findings");

    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);

        if (!strcmp(get_text(finding, "topic"), topic))
            print_line(stdout, "  %-13s %s", get_text(finding, "subject"),
                       get_text(finding, "text"));
    }
}
