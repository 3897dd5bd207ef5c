/* A reader of one version, for the code that copies it to files: its manifest, and its blocks with their
 * hashes. <dtf/model.h> has the rest. `error` is never NULL here, and gives the cause only. */
#ifndef DTF_CONTROL_MODELS_READER_H
#define DTF_CONTROL_MODELS_READER_H

#include "control/models/fetcher.h"

#include <dtf/model.h>

/* Copies and checks a caller's args. */
dtf_code reader_read_args(const char *action, const dtf_model_open_args *theirs, dtf_model_open_args *args,
                          dtf_error *error);

dtf_code reader_open(dtf_node *node, const dtf_model_open_args *args, bool by_recv_tensor,
                     dtf_model_reader **reader, dtf_error *error);

const struct manifest *reader_manifest(const dtf_model_reader *reader);
struct fetcher *reader_fetcher(const dtf_model_reader *reader);

/* Asks for a block of a stored item, with its digest. */
dtf_code reader_add_block(dtf_model_reader *reader, const struct manifest_item *item, uint64_t index,
                          dtf_code (*arrived)(const struct fetch *, const void *, dtf_error *), void *context,
                          dtf_error *error);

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

#endif
