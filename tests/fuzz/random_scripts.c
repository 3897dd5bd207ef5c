/* Plays random scripts on the simulation, many times faster than libFuzzer and with any compiler.
 *
 *   test_random_scripts COUNT [FIRST_SEED] */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/sim/script.h"

#include <signal.h>
#include <unistd.h>

#define SCRIPT_SIZE 600

static char last_words[64];

static uint8_t next_byte(uint64_t *random)
{
    *random = *random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint8_t)(*random >> 56);
}

/* Each script draws on a few bytes of its own, so that some lack a kind of step and some are full of it. */
static void play(uint64_t random)
{
    uint8_t palette[64];
    uint8_t script[SCRIPT_SIZE];
    next_byte(&random);
    size_t colours = 8 + next_byte(&random) % (sizeof palette - 8);
    for (size_t i = 0; i < colours; i++)
        palette[i] = next_byte(&random);
    for (size_t i = 0; i < sizeof script; i++)
        script[i] = palette[next_byte(&random) % colours];
    script_play(script, sizeof script, NULL);
}

static void on_abort(int number)
{
    (void)number;
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
}

int main(int argc, char **argv)
{
    require(argc >= 2);
    unsigned long long count = strtoull(argv[1], NULL, 10);
    unsigned long long first = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    require(sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort}, NULL) == 0);
    for (unsigned long long seed = first; seed < first + count; seed++) {
        (void)snprintf(last_words, sizeof last_words, "the seed was %llu\n", seed);
        play(seed);
    }
    return 0;
}
