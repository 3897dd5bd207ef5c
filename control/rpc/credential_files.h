/* Reading and checking the files that hold a node's credentials. A fault in one is DTF_INVALID_ARGUMENT, and
 * no error shows any of their contents. */
#ifndef DTF_CONTROL_RPC_CREDENTIAL_FILES_H
#define DTF_CONTROL_RPC_CREDENTIAL_FILES_H

#include <dtf/error.h>

#define CREDENTIALS_MAX_TOKEN 4096 /* Half of the metadata that gRPC accepts. */
#define CREDENTIALS_MAX_PEM (1u << 20)

/* Paths. Each may be NULL, but those of TLS come together. */
struct credential_files {
    const char *token;
    const char *ca, *certificate, *key;
    const char *server_name; /* No path: what peers' certificates must name, instead of their hosts. */
};

/* Their contents, likewise. */
struct credential_texts {
    char *token;
    char *ca, *certificate, *key;
    struct ssl_ctx_st *identity; /* The last two, as OpenSSL's SSL_CTX. */
};

/* Blocks. The caller frees the texts even on failure. */
dtf_code credential_files_read(const struct credential_files *files, struct credential_texts *texts,
                               dtf_error *error);

/* Wipes them first. */
void credential_texts_free(struct credential_texts *texts);

#endif
