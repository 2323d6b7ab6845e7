/* Positions, the tree and the findings, on described machines and on this one. */
#include "topology/topology.h"
#include "topology/machine.h"

#include <glob.h>
#include <linux/mempolicy.h>
#include <linux/pci_regs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TEXT_SIZE 16384

/* In MB/s. */
#define GEN3_X4 3938
#define GEN3_X16 15753
#define GEN4_X16 31507

static bool hwloc_hidden;
static unsigned hwloc_loads;

void *__real_dlopen(const char *file, int mode);
void *__wrap_dlopen(const char *file, int mode);

void *__wrap_dlopen(const char *file, int mode)
{
    bool hwloc = file && !strcmp(file, "libhwloc.so.15");

    hwloc_loads += hwloc;
    return __real_dlopen(hwloc && hwloc_hidden ? "libhwloc.so.15.hidden" : file, mode);
}

static struct position position_in(struct topology *topology, const char *pci_address)
{
    struct position position = {.pci = pci_address_parse(pci_address)};

    topology_locate(topology, &position);
    return position;
}

static struct position position_of(const char *pci_address)
{
    struct topology *topology = topology_create();
    struct position position = position_in(topology, pci_address);

    topology_destroy(topology);
    return position;
}

static unsigned rate_of(const char *pci_address)
{
    return (unsigned)(position_of(pci_address).link_rate / 1e6);
}

static struct topology_device card_at(const char *name, const char *pci_address)
{
    return (struct topology_device){name, pci_address_parse(pci_address), 16 * GB, true};
}

static void node_print(const anydma_pci_node_t *node, void *arg)
{
    size_t used = strlen(arg);

    snprintf((char *)arg + used, TEXT_SIZE - used, "%*s%s %s <%s> node %d, %u\n", (int)node->depth,
             "", node->kind, node->pci_address, node->names, node->numa_node,
             (unsigned)(node->link_rate / 1000000));
}

static const char *tree_of(const struct topology_device *devices, size_t count)
{
    static char text[TEXT_SIZE];
    struct topology *topology = topology_create();
    struct fault fault;

    text[0] = '\0';
    assert_int_equal(topology_walk(topology, devices, count, node_print, text, &fault), 0);
    topology_destroy(topology);
    return text;
}

static void finding_print(const anydma_finding_t *finding, void *arg)
{
    size_t used = strlen(arg);

    assert_string_equal(finding->topic, "pcie");
    snprintf((char *)arg + used, TEXT_SIZE - used, "%s: %s -> %s\n", finding->subject,
             finding->text, finding->remedy ? finding->remedy : "fine");
}

static const char *findings_of(const struct topology_device *devices, size_t count)
{
    static char text[TEXT_SIZE];
    struct topology *topology = topology_create();

    text[0] = '\0';
    topology_survey(topology, devices, count, &(struct finding_sink){finding_print, text});
    topology_destroy(topology);
    return text;
}

static const char *findings_on(const char *pci_address)
{
    struct topology_device card = card_at("gpu:0", pci_address);

    return findings_of(&card, 1);
}

#define NO_FINDING "topology: NUMA nodes: 2, host bridges: 2, switches: 2 -> fine\n"

static void distance_follows_the_tree(void **state)
{
    struct topology *topology = topology_create();
    struct position gpu = position_in(topology, GPU_ON_SWITCH);
    struct position fpga = position_in(topology, FPGA_ON_SWITCH);
    struct position near = position_in(topology, GPU_IN_SLOW_SLOT);
    struct position far = position_in(topology, GPU_WITH_OWN_SWITCH);

    (void)state;
    assert_true(gpu.pci_switch && gpu.pci_switch == fpga.pci_switch);
    assert_true(gpu.host_bridge && gpu.host_bridge == near.host_bridge && !near.pci_switch);
    assert_true(far.host_bridge && far.host_bridge != gpu.host_bridge);
    assert_int_not_equal(far.pci_switch, gpu.pci_switch);
    assert_true(gpu.numa_known && gpu.numa_node == 0 && far.numa_known && far.numa_node == 1);
    topology_destroy(topology);
}

static void rate_is_the_slowest_link_at_its_best(void **state)
{
    (void)state;
    assert_int_equal(rate_of(GPU_ON_SWITCH), GEN4_X16);
    assert_int_equal(rate_of(FPGA_ON_SWITCH), GEN3_X16);
    assert_int_equal(rate_of(GPU_IN_SLOW_SLOT), GEN3_X4);
    assert_int_equal(rate_of(GPU_WITH_OWN_SWITCH), GEN4_X16);
    assert_int_equal(rate_of("0000:07:00.0"), 500);

    machine_set(GPU_ON_NODE_1, "max_link_speed", "8 GT/s\n");
    assert_int_equal(rate_of(GPU_ON_NODE_1), GEN3_X16);
    machine_set(GPU_ON_NODE_1, "max_link_speed", "Unknown\n");
    machine_set(GPU_ON_NODE_1, "current_link_speed", "Unknown\n");
    machine_set(GPU_ON_NODE_1, "max_link_width", "255\n");
    assert_int_equal(rate_of(GPU_ON_NODE_1), 0);
}

static void node_is_the_kernels_where_cpus_do_not_tell(void **state)
{
    const char *const port = "0000:80:01.0";

    (void)state;
    machine_set(port, "local_cpus", "3\n");
    assert_int_equal(position_of(GPU_WITH_OWN_SWITCH).numa_node, 1);
    machine_set(GPU_WITH_OWN_SWITCH, "numa_node", "-1\n");
    assert_false(position_of(GPU_WITH_OWN_SWITCH).numa_known);
}

static void unknown_devices_stay_unknown(void **state)
{
    struct position absent = position_of("0000:55:00.0");
    unsigned loads = hwloc_loads;

    (void)state;
    assert_true(!absent.numa_known && !absent.host_bridge && absent.link_rate == 0);
    assert_contains(findings_on("0000:55:00.0"), "0000:55:00.0: gpu:0 is not in the PCIe tree");
    assert_int_equal(hwloc_loads, loads + 1);
    assert_false(position_of("").numa_known);
    assert_int_equal(hwloc_loads, loads + 1);
}

static void tree_has_what_moves_data(void **state)
{
    const struct topology_device devices[] = {card_at("gpu:0", GPU_ON_SWITCH),
                                              card_at("fpga:0", FPGA_ON_SWITCH),
                                              card_at("other:1", GPU_ON_SWITCH)};

    (void)state;
    assert_string_equal(tree_of(devices, LENGTH_OF(devices)),
                        "host-bridge  <> node 0, 0\n"
                        " root-port 0000:00:01.0 <> node 0, 0\n"
                        "  switch 0000:01:00.0 <> node 0, 31507\n"
                        "   bridge 0000:02:00.0 <> node 0, 0\n"
                        "    device 0000:03:00.0 <gpu:0 other:1> node 0, 63015\n"
                        "   bridge 0000:02:01.0 <> node 0, 0\n"
                        "    device 0000:04:00.0 <fpga:0> node 0, 15753\n"
                        "   bridge 0000:02:02.0 <> node 0, 0\n"
                        "    device 0000:05:00.0 <> node 0, 7876\n"
                        " root-port 0000:00:02.0 <> node 0, 0\n"
                        "  device 0000:06:00.0 <> node 0, 3938\n"
                        "host-bridge  <> node 1, 0\n"
                        " root-port 0000:80:01.0 <> node 1, 0\n"
                        "  switch 0000:81:00.0 <> node 1, 31507\n"
                        "   bridge 0000:82:00.0 <> node 1, 0\n"
                        "    device 0000:83:00.0 <> node 1, 0\n"
                        " root-port 0000:80:02.0 <> node 1, 0\n"
                        "  device 0000:84:00.0 <eth7> node 1, 31507\n"
                        " root-port 0000:80:03.0 <> node 1, 0\n"
                        "  device 0000:85:00.0 <> node 1, 31507\n");
}

static void slow_links_are_reported(void **state)
{
    (void)state;
    assert_string_equal(findings_on(GPU_ON_NODE_1), NO_FINDING);
    assert_string_equal(findings_on(GPU_WITH_OWN_SWITCH), NO_FINDING);
    assert_string_equal(findings_on(GPU_IN_SLOW_SLOT),
                        NO_FINDING "0000:06:00.0: gpu:0 could move 31508 MB/s, but the link above "
                                   "0000:06:00.0 carries 3938 MB/s -> move the card to a faster "
                                   "slot\n");
    assert_contains(findings_on(GPU_ON_SWITCH), "the link above 0000:01:00.0 carries 31508 MB/s");
    assert_contains(findings_on(NARROWED_NIC), "is using 8 of its link's 16 lanes -> if that");
}

static void bar_set(uint64_t size)
{
    char text[1024];

    /* Registers, the window on memory, I/O ports, and after the ROM a larger window that is a VF's.
     */
    snprintf(text, sizeof text,
             "0xf0000000 0xf0ffffff 0x40200\n0x1000000000 %#llx 0x14220c\n0x0 0x0 0x0\n"
             "0x0 0x0 0x0\n0x0 0x0 0x0\n0xe000 0xe07f 0x40101\n0x0 0x0 0x0\n"
             "0x2000000000 0x2fffffffff 0x14220c\n",
             0x1000000000ULL + size - 1);
    machine_set(GPU_ON_NODE_1, "resource", text);
}

static void small_bar_is_reported_once(void **state)
{
    struct topology_device devices[] = {card_at("gpu:0", GPU_ON_NODE_1),
                                        card_at("other:0", GPU_ON_NODE_1)};

    (void)state;
    bar_set(256 * MB);
    assert_contains(findings_of(devices, 2),
                    "0000:85:00.0: gpu:0 has a small BAR: the CPU and other devices can reach "
                    "256 MiB of its 16384 MiB -> turn on Above 4G Decoding and Resizable BAR");
    assert_null(strstr(findings_of(devices, 2), "other:0"));
    devices[0].discrete = false;
    assert_string_equal(findings_of(devices, 1), NO_FINDING);
    bar_set(16 * GB);
    assert_string_equal(findings_on(GPU_ON_NODE_1), NO_FINDING);
}

static void iommu_mode_is_reported(void **state)
{
    (void)state;
    machine_set(GPU_ON_NODE_1, "iommu_group/type", "DMA-FQ\n");
    assert_contains(findings_on(GPU_ON_NODE_1), "the IOMMU translates the DMA of gpu:0");
    assert_contains(findings_on(GPU_ON_NODE_1), "-> boot with iommu=pt");
    machine_set(GPU_ON_NODE_1, "iommu_group/type", "identity\n");
    assert_contains(findings_on(GPU_ON_NODE_1), "passes the DMA of gpu:0 through -> fine");
}

static void iommu_is_named(void **state)
{
    (void)state;
    machine_write("sys/class/iommu/ivhd0/uevent", "");
    machine_write("sys/class/iommu/ivhd1/uevent", "");
    assert_string_equal(findings_of(NULL, 0),
                        NO_FINDING "iommu: AMD-Vi (ivhd0 and 1 more) -> fine\n");
    machine_set(NVME_ON_SWITCH, "iommu_group/type", "DMA\n");
    assert_contains(findings_of(NULL, 0), "translates the DMA of 1 NVMe drive");
    assert_contains(findings_of(NULL, 0), "-> boot with iommu=pt");
}

static void acs_is_reported_only_between_devices(void **state)
{
    (void)state;
    machine_set_acs("0000:02:01.0", PCI_ACS_SV | PCI_ACS_UF, PCI_CFG_SPACE_EXP_SIZE);
    machine_set_acs("0000:02:02.0", 0, PCI_CFG_SPACE_SIZE);
    assert_string_equal(findings_on(FPGA_ON_SWITCH), NO_FINDING);

    machine_set_acs("0000:02:00.0", PCI_ACS_RR | PCI_ACS_CR, PCI_CFG_SPACE_EXP_SIZE);
    assert_contains(findings_on(FPGA_ON_SWITCH), "0000:02:00.0: ACS on this switch port");
    assert_contains(findings_on(FPGA_ON_SWITCH), "pci=disable_acs_redir=0000:02:00.0");

    /* Nothing of ours is below the first switch, and the second has one device. */
    machine_set_acs("0000:82:00.0", PCI_ACS_RR, PCI_CFG_SPACE_EXP_SIZE);
    assert_string_equal(findings_on(GPU_WITH_OWN_SWITCH), NO_FINDING);
}

static void acs_needs_root(void **state)
{
    (void)state;
    machine_set_acs("0000:02:00.0", PCI_ACS_RR, PCI_STD_HEADER_SIZEOF);
    assert_string_equal(findings_on(FPGA_ON_SWITCH),
                        NO_FINDING "acs: only root can see whether ACS redirects p2p traffic at 1 "
                                   "of the switch ports -> run `anydma info` as root\n");
}

/* hwloc has a long complaint for a package that cuts across a NUMA node. */
static void hwloc_is_quiet_and_the_environment_is_kept(void **state)
{
    char **environment = environ;
    int saved = dup(STDERR_FILENO), capture = memfd_create("stderr", MFD_CLOEXEC);

    (void)state;
    machine_write("sys/devices/system/cpu/online", "0-2\n");
    machine_write("sys/devices/system/cpu/cpu0/topology/package_cpus", "3\n");
    machine_write("sys/devices/system/cpu/cpu1/topology/core_cpus", "6\n");
    machine_write("sys/devices/system/cpu/cpu2/topology/core_cpus", "6\n");
    machine_write("sys/devices/system/cpu/cpu2/topology/package_cpus", "4\n");
    dup2(capture, STDERR_FILENO);

    unsigned rate = rate_of(GPU_ON_NODE_1);

    dup2(saved, STDERR_FILENO);
    assert_int_equal(rate, GEN4_X16);
    assert_int_equal(lseek(capture, 0, SEEK_END), 0);
    assert_ptr_equal(environ, environment);
    assert_null(getenv("HWLOC_HIDE_ERRORS"));
    close(saved);
    close(capture);
}

static void *locator_run(void *topology)
{
    return position_in(topology, GPU_ON_NODE_1).numa_node == 1 ? topology : NULL;
}

static void threads_share_one_scan(void **state)
{
    struct topology *topology = topology_create();
    unsigned loads = hwloc_loads;
    pthread_t threads[4];
    void *result;

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, locator_run, topology), 0);
    for (size_t i = 0; i < LENGTH_OF(threads); i++) {
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(hwloc_loads, loads + 1);
    topology_destroy(topology);
}

static void xml_file_describes_a_machine(void **state)
{
    (void)state;
    setenv("HWLOC_XMLFILE", ONE_GPU_XML, 1);

    struct position gpu = position_of("0000:03:00.0");

    unsetenv("HWLOC_XMLFILE");
    assert_true(gpu.numa_known && gpu.numa_node == 3 && gpu.host_bridge && !gpu.pci_switch);
    assert_int_equal((unsigned)(gpu.link_rate / 1e6), 8000);
}

static void without_hwloc_the_topology_is_unknown(void **state)
{
    struct topology *topology = topology_create();
    struct fault fault;

    (void)state;
    hwloc_hidden = true;
    assert_false(position_in(topology, GPU_ON_SWITCH).numa_known);
    assert_int_equal(topology_walk(topology, NULL, 0, node_print, NULL, &fault), -ENODEV);
    assert_contains(fault.text, "libhwloc.so.15 is not installed");
    assert_contains(findings_on(GPU_ON_SWITCH), "is not installed -> install hwloc");
    hwloc_hidden = false;
    topology_destroy(topology);
}

static void this_machine_has_its_own_devices(void **state)
{
    glob_t found;

    (void)state;
    if (glob("/sys/bus/pci/devices/0000:*", 0, NULL, &found))
        skip_because("this machine shows no PCI device");

    const char *address = strrchr(found.gl_pathv[found.gl_pathc - 1], '/') + 1;
    struct topology_device card = card_at("gpu:0", address);

    assert_int_not_equal(position_of(address).host_bridge, 0);
    assert_contains(tree_of(&card, 1), "<gpu:0");
    assert_contains(findings_of(NULL, 0), "NUMA nodes: ");
    globfree(&found);
}

static void pages_prefer_the_node(void **state)
{
    void *pages = mmap(NULL, MB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned long nodes[16];
    int policy;

    (void)state;
    topology_prefer_node(NULL, pages, MB, -1);
    if (syscall(SYS_get_mempolicy, &policy, nodes, 1024L, pages, (long)MPOL_F_ADDR))
        skip_because("this kernel or container has no NUMA policies");
    assert_int_equal(policy, MPOL_DEFAULT);

    syscall(SYS_get_mempolicy, NULL, nodes, 1024L, NULL, (long)MPOL_F_MEMS_ALLOWED);

    int node = __builtin_ctzl(nodes[0]);

    topology_prefer_node(NULL, pages, MB, node);
    syscall(SYS_get_mempolicy, &policy, nodes, 1024L, pages, (long)MPOL_F_ADDR);
    assert_int_equal(policy, MPOL_PREFERRED);
    assert_int_equal(nodes[0], 1UL << node);
    munmap(pages, MB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(hwloc_is_quiet_and_the_environment_is_kept),
        machine_test(distance_follows_the_tree),
        machine_test(rate_is_the_slowest_link_at_its_best),
        machine_test(node_is_the_kernels_where_cpus_do_not_tell),
        machine_test(unknown_devices_stay_unknown),
        machine_test(tree_has_what_moves_data),
        machine_test(slow_links_are_reported),
        machine_test(small_bar_is_reported_once),
        machine_test(iommu_mode_is_reported),
        machine_test(iommu_is_named),
        machine_test(acs_is_reported_only_between_devices),
        machine_test(acs_needs_root),
        machine_test(threads_share_one_scan),
        cmocka_unit_test(xml_file_describes_a_machine),
        machine_test(without_hwloc_the_topology_is_unknown),
        cmocka_unit_test(this_machine_has_its_own_devices),
        cmocka_unit_test(pages_prefer_the_node),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
