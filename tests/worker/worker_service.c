/* TensorFlow's own calls, as a client that is not a dtf node makes them. */
#include "control/rpc/client.h"
#include "control/rpc/credentials.h"
#include "control/rpc/message.h"
#include "control/waiter.h"
#include "node.pb-c.h"
#include "tests/control/fixture.h"
#include "worker.pb-c.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PS "/job:ps/replica:0/task:0/device:CPU:0"
#define WORKER "/job:worker/replica:0/task:0/device:CPU:0"
#define SERVICE "/tensorflow.WorkerService/"

static struct rpc *rpc;
static struct credentials *credentials;
static struct client *client;

static void on_response(void *waiter, const dtf_error *error, void *response)
{
    waiter_wake(waiter, error, response ? message_pack(response) : NULL);
}

/* With `response` NULL, the call is expected to fail. */
static dtf_code call(void **state, const char *method, const ProtobufCMessage *request,
                     const ProtobufCMessageDescriptor *type, void **response, dtf_error *error)
{
    struct pair *pair = *state;
    struct client_target target = {.address = dtf_node_address(pair->ps), .method = method};
    struct waiter waiter;
    waiter_init(&waiter, error);
    dtf_code code =
        waiter_finish(&waiter, client_unary(client, &target, request, type, on_response, &waiter, error));
    if (code == DTF_OK && response)
        *response = message_unpack(type, waiter.result);
    grpc_byte_buffer_destroy(waiter.result);
    return code;
}

static uint64_t incarnation_of(void **state)
{
    Tensorflow__GetStatusRequest request = TENSORFLOW__GET_STATUS_REQUEST__INIT;
    Tensorflow__GetStatusResponse *response = NULL;
    assert_ok(call(state, SERVICE "GetStatus", &request.base, &tensorflow__get_status_response__descriptor,
                   (void **)&response, &error));
    assert_int_equal(response->n_device_attributes, 1);
    assert_string_equal(response->device_attributes[0]->name, PS);
    assert_string_equal(response->device_attributes[0]->device_type, "CPU");
    uint64_t incarnation = response->device_attributes[0]->incarnation;
    assert_int_not_equal(incarnation, 0);
    message_free(response);
    return incarnation;
}

static dtf_code recv_tensor(void **state, const char *device, uint64_t incarnation, const char *rest,
                            Tensorflow__RecvTensorResponse **response, dtf_error *error)
{
    char key[256];
    snprintf(key, sizeof key, "%s;%016" PRIx64 ";" WORKER ";%s", device, incarnation, rest);
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.step_id = 7;
    request.rendezvous_key = message_text(key);
    return call(state, SERVICE "RecvTensor", &request.base, &tensorflow__recv_tensor_response__descriptor,
                (void **)response, error);
}

static void recv_tensor_gives_a_tensor_proto(void **state)
{
    struct pair *pair = *state;
    float values[] = {1, 2, 3, 4, 5, 6};
    dtf_tensor tensor = {sizeof tensor, DTF_FLOAT32, 2, false, (int64_t[]){2, 3}, values, sizeof values};
    struct outcome sent = {0};
    assert_ok(dtf_send_async(pair->ps, TO("worker:0", .step = 7, .name = "x"), &tensor, on_done, &sent, NULL,
                             &error));
    Tensorflow__RecvTensorResponse *response = NULL;
    assert_ok(recv_tensor(state, PS, incarnation_of(state), "x;0:0", &response, &error));
    assert_int_equal(response->tensor->dtype, DTF_FLOAT32);
    assert_int_equal(response->tensor->tensor_shape->n_dim, 2);
    assert_int_equal(response->tensor->tensor_shape->dim[1]->size, 3);
    assert_int_equal(response->tensor->tensor_content.len, sizeof values);
    assert_memory_equal(response->tensor->tensor_content.data, values, sizeof values);
    message_free(response);
    assert_ok(await(&sent, &error));
}

static void recv_tensor_checks_its_key(void **state)
{
    uint64_t incarnation = incarnation_of(state);
    assert_fails(recv_tensor(state, PS, incarnation + 1, "x;0:0", NULL, &error), DTF_ABORTED,
                 "probably restarted");
    assert_fails(recv_tensor(state, WORKER, incarnation, "x;0:0", NULL, &error), DTF_INVALID_ARGUMENT,
                 WORKER);
    assert_fails(recv_tensor(state, PS, incarnation, "x", NULL, &error), DTF_INVALID_ARGUMENT,
                 "invalid rendezvous key");
}

static void recv_buf_gives_the_bytes_if_the_size_matches(void **state)
{
    struct pair *pair = *state;
    dtf_tensor tensor = byte_tensor("abcd", &(int64_t){4});
    assert_ok(dtf_publish(pair->ps, "w", &tensor, &error));
    Tensorflow__RecvBufRequest request = TENSORFLOW__RECV_BUF_REQUEST__INIT;
    request.buf_rendezvous_key = message_text("w");
    request.src_device = message_text(PS);
    request.dst_device = message_text(WORKER);
    request.num_bytes = 5;
    const ProtobufCMessageDescriptor *type = &tensorflow__recv_buf_response__descriptor;
    assert_fails(call(state, SERVICE "RecvBuf", &request.base, type, NULL, &error), DTF_INVALID_ARGUMENT,
                 "buffer has 5");
    request.num_bytes = 4;
    Tensorflow__RecvBufResponse *response = NULL;
    assert_ok(call(state, SERVICE "RecvBuf", &request.base, type, (void **)&response, &error));
    assert_true(message_text_is(response->transport_options->value, "\x0a\x04"
                                                                    "abcd"));
    message_free(response);
}

static void what_a_node_does_not_understand_is_refused(void **state)
{
    const ProtobufCMessageDescriptor *type = &tensorflow__get_status_response__descriptor;
    Tensorflow__RecvTensorRequest request = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
    request.step_id = 1;
    request.rendezvous_key = message_text("dtf.handshake");
    assert_fails(call(state, SERVICE "RunGraph", &request.base, type, NULL, &error), DTF_UNIMPLEMENTED,
                 "RunGraph");
    assert_fails(call(state, SERVICE "RecvTensor", &request.base, type, NULL, &error), DTF_INVALID_ARGUMENT,
                 "no handshake");
    assert_fails(call(state, "/dtf.Node/Fetch", &request.base, type, NULL, &error), DTF_INVALID_ARGUMENT,
                 "not a dtf.FetchRequest");
    Dtf__FetchRequest fetch = DTF__FETCH_REQUEST__INIT;
    fetch.task = message_text("worker:0");
    fetch.key = message_text("?");
    assert_fails(call(state, "/dtf.Node/Fetch", &fetch.base, type, NULL, &error), DTF_INVALID_ARGUMENT,
                 "key");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, pair_setup, pair_teardown)

int main(void)
{
    if (rpc_create(&rpc, NULL) != DTF_OK || credentials_load(NULL, &credentials, NULL) != DTF_OK ||
        !(client = client_create(rpc, credentials)))
        return EXIT_FAILURE;
    const struct CMUnitTest tests[] = {
        TEST(recv_tensor_gives_a_tensor_proto),
        TEST(recv_tensor_checks_its_key),
        TEST(recv_buf_gives_the_bytes_if_the_size_matches),
        TEST(what_a_node_does_not_understand_is_refused),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    client_stop(client);
    client_destroy(client);
    credentials_free(credentials);
    rpc_destroy(rpc);
    return failures;
}
