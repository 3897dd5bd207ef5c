/* Reading a plugin's options. Each reader gives its default for a key that is absent or wrong, and the first
 * fault is kept for options_finish. */
#ifndef DTF_TRANSFER_OPTIONS_H
#define DTF_TRANSFER_OPTIONS_H

#include <dtf/plugin.h>

#include <stdbool.h>

#define OPTIONS_MAX_KEYS 32

/* Set the first two, and leave the rest zero. */
struct options {
    const dtf_option *given;
    size_t given_count;
    const char *known[OPTIONS_MAX_KEYS];
    size_t known_count;
    dtf_error fault;
};

/* NULL if absent. */
const char *options_text(struct options *options, const char *key);
/* Decimal, or hexadecimal after 0x. */
int options_number(struct options *options, const char *key, int least, int most, int otherwise);
/* The index of the value in `choices`, which ends with NULL. The first is the default. */
int options_choice(struct options *options, const char *key, const char *const *choices);

/* Fails for the first wrong value, or for a key that no reader asked for. */
dtf_code options_finish(const struct options *options, dtf_error *error);

#endif
