/* A call that is being served, and is answered later. Its holder keeps it in a slot, which is NULL again once
 * the call is answered or its caller is gone. The caller of these functions holds the holder's lock. */
#ifndef DTF_CONTROL_COLLECTIVE_DEFERRED_H
#define DTF_CONTROL_COLLECTIVE_DEFERRED_H

#include "control/rpc/server.h"

#include <pthread.h>

struct deferred;

/* From `serve` only. A call that was in the slot is aborted. `lost` is optional, and runs with the lock held
 * if the caller gives up or dies. Without memory, this fails the call and returns false. */
bool deferred_keep(struct deferred **slot, struct server_call *call, pthread_mutex_t *lock,
                   void (*lost)(void *owner), void *owner);

/* Both are harmless for an empty slot. */
void deferred_respond(struct deferred **slot, const ProtobufCMessage *response);
void deferred_fail(struct deferred **slot, const dtf_error *error);

#endif
