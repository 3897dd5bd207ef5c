/* The state that the router's files share.
 *
 * The router's lock guards everything that has no comment to the contrary, and every function here is called
 * with it held, apart from the plugins' callbacks. A plugin's operations are called under it, as the ABI
 * allows; the host's callbacks never are. A fetch on an established route takes only that route's lock, which
 * comes second in the lock order. */
#ifndef DTF_HOST_ROUTER_ROUTER_PRIVATE_H
#define DTF_HOST_ROUTER_ROUTER_PRIVATE_H

#include "base/deadlines.h"
#include "host/plugins/registrations.h"
#include "host/plugins/transports.h"
#include "host/router/handshake.h"
#include "host/router/rails.h"
#include "host/router/router.h"

#include <stdatomic.h>
#include <sys/queue.h>

#define ROUTE_BUCKETS 4096
#define ROUTE_PATH_SIZE 256
#define GRPC_TRANSPORT "grpc"

enum session_state {
    SESSION_OPENING,
    SESSION_UP,
    SESSION_CLOSING, /* The plugin's handle is gone; its last callback is still to come. */
    SESSION_CLOSED   /* Kept only for a handshake call that the host is still carrying. */
};

struct session {
    /* These four never change. */
    struct route *route;
    struct transport *transport;
    uint64_t serial; /* Names it to a fetch, which may outlive it. */
    bool accepted;

    TAILQ_ENTRY(session) link;
    enum session_state state;
    dtf_peer *peer;
    uint64_t up_since;
    uint64_t peer_instance;
    uint64_t peer_serial; /* Of an accepted session: the dialling end's. */
    bool peer_listening;  /* The other end is the process at the route's address, and may be fetched from. */
    bool peer_probing;
    bool offered;
    bool answered;
    unsigned exchanges;
    dtf_peer_counters counters; /* While it is closing, as they last stood. */

    /* Of an accepted session, until on_answer. */
    router_answer_fn answer;
    void *answer_context;

    /* See lifelines.c. */
    uint64_t silent_ms;
    bool lifeline_is_broken;
    struct lifeline *lifeline;    /* Of an accepted session: the call that it holds, or NULL. */
    struct deadline lifeline_due; /* Of a dialled one: when to make that call. */
};

struct router_exchange {
    struct session *session;
    bool is_lifeline;
};

struct lifeline;
LIST_HEAD(lifelines, lifeline);

struct fetch_state;
TAILQ_HEAD(fetch_queue, fetch_state);

/* The search for a transport that works. See dial.c. */
struct dial {
    struct session *attempt;
    size_t next_transport;
    dtf_error causes; /* Why the transports before that one did not work. */
    struct deadline retry;
    unsigned retries;
    unsigned crossings;
    unsigned silences; /* Handshake calls in a row that timed out. */
    bool unreachable;  /* The last handshake call did not reach the peer. */
    bool may_pass;     /* One of the causes may. */
    bool probing;      /* The route uses gRPC meanwhile, so no fetch waits for this search. */
    unsigned probe_delay_ms;
    enum route_fault fault;
};

struct grpc_counters {
    _Atomic uint64_t bytes_sent;
    _Atomic uint64_t bytes_received;
    _Atomic uint64_t tensors_sent;
    _Atomic uint64_t tensors_received;
    _Atomic uint64_t latency_sum_us;
    _Atomic uint64_t latency_buckets[DTF_LATENCY_BUCKETS];
};

/* What a route has moved, apart from its live sessions. */
struct route_totals {
    dtf_peer_counters plugins;
    struct rails rails;
    uint64_t errors;
    uint64_t fallbacks;
    struct grpc_counters grpc; /* Needs no lock. */
};

struct route {
    struct router *router;
    TAILQ_ENTRY(route) link;
    TAILQ_ENTRY(route) idle_link;
    LIST_ENTRY(route) bucket_link;
    bool pinned; /* The host holds it. */
    bool idle;

    pthread_mutex_t lock;
    struct session *current; /* Carries our fetches. Changed under both locks, and read under either. */
    atomic_bool uses_grpc;
    uint64_t peer_instance; /* Of the latest current session; 0 before the first. */
    TAILQ_HEAD(, session) sessions;
    struct fetch_queue waiting;
    struct dial dial;
    dtf_error failure; /* Why the latest dial failed. */
    bool warned;
    bool fell_back; /* Since a session last came up. */
    bool was_up;
    uint64_t grpc_silent_ms;
    bool reported_silent;

    struct route_totals totals;
    const char *transport; /* The latest in use, or NULL. */
    char path[ROUTE_PATH_SIZE];
    char *fallback_reason;
    char *last_error;
    char task[];
};

struct log_line {
    STAILQ_ENTRY(log_line) link;
    dtf_log_level level;
    char text[];
};

struct router {
    /* These never change. */
    struct router_host host;
    dtf_plugin_host plugin_host;
    char task[ROUTER_MAX_TASK + 1];
    bool listening;
    uint64_t instance;
    uint32_t peer_timeout_ms;
    struct transports transports;
    struct registrations *registrations;
    pthread_t thread;

    pthread_mutex_t stop_lock; /* Held for all of router_stop, before the router's lock. */
    bool stopped;              /* Under stop_lock. */

    pthread_mutex_t lock;
    pthread_cond_t work;    /* For the router's thread. */
    pthread_cond_t drained; /* The last session is gone. */
    bool stopping;

    TAILQ_HEAD(, route) routes;
    TAILQ_HEAD(, route) idle_routes; /* Oldest first. */
    LIST_HEAD(, route) buckets[ROUTE_BUCKETS];
    size_t route_count;
    size_t idle_count;
    size_t departed_count;
    struct route_totals departed;

    size_t session_count;
    uint64_t last_serial;

    size_t waiting_count;
    struct fetch_queue finished; /* Their `done` is for the router's thread to call. */
    struct deadlines fetch_deadlines;
    struct deadlines retries;
    struct deadlines lifelines_due;
    struct lifelines held_lifelines, ended_lifelines;
    STAILQ_HEAD(, log_line) lines;
    size_t line_count;
    size_t dropped_lines;
    bool warned_unusable;
};

/* router.c */

/* Has the router's thread give the line to the host. */
void router_log(struct router *router, dtf_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* An envelope from this node. */
struct handshake router_envelope(const struct router *router, enum handshake_kind kind, const char *transport,
                                 dtf_bytes body);

/* routes.c */

/* NULL if there is none. */
struct route *route_find(struct router *router, const char *task);
/* Finds or adds a route, or returns NULL. Unless it is then pinned or given a session, call route_settle. */
struct route *route_get(struct router *router, const char *task);
/* Lets the route be dropped if nothing holds it any longer. */
void route_settle(struct route *route);
/* Makes `session`, or none, the one that carries our fetches, and hands it those that wait. */
void route_use(struct route *route, struct session *session);
/* Whether any of its sessions is up, whichever end fetches over it. */
bool route_is_up(const struct route *route);
/* For the statistics: the route's payloads go over gRPC now, unless a session is up. `reason` may be NULL. */
void route_note_grpc(struct route *route, const char *reason);
void routes_free(struct router *router);

/* sessions.c */

dtf_code session_create(struct route *route, struct transport *transport, bool accepted,
                        struct session **session, dtf_error *error);
/* Harmless for one that is closing. An accepted one that has no handle yet is left to on_answer. */
void session_close(struct session *session, const dtf_error *why);
/* Closes one that is up, and counts it as lost. */
void session_lose(struct session *session, const char *cause);
/* For a session of which the plugin will say no more. May free it, and its route. */
void session_finish(struct session *session);
void session_on_up(void *context, const char *path);
void session_on_down(void *context, const dtf_error *error);
void session_on_closed(void *context, const dtf_peer_counters *totals);
void *session_on_request(void *context, dtf_request *request, dtf_bytes key);

static inline const dtf_plugin_ops *session_ops(const struct session *session)
{
    return session->transport->library.ops;
}

/* dial.c */

/* Starts an attempt if fetches wait or a probe is due, and nothing else is going to bring a session. */
void dial_advance(struct route *route);
void dial_succeeded(struct route *route);
/* Fails the fetches that wait, and starts afresh for the next. */
void dial_fail(struct route *route, const dtf_error *cause);
/* The attempt went down before it was up. */
void dial_attempt_down(struct session *attempt, const dtf_error *error);
void dial_retry_due(struct router *router, uint64_t now);
void dial_on_offer(void *context, dtf_bytes offer);
/* The one warning of a node on which no plugin has an instance. */
void dial_warn_if_unusable(struct router *router);

/* accept.c */

void accept_on_answer(void *context, const dtf_error *error, dtf_bytes answer, dtf_peer *peer);

/* lifelines.c */

/* For a session that has come up, or that is closing. */
void lifeline_begin(struct session *session);
void lifeline_end(struct session *session);
/* The call that this end made has ended. */
void lifeline_call_ended(struct session *session);
/* Makes or answers one call, if any is due, and drops the lock meanwhile. */
bool lifelines_run_one(struct router *router, uint64_t now);
void session_on_silent(void *context, uint64_t silent_ms);

/* silence.c */

/* 0 unless it is long enough to be reported. */
uint64_t route_silent_ms(const struct route *route);
/* Logs the beginning of a silence, and its end if the peer was `heard`. */
void route_review_silence(struct route *route, bool heard);

/* fetches.c */

enum fetch_end {
    FETCH_USE_GRPC,
    FETCH_ROUTE_FAILED, /* With the route's `failure`. */
    FETCH_REJECTED,     /* By the plugin. */
    FETCH_CANCELLED,
    FETCH_EXPIRED,
    FETCH_PEER_NEVER_CAME,
    FETCH_STOPPED
};

/* Hands the waiting fetches to the current session. The route's lock is held too. */
void fetches_submit_waiting(struct route *route);
void fetches_end_waiting(struct route *route, enum fetch_end end);
/* Ends only those that don't wait for the peer, with the route's `failure`. */
void fetches_fail_impatient(struct route *route);
void fetches_expire(struct router *router, uint64_t now);
/* Calls `done` of one finished fetch, if there is one, and drops the lock meanwhile. */
bool fetches_deliver_one(struct router *router);
dtf_code fetch_on_allocate(void *context, dtf_bytes metadata, uint64_t size, dtf_buffer *buffer,
                           dtf_error *error);
void fetch_on_done(void *context, const dtf_error *error);

/* totals.c */

void counters_add(dtf_peer_counters *sum, const dtf_peer_counters *part);
void route_totals_add(struct route_totals *sum, const struct route_totals *part);
/* Counts only the first since a session last came up. */
void route_count_fallback(struct route *route);

#endif
