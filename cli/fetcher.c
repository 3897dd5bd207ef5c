#include "fetcher.h"

#include "message.h"
#include "signals.h"
#include "units.h"
#include "window.h"

#include <dtf/transfer.h>

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/random.h>
#include <unistd.h>

#define MAX_PIECE_SIZE (2 * MEBIBYTE)
#define MAX_BYTES_IN_FLIGHT (16 * MEBIBYTE)
#define MAX_PIECES_IN_FLIGHT 256
/* When the disk is the slower side there is never a wait in which to notice a signal. */
#define PIECES_PER_SIGNAL_CHECK 16
/* The node's own deadline for connecting comes first by this much, since its error names the cause. */
#define CONNECT_GRACE_MS 2000
#define RECONNECT_PAUSE_MS 100
#define WAIT_STEP_MS 250

_Static_assert(2 * MAX_PIECE_SIZE <= MAX_BYTES_IN_FLIGHT, "an empty window must have room for any piece");

struct piece {
    struct fetcher *fetcher;
    struct fetch fetch;
    uint64_t start; /* Within the tensor. */
    uint64_t size;
    struct window_place place;
    dtf_operation operation;
    bool arrived, failed; /* Under the lock. */
    dtf_tensor *tensor;   /* Of a RecvTensor that has arrived. */
};

struct fetcher {
    dtf_node *node;
    struct fetcher_options options;
    int64_t step; /* Random, since a TensorFlow task keeps a snapshot for each. */
    char *ring;   /* For RecvBuf. */
    struct window window;
    uint64_t started; /* Counts of pieces. Those between the two are in flight. */
    uint64_t retired;
    struct piece pieces[MAX_PIECES_IN_FLIGHT];
    struct piece probe;
    int wakeup;
    const char *witness; /* NULL while a lost server is the end. */
    int patience_ms;
    double give_up_at; /* 0 unless the server was lost and no piece has been stored since. */

    pthread_mutex_t lock;
    bool sleeping;
    bool recalling;    /* The pieces in flight are being cancelled, so their failures are no news. */
    dtf_error failure; /* The first. */
};

dtf_code fetcher_create(dtf_node *node, const struct fetcher_options *options, struct fetcher **fetcher,
                        dtf_error *error)
{
    struct fetcher *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    self->node = node;
    self->options = *options;
    self->window.capacity = MAX_BYTES_IN_FLIGHT;
    pthread_mutex_init(&self->lock, NULL);
    self->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    dtf_code code = self->wakeup >= 0 ? DTF_OK : FAIL(error, DTF_RESOURCE_EXHAUSTED, "eventfd: %m");
    if (code == DTF_OK && getrandom(&self->step, sizeof self->step, 0) != sizeof self->step)
        code = FAIL(error, DTF_INTERNAL, "getrandom: %m");
    self->step &= INT64_MAX;
    void *ring = NULL;
    if (code == DTF_OK && options->recv_buf)
        code = dtf_alloc(node, MAX_BYTES_IN_FLIGHT, &ring, error);
    if (code) {
        fetcher_destroy(self);
        return code;
    }
    self->ring = ring;
    *fetcher = self;
    return DTF_OK;
}

static void on_tensor(void *context, const dtf_error *error, dtf_tensor *tensor)
{
    struct piece *piece = context;
    struct fetcher *fetcher = piece->fetcher;
    pthread_mutex_lock(&fetcher->lock);
    piece->arrived = true;
    piece->tensor = error ? NULL : tensor;
    piece->failed = error != NULL;
    if (error && !fetcher->recalling && fetcher->failure.code == DTF_OK)
        fetcher->failure = *error;
    bool wake = fetcher->sleeping;
    fetcher->sleeping = false;
    pthread_mutex_unlock(&fetcher->lock);
    if (wake)
        eventfd_write(fetcher->wakeup, 1);
}

static void on_buffer(void *context, const dtf_error *error)
{
    on_tensor(context, error, NULL);
}

/* Any piece's arrival restarts the timeout, and any piece's failure ends the wait. It is counted in steps, so
 * that the time for which this process is suspended is not held against the server. */
static dtf_code await(struct fetcher *fetcher, const struct piece *piece, int timeout_ms, dtf_error *error)
{
    for (int waited_ms = 0;;) {
        pthread_mutex_lock(&fetcher->lock);
        dtf_code code = fetcher->failure.code;
        if (code)
            *error = fetcher->failure;
        bool over = code || piece->arrived;
        fetcher->sleeping = !over;
        pthread_mutex_unlock(&fetcher->lock);
        if (over)
            return code;

        struct pollfd events[] = {{.fd = fetcher->wakeup, .events = POLLIN},
                                  {.fd = fetcher->options.signals, .events = POLLIN}};
        long ready = TEMP_FAILURE_RETRY(poll(events, 2, MIN(timeout_ms - waited_ms, WAIT_STEP_MS)));
        if (ready < 0)
            return FAIL(error, DTF_INTERNAL, "poll: %m");
        waited_ms = ready == 0 ? waited_ms + WAIT_STEP_MS : 0;
        if (waited_ms >= timeout_ms)
            return FAIL(error, DTF_DEADLINE_EXCEEDED,
                        "timed out after %g s without progress; check the server and the network, or raise "
                        "--timeout",
                        fetcher->options.timeout_ms / 1e3);
        if (events[1].revents)
            return signals_wait(fetcher->options.signals, 0, error);
        eventfd_t count;
        eventfd_read(fetcher->wakeup, &count);
    }
}

static dtf_recv_args args_for(const struct fetcher *fetcher, const char *name)
{
    return (dtf_recv_args){.struct_size = sizeof(dtf_recv_args),
                           .from = fetcher->options.from,
                           .step = fetcher->step,
                           .name = name,
                           .published_only = true};
}

/* Waits for the server, and gives the size of its tensor of bytes `name`. */
static dtf_code probe(struct fetcher *fetcher, const char *name, int timeout_ms, uint64_t *size,
                      dtf_error *error)
{
    /* One byte brings the shape with it, without letting the server choose how much is allocated. */
    dtf_recv_args args = args_for(fetcher, name);
    args.length = 1;
    args.wait_for_peer = true;
    args.timeout_ms = (uint64_t)timeout_ms;
    struct piece *piece = &fetcher->probe;
    *piece = (struct piece){.fetcher = fetcher};
    dtf_code code = dtf_recv_tensor_async(fetcher->node, &args, on_tensor, piece, NULL, error);
    if (code == DTF_OK)
        code = await(fetcher, piece, timeout_ms + CONNECT_GRACE_MS, error);
    if (code)
        return code;
    if (piece->tensor->dtype != DTF_UINT8 || piece->tensor->rank != 1)
        return FAIL(error, DTF_DATA_LOSS, QUOTED " is not a tensor of bytes", name);
    *size = (uint64_t)piece->tensor->shape[0];
    dtf_tensor_free(piece->tensor);
    piece->tensor = NULL;
    return DTF_OK;
}

dtf_code fetcher_connect(struct fetcher *fetcher, const char *name, uint64_t *size, dtf_error *error)
{
    dtf_code code = probe(fetcher, name, fetcher->options.timeout_ms, size, error);
    /* The user asked for no such tensor, so only the cause is kept. */
    const char *about = code ? strstr(error->message, name) : NULL;
    const char *cause = about ? strstr(about, ": ") : NULL;
    return cause ? FAIL(error, code, "%s", cause + 2) : code;
}

void fetcher_allow_reconnects(struct fetcher *fetcher, const char *witness, int patience_ms)
{
    fetcher->witness = patience_ms > 0 ? witness : NULL;
    fetcher->patience_ms = patience_ms;
}

static struct piece *piece_at(struct fetcher *fetcher, uint64_t number)
{
    return &fetcher->pieces[number % MAX_PIECES_IN_FLIGHT];
}

/* A refusal is reported like a later failure. */
static void request(struct fetcher *fetcher, struct piece *piece)
{
    /* Every piece but an empty one is a range, so the server can't make it larger than its place. */
    dtf_recv_args args = args_for(fetcher, piece->fetch.alias[0] ? piece->fetch.alias : piece->fetch.name);
    args.offset = piece->start;
    args.length = piece->size;
    piece->arrived = piece->failed = false;
    dtf_error error;
    dtf_code code =
        fetcher->ring
            ? dtf_recv_buf_async(fetcher->node, &args, fetcher->ring + piece->place.offset, piece->size,
                                 on_buffer, piece, &piece->operation, &error)
            : dtf_recv_tensor_async(fetcher->node, &args, on_tensor, piece, &piece->operation, &error);
    if (code)
        on_tensor(piece, &error, NULL);
}

static void forget_failure(struct fetcher *fetcher, bool recalling)
{
    pthread_mutex_lock(&fetcher->lock);
    fetcher->failure.code = DTF_OK;
    fetcher->recalling = recalling;
    pthread_mutex_unlock(&fetcher->lock);
}

/* Blocks until each piece in flight has arrived or failed. */
static dtf_code recall_pieces(struct fetcher *fetcher, dtf_error *error)
{
    forget_failure(fetcher, true);
    for (uint64_t i = fetcher->retired; i < fetcher->started; i++)
        dtf_cancel(fetcher->node, piece_at(fetcher, i)->operation);
    dtf_code code = DTF_OK;
    for (uint64_t i = fetcher->retired; code == DTF_OK && i < fetcher->started; i++)
        code = await(fetcher, piece_at(fetcher, i), fetcher->options.timeout_ms, error);
    return code;
}

/* `loss` is how the server was lost. */
static dtf_code await_return(struct fetcher *fetcher, const dtf_error *loss, dtf_error *error)
{
    if (fetcher->give_up_at == 0)
        fetcher->give_up_at = units_now() + fetcher->patience_ms / 1e3;
    for (;;) {
        if (signals_wait(fetcher->options.signals, RECONNECT_PAUSE_MS, error))
            return error->code;
        int left_ms = (int)((fetcher->give_up_at - units_now()) * 1e3);
        if (left_ms <= 0)
            return FAIL(error, loss->code, "the server did not come back within %g s (--reconnect): %s",
                        fetcher->patience_ms / 1e3, loss->message);
        forget_failure(fetcher, false);
        uint64_t size;
        dtf_code code = probe(fetcher, fetcher->witness, left_ms, &size, error);
        if (code != DTF_UNAVAILABLE && code != DTF_DEADLINE_EXCEEDED)
            return code;
    }
}

static dtf_code await_reconnecting(struct fetcher *fetcher, const struct piece *piece, dtf_error *error)
{
    for (;;) {
        dtf_code code = await(fetcher, piece, fetcher->options.timeout_ms, error);
        if (code != DTF_UNAVAILABLE || !fetcher->witness)
            return code;
        dtf_error loss = *error;
        if (recall_pieces(fetcher, error) || await_return(fetcher, &loss, error))
            return error->code;
        for (uint64_t i = fetcher->retired; i < fetcher->started; i++) {
            if (piece_at(fetcher, i)->failed)
                request(fetcher, piece_at(fetcher, i));
        }
    }
}

static bool is_as_expected(const struct piece *piece)
{
    const struct fetch *fetch = &piece->fetch;
    const dtf_tensor *tensor = piece->tensor;
    if (tensor->dead || tensor->size != piece->size)
        return false;
    if (fetch->dtype == DTF_DTYPE_INVALID)
        return true;
    return tensor->dtype == fetch->dtype && tensor->rank == fetch->rank &&
           (fetch->rank == 0 || memcmp(tensor->shape, fetch->shape, fetch->rank * sizeof *fetch->shape) == 0);
}

static dtf_code retire_oldest(struct fetcher *fetcher, dtf_error *error)
{
    struct piece *piece = piece_at(fetcher, fetcher->retired);
    const struct fetch *fetch = &piece->fetch;
    dtf_code code = await_reconnecting(fetcher, piece, error);
    if (code)
        return code;
    fetcher->give_up_at = 0;
    if (piece->tensor && !is_as_expected(piece))
        return FAIL(error, DTF_DATA_LOSS,
                    "tensor " QUOTED
                    " arrived with another dtype, shape or size than its file's header gives",
                    fetch->name);
    if (fetch->store && piece->size > 0) {
        const void *data = piece->tensor ? piece->tensor->data : fetcher->ring + piece->place.offset;
        code =
            fetch->store(fetch->context, fetch->file, fetch->offset + piece->start, data, piece->size, error);
    }
    dtf_tensor_free(piece->tensor);
    piece->tensor = NULL;
    window_release(&fetcher->window, &piece->place);
    if (++fetcher->retired % PIECES_PER_SIGNAL_CHECK == 0 && code == DTF_OK)
        code = signals_wait(fetcher->options.signals, 0, error);
    return code;
}

static dtf_code start_piece(struct fetcher *fetcher, const struct fetch *fetch, uint64_t start, uint64_t size,
                            dtf_error *error)
{
    struct window_place place;
    while (fetcher->started - fetcher->retired == MAX_PIECES_IN_FLIGHT ||
           !window_take(&fetcher->window, size, &place)) {
        dtf_code code = retire_oldest(fetcher, error);
        if (code)
            return code;
    }
    struct piece *piece = piece_at(fetcher, fetcher->started++);
    *piece =
        (struct piece){.fetcher = fetcher, .fetch = *fetch, .start = start, .size = size, .place = place};
    request(fetcher, piece);
    return DTF_OK;
}

dtf_code fetcher_add(struct fetcher *fetcher, const struct fetch *fetch, dtf_error *error)
{
    uint64_t end = fetch->first_byte_only ? 1 : fetch->size;
    uint64_t start = 0;
    dtf_code code;
    do {
        uint64_t size = MIN(end - start, MAX_PIECE_SIZE);
        code = start_piece(fetcher, fetch, start, size, error);
        start += size;
    } while (code == DTF_OK && start < end);
    return code;
}

dtf_code fetcher_finish(struct fetcher *fetcher, dtf_error *error)
{
    dtf_code code = DTF_OK;
    while (code == DTF_OK && fetcher->retired < fetcher->started)
        code = retire_oldest(fetcher, error);
    return code;
}

void fetcher_destroy(struct fetcher *fetcher)
{
    if (!fetcher)
        return;
    dtf_node_stop(fetcher->node);
    for (size_t i = 0; i < MAX_PIECES_IN_FLIGHT; i++)
        dtf_tensor_free(fetcher->pieces[i].tensor);
    dtf_tensor_free(fetcher->probe.tensor);
    dtf_free(fetcher->node, fetcher->ring);
    if (fetcher->wakeup >= 0)
        close(fetcher->wakeup);
    pthread_mutex_destroy(&fetcher->lock);
    free(fetcher);
}
