#include "control/transfer/request_ids.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

struct remembered_id {
    struct table_entry link;
    int64_t id;
};

dtf_code request_ids_note(struct request_ids *ids, uint64_t seed, int64_t id, dtf_error *error)
{
    if (!ids->ring) {
        if (!(ids->ring = calloc(REMEMBERED_REQUEST_IDS, sizeof *ids->ring)))
            return error_set(error, DTF_RESOURCE_EXHAUSTED, "the sender is out of memory");
        table_init(&ids->by_id);
    }
    uint64_t hash = hash_word(seed, (uint64_t)id);
    TABLE_FOR_EACH_MATCH(struct remembered_id, known, &ids->by_id, hash, link)
        if (known->id == id)
            return error_set(
                error, DTF_ABORTED,
                "the request with the id %" PRId64 " came twice; the first may have taken the tensor", id);
    struct remembered_id *slot = &ids->ring[ids->next];
    ids->next = (ids->next + 1) % REMEMBERED_REQUEST_IDS;
    if (slot->id != 0)
        table_remove(&ids->by_id, &slot->link);
    *slot = (struct remembered_id){.link.hash = hash, .id = id};
    table_append(&ids->by_id, &slot->link);
    return DTF_OK;
}

void request_ids_free(struct request_ids *ids)
{
    table_free(&ids->by_id);
    free(ids->ring);
}
