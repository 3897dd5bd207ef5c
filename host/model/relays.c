/* Both sides of relaying: a publisher lines its relaying readers up, and such a reader serves the next. */
#include "base/bytes.h"
#include "base/error.h"
#include "host/model/state.h"

#include <stdlib.h>

static const struct hold *find_predecessor(const struct catalog *catalog, const struct hold *own,
                                           uint64_t before)
{
    const struct hold *found = NULL, *hold;
    LIST_FOREACH(hold, &catalog->holds, link) {
        const struct place_in_line *place = &hold->relay;
        if (hold->edition == own->edition && hold->watch && place->card[0] &&
            place->wish == own->relay.wish && place->number < before &&
            (!found || place->number > found->relay.number))
            found = hold;
    }
    return found;
}

dtf_code relay_line_up(struct catalog_request *request, struct hold *hold, dtf_error *error)
{
    dtf_bytes suffix = request_suffix(request);
    char text[MODEL_CARD_SIZE + sizeof "/0123456789abcdef/"] = "", *card = text;
    if (suffix.size < sizeof text)
        memcpy(text, suffix.data, suffix.size);
    uint64_t before = text[0] == '/' ? strtoull(text + 1, &card, 16) : 0;
    if (card == text || *card != '/' || strlen(++card) >= MODEL_CARD_SIZE)
        return error_set(error, DTF_INVALID_ARGUMENT, "the relay's card is malformed");
    struct place_in_line *own = &hold->relay;
    if (strcmp(own->card, card) != 0)
        own->number = ++request->catalog->relays_lined_up;
    own->wish = request->iteration;
    memcpy(own->card, card, strlen(card) + 1);
    dtf_code code = reading_reply_anew(request, MODEL_LINE_UP_SIZE, error);
    if (code != DTF_OK || request->length != MODEL_LINE_UP_SIZE)
        return code != DTF_OK ? code : error_set(error, DTF_OUT_OF_RANGE, "the range is not the whole reply");
    const struct hold *found =
        find_predecessor(request->catalog, hold, before && before < own->number ? before : own->number);
    const struct place_in_line *other = found ? &found->relay : &(struct place_in_line){0};
    uint8_t *at = request->allocation;
    store_u64(&at, other->number);
    store_bytes(&at, other->card, sizeof other->card);
    return DTF_OK;
}

struct catalog_relay *relay_find(const struct catalog_request *request, dtf_error *error)
{
    struct catalog_relay *relay;
    LIST_FOREACH(relay, &request->catalog->relays, link)
        if (relay->key == request->frame)
            return relay;
    error_format(error, DTF_NOT_FOUND, "the node no longer relays that version");
    return NULL;
}

dtf_code relay_read(struct catalog_request *request, dtf_error *error)
{
    struct catalog *catalog = request->catalog;
    if (request->length == 0 || request->length > MANIFEST_BLOCK_SIZE)
        return error_set(error, DTF_OUT_OF_RANGE, "a relay serves ranges of up to one block");
    dtf_code code = reading_reply_in_piece(request, INT64_MAX, error);
    if (code != DTF_OK)
        return code;
    pthread_mutex_lock(&catalog->lock);
    struct catalog_relay *relay = relay_find(request, error);
    if (relay) {
        relay->reads++;
        pthread_mutex_unlock(&catalog->lock);
        bool has_read = relay->read(relay->context, request->offset, request->piece, (size_t)request->length);
        code = has_read ? DTF_OK : error_set(error, DTF_NOT_FOUND, "the relay can't read those bytes back");
        pthread_mutex_lock(&catalog->lock);
        if (--relay->reads == 0 && relay->has_ended)
            pthread_cond_broadcast(&catalog->released);
    }
    pthread_mutex_unlock(&catalog->lock);
    return relay ? code : DTF_NOT_FOUND;
}

void catalog_relay_begin(struct catalog *catalog, struct catalog_relay *relay)
{
    pthread_mutex_lock(&catalog->lock);
    LIST_INSERT_HEAD(&catalog->relays, relay, link);
    pthread_mutex_unlock(&catalog->lock);
}

void catalog_relay_reach(struct catalog *catalog, struct catalog_relay *relay, uint64_t byte)
{
    pthread_mutex_lock(&catalog->lock);
    relay->reached = byte;
    requests_review(catalog, NULL, NULL, false);
    pthread_mutex_unlock(&catalog->lock);
}

bool catalog_relay_is_followed(struct catalog *catalog, const struct catalog_relay *relay)
{
    pthread_mutex_lock(&catalog->lock);
    bool is_followed = relay->followers > 0;
    pthread_mutex_unlock(&catalog->lock);
    return is_followed;
}

void catalog_relay_end(struct catalog *catalog, struct catalog_relay *relay)
{
    pthread_mutex_lock(&catalog->lock);
    LIST_REMOVE(relay, link);
    relay->has_ended = true;
    requests_review(catalog, NULL, NULL, false);
    while (relay->reads > 0)
        pthread_cond_wait(&catalog->released, &catalog->lock);
    pthread_mutex_unlock(&catalog->lock);
}
