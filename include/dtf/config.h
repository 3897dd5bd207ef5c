/* The server config: JSON, a superset of TF_CONFIG. One thread at a time may use a config. */
#ifndef DTF_CONFIG_H
#define DTF_CONFIG_H

#include <dtf/error.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dtf_config dtf_config;

/* When a node is created, variables such as DTF_DEVICES and DTF_FALLBACK override what the text says. */
DTF_EXPORT dtf_code dtf_config_parse(const char *json, size_t size, dtf_config **config, dtf_error *error);

/* With `path` NULL, reads the TF_CONFIG environment variable. */
DTF_EXPORT dtf_code dtf_config_read(const char *path, dtf_config **config, dtf_error *error);

/* `task` is "JOB:INDEX", and must be in the cluster. */
DTF_EXPORT dtf_code dtf_config_set_task(dtf_config *config, const char *task, dtf_error *error);

/* A node that doesn't listen binds no port and needs no task. It only receives, so any number of them can
 * share one config. */
DTF_EXPORT void dtf_config_set_listening(dtf_config *config, bool listening);

/* Lets a node that doesn't listen relay the models that it reads. It binds a free port, on "listen" or every
 * address, for that, with the same admission. */
DTF_EXPORT void dtf_config_set_relaying(dtf_config *config, bool relaying);

/* Drops the config's transports, for a node that only asks others for their statistics. */
DTF_EXPORT void dtf_config_clear_transports(dtf_config *config);

/* As "admit": "anyone". The node then uses neither the user's own token nor DTF_TOKEN, so it serves and
 * trusts whoever is at the other end, as it must beside TensorFlow. A token file and TLS stay in force. */
DTF_EXPORT void dtf_config_admit_anyone(dtf_config *config);

/* The paths of PEM files. */
typedef struct dtf_tls_options {
    uint32_t struct_size;
    const char *ca; /* Whose signature a peer's certificate must have. */
    const char *certificate;
    const char *key;
    const char *server_name; /* What a called node's certificate must name. NULL is its address's host. */
} dtf_tls_options;

/* These replace the keys "token_file" and "tls". The strings are copied; dtf_node_create reads the files. */
DTF_EXPORT dtf_code dtf_config_set_token_file(dtf_config *config, const char *path, dtf_error *error);
DTF_EXPORT dtf_code dtf_config_set_tls(dtf_config *config, const dtf_tls_options *options, dtf_error *error);

DTF_EXPORT void dtf_config_free(dtf_config *config);

#ifdef __cplusplus
}
#endif

#endif
