/* What a peer's sessions have moved over each of this node's rails, by the rail's name. */
#ifndef DTF_HOST_ROUTER_RAILS_H
#define DTF_HOST_ROUTER_RAILS_H

#include <dtf/plugin.h>

#include <stdio.h>

/* All zeros is none. A rail for which there is no room or memory goes uncounted. */
struct rails {
    struct rail *items;
    size_t count;
};

void rails_add(struct rails *sum, const struct rails *part);

/* Adds the rails that the session has used. They count as in use only if it is `live`. */
void rails_add_session(struct rails *sum, const dtf_plugin_ops *ops, dtf_peer *peer, bool live);

/* Writes the member "rails" of a JSON object, after a comma. */
void rails_write_json(FILE *out, const struct rails *rails);
void rails_free(struct rails *rails);

#endif
