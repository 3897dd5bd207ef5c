#include "conformance.h"

#include "base/clock.h"
#include "base/thread.h"
#include "cli/message.h"
#include "cli/statistics.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define POISON 0xa5
#define GUARD ((size_t)61) /* Odd, so that destinations are unaligned. */
#define LARGEST (MIB + 300 * KIB + 7)
#define SMALL ((size_t)8)
#define MANY 10000
#define OVERTAKERS 2
#define OVERTAKING_ATTEMPTS 8
#define RACES 24
#define THREADS 4
#define PER_THREAD 40

static const size_t sizes[] = {0, 1, 2048, 2049, 4096, 4097, 64 * KIB, 256 * KIB + 1, MIB, LARGEST};
static const size_t memory_sizes[MEMORY_KINDS] = {REGISTERED_SIZE, UNREGISTERED_SIZE};
static const char *const memory_names[] = {"registered", "unregistered", "the node's"};

static void require_bytes(struct trial *trial, const uint8_t *got, size_t offset, size_t size,
                          const char *what)
{
    const uint8_t *sent = trial->subject->source[UNREGISTERED] + offset;
    if (size == 0 || memcmp(got, sent, size) == 0)
        return;
    size_t at = 0;
    while (at < size - 1 && got[at] == sent[at])
        at++;
    trial_fail(trial, DTF_DATA_LOSS, "%s: byte %zu of %zu is 0x%02x, not 0x%02x", what, at, size, got[at],
               sent[at]);
}

static void require_poison(struct trial *trial, const uint8_t *memory, size_t size, const char *what)
{
    if (memory[0] != POISON || memcmp(memory, memory + 1, size - 1) != 0)
        trial_fail(trial, DTF_DATA_LOSS, "%s was written", what);
}

/* Receives the `size` bytes that start at `offset` in the other end's source, between guard bytes. */
static void receive_guarded(struct trial *trial, dtf_recv_args args, uint8_t *memory, size_t offset,
                            size_t size, const char *what)
{
    memset(memory, POISON, size + 2 * GUARD);
    if (!trial_succeeds(trial_receive(trial, args, memory + GUARD, size)))
        return;
    require_bytes(trial, memory + GUARD, offset, size, what);
    require_poison(trial, memory, GUARD, "the memory before a buffer");
    require_poison(trial, memory + GUARD + size, GUARD, "the memory after a buffer");
}

static void receive_allocated(struct trial *trial, dtf_recv_args args, size_t offset, size_t size,
                              const char *what)
{
    struct transfer *transfer = trial_receive(trial, args, NULL, 0);
    if (!trial_succeeds(transfer))
        return;
    dtf_tensor *tensor = transfer->tensor;
    if (tensor->dtype == DTF_UINT8 && tensor->rank == 1 && tensor->shape[0] == (int64_t)size &&
        tensor->size == size)
        require_bytes(trial, tensor->data, offset, size, what);
    else
        trial_fail(trial, DTF_DATA_LOSS, "%s: a tensor of %zu bytes came with another type or shape", what,
                   size);
    dtf_tensor_free(tensor);
    transfer->tensor = NULL;
}

static void send_source(struct trial *trial, const char *name, enum memory from, size_t offset, size_t size)
{
    trial_succeeds(trial_send(trial, name, (int64_t)offset, trial->subject->source[from] + offset, size));
}

/* Tells the other end, in await_cue, that it may go on. */
static void give_cue(struct trial *trial)
{
    send_source(trial, "cue", UNREGISTERED, 0, 1);
}

static void await_cue(struct trial *trial)
{
    receive_allocated(trial, trial_args(trial, "cue", 0), 0, 1, "one byte");
}

static void prepare_memory(struct trial *trial)
{
    struct subject *subject = trial->subject;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (enum memory kind = 0; kind < MEMORY_KINDS; kind++) {
        uint32_t *words = aligned_alloc(page, memory_sizes[kind]);
        subject->source[kind] = (uint8_t *)words;
        subject->destination[kind] = aligned_alloc(page, memory_sizes[kind]);
        if (!words || !subject->destination[kind]) {
            trial_fail(trial, DTF_RESOURCE_EXHAUSTED, "out of memory");
            return;
        }
        /* No two words are alike, so bytes that land in the wrong place show. */
        for (uint32_t i = 0; i < memory_sizes[kind] / sizeof *words; i++)
            words[i] = htole32((i + 1) * UINT32_C(0x01030507));
    }
    dtf_buffer regions[] = {{sizeof *regions, .access = DTF_ACCESS_SEND, .data = subject->source[REGISTERED],
                             .size = REGISTERED_SIZE},
                            {sizeof *regions, .access = DTF_ACCESS_RECEIVE,
                             .data = subject->destination[REGISTERED], .size = REGISTERED_SIZE}};
    dtf_error error;
    for (size_t i = 0; i < COUNT_OF(regions); i++)
        trial_require(trial, dtf_register_memory(subject->node, &regions[i], &error), &error);
    trial_publish(trial, "small", subject->source[REGISTERED], NULL, SMALL);
    trial_publish(trial, "medium", subject->source[REGISTERED], NULL, LARGEST);
    trial_publish(trial, "large", subject->source[UNREGISTERED], NULL, UNREGISTERED_SIZE);
}

void conformance_free_memory(struct subject *subject)
{
    for (enum memory kind = 0; kind < MEMORY_KINDS; kind++) {
        free(subject->source[kind]);
        free(subject->destination[kind]);
    }
}

/* Each source goes to each kind of destination, and to memory that the node allocates. */
#define ROUTES ((size_t)MEMORY_KINDS * (MEMORY_KINDS + 1))

static void send_sizes(struct trial *trial)
{
    for (size_t i = 0; i < COUNT_OF(sizes) * ROUTES; i++)
        send_source(trial, "sizes", i % MEMORY_KINDS, i, sizes[i / ROUTES]);
}

static void receive_sizes(struct trial *trial)
{
    for (size_t i = 0; i < COUNT_OF(sizes) * ROUTES; i++) {
        size_t to = i % ROUTES / MEMORY_KINDS;
        char what[64];
        snprintf(what, sizeof what, "%s to %s memory", memory_names[i % MEMORY_KINDS], memory_names[to]);
        dtf_recv_args args = trial_args(trial, "sizes", (int64_t)i);
        if (to < MEMORY_KINDS)
            receive_guarded(trial, args, trial->subject->destination[to], i, sizes[i / ROUTES], what);
        else
            receive_allocated(trial, args, i, sizes[i / ROUTES], what);
    }
}

static void send_file(struct trial *trial)
{
    int fd = memfd_create("check", MFD_CLOEXEC);
    dtf_file *file;
    dtf_error error;
    if (fd < 0 || write(fd, trial->subject->source[UNREGISTERED], LARGEST) != (ssize_t)LARGEST) {
        trial_fail(trial, DTF_RESOURCE_EXHAUSTED, "make a file in memory: %m");
    } else if (trial_require(trial, dtf_file_open(trial->subject->node, fd, "check", &file, &error),
                             &error)) {
        trial_publish(trial, "file", NULL, file, LARGEST);
        dtf_file_close(file);
        give_cue(trial);
        await_cue(trial);
        dtf_unpublish(trial->subject->node, "file", NULL);
    }
    if (fd >= 0)
        close(fd);
}

static void receive_file(struct trial *trial)
{
    await_cue(trial);
    for (enum memory to = 0; to < MEMORY_KINDS; to++)
        receive_guarded(trial, trial_args(trial, "file", 0), trial->subject->destination[to], 0, LARGEST,
                        "a file");
    give_cue(trial);
}

static const size_t unexpected_sizes[] = {100, 100000, 99999};

static void send_unexpected(struct trial *trial)
{
    for (size_t i = 0; i < COUNT_OF(unexpected_sizes); i++)
        send_source(trial, "shape", REGISTERED, i, unexpected_sizes[i]);
}

static void receive_unexpected(struct trial *trial)
{
    uint8_t *memory = trial->subject->destination[REGISTERED];
    for (size_t i = 0; i < COUNT_OF(unexpected_sizes); i++) {
        size_t size = unexpected_sizes[i];
        dtf_recv_args args = trial_args(trial, "shape", (int64_t)i);
        memset(memory, POISON, size + 1);
        trial_await(trial_receive(trial, args, memory, i % 2 ? size - 1 : size + 1), DTF_INVALID_ARGUMENT,
                    DTF_INVALID_ARGUMENT);
        receive_allocated(trial, args, i, size, "a new shape");
        require_poison(trial, memory, size + 1, "a buffer of the wrong size");
    }
}

static void receive_error(struct trial *trial)
{
    dtf_recv_args args = trial_args(trial, "absent", 0);
    args.published_only = true;
    trial_await(trial_receive(trial, args, trial->subject->destination[REGISTERED], MIB), DTF_NOT_FOUND,
                DTF_NOT_FOUND);
}

static void send_many(struct trial *trial)
{
    await_cue(trial);
    send_source(trial, "many", REGISTERED, (MANY - 1) * SMALL, SMALL);
    await_cue(trial);
    struct transfer *sends[MANY - 1];
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        sends[i] = trial_send(trial, "many", (int64_t)(i * SMALL),
                              trial->subject->source[REGISTERED] + i * SMALL, SMALL);
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        trial_succeeds(sends[i]);
}

static void receive_many(struct trial *trial)
{
    uint8_t *memory = trial->subject->destination[REGISTERED];
    memset(memory, POISON, MANY * SMALL);
    struct transfer *receives[MANY];
    for (size_t i = 0; i < MANY; i++)
        receives[i] =
            trial_receive(trial, trial_args(trial, "many", (int64_t)(i * SMALL)), memory + i * SMALL, SMALL);
    give_cue(trial);
    if (trial_succeeds(receives[MANY - 1]) && !trial_is_pending(receives[0]))
        trial_fail(trial, DTF_DATA_LOSS, "a receive ended before its tensor was sent");
    give_cue(trial);
    for (size_t i = 0; i < MANY; i++)
        trial_succeeds(receives[i]);
    require_bytes(trial, memory, 0, MANY * SMALL, "the small tensors side by side");
}

static void receive_small(struct trial *trial, uint8_t *memory)
{
    receive_guarded(trial, trial_args(trial, "small", 0), memory, 0, SMALL, "a small tensor");
}

/* A card moves the large tensor within one time slice, which this thread may lose, so it has several tries.
 */
static void receive_overtaking(struct trial *trial)
{
    uint8_t *const *memory = trial->subject->destination;
    for (int attempt = 0; attempt < OVERTAKING_ATTEMPTS; attempt++) {
        memset(memory[UNREGISTERED], POISON, UNREGISTERED_SIZE);
        struct transfer *large =
            trial_receive(trial, trial_args(trial, "large", 0), memory[UNREGISTERED], UNREGISTERED_SIZE);
        for (int i = 0; i < OVERTAKERS; i++)
            receive_small(trial, memory[REGISTERED]);
        bool overtaken = trial_is_pending(large);
        if (!trial_succeeds(large))
            return;
        require_bytes(trial, memory[UNREGISTERED], 0, UNREGISTERED_SIZE, "the large tensor");
        if (overtaken)
            return;
    }
    trial_fail(trial, DTF_DATA_LOSS, "the large tensor came first in all of %d attempts",
               OVERTAKING_ATTEMPTS);
}

static void send_late(struct trial *trial)
{
    await_cue(trial);
    for (size_t i = 0; i < 3; i++)
        send_source(trial, "late", REGISTERED, i, MIB);
}

static void receive_given_up(struct trial *trial)
{
    uint8_t *const *memory = trial->subject->destination;
    uint8_t *kept = memory[UNREGISTERED] + 2 * MIB;
    memset(kept, POISON, MIB);
    dtf_recv_args hasty = trial_args(trial, "late", 2);
    hasty.timeout_ms = 100;
    struct transfer *patient = trial_receive(trial, trial_args(trial, "late", 0), kept, MIB);
    struct transfer *cancelled = trial_receive(trial, trial_args(trial, "late", 1), memory[REGISTERED], MIB);
    trial_await(trial_receive(trial, hasty, memory[UNREGISTERED], MIB), DTF_DEADLINE_EXCEEDED,
                DTF_DEADLINE_EXCEEDED);
    dtf_cancel(trial->subject->node, cancelled->operation);
    trial_await(cancelled, DTF_CANCELLED, DTF_CANCELLED);
    give_cue(trial);
    if (trial_succeeds(patient))
        require_bytes(trial, kept, 0, MIB, "the receive that kept waiting");
    for (size_t i = 1; i < 3; i++)
        receive_guarded(trial, trial_args(trial, "late", (int64_t)i), memory[REGISTERED], i, MIB,
                        "a second receive");
}

static void receive_racing(struct trial *trial)
{
    uint8_t *const *memory = trial->subject->destination;
    for (unsigned i = 0; i < RACES; i++) {
        uint8_t *buffer = memory[i % MEMORY_KINDS];
        bool cancels = i % 3 != 0;
        dtf_recv_args args = trial_args(trial, "medium", i);
        args.timeout_ms = cancels ? 0 : 1 + i / 3;
        struct transfer *transfer = trial_receive(trial, args, buffer, LARGEST);
        if (cancels) {
            /* From 4 us to 8 ms, to meet the write on a card and on an emulator alike. */
            struct timespec pause = clock_timespec(4 * NS_PER_US << i / 2);
            nanosleep(&pause, NULL);
            dtf_cancel(trial->subject->node, transfer->operation);
        }
        if (trial_await(transfer, DTF_OK, cancels ? DTF_CANCELLED : DTF_DEADLINE_EXCEEDED) == DTF_OK)
            require_bytes(trial, buffer, 0, LARGEST, "a receive that won the race");
        memset(buffer, POISON, LARGEST);
        /* A late write would land while as much again takes the same way. */
        receive_guarded(trial, trial_args(trial, "medium", RACES + i), memory[UNREGISTERED] + 2 * MIB, 0,
                        LARGEST, "the next receive");
        require_poison(trial, buffer, LARGEST, "the buffer of a receive that had ended");
    }
}

struct worker {
    pthread_t thread;
    struct trial *trial;
    size_t index;
};

static void *send_and_receive(void *argument)
{
    const struct worker *worker = argument;
    struct trial *trial = worker->trial;
    const struct subject *subject = trial->subject;
    for (size_t i = 0; i < PER_THREAD; i++) {
        size_t id = worker->index * PER_THREAD + i;
        size_t size = i % 10 == 0 ? 300 * KIB + id : id * 7919 % 9000;
        struct transfer *send =
            trial_send(trial, "threads", (int64_t)id, subject->source[i % 5 == 0] + id, size);
        uint8_t *memory = subject->destination[i % 3 == 0] + worker->index * (REGISTERED_SIZE / THREADS);
        receive_guarded(trial, trial_args(trial, "threads", (int64_t)id), memory, id, size,
                        "one of the threads");
        trial_succeeds(send);
    }
    return NULL;
}

static void use_threads(struct trial *trial)
{
    struct worker workers[THREADS];
    size_t count = 0;
    for (dtf_error error; count < THREADS; count++) {
        workers[count] = (struct worker){.trial = trial, .index = count};
        if (thread_start(&workers[count].thread, "dtf-check", send_and_receive, &workers[count], &error)) {
            trial_require(trial, error.code, &error);
            break;
        }
    }
    while (count > 0)
        pthread_join(workers[--count].thread, NULL);
}

static void count_payloads(struct trial *trial)
{
    json_t *statistics;
    dtf_error error;
    if (!trial_require(trial, statistics_get(trial->subject->node, NULL, 0, &statistics, &error), &error))
        return;
    uint64_t over_rdma = 0, over_grpc = 0;
    size_t i;
    const json_t *peer;
    json_array_foreach(json_object_get(statistics, "peers"), i, peer) {
        over_grpc += statistics_count(peer, "grpc_payload_bytes");
        if (strcmp(statistics_text(peer, "transport"), "rdma") == 0)
            over_rdma += statistics_count(peer, "bytes_received");
    }
    if (over_grpc > 0 || over_rdma == 0)
        trial_fail(trial, DTF_DATA_LOSS, "%" PRIu64 " bytes went over gRPC, and %" PRIu64 " came over RDMA",
                   over_grpc, over_rdma);
    json_decref(statistics);
}

/* A check runs once in each direction, or just once if both ends do the same. Without `send`, the receiver
 * uses what prepare_memory has published. */
static const struct check {
    const char *name;
    void (*send)(struct trial *trial);
    void (*receive)(struct trial *trial);
} checks[] = {
    {"memory registers", prepare_memory, prepare_memory},
    {"every size moves between every kind of memory", send_sizes, receive_sizes},
    {"a file is a source", send_file, receive_file},
    {"an unexpected shape leaves the buffer alone", send_unexpected, receive_unexpected},
    {"the sender's error arrives", NULL, receive_error},
    {"the last of 10,000 pending receives can end first", send_many, receive_many},
    {"small tensors don't wait behind a large one", NULL, receive_overtaking},
    {"a cancel or a deadline ends only its own receive", send_late, receive_given_up},
    {"cancels and deadlines that race with writes leave the buffer alone", NULL, receive_racing},
    {"threads send and receive at once", use_threads, use_threads},
    {"no payload used gRPC", count_payloads, count_payloads},
};

struct turn {
    const struct check *check;
    enum side receiver;
};

static void take_turn(struct trial *trial, json_t *result, const void *argument)
{
    (void)result;
    const struct turn *turn = argument;
    if (turn->receiver == trial->subject->channel->end->side)
        turn->check->receive(trial);
    else if (turn->check->send)
        turn->check->send(trial);
}

static void run_check(struct subject *subject, const struct check *check, json_t *row, bool *usable)
{
    json_t *cause = NULL;
    int turns = check->send == check->receive ? 1 : SIDES;
    for (int i = 0; i < turns && !cause && *usable; i++) {
        json_t *both = trial_run(subject, take_turn, &(struct turn){check, (enum side)i});
        enum side side;
        const json_t *failure = channel_failure(both, &side);
        if (failure)
            cause = json_sprintf("at the %s: %s", side_name(side), statistics_text(failure, "error"));
        /* After any other failure, each later check could take a whole timeout. */
        *usable =
            !subject->channel->error.code && (!failure || statistics_count(failure, "code") == DTF_DATA_LOSS);
        json_decref(both);
    }
    if (cause)
        json_object_update_new(row, json_pack("{ss so}", "result", "FAIL", "cause", cause));
    else if (*usable)
        json_object_set_new(row, "result", json_string("pass"));
}

json_t *conformance_run(struct subject *subject, bool *usable)
{
    json_t *rows = json_array();
    *usable = true;
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        json_t *row = json_pack("{ss}", "name", checks[i].name);
        if (*usable) {
            message_print(stderr, "checking that %s", checks[i].name);
            run_check(subject, &checks[i], row, usable);
        }
        json_array_append_new(rows, row);
    }
    return rows;
}
