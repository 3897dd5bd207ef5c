#include "control/transfer/sessions.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/transfer/steps.h"

#include <dtf/transfer.h>

#include <stdlib.h>

struct worker_session {
    struct table_entry link;
    LIST_ENTRY(worker_session) in_all;
    struct step_list steps;
    uint64_t master; /* A hash of its task. */
    int64_t master_incarnation;
    dtf_bytes handle;
};

static struct worker_session *find(const dtf_node *node, dtf_bytes handle)
{
    const struct table *sessions = &node->worker->sessions;
    for (struct table_entry *link = table_first(sessions, hash_bytes(node->incarnation, handle)); link;
         link = table_next(sessions, link)) {
        struct worker_session *session = CONTAINER_OF(link, struct worker_session, link);
        if (bytes_equal(session->handle, handle))
            return session;
    }
    return NULL;
}

/* With the lock held, which it lets go of meanwhile. */
static void end(dtf_node *node, struct worker_session *session, const char *why)
{
    table_remove(&node->worker->sessions, &session->link);
    LIST_REMOVE(session, in_all);
    dtf_error cause;
    error_format(&cause, DTF_ABORTED, "the worker session \"%.*s\" on %s %s", NAME_ARGS(session->handle),
                 node->name, why);
    steps_abort_all(node, &session->steps, &cause);
    free(session);
}

static struct worker_session *find_orphan(const dtf_node *node, uint64_t master, int64_t incarnation)
{
    struct worker_session *session;
    LIST_FOREACH(session, &node->worker->all_sessions, in_all)
        if (session->master == master && session->master_incarnation != incarnation)
            return session;
    return NULL;
}

static dtf_code add(dtf_node *node, dtf_bytes handle, uint64_t master, int64_t incarnation, dtf_error *error)
{
    struct worker *worker = node->worker;
    if (worker->sessions.count == MAX_WORKER_SESSIONS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "the node has %d worker sessions, which is its limit; delete those that are over",
                         MAX_WORKER_SESSIONS);
    struct worker_session *session = malloc(sizeof *session + handle.size);
    if (!session)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node is out of memory");
    *session =
        (struct worker_session){.link.hash = hash_bytes(node->incarnation, handle),
                                .master = master,
                                .master_incarnation = incarnation,
                                .handle = {memcpy(session + 1, handle.data, handle.size), handle.size}};
    TAILQ_INIT(&session->steps);
    table_append(&worker->sessions, &session->link);
    LIST_INSERT_HEAD(&worker->all_sessions, session, in_all);
    return DTF_OK;
}

dtf_code worker_session_create(dtf_node *node, dtf_bytes handle, struct session_master master,
                               dtf_error *error)
{
    if (handle.size == 0 || handle.size > DTF_MAX_SESSION_HANDLE)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the session's handle is empty, or longer than %d bytes", DTF_MAX_SESSION_HANDLE);
    uint64_t master_hash = hash_bytes(node->incarnation, master.task);
    pthread_mutex_lock(&node->lock);
    for (struct worker_session *orphan;
         master.task.size > 0 && (orphan = find_orphan(node, master_hash, master.incarnation));)
        end(node, orphan, "was deleted, as its master has restarted");
    dtf_code code = find(node, handle) ? DTF_OK : add(node, handle, master_hash, master.incarnation, error);
    pthread_mutex_unlock(&node->lock);
    return code;
}

void worker_session_delete(dtf_node *node, dtf_bytes handle)
{
    pthread_mutex_lock(&node->lock);
    struct worker_session *session = find(node, handle);
    if (session)
        end(node, session, "was deleted");
    pthread_mutex_unlock(&node->lock);
}

dtf_code worker_session_enter(dtf_node *node, const char *text, int64_t step, dtf_error *error)
{
    dtf_bytes handle = {text, strnlen(text, DTF_MAX_SESSION_HANDLE + 1)};
    struct worker_session *session = find(node, handle);
    if (!session)
        return error_set(error, DTF_ABORTED,
                         "%s has no worker session \"%.*s\"; it was deleted, or never created on this node",
                         node->name, NAME_ARGS(handle));
    return step_adopt(node, step, &session->steps, error);
}

void worker_sessions_destroy(struct worker *worker)
{
    for (struct worker_session *session = LIST_FIRST(&worker->all_sessions), *next; session; session = next) {
        next = LIST_NEXT(session, in_all);
        free(session);
    }
    table_free(&worker->sessions);
}
