#include "peers/raw.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

static int raw_wait(struct raw *raw, int code)
{
    if (code == -EAGAIN)
        assert_int_equal(poll(&(struct pollfd){raw->channel->fd, POLLIN, 0}, 1, 20000), 1);
    return code;
}

void raw_send(struct raw *raw, struct message message, int fd)
{
    assert_int_equal(channel_send(raw->channel, &message, fd, &raw->fault), 0);
    channel_flush(raw->channel, &raw->fault);
}

const struct message *raw_receive(struct raw *raw)
{
    int code;

    if (raw->fd >= 0)
        close(raw->fd);
    while ((code = raw_wait(raw, channel_receive(raw->channel, &raw->fd, &raw->fault))) == -EAGAIN)
        continue;
    return code ? NULL : &raw->channel->message;
}

const struct message *raw_ask(struct raw *raw, struct message message)
{
    static const unsigned char payload[RAW_MAX_PAYLOAD];

    message.id = 1;
    raw_send(raw, message, -1);
    if (message.payload_size) {
        channel_write(raw->channel, payload, message.payload_size, &raw->fault);
        channel_flush(raw->channel, &raw->fault);
    }

    const struct message *answer = raw_receive(raw);

    while (message.payload_size && answer && answer->type == MESSAGE_PONG)
        answer = raw_receive(raw);
    return answer;
}

void raw_begin(struct raw *raw, int fd)
{
    *raw = (struct raw){.channel = channel_create(fd, true), .fd = -1};
    fcntl(fd, F_SETFL, O_NONBLOCK);
}

void raw_secure(struct raw *raw, const char *address)
{
    int code;

    raw_begin(raw, loopback_dial(address));
    assert_int_equal(tls_kit_create(&raw->kit, &raw->fault), 0);
    assert_int_equal(key_read_text(TEST_KEY, &raw->key, &raw->fault), 0);
    assert_int_equal(channel_secure(raw->channel, raw->kit, &raw->key, false, &raw->fault), 0);
    while ((code = raw_wait(raw, channel_handshake(raw->channel, &raw->fault))) == -EAGAIN)
        continue;
    assert_int_equal(code, 0);
}

void raw_end(struct raw *raw)
{
    if (raw->fd >= 0)
        close(raw->fd);
    close(raw->channel->fd);
    channel_destroy(raw->channel);
    tls_kit_destroy(raw->kit);
}

struct message hello_of(uint16_t oldest, uint16_t newest)
{
    return (struct message){MESSAGE_HELLO, .hello = {.oldest = oldest, .newest = newest}};
}

uint64_t raw_lease(struct raw *raw, uint16_t type, const char *name)
{
    struct message ask = {type, .ask.way = WAY_TLS};

    snprintf(ask.ask.name, sizeof ask.ask.name, "%s", name);

    const struct message *answer = raw_ask(raw, ask);

    assert_int_equal(answer->type, MESSAGE_OFFER);
    return answer->offer.lease;
}

uint64_t raw_connect(struct raw *raw, const char *address)
{
    raw_secure(raw, address);
    assert_int_equal(raw_ask(raw, hello_of(1, 9))->welcome.version, WIRE_VERSION);
    return raw_lease(raw, MESSAGE_WINDOW, "");
}

struct message transfer_of(uint16_t type, uint64_t lease, uint64_t offset, uint32_t length,
                           uint64_t window, uint64_t window_offset)
{
    static unsigned char extents[WIRE_EXTENT_SIZE];

    wire_put_extent(extents, 0, (struct extent_on_wire){offset, length});
    return (struct message){
        type, .payload_size = type == MESSAGE_PUT ? length : 0,
        .transfer = {lease, window, window_offset, .extents = {extents, sizeof extents}}};
}

int failure_of(const struct message *answer)
{
    assert_non_null(answer);
    return answer->type == MESSAGE_FAILED ? answer->failure.code : 0;
}
