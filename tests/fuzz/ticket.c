/* The input is a range's length and then a peer's RMA ticket, which has to cover just that. */
#include "ofi/ticket.h"
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static unsigned char written[OFI_MAX_TICKET];
    struct ticket ticket;
    struct fault fault;
    uint64_t length;

    if (size < sizeof length)
        return 0;
    memcpy(&length, data, sizeof length);
    size -= sizeof length;

    int code = ticket_read(&ticket, data + sizeof length, size, length, &fault);

    fuzz_require(!code || code == -EPROTO || code == -ENOTSUP);
    if (code)
        return 0;
    fuzz_require(length && (length - 1) / ticket.part_size == ticket.part_count - 1);
    fuzz_require(ticket_write(&ticket, written) <= size);
    free(ticket.parts);
    return 0;
}
