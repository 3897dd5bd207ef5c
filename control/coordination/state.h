/* What a node keeps as a member and as a coordinator, for the files of this folder. */
#ifndef DTF_CONTROL_COORDINATION_STATE_H
#define DTF_CONTROL_COORDINATION_STATE_H

#include "base/names.h"
#include "base/scheduler.h"
#include "control/coordination/coordination.h"
#include "control/peers/identity.h"
#include "control/rpc/server.h"
#include "coordination.pb-c.h"

#include <dtf/coordination.h>

#define COORDINATION_METHOD(name) "/dtf.Coordination/" name
#define COORDINATION_VERSION ((uint32_t)DTF__COORDINATION_VERSION__COORDINATION_VERSION_CURRENT)

/* How long a peer whose connection has closed has to show that it is alive after all: this, or two
 * heartbeats. */
#define DEATH_GRACE_MS 3000
/* How long a coordinator's own shutdown waits for the others to confirm theirs. */
#define SHUTDOWN_LINGER_MS 5000

/* Why a session ended, and who is gone. */
struct failure {
    dtf_error error;
    uint32_t *lost_ranks; /* Owned. */
    size_t lost_count;
    bool coordinator_lost;
};

struct coordination {
    dtf_node *node;
    const struct identity *self;
    struct directory *directory;
    struct calls *calls;
    uint32_t peer_timeout_ms;

    pthread_mutex_t lock;       /* Guards the rest, members and sessions. No user's callback runs under it. */
    struct scheduler scheduler; /* Its thread starts with the first member or session. */
    bool stopped;

    LIST_HEAD(, dtf_member) members;
    uint64_t members_made;
    pthread_cond_t changed; /* A member's state has, or one of its calls has ended. */

    struct session *session; /* The one that this node coordinates, or NULL. */
    uint64_t sessions_made;
    /* The session before it, for members that have yet to hear of its end. DTF_OK after a shutdown. */
    uint64_t ended_id;
    struct failure ending;
};

#define COORDINATION_THREAD "dtf-members"

extern const struct server_method coordination_methods[];

#endif
