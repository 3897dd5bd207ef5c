/* Nodes in processes of their own, which a test commands one line at a time. They are "worker:0" to
 * "worker:2", on the transport that the program's argument names. A tensor's name is its size in bytes.
 *
 *   publish SIZE        publishes such a tensor
 *   send INDEX SIZE     starts a send of one to that worker
 *   sent                replies with the number of sends that have succeeded
 *   receive INDEX SIZE  receives one from that worker, and verifies it
 *   give INDEX SIZE     sends one to that worker, with a timeout of a second
 *   fork                replies with the id of a child that does nothing
 *   warning             replies with the log's last warning
 *   stats               replies with the statistics */
#ifndef DTF_TESTS_FAULTS_PUPPET_H
#define DTF_TESTS_FAULTS_PUPPET_H

#include "tests/control/team.h"

struct puppet_spec {
    unsigned index;
    unsigned timeout_ms; /* peer_timeout_ms; 0 is its default. */
    unsigned lock_kib;   /* If not 0, it runs as an ordinary user with this `ulimit -l`. */
    bool fallback;
};

struct puppet {
    pid_t pid;
    int socket;
};

/* Call it first in main. In a puppet's process it does not return. */
void puppet_main(int argc, char **argv);

/* Its first reply tells whether the node started. */
struct puppet *puppet_spawn(struct puppet_spec spec);
struct puppet *puppet_start(struct puppet_spec spec);
#define puppet_with(...) puppet_start((struct puppet_spec){.index = __VA_ARGS__})
void puppet_kill(struct puppet *puppet);
/* A cmocka teardown. */
int puppets_kill(void **state);

void puppet_tell(const struct puppet *puppet, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool puppet_replies_within(const struct puppet *puppet, unsigned ms);
/* Waits for the next reply. Its text is in `reply` also on success. */
dtf_code puppet_reply(const struct puppet *puppet, dtf_error *reply);
/* For assert_ok and assert_fails. */
#define puppet_do(puppet, ...) (puppet_tell(puppet, __VA_ARGS__), puppet_reply(puppet, &error))
/* The text of a command that must succeed. It lasts until the next call. */
const char *puppet_ask(const struct puppet *puppet, const char *command);

#endif
