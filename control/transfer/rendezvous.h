/* Where requests meet the tensors that were sent or published, in either order. A request may come through a
 * plugin, over gRPC or from the node itself; its origin only says how to reply. Unless its comment says
 * otherwise, a function takes the lock itself. */
#ifndef DTF_CONTROL_TRANSFER_RENDEZVOUS_H
#define DTF_CONTROL_TRANSFER_RENDEZVOUS_H

#include "base/buffer.h"
#include "base/job.h"
#include "control/memory/file.h"
#include "control/transfer/sweep.h"
#include "host/model/catalog.h"

/* Each may hold a gRPC call, and some calls must be left for heartbeats and for the abort that ends them. */
#define MAX_WAITING_REQUESTS 250000

/* A tensor that can be asked for. */
struct source {
    dtf_bytes name;
    dtf_bytes metadata;
    dtf_buffer buffer;
    dtf_file *file; /* NULL for memory. */
};

static inline bool source_overlaps(const struct source *source, const dtf_buffer *region)
{
    return !source->file &&
           ranges_overlap(source->buffer.data, source->buffer.size, region->data, region->size);
}

/* A tensor for one request. */
struct offer {
    struct table_entry link;
    struct source source;
    int64_t step;
    uint64_t frame;
    int64_t iteration;
    dtf_bytes to;
    bool waiting;
    bool revoked;
    /* Runs once, without the lock, inside request_done, unless offer_revoke returns true.
     * DTF_CANCELLED: it was not taken, and is revoked or the node has stopped. */
    void (*ended)(struct offer *offer, const dtf_error *error);
};

/* A tensor for any number of requests. */
struct publication {
    struct table_entry link;
    struct source source;
    size_t readers;
    bool withdrawn;
};

/* Its origin zeroes or resets it, fills the first part, and keeps it and the names until request_done. */
struct request {
    struct transfer *transfer;
    /* Runs once, on any thread, without the lock. Without an error, the second part is filled. The origin
     * calls request_done later, on a thread of the node's and never from within. */
    void (*reply)(struct request *request, const dtf_error *error);
    int64_t step;
    uint64_t frame;
    int64_t iteration;
    int64_t id; /* 0 is none. */
    dtf_bytes receiver;
    dtf_bytes name;
    bool from_tensorflow;
    bool published_only;
    bool bytes_only;         /* RecvBuf, whose reply has no metadata. */
    uint64_t offset, length; /* A range, if `length` is above 0. */

    dtf_bytes metadata;
    dtf_buffer payload;
    struct offer *offer; /* NULL for a publication. */

    struct publication *publication;
    struct table_entry by_key, by_name;
    struct request *next_ready;
    struct job answer;
    bool waiting;
    bool is_of_model; /* The catalog serves it. */
    struct catalog_request of_model;
};

/* May reply before it returns. */
void request_submit(struct request *request);

enum request_fate {
    REQUEST_WAITS,
    REQUEST_MATCHED,
    REQUEST_REFUSED
};

/* The two halves of request_submit, for an origin that holds the lock anyway. It unlocks between them. */
enum request_fate request_enter(struct request *request, dtf_error *error);
void request_proceed(struct request *request, enum request_fate fate, const dtf_error *error);

/* Cheaper than zeroing, for an origin that goes on to fill all of the first part. */
static inline void request_reset(struct request *request)
{
    request->offer = NULL;
    request->publication = NULL;
    request->next_ready = NULL;
    request->waiting = request->is_of_model = false;
}

/* Makes a request that still waits reply with `why`. */
void request_cancel(struct request *request, const dtf_error *why);

/* With the lock held. True if the request still waited; then it gets no reply, and needs no request_done. */
bool request_withdraw(struct request *request);

/* Fills `to` with the payload from `position` on. Blocks if the payload's buffer may. */
dtf_code request_read(const struct request *request, uint64_t position, const dtf_buffer *to,
                      dtf_error *error);

/* NULL: the receiver has the reply. DTF_CANCELLED: it is known not to, so a sent tensor is offered again. */
void request_done(struct request *request, const dtf_error *error);

/* With the lock held, on a node that hasn't stopped, these two return the requests that now have a tensor.
 * The caller unlocks, and gives them to rendezvous_answer. */
struct request *rendezvous_offer(struct transfer *transfer, struct offer *offer);
struct request *rendezvous_publish(struct transfer *transfer, struct publication *publication);
void rendezvous_answer(struct request *ready);

/* With the lock held. True if the offer still waited, and is the caller's again. */
bool offer_revoke(struct transfer *transfer, struct offer *offer);

/* With the lock held. */
struct publication *rendezvous_publication(struct transfer *transfer, dtf_bytes name);

/* With the lock held. Withdraws the waiting requests that the sweep covers, and chains them by next_ready. */
struct request *rendezvous_withdraw(struct transfer *transfer, const struct sweep *sweep);

/* With the lock held, which it releases meanwhile. Fails the waiting requests of a node that has stopped. */
void rendezvous_stop(struct transfer *transfer);

/* Fills in what a key asks for, whichever way it came, and checks that it is meant for this node as it is
 * now. The names point into the key. `destination` may be NULL; it gets the device that a rendezvous key
 * names. */
dtf_code request_from_key(struct request *request, const struct tensor_key *key, dtf_bytes *destination,
                          dtf_error *error);

/* The same for a key as a plugin or the gRPC fallback carries it. */
dtf_code request_decode(struct request *request, dtf_bytes key, dtf_error *error);

#endif
