#include "tests/soak/faults.h"

#include "base/macros.h"
#include "tests/faults/links.h"
#include "tests/soak/traffic.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define LINKS ((uint64_t)2 * RAILS)
#define LEAST_HOLD_MS 200
#define MOST_HOLD_MS 2500
#define OVERDUE_NS (NS_PER_MS * PEER_TIMEOUT_MS / 2)
#define OVERLAP_ONE_IN 3
/* A peer may take the timeout to find a session dead, and as long again over one that it was opening. */
#define EXCUSE_NS (2 * NS_PER_MS * PEER_TIMEOUT_MS)

enum kind {
    LINK_DOWN,
    BLACK_HOLE,
    LOSS,
    DELAY,
    SHORT_FREEZE,
    KILL,
    LONG_FREEZE,
    KINDS
};

static const struct {
    const char *name;
    const char *netem;
} kinds[KINDS] = {[LINK_DOWN] = {"link down", NULL},       [BLACK_HOLE] = {"100% loss", "loss 100%"},
                  [LOSS] = {"2% loss", "loss 2%"},         [DELAY] = {"delay", "delay 30ms"},
                  [SHORT_FREEZE] = {"short freeze", NULL}, [KILL] = {"kill", NULL},
                  [LONG_FREEZE] = {"long freeze", NULL}};

struct fault {
    enum kind kind;
    unsigned target; /* A link or a node. */
};

static unsigned counts[KINDS];
static unsigned overdue_count;

static enum kind next_kind(uint64_t *random)
{
    static enum kind deck[] = {LINK_DOWN,    LINK_DOWN, LINK_DOWN, BLACK_HOLE, BLACK_HOLE,
                               LOSS,         LOSS,      DELAY,     DELAY,      SHORT_FREEZE,
                               SHORT_FREEZE, KILL,      KILL,      LONG_FREEZE};
    static size_t left;
    if (left == 0)
        left = COUNT_OF(deck);
    size_t pick = draw(random) % left--;
    enum kind kind = deck[pick];
    deck[pick] = deck[left];
    deck[left] = kind;
    return kind;
}

static bool is_of_link(enum kind kind)
{
    return kind < SHORT_FREEZE;
}

static bool ends_sessions(enum kind kind)
{
    return kind == KILL || kind == LONG_FREEZE;
}

static struct fault aim(enum kind kind, uint64_t *random)
{
    if (is_of_link(kind))
        return (struct fault){kind, (unsigned)(draw(random) % LINKS)};
    return (struct fault){kind,
                          (unsigned)draw_between(random, ends_sessions(kind) ? LASTING_NODES : 0, NODES - 1)};
}

static void cause(struct fault fault, const pid_t nodes[NODES])
{
    counts[fault.kind]++;
    if (is_of_link(fault.kind))
        ledger_note("%s on %s", kinds[fault.kind].name, link_name(fault.target));
    else
        ledger_note("%s of node %u", kinds[fault.kind].name, fault.target);
    if (ends_sessions(fault.kind))
        ledger->excused_until[fault.target] = CLOCK_NEVER;

    if (fault.kind == LINK_DOWN)
        link_set_up(fault.target, false);
    else if (is_of_link(fault.kind))
        link_impair(fault.target, kinds[fault.kind].netem);
    else
        kill(nodes[fault.target], fault.kind == KILL ? SIGKILL : SIGSTOP);
}

static void mend(struct fault fault, pid_t nodes[NODES])
{
    if (fault.kind == LINK_DOWN) {
        link_set_up(fault.target, true);
    } else if (is_of_link(fault.kind)) {
        link_impair(fault.target, "");
    } else if (fault.kind == KILL) {
        int status = 0;
        waitpid(nodes[fault.target], &status, 0);
        if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
            ledger_violation("node %u had ended by itself, with wait status %#x", fault.target, status);
        nodes[fault.target] = traffic_start(fault.target);
    } else {
        if (fault.kind == LONG_FREEZE)
            rest_ms(PEER_TIMEOUT_MS);
        kill(nodes[fault.target], SIGCONT);
    }
    if (ends_sessions(fault.kind))
        ledger->excused_until[fault.target] = clock_now() + EXCUSE_NS;
}

static void end_brief_faults(void)
{
    if (clock_now() > ledger->overdue_at) {
        overdue_count++;
        ledger_note("that was mended late");
        ledger->overdue_until = clock_now() + PEER_TIMEOUT_MS * NS_PER_MS;
    }
    ledger->overdue_at = CLOCK_NEVER;
}

unsigned faults_deal(uint64_t *random, pid_t nodes[NODES])
{
    struct fault faults[2] = {aim(next_kind(random), random)};
    unsigned count = 1;
    if (draw(random) % OVERLAP_ONE_IN == 0)
        faults[count++] = aim(draw(random) % SHORT_FREEZE, random);
    ledger->overdue_at = clock_now() + OVERDUE_NS;
    for (unsigned i = 0; i < count; i++)
        cause(faults[i], nodes);
    rest_ms(draw_between(random, LEAST_HOLD_MS, MOST_HOLD_MS));
    for (unsigned i = 0; i < count; i++)
        if (!ends_sessions(faults[i].kind))
            mend(faults[i], nodes);
    end_brief_faults();
    if (ends_sessions(faults[0].kind))
        mend(faults[0], nodes);
    return count;
}

void faults_print_counts(void)
{
    for (unsigned kind = 0; kind < KINDS; kind++)
        printf("  %-14s %u\n", kinds[kind].name, counts[kind]);
    printf("%u times this machine was too slow to mend them on time\n", overdue_count);
}
