/* The user's own token, which a node uses when nothing else is set. */
#ifndef DTF_CONTROL_RPC_DEFAULT_TOKEN_H
#define DTF_CONTROL_RPC_DEFAULT_TOKEN_H

#include <dtf/error.h>

#include <limits.h>

/* Gives the path of its file, which is made if it isn't there, and is kept from other users. Any number of
 * processes may do this at once, also on a shared file system. Blocks. */
dtf_code default_token_path(char path[PATH_MAX], dtf_error *error);

#endif
