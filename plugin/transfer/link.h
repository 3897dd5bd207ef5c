/* What the transfer protocol needs of a fabric. A plugin is the protocol linked with one implementation of
 * this header. Unless its comment says otherwise, a function runs on the loop's thread, and reports no event
 * before it returns.
 *
 * A lane is one reliable, ordered, two-way path for frames and writes: one queue pair, or shm's pair of
 * rings. A rail is one of an end's ports, and each lane joins two. */
#ifndef DTF_TRANSFER_LINK_H
#define DTF_TRANSFER_LINK_H

#include "plugin/transfer/loop.h"
#include "plugin/transfer/options.h"
#include "plugin/transfer/wire.h"

/* The writes that one link_post takes. */
#define LINK_MAX_BATCH 64

struct link;
struct link_session;

/* The plugin's name. */
extern const char link_name[];
/* As dtf_plugin_ops.survey, or NULL. */
extern char *(*const link_survey)(struct options *options, const char *address);

struct link_traits {
    unsigned queue_depth;    /* The writes and frames that a lane can have posted. */
    uint32_t max_write;      /* In bytes. */
    bool copies_with_cpu;    /* It copies host memory, and no other kind, with the CPU, and uses find_sink. */
    bool registers_in_place; /* Any memory may be registered for the length of a transfer. */
};

/* A registration, on each of the link's rails. */
struct link_memory {
    uint8_t rail_count;
    rail_set near; /* The rails on its NUMA node. */
    uint32_t local_keys[WIRE_MAX_RAILS];
    uint32_t remote_keys[WIRE_MAX_RAILS];
    void *handles[WIRE_MAX_RAILS];
};

struct link_write {
    dtf_buffer source;
    uint32_t local_key;
    uint32_t remote_key;
    uint64_t address;
    /* The fetch that it is for, and where in its payload. */
    uint64_t id;
    uint64_t offset;
};

/* The rails at the two ends of a lane. */
struct link_ends {
    uint8_t ours;
    uint8_t theirs;
};

/* What the offering end has learnt from earlier connections to one peer. It starts as zeros. */
struct link_history {
    rail_set reached[WIRE_MAX_RAILS]; /* For each of our rails, the peer's rails that it reached. */
    rail_set missed[WIRE_MAX_RAILS];
    rail_set dialled;
};

struct link_choice {
    lane_set lanes;
    unsigned rate;    /* Their total, in any unit. */
    bool may_improve; /* Offer again: later if lanes were chosen, and at once if none were. */
};

enum link_fault {
    LINK_LANE_FAILED,
    LINK_HUNG_UP, /* The peer has closed the connection, or has died. */
    LINK_FATAL    /* No other connection would help. */
};

/* Embedded in a session's owner. After link_close, only on_closed is called. */
struct link_events {
    /* The offering end may send on the lane. The answering end may once it has received there. */
    void (*on_connected)(struct link_events *events, unsigned lane);
    /* Its receive is posted again before the turn's work runs. */
    void (*on_frame)(struct link_events *events, unsigned lane, const void *frame, size_t size);
    /* The lane has more room, and the sources of its oldest `writes` writes are no longer read. */
    void (*on_sent)(struct link_events *events, unsigned lane, unsigned writes);
    /* The fetch's whole buffer if this part of it was granted, else NULL. Valid until the next on_frame. */
    const dtf_buffer *(*find_sink)(struct link_events *events, uint64_t id, uint64_t offset, uint32_t length);
    /* The link copied payload bytes on their way, besides the one move into their destination. Also from
     * within link_post. */
    void (*on_copied)(struct link_events *events, size_t bytes);
    /* May be called repeatedly. */
    void (*on_broken)(struct link_events *events, unsigned lane, enum link_fault fault,
                      const dtf_error *cause);
    /* The session is freed. Neither the link nor the peer accesses any buffer for it any more. */
    void (*on_closed)(struct link_events *events);
};

/* Before the loop starts. Reads its own options, and calls options_finish before it opens anything. */
dtf_code link_create(struct loop *loop, struct options *options, const char *address, struct link **link,
                     dtf_error *error);
/* After the loop has stopped, and all memory is unregistered. */
void link_destroy(struct link *link);
struct loop_poller *link_poller(struct link *link);
/* These three on any thread. */
const struct link_traits *link_traits(const struct link *link);
void link_counters(struct link *link, dtf_plugin_counters *counters);
/* NULL past the last rail. */
const char *link_rail_name(const struct link *link, unsigned rail);

/* These two on any thread. The region's `access` sets the rights. Part of the locked-memory limit is reserved
 * for `essential` regions. */
dtf_code link_register(struct link *link, const dtf_buffer *region, bool essential,
                       struct link_memory *memory, dtf_error *error);
void link_unregister(struct link *link, const struct link_memory *memory);

/* The link's part of the handshake. link_offer and link_accept leave nothing behind when they fail. */
dtf_code link_offer(struct link *link, struct link_events *events, struct link_history *history,
                    struct writer *offer, struct link_session **session, dtf_error *error);
dtf_code link_accept(struct link *link, struct link_events *events, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *offer, struct writer *answer, struct link_session **session,
                     dtf_error *error);
dtf_code link_finish(struct link_session *session, const uint8_t token[WIRE_TOKEN_SIZE],
                     struct reader *answer, dtf_error *error);
/* on_closed follows within a bounded time, whatever the peer does. */
void link_close(struct link_session *session);

/* Known after link_accept or link_finish. */
lane_set link_lanes(const struct link_session *session);
struct link_ends link_lane_ends(const struct link_session *session, unsigned lane);
void link_describe(const struct link_session *session, lane_set lanes, char *text, size_t size);
/* At the offering end, once: picks among the lanes that have been found to work, and adds to the history. */
struct link_choice link_choose(struct link_session *session, lane_set working);

/* A lane's frames, of WIRE_FRAME_SIZE bytes each, to be filled and posted in turn. There are `window` of
 * them, which is the same at both ends. */
void *link_frames(struct link_session *session, unsigned lane, uint32_t *window);
/* How many more writes and frames the lane takes now. */
unsigned link_room(const struct link_session *session, unsigned lane);
/* The frame arrives after the writes. With `report`, or with writes, on_sent follows. */
dtf_code link_post(struct link_session *session, unsigned lane, const struct link_write *writes,
                   unsigned count, const void *frame, size_t size, bool report, dtf_error *error);

#endif
