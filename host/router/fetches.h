/* A fetch goes straight to the route's session. Without one it waits here, not in a plugin, so that nothing
 * has been asked of the peer if the route ends up on gRPC. */
#ifndef DTF_HOST_ROUTER_FETCHES_H
#define DTF_HOST_ROUTER_FETCHES_H

#include "host/router/env.h"

enum fetch_end {
    FETCH_USE_GRPC,
    FETCH_ROUTE_FAILED, /* With `failure`. */
    FETCH_REJECTED,     /* By the plugin. */
    FETCH_CANCELLED,
    FETCH_EXPIRED,
    FETCH_PEER_NEVER_CAME,
    FETCH_STOPPED
};

struct route_fetches {
    pthread_mutex_t lock;
    /* Of the current session. Changed under both locks, and read under either. */
    dtf_peer *peer; /* NULL if there is none. */
    const dtf_plugin_ops *ops;
    uint64_t serial;
    TAILQ_HEAD(, fetch_state) waiting;
    dtf_error failure; /* Why the latest dial failed. */
};

void fetches_init(struct route_fetches *fetches);
void fetches_free(struct route_fetches *fetches);

/* Submits the waiting fetches and later ones to `session`. With NULL, later ones wait. */
void fetches_use_session(struct route *route, struct session *session);
bool fetches_have_session(struct route *route);
bool fetches_are_waiting(struct route *route);

/* These end the waiting fetches. A failure that is not `final` spares those with wait_for_peer. */
void fetches_fail(struct route *route, dtf_code code, const char *cause, bool final);
void fetches_end_waiting(struct route *route, enum fetch_end end);

dtf_code fetch_on_allocate(void *context, dtf_bytes metadata, uint64_t size, dtf_buffer *buffer,
                           dtf_error *error);
void fetch_on_done(void *context, const dtf_error *error);

#endif
