/* The commands. Each prints its result on standard output, and leaves printing its error to the caller. */
#ifndef DTF_CLI_COMMANDS_H
#define DTF_CLI_COMMANDS_H

#include "options.h"

enum exit_status {
    EXIT_STATUS_OK = 0,
    EXIT_STATUS_FAILED = 1,
    EXIT_STATUS_USAGE = 2
};

enum exit_status serve_run(const struct options *options, dtf_error *error);
enum exit_status pull_run(const struct options *options, dtf_error *error);
enum exit_status status_run(const struct options *options, dtf_error *error);
enum exit_status doctor_run(const struct options *options, dtf_error *error);
enum exit_status check_run(const struct options *options, dtf_error *error);

/* For a call that answers DTF_INVALID_ARGUMENT when the config or the command line is at fault. */
static inline enum exit_status exit_status_of(dtf_code code)
{
    if (code == DTF_OK)
        return EXIT_STATUS_OK;
    return code == DTF_INVALID_ARGUMENT ? EXIT_STATUS_USAGE : EXIT_STATUS_FAILED;
}

#endif
