/* A port's receives and completions.
 *
 * Queue pairs share completion queues. Each is large enough for a flush of all its members and, if the device
 * supports it, has a shared receive queue with all their receives. Not every device can resize either, so
 * each new one has room for twice the existing members, and an empty one is freed. One thread uses them. */
#ifndef DTF_VERBS_BANKS_H
#define DTF_VERBS_BANKS_H

#include "verbs/memory.h"

struct banks;
struct bank;

/* A send's wr_id has this bit. */
#define BANKS_SEND_MARK 1

/* Embedded in a queue pair. A handler must not leave its completion queue. */
struct bank_member {
    void (*on_receive)(struct bank_member *member, const void *data, size_t size);
    void (*on_send)(struct bank_member *member, uint64_t wr_id);
    void (*on_error)(struct bank_member *member, enum ibv_wc_status status);
    unsigned receives; /* How many are kept posted for it. */
};

/* The sizes are for each member. */
struct banks_shape {
    unsigned send_depth;
    unsigned most_receives;
    size_t receive_size;
    bool share_receives;
};

dtf_code banks_create(struct registry *registry, struct banks_shape shape, struct banks **banks,
                      dtf_error *error);
/* After all members have left. */
void banks_destroy(struct banks *banks);

/* Creates a queue pair on a completion queue with room. The caller has set its type, its send capacities and
 * its context. */
dtf_code banks_join(struct banks *banks, struct bank_member *member, struct ibv_qp_init_attr *wanted,
                    struct bank **bank, struct ibv_qp **qp, dtf_error *error);
/* Stops the member's callbacks, so its queue pair may be destroyed. If that was connected and has a shared
 * receive queue, it must have been in the error state until its last receive was polled: a provider drops the
 * completions that are left. */
void bank_mute(struct bank *bank, const struct bank_member *member);
/* Once its queue pair is destroyed. */
void banks_leave(struct bank *bank, const struct bank_member *member, bool was_connected);
/* The existing queues take no more members. Otherwise replacement queue pairs would keep joining one that has
 * failed. */
void banks_retire(struct banks *banks);
/* Posts the receives of a queue pair that has just entered INIT, unless they are shared. Returns an errno. */
int bank_prime(struct bank *bank, struct ibv_qp *qp);

/* Handles a batch from each queue, and posts the receives again. Returns the number of completions. */
unsigned banks_poll(struct banks *banks);

/* After banks_arm, the next completion makes the descriptor readable; banks_acknowledge clears it. */
int banks_fd(const struct banks *banks);
void banks_arm(struct banks *banks);
void banks_acknowledge(struct banks *banks);

#endif
