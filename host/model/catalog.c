/* Models and their versions. */
#include "base/error.h"
#include "base/macros.h"
#include "base/names.h"
#include "base/random.h"
#include "base/thread.h"
#include "base/workers.h"
#include "host/model/state.h"

#include <inttypes.h>
#include <stdlib.h>

/* While a reader waits for a newer version, its source is asked at most this part of the time. */
#define POLL_SHARE_DIVISOR 10

static const dtf_error stopping = {DTF_UNAVAILABLE, "the node is stopping"};

static void *take_from_heap(void *context, size_t size)
{
    (void)context;
    return malloc(size);
}

static void give_to_heap(void *context, void *memory)
{
    (void)context;
    free(memory);
}

void catalog_use_memory(struct catalog *catalog, struct catalog_memory memory)
{
    catalog->memory = memory;
}

struct catalog *catalog_create(uint32_t peer_timeout_ms)
{
    struct catalog *catalog = calloc(1, sizeof *catalog);
    if (!catalog || !(catalog->threads = workers_for_disks())) {
        free(catalog);
        return NULL;
    }
    catalog->run = random_id();
    catalog->memory = (struct catalog_memory){take_from_heap, give_to_heap, NULL};
    catalog->started_at = clock_now();
    catalog->peer_timeout_ms = peer_timeout_ms;
    pthread_mutex_init(&catalog->lock, NULL);
    pthread_cond_init(&catalog->released, NULL);
    scheduler_init(&catalog->scheduler, &catalog->lock);
    table_init(&catalog->holds_by_id);
    TAILQ_INIT(&catalog->waiting);
    TAILQ_INIT(&catalog->to_read);
    return catalog;
}

dtf_code catalog_prepare(struct catalog *catalog, dtf_error *error)
{
    if (catalog->stopped)
        return error_copy(error, &stopping);
    dtf_code code = workers_prepare(catalog->threads, error);
    return code == DTF_OK ? scheduler_start(&catalog->scheduler, "dtf-models", error) : code;
}

static void release(struct job *job)
{
    struct edition *edition = CONTAINER_OF(job, struct edition, job);
    struct catalog *catalog = edition->model->catalog;
    pthread_mutex_lock(&catalog->lock);
    struct version *version = edition->version;
    edition->version = NULL;
    pthread_mutex_unlock(&catalog->lock);
    version_destroy(version, true);
    pthread_mutex_lock(&catalog->lock);
    LIST_REMOVE(edition, link);
    catalog->releasing--;
    pthread_cond_broadcast(&catalog->released);
    pthread_mutex_unlock(&catalog->lock);
    free(edition);
}

void edition_drop(struct edition *edition)
{
    if (--edition->references > 0)
        return;
    edition->model->catalog->releasing++;
    workers_post(edition->model->catalog->threads, &edition->job, release);
}

/* For the reference of its model, or of a hold. */
static void lose_interest(struct edition *edition)
{
    if (edition->holds == 0 && !edition_is_offered(edition))
        version_stop_hashing(edition->version);
    edition_drop(edition);
}

void edition_drop_hold(struct edition *edition)
{
    edition->holds--;
    lose_interest(edition);
}

static void withdraw(struct edition **offered)
{
    struct edition *edition = *offered;
    *offered = NULL;
    if (edition)
        lose_interest(edition);
}

static void withdraw_all(struct model *model)
{
    withdraw(&model->previous);
    withdraw(&model->newest);
}

static void hash(struct job *job)
{
    struct edition *edition = CONTAINER_OF(job, struct edition, job);
    struct catalog *catalog = edition->model->catalog;
    version_hash(edition->version);
    pthread_mutex_lock(&catalog->lock);
    edition_drop(edition);
    requests_review(catalog, NULL, NULL, false);
    pthread_mutex_unlock(&catalog->lock);
}

void edition_start_hashing(struct edition *edition)
{
    if (edition->hashing_begun)
        return;
    edition->hashing_begun = true;
    edition->references++;
    workers_post(edition->model->catalog->threads, &edition->job, hash);
}

struct model *model_find(struct catalog *catalog, dtf_bytes name)
{
    struct model *model;
    LIST_FOREACH(model, &catalog->models, link)
        if (bytes_equal(bytes_of(model->name), name))
            break;
    return model;
}

static dtf_code model_get(struct catalog *catalog, const char *name, struct model **model, dtf_error *error)
{
    dtf_bytes bytes = bytes_of(name);
    if (catalog->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "this node has stopped");
    if ((*model = model_find(catalog, bytes)))
        return DTF_OK;
    if (bytes.size > CATALOG_MAX_MODEL_NAME)
        return error_set(error, DTF_INVALID_ARGUMENT, "the model's name is longer than %d bytes",
                         CATALOG_MAX_MODEL_NAME);
    if (catalog->model_count == CATALOG_MAX_MODELS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the node has %d models, which is the limit",
                         CATALOG_MAX_MODELS);
    if (!(*model = calloc(1, sizeof **model + bytes.size + 1)))
        return error_no_memory(error);
    (*model)->catalog = catalog;
    memcpy((*model)->name, name, bytes.size);
    LIST_INSERT_HEAD(&catalog->models, *model, link);
    catalog->model_count++;
    return DTF_OK;
}

static dtf_code install(struct model *model, struct version *version, bool keep_previous, dtf_error *error)
{
    uint64_t number = version_number(version);
    if (model->has_number && number <= model->last_number)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "version %" PRIu64 " has been published before it; give each a higher number",
                         model->last_number);
    dtf_code code = catalog_prepare(model->catalog, error);
    if (code != DTF_OK)
        return code;
    struct edition *edition = malloc(sizeof *edition);
    if (!edition)
        return error_no_memory(error);
    *edition = (struct edition){.model = model, .version = version, .number = number, .references = 1};
    edition->bound_at = model->has_number ? clock_now() : 0;
    LIST_INSERT_HEAD(&model->catalog->editions, edition, link);
    withdraw(&model->previous);
    model->previous = model->newest;
    model->newest = edition;
    if (!keep_previous)
        withdraw(&model->previous);
    model->has_number = true;
    model->last_number = number;
    /* Every reader of files needs their hashes. Memory is hashed only for one that asks. */
    if (version_is_in_files(version))
        edition_start_hashing(edition);
    return DTF_OK;
}

static dtf_code refuse_sourced(const struct model *model, dtf_error *error)
{
    if (model->source.refresh)
        return error_set(error, DTF_FAILED_PRECONDITION,
                         "that model is a checkpoint, which has its own versions");
    return DTF_OK;
}

dtf_code catalog_publish(struct catalog *catalog, const char *name, struct version *version,
                         bool keep_previous, dtf_error *error)
{
    struct model *model;
    pthread_mutex_lock(&catalog->lock);
    dtf_code code = model_get(catalog, name, &model, error);
    if (code == DTF_OK && (code = refuse_sourced(model, error)) == DTF_OK &&
        (code = install(model, version, keep_previous, error)) == DTF_OK)
        requests_review(catalog, NULL, NULL, false);
    pthread_mutex_unlock(&catalog->lock);
    return code;
}

static const struct edition *find_up_to(const struct model *model, uint64_t number)
{
    const struct edition *edition;
    LIST_FOREACH(edition, &model->catalog->editions, link)
        if (edition->model == model && edition->number <= number && !edition_is_offered(edition))
            break;
    return edition;
}

static dtf_code await_release(struct model *model, uint64_t number, uint64_t deadline_ns, dtf_error *error)
{
    struct catalog *catalog = model->catalog;
    for (const struct edition *edition; (edition = find_up_to(model, number));) {
        if (deadline_ns != 0 && clock_now() >= deadline_ns)
            return error_set(error, DTF_DEADLINE_EXCEEDED,
                             "version %" PRIu64 " is still in use, by %zu readers; leave its memory alone",
                             edition->number, edition->holds);
        cond_wait_until(&catalog->released, &catalog->lock, deadline_ns);
    }
    return DTF_OK;
}

dtf_code catalog_retire(struct catalog *catalog, const char *name, uint64_t number, uint64_t deadline_ns,
                        dtf_error *error)
{
    pthread_mutex_lock(&catalog->lock);
    struct model *model = model_find(catalog, bytes_of(name));
    dtf_code code = model ? refuse_sourced(model, error)
                          : error_set(error, DTF_NOT_FOUND, "the node has published no model of that name");
    if (code == DTF_OK) {
        /* Versions that are published meanwhile are not waited for. */
        number = MIN(number, model->last_number);
        if (number == model->last_number)
            withdraw_all(model);
        else if (model->previous && model->previous->number <= number)
            withdraw(&model->previous);
        code = await_release(model, number, deadline_ns, error);
    }
    pthread_mutex_unlock(&catalog->lock);
    return code;
}

/* Releases the lock meanwhile. */
static void refresh_once(struct model *model)
{
    struct catalog *catalog = model->catalog;
    bool replace = !model->newest || version_check(model->newest->version, NULL) != DTF_OK;
    model->refresh_again = model->outdated = false;
    model->refreshes++;
    pthread_mutex_unlock(&catalog->lock);

    uint64_t started = clock_now();
    struct version *version = NULL;
    dtf_error error;
    dtf_code code = model->source.refresh(model->source.context, replace, &version, &error);

    pthread_mutex_lock(&catalog->lock);
    model->poll_at = started + (clock_now() - started) * POLL_SHARE_DIVISOR;
    if (version)
        code = install(model, version, false, &error);
    /* A source that found its last version right, which has been withdrawn since, is asked again. */
    if (code == DTF_OK && !version && model->outdated)
        model->refresh_again = true;
    else
        requests_review(catalog, model, code == DTF_OK ? NULL : &error, false);
    if (!version)
        return;
    if (code == DTF_OK && model->outdated)
        withdraw_all(model);
    pthread_mutex_unlock(&catalog->lock);
    if (code != DTF_OK)
        version_destroy(version, true);
    else if (model->source.published)
        model->source.published(model->source.context);
    pthread_mutex_lock(&catalog->lock);
}

static void refresh(struct job *job)
{
    struct model *model = CONTAINER_OF(job, struct model, refresh);
    struct catalog *catalog = model->catalog;
    pthread_mutex_lock(&catalog->lock);
    while (model->refresh_again && !catalog->stopped)
        refresh_once(model);
    model->refreshing = false;
    pthread_mutex_unlock(&catalog->lock);
}

void model_refresh(struct model *model)
{
    model->refresh_again = true;
    if (!model->refreshing)
        workers_post(model->catalog->threads, &model->refresh, refresh);
    model->refreshing = true;
}

dtf_code catalog_add_source(struct catalog *catalog, const char *name, const struct catalog_source *source,
                            struct version *first, dtf_error *error)
{
    struct model *model;
    pthread_mutex_lock(&catalog->lock);
    dtf_code code = model_get(catalog, name, &model, error);
    if (code == DTF_OK && (model->has_number || model->source.refresh))
        code = error_set(error, DTF_ALREADY_EXISTS, "the node has a model of that name already");
    if (code == DTF_OK && first)
        code = install(model, first, false, error);
    if (code == DTF_OK) {
        model->source = *source;
        /* Keeps a refresh from running beside the source's callback. */
        model->refreshing = true;
        requests_review(catalog, NULL, NULL, false);
        pthread_mutex_unlock(&catalog->lock);
        if (first && source->published)
            source->published(source->context);
        pthread_mutex_lock(&catalog->lock);
        model->refreshing = false;
        if (model->refresh_again && !catalog->stopped)
            model_refresh(model);
    }
    pthread_mutex_unlock(&catalog->lock);
    return code;
}

void catalog_outdate(struct catalog *catalog, const char *name)
{
    pthread_mutex_lock(&catalog->lock);
    struct model *model = model_find(catalog, bytes_of(name));
    if (model) {
        model->outdated = true;
        withdraw_all(model);
        if (catalog->waiting_count > 0)
            model_refresh(model);
    }
    while (catalog->releasing > 0)
        pthread_cond_wait(&catalog->released, &catalog->lock);
    pthread_mutex_unlock(&catalog->lock);
}

bool catalog_uses(struct catalog *catalog, const dtf_buffer *region, char *name, size_t size)
{
    const char *user = NULL;
    pthread_mutex_lock(&catalog->lock);
    const struct edition *edition;
    LIST_FOREACH(edition, &catalog->editions, link)
        if (!user && edition->version && (user = version_find_user(edition->version, region)))
            snprintf(name, size, "%s", user);
    pthread_mutex_unlock(&catalog->lock);
    return user != NULL;
}

void catalog_stop(struct catalog *catalog)
{
    struct request_queue watches = TAILQ_HEAD_INITIALIZER(watches);
    pthread_mutex_lock(&catalog->lock);
    catalog->stopped = true;
    while (!LIST_EMPTY(&catalog->holds))
        hold_end(catalog, LIST_FIRST(&catalog->holds), &watches);
    struct model *model;
    LIST_FOREACH(model, &catalog->models, link)
        withdraw_all(model);
    requests_answer(catalog, &watches, &stopping);
    requests_fail_waiting(catalog, &stopping);
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_drain(struct catalog *catalog)
{
    pthread_mutex_lock(&catalog->lock);
    while (!LIST_EMPTY(&catalog->editions))
        pthread_cond_wait(&catalog->released, &catalog->lock);
    pthread_mutex_unlock(&catalog->lock);
    scheduler_stop(&catalog->scheduler);
    workers_stop(catalog->threads);
}

void catalog_destroy(struct catalog *catalog)
{
    while (!LIST_EMPTY(&catalog->models)) {
        struct model *model = LIST_FIRST(&catalog->models);
        LIST_REMOVE(model, link);
        if (model->source.destroy)
            model->source.destroy(model->source.context);
        free(model);
    }
    workers_destroy(catalog->threads);
    scheduler_free(&catalog->scheduler);
    table_free(&catalog->holds_by_id);
    pthread_cond_destroy(&catalog->released);
    pthread_mutex_destroy(&catalog->lock);
    free(catalog);
}
