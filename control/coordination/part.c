#include "control/coordination/member.h"
#include "control/coordination/session.h"
#include "control/rpc/silence.h"

#include <stdlib.h>

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    (void)error;
    struct coordination *part = state;
    *part = (struct coordination){.node = parts->node,
                                  .self = parts->self,
                                  .directory = parts->directory,
                                  .calls = parts->calls,
                                  .peer_timeout_ms = parts->silence->timeout_ms};
    pthread_mutex_init(&part->lock, NULL);
    pthread_cond_init(&part->changed, NULL);
    scheduler_init(&part->scheduler, &part->lock);
    return DTF_OK;
}

static void stop(void *state)
{
    struct coordination *part = state;
    pthread_mutex_lock(&part->lock);
    part->stopped = true;
    members_stop(part);
    session_stop(part);
    pthread_mutex_unlock(&part->lock);
}

static void drain(void *state)
{
    struct coordination *part = state;
    pthread_mutex_lock(&part->lock);
    members_drain(part);
    pthread_mutex_unlock(&part->lock);
    scheduler_stop(&part->scheduler);
}

static void destroy(void *state)
{
    struct coordination *part = state;
    members_destroy(part);
    free(part->ending.lost_ranks);
    scheduler_free(&part->scheduler);
    pthread_cond_destroy(&part->changed);
    pthread_mutex_destroy(&part->lock);
}

static void lose_task(void *state, const char *task, const dtf_error *cause)
{
    struct coordination *part = state;
    pthread_mutex_lock(&part->lock);
    members_lose_task(part, task, cause);
    session_lose_task(part, task, cause);
    pthread_mutex_unlock(&part->lock);
}

const struct part coordination_part = {.methods = coordination_methods,
                                       .state_size = sizeof(struct coordination),
                                       .init = init,
                                       .stop = stop,
                                       .drain = drain,
                                       .destroy = destroy,
                                       .lose_task = lose_task};
