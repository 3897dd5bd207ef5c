/* What a forked child can do with its parent's nodes. */
#include "tests/control/team.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILD_SECONDS 60

struct inheritance {
    dtf_node *node;
    dtf_config *config;
    dtf_member *member;
    dtf_group *group;
    dtf_tensor *tensor;
    void *memory;
};

static unsigned wrong_answers;

#define expect_refusal(call)                                                                                 \
    do {                                                                                                     \
        dtf_error error = {0};                                                                               \
        if ((call) != DTF_FAILED_PRECONDITION || !strstr(error.message, "fork"))                             \
            wrong_answers += fprintf(stderr, "%s: %s\n", #call, error.message) > 0;                          \
    } while (0)

static void use_everything(const struct inheritance *own)
{
    dtf_node *node = own->node;
    union {
        dtf_node *node;
        dtf_member *member;
        dtf_group *group;
        dtf_tensor *tensor;
        dtf_file *file;
        dtf_task_status *status;
        char *json;
        void *memory;
        int64_t step;
    } out;
    expect_refusal(dtf_node_create(own->config, &out.node, &error));
    expect_refusal(dtf_diagnose_json(own->config, NULL, 0, &out.json, &error));
    expect_refusal(dtf_node_start(node, &error));
    expect_refusal(dtf_node_update_cluster(node, own->config, NULL, &error));
    expect_refusal(dtf_stats_json(node, NULL, 0, &out.json, &error));
    expect_refusal(dtf_alloc(node, 1, &out.memory, &error));
    expect_refusal(dtf_file_open(node, STDERR_FILENO, NULL, &out.file, &error));
    expect_refusal(dtf_recv_tensor(node, FROM("worker:1", .name = "x"), &out.tensor, &error));
    expect_refusal(dtf_recv_buf(node, FROM("worker:1", .name = "x"), own->memory, 1, &error));
    expect_refusal(dtf_send(node, TO("worker:1", .name = "x"), own->tensor, &error));
    expect_refusal(dtf_publish(node, "y", own->tensor, &error));
    expect_refusal(dtf_unpublish(node, "y", &error));
    expect_refusal(
        dtf_get_status(node, &(dtf_status_args){.struct_size = sizeof(dtf_status_args), .task = "worker:1"},
                       &out.status, &error));
    expect_refusal(dtf_create_worker_session(node, "worker:0", "s", 0, &error));
    expect_refusal(dtf_cleanup_step(node, &(dtf_step_args){.struct_size = sizeof(dtf_step_args)}, &error));
    expect_refusal(dtf_member_create(node, NULL, &out.member, &error));
    expect_refusal(dtf_member_connect(own->member, &error));
    expect_refusal(dtf_member_set(own->member, "k", "", 0, &error));
    expect_refusal(dtf_member_barrier(own->member, "b", 0, &error));
    expect_refusal(dtf_member_shutdown(own->member, &error));
    expect_refusal(dtf_group_create(node, NULL, &out.group, &error));
    expect_refusal(dtf_all_reduce(own->group, NULL, own->tensor, &error));
    expect_refusal(dtf_broadcast(own->group, NULL, own->tensor, &error));
    expect_refusal(dtf_group_step_sequence(own->group, 1, 0, &out.step, &error));
    dtf_cancel(node, 1);
    dtf_tensor_free(own->tensor);
    dtf_free(node, own->memory);
    dtf_group_destroy(own->group);
    dtf_member_destroy(own->member);
    dtf_node_stop(node);
    dtf_node_join(node);
    dtf_node_destroy(node);
}

static void a_child_is_refused_by_name_and_its_parent_goes_on(void **state)
{
    (void)state;
    static const int64_t one = 1;
    struct inheritance own = {.node = team_node(2, 0, NULL), .config = team_config(2, 0, NULL)};
    dtf_node *peer = team_node(2, 1, NULL);
    dtf_tensor letter = byte_tensor("x", &one);
    assert_ok(dtf_publish(peer, "x", &letter, &error));
    assert_ok(dtf_recv_tensor(own.node, FROM("worker:1", .name = "x"), &own.tensor, &error));
    assert_ok(dtf_alloc(own.node, 1, &own.memory, &error));
    assert_ok(dtf_member_create(own.node, NULL, &own.member, &error));
    assert_ok(dtf_group_create(own.node,
                               &(dtf_group_options){.struct_size = sizeof(dtf_group_options), .size = 1},
                               &own.group, &error));

    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        use_everything(&own);
        _exit(wrong_answers > 0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(dtf_recv_buf(own.node, FROM("worker:1", .name = "x"), own.memory, 1, &error));
    assert_memory_equal(own.memory, "x", 1);
    assert_int_equal(counter(own.node, "worker:1", "reconnects"), 0);
    dtf_config_free(own.config);
    dtf_node_destroy(own.node);
    dtf_node_destroy(peer);
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_child_is_refused_by_name_and_its_parent_goes_on)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
