/* The command line. */
#ifndef DTF_CLI_OPTIONS_H
#define DTF_CLI_OPTIONS_H

#include <dtf/checkpoint.h>
#include <dtf/config.h>
#include <dtf/error.h>

#include <stdbool.h>
#include <stdio.h>

#define MAX_EXCLUDES 256

enum command {
    COMMAND_NONE,
    COMMAND_SERVE,
    COMMAND_PULL,
    COMMAND_STATUS,
    COMMAND_DOCTOR,
    COMMAND_CHECK
};

/* The strings point into argv, and are NULL where the option was not given. */
struct options {
    enum command command; /* COMMAND_NONE only with `help` or `version`. */
    bool help;
    bool version;
    const char *config;
    const char *task;
    const char *listen;
    const char *publish;
    const char *peer; /* --from, --of or --peer */
    const char *out;
    const char *transport;
    const char *excludes[MAX_EXCLUDES];
    size_t exclude_count;
    bool follow_links;
    dtf_extras extras;
    bool admit_anyone;
    const char *token_file;
    dtf_tls_options tls;
    bool relay;
    bool recv_buf;
    bool json;
    bool prometheus;
    int timeout_ms;
    int reconnect_ms;
};

dtf_code options_parse(int argc, const char *const *argv, struct options *options, dtf_error *error);

void options_print_help(FILE *stream, enum command command);

#endif
