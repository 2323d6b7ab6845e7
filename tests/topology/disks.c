/* The findings on p2p storage, on described machines. */
#include "storage/disk.h"
#include "topology/machine.h"

#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>

#define TEXT_SIZE 8192
#define ON_ROOT_PORT "0000:07:00.0"

static void finding_print(const anydma_finding_t *finding, void *arg)
{
    size_t used = strlen(arg);

    assert_string_equal(finding->topic, "storage");
    snprintf((char *)arg + used, TEXT_SIZE - used, "%s: %s -> %s\n", finding->subject,
             finding->text, finding->remedy ? finding->remedy : "fine");
}

/* Two runtimes list the card at that address, and there is an integrated GPU too. */
static const char *findings_on(const char *pci_address)
{
    static char text[TEXT_SIZE];
    const struct topology_device devices[] = {
        {"integrated:0", pci_address_parse(GPU_IN_SLOW_SLOT), GB, false},
        {"gpu:0", pci_address_parse(pci_address), GB, true},
        {"other:0", pci_address_parse(pci_address), GB, true},
    };
    struct topology *topology = topology_create();

    text[0] = '\0';
    disks_survey(topology, devices, LENGTH_OF(devices),
                 &(struct finding_sink){finding_print, text});
    topology_destroy(topology);
    return text;
}

static void disk_set(const char *disk, const char *attribute, const char *text)
{
    char path[128];

    snprintf(path, sizeof path, "sys/block/%s/%s", disk, attribute);
    machine_write(path, text);
}

static void nvme_add(const char *disk, const char *pci_address)
{
    disk_set(disk, "device/transport", "pcie\n");
    disk_set(disk, "device/address", pci_address);
}

static void ready_machine_has_nothing_to_change(void **state)
{
    (void)state;
    machine_write("proc/sys/kernel/osrelease", "7.0.1\n");
    machine_write("lib/modules/7.0.1/config", "CONFIG_PCI_P2PDMA=y\n");
    machine_write("proc/mounts", "/dev/nvme0n1p1 /boot vfat rw 0 0\n/dev/nvme0n1p2 / xfs rw 0 0\n");
    nvme_add("nvme0n1", NVME_ON_SWITCH);
    disk_set("nvme0n1", "nvme0n1p1/size", "100\n");
    disk_set("nvme0n1", "nvme0n1p2/size", "100\n");
    disk_set("loop0", "size", "100\n");
    disk_set("sda", "size", "0\n");
    assert_string_equal(findings_on(GPU_ON_SWITCH),
                        "kernel: has CONFIG_PCI_P2PDMA -> fine\n"
                        "disks: nvme0n1: PCIe NVMe, as p2p routes need -> fine\n"
                        "gpu:0: shares a switch with nvme0n1 -> fine\n");
}

static void kernel_is_judged(void **state)
{
    (void)state;
    machine_write("proc/sys/kernel/osrelease", "5.15.0-91-generic\n");
    assert_contains(findings_on(""), "kernel: Linux 5.15 is too old");
    assert_contains(findings_on(""), "-> for p2p routes, boot Linux 6.2 or later");
    machine_write("proc/sys/kernel/osrelease", "6.12.0\n");
    assert_contains(findings_on(""), "so that is unchecked -> fine");
    machine_write("boot/config-6.12.0", "# CONFIG_PCI_P2PDMA is not set\n");
    assert_contains(findings_on(""), "boot a kernel that has CONFIG_PCI_P2PDMA=y");
    machine_set(NVME_ON_SWITCH, "p2pmem/size", "4096\n");
    assert_contains(findings_on(""), "kernel: has CONFIG_PCI_P2PDMA -> fine");
    assert_contains(findings_on(""), "disks: this process sees none");
}

static void each_kind_of_disk_has_its_obstacle(void **state)
{
    (void)state;
    disk_set("sda", "size", "100\n");
    disk_set("vda", "size", "100\n");
    disk_set("dm-0", "dm/name", "root\n");
    disk_set("md127", "md/level", "raid0\n");
    disk_set("nvme1n1", "device/transport", "tcp\n");
    disk_set("nvme2n1", "device/nvme2/transport", "rdma\n");
    disk_set("nvme3n1", "device/nvme3/transport", "pcie\n");
    nvme_add("nvme3c3n1", NVME_ON_SWITCH);
    disk_set("nvme3c3n1", "hidden", "1\n");

    const char *text = findings_on(GPU_ON_SWITCH);

    assert_contains(text, "disks: sda, vda: not a PCIe NVMe drive");
    assert_contains(text, "disks: dm-0: the device mapper");
    assert_contains(text, "disks: md127: software RAID");
    assert_contains(text, "disks: nvme1n1, nvme2n1: NVMe over a network");
    assert_contains(text, "disks: nvme3n1: NVMe multipath");
    assert_contains(text, "boot with nvme_core.multipath=N");
    assert_null(strstr(text, "nvme3c3n1"));
}

static void other_filesystems_are_named(void **state)
{
    (void)state;
    nvme_add("nvme0n1", NVME_ON_SWITCH);
    nvme_add("nvme1n1", NVME_ON_SWITCH);
    nvme_add("nvme1n10", NVME_ON_SWITCH);
    disk_set("nvme0n1", "nvme0n1p3/size", "100\n");
    machine_write("proc/mounts",
                  "tmpfs /run tmpfs rw 0 0\n/dev/nvme0n1p3 /my\\040data btrfs rw 0 0\n"
                  "/dev/nvme1n10 /b f2fs rw 0 0\n/dev/nvme1n1 /c ext4 rw 0 0\n");
    assert_contains(findings_on(""), "filesystems: btrfs on nvme0n1, f2fs on nvme1n10: not known");
}

static void many_disks_take_few_lines(void **state)
{
    char name[32];
    unsigned lines = 0;

    (void)state;
    for (int i = 0; i < 48; i++) {
        snprintf(name, sizeof name, "nvme%dn1", i);
        nvme_add(name, i % 2 ? ON_ROOT_PORT : NVME_ON_SWITCH);
    }

    const char *text = findings_on(GPU_ON_SWITCH);

    assert_contains(text, "shares a switch with nvme0n1, nvme2n1, nvme4n1, nvme6n1, nvme8n1, "
                          "nvme10n1 and 18 more -> fine");
    for (; (text = strchr(text, '\n')); text++)
        lines++;
    assert_int_equal(lines, 4);
}

static void host_bridge_set(const char *first_function, const char *device_id)
{
    machine_set(first_function, "vendor", "0x8086\n");
    machine_set(first_function, "device", device_id);
}

static void host_bridges_are_crossed_as_the_kernel_allows(void **state)
{
    const char *const blocked = "gpu:0: is out of reach of nvme0n1: Linux is not known to trust";
    const char *const open = "gpu:0: has a path through the CPU to nvme0n1 -> fine";

    (void)state;
    nvme_add("nvme0n1", NVME_ON_SWITCH);
    assert_contains(findings_on(NVME_ON_SWITCH), "is on the controller of nvme0n1 -> fine");
    assert_null(strstr(findings_on("0000:55:00.0"), "gpu:0"));
    assert_contains(findings_on(GPU_IN_SLOW_SLOT), blocked);

    /* Haswell's are trusted only within one socket, Skylake's between two. */
    host_bridge_set("0000:00:01.0", "0x2f00\n");
    host_bridge_set("0000:80:01.0", "0x2030\n");
    assert_contains(findings_on(GPU_IN_SLOW_SLOT), open);
    assert_contains(findings_on(GPU_ON_NODE_1), blocked);
    host_bridge_set("0000:00:01.0", "0x2030\n");
    assert_contains(findings_on(GPU_ON_NODE_1), open);

    host_bridge_set("0000:80:01.0", "0x29c0\n");
    machine_write("proc/cpuinfo", "vendor_id\t: GenuineIntel\ncpu family\t: 25\n");
    assert_contains(findings_on(GPU_ON_NODE_1), blocked);
    machine_write("proc/cpuinfo", "vendor_id\t: AuthenticAMD\ncpu family\t: 22\n");
    assert_contains(findings_on(GPU_ON_NODE_1), blocked);
    machine_write("proc/cpuinfo", "vendor_id\t: AuthenticAMD\ncpu family\t: 23\n");
    assert_contains(findings_on(GPU_ON_NODE_1), open);
}

static void acs_on_the_path_needs_the_host_bridge(void **state)
{
    (void)state;
    nvme_add("nvme0n1", NVME_ON_SWITCH);
    machine_set_acs("0000:00:01.0", PCI_ACS_RR, PCI_CFG_SPACE_EXP_SIZE);
    machine_set_acs("0000:02:00.0", PCI_ACS_RR, PCI_CFG_SPACE_EXP_SIZE);
    assert_contains(findings_on(FPGA_ON_SWITCH), "shares a switch with nvme0n1");
    assert_contains(findings_on(GPU_ON_SWITCH), "is out of reach of nvme0n1: ACS");
    machine_set_acs("0000:02:02.0", PCI_ACS_CR, PCI_CFG_SPACE_EXP_SIZE);
    assert_contains(findings_on(FPGA_ON_SWITCH), "(pci=disable_acs_redir)");
    host_bridge_set("0000:00:01.0", "0x09a2\n");
    assert_contains(findings_on(FPGA_ON_SWITCH), "has a path through the CPU to nvme0n1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(ready_machine_has_nothing_to_change),
        machine_test(kernel_is_judged),
        machine_test(each_kind_of_disk_has_its_obstacle),
        machine_test(other_filesystems_are_named),
        machine_test(many_disks_take_few_lines),
        machine_test(host_bridges_are_crossed_as_the_kernel_allows),
        machine_test(acs_on_the_path_needs_the_host_bridge),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
