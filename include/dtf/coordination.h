/* Membership of a cluster: connecting, heartbeats, the topology, a key-value store, barriers and shutdown.
 *
 * The members of a session meet at the coordinator, which is the config's "coordinator", or else the first
 * task of the job whose name sorts first. Any node that listens can be one; it needs no member of its own.
 *
 * Every function may be called on any thread, and several at once. None but dtf_member_state and
 * dtf_member_session may be called from a callback. A call in the wrong state is DTF_FAILED_PRECONDITION.
 *
 * dtf_node_stop closes the node's members, and fails their blocked calls with DTF_CANCELLED. dtf_node_destroy
 * also frees them: destroy a member before its node, or not at all. */
#ifndef DTF_COORDINATION_H
#define DTF_COORDINATION_H

#include <dtf/error.h>
#include <dtf/node.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DTF_MAX_MEMBERS 16384
#define DTF_MAX_STORE_KEY 4096 /* And the name of a barrier. */
#define DTF_MAX_STORE_VALUE (8 << 20)
#define DTF_MAX_STORE_ENTRIES (1 << 20)
#define DTF_MAX_STORE_BYTES (256 << 20) /* Keys and values. */
#define DTF_MAX_WAITING_GETS 1024       /* Of one member. */
#define DTF_MAX_BARRIERS 32             /* At which one member waits at once. */
#define DTF_MAX_LOCAL_DEVICES 1024
#define DTF_MAX_GLOBAL_DEVICES 32768
#define DTF_MAX_DEVICE_NAME 255
#define DTF_MAX_DEVICE_TYPE 63

/* A node's part in one session. */
typedef struct dtf_member dtf_member;

typedef enum dtf_membership {
    DTF_MEMBER_NOT_CONNECTED,
    DTF_MEMBER_CONNECTED,
    DTF_MEMBER_SHUTTING_DOWN,
    DTF_MEMBER_CLOSED /* By a shutdown, a failure or the node's stop. Connect again with a new member. */
} dtf_membership;

/* The session has failed. `reported` is true if the coordinator said so or refused a heartbeat, and false if
 * it went silent or left this node's cluster. Runs at most once, on a thread of the node's, and must not
 * block. It has returned before a blocked call of the member's fails for the same cause, and before
 * dtf_member_destroy returns. A failure during dtf_member_shutdown is that call's result instead. */
typedef void (*dtf_failure_fn)(void *context, const dtf_error *error, bool reported);

/* A field that is 0 has its default. */
typedef struct dtf_member_options {
    uint32_t struct_size;
    uint32_t heartbeat_interval_ms; /* 1000 */
    /* As many as fit in the config's "peer_timeout_ms", and at least 8. One more in a row fails the session.
     * A process that has died is noticed sooner. */
    uint32_t max_missed_heartbeats;
    bool shutdown_on_destroy;
    uint64_t connect_timeout_ms;  /* 5 minutes */
    uint64_t shutdown_timeout_ms; /* 5 minutes */
    /* The jobs whose tasks take part; by default all. Every member must arrive at the same tasks. */
    const char *const *jobs;
    size_t job_count;
    dtf_failure_fn on_failure;
    void *context;
} dtf_member_options;

/* `options` may be NULL, and is copied. The node must have a task. Does not block. */
DTF_EXPORT dtf_code dtf_member_create(dtf_node *node, const dtf_member_options *options, dtf_member **member,
                                      dtf_error *error);

/* Blocks until all who take part in the node's current cluster have connected, and starts the heartbeats.
 * Waits for a coordinator that isn't up yet. The node must be started, and may have one connected member at a
 * time. After an error the member is still not connected, and may try again. */
DTF_EXPORT dtf_code dtf_member_connect(dtf_member *member, dtf_error *error);

DTF_EXPORT dtf_membership dtf_member_state(const dtf_member *member);

/* The same for all members of a session, and different for each session. 0 until it has connected. */
DTF_EXPORT uint64_t dtf_member_session(const dtf_member *member);

typedef struct dtf_local_device {
    const char *name;
    const char *type; /* Such as "CPU". */
} dtf_local_device;

typedef struct dtf_global_device {
    const char *task; /* "JOB:INDEX" */
    const char *name;
    const char *type;
    uint32_t local_id;  /* Its place among those that its task gave. */
    uint32_t global_id; /* Its place in the topology. */
} dtf_global_device;

typedef struct dtf_topology {
    size_t device_count;
    const dtf_global_device *devices; /* By the job's name, the task's index, and the local id. */
} dtf_topology;

/* Gives this node's devices, or with `devices` NULL its one CPU device, and blocks until all members have
 * given theirs. A later call must give the same ones. The caller frees `*topology` with free(). Here and
 * below, a timeout of 0 is none. */
DTF_EXPORT dtf_code dtf_member_topology(dtf_member *member, const dtf_local_device *devices, size_t count,
                                        uint64_t timeout_ms, dtf_topology **topology, dtf_error *error);

/* Sets or replaces a value in the session's store. Blocks until the coordinator has it. */
DTF_EXPORT dtf_code dtf_member_set(dtf_member *member, const char *key, const void *value, size_t size,
                                   dtf_error *error);

/* Blocks until the key has been set. The caller frees `*value` with free(). A NUL follows its `*size` bytes.
 * `size` may be NULL. */
DTF_EXPORT dtf_code dtf_member_get(dtf_member *member, const char *key, uint64_t timeout_ms, void **value,
                                   size_t *size, dtf_error *error);

/* Blocks until all members wait at the barrier of this name. The first timeout fails all who wait, and names
 * those who don't. Either way the name can be used again. */
DTF_EXPORT dtf_code dtf_member_barrier(dtf_member *member, const char *name, uint64_t timeout_ms,
                                       dtf_error *error);

/* Blocks until all members have called it, and closes the member whatever the result. The process may exit as
 * soon as it returns, even the coordinator's. */
DTF_EXPORT dtf_code dtf_member_shutdown(dtf_member *member, dtf_error *error);

/* A connected member first shuts down, if its options say so, or else leaves, which fails the session for the
 * others. Fails the member's blocked calls, blocks until they have ended, and frees it. NULL is harmless. */
DTF_EXPORT void dtf_member_destroy(dtf_member *member);

#ifdef __cplusplus
}
#endif

#endif
