#include "control/coordination/member.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/macros.h"
#include "base/sized.h"
#include "control/peers/calls.h"
#include "control/peers/directory.h"

#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_INTERVAL_MS 1000
#define LEAST_DEFAULT_MISSES 8
#define DEFAULT_TIMEOUT_MS (5 * 60 * 1000)
#define LEAVE_TIMEOUT_MS 2000

static const dtf_error session_over = {DTF_CANCELLED, "the session has shut down"};

static void member_free(dtf_member *member)
{
    for (size_t i = 0; member->jobs && i < member->options.job_count; i++)
        free(member->jobs[i]);
    free(member->jobs);
    free(member->ending.lost_ranks);
    roster_free(&member->roster);
    free(member);
}

static dtf_code read_options(dtf_member *member, const dtf_member_options *given, dtf_error *error)
{
    dtf_member_options *options = &member->options;
    if (sized_is_unset(given))
        return refuse_unsized("create a member", "options", error);
    sized_read(options, sizeof *options, given);
    if (options->heartbeat_interval_ms == 0)
        options->heartbeat_interval_ms = DEFAULT_INTERVAL_MS;
    if (options->max_missed_heartbeats == 0)
        options->max_missed_heartbeats =
            MAX(member->part->peer_timeout_ms / options->heartbeat_interval_ms, LEAST_DEFAULT_MISSES);
    if (options->connect_timeout_ms == 0)
        options->connect_timeout_ms = DEFAULT_TIMEOUT_MS;
    if (options->shutdown_timeout_ms == 0)
        options->shutdown_timeout_ms = DEFAULT_TIMEOUT_MS;
    if (options->job_count > 0 && !(member->jobs = calloc(options->job_count, sizeof(char *))))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a member: out of memory");
    for (size_t i = 0; i < options->job_count; i++) {
        if (!options->jobs || !options->jobs[i])
            return error_set(error, DTF_INVALID_ARGUMENT, "create a member: job %zu is NULL", i);
        if (!(member->jobs[i] = strdup(options->jobs[i])))
            return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a member: out of memory");
    }
    options->jobs = NULL;
    return DTF_OK;
}

static dtf_code enlist(dtf_member *member, dtf_error *error)
{
    struct coordination *part = member->part;
    if (part->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "create a member of %s: the node has stopped",
                         part->self->name);
    dtf_code code = scheduler_start(&part->scheduler, COORDINATION_THREAD, error);
    if (code != DTF_OK)
        return code;
    member->number = ++part->members_made;
    LIST_INSERT_HEAD(&part->members, member, link);
    return DTF_OK;
}

dtf_code dtf_member_create(dtf_node *node, const dtf_member_options *options, dtf_member **created,
                           dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("create a member", error);
    if (!node || !created)
        return error_set(error, DTF_INVALID_ARGUMENT, "create a member: the node or the result is NULL");
    struct coordination *part = parts_of(node)->coordination;
    if (!part->self->task)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "create a member: the node has no task; set \"task\" in its config");
    dtf_member *member = calloc(1, sizeof *member);
    if (!member)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a member: out of memory");
    member->part = part;
    dtf_code code = read_options(member, options, error);
    if (code == DTF_OK) {
        pthread_mutex_lock(&part->lock);
        code = enlist(member, error);
        pthread_mutex_unlock(&part->lock);
    }
    if (code == DTF_OK)
        *created = member;
    else
        member_free(member);
    return code;
}

dtf_code member_enter(dtf_member *member, dtf_membership state, dtf_error *error)
{
    static const char *const names[] = {[DTF_MEMBER_NOT_CONNECTED] = "not connected",
                                        [DTF_MEMBER_CONNECTED] = "already connected",
                                        [DTF_MEMBER_SHUTTING_DOWN] = "shutting down",
                                        [DTF_MEMBER_CLOSED] = "closed: "};
    if (member->state != state)
        return error_set(error, DTF_FAILED_PRECONDITION, "the member is %s%s", names[member->state],
                         member->ending.error.message);
    member->users++;
    return DTF_OK;
}

void member_exit(dtf_member *member)
{
    if (--member->users == 0 && member->state == DTF_MEMBER_CLOSED)
        pthread_cond_broadcast(&member->part->changed);
}

void members_await_change(struct coordination *part)
{
    pthread_cond_wait(&part->changed, &part->lock);
}

static void lose(const dtf_member *member, const char *task)
{
    if (strcmp(task, member->part->self->name) != 0)
        node_lose_task(member->part->node, task, &member->ending.error);
}

static void wind_up(struct job *job)
{
    dtf_member *member = CONTAINER_OF(job, dtf_member, wind_up);
    struct coordination *part = member->part;
    for (uint32_t rank = 0; member->loss == LOSS_OF_ALL && rank < member->roster.count; rank++)
        lose(member, member->roster.names[rank]);
    for (size_t i = 0; i < member->ending.lost_count; i++)
        lose(member, member->roster.names[member->ending.lost_ranks[i]]);
    if (member->loss == LOSS_OF_COORDINATOR)
        lose(member, member->coordinator);
    if (member->notify)
        member->options.on_failure(member->options.context, &member->ending.error, member->reported);

    pthread_mutex_lock(&part->lock);
    member->winding_up = false;
    pthread_cond_broadcast(&part->changed);
    member_exit(member);
    pthread_mutex_unlock(&part->lock);
}

/* Its blocked calls fail with `cause`. */
static void member_close(dtf_member *member, const dtf_error *cause)
{
    if (member->state == DTF_MEMBER_CLOSED)
        return;
    member->ending.error = *cause;
    if (member->state != DTF_MEMBER_NOT_CONNECTED) {
        scheduler_disarm(&member->part->scheduler, &member->tick);
        call_cancel(member->part->calls, member->heartbeat);
        call_cancel(member->part->calls, member->watch);
        member->winding_up = true;
        member->users++;
        scheduler_post(&member->part->scheduler, &member->wind_up, wind_up);
    }
    member->state = DTF_MEMBER_CLOSED;
    pthread_cond_broadcast(&member->part->changed);
}

static bool is_in_session(const dtf_member *member)
{
    return member->state == DTF_MEMBER_CONNECTED || member->state == DTF_MEMBER_SHUTTING_DOWN;
}

void member_fail(dtf_member *member, const dtf_error *cause, enum loss loss, bool reported)
{
    if (!is_in_session(member) || member->leaving)
        return;
    member->loss = loss;
    member->reported = reported;
    member->notify = member->state == DTF_MEMBER_CONNECTED && member->options.on_failure;
    member_close(member, cause);
}

static void hear_failure(dtf_member *member, const Dtf__SessionFailure *failure)
{
    enum loss loss = failure->coordinator_lost ? LOSS_OF_COORDINATOR : LOSS_AS_LISTED;
    struct failure *ending = &member->ending;
    size_t count = MIN(failure->n_lost_ranks, member->roster.count);
    ending->lost_ranks = malloc(MAX(count, 1) * sizeof(uint32_t));
    for (size_t i = 0; i < count && loss != LOSS_OF_ALL; i++) {
        uint32_t rank = failure->lost_ranks[i];
        if (rank == member->rank || !ending->lost_ranks)
            loss = LOSS_OF_ALL;
        else if (rank < member->roster.count)
            ending->lost_ranks[ending->lost_count++] = rank;
    }
    dtf_error cause;
    error_format(&cause, failure->code <= DTF_UNAUTHENTICATED ? (dtf_code)failure->code : DTF_UNKNOWN, "%s",
                 failure->message);
    member_fail(member, &cause, loss, true);
}

bool member_hear(dtf_member *member, const dtf_error *error, const Dtf__CoordinationReply *reply)
{
    if (!is_in_session(member) || member->leaving)
        return false;
    if (error && error->code == DTF_ABORTED)
        member_fail(member, error, LOSS_OF_ALL, true);
    else if (error || !reply->failure)
        return false;
    else if (reply->failure->code != DTF_OK)
        hear_failure(member, reply->failure);
    else if (member->state == DTF_MEMBER_SHUTTING_DOWN) {
        member->shut_down = true;
        member_close(member, &session_over);
    } else
        member_fail(member, &session_over, LOSS_AS_LISTED, true);
    return true;
}

Dtf__CoordinationRequest member_request(const dtf_member *member)
{
    Dtf__CoordinationRequest request = DTF__COORDINATION_REQUEST__INIT;
    request.session = member->session;
    request.rank = member->rank;
    return request;
}

static dtf_code read_cluster(dtf_member *member, dtf_error *error)
{
    struct cluster *cluster = cluster_hold(member->part->directory);
    roster_free(&member->roster);
    dtf_code code =
        roster_from_cluster(cluster->config, member->jobs, member->options.job_count, &member->roster, error);
    if (code == DTF_OK)
        snprintf(member->coordinator, sizeof member->coordinator, "%s",
                 config_coordinator(cluster->config)->name);
    cluster_release(cluster);
    if (code != DTF_OK)
        return code;
    member->rank = roster_rank(&member->roster, member->part->self->name);
    if (member->rank == member->roster.count)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "it is not among the tasks that take part, which are %.200s", member->roster.text);
    return DTF_OK;
}

static dtf_code claim_node(dtf_member *member, dtf_error *error)
{
    struct coordination *part = member->part;
    if (!part->self->started || part->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "the node is not running; call dtf_node_start first");
    if (member->connecting)
        return error_set(error, DTF_FAILED_PRECONDITION, "the member is already connecting");
    dtf_member *other;
    LIST_FOREACH(other, &part->members, link)
        if (other->connecting || is_in_session(other))
            return error_set(error, DTF_ALREADY_EXISTS,
                             "%s has connected twice; shut down or destroy the node's other member first",
                             part->self->name);
    member->connecting = true;
    /* An earlier member must have finished losing its tasks, or it could fail what the new session starts. */
    for (other = LIST_FIRST(&part->members); other;) {
        if (other->winding_up) {
            members_await_change(part);
            other = LIST_FIRST(&part->members);
        } else {
            other = LIST_NEXT(other, link);
        }
    }
    return DTF_OK;
}

static dtf_code read_session(void *session, const Dtf__CoordinationReply *reply, dtf_error *error)
{
    *(uint64_t *)session = reply->session;
    return reply->session ? DTF_OK : error_set(error, DTF_INTERNAL, "the coordinator's reply has no session");
}

static dtf_code join_session(dtf_member *member, dtf_error *error)
{
    dtf_code code = read_cluster(member, error);
    if (code != DTF_OK)
        return code;
    Dtf__ConnectRequest request = DTF__CONNECT_REQUEST__INIT;
    request.version = COORDINATION_VERSION;
    request.roster = member->roster.text;
    request.rank = member->rank;
    request.incarnation = member->part->self->incarnation;
    request.member = member->number;
    request.heartbeat_interval_ms = member->options.heartbeat_interval_ms;
    request.max_missed_heartbeats = member->options.max_missed_heartbeats;
    uint64_t session = 0;
    struct question question = {.method = COORDINATION_METHOD("Connect"),
                                .request = &request.base,
                                .timeout_ms = member->options.connect_timeout_ms,
                                .timeout_field = &request.timeout_ms,
                                .grace_ms = ANSWER_GRACE_MS,
                                .read = read_session,
                                .context = &session};
    code = member_ask(member, &question, error);
    if (code == DTF_UNIMPLEMENTED)
        return error_set(error, code, "%s can't coordinate; name a C node as \"coordinator\" in the config",
                         member->coordinator);
    if (code != DTF_OK)
        return code;
    if (member->state == DTF_MEMBER_CLOSED)
        return error_copy(error, &member->ending.error);
    member->session = session;
    if (!heartbeats_start(member)) {
        member->session = 0;
        return error_no_memory(error);
    }
    member->state = DTF_MEMBER_CONNECTED;
    return DTF_OK;
}

dtf_code dtf_member_connect(dtf_member *member, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("connect", error);
    if (!member)
        return error_set(error, DTF_INVALID_ARGUMENT, "connect: the member is NULL");
    struct coordination *part = member->part;
    dtf_error cause;
    pthread_mutex_lock(&part->lock);
    dtf_code code = member_enter(member, DTF_MEMBER_NOT_CONNECTED, &cause);
    if (code == DTF_OK) {
        if ((code = claim_node(member, &cause)) == DTF_OK) {
            code = join_session(member, &cause);
            member->connecting = false;
        }
        member_exit(member);
    }
    if (code != DTF_OK)
        error_format(error, code, "connect %s: %s", part->self->name, cause.message);
    pthread_mutex_unlock(&part->lock);
    return code;
}

/* Releases the lock meanwhile. A coordinator that doesn't get this finds out by itself. */
static void say_goodbye(dtf_member *member)
{
    Dtf__CoordinationRequest request = member_request(member);
    struct call_spec spec = {.task = member->coordinator,
                             .method = COORDINATION_METHOD("Leave"),
                             .response_type = &dtf__coordination_reply__descriptor,
                             .deadline_ns = deadline_after(LEAVE_TIMEOUT_MS)};
    dtf_error ignored;
    pthread_mutex_unlock(&member->part->lock);
    call_wait(member->part->calls, &spec, &request.base, NULL, &ignored);
    pthread_mutex_lock(&member->part->lock);
}

/* Missed heartbeats no longer count, so a coordinator that can't be reached is not waited for. */
static dtf_code shut_down(dtf_member *member, dtf_error *error)
{
    dtf_code code = member_enter(member, DTF_MEMBER_CONNECTED, error);
    if (code != DTF_OK)
        return code;
    member->state = DTF_MEMBER_SHUTTING_DOWN;
    Dtf__CoordinationRequest request = member_request(member);
    struct question question = {.method = COORDINATION_METHOD("Shutdown"),
                                .request = &request.base,
                                .timeout_ms = member->options.shutdown_timeout_ms,
                                .timeout_field = &request.timeout_ms,
                                .grace_ms = ANSWER_GRACE_MS + SHUTDOWN_LINGER_MS,
                                .once = true};
    code = member_ask(member, &question, error);
    if (member->shut_down) {
        code = DTF_OK;
    } else if (code == DTF_OK) {
        member_close(member, &session_over);
        say_goodbye(member);
    } else {
        member_fail(member, error, code == DTF_UNAVAILABLE ? LOSS_OF_COORDINATOR : LOSS_AS_LISTED, false);
    }
    while (member->winding_up)
        members_await_change(member->part);
    member_exit(member);
    return code;
}

dtf_code dtf_member_shutdown(dtf_member *member, dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("shut down", error);
    if (!member)
        return error_set(error, DTF_INVALID_ARGUMENT, "shut down: the member is NULL");
    struct coordination *part = member->part;
    dtf_error cause;
    pthread_mutex_lock(&part->lock);
    dtf_code code = shut_down(member, &cause);
    if (code != DTF_OK)
        error_format(error, code, "shut down %s: %s", part->self->name, cause.message);
    pthread_mutex_unlock(&part->lock);
    return code;
}

void dtf_member_destroy(dtf_member *member)
{
    static const dtf_error destroyed = {DTF_CANCELLED, "the member has been destroyed"};
    if (fork_is_child || !member)
        return;
    struct coordination *part = member->part;
    dtf_error ignored;
    pthread_mutex_lock(&part->lock);
    member->destroying = true;
    if (member->options.shutdown_on_destroy)
        shut_down(member, &ignored);
    if (is_in_session(member)) {
        member->leaving = true;
        say_goodbye(member);
    }
    member_close(member, &destroyed);
    while (member->users > 0)
        members_await_change(part);
    LIST_REMOVE(member, link);
    pthread_cond_broadcast(&part->changed);
    pthread_mutex_unlock(&part->lock);
    member_free(member);
}

dtf_membership dtf_member_state(const dtf_member *member)
{
    if (fork_is_child)
        return DTF_MEMBER_CLOSED;
    pthread_mutex_lock(&member->part->lock);
    dtf_membership state = member->state;
    pthread_mutex_unlock(&member->part->lock);
    return state;
}

uint64_t dtf_member_session(const dtf_member *member)
{
    if (fork_is_child)
        return member->session;
    pthread_mutex_lock(&member->part->lock);
    uint64_t session = member->session;
    pthread_mutex_unlock(&member->part->lock);
    return session;
}

void members_stop(struct coordination *part)
{
    static const dtf_error stopped = {DTF_CANCELLED, "this node has stopped"};
    dtf_member *member;
    LIST_FOREACH(member, &part->members, link)
        member_close(member, &stopped);
}

void members_drain(struct coordination *part)
{
    for (dtf_member *member = LIST_FIRST(&part->members); member;) {
        if (member->users > 0 || member->destroying) {
            members_await_change(part);
            member = LIST_FIRST(&part->members);
        } else {
            member = LIST_NEXT(member, link);
        }
    }
}

void members_lose_task(struct coordination *part, const char *task, const dtf_error *cause)
{
    dtf_member *member;
    LIST_FOREACH(member, &part->members, link)
        if (is_in_session(member) && strcmp(member->coordinator, task) == 0)
            member_fail(member, cause, LOSS_AS_LISTED, false);
}

void members_destroy(struct coordination *part)
{
    for (dtf_member *member = LIST_FIRST(&part->members), *next; member; member = next) {
        next = LIST_NEXT(member, link);
        member_free(member);
    }
}
