/* From the command line to a node. */
#ifndef DTF_CLI_SETUP_H
#define DTF_CLI_SETUP_H

#include "options.h"

#include <dtf/node.h>

#include <jansson.h>

/* The number after the last colon, or -1 if `text` is not NAME:NUMBER with a number that a port can be. */
long setup_port(const char *text);

/* Releases `root`, which may be NULL because it could not be built. */
dtf_code setup_parse(json_t *root, dtf_config **config, dtf_error *error);

/* Applies --admit, --token-file and --tls-*. */
dtf_code setup_credentials(const struct options *options, dtf_config *config, dtf_error *error);

/* The config that the flags and the environment describe. Fails with DTF_INVALID_ARGUMENT. */
dtf_code setup_config(const struct options *options, dtf_config **config, dtf_error *error);

/* Creates the node that the command needs, without starting it. Only serve's listens. DTF_INVALID_ARGUMENT
 * means that the config or the command line is at fault. */
dtf_code setup_node(const struct options *options, dtf_node **node, dtf_error *error);

#endif
