/* A receive that waits on gRPC outlasts a silent peer, but not a dead or frozen one. */
#include "tests/control/fixture.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct child {
    pid_t pid;
    char address[64];
    struct outcome got;
};

static int serve_until_killed(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dtf_node *node = started(node_from(
        true, "{\"cluster\": {\"ps\": [\"127.0.0.1:0\"]}, \"task\": {\"type\": \"ps\", \"index\": 0}}"));
    dprintf(STDOUT_FILENO, "%s", dtf_node_address(node));
    for (;;)
        pause();
    return 0;
}

static void start_waiting_for(struct child *child, dtf_node *node)
{
    int ends[2];
    posix_spawn_file_actions_t actions;
    assert_int_equal(pipe(ends), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    char *arguments[] = {"test_liveness", "serve", NULL};
    assert_int_equal(posix_spawn(&child->pid, "/proc/self/exe", &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    assert_true(read(ends[0], child->address, sizeof child->address - 1) > 0);
    close(ends[0]);
    dtf_tensor *none;
    assert_fails(
        dtf_recv_tensor(node, FROM(child->address, .name = "x", .published_only = true), &none, &error),
        DTF_NOT_FOUND, "publishes nothing");
    int64_t calls = counter_at(node, child->address, "grpc_calls");
    assert_ok(
        dtf_recv_tensor_async(node, FROM(child->address, .name = "x"), on_tensor, &child->got, NULL, &error));
    assert_eventually(counter_at(node, child->address, "grpc_calls") > calls);
}

/* The test's patience is far below the default timeout. */
static void dead_and_frozen_peers_are_noticed_and_a_silent_one_is_kept(void **state)
{
    (void)state;
    dtf_node *node = started(node_from(false, "{\"peer_timeout_ms\": 4000}"));
    struct child children[3] = {0};
    struct child *silent = &children[0], *killed = &children[1], *frozen = &children[2];
    for (size_t i = 0; i < COUNT_OF(children); i++)
        start_waiting_for(&children[i], node);

    kill(killed->pid, SIGKILL);
    kill(frozen->pid, SIGSTOP);
    assert_fails(await(&killed->got, &error), DTF_UNAVAILABLE, "stopped or died");
    assert_fails(await(&frozen->got, &error), DTF_UNAVAILABLE, "frozen");
    /* Shows that the same timeout does not end the wait for the silent one. */
    sleep_ms(1500);
    assert_false(has_ended(&silent->got));

    dtf_node_destroy(node);
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        kill(children[i].pid, SIGKILL);
        waitpid(children[i].pid, NULL, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "serve") == 0)
        return serve_until_killed();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dead_and_frozen_peers_are_noticed_and_a_silent_one_is_kept)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
