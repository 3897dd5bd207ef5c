#include "control/collective/group.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/sized.h"
#include "base/thread.h"
#include "control/memory/memory.h"
#include "control/peers/calls.h"
#include "control/peers/directory.h"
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
        if (members[i].ticket == group->ticket && strcmp(members[i].task, group->part->self->name) == 0)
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
    dtf_code code = members ? read_members(group, response, members, error) : error_no_memory(error);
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
    pthread_mutex_lock(&group->part->lock);
    group->call = 0;
    dtf_error cause;
    if (!group->ended && (error || take_place(group, response, &cause) != DTF_OK))
        group_fail_from(group, 0, error ? error : &cause);
    pthread_cond_broadcast(&group->part->changed);
    group_update_and_unlock(group);
}

static void ask_to_join(dtf_group *group, uint64_t deadline)
{
    Collective__Device device = COLLECTIVE__DEVICE__INIT;
    device.name = message_text(group->part->self->device);
    device.device_type = message_text(DEVICE_TYPE);
    device.incarnation = group->part->self->incarnation;
    device.ticket = group->ticket;
    Collective__CompleteGroupRequest request = COLLECTIVE__COMPLETE_GROUP_REQUEST__INIT;
    request.group_key = group->key;
    request.group_size = (int32_t)group->size;
    request.device_type = device.device_type;
    request.device_attributes = &device;
    struct call_spec spec = {.action = "ask",
                             .task = group->leader,
                             .method = METHOD_COMPLETE_GROUP,
                             .response_type = &collective__complete_group_response__descriptor,
                             .deadline_ns = deadline,
                             .wait_for_peer = true};
    dtf_operation call;
    dtf_error error;
    if (call_start(group->part->calls, &spec, &request.base, on_formed, group, &call, &error) == DTF_OK)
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
    while (unmet_neighbour(group) && cond_wait_until(&group->part->changed, &group->part->lock, deadline))
        continue;
    return unmet_neighbour(group);
}

static void free_group(dtf_group *group)
{
    arena_free(memory_arena(group->part->memory), group->ring.memory);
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
    struct collectives *part = group->part;
    withdraw(group, "has left the group");
    while (!group_is_quiet(group))
        pthread_cond_wait(&part->changed, &part->lock);
    LIST_REMOVE(group, link);
    part->group_count--;
}

/* With the lock held. Blocks. */
static dtf_code join(dtf_group *group, uint64_t timeout_ms, dtf_error *error)
{
    struct collectives *part = group->part;
    if (part->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if (part->group_count == MAX_GROUPS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "this node is in %d groups, which is its limit",
                         MAX_GROUPS);
    dtf_code code = scheduler_start(&part->scheduler, "dtf-groups", error);
    if (code != DTF_OK)
        return code;
    group->ticket = collectives_new_id(group->part);
    LIST_INSERT_HEAD(&part->groups, group, link);
    part->group_count++;
    uint64_t deadline = deadline_after(timeout_ms);
    ask_to_join(group, deadline);
    while (!group->members && group->call != 0)
        pthread_cond_wait(&part->changed, &part->lock);
    if (group->members) {
        const char *unmet = await_neighbours(group, deadline);
        if (!unmet)
            return DTF_OK;
        dtf_error cause;
        error_format(&cause, DTF_DEADLINE_EXCEEDED,
                     "%s could not reach %s within %" PRIu64 " ms; check that it runs, and its address",
                     group->part->self->name, unmet, timeout_ms);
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
    if (!config_find_task(config, group->part->self->name, error))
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

static dtf_code prepare(dtf_group *group, struct collectives *part, const dtf_group_options *options,
                        dtf_error *error)
{
    group->part = part;
    group->key = options->key;
    group->limit = GROUP_NO_LIMIT;
    group->give_up_at = group->check_at = group->wake_at = CLOCK_NEVER;
    STAILQ_INIT(&group->queue);
    STAILQ_INIT(&group->finished);
    group->ring.node = part->node;
    group->ring.lock = &part->lock;
    group->ring.changed = on_ring_changed;
    if (!part->self->address)
        return error_set(error, DTF_FAILED_PRECONDITION, "a member must be started, and listen");
    struct cluster *cluster = cluster_hold(part->directory);
    dtf_code code = place_in_cluster(group, options, cluster->config, error);
    cluster_release(cluster);
    void *memory = NULL;
    if (code == DTF_OK && group->size > 1)
        code = arena_alloc(memory_arena(part->memory), ring_memory_size(group->size), &memory, error);
    group->ring.memory = memory;
    return code;
}

/* Takes the lock, and holds up the node's stop until end_call. */
static void begin_call(struct collectives *part)
{
    pthread_mutex_lock(&part->lock);
    part->callers++;
}

static void end_call(struct collectives *part)
{
    part->callers--;
    pthread_cond_broadcast(&part->changed);
    pthread_mutex_unlock(&part->lock);
}

dtf_code dtf_group_create(dtf_node *node, const dtf_group_options *their_options, dtf_group **created,
                          dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("create a group", error);
    if (!node || !created)
        return error_set(error, DTF_INVALID_ARGUMENT, "create a group: the node or the result is NULL");
    if (sized_is_unset(their_options))
        return refuse_unsized("create a group", "options", error);
    struct collectives *part = parts_of(node)->collectives;
    dtf_group_options options;
    sized_read(&options, sizeof options, their_options);
    *created = NULL;
    dtf_group *group = calloc(1, sizeof *group);
    if (!group)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create group %d: out of memory", options.key);
    dtf_error cause;
    dtf_code code = prepare(group, part, &options, &cause);
    begin_call(part);
    if (code == DTF_OK)
        code = join(group, options.timeout_ms, &cause);
    if (code == DTF_OK)
        *created = group;
    else
        free_group(group);
    end_call(part);
    if (code != DTF_OK)
        error_format(error, code, "create group %d: %s", options.key, cause.message);
    return code;
}

void dtf_group_destroy(dtf_group *group)
{
    if (fork_is_child || !group)
        return;
    struct collectives *part = group->part;
    begin_call(part);
    leave(group);
    free_group(group);
    end_call(part);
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

void groups_lose_task(struct collectives *part, const char *task, const dtf_error *cause)
{
    dtf_group *group;
    LIST_FOREACH(group, &part->groups, link) {
        if (!group->ended && depends_on(group, task)) {
            group_fail_from(group, 0, cause);
            group_update(group);
        }
    }
}

void groups_stop(struct collectives *part)
{
    dtf_group *group;
    LIST_FOREACH(group, &part->groups, link)
        withdraw(group, "has stopped");
}

static bool all_quiet(struct collectives *part)
{
    dtf_group *group;
    LIST_FOREACH(group, &part->groups, link)
        if (!group_is_quiet(group))
            return false;
    return part->callers == 0;
}

void groups_drain(struct collectives *part)
{
    while (!all_quiet(part))
        pthread_cond_wait(&part->changed, &part->lock);
}

void groups_free(struct collectives *part)
{
    for (dtf_group *group = LIST_FIRST(&part->groups), *next; group; group = next) {
        next = LIST_NEXT(group, link);
        free_group(group);
    }
}
