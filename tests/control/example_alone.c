/* The C example, whose path is the argument, beside a task that connects and then never joins the group. */
#include "tests/control/team.h"

#include <dtf/dtf.h>

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;

static void the_example_gives_up_on_a_task_that_never_joins(void **state)
{
    (void)state;
    FILE *config = tmpfile(), *complaints = tmpfile();
    assert_true(config && complaints);
    fprintf(config, "{\"rpc_layer\": \"grpc\", \"cluster\": {\"worker\": [\"%s\", ", team_address(0));
    fprintf(config, "\"%s\"]}}", team_address(1));
    fflush(config);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(config), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(complaints), STDERR_FILENO);
    pid_t pid;
    char *arguments[] = {program, (char[]){"/dev/stdin"}, (char[]){"worker:1"}, (char[]){"1"}, NULL};
    assert_int_equal(posix_spawn(&pid, program, &actions, NULL, arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);

    dtf_node *node = team_node(2, 0, NULL);
    dtf_member *member;
    assert_ok(dtf_member_create(node, NULL, &member, &error));
    assert_ok(dtf_member_connect(member, &error));
    int status = 0;
    if (!eventually(waitpid(pid, &status, WNOHANG) != 0)) {
        kill(pid, SIGKILL);
        waitpid(pid, &status, 0);
    }
    dtf_member_destroy(member);
    dtf_node_destroy(node);

    char line[DTF_ERROR_MESSAGE_SIZE] = "";
    rewind(complaints);
    assert_non_null(fgets(line, sizeof line, complaints));
    assert_contains(line, "1000 ms");
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 1);
    fclose(complaints);
    fclose(config);
}

int main(int argc, char **argv)
{
    program = argv[argc - 1];
    team_main(1, argv, NULL, 0);
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_example_gives_up_on_a_task_that_never_joins)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
