/* The files of one version of a served path. The largest stay open, so that their readers finish even if they
 * are replaced; the others are opened for each read. */
#ifndef DTF_CONTROL_CHECKPOINT_SOURCE_H
#define DTF_CONTROL_CHECKPOINT_SOURCE_H

#include "control/checkpoint/listing.h"
#include "control/memory/file.h"
#include "host/model/version.h"

struct source_files;

struct source_setup {
    struct memory *memory;
    const struct left_out *rules;
    const char *path; /* As the user gave it. */
    uint64_t number;
    enum file_pinning pinning;
};

/* Checks the safetensors files and their indexes, and makes a version. Takes over the listing, even if it
 * fails. The version has one reference to `files`, and the caller another. Blocks. */
dtf_code source_create(const struct source_setup *setup, struct listing *listing, struct source_files **files,
                       struct version **version, dtf_error *error);

const struct listing *source_listing(const struct source_files *files);

/* Drops a reference. Blocks. NULL is harmless. */
void source_release(struct source_files *files);

#endif
