#include "control/rpc/rpc.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/thread.h"

#include <errno.h>
#include <grpc/support/alloc.h>
#include <grpc/support/log.h>
#include <limits.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* A peer that is slow to answer may be paused, or we may have been. The client's own count of silence
 * decides. */
#define CONNECT_TIMEOUT_MS (24 * 60 * 60 * 1000)
/* What gRPC starts, besides a thread for each core, and the memory that it needs to get going. */
#define GRPC_THREADS 8
#define PART_THREADS 3 /* The node's parts start these before gRPC has started its last. */
#define GRPC_DESCRIPTORS 12
#define GRPC_MOST_CORES 32
#define GRPC_MEMORY (32 * MIB)
#define FIRST_RECONNECT_MS 100
#define LONGEST_RECONNECT_MS 1000

/* A gRPC built without NDEBUG, as Debian's is, searches all of a queue's outstanding batches for each one
 * that ends. With tens of thousands on one queue, a burst of answers keeps it from its pings until the peer
 * hangs up. So calls spill over into further queues. gRPC can wait on only one at a time, so each has a
 * thread. */
#define CALLS_PER_QUEUE 1024
#define MAX_QUEUES 32

struct rpc_queue {
    struct rpc *rpc;
    grpc_completion_queue *grpc;
    pthread_t thread;
    atomic_size_t calls;
};

struct rpc {
    pthread_mutex_t turn;            /* Held around each callback. */
    LIST_HEAD(, rpc_ticker) tickers; /* Under that lock. */
    pthread_mutex_t lock;            /* For choosing and adding queues. */
    size_t queue_count;
    struct rpc_queue queues[MAX_QUEUES];
};

#define INTEGER(name, number)                                                                                \
    {                                                                                                        \
        .type = GRPC_ARG_INTEGER, .key = (name), .value.integer = (number)                                   \
    }

/* Recent releases hang up when a ping that sizes the window goes unanswered for this long, a minute by
 * default. No header of theirs names it, and older ones ignore it. */
#define PING_TIMEOUT_KEY "grpc.http2.ping_timeout_ms"

/* gRPC's keepalive is off, and with it the TCP timeout that it sets: both take a stall of this process for
 * the peer's silence. A TensorFlow server would also hang up on its pings. */
#define BOTH_ENDS                                                                                            \
    INTEGER(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MAX_RECEIVED_MESSAGE),                                  \
        INTEGER(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX), INTEGER(PING_TIMEOUT_KEY, INT_MAX),                    \
        INTEGER(GRPC_ARG_ENABLE_CHANNELZ, 0)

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
    INTEGER(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
};

grpc_channel_args rpc_channel_args(enum rpc_role role)
{
    if (role == RPC_CLIENT)
        return (grpc_channel_args){COUNT_OF(client_args), client_args};
    return (grpc_channel_args){COUNT_OF(server_args), server_args};
}

static atomic_uint listener_failures;

unsigned rpc_listener_failures(void)
{
    return listener_failures;
}

/* The releases that lack this hook also lack the fault: their listeners try again. */
#ifdef HAVE_GPR_SET_LOG_FUNCTION
static bool shows_log;

/* Every failure reaches the caller as one error, which gRPC's own lines would only repeat. */
static void take_log_line(gpr_log_func_args *line)
{
    listener_failures += strstr(line->message, "Failed accept4") != NULL;
    if (shows_log)
        fprintf(stderr, "grpc: %s:%d: %s\n", line->file, line->line, line->message);
}
#endif

/* gRPC's own resolver asks DNS and /etc/hosts alone, and so misses the names that Slurm or LDAP give through
 * NSS. It can be chosen only by this variable, which is best set before the program has threads. */
__attribute__((constructor)) static void choose_resolver(void)
{
    setenv("GRPC_DNS_RESOLVER", "native", 0);
}

static void prepare_process(void)
{
#ifdef HAVE_GPR_SET_LOG_FUNCTION
    shows_log = getenv("GRPC_VERBOSITY") || getenv("GRPC_TRACE");
    gpr_set_log_function(take_log_line);
#endif
    /* gRPC may finish a TLS handshake on its own threads after the last node has gone, and would crash if the
     * process were exiting and OpenSSL had freed its state. This holds only if OpenSSL is not yet in use. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);
}

/* gRPC's threads inherit the mask, and the program's handlers should run on its own threads. */
static void start_grpc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);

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

static void tick(struct rpc *rpc)
{
    struct rpc_ticker *ticker;
    pthread_mutex_lock(&rpc->turn);
    LIST_FOREACH(ticker, &rpc->tickers, link)
        ticker->tick(ticker);
    pthread_mutex_unlock(&rpc->turn);
}

static gpr_timespec next_tick(void)
{
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(RPC_TICK_MS, GPR_TIMESPAN));
}

static void *run_queue(void *argument)
{
    struct rpc_queue *queue = argument;
    gpr_timespec tick_at = queue == queue->rpc->queues ? next_tick() : gpr_inf_future(GPR_CLOCK_MONOTONIC);
    for (;;) {
        grpc_event event = grpc_completion_queue_next(queue->grpc, tick_at, NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN)
            return NULL;
        if (event.type == GRPC_OP_COMPLETE) {
            struct rpc_tag *tag = event.tag;
            pthread_mutex_lock(&queue->rpc->turn);
            rpc_event_fn run = atomic_load_explicit(&tag->run, memory_order_acquire);
            run(tag, event.success != 0);
            pthread_mutex_unlock(&queue->rpc->turn);
        }
        if (gpr_time_cmp(gpr_now(GPR_CLOCK_MONOTONIC), tick_at) >= 0) {
            tick(queue->rpc);
            tick_at = next_tick();
        }
    }
}

void rpc_add_ticker(struct rpc *rpc, struct rpc_ticker *ticker, void (*run)(struct rpc_ticker *ticker))
{
    pthread_mutex_lock(&rpc->turn);
    ticker->tick = run;
    LIST_INSERT_HEAD(&rpc->tickers, ticker, link);
    pthread_mutex_unlock(&rpc->turn);
}

void rpc_remove_ticker(struct rpc *rpc, struct rpc_ticker *ticker)
{
    pthread_mutex_lock(&rpc->turn);
    LIST_REMOVE(ticker, link);
    pthread_mutex_unlock(&rpc->turn);
}

static dtf_code add_queue(struct rpc *rpc, dtf_error *error)
{
    struct rpc_queue *queue = &rpc->queues[rpc->queue_count];
    queue->rpc = rpc;
    queue->grpc = grpc_completion_queue_create_for_next(NULL);
    dtf_code code = thread_start(&queue->thread, "dtf-rpc", run_queue, queue, error);
    if (code == DTF_OK)
        rpc->queue_count++;
    else
        grpc_completion_queue_destroy(queue->grpc);
    return code;
}

bool rpc_has_spare_descriptors(size_t wanted)
{
    int fds[wanted];
    size_t count = 0;
    while (count < wanted && (fds[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    for (size_t i = 0; i < count; i++)
        close(fds[i]);
    return count == wanted;
}

/* gRPC aborts if it can't open the descriptors that it starts with. */
static dtf_code check_descriptors(dtf_error *error)
{
    if (rpc_has_spare_descriptors(GRPC_DESCRIPTORS))
        return DTF_OK;
    return error_set(error, DTF_RESOURCE_EXHAUSTED, "start gRPC: %s; raise `ulimit -n`", strerror(errno));
}

dtf_code rpc_create(struct rpc **created, dtf_error *error)
{
    /* gRPC doesn't notice that it could not start a thread, and waits for it for ever. */
    unsigned threads = GRPC_THREADS + PART_THREADS + (unsigned)MIN(get_nprocs(), GRPC_MOST_CORES);
    dtf_code code = DTF_OK;
    if (!grpc_is_initialized() && (code = check_descriptors(error)) == DTF_OK)
        code = threads_check_room("grpc", threads, GRPC_MEMORY, error);
    if (code != DTF_OK)
        return code;
    struct rpc *rpc = calloc(1, sizeof *rpc);
    if (!rpc)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "start gRPC: out of memory");
    pthread_mutex_init(&rpc->turn, NULL);
    pthread_mutex_init(&rpc->lock, NULL);
    start_grpc();
    code = add_queue(rpc, error);
    if (code == DTF_OK)
        *created = rpc;
    else
        rpc_destroy(rpc);
    return code;
}

void rpc_destroy(struct rpc *rpc)
{
    for (size_t i = rpc->queue_count; i-- > 0;) {
        grpc_completion_queue_shutdown(rpc->queues[i].grpc);
        pthread_join(rpc->queues[i].thread, NULL);
        grpc_completion_queue_destroy(rpc->queues[i].grpc);
    }
    grpc_shutdown();
    pthread_mutex_destroy(&rpc->lock);
    pthread_mutex_destroy(&rpc->turn);
    free(rpc);
}

grpc_completion_queue *rpc_queue(struct rpc *rpc)
{
    return rpc->queues[0].grpc;
}

/* The first with room, so that a node that is calm again is back on one thread. Else the emptiest. */
static struct rpc_queue *choose_queue(struct rpc *rpc)
{
    struct rpc_queue *emptiest = &rpc->queues[0];
    for (size_t i = 0; i < rpc->queue_count; i++) {
        struct rpc_queue *queue = &rpc->queues[i];
        if (queue->calls < CALLS_PER_QUEUE)
            return queue;
        if (queue->calls < emptiest->calls)
            emptiest = queue;
    }
    if (rpc->queue_count < MAX_QUEUES && add_queue(rpc, NULL) == DTF_OK)
        return &rpc->queues[rpc->queue_count - 1];
    return emptiest;
}

grpc_completion_queue *rpc_seat_take(struct rpc *rpc, struct rpc_queue **seat)
{
    pthread_mutex_lock(&rpc->lock);
    struct rpc_queue *queue = choose_queue(rpc);
    queue->calls++;
    pthread_mutex_unlock(&rpc->lock);
    *seat = queue;
    return queue->grpc;
}

void rpc_seat_return(struct rpc_queue *seat)
{
    seat->calls--;
}

dtf_bytes rpc_header(const grpc_metadata_array *headers, const char *key)
{
    for (size_t i = 0; i < headers->count; i++) {
        const grpc_metadata *header = &headers->metadata[i];
        if (grpc_slice_str_cmp(header->key, key) == 0)
            return (dtf_bytes){GRPC_SLICE_START_PTR(header->value), GRPC_SLICE_LENGTH(header->value)};
    }
    return (dtf_bytes){0};
}

struct socket_end rpc_peer(grpc_call *call)
{
    char *text = grpc_call_get_peer(call);
    struct socket_end end = socket_end_parse(text);
    gpr_free(text);
    return end;
}
