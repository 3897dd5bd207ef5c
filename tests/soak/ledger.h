/* What the soak's supervisor and its nodes share, in memory that outlasts a node. */
#ifndef DTF_TESTS_SOAK_LEDGER_H
#define DTF_TESTS_SOAK_LEDGER_H

#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Even nodes are at one end of the rails and odd ones at the other. */
#define NODES 4
#define RAILS 2
/* These are never killed or frozen for long, so they show leaks, and nothing between them may fail. */
#define LASTING_NODES 2
#define PEER_TIMEOUT_MS 10000

enum method {
    BY_TENSOR,
    BY_BUFFER,
    METHODS
};

/* The tensors that one node sends to another under one name, one at a time and numbered from 1. */
struct stream {
    _Atomic uint64_t offered;
    _Atomic uint64_t delivered;
    _Atomic uint64_t delivered_at;
};

struct ledger {
    uint64_t seed;
    uint64_t began_at;
    atomic_bool ending;
    struct stream streams[NODES][NODES][METHODS];
    _Atomic uint64_t excused_until[NODES]; /* Operations with that node may fail. */
    /* A slow machine may mend a brief fault so late that sessions rightly end. Any operation may fail from
     * when the fault in force is overdue until a while after. */
    _Atomic uint64_t overdue_at;
    _Atomic uint64_t overdue_until;
    _Atomic uint64_t registered_bytes[NODES];
    _Atomic uint64_t reconnects[NODES];
    _Atomic uint64_t tensors;
    _Atomic uint64_t bytes;
    _Atomic uint64_t cancelled;
    _Atomic uint64_t excused;
    _Atomic uint64_t excused_as_overdue;
    _Atomic uint64_t unexplained; /* Failed operations, which fail the run but don't end it. */
    _Atomic uint64_t violations;
};

extern struct ledger *ledger;

void ledger_open(uint64_t seed);
/* Prints a line with the time. A violation also fails the run. */
void ledger_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define ledger_violation(...) (ledger_note("VIOLATION: " __VA_ARGS__), (void)ledger->violations++)

/* Advances `state`, which may start at any value. */
uint64_t draw(uint64_t *state);
uint64_t draw_between(uint64_t *state, uint64_t least, uint64_t most);
void rest_ms(uint64_t ms);

#endif
