/* A port's receives and completions.
 *
 * Queue pairs sit in banks. A bank is a completion queue that can hold a flush of all its members and, where
 * the device has them, a shared receive queue with all the receives that they were promised. Neither can be
 * relied on to grow, so a new bank is larger than all that sit already, and one that empties is freed. One
 * thread uses them. */
#ifndef DTF_VERBS_BANKS_H
#define DTF_VERBS_BANKS_H

#include "verbs/memory.h"

struct banks;
struct bank;

/* A send's wr_id has this bit. */
#define BANKS_SEND_MARK 1

/* Embedded in a queue pair. A handler must not leave a bank. */
struct bank_member {
    void (*on_receive)(struct bank_member *member, const void *data, size_t size);
    void (*on_send)(struct bank_member *member, uint64_t wr_id);
    void (*on_error)(struct bank_member *member, enum ibv_wc_status status);
    unsigned receives; /* That are kept posted for it. */
};

/* What each member has. */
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

/* Creates a queue pair in a bank. The caller has set its type, its send capacities and its context. */
dtf_code banks_join(struct banks *banks, struct bank_member *member, struct ibv_qp_init_attr *wanted,
                    struct bank **bank, struct ibv_qp **qp, dtf_error *error);
/* The member hears no more, so its queue pair may be destroyed. If that was connected and has a shared
 * receive queue, it must have been in the error state until its last receive was polled: a provider drops the
 * completions that are left. */
void bank_mute(struct bank *bank, const struct bank_member *member);
/* Once its queue pair is destroyed. */
void banks_leave(struct bank *bank, const struct bank_member *member, bool was_connected);
/* The banks that exist take no more members. One whose queues have failed would otherwise be kept for ever by
 * the queue pairs that come to replace its own. */
void banks_retire(struct banks *banks);
/* Posts the receives of a queue pair that has just entered INIT, unless they are shared. Returns an errno. */
int bank_prime(struct bank *bank, struct ibv_qp *qp);

/* Handles a batch from each bank, and posts the receives again. Returns the number of completions. */
unsigned banks_poll(struct banks *banks);

/* After banks_arm, the next completion makes the descriptor readable; banks_acknowledge clears it. */
int banks_fd(const struct banks *banks);
void banks_arm(struct banks *banks);
void banks_acknowledge(struct banks *banks);

#endif
