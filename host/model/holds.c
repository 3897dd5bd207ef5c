/* The readers' holds on versions, the clock that ends those of silent readers, and the report of them. */
#include "base/error.h"
#include "base/json_write.h"
#include "base/macros.h"
#include "host/model/state.h"

#include <stdlib.h>

#define TICK_MS 1000
#define LEAST_TICKS_PER_TIMEOUT 4
/* How long a hold outlasts its watch. Its reader has most likely died, but may be connecting again. */
#define UNWATCHED_MS 10000

struct hold *hold_find(struct catalog *catalog, uint64_t id)
{
    return table_owner(table_first(&catalog->holds_by_id, id), offsetof(struct hold, by_id));
}

dtf_code hold_take(struct catalog_request *request, struct edition *edition, dtf_error *error)
{
    struct catalog *catalog = request->catalog;
    struct hold *hold = hold_find(catalog, request->frame);
    if (!hold) {
        if (catalog->holds_by_id.count == CATALOG_MAX_HOLDS)
            return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node has %d readers, which is its limit",
                             CATALOG_MAX_HOLDS);
        if (!(hold = calloc(1, sizeof *hold + request->caller.size + 1)))
            return catalog_no_memory(error);
        if (request->caller.size > 0)
            memcpy(hold->caller, request->caller.data, request->caller.size);
        hold->by_id.hash = request->frame;
        table_append(&catalog->holds_by_id, &hold->by_id);
        LIST_INSERT_HEAD(&catalog->holds, hold, link);
        holds_start_clock(catalog);
    }
    edition->references++;
    edition->holds++;
    if (hold->edition)
        edition_drop_hold(hold->edition);
    hold->edition = edition;
    hold->idle_ms = 0;
    return DTF_OK;
}

void hold_end_watch(struct hold *hold, struct request_queue *ended)
{
    if (!hold->watch)
        return;
    hold->watch->place = PLACE_NONE;
    TAILQ_INSERT_TAIL(ended, hold->watch, link);
    hold->watch = NULL;
}

void hold_end(struct catalog *catalog, struct hold *hold, struct request_queue *ended)
{
    hold_end_watch(hold, ended);
    table_remove(&catalog->holds_by_id, &hold->by_id);
    LIST_REMOVE(hold, link);
    edition_drop_hold(hold->edition);
    free(hold);
}

static uint32_t tick_ms(const struct catalog *catalog)
{
    return MIN(TICK_MS, catalog->peer_timeout_ms / LEAST_TICKS_PER_TIMEOUT);
}

static void tick(struct job *job)
{
    static const dtf_error silent = {DTF_ABORTED,
                                     "the reader was silent for too long, and has lost its hold"};
    struct catalog *catalog = CONTAINER_OF(job, struct catalog, tick_job);
    struct request_queue watches = TAILQ_HEAD_INITIALIZER(watches);
    pthread_mutex_lock(&catalog->lock);
    for (struct hold *hold = LIST_FIRST(&catalog->holds), *next; hold; hold = next) {
        next = LIST_NEXT(hold, link);
        hold->idle_ms += tick_ms(catalog);
        if (hold->idle_ms >
            (hold->watch ? catalog->peer_timeout_ms : MIN(catalog->peer_timeout_ms, UNWATCHED_MS)))
            hold_end(catalog, hold, &watches);
    }
    requests_answer(catalog, &watches, &silent);
    requests_poll_sources(catalog);
    requests_review(catalog, NULL, NULL, true);
    catalog->ticking = false;
    if (catalog->waiting_count > 0 || !LIST_EMPTY(&catalog->holds))
        holds_start_clock(catalog);
    pthread_mutex_unlock(&catalog->lock);
}

static void on_timer(struct timer *timer)
{
    struct catalog *catalog = CONTAINER_OF(timer, struct catalog, tick);
    scheduler_post(&catalog->scheduler, &catalog->tick_job, tick);
}

void holds_start_clock(struct catalog *catalog)
{
    if (!catalog->ticking)
        catalog->ticking =
            scheduler_arm(&catalog->scheduler, &catalog->tick, deadline_after(tick_ms(catalog)), on_timer);
}

static void write_readers(FILE *out, const struct edition *edition)
{
    const char *separator = "";
    const struct hold *hold;
    LIST_FOREACH(hold, &edition->model->catalog->holds, link) {
        if (hold->edition != edition)
            continue;
        fprintf(out, "%s{\"peer\": ", separator);
        json_write_string(out, hold->caller);
        json_write_count(out, "sent_bytes", hold->sent_bytes);
        json_write_count(out, "compared_bytes", hold->compared_bytes);
        json_write_count(out, "idle_ms", hold->idle_ms);
        const char *relay = strchr(hold->relay.card, '/');
        if (relay)
            json_write_text(out, "relay", relay + 1);
        fputc('}', out);
        separator = ", ";
    }
}

void catalog_write_json(struct catalog *catalog, FILE *out)
{
    const char *separator = "";
    fputs(", \"models\": [", out);
    pthread_mutex_lock(&catalog->lock);
    const struct edition *edition;
    LIST_FOREACH(edition, &catalog->editions, link) {
        bool is_newest = edition == edition->model->newest;
        if (!edition_is_offered(edition) && edition->holds == 0)
            continue;
        const struct manifest *manifest = version_manifest(edition->version);
        uint64_t blocks_read;
        fprintf(out, "%s{\"name\": ", separator);
        json_write_string(out, edition->model->name);
        json_write_count(out, "version", edition->number);
        json_write_count(out, "files", manifest->files);
        json_write_count(out, "tensors", manifest->tensors);
        json_write_count(out, "bytes", manifest->stored_bytes);
        fprintf(out, ", \"newest\": %s, \"hashed\": %s, \"readers\": [", is_newest ? "true" : "false",
                version_hashes(edition->version, &blocks_read) ? "true" : "false");
        write_readers(out, edition);
        fputs("]}", out);
        separator = ", ";
    }
    pthread_mutex_unlock(&catalog->lock);
    fputc(']', out);
}
