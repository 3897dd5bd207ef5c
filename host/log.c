#include "host/log.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/printable.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LOG_OFF 0
#define ESCAPE_LENGTH 4
#define MAX_LINE (ESCAPE_LENGTH * DTF_ERROR_MESSAGE_SIZE)

static const char *const level_names[] = {
    [LOG_OFF] = "off", [DTF_LOG_WARNING] = "warning", [DTF_LOG_INFO] = "info", [DTF_LOG_DEBUG] = "debug"};

static atomic_uint wanted_level = DTF_LOG_INFO;

static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER; /* Held while the sink runs. */
static dtf_log_fn current_sink;
static void *sink_context;

dtf_code log_read_level(dtf_error *error)
{
    const char *value = getenv("DTF_LOG");
    if (!value || !value[0])
        value = level_names[DTF_LOG_INFO];
    else if (strcasecmp(value, "error") == 0)
        value = level_names[LOG_OFF];
    for (unsigned level = 0; level < COUNT_OF(level_names); level++)
        if (strcasecmp(value, level_names[level]) == 0) {
            wanted_level = level;
            return DTF_OK;
        }
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "read DTF_LOG: \"%.100s\" is not a log level; use off, error, warning, info or debug",
                     value);
}

bool log_wants(dtf_log_level level)
{
    return level <= atomic_load_explicit(&wanted_level, memory_order_relaxed);
}

void log_set_sink(dtf_log_fn sink, void *context)
{
    pthread_mutex_lock(&sink_lock);
    current_sink = sink;
    sink_context = context;
    pthread_mutex_unlock(&sink_lock);
}

/* Truncates a line that is too long. */
static void escape(const char *line, char escaped[MAX_LINE + 1])
{
    size_t used = 0;
    for (const unsigned char *next = (const unsigned char *)line;
         *next && used + ESCAPE_LENGTH <= MAX_LINE;) {
        size_t length = printable_length(next);
        if (length)
            memcpy(escaped + used, next, length);
        else
            snprintf(escaped + used, ESCAPE_LENGTH + 1, "\\x%02x", *next);
        used += length ? length : ESCAPE_LENGTH;
        next += length ? length : 1;
    }
    escaped[used] = '\0';
}

void log_write(dtf_log_level level, const char *line)
{
    if (!log_wants(level))
        return;
    char escaped[MAX_LINE + 1];
    escape(line, escaped);
    pthread_mutex_lock(&sink_lock);
    if (current_sink)
        current_sink(sink_context, level, escaped);
    else
        fprintf(stderr, "dtf: %s: %s\n", level_names[level], escaped);
    pthread_mutex_unlock(&sink_lock);
}
