/* A reader that speaks TensorFlow's wire, and so sends no pings, and that is frozen while it is answered. */
#include "base/waiter.h"
#include "control/rpc/credentials.h"
#include "control/rpc/message.h"
#include "tests/control/team.h"
#include "tests/control/unary.h"
#include "worker.pb-c.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define DEVICE "/job:worker/replica:0/task:%u/device:CPU:0"

/* More than the sockets hold, and than the node's budget for responses. */
static const int64_t size = 65 << 20;
/* More than the sockets hold, and less than our client takes. */
static const int64_t less = 15 << 20;
static char *zeros;

static void on_response(void *waiter, const dtf_error *error, void *response)
{
    (void)response;
    waiter_wake(waiter, error, NULL);
}

static void ask_for_status(struct client *client)
{
    Tensorflow__GetStatusRequest request = TENSORFLOW__GET_STATUS_REQUEST__INIT;
    struct client_target target = {.address = team_address(0),
                                   .method = "/tensorflow.WorkerService/GetStatus"};
    struct waiter waiter;
    dtf_error failure;
    waiter = waiter_for(&failure);
    if (waiter_finish(&waiter, client_unary(client, &target, &request.base,
                                            &tensorflow__get_status_response__descriptor, on_response,
                                            &waiter, &failure)) != DTF_OK)
        fail_with(&failure, __FILE__, __LINE__);
}

/* It is ready once the sender has its request: a later call on the same connection has been answered. */
static dtf_code read_as_tensorflow(unsigned index, dtf_error *error)
{
    static struct rpc *rpc;
    static struct credentials *credentials;
    if (rpc_create(&rpc, error) || credentials_load(&(struct credential_paths){0}, &credentials, error))
        return error->code;
    struct client *client = client_create(rpc, credentials, NULL);
    char key[256];
    snprintf(key, sizeof key, DEVICE ";0;" DEVICE ";x;0:0", 0, index);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.rendezvous_key = message_text(key);
    struct client_target target = {.address = team_address(0),
                                   .method = "/tensorflow.WorkerService/RecvTensor"};
    struct waiter waiter = waiter_for(error);
    ask_for_status(client);
    dtf_code code = client_unary(client, &target, &request.base,
                                 &tensorflow__recv_tensor_response__descriptor, on_response, &waiter, error);
    ask_for_status(client);
    team_report_ready();
    code = waiter_finish(&waiter, code);
    client_stop(client);
    client_destroy(client);
    credentials_free(credentials);
    rpc_destroy(rpc);
    return code;
}

static struct child freeze_a_reader(void)
{
    struct child reader = team_spawn("reader", 1);
    team_await_ready(&reader);
    team_signal(reader.pid, SIGSTOP);
    return reader;
}

static void it_holds_up_no_other_reader_and_a_send_to_it_can_be_cancelled(void **state)
{
    (void)state;
    dtf_node *sender = team_node(3, 0, NULL);
    struct child frozen = freeze_a_reader();
    dtf_tensor tensor = byte_tensor(zeros, &size);
    struct outcome stuck = {0};
    dtf_operation operation;
    assert_ok(
        dtf_send_async(sender, TO("worker:1", .name = "x"), &tensor, on_done, &stuck, &operation, &error));
    struct child other = team_spawn("reader", 2);
    dtf_tensor smaller = byte_tensor(zeros, &less);
    assert_ok(dtf_send(sender, TO("worker:2", .name = "x", .timeout_ms = PATIENCE_MS), &smaller, &error));
    assert_int_equal(team_reap(&other, 0), 0);
    assert_false(has_ended(&stuck));
    dtf_cancel(sender, operation);
    assert_fails(await(&stuck, &error), DTF_CANCELLED, "worker:1");
    team_reap(&frozen, SIGKILL);
    dtf_node_destroy(sender);
}

static void after_the_peer_timeout_its_tensor_is_offered_again(void **state)
{
    (void)state;
    dtf_node *sender = team_node(3, 0, "\"peer_timeout_ms\": 3000");
    struct child frozen = freeze_a_reader();
    dtf_tensor tensor = byte_tensor(zeros, &less);
    struct outcome stuck = {0};
    assert_ok(dtf_send_async(sender, TO("worker:1", .name = "x"), &tensor, on_done, &stuck, NULL, &error));
    struct child next = team_spawn("reader", 1);
    assert_ok(await(&stuck, &error));
    assert_int_equal(team_reap(&next, 0), 0);
    team_reap(&frozen, SIGKILL);
    dtf_node_destroy(sender);
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"reader", read_as_tensorflow}};
    team_main(argc, argv, roles, 1);
    zeros = calloc(1, size);
    const struct CMUnitTest tests[] = {
        team_test(it_holds_up_no_other_reader_and_a_send_to_it_can_be_cancelled),
        team_test(after_the_peer_timeout_its_tensor_is_offered_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
