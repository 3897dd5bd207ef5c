/* A reader of one version, for the code that copies it to files: its manifest, and its blocks with their
 * hashes. <dtf/model.h> has the rest. `error` is never NULL here, and gives the cause only. */
#ifndef DTF_CONTROL_MODELS_READER_H
#define DTF_CONTROL_MODELS_READER_H

#include "control/models/box.h"
#include "control/models/fetcher.h"

#include <dtf/model.h>

/* Copies and checks a caller's args. */
dtf_code reader_read_args(const char *action, const dtf_model_open_args *theirs, dtf_model_open_args *args,
                          dtf_error *error);

dtf_code reader_open(dtf_node *node, const dtf_model_open_args *args, bool by_recv_tensor,
                     dtf_model_reader **reader, dtf_error *error);

/* These, and those for blocks, are for a reader of one publisher. */
const struct manifest *reader_manifest(const dtf_model_reader *reader);
struct fetcher *reader_fetcher(const dtf_model_reader *reader);

/* Where blocks go. */
struct block_sink {
    /* Takes them in their order, whole or in pieces. `offset` is within the stored item. */
    dtf_code (*write)(void *context, const struct manifest_item *item, uint64_t offset, const void *data,
                      size_t size, dtf_error *error);
    /* For a relay: copies stored bytes that were written, on other threads, while more are. May block. */
    bool (*read)(void *context, uint64_t start, void *room, size_t size);
    void *context;
};

/* Marks a block of a stored item for the next function. */
void reader_want(dtf_model_reader *reader, const struct manifest_item *item, uint64_t index);

/* Fetches the marked blocks, and notes their hashes. Blocks. */
dtf_code reader_fetch_wanted(dtf_model_reader *reader, const struct block_sink *sink, dtf_error *error);

uint64_t reader_relayed_bytes(const dtf_model_reader *reader);

/* Notes what the caller has for that block, for reader_confirm. */
void reader_note(dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                 struct digest digest);

bool reader_has_noted(const dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                      struct digest digest);

/* Ends the hold. The manifest and the notes stay until the reader is closed. */
void reader_let_go(dtf_model_reader *reader);

/* Blocks until the requests have finished and the publisher has hashed the version, and compares the blocks
 * that were noted since the last call. */
dtf_code reader_confirm(dtf_model_reader *reader, dtf_error *error);

/* Whether that has failed for bytes that may be a relay's. The reader then goes on, without relays. */
bool reader_was_misled(const dtf_model_reader *reader);

/* Describes the tensor of that name, as one of its publishers has it. */
dtf_code reader_place(const dtf_model_reader *reader, const char *name, int64_t dims[DTF_MAX_RANK],
                      struct placed *placed, dtf_error *error);

dtf_code reader_fail_untied(const char *name, const char *other, dtf_error *error);

#endif
