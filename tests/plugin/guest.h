/* The guest's network and its Soft-RoCE devices. Rail 0 joins rxe0 (rail0a) and rxe1 (rail0b), and rail 1
 * rxe2 (rail1a) and rxe3 (rail1b). */
#ifndef DTF_TESTS_PLUGIN_GUEST_H
#define DTF_TESTS_PLUGIN_GUEST_H

#include "tests/plugin/rig.h"

#define GUEST_RAILS_A "devices=rxe0,rxe2"
#define GUEST_RAILS_B "devices=rxe1,rxe3"

/* As rig_begin, but also false outside a guest that has this many rails. DTF_TEST_ONLY may hold a pattern
 * for the tests to run. */
bool guest_begin(int argc, char **argv, unsigned rails);

/* The command must succeed. */
void shell(const char *command);
/* Repeats the command until it succeeds. */
void shell_until(const char *command);
/* The kernel caches its counters for 10 ms, which this waits out. */
uint64_t device_counter(const char *device, const char *name);

/* A cmocka teardown: frees the pair, and brings the links up again with no shaping. */
int guest_teardown(void **state);
#define guest_test(function) cmocka_unit_test_teardown(function, guest_teardown)

/* Moves enough for the session to want its second rail, and waits until both ends have it. */
void guest_widen(struct pair *pair);

/* For the ends that are created from now on, as for an ordinary user. 0 lifts the limit. */
void guest_limit_locked_memory(size_t bytes);

/* Waits until the session has been sent this many payload bytes, or is about to be. */
void wait_for_bytes_sent(struct session *session, uint64_t bytes);

#endif
