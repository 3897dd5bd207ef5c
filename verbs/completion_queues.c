#include "verbs/completion_queues.h"

#include "base/error.h"
#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define FIRST_CAPACITY 4
#define MAX_CAPACITY 64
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

struct slot {
    uint32_t qp_number;
    struct cq_member *member;
};

struct completion_queue {
    struct completion_queues *queues;
    LIST_ENTRY(completion_queue) entry;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *only_qp; /* Without an SRQ, the one member. */
    bool armed;
    bool retired;
    struct slab *slabs;
    unsigned slab_count;
    unsigned spare_receives; /* Sure to be posted, and promised to no member. */
    unsigned capacity;
    unsigned slot_count;
    struct slot slots[MAX_CAPACITY];
};

struct completion_queues {
    struct registry *registry;
    struct cq_sizes shape;
    struct ibv_comp_channel *channel;
    LIST_HEAD(, completion_queue) list;
};

dtf_code completion_queues_create(struct registry *registry, struct cq_sizes shape,
                                  struct completion_queues **created, dtf_error *error)
{
    const struct port *port = registry->port;
    struct completion_queues *queues = calloc(1, sizeof *queues);
    if (!queues)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "set %s up: out of memory", port->name);
    shape.share_receives &=
        port->device.max_srq > 0 && port->device.max_srq_wr >= 2 * (int)shape.most_receives;
    *queues = (struct completion_queues){registry, shape, ibv_create_comp_channel(port->context), {NULL}};
    if (!queues->channel || fcntl(queues->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        error_format(error, DTF_UNAVAILABLE, "create a completion channel on %s: %s", port->name,
                     strerror(errno));
        completion_queues_destroy(queues);
        return DTF_UNAVAILABLE;
    }
    *created = queues;
    return DTF_OK;
}

void completion_queues_destroy(struct completion_queues *queues)
{
    if (queues->channel)
        ibv_destroy_comp_channel(queues->channel);
    free(queues);
}

static void free_queue(struct completion_queue *queue)
{
    LIST_REMOVE(queue, entry);
    if (queue->srq)
        ibv_destroy_srq(queue->srq);
    if (queue->cq)
        ibv_destroy_cq(queue->cq);
    for (struct slab *slab = queue->slabs, *next; slab; slab = next) {
        next = slab->next;
        memory_free(queue->queues->registry, slab->region);
        free(slab);
    }
    free(queue);
}

/* A queue has room for one slab more than its members, to make up for receives lost with a queue pair. */
static unsigned next_capacity(const struct completion_queues *queues)
{
    const struct ibv_device_attr *device = &queues->registry->port->device;
    const struct cq_sizes *shape = &queues->shape;
    if (!shape->share_receives)
        return 1;
    unsigned members = 0;
    const struct completion_queue *queue;
    LIST_FOREACH(queue, &queues->list, entry)
        members += queue->slot_count;
    unsigned capacity = MAX(FIRST_CAPACITY, MIN(2 * members, MAX_CAPACITY));
    capacity = MIN(capacity, (unsigned)device->max_srq_wr / shape->most_receives - 1);
    return MIN(capacity, MAX((unsigned)device->max_cqe / (shape->send_depth + shape->most_receives), 2) - 1);
}

static dtf_code add_queue(struct completion_queues *queues, struct completion_queue **added, dtf_error *error)
{
    const struct port *port = queues->registry->port;
    const struct cq_sizes *shape = &queues->shape;
    struct completion_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create queues on %s: out of memory", port->name);
    queue->queues = queues;
    queue->capacity = next_capacity(queues);
    LIST_INSERT_HEAD(&queues->list, queue, entry);
    unsigned receives = (queue->capacity + 1) * shape->most_receives;
    queue->cq = ibv_create_cq(port->context, (int)(queue->capacity * shape->send_depth + receives), queue,
                              queues->channel, 0);
    if (queue->cq && shape->share_receives)
        queue->srq =
            ibv_create_srq(port->pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = receives, .max_sge = 1}});
    if (!queue->cq || (shape->share_receives && !queue->srq)) {
        memory_explain(port, "create completion and receive queues", errno, error);
        free_queue(queue);
        return DTF_RESOURCE_EXHAUSTED;
    }
    *added = queue;
    return DTF_OK;
}

static int post_receives(struct completion_queue *queue, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *bad;
    return queue->srq ? ibv_post_srq_recv(queue->srq, first, &bad)
                      : ibv_post_recv(queue->only_qp, first, &bad);
}

static int post_slab(struct completion_queue *queue, struct slab *slab)
{
    for (unsigned i = 0; i < slab->count; i++)
        slab->receives[i].request.next = i + 1 < slab->count ? &slab->receives[i + 1].request : NULL;
    return post_receives(queue, &slab->receives[0].request);
}

static dtf_code add_slab(struct completion_queue *queue, unsigned count, dtf_error *error)
{
    struct registry *registry = queue->queues->registry;
    const struct cq_sizes *shape = &queue->queues->shape;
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
    slab->next = queue->slabs;
    queue->slabs = slab;
    queue->slab_count++;
    int failure = queue->srq ? post_slab(queue, slab) : 0;
    if (failure) {
        memory_explain(registry->port, "post receives", failure, error);
        return DTF_RESOURCE_EXHAUSTED;
    }
    queue->spare_receives += count;
    return DTF_OK;
}

static bool has_room(const struct completion_queue *queue, unsigned receives)
{
    return !queue->retired && queue->slot_count < queue->capacity &&
           (queue->spare_receives >= receives || queue->slab_count <= queue->capacity);
}

static dtf_code create_member(struct completion_queue *queue, unsigned receives,
                              struct ibv_qp_init_attr *wanted, struct ibv_qp **qp, dtf_error *error)
{
    const struct port *port = queue->queues->registry->port;
    dtf_code code = queue->spare_receives < receives ? add_slab(queue, receives, error) : DTF_OK;
    if (code != DTF_OK)
        return code;
    wanted->send_cq = wanted->recv_cq = queue->cq;
    wanted->srq = queue->srq;
    wanted->cap.max_recv_wr = queue->srq ? 0 : receives;
    wanted->cap.max_recv_sge = queue->srq ? 0 : 1;
    /* No attribute tells how much a device takes inline. */
    while (!(*qp = ibv_create_qp(port->pd, wanted)) && wanted->cap.max_inline_data > 0)
        wanted->cap.max_inline_data /= 2;
    if (*qp)
        return DTF_OK;
    memory_explain(port, "create a queue pair", errno, error);
    return DTF_RESOURCE_EXHAUSTED;
}

dtf_code completion_queues_join(struct completion_queues *queues, struct cq_member *member,
                                struct ibv_qp_init_attr *wanted, struct completion_queue **joined,
                                struct ibv_qp **qp, dtf_error *error)
{
    struct completion_queue *queue = LIST_FIRST(&queues->list);
    while (queue && !has_room(queue, member->receives))
        queue = LIST_NEXT(queue, entry);
    dtf_code code = queue ? DTF_OK : add_queue(queues, &queue, error);
    if (code != DTF_OK)
        return code;
    code = create_member(queue, member->receives, wanted, qp, error);
    if (code != DTF_OK) {
        if (queue->slot_count == 0)
            free_queue(queue);
        return code;
    }
    queue->spare_receives -= member->receives;
    queue->slots[queue->slot_count++] = (struct slot){(*qp)->qp_num, member};
    *joined = queue;
    return DTF_OK;
}

static struct slot *find_slot(struct completion_queue *queue, uint32_t qp_number)
{
    for (unsigned i = 0; i < queue->slot_count; i++)
        if (queue->slots[i].qp_number == qp_number)
            return &queue->slots[i];
    return NULL;
}

static struct slot *slot_of(struct completion_queue *queue, const struct cq_member *member)
{
    struct slot *slot = queue->slots;
    while (slot->member != member)
        slot++;
    return slot;
}

void completion_queue_mute(struct completion_queue *queue, const struct cq_member *member)
{
    /* Its queue pair's number may be reused before it has left. */
    slot_of(queue, member)->qp_number = NO_QUEUE_PAIR;
    queue->only_qp = NULL;
}

void completion_queue_leave(struct completion_queue *queue, const struct cq_member *member,
                            bool was_connected)
{
    struct slot *slot = slot_of(queue, member);
    *slot = queue->slots[--queue->slot_count];
    /* A receive that was half filled may have gone with the queue pair, without a completion. */
    queue->spare_receives += member->receives - was_connected;
    if (queue->slot_count == 0)
        free_queue(queue);
}

void completion_queues_retire(struct completion_queues *queues)
{
    struct completion_queue *queue;
    LIST_FOREACH(queue, &queues->list, entry)
        queue->retired = true;
}

int completion_queue_prime(struct completion_queue *queue, struct ibv_qp *qp)
{
    if (queue->srq)
        return 0;
    queue->only_qp = qp;
    return post_slab(queue, queue->slabs);
}

static unsigned poll_queue(struct completion_queue *queue)
{
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(queue->cq, POLL_BATCH, completions);
    struct ibv_recv_wr *used = NULL;
    for (const struct ibv_wc *completion = completions; completion < completions + MAX(count, 0);
         completion++) {
        bool succeeded = completion->status == IBV_WC_SUCCESS;
        struct receive *receive =
            completion->wr_id & CQ_SEND_MARK ? NULL : (struct receive *)(uintptr_t)completion->wr_id;
        const struct slot *slot = find_slot(queue, completion->qp_num);
        if (slot && !succeeded)
            slot->member->on_error(slot->member, completion->status);
        else if (slot && receive)
            slot->member->on_receive(slot->member, (const void *)(uintptr_t)receive->buffer.addr,
                                     completion->byte_len);
        else if (slot)
            slot->member->on_send(slot->member, completion->wr_id);
        if (receive && (queue->srq || succeeded)) {
            receive->request.next = used;
            used = &receive->request;
        }
    }
    /* The credits for these receives must not be returned if they aren't there. */
    if (count < 0 || (used && (queue->srq || queue->only_qp) && post_receives(queue, used) != 0)) {
        queue->retired = true;
        for (unsigned i = 0; i < queue->slot_count; i++)
            queue->slots[i].member->on_error(queue->slots[i].member, IBV_WC_FATAL_ERR);
    }
    return (unsigned)MAX(count, 0);
}

unsigned completion_queues_poll(struct completion_queues *queues)
{
    unsigned count = 0;
    struct completion_queue *queue;
    LIST_FOREACH(queue, &queues->list, entry)
        count += poll_queue(queue);
    return count;
}

int completion_queues_fd(const struct completion_queues *queues)
{
    return queues->channel->fd;
}

void completion_queues_arm(struct completion_queues *queues)
{
    struct completion_queue *queue;
    LIST_FOREACH(queue, &queues->list, entry)
        if (!queue->armed)
            queue->armed = ibv_req_notify_cq(queue->cq, 0) == 0;
}

void completion_queues_acknowledge(struct completion_queues *queues)
{
    struct ibv_cq *cq;
    void *queue;
    if (ibv_get_cq_event(queues->channel, &cq, &queue) == 0) {
        ibv_ack_cq_events(cq, 1);
        ((struct completion_queue *)queue)->armed = false;
    }
}
