/* The plugins that a config names, their options, and whether gRPC may stand in for them. */
#include "base/macros.h"
#include "control/config/config_private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define OPTION_TYPES "a string, a number, true, false, or a list of those without commas"

static dtf_code read_rpc_layer(dtf_config *config, const json_t *value, dtf_error *error)
{
    static const struct {
        const char *protocol;
        const char *plugins[2];
    } layers[] = {{"grpc", {NULL}},
                  {"grpc+auto", {"libdtf_shm.so", "libdtf_rdma.so"}},
                  {"grpc+rdma", {"libdtf_rdma.so"}},
                  {"grpc+shm", {"libdtf_shm.so"}}};
    if (!json_is_string(value))
        return value_wrong_type("\"rpc_layer\"", "a string, such as \"grpc+rdma\"", value, error);
    struct span protocol = span_of(json_string_value(value));
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        if (span_is(protocol, layers[i].protocol)) {
            for (size_t j = 0; j < COUNT_OF(layers[i].plugins) && layers[i].plugins[j]; j++)
                config->transports[config->transport_count++].plugin = layers[i].plugins[j];
            return DTF_OK;
        }
    return config_invalid(error,
                          "no plugin serves the protocol \"%.100s\" in \"rpc_layer\"; use \"grpc+auto\", "
                          "\"grpc+rdma\", \"grpc+shm\" or \"grpc\", or name a plugin in \"transports\"",
                          json_string_value(value));
}

static bool write_scalar(FILE *out, const json_t *value)
{
    if (json_is_string(value)) {
        struct span text = span_of(json_string_value(value));
        fwrite(text.start, 1, (size_t)text.length, out);
        return true;
    }
    uint32_t whole;
    if (value_to_number(value, UINT32_MAX, &whole)) /* 64.0 too. */
        return fprintf(out, "%u", whole) > 0;
    return (json_is_number(value) || json_is_boolean(value)) &&
           json_dumpf(value, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)) == 0;
}

static bool write_value(FILE *out, const json_t *value)
{
    if (!json_is_array(value))
        return write_scalar(out, value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (i > 0)
            fputc(',', out);
        if ((json_is_string(item) && strchr(json_string_value(item), ',')) || !write_scalar(out, item))
            return false;
    }
    return true;
}

static dtf_code read_option(dtf_config *config, const char *key, const json_t *value, dtf_option *option,
                            dtf_error *error)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return config_no_memory(error);
    bool valid = write_value(out, value);
    bool written = !ferror(out);
    if (fclose(out) == 0 && written && text)
        *option = (dtf_option){config_print(config, "%s", key), config_print(config, "%s", text)};
    free(text);
    if (!option->key || !option->value)
        return config_no_memory(error);
    if (valid)
        return DTF_OK;
    char what[128];
    snprintf(what, sizeof what, "the plugin option \"%.100s\"", key);
    return value_wrong_type(what, OPTION_TYPES, value, error);
}

static dtf_code read_options(dtf_config *config, json_t *entry, struct router_transport *transport,
                             dtf_error *error)
{
    if (json_object_size(entry) > CONFIG_MAX_OPTIONS + 1)
        return config_invalid(error, "plugin %s has more than %d options", transport->plugin,
                              CONFIG_MAX_OPTIONS);
    dtf_option *options = config_allocate(config, json_object_size(entry), sizeof *options);
    if (!options)
        return config_no_memory(error);
    transport->options = options;
    const char *key;
    json_t *value;
    json_object_foreach(entry, key, value) {
        if (strcmp(key, "plugin") == 0 || json_is_null(value))
            continue;
        dtf_code code = read_option(config, key, value, &options[transport->option_count++], error);
        if (code != DTF_OK)
            return code;
    }
    return DTF_OK;
}

static dtf_code read_entry(dtf_config *config, json_t *entry, struct router_transport *transport,
                           dtf_error *error)
{
    const json_t *plugin = json_is_object(entry) ? value_member(entry, "plugin") : entry;
    if (!plugin)
        return config_invalid(error, "an entry of \"transports\" has no \"plugin\"; add one such as "
                                     "\"plugin\": \"libdtf_rdma.so\"");
    struct span name = span_of(json_is_string(plugin) ? json_string_value(plugin) : "");
    if (name.length == 0)
        return value_wrong_type("a plugin in \"transports\"", "a name or a path, such as \"libdtf_rdma.so\"",
                                plugin, error);
    *transport = (struct router_transport){.plugin = config_print(config, "%.*s", name.length, name.start)};
    if (!transport->plugin)
        return config_no_memory(error);
    return json_is_object(entry) ? read_options(config, entry, transport, error) : DTF_OK;
}

static dtf_code read_list(dtf_config *config, const json_t *list, dtf_error *error)
{
    if (!json_is_array(list))
        return value_wrong_type("\"transports\"", "a list, such as [{\"plugin\": \"libdtf_rdma.so\"}]", list,
                                error);
    if (json_array_size(list) > ROUTER_MAX_TRANSPORTS)
        return config_invalid(error, "\"transports\" has more than %d entries", ROUTER_MAX_TRANSPORTS);
    config->transport_count = json_array_size(list);
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < config->transport_count; i++)
        code = read_entry(config, json_array_get(list, i), &config->transports[i], error);
    return code;
}

static bool means(const json_t *value, bool truth)
{
    if (json_is_boolean(value))
        return json_is_true(value) == truth;
    if (json_is_integer(value))
        return json_integer_value(value) == truth;
    const char *text = json_string_value(value);
    return text && (strcasecmp(text, truth ? "true" : "false") == 0 || strcmp(text, truth ? "1" : "0") == 0);
}

dtf_code config_read_transports(dtf_config *config, json_t *root, dtf_error *error)
{
    const json_t *rpc_layer = value_member(root, "rpc_layer");
    const json_t *list = value_member(root, "transports");
    const json_t *fallback = value_member(root, "fallback");
    config->fallback = !fallback || means(fallback, true);
    if (!config->fallback && !means(fallback, false))
        return value_wrong_type("\"fallback\"", "true or false", fallback, error);
    /* Whoever forbids gRPC did not mean to get it by default. */
    if (!config->fallback && !rpc_layer && !list)
        return config_invalid(error, "\"fallback\" is false, but no transport is named; add "
                                     "\"rpc_layer\": \"grpc+rdma\", or \"transports\"");
    dtf_code code = rpc_layer ? read_rpc_layer(config, rpc_layer, error) : DTF_OK;
    return code == DTF_OK && list ? read_list(config, list, error) : code;
}
