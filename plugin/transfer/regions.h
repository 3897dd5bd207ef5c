/* The long-lived memory that the host registered. Any thread may call these. */
#ifndef DTF_TRANSFER_REGIONS_H
#define DTF_TRANSFER_REGIONS_H

#include "plugin/transfer/link.h"

struct regions;

/* NULL if memory ran out. */
struct regions *regions_create(struct link *link);
/* Unregisters what is left. */
void regions_destroy(struct regions *regions);

dtf_code regions_add(struct regions *regions, const dtf_buffer *region, dtf_error *error);
void regions_remove(struct regions *regions, void *data);

/* True if all of the buffer lies in one region that allows `access`. */
bool regions_find(struct regions *regions, const void *data, uint64_t size, dtf_access access,
                  struct link_memory *memory);

#endif
