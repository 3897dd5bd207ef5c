/* A node's collectives: the groups that it is a member of, and those that it leads. */
#ifndef DTF_CONTROL_COLLECTIVE_COLLECTIVE_H
#define DTF_CONTROL_COLLECTIVE_COLLECTIVE_H

#include "control/node/node.h"

struct collectives {
    /* Guards all of this folder's state. It comes before the node's lock. No user's callback runs under it.
     */
    pthread_mutex_t lock;
    pthread_cond_t changed; /* A group has formed, or may have nothing left under way. */
    bool stopped;
    uint64_t serial; /* Makes tickets and group ids differ. */

    LIST_HEAD(, dtf_group) groups;
    size_t group_count;
    size_t callers; /* Threads that wait in dtf_group_create or dtf_group_destroy. */
    struct pool instances;

    LIST_HEAD(, roster) rosters; /* The leader's, newest first. */
    size_t roster_count;
};

/* With the lock held. Never 0, and not to be repeated by any node. */
static inline uint64_t collectives_new_id(dtf_node *node)
{
    return hash_word(node->incarnation, ++node->collectives->serial) | 1;
}

/* For dtf_cancel. */
void collective_cancel(dtf_node *node, uint64_t id);

#endif
