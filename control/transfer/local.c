#include "control/transfer/local.h"

#include "base/disk_threads.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/transfer/plugin_requests.h"

#include <stdlib.h>

/* Timeouts and other receives get a turn after this many bytes. */
#define COPY_STEP (4 * MIB)

static const dtf_error cancelled = {DTF_CANCELLED, "cancelled"};

static void finish(struct receive *receive, const dtf_error *error)
{
    request_done(&receive->local.request, error ? &cancelled : NULL);
    receive_complete(receive, error);
}

static void fail(struct job *job)
{
    struct receive *receive = CONTAINER_OF(job, struct receive, local.job);
    dtf_error *failure = receive->local.failure;
    finish(receive, failure ? failure : &cancelled);
    free(failure);
}

static void proceed(struct job *job);

static void copy_step(struct job *job)
{
    struct receive *receive = CONTAINER_OF(job, struct receive, local.job);
    const struct request *request = &receive->local.request;
    uint64_t position = receive->local.position;
    dtf_error error;
    dtf_code code = DTF_OK;
    if (position == 0) {
        void *data = NULL;
        code = receive_destination(receive, request->metadata, request->payload.size, &data, &error);
        receive->local.data = data;
    }
    size_t size = (size_t)MIN(request->payload.size - position, COPY_STEP);
    if (code == DTF_OK && size > 0)
        code = request_read(request, position, receive->local.data + position, size, &error);
    receive->local.position += size;
    if (code != DTF_OK || receive->local.position == request->payload.size) {
        finish(receive, code == DTF_OK ? NULL : &error);
        return;
    }
    dtf_node *node = receive->node;
    pthread_mutex_lock(&node->lock);
    scheduler_post(node->scheduler, job, receive->abandoned ? fail : proceed);
    pthread_mutex_unlock(&node->lock);
}

/* By way of the node's thread even for a file, so that the receive outlasts `submit`. */
static void proceed(struct job *job)
{
    struct receive *receive = CONTAINER_OF(job, struct receive, local.job);
    if (request_reads_disk(&receive->local.request))
        disk_threads_post(receive->node->disk_threads, job, copy_step);
    else
        copy_step(job);
}

static void on_reply(struct request *request, const dtf_error *error)
{
    struct receive *receive = CONTAINER_OF(request, struct receive, local.request);
    if (error && (receive->local.failure = malloc(sizeof *error)))
        *receive->local.failure = *error;
    dtf_node *node = receive->node;
    pthread_mutex_lock(&node->lock);
    scheduler_post(node->scheduler, &receive->local.job, error || receive->abandoned ? fail : proceed);
    pthread_mutex_unlock(&node->lock);
}

static void interrupt(struct receive *receive)
{
    if (request_withdraw(&receive->local.request))
        scheduler_post(receive->node->scheduler, &receive->local.job, fail);
}

/* On the node's thread, which any completion has to pass, so the receive is still there after the submission.
 */
static void submit(struct job *job)
{
    struct receive *receive = CONTAINER_OF(job, struct receive, local.job);
    request_submit(&receive->local.request);
    pthread_mutex_lock(&receive->node->lock);
    receive->interrupt = interrupt;
    if (receive->abandoned)
        interrupt(receive);
    pthread_mutex_unlock(&receive->node->lock);
}

dtf_code local_fetch(struct receive *receive, dtf_error *error)
{
    dtf_node *node = receive->node;
    memset(&receive->local, 0, sizeof receive->local);
    receive->local.request =
        (struct request){.node = node, .reply = on_reply, .receiver = bytes_of(node->name)};
    dtf_code code = request_decode(&receive->local.request, receive->key, error);
    if (code != DTF_OK)
        return code;
    pthread_mutex_lock(&node->lock);
    scheduler_post(node->scheduler, &receive->local.job, submit);
    pthread_mutex_unlock(&node->lock);
    return DTF_OK;
}
