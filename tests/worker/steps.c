/* Aborting and cleaning up steps, and worker sessions: over the transport that the argument names. */
#include "tests/control/team.h"
#include "tests/worker/exchange.h"

#include <stdatomic.h>
#include <stdlib.h>

#define SIZE 3
#define OTHER_STEP (-1)

static const dtf_error disk_full = {DTF_DATA_LOSS, "the disk is full"};
static dtf_node *nodes[SIZE];

static int start_team(void **state)
{
    (void)state;
    for (unsigned i = 0; i < SIZE; i++)
        nodes[i] = team_node(SIZE, i, NULL);
    return 0;
}

static int destroy_team(void **state)
{
    (void)state;
    for (unsigned i = 0; i < SIZE; i++)
        dtf_node_destroy(nodes[i]);
    return 0;
}

static void check_derived(const dtf_error *error, dtf_code code, const char *part)
{
    if (error->code != code || !dtf_error_is_derived(error))
        fail_msg("got code %d, not %d and derived: %s", error->code, code, error->message);
    assert_contains(error->message, part);
}

static void await_derived(struct outcome *outcome, dtf_code code, const char *part)
{
    await(outcome, NULL);
    check_derived(&outcome->error, code, part);
}

/* On each node, a send to the next, a receive from it, and a receive from itself. None has a partner. */
struct pending {
    struct outcome of[SIZE][3];
};

static void start_pending(int64_t step, struct pending *pending)
{
    for (unsigned i = 0; i < SIZE; i++) {
        dtf_node *next = nodes[(i + 1) % SIZE];
        start_send(nodes[i], TO(dtf_node_task(next), .step = step, .name = "a"), small_tensor(),
                   &pending->of[i][0]);
        start_recv(nodes[i], FROM(dtf_node_task(next), .step = step, .name = "b"), &pending->of[i][1]);
        start_recv(nodes[i], FROM(dtf_node_task(nodes[i]), .step = step, .name = "c"), &pending->of[i][2]);
        check_serving(next, nodes[i], step);
    }
}

static void await_pending(struct pending *pending, dtf_code code, const char *part)
{
    for (unsigned i = 0; i < SIZE; i++)
        for (size_t kind = 0; kind < COUNT_OF(pending->of[i]); kind++)
            await_derived(&pending->of[i][kind], code, part);
}

static void finish_pending(int64_t step, struct pending *pending)
{
    for (unsigned i = 0; i < SIZE; i++) {
        const char *task = dtf_node_task(nodes[i]);
        dtf_node *next = nodes[(i + 1) % SIZE];
        char buffer[4];
        assert_ok(dtf_recv_buf(next, FROM(task, .step = step, .name = "a", .timeout_ms = PATIENCE_MS), buffer,
                               sizeof buffer, &error));
        assert_ok(dtf_send(next, TO(task, .step = step, .name = "b", .timeout_ms = PATIENCE_MS),
                           small_tensor(), &error));
        assert_ok(dtf_send(nodes[i], TO(task, .step = step, .name = "c", .timeout_ms = PATIENCE_MS),
                           small_tensor(), &error));
        for (size_t kind = 0; kind < COUNT_OF(pending->of[i]); kind++)
            assert_ok(await(&pending->of[i][kind], &error));
    }
}

static void check_refused(dtf_node *node, int64_t step, dtf_code code, const char *part)
{
    dtf_error error = {0};
    dtf_send(node, TO("worker:0", .step = step, .name = "x", .timeout_ms = PATIENCE_MS), small_tensor(),
             &error);
    check_derived(&error, code, part);
    error = (dtf_error){0};
    dtf_recv_buf(node, FROM("worker:0", .step = step, .name = "x", .timeout_ms = PATIENCE_MS), NULL, 0,
                 &error);
    check_derived(&error, code, part);
}

static void an_abort_fails_the_step_on_every_node_and_no_other_step(void **state)
{
    (void)state;
    struct pending aborted, other;
    start_pending(1, &aborted);
    start_pending(OTHER_STEP, &other);
    assert_false(dtf_error_is_derived(&disk_full));
    assert_ok(dtf_abort_step(nodes[1], STEP(1), &disk_full, &error));
    await_pending(&aborted, DTF_DATA_LOSS, "the disk is full (on worker:1)");
    for (unsigned i = 0; i < SIZE; i++)
        check_refused(nodes[i], 1, DTF_DATA_LOSS, "the disk is full (on worker:1)");
    finish_pending(OTHER_STEP, &other);
}

static void the_first_cause_wins_and_is_passed_on_unchanged(void **state)
{
    (void)state;
    struct outcome got;
    start_recv(nodes[2], FROM("worker:0", .step = 1, .name = "x"), &got);
    assert_ok(dtf_abort_step(nodes[1], STEP(1), &disk_full, &error));
    await(&got, NULL);
    assert_ok(dtf_abort_step(nodes[0], STEP(1), &(dtf_error){DTF_INTERNAL, "later"}, &error));
    assert_ok(dtf_abort_step(nodes[2], STEP(2), &got.error, &error));
    for (unsigned i = 0; i < SIZE; i++)
        for (int64_t step = 1; step <= 2; step++)
            check_refused(nodes[i], step, DTF_DATA_LOSS,
                          "worker:0: [_Derived_] the step was aborted: the disk is full (on worker:1)");
}

/* A node outside the cluster is not told, so it has only the sender's reply to go by. */
static void a_cause_of_any_code_and_length_crosses_the_wire(void **state)
{
    (void)state;
    dtf_node *node = outsider();
    for (dtf_code code = DTF_CANCELLED; code <= DTF_UNAUTHENTICATED; code++) {
        dtf_error cause = {code, "100% \xc3\xa9"};
        if (code % 2) {
            size_t size = strlen(cause.message);
            memset(cause.message + size, 'x', sizeof cause.message - size);
        }
        const dtf_recv_args *args = FROM(team_address(0), .step = code, .name = "x");
        struct outcome before, after;
        start_recv(node, args, &before);
        assert_ok(dtf_abort_step(nodes[1], STEP(code), &cause, &error));
        start_recv(node, args, &after);
        dtf_code seen = code == DTF_CANCELLED ? DTF_ABORTED : code;
        await_derived(&before, seen, "100% \xc3\xa9");
        await_derived(&after, seen, "100% \xc3\xa9");
    }
    dtf_node_destroy(node);
}

static void a_derived_cause_is_not_read_past_its_end(void **state)
{
    (void)state;
    dtf_error *cause = malloc(sizeof *cause);
    assert_non_null(cause);
    *cause = (dtf_error){DTF_INTERNAL, "[_Derived_] "};
    size_t size = strlen(cause->message);
    memset(cause->message + size, 'x', sizeof cause->message - size);
    assert_ok(dtf_abort_step(nodes[1], STEP(1), cause, &error));
    free(cause);
    check_refused(nodes[2], 1, DTF_INTERNAL, "[_Derived_] xxx");
}

struct race {
    int64_t step;
    atomic_uint started;
    atomic_bool finished;
    struct outcome got[256];
    dtf_error refusal;
};

static dtf_code receive_or_abort(unsigned index, void *context, dtf_error *error)
{
    struct race *race = context;
    if (index == 0) {
        while (race->started == 0 && !race->finished)
            sched_yield();
        return dtf_abort_step(nodes[0], STEP(race->step), &disk_full, error);
    }
    while (race->started < COUNT_OF(race->got) &&
           dtf_recv_tensor_async(nodes[0], FROM("worker:1", .step = race->step, .name = "x"), on_tensor,
                                 &race->got[race->started], NULL, &race->refusal) == DTF_OK)
        race->started++;
    race->finished = true;
    return DTF_OK;
}

static void a_receive_that_starts_during_an_abort_gets_the_cause(void **state)
{
    (void)state;
    static struct race race;
    for (int64_t step = 0; step < 40; step++) {
        race = (struct race){.step = step};
        team_run(2, receive_or_abort, &race);
        for (unsigned i = 0; i < race.started; i++)
            await_derived(&race.got[i], DTF_DATA_LOSS, "the disk is full");
        if (race.started < COUNT_OF(race.got))
            check_derived(&race.refusal, DTF_DATA_LOSS, "the disk is full");
    }
}

/* The memory is freed as each operation ends, so that a sanitizer sees a later use. */
static void an_abort_ends_a_transfer_that_is_under_way(void **state)
{
    (void)state;
    static const int64_t length = 6 * MIB;
    for (unsigned step = 0; step < 2 * SIZE; step++) {
        dtf_node *receiver = nodes[step % 2];
        char *buffer = filled((size_t)length, 2);
        dtf_tensor tensor = byte_tensor(filled((size_t)length, 1), &length);
        struct outcome sent, got = {0};
        check_serving(nodes[0], receiver, step);
        start_send(nodes[0], TO(dtf_node_task(receiver), .step = step, .name = "x"), &tensor, &sent);
        assert_ok(dtf_recv_buf_async(receiver, FROM("worker:0", .step = step, .name = "x"), buffer,
                                     tensor.size, on_done, &got, NULL, &error));
        /* Each step is aborted at a later stage of the transfer. */
        sleep_ms(step / 2);
        assert_ok(dtf_abort_step(nodes[step % SIZE], STEP(step), &disk_full, &error));
        if (await(&got, NULL) == DTF_OK)
            assert_true(memcmp(buffer, tensor.data, tensor.size) == 0);
        else
            check_derived(&got.error, DTF_DATA_LOSS, "the disk is full");
        free(buffer);
        if (await(&sent, NULL) != DTF_OK)
            check_derived(&sent.error, DTF_DATA_LOSS, "the disk is full");
        free(tensor.data);
    }
}

static void a_task_that_is_down_is_named_and_the_rest_are_told(void **state)
{
    (void)state;
    dtf_node_stop(nodes[1]);
    assert_fails(dtf_abort_step(nodes[0], STEP(1), &disk_full, &error), DTF_UNAVAILABLE,
                 "1 of the tasks could not be told: tell worker:1");
    check_refused(nodes[2], 1, DTF_DATA_LOSS, "the disk is full");
    assert_fails(dtf_cleanup_step(nodes[0], STEP(1), &error), DTF_UNAVAILABLE, "tell worker:1");
    check_serving(nodes[0], nodes[2], 1);
    assert_fails(dtf_abort_step(nodes[1], STEP(1), &disk_full, &error), DTF_FAILED_PRECONDITION,
                 "has stopped");
    assert_fails(dtf_abort_step(nodes[0], STEP(1), &(dtf_error){0}, &error), DTF_INVALID_ARGUMENT,
                 "not an error");
    assert_fails(dtf_cleanup_step(nodes[0], NULL, &error), DTF_INVALID_ARGUMENT, "struct_size");
}

static void run_at_once(void *posts, void (*run)(void *task), void *task)
{
    ++*(atomic_uint *)posts;
    run(task);
}

static void a_stop_waits_for_the_notices_and_the_executor_gets_each(void **state)
{
    (void)state;
    atomic_uint posts = 0;
    dtf_step_args args = {sizeof args, 1, 0, &(dtf_executor){run_at_once, &posts}};
    struct outcome aborted = {0}, cleaned = {0};
    assert_ok(dtf_abort_step_async(nodes[0], &args, &disk_full, on_done, &aborted, &error));
    assert_ok(dtf_cleanup_step_async(nodes[0], &args, on_done, &cleaned, &error));
    dtf_node_stop(nodes[0]);
    assert_true(has_ended(&aborted) && has_ended(&cleaned));
    assert_fails(dtf_cleanup_step_async(nodes[0], &args, on_done, &cleaned, &error), DTF_FAILED_PRECONDITION,
                 "has stopped");
    assert_int_equal(posts, 2);
}

static void a_cleanup_fails_what_is_pending_and_frees_the_number(void **state)
{
    (void)state;
    struct pending cleaned, other;
    start_pending(1, &cleaned);
    start_pending(OTHER_STEP, &other);
    assert_ok(dtf_cleanup_step(nodes[0], STEP(1), &error));
    await_pending(&cleaned, DTF_ABORTED, "the step was cleaned up");
    finish_pending(OTHER_STEP, &other);

    assert_ok(dtf_abort_step(nodes[1], STEP(1), &disk_full, &error));
    assert_ok(dtf_cleanup_step(nodes[2], STEP(1), &error));
    start_pending(1, &cleaned);
    finish_pending(1, &cleaned);
}

static void cleanup_all_leaves_steps_and_publications_alone(void **state)
{
    (void)state;
    struct pending pending;
    start_pending(1, &pending);
    assert_ok(dtf_publish(nodes[0], "w", small_tensor(), &error));
    assert_ok(dtf_abort_step(nodes[0], STEP(2), &disk_full, &error));
    assert_ok(dtf_clear_resources(nodes[1], "worker:0", PATIENCE_MS, &error));
    finish_pending(1, &pending);
    check_refused(nodes[0], 2, DTF_DATA_LOSS, "the disk is full");
    dtf_tensor *got = NULL;
    assert_ok(dtf_recv_tensor(nodes[1], FROM("worker:0", .name = "w", .published_only = true), &got, &error));
    check_equal(got, small_tensor());
}

static void deleting_a_session_ends_its_steps_and_no_others(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 2; i++)
        assert_ok(dtf_create_worker_session(nodes[i], "worker:0", "s", PATIENCE_MS, &error));
    assert_ok(dtf_create_worker_session(nodes[1], "worker:0", "t", PATIENCE_MS, &error));
    struct outcome sent, got, peers, kept;
    start_send(nodes[0], TO("worker:1", .step = 1, .name = "a", .worker_session = "s"), small_tensor(),
               &sent);
    start_recv(nodes[0], FROM("worker:1", .step = 2, .name = "b", .worker_session = "s"), &got);
    start_recv(nodes[1], FROM("worker:0", .step = 1, .name = "c"), &peers);
    start_recv(nodes[0], FROM("worker:1", .step = 3, .name = "d", .worker_session = "t"), &kept);
    check_serving(nodes[0], nodes[1], 1);

    static const char why[] = "the worker session \"s\" on worker:0 was deleted";
    for (unsigned i = 0; i < 2; i++)
        assert_ok(dtf_delete_worker_session(nodes[2], "worker:0", "s", PATIENCE_MS, &error));
    await_derived(&sent, DTF_ABORTED, why);
    await_derived(&got, DTF_ABORTED, why);
    await_derived(&peers, DTF_ABORTED, why);
    check_refused(nodes[0], 2, DTF_ABORTED, why);
    assert_fails(dtf_recv_buf(nodes[0], FROM("worker:1", .step = 4, .name = "x", .worker_session = "s"), NULL,
                              0, &error),
                 DTF_ABORTED, "has no worker session \"s\"");
    assert_ok(dtf_send(nodes[1], TO("worker:0", .step = 3, .name = "d"), small_tensor(), &error));
    assert_ok(await(&kept, &error));
}

static void a_step_has_one_session_until_it_is_cleaned_up(void **state)
{
    (void)state;
    assert_ok(dtf_create_worker_session(nodes[0], "worker:0", "s", PATIENCE_MS, &error));
    assert_ok(dtf_create_worker_session(nodes[0], "worker:0", "t", PATIENCE_MS, &error));
    struct outcome first, second;
    start_recv(nodes[0], FROM("worker:0", .step = 1, .name = "x", .worker_session = "s"), &first);
    assert_fails(dtf_send(nodes[0], TO("worker:0", .step = 1, .name = "x", .worker_session = "t"),
                          small_tensor(), &error),
                 DTF_FAILED_PRECONDITION, "another worker session");
    assert_ok(dtf_cleanup_step(nodes[0], STEP(1), &error));
    await_derived(&first, DTF_ABORTED, "cleaned up");
    start_recv(nodes[0], FROM("worker:0", .step = 1, .name = "x", .worker_session = "t"), &second);
    assert_ok(dtf_delete_worker_session(nodes[0], "worker:0", "s", PATIENCE_MS, &error));
    assert_ok(dtf_send(nodes[0], TO("worker:0", .step = 1, .name = "x"), small_tensor(), &error));
    assert_ok(await(&second, &error));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start_team, destroy_team)

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {
        TEST(an_abort_fails_the_step_on_every_node_and_no_other_step),
        TEST(the_first_cause_wins_and_is_passed_on_unchanged),
        TEST(a_cause_of_any_code_and_length_crosses_the_wire),
        TEST(a_derived_cause_is_not_read_past_its_end),
        TEST(a_receive_that_starts_during_an_abort_gets_the_cause),
        TEST(an_abort_ends_a_transfer_that_is_under_way),
        TEST(a_task_that_is_down_is_named_and_the_rest_are_told),
        TEST(a_stop_waits_for_the_notices_and_the_executor_gets_each),
        TEST(a_cleanup_fails_what_is_pending_and_frees_the_number),
        TEST(cleanup_all_leaves_steps_and_publications_alone),
        TEST(deleting_a_session_ends_its_steps_and_no_others),
        TEST(a_step_has_one_session_until_it_is_cleaned_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
