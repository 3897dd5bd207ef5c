/* Lists of devices, as NCCL_IB_HCA and UCX_NET_DEVICES have them: "mlx5_0,mlx5_1:2", "^mlx5_1", "mlx5".
 *
 * A "^" excludes its entry, or before the first entry all of them. A name also stands for those that begin
 * with it, unless "=" precedes it or it ends in a number that no "_" follows: mlx5_1 is never mlx5_10. NULL,
 * an empty list and "all" allow every device. */
#ifndef DTF_VERBS_DEVICE_LIST_H
#define DTF_VERBS_DEVICE_LIST_H

#include <dtf/error.h>

#include <stddef.h>

#define ANY_PORT 0

bool device_list_allows(const char *list, const char *device, unsigned port);
/* Whether it names devices to use, and not just ones to exclude. */
bool device_list_picks(const char *list);

/* Fails for a malformed entry, and for a name that is likely to be mistaken, given the `names` that
 * libibverbs lists. */
dtf_code device_list_check(const char *list, const char *const *names, size_t count, dtf_error *error);

#endif
