/* Changing, copying and reading a parsed config. */
#include "control/config/config_private.h"

dtf_code dtf_config_set_task(dtf_config *config, const char *task, dtf_error *error)
{
    if (!config || !task)
        return config_invalid(error, "set the node's task: the config or the task is NULL");
    dtf_error cause;
    dtf_code code = config_choose_task(config, task, &cause);
    return code == DTF_OK ? code : error_set(error, code, "set the node's task: %s", cause.message);
}

void dtf_config_set_listening(dtf_config *config, bool listening)
{
    config->listening = listening;
}

void dtf_config_set_relaying(dtf_config *config, bool relaying)
{
    config->relaying = relaying;
}

void dtf_config_clear_transports(dtf_config *config)
{
    config->transport_count = 0;
}

dtf_code config_copy(const dtf_config *config, dtf_config **copied, dtf_error *error)
{
    dtf_config *copy;
    dtf_code code = dtf_config_parse(config->text, config->text_size, &copy, error);
    if (code != DTF_OK)
        return code;
    if (config->self)
        code = dtf_config_set_task(copy, config->self->name, error);
    if (code != DTF_OK || (code = config_copy_credentials(config, copy, error)) != DTF_OK) {
        dtf_config_free(copy);
        return code;
    }
    copy->listening = config->listening;
    copy->relaying = config->relaying;
    copy->transport_count = config->transport_count;
    *copied = copy;
    return DTF_OK;
}

dtf_code config_check(const dtf_config *config, dtf_error *error)
{
    if (!config->listening || config->self)
        return DTF_OK;
    if (config->task_count == 0)
        return config_invalid(error,
                              "create a node that listens: the config has no tasks; add \"cluster\" and "
                              "\"task\"");
    return config_invalid(
        error,
        "create a node that listens: the config does not say which task it is; add \"task\", or "
        "choose one such as %s",
        config->tasks[0].name);
}

const struct config_task *config_tasks(const dtf_config *config, size_t *count)
{
    *count = config->task_count;
    return config->tasks;
}

const struct config_task *config_self(const dtf_config *config)
{
    return config->self;
}

bool config_listening(const dtf_config *config)
{
    return config->listening && (!config->self || config->self->address);
}

bool config_relaying(const dtf_config *config)
{
    return config->relaying;
}

const char *config_listen_host(const dtf_config *config)
{
    if (config->listen_host)
        return config->listen_host;
    return config->self ? config->self->host : NULL;
}

bool config_names_listen_host(const dtf_config *config)
{
    return config->listen_host != NULL;
}

const struct router_transport *config_transports(const dtf_config *config, size_t *count)
{
    *count = config->transport_count;
    return config->transports;
}

bool config_fallback(const dtf_config *config)
{
    return config->fallback;
}

const struct config_task *config_coordinator(const dtf_config *config)
{
    return config->coordinator ? config->coordinator : config_default_coordinator(config);
}

uint32_t config_retries(const dtf_config *config)
{
    return config->retries;
}

uint32_t config_peer_timeout_ms(const dtf_config *config)
{
    return config->peer_timeout_ms;
}

const struct credential_paths *config_credentials(const dtf_config *config)
{
    return &config->credentials;
}
