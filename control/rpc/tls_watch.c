#include "control/rpc/tls_watch.h"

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

struct tls_watch {
    struct tls_watch_setup setup;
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

static void begin_step(struct tls_watch *watch, enum step step)
{
    const struct tls_watch_setup *setup = &watch->setup;
    watch->step = step;
    gpr_timespec deadline = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    if (step == STEP_PAUSE) {
        deadline =
            gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(watch->pause_ms, GPR_TIMESPAN));
        watch->pause_ms = MIN(2 * watch->pause_ms, LONGEST_PAUSE_MS);
    } else if (step == STEP_CONFIRM) {
        grpc_channel_args args = rpc_channel_args(RPC_CLIENT);
        watch->own_channel = credentials_open_channel(setup->credentials, setup->target, &args);
    }
    grpc_call *call =
        grpc_channel_create_call(step == STEP_CONFIRM ? watch->own_channel : setup->channel, NULL,
                                 GRPC_PROPAGATE_DEFAULTS, rpc_seat_take(setup->rpc, &watch->seat),
                                 grpc_slice_from_static_string(HARMLESS_METHOD), NULL, deadline, NULL);
    watch->call = call;
    grpc_metadata_array_init(&watch->trailers);
    grpc_op ops[] = {
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&watch->trailers, &watch->status, &watch->details, NULL}},
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT}};
    grpc_call_start_batch(call, ops, step == STEP_PAUSE ? 1 : COUNT_OF(ops),
                          rpc_tag(&watch->tag, on_step_ended), NULL);
}

static bool found_mismatch(const struct tls_watch *watch, dtf_error *error)
{
    if (watch->stopped || watch->status != GRPC_STATUS_UNAVAILABLE)
        return false;
    error_format(error, DTF_UNAVAILABLE, "%.*s",
                 (int)MIN(GRPC_SLICE_LENGTH(watch->details), DTF_ERROR_MESSAGE_SIZE),
                 (const char *)GRPC_SLICE_START_PTR(watch->details));
    return credentials_explain(watch->setup.credentials, watch->setup.address, error);
}

static void on_step_ended(struct rpc_tag *tag, bool ok)
{
    (void)ok;
    struct tls_watch *watch = CONTAINER_OF(tag, struct tls_watch, tag);
    dtf_error error;
    bool mismatch = found_mismatch(watch, &error);
    grpc_slice_unref(watch->details);
    grpc_metadata_array_destroy(&watch->trailers);
    grpc_call_unref(watch->call);
    rpc_seat_return(watch->seat);
    if (watch->step == STEP_CONFIRM)
        grpc_channel_destroy(watch->own_channel);

    grpc_connectivity_state state = grpc_channel_check_connectivity_state(watch->setup.channel, 0);
    bool hopeless = mismatch && watch->step == STEP_CONFIRM && state != GRPC_CHANNEL_READY;
    if (hopeless)
        grpc_call_cancel_with_status(watch->setup.call, GRPC_STATUS_UNAUTHENTICATED, error.message, NULL);
    if (hopeless || watch->stopped || state == GRPC_CHANNEL_READY) {
        watch->setup.on_ended(watch->setup.context);
        free(watch);
    } else if (mismatch) {
        begin_step(watch, STEP_CONFIRM);
    } else {
        bool failing = watch->step == STEP_PAUSE && state == GRPC_CHANNEL_TRANSIENT_FAILURE;
        begin_step(watch, failing ? STEP_ASK : STEP_PAUSE);
    }
}

bool tls_watch_start(const struct tls_watch_setup *setup, struct tls_watch **watch)
{
    if (grpc_channel_check_connectivity_state(setup->channel, 0) == GRPC_CHANNEL_READY)
        return false;
    struct tls_watch *started = malloc(sizeof *started);
    if (!started)
        return false;
    *started = (struct tls_watch){.setup = *setup, .pause_ms = FIRST_PAUSE_MS};
    *watch = started;
    begin_step(started, STEP_PAUSE);
    return true;
}

void tls_watch_stop(struct tls_watch *watch)
{
    watch->stopped = true;
    grpc_call_cancel(watch->call, NULL);
}
