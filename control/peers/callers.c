#include "control/peers/callers.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/names.h"
#include "base/table.h"
#include "control/peers/calls.h"
#include "control/peers/directory.h"
#include "control/peers/introduction.h"
#include "control/rpc/silence.h"
#include "node.pb-c.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* How long the process at a task's address has to say who it is. The shorter is for a caller that is believed
 * if nobody answers. */
#define ASK_MS 5000
#define BRIEF_ASK_MS 2000
/* After this long, a caller without calls is forgotten, and an address that gave no answer is asked again. */
#define MEMORY_TICKS 60
#define MAX_REMEMBERED 65536

enum standing {
    STANDING_UNKNOWN,
    STANDING_AT_ADDRESS, /* It is the process at its task's address. */
    STANDING_BELIEVED,   /* Nobody is known to be there, and the caller has the same address, if any. */
    STANDING_DOUBTED,    /* Nobody answers there, but the caller has another address. */
    STANDING_DISPLACED   /* Another process is there. */
};

struct caller {
    struct table_entry link; /* By the name that it claims. */
    LIST_ENTRY(caller) all;
    struct callers *callers;
    struct introduction claim;
    enum standing standing;
    bool is_provisional; /* Its standing rests on an address that gave no answer. */
    unsigned ticks_since_judged, ticks_unused;
    bool is_being_asked_about, answer_is_outdated;
    LIST_HEAD(, visit) visits;
    size_t watched_visits;
    struct silence silence;
    char alias[CONFIG_TASK_SIZE + ADDRESS_SIZE];
    char task_address[ADDRESS_SIZE]; /* By this node's cluster, when it was last judged. */
    size_t size;
    char bytes[]; /* Its introduction. */
};

/* One of a caller's calls. */
struct visit {
    LIST_ENTRY(visit) link;
    struct caller *caller;
    struct server_call *call;
    const struct server_method *method;
    bool background;
    bool by_name; /* It was made to this node's task, and not to an address. */
    bool waits;   /* For the caller's standing. */
    enum standing standing;
};

struct callers {
    const struct identity *self;
    const struct silence_policy *policy;
    struct directory *directory;
    struct calls *calls;
    struct router *router;
    struct rpc *rpc;
    struct rpc_ticker ticker;

    pthread_mutex_t lock;
    struct table by_name;
    LIST_HEAD(, caller) all;
};

static const dtf_error no_memory = {DTF_RESOURCE_EXHAUSTED, "the node is out of memory"};

/* All functions up to on_answer need the lock. */

static bool needs_alias(enum standing standing)
{
    return standing == STANDING_DOUBTED || standing == STANDING_DISPLACED;
}

static const char *name_of(const struct caller *caller)
{
    return needs_alias(caller->standing) ? caller->alias : caller->claim.name;
}

#define FOR_EACH_CLAIMING(item, callers, task)                                                               \
    TABLE_FOR_EACH_MATCH(struct caller, item, &(callers)->by_name,                                           \
                         hash_bytes((callers)->self->incarnation, bytes_of(task)), link)                     \
        if (strcmp((item)->claim.name, task) != 0)                                                           \
            continue;                                                                                        \
        else

static struct caller *find_or_add(struct callers *callers, dtf_bytes bytes, const struct introduction *claim)
{
    FOR_EACH_CLAIMING(known, callers, claim->name)
        if (bytes_equal(bytes, (dtf_bytes){known->bytes, known->size}))
            return known;
    struct caller *caller = calloc(1, sizeof *caller + bytes.size);
    if (!caller)
        return NULL;
    caller->callers = callers;
    caller->size = bytes.size;
    introduction_read((dtf_bytes){memcpy(caller->bytes, bytes.data, bytes.size), bytes.size}, &caller->claim);
    snprintf(caller->alias, sizeof caller->alias, "%s@%s", claim->name, claim->address);
    caller->link.hash = hash_bytes(callers->self->incarnation, bytes_of(claim->name));
    table_append(&callers->by_name, &caller->link);
    LIST_INSERT_HEAD(&callers->all, caller, all);
    return caller;
}

static void forget(struct caller *caller)
{
    table_remove(&caller->callers->by_name, &caller->link);
    LIST_REMOVE(caller, all);
    free(caller);
}

/* Another process that was found at the address, and with `active`, still has calls here. */
static bool has_rival(const struct caller *caller, bool active)
{
    FOR_EACH_CLAIMING(other, caller->callers, caller->claim.name)
        if (other->standing == STANDING_AT_ADDRESS && other->claim.incarnation != caller->claim.incarnation &&
            (!active || !LIST_EMPTY(&other->visits)))
            return true;
    return false;
}

static void explain_alias(const struct caller *caller, enum standing standing, dtf_error *error)
{
    const char *name = caller->claim.name;
    if (standing == STANDING_DISPLACED)
        error_format(
            error, DTF_ALREADY_EXISTS,
            "another process is %s, at %s; end the one that is left over, or give each a task of its own",
            name, caller->task_address);
    else
        error_format(error, DTF_UNAVAILABLE,
                     "%s has %s at %s, and not at %s as the caller does; give them the same cluster",
                     caller->callers->self->name, name, caller->task_address, caller->claim.address);
}

/* What it has asked for under the other name must not go on. */
static void rename_caller(struct caller *caller, bool has_alias)
{
    struct callers *callers = caller->callers;
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "%s has found that the caller is %s %s", callers->self->name,
                 has_alias ? "no longer" : "now", caller->claim.name);
    silence_reset(&caller->silence, callers->policy, name_of(caller));
    struct visit *visit;
    LIST_FOREACH(visit, &caller->visits, link)
        if (visit->method->needs_task && !visit->background && !visit->waits)
            server_call_drop(visit->call, &why);
    if (needs_alias(caller->standing))
        router_close_rivals(callers->router, caller->alias, 0, &why);
}

static void set_standing(struct caller *caller, enum standing standing)
{
    if (needs_alias(standing) != needs_alias(caller->standing))
        rename_caller(caller, needs_alias(standing));
    caller->standing = standing;
    caller->is_provisional = false;
    caller->ticks_since_judged = 0;
}

static void close_rivals(struct callers *callers, const char *task, uint64_t incarnation, const char *address)
{
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "%s has restarted: another process is at %s now", task, address);
    router_close_rivals(callers->router, task, incarnation, &why);
}

/* The process `incarnation` is at the address of `task`, so no other is that task. */
static void displace_others(struct callers *callers, const char *task, uint64_t incarnation,
                            const char *address)
{
    FOR_EACH_CLAIMING(caller, callers, task) {
        snprintf(caller->task_address, sizeof caller->task_address, "%s", address);
        if (caller->claim.incarnation != incarnation && caller->standing != STANDING_UNKNOWN)
            set_standing(caller, STANDING_DISPLACED);
    }
    close_rivals(callers, task, incarnation, address);
}

static void admit(struct visit *visit)
{
    visit->waits = false;
    visit->standing = visit->caller->standing;
    dtf_error refusal;
    bool is_refused = visit->method->only_from_task && needs_alias(visit->standing);
    if (is_refused)
        explain_alias(visit->caller, visit->standing, &refusal);
    server_call_admit(visit->call, visit, is_refused ? &refusal : NULL);
}

static void settle(struct caller *caller, enum standing standing)
{
    bool had_alias = needs_alias(caller->standing);
    if (standing == STANDING_AT_ADDRESS) {
        char address[ADDRESS_SIZE];
        displace_others(caller->callers, caller->claim.name, caller->claim.incarnation,
                        memcpy(address, caller->task_address, sizeof address));
    }
    set_standing(caller, standing);
    /* One that doesn't listen is most often a command that shares a running task's config. */
    if (needs_alias(caller->standing) && !had_alias) {
        dtf_error cause;
        explain_alias(caller, standing, &cause);
        router_note(caller->callers->router,
                    caller->claim.flags & INTRODUCTION_LISTENS ? DTF_LOG_WARNING : DTF_LOG_DEBUG,
                    "%s gives %s only what is published: %s", caller->callers->self->name, caller->alias,
                    cause.message);
    }
    struct visit *visit;
    LIST_FOREACH(visit, &caller->visits, link)
        if (visit->waits)
            admit(visit);
}

static bool has_same_address(const struct caller *caller)
{
    return !caller->claim.address[0] || strcmp(caller->claim.address, caller->task_address) == 0;
}

/* What can be told without asking the task's address, or else STANDING_UNKNOWN. */
static enum standing judge(struct caller *caller, bool by_name)
{
    struct callers *callers = caller->callers;
    const struct introduction *claim = &caller->claim;
    struct cluster *cluster = cluster_hold(callers->directory);
    const struct config_task *task = config_find_task(cluster->config, claim->name, NULL);
    enum standing standing = STANDING_UNKNOWN;
    snprintf(caller->task_address, sizeof caller->task_address, "%s", task ? task->address : "");
    if (!task || claim->incarnation == callers->self->incarnation)
        standing = STANDING_BELIEVED;
    else if (strcmp(task->name, callers->self->name) == 0)
        standing = STANDING_DISPLACED;
    else if (task->port == 0)
        standing = by_name || (claim->flags & INTRODUCTION_ANY_PORT) || !claim->address[0] ? STANDING_BELIEVED
                                                                                           : STANDING_DOUBTED;
    else if ((claim->flags & INTRODUCTION_HOLDS_ADDRESS) && has_same_address(caller) &&
             !has_rival(caller, false))
        standing = STANDING_AT_ADDRESS;
    cluster_release(cluster);
    return standing;
}

/* True if its address has to be asked. */
static bool begin_judging(struct caller *caller, bool by_name)
{
    enum standing standing = judge(caller, by_name);
    caller->is_being_asked_about = standing == STANDING_UNKNOWN;
    caller->answer_is_outdated = false;
    if (standing != STANDING_UNKNOWN)
        settle(caller, standing);
    return caller->is_being_asked_about;
}

static enum standing read_answer(const struct caller *caller, const dtf_error *error,
                                 const Dtf__PingResponse *answer)
{
    if (answer && answer->incarnation == caller->claim.incarnation)
        return STANDING_AT_ADDRESS;
    bool is_tensorflow = error && error->code == DTF_UNIMPLEMENTED;
    /* One that listens may be the task's next run, behind a firewall. */
    bool may_be_paused = error && error->code == DTF_DEADLINE_EXCEEDED &&
                         has_rival(caller, caller->claim.flags & INTRODUCTION_LISTENS);
    if (is_tensorflow || may_be_paused || (answer && strcmp(answer->task, caller->claim.name) == 0))
        return STANDING_DISPLACED;
    return has_same_address(caller) ? STANDING_BELIEVED : STANDING_DOUBTED;
}

static void take_answer(struct caller *caller, const dtf_error *error, const Dtf__PingResponse *answer)
{
    enum standing standing = read_answer(caller, error, answer);
    settle(caller, standing);
    /* Its sessions may date from when it was believed. */
    if (answer && standing == STANDING_DISPLACED)
        close_rivals(caller->callers, caller->claim.name, answer->incarnation, caller->task_address);
    caller->is_provisional = error && error->code != DTF_UNIMPLEMENTED;
}

static void on_answer(void *context, const dtf_error *error, void *answer);

static void ask_about(struct caller *caller)
{
    struct call_spec spec = {.task = caller->task_address,
                             .method = RPC_PING_METHOD,
                             .response_type = &dtf__ping_response__descriptor,
                             .deadline_ns = deadline_after(has_same_address(caller) ? BRIEF_ASK_MS : ASK_MS),
                             .one_try = true,
                             .background = true};
    Dtf__PingRequest request = DTF__PING_REQUEST__INIT;
    dtf_error error;
    if (call_start(caller->callers->calls, &spec, &request.base, on_answer, caller, NULL, &error) != DTF_OK) {
        caller->is_being_asked_about = false;
        take_answer(caller, &error, NULL);
    }
}

static void on_answer(void *context, const dtf_error *error, void *answer)
{
    struct caller *caller = context;
    pthread_mutex_t *lock = &caller->callers->lock;
    pthread_mutex_lock(lock);
    caller->is_being_asked_about = false;
    if (!caller->answer_is_outdated)
        take_answer(caller, error, answer);
    else if (begin_judging(caller, false))
        ask_about(caller);
    pthread_mutex_unlock(lock);
}

/* With the lock held. */
static void receive_visit(struct visit *visit)
{
    struct caller *caller = visit->caller;
    LIST_INSERT_HEAD(&caller->visits, visit, link);
    caller->watched_visits += !visit->background;
    caller->ticks_unused = 0;
    /* A node's introduction changes when it starts. */
    FOR_EACH_CLAIMING(same, caller->callers, caller->claim.name)
        same->silence.heard |= same->claim.incarnation == caller->claim.incarnation;
    bool is_judged =
        caller->standing != STANDING_UNKNOWN && !((needs_alias(caller->standing) || caller->is_provisional) &&
                                                  caller->ticks_since_judged >= MEMORY_TICKS);
    visit->waits = visit->method->needs_task && !visit->background && !is_judged;
    if (!visit->waits)
        admit(visit);
    else if (!caller->is_being_asked_about && begin_judging(caller, visit->by_name))
        ask_about(caller);
}

static dtf_code check_headers(const struct callers *callers, const struct server_arrival *arrival,
                              struct introduction *claim, dtf_error *error)
{
    if (arrival->callee.size > 0 && !bytes_equal(arrival->callee, bytes_of(callers->self->name)))
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "%s answers at the address that the caller's cluster gives for %.*s; check the "
                         "addresses in its config",
                         callers->self->name, NAME_ARGS(arrival->callee));
    if (arrival->caller.size > 0 && !introduction_read(arrival->caller, claim))
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "the caller's headers don't parse; run the same release of dtf on both nodes");
    return DTF_OK;
}

static void on_arrival(void *context, struct server_call *call, const struct server_arrival *arrival)
{
    struct callers *callers = parts_of(context)->callers;
    struct introduction claim = {0};
    dtf_error error;
    dtf_code code = check_headers(callers, arrival, &claim, &error);
    if (code != DTF_OK || !claim.name) {
        server_call_admit(call, NULL, code == DTF_OK ? NULL : &error);
        return;
    }
    struct visit *visit = malloc(sizeof *visit);
    pthread_mutex_lock(&callers->lock);
    struct caller *caller = visit ? find_or_add(callers, arrival->caller, &claim) : NULL;
    if (caller) {
        *visit = (struct visit){.caller = caller,
                                .call = call,
                                .method = arrival->method,
                                .background = arrival->background,
                                .by_name = arrival->callee.size > 0};
        receive_visit(visit);
    }
    pthread_mutex_unlock(&callers->lock);
    if (!caller) {
        free(visit);
        server_call_admit(call, NULL, &no_memory);
    }
}

static void on_closed(void *ticket)
{
    struct visit *visit = ticket;
    struct caller *caller = visit->caller;
    pthread_mutex_t *lock = &caller->callers->lock;
    pthread_mutex_lock(lock);
    LIST_REMOVE(visit, link);
    caller->watched_visits -= !visit->background;
    pthread_mutex_unlock(lock);
    free(visit);
}

const struct server_gate callers_gate = {on_arrival, on_closed};

struct router_caller caller_of(const struct server_call *call)
{
    const struct visit *visit = server_call_ticket(call);
    if (!visit)
        return (struct router_caller){0};
    return (struct router_caller){.is_at_address = visit->standing == STANDING_AT_ADDRESS && visit->by_name,
                                  .alias = needs_alias(visit->standing) ? visit->caller->alias : NULL};
}

void callers_review(struct callers *callers, const struct config_task *task, uint64_t incarnation)
{
    pthread_mutex_lock(&callers->lock);
    if (incarnation != 0)
        displace_others(callers, task->name, incarnation, task->address);
    FOR_EACH_CLAIMING(caller, callers, task->name) {
        caller->answer_is_outdated = true;
        if (incarnation == 0 || caller->claim.incarnation == incarnation)
            set_standing(caller, incarnation == 0 ? STANDING_UNKNOWN : STANDING_AT_ADDRESS);
    }
    pthread_mutex_unlock(&callers->lock);
}

/* With the lock held. */
static void give_up(struct caller *caller)
{
    dtf_error why;
    error_format(&why, DTF_UNAVAILABLE, "%s gave this node up after %g s of silence",
                 caller->callers->self->name, (double)caller->silence.ms / 1000);
    bool is_first = true;
    struct visit *visit;
    LIST_FOREACH(visit, &caller->visits, link) {
        if (visit->background || visit->method->patient)
            continue;
        if (is_first)
            server_call_break_if_stuck(visit->call);
        is_first = false;
        server_call_drop(visit->call, &why);
    }
}

void callers_give_up_if_silent(struct callers *callers, const char *name)
{
    pthread_mutex_lock(&callers->lock);
    FOR_EACH_CLAIMING(caller, callers, name)
        if (!needs_alias(caller->standing) && !caller->silence.heard &&
            caller->silence.ms >= SILENCE_OVERDUE_MS)
            give_up(caller);
    pthread_mutex_unlock(&callers->lock);
}

static void tick(struct rpc_ticker *ticker)
{
    struct callers *callers = CONTAINER_OF(ticker, struct callers, ticker);
    pthread_mutex_lock(&callers->lock);
    for (struct caller *caller = LIST_FIRST(&callers->all), *next; caller; caller = next) {
        next = LIST_NEXT(caller, all);
        caller->ticks_since_judged++;
        if (caller->watched_visits == 0)
            silence_reset(&caller->silence, callers->policy, name_of(caller));
        else if (silence_tick(&caller->silence, callers->policy, name_of(caller)))
            give_up(caller);
        /* The task may have come up meanwhile. */
        if (caller->is_provisional && caller->standing != STANDING_DISPLACED &&
            !LIST_EMPTY(&caller->visits) && !caller->is_being_asked_about && begin_judging(caller, false))
            ask_about(caller);
        if (LIST_EMPTY(&caller->visits) && !caller->is_being_asked_about &&
            (++caller->ticks_unused >= MEMORY_TICKS || callers->by_name.count > MAX_REMEMBERED))
            forget(caller);
    }
    pthread_mutex_unlock(&callers->lock);
}

static void serve_ping(void *context, struct server_call *call, void *request)
{
    (void)request;
    const struct identity *self = parts_of(context)->self;
    Dtf__PingResponse response = DTF__PING_RESPONSE__INIT;
    response.task = (char *)self->name;
    response.incarnation = self->incarnation;
    server_call_respond(call, &response.base);
}

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    (void)error;
    struct callers *callers = state;
    *callers = (struct callers){.self = parts->self,
                                .policy = parts->silence,
                                .directory = parts->directory,
                                .calls = parts->calls,
                                .router = parts->router,
                                .rpc = parts->rpc};
    table_init(&callers->by_name);
    pthread_mutex_init(&callers->lock, NULL);
    rpc_add_ticker(callers->rpc, &callers->ticker, tick);
    return DTF_OK;
}

static void stop(void *state)
{
    struct callers *callers = state;
    rpc_remove_ticker(callers->rpc, &callers->ticker);
}

static void destroy(void *state)
{
    struct callers *callers = state;
    TABLE_DRAIN(struct caller, caller, &callers->by_name, link)
        forget(caller);
    table_free(&callers->by_name);
    pthread_mutex_destroy(&callers->lock);
}

static const struct server_method methods[] = {{.name = RPC_PING_METHOD,
                                                .request_type = &dtf__ping_request__descriptor,
                                                .serve = serve_ping,
                                                .uncounted = true},
                                               {0}};

const struct part callers_part = {
    .methods = methods, .state_size = sizeof(struct callers), .init = init, .stop = stop, .destroy = destroy};
