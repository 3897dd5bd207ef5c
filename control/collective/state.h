/* The groups that a node is a member of, and those that it leads, for the files of this folder. */
#ifndef DTF_CONTROL_COLLECTIVE_STATE_H
#define DTF_CONTROL_COLLECTIVE_STATE_H

#include "base/hash.h"
#include "base/scheduler.h"
#include "control/collective/collective.h"
#include "control/peers/identity.h"

struct collectives {
    dtf_node *node;
    const struct identity *self;
    struct directory *directory;
    struct calls *calls;
    struct memory *memory;

    pthread_mutex_t lock;       /* Guards the rest, and all groups. No user's callback runs under it. */
    struct scheduler scheduler; /* Its thread starts with the first group that the node joins. */
    pthread_cond_t changed;     /* A group has formed, or may have nothing left under way. */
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
static inline uint64_t collectives_new_id(struct collectives *part)
{
    return hash_word(part->self->incarnation, ++part->serial) | 1;
}

#endif
