/* "Did you mean": the known name that is nearest to a misspelt one. */
#ifndef DTF_BASE_SUGGEST_H
#define DTF_BASE_SUGGEST_H

#include <stddef.h>

/* The name at the least edit distance from `word`, ignoring case, or NULL if `count` is 0. */
const char *suggest_nearest(const char *word, const char *const *names, size_t count);

#endif
