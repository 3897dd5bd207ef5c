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

/* NULL unless the link can move the buffer as it is on one of `rails`: all of it lies in one region that
 * allows `access`, or the link needs no regions. Valid until that region is removed. */
const struct link_memory *regions_find(struct regions *regions, const dtf_buffer *buffer, dtf_access access,
                                       rail_set rails);

/* Whether the buffer overlaps a send-only region, which must never become remotely writable. */
bool regions_forbid_writes(struct regions *regions, const dtf_buffer *buffer);

#endif
