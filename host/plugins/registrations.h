/* The queue and the thread behind router_register_memory_soon. Thread-safe, with a lock of its own that is
 * never held while a plugin is called. */
#ifndef DTF_HOST_PLUGINS_REGISTRATIONS_H
#define DTF_HOST_PLUGINS_REGISTRATIONS_H

#include "host/plugins/transports.h"

struct registrations;

dtf_code registrations_create(struct transports *transports, struct registrations **registrations,
                              dtf_error *error);

/* Refuses new regions, drops the queued ones, and waits for the one that is being registered. Call it once.
 */
void registrations_stop(struct registrations *registrations);

/* After registrations_stop. */
void registrations_destroy(struct registrations *registrations);

/* Does not block. False if the region was not queued. */
bool registrations_add(struct registrations *registrations, const dtf_buffer *region);

/* Once this returns, the region that starts at `data` is neither queued nor being registered. */
void registrations_withdraw(struct registrations *registrations, const void *data);

#endif
