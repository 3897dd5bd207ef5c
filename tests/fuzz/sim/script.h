/* Reads a fuzzer's input as a fabric, and steps for the two ends to take on it. */
#ifndef DTF_TESTS_FUZZ_SIM_SCRIPT_H
#define DTF_TESTS_FUZZ_SIM_SCRIPT_H

#include "tests/fuzz/sim/host.h"

/* Opens the session, plays the steps, and closes it. A step that forges calls `lie`, if that is set, which
 * may read on in the script. */
void script_play(const uint8_t *data, size_t size, void (*lie)(struct reader *script));

#endif
