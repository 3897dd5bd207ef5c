#include "control/memory/memory.h"
#include "control/transfer/grpc/stream.h"
#include "control/transfer/grpc/unary_budget.h"
#include "control/transfer/receive.h"
#include "control/transfer/send.h"
#include "control/transfer/steps.h"

/* On AMD's processors, the kernel copies three times slower to an address that lies 1 to 31 bytes further
 * into its page than the source does. Large arrays begin just after the start of a page. */
#define PIECE_OFFSET 2048

static void *take_piece(void *arena, size_t size)
{
    void *memory;
    return arena_alloc(arena, PIECE_OFFSET + size, &memory, NULL) == DTF_OK ? (char *)memory + PIECE_OFFSET
                                                                            : NULL;
}

static void give_piece(void *arena, void *memory)
{
    arena_free(arena, (char *)memory - PIECE_OFFSET);
}

static dtf_code init(void *state, const struct parts *parts, dtf_error *error)
{
    struct transfer *transfer = state;
    *transfer = (struct transfer){.self = parts->self,
                                  .router = parts->router,
                                  .client = parts->client,
                                  .directory = parts->directory,
                                  .calls = parts->calls,
                                  .callers = parts->callers,
                                  .memory = parts->memory,
                                  .arena = memory_arena(parts->memory),
                                  .disk_threads = parts->disk_threads};
    pthread_mutex_init(&transfer->lock, NULL);
    pthread_cond_init(&transfer->drained, NULL);
    scheduler_init(&transfer->scheduler, &transfer->lock);
    struct table *tables[] = {&transfer->peers,        &transfer->offers,       &transfer->waiters,
                              &transfer->watchers,     &transfer->publications, &transfer->withdrawn,
                              &transfer->steps,        &transfer->sessions,     &transfer->deliveries,
                              &transfer->chunk_streams};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        table_init(tables[i]);
    TAILQ_INIT(&transfer->aborted);
    pacer_init(&transfer->pacer);
    if (!(transfer->shape_cache = shape_cache_create()) ||
        !(transfer->catalog = catalog_create(router_peer_timeout_ms(parts->router))) ||
        !(transfer->unary_budget = unary_budget_create(transfer, parts)))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create a node: out of memory");
    catalog_use_memory(transfer->catalog, (struct catalog_memory){take_piece, give_piece, transfer->arena});
    return scheduler_start(&transfer->scheduler, "dtf-transfer", error);
}

static void stop(void *state)
{
    struct transfer *transfer = state;
    if (transfer->unary_budget)
        unary_budget_stop(transfer->unary_budget);
    pthread_mutex_lock(&transfer->lock);
    transfer->stopped = true;
    rendezvous_stop(transfer);
    sends_stop(transfer);
    receives_stop(transfer);
    pthread_mutex_unlock(&transfer->lock);
    if (transfer->catalog)
        catalog_stop(transfer->catalog);
}

static void drain(void *state)
{
    struct transfer *transfer = state;
    pthread_mutex_lock(&transfer->lock);
    while (transfer->sends.used > 0 || transfer->receives.used > 0)
        pthread_cond_wait(&transfer->drained, &transfer->lock);
    pthread_mutex_unlock(&transfer->lock);
    if (transfer->catalog)
        catalog_drain(transfer->catalog);
    scheduler_stop(&transfer->scheduler);
}

static void destroy(void *state)
{
    struct transfer *transfer = state;
    chunk_streams_free(&transfer->chunk_streams);
    table_free(&transfer->deliveries);
    pacer_free(&transfer->pacer);
    free(transfer->unary_budget);
    steps_destroy(transfer);
    worker_sessions_destroy(transfer);
    request_ids_free(&transfer->request_ids);
    publications_free(transfer);
    if (transfer->catalog)
        catalog_destroy(transfer->catalog);
    peers_free(transfer);
    table_free(&transfer->offers);
    table_free(&transfer->waiters);
    table_free(&transfer->watchers);
    pool_free(&transfer->sends);
    pool_free(&transfer->receives);
    pool_free(&transfer->tensors);
    pool_free(&transfer->plugin_requests);
    shape_cache_destroy(transfer->shape_cache);
    scheduler_free(&transfer->scheduler);
    pthread_cond_destroy(&transfer->drained);
    pthread_mutex_destroy(&transfer->lock);
}

static bool is_with_task(const struct sweep *sweep, int64_t step, dtf_bytes task)
{
    (void)step;
    return bytes_equal(task, bytes_of(sweep->context));
}

static void lose_task(void *state, const char *task, const dtf_error *cause)
{
    struct transfer *transfer = state;
    pthread_mutex_lock(&transfer->lock);
    struct sweep sweep = {is_with_task, task, cause_create(cause)};
    sweep_finish(transfer, &sweep, sweep_start(transfer, &sweep));
    pthread_mutex_unlock(&transfer->lock);
}

struct catalog *transfer_catalog(const struct transfer *transfer)
{
    return transfer->catalog;
}

const struct part transfer_part = {.methods = stream_methods,
                                   .state_size = sizeof(struct transfer),
                                   .init = init,
                                   .stop = stop,
                                   .drain = drain,
                                   .destroy = destroy,
                                   .lose_task = lose_task,
                                   .check_unused = transfer_check_unused};
