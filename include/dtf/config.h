/* The server config: JSON, a superset of TF_CONFIG. One thread at a time may use a config. */
#ifndef DTF_CONFIG_H
#define DTF_CONFIG_H

#include <dtf/error.h>

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dtf_config dtf_config;

/* When a node is created, DTF_DEVICES and DTF_FALLBACK in the environment override what the text says. */
DTF_EXPORT dtf_code dtf_config_parse(const char *json, size_t size, dtf_config **config, dtf_error *error);

/* With `path` NULL, reads the TF_CONFIG environment variable. */
DTF_EXPORT dtf_code dtf_config_read(const char *path, dtf_config **config, dtf_error *error);

/* `task` is "JOB:INDEX", and must be in the cluster. */
DTF_EXPORT dtf_code dtf_config_set_task(dtf_config *config, const char *task, dtf_error *error);

/* A node that doesn't listen binds no port and needs no task. It only receives, so any number of them can
 * share one config. */
DTF_EXPORT void dtf_config_set_listening(dtf_config *config, bool listening);

/* Drops the config's transports, for a node that only asks others for their statistics. */
DTF_EXPORT void dtf_config_clear_transports(dtf_config *config);

DTF_EXPORT void dtf_config_free(dtf_config *config);

#ifdef __cplusplus
}
#endif

#endif
