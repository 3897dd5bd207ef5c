/* Where a node's credentials are. No error here shows a value, which may be a secret in the wrong place. */
#include "base/macros.h"
#include "base/sized.h"
#include "control/config/config_private.h"

#include <limits.h>
#include <string.h>

static dtf_code keep_path(dtf_config *config, const char *what, const char *path, const char **kept,
                          dtf_error *error)
{
    if (!path)
        return config_invalid(error, "%s is missing; TLS needs \"ca\", \"certificate\" and \"key\"", what);
    if (strstr(path, "-----BEGIN") || strlen(path) >= PATH_MAX)
        return config_invalid(error, "%s must be the path of a file, not its contents", what);
    struct span trimmed = span_of(path);
    if (trimmed.length == 0)
        return config_invalid(error, "%s is empty; give the path of a file", what);
    *kept = config_print(config, "%.*s", trimmed.length, trimmed.start);
    return *kept ? DTF_OK : config_no_memory(error);
}

static dtf_code keep_server_name(dtf_config *config, const char *name, const char **kept, dtf_error *error)
{
    char host[ADDRESS_MAX_HOST + 1];
    if (config_parse_host(name, host, NULL) != DTF_OK)
        return config_invalid(error, "\"server_name\" in \"tls\" must be a host name, without a port");
    *kept = config_print(config, "%s", host);
    return *kept ? DTF_OK : config_no_memory(error);
}

static dtf_code keep_tls(dtf_config *config, const dtf_tls_options *tls, dtf_error *error)
{
    struct credential_paths files = {.token = config->credentials.token,
                                     .admit_anyone = config->credentials.admit_anyone};
    dtf_code code = keep_path(config, "\"ca\" in \"tls\"", tls->ca, &files.ca, error);
    if (code == DTF_OK)
        code = keep_path(config, "\"certificate\" in \"tls\"", tls->certificate, &files.certificate, error);
    if (code == DTF_OK)
        code = keep_path(config, "\"key\" in \"tls\"", tls->key, &files.key, error);
    if (code == DTF_OK && tls->server_name)
        code = keep_server_name(config, tls->server_name, &files.server_name, error);
    if (code == DTF_OK)
        config->credentials = files;
    return code;
}

static dtf_code read_tls(dtf_config *config, json_t *tls, dtf_error *error)
{
    static const char *const keys[] = {"ca", "certificate", "key", "server_name"};
    if (!json_is_object(tls))
        return config_invalid(error, "\"tls\" must be {\"ca\": FILE, \"certificate\": FILE, \"key\": FILE}");
    dtf_code code = value_check_keys(tls, " in \"tls\"", keys, COUNT_OF(keys), error);
    if (code != DTF_OK)
        return code;
    dtf_tls_options options = {0};
    const char **fields[] = {&options.ca, &options.certificate, &options.key, &options.server_name};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *value = value_member(tls, keys[i]);
        if (value && !json_is_string(value))
            return config_invalid(error, "\"%s\" in \"tls\" must be a string", keys[i]);
        *fields[i] = json_string_value(value);
    }
    return keep_tls(config, &options, error);
}

dtf_code config_read_credentials(dtf_config *config, json_t *root, dtf_error *error)
{
    const json_t *token = value_member(root, "token_file");
    json_t *tls = value_member(root, "tls");
    const json_t *admit = value_member(root, "admit");
    if (admit && !(json_is_string(admit) && span_is(span_of(json_string_value(admit)), "anyone")))
        return config_invalid(
            error, "\"admit\" can only be \"anyone\"; leave it out to admit those who have the token");
    config->credentials.admit_anyone = admit != NULL;
    if (token && !json_is_string(token))
        return config_invalid(error, "\"token_file\" must be the path of a file");
    dtf_code code = DTF_OK;
    if (token)
        code =
            keep_path(config, "\"token_file\"", json_string_value(token), &config->credentials.token, error);
    return code == DTF_OK && tls ? read_tls(config, tls, error) : code;
}

dtf_code config_copy_credentials(const dtf_config *config, dtf_config *copy, dtf_error *error)
{
    const struct credential_paths *files = &config->credentials;
    copy->credentials.admit_anyone = files->admit_anyone;
    dtf_code code = files->token ? dtf_config_set_token_file(copy, files->token, error) : DTF_OK;
    dtf_tls_options tls = {sizeof tls, files->ca, files->certificate, files->key, files->server_name};
    return code == DTF_OK && files->ca ? keep_tls(copy, &tls, error) : code;
}

void dtf_config_admit_anyone(dtf_config *config)
{
    config->credentials.admit_anyone = true;
}

dtf_code dtf_config_set_token_file(dtf_config *config, const char *path, dtf_error *error)
{
    if (!config || !path)
        return config_invalid(error, "set the token file: the config or the path is NULL");
    return keep_path(config, "set the token file: the value", path, &config->credentials.token, error);
}

dtf_code dtf_config_set_tls(dtf_config *config, const dtf_tls_options *options, dtf_error *error)
{
    if (!config || !options)
        return config_invalid(error, "turn on TLS: the config or the options are NULL");
    if (options->struct_size < sizeof *options)
        return refuse_unsized("turn on TLS", "options", error);
    dtf_error cause;
    dtf_code code = keep_tls(config, options, &cause);
    return code == DTF_OK ? code : error_set(error, code, "turn on TLS: %s", cause.message);
}
