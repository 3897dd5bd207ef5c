/* Random fetches, cancels and deadlines on several sessions, both ways, while faults break their connections.
 * DTF_TEST_SEED chooses the fetches and the faults, though not their timing, and DTF_TEST_RECONNECTS the
 * length of the run. */
#include "tests/plugin/rig.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define SESSIONS 3
#define SLOTS 22
#define GUARD 64
#define MAX_OFFSET 4096
#define FILE_SIZE (7 * MIB)
#define DEFAULT_RECONNECTS 12
/* A slow machine makes do with fewer reconnects. */
#define NS_PER_RECONNECT (600 * NS_PER_MS)
/* How long a buffer lies poisoned before it is used again. */
#define REST_NS (2 * NS_PER_MS)

/* The place of one fetch at a time, in both of an end's memories. */
struct slot {
    uint8_t *memories[2];
    size_t capacity;
    struct session *session; /* NULL while it rests. */
    struct fetch fetch;
    unsigned began_on;
    bool cancelled;
    /* 0 for never. */
    uint64_t release_at;
    uint64_t cancel_at;
    uint64_t rests_until;
};

static struct {
    struct pair *pair;
    struct session sessions[SESSIONS][2]; /* At a, and at b. */
    struct slot slots[2][SLOTS];
    size_t started[2];
    size_t succeeded[2];
    size_t spanned; /* Those that succeeded on a later connection than they began on. */
    uint64_t random;

    void (*make_fault)(uint64_t *random);
    pthread_t faults;
    atomic_bool has_faults;
    atomic_bool command_failed;
} run;

static uint64_t setting(const char *name, uint64_t otherwise)
{
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

static uint64_t below(uint64_t *random, uint64_t limit)
{
    *random = *random * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*random >> 32) % limit;
}

static uint64_t pick(uint64_t limit)
{
    return below(&run.random, limit);
}

static struct end *end_at(unsigned side)
{
    return side ? &run.pair->b : &run.pair->a;
}

static uint64_t pick_size(size_t most)
{
    static const uint64_t edges[] = {1, 2048, 4096, 64 * KIB, 256 * KIB, MIB, 4 * MIB};
    uint64_t edge = edges[pick(COUNT_OF(edges))] + pick(3) - 1;
    uint64_t kind = pick(4);
    return kind == 0 ? MIN(edge, most) : kind == 1 ? pick(8 * KIB) : pick(most + 1);
}

static uint64_t soon(void)
{
    return clock_now() + pick(pick(2) ? NS_PER_MS : 40 * NS_PER_MS);
}

static void pick_fetch(struct slot *slot)
{
    static const uint8_t sources[] = {FROM_REGISTERED, FROM_REGISTERED, FROM_PLAIN, FROM_FILE};
    struct fetch *fetch = &slot->fetch;
    *fetch = (struct fetch){0};
    fetch->order.size = pick_size(slot->capacity - GUARD);
    fetch->order.offset = (uint32_t)pick(MAX_OFFSET);
    fetch->order.metadata_size = (uint16_t)(1 + pick(pick(8) ? 64 : DTF_PLUGIN_MAX_METADATA));
    fetch->order.metadata_byte = (uint8_t)pick(256);
    fetch->order.source = pick(20) ? sources[pick(COUNT_OF(sources))] : FROM_ERROR;
    fetch->order.hold = pick(3) == 0;
    fetch->key_size = pick(8) ? 0 : pick(DTF_PLUGIN_MAX_KEY + 1);
    uint64_t memory = pick(2);
    fetch->expect_in = pick(5) ? slot->memories[memory] : NULL;
    fetch->room = pick(20) ? slot->memories[1 - memory] : NULL;
    fetch->metadata_error = pick(8) == 0;
    fetch->size_error = pick(8) == 0;
}

static unsigned connections_of(const struct session *session)
{
    rig_lock();
    unsigned count = session->connections;
    rig_unlock();
    return count;
}

static void check_rested(const struct slot *slot, size_t size)
{
    assert_true(rig_is_poisoned(slot->memories[0], size));
    assert_true(rig_is_poisoned(slot->memories[1], size));
    assert_in_range(slot->fetch.completions, slot->fetch.id != 0, 1);
}

static void start(struct slot *slot, unsigned side)
{
    check_rested(slot, slot->fetch.order.size + GUARD);
    pick_fetch(slot);
    uint64_t fate = pick(6);
    slot->cancelled = false;
    slot->cancel_at = fate == 0 ? soon() : 0;
    slot->fetch.deadline_ns = fate == 1 ? soon() : 0;
    /* rig_release would wait for ever for a request that a deadline has ended. */
    slot->release_at = slot->fetch.order.hold && fate != 1 ? soon() : 0;
    slot->session = &run.sessions[pick(SESSIONS)][side];
    slot->began_on = connections_of(slot->session);
    run.started[side]++;
    fetch_start(slot->session, &slot->fetch);
}

static bool has_reason_to_fail(const struct slot *slot)
{
    const struct fetch *fetch = &slot->fetch;
    switch (fetch->error.code) {
    case DTF_CANCELLED:
        return slot->cancelled;
    case DTF_DEADLINE_EXCEEDED:
        return fetch->deadline_ns && clock_now() >= fetch->deadline_ns;
    case DTF_NOT_FOUND:
        return fetch->order.source == FROM_ERROR;
    case DTF_RESOURCE_EXHAUSTED:
        return fetch->allocations == 1 && !fetch->room;
    default:
        return false;
    }
}

static void finish(struct slot *slot, unsigned side)
{
    struct fetch *fetch = &slot->fetch;
    if (fetch_wait(fetch) == DTF_OK) {
        fetch_check(fetch);
        assert_int_not_equal(fetch->order.source, FROM_ERROR);
        assert_int_equal(fetch->allocations, !fetch->expect_in || fetch->metadata_error || fetch->size_error);
        run.succeeded[side]++;
        run.spanned += connections_of(slot->session) != slot->began_on;
    } else if (!has_reason_to_fail(slot)) {
        fail_msg("a fetch of %" PRIu64 " bytes: %s", fetch->order.size, fetch->error.message);
    }
    /* Only where the payload may have gone, so that a write to any other place shows. */
    uint8_t *landed = fetch->allocations ? fetch->room : fetch->expect_in;
    if (landed)
        memset(landed, RIG_POISON, fetch->order.size);
    slot->session = NULL;
    slot->rests_until = clock_now() + REST_NS;
}

static void tend(struct slot *slot, unsigned side)
{
    struct end *sender = end_at(!side);
    rig_lock();
    bool is_held = slot->release_at && sender->held[slot->fetch.order.number];
    rig_unlock();
    if (is_held && clock_now() >= slot->release_at) {
        rig_release(sender, slot->fetch.order.number);
        slot->release_at = 0;
    }
    if (slot->cancel_at && clock_now() >= slot->cancel_at) {
        ops->cancel(slot->session->peer, slot->fetch.id);
        slot->cancelled = true;
        slot->cancel_at = slot->release_at = 0;
    }
    if (fetch_is_done(&slot->fetch))
        finish(slot, side);
}

/* Returns how many fetches are under way. */
static size_t visit_slots(bool may_start)
{
    size_t busy = 0;
    for (unsigned side = 0; side < 2; side++) {
        for (struct slot *slot = run.slots[side]; slot < run.slots[side] + SLOTS; slot++) {
            if (slot->session)
                tend(slot, side);
            else if (may_start && clock_now() >= slot->rests_until)
                start(slot, side);
            busy += slot->session != NULL;
        }
    }
    rig_sleep_ms(1);
    return busy;
}

static void prepare_end(unsigned side)
{
    struct end *end = end_at(side);
    end->file = memfd_create("pattern", MFD_CLOEXEC);
    assert_int_equal(write(end->file, rig_pattern(), FILE_SIZE), FILE_SIZE);
    memset(end->registered, RIG_POISON, RIG_MEMORY);
    memset(end->plain, RIG_POISON, RIG_MEMORY);
    for (size_t i = 0, at = 0; i < SLOTS; at += run.slots[side][i++].capacity) {
        size_t capacity = i < 2 ? 6 * MIB : i < 6 ? 2 * MIB : 256 * KIB;
        run.slots[side][i] =
            (struct slot){.memories = {end->registered + at, end->plain + at}, .capacity = capacity};
    }
}

static void open_sessions(void)
{
    for (unsigned i = 0; i < SESSIONS; i++) {
        struct session *ends = run.sessions[i];
        unsigned offering = i % 2;
        session_connect(&ends[offering], end_at(offering), &ends[!offering], end_at(!offering));
        assert_string_equal(ends[offering].down.message, "");
        wait_until(ends[!offering].up);
        ends[0].holds = ends[1].holds = i * (RIG_MAX_HELD / SESSIONS);
    }
}

static uint64_t count_reconnects(void)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < SESSIONS; i++)
        count += session_counters(&run.sessions[i][0]).reconnects;
    return count;
}

static bool can_number_more_holds(void)
{
    for (unsigned i = 0; i < SESSIONS; i++)
        if (MAX(run.sessions[i][0].holds, run.sessions[i][1].holds) + SLOTS >=
            (i + 1) * (RIG_MAX_HELD / SESSIONS))
            return false;
    return true;
}

static void *make_faults(void *unused)
{
    uint64_t random = ~setting("DTF_TEST_SEED", 1);
    while (run.has_faults)
        run.make_fault(&random);
    return unused;
}

static void stop_faults(void)
{
    if (atomic_exchange(&run.has_faults, false))
        pthread_join(run.faults, NULL);
}

static void check_books(unsigned side)
{
    struct end *sender = end_at(!side);
    wait_until(sender->delivered + sender->not_taken + sender->lost == sender->requested);
    assert_int_equal(sender->delivered, run.succeeded[side]);
    assert_int_equal(sender->lost, 0);
    assert_in_range(sender->requested, 1, run.started[side]);
    for (size_t i = 0; i < SLOTS; i++)
        check_rested(&run.slots[side][i], run.slots[side][i].capacity);
}

static void exercise(struct pair *pair, void (*make_fault)(uint64_t *random))
{
    uint64_t wanted = setting("DTF_TEST_RECONNECTS", DEFAULT_RECONNECTS);
    run.pair = pair;
    run.random = setting("DTF_TEST_SEED", 1);
    run.make_fault = make_fault;
    prepare_end(0);
    prepare_end(1);
    open_sessions();
    run.has_faults = true;
    assert_int_equal(pthread_create(&run.faults, NULL, make_faults, NULL), 0);
    uint64_t enough_at = clock_now() + wanted * NS_PER_RECONNECT;
    while (can_number_more_holds() && count_reconnects() < wanted &&
           clock_now() < enough_at + (run.spanned ? 0 : RIG_PATIENCE_NS))
        visit_slots(true);
    stop_faults();
    for (uint64_t give_up_at = clock_now() + RIG_PATIENCE_NS; visit_slots(false) > 0;)
        assert_true(clock_now() < give_up_at);
    check_books(0);
    check_books(1);
    print_message("%zu fetches, %zu delivered, %zu of them across %" PRIu64 " reconnects\n",
                  run.started[0] + run.started[1], run.succeeded[0] + run.succeeded[1], run.spanned,
                  count_reconnects());
    assert_false(run.command_failed);
    assert_true(run.spanned > 0);
}

static int end_run(void **state)
{
    stop_faults();
    for (unsigned i = 0; i < SESSIONS; i++) {
        session_close(&run.sessions[i][0]);
        session_close(&run.sessions[i][1]);
    }
    pair_teardown(state);
    memset(&run, 0, sizeof run);
    return 0;
}

static void set_stalled(struct end *end, bool stalled)
{
    rig_lock();
    end->stalled = stalled;
    rig_unlock();
}

/* For longer than the grace period of the other end's cancels, which then reset their connections. */
static void stall_an_end(uint64_t *random)
{
    struct end *end = end_at((unsigned)below(random, 2));
    rig_sleep_ms(20 + (unsigned)below(random, 200));
    set_stalled(end, true);
    rig_sleep_ms(50 + (unsigned)below(random, 100));
    set_stalled(end, false);
}

static void fetches_complete_once_and_whole_through_stalls(void **state)
{
    const char *options = "cancel_grace_ms=40 peer_timeout_ms=60000 poll_us=0";
    exercise(pair_create(state, options, options), stall_an_end);
}

static void shell(const char *command)
{
    if (system(command) != 0) /* NOLINT(cert-env33-c): a fixed command */
        run.command_failed = true;
}

static void break_a_link(uint64_t *random)
{
    static const char *const faults[][2] = {
        {"ip link set rail0a down", "ip link set rail0a up"},
        {"ip link set rail0b down", "ip link set rail0b up"},
        {"ip link set rail1a down", "ip link set rail1a up"},
        {"tc qdisc change dev rail0a root netem limit 10000 loss 100%",
         "tc qdisc change dev rail0a root netem limit 10000 loss 0%"},
        {"tc qdisc change dev rail1b root netem limit 10000 delay 100ms",
         "tc qdisc change dev rail1b root netem limit 10000 delay 0ms"},
    };
    const char *const *fault = faults[below(random, COUNT_OF(faults))];
    rig_sleep_ms(300 + (unsigned)below(random, 700));
    shell(fault[0]);
    rig_sleep_ms((unsigned)below(random, 800));
    shell(fault[1]);
}

static void fetches_complete_once_and_whole_through_link_faults(void **state)
{
    shell("for link in rail0a rail1b; do tc qdisc add dev $link root netem limit 10000; done");
    exercise(pair_create(state, "devices=rxe0,rxe2 peer_timeout_ms=20000",
                         "devices=rxe1,rxe3 peer_timeout_ms=20000 unregistered=copy"),
             break_a_link);
}

static int restore_links(void **state)
{
    end_run(state);
    shell("for link in rail0a rail1b; do tc qdisc del dev $link root; done");
    return run.command_failed;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test_teardown(fetches_complete_once_and_whole_through_stalls, end_run)};
    const struct CMUnitTest in_guest[] = {
        cmocka_unit_test_teardown(fetches_complete_once_and_whole_through_link_faults, restore_links)};
    if (!rig_begin(argc, argv))
        return TEST_SKIPPED;
    if (strcmp(ops->name, "rdma") != 0)
        return cmocka_run_group_tests(anywhere, NULL, NULL);
    if (!getenv("DTF_TEST_GUEST") || access("/sys/class/net/rail1a", F_OK) != 0) {
        puts("skipped: it changes network devices, so it runs only in the guest, with GUEST_RAILS=2");
        return TEST_SKIPPED;
    }
    return cmocka_run_group_tests(in_guest, NULL, NULL);
}
