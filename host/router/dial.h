/* Opening a session: trying each transport in turn, waiting for a peer that isn't up, falling back to gRPC,
 * and probing later whether a transport works again. */
#ifndef DTF_HOST_ROUTER_DIAL_H
#define DTF_HOST_ROUTER_DIAL_H

#include "host/router/env.h"

#include <stdatomic.h>

struct dial {
    struct route *route;
    atomic_bool uses_grpc;
    struct session *attempt; /* The session that we are opening, or NULL. */
    bool offered, answered;  /* How far its handshake has got. */
    size_t next_transport;
    dtf_error causes; /* Why the transports before that one did not work. */
    bool transient;   /* One of the causes may go away. */
    struct timer retry;
    unsigned retries, crossings;
    unsigned timeouts; /* Handshake calls in a row that timed out. */
    bool unreachable;  /* The last handshake call did not reach the peer. */
    bool probing;      /* The route uses gRPC meanwhile, so no fetch waits for this search. */
    unsigned probe_delay_ms;
    enum route_fault fault;
};

void dial_init(struct route *route);
/* Starts an attempt if fetches wait or a probe is due, and no other session is on its way. */
void dial_advance(struct route *route);
/* The route has a session for our fetches now. */
void dial_succeeded(struct route *route);
/* Fails the waiting fetches with `why`, and forgets any fallback to gRPC. */
void dial_start_over(struct route *route, const dtf_error *why);

struct session *dial_attempt(struct route *route);
/* For any session that has come up or is closing. */
void dial_forget_attempt(struct session *session);
/* The attempt went down before it was up. */
void dial_attempt_down(struct session *attempt, const dtf_error *error);

bool dial_peer_is_unreachable(struct route *route);
/* How long handshake calls have gone unanswered. */
uint64_t dial_silent_ms(struct route *route);

void dial_on_offer(void *context, dtf_bytes offer);

#endif
