/* plugin/transfer/loop.h without a thread or a clock: the caller takes the turns, and moves the time. */
#ifndef DTF_TESTS_FUZZ_SIM_LOOP_H
#define DTF_TESTS_FUZZ_SIM_LOOP_H

#include "plugin/transfer/loop.h"

/* Of all loops. */
extern uint64_t sim_now;

/* False if there was nothing to do. */
bool sim_loop_turn(struct loop *loop);
uint64_t sim_loop_next_timer(const struct loop *loop);

#endif
