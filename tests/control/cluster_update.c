/* Changing the cluster of a live node. */
#include "tests/control/team.h"

#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define UPDATE(...) (&(dtf_update_args){.struct_size = sizeof(dtf_update_args), __VA_ARGS__})

static const int64_t one = 1;
static const char digits[] = "0123456789";

/* A node that publishes its digit as "who". */
static dtf_node *publishing(dtf_node *node, unsigned digit)
{
    dtf_tensor tensor = byte_tensor((char *)&digits[digit], &one);
    assert_ok(dtf_publish(node, "who", &tensor, &error));
    return node;
}

static dtf_node *worker(unsigned size, unsigned index)
{
    return publishing(team_node(size, index, NULL), index);
}

static dtf_code ask(dtf_node *node, const char *task, char expected, dtf_error *error)
{
    char who = 0;
    dtf_code code = dtf_recv_buf(node, FROM(task, .name = "who"), &who, 1, error);
    assert_true(code != DTF_OK || who == expected);
    return code;
}

/* `workers` is the job, as a format for the addresses of the teammates `a` and `b`. */
static dtf_code update(dtf_node *node, const char *workers, unsigned a, unsigned b,
                       const dtf_update_args *args, dtf_error *error)
{
    char job[256], json[512];
    snprintf(job, sizeof job, workers, team_address(a), team_address(b));
    snprintf(json, sizeof json, "{\"cluster\": {\"worker\": %s}}", job);
    dtf_config *config = NULL;
    assert_int_equal(dtf_config_parse(json, strlen(json), &config, NULL), DTF_OK);
    dtf_code code = dtf_node_update_cluster(node, config, args, error);
    dtf_config_free(config);
    return code;
}

static dtf_code grow(dtf_node *node, unsigned size, const dtf_update_args *args, dtf_error *error)
{
    dtf_config *config = team_config(size, 0, NULL);
    dtf_code code = dtf_node_update_cluster(node, config, args, error);
    dtf_config_free(config);
    return code;
}

/* The ends of established IPv4 connections that call teammate `index`, whichever family their sockets are of.
 */
static unsigned connections_to(unsigned index)
{
    static const char *const tables[] = {"/proc/net/tcp", "/proc/net/tcp6"};
    char host[64], wanted[32], line[256], remote[64], state[8];
    snprintf(host, sizeof host, "%s", team_address(index));
    char *colon = strrchr(host, ':');
    *colon = '\0';
    snprintf(wanted, sizeof wanted, "%08X:%04lX", inet_addr(host), strtoul(colon + 1, NULL, 10));
    unsigned count = 0;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        FILE *table = fopen(tables[i], "re");
        while (table && fgets(line, sizeof line, table))
            count += sscanf(line, "%*s %*s %63s %7s", remote, state) == 2 && strstr(remote, wanted) &&
                     strcmp(state, "01") == 0;
        if (table)
            fclose(table);
    }
    return count;
}

static void await_no_connection_to(unsigned index)
{
    eventually_within(PATIENCE_MS / 6, connections_to(index) == 0);
    assert_int_equal(connections_to(index), 0);
}

static void tasks_that_stay_keep_their_connection_and_new_ones_work(void **state)
{
    (void)state;
    dtf_node *nodes[] = {worker(2, 0), worker(2, 1), worker(3, 2)};
    assert_ok(ask(nodes[0], "worker:1", '1', &error));
    assert_fails(ask(nodes[0], "worker:2", '2', &error), DTF_INVALID_ARGUMENT, "worker:2");
    char late = 0;
    struct outcome pending = {0};
    assert_ok(dtf_recv_buf_async(nodes[0], FROM("worker:1", .name = "late"), &late, 1, on_done, &pending,
                                 NULL, &error));

    assert_ok(grow(nodes[0], 3, NULL, &error));
    assert_ok(ask(nodes[0], "worker:2", '2', &error));
    dtf_tensor tensor = byte_tensor("x", &one);
    assert_ok(dtf_send(nodes[1], TO("worker:0", .name = "late"), &tensor, &error));
    assert_ok(await(&pending, &error));
    assert_int_equal(late, 'x');
    assert_int_equal(counter(nodes[0], "worker:1", "reconnects"), 0);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        dtf_node_destroy(nodes[i]);
}

static void a_name_that_left_fails_and_may_come_back(void **state)
{
    (void)state;
    dtf_node *nodes[] = {worker(3, 0), worker(3, 1), worker(3, 2)};
    assert_ok(ask(nodes[0], "worker:1", '1', &error));
    char never;
    dtf_tensor tensor = byte_tensor("x", &one);
    struct outcome receive = {0}, send = {0};
    assert_ok(dtf_recv_buf_async(nodes[0], FROM("worker:1", .name = "never"), &never, 1, on_done, &receive,
                                 NULL, &error));
    assert_ok(dtf_send_async(nodes[0], TO("worker:1", .name = "x"), &tensor, on_done, &send, NULL, &error));

    assert_ok(update(nodes[0], "{\"0\": \"%s\", \"2\": \"%s\"}", 0, 2, NULL, &error));
    assert_fails(await(&receive, &error), DTF_UNAVAILABLE, "worker:1 has left the cluster");
    assert_fails(await(&send, &error), DTF_UNAVAILABLE, "worker:1 has left the cluster");
    assert_fails(ask(nodes[0], "worker:1", '1', &error), DTF_INVALID_ARGUMENT, "has left the cluster");
    assert_fails(dtf_send(nodes[0], TO("worker:1", .name = "x"), &tensor, &error), DTF_INVALID_ARGUMENT,
                 "has left the cluster");
    assert_ok(ask(nodes[0], "worker:2", '2', &error));

    assert_ok(grow(nodes[0], 3, NULL, &error));
    assert_ok(ask(nodes[0], "worker:1", '1', &error));
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        dtf_node_destroy(nodes[i]);
}

static void a_task_that_moved_is_reached_at_its_new_address(void **state)
{
    (void)state;
    dtf_node *node = worker(2, 0);
    dtf_node *old = worker(2, 1);
    dtf_node *successor = publishing(
        started(node_from(true, "{\"cluster\": {\"worker\": [\"%s\", \"%s\"]}, \"task\": \"worker:1\", %s}",
                          team_address(0), team_address(3), pair_transport(1))),
        3);
    assert_ok(ask(node, "worker:1", '1', &error));
    /* Both have asked under the one name. The fetch that follows each request shows that it has arrived. */
    dtf_node *askers[] = {old, successor};
    struct outcome pending[COUNT_OF(askers)] = {0};
    char late[COUNT_OF(askers)] = {0};
    for (size_t i = 0; i < COUNT_OF(askers); i++) {
        assert_ok(ask(askers[i], "worker:0", '0', &error));
        assert_ok(dtf_recv_buf_async(askers[i], FROM("worker:0", .name = "late"), &late[i], 1, on_done,
                                     &pending[i], NULL, &error));
        assert_ok(ask(askers[i], "worker:0", '0', &error));
    }

    assert_ok(update(node, "[\"%s\", \"%s\"]", 0, 3, NULL, &error));
    for (size_t i = 0; i < COUNT_OF(askers); i++)
        assert_fails(await(&pending[i], &error), DTF_UNAVAILABLE, "worker:0");
    assert_ok(ask(node, "worker:1", '3', &error));
    dtf_tensor tensor = byte_tensor("x", &one);
    struct outcome sent = {0};
    assert_ok(dtf_send_async(node, TO("worker:1", .name = "late"), &tensor, on_done, &sent, NULL, &error));
    assert_ok(dtf_recv_buf(successor, FROM("worker:0", .name = "late", .timeout_ms = PATIENCE_MS), &late[1],
                           1, &error));
    assert_ok(await(&sent, &error));
    assert_int_equal(late[1], 'x');
    await_no_connection_to(1);
    dtf_node_destroy(successor);
    dtf_node_destroy(old);
    dtf_node_destroy(node);
}

static void an_update_that_fails_changes_nothing(void **state)
{
    (void)state;
    dtf_node *nodes[] = {worker(2, 0), worker(2, 1), worker(3, 2)};
    const char *swap = "{\"0\": \"%s\", \"5\": \"%s\"}";
    assert_fails(update(nodes[0], swap, 0, 5, UPDATE(.fail_fast = true), &error), DTF_UNAVAILABLE,
                 "add worker:5");
    assert_fails(update(nodes[0], swap, 0, 5, UPDATE(.timeout_ms = 100), &error), DTF_DEADLINE_EXCEEDED,
                 "add worker:5");
    assert_fails(update(nodes[0], swap, 0, 2, NULL, &error), DTF_INVALID_ARGUMENT, "is worker:2");
    assert_fails(update(nodes[0], "{\"1\": \"%s\", \"2\": \"%s\"}", 1, 2, NULL, &error), DTF_INVALID_ARGUMENT,
                 "lacks this node");
    assert_fails(update(nodes[0], "[\"%s\", \"%s\"]", 4, 1, NULL, &error), DTF_INVALID_ARGUMENT,
                 "can't move");
    assert_ok(ask(nodes[0], "worker:1", '1', &error));
    assert_fails(ask(nodes[0], "worker:5", '5', &error), DTF_INVALID_ARGUMENT, "worker:5");

    assert_ok(grow(nodes[0], 3, UPDATE(.fail_fast = true), &error));
    assert_ok(ask(nodes[0], "worker:2", '2', &error));
    dtf_node_stop(nodes[0]);
    assert_fails(grow(nodes[0], 2, NULL, &error), DTF_FAILED_PRECONDITION, "has stopped");
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        dtf_node_destroy(nodes[i]);
}

static void connections_to_addresses_that_are_not_in_the_cluster_are_closed(void **state)
{
    (void)state;
    dtf_node *nodes[] = {worker(3, 0), worker(3, 1), worker(3, 2)};
    /* Large enough to leave a stream open, where payloads go over gRPC. */
    static const int64_t length = MIB;
    void *data = filled(MIB, 1), *copy = filled(MIB, 2);
    dtf_tensor tensor = byte_tensor(data, &length);
    assert_ok(dtf_publish(nodes[1], "large", &tensor, &error));
    assert_ok(dtf_recv_buf(nodes[0], FROM("worker:1", .name = "large"), copy, MIB, &error));
    assert_ok(ask(nodes[0], "worker:2", '2', &error));
    assert_true(connections_to(1) > 0);

    assert_ok(update(nodes[0], "{\"0\": \"%s\", \"2\": \"%s\"}", 0, 2, NULL, &error));
    await_no_connection_to(1);
    assert_true(connections_to(2) > 0);

    /* One that fails drops what it opened, and keeps an address that has merely been given another name. */
    const char *misnamed = "{\"0\": \"%s\", \"5\": \"%s\"}";
    assert_fails(update(nodes[0], misnamed, 0, 2, NULL, &error), DTF_INVALID_ARGUMENT, "is worker:2");
    assert_fails(update(nodes[0], misnamed, 0, 1, NULL, &error), DTF_INVALID_ARGUMENT, "is worker:1");
    await_no_connection_to(1);
    assert_true(connections_to(2) > 0);
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        dtf_node_destroy(nodes[i]);
    free(data);
    free(copy);
}

struct grower {
    dtf_node *node;
    dtf_config *config;
    dtf_code code;
};

static void *grow_patiently(void *argument)
{
    struct grower *grower = argument;
    grower->code =
        dtf_node_update_cluster(grower->node, grower->config, UPDATE(.timeout_ms = PATIENCE_MS), NULL);
    return NULL;
}

static void an_update_that_waits_ends_with_the_node_and_lets_another_time_out(void **state)
{
    (void)state;
    struct grower grower = {.node = worker(1, 0), .config = team_config(2, 0, NULL)};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, grow_patiently, &grower), 0);
    assert_eventually(counter(grower.node, NULL, "grpc_calls") > 0);
    assert_fails(grow(grower.node, 1, UPDATE(.timeout_ms = 30), &error), DTF_DEADLINE_EXCEEDED,
                 "another update");
    dtf_node_stop(grower.node);
    pthread_join(thread, NULL);
    assert_int_equal(grower.code, DTF_CANCELLED);
    dtf_config_free(grower.config);
    dtf_node_destroy(grower.node);
}

static dtf_code serve_late(unsigned index, dtf_error *error)
{
    (void)error;
    /* The late start is the stimulus. */
    sleep_ms(200);
    dtf_node_join(worker(2, index));
    return DTF_OK;
}

static void an_update_waits_for_a_task_that_is_starting(void **state)
{
    (void)state;
    dtf_node *node = worker(1, 0);
    struct child child = team_spawn("late", 1);
    assert_ok(grow(node, 2, UPDATE(.timeout_ms = PATIENCE_MS), &error));
    assert_ok(ask(node, "worker:1", '1', &error));
    team_reap(&child, SIGKILL);
    dtf_node_destroy(node);
}

int main(int argc, char **argv)
{
    static const struct role roles[] = {{"late", serve_late}};
    team_main(argc, argv, roles, COUNT_OF(roles));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_that_stay_keep_their_connection_and_new_ones_work),
        cmocka_unit_test(a_name_that_left_fails_and_may_come_back),
        cmocka_unit_test(a_task_that_moved_is_reached_at_its_new_address),
        cmocka_unit_test(an_update_that_fails_changes_nothing),
        cmocka_unit_test(connections_to_addresses_that_are_not_in_the_cluster_are_closed),
        cmocka_unit_test(an_update_that_waits_ends_with_the_node_and_lets_another_time_out),
        team_test(an_update_waits_for_a_task_that_is_starting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
