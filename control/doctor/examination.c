#include "control/doctor/examination.h"

#include "base/json_write.h"

#include <stdlib.h>
#include <string.h>

/* json_string refuses what isn't UTF-8, and a message may quote a peer or be cut short. */
json_t *examination_text(const char *text)
{
    char *quoted = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&quoted, &size);
    if (!out)
        return NULL;
    json_write_string(out, text);
    if (!json_write_finish(out, &quoted))
        return NULL;
    json_t *string = json_loads(quoted, JSON_DECODE_ANY, NULL);
    free(quoted);
    return string;
}

void examination_set(struct examination *examination, json_t *object, const char *key, json_t *value)
{
    examination->out_of_memory |= json_object_set_new(object, key, value) != 0;
}

void examination_append(struct examination *examination, json_t *array, json_t *value)
{
    examination->out_of_memory |= json_array_append_new(array, value) != 0;
}

void examination_find(struct examination *examination, bool fatal, const char *id, const char *problem,
                      const char *remedy)
{
    examination_append(examination, json_object_get(examination->report, "findings"),
                       json_pack("{s:s, s:s, s:o, s:o}", "id", id, "severity", fatal ? "error" : "warning",
                                 "problem", examination_text(problem), "remedy", examination_text(remedy)));
}

bool examination_has_failed(const struct examination *examination)
{
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(examination->report, "findings"), i, finding) {
        const char *severity = json_string_value(json_object_get(finding, "severity"));
        if (severity && strcmp(severity, "error") == 0)
            return true;
    }
    return false;
}
