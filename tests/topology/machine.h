/*
 * A described machine, as a sysfs tree for HWLOC_FSROOT. It has two sockets with a NUMA node each.
 *
 *   node 0   00:01.0 -- switch 01:00.0 (Gen4 x16) -+- 02:00.0 -- 03:00.0 GPU, Gen5 x16, idle
 *                                                  +- 02:01.0 -- 04:00.0 FPGA, Gen3 x16
 *                                                  +- 02:02.0 -- 05:00.0 NVMe, Gen4 x4
 *            00:02.0 (Gen3 x4) ---------------------------------- 06:00.0 GPU, Gen4 x16
 *            00:03.0 -------------------------------------------- 07:00.0 USB
 *   node 1   80:01.0 -- switch on the GPU's chip 81:00.0 (Gen4 x16) -- 82:00.0 -- 83:00.0 GPU
 *            80:02.0 -------------------------------------------- 84:00.0 NIC, Gen4 x16 at x8
 *            80:03.0 -------------------------------------------- 85:00.0 GPU, Gen4 x16
 */
#ifndef TOPOLOGY_MACHINE_H
#define TOPOLOGY_MACHINE_H

#include "support/support.h"

#define GPU_ON_SWITCH "0000:03:00.0"
#define FPGA_ON_SWITCH "0000:04:00.0"
#define NVME_ON_SWITCH "0000:05:00.0"
#define GPU_IN_SLOW_SLOT "0000:06:00.0"
#define GPU_WITH_OWN_SWITCH "0000:83:00.0"
#define NARROWED_NIC "0000:84:00.0"
#define GPU_ON_NODE_1 "0000:85:00.0"

/* cmocka fixtures: the machine is there, and HWLOC_FSROOT names it, in between. */
int machine_setup(void **state);
int machine_teardown(void **state);
#define machine_test(test) cmocka_unit_test_setup_teardown(test, machine_setup, machine_teardown)

/* Writes a file below the machine's root, and a file of a PCI function. */
void machine_write(const char *path, const char *text);
void machine_set(const char *pci_address, const char *attribute, const char *text);

/* Rewrites a function's configuration space: `size` bytes of it, with this ACS control word. */
void machine_set_acs(const char *pci_address, uint16_t control, size_t size);

#endif
