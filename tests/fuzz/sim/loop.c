#include "tests/fuzz/sim/loop.h"

#include "base/clock.h"
#include "plugin/transfer/work_queue.h"
#include "tests/fuzz/fuzz.h"

struct loop {
    struct loop_command *commands;
    struct loop_command **last_command;
    struct work_queue queue;
    struct loop_poller *poller;
    size_t holds;
    int64_t bulk_bytes;
};

uint64_t sim_now;

dtf_code loop_create(uint64_t poll_ns, bool polls_on_busy_cores, struct loop **loop, dtf_error *error)
{
    (void)poll_ns, (void)polls_on_busy_cores, (void)error;
    *loop = fuzz_alloc(sizeof **loop);
    (*loop)->last_command = &(*loop)->commands;
    work_queue_init(&(*loop)->queue);
    return DTF_OK;
}

dtf_code loop_start(struct loop *loop, const char *name, struct loop_poller *poller, dtf_error *error)
{
    (void)name, (void)error;
    loop->poller = poller;
    return DTF_OK;
}

void loop_stop(struct loop *loop)
{
    require(loop->holds == 0 && !loop->commands && loop->queue.work_count == 0);
    require(loop->queue.timers.count == 0);
    require(loop->bulk_bytes == 0);
}

void loop_destroy(struct loop *loop)
{
    deadlines_free(&loop->queue.timers);
    free(loop);
}

void loop_hold(struct loop *loop)
{
    loop->holds++;
}

void loop_release(struct loop *loop)
{
    loop->holds--;
}

void loop_submit(struct loop *loop, struct loop_command *command)
{
    for (const struct loop_command *other = loop->commands; other; other = other->next)
        require(other != command);
    command->next = NULL;
    *loop->last_command = command;
    loop->last_command = &command->next;
}

static void run_job(struct loop_command *command)
{
    struct loop_job *job = CONTAINER_OF(command, struct loop_job, finished);
    job->run(job);
    job->done(job);
}

/* The job takes one turn. */
void loop_offload(struct loop *loop, enum loop_job_kind kind, struct loop_job *job)
{
    (void)kind;
    job->finished.run = run_job;
    loop_submit(loop, &job->finished);
}

void loop_schedule(struct loop *loop, struct loop_work *work)
{
    work_queue_schedule(&loop->queue, work);
}

void loop_unschedule(struct loop *loop, struct loop_work *work)
{
    work_queue_unschedule(&loop->queue, work);
}

uint64_t loop_now(const struct loop *loop)
{
    (void)loop;
    return sim_now;
}

uint64_t loop_stalled_ns(const struct loop *loop)
{
    (void)loop;
    return 0;
}

bool loop_set_timer(struct loop *loop, struct loop_timer *timer, uint64_t at)
{
    return deadlines_set(&loop->queue.timers, &timer->deadline, at);
}

void loop_clear_timer(struct loop *loop, struct loop_timer *timer)
{
    deadlines_remove(&loop->queue.timers, &timer->deadline);
}

void loop_note_traffic(struct loop *loop)
{
    (void)loop;
}

void loop_note_bulk(struct loop *loop, int64_t bytes)
{
    loop->bulk_bytes = (int64_t)((uint64_t)loop->bulk_bytes + (uint64_t)bytes);
}

void loop_note_payload(struct loop *loop, bool small)
{
    (void)loop, (void)small;
}

bool sim_loop_turn(struct loop *loop)
{
    bool busy = loop->poller->poll(loop->poller);
    struct loop_command *command = loop->commands;
    loop->commands = NULL;
    loop->last_command = &loop->commands;
    for (struct loop_command *next; command; command = next, busy = true) {
        next = command->next;
        command->run(command);
    }
    return work_queue_run(&loop->queue, sim_now) || busy;
}

uint64_t sim_loop_next_timer(const struct loop *loop)
{
    return deadlines_next(&loop->queue.timers);
}
