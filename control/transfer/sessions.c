/* The worker sessions on this node. A session is a handle and the steps that were used under it. */
#include "control/transfer/steps.h"

#include <dtf/transfer.h>

#include <stdlib.h>

struct worker_session {
    struct table_entry link;
    struct step_list steps;
    uint64_t master; /* A hash of its task. */
    int64_t master_incarnation;
    dtf_bytes handle;
};

static struct worker_session *find(const struct transfer *transfer, dtf_bytes handle)
{
    TABLE_FOR_EACH_MATCH(struct worker_session, session, &transfer->sessions,
                         hash_bytes(transfer->self->incarnation, handle), link)
        if (bytes_equal(session->handle, handle))
            return session;
    return NULL;
}

/* With the lock held, which it lets go of meanwhile. */
static void end(struct transfer *transfer, struct worker_session *session, const char *why)
{
    table_remove(&transfer->sessions, &session->link);
    dtf_error cause;
    error_format(&cause, DTF_ABORTED, "the worker session \"%.*s\" on %s %s", NAME_ARGS(session->handle),
                 transfer->self->name, why);
    steps_abort_all(transfer, &session->steps, &cause);
    free(session);
}

static struct worker_session *find_orphan(const struct transfer *transfer, uint64_t master,
                                          int64_t incarnation)
{
    TABLE_FOR_EACH(struct worker_session, session, &transfer->sessions, link)
        if (session->master == master && session->master_incarnation != incarnation)
            return session;
    return NULL;
}

static dtf_code add(struct transfer *transfer, dtf_bytes handle, uint64_t master, int64_t incarnation,
                    dtf_error *error)
{
    if (transfer->sessions.count == MAX_WORKER_SESSIONS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "the node has %d worker sessions, which is its limit; delete those that are over",
                         MAX_WORKER_SESSIONS);
    struct worker_session *session = malloc(sizeof *session + handle.size);
    if (!session)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node is out of memory");
    *session =
        (struct worker_session){.link.hash = hash_bytes(transfer->self->incarnation, handle),
                                .master = master,
                                .master_incarnation = incarnation,
                                .handle = {memcpy(session + 1, handle.data, handle.size), handle.size}};
    TAILQ_INIT(&session->steps);
    table_append(&transfer->sessions, &session->link);
    return DTF_OK;
}

dtf_code worker_session_create(struct transfer *transfer, dtf_bytes handle, struct session_master master,
                               dtf_error *error)
{
    if (handle.size == 0 || handle.size > DTF_MAX_SESSION_HANDLE)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the session's handle is empty, or longer than %d bytes", DTF_MAX_SESSION_HANDLE);
    uint64_t master_hash = hash_bytes(transfer->self->incarnation, master.task);
    pthread_mutex_lock(&transfer->lock);
    for (struct worker_session *orphan;
         master.task.size > 0 && (orphan = find_orphan(transfer, master_hash, master.incarnation));)
        end(transfer, orphan, "was deleted, as its master has restarted");
    dtf_code code =
        find(transfer, handle) ? DTF_OK : add(transfer, handle, master_hash, master.incarnation, error);
    pthread_mutex_unlock(&transfer->lock);
    return code;
}

void worker_session_delete(struct transfer *transfer, dtf_bytes handle)
{
    pthread_mutex_lock(&transfer->lock);
    struct worker_session *session = find(transfer, handle);
    if (session)
        end(transfer, session, "was deleted");
    pthread_mutex_unlock(&transfer->lock);
}

dtf_code worker_session_enter(struct transfer *transfer, const char *text, int64_t step, dtf_error *error)
{
    dtf_bytes handle = {text, strnlen(text, DTF_MAX_SESSION_HANDLE + 1)};
    struct worker_session *session = find(transfer, handle);
    if (!session)
        return error_set(error, DTF_ABORTED,
                         "%s has no worker session \"%.*s\"; it was deleted, or never created on this node",
                         transfer->self->name, NAME_ARGS(handle));
    return step_adopt(transfer, step, &session->steps, error);
}

void worker_sessions_destroy(struct transfer *transfer)
{
    TABLE_DRAIN(struct worker_session, session, &transfer->sessions, link) {
        table_remove(&transfer->sessions, &session->link);
        free(session);
    }
    table_free(&transfer->sessions);
}
