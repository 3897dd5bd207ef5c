#include "base/json_write.h"

#include "base/printable.h"

#include <inttypes.h>
#include <stdlib.h>

void json_write_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = utf8_decode(at, &(uint32_t){0});
        if (length == 0)
            fputs("\\ufffd", out);
        else if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || *at == 0x7f)
            fprintf(out, "\\u%04x", *at);
        else
            fwrite(at, 1, length, out);
        at += length ? length : 1;
    }
    fputc('"', out);
}

void json_write_text(FILE *out, const char *name, const char *text)
{
    fprintf(out, ", \"%s\": ", name);
    json_write_string(out, text);
}

void json_write_count(FILE *out, const char *name, uint64_t value)
{
    fputs(", ", out);
    json_write_string(out, name);
    fprintf(out, ": %" PRIu64, value);
}

char *json_write_finish(FILE *out, char **json)
{
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return *json;
    free(*json);
    return NULL;
}
