/* Receives published tensors from one server, many pieces at a time and in bounded memory. One thread uses a
 * fetcher, and pieces are stored on that thread, in order, while later ones arrive. */
#ifndef DTF_CLI_FETCHER_H
#define DTF_CLI_FETCHER_H

#include "checkpoint.h"

#include <dtf/node.h>
#include <dtf/tensor.h>

struct fetcher;

struct fetcher_options {
    const char *from;
    bool recv_buf;  /* RecvBuf into a ring, instead of RecvTensor. */
    int timeout_ms; /* The longest wait in which no piece arrives. */
    int signals;    /* From signals_open. */
};

/* What it points to must stay valid until fetcher_finish returns or a call fails. */
struct fetch {
    const char *name;
    char alias[CHECKPOINT_NUMBERED_NAME_SIZE]; /* Asked for in place of the name, unless it is empty. */
    /* What RecvTensor must report; DTF_DTYPE_INVALID accepts anything. */
    dtf_dtype dtype;
    uint32_t rank;
    const int64_t *shape;
    uint64_t size;
    bool first_byte_only;
    /* Gets each piece with `file`, and with `offset` plus the piece's place in the tensor. May be NULL. */
    dtf_code (*store)(void *context, size_t file, uint64_t offset, const void *data, size_t size,
                      dtf_error *error);
    void *context;
    size_t file;
    uint64_t offset;
};

dtf_code fetcher_create(dtf_node *node, const struct fetcher_options *options, struct fetcher **fetcher,
                        dtf_error *error);

/* Waits for the server to come up, and gives the size of its tensor of bytes `name`. Call it first. */
dtf_code fetcher_connect(struct fetcher *fetcher, const char *name, uint64_t *size, dtf_error *error);

/* From now on, a lost server has `patience_ms` to come back with the tensor `witness`, and is then asked
 * again for what had not arrived. So every name from now on must stand for the same bytes on any server that
 * has it. `witness` must outlive the fetcher. */
void fetcher_allow_reconnects(struct fetcher *fetcher, const char *witness, int patience_ms);

/* Asks for the tensor, and blocks only while there is no room for it. After a failure of any call, the
 * fetcher can only be destroyed. */
dtf_code fetcher_add(struct fetcher *fetcher, const struct fetch *fetch, dtf_error *error);

/* Blocks until everything that was added is stored. */
dtf_code fetcher_finish(struct fetcher *fetcher, dtf_error *error);

/* Stops the node, which ends what is still in flight. NULL is harmless. */
void fetcher_destroy(struct fetcher *fetcher);

#endif
