#include "control/rpc/lookout.h"

#include "base/error.h"
#include "base/macros.h"
#include "control/rpc/credentials.h"

#include <stdlib.h>

#define FIRST_PAUSE_MS 50
#define LONGEST_PAUSE_MS 1000
/* For the rare question that does arrive: no node counts this method, or acts on it without a request. */
#define HARMLESS_METHOD "/dtf.Node/GetStats"

/* Each is a gRPC call, so that one cancel ends whichever is under way. */
enum step {
    STEP_PAUSE,  /* A call that sends nothing, and so ends at its deadline. */
    STEP_ASK,    /* One that fails fast, with the reason that the channel last failed for. */
    STEP_CONFIRM /* The same on a new channel, as that reason may be older than the peer's start. */
};

struct lookout {
    struct lookout_setup setup;
    enum step step;
    bool stopped;
    int64_t pause_ms;
    grpc_channel *own_channel;
    grpc_call *call;
    struct rpc_queue *seat;
    struct rpc_tag tag;
    grpc_metadata_array trailers;
    grpc_status_code status;
    grpc_slice details;
};

static void on_step_ended(struct rpc_tag *tag, bool ok);

static void begin_step(struct lookout *lookout, enum step step)
{
    const struct lookout_setup *setup = &lookout->setup;
    lookout->step = step;
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (step == STEP_PAUSE) {
        deadline =
            gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(lookout->pause_ms, GPR_TIMESPAN));
        lookout->pause_ms = MIN(2 * lookout->pause_ms, LONGEST_PAUSE_MS);
    } else if (step == STEP_CONFIRM) {
        grpc_channel_args args = rpc_channel_args(RPC_CLIENT);
        lookout->own_channel = credentials_open_channel(setup->credentials, setup->target, &args);
    }
    grpc_call *call =
        grpc_channel_create_call(step == STEP_CONFIRM ? lookout->own_channel : setup->channel, NULL,
                                 GRPC_PROPAGATE_DEFAULTS, rpc_seat_take(setup->rpc, &lookout->seat),
                                 grpc_slice_from_static_string(HARMLESS_METHOD), NULL, deadline, NULL);
    lookout->call = call;
    grpc_metadata_array_init(&lookout->trailers);
    grpc_op ops[] = {
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&lookout->trailers, &lookout->status, &lookout->details, NULL}},
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}};
    grpc_call_start_batch(call, ops, step == STEP_PAUSE ? 1 : COUNT_OF(ops),
                          rpc_tag(&lookout->tag, on_step_ended), NULL);
}

static bool found_mismatch(const struct lookout *lookout, dtf_error *error)
{
    if (lookout->stopped || lookout->status != GRPC_STATUS_UNAVAILABLE)
        return false;
    error_format(error, DTF_UNAVAILABLE, "%.*s",
                 (int)MIN(GRPC_SLICE_LENGTH(lookout->details), DTF_ERROR_MESSAGE_SIZE),
                 (const char *)GRPC_SLICE_START_PTR(lookout->details));
    return credentials_explain(lookout->setup.credentials, lookout->setup.address, error);
}

static void on_step_ended(struct rpc_tag *tag, bool ok)
{
    (void)ok;
    struct lookout *lookout = CONTAINER_OF(tag, struct lookout, tag);
    dtf_error error;
    bool mismatch = found_mismatch(lookout, &error);
    grpc_slice_unref(lookout->details);
    grpc_metadata_array_destroy(&lookout->trailers);
    grpc_call_unref(lookout->call);
    rpc_seat_return(lookout->seat);
    if (lookout->step == STEP_CONFIRM)
        grpc_channel_destroy(lookout->own_channel);

    grpc_connectivity_state state = grpc_channel_check_connectivity_state(lookout->setup.channel, 0);
    bool hopeless = mismatch && lookout->step == STEP_CONFIRM && state != GRPC_CHANNEL_READY;
    if (hopeless)
        grpc_call_cancel_with_status(lookout->setup.call, GRPC_STATUS_UNAUTHENTICATED, error.message, NULL);
    if (hopeless || lookout->stopped || state == GRPC_CHANNEL_READY) {
        lookout->setup.on_ended(lookout->setup.context);
        free(lookout);
    } else if (mismatch) {
        begin_step(lookout, STEP_CONFIRM);
    } else {
        bool failing = lookout->step == STEP_PAUSE && state == GRPC_CHANNEL_TRANSIENT_FAILURE;
        begin_step(lookout, failing ? STEP_ASK : STEP_PAUSE);
    }
}

bool lookout_start(const struct lookout_setup *setup, struct lookout **lookout)
{
    if (grpc_channel_check_connectivity_state(setup->channel, 0) == GRPC_CHANNEL_READY)
        return false;
    struct lookout *started = malloc(sizeof *started);
    if (!started)
        return false;
    *started = (struct lookout){.setup = *setup, .pause_ms = FIRST_PAUSE_MS};
    *lookout = started;
    begin_step(started, STEP_PAUSE);
    return true;
}

void lookout_stop(struct lookout *lookout)
{
    lookout->stopped = true;
    grpc_call_cancel(lookout->call, NULL);
}
