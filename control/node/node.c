/* Creates, starts and stops the parts, and knows nothing of their insides. */
#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/thread.h"
#include "base/workers.h"
#include "control/collective/collective.h"
#include "control/coordination/coordination.h"
#include "control/memory/memory.h"
#include "control/models/plans.h"
#include "control/node/state.h"
#include "control/peers/callers.h"
#include "control/peers/calls.h"
#include "control/peers/directory.h"
#include "control/peers/handshake.h"
#include "control/peers/introduction.h"
#include "control/rpc/address.h"
#include "control/rpc/credentials.h"
#include "control/tensorflow/services.h"
#include "control/transfer/transfer.h"
#include "host/log.h"
#include "host/model/catalog.h"

#include <stdlib.h>

#define WITH_STATE(name)                                                                                     \
    {                                                                                                        \
        &name##_part, offsetof(struct parts, name)                                                           \
    }

static const struct {
    const struct part *part;
    size_t handle; /* Where struct parts has its state. */
} list[] = {WITH_STATE(directory),   WITH_STATE(calls),      WITH_STATE(callers),  WITH_STATE(memory),
            WITH_STATE(transfer),    {.part = &worker_part}, WITH_STATE(eager),    WITH_STATE(coordination),
            WITH_STATE(collectives), WITH_STATE(plans),      {.part = &stats_part}};

static void *state_of(const dtf_node *node, size_t index)
{
    void *state = NULL;
    if (list[index].part->state_size > 0)
        memcpy(&state, (const char *)&node->parts + list[index].handle, sizeof state);
    return state;
}

/* A node that stops breaks its own handshakes, which is no cause for a warning. */
static void log_line(void *context, dtf_log_level level, const char *line)
{
    const dtf_node *node = context;
    if (!node->stopped || level != DTF_LOG_WARNING)
        log_write(level, line);
}

static void note_silence(void *router, const char *task, uint64_t silent_ms, bool heard)
{
    router_note_silence(router, task, silent_ms, heard);
}

static void write_models(void *node, FILE *out)
{
    catalog_write_json(transfer_catalog(parts_of(node)->transfer), out);
    plans_write_json(parts_of(node)->plans, out);
}

static dtf_code create_router(dtf_node *node, dtf_error *error)
{
    const struct identity *self = &node->self;
    char found[ADDRESS_MAX_HOST + 1];
    struct router_setup setup = {
        .host = {.context = node,
                 .exchange = handshake_exchange,
                 .on_request = plugin_request_arrived,
                 .on_request_cancelled = plugin_request_cancelled,
                 .on_request_done = plugin_request_done,
                 .log = log_line,
                 .list_pending = receives_list_pending,
                 .write_stats = write_models,
                 .open_lifeline = handshake_open_lifeline},
        .task = self->name,
        .instance = self->incarnation,
        .listening = self->listening,
        .fallback = config_fallback(self->config),
        .peer_timeout_ms = config_peer_timeout_ms(self->config),
    };
    setup.transports = config_transports(self->config, &setup.transport_count);
    if (setup.transport_count > 0)
        setup.address = identity_own_address(self, found, sizeof found);
    return router_create(&setup, &node->parts.router, error);
}

static dtf_code create_parts(dtf_node *node, const dtf_config *config, dtf_error *error)
{
    static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "create a node: out of memory"};
    struct parts *parts = &node->parts;
    *parts = (struct parts){.node = node, .self = &node->self, .silence = &node->silence};
    dtf_code code;
    if ((code = identity_init(&node->self, config, error)) != DTF_OK ||
        (code = create_router(node, error)) != DTF_OK || (code = rpc_create(&parts->rpc, error)) != DTF_OK ||
        (code = credentials_load(config_credentials(node->self.config), &parts->credentials, error)) !=
            DTF_OK)
        return code;
    parts->config = node->self.config;
    node->silence =
        (struct silence_policy){router_peer_timeout_ms(parts->router), note_silence, parts->router};
    if (!(parts->disk_threads = workers_for_disks()) ||
        !(parts->client = client_create(parts->rpc, parts->credentials, &node->silence)))
        return error_copy(error, &no_memory);
    introduction_update(&node->self, parts->client);
    for (size_t i = 0; i < COUNT_OF(list) && code == DTF_OK; i++) {
        const struct part *part = list[i].part;
        void *state = NULL;
        if (part->state_size > 0) {
            if (!(state = calloc(1, part->state_size)))
                return error_copy(error, &no_memory);
            memcpy((char *)parts + list[i].handle, &state, sizeof state);
        }
        node->part_count++;
        if (part->init)
            code = part->init(state, parts, error);
    }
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
    pthread_mutex_init(&node->update_lock, NULL);
    pthread_cond_init(&node->updated, NULL);
    pthread_cond_init(&node->joined, NULL);
    code = create_parts(node, config, error);
    if (code != DTF_OK) {
        dtf_node_destroy(node);
        return code;
    }
    *created = node;
    return DTF_OK;
}

/* Debian gives a machine's own name the address 127.0.1.1, which is not what the name means to other
 * machines. */
static const char *host_to_bind(dtf_node *node)
{
    const char *host = config_listen_host(node->self.config);
    if (config_names_listen_host(node->self.config) || !address_hides_machine(host))
        return host;
    size_t count;
    config_tasks(node->self.config, &count);
    bool is_needed = identity_has_other_hosts(&node->self);
    if (is_needed && credentials_are_required(node->parts.credentials)) {
        router_note(node->parts.router, DTF_LOG_INFO,
                    "%s listens on every address, since %s resolves only to loopback here", node->self.name,
                    host);
        return "0.0.0.0";
    }
    if (is_needed || count == 1)
        router_note(node->parts.router, DTF_LOG_WARNING,
                    "other hosts can't reach %s, since %s resolves only to loopback here; correct "
                    "/etc/hosts, or listen on this machine's IP address",
                    node->self.name, host);
    return host;
}

static dtf_code listen_for_calls(dtf_node *node, dtf_error *error)
{
    const struct server_method *services[COUNT_OF(list)];
    bool as_task = node->self.listening;
    struct server_setup setup = {
        .host = as_task || config_names_listen_host(node->self.config) ? host_to_bind(node) : "0.0.0.0",
        .port = as_task ? node->self.task->port : 0,
        .credentials = node->parts.credentials,
        .peer_timeout_ms = node->silence.timeout_ms,
        .gate = &callers_gate,
        .services = services,
        .context = node};
    for (size_t i = 0; i < COUNT_OF(list); i++)
        if (list[i].part->methods)
            services[setup.service_count++] = list[i].part->methods;
    struct server *server;
    dtf_code code = server_start(node->parts.rpc, &setup, &server, error);
    if (code != DTF_OK)
        return code;
    node->server = server;
    node->self.port = server_port(server);
    if (!as_task)
        return DTF_OK;
    address_format(node->self.task->host, server_port(server), node->address);
    node->self.address = node->address;
    introduction_update(&node->self, node->parts.client);
    return DTF_OK;
}

dtf_code dtf_node_start(dtf_node *node, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("start a node", error);
    dtf_code code = DTF_OK;
    pthread_mutex_lock(&node->lifecycle);
    if (node->stopped)
        code = error_set(error, DTF_FAILED_PRECONDITION, "start %s: the node has stopped; create a new one",
                         node->self.name);
    else if (!node->self.started && (node->self.listening || config_relaying(node->self.config)))
        code = listen_for_calls(node, error);
    if (code == DTF_OK)
        node->self.started = true;
    pthread_mutex_unlock(&node->lifecycle);
    return code;
}

/* With the lifecycle lock held. The client goes before the router, which waits for its handshake calls; the
 * threads go last, and with them the callbacks that they are running. */
static void stop(dtf_node *node)
{
    struct parts *parts = &node->parts;
    if (atomic_exchange(&node->stopped, true))
        return;
    for (size_t i = node->part_count; i-- > 0;)
        if (list[i].part->stop)
            list[i].part->stop(state_of(node, i));
    if (parts->client)
        client_stop(parts->client);
    if (parts->router)
        router_stop(parts->router);
    if (node->server)
        server_stop(node->server);
    for (size_t i = node->part_count; i-- > 0;)
        if (list[i].part->drain)
            list[i].part->drain(state_of(node, i));
    if (parts->disk_threads)
        workers_stop(parts->disk_threads);
    credentials_free(parts->credentials);
    if (parts->rpc)
        rpc_destroy(parts->rpc);
    pthread_cond_broadcast(&node->joined);
}

void dtf_node_stop(dtf_node *node)
{
    if (fork_is_child || !node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    stop(node);
    pthread_mutex_unlock(&node->lifecycle);
}

void dtf_node_join(dtf_node *node)
{
    if (fork_is_child || !node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    if (!node->self.started)
        stop(node);
    node->joiners++;
    while (!node->stopped)
        pthread_cond_wait(&node->joined, &node->lifecycle);
    node->joiners--;
    pthread_cond_broadcast(&node->joined);
    pthread_mutex_unlock(&node->lifecycle);
}

void dtf_node_destroy(dtf_node *node)
{
    if (fork_is_child || !node)
        return;
    pthread_mutex_lock(&node->lifecycle);
    stop(node);
    while (node->joiners > 0)
        pthread_cond_wait(&node->joined, &node->lifecycle);
    pthread_mutex_unlock(&node->lifecycle);
    for (size_t i = node->part_count; i-- > 0;) {
        if (list[i].part->destroy)
            list[i].part->destroy(state_of(node, i));
        free(state_of(node, i));
    }
    workers_destroy(node->parts.disk_threads);
    router_destroy(node->parts.router);
    if (node->server)
        server_destroy(node->server);
    if (node->parts.client)
        client_destroy(node->parts.client);
    dtf_config_free(node->self.config);
    pthread_cond_destroy(&node->joined);
    pthread_cond_destroy(&node->updated);
    pthread_mutex_destroy(&node->update_lock);
    pthread_mutex_destroy(&node->lifecycle);
    free(node);
}

void node_lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    for (size_t i = COUNT_OF(list); i-- > 0;)
        if (list[i].part->lose_task)
            list[i].part->lose_task(state_of(node, i), task, cause);
}

/* From the top, since a collective starts sends and receives of its own. */
dtf_code node_check_unused(dtf_node *node, const dtf_buffer *region, uint32_t access, dtf_error *error)
{
    dtf_code code = DTF_OK;
    for (size_t i = COUNT_OF(list); code == DTF_OK && i-- > 0;)
        if (list[i].part->check_unused)
            code = list[i].part->check_unused(state_of(node, i), region, access, error);
    return code;
}

const char *dtf_node_address(const dtf_node *node)
{
    return node->self.address;
}

const char *dtf_node_task(const dtf_node *node)
{
    return node->self.task ? node->self.name : NULL;
}

const char *dtf_version(void)
{
    return DTF_VERSION;
}

void dtf_set_log(dtf_log_fn log, void *context)
{
    if (!fork_is_child)
        log_set_sink(log, context);
}

void dtf_cancel(dtf_node *node, dtf_operation operation)
{
    if (fork_is_child)
        return;
    uint32_t kind = (uint32_t)operation >> OPERATION_KIND_SHIFT;
    if (kind == OPERATION_RECEIVE)
        receive_cancel(node->parts.transfer, operation);
    else if (kind == OPERATION_SEND)
        send_cancel(node->parts.transfer, operation);
    else if (kind == OPERATION_CALL)
        call_cancel(node->parts.calls, operation);
    else if (kind == OPERATION_COLLECTIVE)
        collective_cancel(node->parts.collectives, operation);
}
