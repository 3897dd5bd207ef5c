#include "control/models/upstream.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/thread.h"
#include "host/model/wire.h"

#include <dtf/memory.h>
#include <dtf/transfer.h>

#include <stdio.h>
#include <stdlib.h>

#define WAIT_STEP_MS 100
/* A relay that gives nothing may be waiting for the one before it, so it is first asked for a sign of life.
 */
#define QUIET_MS 1000
#define SIGN_OF_LIFE_MS 2000
#define GREETING_MS 5000 /* It includes connecting. */
#define FAREWELL_MS 500

struct errand {
    struct upstream *upstream;
    dtf_operation operation;
    bool in_flight; /* Under the lock. */
};

struct upstream {
    dtf_node *node;
    uint64_t key, patience_ms, waited_ms;
    int64_t step;
    char address[MODEL_CARD_SIZE];
    char *ring;
    uint64_t asked, taken;
    struct errand pieces[UPSTREAM_PIECES], sign;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    dtf_code failure; /* The first. */
};

static void on_done(void *context, const dtf_error *error)
{
    struct errand *errand = context;
    struct upstream *upstream = errand->upstream;
    pthread_mutex_lock(&upstream->lock);
    errand->in_flight = false;
    if (error && upstream->failure == DTF_OK)
        upstream->failure = error->code;
    pthread_cond_signal(&upstream->changed);
    pthread_mutex_unlock(&upstream->lock);
}

static void request(struct upstream *upstream, struct errand *errand, dtf_recv_args args, void *data)
{
    args.struct_size = sizeof args;
    args.from = upstream->address;
    args.step = upstream->step;
    args.published_only = true;
    args.frame = upstream->key;
    *errand = (struct errand){.upstream = upstream, .in_flight = true};
    dtf_error error;
    if (dtf_recv_buf_async(upstream->node, &args, data, (size_t)args.length, on_done, errand,
                           &errand->operation, &error) != DTF_OK)
        on_done(errand, &error);
}

static void follow(struct upstream *upstream, int change, uint64_t timeout_ms)
{
    request(upstream, &upstream->sign,
            (dtf_recv_args){.name = MODEL_FOLLOW, .iteration = change, .timeout_ms = timeout_ms}, NULL);
}

struct upstream *upstream_open(dtf_node *node, const char *card, uint64_t patience_ms)
{
    char *address;
    uint64_t key = strtoull(card, &address, 16);
    struct upstream *upstream = *address == '/' ? calloc(1, sizeof *upstream) : NULL;
    if (!upstream ||
        dtf_alloc(node, UPSTREAM_PIECES * UPSTREAM_PIECE_SIZE, (void **)&upstream->ring, NULL) != DTF_OK) {
        free(upstream);
        return NULL;
    }
    upstream->node = node;
    upstream->key = key;
    upstream->patience_ms = patience_ms;
    upstream->step = (int64_t)(random_id() >> 1); /* So that no step's abort ends its requests. */
    snprintf(upstream->address, sizeof upstream->address, "%s", address + 1);
    pthread_mutex_init(&upstream->lock, NULL);
    pthread_cond_init(&upstream->changed, NULL);
    follow(upstream, 1, GREETING_MS);
    return upstream;
}

bool upstream_has_room(const struct upstream *upstream)
{
    return upstream->asked - upstream->taken < UPSTREAM_PIECES;
}

void upstream_ask(struct upstream *upstream, uint64_t start, size_t size)
{
    uint64_t index = upstream->asked++ % UPSTREAM_PIECES;
    request(upstream, &upstream->pieces[index],
            (dtf_recv_args){.name = MODEL_RELAYED, .offset = start, .length = size},
            upstream->ring + index * UPSTREAM_PIECE_SIZE);
}

/* The wait is counted in steps, so that the time for which this process is suspended is left out. */
enum upstream_news upstream_take(struct upstream *upstream, const void **data)
{
    uint64_t index = upstream->taken % UPSTREAM_PIECES, until = deadline_after(WAIT_STEP_MS);
    const struct errand *piece = &upstream->pieces[index];
    pthread_mutex_lock(&upstream->lock);
    while (piece->in_flight && upstream->failure == DTF_OK &&
           cond_wait_until(&upstream->changed, &upstream->lock, until))
        continue;
    bool has_arrived = !piece->in_flight, awaits_sign = upstream->sign.in_flight;
    if (!has_arrived && upstream->failure == DTF_OK &&
        (upstream->waited_ms += WAIT_STEP_MS) >= upstream->patience_ms)
        upstream->failure = DTF_DEADLINE_EXCEEDED;
    dtf_code failure = upstream->failure;
    pthread_mutex_unlock(&upstream->lock);
    if (failure != DTF_OK)
        return failure == DTF_NOT_FOUND ? UPSTREAM_ENDED : UPSTREAM_LOST;
    if (!has_arrived) {
        if (!awaits_sign && upstream->waited_ms % QUIET_MS == 0)
            follow(upstream, 0, SIGN_OF_LIFE_MS);
        return UPSTREAM_NOTHING;
    }
    upstream->taken++;
    upstream->waited_ms = 0;
    *data = upstream->ring + index * UPSTREAM_PIECE_SIZE;
    return UPSTREAM_PIECE;
}

/* A receive that has been cancelled, or has a timeout, ends in bounded time. */
static void await_end(struct upstream *upstream, const struct errand *errand, bool cancel)
{
    pthread_mutex_lock(&upstream->lock);
    if (cancel && errand->in_flight) {
        pthread_mutex_unlock(&upstream->lock);
        dtf_cancel(upstream->node, errand->operation);
        pthread_mutex_lock(&upstream->lock);
    }
    while (errand->in_flight)
        pthread_cond_wait(&upstream->changed, &upstream->lock);
    pthread_mutex_unlock(&upstream->lock);
}

void upstream_close(struct upstream *upstream)
{
    pthread_mutex_lock(&upstream->lock);
    bool is_well = upstream->failure == DTF_OK;
    pthread_mutex_unlock(&upstream->lock);
    for (size_t i = 0; i < UPSTREAM_PIECES; i++)
        await_end(upstream, &upstream->pieces[i], true);
    await_end(upstream, &upstream->sign, true);
    if (is_well) {
        follow(upstream, -1, FAREWELL_MS);
        await_end(upstream, &upstream->sign, false);
    }
    dtf_free(upstream->node, upstream->ring);
    pthread_cond_destroy(&upstream->changed);
    pthread_mutex_destroy(&upstream->lock);
    free(upstream);
}
