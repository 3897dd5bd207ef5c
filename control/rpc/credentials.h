/* Who a node is to its peers, and whom it lets in. Once loaded, credentials are safe on any thread. */
#ifndef DTF_CONTROL_RPC_CREDENTIALS_H
#define DTF_CONTROL_RPC_CREDENTIALS_H

#include "control/rpc/credential_files.h"
#include "control/rpc/token.h"

#include <dtf/error.h>

#include <grpc/grpc.h>
#include <stdbool.h>

struct credentials;

/* Reads the files, after rpc_create. Blocks. */
dtf_code credentials_load(const struct credential_paths *files, struct credentials **credentials,
                          dtf_error *error);
void credentials_free(struct credentials *credentials);

grpc_channel *credentials_open_channel(const struct credentials *credentials, const char *target,
                                       const grpc_channel_args *args);

/* The port that was bound, or 0. */
int credentials_bind(const struct credentials *credentials, grpc_server *server, const char *address);

/* Whether only those who hold a token or a certificate are admitted. */
bool credentials_are_required(const struct credentials *credentials);

/* The path of the token's file, or "DTF_TOKEN". NULL without a token. */
const char *credentials_token_origin(const struct credentials *credentials);

/* TLS itself checks a token, unless the node has the user's certificates too. Then the headers of every call
 * and of every reply prove it. This gives the header of the end that has `role`, or NULL if there is none. It
 * lasts as long as the credentials. */
grpc_metadata *credentials_proof(const struct credentials *credentials, enum token_role role);

/* Checks the headers that came from the other end, which has `role`. Fails with DTF_UNAUTHENTICATED. */
dtf_code credentials_check_proof(const struct credentials *credentials, enum token_role role, grpc_call *call,
                                 const grpc_metadata_array *headers, dtf_error *error);

/* If gRPC's own error for a call to `address` comes from credentials that don't match, rewrites it to say so,
 * as DTF_UNAUTHENTICATED, and returns true. If the peer hung up on a new connection, blocks for tls_probe. */
bool credentials_explain(const struct credentials *credentials, const char *address, dtf_error *error);

#endif
