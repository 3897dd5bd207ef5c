/* The sending end. */
#include "cluster.h"
#include "payload.h"
#include "pipeline.h"
#include "plan.h"

#include <dtf/transfer.h>

#include <stdio.h>
#include <sys/param.h>

/* A send completes only once it is acknowledged, which may be a whole window after it was received. Posting
 * further ahead than that keeps a receive from ever waiting for its send. */
#define WINDOWS_AHEAD 3
#define MIN_SENDS_AHEAD 128

struct sender {
    dtf_node *node;
    char *buffer;
    const struct mix *mix;
    uint64_t size;
    struct pipeline pipeline;
};

static void sent(void *context, const dtf_error *error);

static void post_send(struct sender *sender, uint64_t step)
{
    dtf_send_args args = {
        .struct_size = sizeof args, .to = CLIENT_TASK, .step = (int64_t)step, .name = PAYLOAD_NAME};
    int64_t size = (int64_t)mix_size_at(sender->mix, sender->size, step);
    dtf_tensor tensor = {.struct_size = sizeof tensor,
                         .dtype = DTF_UINT8,
                         .rank = 1,
                         .shape = &size,
                         .data = sender->buffer + payload_offset(step),
                         .size = (size_t)size};
    dtf_error error;
    if (dtf_send_async(sender->node, &args, &tensor, sent, sender, NULL, &error))
        pipeline_retire(&sender->pipeline, &error);
}

static void sent(void *context, const dtf_error *error)
{
    struct sender *sender = context;
    uint64_t step;
    if (!error && pipeline_claim(&sender->pipeline, &step))
        post_send(sender, step);
    else
        pipeline_retire(&sender->pipeline, error);
}

static dtf_code send_all(dtf_node *node, const struct options *options, const struct plan *plan,
                         uint64_t first_step, dtf_error *error)
{
    void *buffer = NULL;
    size_t room = mix_largest(&options->mix, plan->size) + PAYLOAD_SLACK;
    dtf_code code = payload_alloc(node, plan->unregistered, room, &buffer, error);
    if (code)
        return code;
    payload_fill(buffer, room);

    struct sender sender = {.node = node, .buffer = buffer, .mix = &options->mix, .size = plan->size};
    uint64_t slots = MIN(plan->tensors, MAX(plan->depth * WINDOWS_AHEAD, MIN_SENDS_AHEAD));
    pipeline_init(&sender.pipeline, first_step, plan->tensors, slots);
    for (uint64_t slot = 0; slot < slots; slot++)
        post_send(&sender, first_step + slot);
    code = pipeline_finish(&sender.pipeline, node, options->stall_ms, "the client to receive", error);
    payload_free(node, plan->unregistered, buffer);
    return code;
}

dtf_code server_run(dtf_node *node, const struct options *options, dtf_error *error)
{
    fprintf(stderr, "ready: waiting for a client on %s\n", dtf_node_address(node));
    struct plan plan = {0};
    uint64_t step = 0;
    for (unsigned number = 0; !plan.last; number++) {
        dtf_code code =
            plan_learn(node, number, &plan, number ? options->stall_ms : options->accept_ms, error);
        if (!code && plan.tensors)
            code = send_all(node, options, &plan, step, error);
        if (code)
            return code;
        step += plan.tensors;
    }
    plan_give_leave(node);
    return DTF_OK;
}
