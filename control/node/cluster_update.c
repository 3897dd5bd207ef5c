/* Changing the cluster of a live node: ask the newcomers, switch, and let go of those who left. */
#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/sized.h"
#include "base/thread.h"
#include "base/waiter.h"
#include "control/node/state.h"
#include "control/peers/callers.h"
#include "control/peers/calls.h"
#include "control/peers/device.h"
#include "control/peers/directory.h"
#include "control/proto/methods.h"
#include "control/rpc/client.h"
#include "control/transfer/transfer.h"
#include "worker.pb-c.h"

#include <stdlib.h>

#define PROBES_AT_ONCE 256

/* A question to a task that is new or has moved. */
struct probe {
    const struct config_task *task;
    struct waiter waiter;
    dtf_operation operation;
    dtf_code started;
    dtf_error error;
    uint64_t incarnation;
};

struct update {
    dtf_node *node;
    dtf_update_args args;
    uint64_t deadline;
    struct cluster *old, *new;
    uint64_t *incarnations; /* For each task of the new cluster; 0 if it was not asked. */
};

static bool stays(const struct config_task *task, const struct cluster *other)
{
    const struct config_task *same = config_find_task(other->config, task->name, NULL);
    return same && strcmp(same->address, task->address) == 0;
}

static dtf_code check_own_task(const struct update *update, dtf_error *error)
{
    const dtf_node *node = update->node;
    if (!node->self.listening)
        return DTF_OK;
    const struct config_task *task = config_find_task(update->new->config, node->self.name, NULL);
    if (!task)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "the new cluster lacks this node; to keep the indexes of a job, write it as a map");
    const char *bound = dtf_node_address(node);
    if (strcmp(task->address, node->self.task->address) != 0 && (!bound || strcmp(task->address, bound) != 0))
        return error_set(error, DTF_INVALID_ARGUMENT, "it is at %s, and can't move to %s; create a new node",
                         bound ? bound : node->self.task->address, task->address);
    return DTF_OK;
}

static void on_status(void *context, const dtf_error *error, void *message)
{
    struct probe *probe = context;
    const Tensorflow__GetStatusResponse *status = message;
    dtf_error impostor;
    if (!error && status->n_device_attributes > 0) {
        char task[CONFIG_TASK_SIZE];
        probe->incarnation = status->device_attributes[0]->incarnation;
        if (device_task(bytes_of(status->device_attributes[0]->name), task, NULL) == DTF_OK &&
            strcmp(task, probe->task->name) != 0) {
            error_format(&impostor, DTF_INVALID_ARGUMENT, "the node at %s is %s", probe->task->address, task);
            error = &impostor;
        }
    }
    waiter_wake(&probe->waiter, error, NULL);
}

static void start_probe(const struct update *update, struct probe *probe)
{
    Tensorflow__GetStatusRequest request = TENSORFLOW__GET_STATUS_REQUEST__INIT;
    struct call_spec spec = {.action = "ask",
                             .task = probe->task->address,
                             .method = METHOD_GET_STATUS,
                             .response_type = &tensorflow__get_status_response__descriptor,
                             .deadline_ns = update->deadline,
                             .wait_for_peer = !update->args.fail_fast};
    probe->waiter = waiter_for(&probe->error);
    probe->started = call_start(update->node->parts.calls, &spec, &request.base, on_status, probe,
                                &probe->operation, &probe->error);
}

static dtf_code finish_probes(struct update *update, struct probe *probes, size_t count,
                              const struct config_task *tasks, dtf_error *error)
{
    dtf_code code = DTF_OK;
    for (struct probe *probe = probes; probe < probes + count; probe++) {
        if (code != DTF_OK && probe->started == DTF_OK)
            dtf_cancel(update->node, probe->operation);
        if (waiter_finish(&probe->waiter, probe->started) != DTF_OK && code == DTF_OK)
            code = error_set(error, probe->error.code, "add %s: %s", probe->task->name, probe->error.message);
        update->incarnations[probe->task - tasks] = probe->incarnation;
    }
    return code;
}

static dtf_code ask_newcomers(struct update *update, dtf_error *error)
{
    size_t count;
    const struct config_task *tasks = config_tasks(update->new->config, &count);
    update->incarnations = calloc(count + 1, sizeof *update->incarnations);
    struct probe *probes = malloc(PROBES_AT_ONCE * sizeof *probes);
    dtf_code code = update->incarnations && probes ? DTF_OK : error_no_memory(error);
    for (size_t next = 0; next < count && code == DTF_OK;) {
        size_t asked = 0;
        for (; next < count && asked < PROBES_AT_ONCE; next++) {
            /* A task without a fixed port can't be called, though it may call. */
            if (stays(&tasks[next], update->old) || identity_is_task(&update->node->self, tasks[next].name) ||
                tasks[next].port == 0)
                continue;
            probes[asked] = (struct probe){.task = &tasks[next]};
            start_probe(update, &probes[asked++]);
        }
        code = finish_probes(update, probes, asked, tasks, error);
    }
    free(probes);
    return code;
}

static dtf_code switch_over(struct update *update, dtf_error *error)
{
    dtf_node *node = update->node;
    if (node->stopped)
        return error_set(error, DTF_FAILED_PRECONDITION, "the node has stopped");
    cluster_replace(node->parts.directory, update->new);
    transfer_review_peers(node->parts.transfer);
    return DTF_OK;
}

static int compare_addresses(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Closes the connections to the addresses that only `dropped` has. gRPC would keep dialling those that are
 * down. Without memory they stay open, which harms no call. */
static void forget_addresses(dtf_node *node, const struct cluster *dropped, const struct cluster *kept)
{
    size_t count, kept_count;
    const struct config_task *tasks = config_tasks(dropped->config, &count);
    const struct config_task *kept_tasks = config_tasks(kept->config, &kept_count);
    const char **addresses = calloc(kept_count + 1, sizeof *addresses);
    if (!addresses)
        return;
    for (size_t i = 0; i < kept_count; i++)
        addresses[i] = kept_tasks[i].address;
    qsort(addresses, kept_count, sizeof *addresses, compare_addresses);
    for (const struct config_task *task = tasks; task < tasks + count; task++)
        if (!bsearch(&task->address, addresses, kept_count, sizeof *addresses, compare_addresses))
            client_forget(node->parts.client, task->address);
    free(addresses);
}

static void let_go(const struct update *update)
{
    size_t count, new_count;
    const struct config_task *tasks = config_tasks(update->old->config, &count);
    const struct config_task *new_tasks = config_tasks(update->new->config, &new_count);
    for (const struct config_task *task = tasks; task < tasks + count; task++) {
        /* Nothing can be pending at an address without a port, and what waits for the task still may. */
        const struct config_task *moved = config_find_task(update->new->config, task->name, NULL);
        if (stays(task, update->new) || identity_is_task(&update->node->self, task->name) ||
            (moved && task->port == 0))
            continue;
        dtf_error cause;
        if (moved)
            error_format(&cause, DTF_UNAVAILABLE, "%s has moved from %s to %s", task->name, task->address,
                         moved->address);
        else
            error_format(&cause, DTF_UNAVAILABLE, "%s has left the cluster", task->name);
        node_lose_task(update->node, task->name, &cause);
        router_disconnect(update->node->parts.router, task->name,
                          moved ? update->incarnations[moved - new_tasks] : 0, &cause);
    }
    for (size_t i = 0; i < new_count; i++)
        if (!stays(&new_tasks[i], update->old) && !identity_is_task(&update->node->self, new_tasks[i].name))
            callers_review(update->node->parts.callers, &new_tasks[i], update->incarnations[i]);
    forget_addresses(update->node, update->old, update->new);
}

static dtf_code apply(struct update *update, const dtf_config *config, dtf_error *error)
{
    update->old = cluster_hold(update->node->parts.directory);
    dtf_code code;
    if ((code = cluster_create(config, &update->new, error)) == DTF_OK &&
        (code = check_own_task(update, error)) == DTF_OK) {
        if ((code = ask_newcomers(update, error)) == DTF_OK && (code = switch_over(update, error)) == DTF_OK)
            let_go(update);
        else
            forget_addresses(update->node, update->new, update->old);
    }
    cluster_release(update->new);
    cluster_release(update->old);
    free(update->incarnations);
    return code;
}

/* The update before it may wait for ever. */
static dtf_code take_turn(const struct update *update, dtf_error *error)
{
    dtf_node *node = update->node;
    pthread_mutex_lock(&node->update_lock);
    while (node->updating && cond_wait_until(&node->updated, &node->update_lock, update->deadline))
        continue;
    bool taken = node->updating;
    node->updating = true;
    pthread_mutex_unlock(&node->update_lock);
    return taken ? error_set(error, DTF_DEADLINE_EXCEEDED, "another update is still waiting for its tasks")
                 : DTF_OK;
}

static void end_turn(dtf_node *node)
{
    pthread_mutex_lock(&node->update_lock);
    node->updating = false;
    pthread_cond_broadcast(&node->updated);
    pthread_mutex_unlock(&node->update_lock);
}

dtf_code dtf_node_update_cluster(dtf_node *node, const dtf_config *config, const dtf_update_args *args,
                                 dtf_error *error)
{
    if (fork_is_child)
        return fork_refuse("update the cluster", error);
    if (!node || !config)
        return error_set(error, DTF_INVALID_ARGUMENT, "update the cluster: the node or the config is NULL");
    if (sized_is_unset(args))
        return refuse_unsized("update the cluster", "args", error);
    struct update update = {.node = node};
    sized_read(&update.args, sizeof update.args, args);
    update.deadline = deadline_after(update.args.timeout_ms);

    dtf_code code = take_turn(&update, error);
    if (code == DTF_OK) {
        code = apply(&update, config, error);
        end_turn(node);
    }
    if (code != DTF_OK)
        error_prefix(error, "update the cluster of %s", node->self.name);
    return code;
}
