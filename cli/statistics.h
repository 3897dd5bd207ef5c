/* A node's statistics, parsed. */
#ifndef DTF_CLI_STATISTICS_H
#define DTF_CLI_STATISTICS_H

#include <dtf/stats.h>

#include <jansson.h>

/* As dtf_stats_json. The caller releases `statistics`, which is an object. */
dtf_code statistics_get(dtf_node *node, const char *of, int timeout_ms, json_t **statistics,
                        dtf_error *error);

/* A field of the statistics or of a peer in them: 0, or "-", where it is missing. */
uint64_t statistics_count(const json_t *object, const char *key);
const char *statistics_text(const json_t *object, const char *key);

#endif
