/* The hipfile hop: AMD's hipFile, where its settings rule out a silent fallback. */
#include "device/hip/hipfile.h"

#include "base/arith.h"

#include <stdlib.h>
#include <strings.h>

#define SYMBOL_ROW(member, call) {"hipFile" #call, offsetof(struct disk_calls, member), false},

static const char *const files[] = {"libhipfile.so.0", "/opt/rocm/lib/libhipfile.so.0", NULL};
static const struct symbol symbols[] = {DISK_SYMBOLS(SYMBOL_ROW)};
static struct disk_calls calls;

/* As hipFile reads them: "0" and "no" mean the default. */
static bool variable_is(const char *name, const char *word)
{
    const char *value = getenv(name);

    return value && !strcasecmp(value, word);
}

/* hipFile has no call that tells its mode. */
static const char *hipfile_screen(void)
{
    if (variable_is("HIPFILE_FORCE_COMPAT_MODE", "true"))
        return "hipFile is forced into compatibility mode, in which it bounces through host "
               "memory; unset HIPFILE_FORCE_COMPAT_MODE";
    if (!variable_is("HIPFILE_ALLOW_COMPAT_MODE", "false"))
        return "hipFile's compatibility mode is allowed, in which it bounces through host memory "
               "without telling; with hipFile installed, set HIPFILE_ALLOW_COMPAT_MODE=false";
    return NULL;
}

static bool hipfile_quote(const struct traits *dst, const struct traits *src, struct quote *quote)
{
    return disk_hop_quote(&hipfile_hop, dst, src, quote);
}

const struct hop hipfile_hop = {.name = "hipfile", .quote = hipfile_quote, DISK_HOP_MEMBERS};

struct disk_library hipfile_library = {
    .name = "hipFile",
    .hop = &hipfile_hop,
    .files = files,
    .symbols = symbols,
    .symbol_count = COUNT_OF(symbols),
    .calls = &calls,
    .install_remedy = "for a disk to reach AMD GPUs, install hipFile",
    .driver_remedy = "see what `ais-check` reports, and the PCIe tree in `anydma info`",
    .file_remedy = "use XFS or ext4 (data=ordered) on NVMe, and see what `ais-check` reports",
    /* Its kernel driver pins the memory for each request, and registering only notes a range. */
    .needs_pins = false,
    .screen = hipfile_screen,
    DISK_LIBRARY_STATE(hipfile_library),
};
