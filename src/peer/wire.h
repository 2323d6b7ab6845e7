/*
 * The protocol's messages, and their bytes. Pure. docs/protocol.md tells how they are used.
 *
 * A message is a header, a body of fields, and for PUT and DATA a payload. Numbers are little
 * endian. Bytes after the fields that we know are ignored, so that a later version can add some.
 */
#ifndef PEER_WIRE_H
#define PEER_WIRE_H

#include "base/arith.h"
#include "device/share.h"
#include "peer/settings.h"

#define WIRE_VERSION 1
#define WIRE_HEADER_SIZE 16
#define WIRE_MAX_BODY (48 * KIB)
#define WIRE_MAX_PAYLOAD (4 * MIB)
#define WIRE_MAX_EXTENTS 1024
#define WIRE_MAX_REQUESTS 64 /* unanswered, on one connection */
#define WIRE_MIN_WINDOW (2 * MIB)
#define WIRE_MAX_WINDOW (256 * MIB)
#define WIRE_MAX_CALL 1024
#define WIRE_TICKET_SIZE 32
#define WIRE_REASON_SIZE 256
#define BOOT_ID_SIZE 40

enum message_type {
    /* From the client. Each is answered under its id, by FAILED or as shown. */
    MESSAGE_HELLO = 1, /* WELCOME */
    MESSAGE_WINDOW,    /* OFFER */
    MESSAGE_OPEN,      /* OFFER */
    MESSAGE_GET,       /* DATA */
    MESSAGE_PUT,       /* DONE, as are the next five */
    MESSAGE_FILL,
    MESSAGE_DRAIN,
    MESSAGE_CLAIM,
    MESSAGE_FLUSH,
    MESSAGE_NOTIFY,
    MESSAGE_CALL, /* REPLY */
    /* From the client, with no id. */
    MESSAGE_RELEASE,
    MESSAGE_UNCLAIM,
    MESSAGE_PING,
    /* From the server: answers, ... */
    MESSAGE_WELCOME,
    MESSAGE_OFFER,
    MESSAGE_DATA,
    MESSAGE_DONE,
    MESSAGE_REPLY,
    MESSAGE_FAILED,
    /* ... and with no id. */
    MESSAGE_PONG,
    MESSAGE_RECALL,
    MESSAGE_RENEW,
    MESSAGE_TYPE_END,
};

/* Bytes that stay in the body that was decoded. */
struct blob {
    const unsigned char *bytes;
    uint32_t size;
};

struct hello {
    uint16_t oldest, newest; /* the versions that it speaks */
    uint8_t transport;
    bool encrypted;
    unsigned char ticket[WIRE_TICKET_SIZE]; /* when it moves to the local socket; else zeros */
};

/* Tells a socket on this host from one of the same name elsewhere. */
struct locality {
    char boot_id[BOOT_ID_SIZE];
    char path[HOST_SIZE];   /* empty if there is none; abstract if it starts with '@' */
    uint64_t device, inode; /* of the socket, or of an abstract one's network namespace */
};

struct welcome {
    uint16_t version;
    uint8_t transport; /* what either side forces */
    bool same_user;
    struct locality local;
    /* Over TLS: what to show on the local socket, and what the server will show there in turn. */
    unsigned char ticket[WIRE_TICKET_SIZE], proof[WIRE_TICKET_SIZE];
    uint64_t cookie_address, cookie; /* to try cross-memory attach on, for the same user */
    char no_rdma[WIRE_REASON_SIZE];
};

/* OPEN and WINDOW. */
struct ask {
    char name[ANYDMA_MAX_EXPORT_NAME + 1];
    uint8_t way;    /* WINDOW: how it is to be reached, which settles the connection's transport */
    bool attaches;  /* WINDOW: cross-memory attach works */
    bool on_fabric; /* the client is on `fabric` */
    struct fabric_id fabric;
    uint64_t lease; /* a WINDOW for WAY_FABRIC: the export that it is for */
};

/* A lease: the right to use one export or window, until it is released. */
struct offer {
    uint64_t lease, replaces; /* RENEW: the lease that it takes over from */
    uint64_t size, flags, page_size;
    uint64_t space, space_offset;
    bool by_grant;
    uint8_t ways; /* bit N: way N is open; for the others, `reasons` may say why not */
    char reasons[WAY_COUNT][WIRE_REASON_SIZE];
    uint64_t address;   /* WAY_CMA: of byte 0. WAY_SHM: its offset in the memfd */
    struct share share; /* WAY_DEVICE_IPC, WAY_FABRIC */
    struct blob ticket; /* WAY_RDMA, WAY_OFI_TCP */
    bool on_fabric;     /* the exporter could bring it to `fabric` */
    struct fabric_id fabric;
};

/* GET to CLAIM. FLUSH, RELEASE and RECALL have only the lease, and UNCLAIM also the claim. */
struct transfer_request {
    uint64_t lease;
    uint64_t window, window_offset; /* FILL and DRAIN: where the extents lie end to end */
    uint64_t claim;                 /* CLAIM: the client's name for it, not 0, ... */
    bool writing;                   /* ... and what it is for */
    int8_t priority;
    struct blob extents; /* 1 to STEP_MAX_SPANS, none empty */
};

/* CALL and REPLY: between an export's service and its user. */
struct service_message {
    char name[ANYDMA_MAX_EXPORT_NAME + 1];
    uint16_t size;
    unsigned char data[WIRE_MAX_CALL];
};

struct extent_on_wire {
    uint64_t offset;
    uint32_t length;
};

#define WIRE_EXTENT_SIZE 12

struct message {
    uint16_t type;
    bool has_fd;
    uint32_t id, body_size, payload_size;
    union {
        struct hello hello;
        struct welcome welcome;
        struct ask ask;
        struct offer offer;
        struct transfer_request transfer;
        struct blob notice;
        struct service_message service;
        struct fault failure;
    };
};

/* Both give -EPROTO. All text comes out terminated, and with no control characters. */
int wire_read_header(const unsigned char header[WIRE_HEADER_SIZE], struct message *message,
                     struct fault *fault);
int wire_read_body(const unsigned char *body, struct message *message, struct fault *fault);

/* Writes header and body, and returns their size; with NULL for `bytes`, only the size. */
size_t wire_write(struct message *message, unsigned char *bytes);

/* What a request is answered with, unless it fails. */
enum message_type wire_answer_type(enum message_type request);

bool fabric_equal(const struct fabric_id *a, const struct fabric_id *b);

struct extent_on_wire wire_extent(const struct blob *extents, size_t index);
void wire_put_extent(unsigned char *extents, size_t index, struct extent_on_wire extent);

static inline size_t wire_extent_count(const struct blob *extents)
{
    return extents->size / WIRE_EXTENT_SIZE;
}

#endif
