#include "statistics.h"

#include "message.h"

#include <stdlib.h>

dtf_code statistics_get(dtf_node *node, const char *of, int timeout_ms, json_t **statistics, dtf_error *error)
{
    char *text;
    dtf_code code = dtf_stats_json(node, of, (uint64_t)timeout_ms, &text, error);
    if (code)
        return code;
    *statistics = json_loads(text, 0, NULL);
    free(text);
    if (json_is_object(*statistics))
        return DTF_OK;
    json_decref(*statistics);
    *statistics = NULL;
    return FAIL(error, DTF_DATA_LOSS, "read the statistics of %s: not a JSON object", of ? of : "this node");
}

uint64_t statistics_count(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

const char *statistics_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text && text[0] ? text : "-";
}
