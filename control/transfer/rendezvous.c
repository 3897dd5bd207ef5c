#include "control/transfer/rendezvous.h"

#include "base/disk_threads.h"
#include "base/error.h"
#include "base/macros.h"
#include "control/memory/file.h"
#include "control/rpc/server.h"
#include "control/transfer/request_ids.h"
#include "control/transfer/steps.h"

#include <inttypes.h>

_Static_assert(MAX_WAITING_REQUESTS < SERVER_MAX_CALLS, "waiting requests must not take every call");

static const dtf_error node_stopping = {DTF_UNAVAILABLE, "the node is stopping"};
static const dtf_error not_taken = {DTF_CANCELLED, "no receiver took it"};

static uint64_t name_hash(const dtf_node *node, dtf_bytes name)
{
    return hash_bytes(node->incarnation, name);
}

static uint64_t key_hash(uint64_t of_name, int64_t step, uint64_t frame, int64_t iteration,
                         dtf_bytes receiver)
{
    if (frame != 0 || iteration != 0)
        of_name = hash_word(hash_word(of_name, frame), (uint64_t)iteration);
    return hash_bytes(hash_word(of_name, (uint64_t)step), receiver);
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
    const struct table *offers = &request->node->offers;
    for (struct table_entry *link = table_first(offers, request->by_key.hash); link;
         link = table_next(offers, link)) {
        struct offer *offer = CONTAINER_OF(link, struct offer, link);
        if (meet(request, offer))
            return offer;
    }
    return NULL;
}

static struct publication *find_publication(const dtf_node *node, dtf_bytes name, uint64_t hash)
{
    const struct table *table = &node->publications;
    for (struct table_entry *link = table_first(table, hash); link; link = table_next(table, link)) {
        struct publication *publication = CONTAINER_OF(link, struct publication, link);
        if (bytes_equal(publication->source.name, name))
            return publication;
    }
    return NULL;
}

struct publication *rendezvous_publication(dtf_node *node, dtf_bytes name)
{
    return find_publication(node, name, name_hash(node, name));
}

static dtf_code fill_reply(struct request *request, dtf_error *error)
{
    const struct source *source = request->offer ? &request->offer->source : &request->publication->source;
    request->metadata = request->bytes_only ? (dtf_bytes){NULL, 0} : source->metadata;
    request->payload = source->buffer;
    if (request->length > 0) {
        dtf_buffer *payload = &request->payload;
        if (request->offset > payload->size || request->length > payload->size - request->offset)
            return error_set(error, DTF_OUT_OF_RANGE,
                             "%" PRIu64 " bytes at offset %" PRIu64
                             " lie outside the tensor, which has %" PRIu64,
                             request->length, request->offset, payload->size);
        if (payload->data)
            payload->data = (char *)payload->data + request->offset;
        if (source->file)
            payload->offset += request->offset;
        payload->size = request->length;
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
        if (file && file_check_may_block(file))
            disk_threads_post(request->node->disk_threads, &request->answer, answer);
        else
            answer(&request->answer);
    }
}

static void stop_waiting(dtf_node *node, struct offer *offer)
{
    table_remove(&node->offers, &offer->link);
    offer->waiting = false;
}

static void start_reading(struct request *request, struct publication *publication)
{
    request->publication = publication;
    publication->readers++;
}

/* With the lock held. */
static bool find_tensor(struct request *request)
{
    dtf_node *node = request->node;
    if (takes_offers(request) && (request->offer = find_offer(request))) {
        stop_waiting(node, request->offer);
        return true;
    }
    struct publication *publication = find_publication(node, request->name, request->by_name.hash);
    if (publication)
        start_reading(request, publication);
    return publication != NULL;
}

/* With the lock held. */
static dtf_code admit(const struct request *request, dtf_error *error)
{
    dtf_node *node = request->node;
    if (node->state == NODE_STOPPED)
        return error_copy(error, &node_stopping);
    dtf_code code = step_check(node, request->step, error);
    if (code == DTF_OK && request->id != 0)
        code = request_ids_note(&node->worker->request_ids, node->incarnation, request->id, error);
    return code;
}

/* With the lock held. */
static dtf_code start_waiting(struct request *request, dtf_error *error)
{
    dtf_node *node = request->node;
    if (request->published_only)
        return error_set(error, DTF_NOT_FOUND, "the node publishes nothing under that name");
    if (node->watchers.count == MAX_WAITING_REQUESTS)
        return error_set(error, DTF_RESOURCE_EXHAUSTED,
                         "%d requests wait for the sender's tensors, which is its limit",
                         MAX_WAITING_REQUESTS);
    request->waiting = true;
    table_append(&node->watchers, &request->by_name);
    if (takes_offers(request))
        table_append(&node->waiters, &request->by_key);
    return DTF_OK;
}

enum request_fate request_enter(struct request *request, dtf_error *error)
{
    request->by_name.hash = name_hash(request->node, request->name);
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
    dtf_node *node = request->node;
    dtf_error error;
    pthread_mutex_lock(&node->lock);
    enum request_fate fate = request_enter(request, &error);
    pthread_mutex_unlock(&node->lock);
    request_proceed(request, fate, &error);
}

bool request_withdraw(struct request *request)
{
    if (!request->waiting)
        return false;
    request->waiting = false;
    table_remove(&request->node->watchers, &request->by_name);
    if (takes_offers(request))
        table_remove(&request->node->waiters, &request->by_key);
    return true;
}

void request_cancel(struct request *request, const dtf_error *why)
{
    pthread_mutex_lock(&request->node->lock);
    bool waited = request_withdraw(request);
    pthread_mutex_unlock(&request->node->lock);
    if (waited)
        request->reply(request, why);
}

dtf_code request_read(const struct request *request, uint64_t position, void *to, size_t size,
                      dtf_error *error)
{
    const dtf_buffer *payload = &request->payload;
    if (size == 0)
        return DTF_OK;
    if (!request_reads_disk(request)) {
        memcpy(to, (const char *)payload->data + position, size);
        return DTF_OK;
    }
    const dtf_file *file = request->publication->source.file;
    dtf_code code = file_read(file, payload->offset + position, to, size, error);
    /* Earlier parts may predate a rewrite. */
    return code == DTF_OK && position + size == payload->size ? file_check(file, error) : code;
}

/* An offer that comes back goes before those that were made after it. */
static struct request *place_offer(dtf_node *node, struct offer *offer, bool is_back)
{
    const struct table *waiters = &node->waiters;
    for (struct table_entry *link = table_first(waiters, offer->link.hash); link;
         link = table_next(waiters, link)) {
        struct request *request = CONTAINER_OF(link, struct request, by_key);
        if (meet(request, offer)) {
            request_withdraw(request);
            request->offer = offer;
            return request;
        }
    }
    offer->waiting = true;
    if (is_back)
        table_prepend(&node->offers, &offer->link);
    else
        table_append(&node->offers, &offer->link);
    return NULL;
}

struct request *rendezvous_offer(dtf_node *node, struct offer *offer)
{
    offer->link.hash =
        key_hash(name_hash(node, offer->source.name), offer->step, offer->frame, offer->iteration, offer->to);
    return place_offer(node, offer, false);
}

bool offer_revoke(dtf_node *node, struct offer *offer)
{
    offer->revoked = true;
    if (!offer->waiting)
        return false;
    stop_waiting(node, offer);
    return true;
}

struct request *rendezvous_publish(dtf_node *node, struct publication *publication)
{
    publication->link.hash = name_hash(node, publication->source.name);
    table_append(&node->publications, &publication->link);
    struct request *ready = NULL;
    struct request **end = &ready;
    for (struct table_entry *link = table_first(&node->watchers, publication->link.hash), *next; link;
         link = next) {
        next = table_next(&node->watchers, link);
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

OUT_OF_LINE static void return_offer(dtf_node *node, struct offer *offer)
{
    pthread_mutex_lock(&node->lock);
    bool wanted = !offer->revoked && node->state != NODE_STOPPED;
    struct request *ready = wanted ? place_offer(node, offer, true) : NULL;
    pthread_mutex_unlock(&node->lock);
    if (wanted)
        rendezvous_answer(ready);
    else
        offer->ended(offer, &not_taken);
}

void request_done(struct request *request, const dtf_error *error)
{
    dtf_node *node = request->node;
    if (request->offer && error && error->code == DTF_CANCELLED) {
        return_offer(node, request->offer);
    } else if (request->offer) {
        request->offer->ended(request->offer, error);
    } else if (request->publication) {
        pthread_mutex_lock(&node->lock);
        if (--request->publication->readers == 0 && request->publication->withdrawn)
            pthread_cond_broadcast(&node->drained);
        pthread_mutex_unlock(&node->lock);
    }
}

struct request *rendezvous_withdraw(dtf_node *node, const struct sweep *sweep)
{
    struct request *covered = NULL;
    struct table_entry *first;
    table_trim(&node->watchers);
    for (size_t cursor = 0; (first = table_any(&node->watchers, &cursor)); cursor++) {
        struct table_entry *link = first;
        do {
            struct request *request = CONTAINER_OF(link, struct request, by_name);
            if (sweep->covers(sweep, request->step, request->receiver)) {
                request->next_ready = covered;
                covered = request;
            }
        } while ((link = link->next) != first);
    }
    for (struct request *request = covered; request; request = request->next_ready)
        request_withdraw(request);
    return covered;
}

void rendezvous_stop(dtf_node *node)
{
    struct table_entry *link;
    pthread_mutex_lock(&node->lock);
    for (size_t cursor = 0; (link = table_any(&node->watchers, &cursor));) {
        struct request *request = CONTAINER_OF(link, struct request, by_name);
        request_withdraw(request);
        pthread_mutex_unlock(&node->lock);
        request->reply(request, &node_stopping);
        pthread_mutex_lock(&node->lock);
    }
    pthread_mutex_unlock(&node->lock);
}
