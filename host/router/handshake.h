/* The envelope around a plugin's handshake bytes, the same in a call and in its answer. Little-endian.
 *
 *   u16 version, u8 kind, u8 flags, u64 instance, u64 session, u32 code,
 *   then task, transport and body, each as u16 size and bytes. What follows is ignored, so it can grow. */
#ifndef DTF_HOST_ROUTER_HANDSHAKE_H
#define DTF_HOST_ROUTER_HANDSHAKE_H

#include "host/plugins/library.h"
#include "host/router/router.h"

#define HANDSHAKE_VERSION 2

enum handshake_kind {
    HANDSHAKE_OFFER = 1,        /* The body is the plugin's. */
    HANDSHAKE_ANSWER = 2,       /* So is this one's. */
    HANDSHAKE_PLUGIN_ERROR = 3, /* The plugin turned the offer down. The body is its message. */
    HANDSHAKE_REFUSAL = 4,      /* No plugin saw the offer. The body says why. */
    HANDSHAKE_CROSSED = 5       /* The answerer is opening a session to the caller, which will serve both. */
};

enum handshake_flag {
    HANDSHAKE_LISTENING = 1, /* The sender serves fetches. */
    HANDSHAKE_INSIST = 2,    /* This offer must not be answered with HANDSHAKE_CROSSED. */
    HANDSHAKE_PROBE = 4      /* It is from a route that fell back, and may well fail: don't wait for it. */
};

struct handshake {
    enum handshake_kind kind;
    unsigned flags;    /* handshake_flag bits; unknown ones are ignored. */
    uint64_t instance; /* Random for each router, so it changes when a task restarts. */
    uint64_t session;  /* Of an offer or a lifeline: the dialling end's number for the session. */
    dtf_code code;     /* Of an error or a refusal, where it is never DTF_OK. */
    char task[ROUTER_MAX_TASK + 1];
    char transport[LIBRARY_MAX_NAME + 1];
    dtf_bytes body;
};

/* Returns the size, or 0 if the body is above DTF_PLUGIN_MAX_HANDSHAKE. */
size_t handshake_encode(const struct handshake *handshake, uint8_t data[ROUTER_MAX_HANDSHAKE])
    __attribute__((nonnull));

/* The body points into `bytes`. Fails with DTF_FAILED_PRECONDITION. */
dtf_code handshake_decode(dtf_bytes bytes, struct handshake *handshake, dtf_error *error);

#endif
