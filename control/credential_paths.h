/* Where a node's credentials are. The config says so, and rpc/ reads them. */
#ifndef DTF_CONTROL_CREDENTIAL_PATHS_H
#define DTF_CONTROL_CREDENTIAL_PATHS_H

#include <stdbool.h>

/* Each may be NULL, but those of TLS come together. */
struct credential_paths {
    const char *token;
    const char *ca, *certificate, *key;
    const char *server_name; /* No path: what peers' certificates must name, instead of their hosts. */
    bool admit_anyone;       /* Use no token but `token`. DTF_ADMIT can set it too. */
};

#endif
