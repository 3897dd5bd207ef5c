#include "base/error.h"
#include "control/collective/group.h"
#include "control/collective/leader.h"

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    (void)error;
    struct collectives *part = state;
    *part = (struct collectives){.node = parts->node,
                                 .self = parts->self,
                                 .directory = parts->directory,
                                 .calls = parts->calls,
                                 .memory = parts->memory};
    pthread_mutex_init(&part->lock, NULL);
    pthread_cond_init(&part->changed, NULL);
    scheduler_init(&part->scheduler, &part->lock);
    return DTF_OK;
}

/* The members go first, as they tell the leader's watchers how far they got. */
static void stop(void *state)
{
    struct collectives *part = state;
    pthread_mutex_lock(&part->lock);
    part->stopped = true;
    groups_stop(part);
    leader_stop(part);
    pthread_mutex_unlock(&part->lock);
}

static void drain(void *state)
{
    struct collectives *part = state;
    pthread_mutex_lock(&part->lock);
    groups_drain(part);
    pthread_mutex_unlock(&part->lock);
    scheduler_stop(&part->scheduler);
}

static void destroy(void *state)
{
    struct collectives *part = state;
    groups_free(part);
    pool_free(&part->instances);
    scheduler_free(&part->scheduler);
    pthread_cond_destroy(&part->changed);
    pthread_mutex_destroy(&part->lock);
}

static void lose_task(void *state, const char *task, const dtf_error *cause)
{
    struct collectives *part = state;
    dtf_error named;
    error_format(&named, cause->code, "%s is lost: %s", task, cause->message);
    pthread_mutex_lock(&part->lock);
    leader_lose_task(part, task, &named);
    groups_lose_task(part, task, &named);
    pthread_mutex_unlock(&part->lock);
}

static const struct server_method methods[] = {
    {.name = METHOD_COMPLETE_GROUP,
     .request_type = &collective__complete_group_request__descriptor,
     .serve = leader_complete_group,
     .needs_task = true,
     .only_from_task = true},
    {.name = METHOD_COMPLETE_INSTANCE,
     .request_type = &collective__complete_instance_request__descriptor,
     .serve = leader_complete_instance},
    {.name = METHOD_GET_STEP_SEQUENCE,
     .request_type = &collective__get_step_sequence_request__descriptor,
     .serve = step_sequence_serve},
    {.name = METHOD_WATCH_LEADER,
     .request_type = &collective__watch_leader_request__descriptor,
     .serve = leader_watch},
    {.name = METHOD_WATCH_MEMBER,
     .request_type = &collective__watch_member_request__descriptor,
     .serve = watches_serve},
    {0}};

const struct part collectives_part = {.methods = methods,
                                      .state_size = sizeof(struct collectives),
                                      .init = init,
                                      .stop = stop,
                                      .drain = drain,
                                      .destroy = destroy,
                                      .lose_task = lose_task,
                                      .check_unused = instances_check_unused};
