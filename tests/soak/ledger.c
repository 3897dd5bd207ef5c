#include "tests/soak/ledger.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct ledger *ledger;

void ledger_open(uint64_t seed)
{
    ledger = mmap(NULL, sizeof *ledger, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (ledger == MAP_FAILED) {
        perror("map the ledger");
        exit(1);
    }
    ledger->seed = seed;
    ledger->overdue_at = CLOCK_NEVER;
    ledger->began_at = clock_now();
}

void ledger_note(const char *format, ...)
{
    char line[1400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "%6.1f s  %s\n", (double)(clock_now() - ledger->began_at) / NS_PER_S, line);
}

/* SplitMix64. */
uint64_t draw(uint64_t *state)
{
    uint64_t value = *state += UINT64_C(0x9e3779b97f4a7c15);
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

uint64_t draw_between(uint64_t *state, uint64_t least, uint64_t most)
{
    return least + draw(state) % (most - least + 1);
}

void rest_ms(uint64_t ms)
{
    struct timespec time = clock_timespec(ms * NS_PER_MS);
    while (nanosleep(&time, &time) != 0)
        continue;
}
