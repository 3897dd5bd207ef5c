/* A reader's state, for the files of this folder. */
#ifndef DTF_CONTROL_MODELS_STATE_H
#define DTF_CONTROL_MODELS_STATE_H

#include "control/models/reader.h"

struct dtf_model_reader {
    struct fetcher *fetcher;
    struct ticket ticket;
    uint64_t stall_ms;
    bool verify;
    struct manifest manifest;
    int64_t dims[DTF_MAX_RANK]; /* For dtf_model_describe. */

    /* These have an entry for each block. */
    struct digest *noted;
    bool *is_noted;
    struct digest *hashes; /* The publisher's. They are fetched once, so all calls see the same version. */
    bool hashing_asked, has_hashes;
    char from[];
};

#endif
