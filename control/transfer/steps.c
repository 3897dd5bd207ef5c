#include "control/transfer/steps.h"

#include "control/transfer/sweep.h"

#include <stdlib.h>

struct step {
    struct table_entry link;
    int64_t id;
    struct cause *cause;    /* NULL unless it is aborted. */
    struct step_list *list; /* The aborted steps, or its session's. */
    TAILQ_ENTRY(step) in_list;
};

static uint64_t step_hash(const struct transfer *transfer, int64_t id)
{
    return hash_word(transfer->self->incarnation, (uint64_t)id);
}

static struct step *find(const struct transfer *transfer, int64_t id)
{
    TABLE_FOR_EACH_MATCH(struct step, step, &transfer->steps, step_hash(transfer, id), link)
        if (step->id == id)
            return step;
    return NULL;
}

static struct step *add(struct transfer *transfer, int64_t id, struct step_list *list)
{
    struct step *step = malloc(sizeof *step);
    if (!step)
        return NULL;
    *step = (struct step){.link.hash = step_hash(transfer, id), .id = id, .list = list};
    table_append(&transfer->steps, &step->link);
    TAILQ_INSERT_TAIL(list, step, in_list);
    return step;
}

static void forget(struct transfer *transfer, struct step *step)
{
    table_remove(&transfer->steps, &step->link);
    TAILQ_REMOVE(step->list, step, in_list);
    if (step->cause)
        transfer->aborted_count--;
    cause_release(step->cause);
    free(step);
}

static void mark_aborted(struct transfer *transfer, struct step *step, struct cause *cause)
{
    TAILQ_REMOVE(step->list, step, in_list);
    step->list = &transfer->aborted;
    TAILQ_INSERT_TAIL(step->list, step, in_list);
    step->cause = cause_hold(cause);
    if (++transfer->aborted_count > MAX_ABORTED_STEPS)
        forget(transfer, TAILQ_FIRST(&transfer->aborted)); /* NOLINT(*.Malloc): forget unlists it first. */
}

/* A cause that is itself derived loses what was put before its mark, so that all nodes give one text. */
static struct cause *derive(const dtf_error *cause)
{
    const char *marked = strstr(cause->message, DERIVED_MARK);
    dtf_error derived;
    if (marked)
        error_format(&derived, cause->code, "%s", marked);
    else
        error_format(&derived, cause->code, DERIVED_MARK " the step was aborted: %s", cause->message);
    return cause_create(&derived);
}

static bool is_of_step(const struct sweep *sweep, int64_t step, dtf_bytes task)
{
    (void)task;
    return step == *(const int64_t *)sweep->context;
}

void step_abort(struct transfer *transfer, int64_t id, const dtf_error *cause)
{
    pthread_mutex_lock(&transfer->lock);
    struct step *step = find(transfer, id);
    if (!step || !step->cause) {
        struct sweep sweep = {is_of_step, &id, derive(cause)};
        if (step || (step = add(transfer, id, &transfer->aborted)))
            mark_aborted(transfer, step, sweep.cause);
        sweep_finish(transfer, &sweep, sweep_start(transfer, &sweep));
    }
    pthread_mutex_unlock(&transfer->lock);
}

void step_clean_up(struct transfer *transfer, int64_t id)
{
    static const dtf_error cleaned = {DTF_ABORTED, DERIVED_MARK " the step was cleaned up"};
    pthread_mutex_lock(&transfer->lock);
    struct step *step = find(transfer, id);
    if (step)
        forget(transfer, step);
    struct sweep sweep = {is_of_step, &id, cause_create(&cleaned)};
    sweep_finish(transfer, &sweep, sweep_start(transfer, &sweep));
    pthread_mutex_unlock(&transfer->lock);
}

dtf_code step_check_known(struct transfer *transfer, int64_t id, dtf_error *error)
{
    const struct step *step = find(transfer, id);
    return step && step->cause ? cause_explain(step->cause, error) : DTF_OK;
}

dtf_code step_adopt(struct transfer *transfer, int64_t id, struct step_list *owner, dtf_error *error)
{
    const struct step *step = find(transfer, id);
    if (step && step->list != owner)
        return error_set(error, DTF_FAILED_PRECONDITION, "the step belongs to another worker session");
    if (step)
        return DTF_OK;
    if (transfer->steps.count - transfer->aborted_count == MAX_SESSION_STEPS)
        return error_set(
            error, DTF_RESOURCE_EXHAUSTED,
            "the worker sessions have %d steps, which is the limit; clean up those that are over",
            MAX_SESSION_STEPS);
    return add(transfer, id, owner) ? DTF_OK : error_no_memory(error);
}

struct ownership {
    const struct transfer *transfer;
    const struct step_list *owner;
};

static bool is_owned(const struct sweep *sweep, int64_t id, dtf_bytes task)
{
    (void)task;
    const struct ownership *ownership = sweep->context;
    const struct step *step = find(ownership->transfer, id);
    return step && step->list == ownership->owner;
}

void steps_abort_all(struct transfer *transfer, struct step_list *owner, const dtf_error *cause)
{
    if (TAILQ_EMPTY(owner))
        return;
    struct sweep sweep = {is_owned, &(struct ownership){transfer, owner}, derive(cause)};
    struct request *refused = sweep_start(transfer, &sweep);
    for (struct step *step = TAILQ_FIRST(owner), *next; step; step = next) {
        next = TAILQ_NEXT(step, in_list);
        mark_aborted(transfer, step, sweep.cause);
    }
    sweep_finish(transfer, &sweep, refused);
}

void steps_destroy(struct transfer *transfer)
{
    TABLE_DRAIN(struct step, step, &transfer->steps, link)
        forget(transfer, step);
    table_free(&transfer->steps);
}
