/* Names of tensors and tasks, which are any bytes. */
#ifndef DTF_BASE_NAMES_H
#define DTF_BASE_NAMES_H

#include <dtf/plugin.h>

#include <stdbool.h>
#include <string.h>

static inline dtf_bytes bytes_of(const char *text)
{
    return (dtf_bytes){text, strlen(text)};
}

static inline bool bytes_equal(dtf_bytes a, dtf_bytes b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

/* The arguments of "%.*s" for a name, cut so that the cause after it still fits the message. */
#define MAX_NAME_IN_MESSAGE 200
#define NAME_ARGS(bytes)                                                                                     \
    (int)((bytes).size < MAX_NAME_IN_MESSAGE ? (bytes).size : MAX_NAME_IN_MESSAGE),                          \
        (bytes).size > 0 ? (const char *)(bytes).data : ""

#endif
