/* The catalog's state, for the files of this folder. Its lock guards all of it, and is held in every function
 * here. No other lock but a version's and that of the disk threads is taken under it. */
#ifndef DTF_HOST_MODEL_STATE_H
#define DTF_HOST_MODEL_STATE_H

#include "base/error.h"
#include "base/scheduler.h"
#include "base/table.h"
#include "host/model/catalog.h"

/* Each has one more file open while it works. */
#define CATALOG_MAX_WORKERS 8

TAILQ_HEAD(request_queue, catalog_request);

enum operation {
    OPERATION_TENSOR, /* By its own name. */
    OPERATION_OPEN,
    OPERATION_AWAIT,
    OPERATION_RESUME,
    OPERATION_WATCH,
    OPERATION_CLOSE,
    OPERATION_HASHING,
    OPERATION_MANIFEST,
    OPERATION_BYTES,
    OPERATION_HASHES,
    OPERATION_REHASH,
    OPERATION_SLICE,
    OPERATION_CHECKED_SLICE,
    OPERATION_AGES,
    OPERATION_LINE_UP,
    OPERATION_RELAYED,
    OPERATION_FOLLOW
};

/* Where a request is while it can be withdrawn. */
enum place {
    PLACE_NONE,
    PLACE_WAITING, /* In the catalog's list of that name. */
    PLACE_WATCH    /* In its hold. */
};

struct model {
    LIST_ENTRY(model) link;
    struct catalog *catalog;
    struct edition *newest, *previous; /* Each is NULL if it has been withdrawn. */
    bool has_number;
    uint64_t last_number;

    struct catalog_source source; /* Zeros if the host publishes the versions itself. */
    struct job refresh;
    bool refreshing, refresh_again, outdated;
    uint64_t refreshes; /* How many have begun. */
    uint64_t poll_at;
    char name[];
};

/* A version's place in the catalog. */
struct edition {
    LIST_ENTRY(edition) link;
    struct model *model;
    struct version *version; /* NULL while it is being released. */
    uint64_t number;
    size_t references; /* Its model's, its holds', its requests' and that of the hashing. */
    size_t holds;
    uint64_t bound_at; /* As MODEL_AGES explains, or 0. */
    bool hashing_begun;
    struct job job; /* Hashes it, and later releases it. */
};

/* Of a reader that relays. */
struct place_in_line {
    uint64_t number;
    int64_t wish;
    char card[MODEL_CARD_SIZE]; /* Empty if it doesn't. */
};

struct hold {
    struct table_entry by_id; /* The hash is the id, which is random. */
    LIST_ENTRY(hold) link;
    struct edition *edition;
    struct catalog_request *watch;
    uint64_t sent_bytes, compared_bytes;
    uint64_t idle_ms; /* Counted in ticks, so that time in which this process is suspended is left out. */
    struct place_in_line relay;
    char caller[];
};

struct worker {
    struct catalog *catalog;
    struct job job;
    bool busy;
};

struct catalog {
    pthread_mutex_t lock;
    pthread_cond_t released;
    bool stopped;
    uint64_t run, started_at;
    uint32_t peer_timeout_ms;
    struct catalog_memory memory;
    struct workers *threads;
    struct scheduler scheduler;
    struct timer tick;
    struct job tick_job;
    bool ticking;

    LIST_HEAD(, model) models;
    size_t model_count;
    LIST_HEAD(, edition) editions;
    size_t releasing;
    LIST_HEAD(, hold) holds;
    struct table holds_by_id;
    struct request_queue waiting; /* For a version, for hashes, or for bytes to relay. */
    size_t waiting_count;
    struct request_queue to_read; /* For a worker. */
    struct worker workers[CATALOG_MAX_WORKERS];
    LIST_HEAD(, catalog_relay) relays;
    uint64_t relays_lined_up;
};

static inline dtf_code catalog_no_memory(dtf_error *error)
{
    return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node is out of memory");
}

/* What follows the step and its condition in the request's name. */
static inline dtf_bytes request_suffix(const struct catalog_request *request)
{
    return (dtf_bytes){(const char *)request->name.data + request->suffix_at,
                       request->name.size - request->suffix_at};
}

/* Whether it takes new readers. */
static inline bool edition_is_offered(const struct edition *edition)
{
    return edition == edition->model->newest || edition == edition->model->previous;
}

/* catalog.c */
dtf_code catalog_prepare(struct catalog *catalog, dtf_error *error);
struct model *model_find(struct catalog *catalog, dtf_bytes name);
void model_refresh(struct model *model);
void edition_start_hashing(struct edition *edition);
void edition_drop(struct edition *edition);
void edition_drop_hold(struct edition *edition);

/* holds.c */
struct hold *hold_find(struct catalog *catalog, uint64_t id);
/* Makes the hold that the request names, or moves it to that edition. */
dtf_code hold_take(struct catalog_request *request, struct edition *edition, dtf_error *error);
/* In both, its watch, if it has one, goes into `ended`. */
void hold_end_watch(struct hold *hold, struct request_queue *ended);
void hold_end(struct catalog *catalog, struct hold *hold, struct request_queue *ended);
/* Keeps the clock running while there are holds or waiting requests. */
void holds_start_clock(struct catalog *catalog);

/* requests.c. These two release the lock while they answer. */
void requests_answer(struct catalog *catalog, struct request_queue *requests, const dtf_error *error);
/* Answers the waiting requests that can be. `refreshed` has just been refreshed, perhaps with a `failure`.
 * With `tick`, those that wait for hashes are told how far they are. */
void requests_review(struct catalog *catalog, struct model *refreshed, const dtf_error *failure, bool tick);
/* Refreshes the models for which somebody waits, unless that has been done lately. */
void requests_poll_sources(struct catalog *catalog);
void requests_fail_waiting(struct catalog *catalog, const dtf_error *error);

/* reading.c, without the lock. Fills in and answers a request that has its edition, and wants its contents.
 */
void reading_start(struct catalog_request *request);
/* Makes the answer the request's range of a tensor of bytes. */
dtf_code reading_reply_with(struct catalog_request *request, const void *data, uint64_t size,
                            dtf_error *error);
/* The same, but the range is the request's `allocation`, for the caller to fill. */
dtf_code reading_reply_anew(struct catalog_request *request, uint64_t size, dtf_error *error);
/* The same, but it is the request's `piece`. May block. */
dtf_code reading_reply_in_piece(struct catalog_request *request, uint64_t size, dtf_error *error);
/* With the lock. Leaves the request to a worker. */
void reading_defer(struct catalog_request *request);

/* slices.c, without the lock. Blocks. */
dtf_code slice_gather(struct catalog_request *request, dtf_error *error);

/* relays.c */
dtf_code relay_line_up(struct catalog_request *request, struct hold *hold, dtf_error *error);
/* The one that the request names, or NULL. */
struct catalog_relay *relay_find(const struct catalog_request *request, dtf_error *error);
/* Without the lock. Blocks. */
dtf_code relay_read(struct catalog_request *request, dtf_error *error);

#endif
