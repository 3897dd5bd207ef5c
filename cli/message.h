/* Errors, and printing text that came from a file or a peer. */
#ifndef DTF_CLI_MESSAGE_H
#define DTF_CLI_MESSAGE_H

#include <dtf/error.h>

#include <stdio.h>

/* The format for a name of any length, so that the cause after it still fits in the message. */
#define QUOTED "\"%.200s\""

/* The arguments may include error->message itself. */
void message_format(dtf_error *error, dtf_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills the error and evaluates to `code`. A macro, so that a static analyser sees what is returned. */
#define FAIL(error, code, ...) (message_format((error), (code), __VA_ARGS__), (code))

/* Writes as \xNN each byte that could drive a terminal, break or reorder the line, or that isn't UTF-8. */
void message_write_escaped(FILE *stream, const char *text);

/* Prints one escaped line. */
void message_print(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
