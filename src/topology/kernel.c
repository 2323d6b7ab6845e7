#include "topology/kernel.h"

#include "base/arith.h"
#include "base/sysfs.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define AMD_ZEN_FAMILY 0x17

const char *kernel_root(void)
{
    const char *root = secure_getenv("HWLOC_FSROOT");

    return root ? root : "";
}

static enum p2pdma_option config_read(const char *path)
{
    FILE *config = fopen(path, "re");
    enum p2pdma_option option = P2PDMA_OFF;
    char line[256];

    if (!config)
        return P2PDMA_UNKNOWN;
    while (option == P2PDMA_OFF && fgets(line, sizeof line, config)) {
        if (!strcmp(line, "CONFIG_PCI_P2PDMA=y\n"))
            option = P2PDMA_ON;
    }
    fclose(config);
    return option;
}

static enum p2pdma_option option_find(const char *release)
{
    static const struct {
        const char *before, *after;
    } configs[] = {
        {"/boot/config-", ""},
        {"/lib/modules/", "/config"},
        {"/lib/modules/", "/build/.config"},
    };
    enum p2pdma_option option = P2PDMA_UNKNOWN;
    char path[PATH_MAX];
    glob_t found;

    snprintf(path, sizeof path, "%s/sys/bus/pci/devices/*/p2pmem", kernel_root());
    if (!glob(path, GLOB_NOSORT, NULL, &found))
        option = P2PDMA_ON;
    globfree(&found);
    for (size_t i = 0; option == P2PDMA_UNKNOWN && i < COUNT_OF(configs); i++) {
        snprintf(path, sizeof path, "%s%s%s%s", kernel_root(), configs[i].before, release,
                 configs[i].after);
        option = config_read(path);
    }
    return option;
}

struct kernel kernel_describe(void)
{
    struct kernel kernel = {0};
    char release[80] = "";

    if (!sysfs_read(release, sizeof release, "%s/proc/sys/kernel/osrelease", kernel_root()) ||
        sscanf(release, "%4u.%4u", &kernel.major, &kernel.minor) != 2)
        kernel.major = 0;
    kernel.maps_p2pmem =
        !kernel.major || kernel.major > 6 || (kernel.major == 6 && kernel.minor >= 2);
    kernel.p2pdma = option_find(release);
    return kernel;
}

/* The same test as cpu_supports_p2pdma() in the kernel's drivers/pci/p2pdma.c. */
bool kernel_trusts_cpu(void)
{
    char text[512];
    unsigned family;

    if (!sysfs_read(text, sizeof text, "%s/proc/cpuinfo", kernel_root()))
        return false;

    const char *line = strstr(text, "cpu family");

    return strstr(text, "AuthenticAMD") && line && sscanf(line, "cpu family : %9u", &family) == 1 &&
           family >= AMD_ZEN_FAMILY;
}
