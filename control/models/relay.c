/* Fetching blocks in a line of readers that all want the same ones. Each gets them from the one before it,
 * and the first from the publisher, so that every link carries them once in each direction. A reader whose
 * relay fails moves on to an earlier one, so no two wait for each other. */
#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/random.h"
#include "control/models/state.h"
#include "control/models/upstream.h"
#include "control/peers/directory.h"
#include "control/rpc/address.h"
#include "control/transfer/transfer.h"
#include "host/model/catalog.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_USELESS_RELAYS 3 /* Then a firewall is likely to be in the way of all. */
#define MAX_PATIENCE_MS 15000
#define KEEP_HOLD_MS 400
#define LEAST_LINGER_MS 200
#define LINGER_STEP_US 2000
#define PIECE_COST (4 * MIB) /* So that the fetcher has UPSTREAM_PIECES in flight too. */

_Static_assert(MANIFEST_BLOCK_SIZE % UPSTREAM_PIECE_SIZE == 0, "a piece must lie within a block");

/* A piece of the wanted blocks. Its size is 0 after the last. */
struct cursor {
    uint64_t block;
    const struct manifest_item *item;
    uint64_t offset; /* In the item. */
    size_t size;
};

struct relay {
    dtf_model_reader *reader;
    struct fetcher *fetcher;
    const struct block_sink *sink;
    struct catalog *catalog;
    struct catalog_relay offer;
    struct digester *digester;
    struct cursor next; /* To be delivered. */
    int64_t wish;
    uint64_t kept_hold_at;

    /* These are here since the fetcher may use them until it has finished. */
    char request[sizeof MODEL_LINE_UP "/0123456789abcdef/" + MODEL_CARD_SIZE];
    uint8_t reply[MODEL_LINE_UP_SIZE];
};

static struct cursor first_piece_from(const dtf_model_reader *reader, uint64_t block)
{
    const struct manifest *manifest = reader_manifest(reader);
    while (block < manifest->blocks && !reader->is_wanted[block])
        block++;
    if (block == manifest->blocks)
        return (struct cursor){0};
    const struct manifest_item *item = manifest_at_block(manifest, block);
    uint64_t offset = (block - item->first_block) * MANIFEST_BLOCK_SIZE;
    return (struct cursor){block, item, offset, (size_t)MIN(item->size - offset, UPSTREAM_PIECE_SIZE)};
}

static struct cursor piece_after(const dtf_model_reader *reader, struct cursor piece)
{
    piece.offset += piece.size;
    piece.size = (size_t)MIN(piece.item->size - piece.offset, UPSTREAM_PIECE_SIZE);
    bool ends_block = piece.size == 0 || piece.offset % MANIFEST_BLOCK_SIZE == 0;
    return ends_block ? first_piece_from(reader, piece.block + 1) : piece;
}

static dtf_code deliver(struct relay *relay, const void *data, dtf_error *error)
{
    struct cursor piece = relay->next;
    dtf_code code =
        relay->sink->write(relay->sink->context, piece.item, piece.offset, data, piece.size, error);
    if (code != DTF_OK)
        return code;
    catalog_relay_reach(relay->catalog, &relay->offer, piece.item->start + piece.offset + piece.size);
    digester_add(relay->digester, data, piece.size);
    relay->next = piece_after(relay->reader, piece);
    if (relay->next.size == 0 || relay->next.block != piece.block)
        reader_note(relay->reader, piece.item, piece.block - piece.item->first_block,
                    digester_take(relay->digester));
    return DTF_OK;
}

/* The publisher would take a reader that asks it for nothing to have gone. */
static dtf_code keep_hold(struct relay *relay, dtf_error *error)
{
    uint64_t now = clock_now();
    if (now - relay->kept_hold_at < KEEP_HOLD_MS * NS_PER_MS)
        return DTF_OK;
    relay->kept_hold_at = now;
    dtf_code code = fetcher_check_wanted(&relay->reader->args, error);
    struct fetch fetch = {.name = MODEL_HASHING, .size = MODEL_HASHING_SIZE};
    return code == DTF_OK ? fetcher_add(relay->fetcher, &fetch, error) : code;
}

/* Takes what that relay gives. Its failure is none of ours. */
static dtf_code follow(struct relay *relay, const char *card, bool *was_useless, dtf_error *error)
{
    dtf_model_reader *reader = relay->reader;
    uint64_t stall_ms = reader->args.stall_ms, had = reader->relayed_bytes;
    struct upstream *upstream =
        upstream_open(reader->node, card, stall_ms ? MIN(stall_ms / 2, MAX_PATIENCE_MS) : MAX_PATIENCE_MS);
    enum upstream_news news = upstream ? UPSTREAM_NOTHING : UPSTREAM_LOST;
    dtf_code code = DTF_OK;
    for (struct cursor asked = relay->next;
         code == DTF_OK && relay->next.size > 0 && (news == UPSTREAM_NOTHING || news == UPSTREAM_PIECE);) {
        for (; asked.size > 0 && upstream_has_room(upstream); asked = piece_after(reader, asked))
            upstream_ask(upstream, asked.item->start + asked.offset, asked.size);
        const void *data;
        if ((news = upstream_take(upstream, &data)) == UPSTREAM_PIECE) {
            reader->relayed_bytes += relay->next.size;
            code = deliver(relay, data, error);
        }
        if (code == DTF_OK)
            code = keep_hold(relay, error);
    }
    if (upstream)
        upstream_close(upstream);
    *was_useless = news == UPSTREAM_LOST && had == reader->relayed_bytes;
    return code;
}

/* Moves `place` to that of the next relay, or to 0. That one's card is then at the end of the reply. */
static dtf_code line_up(struct relay *relay, const char *card, uint64_t *place, dtf_error *error)
{
    uint64_t before = *place;
    snprintf(relay->request, sizeof relay->request, MODEL_LINE_UP "/%" PRIx64 "/%s", before, card);
    struct fetch fetch = {
        .name = relay->request, .argument = relay->wish, .size = sizeof relay->reply, .into = relay->reply};
    dtf_code code = fetcher_get(relay->fetcher, &fetch, error);
    relay->reply[sizeof relay->reply - 1] = 0;
    *place = load_u64(&(const uint8_t *){relay->reply});
    if (before != 0 && *place >= before)
        *place = 0;
    return code;
}

static dtf_code on_piece(const struct fetch *fetch, const void *data, dtf_error *error)
{
    return deliver(fetch->context, data, error);
}

static dtf_code fetch_from_publisher(struct relay *relay, dtf_error *error)
{
    for (struct cursor piece = relay->next; piece.size > 0; piece = piece_after(relay->reader, piece)) {
        struct fetch fetch = {.name = MODEL_BYTES,
                              .offset = piece.item->start + piece.offset,
                              .size = piece.size,
                              .cost = PIECE_COST,
                              .arrived = on_piece,
                              .context = relay,
                              .item = piece.item};
        if (fetcher_add(relay->fetcher, &fetch, error) != DTF_OK)
            return error->code;
    }
    return fetcher_finish(relay->fetcher, error);
}

/* The others reach this node at the one address that it binds, or else where the publisher does. Without such
 * an address the card stays empty. */
static void write_card(const struct relay *relay, char card[MODEL_CARD_SIZE])
{
    const struct parts *parts = parts_of(relay->reader->node);
    const struct identity *self = parts->self;
    struct peer_meaning publisher;
    char host[ADDRESS_MAX_HOST + 1], address[ADDRESS_SIZE];
    bool has_host = self->listening || config_names_listen_host(parts->config);
    if (has_host && address_is_own(config_listen_host(parts->config)))
        snprintf(host, sizeof host, "%s", config_listen_host(parts->config));
    else if (directory_resolve(parts->directory, relay->reader->origins->from, &publisher, NULL) != DTF_OK ||
             !address_towards(publisher.address.host, host, sizeof host))
        return;
    address_format(host, self->port, address);
    snprintf(card, MODEL_CARD_SIZE, "%" PRIx64 "/%s", relay->offer.key, address);
}

static dtf_code receive(struct relay *relay, dtf_error *error)
{
    char card[MODEL_CARD_SIZE] = "";
    write_card(relay, card);
    dtf_code code = DTF_OK;
    uint64_t place = 0;
    for (int useless = 0; code == DTF_OK && relay->next.size > 0 && useless < MAX_USELESS_RELAYS;) {
        bool was_useless;
        if ((code = line_up(relay, card, &place, error)) != DTF_OK || place == 0)
            break;
        code = follow(relay, (const char *)relay->reply + sizeof place, &was_useless, error);
        useless += was_useless;
    }
    if (code == DTF_OK)
        code = fetch_from_publisher(relay, error);
    return code == DTF_OK ? line_up(relay, "", &place, error) : code;
}

/* Gives a follower that started later half as long again as this one has taken. */
static dtf_code linger(struct relay *relay, uint64_t started, dtf_error *error)
{
    uint64_t until = deadline_after(LEAST_LINGER_MS) + (clock_now() - started) / 2;
    dtf_code code = DTF_OK;
    while (catalog_relay_is_followed(relay->catalog, &relay->offer) && clock_now() < until &&
           (code = keep_hold(relay, error)) == DTF_OK)
        usleep(LINGER_STEP_US);
    return code;
}

dtf_code relay_fetch_wanted(dtf_model_reader *reader, const struct block_sink *sink, dtf_error *error)
{
    dtf_bytes wanted = {reader->is_wanted, reader_manifest(reader)->blocks * sizeof *reader->is_wanted};
    struct relay relay = {.reader = reader,
                          .fetcher = reader_fetcher(reader),
                          .sink = sink,
                          .catalog = transfer_catalog(parts_of(reader->node)->transfer),
                          .offer = {.key = random_id(), .read = sink->read, .context = sink->context},
                          .digester = digester_create(),
                          .next = first_piece_from(reader, 0),
                          .wish = (int64_t)(hash_bytes(0, wanted) >> 1),
                          .kept_hold_at = clock_now()};
    uint64_t started = relay.kept_hold_at;
    catalog_relay_begin(relay.catalog, &relay.offer);
    dtf_code code = relay.digester ? receive(&relay, error) : error_no_memory(error);
    if (code == DTF_OK)
        code = linger(&relay, started, error);
    if (code != DTF_OK)
        fetcher_fail(relay.fetcher, error);
    catalog_relay_end(relay.catalog, &relay.offer);
    free(relay.digester);
    return code;
}
