/* The requests to another reader, which relays. It may fail in any way at any time. One thread uses it. */
#ifndef DTF_CONTROL_MODELS_UPSTREAM_H
#define DTF_CONTROL_MODELS_UPSTREAM_H

#include "base/macros.h"

#include <dtf/node.h>

#include <stddef.h>

/* Each reader in a line lags behind the one before by a piece, or at worst by all that are in flight. */
#define UPSTREAM_PIECE_SIZE (256 * KIB)
#define UPSTREAM_PIECES 16

struct upstream;

enum upstream_news {
    UPSTREAM_NOTHING,
    UPSTREAM_PIECE,
    UPSTREAM_ENDED, /* It says that it no longer relays. */
    UPSTREAM_LOST
};

/* `card` is as in host/model/wire.h. It is lost once it has given nothing for `patience_ms`, or sooner if it
 * doesn't answer at all. NULL if the card is malformed, or memory ran out. */
struct upstream *upstream_open(dtf_node *node, const char *card, uint64_t patience_ms);

bool upstream_has_room(const struct upstream *upstream);
void upstream_ask(struct upstream *upstream, uint64_t start, size_t size);

/* Waits a moment for the oldest piece that was asked for. Its data is valid until the next upstream_ask. */
enum upstream_news upstream_take(struct upstream *upstream, const void **data);

/* Blocks briefly. */
void upstream_close(struct upstream *upstream);

#endif
