/* perf/compare preloads this into perftest on Soft-RoCE. Before it starts its clock, perftest calls rand()
 * for each byte of its buffers, which under emulation takes several times as long as the run. */
#include <stdlib.h>

#define FILLER 0x5a

__attribute__((visibility("default"))) int rand(void)
{
    return FILLER;
}
