#include "control/transfer/sweep.h"

#include "control/transfer/receive.h"
#include "control/transfer/send.h"

#include <dtf/worker.h>

#include <stdlib.h>

static struct cause forgotten = {0, DTF_ABORTED, "it was aborted, and the node had no memory to note why"};

struct cause *cause_create(const dtf_error *error)
{
    size_t size = strlen(error->message) + 1;
    struct cause *cause = malloc(sizeof *cause + size);
    if (!cause)
        return &forgotten;
    /* On the wire these say that the caller gave up itself, and that the peer lacks the method. */
    bool reserved =
        error->code == DTF_CANCELLED || (error->code == DTF_UNIMPLEMENTED && !dtf_error_is_derived(error));
    dtf_code code = reserved ? DTF_ABORTED : error->code;
    *cause = (struct cause){1, code, memcpy(cause + 1, error->message, size)};
    return cause;
}

struct cause *cause_hold(struct cause *cause)
{
    if (cause != &forgotten)
        cause->holders++;
    return cause;
}

void cause_release(struct cause *cause)
{
    if (cause && cause != &forgotten && --cause->holders == 0)
        free(cause);
}

dtf_code cause_explain(const struct cause *cause, dtf_error *error)
{
    return error_set(error, cause->code, "%s", cause->message);
}

bool dtf_error_is_derived(const dtf_error *error)
{
    return error && error->code != DTF_OK && strstr(error->message, DERIVED_MARK);
}

struct request *sweep_start(struct transfer *transfer, const struct sweep *sweep)
{
    /* A stop fails them all, and its thread may be gone. */
    if (transfer->stopped)
        return NULL;
    sends_fail(transfer, sweep);
    receives_fail(transfer, sweep);
    return rendezvous_withdraw(transfer, sweep);
}

void sweep_finish(struct transfer *transfer, const struct sweep *sweep, struct request *refused)
{
    dtf_error error;
    cause_explain(sweep->cause, &error);
    cause_release(sweep->cause);
    if (!refused)
        return;
    pthread_mutex_unlock(&transfer->lock);
    while (refused) {
        struct request *request = refused;
        refused = request->next_ready;
        request->reply(request, &error);
    }
    pthread_mutex_lock(&transfer->lock);
}
