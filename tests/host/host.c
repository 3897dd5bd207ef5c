#include "tests/host/host.h"

#include "base/error.h"
#include "tests/test.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_NODES 16
#define MAX_WAIT_MS 10000

/* Held for reading while a node is called, so that it isn't freed meanwhile. */
static pthread_rwlock_t nodes_lock = PTHREAD_RWLOCK_INITIALIZER;
static struct node *nodes[MAX_NODES];

void host_wait_a_moment(int waited_ms, const char *condition)
{
    if (waited_ms > MAX_WAIT_MS)
        fail_msg("still false: %s", condition);
    usleep(1000);
}

static void on_answered(void *exchange, dtf_bytes answer)
{
    router_exchanged(exchange, NULL, answer);
}

static void carry(const char *task, dtf_bytes offer, struct router_exchange *exchange)
{
    pthread_rwlock_rdlock(&nodes_lock);
    struct node *callee = NULL;
    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i] && !nodes[i]->spec.puller && strcmp(nodes[i]->spec.task, task) == 0)
            callee = nodes[i];
    if (callee)
        router_accept(callee->router, offer, (struct router_caller){.is_at_address = true}, on_answered,
                      exchange);
    else
        router_exchanged(exchange, &(dtf_error){DTF_UNAVAILABLE, "connection refused"}, (dtf_bytes){0});
    pthread_rwlock_unlock(&nodes_lock);
}

static void on_exchange(void *context, const char *task, dtf_bytes offer, struct router_exchange *exchange)
{
    struct node *node = context;
    node->handshakes++;
    dtf_error failure = {node->calls_fail_with, "the call failed"};
    if (failure.code != DTF_OK) {
        router_exchanged(exchange, &failure, (dtf_bytes){0});
    } else if (atomic_exchange(&node->hold_call, false)) {
        node->held_task = task;
        node->held_size = offer.size;
        memcpy(node->held_offer, offer.data, offer.size);
        node->held_call = exchange;
    } else {
        carry(task, offer, exchange);
    }
}

void node_release_call(struct node *node)
{
    assert_soon(node->held_call);
    carry(node->held_task, (dtf_bytes){node->held_offer, node->held_size},
          atomic_exchange(&node->held_call, NULL));
}

struct served {
    struct router_request request;
    struct node *node;
    bool held;
    char payload[64];
};

static void *on_request(void *context, struct route *from, struct router_request request, dtf_bytes key)
{
    (void)from;
    struct served *served = malloc(sizeof *served);
    if (!served)
        abort();
    *served = (struct served){request, context, key.size == 5 && memcmp(key.data, "never", 5) == 0, ""};
    snprintf(served->payload, sizeof served->payload, "%.*s from %s", (int)key.size, (const char *)key.data,
             served->node->spec.task);
    dtf_reply reply = {sizeof reply, .buffer = {sizeof reply.buffer, .data = served->payload,
                                                .size = strlen(served->payload)}};
    if (served->held)
        served->node->held_requests++;
    else
        router_reply(request, &reply);
    return served;
}

static void on_request_cancelled(void *context, const dtf_error *why)
{
    struct served *served = context;
    if (!served->held)
        return;
    served->node->held_requests--;
    router_reply(served->request, &(dtf_reply){sizeof(dtf_reply), .error = why});
}

static void on_request_done(void *context, const dtf_error *error)
{
    (void)error;
    free(context);
}

static void on_line(void *context, dtf_log_level level, const char *line)
{
    struct node *node = context;
    if (level != DTF_LOG_WARNING)
        return;
    snprintf(node->warning, sizeof node->warning, "%s", line);
    node->warnings++;
}

static void replace_node(const struct node *old, struct node *node)
{
    pthread_rwlock_wrlock(&nodes_lock);
    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i] == old) {
            nodes[i] = node;
            break;
        }
    pthread_rwlock_unlock(&nodes_lock);
}

dtf_code node_try(struct node_spec spec, struct node **created, dtf_error *error)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node)
        abort();
    node->spec = spec;
    struct router_transport transports[] = {{spec.plugins[0], &spec.option, spec.option.key != NULL},
                                            {spec.plugins[1], NULL, 0}};
    struct router_setup setup = {.host = {node, on_exchange, on_request, on_request_cancelled,
                                          on_request_done, on_line, NULL, NULL, NULL},
                                 .task = spec.task,
                                 .listening = !spec.puller,
                                 .fallback = spec.fallback,
                                 .transports = transports,
                                 .transport_count =
                                     (size_t)(spec.plugins[0] != NULL) + (spec.plugins[1] != NULL)};
    dtf_code code = router_create(&setup, &node->router, error);
    if (code != DTF_OK) {
        free(node);
        return code;
    }
    replace_node(NULL, node);
    *created = node;
    return DTF_OK;
}

struct node *node_of(struct node_spec spec)
{
    struct node *node = NULL;
    dtf_error error;
    if (node_try(spec, &node, &error) != DTF_OK)
        fail_msg("%s", error.message);
    return node;
}

void node_free(struct node *node)
{
    replace_node(node, NULL);
    if (node->held_call)
        node_release_call(node);
    router_destroy(node->router);
    free(node);
}

int free_all_nodes(void **state)
{
    (void)state;
    for (size_t i = 0; i < MAX_NODES; i++)
        if (nodes[i])
            node_free(nodes[i]);
    unsetenv("DTF_DEVICES");
    unsetenv("DTF_FALLBACK");
    return 0;
}

json_t *node_stats(struct node *node)
{
    char *text =
        router_stats_json(node->router, &(struct router_counter){"calls", (uint64_t)node->handshakes}, 1);
    json_error_t error;
    json_t *stats = json_loads(text, JSON_REJECT_DUPLICATES, &error);
    if (!stats)
        fail_msg("%s: %s", error.text, text);
    free(text);
    return stats;
}

static json_t *field_of(json_t *stats, const char *peer, const char *field)
{
    if (!peer)
        return json_object_get(stats, field);
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(stats, "peers"), i, entry)
        if (strcmp(json_string_value(json_object_get(entry, "task")), peer) == 0)
            return json_object_get(entry, field);
    return NULL;
}

long long node_count(struct node *node, const char *peer, const char *field)
{
    json_t *stats = node_stats(node);
    json_t *value = field_of(stats, peer, field);
    long long count = json_is_integer(value) ? json_integer_value(value) : -1;
    json_decref(stats);
    return count;
}

const char *node_text(struct node *node, const char *peer, const char *field)
{
    static char text[DTF_ERROR_MESSAGE_SIZE];
    json_t *stats = node_stats(node);
    json_t *value = field_of(stats, peer, field);
    snprintf(text, sizeof text, "%s", json_is_string(value) ? json_string_value(value) : "");
    json_decref(stats);
    return text;
}

static dtf_code on_allocate(struct router_fetch *fetch, dtf_bytes metadata, uint64_t size, dtf_buffer *buffer,
                            dtf_error *error)
{
    (void)metadata, (void)error;
    *buffer = (dtf_buffer){sizeof *buffer, .data = ((struct call *)fetch)->payload, .size = size};
    return DTF_OK;
}

static void on_done(struct router_fetch *fetch, enum router_outcome outcome, const dtf_error *error)
{
    struct call *call = (struct call *)fetch;
    call->outcome = outcome;
    if (error)
        error_copy(&call->error, error);
    call->completions++;
}

void call_start(struct call *call, struct node *node, const char *task, const char *key)
{
    call->route = router_route(node->router, task);
    call->fetch.fetch.struct_size = sizeof call->fetch.fetch;
    call->fetch.fetch.key = (dtf_bytes){key, strlen(key)};
    call->fetch.allocate = on_allocate;
    call->fetch.done = on_done;
    dtf_error error;
    if (router_fetch(call->route, &call->fetch, &error) != DTF_OK)
        on_done(&call->fetch, ROUTER_FAILED, &error);
}

enum router_outcome call_wait(struct call *call)
{
    assert_soon(call->completions > 0);
    assert_int_equal(call->completions, 1);
    return call->outcome;
}

const struct call *fetch_from(struct node *node, const char *task, const char *key)
{
    static struct call call;
    memset(&call, 0, sizeof call);
    call_start(&call, node, task, key);
    call_wait(&call);
    return &call;
}
