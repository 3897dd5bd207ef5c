/* The process's log, as <dtf/log.h> describes it. Any thread. */
#ifndef DTF_HOST_LOG_H
#define DTF_HOST_LOG_H

#include <dtf/log.h>

/* Applies DTF_LOG. */
dtf_code log_read_level(dtf_error *error);
bool log_wants(dtf_log_level level);

void log_set_sink(dtf_log_fn sink, void *context);

/* Writes what isn't printable as \xNN. Runs the sink, so call it under no lock. */
void log_write(dtf_log_level level, const char *line);

#endif
