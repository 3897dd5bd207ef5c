/* The models that a host publishes, and the life of their versions. Only a model's newest version takes new
 * readers, and on request the one before it. An older one is released once its readers' holds have ended and
 * their transfers are over. A hold ends when its reader closes it, dies, or asks for nothing for the peer
 * timeout.
 *
 * Unless its comment says otherwise, a function may be called on any thread and under any lock, and does not
 * block. Callbacks run under no lock of the catalog's. */
#ifndef DTF_HOST_MODEL_CATALOG_H
#define DTF_HOST_MODEL_CATALOG_H

#include "host/model/version.h"
#include "host/model/wire.h"
#include "host/tensor_wire.h"

#include <stdio.h>
#include <sys/queue.h>

#define CATALOG_MAX_MODEL_NAME 255
#define CATALOG_MAX_MODELS 4096
#define CATALOG_MAX_HOLDS 65536 /* And as many readers may wait for a version. */

struct catalog;

/* It has no thread yet. NULL if memory ran out. */
struct catalog *catalog_create(uint32_t peer_timeout_ms);

/* Memory for the replies that are gathered or relayed. Without it they use malloc, whose fresh pages cost
 * more than the copy. `take` may block, and gives NULL if there is none; `give` may not. */
struct catalog_memory {
    void *(*take)(void *context, size_t size);
    void (*give)(void *context, void *memory);
    void *context;
};

/* Before the first request. */
void catalog_use_memory(struct catalog *catalog, struct catalog_memory memory);

/* Refuses new work, ends the holds and fails the requests that wait. Under no lock. */
void catalog_stop(struct catalog *catalog);
/* After that, and once every request is done: blocks until the versions have been released. */
void catalog_drain(struct catalog *catalog);
void catalog_destroy(struct catalog *catalog);

/* Makes it the model's newest version. Its number must be above the earlier ones'. After a failure it is
 * still the caller's. Under no lock. `keep_previous` is as in <dtf/model.h>. */
dtf_code catalog_publish(struct catalog *catalog, const char *model, struct version *version,
                         bool keep_previous, dtf_error *error);

/* Withdraws the versions up to `number`, and blocks until they have been released, or until `deadline_ns` if
 * that is not 0. Under no lock. */
dtf_code catalog_retire(struct catalog *catalog, const char *model, uint64_t number, uint64_t deadline_ns,
                        dtf_error *error);

/* What makes a model's versions on demand: before each reader is let in, and now and then while one waits. */
struct catalog_source {
    /* Gives a version with a higher number, or NULL if the last one is still right, which it isn't when
     * `replace` is set. Also NULL while there is nothing to publish. One call at a time; it may block. */
    dtf_code (*refresh)(void *context, bool replace, struct version **version, dtf_error *error);
    /* These two may be NULL. `published` runs for each version, once it can be found. */
    void (*published)(void *context);
    void (*destroy)(void *context); /* Within catalog_destroy. */
    void *context;
};

/* `first` may be NULL. After a failure it and the source are still the caller's. Under no lock. */
dtf_code catalog_add_source(struct catalog *catalog, const char *model, const struct catalog_source *source,
                            struct version *first, dtf_error *error);

/* For a source that knows its last version to be outdated. If that has no reader, blocks until it has been
 * released. Under no lock. */
void catalog_outdate(struct catalog *catalog, const char *model);

/* A receive that the catalog serves. Its host keeps it, and the names, until catalog_done. */
struct catalog_request {
    /* The host's part. `answer` runs once, on any thread, perhaps within catalog_serve. */
    void (*answer)(struct catalog_request *request, const dtf_error *error);
    dtf_bytes name, caller;
    uint64_t frame, offset, length;
    int64_t iteration;

    /* The answer. */
    dtf_bytes metadata;
    dtf_buffer payload;

    /* The catalog's. */
    struct catalog *catalog;
    struct edition *edition;
    const struct manifest_item *tensor; /* For a receive by a tensor's own name. */
    TAILQ_ENTRY(catalog_request) link;
    void *allocation, *piece; /* From malloc, and from the catalog's memory. */
    uint64_t refreshes;       /* How many had begun when it arrived; UINT64_MAX once it needs no other. */
    uint64_t run;             /* With `exact`, the condition in its name. */
    bool exact;
    uint8_t suffix_at; /* Where in its name the step's own ends. */
    uint8_t operation, place;
    bool owns_descriptor;
    bool failed; /* While it waited. Then `allocation` is its error. */
    uint8_t room[MODEL_TICKET_SIZE], description[TENSOR_METADATA_SIZE(1)];
};

/* Whether request->name is one of host/model/wire.h, or a tensor of the newest version of the model "". If
 * so, call catalog_serve. */
bool catalog_claim(struct catalog *catalog, struct catalog_request *request);

/* Under no lock. */
void catalog_serve(struct catalog_request *request);

/* After catalog_serve has returned. True if the request still waited. Then it gets no answer, and needs no
 * catalog_done. */
bool catalog_withdraw(struct catalog_request *request);

/* After the answer, once nothing reads its payload. */
void catalog_done(struct catalog_request *request);

/* The bytes of another node's version that this one serves while it receives them. Starts zeroed. */
struct catalog_relay {
    uint64_t key;
    /* Copies stored bytes, if it has them. It runs on several threads at once, and may block. */
    bool (*read)(void *context, uint64_t start, void *room, size_t size);
    void *context;

    /* The catalog's. */
    LIST_ENTRY(catalog_relay) link;
    uint64_t reached;
    int followers;
    unsigned reads;
    bool has_ended;
};

/* Under no lock. A request waits until the relay has reached the end of its range. The last blocks until no
 * `read` runs. */
void catalog_relay_begin(struct catalog *catalog, struct catalog_relay *relay);
void catalog_relay_reach(struct catalog *catalog, struct catalog_relay *relay, uint64_t byte);
bool catalog_relay_is_followed(struct catalog *catalog, const struct catalog_relay *relay);
void catalog_relay_end(struct catalog *catalog, struct catalog_relay *relay);

/* Whether a version has bytes in that memory. If so, gives the start of a tensor's name. */
bool catalog_uses(struct catalog *catalog, const dtf_buffer *region, char *name, size_t size);

/* The member `models` of the statistics. */
void catalog_write_json(struct catalog *catalog, FILE *out);

#endif
