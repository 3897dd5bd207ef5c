/* A published file whose disk stalls, on the transport that the argument names. */
#include "tests/control/team.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define REPLACES_LIBC __attribute__((visibility("default")))

static const int64_t small = 100, large = 3 * MIB + 1;
static _Atomic ino_t slow_file;
static atomic_uint stalled_reads;
static char *contents;

static bool is_slow(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_ino == slow_file;
}

/* With 64-bit offsets, libc's headers give these two the names that the library calls. */
REPLACES_LIBC ssize_t pread(int fd, void *to, size_t size, off_t offset)
{
    stalled_reads += is_slow(fd);
    eventually_within(WAIT_FOREVER, !is_slow(fd));
    return syscall(SYS_pread64, fd, to, size, offset);
}

/* As on a file system that never says what it has at hand. */
REPLACES_LIBC ssize_t preadv2(int fd, const struct iovec *pieces, int count, off_t offset, int flags)
{
    (void)fd, (void)pieces, (void)count, (void)offset, (void)flags;
    errno = EOPNOTSUPP;
    return -1;
}

/* Publishes the file's first bytes under one name, and all of them under the other. Gives its inode. */
static ino_t publish_file(dtf_node *node, const char *small_name, const char *large_name)
{
    char path[] = "/tmp/dtf-disk-XXXXXX";
    int fd = mkstemp(path);
    unlink(path);
    assert_int_equal(write(fd, contents, (size_t)large), large);
    dtf_file *file = NULL;
    dtf_tensor tensors[] = {byte_tensor(NULL, &small), byte_tensor(NULL, &large)};
    assert_ok(dtf_file_open(node, fd, NULL, &file, &error));
    assert_ok(dtf_publish_file(node, small_name, &tensors[0], file, 0, &error));
    assert_ok(dtf_publish_file(node, large_name, &tensors[1], file, 0, &error));
    dtf_file_close(file);
    struct stat status;
    assert_int_equal(fstat(fd, &status), 0);
    close(fd);
    return status.st_ino;
}

static void start(dtf_node *node, const char *name, struct outcome *outcome)
{
    assert_ok(dtf_recv_tensor_async(node, FROM("worker:0", .name = name), on_tensor, outcome,
                                    &outcome->operation, &error));
}

static void assert_arrives(struct outcome *outcome)
{
    assert_ok(await(outcome, &error));
    assert_memory_equal(outcome->tensor->data, contents, outcome->tensor->size);
}

static void a_read_that_stalls_holds_up_only_its_own_tensor(void **state)
{
    (void)state;
    contents = filled((size_t)large, 1);
    dtf_node *nodes[] = {team_node(3, 0, NULL), team_node(3, 1, NULL), team_node(3, 2, NULL)};
    ino_t slow = publish_file(nodes[0], "slow-small", "slow-large");
    publish_file(nodes[0], "quick-small", "quick-large");
    dtf_tensor in_memory = byte_tensor(contents, &large);
    assert_ok(dtf_publish(nodes[0], "memory", &in_memory, &error));

    /* By the node itself and by a peer. Over RDMA the card reads the large one, which needs no disk. */
    slow_file = slow;
    struct outcome held[2] = {0}, large_one = {0}, cancelled = {0};
    for (size_t i = 0; i < COUNT_OF(held); i++)
        start(nodes[i], "slow-small", &held[i]);
    start(nodes[1], "slow-small", &cancelled);
    eventually(stalled_reads >= 3);
    assert_int_equal(stalled_reads, 3);
    start(nodes[1], "slow-large", &large_one);
    dtf_cancel(nodes[1], cancelled.operation);
    assert_fails(await(&cancelled, &error), DTF_CANCELLED, "cancelled");

    static const char *const others[] = {"quick-small", "quick-large", "memory"};
    for (size_t i = 0; i < COUNT_OF(nodes) * COUNT_OF(others); i++) {
        struct outcome outcome = {0};
        start(nodes[i / COUNT_OF(others)], others[i % COUNT_OF(others)], &outcome);
        assert_arrives(&outcome);
    }
    char *json = NULL;
    assert_ok(dtf_stats_json(nodes[2], "worker:0", PATIENCE_MS, &json, &error));
    free(json);
    assert_false(has_ended(&held[0]) || has_ended(&held[1]));

    slow_file = 0;
    assert_arrives(&held[0]);
    assert_arrives(&held[1]);
    assert_arrives(&large_one);
    for (size_t i = COUNT_OF(nodes); i-- > 0;)
        dtf_node_destroy(nodes[i]);
    free(contents);
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_read_that_stalls_holds_up_only_its_own_tensor)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
