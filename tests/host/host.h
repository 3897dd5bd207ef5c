/* A host for the router's tests. Its nodes carry each other's handshakes by a direct call. A node answers
 * every key with "KEY from TASK", except "never", which it holds until the fetch is cancelled. */
#ifndef DTF_TESTS_HOST_HOST_H
#define DTF_TESTS_HOST_HOST_H

#include "host/router/router.h"

#include <jansson.h>
#include <stdatomic.h>

#define FIRST "libfirst.so"
#define SECOND "libsecond.so"

/* Fails the test if the condition stays false for ten seconds. */
#define assert_soon(condition)                                                                               \
    for (int waited_ms = 0; !(condition); waited_ms++)                                                       \
    host_wait_a_moment(waited_ms, #condition)
void host_wait_a_moment(int waited_ms, const char *condition);

struct node_spec {
    const char *task;
    const char *plugins[2];
    dtf_option option; /* For the first plugin. */
    bool fallback;
    bool puller; /* It does not listen. */
};

struct node {
    struct node_spec spec;
    struct router *router;
    atomic_int handshakes; /* The calls that it has made. */
    atomic_int warnings;
    atomic_int held_requests;
    char warning[DTF_ERROR_MESSAGE_SIZE];
    _Atomic dtf_code calls_fail_with;
    /* Once set, its next call is kept here until node_release_call. */
    atomic_bool hold_call;
    _Atomic(struct router_exchange *) held_call;
    const char *held_task;
    uint8_t held_offer[ROUTER_MAX_HANDSHAKE];
    size_t held_size;
};

dtf_code node_try(struct node_spec spec, struct node **node, dtf_error *error);
struct node *node_of(struct node_spec spec);
#define node_with(...) node_of((struct node_spec){__VA_ARGS__})
void node_release_call(struct node *node);
void node_free(struct node *node);
/* A cmocka teardown. */
int free_all_nodes(void **state);

/* A field of the node's statistics: of its entry for `peer`, or with `peer` NULL its own. -1 or "" if absent.
 */
json_t *node_stats(struct node *node);
long long node_count(struct node *node, const char *peer, const char *field);
const char *node_text(struct node *node, const char *peer, const char *field);
#define node_sessions(node) node_count(node, NULL, "doorbells")

struct call {
    struct router_fetch fetch; /* Set its deadline and wait_for_peer before call_start. */
    struct route *route;
    atomic_int completions;
    enum router_outcome outcome;
    dtf_error error;
    char payload[80];
};

void call_start(struct call *call, struct node *node, const char *task, const char *key);
enum router_outcome call_wait(struct call *call);
/* Starts a fetch and waits for it. The result lasts until the next one. */
const struct call *fetch_from(struct node *node, const char *task, const char *key);

#endif
