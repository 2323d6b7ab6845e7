/* What the files of the stand-in share. */
#ifndef XRT_STANDIN_STATE_H
#define XRT_STANDIN_STATE_H

#include "xrt/standin/control.h"

#include <pthread.h>
#include <sys/types.h>
#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>

#define BANKS 32

/* One open file of the driver. It serves as the xclDeviceHandle too. */
struct file {
    struct file *next;
    unsigned card;
};

/* What a buffer and its sub-buffers share. */
struct memory {
    unsigned references;
    const struct file *file;
    unsigned card, bank;
    uint32_t flags;
    bool imported;
    uint64_t size, address;
    unsigned char *bytes; /* as the card sees them */
    unsigned char *host;  /* the shadow, or `bytes` again, or NULL */
    int fd;               /* its dma-buf, or -1 */
    ino_t inode;
};

struct buffer {
    struct buffer *next;
    struct memory *memory;
    uint64_t offset, size;
};

/* Guards the lists, the counts and the banks, but not the bytes. */
extern pthread_mutex_t standin_xrt_lock;
extern struct file *standin_xrt_files;
extern struct buffer *standin_xrt_buffers;
extern bool standin_xrt_shim_loaded;

_Noreturn void standin_xrt_broken(const char *rule);

/* Counts the call. True, with errno set, if it is to fail. */
bool standin_xrt_fails(const char *name);

/* NULL, with errno set, for a handle that is not open. */
struct file *standin_xrt_file(void *handle);

/* A DMA. Two may bring the same bytes to one shadow at once, so sanitizers do not see it. */
void standin_xrt_dma(void *to, const void *from, uint64_t length);

#endif
