/* A reader's hold on a version, and its requests: many at a time, in bounded memory. It takes the hold again
 * if the connection breaks. One thread uses a fetcher, and pieces are handed over on that thread, in order,
 * while later ones arrive. Errors give the cause only. */
#ifndef DTF_CONTROL_MODELS_FETCHER_H
#define DTF_CONTROL_MODELS_FETCHER_H

#include "host/model/digest.h"
#include "host/model/manifest.h"

#include <dtf/model.h>

struct fetcher;

struct ticket {
    uint64_t number, id, run, manifest_size;
};

/* One request of host/model/wire.h. */
struct fetch {
    const char *name;
    int64_t argument;
    uint64_t offset;
    uint64_t size; /* Above 0, and at most MANIFEST_BLOCK_SIZE. */
    void *into;    /* NULL for memory of the fetcher's, which is valid during `arrived`. */
    uint64_t cost; /* The bytes that the publisher reads for it, where that is more than `size`. */
    dtf_code (*arrived)(const struct fetch *fetch, const void *data, dtf_error *error); /* May be NULL. */
    void *context;
    const struct manifest_item *item; /* What it is about, or NULL; and a block's index in that. */
    uint64_t index;
    /* The hash is made on the thread that receives the piece, so that the reader's can write meanwhile. */
    bool wants_digest;
    struct digest digest;
};

/* Asks the caller's `keep_going`. */
dtf_code fetcher_check_wanted(const dtf_model_open_args *args, dtf_error *error);

/* Blocks until it has the hold. The strings are copied. */
dtf_code fetcher_open(dtf_node *node, const dtf_model_open_args *args, bool by_recv_tensor,
                      struct fetcher **fetcher, struct ticket *ticket, dtf_error *error);

/* Blocks only while there is no room for the request. Once this or the next has failed, nothing is in flight,
 * and every later call fails in the same way. */
dtf_code fetcher_add(struct fetcher *fetcher, const struct fetch *fetch, dtf_error *error);

/* Blocks until everything that was added has been handed over. */
dtf_code fetcher_finish(struct fetcher *fetcher, dtf_error *error);

/* Receives `size` bytes from `offset` on, of any size, straight into `data`. */
dtf_code fetcher_add_range(struct fetcher *fetcher, const char *name, uint64_t offset, void *data,
                           uint64_t size, dtf_error *error);

/* For a failure of the caller's, with the same effect as one of the fetcher's. Returns its code. */
dtf_code fetcher_fail(struct fetcher *fetcher, const dtf_error *error);

/* Whether it failed because the publisher no longer has the version. */
bool fetcher_lost_version(const struct fetcher *fetcher);

/* Ends the hold. NULL is harmless. */
void fetcher_close(struct fetcher *fetcher);

#endif
