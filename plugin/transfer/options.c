#include "plugin/transfer/options.h"

#include "base/error.h"
#include "base/suggest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *options_text(struct options *options, const char *key)
{
    if (options->known_count < OPTIONS_MAX_KEYS)
        options->known[options->known_count++] = key;
    for (size_t i = options->given_count; i-- > 0;)
        if (strcmp(options->given[i].key, key) == 0)
            return options->given[i].value;
    return NULL;
}

static void refuse(struct options *options, const char *key, const char *value, const char *allowed)
{
    if (options->fault.code == DTF_OK)
        error_format(&options->fault, DTF_INVALID_ARGUMENT, "option \"%s\" is \"%s\", but must be %s", key,
                     value, allowed);
}

int options_number(struct options *options, const char *key, int least, int most, int otherwise)
{
    const char *text = options_text(options, key);
    if (!text)
        return otherwise;
    char *end;
    long long value = strtoll(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    if (end != text && *end == '\0' && value >= least && value <= most)
        return (int)value;
    char allowed[64];
    (void)snprintf(allowed, sizeof allowed, "a whole number from %d to %d", least, most);
    refuse(options, key, text, allowed);
    return otherwise;
}

int options_choice(struct options *options, const char *key, const char *const *choices)
{
    const char *text = options_text(options, key);
    if (!text)
        return 0;
    char allowed[128] = "one of";
    for (int i = 0; choices[i]; i++) {
        if (strcasecmp(text, choices[i]) == 0)
            return i;
        size_t used = strlen(allowed);
        (void)snprintf(allowed + used, sizeof allowed - used, "%s %s", i ? "," : "", choices[i]);
    }
    refuse(options, key, text, allowed);
    return 0;
}

dtf_code options_finish(const struct options *options, dtf_error *error)
{
    for (size_t i = 0; i < options->given_count; i++) {
        const char *key = options->given[i].key;
        size_t known = 0;
        while (known < options->known_count && strcmp(key, options->known[known]) != 0)
            known++;
        if (known == options->known_count)
            return error_set(error, DTF_INVALID_ARGUMENT, "unknown option \"%s\"; did you mean \"%s\"?", key,
                             suggest_nearest(key, options->known, options->known_count));
    }
    return options->fault.code == DTF_OK ? DTF_OK : error_copy(error, &options->fault);
}
