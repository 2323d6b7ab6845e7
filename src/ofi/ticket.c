#include "ofi/ticket.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#define TICKET_VERSION 1

/* Little-endian. An address and a key follow for each part, and what comes after is ignored. */
struct head {
    uint8_t version, provider;
    uint16_t address_size;
    uint32_t address_format;
    uint64_t part_size;
    unsigned char secret[SECRET_SIZE];
    unsigned char address[MAX_ADDRESS];
};

_Static_assert(sizeof(struct head) + TICKET_MAX_PARTS * sizeof(struct ticket_part) <=
                   OFI_MAX_TICKET,
               "the parts must fit in a ticket");

size_t ticket_write(const struct ticket *ticket, unsigned char bytes[OFI_MAX_TICKET])
{
    const struct address *address = &ticket->door.address;
    struct head head = {.version = TICKET_VERSION,
                        .provider = ticket->provider,
                        .address_size = htole16((uint16_t)address->size),
                        .address_format = htole32(address->format),
                        .part_size = htole64(ticket->part_size)};
    size_t size = sizeof head;

    memcpy(head.secret, ticket->door.secret, SECRET_SIZE);
    memcpy(head.address, address->bytes, address->size);
    memcpy(bytes, &head, sizeof head);
    for (uint32_t i = 0; i < ticket->part_count; i++, size += sizeof(struct ticket_part)) {
        struct ticket_part part = {htole64(ticket->parts[i].address),
                                   htole64(ticket->parts[i].key)};

        memcpy(bytes + size, &part, sizeof part);
    }
    return size;
}

/* libfabric takes the size of a socket address from its family. */
static bool address_is_sound(const struct address *address)
{
    if (address->format == FI_SOCKADDR_IN)
        return address->size == sizeof address->v4 && address->any.sa_family == AF_INET;
    if (address->format == FI_SOCKADDR_IN6)
        return address->size == sizeof address->v6 && address->any.sa_family == AF_INET6;
    return address->size && address->size <= MAX_ADDRESS;
}

static int ticket_refuse(struct fault *fault, const char *why)
{
    return fault_set(fault, -EPROTO, 0, "the peer's RMA ticket %s", why);
}

int ticket_read(struct ticket *ticket, const unsigned char *bytes, size_t size, uint64_t length,
                struct fault *fault)
{
    struct address *address = &ticket->door.address;
    struct head head;

    if (size < sizeof head)
        return ticket_refuse(fault, "is cut short");
    memcpy(&head, bytes, sizeof head);
    if (head.version != TICKET_VERSION)
        return fault_set(fault, -ENOTSUP, 0, "the peer's RMA ticket is of an unknown version, %u",
                         head.version);
    *ticket = (struct ticket){.provider = head.provider, .part_size = le64toh(head.part_size)};
    address->format = le32toh(head.address_format);
    address->size = le16toh(head.address_size);
    memcpy(address->bytes, head.address, MAX_ADDRESS);
    memcpy(ticket->door.secret, head.secret, SECRET_SIZE);
    if (!address_is_sound(address))
        return ticket_refuse(fault, "has a bad address");

    uint64_t count = length && ticket->part_size ? ticket_parts_for(length, ticket->part_size) : 0;

    if (!count || count > TICKET_MAX_PARTS || size < sizeof head + count * sizeof *ticket->parts)
        return ticket_refuse(fault, "does not match the length of its range");
    ticket->part_count = (uint32_t)count;
    ticket->parts = malloc(count * sizeof *ticket->parts);
    if (!ticket->parts)
        return fault_no_memory(fault);
    memcpy(ticket->parts, bytes + sizeof head, count * sizeof *ticket->parts);
    for (uint32_t i = 0; i < count; i++) {
        ticket->parts[i].address = le64toh(ticket->parts[i].address);
        ticket->parts[i].key = le64toh(ticket->parts[i].key);
    }
    return 0;
}
