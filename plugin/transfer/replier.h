/* The sending side of a session: the peer's requests. On the loop's thread, unless noted. */
#ifndef DTF_TRANSFER_REPLIER_H
#define DTF_TRANSFER_REPLIER_H

#include "plugin/transfer/channel.h"
#include "plugin/transfer/peer_base.h"

struct replier;

/* Any thread. NULL if memory ran out. */
struct replier *replier_create(struct peer_base *peer);
/* Once it is idle. */
void replier_destroy(struct replier *replier);
/* Whether on_request_done has run for every request. */
bool replier_is_idle(const struct replier *replier);

/* Any thread, as dtf_plugin_ops describes. */
void replier_reply(dtf_request *request, const dtf_reply *given);

/* Takes a REQUEST, RESUME, GRANT, ACK or CANCEL. False if it breaks the protocol. */
bool replier_receive(struct replier *replier, const struct wire_record *record);

/* Puts ENDED records. */
void replier_put_endings(struct replier *replier, struct channel *channel);
/* Puts replies, and writes chunks in turn. */
void replier_put_replies(struct replier *replier, struct channel *channel);
/* The chunk's source is no longer read: it has been `sent`, or its connection is closed. */
void replier_retire(struct replier *replier, const struct chunk *chunk, bool sent);

/* The connection is closed, and its chunks are retired. Requests wait to be announced again. */
void replier_suspend(struct replier *replier);
/* The session is ending, and sends no more replies. Cancels the requests whose reply was never sent, so that
 * the host can give their tensors to another receiver. */
void replier_cancel_unsent(struct replier *replier);
/* The session is over. The other requests end with `cause`, which is kept, as their replies and chunks come
 * back. */
void replier_end(struct replier *replier, const dtf_error *cause);

#endif
