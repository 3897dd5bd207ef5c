/* What a session has moved. The loop writes it, and any thread reads it. */
#ifndef DTF_TRANSFER_TALLY_H
#define DTF_TRANSFER_TALLY_H

#include "plugin/transfer/counter.h"
#include "plugin/transfer/wire.h"

#include <dtf/plugin.h>

struct rail_tally {
    struct counter bytes_sent;
    struct counter bytes_received;
    struct counter faults;
};

struct tally {
    struct counter bytes_sent;
    struct counter bytes_received;
    struct counter tensors_sent;
    struct counter tensors_received;
    struct counter copied_bytes;
    struct counter round_trips;
    struct counter messages_sent;
    struct counter reconnects;
    struct counter losses;
    struct counter goodbyes; /* From the peer. */
    struct counter latency_sum_us;
    struct counter latency_buckets[DTF_LATENCY_BUCKETS];
    _Atomic rail_set rails_in_use;
    struct rail_tally rails[WIRE_MAX_RAILS];
};

#endif
