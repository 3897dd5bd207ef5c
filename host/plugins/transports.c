#include "host/plugins/transports.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/sized.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static dtf_code read_fallback_override(bool *fallback, dtf_error *error)
{
    static const char *const words[][2] = {{"0", "1"}, {"false", "true"}, {"no", "yes"}, {"off", "on"}};
    const char *value = getenv("DTF_FALLBACK");
    if (!value || !value[0])
        return DTF_OK;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        for (size_t truth = 0; truth < 2; truth++)
            if (strcasecmp(value, words[i][truth]) == 0) {
                *fallback = truth;
                return DTF_OK;
            }
    return error_set(error, DTF_INVALID_ARGUMENT, "read DTF_FALLBACK: \"%.100s\" is neither 0 nor 1", value);
}

static const char *devices_override(void)
{
    const char *devices = getenv("DTF_DEVICES");
    return devices && devices[0] ? devices : NULL;
}

struct router_transport transport_with_environment(const struct router_transport *wanted, dtf_option *room)
{
    const char *devices = devices_override();
    size_t count = 0;
    for (size_t i = 0; i < wanted->option_count; i++)
        if (!devices || strcmp(wanted->options[i].key, "devices") != 0)
            room[count++] = wanted->options[i];
    if (devices)
        room[count++] = (dtf_option){"devices", devices};
    return (struct router_transport){wanted->plugin, room, count};
}

dtf_code transport_survey(const struct router_transport *transport, const char *name, const char *address,
                          char **json, dtf_error *error)
{
    struct library library;
    dtf_code code = library_open(transport->plugin, &library, error);
    if (code != DTF_OK)
        return code;
    dtf_plugin_ops ops;
    sized_read(&ops, sizeof ops, library.ops);
    dtf_plugin_setup setup = {sizeof setup, NULL, address, transport->options, transport->option_count, 0};
    *json = NULL;
    if (strcmp(library.ops->name, name) == 0 && !(ops.survey && (*json = ops.survey(&setup))))
        code = error_set(error, DTF_UNIMPLEMENTED, "list the devices of plugin %s: it does not report them",
                         transport->plugin);
    library_close(&library);
    return code;
}

/* Fails only if the configuration is wrong. A transport that this machine can't use is left without an
 * instance. */
static dtf_code create_instance(struct transport *transport, const struct router_transport *wanted,
                                const struct router_setup *node, const dtf_plugin_host *host,
                                dtf_error *error)
{
    dtf_option *options = calloc(wanted->option_count + 1, sizeof *options);
    if (!options)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "load plugin %s: out of memory", wanted->plugin);
    bool overridden = !node->is_trial && devices_override();
    struct router_transport used = overridden ? transport_with_environment(wanted, options) : *wanted;
    dtf_plugin_setup setup = {sizeof setup,         host, node->address, used.options, used.option_count,
                              node->peer_timeout_ms};
    dtf_error cause = {0};
    dtf_code code = transport->library.ops->create(&setup, &transport->plugin, &cause);
    free(options);
    if (code == DTF_OK)
        return DTF_OK;
    transport->plugin = NULL;
    cause.code = code;
    error_copy(&transport->unusable, &cause);
    if (code == DTF_INVALID_ARGUMENT)
        return error_set(error, code, "set up plugin %s%s: %s", wanted->plugin,
                         overridden ? " with DTF_DEVICES from the environment" : "",
                         transport->unusable.message);
    return DTF_OK;
}

static dtf_code load_all(struct transports *transports, const struct router_setup *setup, dtf_error *error)
{
    if (setup->transport_count > ROUTER_MAX_TRANSPORTS)
        return error_set(error, DTF_INVALID_ARGUMENT, "load plugins: %zu are listed, and the limit is %d",
                         setup->transport_count, ROUTER_MAX_TRANSPORTS);
    for (size_t i = 0; i < setup->transport_count; i++) {
        struct transport *transport = &transports->items[i];
        dtf_code code = library_open(setup->transports[i].plugin, &transport->library, error);
        if (code != DTF_OK)
            return code;
        transports->count++;
        if (transports_find(transports, transport->library.ops->name) != transport)
            return error_set(error, DTF_INVALID_ARGUMENT,
                             "load plugin %s: the transport \"%s\" is listed twice; keep one entry",
                             setup->transports[i].plugin, transport->library.ops->name);
    }
    return DTF_OK;
}

static dtf_code create_all(struct transports *transports, const struct router_setup *setup,
                           const dtf_plugin_host *host, dtf_error *error)
{
    dtf_error causes = {0};
    for (size_t i = 0; i < transports->count; i++) {
        struct transport *transport = &transports->items[i];
        dtf_code code = create_instance(transport, &setup->transports[i], setup, host, error);
        if (code != DTF_OK)
            return code;
        if (transport->plugin)
            transports->usable_count++;
        else
            transport_add_cause(transport, &transport->unusable, &causes);
    }
    if (causes.code != DTF_OK && transports->usable_count == 0 && !transports->fallback)
        return error_set(error, causes.code,
                         "no transport works on this node, and fallback to gRPC is off: %s", causes.message);
    return DTF_OK;
}

dtf_code transports_open(struct transports *transports, const struct router_setup *setup,
                         const dtf_plugin_host *host, dtf_error *error)
{
    *transports = (struct transports){.fallback = setup->fallback};
    pthread_rwlock_init(&transports->lock, NULL);
    dtf_code code = setup->is_trial ? DTF_OK : read_fallback_override(&transports->fallback, error);
    if (code == DTF_OK)
        code = load_all(transports, setup, error);
    if (code == DTF_OK)
        code = create_all(transports, setup, host, error);
    if (code != DTF_OK)
        transports_close(transports);
    return code;
}

static dtf_plugin_counters read_counters(const struct transport *transport)
{
    if (!transport->plugin)
        return transport->final_counters;
    dtf_plugin_counters counters = {.struct_size = sizeof counters};
    transport->library.ops->plugin_counters(transport->plugin, &counters);
    return counters;
}

void transports_stop(struct transports *transports)
{
    pthread_rwlock_wrlock(&transports->lock);
    for (size_t i = 0; i < transports->count; i++) {
        struct transport *transport = &transports->items[i];
        if (!transport->plugin)
            continue;
        transport->final_counters = read_counters(transport);
        transport->final_counters.registered_bytes = 0;
        transport->library.ops->destroy(transport->plugin);
        transport->plugin = NULL;
    }
    pthread_rwlock_unlock(&transports->lock);
}

void transports_close(struct transports *transports)
{
    transports_stop(transports);
    for (size_t i = 0; i < transports->count; i++)
        library_close(&transports->items[i].library);
    pthread_rwlock_destroy(&transports->lock);
}

struct transport *transports_find(struct transports *transports, const char *name)
{
    for (size_t i = 0; i < transports->count; i++)
        if (strcmp(transports->items[i].library.ops->name, name) == 0)
            return &transports->items[i];
    return NULL;
}

void transport_add_cause(const struct transport *transport, const dtf_error *cause, dtf_error *causes)
{
    const char *name = transport->library.ops->name;
    if (causes->code == DTF_OK || causes->code == DTF_OUT_OF_RANGE)
        error_format(causes, cause->code, "%s: %s", name, cause->message);
    else if (cause->code != DTF_OUT_OF_RANGE)
        error_format(causes, causes->code, "%s; %s: %s", causes->message, name, cause->message);
}

dtf_code transports_register_memory(struct transports *transports, const dtf_buffer *region, bool *by_all,
                                    dtf_error *error)
{
    dtf_error cause;
    dtf_code refusal = DTF_OK;
    bool taken = false;
    pthread_rwlock_rdlock(&transports->lock);
    for (size_t i = 0; i < transports->count; i++) {
        const struct transport *transport = &transports->items[i];
        if (!transport->plugin)
            continue;
        dtf_code code = transport->library.ops->register_memory(transport->plugin, region, &cause);
        taken |= code == DTF_OK;
        refusal = code == DTF_OK ? refusal : code;
    }
    pthread_rwlock_unlock(&transports->lock);
    if (by_all)
        *by_all = refusal == DTF_OK;
    return taken || refusal == DTF_OK ? DTF_OK : error_set(error, refusal, "%s", cause.message);
}

void transports_unregister_memory(struct transports *transports, void *data)
{
    pthread_rwlock_rdlock(&transports->lock);
    for (size_t i = 0; i < transports->count; i++)
        if (transports->items[i].plugin)
            transports->items[i].library.ops->unregister_memory(transports->items[i].plugin, data);
    pthread_rwlock_unlock(&transports->lock);
}

dtf_plugin_counters transports_counters(struct transports *transports)
{
    dtf_plugin_counters sum = {.struct_size = sizeof sum};
    pthread_rwlock_rdlock(&transports->lock);
    for (size_t i = 0; i < transports->count; i++) {
        dtf_plugin_counters counters = read_counters(&transports->items[i]);
        sum.registrations += counters.registrations;
        sum.registered_bytes += counters.registered_bytes;
        sum.doorbells += counters.doorbells;
        sum.completions += counters.completions;
    }
    pthread_rwlock_unlock(&transports->lock);
    return sum;
}
