/* The leader's methods, in bytes that are written out here with TensorFlow's field numbers and no others. */
#include "base/waiter.h"
#include "control/rpc/client.h"
#include "control/rpc/credentials.h"
#include "control/rpc/message.h"
#include "tests/collective/party.h"
#include "tests/control/unary.h"
#include "worker.pb-c.h"

#define DEVICE "\x0a\x29/job:worker/replica:0/task:0/device:CPU:0"
#define GROUP_OF_ONE "\x08\x05\x10\x01\x32\x2b" DEVICE
/* A broadcast of float32 [3] in group 5 of size 1, as instance 9, from its source. */
#define INSTANCE_OF(task)                                                                                    \
    "\x10\x01\x18\x01\x22\x04\x12\x02\x08\x03\x28\x05\x30\x01\x38\x09"                                       \
    "\x52\x29/job:worker/replica:0/task:" task "/device:CPU:0\x58\x01"

/* It has no fields, so it carries any as unknown ones. */
static const ProtobufCMessageDescriptor *const any_message = &tensorflow__get_status_request__descriptor;
static struct rpc *rpc;
static struct credentials *credentials;
static struct client *client;
static uint8_t answer[256];
static size_t answer_size;

static void on_response(void *waiter, const dtf_error *error, void *response)
{
    bool fits = response && protobuf_c_message_get_packed_size(response) <= sizeof answer;
    answer_size = fits ? protobuf_c_message_pack(response, answer) : 0;
    waiter_wake(waiter, error, NULL);
}

static dtf_code call(const char *method, const char *bytes, dtf_error *error)
{
    ProtobufCMessage *request =
        protobuf_c_message_unpack(any_message, NULL, strlen(bytes), (const uint8_t *)bytes);
    assert_non_null(request);
    struct client_target target = {.address = team_address(0), .method = method};
    struct waiter waiter = waiter_for(error);
    dtf_code code = waiter_finish(
        &waiter, client_unary(client, &target, request, any_message, on_response, &waiter, error));
    message_free(request);
    return code;
}

#define CALL(method, bytes) call("/tensorflow.WorkerService/" method, bytes, &error)
#define assert_answer_has(bytes) assert_non_null(memmem(answer, answer_size, bytes, strlen(bytes)))

static void the_leader_answers_tensorflows_messages(void **state)
{
    (void)state;
    assert_ok(CALL("CompleteGroup", GROUP_OF_ONE));
    assert_answer_has("\x08\x05\x10\x01\x1a\x03"
                      "CPU\x20\x01\x42\x30" DEVICE);
    assert_ok(CALL("CompleteInstance", INSTANCE_OF("0")));
    assert_answer_has("\x08\x09");
    assert_int_equal(answer_size, 2); /* The source's rank is 0, which is left out. */
    assert_ok(CALL("GetStepSequence", "\x0a\x01\x07"));
    assert_answer_has("\x08\x07\x10");
    assert_fails(CALL("CompleteInstance", INSTANCE_OF("1")), DTF_INVALID_ARGUMENT,
                 "worker:1 is not a member");
}

static void requests_that_make_no_sense_are_refused(void **state)
{
    (void)state;
    assert_fails(CALL("CompleteGroup", "\x10\x01"), DTF_INVALID_ARGUMENT, "needs a device");
    assert_fails(CALL("CompleteGroup", "\x10\x81\x20\x32\x2b" DEVICE), DTF_INVALID_ARGUMENT, "1 to 4096");
    assert_fails(CALL("CompleteGroup", "\x10\x01\x32\x03\x0a\x01/"), DTF_INVALID_ARGUMENT,
                 "not a C node's device");
    assert_fails(CALL("CompleteInstance", INSTANCE_OF("x")), DTF_INVALID_ARGUMENT, "not a C node's device");
    assert_fails(CALL("CompleteInstance", INSTANCE_OF("0")), DTF_NOT_FOUND, "no such group");
    char keys[3 + 1025 + 1] = "\x0a\x81\x08";
    memset(keys + 3, 1, 1025);
    assert_fails(CALL("GetStepSequence", keys), DTF_INVALID_ARGUMENT, "at most 1024 keys");
    assert_ok(CALL("CompleteGroup", GROUP_OF_ONE));
}

static int setup(void **state)
{
    (void)state;
    party_start(1, 1);
    assert_ok(rpc_create(&rpc, &error));
    assert_ok(credentials_load(&(struct credential_paths){0}, &credentials, &error));
    client = client_create(rpc, credentials, NULL);
    return 0;
}

static int teardown(void **state)
{
    client_stop(client);
    client_destroy(client);
    credentials_free(credentials);
    rpc_destroy(rpc);
    return party_teardown(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_leader_answers_tensorflows_messages, setup, teardown),
        cmocka_unit_test_setup_teardown(requests_that_make_no_sense_are_refused, setup, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
