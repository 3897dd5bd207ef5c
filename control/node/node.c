#include "control/node/node.h"

#include "base/clock.h"
#include "base/disk_threads.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/scheduler.h"
#include "base/thread.h"
#include "control/collective/collective.h"
#include "control/memory/arena.h"
#include "control/memory/file.h"
#include "control/operation.h"
#include "control/part.h"
#include "control/peers/callers.h"
#include "control/peers/calls.h"
#include "control/peers/cluster.h"
#include "control/peers/handshake.h"
#include "control/peers/introduction.h"
#include "control/rpc/address.h"
#include "control/rpc/client.h"
#include "control/rpc/credentials.h"
#include "control/transfer/peer_cache.h"
#include "control/transfer/plugin_requests.h"
#include "control/transfer/publish.h"
#include "control/transfer/receive.h"
#include "control/transfer/send.h"
#include "control/transfer/tensor.h"
#include "host/log.h"
#include "host/shape_cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_ROUTE_PROBES 4

static const struct part *const parts[] = {&calls_part,        &callers_part,   &stats_part,
                                           &fallback_part,     &worker_part,    &tensorflow_part,
                                           &coordination_part, &collective_part};

static uint64_t random_incarnation(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof value, GRND_NONBLOCK) != sizeof value)
        value = hash_word(clock_now(), (uint64_t)getpid());
    return value != 0 ? value : 1;
}

static void choose_name(dtf_node *node)
{
    if (node->self) {
        snprintf(node->name, sizeof node->name, "%s", node->self->name);
        return;
    }
    char host[ADDRESS_MAX_HOST + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(node->name, sizeof node->name, "%s/%d-%08x", host, (int)getpid(), (unsigned)node->incarnation);
}

/* A task's own is no use if it is a wildcard, a name that only leads to loopback, or another machine's, as it
 * is for a node that only receives and shares its config. */
const char *node_own_address(const dtf_node *node, char *found, size_t size)
{
    if (node->self && node->self->host && address_is_own(node->self->host) &&
        !address_hides_machine(node->self->host))
        return node->self->host;
    size_t count;
    const struct config_task *tasks = config_tasks(node->config, &count);
    for (size_t i = 0; i < MIN(count, MAX_ROUTE_PROBES); i++) {
        bool is_self = node->listening && strcmp(tasks[i].name, node->name) == 0;
        if (!is_self && address_towards(tasks[i].host, found, size))
            return found;
    }
    return NULL;
}

/* A node that stops breaks its own handshakes, which is no cause for a warning. */
static void log_line(void *context, dtf_log_level level, const char *line)
{
    dtf_node *node = context;
    pthread_mutex_lock(&node->lock);
    bool stopped = node->state == NODE_STOPPED;
    pthread_mutex_unlock(&node->lock);
    if (!stopped || level != DTF_LOG_WARNING)
        log_write(level, line);
}

static dtf_code create_router(dtf_node *node, dtf_error *error)
{
    char found[ADDRESS_MAX_HOST + 1];
    struct router_setup setup = {
        .host = {.context = node,
                 .exchange = handshake_exchange,
                 .on_request = plugin_request_arrived,
                 .on_request_cancelled = plugin_request_cancelled,
                 .on_request_done = plugin_request_done,
                 .log = log_line,
                 .list_pending = receives_list_pending,
                 .open_lifeline = handshake_open_lifeline},
        .task = node->name,
        .instance = node->incarnation,
        .listening = node->listening,
        .fallback = config_fallback(node->config),
        .peer_timeout_ms = config_peer_timeout_ms(node->config),
    };
    setup.transports = config_transports(node->config, &setup.transport_count);
    if (setup.transport_count > 0)
        setup.address = node_own_address(node, found, sizeof found);
    return router_create(&setup, &node->router, error);
}

static bool register_region(void *router, const dtf_buffer *region)
{
    return router_register_memory(router, region, NULL) == DTF_OK;
}

static bool register_region_soon(void *router, const dtf_buffer *region)
{
    return router_register_memory_soon(router, region);
}

static void unregister_region(void *router, void *data)
{
    router_unregister_memory(router, data);
}

static void note_silence(void *router, const char *task, uint64_t silent_ms, bool heard)
{
    router_note_silence(router, task, silent_ms, heard);
}

struct silence_policy node_silence_policy(const dtf_node *node)
{
    return (struct silence_policy){router_peer_timeout_ms(node->router), note_silence, node->router};
}

static dtf_code create_parts(dtf_node *node, const dtf_config *config, dtf_error *error)
{
    dtf_code code = config_copy(config, &node->config, error);
    if (code != DTF_OK || (code = cluster_create(config, &node->cluster, error)) != DTF_OK)
        return code;
    node->self = config_self(node->config);
    node->listening = config_listening(node->config) && node->self && node->self->address;
    node->incarnation = random_incarnation();
    choose_name(node);
    sends_init(node);
    receives_init(node);
    tensors_init(node);
    plugin_requests_init(node);
    node->expectations = expectations_create();
    node->disk_threads = disk_threads_create();
    table_init(&node->peers);
    table_init(&node->offers);
    table_init(&node->waiters);
    table_init(&node->watchers);
    table_init(&node->publications);
    if (!node->expectations || !node->disk_threads)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");

    if ((code = create_router(node, error)) != DTF_OK)
        return code;
    struct arena_registrar registrar = {node->router, register_region, register_region_soon,
                                        unregister_region};
    if ((code = arena_create(&registrar, arena_usual_retention(), &node->arena, error)) != DTF_OK ||
        (code = scheduler_create(&node->lock, &node->scheduler, error)) != DTF_OK ||
        (code = rpc_create(&node->rpc, error)) != DTF_OK ||
        (code = credentials_load(config_credentials(node->config), &node->credentials, error)) != DTF_OK)
        return code;
    struct silence_policy policy = node_silence_policy(node);
    node->client = client_create(node->rpc, node->credentials, &policy);
    if (!node->client)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    introduction_update(node);
    for (size_t i = 0; i < COUNT_OF(parts) && code == DTF_OK; i++)
        if (parts[i]->create)
            code = parts[i]->create(node, error);
    return code;
}

dtf_code dtf_node_create(const dtf_config *config, dtf_node **created, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("create a node", error);
    if (!config || !created)
        return error_set(error, DTF_INVALID_ARGUMENT, "create a node: the config or the result is NULL");
    dtf_code code = config_check(config, error);
    if (code != DTF_OK)
        return code;
    fork_watch();
    threads_fit_address_limit();
    dtf_node *node = calloc(1, sizeof *node);
    if (!node)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    pthread_mutex_init(&node->lifecycle, NULL);
    pthread_mutex_init(&node->lock, NULL);
    pthread_mutex_init(&node->cluster_lock, NULL);
    pthread_cond_init(&node->updated, NULL);
    pthread_cond_init(&node->drained, NULL);
    pthread_cond_init(&node->stopped, NULL);
    code = create_parts(node, config, error);
    if (code != DTF_OK) {
        dtf_node_destroy(node);
        return code;
    }
    *created = node;
    return DTF_OK;
}

/* With the lifecycle lock held, under which the state may also be read. */
static void set_state(dtf_node *node, enum node_state state)
{
    pthread_mutex_lock(&node->lock);
    node->state = state;
    pthread_mutex_unlock(&node->lock);
}

static bool has_other_hosts(const dtf_node *node)
{
    size_t count, probes = 0;
    const struct config_task *tasks = config_tasks(node->config, &count);
    for (size_t i = 0; i < count && probes < MAX_ROUTE_PROBES; i++) {
        if (strcmp(tasks[i].host, node->self->host) == 0 ||
            (i > 0 && strcmp(tasks[i].host, tasks[i - 1].host) == 0))
            continue;
        if (!address_is_loopback(tasks[i].host))
            return true;
        probes++;
    }
    return false;
}

/* Debian gives a machine's own name the address 127.0.1.1, which is not what the name means to other
 * machines. */
static const char *host_to_bind(dtf_node *node)
{
    const char *host = config_listen_host(node->config);
    if (config_names_listen_host(node->config) || !address_hides_machine(host))
        return host;
    size_t count;
    config_tasks(node->config, &count);
    bool is_needed = has_other_hosts(node);
    if (is_needed && credentials_are_required(node->credentials)) {
        router_note(node->router, DTF_LOG_INFO,
                    "%s listens on every address, since %s resolves only to loopback here", node->name, host);
        return "0.0.0.0";
    }
    if (is_needed || count == 1)
        router_note(node->router, DTF_LOG_WARNING,
                    "other hosts can't reach %s, since %s resolves only to loopback here; correct "
                    "/etc/hosts, or listen on this machine's IP address",
                    node->name, host);
    return host;
}

static dtf_code listen_for_calls(dtf_node *node, dtf_error *error)
{
    const struct server_method *services[COUNT_OF(parts)];
    struct server_setup setup = {.host = host_to_bind(node),
                                 .port = node->self->port,
                                 .credentials = node->credentials,
                                 .peer_timeout_ms = router_peer_timeout_ms(node->router),
                                 .gate = &callers_gate,
                                 .services = services,
                                 .context = node};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]->methods)
            services[setup.service_count++] = parts[i]->methods;
    struct server *server;
    dtf_code code = server_start(node->rpc, &setup, &server, error);
    if (code != DTF_OK)
        return code;
    address_format(node->self->host, server_port(server), node->address);
    node->server = server;
    introduction_update(node);
    return DTF_OK;
}

dtf_code dtf_node_start(dtf_node *node, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("start a node", error);
    dtf_code code = DTF_OK;
    pthread_mutex_lock(&node->lifecycle);
    if (node->state == NODE_STOPPED)
        code = error_set(error, DTF_FAILED_PRECONDITION, "start %s: the node has stopped; create a new one",
                         node->name);
    else if (node->state == NODE_NEW && node->listening)
        code = listen_for_calls(node, error);
    if (code == DTF_OK)
        set_state(node, NODE_STARTED);
    pthread_mutex_unlock(&node->lifecycle);
    return code;
}

/* The client goes before the router, which waits for its handshake calls; the threads go last, and with them
 * the callbacks that they are running. */
static void drain(dtf_node *node)
{
    for (size_t i = COUNT_OF(parts); i-- > 0;)
        if (parts[i]->stop)
            parts[i]->stop(node);
    rendezvous_stop(node);
    sends_stop(node);
    receives_stop(node);
    if (node->client)
        client_stop(node->client);
    if (node->router)
        router_stop(node->router);
    if (node->server)
        server_stop(node->server);
    pthread_mutex_lock(&node->lock);
    while (node->sends.used > 0 || node->receives.used > 0)
        pthread_cond_wait(&node->drained, &node->lock);
    pthread_mutex_unlock(&node->lock);
    for (size_t i = COUNT_OF(parts); i-- > 0;)
        if (parts[i]->drain)
            parts[i]->drain(node);
    if (node->disk_threads)
        disk_threads_stop(node->disk_threads);
    credentials_free(node->credentials);
    node->credentials = NULL;
    if (node->rpc)
        rpc_destroy(node->rpc);
    if (node->scheduler)
        scheduler_destroy(node->scheduler);
    node->rpc = NULL;
    node->scheduler = NULL;
}

/* With the lifecycle lock held. */
static void stop(dtf_node *node)
{
    if (node->state == NODE_STOPPED)
        return;
    set_state(node, NODE_STOPPED);
    drain(node);
    pthread_cond_broadcast(&node->stopped);
}

void dtf_node_stop(dtf_node *node)
{
    if (fork_is_child)
        return;
    if (!node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    stop(node);
    pthread_mutex_unlock(&node->lifecycle);
}

void dtf_node_join(dtf_node *node)
{
    if (fork_is_child)
        return;
    if (!node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    if (node->state == NODE_NEW)
        stop(node);
    node->joiners++;
    while (node->state != NODE_STOPPED)
        pthread_cond_wait(&node->stopped, &node->lifecycle);
    node->joiners--;
    pthread_cond_broadcast(&node->stopped);
    pthread_mutex_unlock(&node->lifecycle);
}

void dtf_node_destroy(dtf_node *node)
{
    if (fork_is_child)
        return;
    if (!node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    stop(node);
    while (node->joiners > 0)
        pthread_cond_wait(&node->stopped, &node->lifecycle);
    pthread_mutex_unlock(&node->lifecycle);
    for (size_t i = COUNT_OF(parts); i-- > 0;)
        if (parts[i]->destroy)
            parts[i]->destroy(node);
    publications_free(node);
    files_free(node);
    disk_threads_destroy(node->disk_threads);
    arena_destroy(node->arena);
    if (node->router)
        router_destroy(node->router);
    if (node->server)
        server_destroy(node->server);
    if (node->client)
        client_destroy(node->client);
    peers_free(node);
    table_free(&node->offers);
    table_free(&node->waiters);
    table_free(&node->watchers);
    pool_free(&node->sends);
    pool_free(&node->receives);
    pool_free(&node->tensors);
    pool_free(&node->plugin_requests);
    expectations_destroy(node->expectations);
    cluster_release(node->cluster);
    dtf_config_free(node->config);
    pthread_cond_destroy(&node->stopped);
    pthread_cond_destroy(&node->drained);
    pthread_cond_destroy(&node->updated);
    pthread_mutex_destroy(&node->cluster_lock);
    pthread_mutex_destroy(&node->lock);
    pthread_mutex_destroy(&node->lifecycle);
    free(node);
}

void node_lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    for (size_t i = COUNT_OF(parts); i-- > 0;)
        if (parts[i]->lose_task)
            parts[i]->lose_task(node, task, cause);
}

uint64_t node_call_count(dtf_node *node)
{
    struct server *server = node->server;
    return client_call_count(node->client) + (server ? server_call_count(server) : 0);
}

const char *dtf_node_address(const dtf_node *node)
{
    return node->server ? node->address : NULL;
}

const char *dtf_node_task(const dtf_node *node)
{
    return node->self ? node->self->name : NULL;
}

const char *dtf_version(void)
{
    return DTF_VERSION;
}

void dtf_set_log(dtf_log_fn log, void *context)
{
    if (fork_is_child)
        return;
    log_set_sink(log, context);
}

dtf_code dtf_alloc(dtf_node *node, size_t size, void **memory, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("allocate", error);
    return arena_alloc(node->arena, size, memory, error);
}

void dtf_free(dtf_node *node, void *memory)
{
    if (fork_is_child)
        return;
    arena_free(node->arena, memory);
}

void dtf_cancel(dtf_node *node, dtf_operation operation)
{
    if (fork_is_child)
        return;
    static void (*const cancel[])(dtf_node *, uint64_t) = {[OPERATION_RECEIVE] = receive_cancel,
                                                           [OPERATION_SEND] = send_cancel,
                                                           [OPERATION_CALL] = call_cancel,
                                                           [OPERATION_COLLECTIVE] = collective_cancel};
    uint64_t kind = (operation & OPERATION_KIND_MASK) >> OPERATION_KIND_SHIFT;
    if (kind < COUNT_OF(cancel))
        cancel[kind](node, operation & ~OPERATION_KIND_MASK);
}
