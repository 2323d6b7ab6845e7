/* The versions and the devices, with which `info` and `selftest` begin. */
#ifndef CLI_MACHINE_H
#define CLI_MACHINE_H

#include <anydma.h>
#include <jansson.h>

/* Sets `version`, `kernel` and `architecture`, and starts an empty list of `devices`. */
void machine_report(json_t *report);
void machine_add_device(json_t *report, const anydma_device_info_t *device);
void machine_print(const json_t *report);

/* Adds the survey's `findings`. Loads every runtime. */
int findings_report(anydma_t *dma, json_t *report);
void findings_print(const json_t *report, const char *topic);

/* Sets `pci_address` and `numa_node`, to null where they are unknown. */
void put_position(json_t *object, const char *pci_address, int numa_node);

#endif
