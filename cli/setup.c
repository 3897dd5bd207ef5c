#include "setup.h"

#include "message.h"

#include <stdlib.h>
#include <string.h>

#define LISTEN_JOB "server"
#define FIRST_UNPRIVILEGED_PORT 1024

long setup_port(const char *text)
{
    const char *colon = strrchr(text, ':');
    if (!colon || colon == text || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")])
        return -1;
    long port = strtol(colon + 1, NULL, 10);
    return port <= UINT16_MAX ? port : -1;
}

/* "ps:0" and "node7:2222" have the same form. Taking the first for a host would wait out the timeout. */
static bool looks_like_task(const char *peer)
{
    return setup_port(peer) < FIRST_UNPRIVILEGED_PORT && !strpbrk(peer, ".[") &&
           strncmp(peer, "localhost:", strlen("localhost:")) != 0;
}

dtf_code setup_parse(json_t *root, dtf_config **config, dtf_error *error)
{
    char *text = json_dumps(root, 0);
    json_decref(root);
    if (!text)
        return FAIL(error, DTF_INVALID_ARGUMENT, "the address is not UTF-8, or memory ran out");
    dtf_code code = dtf_config_parse(text, strlen(text), config, error);
    free(text);
    return code;
}

static const char *default_transport(const struct options *options)
{
    /* A plugin's payloads are not encrypted, so one who asks for TLS gets a plugin only by name. The doctor
     * moves none of the user's data. */
    if (options->tls.ca && options->command != COMMAND_DOCTOR)
        return "grpc";
    const char *devices = getenv("DTF_DEVICES");
    /* Plain `dtf doctor` asks whether this host is ready for RDMA, and scripts rely on its exit status. */
    bool checks_host = options->command == COMMAND_DOCTOR && !options->peer;
    return (devices && devices[0]) || checks_host ? "rdma" : "auto";
}

static json_t *rpc_layer(const struct options *options)
{
    const char *transport = options->transport ? options->transport : default_transport(options);
    return strcmp(transport, "grpc") == 0 ? json_string(transport) : json_sprintf("grpc+%s", transport);
}

static dtf_code config_for_listening(const struct options *options, dtf_config **config, dtf_error *error)
{
    const char *address = options->listen;
    if (setup_port(address) < 0)
        return FAIL(error, DTF_INVALID_ARGUMENT, "--listen takes HOST:PORT, not " QUOTED, address);
    return setup_parse(json_pack("{s:o, s:{s:[s]}, s:{s:s, s:i}}", "rpc_layer", rpc_layer(options), "cluster",
                                 LISTEN_JOB, address, "task", "type", LISTEN_JOB, "index", 0),
                       config, error);
}

static dtf_code load_config(const struct options *options, dtf_config **config, dtf_error *error)
{
    if (options->peer && setup_port(options->peer) < 0)
        return FAIL(error, DTF_INVALID_ARGUMENT, "the server must be JOB:INDEX or HOST:PORT, not " QUOTED,
                    options->peer);
    if (options->listen)
        return config_for_listening(options, config, error);
    const char *inherited = getenv("TF_CONFIG");
    bool has_config = options->config || (inherited && inherited[0]);
    if (has_config && options->transport)
        return FAIL(
            error, DTF_INVALID_ARGUMENT,
            "--transport can't go with --config or TF_CONFIG; name the transport in its \"rpc_layer\"");
    if (has_config)
        return dtf_config_read(options->config, config, error);

    if (options->command == COMMAND_SERVE)
        return FAIL(
            error, DTF_INVALID_ARGUMENT,
            "serve: no address to listen on; give --listen HOST:PORT or --config FILE, or set TF_CONFIG");
    if (options->task || (options->peer && looks_like_task(options->peer)))
        return FAIL(error, DTF_INVALID_ARGUMENT,
                    "the task %s needs a cluster; give --config FILE or set TF_CONFIG, or use only HOST:PORT",
                    options->task ? options->task : options->peer);
    return setup_parse(json_pack("{s:o}", "rpc_layer", rpc_layer(options)), config, error);
}

dtf_code setup_credentials(const struct options *options, dtf_config *config, dtf_error *error)
{
    if (options->admit_anyone)
        dtf_config_admit_anyone(config);
    if (options->token_file && dtf_config_set_token_file(config, options->token_file, error))
        return error->code;
    return options->tls.ca ? dtf_config_set_tls(config, &options->tls, error) : DTF_OK;
}

dtf_code setup_config(const struct options *options, dtf_config **config, dtf_error *error)
{
    *config = NULL;
    dtf_code code = load_config(options, config, error);
    if (code == DTF_OK && options->task)
        code = dtf_config_set_task(*config, options->task, error);
    if (code == DTF_OK)
        code = setup_credentials(options, *config, error);
    if (code == DTF_OK)
        return DTF_OK;
    dtf_config_free(*config);
    /* A config that can't be read is as bad as one that can't be parsed. */
    return error->code = DTF_INVALID_ARGUMENT;
}

dtf_code setup_node(const struct options *options, dtf_node **node, dtf_error *error)
{
    dtf_config *config;
    dtf_code code = setup_config(options, &config, error);
    if (code)
        return code;
    dtf_config_set_listening(config, options->command == COMMAND_SERVE);
    dtf_config_set_relaying(config, options->relay);
    if (options->command == COMMAND_STATUS)
        dtf_config_clear_transports(config);
    code = dtf_node_create(config, node, error);
    dtf_config_free(config);
    return code;
}
