#include "tests/fuzz/sim/script.h"

#include "base/clock.h"
#include "base/macros.h"

/* Together they stay far below the hosts' peer_timeout_ms, so no script excuses a session that is lost. */
#define MAX_STEPS 400
#define TIME_STEP_NS (2 * NS_PER_MS)
/* Larger payloads make the fuzzer slow. */
#define MAX_TOTAL_SIZE (3 * MIB)

enum step {
    STEP_FETCH,
    STEP_CANCEL,
    STEP_REPLY,
    STEP_TURN,
    STEP_MOVE,
    STEP_RUN,
    STEP_WAIT,
    STEP_BREAK,
    STEP_RECOVER,
    STEP_LIE,
    STEP_CLOSE,
    STEP_COUNT
};

static void choose_fabric(unsigned bits)
{
    bool keyless = bits & 1;
    sim_fabric.traits = (struct link_traits){.queue_depth = bits & 2 ? 16 : 64,
                                             .max_write = bits & 4 ? 100000 : 5000,
                                             .copies_with_cpu = keyless,
                                             .registers_in_place = !keyless && (bits & 8),
                                             .most_pinned = bits & 64 ? 2 * MIB : GIB,
                                             .has_rails = !keyless && (bits & 128)};
    sim_fabric.lane_count = 1 + (bits >> 4) % SIM_MAX_LANES;
}

static void start_fetch(unsigned end, unsigned flags, struct reader *script, size_t *budget)
{
    static const size_t units[] = {1, 16, 16, 32, 128, 128, 512, SIM_MAX_SIZE / 256};
    size_t size = units[read_u8(script) % COUNT_OF(units)];
    size *= read_u8(script);
    size = MIN(size, *budget);
    *budget -= size;
    uint64_t deadline_ns = flags & 128 ? sim_now + read_u8(script) * TIME_STEP_NS : 0;
    sim_fetch((struct sim_fetch){.end = end, .size = size, .flags = flags, .deadline_ns = deadline_ns});
}

/* Long enough for a new offer, and for a connection to close. */
static void let_recover(unsigned turns)
{
    sim_now += 250 * NS_PER_MS;
    for (unsigned i = 0; i < turns; i++) {
        sim_now += 10 * NS_PER_MS;
        sim_run(1);
    }
}

void script_play(const uint8_t *data, size_t size, void (*lie)(struct reader *script))
{
    struct reader script = reader_of(data, size);
    size_t budget = MAX_TOTAL_SIZE;
    choose_fabric(read_u8(&script));
    sim_open();
    for (unsigned steps = 0; steps < MAX_STEPS && script.left >= 2 && !script.failed; steps++) {
        unsigned code = read_u8(&script);
        unsigned value = read_u8(&script);
        unsigned end = code & 1;
        dtf_plugin *plugin = sim_ends[end].plugin;
        switch ((enum step)(code / 2 % STEP_COUNT)) {
        case STEP_FETCH:
            start_fetch(end, value, &script, &budget);
            break;
        case STEP_CANCEL:
            sim_cancel(value);
            break;
        case STEP_REPLY:
            sim_reply(value % 8);
            break;
        case STEP_TURN:
            sim_loop_turn(plugin->loop);
            break;
        case STEP_MOVE:
            sim_link_move(plugin->link, value % 8, 1 + value / 8);
            break;
        case STEP_RUN:
            sim_run(1 + value % 8);
            break;
        case STEP_WAIT:
            sim_now += value * TIME_STEP_NS;
            break;
        case STEP_BREAK:
            sim_link_break(plugin->link, value & 1, value >> 2, value & 2);
            break;
        case STEP_RECOVER:
            let_recover(value % 16);
            break;
        case STEP_LIE:
            if (lie)
                lie(&script);
            break;
        default:
            if (value == UINT8_MAX)
                sim_close_end(end);
        }
    }
    sim_settle();
    sim_close();
}
