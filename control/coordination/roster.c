#include "control/coordination/roster.h"

#include "base/error.h"
#include "base/json_write.h"

#include <dtf/coordination.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_LISTED 16

static int compare_tasks(const void *left, const void *right)
{
    const struct config_task *a = left;
    const struct config_task *b = right;
    int by_job = strcmp(a->job, b->job);
    return by_job != 0 ? by_job : (a->index > b->index) - (a->index < b->index);
}

/* NULL if memory ran out. */
static char *write_runs(const struct config_task *tasks, size_t count)
{
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return NULL;
    for (size_t first = 0, last = 0; first < count; first = ++last) {
        while (last + 1 < count && tasks[last + 1].index == tasks[last].index + 1 &&
               strcmp(tasks[last + 1].job, tasks[first].job) == 0)
            last++;
        fprintf(stream, "%s%s", first > 0 ? "\n" : "", tasks[first].name);
        if (last > first)
            fprintf(stream, "-%" PRIu32, tasks[last].index);
    }
    return json_write_finish(stream, &text);
}

static bool is_among(const char *job, char *const *jobs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(job, jobs[i]) == 0)
            return true;
    return false;
}

dtf_code roster_from_cluster(const dtf_config *cluster, char *const *jobs, size_t job_count,
                             struct roster *roster, dtf_error *error)
{
    size_t count;
    const struct config_task *tasks = config_tasks(cluster, &count);
    for (size_t i = 0; i < job_count; i++) {
        size_t at = 0;
        while (at < count && strcmp(tasks[at].job, jobs[i]) != 0)
            at++;
        if (at == count)
            return error_set(error, DTF_INVALID_ARGUMENT, "the cluster has no task of the job \"%.*s\"",
                             CONFIG_MAX_JOB, jobs[i]);
    }
    if (count == 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "the cluster has no tasks");
    struct config_task *chosen = malloc(count * sizeof *chosen);
    if (!chosen)
        return error_no_memory(error);
    size_t chosen_count = 0;
    for (size_t i = 0; i < count; i++)
        if (job_count == 0 || is_among(tasks[i].job, jobs, job_count))
            chosen[chosen_count++] = tasks[i];
    qsort(chosen, chosen_count, sizeof *chosen, compare_tasks);
    char *text = write_runs(chosen, chosen_count);
    free(chosen);
    dtf_code code = text ? roster_parse(text, roster, error) : error_no_memory(error);
    free(text);
    return code;
}

struct run {
    const char *job;
    int job_length;
    uint32_t first, last;
};

static bool take_index(const char **at, uint32_t *index)
{
    if (!isdigit((unsigned char)**at))
        return false;
    char *end;
    unsigned long long value = strtoull(*at, &end, 10);
    *at = end;
    *index = (uint32_t)value;
    return value <= INT32_MAX;
}

/* Takes a line off the front of `*at`. */
static bool take_run(const char **at, struct run *run)
{
    const char *end = strchrnul(*at, '\n');
    const char *colon = memrchr(*at, ':', (size_t)(end - *at));
    if (!colon || colon == *at || colon - *at > CONFIG_MAX_JOB)
        return false;
    *run = (struct run){.job = *at, .job_length = (int)(colon - *at)};
    const char *rest = colon + 1;
    if (!take_index(&rest, &run->first))
        return false;
    run->last = run->first;
    if (*rest == '-') {
        rest++;
        if (!take_index(&rest, &run->last))
            return false;
    }
    *at = *end ? end + 1 : end;
    return rest == end && run->first <= run->last;
}

dtf_code roster_parse(const char *text, struct roster *roster, dtf_error *error)
{
    size_t count = 0;
    size_t room = 0;
    struct run run;
    const char *at = text;
    do {
        if (!take_run(&at, &run))
            return error_set(error, DTF_INVALID_ARGUMENT, "\"%.200s\" is not a list of tasks", text);
        size_t length = (size_t)run.last - run.first + 1;
        count += length;
        room += length * ((size_t)run.job_length + sizeof ":2147483647");
        if (count > DTF_MAX_MEMBERS)
            return error_set(error, DTF_RESOURCE_EXHAUSTED,
                             "more than %d tasks take part, which is the limit", DTF_MAX_MEMBERS);
    } while (*at);

    *roster = (struct roster){.text = strdup(text), .names = malloc(count * sizeof(char *) + room)};
    if (!roster->text || !roster->names) {
        roster_free(roster);
        return error_no_memory(error);
    }
    char *name = (char *)(roster->names + count);
    for (at = text; *at && take_run(&at, &run);)
        for (uint32_t index = run.first; index <= run.last; index++) {
            roster->names[roster->count++] = name;
            name += sprintf(name, "%.*s:%" PRIu32, run.job_length, run.job, index) + 1;
        }
    return DTF_OK;
}

void roster_free(struct roster *roster)
{
    free(roster->text);
    free(roster->names);
    *roster = (struct roster){0};
}

dtf_code roster_check_rank(const struct roster *roster, uint32_t rank, dtf_error *error)
{
    if (rank >= roster->count)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "there is no rank %" PRIu32 " among %" PRIu32 " members", rank, roster->count);
    return DTF_OK;
}

uint32_t roster_rank(const struct roster *roster, const char *task)
{
    uint32_t rank = 0;
    while (rank < roster->count && strcmp(roster->names[rank], task) != 0)
        rank++;
    return rank;
}

uint32_t roster_list(const struct roster *roster, bool (*chosen)(const void *context, uint32_t rank),
                     const void *context, char list[ROSTER_LIST_SIZE])
{
    uint32_t count = 0;
    uint32_t listed = 0;
    size_t used = 0;
    list[0] = '\0';
    for (uint32_t rank = 0; rank < roster->count; rank++) {
        if (!chosen(context, rank))
            continue;
        const char *name = roster->names[rank];
        if (count++ == listed && listed < MAX_LISTED &&
            used + strlen(name) + sizeof ",  and 4294967295 more" <= ROSTER_LIST_SIZE)
            used +=
                (size_t)snprintf(list + used, ROSTER_LIST_SIZE - used, "%s%s", listed++ ? ", " : "", name);
    }
    if (count > listed)
        snprintf(list + used, ROSTER_LIST_SIZE - used, " and %" PRIu32 " more", count - listed);
    return count;
}
