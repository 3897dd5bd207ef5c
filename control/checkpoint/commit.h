/* Putting a pull's staged files in their places. */
#ifndef DTF_CONTROL_CHECKPOINT_COMMIT_H
#define DTF_CONTROL_CHECKPOINT_COMMIT_H

#include "control/checkpoint/staging.h"

/* After a failure the destination is as it was, or the message says where its files are. */
dtf_code commit(struct staging *staging, dtf_error *error);

/* The two ways for a folder that exists, which holds `now`. The first is one step. It returns false, having
 * changed nothing, where it can't be done. */
bool commit_by_exchange(struct staging *staging, const struct holdings *now);
dtf_code commit_in_place(struct staging *staging, const struct holdings *now, dtf_error *error);

/* Gives the source's folders within `root` their modes and times, and flushes them. */
void commit_finish_folders(const struct destination *destination, int root);

#endif
