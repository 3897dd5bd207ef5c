#include "control/part.h"
#include "control/collective/step_sequence.h"

#include "base/error.h"
#include "control/collective/group.h"
#include "control/collective/leader.h"

#include <stdlib.h>

static dtf_code create(dtf_node *node, dtf_error *error)
{
    struct collectives *collectives = calloc(1, sizeof *collectives);
    if (!collectives)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    pthread_mutex_init(&collectives->lock, NULL);
    pthread_cond_init(&collectives->changed, NULL);
    instances_init(collectives);
    node->collectives = collectives;
    return DTF_OK;
}

/* The members go first, as they tell the leader's watchers how far they got. */
static void stop(dtf_node *node)
{
    if (!node->collectives)
        return;
    pthread_mutex_lock(&node->collectives->lock);
    node->collectives->stopped = true;
    groups_stop(node);
    leader_stop(node);
    pthread_mutex_unlock(&node->collectives->lock);
}

static void drain(dtf_node *node)
{
    if (!node->collectives)
        return;
    pthread_mutex_lock(&node->collectives->lock);
    groups_drain(node);
    pthread_mutex_unlock(&node->collectives->lock);
}

static void destroy(dtf_node *node)
{
    struct collectives *collectives = node->collectives;
    if (!collectives)
        return;
    groups_free(node);
    pool_free(&collectives->instances);
    pthread_cond_destroy(&collectives->changed);
    pthread_mutex_destroy(&collectives->lock);
    free(collectives);
}

static void lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    dtf_error named;
    error_format(&named, cause->code, "%s is lost: %s", task, cause->message);
    pthread_mutex_lock(&node->collectives->lock);
    leader_lose_task(node, task, &named);
    groups_lose_task(node, task, &named);
    pthread_mutex_unlock(&node->collectives->lock);
}

static const struct server_method methods[] = {
    {.name = METHOD_COMPLETE_GROUP,
     .request_type = &collective__complete_group_request__descriptor,
     .serve = leader_complete_group,
     .needs_task = true},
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

const struct part collective_part = {.methods = methods,
                                     .create = create,
                                     .stop = stop,
                                     .drain = drain,
                                     .destroy = destroy,
                                     .lose_task = lose_task};
