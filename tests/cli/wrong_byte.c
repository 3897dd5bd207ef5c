/* Preloaded into dtf: damages the last byte of the first buffer of DAMAGED_SIZE bytes that it receives. */
#include <dtf/transfer.h>

#include <dlfcn.h>
#include <stdatomic.h>

#define DAMAGED_SIZE 4097

static struct {
    atomic_bool chosen;
    uint8_t *buffer;
    dtf_done_fn done;
} victim;

static void damage(void *context, const dtf_error *error)
{
    victim.buffer[DAMAGED_SIZE - 1] ^= 1;
    victim.done(context, error);
}

dtf_code dtf_recv_buf_async(dtf_node *node, const dtf_recv_args *args, void *buffer, size_t size,
                            dtf_done_fn done, void *context, dtf_operation *operation, dtf_error *error)
{
    __typeof__(dtf_recv_buf_async) *real = dlsym(RTLD_NEXT, "dtf_recv_buf_async");
    if (size == DAMAGED_SIZE && !atomic_exchange(&victim.chosen, true)) {
        victim.buffer = buffer;
        victim.done = done;
        done = damage;
    }
    return real(node, args, buffer, size, done, context, operation, error);
}
