#include "options.h"

#include "message.h"

#include <stdlib.h>
#include <string.h>

#define MIN_TIMEOUT_SECONDS 0.001
#define MAX_TIMEOUT_SECONDS 1000000
#define MAX_SHOWN_OPTION 100
#define PULL_TIMEOUT_MS 60000
#define RECONNECT_MS 10000
#define STATUS_TIMEOUT_MS 10000
#define DOCTOR_TIMEOUT_MS 30000
#define CHECK_TIMEOUT_MS 60000

#define CREDENTIALS_USAGE                                                                                    \
    "[--admit anyone] [--token-file FILE] [--tls-ca FILE --tls-cert FILE --tls-key FILE]"

#define SERVE (1U << COMMAND_SERVE)
#define PULL (1U << COMMAND_PULL)
#define STATUS (1U << COMMAND_STATUS)
#define DOCTOR (1U << COMMAND_DOCTOR)
#define CHECK (1U << COMMAND_CHECK)
#define ALL (SERVE | PULL | STATUS | DOCTOR | CHECK)

static const struct {
    const char *name;
    const char *summary;
    const char *usage;
} commands[] = {
    [COMMAND_SERVE] = {"serve", "Publish a checkpoint, which is any file or folder, until SIGTERM or SIGINT",
                       "[--config FILE] [--task JOB:INDEX] [--listen HOST:PORT] [--publish MODEL]\n"
                       "                 [--follow-links] [--exclude GLOB]... [--transport NAME]"},
    [COMMAND_PULL] =
        {"pull", "Make an exact copy of what a server publishes, or change nothing",
         "[--config FILE] [--task JOB:INDEX] --from SERVER --out COPY [--transport NAME]\n"
         "                [--delete | --keep] [--exclude GLOB]... [--relay]\n"
         "                [--via recv-tensor|recv-buf] [--timeout SECONDS] [--reconnect SECONDS] [--json]"},
    [COMMAND_STATUS] = {"status", "Show what a running node has moved, which way, and what it waits for",
                        "[--config FILE] --of SERVER [--timeout SECONDS] [--json | --prometheus]"},
    [COMMAND_DOCTOR] = {"doctor",
                        "Find out whether the transports work here and with a peer, and how to fix them",
                        "[--config FILE] [--task JOB:INDEX] [--peer SERVER] [--transport NAME]\n"
                        "                  [--timeout SECONDS] [--json]"},
    [COMMAND_CHECK] = {"check", "Test RDMA between two hosts, compare it with perftest, and write a report",
                       "--listen HOST:PORT | --peer HOST:PORT\n"
                       "                 [--out FILE] [--config FILE] [--timeout SECONDS]"},
};

enum flag {
    CONFIG,
    TASK,
    LISTEN,
    PUBLISH,
    FOLLOW_LINKS,
    FROM,
    OF,
    PEER,
    OUT,
    CHECK_LISTEN,
    CHECK_PEER,
    CHECK_OUT,
    CHECK_CONFIG,
    DELETE,
    KEEP,
    EXCLUDE,
    RELAY,
    VIA,
    TIMEOUT,
    RECONNECT,
    JSON,
    PROMETHEUS,
    TRANSPORT,
    ADMIT,
    TOKEN_FILE,
    TLS_CA,
    TLS_CERT,
    TLS_KEY,
    TLS_NAME,
    FLAG_COUNT
};

static const struct {
    const char *name;
    const char *value; /* NULL if it takes none. */
    unsigned allowed;
    unsigned required;
    const char *help;
} flags[FLAG_COUNT] = {
    [CONFIG] = {"--config", "FILE", ALL & ~CHECK, 0, "the server config (default: $TF_CONFIG)"},
    [TASK] = {"--task", "JOB:INDEX", SERVE | PULL | DOCTOR, 0, "this node's task, instead of the config's"},
    [LISTEN] = {"--listen", "HOST:PORT", SERVE, 0, "serve here without a config; port 0 picks a free one"},
    [PUBLISH] = {"--publish", "MODEL", SERVE, 0, "any file or folder"},
    [FOLLOW_LINKS] = {"--follow-links", NULL, SERVE, 0, "also serve what links outside the folder lead to"},
    [FROM] = {"--from", "SERVER", PULL, PULL, "JOB:INDEX, or HOST:PORT, which needs no config"},
    [OF] = {"--of", "SERVER", STATUS, STATUS, "JOB:INDEX, or HOST:PORT, which needs no config"},
    [PEER] = {"--peer", "SERVER", DOCTOR, 0, "try a transfer on each rail from this JOB:INDEX or HOST:PORT"},
    [OUT] = {"--out", "COPY", PULL, PULL, "the file or folder to write"},
    [CHECK_LISTEN] = {"--listen", "HOST:PORT", CHECK, 0,
                      "wait here for one check; it uses the next two ports too"},
    [CHECK_PEER] = {"--peer", "HOST:PORT", CHECK, 0, "run the check with the end that listens there"},
    [CHECK_OUT] = {"--out", "FILE", CHECK, 0, "write the report here (default: standard output)"},
    [CHECK_CONFIG] = {"--config", "FILE", CHECK, 0, "take the RDMA options and credentials from this config"},
    [DELETE] = {"--delete", NULL, PULL, 0, "remove the copy's files that the source lacks"},
    [KEEP] = {"--keep", NULL, PULL, 0, "keep them"},
    [EXCLUDE] = {"--exclude", "GLOB", SERVE | PULL, 0, "leave out such names, or paths; may be repeated"},
    [RELAY] = {"--relay", NULL, PULL, 0, "share the bytes with the others that pull with --relay"},
    [VIA] = {"--via", "METHOD", PULL, 0, "recv-tensor (default) or recv-buf"},
    [TIMEOUT] = {"--timeout", "SECONDS", ALL & ~SERVE, 0,
                 "give up after so long without progress (pull and check: 60, status: 10, doctor: 30)"},
    [RECONNECT] = {"--reconnect", "SECONDS", PULL, 0,
                   "wait so long for a lost server to come back (default: 10)"},
    [JSON] = {"--json", NULL, PULL | STATUS | DOCTOR, 0, "print the result as one JSON object"},
    [PROMETHEUS] = {"--prometheus", NULL, STATUS, 0, "print the result in Prometheus' text format"},
    [TRANSPORT] = {"--transport", "NAME", SERVE | PULL | DOCTOR, 0,
                   "without a config: auto (default), rdma, shm or grpc (default with TLS)"},
    [ADMIT] = {"--admit", "anyone", ALL, 0, "use no token, as is needed with a TensorFlow task"},
    [TOKEN_FILE] = {"--token-file", "FILE", ALL, 0,
                    "the token that both ends must have (default: ~/.config/dtf/token)"},
    [TLS_CA] = {"--tls-ca", "FILE", ALL, 0, "use TLS, with peers that this CA has signed"},
    [TLS_CERT] = {"--tls-cert", "FILE", ALL, 0, "this node's certificate"},
    [TLS_KEY] = {"--tls-key", "FILE", ALL, 0, "its private key"},
    [TLS_NAME] = {"--tls-name", "NAME", ALL & ~SERVE, 0,
                  "what the server's certificate names (default: its host)"},
};

void options_print_help(FILE *stream, enum command command)
{
    if (command == COMMAND_NONE) {
        fputs("usage: dtf COMMAND [OPTION...]\n       dtf --help | --version\n\n"
              "Move tensors between machines over RDMA.\n\n",
              stream);
        for (int i = COMMAND_SERVE; i <= COMMAND_CHECK; i++)
            fprintf(stream, "  %-7s %s\n", commands[i].name, commands[i].summary);
        fputs("\nOne transfer needs no config:\n"
              "  dtf serve --listen 192.0.2.1:2222 --publish model.safetensors\n"
              "  dtf pull --from 192.0.2.1:2222 --out copy.safetensors\n\n"
              "`dtf COMMAND --help` lists a command's options.\n",
              stream);
    } else {
        fprintf(stream, "usage: dtf %s %s\n%*s%s\n\n%s.\n\n", commands[command].name, commands[command].usage,
                (int)(strlen("usage: dtf  ") + strlen(commands[command].name)), "", CREDENTIALS_USAGE,
                commands[command].summary);
        for (int i = 0; i < FLAG_COUNT; i++) {
            if (flags[i].allowed & (1U << command))
                fprintf(stream, "  %-14s %-9s  %s\n", flags[i].name, flags[i].value ? flags[i].value : "",
                        flags[i].help);
        }
        fputc('\n', stream);
    }
    fputs("Exit status: 0 on success, 1 on failure, 2 on bad usage or config.\n", stream);
}

static bool is_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

/* FLAG_COUNT if the command has no such flag. */
static enum flag find_flag(enum command command, const char *word, size_t length)
{
    enum flag flag = 0;
    while (flag < FLAG_COUNT &&
           !((flags[flag].allowed & (1U << command)) && strlen(flags[flag].name) == length &&
             !memcmp(flags[flag].name, word, length)))
        flag++;
    return flag;
}

static dtf_code read_flags(int argc, const char *const *argv, struct options *options, const char **values,
                           dtf_error *error)
{
    for (int i = 2; i < argc && !options->help; i++) {
        const char *word = argv[i];
        options->help = is_help(word);
        if (options->help)
            break;
        size_t length = strcspn(word, "=");
        enum flag flag = find_flag(options->command, word, length);
        /* Without its value, which in --token=... would be a secret. */
        if (flag == FLAG_COUNT && word[0] == '-')
            return FAIL(error, DTF_INVALID_ARGUMENT, "unknown option \"%.*s\"",
                        length < MAX_SHOWN_OPTION ? (int)length : MAX_SHOWN_OPTION, word);
        if (flag == FLAG_COUNT)
            return FAIL(error, DTF_INVALID_ARGUMENT, "unexpected argument " QUOTED, word);
        if (values[flag] && flag != EXCLUDE)
            return FAIL(error, DTF_INVALID_ARGUMENT, "%s is given twice", flags[flag].name);
        if (flag == EXCLUDE && options->exclude_count == MAX_EXCLUDES)
            return FAIL(error, DTF_INVALID_ARGUMENT, "--exclude is given more than %d times", MAX_EXCLUDES);
        if (!flags[flag].value && word[length])
            return FAIL(error, DTF_INVALID_ARGUMENT, "%s takes no value", flags[flag].name);
        if (!flags[flag].value)
            values[flag] = word;
        else if (word[length])
            values[flag] = word + length + 1;
        else
            values[flag] = i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0 ? argv[++i] : "";
        if (!values[flag][0])
            return FAIL(error, DTF_INVALID_ARGUMENT, "%s needs a value: %s", flags[flag].name,
                        flags[flag].value);
        if (flag == EXCLUDE)
            options->excludes[options->exclude_count++] = values[flag];
    }
    return DTF_OK;
}

static dtf_code parse_seconds(enum flag flag, const char *text, double least, int *ms, dtf_error *error)
{
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= least && seconds <= MAX_TIMEOUT_SECONDS))
        return FAIL(error, DTF_INVALID_ARGUMENT, "%s takes seconds from %g to %d, not " QUOTED,
                    flags[flag].name, least, MAX_TIMEOUT_SECONDS, text);
    *ms = (int)(seconds * 1000);
    return DTF_OK;
}

static dtf_code interpret(const char *const *values, struct options *options, dtf_error *error)
{
    for (int i = 0; i < FLAG_COUNT; i++) {
        if ((flags[i].required & (1U << options->command)) && !values[i])
            return FAIL(error, DTF_INVALID_ARGUMENT, "%s %s is required", flags[i].name, flags[i].value);
    }
    if (values[LISTEN] && (values[CONFIG] || values[TASK]))
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "--listen stands in for a config, so it can't go with --config or --task");
    if ((values[TLS_CA] || values[TLS_CERT] || values[TLS_KEY] || values[TLS_NAME]) &&
        !(values[TLS_CA] && values[TLS_CERT] && values[TLS_KEY]))
        return FAIL(error, DTF_INVALID_ARGUMENT, "TLS needs all of --tls-ca, --tls-cert and --tls-key");
    if (options->command == COMMAND_CHECK && !values[CHECK_LISTEN] == !values[CHECK_PEER])
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "give --listen HOST:PORT on one host, and --peer HOST:PORT on the other");
    if (values[JSON] && values[PROMETHEUS])
        return FAIL(error, DTF_INVALID_ARGUMENT, "give --json or --prometheus, not both");
    if (values[DELETE] && values[KEEP])
        return FAIL(error, DTF_INVALID_ARGUMENT, "give --delete or --keep, not both");
    if (values[ADMIT] && strcmp(values[ADMIT], "anyone") != 0)
        return FAIL(error, DTF_INVALID_ARGUMENT, "--admit takes only anyone");
    const char *transport = options->transport = values[TRANSPORT];
    if (transport && strcmp(transport, "auto") != 0 && strcmp(transport, "rdma") != 0 &&
        strcmp(transport, "shm") != 0 && strcmp(transport, "grpc") != 0)
        return FAIL(error, DTF_INVALID_ARGUMENT, "--transport takes auto, rdma, shm or grpc, not " QUOTED,
                    transport);
    options->admit_anyone = values[ADMIT] != NULL;
    options->token_file = values[TOKEN_FILE];
    options->tls = (dtf_tls_options){sizeof options->tls, values[TLS_CA], values[TLS_CERT], values[TLS_KEY],
                                     values[TLS_NAME]};
    options->config = values[CONFIG];
    options->task = values[TASK];
    options->listen = values[LISTEN];
    options->publish = values[PUBLISH];
    options->peer = values[FROM] ? values[FROM] : values[OF] ? values[OF] : values[PEER];
    options->out = values[OUT];
    if (options->command == COMMAND_CHECK) {
        options->listen = values[CHECK_LISTEN];
        options->peer = values[CHECK_PEER];
        options->out = values[CHECK_OUT];
        options->config = values[CHECK_CONFIG];
    }
    options->follow_links = values[FOLLOW_LINKS] != NULL;
    options->extras = values[DELETE] ? DTF_EXTRAS_DELETE : values[KEEP] ? DTF_EXTRAS_KEEP : DTF_EXTRAS_REFUSE;
    options->relay = values[RELAY] != NULL;
    options->json = values[JSON] != NULL;
    options->prometheus = values[PROMETHEUS] != NULL;
    options->recv_buf = values[VIA] && strcmp(values[VIA], "recv-buf") == 0;
    if (values[VIA] && !options->recv_buf && strcmp(values[VIA], "recv-tensor") != 0)
        return FAIL(error, DTF_INVALID_ARGUMENT, "--via takes recv-tensor or recv-buf, not " QUOTED,
                    values[VIA]);
    static const int timeouts_ms[] = {[COMMAND_PULL] = PULL_TIMEOUT_MS,
                                      [COMMAND_STATUS] = STATUS_TIMEOUT_MS,
                                      [COMMAND_DOCTOR] = DOCTOR_TIMEOUT_MS,
                                      [COMMAND_CHECK] = CHECK_TIMEOUT_MS};
    options->timeout_ms = timeouts_ms[options->command];
    options->reconnect_ms = RECONNECT_MS;
    if (values[RECONNECT] && parse_seconds(RECONNECT, values[RECONNECT], 0, &options->reconnect_ms, error))
        return error->code;
    return values[TIMEOUT]
               ? parse_seconds(TIMEOUT, values[TIMEOUT], MIN_TIMEOUT_SECONDS, &options->timeout_ms, error)
               : DTF_OK;
}

dtf_code options_parse(int argc, const char *const *argv, struct options *options, dtf_error *error)
{
    *options = (struct options){0};
    if (argc < 2)
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "name a command: serve, pull, status, doctor or check; see `dtf --help`");
    options->help = is_help(argv[1]) || strcmp(argv[1], "help") == 0;
    options->version = strcmp(argv[1], "--version") == 0;
    if (options->help || options->version)
        return DTF_OK;
    for (enum command command = COMMAND_SERVE; command <= COMMAND_CHECK; command++) {
        if (strcmp(argv[1], commands[command].name) == 0)
            options->command = command;
    }
    if (options->command == COMMAND_NONE)
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "unknown command " QUOTED
                    ": there are serve, pull, status, doctor and check; see `dtf --help`",
                    argv[1]);

    const char *values[FLAG_COUNT] = {0};
    dtf_code code = read_flags(argc, argv, options, values, error);
    if (code == DTF_OK && !options->help)
        code = interpret(values, options, error);
    return code ? FAIL(error, code, "%s: %s; see `dtf %s --help`", argv[1], error->message, argv[1]) : DTF_OK;
}
