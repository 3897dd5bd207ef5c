#include "verbs/banks.h"

#include "base/error.h"
#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define FIRST_SEATS 4
#define MAX_SEATS 64
#define POLL_BATCH 32
#define NO_QUEUE_PAIR UINT32_MAX

struct receive {
    struct ibv_recv_wr request;
    struct ibv_sge buffer;
};

/* One member's worth of receives. */
struct slab {
    struct slab *next;
    struct ibv_mr *region;
    unsigned count;
    struct receive receives[];
};

struct seat {
    uint32_t qp_number;
    struct bank_member *member;
};

struct bank {
    struct banks *banks;
    LIST_ENTRY(bank) entry;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *only_qp; /* Without an SRQ, the one member. */
    bool armed;
    bool retired;
    struct slab *slabs;
    unsigned slab_count;
    unsigned spare_receives; /* Sure to be posted, and promised to no member. */
    unsigned capacity;
    unsigned seat_count;
    struct seat seats[MAX_SEATS];
};

struct banks {
    struct registry *registry;
    struct banks_shape shape;
    struct ibv_comp_channel *channel;
    LIST_HEAD(, bank) list;
};

dtf_code banks_create(struct registry *registry, struct banks_shape shape, struct banks **created,
                      dtf_error *error)
{
    const struct port *port = registry->port;
    struct banks *banks = calloc(1, sizeof *banks);
    if (!banks)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "set %s up: out of memory", port->name);
    shape.share_receives &=
        port->device.max_srq > 0 && port->device.max_srq_wr >= 2 * (int)shape.most_receives;
    *banks = (struct banks){registry, shape, ibv_create_comp_channel(port->context), {NULL}};
    if (!banks->channel || fcntl(banks->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        error_format(error, DTF_UNAVAILABLE, "create a completion channel on %s: %s", port->name,
                     strerror(errno));
        banks_destroy(banks);
        return DTF_UNAVAILABLE;
    }
    *created = banks;
    return DTF_OK;
}

void banks_destroy(struct banks *banks)
{
    if (banks->channel)
        ibv_destroy_comp_channel(banks->channel);
    free(banks);
}

static void free_bank(struct bank *bank)
{
    LIST_REMOVE(bank, entry);
    if (bank->srq)
        ibv_destroy_srq(bank->srq);
    if (bank->cq)
        ibv_destroy_cq(bank->cq);
    for (struct slab *slab = bank->slabs, *next; slab; slab = next) {
        next = slab->next;
        memory_free(bank->banks->registry, slab->region);
        free(slab);
    }
    free(bank);
}

/* A queue has room for one slab more than its members, to make up for receives lost with a queue pair. */
static unsigned next_capacity(const struct banks *banks)
{
    const struct ibv_device_attr *device = &banks->registry->port->device;
    const struct banks_shape *shape = &banks->shape;
    if (!shape->share_receives)
        return 1;
    unsigned seated = 0;
    const struct bank *bank;
    LIST_FOREACH(bank, &banks->list, entry)
        seated += bank->seat_count;
    unsigned capacity = MAX(FIRST_SEATS, MIN(2 * seated, MAX_SEATS));
    capacity = MIN(capacity, (unsigned)device->max_srq_wr / shape->most_receives - 1);
    return MIN(capacity, MAX((unsigned)device->max_cqe / (shape->send_depth + shape->most_receives), 2) - 1);
}

static dtf_code add_bank(struct banks *banks, struct bank **added, dtf_error *error)
{
    const struct port *port = banks->registry->port;
    const struct banks_shape *shape = &banks->shape;
    struct bank *bank = calloc(1, sizeof *bank);
    if (!bank)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create queues on %s: out of memory", port->name);
    bank->banks = banks;
    bank->capacity = next_capacity(banks);
    LIST_INSERT_HEAD(&banks->list, bank, entry);
    unsigned receives = (bank->capacity + 1) * shape->most_receives;
    bank->cq = ibv_create_cq(port->context, (int)(bank->capacity * shape->send_depth + receives), bank,
                             banks->channel, 0);
    if (bank->cq && shape->share_receives)
        bank->srq =
            ibv_create_srq(port->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = receives, .max_sge = 1}});
    if (!bank->cq || (shape->share_receives && !bank->srq)) {
        memory_explain(port, "create completion and receive queues", errno, error);
        free_bank(bank);
        return DTF_RESOURCE_EXHAUSTED;
    }
    *added = bank;
    return DTF_OK;
}

static int post_receives(struct bank *bank, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *bad;
    return bank->srq ? ibv_post_srq_recv(bank->srq, first, &bad) : ibv_post_recv(bank->only_qp, first, &bad);
}

static int post_slab(struct bank *bank, struct slab *slab)
{
    for (unsigned i = 0; i < slab->count; i++)
        slab->receives[i].request.next = i + 1 < slab->count ? &slab->receives[i + 1].request : NULL;
    return post_receives(bank, &slab->receives[0].request);
}

static dtf_code add_slab(struct bank *bank, unsigned count, dtf_error *error)
{
    struct registry *registry = bank->banks->registry;
    const struct banks_shape *shape = &bank->banks->shape;
    struct slab *slab = calloc(1, sizeof *slab + count * sizeof(struct receive));
    if (!slab)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "post receives on %s: out of memory",
                         registry->port->name);
    dtf_code code = memory_allocate(registry, count * shape->receive_size, &slab->region, error);
    if (code != DTF_OK) {
        free(slab);
        return code;
    }
    for (unsigned i = 0; i < count; i++) {
        struct receive *receive = &slab->receives[i];
        receive->buffer = (struct ibv_sge){(uintptr_t)slab->region->addr + i * shape->receive_size,
                                           (uint32_t)shape->receive_size, slab->region->lkey};
        receive->request =
            (struct ibv_recv_wr){.wr_id = (uintptr_t)receive, .sg_list = &receive->buffer, .num_sge = 1};
    }
    slab->count = count;
    slab->next = bank->slabs;
    bank->slabs = slab;
    bank->slab_count++;
    int failure = bank->srq ? post_slab(bank, slab) : 0;
    if (failure) {
        memory_explain(registry->port, "post receives", failure, error);
        return DTF_RESOURCE_EXHAUSTED;
    }
    bank->spare_receives += count;
    return DTF_OK;
}

static bool has_seat(const struct bank *bank, unsigned receives)
{
    return !bank->retired && bank->seat_count < bank->capacity &&
           (bank->spare_receives >= receives || bank->slab_count <= bank->capacity);
}

static dtf_code create_member(struct bank *bank, unsigned receives, struct ibv_qp_init_attr *wanted,
                              struct ibv_qp **qp, dtf_error *error)
{
    const struct port *port = bank->banks->registry->port;
    dtf_code code = bank->spare_receives < receives ? add_slab(bank, receives, error) : DTF_OK;
    if (code != DTF_OK)
        return code;
    wanted->send_cq = wanted->recv_cq = bank->cq;
    wanted->srq = bank->srq;
    wanted->cap.max_recv_wr = bank->srq ? 0 : receives;
    wanted->cap.max_recv_sge = bank->srq ? 0 : 1;
    /* No attribute tells how much a device takes inline. */
    while (!(*qp = ibv_create_qp(port->pd, wanted)) && wanted->cap.max_inline_data > 0)
        wanted->cap.max_inline_data /= 2;
    if (*qp)
        return DTF_OK;
    memory_explain(port, "create a queue pair", errno, error);
    return DTF_RESOURCE_EXHAUSTED;
}

dtf_code banks_join(struct banks *banks, struct bank_member *member, struct ibv_qp_init_attr *wanted,
                    struct bank **joined, struct ibv_qp **qp, dtf_error *error)
{
    struct bank *bank = LIST_FIRST(&banks->list);
    while (bank && !has_seat(bank, member->receives))
        bank = LIST_NEXT(bank, entry);
    dtf_code code = bank ? DTF_OK : add_bank(banks, &bank, error);
    if (code != DTF_OK)
        return code;
    code = create_member(bank, member->receives, wanted, qp, error);
    if (code != DTF_OK) {
        if (bank->seat_count == 0)
            free_bank(bank);
        return code;
    }
    bank->spare_receives -= member->receives;
    bank->seats[bank->seat_count++] = (struct seat){(*qp)->qp_num, member};
    *joined = bank;
    return DTF_OK;
}

static struct seat *find_seat(struct bank *bank, uint32_t qp_number)
{
    for (unsigned i = 0; i < bank->seat_count; i++)
        if (bank->seats[i].qp_number == qp_number)
            return &bank->seats[i];
    return NULL;
}

static struct seat *seat_of(struct bank *bank, const struct bank_member *member)
{
    struct seat *seat = bank->seats;
    while (seat->member != member)
        seat++;
    return seat;
}

void bank_mute(struct bank *bank, const struct bank_member *member)
{
    /* Its queue pair's number may be reused before it has left. */
    seat_of(bank, member)->qp_number = NO_QUEUE_PAIR;
    bank->only_qp = NULL;
}

void banks_leave(struct bank *bank, const struct bank_member *member, bool was_connected)
{
    struct seat *seat = seat_of(bank, member);
    *seat = bank->seats[--bank->seat_count];
    /* A receive that was half filled may have gone with the queue pair, without a completion. */
    bank->spare_receives += member->receives - was_connected;
    if (bank->seat_count == 0)
        free_bank(bank);
}

void banks_retire(struct banks *banks)
{
    struct bank *bank;
    LIST_FOREACH(bank, &banks->list, entry)
        bank->retired = true;
}

int bank_prime(struct bank *bank, struct ibv_qp *qp)
{
    if (bank->srq)
        return 0;
    bank->only_qp = qp;
    return post_slab(bank, bank->slabs);
}

static unsigned poll_bank(struct bank *bank)
{
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(bank->cq, POLL_BATCH, completions);
    struct ibv_recv_wr *used = NULL;
    for (const struct ibv_wc *completion = completions; completion < completions + MAX(count, 0);
         completion++) {
        bool succeeded = completion->status == IBV_WC_SUCCESS;
        struct receive *receive =
            completion->wr_id & BANKS_SEND_MARK ? NULL : (struct receive *)(uintptr_t)completion->wr_id;
        const struct seat *seat = find_seat(bank, completion->qp_num);
        if (seat && !succeeded)
            seat->member->on_error(seat->member, completion->status);
        else if (seat && receive)
            seat->member->on_receive(seat->member, (const void *)(uintptr_t)receive->buffer.addr,
                                     completion->byte_len);
        else if (seat)
            seat->member->on_send(seat->member, completion->wr_id);
        if (receive && (bank->srq || succeeded)) {
            receive->request.next = used;
            used = &receive->request;
        }
    }
    /* The credits for these receives must not be returned if they aren't there. */
    if (count < 0 || (used && (bank->srq || bank->only_qp) && post_receives(bank, used) != 0)) {
        bank->retired = true;
        for (unsigned i = 0; i < bank->seat_count; i++)
            bank->seats[i].member->on_error(bank->seats[i].member, IBV_WC_FATAL_ERR);
    }
    return (unsigned)MAX(count, 0);
}

unsigned banks_poll(struct banks *banks)
{
    unsigned count = 0;
    struct bank *bank;
    LIST_FOREACH(bank, &banks->list, entry)
        count += poll_bank(bank);
    return count;
}

int banks_fd(const struct banks *banks)
{
    return banks->channel->fd;
}

void banks_arm(struct banks *banks)
{
    struct bank *bank;
    LIST_FOREACH(bank, &banks->list, entry)
        if (!bank->armed)
            bank->armed = ibv_req_notify_cq(bank->cq, 0) == 0;
}

void banks_acknowledge(struct banks *banks)
{
    struct ibv_cq *cq;
    void *bank;
    if (ibv_get_cq_event(banks->channel, &cq, &bank) == 0) {
        ibv_ack_cq_events(cq, 1);
        ((struct bank *)bank)->armed = false;
    }
}
