/*
 * Version 1 of the protocol, byte for byte. Released peers speak this, so the bytes here never
 * change: a later field goes after them, and anything else takes a new version.
 */
#include "peer/key.h"
#include "peer/wire.h"
#include "stream/letter.h"
#include "support/support.h"

#include <anydma/stream.h>
#include <string.h>

#define Z2 "\0\0"
#define Z4 Z2 Z2
#define Z8 Z4 Z4
#define Z16 Z8 Z8
#define Z32 Z16 Z16
/* A small number, in a field of 16, 32 or 64 bits. */
#define U16(byte) byte "\0"
#define U32(byte) U16(byte) Z2
#define U64(byte) U32(byte) Z4
/* An array of 16 or 32 bytes that starts with this one. */
#define A16(byte) U64(byte) Z8
#define A32(byte) A16(byte) Z16

#define BODY(bytes) bytes, sizeof(bytes) - 1
#define EXTENT U64("\x05") U32("\x06")

#define TRANSFER                                                                                   \
    .transfer = {.lease = 1,                                                                       \
                 .window = 2,                                                                      \
                 .window_offset = 3,                                                               \
                 .claim = 4,                                                                       \
                 .writing = true,                                                                  \
                 .priority = ANYDMA_PRIORITY_LOW,                                                  \
                 .extents = {(const unsigned char *)EXTENT, 12}}
#define TRANSFER_BODY                                                                              \
    BODY(U64("\x01") U64("\x02") U64("\x03") U64("\x04") "\x01\xff" U32("\x0c") EXTENT)

#define ASK                                                                                        \
    .ask = {.name = "kv", .way = WAY_OFI_TCP, .on_fabric = true, .fabric = {"hip", {7}}, .lease = 8}
#define ASK_BODY BODY(U16("\x02") "kv\x05\0\x01" U16("\x03") "hip" A32("\x07") U64("\x08"))

#define OFFER                                                                                      \
    .offer = {.lease = 1,                                                                          \
              .replaces = 2,                                                                       \
              .size = 3,                                                                           \
              .flags = ANYDMA_TRAIT_HOST_MEMORY,                                                   \
              .page_size = 5,                                                                      \
              .space = 6,                                                                          \
              .space_offset = 7,                                                                   \
              .by_grant = true,                                                                    \
              .ways = 1 << WAY_DEVICE_IPC | 1 << WAY_TLS,                                          \
              .reasons = {[WAY_SHM] = "s", [WAY_CMA] = "c", [WAY_FABRIC] = "f", [WAY_RDMA] = "r"}, \
              .address = 8,                                                                        \
              .share = {ANYDMA_TRAIT_IPC_LEGACY, "ze", {9}, .handle = {10}, 11, 12},               \
              .ticket = {(const unsigned char *)"t", 1}}
#define NUMBERS U64("\x01") U64("\x02") U64("\x03") U64("\x04") U64("\x05") U64("\x06") U64("\x07")
#define REASONS U16("\x01") "s" U16("\x01") "c" Z2 U16("\x01") "f" U16("\x01") "r" Z2 Z2
#define SHARE                                                                                      \
    U64("\x80") U16("\x02") "ze" A16("\x09") A32("\x0a") Z32 Z32 Z32 Z32 U64("\x0b") U64("\x0c")
#define OFFER_BODY BODY(NUMBERS "\x01\x44" REASONS U64("\x08") SHARE U32("\x01") "t\0")

static const struct sample {
    unsigned type;
    struct message message;
    const char *body;
    size_t size;
} samples[] = {
    {1,
     {MESSAGE_HELLO, .hello = {1, 2, TRANSPORT_TLS, true, {9}}},
     BODY("anydma\r\n" U16("\x01") U16("\x02") "\x04\x01" A32("\x09"))},
    {2, {MESSAGE_WINDOW, ASK}, ASK_BODY},
    {3, {MESSAGE_OPEN, ASK}, ASK_BODY},
    {4, {MESSAGE_GET, TRANSFER}, TRANSFER_BODY},
    {5, {MESSAGE_PUT, .payload_size = 6, TRANSFER}, TRANSFER_BODY},
    {6, {MESSAGE_FILL, TRANSFER}, TRANSFER_BODY},
    {7, {MESSAGE_DRAIN, TRANSFER}, TRANSFER_BODY},
    {8, {MESSAGE_CLAIM, TRANSFER}, TRANSFER_BODY},
    {9, {MESSAGE_FLUSH, TRANSFER}, BODY(U64("\x01"))},
    {10, {MESSAGE_NOTIFY, .notice = {(const unsigned char *)"hi", 2}}, BODY(U32("\x02") "hi")},
    {11, {MESSAGE_CALL, .service = {"s", 1, "?"}}, BODY(U16("\x01") "s" U16("\x01") "?")},
    {12, {MESSAGE_RELEASE, TRANSFER}, BODY(U64("\x01"))},
    {13, {MESSAGE_UNCLAIM, TRANSFER}, BODY(U64("\x01") U64("\x04"))},
    {14, {.type = MESSAGE_PING}, BODY("")},
    {15,
     {MESSAGE_WELCOME, .welcome = {1, TRANSPORT_RDMA, true, {"i", "p", 3, 4}, {5}, {6}, 7, 8, "n"}},
     BODY(U16("\x01") "\x02\x01" U16("\x01") "i" U16("\x01") "p" U64("\x03") U64("\x04") A32("\x05")
              A32("\x06") U64("\x07") U64("\x08") U16("\x01") "n")},
    {16, {MESSAGE_OFFER, .has_fd = true, OFFER}, OFFER_BODY},
    {17, {MESSAGE_DATA, .payload_size = 6}, BODY("")},
    {18, {.type = MESSAGE_DONE}, BODY("")},
    {19, {MESSAGE_REPLY, .service = {"", 1, "!"}}, BODY(Z2 U16("\x01") "!")},
    {20,
     {MESSAGE_FAILED, .failure = {-EIO, 7, "no"}},
     BODY("\xfb\xff\xff\xff" U32("\x07") U16("\x02") "no")},
    {21, {.type = MESSAGE_PONG}, BODY("")},
    {22, {MESSAGE_RECALL, TRANSFER}, BODY(U64("\x01"))},
    {23, {MESSAGE_RENEW, OFFER}, OFFER_BODY},
};

static void header_make(const struct sample *sample, size_t size, unsigned char *header)
{
    memset(header, 0, 16);
    header[0] = (unsigned char)sample->type;
    header[2] = sample->message.has_fd;
    header[4] = 0x2a;
    header[8] = (unsigned char)size;
    header[9] = (unsigned char)(size >> 8);
    header[12] = (unsigned char)sample->message.payload_size;
}

static void assert_written_as(struct message *message, const struct sample *sample)
{
    static unsigned char bytes[WIRE_HEADER_SIZE + WIRE_MAX_BODY];
    size_t size = wire_write(message, bytes) - 16;
    unsigned char header[16];

    header_make(sample, size, header);
    assert_memory_equal(bytes, header, sizeof header);
    assert_in_range(size, sample->size, WIRE_MAX_BODY);
    assert_memory_equal(bytes + 16, sample->body, sample->size);
}

static void every_message_is_written_as_it_was(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(samples); i++) {
        struct message message = samples[i].message;

        message.id = 0x2a;
        assert_written_as(&message, &samples[i]);
    }
}

/* Also with a field at the end that a later release has added. */
static void every_message_is_read_as_it_was(void **state)
{
    (void)state;
    for (size_t i = 0; i < 2 * LENGTH_OF(samples); i++) {
        const struct sample *sample = &samples[i / 2];
        unsigned char header[16], body[512] = {0};
        struct message message;
        struct fault fault;

        memcpy(body, sample->body, sample->size);
        header_make(sample, sample->size + i % 2 * 8, header);
        assert_int_equal(wire_read_header(header, &message, &fault), 0);
        assert_int_equal(wire_read_body(body, &message, &fault), 0);
        assert_written_as(&message, sample);
    }
}

static void a_later_release_may_explain_itself_at_length(void **state)
{
    unsigned char header[16], body[10 + 1000] = "\xfb\xff\xff\xff" Z4 "\xe8\x03";
    struct message message;
    struct fault fault;

    (void)state;
    memset(body + 10, 'x', 1000);
    header_make(&(struct sample){.type = MESSAGE_FAILED}, sizeof body, header);
    assert_int_equal(wire_read_header(header, &message, &fault), 0);
    assert_int_equal(wire_read_body(body, &message, &fault), 0);
    assert_int_equal(strlen(message.failure.text), sizeof message.failure.text - 1);
}

#define LATER_FIELD "later"

static void a_streams_greeting_is_as_it_was(void **state)
{
    static const unsigned char sample[] =
        "\x01\x01\0" U32("\x01") U32("\x02") U32("\x03") U64("\x04") U64("\x05") LATER_FIELD;
    struct greeting greeting = {.joins = true,
                                .flags = ANYDMA_STREAM_DROP_OLDEST,
                                .frame_count = 2,
                                .region_count = 3,
                                .frame_size = 4,
                                .stride = 5};
    unsigned char bytes[WIRE_MAX_CALL];

    (void)state;
    for (int pass = 0; pass < 2; pass++) {
        assert_in_range(greeting_write(&greeting, bytes), 31, sizeof bytes);
        assert_memory_equal(bytes, sample, 31);
        greeting = (struct greeting){0};
        assert_true(greeting_read(sample, sizeof sample, &greeting));
    }
}

static void a_streams_letter_is_as_it_was(void **state)
{
    static const unsigned char sample[] = "\x02\x05\x03" U64("\x06")
        U64("\x07") "\x01\0" U16("\x08") "\xfb\xff\xff\xff" U64("\x09") U64("\x0a") U64("\x0b")
            U64("\x0c") "\x02\x01" Z2 Z4 Z32 "\x03\x02" Z2 Z4 Z32 U16("\x02") "no" LATER_FIELD;
    const size_t size = sizeof sample - sizeof LATER_FIELD;
    struct letter letter = {.flags = LETTER_FINISHED | LETTER_CLOSED,
                            .count = 3,
                            .heard = 6,
                            .wants = 7,
                            .records = {{RECORD_FRAME, FATE_SKIPPED, .index = 8, .status = -EIO,
                                         .ns = 9, .sequence = 10, .length = 11, .tag = 12},
                                        {RECORD_LANDED, .fate = FATE_CONSUMED},
                                        {RECORD_FREE, .fate = FATE_DROPPED}},
                            .text = "no"};
    unsigned char bytes[WIRE_MAX_CALL];

    (void)state;
    assert_int_equal(LETTER_HEARD_FINISH, 2);
    for (int pass = 0; pass < 2; pass++) {
        assert_in_range(letter_write(&letter, bytes), size, sizeof bytes);
        assert_memory_equal(bytes, sample, size);
        letter = (struct letter){0};
        assert_true(letter_read(sample, sizeof sample, &letter));
        assert_string_equal(letter.text, "no");
    }
}

static void the_transports_keep_their_numbers(void **state)
{
    static const char *const names[] = {"auto", "local", "rdma", "ofi-tcp", "tls"};

    (void)state;
    for (unsigned i = 0; i < LENGTH_OF(names); i++)
        assert_string_equal(transport_name(i), names[i]);
}

/* The SHA-256 of the text in lower case, as sha256sum gives it. */
static void a_key_file_gives_the_same_secret(void **state)
{
    struct fault fault;
    struct key key;

    (void)state;
    assert_int_equal(key_read_text("000102030405060708090A0B0C0D0E0F\n", &key, &fault), 0);
    assert_memory_equal(key.bytes,
                        "\xd6\x5d\xf8\x9f\x70\x2e\xec\x58\xca\x3c\x7b\xf2\x00\x1c\x9f\xfc", 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_message_is_written_as_it_was),
        cmocka_unit_test(every_message_is_read_as_it_was),
        cmocka_unit_test(a_later_release_may_explain_itself_at_length),
        cmocka_unit_test(a_streams_greeting_is_as_it_was),
        cmocka_unit_test(a_streams_letter_is_as_it_was),
        cmocka_unit_test(the_transports_keep_their_numbers),
        cmocka_unit_test(a_key_file_gives_the_same_secret),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
