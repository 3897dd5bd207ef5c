/* A node's membership of a group, for the three files that make it up: group.c joins and leaves, instance.c
 * runs the collectives, and watch.c learns and tells how the group ends. The functions need the lock. */
#ifndef DTF_CONTROL_COLLECTIVE_GROUP_H
#define DTF_CONTROL_COLLECTIVE_GROUP_H

#include "control/collective/ring.h"
#include "control/collective/state.h"
#include "control/collective/wire.h"

#define GROUP_KNOWN_SIGNATURES 2048
#define GROUP_NO_LIMIT UINT64_MAX

enum watched {
    WATCHED_PREDECESSOR,
    WATCHED_SUCCESSOR,
    WATCHED_LEADER,
    WATCHED_COUNT
};

/* Of the first instance in the queue. */
enum phase {
    PHASE_IDLE,
    PHASE_RESOLVING,
    PHASE_MOVING
};

struct member {
    char task[CONFIG_TASK_SIZE];
    uint64_t ticket;
};

struct watch {
    dtf_group *group;
    dtf_operation call;      /* This member's; 0 unless it is open. */
    struct parked *incoming; /* The neighbour's call to this member, */
    bool has_come;           /* and whether it has come. */
};

struct dtf_group {
    LIST_ENTRY(dtf_group) link;
    struct collectives *part;
    int32_t key;
    uint32_t size;
    uint64_t ticket;
    char leader[CONFIG_TASK_SIZE];
    bool is_whole_cluster;

    /* Fixed once the leader has answered. */
    struct member *members; /* By rank. */
    uint32_t rank;
    uint64_t id;

    dtf_operation call; /* CompleteGroup or CompleteInstance; 0 unless one is under way. */
    struct watch watches[WATCHED_COUNT];

    /* Instances from `limit` on fail with `cause`. The group has ended once those before it are complete. */
    uint64_t limit;
    dtf_error cause;
    bool ended;
    bool cause_is_silence; /* A task is gone without saying how far it got. */
    bool leader_gone, predecessor_gone;
    /* A failure that probably follows from another, whose cause is on its way. It stands after a while. */
    dtf_error symptom;
    uint64_t give_up_at;

    STAILQ_HEAD(, instance) queue, finished;
    uint64_t started, completed; /* Counts of instances. */
    size_t outstanding;
    enum phase phase;
    bool delivering;
    uint64_t check_at; /* When an instance that went without the leader asks it after all. */
    struct ring ring;
    /* Hashes of signatures that all members have agreed on. Every member's table is the same. */
    uint64_t known[GROUP_KNOWN_SIGNATURES];

    uint64_t wake_at; /* No time above is earlier. */
    struct timer timer;
    struct job job;
    bool job_posted;
};

/* instance.c */

/* Acts on whatever has changed. Callbacks that are due go to the node's thread. */
void group_update(dtf_group *group);

/* The same for a thread of the node's, which runs the callbacks itself. Releases the lock. */
void group_update_and_unlock(dtf_group *group);

/* For a group that has ended. True once nothing is under way, or ever will be. */
bool group_is_quiet(dtf_group *group);

/* watch.c */

/* Fails `instance` and those after it, unless they fail already. */
void group_fail_from(dtf_group *group, uint64_t instance, const dtf_error *cause);

/* Ends the group now, because this member did `what`. */
void group_give_up(dtf_group *group, dtf_code code, const char *what);

void group_note_symptom(dtf_group *group, const dtf_error *symptom);

/* Ends the group if its time has come, and tells the others. */
void group_review(dtf_group *group);

void watches_open(dtf_group *group);
void watches_close(dtf_group *group);

/* The method WatchMember. It takes the lock itself. */
void watches_serve(void *context, struct server_call *call, void *request);

/* group.c */

void groups_lose_task(struct collectives *part, const char *task, const dtf_error *cause);
void groups_stop(struct collectives *part);
void groups_drain(struct collectives *part);
void groups_free(struct collectives *part);

/* For struct part. It takes the lock itself. */
dtf_code instances_check_unused(void *state, const dtf_buffer *region, uint32_t access, dtf_error *error);

#endif
