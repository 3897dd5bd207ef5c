#include "control/rpc/credentials.h"

#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

dtf_code credentials_load(const struct credential_files *files, struct credentials **credentials,
                          dtf_error *error)
{
    (void)files;
    (void)error;
    *credentials = NULL;
    return DTF_OK;
}

void credentials_free(struct credentials *credentials)
{
    (void)credentials;
}

grpc_channel *credentials_open_channel(const struct credentials *credentials, const char *target,
                                       const grpc_channel_args *args)
{
    (void)credentials;
    grpc_channel_credentials *none = grpc_insecure_credentials_create();
    grpc_channel *channel = grpc_channel_create(target, none, args);
    grpc_channel_credentials_release(none);
    return channel;
}

int credentials_bind(const struct credentials *credentials, grpc_server *server, const char *address)
{
    (void)credentials;
    grpc_server_credentials *none = grpc_insecure_server_credentials_create();
    int port = grpc_server_add_http2_port(server, address, none);
    grpc_server_credentials_release(none);
    return port;
}

grpc_metadata *credentials_metadata(const struct credentials *credentials, size_t *count)
{
    (void)credentials;
    *count = 0;
    return NULL;
}

dtf_code credentials_admit(const struct credentials *credentials, const grpc_metadata_array *metadata,
                           dtf_error *error)
{
    (void)credentials;
    (void)metadata;
    (void)error;
    return DTF_OK;
}

bool credentials_explain(const struct credentials *credentials, const char *address, dtf_error *error)
{
    (void)credentials;
    (void)address;
    (void)error;
    return false;
}
