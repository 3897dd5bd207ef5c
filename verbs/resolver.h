/* Finding the Ethernet address behind a RoCE route, on a thread of its own. The kernel would otherwise do it
 * within queue_pair_connect, and hold that up for a second if no one answers. */
#ifndef DTF_VERBS_RESOLVER_H
#define DTF_VERBS_RESOLVER_H

#include "verbs/port.h"

struct resolver;

/* The port stays open until resolver_finish. */
dtf_code resolver_start(const struct port *port, const struct ibv_ah_attr *route, struct resolver **resolver,
                        dtf_error *error);
/* Whether it is done, at the latest at `deadline_ns`. It is within about a second of its start. */
bool resolver_wait(struct resolver *resolver, uint64_t deadline_ns);
/* Frees one that is done, and gives its result. */
dtf_code resolver_finish(struct resolver *resolver, dtf_error *error);

#endif
