/* An operation that names an executor has its callback run there, once, however it ends. */
#include "tests/control/team.h"

#include <stdatomic.h>
#include <stdlib.h>

#define STATUS_OF(peer, ...)                                                                                 \
    (&(dtf_status_args){.struct_size = sizeof(dtf_status_args), .task = (peer), __VA_ARGS__})

static const int64_t four = 4;

/* An executor that keeps one task, until the test's own thread runs it. */
struct mailbox {
    dtf_executor executor;
    void (*run)(void *task);
    void *task;
    atomic_uint posts;
    struct outcome outcome;
};

static void post(void *context, void (*run)(void *task), void *task)
{
    struct mailbox *mailbox = context;
    mailbox->run = run;
    mailbox->task = task;
    mailbox->posts++;
}

static const dtf_executor *open_mailbox(struct mailbox *mailbox)
{
    *mailbox = (struct mailbox){.executor = {post, mailbox}};
    return &mailbox->executor;
}

static dtf_code collect(struct mailbox *mailbox, dtf_error *error)
{
    assert_eventually(mailbox->posts > 0);
    assert_int_equal(mailbox->posts, 1);
    assert_false(has_ended(&mailbox->outcome));
    mailbox->run(mailbox->task);
    assert_true(has_ended(&mailbox->outcome));
    return await(&mailbox->outcome, error);
}

static void on_status(void *outcome, const dtf_error *error, dtf_task_status *status)
{
    assert_true(error ? !status : status->device_count > 0);
    free(status);
    on_done(outcome, error);
}

static void a_success_is_posted(void **state)
{
    (void)state;
    dtf_node *sender = team_node(2, 0, NULL), *receiver = team_node(2, 1, NULL);
    dtf_tensor tensor = byte_tensor("abcd", &four);
    struct mailbox sent, got;
    char buffer[4];
    assert_ok(dtf_send_async(sender, TO("worker:1", .name = "x", .executor = open_mailbox(&sent)), &tensor,
                             on_done, &sent.outcome, NULL, &error));
    assert_ok(dtf_recv_buf_async(receiver, FROM("worker:0", .name = "x", .executor = open_mailbox(&got)),
                                 buffer, sizeof buffer, on_done, &got.outcome, NULL, &error));
    assert_ok(collect(&got, &error));
    assert_ok(collect(&sent, &error));
    assert_memory_equal(buffer, "abcd", sizeof buffer);

    assert_ok(dtf_publish(sender, "w", &tensor, &error));
    assert_ok(dtf_recv_tensor_async(receiver, FROM("worker:0", .name = "w", .executor = open_mailbox(&got)),
                                    on_tensor, &got.outcome, NULL, &error));
    assert_ok(collect(&got, &error));
    assert_memory_equal(got.outcome.tensor->data, "abcd", 4);

    assert_ok(dtf_get_status_async(receiver, STATUS_OF("worker:0", .executor = open_mailbox(&got)), on_status,
                                   &got.outcome, NULL, &error));
    assert_ok(collect(&got, &error));

    dtf_step_args step = {.struct_size = sizeof step, .step = 1, .executor = open_mailbox(&got)};
    assert_ok(dtf_cleanup_step_async(receiver, &step, on_done, &got.outcome, &error));
    assert_ok(collect(&got, &error));
    dtf_node_destroy(sender);
    dtf_node_destroy(receiver);
}

static void a_timeout_a_cancel_and_a_stop_are_posted(void **state)
{
    (void)state;
    dtf_node *node = team_node(2, 0, NULL);
    struct mailbox got;
    assert_ok(dtf_recv_tensor_async(node,
                                    FROM("worker:1", .name = "x", .wait_for_peer = true, .timeout_ms = 20,
                                         .executor = open_mailbox(&got)),
                                    on_tensor, &got.outcome, NULL, &error));
    assert_fails(collect(&got, &error), DTF_DEADLINE_EXCEEDED, "worker:1");

    assert_ok(dtf_get_status_async(node, STATUS_OF("worker:1", .executor = open_mailbox(&got)), on_status,
                                   &got.outcome, &got.outcome.operation, &error));
    dtf_cancel(node, got.outcome.operation);
    assert_fails(collect(&got, &error), DTF_CANCELLED, "get the status of worker:1");

    dtf_tensor tensor = byte_tensor("abcd", &four);
    assert_ok(dtf_send_async(node, TO("worker:1", .name = "x", .executor = open_mailbox(&got)), &tensor,
                             on_done, &got.outcome, NULL, &error));
    dtf_node_stop(node);
    assert_int_equal(got.posts, 1);
    assert_fails(collect(&got, &error), DTF_CANCELLED, "stopped");
    dtf_node_destroy(node);
}

static void a_refusal_is_not_posted(void **state)
{
    (void)state;
    dtf_node *node = team_node(1, 0, NULL);
    struct mailbox got;
    const dtf_executor *executor = open_mailbox(&got);
    assert_fails(dtf_recv_tensor_async(node, FROM("worker:7", .name = "x", .executor = executor), on_tensor,
                                       &got.outcome, NULL, &error),
                 DTF_INVALID_ARGUMENT, "worker:7");
    assert_fails(dtf_get_status_async(node, STATUS_OF("worker:7", .executor = executor), on_status,
                                      &got.outcome, NULL, &error),
                 DTF_INVALID_ARGUMENT, "worker:7");
    assert_fails(dtf_recv_tensor_async(node, FROM("worker:0", .name = "x", .executor = &(dtf_executor){0}),
                                       on_tensor, &got.outcome, NULL, &error),
                 DTF_INVALID_ARGUMENT, "`post` is NULL");
    dtf_node_destroy(node);
    assert_int_equal(got.posts, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_success_is_posted),
        cmocka_unit_test(a_timeout_a_cancel_and_a_stop_are_posted),
        cmocka_unit_test(a_refusal_is_not_posted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
