/* A team's nodes with their members, and calls that block on threads of their own. */
#ifndef DTF_TESTS_COORDINATION_CREW_H
#define DTF_TESTS_COORDINATION_CREW_H

#include "tests/control/team.h"

#include <dtf/coordination.h>

#define CREW_MAX_SIZE 8

#define OPTIONS(...) (&(dtf_member_options){.struct_size = sizeof(dtf_member_options), __VA_ARGS__})

/* One task in this process. */
struct hand {
    dtf_node *node;
    dtf_member *member;
    struct outcome failure; /* What its failure callback got. */
    bool reported;
};

/* Gives the hand a new member, in place of any that it has. Unless `options` says otherwise, it outlasts any
 * stall of the machine. */
void hand_enlist(struct hand *hand, const dtf_member_options *options);

/* Gives the hand a member with the library's own defaults. */
void hand_enlist_plainly(struct hand *hand);

/* Starts tasks `first` to `last` of a team of `size`, each with a member. */
void crew_start(struct hand *crew, unsigned size, unsigned first, unsigned last,
                const dtf_member_options *options);
void crew_connect(struct hand *crew, unsigned first, unsigned last);
void crew_shut_down(struct hand *crew, unsigned first, unsigned last);

/* A test's state is CREW_MAX_SIZE empty hands. */
int crew_setup(void **state);
int crew_teardown(void **state);
#define crew_test(test) cmocka_unit_test_setup_teardown(test, crew_setup, crew_teardown)

enum blocked_call_kind {
    CONNECT,
    TOPOLOGY,
    GET,
    BARRIER,
    SHUTDOWN
};

struct blocked_call {
    pthread_t thread;
    dtf_member *member;
    enum blocked_call_kind kind;
    char name[32];
    void *result; /* A value or a topology, for the test to free. */
    size_t size;
    struct outcome outcome;
};

/* Returns once the call has left the hand's node. It has no timeout but the member's own. */
struct blocked_call *blocked_call_start(const struct hand *hand, enum blocked_call_kind kind,
                                        const char *name);

/* Waits for it. The call lasts until the test's teardown. */
dtf_code blocked_call_finish(struct blocked_call *blocked_call, dtf_error *error);

/* Blocks until the node has made or served more gRPC calls than `count`. Heartbeats are not among them. */
void await_calls_above(dtf_node *node, int64_t count);
int64_t call_count(dtf_node *node);

#endif
