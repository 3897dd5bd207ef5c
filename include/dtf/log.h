/* What the library says: fallbacks, and peers that come and go. Errors are returned, not logged.
 *
 * DTF_LOG is off, error (which is the same), warning, info or debug; the default is info. Creating a node
 * reads it, for the whole process, and fails with DTF_INVALID_ARGUMENT on any other value. */
#ifndef DTF_LOG_H
#define DTF_LOG_H

#include <dtf/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum dtf_log_level {
    DTF_LOG_WARNING = 1,
    DTF_LOG_INFO = 2,
    DTF_LOG_DEBUG = 3
} dtf_log_level;

/* Runs on a thread of the library's, one call at a time in the process. It must not block, create or stop a
 * node, or call dtf_set_log. `line` is printable UTF-8 without a newline, and is valid until this returns. */
typedef void (*dtf_log_fn)(void *context, dtf_log_level level, const char *line);

/* Gives `log` the lines that DTF_LOG lets through, of all nodes in the process. With NULL they go to standard
 * error, as at first. Any thread; waits for a call that is running, so afterwards the previous function and
 * its context are no longer used. */
DTF_EXPORT void dtf_set_log(dtf_log_fn log, void *context);

#ifdef __cplusplus
}
#endif

#endif
