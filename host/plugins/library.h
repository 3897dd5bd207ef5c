/* Finding a plugin's shared library and opening it. */
#ifndef DTF_HOST_PLUGINS_LIBRARY_H
#define DTF_HOST_PLUGINS_LIBRARY_H

#include <dtf/plugin.h>

#define LIBRARY_MAX_NAME 63 /* The length of dtf_plugin_ops.name. */

struct library {
    void *handle;
    const dtf_plugin_ops *ops; /* No operation is NULL, unless `create` always fails. */
};

/* `plugin` is a path if it has a slash, else a name beside the library that holds this code. Blocks. Fails
 * with DTF_INVALID_ARGUMENT. */
dtf_code library_open(const char *plugin, struct library *library, dtf_error *error);

/* Harmless for one that is all zeros. */
void library_close(struct library *library);

#endif
