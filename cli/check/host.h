/* What a bug report needs to know about this host. */
#ifndef DTF_CLI_CHECK_HOST_H
#define DTF_CLI_CHECK_HOST_H

#include "end.h"

/* {"facts": {LABEL: TEXT, ...}, "diagnosis": ...}. It reads only the files and variables that it names. */
json_t *host_describe(const struct end *end);

/* Sets the description's diagnosis. Unless `peer` is NULL, that tries a transfer from it. Blocks. */
void host_diagnose(json_t *description, const struct end *end, const char *peer);

#endif
