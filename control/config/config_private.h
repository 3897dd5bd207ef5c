/* What the config's files share. The readers' errors say what is wrong, and leave the operation to the
 * caller. */
#ifndef DTF_CONTROL_CONFIG_PRIVATE_H
#define DTF_CONTROL_CONFIG_PRIVATE_H

#include "base/error.h"
#include "control/config/config.h"

#include <jansson.h>

#define config_invalid(error, ...) error_set((error), DTF_INVALID_ARGUMENT, __VA_ARGS__)
#define config_no_memory(error) error_set((error), DTF_RESOURCE_EXHAUSTED, "out of memory")

struct config_job {
    const char *name;
    struct config_task *tasks; /* By index; a part of the config's. */
    size_t count;
};

struct dtf_config {
    struct config_block *blocks; /* Own all that the other fields point to. */
    const char *text;            /* UTF-8 JSON, from which a copy is parsed. */
    size_t text_size;

    struct config_job *jobs;
    size_t job_count;
    struct config_task *tasks;
    size_t task_count;
    const struct config_task *self;
    const struct config_task *coordinator;

    bool listening, relaying;
    const char *listen_host;
    struct router_transport transports[ROUTER_MAX_TRANSPORTS];
    size_t transport_count;
    bool fallback;
    uint32_t retries;
    uint32_t peer_timeout_ms;
    struct credential_paths credentials;
};

/* storage.c: memory that lasts as long as the config. NULL if it ran out. */
void *config_allocate(dtf_config *config, size_t count, size_t size);
char *config_print(dtf_config *config, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* values.c */

/* A part of a string, to be printed with "%.*s". */
struct span {
    int length;
    const char *start;
};
struct span span_trimmed(const char *start, size_t length);
struct span span_of(const char *text); /* Trimmed too. */
bool span_is(struct span span, const char *text);
/* Decimal digits only. */
bool span_to_number(struct span span, uint32_t most, uint32_t *number);

/* The member, or NULL if it is absent or null. */
json_t *value_member(const json_t *object, const char *key);
/* A whole number, which may be written as a string. */
bool value_to_number(const json_t *value, uint32_t most, uint32_t *number);
dtf_code value_wrong_type(const char *what, const char *wanted, const json_t *value, dtf_error *error);
/* `where` ends the phrase "unknown key X". */
dtf_code value_check_keys(json_t *object, const char *where, const char *const *known, size_t count,
                          dtf_error *error);

/* address.c: a host without a port, with or without brackets. */
dtf_code config_parse_host(const char *text, char host[ADDRESS_MAX_HOST + 1], dtf_error *error);

/* cluster.c */
dtf_code config_read_cluster(dtf_config *config, json_t *cluster, dtf_error *error);
dtf_code config_read_task(dtf_config *config, json_t *task, dtf_error *error);
dtf_code config_read_coordinator(dtf_config *config, const json_t *task, dtf_error *error);
const struct config_task *config_default_coordinator(const dtf_config *config);
dtf_code config_choose_task(dtf_config *config, const char *task, dtf_error *error);

/* credentials.c: the keys "admit", "token_file" and "tls" of `root`. */
dtf_code config_read_credentials(dtf_config *config, json_t *root, dtf_error *error);
dtf_code config_copy_credentials(const dtf_config *config, dtf_config *copy, dtf_error *error);

/* transports.c: the keys "rpc_layer", "transports" and "fallback" of `root`. */
dtf_code config_read_transports(dtf_config *config, json_t *root, dtf_error *error);

#endif
