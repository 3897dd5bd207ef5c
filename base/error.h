/* Filling in a dtf_error. Each function takes a NULL error. */
#ifndef DTF_BASE_ERROR_H
#define DTF_BASE_ERROR_H

#include <dtf/error.h>

/* Control characters in the message become spaces, since parts of it may come from a peer. The arguments may
 * include error->message itself. */
void error_format(dtf_error *error, dtf_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fills the error and evaluates to `code`. A macro, so that a static analyser sees what is returned. */
#define error_set(error, code, ...) (error_format((error), (code), __VA_ARGS__), (code))

#define error_no_memory(error) error_set((error), DTF_RESOURCE_EXHAUSTED, "out of memory")

/* Puts the text and ": " before the message. */
void error_prefix(dtf_error *error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));

/* Returns from->code. */
dtf_code error_copy(dtf_error *error, const dtf_error *from);

#endif
