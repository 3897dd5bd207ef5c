#include "speed.h"

#include "base/clock.h"
#include "cli/message.h"
#include "cli/statistics.h"

#include <stdatomic.h>
#include <stdlib.h>

#define WINDOW_BYTES (16 * MIB)
#define MAX_DEPTH ((size_t)1024)
#define MAX_SAMPLES 200000
#define WARM_UP_SECONDS 0.1

struct run {
    dtf_node *node;
    dtf_recv_args args;
    size_t size;
    uint64_t deadline;
    uint64_t *samples; /* For latency. */
    atomic_size_t count;
    struct slot {
        struct run *run;
        struct transfer *transfer;
        void *buffer;
        uint64_t started;
    } slots[MAX_DEPTH];
};

static void fetched(void *context, const dtf_error *error);

static void fetch(struct slot *slot)
{
    struct run *run = slot->run;
    dtf_error error;
    if (dtf_recv_buf_async(run->node, &run->args, slot->buffer, run->size, fetched, slot, NULL, &error))
        trial_end(slot->transfer, &error);
}

static void fetched(void *context, const dtf_error *error)
{
    struct slot *slot = context;
    struct run *run = slot->run;
    uint64_t now = clock_now();
    size_t index = atomic_fetch_add_explicit(&run->count, 1, memory_order_relaxed);
    if (run->samples)
        run->samples[index] = now - slot->started;
    slot->started = now;
    if (error || now >= run->deadline || (run->samples && index + 1 == MAX_SAMPLES))
        trial_end(slot->transfer, error);
    else
        fetch(slot);
}

/* Gives the tensors in a second. As in perftest, the receives share a little memory. */
static double fetch_for(struct trial *trial, struct run *run, size_t depth, double seconds)
{
    uint64_t started = clock_now();
    run->deadline = started + (uint64_t)(seconds * (double)NS_PER_S);
    run->count = 0;
    for (size_t i = 0; i < depth; i++) {
        size_t offset = i % (REGISTERED_SIZE / run->size) * run->size;
        run->slots[i] =
            (struct slot){run, trial_begin(trial), trial->subject->destination[REGISTERED] + offset, started};
        fetch(&run->slots[i]);
    }
    for (size_t i = 0; i < depth; i++)
        trial_succeeds(run->slots[i].transfer);
    return (double)run->count / clock_seconds_since(started);
}

static int compare_samples(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void measure(struct trial *trial, json_t *result, const void *argument)
{
    const struct workload *workload = argument;
    const struct subject *subject = trial->subject;
    char name[32];
    snprintf(name, sizeof name, "speed/%zu", workload->size);
    bool sends = subject->channel->end->side == CALLER;
    if (sends)
        trial_publish(trial, name, subject->source[REGISTERED], NULL, workload->size);
    if (!channel_meet(subject->channel) || sends)
        return;
    struct run run = {.node = subject->node, .args = trial_args(trial, name, 0), .size = workload->size};
    if (workload->is_latency && !(run.samples = calloc(MAX_SAMPLES, sizeof *run.samples))) {
        trial_fail(trial, DTF_RESOURCE_EXHAUSTED, "out of memory");
        return;
    }
    size_t depth = workload->is_latency ? 1 : MIN(WINDOW_BYTES / run.size, MAX_DEPTH);
    fetch_for(trial, &run, depth, WARM_UP_SECONDS);
    double rate = fetch_for(trial, &run, depth, RUN_SECONDS);
    if (run.samples) {
        qsort(run.samples, run.count, sizeof *run.samples, compare_samples);
        uint64_t median = run.samples[run.count / 2];
        rate = (double)NS_PER_S / (double)median;
        free(run.samples);
    }
    json_object_set_new(result, "rate", json_real(rate));
}

double speed_measure(struct subject *subject, const struct workload *workload, dtf_error *error)
{
    json_t *both = trial_run(subject, measure, workload);
    enum side side;
    const json_t *failure = channel_failure(both, &side);
    double rate = json_real_value(json_object_get(json_array_get(both, LISTENER), "rate"));
    if (failure || !(rate > 0)) {
        message_format(error, DTF_UNAVAILABLE, "measure tensors of %zu bytes: %s", workload->size,
                       failure ? statistics_text(failure, "error") : "the other end is gone");
        rate = 0;
    }
    json_decref(both);
    return rate;
}
