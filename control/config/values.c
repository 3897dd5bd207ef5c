/* Reading strings and JSON values as people write them. */
#include "base/macros.h"
#include "base/suggest.h"
#include "control/config/config_private.h"

#include <string.h>

#define NO_BREAK_SPACE "\xc2\xa0"

static size_t space_length(const char *text, size_t size)
{
    if (size >= 1 && text[0] && strchr(" \t\r\n", text[0]))
        return 1;
    return size >= 2 && memcmp(text, NO_BREAK_SPACE, 2) == 0 ? 2 : 0;
}

struct span span_trimmed(const char *start, size_t length)
{
    for (size_t space; (space = space_length(start, length)); length -= space)
        start += space;
    for (;;) {
        if (length >= 1 && space_length(start + length - 1, 1))
            length -= 1;
        else if (length >= 2 && space_length(start + length - 2, 2) == 2)
            length -= 2;
        else
            return (struct span){(int)MIN(length, CONFIG_MAX_SIZE), start};
    }
}

struct span span_of(const char *text)
{
    return span_trimmed(text, strlen(text));
}

bool span_is(struct span span, const char *text)
{
    return strncmp(text, span.start, (size_t)span.length) == 0 && text[span.length] == '\0';
}

bool span_to_number(struct span span, uint32_t most, uint32_t *number)
{
    uint64_t value = 0;
    for (int i = 0; i < span.length; i++) {
        if (span.start[i] < '0' || span.start[i] > '9')
            return false;
        value = value * 10 + (uint64_t)(span.start[i] - '0');
        if (value > most)
            return false;
    }
    *number = (uint32_t)value;
    return span.length > 0;
}

json_t *value_member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

bool value_to_number(const json_t *value, uint32_t most, uint32_t *number)
{
    if (json_is_string(value))
        return span_to_number(span_of(json_string_value(value)), most, number);
    double real = json_number_value(value);
    if (!json_is_number(value) || real < 0 || real > most)
        return false;
    *number = (uint32_t)real;
    return *number == real;
}

dtf_code value_wrong_type(const char *what, const char *wanted, const json_t *value, dtf_error *error)
{
    char text[80];
    size_t size = json_dumpb(value, text, sizeof text, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (size > 0 && size <= sizeof text)
        return config_invalid(error, "%s must be %s, not %.*s", what, wanted, (int)size, text);
    const char *found = json_is_object(value)  ? "an object"
                        : json_is_array(value) ? "a list"
                                               : "a long string";
    return config_invalid(error, "%s must be %s, not %s", what, wanted, found);
}

static bool is_among(const char *key, const char *const *known, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(key, known[i]) == 0)
            return true;
    return false;
}

dtf_code value_check_keys(json_t *object, const char *where, const char *const *known, size_t count,
                          dtf_error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
        if (!is_among(key, known, count))
            return config_invalid(error, "unknown key \"%.100s\"%s; did you mean \"%s\"?", key, where,
                                  suggest_nearest(key, known, count));
    return DTF_OK;
}
