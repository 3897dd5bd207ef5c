/* Filling in a dtf_error of dtf-perf's own. */
#ifndef DTF_PERF_FAILURE_H
#define DTF_PERF_FAILURE_H

#include <dtf/error.h>

void failure_format(dtf_error *error, dtf_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Evaluates to `code`. A macro, so that a static analyser sees what is returned. */
#define failure(error, code, ...) (failure_format((error), (code), __VA_ARGS__), (code))

#endif
