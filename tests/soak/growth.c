#include "tests/soak/growth.h"

#include "base/macros.h"
#include "tests/faults/usage.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_SAMPLES 4096

enum gauge {
    MEMORY,
    REGISTERED,
    DESCRIPTORS,
    THREADS,
    GAUGES
};

/* The slack is what a pool may add, or the sessions that are between two connections. */
static const struct {
    const char *name;
    uint64_t slack;
} gauges[GAUGES] = {[MEMORY] = {"resident KiB", 24576},
                    [REGISTERED] = {"registered KiB", 32768},
                    [DESCRIPTORS] = {"descriptors", 6},
                    [THREADS] = {"threads", 4}};

static uint64_t samples[LASTING_NODES][GAUGES][MAX_SAMPLES];
static size_t count;

/* A long run keeps every second sample, then every fourth, and so on. */
static bool make_room(void)
{
    static uint64_t calls, stride = 1;
    if (calls++ % stride != 0)
        return false;
    if (count < MAX_SAMPLES)
        return true;
    count /= 2;
    stride *= 2;
    for (unsigned node = 0; node < LASTING_NODES; node++)
        for (unsigned gauge = 0; gauge < GAUGES; gauge++)
            for (size_t i = 0; i < count; i++)
                samples[node][gauge][i] = samples[node][gauge][2 * i];
    return true;
}

void growth_sample(const pid_t nodes[NODES])
{
    if (!make_room())
        return;
    for (unsigned node = 0; node < LASTING_NODES; node++) {
        samples[node][MEMORY][count] = usage_status(nodes[node], "RssAnon:");
        samples[node][REGISTERED][count] = ledger->registered_bytes[node] / KIB;
        samples[node][DESCRIPTORS][count] = usage_descriptors(nodes[node]);
        samples[node][THREADS][count] = usage_status(nodes[node], "Threads:");
    }
    count++;
}

static int compare(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static uint64_t median_of_quarter(uint64_t *values, size_t quarter)
{
    size_t first = count * quarter / 4, length = count * (quarter + 1) / 4 - first;
    qsort(values + first, length, sizeof *values, compare);
    return values[first + length / 2];
}

void growth_judge(void)
{
    for (unsigned node = 0; node < LASTING_NODES; node++) {
        for (unsigned gauge = 0; gauge < GAUGES; gauge++) {
            uint64_t early = median_of_quarter(samples[node][gauge], 1);
            uint64_t late = median_of_quarter(samples[node][gauge], 3);
            printf("node %u: %-14s %7" PRIu64 " early, %7" PRIu64 " late\n", node, gauges[gauge].name, early,
                   late);
            if (late > early + gauges[gauge].slack)
                ledger_violation("node %u's %s grew", node, gauges[gauge].name);
        }
    }
}
