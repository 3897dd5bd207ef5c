#include "host/pending.h"

#include "base/macros.h"

#include <stdio.h>

/* Replaces a NUL, which would end the name. It is invalid UTF-8, so it shows as U+FFFD. */
#define NOT_UTF8 '\xff'

void pending_describe(struct pending_receive *receive, dtf_bytes name, int64_t step, const char *peer,
                      uint64_t since_ns)
{
    const char *text = name.data;
    size_t length = MIN(name.size, PENDING_MAX_NAME);
    for (size_t i = 0; i < length; i++)
        receive->name[i] = (char)(text[i] ? text[i] : NOT_UTF8);
    receive->name[length] = '\0';
    snprintf(receive->peer, sizeof receive->peer, "%s", peer);
    receive->step = step;
    receive->since_ns = since_ns;
}
