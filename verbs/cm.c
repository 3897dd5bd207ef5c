#include "verbs/cm.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/thread.h"

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The kernel can miss a neighbour's prompt answer, and then looks again only when the time is up. */
#define ADDRESS_TIMEOUT_MS 200
#define ADDRESS_TRIES 3
#define ROUTE_TIMEOUT_MS 1500
#define LOOKUP_TIMEOUT_NS (3 * NS_PER_S)

/* rdma_resolve_route asks ibacm, where that runs, and waits for it without a timeout. So a lookup has a
 * thread of its own, which may be left behind. While one is, the others would only queue behind it. */
static atomic_uint left_behind;

struct lookup {
    struct cm_question question;
    struct cm_route route;
    dtf_error failure;
    sem_t finished;
    atomic_bool has_one_owner;
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static union socket_address socket_address(const struct in6_addr *address, uint32_t netdev)
{
    union socket_address result = {.ipv6 = {.sin6_family = AF_INET6, .sin6_addr = *address}};
    if (IN6_IS_ADDR_V4MAPPED(address)) {
        result.ipv4 = (struct sockaddr_in){.sin_family = AF_INET};
        memcpy(&result.ipv4.sin_addr, &address->s6_addr[12], sizeof result.ipv4.sin_addr);
    } else if (IN6_IS_ADDR_LINKLOCAL(address)) {
        result.ipv6.sin6_scope_id = netdev;
    }
    return result;
}

dtf_code cm_check(dtf_error *error)
{
    struct rdma_cm_id *id;
    if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) != 0)
        return error_set(error, DTF_UNAVAILABLE, "open librdmacm: %s", strerror(errno));
    rdma_destroy_id(id);
    return DTF_OK;
}

/* Returns an errno. An id without a channel waits for each step. */
static int resolve(struct rdma_cm_id *id, const struct cm_question *question, struct cm_route *route)
{
    union socket_address from = socket_address(&question->from, question->netdev);
    union socket_address to = socket_address(&question->to, question->netdev);
    if (rdma_resolve_addr(id, &from.any, &to.any, ADDRESS_TIMEOUT_MS) != 0)
        return errno;
    /* librdmacm opens the devices for itself, so its context is never ours. */
    if (!id->verbs || id->port_num != question->port ||
        strcmp(ibv_get_device_name(id->verbs->device), question->device) != 0)
        return EXDEV;
    if (rdma_resolve_route(id, ROUTE_TIMEOUT_MS) != 0)
        return errno == ETIMEDOUT ? EHOSTUNREACH : errno;
    const struct ibv_sa_path_rec *record = id->route.path_rec;
    if (!record)
        return ENODATA;
    *route = (struct cm_route){record->sl, record->traffic_class, be16toh(record->dlid), record->dgid};
    return 0;
}

static void free_lookup(struct lookup *lookup)
{
    sem_destroy(&lookup->finished);
    free(lookup);
}

static void *look_up(void *argument)
{
    struct lookup *lookup = argument;
    int failure = ETIMEDOUT;
    for (unsigned tries = 0; tries < ADDRESS_TRIES && failure == ETIMEDOUT; tries++) {
        struct rdma_cm_id *id = NULL;
        failure = rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) == 0
                      ? resolve(id, &lookup->question, &lookup->route)
                      : errno;
        if (id)
            rdma_destroy_id(id);
    }
    if (failure)
        error_format(&lookup->failure, DTF_UNAVAILABLE, "librdmacm: %s",
                     failure == EXDEV ? "the route uses another device" : strerror(failure));
    sem_post(&lookup->finished);
    if (atomic_exchange(&lookup->has_one_owner, true)) {
        free_lookup(lookup);
        atomic_fetch_sub(&left_behind, 1);
    }
    return NULL;
}

dtf_code cm_find_route(const struct cm_question *question, struct cm_route *route, dtf_error *error)
{
    static const dtf_error stuck = {DTF_UNAVAILABLE, "librdmacm hangs; check ibacm"};
    if (atomic_load(&left_behind) > 0)
        return error_copy(error, &stuck);
    struct lookup *lookup = calloc(1, sizeof *lookup);
    if (!lookup)
        return error_no_memory(error);
    lookup->question = *question;
    sem_init(&lookup->finished, 0, 0);
    pthread_t thread;
    dtf_code code = thread_start(&thread, "dtf-route", look_up, lookup, error);
    if (code != DTF_OK) {
        free_lookup(lookup);
        return code;
    }
    struct timespec deadline = clock_timespec(clock_now() + LOOKUP_TIMEOUT_NS);
    int waited;
    do
        waited = sem_clockwait(&lookup->finished, CLOCK_MONOTONIC, &deadline);
    while (waited != 0 && errno == EINTR);
    if (waited != 0) {
        atomic_fetch_add(&left_behind, 1);
        if (!atomic_exchange(&lookup->has_one_owner, true)) {
            pthread_detach(thread);
            return error_copy(error, &stuck);
        }
        atomic_fetch_sub(&left_behind, 1);
    }
    pthread_join(thread, NULL);
    *route = lookup->route;
    code = lookup->failure.code == DTF_OK ? DTF_OK : error_copy(error, &lookup->failure);
    free_lookup(lookup);
    return code;
}
