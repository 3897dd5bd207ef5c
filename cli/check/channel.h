/* What the two ends tell each other. It uses gRPC alone, so it works where RDMA does not.
 *
 * Both ends run the same steps, and swap their results after each. Neither sends the other a command. */
#ifndef DTF_CLI_CHECK_CHANNEL_H
#define DTF_CLI_CHECK_CHANNEL_H

#include "end.h"

#include <dtf/coordination.h>

struct channel {
    const struct end *end;
    dtf_node *node;
    dtf_member *member;
    unsigned swaps;
    dtf_error error; /* The first failure, after which nothing is swapped. */
};

/* Starts this end's node. Call channel_close whatever the result. */
dtf_code channel_open(struct channel *channel, const struct end *end, dtf_error *error);

/* Waits for the other end. A failure is kept in `error`. */
void channel_connect(struct channel *channel);

/* Takes `own`, and blocks until the other end has called it too. Gives an array of both values by `enum
 * side`, which the caller releases. After a failure the other end's is null. */
json_t *channel_swap(struct channel *channel, json_t *own);

/* A swap of nothing. False after a failure. */
bool channel_meet(struct channel *channel);

/* Any thread; does not block. */
bool channel_is_lost(const struct channel *channel);

void channel_close(struct channel *channel);

/* Any text as a JSON string, escaped as message_write_escaped does. */
json_t *channel_text(const char *text);

/* An object with the error's "code" and "error", or an empty one for DTF_OK. */
json_t *channel_outcome(const dtf_error *error);

/* Of two swapped outcomes, the one that failed, and its side; NULL if neither did. A failure that only
 * follows from the other end's is passed over. */
const json_t *channel_failure(const json_t *both, enum side *side);

#endif
