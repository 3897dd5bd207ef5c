/* Two honest ends, with the order of their fetches, cancels, turns, arrivals and faults left to the fuzzer.
 */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/sim/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    script_play(data, size, NULL);
    return 0;
}
