/* The peer is another process, so that no other node's thread is left to finish what gRPC began. */
#include "tests/control/team.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ROUNDS 60
/* Well below the 10 s after which gRPC gives up on a connection by itself. */
#define CLOSED_WITHIN_MS 5000

static unsigned count_sockets(void)
{
    unsigned count = 0;
    DIR *fds = opendir("/proc/self/fd");
    if (!fds)
        abort();
    for (struct dirent *entry; (entry = readdir(fds));) {
        char target[sizeof "socket:"] = "";
        count += readlinkat(dirfd(fds), entry->d_name, target, sizeof target - 1) > 0 &&
                 strcmp(target, "socket:") == 0;
    }
    closedir(fds);
    return count;
}

static dtf_code serve(unsigned index, dtf_error *error)
{
    (void)error;
    dtf_node *node = team_node(1, index, NULL);
    team_report_ready();
    dtf_node_join(node);
    return DTF_OK;
}

static void stopping_while_a_connection_opens_leaves_no_socket(void **state)
{
    (void)state;
    struct child child = team_spawn("serve", 0);
    team_await_ready(&child);
    unsigned before = count_sockets();
    for (long round = 0; round < ROUNDS; round++) {
        dtf_node *node = outsider();
        struct outcome got = {0};
        assert_ok(
            dtf_recv_tensor_async(node, FROM(team_address(0), .name = "x"), on_tensor, &got, NULL, &error));
        /* Each round stops the node at a later stage of connecting. */
        nanosleep(&(struct timespec){0, round * round * 300}, NULL);
        dtf_node_destroy(node);
        eventually_within(CLOSED_WITHIN_MS, count_sockets() <= before);
        assert_int_equal(count_sockets(), before);
    }
    team_reap(&child, SIGKILL);
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"serve", serve}};
    team_main(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {cmocka_unit_test(stopping_while_a_connection_opens_leaves_no_socket)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
