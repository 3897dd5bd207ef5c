/* Reading and checking the files that hold a node's credentials. A fault in one is DTF_INVALID_ARGUMENT, and
 * no error shows any of their contents. */
#ifndef DTF_CONTROL_RPC_CREDENTIAL_FILES_H
#define DTF_CONTROL_RPC_CREDENTIAL_FILES_H

#include "control/credential_paths.h"

#include <dtf/error.h>

#include <limits.h>
#include <stdbool.h>

#define CREDENTIALS_MAX_TOKEN 4096
#define CREDENTIALS_MAX_PEM (1u << 20)

/* The files' contents. With a token and no files for TLS, the rest is derived from the token. */
struct credential_texts {
    char *token;
    char *token_origin; /* For messages: its file's path, or its variable. */
    bool derived;
    char *ca, *certificate, *key;
    char *own_certificate;       /* The first of `certificate`, as a peer's OpenSSL would write it. */
    struct ssl_ctx_st *identity; /* The certificate and the key, as OpenSSL's SSL_CTX. */
};

/* Also reads DTF_ADMIT and DTF_TOKEN, and the user's own token where nothing else is set. Blocks. The caller
 * frees the texts even on failure. */
dtf_code credential_files_read(const struct credential_paths *files, struct credential_texts *texts,
                               dtf_error *error);

/* Wipes them first. */
void credential_texts_free(struct credential_texts *texts);

/* Where the user's own token file is, or would be. False if there is no home folder. */
bool default_token_locate(char path[PATH_MAX]);

/* Gives the path of that file, which is made if it isn't there, and is kept from other users.
 * Any number of processes may do this at once, also on a shared file system. Blocks. */
dtf_code default_token_path(char path[PATH_MAX], dtf_error *error);

#endif
