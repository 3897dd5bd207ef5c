#include "plugin/transfer/staging.h"

#include "base/buffer.h"
#include "base/error.h"
#include "plugin/transfer/regions.h"

#include <stdlib.h>
#include <sys/mman.h>

#define FIRST_SLICES 2
#define MAX_SLICES 64
#define MAX_IN_PLACE 64
/* A user's share is a small part of the pool, so that a peer that has stopped can't hold up the others. */
#define MAX_HELD WIRE_MAX_GRANTS

struct staging {
    dtf_plugin *engine;
    dtf_access access;
    struct piece slices[MAX_SLICES];
    unsigned slice_count;
    SLIST_HEAD(piece_list, piece) free_slices;
    struct piece in_place[MAX_IN_PLACE];
    struct piece_list free_in_place;
    TAILQ_HEAD(, staging_user) waiting;
};

static dtf_code add_slice(struct staging *staging, dtf_error *error)
{
    struct piece *slice = &staging->slices[staging->slice_count];
    void *data = mmap(NULL, STAGING_SLICE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "allocate a staging buffer: out of memory");
    buffer_set_host(&slice->buffer, staging->access, data, STAGING_SLICE_SIZE);
    dtf_code code = link_register(staging->engine->link, &slice->buffer, staging->slice_count < FIRST_SLICES,
                                  &slice->memory, error);
    if (code != DTF_OK) {
        munmap(data, STAGING_SLICE_SIZE);
        return code;
    }
    staging->slice_count++;
    SLIST_INSERT_HEAD(&staging->free_slices, slice, entry);
    return DTF_OK;
}

dtf_code staging_create(dtf_plugin *engine, dtf_access access, struct staging **created, dtf_error *error)
{
    struct staging *staging = calloc(1, sizeof *staging);
    if (!staging)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create the staging buffers: out of memory");
    staging->engine = engine;
    staging->access = access;
    TAILQ_INIT(&staging->waiting);
    for (size_t i = 0; engine->registers_in_place && i < MAX_IN_PLACE; i++) {
        staging->in_place[i].in_place = true;
        SLIST_INSERT_HEAD(&staging->free_in_place, &staging->in_place[i], entry);
    }
    while (staging->slice_count < FIRST_SLICES) {
        dtf_code code = add_slice(staging, error);
        if (code != DTF_OK) {
            staging_destroy(staging);
            return code;
        }
    }
    *created = staging;
    return DTF_OK;
}

void staging_destroy(struct staging *staging)
{
    for (unsigned i = 0; i < staging->slice_count; i++) {
        link_unregister(staging->engine->link, &staging->slices[i].memory);
        munmap(staging->slices[i].buffer.data, STAGING_SLICE_SIZE);
    }
    free(staging);
}

static struct piece *take_in_place(struct staging *staging, const dtf_buffer *payload, uint64_t offset)
{
    struct piece *piece = SLIST_FIRST(&staging->free_in_place);
    if (!piece || !buffer_is_in_host_memory(payload))
        return NULL;
    piece->buffer = buffer_part(payload, offset, STAGING_IN_PLACE_SIZE);
    /* A source may allow receiving too, but this transfer needs no remote write access to it. */
    piece->buffer.access = staging->access;
    if ((staging->access == DTF_ACCESS_RECEIVE &&
         regions_forbid_writes(staging->engine->regions, &piece->buffer)) ||
        link_register(staging->engine->link, &piece->buffer, false, &piece->memory, NULL) != DTF_OK)
        return NULL;
    SLIST_REMOVE_HEAD(&staging->free_in_place, entry);
    return piece;
}

static struct piece *take_slice(struct staging *staging, uint64_t wanted)
{
    if (SLIST_EMPTY(&staging->free_slices) &&
        (staging->slice_count == MAX_SLICES || add_slice(staging, NULL) != DTF_OK))
        return NULL;
    struct piece *slice = SLIST_FIRST(&staging->free_slices);
    SLIST_REMOVE_HEAD(&staging->free_slices, entry);
    slice->buffer.size = MIN(wanted, STAGING_SLICE_SIZE);
    return slice;
}

struct piece *staging_take(struct staging *staging, struct staging_user *user, const dtf_buffer *payload,
                           uint64_t offset, uint64_t wanted)
{
    if (user->held == MAX_HELD)
        return NULL;
    struct piece *piece = wanted >= STAGING_IN_PLACE_SIZE ? take_in_place(staging, payload, offset) : NULL;
    if (!piece)
        piece = take_slice(staging, wanted);
    if (piece) {
        piece->offset = offset;
        user->held++;
    } else if (!user->waiting) {
        user->waiting = true;
        TAILQ_INSERT_TAIL(&staging->waiting, user, entry);
    }
    return piece;
}

void staging_give_back(struct staging *staging, struct staging_user *user, struct piece *piece)
{
    if (piece->in_place)
        link_unregister(staging->engine->link, &piece->memory);
    SLIST_INSERT_HEAD(piece->in_place ? &staging->free_in_place : &staging->free_slices, piece, entry);
    user->held--;
    /* The user goes behind those that were waiting, so that they take turns. */
    staging_leave(staging, user);
    loop_unschedule(staging->engine->loop, user->wake);
    for (struct staging_user *waiter; (waiter = TAILQ_FIRST(&staging->waiting));) {
        staging_leave(staging, waiter);
        loop_schedule(staging->engine->loop, waiter->wake);
    }
    loop_schedule(staging->engine->loop, user->wake);
}

void staging_leave(struct staging *staging, struct staging_user *user)
{
    if (user->waiting)
        TAILQ_REMOVE(&staging->waiting, user, entry);
    user->waiting = false;
}
