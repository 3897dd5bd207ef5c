#include "cluster.h"

#include "base/error.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static json_t *address(const char *host, uint64_t port)
{
    if (host[0] != '[' && strchr(host, ':'))
        return json_sprintf("[%s]:%u", host, (unsigned)port);
    return json_sprintf("%s:%u", host, (unsigned)port);
}

static json_t *device_list(const char *names)
{
    json_t *list = json_array();
    for (;;) {
        size_t length = strcspn(names, ",");
        if (json_array_append_new(list, json_stringn(names, length))) {
            json_decref(list);
            return NULL;
        }
        if (!names[length])
            return list;
        names += length + 1;
    }
}

/* The value is JSON if it parses as that, and a string otherwise. Returns 0 on success. */
static int set_plugin_option(json_t *transport, const struct plugin_option *option)
{
    json_t *value = json_loads(option->value, JSON_DECODE_ANY, NULL);
    char *key = strndup(option->key, option->key_length);
    int failed = json_object_set_new(transport, key, value ? value : json_string(option->value));
    free(key);
    return failed;
}

static json_t *transport_list(const struct options *options)
{
    if (!options->plugin)
        return json_array();
    json_t *transport = json_pack("{ss}", "plugin", options->plugin);
    int failed = options->devices && json_object_set_new(transport, "devices", device_list(options->devices));
    for (size_t i = 0; i < options->plugin_option_count; i++)
        failed |= set_plugin_option(transport, &options->plugin_options[i]);
    if (failed) {
        json_decref(transport);
        return NULL;
    }
    return json_pack("[o]", transport);
}

static char *config_text(const struct options *options)
{
    bool is_client = options->server != NULL;
    json_t *cluster =
        json_pack("{s[o]s[o]}", "server", address(is_client ? options->server : options->bind, options->port),
                  "client", address(is_client ? options->bind : "localhost", 0));
    json_t *task = json_pack("{sssi}", "type", is_client ? "client" : "server", "index", 0);
    /* A figure for a plugin must never be gRPC's. */
    json_t *config = json_pack("{sosososb}", "cluster", cluster, "task", task, "transports",
                               transport_list(options), "fallback", !options->plugin);
    char *text = json_dumps(config, 0);
    json_decref(config);
    return text;
}

dtf_code cluster_create_node(const struct options *options, dtf_node **node, dtf_error *error)
{
    char *text = config_text(options);
    if (!text)
        return error_set(error, DTF_INVALID_ARGUMENT, "make the node's config: an argument is not UTF-8");
    dtf_config *config = NULL;
    dtf_code code = dtf_config_parse(text, strlen(text), &config, error);
    free(text);
    if (code)
        return code;
    dtf_config_set_listening(config, !options->server);
    code = dtf_node_create(config, node, error);
    dtf_config_free(config);
    return code;
}
