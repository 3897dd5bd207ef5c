/* A session with one peer: its handshake, its liveness and its end. These are the operations of
 * dtf_plugin_ops. */
#ifndef DTF_TRANSFER_PEER_H
#define DTF_TRANSFER_PEER_H

#include <dtf/plugin.h>

dtf_code peer_connect(dtf_plugin *engine, const char *name, void *context, dtf_peer **created,
                      dtf_error *error);
dtf_code peer_accept(dtf_plugin *engine, const char *name, void *context, dtf_bytes offer, dtf_error *error);
void peer_finish(dtf_peer *peer, const dtf_error *failure, dtf_bytes answer);
void peer_close(dtf_peer *peer, const dtf_error *why);
dtf_code peer_fetch(dtf_peer *peer, const dtf_fetch *fetch, uint64_t *id, dtf_error *error);
void peer_check(dtf_peer *peer);
void peer_cancel(dtf_peer *peer, uint64_t id);
void peer_counters(dtf_peer *peer, dtf_peer_counters *counters);
int peer_rail_counters(dtf_peer *peer, uint32_t rail, dtf_rail_counters *counters);

#endif
