#include "stream/letter.h"

#include <string.h>

/* A change to either that is not a field at its end takes a new number. */
#define GREETING_MARK 1
#define LETTER_MARK 2
#define GREETING_SIZE 31
#define MAX_ERRNO 4095

_Static_assert(LETTER_MAX_RECORDS >= 1 && LETTER_MAX_RECORDS <= UINT8_MAX, "a count is a byte");

static void number_put(unsigned char **at, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *(*at)++ = (unsigned char)(value >> 8 * i);
}

static uint64_t number_get(const unsigned char **at, size_t size)
{
    uint64_t value = 0;

    for (size_t i = 0; i < size; i++)
        value |= (uint64_t) * (*at)++ << 8 * i;
    return value;
}

#define PUT(at, field) number_put(&(at), (uint64_t)(field), sizeof(field))
#define GET(at, field) ((field) = (__typeof__(field))number_get(&(at), sizeof(field)))

#define GREETING_FIELDS(DO, at, greeting)                                                          \
    (DO(at, (greeting)->joins), DO(at, (greeting)->produces), DO(at, (greeting)->flags),           \
     DO(at, (greeting)->frame_count), DO(at, (greeting)->region_count),                            \
     DO(at, (greeting)->frame_size), DO(at, (greeting)->stride))
#define LETTER_FIELDS(DO, at, letter)                                                              \
    (DO(at, (letter)->flags), DO(at, (letter)->count), DO(at, (letter)->heard),                    \
     DO(at, (letter)->wants))
#define RECORD_FIELDS(DO, at, record)                                                              \
    (DO(at, (record)->kind), DO(at, (record)->fate), DO(at, (record)->index),                      \
     DO(at, (record)->status), DO(at, (record)->ns), DO(at, (record)->sequence),                   \
     DO(at, (record)->length), DO(at, (record)->tag))

size_t greeting_write(const struct greeting *greeting, unsigned char *bytes)
{
    *bytes++ = GREETING_MARK;
    GREETING_FIELDS(PUT, bytes, greeting);
    return GREETING_SIZE;
}

bool greeting_read(const unsigned char *bytes, size_t size, struct greeting *greeting)
{
    if (size < GREETING_SIZE || *bytes++ != GREETING_MARK)
        return false;
    GREETING_FIELDS(GET, bytes, greeting);
    return true;
}

size_t letter_write(const struct letter *letter, unsigned char *bytes)
{
    unsigned char *at = bytes;

    *at++ = LETTER_MARK;
    LETTER_FIELDS(PUT, at, letter);
    for (size_t i = 0; i < letter->count; i++)
        RECORD_FIELDS(PUT, at, &letter->records[i]);

    size_t size = (size_t)(at - bytes) + TEXT_LENGTH_SIZE;
    size_t length = min_u64(strnlen(letter->text, sizeof letter->text), WIRE_MAX_CALL - size);

    number_put(&at, length, TEXT_LENGTH_SIZE);
    memcpy(at, letter->text, length);
    return size + length;
}

static bool record_is_sound(const struct record *record)
{
    return record->kind >= RECORD_FRAME && record->kind <= RECORD_FREE && record->status <= 0 &&
           record->status >= -MAX_ERRNO && record->status != -EINPROGRESS;
}

bool letter_read(const unsigned char *bytes, size_t size, struct letter *letter)
{
    const unsigned char *end = bytes + size;

    if (size < LETTER_HEADER_SIZE + TEXT_LENGTH_SIZE || *bytes++ != LETTER_MARK)
        return false;
    LETTER_FIELDS(GET, bytes, letter);
    if (letter->count > LETTER_MAX_RECORDS ||
        letter->count > (end - bytes - TEXT_LENGTH_SIZE) / RECORD_SIZE)
        return false;
    for (size_t i = 0; i < letter->count; i++) {
        RECORD_FIELDS(GET, bytes, &letter->records[i]);
        if (!record_is_sound(&letter->records[i]))
            return false;
    }

    size_t length = number_get(&bytes, TEXT_LENGTH_SIZE);

    if (length > (size_t)(end - bytes))
        return false;
    length = min_u64(length, sizeof letter->text - 1);
    /* It may end up on a terminal. */
    for (size_t i = 0; i < length; i++)
        letter->text[i] = (char)(bytes[i] < ' ' || bytes[i] == 0x7f ? '?' : bytes[i]);
    letter->text[length] = '\0';
    return true;
}
