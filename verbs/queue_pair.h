/* A reliable connected queue pair that writes, and sends messages from buffers of its own.
 *
 * Creating, connecting, stopping and destroying it block, and are for one thread at a time other than the one
 * that polls. All else is for that one. */
#ifndef DTF_VERBS_QUEUE_PAIR_H
#define DTF_VERBS_QUEUE_PAIR_H

#include "verbs/completion_queues.h"
#include "verbs/path.h"

struct queue_pair;

/* Embedded in the owner. A handler must not detach a queue pair. */
struct queue_pair_events {
    void (*on_message)(struct queue_pair_events *events, const void *data, size_t size);
    void (*on_sent)(struct queue_pair_events *events, unsigned writes);
    /* May be called repeatedly. */
    void (*on_failed)(struct queue_pair_events *events, const char *cause);
    /* After queue_pair_stop or a failure: no more receives will complete. Not every device reports it. */
    void (*on_drained)(struct queue_pair_events *events);
};

struct queue_pair_settings {
    unsigned depth;
    size_t message_size;
    uint8_t timeout;
    uint8_t retry_count;
};

struct queue_pair_shape {
    unsigned window;      /* It gets room for so many messages each way. */
    unsigned inline_size; /* What it would like. A card pins that much for each entry of the send queue. */
};

dtf_code queue_pair_create(struct completion_queues *queues, struct registry *registry,
                           const struct queue_pair_settings *settings, struct queue_pair_shape shape,
                           struct queue_pair_events *events, struct queue_pair **pair, dtf_error *error);
/* Once only: not every device takes a queue pair back through RESET. On RoCE it takes a second if the other
 * end's address doesn't resolve. Returns an errno. */
int queue_pair_connect(struct queue_pair *pair, const struct path *path);
/* Moves it to the error state. Writes may still be landing. True if on_drained is to be waited for. */
bool queue_pair_stop(struct queue_pair *pair);
/* For one that isn't attached. When this returns, the device neither reads nor writes memory for it.
 * Soft-RoCE takes seconds while packets wait for a link that is down. */
void queue_pair_destroy(struct queue_pair *pair);

/* It has events between these two. */
void queue_pair_attach(struct queue_pair *pair);
void queue_pair_detach(struct queue_pair *pair);
/* Once it is connected. Until then it has no room. */
void queue_pair_open(struct queue_pair *pair);

uint32_t queue_pair_number(const struct queue_pair *pair);
void *queue_pair_messages(const struct queue_pair *pair);
unsigned queue_pair_room(const struct queue_pair *pair);

/* Posts the `count` RDMA writes of `requests` and then a message, with one doorbell. The caller sets their
 * sg_list and wr.rdma, and leaves one spare entry. With `report`, or with writes, on_sent follows. */
dtf_code queue_pair_post(struct queue_pair *pair, struct ibv_send_wr *requests, unsigned count,
                         const void *message, size_t size, bool report, dtf_error *error);

enum port_event {
    PORT_EVENT_NONE,    /* There was none. */
    PORT_EVENT_HANDLED, /* It was a queue pair's, or of no interest. */
    PORT_EVENT_CHANGE,  /* The port's facts may be new. */
    PORT_EVENT_FAILURE, /* Also, none of its queue pairs works any more. */
    PORT_EVENT_GONE     /* The device's descriptors stay readable for ever. */
};

/* Takes one of the port's asynchronous events. `cause` becomes its name. */
enum port_event queue_pair_take_event(const struct port *port, const char **cause);

#endif
