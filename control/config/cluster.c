/* The cluster's jobs and tasks, and this node's place among them. */
#include "base/macros.h"
#include "control/config/config_private.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_JOBS 1024
#define MAX_INDEX INT32_MAX
#define MAX_LISTED_JOBS 8
#define EVALUATOR "evaluator"

static int compare_indexes(const void *left, const void *right)
{
    uint32_t a = ((const struct config_task *)left)->index;
    uint32_t b = ((const struct config_task *)right)->index;
    return (a > b) - (a < b);
}

static const struct config_job *find_job(const dtf_config *config, struct span name)
{
    for (size_t i = 0; i < config->job_count; i++)
        if (span_is(name, config->jobs[i].name))
            return &config->jobs[i];
    return NULL;
}

/* The separators of task names, device names and rendezvous keys can't be part of a job's name. */
static bool is_job_name(struct span name)
{
    for (int i = 0; i < name.length; i++)
        if ((unsigned char)name.start[i] <= ' ' || strchr(":/;", name.start[i]))
            return false;
    return name.length > 0 && name.length <= CONFIG_MAX_JOB;
}

static dtf_code add_task(dtf_config *config, struct config_job *job, uint32_t index, const json_t *value,
                         dtf_error *error)
{
    const char *name = config_print(config, "%s:%u", job->name, index);
    if (!name)
        return config_no_memory(error);
    struct config_address address;
    dtf_error cause;
    dtf_code code = json_is_string(value) ? config_parse_address(json_string_value(value), &address, &cause)
                                          : value_wrong_type("its address", "\"HOST:PORT\"", value, &cause);
    if (code != DTF_OK)
        return config_invalid(error, "task %s: %s", name, cause.message);

    struct config_task *task = &job->tasks[job->count++];
    *task = (struct config_task){.name = name,
                                 .job = job->name,
                                 .index = index,
                                 .address = config_print(config, "%s", address.text),
                                 .host = config_print(config, "%s", address.host),
                                 .port = address.port};
    config->task_count++;
    return task->address && task->host ? DTF_OK : config_no_memory(error);
}

static dtf_code read_sparse_job(dtf_config *config, struct config_job *job, json_t *map, dtf_error *error)
{
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value) {
        uint32_t index;
        if (!span_to_number(span_of(key), MAX_INDEX, &index))
            return config_invalid(error, "job \"%s\": the key \"%.100s\" is no task index, such as \"0\"",
                                  job->name, key);
        dtf_code code = add_task(config, job, index, value, error);
        if (code != DTF_OK)
            return code;
    }
    qsort(job->tasks, job->count, sizeof *job->tasks, compare_indexes);
    for (size_t i = 1; i < job->count; i++)
        if (job->tasks[i].index == job->tasks[i - 1].index)
            return config_invalid(error, "task %s is defined twice; keep one address", job->tasks[i].name);
    return DTF_OK;
}

static dtf_code read_job(dtf_config *config, const char *key, json_t *tasks, dtf_error *error)
{
    struct span name = span_of(key);
    if (!is_job_name(name))
        return config_invalid(error,
                              "job \"%.200s\": a name has 1 to %d characters, and no space, ':', '/' or ';'",
                              key, CONFIG_MAX_JOB);
    if (find_job(config, name))
        return config_invalid(error, "job \"%.*s\" is defined twice; keep one", name.length, name.start);
    struct config_job *job = &config->jobs[config->job_count];
    job->tasks = config->tasks + config->task_count;
    job->name = config_print(config, "%.*s", name.length, name.start);
    if (!job->name)
        return config_no_memory(error);
    config->job_count++;

    if (json_is_object(tasks))
        return read_sparse_job(config, job, tasks, error);
    if (!json_is_array(tasks)) {
        char what[CONFIG_MAX_JOB + sizeof "job \"\""];
        snprintf(what, sizeof what, "job \"%s\"", job->name);
        return value_wrong_type(what, "a list of addresses, or a map from index to address", tasks, error);
    }
    dtf_code code = DTF_OK;
    for (size_t i = 0; code == DTF_OK && i < json_array_size(tasks); i++)
        code = add_task(config, job, (uint32_t)i, json_array_get(tasks, i), error);
    return code;
}

dtf_code config_read_cluster(dtf_config *config, json_t *cluster, dtf_error *error)
{
    if (!json_is_object(cluster))
        return value_wrong_type("\"cluster\"", "an object of jobs", cluster, error);
    const char *key;
    json_t *tasks;
    size_t job_count = json_object_size(cluster);
    size_t task_count = 0;
    json_object_foreach(cluster, key, tasks)
        task_count += json_array_size(tasks) + json_object_size(tasks);
    if (job_count > MAX_JOBS || task_count > CONFIG_MAX_TASKS)
        return config_invalid(error, "the cluster has %zu jobs and %zu tasks; the limits are %d and %d",
                              job_count, task_count, MAX_JOBS, CONFIG_MAX_TASKS);
    config->jobs = config_allocate(config, job_count, sizeof *config->jobs);
    config->tasks = config_allocate(config, task_count, sizeof *config->tasks);
    if (!config->jobs || !config->tasks)
        return config_no_memory(error);
    json_object_foreach(cluster, key, tasks) {
        dtf_code code = read_job(config, key, tasks, error);
        if (code != DTF_OK)
            return code;
    }
    return DTF_OK;
}

static void no_such_job(const dtf_config *config, struct span name, dtf_error *error)
{
    if (!error)
        return;
    error_format(error, DTF_INVALID_ARGUMENT, "job \"%.*s\" is not in the cluster, which has %s",
                 MIN(name.length, CONFIG_MAX_JOB), name.start, config->job_count ? "" : "no jobs");
    for (size_t i = 0; i < config->job_count && i <= MAX_LISTED_JOBS; i++)
        error_format(error, DTF_INVALID_ARGUMENT, "%s%s%s", error->message, i ? ", " : "",
                     i < MAX_LISTED_JOBS ? config->jobs[i].name : "and more");
}

static const struct config_task *find(const dtf_config *config, struct span name, uint32_t index,
                                      dtf_error *error)
{
    const struct config_job *job = find_job(config, name);
    if (!job) {
        no_such_job(config, name, error);
        return NULL;
    }
    const struct config_task wanted = {.index = index};
    const struct config_task *task = bsearch(&wanted, job->tasks, job->count, sizeof wanted, compare_indexes);
    if (task)
        return task;
    if (job->count <= 1)
        error_format(error, DTF_INVALID_ARGUMENT, "task %s:%u is not in the cluster, where that job has %s%s",
                     job->name, index, job->count ? "only " : "no tasks",
                     job->count ? job->tasks[0].name : "");
    else
        error_format(error, DTF_INVALID_ARGUMENT,
                     "task %s:%u is not in the cluster, where that job has %zu tasks, from %s to %s",
                     job->name, index, job->count, job->tasks[0].name, job->tasks[job->count - 1].name);
    return NULL;
}

static dtf_code split_task(const char *task, struct span *job, uint32_t *index, dtf_error *error)
{
    const char *colon = strrchr(task, ':');
    if (!colon || !span_to_number(span_of(colon + 1), MAX_INDEX, index))
        return config_invalid(error, "\"%.200s\" is no task; write JOB:INDEX, such as worker:0", task);
    *job = span_trimmed(task, (size_t)(colon - task));
    return DTF_OK;
}

const struct config_task *config_find_task(const dtf_config *config, const char *task, dtf_error *error)
{
    struct span job;
    uint32_t index;
    return split_task(task, &job, &index, error) == DTF_OK ? find(config, job, index, error) : NULL;
}

static dtf_code become(dtf_config *config, struct span job, uint32_t index, dtf_error *error)
{
    /* TensorFlow keeps an evaluator out of the training cluster. */
    if (span_is(job, EVALUATOR) && !find_job(config, job)) {
        struct config_task *self = config_allocate(config, 1, sizeof *self);
        const char *name = config_print(config, EVALUATOR ":%u", index);
        if (!self || !name)
            return config_no_memory(error);
        *self = (struct config_task){.name = name, .job = EVALUATOR, .index = index};
        config->self = self;
        return DTF_OK;
    }
    const struct config_task *self = find(config, job, index, error);
    if (!self)
        return DTF_INVALID_ARGUMENT;
    config->self = self;
    return DTF_OK;
}

dtf_code config_choose_task(dtf_config *config, const char *task, dtf_error *error)
{
    struct span job;
    uint32_t index;
    dtf_code code = split_task(task, &job, &index, error);
    return code == DTF_OK ? become(config, job, index, error) : code;
}

dtf_code config_read_coordinator(dtf_config *config, const json_t *task, dtf_error *error)
{
    if (!json_is_string(task))
        return value_wrong_type("\"coordinator\"", "a task, such as \"worker:0\"", task, error);
    dtf_error cause;
    config->coordinator = config_find_task(config, json_string_value(task), &cause);
    return config->coordinator ? DTF_OK : config_invalid(error, "\"coordinator\": %s", cause.message);
}

/* An evaluator comes last, since it may start late or never. */
static bool comes_before(const struct config_job *job, const struct config_job *other)
{
    return strcmp(job->name, EVALUATOR) != 0 &&
           (strcmp(other->name, EVALUATOR) == 0 || strcmp(job->name, other->name) < 0);
}

const struct config_task *config_default_coordinator(const dtf_config *config)
{
    const struct config_job *first = NULL;
    for (const struct config_job *job = config->jobs; job < config->jobs + config->job_count; job++)
        if (job->count > 0 && (!first || comes_before(job, first)))
            first = job;
    return first ? &first->tasks[0] : NULL;
}

dtf_code config_read_task(dtf_config *config, json_t *task, dtf_error *error)
{
    /* Google's training services add the last two. */
    static const char *const keys[] = {"type", "index", "trial", "cloud"};
    if (json_is_string(task))
        return config_choose_task(config, json_string_value(task), error);
    if (!json_is_object(task))
        return value_wrong_type("\"task\"", "{\"type\": JOB, \"index\": INDEX}", task, error);
    dtf_code code = value_check_keys(task, " in \"task\"", keys, COUNT_OF(keys), error);
    const json_t *type = value_member(task, "type");
    const json_t *index_value = value_member(task, "index");
    if (code != DTF_OK || (!type && !index_value))
        return code;
    if (!type)
        return config_invalid(error, "\"task\" has no \"type\"; add the name of its job");
    if (!json_is_string(type))
        return value_wrong_type("\"type\" in \"task\"", "the name of a job", type, error);

    struct span name = span_of(json_string_value(type));
    const struct config_job *job = find_job(config, name);
    uint32_t index = 0;
    if (index_value && !value_to_number(index_value, MAX_INDEX, &index))
        return value_wrong_type("\"index\" in \"task\"", "a whole number from 0", index_value, error);
    if (!index_value && job && job->count > 1)
        return config_invalid(error, "\"task\" has no \"index\", and job \"%s\" has %zu tasks; add one",
                              job->name, job->count);
    if (!index_value && job && job->count == 1)
        index = job->tasks[0].index;
    return become(config, name, index, error);
}
