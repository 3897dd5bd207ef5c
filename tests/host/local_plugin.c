/* A transport between instances in one process, for the router's tests. It has no deadlines.
 *
 * The option "fail" makes a step fail: "create", "accept", "link" (the session never comes up) or "register".
 * With "range" it refuses every peer as out of range. With "foreground" it refuses to register on any thread
 * but the router's background one. With "promptness" a region is an atomic_int, which registering sets to 1
 * and then waits on until it changes. With "offers": "2" a session takes two exchanges. Fetching the key
 * "break" takes the session down. */
#include "base/error.h"

#include <dtf/plugin.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define MAX_BYTES 64
#define UNLOCKED(call)                                                                                       \
    do {                                                                                                     \
        pthread_mutex_unlock(&lock);                                                                         \
        call;                                                                                                \
        pthread_mutex_lock(&lock);                                                                           \
    } while (0)

struct dtf_plugin {
    dtf_plugin_host host;
    pthread_t thread;
    char fail[16];
    char path[64];
    int offers;
    bool destroyed;
    dtf_plugin_counters counters;
};

struct dtf_peer {
    LIST_ENTRY(dtf_peer) link;
    dtf_plugin *plugin;
    void *context;
    uint64_t id;
    dtf_peer *other;
    int offers_left;
    bool offer_due, answer_due, up_due, down_due, closed;
    dtf_error failure;
    dtf_peer_counters counters;
};

struct dtf_request {
    TAILQ_ENTRY(dtf_request) link;
    dtf_peer *receiver; /* Each is NULL once its end is done. */
    dtf_peer *sender;
    uint64_t id;
    dtf_fetch fetch;
    void *context;
    bool delivered, replied, cancelled, told_of_cancel;
    size_t key_size, size;
    char key[MAX_BYTES], payload[MAX_BYTES];
};

struct offer {
    uint64_t peer;
    uint64_t last; /* Earlier exchanges make no session. */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static LIST_HEAD(, dtf_peer) peers;
static TAILQ_HEAD(, dtf_request) requests = TAILQ_HEAD_INITIALIZER(requests);
static uint64_t last_id;

static void publish_and_unlock(void)
{
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static bool fails(const dtf_plugin *plugin, const char *step)
{
    return strcmp(plugin->fail, step) == 0;
}

static void take_down(dtf_peer *peer, const dtf_error *why)
{
    if (!peer || peer->failure.code != DTF_OK)
        return;
    peer->failure = *why;
    peer->down_due = true;
}

static void break_session(dtf_peer *peer, const dtf_error *why)
{
    take_down(peer, why);
    take_down(peer->other, &(dtf_error){DTF_UNAVAILABLE, "the link broke"});
    if (peer->other)
        peer->other->other = NULL;
    peer->other = NULL;
}

static void complete(const dtf_plugin_host *host, const dtf_request *request)
{
    dtf_buffer buffer = request->fetch.buffer;
    dtf_error error;
    if ((!buffer.data || buffer.size != request->size) &&
        host->allocate(request->fetch.context, (dtf_bytes){0}, request->size, &buffer, &error) != DTF_OK) {
        host->on_fetch_done(request->fetch.context, &error);
        return;
    }
    memcpy(buffer.data, request->payload, request->size);
    host->on_fetch_done(request->fetch.context, NULL);
}

static bool step_receiver(const dtf_plugin_host *host, dtf_request *request)
{
    dtf_peer *peer = request->receiver;
    if (peer->failure.code != DTF_OK) {
        request->cancelled = true;
        UNLOCKED(host->on_fetch_done(request->fetch.context, &peer->failure));
    } else if (request->cancelled) {
        UNLOCKED(host->on_fetch_done(request->fetch.context, &(dtf_error){DTF_CANCELLED, "cancelled"}));
    } else if (request->replied) {
        peer->counters.bytes_received += request->size;
        peer->counters.tensors_received++;
        UNLOCKED(complete(host, request));
    } else {
        return false;
    }
    request->receiver = NULL;
    return true;
}

static bool step_sender(const dtf_plugin_host *host, dtf_request *request)
{
    dtf_peer *peer = request->sender;
    bool unwanted = request->cancelled || peer->failure.code != DTF_OK;
    if (!request->delivered && unwanted) {
        request->sender = NULL;
    } else if (!request->delivered) {
        request->delivered = true;
        UNLOCKED(request->context =
                     host->on_request(peer->context, request, (dtf_bytes){request->key, request->key_size}));
    } else if (request->replied) {
        UNLOCKED(host->on_request_done(request->context, NULL));
        request->sender = NULL;
    } else if (unwanted && !request->told_of_cancel) {
        request->told_of_cancel = true;
        UNLOCKED(host->on_request_cancelled(request->context, &(dtf_error){DTF_CANCELLED, "cancelled"}));
    } else {
        return false;
    }
    return true;
}

static bool step_requests(const dtf_plugin *plugin)
{
    dtf_request *request;
    TAILQ_FOREACH(request, &requests, link) {
        if (!(request->receiver && request->receiver->plugin == plugin &&
              step_receiver(&plugin->host, request)) &&
            !(request->sender && request->sender->plugin == plugin && step_sender(&plugin->host, request)))
            continue;
        if (!request->receiver && !request->sender) {
            TAILQ_REMOVE(&requests, request, link);
            free(request);
        }
        return true;
    }
    return false;
}

static bool has_requests(const dtf_peer *peer)
{
    const dtf_request *request;
    TAILQ_FOREACH(request, &requests, link)
        if (request->receiver == peer || request->sender == peer)
            return true;
    return false;
}

static void answer(const dtf_plugin_host *host, dtf_peer *peer)
{
    dtf_error refusal = {DTF_UNAVAILABLE, "no port faces that peer"};
    if (fails(peer->plugin, "range"))
        refusal = (dtf_error){DTF_OUT_OF_RANGE, "it is too far"};
    bool refused = fails(peer->plugin, "accept") || fails(peer->plugin, "range");
    bool session = !refused && peer->offers_left == 0;
    UNLOCKED(host->on_answer(peer->context, refused ? &refusal : NULL,
                             (dtf_bytes){&peer->id, sizeof peer->id}, session ? peer : NULL));
    if (!session) {
        break_session(peer, &refusal);
        LIST_REMOVE(peer, link);
        free(peer);
    }
}

static bool step_peer(const dtf_plugin_host *host, dtf_peer *peer)
{
    if (peer->answer_due) {
        peer->answer_due = false;
        answer(host, peer);
    } else if (peer->closed) {
        if (has_requests(peer))
            return false;
        LIST_REMOVE(peer, link);
        UNLOCKED(host->on_peer_closed(peer->context, &peer->counters));
        free(peer);
    } else if (peer->down_due) {
        peer->down_due = peer->up_due = peer->offer_due = false;
        UNLOCKED(host->on_peer_down(peer->context, &peer->failure));
    } else if (peer->offer_due) {
        peer->offer_due = false;
        struct offer offer = {peer->id, --peer->offers_left == 0};
        UNLOCKED(host->on_offer(peer->context, (dtf_bytes){&offer, sizeof offer}));
    } else if (peer->up_due) {
        peer->up_due = false;
        UNLOCKED(host->on_peer_up(peer->context, peer->plugin->path));
    } else {
        return false;
    }
    return true;
}

static void *run(void *argument)
{
    dtf_plugin *plugin = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        bool has_peers = false;
        bool stepped = false;
        dtf_peer *peer;
        LIST_FOREACH(peer, &peers, link)
            if (peer->plugin == plugin) {
                has_peers = true;
                if ((stepped = step_peer(&plugin->host, peer)))
                    break;
            }
        if (stepped || step_requests(plugin))
            pthread_cond_broadcast(&changed);
        else if (plugin->destroyed && !has_peers)
            break;
        else
            pthread_cond_wait(&changed, &lock);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static dtf_code create(const dtf_plugin_setup *setup, dtf_plugin **created, dtf_error *error)
{
    dtf_plugin wanted = {.host = *setup->host, .offers = 1, .path = "in this process"};
    for (size_t i = 0; i < setup->option_count; i++) {
        const dtf_option *option = &setup->options[i];
        if (strcmp(option->key, "fail") == 0)
            snprintf(wanted.fail, sizeof wanted.fail, "%s", option->value);
        else if (strcmp(option->key, "devices") == 0)
            snprintf(wanted.path, sizeof wanted.path, "%s", option->value);
        else if (strcmp(option->key, "offers") == 0)
            wanted.offers = option->value[0] - '0';
        else
            return error_set(error, DTF_INVALID_ARGUMENT, "unknown option %s", option->key);
    }
    if (fails(&wanted, "create"))
        return error_set(error, DTF_UNAVAILABLE, "no device");
    dtf_plugin *plugin = malloc(sizeof *plugin);
    if (!plugin)
        abort();
    *plugin = wanted;
    if (pthread_create(&plugin->thread, NULL, run, plugin) != 0)
        abort();
    *created = plugin;
    return DTF_OK;
}

static void destroy(dtf_plugin *plugin)
{
    pthread_mutex_lock(&lock);
    plugin->destroyed = true;
    publish_and_unlock();
    pthread_join(plugin->thread, NULL);
    free(plugin);
}

static dtf_peer *lock_and_add_peer(dtf_plugin *plugin, void *context)
{
    dtf_peer *peer = malloc(sizeof *peer);
    if (!peer)
        abort();
    pthread_mutex_lock(&lock);
    *peer = (dtf_peer){
        .plugin = plugin, .context = context, .id = ++last_id, .counters.struct_size = sizeof peer->counters};
    LIST_INSERT_HEAD(&peers, peer, link);
    return peer;
}

static dtf_code connect_peer(dtf_plugin *plugin, const char *name, void *context, dtf_peer **peer,
                             dtf_error *error)
{
    (void)name, (void)error;
    *peer = lock_and_add_peer(plugin, context);
    (*peer)->offers_left = plugin->offers;
    (*peer)->offer_due = true;
    publish_and_unlock();
    return DTF_OK;
}

static dtf_code accept_peer(dtf_plugin *plugin, const char *name, void *context, dtf_bytes bytes,
                            dtf_error *error)
{
    struct offer offer;
    if (bytes.size != sizeof offer)
        return error_set(error, DTF_INVALID_ARGUMENT, "the offer of %s does not parse", name);
    memcpy(&offer, bytes.data, sizeof offer);
    dtf_peer *peer = lock_and_add_peer(plugin, context);
    peer->offers_left = !offer.last;
    peer->answer_due = true;
    if (offer.last && !fails(plugin, "accept") && !fails(plugin, "range")) {
        LIST_FOREACH(peer->other, &peers, link)
            if (peer->other->id == offer.peer && !peer->other->closed)
                break;
        if (peer->other)
            peer->other->other = peer;
        else
            take_down(peer, &(dtf_error){DTF_UNAVAILABLE, "the caller is gone"});
    }
    publish_and_unlock();
    return DTF_OK;
}

static void finish(dtf_peer *peer, const dtf_error *failure, dtf_bytes bytes)
{
    pthread_mutex_lock(&lock);
    if (failure)
        break_session(peer, failure);
    else if (bytes.size != sizeof peer->id || fails(peer->plugin, "link"))
        break_session(peer, &(dtf_error){DTF_UNAVAILABLE, "packets are dropped"});
    else if (peer->offers_left > 0)
        peer->offer_due = true;
    else if (peer->other)
        peer->up_due = peer->other->up_due = true;
    publish_and_unlock();
}

static void close_peer(dtf_peer *peer, const dtf_error *why)
{
    pthread_mutex_lock(&lock);
    break_session(peer, why);
    peer->closed = true;
    publish_and_unlock();
}

static dtf_code fetch(dtf_peer *peer, const dtf_fetch *wanted, uint64_t *id, dtf_error *error)
{
    if (wanted->key.size > MAX_BYTES)
        return error_set(error, DTF_INVALID_ARGUMENT, "the key is too long");
    dtf_request *request = malloc(sizeof *request);
    if (!request)
        abort();
    pthread_mutex_lock(&lock);
    if (wanted->key.size == 5 && memcmp(wanted->key.data, "break", 5) == 0)
        break_session(peer, &(dtf_error){DTF_UNAVAILABLE, "the link broke"});
    *id = ++last_id;
    *request = (dtf_request){
        .receiver = peer, .sender = peer->other, .id = *id, .fetch = *wanted, .key_size = wanted->key.size};
    memcpy(request->key, wanted->key.data, wanted->key.size);
    TAILQ_INSERT_TAIL(&requests, request, link);
    publish_and_unlock();
    return DTF_OK;
}

static void cancel(dtf_peer *peer, uint64_t id)
{
    pthread_mutex_lock(&lock);
    dtf_request *request;
    TAILQ_FOREACH(request, &requests, link)
        if (request->receiver == peer && request->id == id)
            request->cancelled = true;
    publish_and_unlock();
}

static void reply(dtf_request *request, const dtf_reply *with)
{
    pthread_mutex_lock(&lock);
    request->replied = true;
    if (!with->error) {
        request->size = with->buffer.size;
        memcpy(request->payload, with->buffer.data, request->size);
        request->sender->counters.bytes_sent += request->size;
        request->sender->counters.tensors_sent++;
    }
    publish_and_unlock();
}

static bool in_background(void)
{
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    return strcmp(name, "dtf-register") == 0;
}

static dtf_code register_memory(dtf_plugin *plugin, const dtf_buffer *region, dtf_error *error)
{
    if (fails(plugin, "register") || (fails(plugin, "foreground") && !in_background()))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "over the limit");
    if (fails(plugin, "promptness")) {
        atomic_int *gate = region->data;
        for (*gate = 1; *gate == 1;)
            usleep(1000);
    }
    pthread_mutex_lock(&lock);
    plugin->counters.registrations++;
    plugin->counters.registered_bytes = region->size;
    pthread_mutex_unlock(&lock);
    return DTF_OK;
}

static void unregister_memory(dtf_plugin *plugin, void *data)
{
    (void)data;
    pthread_mutex_lock(&lock);
    plugin->counters.registered_bytes = 0;
    pthread_mutex_unlock(&lock);
}

static void peer_counters(dtf_peer *peer, dtf_peer_counters *counters)
{
    pthread_mutex_lock(&lock);
    *counters = peer->counters;
    pthread_mutex_unlock(&lock);
}

static void plugin_counters(dtf_plugin *plugin, dtf_plugin_counters *counters)
{
    pthread_mutex_lock(&lock);
    *counters = plugin->counters;
    /* This transport rings no doorbells, so tests read its count of open sessions there. */
    const dtf_peer *peer;
    LIST_FOREACH(peer, &peers, link)
        counters->doorbells += peer->plugin == plugin;
    pthread_mutex_unlock(&lock);
}

const dtf_plugin_ops *dtf_plugin_v1(void)
{
    static const dtf_plugin_ops ops = {
        sizeof ops,      TRANSPORT_NAME, create, destroy, connect_peer,    accept_peer,       finish,
        close_peer,      fetch,          cancel, reply,   register_memory, unregister_memory, peer_counters,
        plugin_counters, NULL,           NULL,   NULL};
    return &ops;
}
