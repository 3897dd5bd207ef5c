#include "control/transfer/rendezvous.h"

#include "base/macros.h"
#include "base/workers.h"
#include "control/rpc/server.h"
#include "control/transfer/request_ids.h"
#include "control/transfer/steps.h"

_Static_assert(MAX_WAITING_REQUESTS < SERVER_MAX_CALLS, "waiting requests must not take every call");

static const dtf_error node_stopping = {DTF_UNAVAILABLE, "the node is stopping"};
static const dtf_error not_taken = {DTF_CANCELLED, "no receiver took it"};

static uint64_t name_hash(const struct transfer *transfer, dtf_bytes name)
{
    return hash_bytes(transfer->self->incarnation, name);
}

static uint64_t key_hash(uint64_t of_name, int64_t step, uint64_t frame, int64_t iteration,
                         dtf_bytes receiver)
{
    if (frame != 0 || iteration != 0)
        of_name = hash_word(hash_word(of_name, frame), (uint64_t)iteration);
    return hash_bytes(of_name + (uint64_t)step, receiver);
}

static bool takes_offers(const struct request *request)
{
    return !request->published_only && request->length == 0;
}

static bool meet(const struct request *request, const struct offer *offer)
{
    return request->step == offer->step && request->frame == offer->frame &&
           request->iteration == offer->iteration && bytes_equal(request->name, offer->source.name) &&
           bytes_equal(request->receiver, offer->to);
}

static struct offer *find_offer(const struct request *request)
{
    TABLE_FOR_EACH_MATCH(struct offer, offer, &request->transfer->offers, request->by_key.hash, link)
        if (meet(request, offer))
            return offer;
    return NULL;
}

static struct publication *find_publication(const struct transfer *transfer, dtf_bytes name, uint64_t hash)
{
    TABLE_FOR_EACH_MATCH(struct publication, publication, &transfer->publications, hash, link)
        if (bytes_equal(publication->source.name, name))
            return publication;
    return NULL;
}

struct publication *rendezvous_publication(struct transfer *transfer, dtf_bytes name)
{
    return find_publication(transfer, name, name_hash(transfer, name));
}

static dtf_code fill_reply(struct request *request, dtf_error *error)
{
    const struct source *source = request->offer ? &request->offer->source : &request->publication->source;
    request->metadata = request->bytes_only ? (dtf_bytes){NULL, 0} : source->metadata;
    request->payload = source->buffer;
    if (request->length > 0) {
        dtf_buffer *payload = &request->payload;
        if (tensor_key_check_range(request->offset, request->length, payload->size, error) != DTF_OK)
            return DTF_OUT_OF_RANGE;
        buffer_narrow(payload, request->offset, request->length);
    }
    return source->file ? file_check(source->file, error) : DTF_OK;
}

static void answer(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, answer);
    dtf_error error;
    request->reply(request, fill_reply(request, &error) == DTF_OK ? NULL : &error);
}

void rendezvous_answer(struct request *ready)
{
    while (ready) {
        struct request *request = ready;
        ready = request->next_ready;
        const dtf_file *file = request->publication ? request->publication->source.file : NULL;
        if (request->is_of_model)
            catalog_serve(&request->of_model);
        else if (file && file_check_may_block(file))
            workers_post(request->transfer->disk_threads, &request->answer, answer);
        else
            answer(&request->answer);
    }
}

static void stop_waiting(struct transfer *transfer, struct offer *offer)
{
    table_remove(&transfer->offers, &offer->link);
    offer->waiting = false;
}

static void start_reading(struct request *request, struct publication *publication)
{
    request->publication = publication;
    publication->readers++;
}

static void answer_of_model(struct catalog_request *of_model, const dtf_error *error)
{
    struct request *request = CONTAINER_OF(of_model, struct request, of_model);
    if (!error) {
        request->metadata = request->bytes_only ? (dtf_bytes){NULL, 0} : of_model->metadata;
        request->payload = of_model->payload;
    }
    request->reply(request, error);
}

/* With the lock held. */
OUT_OF_LINE static bool find_in_catalog(struct request *request)
{
    request->of_model = (struct catalog_request){.answer = answer_of_model,
                                                 .name = request->name,
                                                 .caller = request->receiver,
                                                 .frame = request->frame,
                                                 .offset = request->offset,
                                                 .length = request->length,
                                                 .iteration = request->iteration};
    request->is_of_model = catalog_claim(request->transfer->catalog, &request->of_model);
    return request->is_of_model;
}

/* With the lock held. */
static bool find_tensor(struct request *request)
{
    struct transfer *transfer = request->transfer;
    if (takes_offers(request) && (request->offer = find_offer(request))) {
        stop_waiting(transfer, request->offer);
        return true;
    }
    struct publication *publication = find_publication(transfer, request->name, request->by_name.hash);
    if (publication)
        start_reading(request, publication);
    return publication || ((transfer->has_models || request->published_only) && find_in_catalog(request));
}

/* With the lock held. */
static dtf_code admit(const struct request *request, dtf_error *error)
{
    struct transfer *transfer = request->transfer;
    if (transfer->stopped)
        return error_copy(error, &node_stopping);
    dtf_code code = step_check(transfer, request->step, error);
    if (code == DTF_OK && request->id != 0)
        code = request_ids_note(&transfer->request_ids, transfer->self->incarnation, request->id, error);
    return code;
}

/* With the lock held. */
static dtf_code start_waiting(struct request *request, dtf_error *error)
{
    struct transfer *transfer = request->transfer;
    if (request->published_only)
        return error_set(error, DTF_NOT_FOUND, "the node publishes nothing under that name");
    if (transfer->watchers.count == MAX_WAITING_REQUESTS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "%d requests wait for the sender's tensors, which is its limit",
                         MAX_WAITING_REQUESTS);
    request->waiting = true;
    table_append(&transfer->watchers, &request->by_name);
    if (takes_offers(request))
        table_append(&transfer->waiters, &request->by_key);
    return DTF_OK;
}

enum request_fate request_enter(struct request *request, dtf_error *error)
{
    request->by_name.hash = name_hash(request->transfer, request->name);
    request->by_key.hash =
        key_hash(request->by_name.hash, request->step, request->frame, request->iteration, request->receiver);
    if (admit(request, error) != DTF_OK)
        return REQUEST_REFUSED;
    if (find_tensor(request))
        return REQUEST_MATCHED;
    return start_waiting(request, error) == DTF_OK ? REQUEST_WAITS : REQUEST_REFUSED;
}

void request_proceed(struct request *request, enum request_fate fate, const dtf_error *error)
{
    if (fate == REQUEST_MATCHED)
        rendezvous_answer(request);
    else if (fate == REQUEST_REFUSED)
        request->reply(request, error);
}

void request_submit(struct request *request)
{
    struct transfer *transfer = request->transfer;
    dtf_error error;
    pthread_mutex_lock(&transfer->lock);
    enum request_fate fate = request_enter(request, &error);
    pthread_mutex_unlock(&transfer->lock);
    request_proceed(request, fate, &error);
}

OUT_OF_LINE static bool withdraw_from_catalog(struct request *request)
{
    if (!catalog_withdraw(&request->of_model))
        return false;
    request->is_of_model = false;
    return true;
}

bool request_withdraw(struct request *request)
{
    if (!request->waiting)
        return request->is_of_model && withdraw_from_catalog(request);
    request->waiting = false;
    table_remove(&request->transfer->watchers, &request->by_name);
    if (takes_offers(request))
        table_remove(&request->transfer->waiters, &request->by_key);
    return true;
}

void request_cancel(struct request *request, const dtf_error *why)
{
    pthread_mutex_lock(&request->transfer->lock);
    bool waited = request_withdraw(request);
    pthread_mutex_unlock(&request->transfer->lock);
    if (waited)
        request->reply(request, why);
}

dtf_code request_read(const struct request *request, uint64_t position, const dtf_buffer *to,
                      dtf_error *error)
{
    dtf_code code = buffer_copy(to, &request->payload, position, error);
    /* The file says best what went wrong. And at the end, earlier parts may predate a rewrite. */
    const dtf_file *file = request->publication ? request->publication->source.file : NULL;
    if (file && (code != DTF_OK || position + to->size == request->payload.size) &&
        file_check(file, error) != DTF_OK)
        return DTF_DATA_LOSS;
    return code;
}

/* An offer that comes back goes before those that were made after it. */
static struct request *place_offer(struct transfer *transfer, struct offer *offer, bool is_back)
{
    TABLE_FOR_EACH_MATCH(struct request, request, &transfer->waiters, offer->link.hash, by_key) {
        if (meet(request, offer)) {
            request_withdraw(request);
            request->offer = offer;
            return request;
        }
    }
    offer->waiting = true;
    if (is_back)
        table_prepend(&transfer->offers, &offer->link);
    else
        table_append(&transfer->offers, &offer->link);
    return NULL;
}

struct request *rendezvous_offer(struct transfer *transfer, struct offer *offer)
{
    offer->link.hash = key_hash(name_hash(transfer, offer->source.name), offer->step, offer->frame,
                                offer->iteration, offer->to);
    return place_offer(transfer, offer, false);
}

bool offer_revoke(struct transfer *transfer, struct offer *offer)
{
    offer->revoked = true;
    if (!offer->waiting)
        return false;
    stop_waiting(transfer, offer);
    return true;
}

struct request *rendezvous_publish(struct transfer *transfer, struct publication *publication)
{
    publication->link.hash = name_hash(transfer, publication->source.name);
    table_append(&transfer->publications, &publication->link);
    struct request *ready = NULL;
    struct request **end = &ready;
    for (struct table_entry *link = table_first(&transfer->watchers, publication->link.hash), *next; link;
         link = next) {
        next = table_next(&transfer->watchers, link);
        struct request *request = CONTAINER_OF(link, struct request, by_name);
        if (!bytes_equal(request->name, publication->source.name))
            continue;
        request_withdraw(request);
        start_reading(request, publication);
        *end = request;
        end = &request->next_ready;
    }
    return ready;
}

void transfer_review_models(struct transfer *transfer)
{
    struct request *ready = NULL;
    pthread_mutex_lock(&transfer->lock);
    transfer->has_models = true;
    TABLE_FOR_EACH(struct request, request, &transfer->watchers, by_name) {
        if (find_in_catalog(request)) {
            request->next_ready = ready;
            ready = request;
        }
    }
    for (struct request *request = ready; request; request = request->next_ready)
        request_withdraw(request);
    pthread_mutex_unlock(&transfer->lock);
    rendezvous_answer(ready);
}

OUT_OF_LINE static void return_offer(struct transfer *transfer, struct offer *offer)
{
    pthread_mutex_lock(&transfer->lock);
    bool wanted = !offer->revoked && !transfer->stopped;
    struct request *ready = wanted ? place_offer(transfer, offer, true) : NULL;
    pthread_mutex_unlock(&transfer->lock);
    if (wanted)
        rendezvous_answer(ready);
    else
        offer->ended(offer, &not_taken);
}

void request_done(struct request *request, const dtf_error *error)
{
    struct transfer *transfer = request->transfer;
    if (request->offer && error && error->code == DTF_CANCELLED) {
        return_offer(transfer, request->offer);
    } else if (request->offer) {
        request->offer->ended(request->offer, error);
    } else if (request->publication) {
        pthread_mutex_lock(&transfer->lock);
        if (--request->publication->readers == 0 && request->publication->withdrawn)
            pthread_cond_broadcast(&transfer->drained);
        pthread_mutex_unlock(&transfer->lock);
    } else if (request->is_of_model) {
        catalog_done(&request->of_model);
    }
}

struct request *rendezvous_withdraw(struct transfer *transfer, const struct sweep *sweep)
{
    struct request *covered = NULL;
    table_trim(&transfer->watchers);
    TABLE_FOR_EACH(struct request, request, &transfer->watchers, by_name) {
        if (sweep->covers(sweep, request->step, request->receiver)) {
            request->next_ready = covered;
            covered = request;
        }
    }
    for (struct request *request = covered; request; request = request->next_ready)
        request_withdraw(request);
    return covered;
}

void rendezvous_stop(struct transfer *transfer)
{
    TABLE_DRAIN(struct request, request, &transfer->watchers, by_name) {
        request_withdraw(request);
        pthread_mutex_unlock(&transfer->lock);
        request->reply(request, &node_stopping);
        pthread_mutex_lock(&transfer->lock);
    }
}
