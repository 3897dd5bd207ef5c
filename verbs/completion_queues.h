/* A port's receives and completions.
 *
 * Queue pairs share completion queues. Each is large enough for a flush of all its members and, if the device
 * supports it, has a shared receive queue with all their receives. Not every device can resize either, so
 * each new one has room for twice the existing members, and an empty one is freed.
 *
 * One thread polls them. Whatever gives the device a command, which takes a card a millisecond or so, is for
 * other threads, and says so. */
#ifndef DTF_VERBS_COMPLETION_QUEUES_H
#define DTF_VERBS_COMPLETION_QUEUES_H

#include "verbs/memory.h"

struct completion_queues;
struct completion_queue;

/* A send's wr_id has this bit. */
#define CQ_SEND_MARK 1

/* Embedded in a queue pair. A handler must not detach a member. */
struct cq_member {
    void (*on_receive)(struct cq_member *member, const void *data, size_t size);
    void (*on_send)(struct cq_member *member, uint64_t wr_id);
    void (*on_error)(struct cq_member *member, enum ibv_wc_status status);
    unsigned receives; /* How many are kept posted for it. */
};

/* The sizes are for each member. */
struct cq_sizes {
    unsigned send_depth;
    unsigned most_receives;
    size_t receive_size;
    bool share_receives;
};

dtf_code completion_queues_create(struct registry *registry, struct cq_sizes shape,
                                  struct completion_queues **queues, dtf_error *error);
/* After all members have left. */
void completion_queues_destroy(struct completion_queues *queues);

/* These three on another thread. The first creates a queue pair on a completion queue with room. The caller
 * has set its type, its send capacities and its context. */
dtf_code completion_queues_join(struct completion_queues *queues, const struct cq_member *member,
                                struct ibv_qp_init_attr *wanted, struct completion_queue **queue,
                                struct ibv_qp **qp, dtf_error *error);
/* Posts the receives of a queue pair that has just entered INIT, unless they are shared. Returns an errno. */
int completion_queue_prime(struct completion_queue *queue, struct ibv_qp *qp);
/* For a member that isn't attached, once its queue pair is destroyed. */
void completion_queue_leave(struct completion_queue *queue, const struct cq_member *member,
                            bool was_connected);

/* A member gets its callbacks between these two. If it was connected and has a shared receive queue, it must
 * be drained before the second: a provider drops the completions that a destroyed queue pair leaves. */
void completion_queue_attach(struct completion_queue *queue, struct cq_member *member, struct ibv_qp *qp);
void completion_queue_detach(struct completion_queue *queue, const struct cq_member *member);

/* The existing queues take no more members. Otherwise replacement queue pairs would keep joining one that has
 * failed. */
void completion_queues_retire(struct completion_queues *queues);

/* Handles a batch from each queue that has been busy lately and from one of the others in turn, so idle
 * members cost nothing. Posts the receives again, and returns the number of completions. */
unsigned completion_queues_poll(struct completion_queues *queues);
/* Says that a completion is on its way. */
void completion_queue_expect(struct completion_queue *queue);
/* Handles what has arrived on one queue, or on all. Not from a handler. */
void completion_queue_catch_up(struct completion_queue *queue);
void completion_queues_catch_up(struct completion_queues *queues);

/* After completion_queues_arm, the next completion makes the descriptor readable;
 * completion_queues_acknowledge clears it. */
int completion_queues_fd(const struct completion_queues *queues);
void completion_queues_arm(struct completion_queues *queues);
void completion_queues_acknowledge(struct completion_queues *queues);

#endif
