/* A loop's work and timers, and the order in which they run. It has no thread and no clock, so a simulated
 * loop runs them just as the real one does. */
#ifndef DTF_TRANSFER_WORK_QUEUE_H
#define DTF_TRANSFER_WORK_QUEUE_H

#include "base/macros.h"
#include "plugin/transfer/loop.h"

struct work_queue {
    TAILQ_HEAD(, loop_work) work;
    size_t work_count;
    struct deadlines timers;
};

/* The queue must be zeroed. */
static inline void work_queue_init(struct work_queue *queue)
{
    TAILQ_INIT(&queue->work);
}

static inline void work_queue_schedule(struct work_queue *queue, struct loop_work *work)
{
    if (work->scheduled)
        return;
    work->scheduled = true;
    TAILQ_INSERT_TAIL(&queue->work, work, entry);
    queue->work_count++;
}

static inline void work_queue_unschedule(struct work_queue *queue, struct loop_work *work)
{
    if (!work->scheduled)
        return;
    work->scheduled = false;
    TAILQ_REMOVE(&queue->work, work, entry);
    queue->work_count--;
}

/* Runs the timers that are due, and then no more work than is scheduled by then, so that work which schedules
 * itself waits for the next turn. False if there was nothing. */
static inline bool work_queue_run(struct work_queue *queue, uint64_t now)
{
    bool fired = false;
    for (struct deadline *due; (due = deadlines_pop_due(&queue->timers, now)); fired = true) {
        struct loop_timer *timer = CONTAINER_OF(due, struct loop_timer, deadline);
        timer->fire(timer);
    }
    size_t count = queue->work_count;
    for (size_t i = 0; i < count && queue->work_count > 0; i++) {
        struct loop_work *work = TAILQ_FIRST(&queue->work);
        work_queue_unschedule(queue, work);
        work->run(work);
    }
    return fired || count > 0;
}

#endif
