/* dtf: publishes checkpoints, pulls them, shows a node's statistics, and diagnoses and checks RDMA. */
#include "commands.h"
#include "message.h"
#include "units.h"

#include <dtf/node.h>

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

/* A server keeps as many of its files open as the limit allows, and the usual soft one is 1024. */
static void raise_open_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Memory that runs out under this limit would otherwise look like the machine's fault. */
static void blame_address_limit(dtf_error *error)
{
    struct rlimit limit;
    if (strstr(error->message, "out of memory") && getrlimit(RLIMIT_AS, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        message_format(error, error->code, "%s; `ulimit -v` allows only %s", error->message,
                       units_size(limit.rlim_cur).text);
}

static enum exit_status run(const struct options *options, dtf_error *error)
{
    if (options->version) {
        printf("dtf %s\n", dtf_version());
        return EXIT_STATUS_OK;
    }
    if (options->help) {
        options_print_help(stdout, options->command);
        return EXIT_STATUS_OK;
    }
    raise_open_file_limit();
    static enum exit_status (*const commands[])(const struct options *,
                                                dtf_error *) = {[COMMAND_SERVE] = serve_run,
                                                                [COMMAND_PULL] = pull_run,
                                                                [COMMAND_STATUS] = status_run,
                                                                [COMMAND_DOCTOR] = doctor_run,
                                                                [COMMAND_CHECK] = check_run};
    return commands[options->command](options, error);
}

int main(int argc, char **argv)
{
    /* A closed pipe and a file-size limit are then errors like any other, which are cleaned up after. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* So that the lines of processes that share a terminal don't mingle. */
    setvbuf(stderr, NULL, _IOLBF, 0);

    struct options options;
    dtf_error error = {0};
    enum exit_status status =
        exit_status_of(options_parse(argc, (const char *const *)argv, &options, &error));
    if (status == EXIT_STATUS_OK)
        status = run(&options, &error);
    if (status == EXIT_STATUS_OK && fflush(stdout) != 0)
        status = exit_status_of(FAIL(&error, DTF_UNKNOWN, "write to standard output: %m"));
    if (status != EXIT_STATUS_OK) {
        blame_address_limit(&error);
        message_print(stderr, "dtf: %s", error.message);
    }
    return (int)status;
}
