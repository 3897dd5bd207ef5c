/* From a file, the environment or a string to a config. */
#include "base/macros.h"
#include "base/silence.h"
#include "control/config/config_private.h"

#include <errno.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UTF8_MARK "\xef\xbb\xbf"
#define READ_SIZE (64 * KIB)

static bool starts_with(const char *text, size_t size, const char *mark)
{
    return size >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0;
}

/* Gives the size in UTF-8, which is at most half as much again, or -1. */
static ssize_t from_utf16(const char *units, size_t size, char *text)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (converter == (iconv_t)-1)
        return -1;
    char *end = text;
    size_t failed = iconv(converter, (char **)&units, &size, &end, &(size_t){2 * size});
    iconv_close(converter);
    return failed ? -1 : end - text;
}

static dtf_code keep_text(dtf_config *config, const char *json, size_t size, dtf_error *error)
{
    if (size > CONFIG_MAX_SIZE)
        return config_invalid(error, "it is larger than the limit of %u MiB", CONFIG_MAX_SIZE >> 20);
    /* What Windows PowerShell's ">" writes. A stray last byte is a line end that another tool has added. */
    bool utf16 = starts_with(json, size, "\xfe\xff") || starts_with(json, size, "\xff\xfe");
    char *text = config_allocate(config, utf16 ? 2 * size : size + 1, 1);
    if (!text)
        return config_no_memory(error);
    if (utf16) {
        ssize_t converted = from_utf16(json, size & ~(size_t)1, text);
        if (converted < 0)
            return config_invalid(error, "it can't be read as UTF-16 (%s); save it as UTF-8",
                                  strerror(errno));
        config->text_size = (size_t)converted;
    } else if (size > 0) {
        size_t mark = starts_with(json, size, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
        config->text_size = size - mark;
        memcpy(text, json + mark, config->text_size);
    }
    config->text = text;
    return DTF_OK;
}

/* For the habits of other languages. The fault's position is just past the token that is wrong. */
static const char *syntax_remedy(const dtf_config *config, const json_error_t *fault)
{
    if (fault->position < 1 || (size_t)fault->position > config->text_size)
        return "";
    char last = config->text[fault->position - 1];
    struct span before = span_trimmed(config->text, (size_t)fault->position - 1);
    if (json_error_code(fault) != json_error_invalid_syntax)
        return "";
    if ((last == '}' || last == ']') && before.length > 0 && before.start[before.length - 1] == ',')
        return "; remove the comma before it";
    if (strstr(fault->text, "near '/'") || strstr(fault->text, "near '#'"))
        return "; JSON has no comments";
    return strstr(fault->text, "near '''") ? "; strings take double quotes" : "";
}

static dtf_code describe_syntax_error(const dtf_config *config, const json_error_t *fault, dtf_error *error)
{
    if (json_error_code(fault) == json_error_out_of_memory)
        return config_no_memory(error);
    if (json_error_code(fault) == json_error_duplicate_key)
        return config_invalid(error, "line %d, column %d: a key, job or task is defined twice (%s); keep one",
                              fault->line, fault->column, fault->text);
    return config_invalid(error, "line %d, column %d: not valid JSON: %s%s", fault->line, fault->column,
                          fault->text, syntax_remedy(config, fault));
}

static dtf_code read_listen(dtf_config *config, const json_t *value, dtf_error *error)
{
    if (!json_is_string(value))
        return value_wrong_type("\"listen\"", "a host, such as \"0.0.0.0\"", value, error);
    char host[ADDRESS_MAX_HOST + 1];
    dtf_error cause;
    if (config_parse_host(json_string_value(value), host, &cause) != DTF_OK)
        return config_invalid(error, "\"listen\": %s", cause.message);
    config->listen_host = config_print(config, "%s", host);
    return config->listen_host ? DTF_OK : config_no_memory(error);
}

/* Leaves `*number` as it is if the key is absent. */
static dtf_code read_number(const json_t *root, const char *key, uint32_t least, uint32_t most,
                            uint32_t *number, dtf_error *error)
{
    const json_t *value = value_member(root, key);
    if (!value || (value_to_number(value, most, number) && *number >= least))
        return DTF_OK;
    char what[64];
    char wanted[sizeof "a whole number from 4294967295 to 4294967295"];
    snprintf(what, sizeof what, "\"%s\"", key);
    snprintf(wanted, sizeof wanted, "a whole number from %u to %u", least, most);
    return value_wrong_type(what, wanted, value, error);
}

static dtf_code read_root(dtf_config *config, json_t *root, dtf_error *error)
{
    static const char *const keys[] = {
        "cluster", "task", "rpc_layer", "transports", "fallback", "listen", "coordinator", "retries",
        "peer_timeout_ms", "admit", "token_file", "tls",
        /* TensorFlow and its launchers set these, and they mean nothing to us. */
        "environment", "session_master", "eval_session_master", "model_dir", "service", "job", "trial",
        "cloud"};
    if (!json_is_object(root))
        return value_wrong_type("it", "a JSON object", root, error);
    json_t *cluster = value_member(root, "cluster");
    json_t *task = value_member(root, "task");
    json_t *listen = value_member(root, "listen");
    json_t *coordinator = value_member(root, "coordinator");
    dtf_code code = value_check_keys(root, "", keys, COUNT_OF(keys), error);
    if (code == DTF_OK && cluster)
        code = config_read_cluster(config, cluster, error);
    if (code == DTF_OK && task)
        code = config_read_task(config, task, error);
    if (code == DTF_OK && listen)
        code = read_listen(config, listen, error);
    if (code == DTF_OK && coordinator)
        code = config_read_coordinator(config, coordinator, error);
    if (code == DTF_OK)
        code = read_number(root, "retries", 0, CONFIG_MAX_RETRIES, &config->retries, error);
    if (code == DTF_OK)
        code = read_number(root, "peer_timeout_ms", SILENCE_LEAST_TIMEOUT_MS, INT32_MAX,
                           &config->peer_timeout_ms, error);
    if (code == DTF_OK)
        code = config_read_credentials(config, root, error);
    return code == DTF_OK ? config_read_transports(config, root, error) : code;
}

static dtf_code read_text(dtf_config *config, dtf_error *error)
{
    if (span_trimmed(config->text, config->text_size).length == 0)
        return config_invalid(error, "it is empty; it must hold a JSON object");
    json_error_t fault;
    json_t *root =
        json_loadb(config->text, config->text_size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    if (!root)
        return describe_syntax_error(config, &fault, error);
    dtf_code code = read_root(config, root, error);
    json_decref(root);
    return code;
}

/* `origin` names the config in an error. */
static dtf_code parse(const char *origin, const char *json, size_t size, dtf_config **parsed,
                      dtf_error *error)
{
    dtf_error cause;
    dtf_config *config = calloc(1, sizeof *config);
    dtf_code code = config ? keep_text(config, json, size, &cause) : config_no_memory(&cause);
    if (code == DTF_OK)
        code = read_text(config, &cause);
    if (code != DTF_OK) {
        dtf_config_free(config);
        return error_set(error, code, "read config%s%.300s: %s", origin[0] ? " " : "", origin, cause.message);
    }
    config->listening = true;
    *parsed = config;
    return DTF_OK;
}

dtf_code dtf_config_parse(const char *json, size_t size, dtf_config **config, dtf_error *error)
{
    if (!json || !config)
        return config_invalid(error, "read config: the text or the place for the result is NULL");
    return parse("", json, size, config, error);
}

/* Stops just past the limit, since the file may be a pipe or a device without an end. Returns an errno. */
static int read_file(FILE *file, char **text, size_t *size)
{
    for (size_t capacity = READ_SIZE; *size <= CONFIG_MAX_SIZE; capacity *= 2) {
        char *grown = realloc(*text, capacity);
        if (!grown)
            return ENOMEM;
        *text = grown;
        *size += fread(grown + *size, 1, capacity - *size, file);
        if (*size < capacity)
            return ferror(file) ? errno : 0;
    }
    return 0;
}

dtf_code dtf_config_read(const char *path, dtf_config **config, dtf_error *error)
{
    if (!config)
        return config_invalid(error, "read config: the place for the result is NULL");
    if (!path) {
        const char *json = getenv("TF_CONFIG");
        if (!json)
            return config_invalid(error,
                                  "read config: no file is given and TF_CONFIG is not set; give either");
        return parse("from TF_CONFIG", json, strlen(json), config, error);
    }
    FILE *file = fopen(path, "re");
    if (!file)
        return config_invalid(error, "read config %.300s: %m", path);
    char *text = NULL;
    size_t size = 0;
    int failure = read_file(file, &text, &size);
    fclose(file);
    errno = failure;
    dtf_code code = failure ? config_invalid(error, "read config %.300s: %m", path)
                            : parse(path, text, size, config, error);
    free(text);
    return code;
}
