#include "peer/wire.h"

#include "ofi/ofi.h"

#include <endian.h>
#include <string.h>

#define FLAG_FD 1
#define MAX_ERRNO 4095

_Static_assert(STEP_MAX_SPANS == WIRE_MAX_EXTENTS,
               "a request is a step, and peers hold us to this");
_Static_assert(ENOTSUP == 95 && ETIMEDOUT == 110 && ESTALE == 116,
               "errors travel as the numbers that most architectures have");

/* Each message is described once, by calls that read or write as the codec says. */
struct codec {
    const unsigned char *in; /* NULL when writing */
    unsigned char *out;      /* NULL when reading, or measuring */
    size_t at, size;
    const char *flaw;
};

static void codec_require(struct codec *codec, bool holds, const char *flaw)
{
    if (!holds && !codec->flaw)
        codec->flaw = flaw;
}

/* Where the next `size` bytes are in the input; or NULL when writing, or if they are missing. */
static const unsigned char *codec_pass(struct codec *codec, const void *bytes, size_t size)
{
    codec_require(codec, !codec->in || range_fits(codec->at, size, codec->size), "it is cut short");
    if (codec->in && codec->flaw)
        return NULL;
    if (codec->out && size)
        memcpy(codec->out + codec->at, bytes, size);
    codec->at += size;
    return codec->in ? codec->in + codec->at - size : NULL;
}

static void codec_bytes(struct codec *codec, void *bytes, size_t size)
{
    const unsigned char *from = codec_pass(codec, bytes, size);

    if (from)
        memcpy(bytes, from, size);
}

static uint64_t codec_number(struct codec *codec, uint64_t value, size_t size)
{
    unsigned char bytes[sizeof value];

    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)(value >> 8 * i);
    codec_bytes(codec, bytes, size);
    value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)bytes[i] << 8 * i;
    return value;
}

#define NUMBER(codec, field)                                                                       \
    ((field) = (__typeof__(field))codec_number(codec, (uint64_t)(field), sizeof(field)))

static void codec_text(struct codec *codec, char *text, size_t capacity, bool may_cut)
{
    uint16_t length = (uint16_t)strnlen(text, capacity - 1);

    NUMBER(codec, length);
    codec_require(codec, may_cut || length < capacity, "a text is too long");

    const unsigned char *from = codec_pass(codec, text, length);

    for (size_t i = 0; from && i < min_u64(length, capacity - 1); i++)
        text[i] = (char)(from[i] < ' ' || from[i] == 0x7f ? ' ' : from[i]);
}

#define TEXT(codec, field) codec_text(codec, field, sizeof(field), false)
/* Words for people, of which a later release may have more than we have room for. */
#define PROSE(codec, field) codec_text(codec, field, sizeof(field), true)
#define BYTES(codec, field) codec_bytes(codec, field, sizeof(field))

static void codec_blob(struct codec *codec, struct blob *blob, size_t limit)
{
    NUMBER(codec, blob->size);
    codec_require(codec, blob->size <= limit, "a field is too long");

    const unsigned char *from = codec_pass(codec, blob->bytes, blob->size);

    if (codec->in)
        *blob = (struct blob){from, from ? blob->size : 0};
}

static void codec_hello(struct codec *codec, struct hello *hello)
{
    static const char magic[] = "anydma\r\n";
    char seen[sizeof magic - 1];

    memcpy(seen, magic, sizeof seen);
    BYTES(codec, seen);
    codec_require(codec, !memcmp(seen, magic, sizeof seen), "it is another program's");
    NUMBER(codec, hello->oldest);
    NUMBER(codec, hello->newest);
    NUMBER(codec, hello->transport);
    NUMBER(codec, hello->encrypted);
    BYTES(codec, hello->ticket);
}

static void codec_welcome(struct codec *codec, struct welcome *welcome)
{
    NUMBER(codec, welcome->version);
    NUMBER(codec, welcome->transport);
    codec_require(codec, welcome->transport < TRANSPORT_COUNT, "it names no transport");
    NUMBER(codec, welcome->same_user);
    TEXT(codec, welcome->local.boot_id);
    TEXT(codec, welcome->local.path);
    NUMBER(codec, welcome->local.device);
    NUMBER(codec, welcome->local.inode);
    BYTES(codec, welcome->ticket);
    BYTES(codec, welcome->proof);
    NUMBER(codec, welcome->cookie_address);
    NUMBER(codec, welcome->cookie);
    PROSE(codec, welcome->no_rdma);
}

static void codec_fabric(struct codec *codec, bool *present, struct fabric_id *fabric)
{
    NUMBER(codec, *present);
    if (!*present)
        return;
    TEXT(codec, fabric->runtime);
    BYTES(codec, fabric->bytes);
}

static void codec_ask(struct codec *codec, struct ask *ask)
{
    TEXT(codec, ask->name);
    NUMBER(codec, ask->way);
    codec_require(codec, ask->way < WAY_COUNT, "it names no way");
    NUMBER(codec, ask->attaches);
    codec_fabric(codec, &ask->on_fabric, &ask->fabric);
    NUMBER(codec, ask->lease);
}

static void codec_share(struct codec *codec, struct share *share)
{
    NUMBER(codec, share->kind);
    TEXT(codec, share->runtime);
    BYTES(codec, share->uuid);
    BYTES(codec, share->handle);
    NUMBER(codec, share->size);
    NUMBER(codec, share->offset);
}

static void codec_offer(struct codec *codec, struct offer *offer)
{
    NUMBER(codec, offer->lease);
    NUMBER(codec, offer->replaces);
    NUMBER(codec, offer->size);
    NUMBER(codec, offer->flags);
    NUMBER(codec, offer->page_size);
    NUMBER(codec, offer->space);
    NUMBER(codec, offer->space_offset);
    NUMBER(codec, offer->by_grant);
    NUMBER(codec, offer->ways);
    for (size_t way = 0; way < WAY_COUNT; way++)
        PROSE(codec, offer->reasons[way]);
    NUMBER(codec, offer->address);
    if (offer->ways & (1U << WAY_DEVICE_IPC | 1U << WAY_FABRIC))
        codec_share(codec, &offer->share);
    codec_blob(codec, &offer->ticket, OFI_MAX_TICKET);
    codec_fabric(codec, &offer->on_fabric, &offer->fabric);
    codec_require(codec,
                  range_fits(offer->space_offset, offer->size, INT64_MAX) &&
                      range_fits(offer->address, offer->size, UINT64_MAX),
                  "its range overflows");
}

static void codec_transfer(struct codec *codec, struct transfer_request *transfer)
{
    NUMBER(codec, transfer->lease);
    NUMBER(codec, transfer->window);
    NUMBER(codec, transfer->window_offset);
    NUMBER(codec, transfer->claim);
    NUMBER(codec, transfer->writing);
    NUMBER(codec, transfer->priority);
    codec_require(codec,
                  transfer->priority >= ANYDMA_PRIORITY_LOW &&
                      transfer->priority <= ANYDMA_PRIORITY_HIGH,
                  "it names no priority");
    codec_blob(codec, &transfer->extents, WIRE_MAX_EXTENTS * WIRE_EXTENT_SIZE);
    codec_require(codec, transfer->extents.size && !(transfer->extents.size % WIRE_EXTENT_SIZE),
                  "its extents are cut short");
}

static void codec_service(struct codec *codec, struct service_message *service)
{
    TEXT(codec, service->name);
    NUMBER(codec, service->size);
    codec_require(codec, service->size <= sizeof service->data, "a call is too long");
    if (service->size <= sizeof service->data)
        codec_bytes(codec, service->data, service->size);
}

static void codec_failure(struct codec *codec, struct fault *failure)
{
    NUMBER(codec, failure->code);
    codec_require(codec,
                  failure->code < 0 && failure->code >= -MAX_ERRNO && failure->code != -EINPROGRESS,
                  "it names no error");
    NUMBER(codec, failure->native);
    PROSE(codec, failure->text);
}

static void codec_body(struct codec *codec, struct message *message)
{
    switch (message->type) {
    case MESSAGE_HELLO:
        codec_hello(codec, &message->hello);
        break;
    case MESSAGE_WELCOME:
        codec_welcome(codec, &message->welcome);
        break;
    case MESSAGE_WINDOW:
    case MESSAGE_OPEN:
        codec_ask(codec, &message->ask);
        break;
    case MESSAGE_OFFER:
    case MESSAGE_RENEW:
        codec_offer(codec, &message->offer);
        break;
    case MESSAGE_GET:
    case MESSAGE_PUT:
    case MESSAGE_FILL:
    case MESSAGE_DRAIN:
    case MESSAGE_CLAIM:
        codec_transfer(codec, &message->transfer);
        break;
    case MESSAGE_FLUSH:
    case MESSAGE_RELEASE:
    case MESSAGE_RECALL:
        NUMBER(codec, message->transfer.lease);
        break;
    case MESSAGE_UNCLAIM:
        NUMBER(codec, message->transfer.lease);
        NUMBER(codec, message->transfer.claim);
        break;
    case MESSAGE_CALL:
    case MESSAGE_REPLY:
        codec_service(codec, &message->service);
        break;
    case MESSAGE_NOTIFY:
        codec_blob(codec, &message->notice, ANYDMA_MAX_NOTICE);
        break;
    case MESSAGE_FAILED:
        codec_failure(codec, &message->failure);
        break;
    default:
        break;
    }
}

static void codec_header(struct codec *codec, struct message *message)
{
    uint16_t flags = message->has_fd ? FLAG_FD : 0;

    NUMBER(codec, message->type);
    NUMBER(codec, flags);
    NUMBER(codec, message->id);
    NUMBER(codec, message->body_size);
    NUMBER(codec, message->payload_size);
    message->has_fd = flags & FLAG_FD;
}

static int codec_verdict(const struct codec *codec, struct fault *fault)
{
    return codec->flaw ? fault_set(fault, -EPROTO, 0, "it sent a bad message: %s", codec->flaw) : 0;
}

int wire_read_header(const unsigned char header[WIRE_HEADER_SIZE], struct message *message,
                     struct fault *fault)
{
    struct codec codec = {.in = header, .size = WIRE_HEADER_SIZE};

    memset(message, 0, sizeof *message);
    codec_header(&codec, message);

    bool carries = message->type == MESSAGE_PUT || message->type == MESSAGE_DATA;

    codec_require(&codec, message->type && message->type < MESSAGE_TYPE_END, "its type is unknown");
    codec_require(&codec, message->body_size <= WIRE_MAX_BODY, "its body is too large");
    codec_require(&codec, message->payload_size <= (carries ? WIRE_MAX_PAYLOAD : 0),
                  "its payload is too large");
    return codec_verdict(&codec, fault);
}

static void extents_check(struct codec *codec, const struct message *message)
{
    const struct blob *extents = &message->transfer.extents;
    uint64_t total = 0;

    for (size_t i = 0; i < wire_extent_count(extents); i++) {
        struct extent_on_wire extent = wire_extent(extents, i);

        codec_require(codec, extent.length, "an extent is empty");
        total += extent.length;
    }
    if (message->type == MESSAGE_CLAIM)
        codec_require(codec, message->transfer.claim, "a claim has no name");
    else
        codec_require(codec, total <= WIRE_MAX_PAYLOAD, "it asks for too much at once");
    codec_require(codec, message->type != MESSAGE_PUT || total == message->payload_size,
                  "its payload does not match its extents");
}

int wire_read_body(const unsigned char *body, struct message *message, struct fault *fault)
{
    struct codec codec = {.in = body, .size = message->body_size};

    codec_body(&codec, message);
    if (!codec.flaw && message->type >= MESSAGE_GET && message->type <= MESSAGE_CLAIM)
        extents_check(&codec, message);
    return codec_verdict(&codec, fault);
}

size_t wire_write(struct message *message, unsigned char *bytes)
{
    struct codec body = {.out = bytes, .at = WIRE_HEADER_SIZE}, header = {.out = bytes};

    codec_body(&body, message);
    message->body_size = (uint32_t)(body.at - WIRE_HEADER_SIZE);
    codec_header(&header, message);
    return body.at;
}

bool fabric_equal(const struct fabric_id *a, const struct fabric_id *b)
{
    return !strcmp(a->runtime, b->runtime) && !memcmp(a->bytes, b->bytes, sizeof a->bytes);
}

enum message_type wire_answer_type(enum message_type request)
{
    switch (request) {
    case MESSAGE_HELLO:
        return MESSAGE_WELCOME;
    case MESSAGE_WINDOW:
    case MESSAGE_OPEN:
        return MESSAGE_OFFER;
    case MESSAGE_GET:
        return MESSAGE_DATA;
    case MESSAGE_CALL:
        return MESSAGE_REPLY;
    default:
        return MESSAGE_DONE;
    }
}

struct extent_on_wire wire_extent(const struct blob *extents, size_t index)
{
    struct extent_on_wire extent;

    memcpy(&extent.offset, extents->bytes + index * WIRE_EXTENT_SIZE, sizeof extent.offset);
    memcpy(&extent.length, extents->bytes + index * WIRE_EXTENT_SIZE + sizeof extent.offset,
           sizeof extent.length);
    return (struct extent_on_wire){le64toh(extent.offset), le32toh(extent.length)};
}

void wire_put_extent(unsigned char *extents, size_t index, struct extent_on_wire extent)
{
    uint64_t offset = htole64(extent.offset);
    uint32_t length = htole32(extent.length);

    memcpy(extents + index * WIRE_EXTENT_SIZE, &offset, sizeof offset);
    memcpy(extents + index * WIRE_EXTENT_SIZE + sizeof offset, &length, sizeof length);
}
