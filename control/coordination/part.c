#include "control/part.h"

#include "base/error.h"
#include "control/coordination/member.h"
#include "control/coordination/service.h"
#include "control/coordination/session.h"

#include <stdlib.h>

static dtf_code create(dtf_node *node, dtf_error *error)
{
    node->coordination = calloc(1, sizeof *node->coordination);
    if (!node->coordination)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    pthread_cond_init(&node->coordination->changed, NULL);
    return DTF_OK;
}

static void stop(dtf_node *node)
{
    if (!node->coordination)
        return;
    pthread_mutex_lock(&node->lock);
    members_stop(node);
    session_stop(node);
    pthread_mutex_unlock(&node->lock);
}

static void drain(dtf_node *node)
{
    if (!node->coordination)
        return;
    pthread_mutex_lock(&node->lock);
    members_drain(node);
    pthread_mutex_unlock(&node->lock);
}

static void destroy(dtf_node *node)
{
    if (!node->coordination)
        return;
    members_destroy(node);
    pthread_cond_destroy(&node->coordination->changed);
    free(node->coordination->ending.lost_ranks);
    free(node->coordination);
}

static void lose_task(dtf_node *node, const char *task, const dtf_error *cause)
{
    pthread_mutex_lock(&node->lock);
    members_lose_task(node, task, cause);
    session_lose_task(node, task, cause);
    pthread_mutex_unlock(&node->lock);
}

const struct part coordination_part = {.methods = coordination_methods,
                                       .create = create,
                                       .stop = stop,
                                       .drain = drain,
                                       .destroy = destroy,
                                       .lose_task = lose_task};
