/* Nodes and operations for tests of the public API. */
#ifndef DTF_TESTS_CONTROL_FIXTURE_H
#define DTF_TESTS_CONTROL_FIXTURE_H

#include "base/macros.h"
#include "tests/test.h"
#include "tests/wait.h"

#include <dtf/dtf.h>

#include <pthread.h>

_Noreturn void fail_with(const dtf_error *error, const char *file, int line);

#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        dtf_error error = {0};                                                                               \
        if ((call) != DTF_OK)                                                                                \
            fail_with(&error, __FILE__, __LINE__);                                                           \
    } while (0)

#define assert_fails(call, expected, part)                                                                   \
    do {                                                                                                     \
        dtf_error error = {0};                                                                               \
        if ((call) != (expected))                                                                            \
            fail_msg("got code %d: %s", error.code, error.message);                                          \
        assert_contains(error.message, part);                                                                \
    } while (0)

#define FROM(peer, ...) (&(dtf_recv_args){.struct_size = sizeof(dtf_recv_args), .from = (peer), __VA_ARGS__})
#define TO(peer, ...) (&(dtf_send_args){.struct_size = sizeof(dtf_send_args), .to = (peer), __VA_ARGS__})

/* Two started nodes. Only `worker` knows the other's port. */
struct pair {
    dtf_node *ps, *worker;
};

/* Makes later pairs use what the program's argument names: "shm", "rdma", or by default gRPC. RDMA is on the
 * devices and addresses in DTF_TEST_DEVICE_A and _B and DTF_TEST_ADDRESS_A and _B, and exits with
 * TEST_SKIPPED where they are unset. */
void pair_use_transport(int argc, char **argv);
/* The host, and the config's keys for the transport, of side 0 or 1. */
const char *pair_host(unsigned side);
const char *pair_transport(unsigned side);
int pair_setup(void **state);
int pair_teardown(void **state);

/* A node with the transports of a pair's worker, and no cluster, task or port. */
dtf_node *outsider(void);

/* From a config, which is a format. */
dtf_node *node_from(bool listening, const char *format, ...) __attribute__((format(printf, 2, 3)));
dtf_node *started(dtf_node *node);

/* The context of on_done and on_tensor. */
struct outcome {
    dtf_operation operation;
    unsigned calls;
    dtf_error error;
    dtf_tensor *tensor;
};

void on_done(void *outcome, const dtf_error *error);
void on_tensor(void *outcome, const dtf_error *error, dtf_tensor *tensor);
bool has_ended(struct outcome *outcome);

/* Waits for the callback, and checks that it ran once. */
dtf_code await(struct outcome *outcome, dtf_error *error);

/* A vector of bytes. `*length` is its shape, so it must outlive the result. */
dtf_tensor byte_tensor(void *data, const int64_t *length);

/* Bytes that depend on the seed and don't repeat at any power of two. */
void fill(void *data, size_t size, uint64_t seed);
void *filled(size_t size, uint64_t seed);

/* A counter of the node's, or with `peer`, of that peer's entry. */
int64_t counter(dtf_node *node, const char *peer, const char *name);

/* A counter of the node at that address, which `asker` asks for it. */
int64_t counter_at(dtf_node *asker, const char *address, const char *name);

/* Of a folder, with "." and "..". */
size_t count_entries(const char *path);

/* A socket that listens at an IPv4 HOST:PORT, and says nothing by itself. */
int listen_at(const char *address);

#endif
