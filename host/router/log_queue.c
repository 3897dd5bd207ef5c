#include "host/router/log_queue.h"

#include "base/macros.h"
#include "host/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct log_line {
    struct job job;
    const struct router_env *env;
    dtf_log_level level;
    char text[];
};

static void deliver(struct job *job)
{
    struct log_line *line = CONTAINER_OF(job, struct log_line, job);
    const struct router_env *env = line->env;
    pthread_mutex_lock(env->lock);
    size_t dropped = --env->log->queued == 0 ? env->log->dropped : 0;
    env->log->dropped -= dropped;
    if (dropped > 0)
        router_log(env, DTF_LOG_WARNING, "%s dropped %zu lines of its log, which could not keep up",
                   env->task, dropped);
    pthread_mutex_unlock(env->lock);
    env->host.log(env->host.context, line->level, line->text);
    free(line);
}

__attribute__((format(printf, 3, 0))) static void
queue_line(const struct router_env *env, dtf_log_level level, const char *format, va_list arguments)
{
    if (!log_wants(level) || !env->host.log || router_is_stopping(env))
        return;
    char text[DTF_ERROR_MESSAGE_SIZE] = "";
    vsnprintf(text, sizeof text, format, arguments);
    size_t size = strlen(text) + 1;
    struct log_line *line = env->log->queued < ROUTER_MAX_QUEUED_LINES ? malloc(sizeof *line + size) : NULL;
    if (!line) {
        env->log->dropped++;
        return;
    }
    line->env = env;
    line->level = level;
    memcpy(line->text, text, size);
    env->log->queued++;
    scheduler_post(env->scheduler, &line->job, deliver);
}

void router_log(const struct router_env *env, dtf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    queue_line(env, level, format, arguments);
    va_end(arguments);
}

void router_note(struct router *router, dtf_log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const struct router_env *env = router_lock(router);
    queue_line(env, level, format, arguments);
    pthread_mutex_unlock(env->lock);
    va_end(arguments);
}
