#include "control/checkpoint/left_out.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/checkpoint/tree.h"
#include "control/rpc/credential_files.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const always[] = {
    ".git", ".cache", ".env*", ".ssh", ".netrc", ".aws", (TEMPORARY_PREFIX "*")};

dtf_code left_out_add_patterns(struct left_out *rules, const char *const *patterns, size_t count,
                               dtf_error *error)
{
    if (count > LEFT_OUT_MAX_PATTERNS - rules->pattern_count)
        return error_set(error, DTF_INVALID_ARGUMENT, "there are more than %d patterns to exclude",
                         LEFT_OUT_MAX_PATTERNS);
    for (size_t i = 0; i < count; i++) {
        if (!patterns || !patterns[i])
            return error_set(error, DTF_INVALID_ARGUMENT, "a pattern to exclude is NULL");
        /* A shell's completion gives "./logs/". */
        const char *pattern = patterns[i] + (strncmp(patterns[i], "./", 2) == 0);
        size_t length = strlen(pattern);
        while (length > 0 && pattern[length - 1] == '/')
            length--;
        if (!(rules->patterns[rules->pattern_count] = strndup(pattern, length)))
            return error_no_memory(error);
        rules->pattern_count++;
    }
    return DTF_OK;
}

void left_out_find_secrets(struct left_out *rules, const struct credential_paths *credentials)
{
    char own[PATH_MAX];
    const char *paths[] = {credentials->token, credentials->key, default_token_locate(own) ? own : NULL};
    rules->secret_count = 0;
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        rules->secret_count += paths[i] && stat(paths[i], &rules->secrets[rules->secret_count]) == 0;
        rules->secret_count += paths[i] && lstat(paths[i], &rules->secrets[rules->secret_count]) == 0;
    }
}

bool left_out_has_path(const struct left_out *rules, const char *path)
{
    const char *name = path_last_name(path);
    for (size_t i = 0; i < rules->pattern_count; i++) {
        const char *pattern = rules->patterns[i];
        if (fnmatch(pattern + (pattern[0] == '/'), strchr(pattern, '/') ? path : name, FNM_PATHNAME) == 0)
            return true;
    }
    for (size_t i = 0; name[0] == '.' && i < COUNT_OF(always); i++)
        if (fnmatch(always[i], name, 0) == 0)
            return true;
    return false;
}

bool left_out_is_secret(const struct left_out *rules, const struct stat *status)
{
    for (size_t i = 0; i < rules->secret_count; i++)
        if (status_same_file(&rules->secrets[i], status))
            return true;
    return false;
}

bool left_out_hides(const struct left_out *rules, const char *path)
{
    char above[PATH_MAX];
    snprintf(above, sizeof above, "%s", path);
    for (char *slash; !left_out_has_path(rules, above); *slash = '\0')
        if (!(slash = strrchr(above, '/')))
            return false;
    return true;
}

void left_out_free(struct left_out *rules)
{
    while (rules->pattern_count > 0)
        free(rules->patterns[--rules->pattern_count]);
}
