/* Loading an xclbin: the card's program, which also defines its memory banks. */
#include "device/xrt/card.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const unsigned char no_uuid[XRT_UUID_SIZE];

/* XRT believes the header, and reads past the end of a file that was cut short. */
static int header_check(int fd, const char *path, struct xrt_xclbin_header *header,
                        struct fault *fault)
{
    struct stat file;
    ssize_t count = fstat(fd, &file) ? -1 : pread(fd, header, sizeof *header, 0);

    if (count < 0)
        return fault_errno(fault, errno, "cannot read the xclbin %s", path);
    if ((size_t)count < sizeof *header || memcmp(header->magic, "xclbin2", 8) != 0)
        return fault_set(fault, -EINVAL, 0, "%s is not an xclbin", path);
    if (header->length > (uint64_t)file.st_size)
        return fault_set(fault, -EINVAL, 0,
                         "the xclbin %s is cut short: it has %" PRIu64 " of its %" PRIu64 " bytes",
                         path, (uint64_t)file.st_size, header->length);
    return 0;
}

static int header_read(const char *path, struct xrt_xclbin_header *header, struct fault *fault)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

    if (fd < 0)
        return fault_errno(fault, errno, "cannot open the xclbin %s", path);

    int status = header_check(fd, path, header, fault);

    close(fd);
    return status;
}

static bool card_runs(struct xrt_card *card, const unsigned char *uuid)
{
    unsigned char running[XRT_UUID_SIZE];

    /* Some versions fail, rather than give zeros, when there is none. */
    if (xrt_api.xrtDeviceGetXclbinUUID(card->handle, running))
        memset(running, 0, sizeof running);
    return !memcmp(running, uuid, sizeof running);
}

bool xrt_xclbin_present(struct xrt_card *card)
{
    return !card_runs(card, no_uuid);
}

static int card_program(struct xrt_card *card, const char *path, struct fault *fault)
{
    errno = 0;
    if (!xrt_api.xrtDeviceLoadXclbinFile(card->handle, path))
        return 0;
    if (errno == EBUSY || errno == EPERM)
        return fault_set(fault, -EBUSY, errno,
                         "cannot load %s: another xclbin is in use on the card; release its "
                         "buffers and kernels first, in every process",
                         path);
    if (errno == EOPNOTSUPP)
        return fault_set(fault, -EINVAL, errno,
                         "cannot load %s: it was built for another platform than the card's", path);
    xrt_fault(fault, "xrtDeviceLoadXclbinFile");
    return fault_prefix(fault, "cannot load %s", path);
}

int xrt_xclbin_load(struct xrt_card *card, const char *path, struct fault *fault)
{
    struct xrt_xclbin_header header;
    int status = header_read(path, &header, fault);

    if (status)
        return status;
    pthread_mutex_lock(&card->xclbin_lock);
    /* Even if the card runs it already, the handle needs one load before it can open kernels. */
    if (!memcmp(header.uuid, no_uuid, XRT_UUID_SIZE) ||
        memcmp(header.uuid, card->xclbin, XRT_UUID_SIZE) != 0 || !card_runs(card, header.uuid)) {
        status = card_program(card, path, fault);
        memcpy(card->xclbin, status ? no_uuid : header.uuid, XRT_UUID_SIZE);
        for (int kind = 0; !status && kind < XRT_IMPORTED; kind++)
            atomic_store(&card->served[kind], 0);
        if (!status)
            atomic_store(&card->default_bank, 0);
    }
    pthread_mutex_unlock(&card->xclbin_lock);
    return status;
}
