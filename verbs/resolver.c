#include "verbs/resolver.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct resolver {
    const struct port *port;
    struct ibv_ah_attr route;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool done;
    int failure;
};

/* Making an address handle leaves the neighbour in the kernel's cache. */
static void *resolve(void *argument)
{
    struct resolver *resolver = argument;
    struct ibv_ah *handle = ibv_create_ah(resolver->port->pd, &resolver->route);
    resolver->failure = handle ? 0 : errno;
    if (handle)
        ibv_destroy_ah(handle);
    pthread_mutex_lock(&resolver->lock);
    resolver->done = true;
    pthread_cond_signal(&resolver->changed);
    pthread_mutex_unlock(&resolver->lock);
    return NULL;
}

static void free_resolver(struct resolver *resolver)
{
    pthread_cond_destroy(&resolver->changed);
    pthread_mutex_destroy(&resolver->lock);
    free(resolver);
}

dtf_code resolver_start(const struct port *port, const struct ibv_ah_attr *route, struct resolver **started,
                        dtf_error *error)
{
    struct resolver *resolver = malloc(sizeof *resolver);
    if (!resolver)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "resolve an address: out of memory");
    *resolver = (struct resolver){.port = port, .route = *route};
    pthread_mutex_init(&resolver->lock, NULL);
    pthread_cond_init(&resolver->changed, NULL);
    dtf_code code = thread_start(&resolver->thread, "dtf-resolve", resolve, resolver, error);
    if (code == DTF_OK)
        *started = resolver;
    else
        free_resolver(resolver);
    return code;
}

bool resolver_wait(struct resolver *resolver, uint64_t deadline_ns)
{
    struct timespec deadline = clock_timespec(deadline_ns);
    pthread_mutex_lock(&resolver->lock);
    while (!resolver->done &&
           pthread_cond_clockwait(&resolver->changed, &resolver->lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    bool done = resolver->done;
    pthread_mutex_unlock(&resolver->lock);
    return done;
}

dtf_code resolver_finish(struct resolver *resolver, dtf_error *error)
{
    pthread_join(resolver->thread, NULL);
    dtf_code code = DTF_OK;
    if (resolver->failure) {
        char remote[INET6_ADDRSTRLEN];
        gid_format(&resolver->route.grh.dgid, remote);
        code =
            error_set(error, DTF_UNAVAILABLE, "find a route to %s: %s", remote, strerror(resolver->failure));
    }
    free_resolver(resolver);
    return code;
}
