/* A node's plugins, in order of preference, each with its instance. */
#ifndef DTF_HOST_PLUGINS_TRANSPORTS_H
#define DTF_HOST_PLUGINS_TRANSPORTS_H

#include "host/plugins/library.h"
#include "host/router/router.h"

#include <pthread.h>

struct transport {
    struct library library;
    dtf_plugin *plugin; /* NULL once stopped, or if this machine can't use the transport. */
    dtf_error unusable; /* Why it can't; DTF_OK if it can. */
    dtf_plugin_counters final_counters;
};

struct transports {
    /* Keeps the instances alive during calls that belong to no session. Only stopping write-locks it. */
    pthread_rwlock_t lock;
    size_t count;
    size_t usable_count;
    bool fallback;
    struct transport items[ROUTER_MAX_TRANSPORTS];
};

/* Applies DTF_DEVICES and DTF_FALLBACK. `host` must outlive the instances. Blocks. */
dtf_code transports_open(struct transports *transports, const struct router_setup *setup,
                         const dtf_plugin_host *host, dtf_error *error);

/* `wanted` with DTF_DEVICES applied. `room` must have space for its options and one more. */
struct router_transport transport_with_environment(const struct router_transport *wanted, dtf_option *room);

/* Loads the plugin and, if it has `name`, gives its survey, to be freed with free(); else NULL. Blocks. */
dtf_code transport_survey(const struct router_transport *transport, const char *name, const char *address,
                          char **json, dtf_error *error);

/* Destroys the instances, whose sessions must all be closed. Harmless a second time. */
void transports_stop(struct transports *transports);
void transports_close(struct transports *transports);

/* NULL if no plugin has the name. */
struct transport *transports_find(struct transports *transports, const char *name);

/* Adds "NAME: CAUSE" to the list of reasons in `causes`, whose code is that of the first. That a peer is
 * out of one transport's range is no fault, so it is listed only if there is no other reason. */
void transport_add_cause(const struct transport *transport, const dtf_error *cause, dtf_error *causes);

dtf_code transports_register_memory(struct transports *transports, const dtf_buffer *region, bool *by_all,
                                    dtf_error *error);
void transports_unregister_memory(struct transports *transports, void *data);

/* Summed over all plugins. */
dtf_plugin_counters transports_counters(struct transports *transports);

#endif
