/* A team's nodes in this process, with a group among them. */
#ifndef DTF_TESTS_COLLECTIVE_PARTY_H
#define DTF_TESTS_COLLECTIVE_PARTY_H

#include "tests/control/team.h"

#include <dtf/collective.h>

#define PARTY_MAX_SIZE 12

#define GROUP(...) (&(dtf_group_options){.struct_size = sizeof(dtf_group_options), __VA_ARGS__})
#define REDUCE(...) (&(dtf_all_reduce_args){.struct_size = sizeof(dtf_all_reduce_args), __VA_ARGS__})
#define BROADCAST(...) (&(dtf_broadcast_args){.struct_size = sizeof(dtf_broadcast_args), __VA_ARGS__})

/* All by the task's index. A task that is elsewhere has no node. */
struct party {
    dtf_node *nodes[PARTY_MAX_SIZE];
    dtf_group *groups[PARTY_MAX_SIZE];
    struct outcome outcomes[PARTY_MAX_SIZE];
};

/* There is one at a time. It is destroyed by party_teardown. */
extern struct party party;
int party_teardown(void **state);

/* Starts the first `count` nodes of a cluster of `size`. */
void party_start(unsigned size, unsigned count);

/* The first `count` nodes leave their groups and make a new one. */
void party_group(unsigned count, const dtf_group_options *args);

/* A vector. `*length` is its shape, so it must outlive the result. */
dtf_tensor vector_of(dtf_dtype dtype, void *data, const int64_t *length);

/* These start a member's collective. Its outcome is the same whether it is refused or fails later. */
void party_reduce(unsigned index, const dtf_all_reduce_args *args, dtf_tensor tensor);
void party_broadcast(unsigned index, const dtf_broadcast_args *args, dtf_tensor tensor);

/* Waits for the first `count` outcomes, which must be successes. */
void party_succeeds(unsigned count);

/* The first `count` members sum one int32 each, and check the result. */
void party_counts_itself(unsigned count);

/* True in the emulator, where tests keep small. */
bool party_is_slow(void);

#endif
