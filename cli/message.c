#include "message.h"

#include "base/printable.h"

#include <stdarg.h>
#include <string.h>

#define MAX_LINE 8192

void message_format(dtf_error *error, dtf_code code, const char *format, ...)
{
    char text[sizeof error->message] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    error->code = code;
    memcpy(error->message, text, sizeof text);
}

void message_write_escaped(FILE *stream, const char *text)
{
    const unsigned char *next = (const unsigned char *)text;
    while (*next) {
        size_t length = printable_length(next);
        if (length) {
            fwrite(next, 1, length, stream);
            next += length;
        } else {
            fprintf(stream, "\\x%02x", *next++);
        }
    }
}

void message_print(FILE *stream, const char *format, ...)
{
    char line[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    message_write_escaped(stream, line);
    fputc('\n', stream);
}
