#include "control/transfer/request_ids.h"

#include "base/error.h"
#include "base/table.h"

#include <inttypes.h>
#include <stdlib.h>

#define BUCKETS (1 << 17)

/* A ring whose slots are also chained by hash. Slots count from 1, so that 0 ends a chain. */
struct request_ids {
    uint32_t newest;
    uint32_t first[BUCKETS];
    uint32_t next[REMEMBERED_REQUEST_IDS + 1];
    int64_t id[REMEMBERED_REQUEST_IDS + 1];
};

/* The link that leads to the id, or the end of its chain. */
static uint32_t *link_to(struct request_ids *ids, uint64_t seed, int64_t id)
{
    uint32_t *link = &ids->first[hash_word(seed, (uint64_t)id) % BUCKETS];
    while (*link != 0 && ids->id[*link] != id)
        link = &ids->next[*link];
    return link;
}

dtf_code request_ids_note(struct request_ids **kept, uint64_t seed, int64_t id, dtf_error *error)
{
    if (!*kept && !(*kept = calloc(1, sizeof **kept)))
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
    struct request_ids *ids = *kept;
    if (*link_to(ids, seed, id) != 0)
        return error_set(
            error, DTF_ABORTED,
            "the request with the id %" PRId64 " came twice; the first may have taken the tensor", id);
    uint32_t slot = ids->newest = ids->newest % REMEMBERED_REQUEST_IDS + 1;
    if (ids->id[slot] != 0)
        *link_to(ids, seed, ids->id[slot]) = ids->next[slot];
    ids->id[slot] = id;
    ids->next[slot] = 0;
    *link_to(ids, seed, id) = slot;
    return DTF_OK;
}
