/* Senders that all have more for one receiver than it can take get equal shares. */
#include "tests/control/team.h"

#include <stdio.h>
#include <unistd.h>

#define SENDERS 16
#define DEPTH 4
#define FAIR_SHARE 40
#define MAX_SIZE (64 * KIB)
/* Makes the receiver the slowest part, so that its choices set the shares, and not the scheduler's. */
#define TAKING_US 500

struct stream {
    struct race *race;
    unsigned sender;
    char *buffer;
};

/* Once it has begun, only the receiver's progress thread touches it. */
struct race {
    dtf_node *receiver;
    size_t size;
    char tasks[SENDERS][16];
    struct stream streams[SENDERS * DEPTH];
    unsigned shares[SENDERS];
    unsigned taken, running;
    dtf_error failure;
    struct outcome over;
};

static void on_taken(void *context, const dtf_error *error);

static void end_stream(struct race *race)
{
    if (--race->running == 0)
        on_done(&race->over, race->failure.code == DTF_OK ? NULL : &race->failure);
}

static void fetch_next(struct stream *stream)
{
    struct race *race = stream->race;
    if (dtf_recv_buf_async(race->receiver, FROM(race->tasks[stream->sender], .name = "x"), stream->buffer,
                           race->size, on_taken, stream, NULL, &race->failure) != DTF_OK)
        end_stream(race);
}

static void on_taken(void *context, const dtf_error *error)
{
    struct stream *stream = context;
    struct race *race = stream->race;
    if (error)
        race->failure = *error;
    if (error || race->taken == SENDERS * FAIR_SHARE) {
        end_stream(race);
        return;
    }
    race->taken++;
    race->shares[stream->sender]++;
    /* A slow receiver is the stimulus. */
    usleep(TAKING_US);
    fetch_next(stream);
}

static void begin(void *context, const dtf_error *error)
{
    struct race *race = context;
    if (error)
        race->failure = *error;
    race->running = COUNT_OF(race->streams);
    for (size_t i = 0; i < COUNT_OF(race->streams); i++)
        fetch_next(&race->streams[i]);
}

static void check_shares(dtf_node **nodes, char *buffers, int64_t size)
{
    static char payload[MAX_SIZE];
    struct race race = {.receiver = nodes[SENDERS], .size = (size_t)size};
    dtf_tensor tensor = byte_tensor(payload, &size);
    for (unsigned i = 0; i < SENDERS; i++) {
        snprintf(race.tasks[i], sizeof race.tasks[i], "worker:%u", i);
        assert_ok(dtf_publish(nodes[i], "x", &tensor, &error));
        assert_ok(dtf_recv_buf(race.receiver, FROM(race.tasks[i], .name = "x"), buffers, race.size, &error));
    }
    for (unsigned i = 0; i < COUNT_OF(race.streams); i++)
        race.streams[i] = (struct stream){&race, i / DEPTH, buffers + i * MAX_SIZE};
    assert_ok(dtf_recv_buf_async(race.receiver, FROM(race.tasks[0], .name = "x"), buffers, race.size, begin,
                                 &race, NULL, &error));
    assert_ok(await(&race.over, &error));
    unsigned least = race.taken, most = 0, squares = 0;
    for (unsigned i = 0; i < SENDERS; i++) {
        least = MIN(least, race.shares[i]);
        most = MAX(most, race.shares[i]);
        squares += race.shares[i] * race.shares[i];
        assert_ok(dtf_unpublish(nodes[i], "x", &error));
    }
    print_message("%zu bytes: shares of %u to %u, where %d is fair\n", race.size, least, most, FAIR_SHARE);
    /* A sender that the scheduler holds up misses a turn. Jain's index is 100 for equal shares. */
    assert_in_range(least, FAIR_SHARE / 4, FAIR_SHARE);
    assert_in_range(100 * race.taken * race.taken, 90 * SENDERS * squares, 100 * SENDERS * squares);
}

static void sixteen_senders_share_one_receiver_fairly(void **state)
{
    (void)state;
    dtf_node *nodes[SENDERS + 1];
    for (unsigned i = 0; i < COUNT_OF(nodes); i++)
        nodes[i] = team_node(COUNT_OF(nodes), i, NULL);
    void *buffers = NULL;
    assert_ok(dtf_alloc(nodes[SENDERS], MAX_SIZE * SENDERS * DEPTH, &buffers, &error));
    check_shares(nodes, buffers, 256);
    check_shares(nodes, buffers, MAX_SIZE);
    dtf_free(nodes[SENDERS], buffers);
    for (unsigned i = COUNT_OF(nodes); i-- > 0;)
        dtf_node_destroy(nodes[i]);
}

int main(int argc, char **argv)
{
    team_main(argc, argv, NULL, 0);
    const struct CMUnitTest tests[] = {cmocka_unit_test(sixteen_senders_share_one_receiver_fairly)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
