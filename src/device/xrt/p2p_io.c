/*
 * Whether O_DIRECT into a P2P buffer is safe on this kernel. The driver marks the BAR's pages as
 * p2p memory, but does not register them with the kernel's p2p core. A kernel that has that core
 * looks for their provider where the driver keeps something else, and follows what it finds there.
 * No first-use check could survive that, so the route is for kernels that are seen to lack it.
 */
#include "base/finding.h"
#include "device/xrt/card.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SETTING "ANYDMA_XRT_P2P_IO"

bool xrt_symbols_lack_p2p_core(const char *path)
{
    FILE *symbols = fopen(path, "re");
    bool has_pci = false, has_core = false;
    char line[256];

    if (!symbols)
        return false;
    while (!has_core && fgets(line, sizeof line, symbols)) {
        has_pci |= strstr(line, " pci_enable_device\n") != NULL;
        has_core = strstr(line, " pci_p2pdma_add_resource\n");
    }

    bool lacks = has_pci && !has_core && !ferror(symbols);

    fclose(symbols);
    return lacks;
}

static bool kernel_is_safe;

/* The symbols' names are open to everyone, even in a container; the configuration often is not. */
static void kernel_inspect(void)
{
    kernel_is_safe = xrt_symbols_lack_p2p_core("/proc/kallsyms");
}

/* NULL unless it is "0" or "1". */
static const char *setting_read(void)
{
    const char *value = secure_getenv(SETTING);

    return value && (!strcmp(value, "0") || !strcmp(value, "1")) ? value : NULL;
}

bool xrt_p2p_io_allowed(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *setting = setting_read();

    if (setting)
        return *setting == '1';
    pthread_once(&once, kernel_inspect);
    return kernel_is_safe;
}

void xrt_survey(struct runtime *runtime, const struct finding_sink *sink)
{
    (void)runtime;
    if (xrt_p2p_io_allowed())
        finding_report(sink, "storage", "xrt", NULL,
                       "P2P buffers are offered to O_DIRECT and as dma-bufs");
    else if (setting_read())
        finding_report(sink, "storage", "xrt",
                       "for a disk or GPU to reach P2P buffers, unset " SETTING,
                       "P2P buffers are kept from disks and GPUs by " SETTING "=0");
    else
        finding_report(
            sink, "storage", "xrt",
            "for a disk or GPU to reach P2P buffers, boot a kernel without CONFIG_PCI_P2PDMA; "
            "or set " SETTING "=1 if XRT's own NVMe sample runs on this one",
            "P2P buffers are kept from disks and GPUs: with CONFIG_PCI_P2PDMA, which this "
            "kernel may have, that could crash it");
}
