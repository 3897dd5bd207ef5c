/* A reliable connected queue pair that writes, and sends messages from buffers of its own. One thread uses
 * it. */
#ifndef DTF_VERBS_QUEUE_PAIR_H
#define DTF_VERBS_QUEUE_PAIR_H

#include "verbs/completion_queues.h"
#include "verbs/path.h"

struct queue_pair;

/* Embedded in the owner. A handler must not destroy a queue pair. */
struct queue_pair_events {
    void (*on_message)(struct queue_pair_events *events, const void *data, size_t size);
    void (*on_sent)(struct queue_pair_events *events, unsigned writes);
    /* May be called repeatedly. */
    void (*on_failed)(struct queue_pair_events *events, const char *cause);
    /* After queue_pair_stop or a failure: no more receives will complete. Not every device reports it. */
    void (*on_drained)(struct queue_pair_events *events);
};

/* A number below 0 leaves the path's value. */
struct queue_pair_settings {
    unsigned depth;
    size_t message_size;
    int service_level;
    int traffic_class;
    uint8_t timeout;
    uint8_t retry_count;
};

/* It gets room for `window` messages each way. */
dtf_code queue_pair_create(struct completion_queues *queues, struct registry *registry,
                           const struct queue_pair_settings *settings, unsigned window,
                           struct queue_pair_events *events, struct queue_pair **pair, dtf_error *error);
/* Once only: not every device takes a queue pair back through RESET. On RoCE it blocks for up to a second if
 * the other end's address hasn't been resolved. */
dtf_code queue_pair_connect(struct queue_pair *pair, const struct path *path, dtf_error *error);
/* Moves it to the error state. Writes may still be landing. True if on_drained is still to be waited for. */
bool queue_pair_stop(struct queue_pair *pair);
/* Optional steps before queue_pair_destroy. The second may be taken on another thread, since it may block: on
 * Soft-RoCE for seconds, while packets wait for a link that is down. */
void queue_pair_mute(struct queue_pair *pair);
void queue_pair_release(struct queue_pair *pair);
/* When this or queue_pair_release returns, the device neither reads nor writes memory for it. */
void queue_pair_destroy(struct queue_pair *pair);

uint32_t queue_pair_number(const struct queue_pair *pair);
void *queue_pair_messages(const struct queue_pair *pair);
unsigned queue_pair_room(const struct queue_pair *pair);

/* Posts the `count` RDMA writes of `requests` and then a message, with one doorbell. The caller sets their
 * sg_list and wr.rdma, and leaves one spare entry. With `report`, or with writes, on_sent follows. */
dtf_code queue_pair_post(struct queue_pair *pair, struct ibv_send_wr *requests, unsigned count,
                         const void *message, size_t size, bool report, dtf_error *error);

/* Hands one of the port's asynchronous events, if there is one, to its queue pair. Returns the name of an
 * event after which no queue pair of the port works, else NULL. Once it sets `gone`, the device's
 * descriptors stay readable for ever. */
const char *queue_pair_take_event(const struct port *port, bool *gone);

#endif
