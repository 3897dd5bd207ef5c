/* Decoding UTF-8, and which characters of a name are safe to show on a terminal or in a log. */
#ifndef DTF_BASE_PRINTABLE_H
#define DTF_BASE_PRINTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The length of the well-formed sequence at `text`, or 0. */
static inline size_t utf8_decode(const unsigned char *text, uint32_t *point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = text[0];
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return text[0] < 0x80;
    size_t length = 2 + (size_t)(text[0] >= 0xe0) + (size_t)(text[0] >= 0xf0);
    *point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (text[i] & 0x3fU);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point >= smallest[length] && *point <= 0x10ffff && !surrogate ? length : 0;
}

/* The length of the printable character at `text`, or 0. */
static inline size_t printable_length(const unsigned char *text)
{
    uint32_t point;
    size_t length = utf8_decode(text, &point);
    bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return control || reorders ? 0 : length;
}

#endif
