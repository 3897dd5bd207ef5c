/* The soak's supervisor: dtf-soak SECONDS SEED. scripts/soak runs it in the guest. */
#include "base/macros.h"
#include "tests/faults/links.h"
#include "tests/soak/faults.h"
#include "tests/soak/growth.h"
#include "tests/soak/traffic.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define HANG_SECONDS 60
#define HANG_NS (HANG_SECONDS * NS_PER_S)
#define STALE_NS (30 * NS_PER_S) /* Faults pause for a stream that has delivered nothing for this long. */
#define LEAST_CALM_MS 300
#define MOST_CALM_MS 1500
#define POLL_MS 50
/* For each peer, a connection and the candidate for its next. */
#define MOST_QUEUE_PAIRS (NODES * (NODES - 1) * 2 * RAILS * PAIRS_IN_A_SESSION)

static pid_t nodes[NODES];

static void check_nodes_live(void)
{
    for (unsigned i = 0; i < NODES; i++) {
        int status;
        if (waitpid(nodes[i], &status, WNOHANG) == nodes[i])
            ledger_violation("node %u ended by itself, with wait status %#x", i, status);
    }
}

/* A stream that has not delivered since then, or -1. */
static int find_straggler(uint64_t since)
{
    for (int i = 0; i < NODES * NODES * METHODS; i++) {
        int from = i / METHODS / NODES, to = i / METHODS % NODES;
        if (from != to && ledger->streams[from][to][i % METHODS].delivered_at <= since)
            return i;
    }
    return -1;
}

/* No fault is in force meanwhile, so a stream that stays silent hangs. */
static void await_deliveries_since(uint64_t since)
{
    uint64_t deadline = clock_now() + HANG_NS;
    for (int stream; !ledger->violations && (stream = find_straggler(since)) >= 0; rest_ms(POLL_MS)) {
        check_nodes_live();
        if (clock_now() > deadline)
            ledger_violation("a hang: a stream from %d to %d has delivered nothing in %d s without a fault",
                             stream / METHODS / NODES, stream / METHODS % NODES, HANG_SECONDS);
    }
}

static void check_queue_pairs(void)
{
    unsigned count = links_count_queue_pairs();
    ledger_note("%u queue pairs are open", count);
    if (count > MOST_QUEUE_PAIRS)
        ledger_violation("queue pairs have leaked");
}

static void stop_nodes(void)
{
    ledger->ending = true;
    uint64_t deadline = clock_now() + HANG_NS;
    for (unsigned i = 0; i < NODES; i++) {
        int status = 0;
        pid_t ended;
        while ((ended = waitpid(nodes[i], &status, WNOHANG)) == 0 && clock_now() < deadline)
            rest_ms(POLL_MS);
        if (ended == 0)
            ledger_violation("a hang: node %u did not stop within %d s", i, HANG_SECONDS);
        else if (status != 0)
            ledger_violation("node %u stopped with wait status %#x", i, status);
    }
}

static unsigned deal_faults_for(uint64_t seconds)
{
    uint64_t random = ledger->seed;
    uint64_t until = clock_now() + seconds * NS_PER_S;
    unsigned count = 0;
    while (!ledger->violations && clock_now() < until) {
        count += faults_deal(&random, nodes);
        rest_ms(draw_between(&random, LEAST_CALM_MS, MOST_CALM_MS));
        check_nodes_live();
        await_deliveries_since(MAX(clock_now(), STALE_NS) - STALE_NS);
        growth_sample(nodes);
    }
    return count;
}

static void report(unsigned faults)
{
    printf("\n%u faults, with seed %" PRIu64 "\n", faults, ledger->seed);
    faults_print_counts();
    printf("%" PRIu64 " tensors of %" PRIu64 " MiB in all were verified\n", ledger->tensors,
           ledger->bytes / MIB);
    printf("%" PRIu64 " operations were cancelled, and %" PRIu64 " failed with a killed or frozen peer\n",
           ledger->cancelled, ledger->excused);
    printf("%" PRIu64 " failed after a late mend, and %" PRIu64 " without cause\n",
           ledger->excused_as_overdue, ledger->unexplained);
    for (unsigned i = 0; i < LASTING_NODES; i++)
        printf("node %u: %" PRIu64 " reconnects\n", i, ledger->reconnects[i]);
    growth_judge();
}

int main(int argc, char **argv)
{
    uint64_t seconds = argc == 3 ? strtoull(argv[1], NULL, 10) : 0;
    if (seconds == 0) {
        fputs("usage: dtf-soak SECONDS SEED\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    links_take(RAILS);
    /* A fault must be mended on time, however busy the nodes are. */
    setpriority(PRIO_PROCESS, 0, PRIO_MIN);
    ledger_open(strtoull(argv[2], NULL, 10));
    for (unsigned i = 0; i < NODES; i++)
        nodes[i] = traffic_start(i);
    await_deliveries_since(clock_now());
    unsigned faults = deal_faults_for(seconds);
    await_deliveries_since(clock_now());
    check_queue_pairs();
    stop_nodes();
    report(faults);
    bool failed = ledger->violations || ledger->unexplained;
    puts(failed ? "FAILED: see the lines with VIOLATION" : "passed");
    return failed;
}
