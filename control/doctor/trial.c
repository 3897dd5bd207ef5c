/* Trying one transport, in a router of its own that can't fall back. All of it blocks. */
#include "base/buffer.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/waiter.h"
#include "control/doctor/examination.h"
#include "control/peers/handshake.h"
#include "host/router/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_OVERRIDES 3
#define NAME_SUFFIX "/doctor"

struct probe {
    struct router_fetch fetch;
    struct waiter waiter;
};

static void *refuse_request(void *context, struct route *from, struct router_request request, dtf_bytes key)
{
    static const dtf_error nothing = {DTF_NOT_FOUND, "this node only tries the way to its peer"};
    (void)context, (void)from, (void)key;
    router_reply(request, &(dtf_reply){.struct_size = sizeof(dtf_reply), .error = &nothing});
    return NULL;
}

static void ignore_request(void *context, const dtf_error *error)
{
    (void)context, (void)error;
}

static dtf_code open_router(const struct examination *examination, const struct router_transport *transport,
                            struct router **router, dtf_error *error)
{
    /* Under the task's own name, a trial would pass at the peer for the running job. */
    char name[ROUTER_MAX_TASK + 1];
    snprintf(name, sizeof name, "%.*s" NAME_SUFFIX, (int)(ROUTER_MAX_TASK - strlen(NAME_SUFFIX)),
             parts_of(examination->node)->self->name);
    struct router_setup setup = {.host = {.context = examination->node,
                                          .exchange = handshake_exchange,
                                          .on_request = refuse_request,
                                          .on_request_cancelled = ignore_request,
                                          .on_request_done = ignore_request},
                                 .task = name,
                                 .address = examination->address,
                                 .is_trial = true,
                                 .transports = transport,
                                 .transport_count = 1};
    return router_create(&setup, router, error);
}

static dtf_code refuse_reply(struct router_fetch *fetch, dtf_bytes metadata, uint64_t size,
                             dtf_buffer *buffer, dtf_error *error)
{
    (void)fetch, (void)metadata, (void)size, (void)buffer;
    return error_set(error, DTF_DATA_LOSS, "the reply is not the probe");
}

static void on_probe_done(struct router_fetch *fetch, enum router_outcome outcome, const dtf_error *error)
{
    (void)outcome;
    waiter_wake(&CONTAINER_OF(fetch, struct probe, fetch)->waiter, error, NULL);
}

static dtf_code fetch_probe(struct route *route, uint64_t timeout_ms, dtf_error *error)
{
    dtf_buffer buffer;
    buffer_set_host(&buffer, DTF_ACCESS_RECEIVE, calloc(1, PROBE_SIZE), PROBE_SIZE);
    if (!buffer.data)
        return error_no_memory(error);
    struct probe probe = {.fetch = {.fetch = {.struct_size = sizeof(dtf_fetch),
                                              .key = {PROBE_KEY, PROBE_KEY_SIZE},
                                              .buffer = buffer,
                                              .deadline_ns = deadline_after(timeout_ms)},
                                    .allocate = refuse_reply,
                                    .done = on_probe_done}};
    probe.waiter = waiter_for(error);
    dtf_code code = waiter_finish(&probe.waiter, router_fetch(route, &probe.fetch, error));
    if (code == DTF_OK && memcmp(buffer.data, probe_payload(), PROBE_SIZE) != 0)
        code = error_set(error, DTF_DATA_LOSS, "the probe arrived with wrong bytes");
    free(buffer.data);
    return code;
}

static void read_path(struct router *router, char path[TRIAL_PATH_SIZE])
{
    char *json = router_stats_json(router, NULL, 0);
    json_t *statistics = json ? json_loads(json, 0, NULL) : NULL;
    const char *found = "";
    json_unpack(statistics, "{s:[{s:s}]}", "peers", "path", &found);
    snprintf(path, TRIAL_PATH_SIZE, "%s", found);
    json_decref(statistics);
    free(json);
}

dtf_code trial_run(const struct examination *examination, const struct router_transport *transport,
                   const char *peer, struct trial *trial)
{
    dtf_error *failure = &trial->failure;
    struct router *router;
    trial->fault = ROUTE_FAULT_UNKNOWN;
    if ((failure->code = open_router(examination, transport, &router, failure)) != DTF_OK)
        return failure->code;
    struct route *route = peer ? router_route(router, peer) : NULL;
    if (route) {
        failure->code = fetch_probe(route, examination->timeout_ms, failure);
        trial->fault = route_fault(route);
        read_path(router, trial->path);
    } else if (peer) {
        error_format(failure, DTF_RESOURCE_EXHAUSTED, "out of memory");
    }
    router_destroy(router);
    return failure->code;
}

static bool has_key(const dtf_option *options, size_t count, const char *key)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(options[i].key, key) == 0)
            return true;
    return false;
}

dtf_code trial_fetch(const struct examination *examination, const char *peer, struct trial *trial)
{
    char device[128];
    char port[16];
    char mtu[16];
    snprintf(device, sizeof device, "=%s", trial->device);
    snprintf(port, sizeof port, "%u", trial->port);
    snprintf(mtu, sizeof mtu, "%u", trial->mtu);
    dtf_option options[MOST_OVERRIDES + COUNT_OF(examination->options)] = {
        {"devices", device}, {"port", port}, {"mtu", mtu}};
    size_t overrides = trial->mtu ? 3 : 2;
    struct router_transport transport = {examination->rdma.plugin, options, overrides};
    for (size_t i = 0; i < examination->rdma.option_count; i++)
        if (!has_key(options, overrides, examination->rdma.options[i].key))
            options[transport.option_count++] = examination->rdma.options[i];
    return trial_run(examination, &transport, peer, trial);
}
