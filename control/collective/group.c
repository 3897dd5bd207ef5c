#include "control/collective/group.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/sized.h"
#include "control/memory/arena.h"
#include "control/peers/calls.h"
#include "control/peers/cluster.h"
#include "control/rpc/message.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_GROUPS 256

static void on_ring_changed(struct ring *ring)
{
    group_update_and_unlock(CONTAINER_OF(ring, dtf_group, ring));
}

static dtf_code read_members(dtf_group *group, const Collective__CompleteGroupResponse *response,
                             struct member *members, dtf_error *error)
{
    if (response->n_device_attributes != group->size || response->group_id == 0)
        return error_set(error, DTF_INTERNAL, "the leader %s gave no group of %u; it must be a C node",
                         group->leader, group->size);
    group->rank = group->size;
    for (uint32_t i = 0; i < group->size; i++) {
        dtf_code code = wire_parse_device(response->device_attributes[i]->name, members[i].task, error);
        if (code != DTF_OK)
            return code;
        members[i].ticket = response->device_attributes[i]->ticket;
        if (members[i].ticket == group->ticket && strcmp(members[i].task, group->node->name) == 0)
            group->rank = i;
    }
    if (group->rank == group->size)
        return error_set(error, DTF_INTERNAL, "the leader %s left this task out", group->leader);
    return DTF_OK;
}

static dtf_code take_place(dtf_group *group, const Collective__CompleteGroupResponse *response,
                           dtf_error *error)
{
    struct member *members = calloc(group->size, sizeof *members);
    dtf_code code = members ? read_members(group, response, members, error)
                            : error_set(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    if (code != DTF_OK) {
        free(members);
        return code;
    }
    group->members = members;
    group->id = response->group_id;
    group->ring.predecessor = members[(group->rank + group->size - 1) % group->size].task;
    group->ring.successor = members[(group->rank + 1) % group->size].task;
    group->ring.step = (int64_t)group->id | INT64_MIN;
    watches_open(group);
    return DTF_OK;
}

static void on_formed(void *context, const dtf_error *error, void *response)
{
    dtf_group *group = context;
    pthread_mutex_lock(&group->node->collectives->lock);
    group->call = 0;
    dtf_error cause;
    if (!group->ended && (error || take_place(group, response, &cause) != DTF_OK))
        group_fail_from(group, 0, error ? error : &cause);
    pthread_cond_broadcast(&group->node->collectives->changed);
    group_update_and_unlock(group);
}

static void ask_to_join(dtf_group *group, uint64_t deadline)
{
    Collective__Device device = COLLECTIVE__DEVICE__INIT;
    device.name = message_text(group->node->worker->device);
    device.device_type = message_text(DEVICE_TYPE);
    device.incarnation = group->node->incarnation;
    device.ticket = group->ticket;
    Collective__CompleteGroupRequest request = COLLECTIVE__COMPLETE_GROUP_REQUEST__INIT;
    request.group_key = group->key;
    request.group_size = (int32_t)group->size;
    request.device_type = device.device_type;
    request.device_attributes = &device;
    struct call_spec spec = {.task = group->leader,
                             .method = METHOD_COMPLETE_GROUP,
                             .response_type = &collective__complete_group_response__descriptor,
                             .deadline_ns = deadline,
                             .wait_for_peer = true};
    dtf_operation call;
    dtf_error error;
    if (call_start(group->node, &spec, &request.base, on_formed, group, &call, &error) == DTF_OK)
        group->call = call;
    else
        group_fail_from(group, 0, &error);
    group_update(group);
}

/* A member that left before its neighbours were watching could not tell them why. */
static const char *unmet_neighbour(const dtf_group *group)
{
    for (size_t i = 0; i < WATCHED_LEADER; i++)
        if (group->watches[i].call != 0 && !group->watches[i].has_come)
            return i == WATCHED_PREDECESSOR ? group->ring.predecessor : group->ring.successor;
    return NULL;
}

/* With the lock held. Blocks. Gives a neighbour that it has not met by the deadline, or NULL. */
static const char *await_neighbours(dtf_group *group, uint64_t deadline)
{
    struct collectives *collectives = group->node->collectives;
    struct timespec until = clock_timespec(deadline);
    while (unmet_neighbour(group) && (deadline == 0 || clock_now() < deadline)) {
        if (deadline == 0)
            pthread_cond_wait(&collectives->changed, &collectives->lock);
        else
            pthread_cond_clockwait(&collectives->changed, &collectives->lock, CLOCK_MONOTONIC, &until);
    }
    return unmet_neighbour(group);
}

static void free_group(dtf_group *group)
{
    arena_free(group->node->arena, group->ring.memory);
    free(group->members);
    free(group);
}

static void withdraw(dtf_group *group, const char *what)
{
    group_give_up(group, DTF_CANCELLED, what);
    group_update(group);
    watches_close(group);
}

/* With the lock held. Blocks. */
static void leave(dtf_group *group)
{
    struct collectives *collectives = group->node->collectives;
    withdraw(group, "has left the group");
    while (!group_is_quiet(group))
        pthread_cond_wait(&collectives->changed, &collectives->lock);
    LIST_REMOVE(group, link);
    collectives->group_count--;
}

/* With the lock held. Blocks. */
static dtf_code join(dtf_group *group, uint64_t timeout_ms, dtf_error *error)
{
    struct collectives *collectives = group->node->collectives;
    if (collectives->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if (collectives->group_count == MAX_GROUPS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "this node is in %d groups, which is its limit",
                         MAX_GROUPS);
    group->ticket = collectives_new_id(group->node);
    LIST_INSERT_HEAD(&collectives->groups, group, link);
    collectives->group_count++;
    uint64_t deadline = deadline_after(timeout_ms);
    ask_to_join(group, deadline);
    while (!group->members && group->call != 0)
        pthread_cond_wait(&collectives->changed, &collectives->lock);
    if (group->members) {
        const char *unmet = await_neighbours(group, deadline);
        if (!unmet)
            return DTF_OK;
        dtf_error cause;
        error_format(&cause, DTF_DEADLINE_EXCEEDED,
                     "%s could not reach %s within %" PRIu64 " ms; check that it runs, and its address",
                     group->node->name, unmet, timeout_ms);
        group_fail_from(group, 0, &cause);
    }
    leave(group);
    if (!group->members && group->cause.code == DTF_DEADLINE_EXCEEDED)
        return error_set(error, DTF_DEADLINE_EXCEEDED,
                         "its %u members did not gather within %" PRIu64
                         " ms; check that they all run, with the same key and leader (%s)",
                         group->size, timeout_ms, group->cause.message);
    return error_copy(error, &group->cause);
}

static dtf_code place_in_cluster(dtf_group *group, const dtf_group_options *options, const dtf_config *config,
                                 dtf_error *error)
{
    size_t count;
    config_tasks(config, &count);
    size_t size = options->size != 0 ? options->size : count;
    if (!config_find_task(config, group->node->name, error))
        return DTF_INVALID_ARGUMENT;
    if (size > MIN(count, DTF_MAX_GROUP_SIZE))
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the size is %zu, but the cluster has %zu tasks, and the limit is %d", size, count,
                         DTF_MAX_GROUP_SIZE);
    const struct config_task *leader =
        options->leader ? config_find_task(config, options->leader, error) : config_coordinator(config);
    if (!leader)
        return DTF_INVALID_ARGUMENT;
    snprintf(group->leader, sizeof group->leader, "%s", leader->name);
    group->size = (uint32_t)size;
    group->is_whole_cluster = size == count;
    return DTF_OK;
}

static dtf_code prepare(dtf_group *group, dtf_node *node, const dtf_group_options *options, dtf_error *error)
{
    group->node = node;
    group->key = options->key;
    group->limit = GROUP_NO_LIMIT;
    group->give_up_at = group->check_at = group->wake_at = CLOCK_NEVER;
    STAILQ_INIT(&group->queue);
    STAILQ_INIT(&group->finished);
    group->ring.node = node;
    group->ring.lock = &node->collectives->lock;
    group->ring.changed = on_ring_changed;
    if (!node->server)
        return error_set(error, DTF_FAILED_PRECONDITION, "a member must be started, and listen");
    struct cluster *cluster = cluster_hold(node);
    dtf_code code = place_in_cluster(group, options, cluster->config, error);
    cluster_release(cluster);
    void *memory = NULL;
    if (code == DTF_OK && group->size > 1)
        code = arena_alloc(node->arena, ring_memory_size(group->size), &memory, error);
    group->ring.memory = memory;
    return code;
}

/* Takes the lock, and holds up the node's stop until end_call. */
static void begin_call(struct collectives *collectives)
{
    pthread_mutex_lock(&collectives->lock);
    collectives->callers++;
}

static void end_call(struct collectives *collectives)
{
    collectives->callers--;
    pthread_cond_broadcast(&collectives->changed);
    pthread_mutex_unlock(&collectives->lock);
}

dtf_code dtf_group_create(dtf_node *node, const dtf_group_options *their_options, dtf_group **created,
                          dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("create a group", error);
    if (!node || !created || (their_options && their_options->struct_size == 0))
        return error_set(
            error, DTF_INVALID_ARGUMENT,
            "create a group: give a node, a place for the result, and struct_size in the options");
    dtf_group_options options = {0};
    if (their_options)
        sized_read(&options, sizeof options, their_options);
    *created = NULL;
    dtf_group *group = calloc(1, sizeof *group);
    if (!group)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create group %d: out of memory", options.key);
    dtf_error cause;
    dtf_code code = prepare(group, node, &options, &cause);
    begin_call(node->collectives);
    if (code == DTF_OK)
        code = join(group, options.timeout_ms, &cause);
    if (code == DTF_OK)
        *created = group;
    else
        free_group(group);
    end_call(node->collectives);
    if (code != DTF_OK)
        error_format(error, code, "create group %d: %s", options.key, cause.message);
    return code;
}

void dtf_group_destroy(dtf_group *group)
{
    if (fork_is_child)
        return;
    if (!group)
        return;
    struct collectives *collectives = group->node->collectives;
    begin_call(collectives);
    leave(group);
    free_group(group);
    end_call(collectives);
}

uint32_t dtf_group_rank(const dtf_group *group)
{
    return group->rank;
}

uint32_t dtf_group_size(const dtf_group *group)
{
    return group->size;
}

const char *dtf_group_task(const dtf_group *group, uint32_t rank)
{
    return rank < group->size ? group->members[rank].task : NULL;
}

static bool depends_on(const dtf_group *group, const char *task)
{
    if (strcmp(group->leader, task) == 0)
        return true;
    if (!group->members)
        return group->is_whole_cluster;
    for (uint32_t i = 0; i < group->size; i++)
        if (strcmp(group->members[i].task, task) == 0)
            return true;
    return false;
}

void groups_lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    dtf_group *group;
    LIST_FOREACH(group, &node->collectives->groups, link) {
        if (!group->ended && depends_on(group, task)) {
            group_fail_from(group, 0, cause);
            group_update(group);
        }
    }
}

void groups_stop(dtf_node *node)
{
    dtf_group *group;
    LIST_FOREACH(group, &node->collectives->groups, link)
        withdraw(group, "has stopped");
}

static bool all_quiet(struct collectives *collectives)
{
    dtf_group *group;
    LIST_FOREACH(group, &collectives->groups, link)
        if (!group_is_quiet(group))
            return false;
    return collectives->callers == 0;
}

void groups_drain(dtf_node *node)
{
    while (!all_quiet(node->collectives))
        pthread_cond_wait(&node->collectives->changed, &node->collectives->lock);
}

void groups_free(dtf_node *node)
{
    for (dtf_group *group = LIST_FIRST(&node->collectives->groups), *next; group; group = next) {
        next = LIST_NEXT(group, link);
        free_group(group);
    }
}
