#include "topology/machine.h"

#include <ftw.h>
#include <limits.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BRIDGE 0x0604
#define GPU 0x0302

static const struct function {
    const char *address;
    unsigned class_id, vendor;
    const char *speed;
    unsigned lanes;
    unsigned char first_bus, last_bus; /* behind a bridge */
} functions[] = {
    {"0000:00:01.0", BRIDGE, 0x1111, "32.0", 16, 0x01, 0x05},
    {"0000:01:00.0", BRIDGE, 0x2222, "16.0", 16, 0x02, 0x05},
    {"0000:02:00.0", BRIDGE, 0x2222, "32.0", 16, 0x03, 0x03},
    {"0000:02:01.0", BRIDGE, 0x2222, "16.0", 16, 0x04, 0x04},
    {"0000:02:02.0", BRIDGE, 0x2222, "16.0", 4, 0x05, 0x05},
    {GPU_ON_SWITCH, GPU, 0x3333, "32.0", 16, 0, 0},
    {FPGA_ON_SWITCH, 0x1200, 0x4444, "8.0", 16, 0, 0},
    {NVME_ON_SWITCH, 0x0108, 0x5555, "16.0", 4, 0, 0},
    {"0000:00:02.0", BRIDGE, 0x1111, "8.0", 4, 0x06, 0x06},
    {GPU_IN_SLOW_SLOT, GPU, 0x3333, "16.0", 16, 0, 0},
    {"0000:00:03.0", BRIDGE, 0x1111, "8.0", 4, 0x07, 0x07},
    {"0000:07:00.0", 0x0c03, 0x6666, "5.0", 1, 0, 0},
    {"0000:80:01.0", BRIDGE, 0x1111, "32.0", 16, 0x81, 0x83},
    {"0000:81:00.0", BRIDGE, 0x7777, "16.0", 16, 0x82, 0x83},
    {"0000:82:00.0", BRIDGE, 0x7777, "2.5", 1, 0x83, 0x83},
    {GPU_WITH_OWN_SWITCH, 0x0300, 0x7777, "2.5", 1, 0, 0},
    {"0000:80:02.0", BRIDGE, 0x1111, "32.0", 16, 0x84, 0x84},
    {NARROWED_NIC, 0x0200, 0x8888, "16.0", 16, 0, 0},
    {"0000:80:03.0", BRIDGE, 0x1111, "32.0", 16, 0x85, 0x85},
    {GPU_ON_NODE_1, GPU, 0x3333, "16.0", 16, 0, 0},
};

static char root[PATH_MAX];

/* Makes the folders above `path`, and yields its full name. */
static const char *path_prepare(const char *path)
{
    static char full[PATH_MAX];

    snprintf(full, sizeof full, "%s/%s", root, path);
    for (char *slash = full + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(full, 0700);
        *slash = '/';
    }
    return full;
}

static void file_write(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path_prepare(path), "we");

    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

static const char *text_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

static const char *text_of(const char *format, ...)
{
    static char texts[4][256];
    static unsigned next;
    char *text = texts[next++ % LENGTH_OF(texts)];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof texts[0], format, args);
    va_end(args);
    return text;
}

void machine_write(const char *path, const char *text)
{
    file_write(path, text, strlen(text));
}

void machine_set(const char *pci_address, const char *attribute, const char *text)
{
    machine_write(text_of("sys/bus/pci/devices/%s/%s", pci_address, attribute), text);
}

void machine_set_acs(const char *pci_address, uint16_t control, size_t size)
{
    const struct function *function = functions;
    unsigned char config[PCI_CFG_SPACE_EXP_SIZE] = {0};

    while (strcmp(function->address, pci_address) != 0)
        function++;
    config[PCI_HEADER_TYPE] = function->class_id == BRIDGE ? PCI_HEADER_TYPE_BRIDGE : 0;
    config[PCI_SECONDARY_BUS] = function->first_bus;
    config[PCI_SUBORDINATE_BUS] = function->last_bus;
    /* Error reporting comes first and leads to ACS at 0x140, which offers every feature. */
    memcpy(config + 0x100, (unsigned char[]){PCI_EXT_CAP_ID_ERR, 0, 0x01, 0x14}, 4);
    memcpy(config + 0x140, (unsigned char[]){PCI_EXT_CAP_ID_ACS, 0, 0x01, 0, 0x7f, 0}, 6);
    config[0x140 + PCI_ACS_CTRL] = (unsigned char)control;
    file_write(text_of("sys/bus/pci/devices/%s/config", pci_address), config, size);
}

static void function_write(const struct function *function)
{
    const char *address = function->address;
    int node = address[5] == '8';

    machine_set(address, "class", text_of("0x%04x00\n", function->class_id));
    machine_set(address, "vendor", text_of("0x%04x\n", function->vendor));
    machine_set(address, "device", "0x0001\n");
    machine_set(address, "local_cpus", node ? "2\n" : "1\n");
    machine_set(address, "numa_node", text_of("%d\n", node));
    machine_set(address, "max_link_speed", text_of("%s GT/s PCIe\n", function->speed));
    machine_set(address, "max_link_width", text_of("%u\n", function->lanes));
    machine_set(address, "current_link_speed", "2.5 GT/s PCIe\n");
    machine_set(address, "current_link_width", text_of("%u\n", function->lanes));
    machine_set_acs(address, 0, PCI_CFG_SPACE_EXP_SIZE);
}

static void socket_write(int socket)
{
    const char *mask = socket ? "2\n" : "1\n", *cpu = "sys/devices/system/cpu/cpu";

    machine_write(text_of("%s%d/topology/core_cpus", cpu, socket), mask);
    machine_write(text_of("%s%d/topology/package_cpus", cpu, socket), mask);
    machine_write(text_of("%s%d/topology/core_id", cpu, socket), "0\n");
    machine_write(text_of("%s%d/topology/physical_package_id", cpu, socket), socket ? "1" : "0");
    machine_write(text_of("sys/devices/system/node/node%d/cpumap", socket), mask);
    machine_write(text_of("sys/devices/system/node/node%d/meminfo", socket),
                  text_of("Node %d MemTotal: 1048576 kB\n", socket));
}

int machine_setup(void **state)
{
    const char *scratch = getenv("ANYDMA_TEST_SCRATCH");

    (void)state;
    snprintf(root, sizeof root, "%s/machine-XXXXXX", scratch ? scratch : ".");
    assert_non_null(mkdtemp(root));
    machine_write("sys/devices/system/cpu/online", "0-1\n");
    machine_write("sys/devices/system/node/online", "0-1\n");
    socket_write(0);
    socket_write(1);
    for (size_t i = 0; i < LENGTH_OF(functions); i++)
        function_write(&functions[i]);
    machine_set(GPU_IN_SLOW_SLOT, "current_link_width", "4\n");
    machine_set(NARROWED_NIC, "current_link_width", "8\n");
    assert_int_equal(symlink("../../devices/pci0000:80/0000:80:02.0/" NARROWED_NIC "/net/eth7",
                             path_prepare("sys/class/net/eth7")),
                     0);
    return setenv("HWLOC_FSROOT", root, 1);
}

static int entry_remove(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status;
    (void)type;
    (void)walk;
    return remove(path);
}

int machine_teardown(void **state)
{
    (void)state;
    unsetenv("HWLOC_FSROOT");
    return nftw(root, entry_remove, 16, FTW_DEPTH | FTW_PHYS);
}
