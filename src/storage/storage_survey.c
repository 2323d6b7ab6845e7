/* What `anydma info` says about file I/O on this machine. */
#include "storage/ring.h"

#include "base/arith.h"
#include "base/pages.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    return !syscall(SYS_capget, &header, sets) && (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

static void survey_locked_memory(uint64_t staging_bytes, const struct finding_sink *sink)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur > staging_bytes ||
        may_lock_any_amount())
        finding_report(sink, "memory", "locked memory", NULL,
                       "the staging pool can stay registered with io_uring");
    else
        finding_report(sink, "memory", "locked memory",
                       "raise the memlock limit (ulimit -l) above the staging budget",
                       "RLIMIT_MEMLOCK is %" PRIu64 " KiB, too little to register the %" PRIu64
                       " KiB staging pool; it is pinned for each request, which is a little slower",
                       (uint64_t)limit.rlim_cur / KIB, staging_bytes / KIB);
}

void storage_survey(struct ring *ring, uint64_t staging_bytes, const struct finding_sink *sink)
{
    const char *refusal = ring_refusal(ring);
    uint64_t huge = pages_transparent_size();

    if (refusal)
        finding_report(sink, "storage", "io_uring",
                       "allow io_uring_setup, io_uring_enter and io_uring_register",
                       "%s; direct I/O runs on a pool of threads, which is slower for small reads",
                       refusal);
    else
        finding_report(sink, "storage", "io_uring", NULL, "available");
    if (ring_file_flags(ring) & TRAIT_RING_DMABUF)
        finding_report(
            sink, "storage", "dma-buf I/O", NULL,
            "available; each file is asked if it takes it, and a raw PCIe NVMe device does");
    else if (!refusal)
        finding_report(sink, "storage", "dma-buf I/O",
                       "for a disk to reach a discrete GPU's memory, run Linux 7.4 or later",
                       "this kernel has no io_uring dma-buf I/O, so such copies are staged");
    if (huge)
        finding_report(sink, "memory", "huge pages", NULL, "transparent, of %" PRIu64 " KiB",
                       huge / KIB);
    else
        finding_report(sink, "memory", "huge pages",
                       "write madvise to /sys/kernel/mm/transparent_hugepage/enabled",
                       "off; direct I/O into small pages is slower and takes more CPU");
    survey_locked_memory(staging_bytes, sink);
}
