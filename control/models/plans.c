#include "control/models/plans.h"

#include "base/json_write.h"
#include "control/models/plan.h"

#include <pthread.h>
#include <stdatomic.h>

#define MAX_PLANS 4

struct plans {
    pthread_mutex_t lock;
    TAILQ_HEAD(, plan) kept; /* The latest last. */
    size_t count;
    _Atomic uint64_t made;
};

struct plan *plans_take(struct plans *plans, const struct digest *key)
{
    pthread_mutex_lock(&plans->lock);
    struct plan *plan;
    TAILQ_FOREACH(plan, &plans->kept, link)
        if (digest_equal(&plan->key, key))
            break;
    if (plan) {
        TAILQ_REMOVE(&plans->kept, plan, link);
        plans->count--;
    }
    pthread_mutex_unlock(&plans->lock);
    return plan;
}

void plans_keep(struct plans *plans, struct plan *plan, bool is_new)
{
    plans->made += is_new;
    pthread_mutex_lock(&plans->lock);
    TAILQ_INSERT_TAIL(&plans->kept, plan, link);
    struct plan *oldest = plans->count == MAX_PLANS ? TAILQ_FIRST(&plans->kept) : NULL;
    if (oldest)
        TAILQ_REMOVE(&plans->kept, oldest, link);
    else
        plans->count++;
    pthread_mutex_unlock(&plans->lock);
    plan_free(oldest);
}

void plans_write_json(struct plans *plans, FILE *out)
{
    if (plans->made > 0)
        json_write_count(out, "shard_plans", plans->made);
}

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    (void)parts;
    (void)error;
    struct plans *plans = state;
    pthread_mutex_init(&plans->lock, NULL);
    TAILQ_INIT(&plans->kept);
    return DTF_OK;
}

static void destroy(void *state)
{
    struct plans *plans = state;
    for (struct plan *plan = TAILQ_FIRST(&plans->kept), *next; plan; plan = next) {
        next = TAILQ_NEXT(plan, link);
        plan_free(plan);
    }
    pthread_mutex_destroy(&plans->lock);
}

const struct part plans_part = {.state_size = sizeof(struct plans), .init = init, .destroy = destroy};
