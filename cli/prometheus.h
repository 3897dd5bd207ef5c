/* A node's statistics in Prometheus' text format. */
#ifndef DTF_CLI_PROMETHEUS_H
#define DTF_CLI_PROMETHEUS_H

#include <dtf/error.h>

#include <jansson.h>
#include <stdio.h>

/* Fails only if memory ran out. */
dtf_code prometheus_print(FILE *out, const json_t *statistics, dtf_error *error);

#endif
