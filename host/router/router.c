/* The router's life, and its thread, which runs timers and the callbacks that no plugin's thread is there
 * for. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "base/silence.h"
#include "base/thread.h"
#include "host/log.h"
#include "host/router/router_private.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define ANONYMOUS_TASK "(anonymous)"

__attribute__((format(printf, 3, 0))) static void queue_line(struct router *router, dtf_log_level level,
                                                             const char *format, va_list arguments)
{
    if (!log_wants(level) || !router->host.log || router->stopping)
        return;
    char text[DTF_ERROR_MESSAGE_SIZE] = "";
    vsnprintf(text, sizeof text, format, arguments);
    size_t size = strlen(text) + 1;
    struct log_line *line = router->line_count < ROUTER_MAX_QUEUED_LINES ? malloc(sizeof *line + size) : NULL;
    if (!line) {
        router->dropped_lines++;
        return;
    }
    line->level = level;
    memcpy(line->text, text, size);
    STAILQ_INSERT_TAIL(&router->lines, line, link);
    router->line_count++;
    pthread_cond_signal(&router->work);
}

void router_log(struct router *router, dtf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    queue_line(router, level, format, arguments);
    va_end(arguments);
}

void router_note(struct router *router, dtf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    pthread_mutex_lock(&router->lock);
    queue_line(router, level, format, arguments);
    pthread_mutex_unlock(&router->lock);
    va_end(arguments);
}

static bool deliver_line(struct router *router)
{
    if (router->line_count == 0 && router->dropped_lines > 0) {
        size_t dropped = router->dropped_lines;
        router->dropped_lines = 0;
        router_log(router, DTF_LOG_WARNING, "%s dropped %zu lines of its log, which could not keep up",
                   router->task, dropped);
    }
    struct log_line *line = STAILQ_FIRST(&router->lines);
    if (!line)
        return false;
    STAILQ_REMOVE_HEAD(&router->lines, link);
    router->line_count--;
    pthread_mutex_unlock(&router->lock);
    router->host.log(router->host.context, line->level, line->text);
    free(line);
    pthread_mutex_lock(&router->lock);
    return true;
}

static void sleep_until_work(struct router *router)
{
    uint64_t fetch_due = deadlines_next(&router->fetch_deadlines);
    uint64_t retry_due = deadlines_next(&router->retries);
    uint64_t lifeline_due = deadlines_next(&router->lifelines_due);
    uint64_t due = MIN(MIN(fetch_due, retry_due), lifeline_due);
    if (due == CLOCK_NEVER) {
        pthread_cond_wait(&router->work, &router->lock);
    } else {
        struct timespec until = clock_timespec(due);
        pthread_cond_timedwait(&router->work, &router->lock, &until);
    }
}

static void *run(void *argument)
{
    struct router *router = argument;
    pthread_mutex_lock(&router->lock);
    for (;;) {
        uint64_t now = clock_now();
        fetches_expire(router, now);
        dial_retry_due(router, now);
        /* The log first, so that the user reads of a fallback before its fetches complete. */
        if (deliver_line(router) || fetches_deliver_one(router) || lifelines_run_one(router, now))
            continue;
        if (router->stopping)
            break;
        sleep_until_work(router);
    }
    pthread_mutex_unlock(&router->lock);
    return NULL;
}

struct handshake router_envelope(const struct router *router, enum handshake_kind kind, const char *transport,
                                 dtf_bytes body)
{
    struct handshake envelope = {.kind = kind,
                                 .flags = router->listening ? HANDSHAKE_LISTENING : 0,
                                 .instance = router->instance,
                                 .body = body};
    memcpy(envelope.task, router->task, sizeof envelope.task);
    snprintf(envelope.transport, sizeof envelope.transport, "%s", transport);
    return envelope;
}

/* It need only differ between routers, so the clock will do while the kernel has no entropy yet. Never 0. */
static uint64_t new_instance_id(void)
{
    uint64_t id;
    if (getrandom(&id, sizeof id, GRND_NONBLOCK) != sizeof id)
        id = clock_now() ^ ((uint64_t)getpid() << 40);
    return id ? id : 1;
}

static void initialise(struct router *router, const struct router_setup *setup, const char *task)
{
    router->host = setup->host;
    router->plugin_host = (dtf_plugin_host){.struct_size = sizeof router->plugin_host,
                                            .on_offer = dial_on_offer,
                                            .on_answer = accept_on_answer,
                                            .on_peer_up = session_on_up,
                                            .on_peer_down = session_on_down,
                                            .on_peer_closed = session_on_closed,
                                            .allocate = fetch_on_allocate,
                                            .on_fetch_done = fetch_on_done,
                                            .on_request = session_on_request,
                                            .on_request_cancelled = setup->host.on_request_cancelled,
                                            .on_request_done = setup->host.on_request_done,
                                            .on_peer_silent = session_on_silent};
    snprintf(router->task, sizeof router->task, "%s", task);
    router->listening = setup->listening;
    router->peer_timeout_ms = setup->peer_timeout_ms;
    router->instance = setup->instance != 0 ? setup->instance : new_instance_id();
    TAILQ_INIT(&router->routes);
    TAILQ_INIT(&router->idle_routes);
    TAILQ_INIT(&router->finished);
    STAILQ_INIT(&router->lines);

    pthread_mutex_init(&router->stop_lock, NULL);
    pthread_mutex_init(&router->lock, NULL);
    pthread_cond_init(&router->drained, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&router->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
}

static void release(struct router *router)
{
    routes_free(router);
    deadlines_free(&router->fetch_deadlines);
    deadlines_free(&router->retries);
    deadlines_free(&router->lifelines_due);
    pthread_cond_destroy(&router->work);
    pthread_cond_destroy(&router->drained);
    pthread_mutex_destroy(&router->lock);
    pthread_mutex_destroy(&router->stop_lock);
    free(router);
}

static void log_transports(struct router *router)
{
    pthread_mutex_lock(&router->lock);
    for (size_t i = 0; i < router->transports.count; i++) {
        const struct transport *transport = &router->transports.items[i];
        const char *name = transport->library.ops->name;
        if (transport->plugin)
            router_log(router, DTF_LOG_DEBUG, "%s can use %s", router->task, name);
        else
            router_log(router, DTF_LOG_DEBUG, "%s can't use %s: %s", router->task, name,
                       transport->unusable.message);
    }
    pthread_mutex_unlock(&router->lock);
}

static dtf_code read_peer_timeout(uint32_t *timeout_ms, dtf_error *error)
{
    const char *value = getenv("DTF_PEER_TIMEOUT_MS");
    if (!value || !value[0]) {
        *timeout_ms = *timeout_ms ? *timeout_ms : SILENCE_DEFAULT_TIMEOUT_MS;
        return DTF_OK;
    }
    char *end;
    long long number = strtoll(value, &end, 10);
    if (end[strspn(end, " \t\r\n")] || number < SILENCE_LEAST_TIMEOUT_MS || number > INT_MAX)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "read DTF_PEER_TIMEOUT_MS: \"%.100s\" is not a whole number from %d to %d", value,
                         SILENCE_LEAST_TIMEOUT_MS, INT_MAX);
    *timeout_ms = (uint32_t)number;
    return DTF_OK;
}

dtf_code router_create(const struct router_setup *given, struct router **created, dtf_error *error)
{
    struct router_setup copy = *given;
    const struct router_setup *setup = &copy;
    const char *task = setup->task && setup->task[0] ? setup->task : ANONYMOUS_TASK;
    if (strlen(task) > ROUTER_MAX_TASK)
        return error_set(error, DTF_INVALID_ARGUMENT, "create node %.100s...: its name is over %d bytes long",
                         task, ROUTER_MAX_TASK);
    dtf_code code = log_read_level(error);
    if (code != DTF_OK || (code = read_peer_timeout(&copy.peer_timeout_ms, error)) != DTF_OK)
        return code;
    struct router *router = calloc(1, sizeof *router);
    if (!router)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create node %s: out of memory", task);
    initialise(router, setup, task);

    code = transports_open(&router->transports, setup, &router->plugin_host, error);
    if (code != DTF_OK)
        goto release_router;
    code = registrations_create(&router->transports, &router->registrations, error);
    if (code != DTF_OK)
        goto close_transports;
    code = thread_start(&router->thread, "dtf-router", run, router, error);
    if (code != DTF_OK)
        goto destroy_registrations;
    log_transports(router);
    *created = router;
    return DTF_OK;

destroy_registrations:
    registrations_stop(router->registrations);
    registrations_destroy(router->registrations);
close_transports:
    transports_close(&router->transports);
release_router:
    release(router);
    return code;
}

static void refuse_and_drain(struct router *router)
{
    pthread_mutex_lock(&router->lock);
    router->stopping = true;
    dtf_error why;
    error_format(&why, DTF_CANCELLED, "node %s is stopping", router->task);
    struct route *route;
    TAILQ_FOREACH(route, &router->routes, link) {
        fetches_end_waiting(route, FETCH_STOPPED);
        struct session *session;
        TAILQ_FOREACH(session, &route->sessions, link)
            session_close(session, &why);
    }
    pthread_cond_signal(&router->work);
    while (router->session_count > 0)
        pthread_cond_wait(&router->drained, &router->lock);
    pthread_mutex_unlock(&router->lock);
}

void router_stop(struct router *router)
{
    pthread_mutex_lock(&router->stop_lock);
    if (!router->stopped) {
        refuse_and_drain(router);
        pthread_join(router->thread, NULL);
        registrations_stop(router->registrations);
        transports_stop(&router->transports);
        router->stopped = true;
    }
    pthread_mutex_unlock(&router->stop_lock);
}

void router_destroy(struct router *router)
{
    if (!router)
        return;
    router_stop(router);
    registrations_destroy(router->registrations);
    transports_close(&router->transports);
    release(router);
}

uint32_t router_peer_timeout_ms(const struct router *router)
{
    return router->peer_timeout_ms;
}

bool router_allows_grpc(const struct router *router)
{
    return router->transports.fallback || router->transports.count == 0;
}

dtf_code router_register_memory(struct router *router, const dtf_buffer *region, dtf_error *error)
{
    return transports_register_memory(&router->transports, region, error);
}

bool router_register_memory_soon(struct router *router, const dtf_buffer *region)
{
    return registrations_add(router->registrations, region);
}

void router_unregister_memory(struct router *router, void *data)
{
    registrations_withdraw(router->registrations, data);
    transports_unregister_memory(&router->transports, data);
}
