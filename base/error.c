#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(dtf_error *error, dtf_code code, const char *format, ...)
{
    if (!error)
        return;
    char message[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(message, sizeof message, format, arguments) < 0)
        message[0] = '\0';
    va_end(arguments);
    for (char *c = message; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = ' ';
    error->code = code;
    memcpy(error->message, message, strlen(message) + 1);
}

void error_prefix(dtf_error *error, const char *format, ...)
{
    if (!error)
        return;
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    error_format(error, error->code, "%s: %s", prefix, error->message);
}

dtf_code error_copy(dtf_error *error, const dtf_error *from)
{
    error_format(error, from->code, "%.*s", (int)sizeof from->message - 1, from->message);
    return from->code;
}
