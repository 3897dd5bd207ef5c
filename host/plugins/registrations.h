/* The queue and the thread behind router_register_memory_soon. Thread-safe, with a lock of its own that is
 * never held while a plugin is called. */
#ifndef DTF_HOST_PLUGINS_REGISTRATIONS_H
#define DTF_HOST_PLUGINS_REGISTRATIONS_H

#include "host/plugins/transports.h"

#include <sys/queue.h>

struct registrations {
    struct transports *transports;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t work;
    pthread_cond_t finished; /* `running` has ended. */
    TAILQ_HEAD(, registration) queue;
    size_t queued;
    const struct registration *running;
    bool stopping;
};

/* Takes all zeros. Call registrations_free afterwards, even if this fails. */
dtf_code registrations_start(struct registrations *registrations, struct transports *transports,
                             dtf_error *error);

/* Refuses new regions, drops the queued ones, and waits for the one being registered. Call it once. */
void registrations_stop(struct registrations *registrations);

void registrations_free(struct registrations *registrations);

/* Does not block. False if the region was not queued. */
bool registrations_add(struct registrations *registrations, const dtf_buffer *region);

/* Once this returns, the region that starts at `data` is neither queued nor being registered. */
void registrations_withdraw(struct registrations *registrations, const void *data);

#endif
