#include "control/peers/calls.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/scheduler.h"
#include "base/waiter.h"
#include "control/peers/directory.h"
#include "control/rpc/client.h"
#include "control/rpc/message.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define MAX_CALLS (1u << 18)
#define FIRST_BACKOFF_NS ((uint64_t)NS_PER_MS)
#define LONGEST_BACKOFF_NS ((uint64_t)10000 * NS_PER_MS)
#define BACKOFF_TENTHS 13

enum fail_fast {
    FAIL_FAST_USE_CALLER,
    FAIL_FAST_ALWAYS,
    FAIL_FAST_NEVER
};

struct calls {
    struct directory *directory;
    struct client *client;
    enum fail_fast fail_fast;
    uint32_t retries;

    pthread_mutex_t lock; /* Guards the rest. No callback runs under it. */
    pthread_cond_t drained;
    struct scheduler scheduler;
    struct pool pool;
    bool stopped;
};

enum call_state {
    CALL_IN_FLIGHT,
    CALL_BACKING_OFF,
    CALL_ENDING
};

/* The task and the address are copied to `pooled.room`. */
struct call {
    struct pooled pooled;
    struct calls *calls;
    const char *task;
    struct client_target target;
    const ProtobufCMessageDescriptor *response_type;
    uint64_t started_ns;
    const char *action;
    bool one_try;
    grpc_byte_buffer *request;
    void *response;
    void **keep; /* Where a blocking caller wants the response. */
    call_done_fn done;
    void *context;

    /* Under the lock, until it is ending. */
    enum call_state state;
    struct client_call *attempt;
    uint32_t retries;
    bool abandoned;
    dtf_error cause; /* Why it was abandoned, or why its last attempt failed. */
    struct timer timer;
    struct job job;
};

bool call_waits(const struct calls *calls, bool wait_for_peer)
{
    enum fail_fast setting = calls->fail_fast;
    return setting == FAIL_FAST_USE_CALLER ? wait_for_peer : setting == FAIL_FAST_NEVER;
}

bool call_retry_at(const struct calls *calls, dtf_code code, uint32_t retries, uint64_t *at)
{
    if ((code != DTF_UNAVAILABLE && code != DTF_UNKNOWN) || retries >= calls->retries)
        return false;
    uint64_t backoff = FIRST_BACKOFF_NS;
    for (uint32_t i = 0; i < retries && backoff < LONGEST_BACKOFF_NS; i++)
        backoff = backoff * BACKOFF_TENTHS / 10;
    *at = clock_now() + MIN(backoff, LONGEST_BACKOFF_NS);
    return true;
}

static void add_context(dtf_error *error, const struct call *call)
{
    if (call->action)
        error_prefix(error, "%s %s", call->action, call->task);
}

static void end(struct call *call)
{
    struct calls *calls = call->calls;
    bool failed = call->cause.code != DTF_OK;
    void *response = failed ? NULL : call->response;
    if (failed) {
        add_context(&call->cause, call);
    } else if (call->keep) {
        *call->keep = response;
        call->response = NULL;
    }
    call->done(call->context, failed ? &call->cause : NULL, response);
    message_free(call->response);
    grpc_byte_buffer_destroy(call->request);
    pthread_mutex_lock(&calls->lock);
    pool_return(&calls->pool, &call->pooled);
    if (calls->stopped)
        pthread_cond_broadcast(&calls->drained);
    pthread_mutex_unlock(&calls->lock);
}

static void run_end(struct job *job)
{
    end(CONTAINER_OF(job, struct call, job));
}

/* With the lock held. */
static void end_soon(struct call *call)
{
    call->state = CALL_ENDING;
    scheduler_post(&call->calls->scheduler, &call->job, run_end);
}

static void on_message(void *context, struct client_call *attempt, grpc_byte_buffer *message)
{
    (void)attempt;
    struct call *call = context;
    message_free(call->response);
    call->response = message_unpack(call->response_type, message);
}

static void on_closed(void *context, const dtf_error *error);

/* With the lock held. */
static dtf_code attempt(struct call *call, dtf_error *error)
{
    static const struct client_events events = {.on_message = on_message, .on_closed = on_closed};
    call->state = CALL_IN_FLIGHT;
    return client_send(call->calls->client, &call->target, call->request, &events, call, &call->attempt,
                       error);
}

static void on_backed_off(struct timer *timer)
{
    struct call *call = CONTAINER_OF(timer, struct call, timer);
    call->retries++;
    message_free(call->response);
    call->response = NULL;
    if (attempt(call, &call->cause) != DTF_OK)
        end_soon(call);
}

/* With the lock held. A retry that the deadline leaves no time for would only hide the cause. */
static bool back_off(struct call *call)
{
    uint64_t at;
    return !call->one_try && call_retry_at(call->calls, call->cause.code, call->retries, &at) &&
           (call->target.deadline_ns == 0 || at < call->target.deadline_ns) &&
           scheduler_arm(&call->calls->scheduler, &call->timer, at, on_backed_off);
}

static void explain(struct call *call, const dtf_error *error)
{
    uint64_t deadline = call->target.deadline_ns;
    if (!error)
        error_format(&call->cause, DTF_INTERNAL, "the reply is not a %s", call->response_type->name);
    else if (error->code == DTF_DEADLINE_EXCEEDED && deadline != 0 &&
             strcasecmp(error->message, "deadline exceeded") == 0)
        error_format(&call->cause, error->code,
                     "no answer from %s within %" PRIu64 " ms; check that the node is running there",
                     call->target.address,
                     (deadline - MIN(deadline, call->started_ns) + NS_PER_MS - 1) / NS_PER_MS);
    else
        error_copy(&call->cause, error);
}

static void on_closed(void *context, const dtf_error *error)
{
    struct call *call = context;
    struct calls *calls = call->calls;
    bool again = false;
    pthread_mutex_lock(&calls->lock);
    if (!error && call->response) {
        call->cause.code = DTF_OK; /* Even if it was abandoned, for the peer has acted on it. */
    } else if (!call->abandoned) {
        explain(call, error);
        again = back_off(call);
    }
    call->state = again ? CALL_BACKING_OFF : CALL_ENDING;
    pthread_mutex_unlock(&calls->lock);
    if (!again)
        end(call);
}

/* With the lock held. */
static void abandon(struct call *call, const dtf_error *cause)
{
    if (call->abandoned || call->state == CALL_ENDING)
        return;
    call->abandoned = true;
    error_copy(&call->cause, cause);
    if (call->state == CALL_IN_FLIGHT) {
        client_call_cancel(call->attempt);
    } else {
        scheduler_disarm(&call->calls->scheduler, &call->timer);
        end_soon(call);
    }
}

bool calls_post(struct calls *calls, struct job *job, void (*run)(struct job *job))
{
    pthread_mutex_lock(&calls->lock);
    bool running = !calls->stopped;
    if (running)
        scheduler_post(&calls->scheduler, job, run);
    pthread_mutex_unlock(&calls->lock);
    return running;
}

void call_cancel(struct calls *calls, uint64_t id)
{
    static const dtf_error cancelled = {DTF_CANCELLED, "cancelled"};
    pthread_mutex_lock(&calls->lock);
    struct call *call = pool_find(&calls->pool, id);
    if (call)
        abandon(call, &cancelled);
    pthread_mutex_unlock(&calls->lock);
}

/* With the lock held. `wanted` has all but its place in the pool. */
static dtf_code launch(const struct call *wanted, dtf_operation *operation, dtf_error *error)
{
    struct pool *pool = &wanted->calls->pool;
    if (wanted->calls->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if (pool->used == MAX_CALLS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "this node has %u calls under way, which is its limit", MAX_CALLS);
    size_t task_size = strlen(wanted->task) + 1;
    size_t address_size = strlen(wanted->target.address) + 1;
    struct call *call = pool_take(pool, sizeof *call, task_size + address_size);
    if (!call)
        return error_no_memory(error);
    struct pooled pooled = call->pooled;
    *call = *wanted;
    call->pooled = pooled;
    call->task = memcpy(pooled.room, wanted->task, task_size);
    call->target.task = wanted->target.task ? call->task : NULL;
    call->target.address = memcpy((char *)pooled.room + task_size, wanted->target.address, address_size);
    if (operation)
        *operation = operation_name(OPERATION_CALL, &call->pooled);
    dtf_code code = attempt(call, error);
    if (code != DTF_OK)
        pool_return(pool, &call->pooled);
    return code;
}

static dtf_code start(struct call *wanted, const struct call_spec *spec, const ProtobufCMessage *request,
                      dtf_operation *operation, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("call a peer", error);
    struct calls *calls = wanted->calls;
    struct peer_meaning callee;
    wanted->task = spec->task;
    wanted->response_type = spec->response_type;
    wanted->action = spec->action;
    wanted->one_try = spec->one_try;
    wanted->started_ns = clock_now();
    wanted->target =
        (struct client_target){.address = callee.address.text,
                               .method = spec->method,
                               .deadline_ns = spec->deadline_ns,
                               .wait_for_peer = !spec->one_try && call_waits(calls, spec->wait_for_peer),
                               .background = spec->background,
                               .redial = spec->redial,
                               .uncounted = spec->uncounted || spec->background};
    dtf_code code = directory_locate(calls->directory, spec->task, &callee, error);
    if (code == DTF_OK && callee.task[0] != '\0')
        wanted->target.task = wanted->task = callee.task; /* The spelling that lose_task is given. */
    if (code == DTF_OK && protobuf_c_message_get_packed_size(request) > RPC_MAX_RECEIVED_MESSAGE)
        code = error_set(error, DTF_RESOURCE_EXHAUSTED, "the request is above the limit of %d bytes",
                         RPC_MAX_RECEIVED_MESSAGE);
    if (code == DTF_OK && !(wanted->request = message_pack(request)))
        code = error_no_memory(error);
    if (code == DTF_OK) {
        pthread_mutex_lock(&calls->lock);
        code = launch(wanted, operation, error);
        pthread_mutex_unlock(&calls->lock);
    }
    wanted->task = spec->task;
    wanted->target.address = wanted->target.task = NULL;
    if (code != DTF_OK) {
        grpc_byte_buffer_destroy(wanted->request);
        add_context(error, wanted);
    }
    return code;
}

dtf_code call_start(struct calls *calls, const struct call_spec *spec, const ProtobufCMessage *request,
                    call_done_fn done, void *context, dtf_operation *operation, dtf_error *error)
{
    struct call wanted = {.calls = calls, .done = done, .context = context};
    return start(&wanted, spec, request, operation, error);
}

static void wake(void *waiter, const dtf_error *error, void *response)
{
    (void)response;
    waiter_wake(waiter, error, NULL);
}

dtf_code call_wait(struct calls *calls, const struct call_spec *spec, const ProtobufCMessage *request,
                   void **response, dtf_error *error)
{
    struct waiter waiter = waiter_for(error);
    if (response)
        *response = NULL;
    struct call wanted = {.calls = calls, .done = wake, .context = &waiter, .keep = response};
    return waiter_finish(&waiter, start(&wanted, spec, request, NULL, error));
}

static dtf_code read_fail_fast(enum fail_fast *setting, dtf_error *error)
{
    const char *value = getenv("GRPC_FAIL_FAST");
    if (!value || !*value || strcasecmp(value, "use_caller") == 0)
        *setting = FAIL_FAST_USE_CALLER;
    else if (strcasecmp(value, "true") == 0)
        *setting = FAIL_FAST_ALWAYS;
    else if (strcasecmp(value, "false") == 0)
        *setting = FAIL_FAST_NEVER;
    else
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "create a node: GRPC_FAIL_FAST is \"%.64s\"; set it to true, false or use_caller",
                         value);
    return DTF_OK;
}

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    struct calls *calls = state;
    calls->directory = parts->directory;
    calls->client = parts->client;
    calls->retries = config_retries(parts->config);
    pthread_mutex_init(&calls->lock, NULL);
    pthread_cond_init(&calls->drained, NULL);
    scheduler_init(&calls->scheduler, &calls->lock);
    dtf_code code = read_fail_fast(&calls->fail_fast, error);
    return code == DTF_OK ? scheduler_start(&calls->scheduler, "dtf-calls", error) : code;
}

static void lose_task(void *state, const char *task, const dtf_error *cause)
{
    struct calls *calls = state;
    pthread_mutex_lock(&calls->lock);
    for (struct call *call = pool_first(&calls->pool); call; call = pool_next(&call->pooled))
        if (strcmp(call->task, task) == 0)
            abandon(call, cause);
    pthread_mutex_unlock(&calls->lock);
}

/* The other parts count on every callback having returned before they drain. No peer can delay that. */
static void stop(void *state)
{
    static const dtf_error stopped = {DTF_CANCELLED, "this node has stopped"};
    struct calls *calls = state;
    pthread_mutex_lock(&calls->lock);
    calls->stopped = true;
    for (struct call *call = pool_first(&calls->pool); call; call = pool_next(&call->pooled))
        abandon(call, &stopped);
    while (calls->pool.used > 0)
        pthread_cond_wait(&calls->drained, &calls->lock);
    pthread_mutex_unlock(&calls->lock);
    scheduler_stop(&calls->scheduler);
}

static void destroy(void *state)
{
    struct calls *calls = state;
    pool_free(&calls->pool);
    scheduler_free(&calls->scheduler);
    pthread_cond_destroy(&calls->drained);
    pthread_mutex_destroy(&calls->lock);
}

const struct part calls_part = {.state_size = sizeof(struct calls),
                                .init = init,
                                .stop = stop,
                                .destroy = destroy,
                                .lose_task = lose_task};
