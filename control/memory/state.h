/* The memory part's state, for the files of this folder. */
#ifndef DTF_CONTROL_MEMORY_STATE_H
#define DTF_CONTROL_MEMORY_STATE_H

#include "control/memory/memory.h"

#include <pthread.h>
#include <stdatomic.h>

struct memory {
    dtf_node *node;
    struct router *router;
    struct workers *disk_threads;
    bool has_transports;
    struct arena *arena;

    pthread_mutex_t regions_changing; /* Held while a region's pages are pinned or released. */
    void *regions;                    /* A tree for tsearch, under that lock. */

    pthread_mutex_t lock;      /* Guards the rest. */
    void *send_only;           /* A tree of those regions that peers may not write, */
    atomic_bool has_send_only; /* and whether it has any, which needs no lock. */
    LIST_HEAD(, dtf_file) files;
    uint64_t pinned_file_bytes;
};

/* These release what the caller has left. */
void files_free(struct memory *memory);
void regions_free(struct memory *memory);

#endif
