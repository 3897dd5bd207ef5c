/* A plugin as one was written for the first version of the ABI. Don't teach it anything newer.
 *
 * It connects instances in one process, which share one thread, and it knows no deadlines, no cancels,
 * and no fetch before the peer is up. */
#include <dtf/plugin.h>

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct dtf_plugin {
    dtf_plugin_host host;
    atomic_int peers;
    sem_t peer_closed;
};

struct dtf_peer {
    dtf_plugin *plugin;
    void *context;
    dtf_peer *other;
};

struct dtf_request {
    dtf_peer *receiver;
    dtf_fetch fetch;
    void *context;
    dtf_error error;
    dtf_buffer payload;
    size_t metadata_size;
    char metadata[DTF_PLUGIN_MAX_METADATA];
};

struct job {
    void (*run)(void *subject);
    void *subject;
};

static int jobs[2];
static pthread_mutex_t order = PTHREAD_MUTEX_INITIALIZER; /* Orders the poster's writes before the job. */

static void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}

static void post(void (*run)(void *), void *subject)
{
    struct job job = {run, subject};
    pthread_mutex_lock(&order);
    if (write(jobs[1], &job, sizeof job) != sizeof job)
        abort();
    pthread_mutex_unlock(&order);
}

static void *run_jobs(void *unused)
{
    for (struct job job; read(jobs[0], &job, sizeof job) == sizeof job; job.run(job.subject)) {
        pthread_mutex_lock(&order);
        pthread_mutex_unlock(&order);
    }
    return unused;
}

static void start_thread(void)
{
    pthread_t thread;
    if (pipe(jobs) != 0 || pthread_create(&thread, NULL, run_jobs, NULL) != 0)
        abort();
    pthread_detach(thread);
}

static dtf_code create(const dtf_plugin_setup *setup, dtf_plugin **plugin, dtf_error *error)
{
    (void)error;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_thread);
    *plugin = zeroed(sizeof **plugin);
    (*plugin)->host = *setup->host;
    sem_init(&(*plugin)->peer_closed, 0, 0);
    return DTF_OK;
}

static void destroy(dtf_plugin *plugin)
{
    while (plugin->peers > 0)
        if (sem_wait(&plugin->peer_closed) == 0)
            plugin->peers--;
    sem_destroy(&plugin->peer_closed);
    free(plugin);
}

static dtf_peer *add_peer(dtf_plugin *plugin, void *context)
{
    dtf_peer *peer = zeroed(sizeof *peer);
    *peer = (dtf_peer){plugin, context, NULL};
    plugin->peers++;
    return peer;
}

static void offer(void *subject)
{
    dtf_peer *peer = subject;
    peer->plugin->host.on_offer(peer->context, (dtf_bytes){&subject, sizeof subject});
}

static dtf_code connect_peer(dtf_plugin *plugin, const char *name, void *context, dtf_peer **peer,
                             dtf_error *error)
{
    (void)name, (void)error;
    *peer = add_peer(plugin, context);
    post(offer, *peer);
    return DTF_OK;
}

static void answer(void *subject)
{
    dtf_peer *peer = subject;
    peer->other->other = peer;
    peer->plugin->host.on_answer(peer->context, NULL, (dtf_bytes){"yes", 3}, peer);
}

static dtf_code accept_peer(dtf_plugin *plugin, const char *name, void *context, dtf_bytes bytes,
                            dtf_error *error)
{
    (void)name, (void)error;
    if (bytes.size != sizeof(void *))
        abort();
    dtf_peer *peer = add_peer(plugin, context);
    memcpy(&peer->other, bytes.data, bytes.size);
    post(answer, peer);
    return DTF_OK;
}

static void come_up(void *subject)
{
    dtf_peer *peer = subject;
    peer->other->plugin->host.on_peer_up(peer->other->context, "in this process");
    peer->plugin->host.on_peer_up(peer->context, "in this process");
}

static void finish(dtf_peer *peer, const dtf_error *failure, dtf_bytes bytes)
{
    if (failure || bytes.size != 3 || memcmp(bytes.data, "yes", 3) != 0)
        abort();
    post(come_up, peer);
}

static void end(void *subject)
{
    dtf_peer *peer = subject;
    peer->plugin->host.on_peer_closed(peer->context,
                                      &(dtf_peer_counters){.struct_size = sizeof(dtf_peer_counters)});
    sem_post(&peer->plugin->peer_closed);
    free(peer);
}

static void close_peer(dtf_peer *peer, const dtf_error *why)
{
    (void)why;
    post(end, peer);
}

static void ask(void *subject)
{
    dtf_request *request = subject;
    dtf_peer *sender = request->receiver->other;
    request->context = sender->plugin->host.on_request(sender->context, request, request->fetch.key);
}

static dtf_code fetch(dtf_peer *peer, const dtf_fetch *wanted, uint64_t *id, dtf_error *error)
{
    (void)error;
    dtf_request *request = zeroed(sizeof *request);
    request->receiver = peer;
    request->fetch = *wanted;
    *id = (uintptr_t)request;
    post(ask, request);
    return DTF_OK;
}

static void cancel(dtf_peer *peer, uint64_t id)
{
    (void)peer, (void)id;
}

static void deliver(void *subject)
{
    dtf_request *request = subject;
    const dtf_plugin_host *host = &request->receiver->plugin->host;
    dtf_peer *sender = request->receiver->other;
    dtf_buffer room = {.struct_size = sizeof room};
    bool failed =
        request->error.code != DTF_OK ||
        host->allocate(request->fetch.context, (dtf_bytes){request->metadata, request->metadata_size},
                       request->payload.size, &room, &request->error) != DTF_OK;
    if (!failed)
        memcpy(room.data, request->payload.data, request->payload.size);
    sender->plugin->host.on_request_done(request->context,
                                         failed ? &(dtf_error){DTF_CANCELLED, "not taken"} : NULL);
    host->on_fetch_done(request->fetch.context, failed ? &request->error : NULL);
    free(request);
}

static void reply(dtf_request *request, const dtf_reply *with)
{
    if (with->error) {
        request->error = *with->error;
    } else {
        request->payload = with->buffer;
        request->metadata_size = with->metadata.size;
        memcpy(request->metadata, with->metadata.data, with->metadata.size);
    }
    post(deliver, request);
}

static dtf_code register_memory(dtf_plugin *plugin, const dtf_buffer *region, dtf_error *error)
{
    (void)plugin, (void)region, (void)error;
    return DTF_OK;
}

static void unregister_memory(dtf_plugin *plugin, void *data)
{
    (void)plugin, (void)data;
}

static void peer_counters(dtf_peer *peer, dtf_peer_counters *counters)
{
    (void)peer;
    *counters = (dtf_peer_counters){.struct_size = sizeof *counters};
}

static void plugin_counters(dtf_plugin *plugin, dtf_plugin_counters *counters)
{
    (void)plugin;
    *counters = (dtf_plugin_counters){.struct_size = sizeof *counters};
}

const dtf_plugin_ops *dtf_plugin_v1(void)
{
    static const dtf_plugin_ops ops = {.struct_size = sizeof ops,
                                       .name = "frozen",
                                       .create = create,
                                       .destroy = destroy,
                                       .connect = connect_peer,
                                       .accept = accept_peer,
                                       .finish = finish,
                                       .close_peer = close_peer,
                                       .fetch = fetch,
                                       .cancel = cancel,
                                       .reply = reply,
                                       .register_memory = register_memory,
                                       .unregister_memory = unregister_memory,
                                       .peer_counters = peer_counters,
                                       .plugin_counters = plugin_counters};
    return &ops;
}
