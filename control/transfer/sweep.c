#include "control/transfer/sweep.h"

#include "control/transfer/receive.h"
#include "control/transfer/send.h"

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
