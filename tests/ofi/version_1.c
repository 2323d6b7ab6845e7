/* Version 1 of the RMA ticket, byte for byte. Released peers send this, so it never changes. */
#include "ofi/ticket.h"
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

#define SIZE (160 + 2 * 16)

static void a_ticket_is_as_it_was(void **state)
{
    /* Two parts of 256 bytes on EFA, and then a field that a later release has added. */
    static const unsigned char sample[SIZE + 8] = {
        1,          3,   [2] = 2,   [4] = FI_ADDR_EFA, [9] = 1,   [16] = 's', [31] = 't',
        [32] = 'a', 'b', [160] = 4, [168] = 5,         [176] = 6, [184] = 7,  [SIZE] = 8};
    static unsigned char bytes[OFI_MAX_TICKET];
    struct ticket ticket;
    struct fault fault;

    (void)state;
    assert_int_equal(ticket_read(&ticket, sample, SIZE - 1, 300, &fault), -EPROTO);
    for (size_t size = SIZE; size <= sizeof sample; size += 8) {
        assert_int_equal(ticket_read(&ticket, sample, size, 300, &fault), 0);
        assert_int_equal(ticket.provider, 3);
        assert_int_equal(ticket.door.address.format, FI_ADDR_EFA);
        assert_string_equal((const char *)ticket.door.address.bytes, "ab");
        assert_memory_equal(ticket.door.secret, sample + 16, 16);
        assert_int_equal(ticket.part_size, 256);
        assert_int_equal(ticket.parts[1].address, 6);
        assert_int_equal(ticket.parts[1].key, 7);
        assert_in_range(ticket_write(&ticket, bytes), SIZE, sizeof bytes);
        assert_memory_equal(bytes, sample, SIZE);
        free(ticket.parts);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_ticket_is_as_it_was)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
