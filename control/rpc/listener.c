/* Older releases of gRPC never accept again once an accept has failed, as it does when the process is out of
 * descriptors. So the port passes to a new gRPC server, a generation, while the old one goes on serving the
 * connections that it has. */
#include "control/rpc/listener.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/sockets.h"
#include "base/thread.h"
#include "control/rpc/address.h"
#include "control/rpc/credentials.h"
#include "host/log.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>

#define ACCEPTORS 16
#define MAX_SOCKETS 8 /* One for each address of the host. */
/* Enough for a new generation, and for the first few callers. */
#define SPARE_DESCRIPTORS ((size_t)2 * MAX_SOCKETS)
#define DEAF_TICKS 2
#define RETIRING_TICKS 5
#define STUCK_WRITE_NS (200 * NS_PER_MS)
#define KEEPALIVE_IDLE_S 60
#define KEEPALIVE_PROBES 10
#define LONGEST_KEEPALIVE_S 32767

/* A standing request for the next call. */
struct acceptor {
    struct rpc_tag tag;
    struct listener_call call;
    grpc_call_details details;
    grpc_metadata_array headers;
};

enum generation_state {
    GENERATION_SERVING,
    GENERATION_SHUTTING_DOWN,
    GENERATION_SHUT_DOWN
};

struct listener_generation {
    LIST_ENTRY(listener_generation) link;
    struct listener *listener;
    grpc_server *grpc;
    struct rpc_tag shutdown_tag;
    struct acceptor acceptors[ACCEPTORS];
    /* Under the listener's lock. */
    enum generation_state state;
    size_t accepting, calls;
    unsigned unused_ticks;
};

struct port_sockets {
    uint16_t port;
    size_t count;
    struct pollfd items[MAX_SOCKETS];
    struct socket_end ends[MAX_SOCKETS];
};

struct listener {
    struct rpc *rpc;
    struct listener_setup setup;
    uint16_t port;
    struct rpc_ticker ticker;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    LIST_HEAD(, listener_generation) generations; /* Newest first. */
    struct port_sockets sockets;                  /* The newest one's. */
    struct fork_sockets in_child[MAX_SOCKETS];
    /* The ticker's. */
    unsigned failures_seen, deaf_ticks;
};

static void on_accepted(struct rpc_tag *tag, bool ok);

/* With the lock held. */
static void request_call(struct listener_generation *generation, struct acceptor *acceptor)
{
    struct rpc *rpc = generation->listener->rpc;
    acceptor->call.generation = generation;
    grpc_completion_queue *queue = rpc_seat_take(rpc, &acceptor->call.seat);
    grpc_call_details_init(&acceptor->details);
    grpc_metadata_array_init(&acceptor->headers);
    if (grpc_server_request_call(generation->grpc, &acceptor->call.grpc, &acceptor->details,
                                 &acceptor->headers, queue, rpc_queue(rpc),
                                 rpc_tag(&acceptor->tag, on_accepted)) == GRPC_CALL_OK)
        generation->accepting++;
    else
        rpc_seat_return(acceptor->call.seat);
}

static void on_accepted(struct rpc_tag *tag, bool ok)
{
    struct acceptor *acceptor = CONTAINER_OF(tag, struct acceptor, tag);
    struct listener_generation *generation = acceptor->call.generation;
    struct listener *listener = generation->listener;
    if (ok) {
        pthread_mutex_lock(&listener->lock);
        generation->calls++;
        generation->unused_ticks = 0;
        pthread_mutex_unlock(&listener->lock);
        listener->setup.on_call(listener->setup.context, acceptor->call, acceptor->details.method,
                                &acceptor->headers);
    } else {
        rpc_seat_return(acceptor->call.seat);
    }
    grpc_call_details_destroy(&acceptor->details);
    grpc_metadata_array_destroy(&acceptor->headers);
    pthread_mutex_lock(&listener->lock);
    generation->accepting--;
    if (generation->state == GENERATION_SERVING)
        request_call(generation, acceptor);
    else
        pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

void listener_release(struct listener_call call)
{
    struct listener *listener = call.generation->listener;
    grpc_call_unref(call.grpc);
    rpc_seat_return(call.seat);
    pthread_mutex_lock(&listener->lock);
    if (--call.generation->calls == 0)
        pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

static void on_shut_down(struct rpc_tag *tag, bool ok)
{
    (void)ok;
    struct listener_generation *generation = CONTAINER_OF(tag, struct listener_generation, shutdown_tag);
    struct listener *listener = generation->listener;
    pthread_mutex_lock(&listener->lock);
    generation->state = GENERATION_SHUT_DOWN;
    pthread_cond_broadcast(&listener->changed);
    pthread_mutex_unlock(&listener->lock);
}

/* These three with the lock held. */
static void shut_down(struct listener_generation *generation)
{
    if (generation->state != GENERATION_SERVING)
        return;
    generation->state = GENERATION_SHUTTING_DOWN;
    grpc_server_shutdown_and_notify(generation->grpc, rpc_queue(generation->listener->rpc),
                                    rpc_tag(&generation->shutdown_tag, on_shut_down));
}

static void free_those_shut_down(struct listener *listener)
{
    for (struct listener_generation *generation = LIST_FIRST(&listener->generations), *next; generation;
         generation = next) {
        next = LIST_NEXT(generation, link);
        if (generation->state == GENERATION_SHUT_DOWN && generation->accepting == 0 &&
            generation->calls == 0) {
            LIST_REMOVE(generation, link);
            grpc_server_destroy(generation->grpc);
            free(generation);
        }
    }
}

static void retire_unused(struct listener *listener)
{
    struct listener_generation *generation = LIST_FIRST(&listener->generations);
    while ((generation = LIST_NEXT(generation, link)))
        if (generation->calls == 0 && ++generation->unused_ticks == RETIRING_TICKS)
            shut_down(generation);
    free_those_shut_down(listener);
}

static bool is_among(const struct port_sockets *sockets, int fd)
{
    for (size_t i = 0; i < sockets->count; i++)
        if (sockets->items[i].fd == fd)
            return true;
    return false;
}

struct search {
    struct port_sockets found;
    const struct port_sockets *known;
};

static void note_socket(int fd, const struct socket_ends *ends, void *context)
{
    struct search *search = context;
    struct port_sockets *found = &search->found;
    int listens = 0;
    if (ends->local.port != found->port || found->count == MAX_SOCKETS || is_among(search->known, fd) ||
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) != 0 || !listens)
        return;
    found->ends[found->count] = ends->local;
    found->items[found->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
}

/* Those that listen on `port`, but for the `known` ones. */
static struct port_sockets find_sockets(uint16_t port, const struct port_sockets *known)
{
    struct search search = {{.port = port}, known};
    if (port != 0)
        sockets_visit(note_socket, &search);
    return search.found;
}

/* The process may have the same port on another address. The port of the result is 0 if it can't be bound. */
static struct port_sockets bind_port(const struct listener *listener, grpc_server *grpc, const char *address)
{
    static pthread_mutex_t binding = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&binding);
    struct port_sockets others = find_sockets(listener->port, &(struct port_sockets){0});
    struct port_sockets own =
        find_sockets((uint16_t)credentials_bind(listener->setup.credentials, grpc, address), &others);
    pthread_mutex_unlock(&binding);
    return own;
}

/* Connections inherit this. It frees those of hosts that have vanished, and the kernel answers for a process
 * that is only paused. */
static void keep_alive(int fd, uint32_t peer_timeout_ms)
{
    int interval = (int)MIN(peer_timeout_ms / 1000 / KEEPALIVE_PROBES + 1, LONGEST_KEEPALIVE_S);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){KEEPALIVE_IDLE_S}, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){KEEPALIVE_PROBES}, sizeof(int));
}

static dtf_code add_generation(struct listener *listener, dtf_error *error)
{
    char address[ADDRESS_SIZE];
    address_format(listener->setup.host, listener->port, address);
    struct listener_generation *generation = calloc(1, sizeof *generation);
    if (!generation)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "listen on %s: out of memory", address);
    grpc_channel_args args = rpc_channel_args(RPC_SERVER);
    generation->listener = listener;
    generation->grpc = grpc_server_create(&args, NULL);
    grpc_server_register_completion_queue(generation->grpc, rpc_queue(listener->rpc), NULL);
    listener->failures_seen = rpc_listener_failures();
    struct port_sockets sockets = bind_port(listener, generation->grpc, address);
    if (sockets.port == 0) {
        grpc_server_destroy(generation->grpc);
        free(generation);
        return error_set(error, DTF_UNAVAILABLE,
                         "listen on %s: gRPC can't bind it; GRPC_VERBOSITY=ERROR shows its reason", address);
    }
    for (size_t i = 0; i < sockets.count; i++) {
        keep_alive(sockets.items[i].fd, listener->setup.peer_timeout_ms);
        fork_close_in_child(&listener->in_child[i], sockets.ends[i], false);
    }
    if (listener->port == 0)
        listener->port = sockets.port;
    grpc_server_start(generation->grpc);
    pthread_mutex_lock(&listener->lock);
    listener->sockets = sockets;
    LIST_INSERT_HEAD(&listener->generations, generation, link);
    for (size_t i = 0; i < ACCEPTORS; i++)
        request_call(generation, &generation->acceptors[i]);
    pthread_mutex_unlock(&listener->lock);
    return DTF_OK;
}

static void report(dtf_log_level level, const struct listener *listener, const char *news)
{
    dtf_error line;
    error_format(&line, DTF_UNKNOWN, "port %u %s", listener->port, news);
    log_write(level, line.message);
}

/* The failure may have been another listener's, so this one counts as deaf only while callers wait in its
 * queue. */
static void reopen_if_deaf(struct listener *listener)
{
    struct port_sockets *sockets = &listener->sockets;
    bool is_deaf =
        listener->deaf_ticks >= DEAF_TICKS ||
        (listener->failures_seen != rpc_listener_failures() && poll(sockets->items, sockets->count, 0) > 0);
    listener->deaf_ticks = is_deaf ? listener->deaf_ticks + 1 : 0;
    if (listener->deaf_ticks == DEAF_TICKS)
        report(DTF_LOG_WARNING, listener,
               "stopped taking connections, as the process ran out of descriptors or memory; it goes on once "
               "some are free. Raise `ulimit -n`");
    if (listener->deaf_ticks < DEAF_TICKS || !rpc_has_spare_descriptors(SPARE_DESCRIPTORS))
        return;
    for (size_t i = 0; i < sockets->count; i++)
        shutdown(sockets->items[i].fd, SHUT_RD);
    if (add_generation(listener, NULL) != DTF_OK)
        return;
    listener->deaf_ticks = 0;
    report(DTF_LOG_INFO, listener, "takes connections again");
}

static void tick(struct rpc_ticker *ticker)
{
    struct listener *listener = CONTAINER_OF(ticker, struct listener, ticker);
    reopen_if_deaf(listener);
    pthread_mutex_lock(&listener->lock);
    retire_unused(listener);
    pthread_mutex_unlock(&listener->lock);
}

static void free_listener(struct listener *listener)
{
    for (size_t i = 0; i < MAX_SOCKETS; i++)
        fork_close_in_child(&listener->in_child[i], (struct socket_end){0}, false);
    pthread_cond_destroy(&listener->changed);
    pthread_mutex_destroy(&listener->lock);
    free(listener);
}

dtf_code listener_start(struct rpc *rpc, const struct listener_setup *setup, struct listener **started,
                        dtf_error *error)
{
    dtf_code code = address_check_free(setup->host, setup->port, error);
    if (code != DTF_OK)
        return code;
    struct listener *listener = malloc(sizeof *listener);
    if (!listener)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "listen on %s: out of memory", setup->host);
    *listener = (struct listener){.rpc = rpc, .setup = *setup, .port = setup->port};
    pthread_mutex_init(&listener->lock, NULL);
    pthread_cond_init(&listener->changed, NULL);
    *started = listener;
    if ((code = add_generation(listener, error)) == DTF_OK)
        rpc_add_ticker(rpc, &listener->ticker, tick);
    else
        free_listener(listener);
    return code;
}

uint16_t listener_port(const struct listener *listener)
{
    return listener->port;
}

/* With the lock held. */
static void break_stuck(const struct listener *listener, const struct socket_end *caller)
{
    for (size_t i = 0; i < listener->sockets.count; i++)
        sockets_break_stuck(&listener->sockets.ends[i], caller);
}

void listener_break_stuck(struct listener *listener, const struct socket_end *caller)
{
    pthread_mutex_lock(&listener->lock);
    break_stuck(listener, caller);
    pthread_mutex_unlock(&listener->lock);
}

void listener_close(struct listener *listener)
{
    rpc_remove_ticker(listener->rpc, &listener->ticker);
    struct listener_generation *generation;
    pthread_mutex_lock(&listener->lock);
    LIST_FOREACH(generation, &listener->generations, link)
        shut_down(generation);
    pthread_mutex_unlock(&listener->lock);
}

void listener_destroy(struct listener *listener)
{
    struct listener_generation *generation;
    pthread_mutex_lock(&listener->lock);
    LIST_FOREACH(generation, &listener->generations, link)
        grpc_server_cancel_all_calls(generation->grpc);
    for (free_those_shut_down(listener); !LIST_EMPTY(&listener->generations);
         free_those_shut_down(listener)) {
        if (!cond_wait_until(&listener->changed, &listener->lock, clock_now() + STUCK_WRITE_NS))
            break_stuck(listener, NULL);
    }
    pthread_mutex_unlock(&listener->lock);
    free_listener(listener);
}
