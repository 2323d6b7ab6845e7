/*
 * What the two processes of a stream say to each other, and its bytes. Pure. Numbers are little
 * endian, and the first byte tells a greeting from a letter. Bytes after the fields that we know
 * are ignored, so that a later version can add some.
 */
#ifndef STREAM_LETTER_H
#define STREAM_LETTER_H

#include "peer/wire.h"

#define LETTER_HEADER_SIZE 19
#define RECORD_SIZE 40
#define TEXT_LENGTH_SIZE 2
#define LETTER_MAX_RECORDS ((WIRE_MAX_CALL - LETTER_HEADER_SIZE - TEXT_LENGTH_SIZE) / RECORD_SIZE)

/* The opener's wishes, and in answer what was offered. */
struct greeting {
    bool joins;    /* it takes the stream, and does not only ask about it */
    bool produces; /* the end that sends this */
    uint32_t flags, frame_count, region_count;
    uint64_t frame_size, stride;
};

static inline bool greeting_fits(const struct greeting *wish, uint64_t frame_size,
                                 uint32_t frame_count)
{
    return (!wish->frame_size || wish->frame_size == frame_size) &&
           (!wish->frame_count || wish->frame_count == frame_count);
}

enum record_kind {
    RECORD_FRAME = 1, /* to the consumer: it has landed, or is there to be fetched */
    RECORD_LANDED,    /* to the producer: it has been fetched */
    RECORD_FREE,      /* to the producer */
};

enum fate {
    FATE_SKIPPED, /* it failed, or was never committed */
    FATE_CONSUMED,
    FATE_DROPPED,
};

struct record {
    uint8_t kind;
    uint8_t fate; /* FREE */
    uint16_t index;
    int32_t status;
    uint64_t ns;                    /* since it was ready */
    uint64_t sequence, length, tag; /* FRAME */
};

#define LETTER_FINISHED (1U << 0)     /* only after the last FRAME or LANDED */
#define LETTER_HEARD_FINISH (1U << 1) /* from a consumer that has had every frame */
#define LETTER_CLOSED (1U << 2)       /* the opener says it too, once it has heard it */

struct letter {
    uint8_t flags;
    uint8_t count;
    /* From a consumer: the sequence number that it expects next. */
    uint64_t heard;
    /* From a producer that wants a drop: 1 more than the FREE records it has had. Else 0. */
    uint64_t wants;
    struct record records[LETTER_MAX_RECORDS];
    /* A record with a status travels alone, and this says why it failed. */
    char text[ANYDMA_MESSAGE_SIZE];
};

/* Each fills in up to WIRE_MAX_CALL bytes, and returns how many. */
size_t greeting_write(const struct greeting *greeting, unsigned char *bytes);
size_t letter_write(const struct letter *letter, unsigned char *bytes);

/* False if the bytes are not one. A letter's records are well formed, but may not be true. */
bool greeting_read(const unsigned char *bytes, size_t size, struct greeting *greeting);
bool letter_read(const unsigned char *bytes, size_t size, struct letter *letter);

#endif
