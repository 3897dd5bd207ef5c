/* The transfers of one check, in a step of their own.
 *
 * The first failure is kept, and aborts the step at both ends. Later transfers then fail at once, so a check
 * needs no error handling of its own. Several threads may share a trial. */
#ifndef DTF_CLI_CHECK_TRIAL_H
#define DTF_CLI_CHECK_TRIAL_H

#include "base/macros.h"
#include "channel.h"

#include <dtf/transfer.h>

#include <pthread.h>

#define TRIAL_MAX_TRANSFERS 10100
#define REGISTERED_SIZE (3 * MIB / 2) /* Two of these fit under the usual `ulimit -l` of 8 MiB. */
#define UNREGISTERED_SIZE (32 * MIB)

enum memory {
    REGISTERED,
    UNREGISTERED,
    MEMORY_KINDS
};

/* The node under test, and its memory. All sources hold the same bytes, at both ends. */
struct subject {
    struct channel *channel;
    dtf_node *node;
    const char *peer;
    uint64_t timeout_ms;
    int64_t steps;
    uint8_t *source[MEMORY_KINDS];
    uint8_t *destination[MEMORY_KINDS];
};

struct transfer {
    struct trial *trial;
    dtf_operation operation;
    size_t rank; /* 1 for the trial's first to end, and so on; 0 while it is pending. */
    dtf_code code;
    char *message;
    dtf_tensor *tensor;
};

struct trial {
    struct subject *subject;
    int64_t step;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t started, ended;
    dtf_error error;
    struct transfer transfers[TRIAL_MAX_TRANSFERS];
};

/* Both ends call this together. Runs `run`, waits for its transfers, and swaps the
 * outcomes. `run` may add to `result`, which is this end's. */
json_t *trial_run(struct subject *subject,
                  void (*run)(struct trial *trial, json_t *result, const void *argument),
                  const void *argument);

/* DTF_DATA_LOSS stands for a broken promise, after which the connection is still of use. */
void trial_fail(struct trial *trial, dtf_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Fails with the error, unless `code` is DTF_OK. Returns whether the trial is still without a failure. */
bool trial_require(struct trial *trial, dtf_code code, const dtf_error *error);

/* A receive from the other end, of what it publishes under `name` or sends with that name and `id`. */
dtf_recv_args trial_args(const struct trial *trial, const char *name, int64_t id);

struct transfer *trial_send(struct trial *trial, const char *name, int64_t id, const void *data, size_t size);

/* With `buffer` NULL, the node allocates the transfer's `tensor`. */
struct transfer *trial_receive(struct trial *trial, dtf_recv_args args, void *buffer, size_t size);

/* Blocks until the transfer has ended. Fails the trial unless that was with `expected` or `also`. */
dtf_code trial_await(struct transfer *transfer, dtf_code expected, dtf_code also);

static inline bool trial_succeeds(struct transfer *transfer)
{
    return trial_await(transfer, DTF_OK, DTF_OK) == DTF_OK;
}

bool trial_is_pending(struct transfer *transfer);

/* The bytes stay published until the node is destroyed. With a `file` they are its first ones. */
void trial_publish(struct trial *trial, const char *name, const void *data, dtf_file *file, size_t size);

/* For transfers that the caller starts itself: this one ends when trial_end is called with it. */
struct transfer *trial_begin(struct trial *trial);
void trial_end(void *transfer, const dtf_error *error);

#endif
