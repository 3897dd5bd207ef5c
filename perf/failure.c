#include "failure.h"

#include <stdarg.h>
#include <stdio.h>

void failure_format(dtf_error *error, dtf_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error->code = code;
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}
