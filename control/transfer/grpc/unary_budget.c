#include "control/transfer/grpc/unary_budget.h"

#include "base/macros.h"

#include <stdio.h>
#include <stdlib.h>

/* No response is begun while those that are moving hold this much. */
#define MAX_ANSWERED_BYTES (64 * MIB)
/* Each look at a reader goes through the process's descriptors. The others wait their turn. */
#define MAX_WATCHED_READERS 16
#define STALLED_TICKS (SILENCE_OVERDUE_MS / RPC_TICK_MS)

TAILQ_HEAD(answer_list, answer);

struct unary_budget {
    struct transfer *transfer;
    struct rpc *rpc;
    struct rpc_ticker ticker;
    struct silence_policy policy;
    struct answer_list queued, begun; /* The oldest first. */
    uint64_t answered_bytes;
    size_t silent_count; /* Of the readers for whom nothing more is begun. */
    char silent[MAX_WATCHED_READERS][CONFIG_TASK_SIZE];
};

static bool is_silent(const struct unary_budget *budget, const char *reader)
{
    for (size_t i = 0; i < budget->silent_count; i++)
        if (strcmp(budget->silent[i], reader) == 0)
            return true;
    return false;
}

static void begin_queued(struct unary_budget *budget)
{
    for (struct answer *answer = TAILQ_FIRST(&budget->queued), *next;
         answer && budget->answered_bytes < MAX_ANSWERED_BYTES; answer = next) {
        next = TAILQ_NEXT(answer, link);
        if (is_silent(budget, answer->reader))
            continue;
        TAILQ_REMOVE(&budget->queued, answer, link);
        TAILQ_INSERT_TAIL(&budget->begun, answer, link);
        answer->state = ANSWER_PACKING;
        answer->has_room = true;
        budget->answered_bytes += answer->size;
        answer->begin(answer);
    }
}

static void give_room_back(struct unary_budget *budget, struct answer *answer)
{
    budget->answered_bytes -= answer->has_room ? answer->size : 0;
    answer->has_room = false;
}

void answer_queue(struct unary_budget *budget, struct answer *answer)
{
    answer->state = ANSWER_QUEUED;
    TAILQ_INSERT_TAIL(&budget->queued, answer, link);
    begin_queued(budget);
}

void answer_note_writing(struct unary_budget *budget, struct answer *answer)
{
    if (answer->state == ANSWER_IDLE)
        TAILQ_INSERT_TAIL(&budget->begun, answer, link);
    answer->state = ANSWER_WRITING;
    answer->ticks = 0;
}

void answer_end(struct unary_budget *budget, struct answer *answer)
{
    if (answer->state == ANSWER_IDLE)
        return;
    TAILQ_REMOVE(answer->state == ANSWER_QUEUED ? &budget->queued : &budget->begun, answer, link);
    answer->state = ANSWER_IDLE;
    silence_reset(&answer->silence, &budget->policy, answer->reader);
    give_room_back(budget, answer);
    begin_queued(budget);
}

static bool is_written_to(const struct answer *answer, const char *reader)
{
    return answer->state == ANSWER_WRITING && strcmp(answer->reader, reader) == 0;
}

static void give_up(const struct unary_budget *budget, const struct answer *watched)
{
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "%s gave this task up after %g s of silence",
                 budget->transfer->self->name, (double)watched->silence.ms / 1000);
    server_call_break_if_stuck(watched->call);
    const struct answer *answer;
    TAILQ_FOREACH(answer, &budget->begun, link)
        if (is_written_to(answer, watched->reader))
            server_call_drop(answer->call, &why);
}

void unary_budget_give_up_if_silent(struct unary_budget *budget, const char *reader)
{
    const struct answer *answer;
    TAILQ_FOREACH(answer, &budget->begun, link)
        if (is_written_to(answer, reader) && answer->silence.ms >= SILENCE_OVERDUE_MS)
            give_up(budget, answer);
}

/* Gives each reader's oldest write, if that has lasted for a tick. */
static size_t choose_watched(struct unary_budget *budget, struct answer *watched[MAX_WATCHED_READERS])
{
    size_t count = 0;
    struct answer *answer;
    TAILQ_FOREACH(answer, &budget->begun, link) {
        bool wanted = answer->ticks++ > 0 && answer->state == ANSWER_WRITING && count < MAX_WATCHED_READERS;
        for (size_t i = 0; wanted && i < count; i++)
            wanted = strcmp(watched[i]->reader, answer->reader) != 0;
        if (wanted)
            watched[count++] = answer;
    }
    return count;
}

/* A write ends on this thread, so the watched ones last while the lock is released. */
static void tick(struct rpc_ticker *ticker)
{
    struct unary_budget *budget = CONTAINER_OF(ticker, struct unary_budget, ticker);
    struct answer *watched[MAX_WATCHED_READERS];
    uint64_t progress[MAX_WATCHED_READERS];
    pthread_mutex_lock(&budget->transfer->lock);
    size_t count = choose_watched(budget, watched);
    pthread_mutex_unlock(&budget->transfer->lock);
    for (size_t i = 0; i < count; i++)
        progress[i] = server_call_bytes_taken(watched[i]->call);

    pthread_mutex_lock(&budget->transfer->lock);
    budget->silent_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct answer *answer = watched[i];
        answer->silence.heard = progress[i] != answer->progress;
        answer->progress = progress[i];
        if (silence_tick(&answer->silence, &budget->policy, answer->reader))
            give_up(budget, answer);
        if (answer->silence.ms >= SILENCE_OVERDUE_MS)
            snprintf(budget->silent[budget->silent_count++], CONFIG_TASK_SIZE, "%s", answer->reader);
    }
    /* What waits for a silent reader or a stalled disk must not hold up the rest. */
    struct answer *answer;
    TAILQ_FOREACH(answer, &budget->begun, link)
        if (answer->state == ANSWER_PACKING ? answer->ticks > STALLED_TICKS
                                            : is_silent(budget, answer->reader))
            give_room_back(budget, answer);
    begin_queued(budget);
    pthread_mutex_unlock(&budget->transfer->lock);
}

struct unary_budget *unary_budget_create(struct transfer *transfer, const struct parts *parts)
{
    struct unary_budget *budget = calloc(1, sizeof *budget);
    if (!budget)
        return NULL;
    budget->transfer = transfer;
    budget->rpc = parts->rpc;
    budget->policy = *parts->silence;
    TAILQ_INIT(&budget->queued);
    TAILQ_INIT(&budget->begun);
    rpc_add_ticker(budget->rpc, &budget->ticker, tick);
    return budget;
}

void unary_budget_stop(struct unary_budget *budget)
{
    rpc_remove_ticker(budget->rpc, &budget->ticker);
}
