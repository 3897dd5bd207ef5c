/* A loop's work and timers, and the order in which they run. It has no thread and no clock, so a simulated
 * loop runs them just as the real one does. */
#ifndef DTF_TRANSFER_AGENDA_H
#define DTF_TRANSFER_AGENDA_H

#include "base/macros.h"
#include "plugin/transfer/loop.h"

struct agenda {
    TAILQ_HEAD(, loop_work) work;
    size_t work_count;
    struct deadlines timers;
};

/* The queue must be zeroed. */
static inline void agenda_init(struct agenda *agenda)
{
    TAILQ_INIT(&agenda->work);
}

static inline void agenda_schedule(struct agenda *agenda, struct loop_work *work)
{
    if (work->scheduled)
        return;
    work->scheduled = true;
    TAILQ_INSERT_TAIL(&agenda->work, work, entry);
    agenda->work_count++;
}

static inline void agenda_unschedule(struct agenda *agenda, struct loop_work *work)
{
    if (!work->scheduled)
        return;
    work->scheduled = false;
    TAILQ_REMOVE(&agenda->work, work, entry);
    agenda->work_count--;
}

/* Runs the timers that are due, and then no more work than is scheduled by then, so that work which schedules
 * itself waits for the next turn. False if there was nothing. */
static inline bool agenda_run(struct agenda *agenda, uint64_t now)
{
    bool fired = false;
    for (struct deadline *due; (due = deadlines_pop_due(&agenda->timers, now)); fired = true) {
        struct loop_timer *timer = CONTAINER_OF(due, struct loop_timer, deadline);
        timer->fire(timer);
    }
    size_t count = agenda->work_count;
    for (size_t i = 0; i < count && agenda->work_count > 0; i++) {
        struct loop_work *work = TAILQ_FIRST(&agenda->work);
        agenda_unschedule(agenda, work);
        work->run(work);
    }
    return fired || count > 0;
}

#endif
