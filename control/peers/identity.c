#include "control/peers/identity.h"

#include "base/macros.h"
#include "base/random.h"
#include "control/peers/device.h"
#include "control/rpc/address.h"

#include <stdio.h>
#include <unistd.h>

#define MAX_ROUTE_PROBES 4

static void choose_name(struct identity *self)
{
    if (self->task) {
        snprintf(self->name, sizeof self->name, "%s", self->task->name);
        device_name(self->name, self->device);
        return;
    }
    char host[ADDRESS_MAX_HOST + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(self->name, sizeof self->name, "%s/%d-%08x", host, (int)getpid(), (unsigned)self->incarnation);
}

dtf_code identity_init(struct identity *self, const dtf_config *config, dtf_error *error)
{
    dtf_code code = config_copy(config, &self->config, error);
    if (code != DTF_OK)
        return code;
    self->task = config_self(self->config);
    self->listening = config_listening(self->config) && self->task && self->task->address;
    self->incarnation = random_id();
    choose_name(self);
    return DTF_OK;
}

bool identity_is_task(const struct identity *self, const char *task)
{
    return self->listening && strcmp(task, self->name) == 0;
}

/* A task's own is no use if it is a wildcard, a name that only leads to loopback, or another machine's, as it
 * is for a node that only receives and shares its config. */
const char *identity_own_address(const struct identity *self, char *found, size_t size)
{
    if (self->task && self->task->host && address_is_own(self->task->host) &&
        !address_hides_machine(self->task->host))
        return self->task->host;
    size_t count;
    const struct config_task *tasks = config_tasks(self->config, &count);
    for (size_t i = 0; i < MIN(count, MAX_ROUTE_PROBES); i++) {
        if (!identity_is_task(self, tasks[i].name) && address_towards(tasks[i].host, found, size))
            return found;
    }
    return NULL;
}

bool identity_has_other_hosts(const struct identity *self)
{
    size_t count, probes = 0;
    const struct config_task *tasks = config_tasks(self->config, &count);
    for (size_t i = 0; i < count && probes < MAX_ROUTE_PROBES; i++) {
        if (strcmp(tasks[i].host, self->task->host) == 0 ||
            (i > 0 && strcmp(tasks[i].host, tasks[i - 1].host) == 0))
            continue;
        if (!address_is_loopback(tasks[i].host))
            return true;
        probes++;
    }
    return false;
}
