#include "control/rpc/rpc.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"

#include <grpc/support/log.h>
#include <signal.h>
#include <stdlib.h>

#define CONNECT_TIMEOUT_MS 10000
#define FIRST_RECONNECT_MS 100
#define LONGEST_RECONNECT_MS 1000

struct rpc {
    grpc_completion_queue *queue;
    pthread_t thread;
};

#define INTEGER(name, number)                                                                                \
    {                                                                                                        \
        .type = GRPC_ARG_INTEGER, .key = (name), .value.integer = (number)                                   \
    }

#define BOTH_ENDS                                                                                            \
    INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MAX_RECEIVED_MESSAGE),                                  \
        INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, RPC_KEEPALIVE_MS),                                               \
        INTEGER(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, RPC_KEEPALIVE_TIMEOUT_MS),                                    \
        INTEGER(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0), INTEGER(GRPC_ARG_ENABLE_CHANNELZ, 0)

static grpc_arg client_args[] = {
    BOTH_ENDS,
    INTEGER(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
    INTEGER(GRPC_ARG_ENABLE_RETRIES, 0),
    INTEGER(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
    INTEGER(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
    INTEGER(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, FIRST_RECONNECT_MS),
    INTEGER(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, LONGEST_RECONNECT_MS),
    INTEGER(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, LONGEST_RECONNECT_MS),
    /* Despite its name, this is how long one attempt to connect may take. */
    INTEGER(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, CONNECT_TIMEOUT_MS),
};

static grpc_arg server_args[] = {
    BOTH_ENDS,
    INTEGER(GRPC_ARG_ALLOW_REUSEPORT, 0),
    /* A receive may wait for hours with nothing but pings on its connection. */
    INTEGER(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, RPC_KEEPALIVE_MS / 2),
    INTEGER(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
};

grpc_channel_args rpc_channel_args(enum rpc_role role)
{
    if (role == RPC_CLIENT)
        return (grpc_channel_args){COUNT_OF(client_args), client_args};
    return (grpc_channel_args){COUNT_OF(server_args), server_args};
}

#ifdef HAVE_GPR_SET_LOG_FUNCTION
static void drop_log_line(gpr_log_func_args *line)
{
    (void)line;
}
#endif

/* Every failure reaches the caller as one error, which gRPC's own lines would only repeat. */
static void silence_grpc(void)
{
#ifdef HAVE_GPR_SET_LOG_FUNCTION
    if (!getenv("GRPC_VERBOSITY") && !getenv("GRPC_TRACE"))
        gpr_set_log_function(drop_log_line);
#endif
}

/* gRPC's threads inherit the mask, and the program's handlers should run on its own threads. */
static void start_grpc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, silence_grpc);

    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    grpc_init();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void *run_queue(void *argument)
{
    struct rpc *rpc = argument;
    for (;;) {
        grpc_event event = grpc_completion_queue_next(rpc->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN)
            return NULL;
        if (event.type == GRPC_OP_COMPLETE) {
            struct rpc_tag *tag = event.tag;
            rpc_event_fn run = atomic_load_explicit(&tag->run, memory_order_acquire);
            run(tag, event.success != 0);
        }
    }
}

dtf_code rpc_create(struct rpc **created, dtf_error *error)
{
    struct rpc *rpc = calloc(1, sizeof *rpc);
    if (!rpc)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start gRPC: out of memory");
    start_grpc();
    rpc->queue = grpc_completion_queue_create_for_next(NULL);
    dtf_code code = thread_start(&rpc->thread, "dtf-rpc", run_queue, rpc, error);
    if (code != DTF_OK) {
        grpc_completion_queue_destroy(rpc->queue);
        grpc_shutdown();
        free(rpc);
        return code;
    }
    *created = rpc;
    return DTF_OK;
}

void rpc_destroy(struct rpc *rpc)
{
    grpc_completion_queue_shutdown(rpc->queue);
    pthread_join(rpc->thread, NULL);
    grpc_completion_queue_destroy(rpc->queue);
    grpc_shutdown();
    free(rpc);
}

grpc_completion_queue *rpc_queue(struct rpc *rpc)
{
    return rpc->queue;
}
