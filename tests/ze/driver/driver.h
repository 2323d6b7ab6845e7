/*
 * A Level Zero driver for tests, which the real loader loads. Built with STANDIN_NPU it has an NPU,
 * and otherwise two discrete GPUs and an integrated one. It moves real bytes, late and on threads,
 * has the habits of Intel's driver for that kind of device, and aborts when a rule is broken.
 */
#ifndef ZE_DRIVER_DRIVER_H
#define ZE_DRIVER_DRIVER_H

#include "control.h"

#include <level_zero/ze_ddi.h>
#include <pthread.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))
#define PAGE ((uint64_t)4096)
#define DEVICE_PAGE ((uint64_t)64 << 10)
#define ROUND_UP(value, unit) (((value) + (unit)-1) / (unit) * (unit))

extern struct standin_control standin_control;
#define SETTINGS (standin_control.settings)

/* One lock guards every object, and one condition says that something has changed. */
extern pthread_mutex_t driver_lock;
extern pthread_cond_t driver_changed;

_Noreturn void rule_broken(const char *rule);
#define REQUIRE(condition, rule) ((condition) ? (void)0 : rule_broken(rule))

/* The first line of each entry point: it holds the lock until the function returns. */
int driver_enter(void);
void driver_leave(const int *entered);
ze_result_t failure_due(const char *call);

#define ENTER_INFALLIBLE() __attribute__((cleanup(driver_leave))) const int entered = driver_enter()
#define ENTER(call)                                                                                \
    ENTER_INFALLIBLE();                                                                            \
    ze_result_t injected = failure_due(call);                                                      \
    if (injected)                                                                                  \
    return injected

struct _ze_device_handle_t {
    unsigned index;
    const char *name;
    bool integrated;
    uint8_t bus;
    struct _ze_device_handle_t *parent; /* of a sub-device */
};

struct _ze_context_handle_t {
    const void *driver;
    int children;
};

void driver_check(const void *handle);
void context_check(ze_context_handle_t context);
/* Checks the handle, and gives the root device. */
ze_device_handle_t device_root(ze_device_handle_t device);
bool device_lost(ze_device_handle_t device);
bool device_reaches(ze_device_handle_t device, ze_device_handle_t peer);
uint32_t device_queue_count(ze_device_handle_t device, uint32_t ordinal);

/* A zeroed object that is counted, and that its context must outlive. */
void *object_create(ze_context_handle_t context, size_t size);
void object_destroy(ze_context_handle_t context, void *object);

#define POOL_PIECES 16
#define POOL_PIECE ((uint64_t)256 << 10)

enum block_kind {
    BLOCK_ALLOCATION,
    BLOCK_POOL,
    BLOCK_MEMMAP,
    BLOCK_POINTER_IMPORT,
    BLOCK_MAPPING,
    BLOCK_RESERVATION,
};

#define KIND(name) (1U << BLOCK_##name)

/* A range of addresses that the driver knows. */
struct block {
    struct block *next;
    enum block_kind kind;
    ze_memory_type_t type;
    ze_context_handle_t context; /* NULL for a pointer import */
    ze_device_handle_t device;
    unsigned char *address;
    unsigned char *bytes; /* where the engine reaches them */
    uint64_t size, mapped_size, id;
    int fd; /* the memfd that is its dma-buf, or -1 */
    bool exportable;
    unsigned resident;            /* bit N: on device N */
    int users;                    /* engines that are copying now */
    uint64_t pieces[POOL_PIECES]; /* of a pool: the sizes in use */
};

/* A block with its fields for the caller to fill in. */
struct block *block_add(enum block_kind kind, ze_context_handle_t context, void *address,
                        uint64_t size);
void block_remove(struct block *block);
/* The block of one of `kinds`, a set of KIND(), that overlaps the range. NULL context: any. */
struct block *block_find(ze_context_handle_t context, unsigned kinds, const void *address,
                         uint64_t size);
/* The block that has the byte, as zeMemGetAllocProperties sees it. */
struct block *block_at(ze_context_handle_t context, const void *address);
/* Whether the range is within what was handed out of the block. */
bool block_covers(const struct block *block, const unsigned char *address, uint64_t size);
void pools_release(ze_context_handle_t context);
int memfd_of_size(uint64_t size);
void *addresses_reserve(void *where, uint64_t size);

ze_result_t memmap_create(ze_context_handle_t context, void *pages, uint64_t size, void **pointer);
void import_remove(struct block *block);
void *pointer_import_call(const char *name);
ze_result_t memory_make_resident(ze_context_handle_t context, ze_device_handle_t device,
                                 void *pointer, size_t size);

struct _ze_event_handle_t {
    struct _ze_event_pool_handle_t *pool;
    bool signalled;
};

struct copy {
    unsigned char *dst;
    const unsigned char *src;
    uint64_t size;
    bool dst_is_host, src_is_host; /* plain host memory, imported or not */
};

/* Checks a copy as it is appended, and says how many bare pointers it pins. */
ze_result_t copy_prepare(struct copy *copy, ze_context_handle_t context, int *pins);
/* Called with the lock held, which it drops while bytes move. */
void copy_run(const struct copy *copy, ze_context_handle_t context, ze_device_handle_t device);

#define TABLE(name, type)                                                                          \
    EXPORTED ze_result_t name(ze_api_version_t version __attribute__((unused)),                    \
                              __typeof__(type) *table)

#endif
