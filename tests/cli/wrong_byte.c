/* Preloaded into dtf: damages the last byte of each buffer that it receives. */
#include <dtf/transfer.h>

#include <dlfcn.h>
#include <stdlib.h>

struct receive {
    uint8_t *buffer;
    size_t size;
    dtf_done_fn done;
    void *context;
};

static void damage(void *context, const dtf_error *error)
{
    struct receive *receive = context;
    if (!error && receive->size > 0)
        receive->buffer[receive->size - 1] ^= 1;
    receive->done(receive->context, error);
    free(receive);
}

dtf_code dtf_recv_buf_async(dtf_node *node, const dtf_recv_args *args, void *buffer, size_t size,
                            dtf_done_fn done, void *context, dtf_operation *operation, dtf_error *error)
{
    __typeof__(dtf_recv_buf_async) *real = dlsym(RTLD_NEXT, "dtf_recv_buf_async");
    struct receive *receive = malloc(sizeof *receive);
    if (!receive)
        abort();
    *receive = (struct receive){buffer, size, done, context};
    dtf_code code = real(node, args, buffer, size, damage, receive, operation, error);
    if (code)
        free(receive);
    return code;
}
