#include "control/transfer/sweep.h"

#include "control/transfer/receive.h"
#include "control/transfer/send.h"

struct request *sweep_start(dtf_node *node, const struct sweep *sweep)
{
    /* A stop fails them all, and its executor may be gone. */
    if (node->state == NODE_STOPPED)
        return NULL;
    sends_fail(node, sweep);
    receives_fail(node, sweep);
    return rendezvous_withdraw(node, sweep);
}

void sweep_finish(dtf_node *node, const struct sweep *sweep, struct request *refused)
{
    dtf_error error;
    cause_explain(sweep->cause, &error);
    cause_release(sweep->cause);
    if (!refused)
        return;
    pthread_mutex_unlock(&node->lock);
    while (refused) {
        struct request *request = refused;
        refused = request->next_ready;
        request->reply(request, &error);
    }
    pthread_mutex_lock(&node->lock);
}
