#include "control/transfer/grpc/unary_budget.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/transfer/worker.h"

#include <stdio.h>
#include <stdlib.h>

/* No response is begun while those that are moving hold this much. */
#define MAX_ANSWERED_BYTES (64 * MIB)
/* Each look at a reader goes through the process's descriptors. The others wait their turn. */
#define MAX_WATCHED_READERS 16
#define STALLED_TICKS (SILENCE_OVERDUE_MS / RPC_TICK_MS)

TAILQ_HEAD(answer_list, answer);

struct answers {
    dtf_node *node;
    struct rpc_ticker ticker;
    struct silence_policy policy;
    struct answer_list queued, begun; /* The oldest first. */
    uint64_t answered_bytes;
    size_t silent_count; /* Of the readers for whom nothing more is begun. */
    char silent[MAX_WATCHED_READERS][CONFIG_TASK_SIZE];
};

static bool is_silent(const struct answers *answers, const char *reader)
{
    for (size_t i = 0; i < answers->silent_count; i++)
        if (strcmp(answers->silent[i], reader) == 0)
            return true;
    return false;
}

static void begin_queued(struct answers *answers)
{
    for (struct answer *answer = TAILQ_FIRST(&answers->queued), *next;
         answer && answers->answered_bytes < MAX_ANSWERED_BYTES; answer = next) {
        next = TAILQ_NEXT(answer, link);
        if (is_silent(answers, answer->reader))
            continue;
        TAILQ_REMOVE(&answers->queued, answer, link);
        TAILQ_INSERT_TAIL(&answers->begun, answer, link);
        answer->state = ANSWER_PACKING;
        answer->has_room = true;
        answers->answered_bytes += answer->size;
        answer->begin(answer);
    }
}

static void give_room_back(struct answers *answers, struct answer *answer)
{
    answers->answered_bytes -= answer->has_room ? answer->size : 0;
    answer->has_room = false;
}

void answer_queue(dtf_node *node, struct answer *answer)
{
    answer->state = ANSWER_QUEUED;
    TAILQ_INSERT_TAIL(&node->worker->answers->queued, answer, link);
    begin_queued(node->worker->answers);
}

void answer_note_writing(dtf_node *node, struct answer *answer)
{
    if (answer->state == ANSWER_IDLE)
        TAILQ_INSERT_TAIL(&node->worker->answers->begun, answer, link);
    answer->state = ANSWER_WRITING;
    answer->ticks = 0;
}

void answer_end(dtf_node *node, struct answer *answer)
{
    struct answers *answers = node->worker->answers;
    if (answer->state == ANSWER_IDLE)
        return;
    TAILQ_REMOVE(answer->state == ANSWER_QUEUED ? &answers->queued : &answers->begun, answer, link);
    answer->state = ANSWER_IDLE;
    silence_reset(&answer->silence, &answers->policy, answer->reader);
    give_room_back(answers, answer);
    begin_queued(answers);
}

static bool is_written_to(const struct answer *answer, const char *reader)
{
    return answer->state == ANSWER_WRITING && strcmp(answer->reader, reader) == 0;
}

static void give_up(const struct answers *answers, const struct answer *watched)
{
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "%s gave this task up after %g s of silence", answers->node->name,
                 (double)watched->silence.ms / 1000);
    server_call_break_if_stuck(watched->call);
    const struct answer *answer;
    TAILQ_FOREACH(answer, &answers->begun, link)
        if (is_written_to(answer, watched->reader))
            server_call_drop(answer->call, &why);
}

void answers_give_up_if_silent(dtf_node *node, const char *reader)
{
    const struct answers *answers = node->worker->answers;
    const struct answer *answer;
    TAILQ_FOREACH(answer, &answers->begun, link)
        if (is_written_to(answer, reader) && answer->silence.ms >= SILENCE_OVERDUE_MS)
            give_up(answers, answer);
}

/* Gives each reader's oldest write, if that has lasted for a tick. */
static size_t choose_watched(struct answers *answers, struct answer *watched[MAX_WATCHED_READERS])
{
    size_t count = 0;
    struct answer *answer;
    TAILQ_FOREACH(answer, &answers->begun, link) {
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
    struct answers *answers = CONTAINER_OF(ticker, struct answers, ticker);
    struct answer *watched[MAX_WATCHED_READERS];
    uint64_t progress[MAX_WATCHED_READERS];
    pthread_mutex_lock(&answers->node->lock);
    size_t count = choose_watched(answers, watched);
    pthread_mutex_unlock(&answers->node->lock);
    for (size_t i = 0; i < count; i++)
        progress[i] = server_call_bytes_taken(watched[i]->call);

    pthread_mutex_lock(&answers->node->lock);
    answers->silent_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct answer *answer = watched[i];
        answer->silence.heard = progress[i] != answer->progress;
        answer->progress = progress[i];
        if (silence_tick(&answer->silence, &answers->policy, answer->reader))
            give_up(answers, answer);
        if (answer->silence.ms >= SILENCE_OVERDUE_MS)
            snprintf(answers->silent[answers->silent_count++], CONFIG_TASK_SIZE, "%s", answer->reader);
    }
    /* What waits for a silent reader or a stalled disk must not hold up the rest. */
    struct answer *answer;
    TAILQ_FOREACH(answer, &answers->begun, link)
        if (answer->state == ANSWER_PACKING ? answer->ticks > STALLED_TICKS
                                            : is_silent(answers, answer->reader))
            give_room_back(answers, answer);
    begin_queued(answers);
    pthread_mutex_unlock(&answers->node->lock);
}

dtf_code answers_create(dtf_node *node, dtf_error *error)
{
    struct answers *answers = node->worker->answers = calloc(1, sizeof *answers);
    if (!answers)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    answers->node = node;
    answers->policy = node_silence_policy(node);
    TAILQ_INIT(&answers->queued);
    TAILQ_INIT(&answers->begun);
    rpc_add_ticker(node->rpc, &answers->ticker, tick);
    return DTF_OK;
}

void answers_stop(dtf_node *node)
{
    if (node->worker && node->worker->answers)
        rpc_remove_ticker(node->rpc, &node->worker->answers->ticker);
}

void answers_destroy(dtf_node *node)
{
    free(node->worker->answers);
}
