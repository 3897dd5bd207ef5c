#include "tests/card/card.h"

#include "base/clock.h"
#include "base/macros.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <unistd.h>

#define COMMAND_NS NS_PER_MS
#define FOREIGN_INDEX 200
#define PKEY_INDEX 2
#define SMALL_INLINE 32
#define NO_SUCH_PAIR 0xfffff0

#define SHIM __attribute__((visibility("default")))
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define REAL(name, version) (__extension__(__typeof__(name) *) dlvsym(RTLD_NEXT, #name, version))

struct card card;

/* What the shim keeps beside a queue. */
struct record {
    LIST_ENTRY(record) entry;
    const void *object;
    struct ibv_mr *pinned;
    bool is_isolated;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, record) records;
static _Atomic(int (*)(struct ibv_cq *, int, struct ibv_wc *)) real_poll_cq;
static _Atomic(int (*)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t)) real_query_port;

__attribute__((constructor)) static void choose_profile(void)
{
    const char *name = getenv("DTF_TEST_CARD");
    if (!name)
        return;
    card.traits = strcmp(name, "connectx") == 0 ? CARD_CONNECTX
                  : strcmp(name, "tenant") == 0 ? CARD_TENANT
                  : strcmp(name, "basic") == 0  ? CARD_BASIC
                                                : 0;
    if (card.traits)
        return;
    fprintf(stderr, "DTF_TEST_CARD must be connectx, tenant or basic\n");
    _exit(2);
}

static bool has(enum card_trait trait)
{
    return card.traits & trait;
}

static unsigned number_of(struct ibv_context *context)
{
    const char *name = ibv_get_device_name(context->device);
    return (unsigned)(name[strlen(name) - 1] - '0') % CARD_DEVICES;
}

/* By a deadline, so that a coarse timer delays a caller but doesn't slow the card. */
static void take_time(const char *call, uint64_t until)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    if (card.traits && strcmp(thread, "dtf-progress") == 0) {
        fprintf(stderr, "%s was called on the progress thread\n", call);
        _exit(1);
    }
    struct timespec time = clock_timespec(until);
    if (has(CARD_SLOW))
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static void command(struct ibv_context *context, const char *call)
{
    static uint64_t idle_at[CARD_DEVICES];
    uint64_t *at = &idle_at[number_of(context)];
    card.commands++;
    pthread_mutex_lock(&lock);
    uint64_t until = *at = MAX(*at, clock_now()) + (has(CARD_SLOW) ? COMMAND_NS : 0);
    pthread_mutex_unlock(&lock);
    take_time(call, until);
}

static uint64_t registration_end(size_t size)
{
    return clock_now() + 16 * NS_PER_US + size * 6 / 100;
}

static size_t power_of_two(size_t least)
{
    size_t size = 1;
    while (size < least)
        size *= 2;
    return size;
}

/* The kernel charges it to the locked-memory limit, as it does a card's queue. False if that refuses. */
static bool add_record(const void *object, struct ibv_pd *pd, size_t size)
{
    struct record *record = calloc(1, sizeof *record);
    if (!record)
        return false;
    record->object = object;
    if (has(CARD_PINS_QUEUES)) {
        size = roundup(size, (size_t)getpagesize());
        void *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        record->pinned = REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, data, size, (uintptr_t)data, 0);
        if (!record->pinned) {
            munmap(data, size);
            free(record);
            return false;
        }
    }
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&records, record, entry);
    pthread_mutex_unlock(&lock);
    return true;
}

static struct record *find_record(const void *object, bool removes)
{
    struct record *record;
    pthread_mutex_lock(&lock);
    LIST_FOREACH(record, &records, entry)
        if (record->object == object)
            break;
    if (record && removes)
        LIST_REMOVE(record, entry);
    pthread_mutex_unlock(&lock);
    return record;
}

/* Returns the protection domain of what it had pinned, or NULL. */
static struct ibv_pd *remove_record(const void *object)
{
    struct record *record = find_record(object, true);
    struct ibv_mr pinned = record && record->pinned ? *record->pinned : (struct ibv_mr){0};
    if (pinned.pd) {
        REAL(ibv_dereg_mr, "IBVERBS_1.1")(record->pinned);
        munmap(pinned.addr, pinned.length);
    }
    free(record);
    return pinned.pd;
}

static void *refuse(int number)
{
    errno = number;
    return NULL;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
    card.polls++;
    return real_poll_cq(cq, count, completions);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attributes,
                      size_t size)
{
    command(context, "ibv_query_port");
    int failure = real_query_port(context, port, attributes, size);
    if (has(CARD_PARTITIONED))
        attributes->pkey_tbl_len = PKEY_INDEX + 1;
    return failure;
}

/* Those two calls are inline, and go through the context. */
SHIM struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device, "IBVERBS_1.1")(device);
    struct verbs_context *extended = context ? verbs_get_ctx(context) : NULL;
    if (extended) {
        real_poll_cq = context->ops.poll_cq;
        real_query_port = extended->query_port;
        context->ops.poll_cq = poll_cq;
        extended->query_port = query_port;
    }
    return context;
}

SHIM int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    int failure = REAL(ibv_query_device, "IBVERBS_1.1")(context, device_attr);
    if (has(CARD_NO_SRQ))
        device_attr->max_srq = device_attr->max_srq_wr = 0;
    return failure;
}

SHIM int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (!has(CARD_PARTITIONED))
        return REAL(ibv_query_pkey, "IBVERBS_1.1")(context, port_num, index, pkey);
    /* A tenant is a limited member of the default partition. */
    *pkey = htobe16(index == 0 ? 0x7fff : index == PKEY_INDEX ? CARD_PKEY : 0);
    return 0;
}

/* Another container's address comes first, in the same subnet as each IPv4 one. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): libibverbs has this name. */
SHIM ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                                  size_t max_entries, uint32_t flags, size_t entry_size)
{
    ssize_t count =
        REAL(_ibv_query_gid_table, "IBVERBS_1.11")(context, entries, max_entries, flags, entry_size);
    for (ssize_t i = 0, own = count; has(CARD_FOREIGN_GIDS) && i < own && (size_t)count < max_entries; i++) {
        if (entries[i].gid.raw[0] != 0 || entries[i].gid.raw[10] != 0xff)
            continue;
        entries[count++] = entries[i];
        entries[i].gid.raw[15] += 100;
        entries[i].gid_index += FOREIGN_INDEX;
    }
    return count;
}

SHIM struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    return has(CARD_NO_AH) ? refuse(EOPNOTSUPP) : REAL(ibv_create_ah, "IBVERBS_1.1")(pd, attr);
}

SHIM int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    take_time("rdma_resolve_route", 0);
    while (has(CARD_STUCK_IBACM))
        sleep(1);
    return REAL(rdma_resolve_route, "RDMACM_1.0")(id, timeout_ms);
}

SHIM struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                     unsigned access)
{
    take_time("ibv_reg_mr", registration_end(length));
    card.registered_bytes[number_of(pd->context)] += length;
    return REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, addr, length, iova, access);
}

SHIM int ibv_dereg_mr(struct ibv_mr *mr)
{
    take_time("ibv_dereg_mr", registration_end(mr->length));
    return REAL(ibv_dereg_mr, "IBVERBS_1.1")(mr);
}

SHIM struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                                  struct ibv_comp_channel *channel, int comp_vector)
{
    command(context, "ibv_create_cq");
    struct ibv_cq *cq = REAL(ibv_create_cq, "IBVERBS_1.1")(context, cqe, cq_context, channel, comp_vector);
    if (!cq || !has(CARD_PINS_QUEUES))
        return cq;
    struct ibv_pd *pd = ibv_alloc_pd(context);
    if (add_record(cq, pd, 64 * power_of_two((size_t)cqe + 1)))
        return cq;
    ibv_dealloc_pd(pd);
    REAL(ibv_destroy_cq, "IBVERBS_1.1")(cq);
    return refuse(ENOMEM);
}

SHIM int ibv_destroy_cq(struct ibv_cq *cq)
{
    command(cq->context, "ibv_destroy_cq");
    struct ibv_pd *pd = remove_record(cq);
    if (pd)
        ibv_dealloc_pd(pd);
    return REAL(ibv_destroy_cq, "IBVERBS_1.1")(cq);
}

SHIM struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    command(pd->context, "ibv_create_srq");
    if (has(CARD_NO_SRQ))
        return refuse(EOPNOTSUPP);
    size_t size = 32 * power_of_two(2 * (size_t)srq_init_attr->attr.max_wr + 1);
    struct ibv_srq *srq = REAL(ibv_create_srq, "IBVERBS_1.1")(pd, srq_init_attr);
    if (!srq || add_record(srq, pd, size))
        return srq;
    REAL(ibv_destroy_srq, "IBVERBS_1.1")(srq);
    return refuse(ENOMEM);
}

SHIM int ibv_destroy_srq(struct ibv_srq *srq)
{
    command(srq->context, "ibv_destroy_srq");
    remove_record(srq);
    return REAL(ibv_destroy_srq, "IBVERBS_1.1")(srq);
}

SHIM struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp_cap *capacity = &qp_init_attr->cap;
    if (has(CARD_SMALL_INLINE) && capacity->max_inline_data > SMALL_INLINE)
        return refuse(EINVAL);
    command(pd->context, "ibv_create_qp");
    if (card.full_devices >> number_of(pd->context) & 1)
        return refuse(ENOMEM);
    /* mlx5's entry has 192 bytes of headers, and then a segment or the inline data, in blocks of 64. */
    size_t entry = roundup(192 + roundup(4 + (size_t)capacity->max_inline_data, 16), 64);
    size_t size = power_of_two(capacity->max_send_wr * entry) + 16 * (size_t)capacity->max_recv_wr;
    struct ibv_qp *qp = REAL(ibv_create_qp, "IBVERBS_1.1")(pd, qp_init_attr);
    if (!qp)
        return NULL;
    if (!add_record(qp, pd, size)) {
        REAL(ibv_destroy_qp, "IBVERBS_1.1")(qp);
        return refuse(ENOMEM);
    }
    card.created_pairs[number_of(pd->context)]++;
    card.live_pairs[number_of(pd->context)]++;
    return qp;
}

SHIM int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    command(qp->context, "ibv_modify_qp");
    struct ibv_qp_attr changed = *attr;
    struct record *record = has(CARD_PARTITIONED) ? find_record(qp, false) : NULL;
    if (record && (attr_mask & IBV_QP_PKEY_INDEX)) {
        record->is_isolated = attr->pkey_index != PKEY_INDEX;
        changed.pkey_index = 0;
    }
    if (record && record->is_isolated)
        changed.dest_qp_num = NO_SUCH_PAIR;
    if ((attr_mask & IBV_QP_AV) && attr->ah_attr.grh.sgid_index >= FOREIGN_INDEX)
        return ENODEV;
    return REAL(ibv_modify_qp, "IBVERBS_1.1")(qp, &changed, attr_mask);
}

SHIM int ibv_destroy_qp(struct ibv_qp *qp)
{
    command(qp->context, "ibv_destroy_qp");
    unsigned failing = card.failing_destroys;
    while (failing > 0)
        if (atomic_compare_exchange_weak(&card.failing_destroys, &failing, failing - 1))
            return ETIMEDOUT;
    remove_record(qp);
    card.live_pairs[number_of(qp->context)]--;
    return REAL(ibv_destroy_qp, "IBVERBS_1.1")(qp);
}
