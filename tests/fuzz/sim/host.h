/* Two instances of the transfer protocol on the simulated link, with a session that end 0 has offered. The
 * host holds them to the plugin ABI, and aborts if they break it. A buffer is freed the moment that it is the
 * host's again, so that ASan sees any later use. */
#ifndef DTF_TESTS_FUZZ_SIM_HOST_H
#define DTF_TESTS_FUZZ_SIM_HOST_H

#include "plugin/transfer/engine.h"
#include "tests/fuzz/sim/link.h"
#include "tests/fuzz/sim/loop.h"

#define SIM_MAX_FETCHES 48
#define SIM_MAX_SIZE (5 * MIB / 4)

enum sim_flag {
    SIM_EXPECTED = 1,
    SIM_MISTAKEN = 2, /* What is expected has other metadata. */
    SIM_TO_REGISTERED = 4,
    SIM_FROM_REGISTERED = 8,
    SIM_HELD = 16, /* No reply until sim_reply or sim_settle. */
    SIM_ERROR_REPLY = 32,
    SIM_NO_ROOM = 64
};

struct sim_fetch {
    unsigned end;
    size_t size;
    unsigned flags; /* sim_flag bits */
    uint64_t deadline_ns;

    /* The rest is the host's. */
    uint8_t key;
    uint64_t id;
    dtf_buffer buffer;
    bool allocated;
    bool cancelled;
    bool done;
    dtf_error error;
    unsigned copies;
    unsigned requests;
    /* At the sender. */
    bool request_cancelled;
    dtf_code outcome;
};

struct sim_end {
    dtf_plugin *plugin;
    dtf_peer *peer; /* NULL once it is being closed. */
    unsigned connections;
    dtf_error down;
    bool closed;
};

extern struct sim_end sim_ends[2];

/* Set sim_fabric first. Its `forge` is called from the first frame on. */
void sim_open(void);
/* NULL if there have been SIM_MAX_FETCHES, or the end is closed. Valid until the next sim_open. */
struct sim_fetch *sim_fetch(struct sim_fetch order);
/* Fetches the same key again, however many fetches there have been. The caller keeps `copy` until it is done.
 */
void sim_fetch_again(struct sim_fetch *original, struct sim_fetch *copy);
/* These two take any number, and pick a fetch or a held request by it. */
void sim_cancel(unsigned number);
void sim_reply(unsigned number);
void sim_close_end(unsigned end);

/* Takes turns and moves all that is posted, at most `most` times. The time stands still. */
void sim_run(unsigned most);
/* Replies to every request, and lets the time pass until none is left and, unless frames are forged, no
 * fetch.
 */
void sim_settle(void);
/* Closes both ends, and checks that each fetch ended the same way at both. */
void sim_close(void);

#endif
