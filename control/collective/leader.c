#include "control/collective/leader.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/collective/signature.h"
#include "control/collective/wire.h"
#include "control/rpc/message.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_ROSTERS 1024
#define FAILURE_MEMORY_NS (60 * NS_PER_S)

enum roster_state {
    ROSTER_FORMING,
    ROSTER_FAILED, /* It never formed, and is kept to tell those who come late. */
    ROSTER_FORMED
};

struct entry {
    struct roster *roster;
    char task[CONFIG_TASK_SIZE];
    char device[DEVICE_NAME_SIZE];
    Collective__Device attributes;
    struct parked *call; /* CompleteGroup, and later CompleteInstance. */
    struct parked *watch;
};

/* Members run their collectives one at a time, so one record of an instance is enough. */
struct agreement {
    uint64_t instance;
    const struct entry *first; /* NULL before any. */
    struct signature signature;
    int64_t shape[DTF_MAX_RANK];
    int32_t source_rank;
    uint32_t waiting;
};

struct roster {
    LIST_ENTRY(roster) link;
    struct collectives *part;
    enum roster_state state;
    int32_t key;
    uint64_t id;
    uint32_t size, count, watchers;
    struct entry **entries; /* By rank, once it is formed. */
    bool superseded;        /* A member has left, or has begun another group with the key. */
    uint64_t since;         /* When it formed or failed. */
    dtf_error failure;
    struct agreement agreement;
};

static const dtf_error stopping = {DTF_UNAVAILABLE, "the node has stopped"};
static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the leader is out of memory"};
static const dtf_error unknown_group = {DTF_NOT_FOUND,
                                        "the leader has no such group: it has ended, or never formed"};

static void forget(struct roster *roster, const dtf_error *why)
{
    for (uint32_t i = 0; i < roster->count; i++) {
        parked_refuse(roster->entries[i]->call, why);
        parked_refuse(roster->entries[i]->watch, why);
        free(roster->entries[i]);
    }
    LIST_REMOVE(roster, link);
    roster->part->roster_count--;
    free(roster->entries);
    free(roster);
}

/* Drops old failures, and groups whose members all died before they could watch. */
static void forget_stale(struct collectives *part)
{
    uint64_t now = clock_now();
    for (struct roster *roster = LIST_FIRST(&part->rosters), *next; roster; roster = next) {
        next = LIST_NEXT(roster, link);
        if (roster->state != ROSTER_FORMING && roster->watchers == 0 &&
            now - roster->since > FAILURE_MEMORY_NS)
            forget(roster, &unknown_group);
    }
}

static struct roster *find_by_key(const struct collectives *part, int32_t key, bool formed)
{
    struct roster *roster;
    LIST_FOREACH(roster, &part->rosters, link)
        if (roster->key == key && (roster->state == ROSTER_FORMED) == formed)
            break;
    return roster;
}

static struct roster *find_by_id(const struct collectives *part, uint64_t id)
{
    struct roster *roster;
    LIST_FOREACH(roster, &part->rosters, link)
        if (roster->id == id && roster->state == ROSTER_FORMED)
            break;
    return roster;
}

/* roster->count if it isn't there. */
static uint32_t position_of(const struct roster *roster, const char *task)
{
    uint32_t i = 0;
    while (i < roster->count && strcmp(roster->entries[i]->task, task) != 0)
        i++;
    return i;
}

static bool includes(const struct roster *roster, const char *task)
{
    return position_of(roster, task) < roster->count;
}

static void fail_forming(struct roster *roster, const dtf_error *cause)
{
    roster->state = ROSTER_FAILED;
    roster->since = clock_now();
    error_copy(&roster->failure, cause);
    for (uint32_t i = 0; i < roster->count; i++)
        parked_refuse(roster->entries[i]->call, cause);
    if (roster->count >= roster->size)
        forget(roster, cause);
}

static void on_joiner_lost(struct parked *parked)
{
    struct entry *entry = parked->how.owner;
    dtf_error cause;
    error_format(&cause, DTF_ABORTED, "%s gave up, stopped or died while the group was forming", entry->task);
    fail_forming(entry->roster, &cause);
}

static int compare_entries(const void *left, const void *right)
{
    const char *a = (*(struct entry *const *)left)->task;
    const char *b = (*(struct entry *const *)right)->task;
    size_t a_job = (size_t)(strrchr(a, ':') - a);
    size_t b_job = (size_t)(strrchr(b, ':') - b);
    int order = memcmp(a, b, MIN(a_job, b_job));
    if (order != 0 || a_job != b_job)
        return order != 0 ? order : (int)a_job - (int)b_job;
    /* Of two indexes, the one with fewer digits is the lower. */
    return strlen(a) != strlen(b) ? (int)strlen(a) - (int)strlen(b) : strcmp(a, b);
}

static void form(struct roster *roster)
{
    Collective__Device **devices = malloc(roster->size * sizeof *devices);
    if (!devices) {
        forget(roster, &no_memory);
        return;
    }
    qsort(roster->entries, roster->count, sizeof *roster->entries, compare_entries);
    for (uint32_t i = 0; i < roster->size; i++)
        devices[i] = &roster->entries[i]->attributes;
    roster->state = ROSTER_FORMED;
    roster->since = clock_now();
    Collective__CompleteGroupResponse response = COLLECTIVE__COMPLETE_GROUP_RESPONSE__INIT;
    response.group_key = roster->key;
    response.group_size = response.num_tasks = (int32_t)roster->size;
    response.device_type = message_text(DEVICE_TYPE);
    response.n_device_attributes = roster->size;
    response.device_attributes = devices;
    response.group_id = roster->id;
    for (uint32_t i = 0; i < roster->size; i++)
        parked_answer(roster->entries[i]->call, &response.base);
    free(devices);
}

static dtf_code create_roster(struct collectives *part, int32_t key, uint32_t size, struct roster **created,
                              dtf_error *error)
{
    if (part->roster_count == MAX_ROSTERS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the leader has %d groups, which is its limit",
                         MAX_ROSTERS);
    struct roster *roster = calloc(1, sizeof *roster);
    if (!roster)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "%s", no_memory.message);
    roster->part = part;
    roster->key = key;
    roster->size = size;
    roster->id = collectives_new_id(part);
    LIST_INSERT_HEAD(&part->rosters, roster, link);
    part->roster_count++;
    *created = roster;
    return DTF_OK;
}

/* NULL if memory ran out. */
static struct entry *enter(struct roster *roster, const char *task, const Collective__Device *device)
{
    uint32_t position = position_of(roster, task);
    if (position >= roster->count) {
        struct entry **entries = realloc(roster->entries, (position + 1) * sizeof *entries);
        if (!entries)
            return NULL;
        roster->entries = entries;
        if (!(entries[position] = calloc(1, sizeof **entries)))
            return NULL;
        roster->count++;
    }
    struct entry *entry = roster->entries[position];
    entry->roster = roster;
    memcpy(entry->task, task, strlen(task) + 1);
    device_name(task, entry->device);
    collective__device__init(&entry->attributes);
    entry->attributes.name = message_text(entry->device);
    entry->attributes.device_type = message_text(DEVICE_TYPE);
    entry->attributes.incarnation = device->incarnation;
    entry->attributes.ticket = device->ticket;
    return entry;
}

static dtf_code sizes_differ(const struct roster *roster, const char *task, uint32_t size, dtf_error *error)
{
    return error_set(error, DTF_INVALID_ARGUMENT,
                     "the members disagree on the group's size: %s has %u, and %s has %u",
                     roster->entries[0]->task, roster->size, task, size);
}

/* A task that asks for another size has heard of the failure elsewhere, unless sizes were its cause. */
static bool is_late_for(const struct roster *failed, const char *task, uint32_t size)
{
    return !includes(failed, task) && (size == failed->size || failed->failure.code == DTF_INVALID_ARGUMENT);
}

/* A task that has been in a group, or knows of its failure, starts the next one with that key. */
static dtf_code choose_roster(struct collectives *part, int32_t key, uint32_t size, const char *task,
                              struct roster **chosen, dtf_error *error)
{
    forget_stale(part);
    struct roster *roster = find_by_key(part, key, false);
    if (roster && roster->state == ROSTER_FAILED && !is_late_for(roster, task, size))
        forget(roster, &unknown_group);
    else if ((*chosen = roster))
        return DTF_OK;
    struct roster *formed = find_by_key(part, key, true);
    if (formed && includes(formed, task))
        formed->superseded = true;
    if (formed && !formed->superseded && formed->size != size)
        return sizes_differ(formed, task, size, error);
    return create_roster(part, key, size, chosen, error);
}

/* Takes the call, unless it fails. */
static dtf_code join(struct collectives *part, struct server_call *call,
                     const Collective__CompleteGroupRequest *request, dtf_error *error)
{
    if (request->group_size < 1 || request->group_size > DTF_MAX_GROUP_SIZE || !request->device_attributes)
        return error_set(error, DTF_INVALID_ARGUMENT, "CompleteGroup needs a device, and a size from 1 to %d",
                         DTF_MAX_GROUP_SIZE);
    uint32_t size = (uint32_t)request->group_size;
    char task[CONFIG_TASK_SIZE];
    struct roster *roster = NULL;
    dtf_code code = wire_parse_device(request->device_attributes->name, task, error);
    if (code != DTF_OK ||
        (code = choose_roster(part, request->group_key, size, task, &roster, error)) != DTF_OK)
        return code;

    struct entry *entry = enter(roster, task, request->device_attributes);
    if (!entry) {
        forget(roster, &no_memory);
        return error_copy(error, &no_memory);
    }
    if (roster->state == ROSTER_FAILED || size != roster->size) {
        code = roster->state == ROSTER_FAILED ? error_copy(error, &roster->failure)
                                              : sizes_differ(roster, task, size, error);
        roster->size = MAX(roster->size, size);
        fail_forming(roster, error);
        return code;
    }
    if (!wire_park(part, call, &entry->call, on_joiner_lost, entry))
        forget(roster, &no_memory);
    else if (roster->count == roster->size)
        form(roster);
    return DTF_OK;
}

static void end_roster(struct roster *roster, uint64_t instance, const dtf_error *cause)
{
    for (uint32_t i = 0; i < roster->count; i++)
        wire_send_ending(roster->entries[i]->watch, instance, cause);
    forget(roster, cause->code == DTF_INVALID_ARGUMENT ? cause : &unknown_group);
}

static dtf_code read_signature(const Collective__CompleteInstanceRequest *request,
                               struct signature *signature, int64_t shape[DTF_MAX_RANK], dtf_error *error)
{
    size_t rank = request->shape ? request->shape->n_dim : 0;
    if (rank > DTF_MAX_RANK)
        return error_set(error, DTF_INVALID_ARGUMENT, "the shape's rank is above %d", DTF_MAX_RANK);
    for (size_t i = 0; i < rank; i++)
        shape[i] = request->shape->dim[i]->size;
    *signature = (struct signature){.type = (enum collective_type)request->type,
                                    .reduction = (dtf_reduction)request->reduction,
                                    .root = request->root,
                                    .dtype = (dtf_dtype)request->data_type,
                                    .rank = (uint32_t)rank,
                                    .shape = shape};
    return DTF_OK;
}

static void begin_agreement(struct roster *roster, uint64_t instance, const struct entry *first,
                            const struct signature *signature)
{
    static const dtf_error overtaken = {DTF_ABORTED, "another member has gone on to a later instance"};
    struct agreement *agreement = &roster->agreement;
    for (uint32_t i = 0; agreement->waiting > 0 && i < roster->count; i++)
        parked_refuse(roster->entries[i]->call, &overtaken);
    *agreement =
        (struct agreement){.instance = instance, .first = first, .signature = *signature, .source_rank = -1};
    agreement->signature.shape =
        memcpy(agreement->shape, signature->shape, signature->rank * sizeof(int64_t));
}

static void on_resolver_lost(struct parked *parked)
{
    ((struct entry *)parked->how.owner)->roster->agreement.waiting--;
}

static void await_agreement(struct entry *entry, struct server_call *call,
                            const Collective__CompleteInstanceResponse *response)
{
    struct roster *roster = entry->roster;
    bool again = entry->call != NULL;
    if (!wire_park(roster->part, call, &entry->call, on_resolver_lost, entry) || again ||
        ++roster->agreement.waiting < roster->size)
        return;
    roster->agreement.waiting = 0;
    for (uint32_t i = 0; i < roster->size; i++)
        parked_answer(roster->entries[i]->call, &response->base);
}

/* Takes the call, unless it fails. */
static dtf_code resolve(struct collectives *part, struct server_call *call,
                        const Collective__CompleteInstanceRequest *request, dtf_error *error)
{
    char task[CONFIG_TASK_SIZE];
    int64_t shape[DTF_MAX_RANK];
    struct signature signature;
    dtf_code code = wire_parse_device(request->device, task, error);
    if (code != DTF_OK || (code = read_signature(request, &signature, shape, error)) != DTF_OK)
        return code;
    struct roster *roster = request->group_id != 0 ? find_by_id(part, request->group_id)
                                                   : find_by_key(part, request->group_key, true);
    if (!roster)
        return error_copy(error, &unknown_group);
    uint32_t rank = position_of(roster, task);
    if (rank == roster->count)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s is not a member of group %d", task, roster->key);

    struct agreement *agreement = &roster->agreement;
    uint64_t instance = (uint64_t)request->instance_key_high << 32 | (uint32_t)request->instance_key;
    if (!agreement->first || instance > agreement->instance)
        begin_agreement(roster, instance, roster->entries[rank], &signature);
    if (instance < agreement->instance)
        return error_set(error, DTF_ABORTED, "the group is past instance %" PRIu64, instance);
    code = signature_compare(&agreement->signature, agreement->first->task, &signature, task, error);
    if (code != DTF_OK) {
        end_roster(roster, instance, error);
        return code;
    }
    if (request->is_source)
        agreement->source_rank = (int32_t)rank;
    Collective__CompleteInstanceResponse response = COLLECTIVE__COMPLETE_INSTANCE_RESPONSE__INIT;
    response.instance_key = request->instance_key;
    response.source_rank = agreement->source_rank;
    if (request->check_only)
        server_call_respond(call, &response.base);
    else
        await_agreement(roster->entries[rank], call, &response);
    return DTF_OK;
}

/* The member's neighbours tell the others. They know why it left, and how far it got. */
static void on_watcher_lost(struct parked *parked)
{
    struct roster *roster = parked->how.owner;
    roster->superseded = true;
    if (--roster->watchers == 0)
        forget(roster, &unknown_group);
}

/* Takes the call, unless it fails. */
static dtf_code watch(struct collectives *part, struct server_call *call,
                      const Collective__WatchLeaderRequest *request, dtf_error *error)
{
    struct roster *roster = find_by_id(part, request->group_id);
    if (!roster || request->rank >= roster->count)
        return error_copy(error, &unknown_group);
    struct parked **slot = &roster->entries[request->rank]->watch;
    bool again = *slot != NULL;
    if (wire_park(part, call, slot, on_watcher_lost, roster) && !again)
        roster->watchers++;
    return DTF_OK;
}

/* Takes the lock. */
static dtf_code begin_serving(struct collectives *part, dtf_error *error)
{
    pthread_mutex_lock(&part->lock);
    return part->stopped ? error_copy(error, &stopping) : DTF_OK;
}

static void end_serving(struct collectives *part, struct server_call *call, bool failed,
                        const dtf_error *error)
{
    pthread_mutex_unlock(&part->lock);
    if (failed)
        server_call_finish(call, error);
}

void leader_complete_group(void *context, struct server_call *call, void *request)
{
    struct collectives *part = parts_of(context)->collectives;
    dtf_error error;
    end_serving(part, call, begin_serving(part, &error) || join(part, call, request, &error), &error);
}

void leader_complete_instance(void *context, struct server_call *call, void *request)
{
    struct collectives *part = parts_of(context)->collectives;
    dtf_error error;
    end_serving(part, call, begin_serving(part, &error) || resolve(part, call, request, &error), &error);
}

void leader_watch(void *context, struct server_call *call, void *request)
{
    struct collectives *part = parts_of(context)->collectives;
    dtf_error error;
    end_serving(part, call, begin_serving(part, &error) || watch(part, call, request, &error), &error);
}

void leader_end_group(struct collectives *part, uint64_t id, uint64_t instance, const dtf_error *cause)
{
    struct roster *roster = find_by_id(part, id);
    if (roster)
        end_roster(roster, instance, cause);
}

void leader_lose_task(struct collectives *part, const char *task, const dtf_error *cause)
{
    for (struct roster *roster = LIST_FIRST(&part->rosters), *next; roster; roster = next) {
        next = LIST_NEXT(roster, link);
        if (roster->state == ROSTER_FORMING && includes(roster, task))
            fail_forming(roster, cause);
    }
}

void leader_stop(struct collectives *part)
{
    for (struct roster *roster = LIST_FIRST(&part->rosters), *next; roster; roster = next) {
        next = LIST_NEXT(roster, link);
        forget(roster, &stopping);
    }
}
