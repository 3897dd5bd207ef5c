#include "plan.h"

#include "base/error.h"
#include "cluster.h"
#include "pipeline.h"

#include <dtf/transfer.h>

#define BIT_NAME "plan/bit"
#define END_NAME "plan/end"
#define LEAVE_NAME "leave"
#define LEAVE_TIMEOUT_MS 5000

enum field {
    FIELD_SIZE,
    FIELD_TENSORS,
    FIELD_DEPTH,
    FIELD_FLAGS,
    FIELD_COUNT
};

#define FIELD_BITS 40
#define PLAN_BITS (FIELD_COUNT * FIELD_BITS)
#define FLAG_UNREGISTERED 1U
#define FLAG_LAST 2U

struct bit {
    struct pipeline *pipeline;
    dtf_operation operation;
    bool taken;
};

static void offer_token(dtf_node *node, const char *name, int64_t step, dtf_done_fn done, void *context,
                        dtf_operation *operation)
{
    static uint8_t value = 1;
    dtf_tensor token = {.struct_size = sizeof token, .dtype = DTF_UINT8, .data = &value, .size = 1};
    dtf_send_args args = {.struct_size = sizeof args, .to = CLIENT_TASK, .step = step, .name = name};
    dtf_error error;
    if (dtf_send_async(node, &args, &token, done, context, operation, &error))
        done(context, &error);
}

static dtf_code take_token(dtf_node *node, const char *name, int64_t step, uint64_t timeout_ms,
                           bool wait_for_peer, dtf_error *error)
{
    uint8_t value;
    dtf_recv_args args = {.struct_size = sizeof args,
                          .from = SERVER_TASK,
                          .step = step,
                          .name = name,
                          .timeout_ms = timeout_ms,
                          .wait_for_peer = wait_for_peer};
    return dtf_recv_buf(node, &args, &value, sizeof value, error);
}

static int64_t bit_step(unsigned number, unsigned bit)
{
    return (int64_t)number * PLAN_BITS + bit;
}

dtf_code plan_tell(dtf_node *node, unsigned number, const struct plan *plan, uint64_t timeout_ms,
                   dtf_error *error)
{
    const uint64_t fields[FIELD_COUNT] = {
        [FIELD_SIZE] = plan->size,
        [FIELD_TENSORS] = plan->tensors,
        [FIELD_DEPTH] = plan->depth,
        [FIELD_FLAGS] = (plan->unregistered ? FLAG_UNREGISTERED : 0) | (plan->last ? FLAG_LAST : 0),
    };
    for (unsigned bit = 0; bit < PLAN_BITS; bit++) {
        if (!(fields[bit / FIELD_BITS] >> bit % FIELD_BITS & 1))
            continue;
        dtf_code code = take_token(node, BIT_NAME, bit_step(number, bit), timeout_ms, number == 0, error);
        if (code)
            return code;
    }
    return take_token(node, END_NAME, number, timeout_ms, false, error);
}

static void bit_settled(void *context, const dtf_error *error)
{
    struct bit *bit = context;
    bit->taken = !error;
    pipeline_retire(bit->pipeline, error && error->code != DTF_CANCELLED ? error : NULL);
}

static dtf_code decode(const struct bit *bits, struct plan *plan, dtf_error *error)
{
    uint64_t fields[FIELD_COUNT] = {0};
    for (unsigned bit = 0; bit < PLAN_BITS; bit++)
        fields[bit / FIELD_BITS] |= (uint64_t)bits[bit].taken << bit % FIELD_BITS;
    *plan = (struct plan){.size = fields[FIELD_SIZE],
                          .tensors = fields[FIELD_TENSORS],
                          .depth = fields[FIELD_DEPTH],
                          .unregistered = fields[FIELD_FLAGS] & FLAG_UNREGISTERED,
                          .last = fields[FIELD_FLAGS] & FLAG_LAST};
    if (plan->last && !plan->tensors)
        return DTF_OK;
    if (!plan->size || plan->size > PLAN_MAX_SIZE || !plan->tensors || plan->tensors > PLAN_MAX_TENSORS ||
        !plan->depth || plan->depth > PLAN_MAX_DEPTH)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "learn what to send: the request makes no sense; run one client, of this version");
    return DTF_OK;
}

dtf_code plan_learn(dtf_node *node, unsigned number, struct plan *plan, uint64_t timeout_ms, dtf_error *error)
{
    struct bit bits[PLAN_BITS];
    struct pipeline settled;
    struct pipeline end;
    pipeline_init(&settled, 0, PLAN_BITS, PLAN_BITS);
    pipeline_init(&end, 0, 1, 1);
    for (unsigned bit = 0; bit < PLAN_BITS; bit++) {
        bits[bit] = (struct bit){.pipeline = &settled};
        offer_token(node, BIT_NAME, bit_step(number, bit), bit_settled, &bits[bit], &bits[bit].operation);
    }
    offer_token(node, END_NAME, number, pipeline_retire, &end, NULL);
    dtf_code code = pipeline_finish(&end, node, timeout_ms, "a client", error);

    /* A cancel has no effect on a token that was taken, even if its acknowledgement is still on the way. */
    for (unsigned bit = 0; bit < PLAN_BITS && !code; bit++)
        dtf_cancel(node, bits[bit].operation);
    dtf_error later;
    dtf_code settled_code = pipeline_finish(&settled, node, timeout_ms, "the client", code ? &later : error);
    if (code || settled_code)
        return code ? code : settled_code;
    return decode(bits, plan, error);
}

void plan_take_leave(dtf_node *node)
{
    take_token(node, LEAVE_NAME, 0, LEAVE_TIMEOUT_MS, false, NULL);
}

void plan_give_leave(dtf_node *node)
{
    struct pipeline taken;
    dtf_error ignored;
    pipeline_init(&taken, 0, 1, 1);
    offer_token(node, LEAVE_NAME, 0, pipeline_retire, &taken, NULL);
    pipeline_finish(&taken, node, LEAVE_TIMEOUT_MS, "the client", &ignored);
}
