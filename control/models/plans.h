/* The part that keeps a node's latest plans for fetching shards. Any thread; nothing here blocks. */
#ifndef DTF_CONTROL_MODELS_PLANS_H
#define DTF_CONTROL_MODELS_PLANS_H

#include "control/part.h"
#include "host/model/digest.h"

#include <stdio.h>

extern const struct part plans_part;

/* Makes the plan with that key the caller's, or gives NULL. */
struct plan *plans_take(struct plans *plans, const struct digest *key);

void plans_keep(struct plans *plans, struct plan *plan, bool is_new);

/* The member `shard_plans` of the statistics, once there has been one. */
void plans_write_json(struct plans *plans, FILE *out);

#endif
