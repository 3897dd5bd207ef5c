/* Pauses that are not deaths, and deaths that are not pauses, on the transport that the argument names. */
#include "tests/faults/puppet.h"
#include "tests/faults/puppet_node.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#define READY "300000" /* A tensor that is published. */
#define LATE "200000"
#define SHORT_TIMEOUT_MS 6000
/* Room for a loaded machine, yet far below the default timeout. */
#define SOON_MS 30000

static struct puppet *publisher(struct puppet_spec spec)
{
    struct puppet *puppet = puppet_start(spec);
    assert_ok(puppet_do(puppet, "publish " READY));
    return puppet;
}

static void await_text(const struct puppet *puppet, const char *command, const char *text)
{
    if (!eventually_within(SOON_MS, strstr(puppet_ask(puppet, command), text)))
        fail_msg("%s: %s", command, puppet_ask(puppet, command));
}

/* From outside, since the puppet itself is busy waiting. */
static bool reports_silence(dtf_node *asker, unsigned index)
{
    char *json = NULL;
    assert_ok(dtf_stats_json(asker, team_address(index), PATIENCE_MS, &json, &error));
    bool silent = strstr(json, "\"silent_ms\": 1") || strstr(json, "\"silent_ms\": 2");
    free(json);
    return silent;
}

static void a_pause_is_reported_and_outlasted_with_or_without_a_session(void **state)
{
    (void)state;
    struct puppet *paused = publisher((struct puppet_spec){.index = 1});
    struct puppet *waiters[] = {puppet_with(0), puppet_with(2)};
    assert_ok(puppet_do(waiters[0], "receive 1 " READY));
    team_signal(paused->pid, SIGSTOP);
    dtf_node *asker = started(node_from(false, "{}"));
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        puppet_tell(waiters[i], "receive 1 " READY);
    assert_true(eventually_within(SOON_MS, reports_silence(asker, 0)));
    assert_true(eventually_within(SOON_MS, reports_silence(asker, 2)));
    dtf_node_destroy(asker);
    kill(paused->pid, SIGCONT);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        assert_ok(puppet_reply(waiters[i], &error));
        await_text(waiters[i], "warning", "has heard nothing from worker:1 for 10 s");
        await_text(waiters[i], "stats", "\"silent_ms\": 0,");
    }
}

/* One end stops first, so that the other has a ping outstanding when it stops too. */
static void a_job_that_is_suspended_for_longer_than_its_timeout_goes_on(void **state)
{
    (void)state;
    struct puppet *ends[2];
    for (unsigned i = 0; i < 2; i++)
        ends[i] = publisher((struct puppet_spec){.index = i, .timeout_ms = SHORT_TIMEOUT_MS});
    assert_ok(puppet_do(ends[0], "receive 1 " READY));
    puppet_tell(ends[0], "receive 1 " LATE);
    team_signal(ends[1]->pid, SIGSTOP);
    assert_false(puppet_replies_within(ends[0], 2200));
    team_signal(ends[0]->pid, SIGSTOP);
    /* The stimulus: with the wait above, the peer is silent for longer than the timeout. */
    sleep_ms(SHORT_TIMEOUT_MS - 1500);
    kill(ends[0]->pid, SIGCONT);
    assert_false(puppet_replies_within(ends[0], 100));
    kill(ends[1]->pid, SIGCONT);
    assert_ok(puppet_do(ends[1], "send 0 " LATE));
    assert_ok(puppet_reply(ends[0], &error));
    assert_contains(puppet_ask(ends[1], "stats"), "\"losses\": 0");
}

/* The dead one has dialled worker:2, and been dialled by worker:0. Its child keeps all that a plugin has
 * open. */
static void a_death_is_noticed_at_both_ends_though_a_child_survives(void **state)
{
    (void)state;
    struct puppet *ends[PUPPETS];
    for (unsigned i = 0; i < PUPPETS; i++)
        ends[i] = publisher((struct puppet_spec){.index = i});
    assert_ok(puppet_do(ends[0], "receive 1 " READY));
    assert_ok(puppet_do(ends[1], "receive 2 " READY));
    for (unsigned i = 0; i < PUPPETS; i += 2) {
        puppet_tell(ends[i], "receive 1 " LATE);
        assert_false(puppet_replies_within(ends[i], 700));
    }
    pid_t child = (pid_t)strtol(puppet_ask(ends[1], "fork"), NULL, 10);
    puppet_kill(ends[1]);
    bool noticed = puppet_replies_within(ends[0], SOON_MS) && puppet_replies_within(ends[2], SOON_MS);
    dtf_error restart;
    puppet_reply(puppet_spawn((struct puppet_spec){.index = 1}), &restart);
    kill(child, SIGKILL);
    assert_true(noticed);
    for (unsigned i = 0; i < PUPPETS; i += 2)
        assert_fails(puppet_reply(ends[i], &error), DTF_UNAVAILABLE, "worker:1");
    assert_string_equal(restart.message, "");
}

static void a_send_that_a_frozen_receiver_has_begun_to_take_ends_at_its_deadline(void **state)
{
    (void)state;
    struct puppet *sender = publisher((struct puppet_spec){.index = 0}), *receiver = puppet_with(1);
    assert_ok(puppet_do(receiver, "receive 0 " READY));
    puppet_tell(receiver, "receive 0 " LATE);
    assert_false(puppet_replies_within(receiver, 500));
    team_signal(receiver->pid, SIGSTOP);
    puppet_tell(sender, "give 1 " LATE);
    assert_true(puppet_replies_within(sender, SOON_MS));
    dtf_error error;
    assert_int_not_equal(puppet_reply(sender, &error), DTF_OK);
    assert_contains(error.message, "worker:1");
}

int main(int argc, char **argv)
{
    puppet_main(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_pause_is_reported_and_outlasted_with_or_without_a_session, puppets_kill),
        cmocka_unit_test_teardown(a_job_that_is_suspended_for_longer_than_its_timeout_goes_on, puppets_kill),
        cmocka_unit_test_teardown(a_death_is_noticed_at_both_ends_though_a_child_survives, puppets_kill),
        cmocka_unit_test_teardown(a_send_that_a_frozen_receiver_has_begun_to_take_ends_at_its_deadline,
                                  puppets_kill),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
