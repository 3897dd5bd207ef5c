/* A lane's credits: a frame is sent only when the peer has a receive posted for it. The counts start at
 * zero, and wrap. */
#ifndef DTF_TRANSFER_CREDITS_H
#define DTF_TRANSFER_CREDITS_H

#include "plugin/transfer/wire.h"

struct credits {
    uint32_t sent;
    uint32_t returned;  /* Of those sent, the frames that the peer has consumed. */
    uint32_t consumed;  /* The peer's frames that we have read. */
    uint32_t announced; /* Of those, the ones whose credits we have returned. */
    uint32_t window;
};

/* What a frame is for. The value is how many credits it must leave. The last one is spent only on a frame
 * that returns credits, so the two ends can never both wait for the other. */
enum urgency {
    URGENCY_CREDITS = 0,
    URGENCY_CONTROL = 1, /* Cancels, acknowledgements and heartbeats. */
    URGENCY_DATA = 2
};

static inline bool credits_allow(const struct credits *credits, enum urgency urgency)
{
    return credits->window - (credits->sent - credits->returned) > (uint32_t)urgency;
}

/* Whether so many credits are owed that they are worth a frame of their own. */
static inline bool credits_due(const struct credits *credits)
{
    return credits->consumed - credits->announced >= credits->window / 2;
}

/* Counts a frame as sent, and gives its header's `consumed`. */
static inline uint32_t credits_spend(struct credits *credits)
{
    credits->sent++;
    credits->announced = credits->consumed;
    return credits->consumed;
}

/* Counts a frame that arrived. False if the peer had no credit for it, or returns more than we spent. */
static inline bool credits_receive(struct credits *credits, uint32_t consumed)
{
    if (credits->consumed - credits->announced >= credits->window ||
        consumed - credits->returned > credits->sent - credits->returned)
        return false;
    credits->consumed++;
    credits->returned = consumed;
    return true;
}

#endif
