#include "channel.h"

#include "cli/message.h"

#include <stdlib.h>
#include <string.h>

/* The other end may take several timeouts over a step, and a person has to start it. Its death is noticed
 * by its heartbeats, much sooner. */
#define TIMEOUTS_PER_SWAP 10

static uint64_t swap_timeout_ms(const struct channel *channel)
{
    return (uint64_t)channel->end->options->timeout_ms * TIMEOUTS_PER_SWAP;
}

dtf_code channel_open(struct channel *channel, const struct end *end, dtf_error *error)
{
    *channel = (struct channel){.end = end};
    if (end_start_node(end, PORT_CHANNEL, end->options->peer, &channel->node, error))
        return error->code;
    uint64_t timeout_ms = (uint64_t)end->options->timeout_ms;
    dtf_member_options options = {.struct_size = sizeof options,
                                  .connect_timeout_ms =
                                      end->side == LISTENER ? swap_timeout_ms(channel) : timeout_ms,
                                  .shutdown_timeout_ms = timeout_ms,
                                  .shutdown_on_destroy = true};
    return dtf_member_create(channel->node, &options, &channel->member, error);
}

void channel_connect(struct channel *channel)
{
    dtf_error *error = &channel->error;
    if (dtf_member_connect(channel->member, error))
        message_format(error, error->code, "wait for `dtf check %s` on the other host: %s",
                       channel->end->side == LISTENER ? "--peer" : "--listen", error->message);
}

static json_t *swap(struct channel *channel, const json_t *own)
{
    char keys[SIDES][32];
    for (enum side side = 0; side < SIDES; side++)
        snprintf(keys[side], sizeof keys[side], "%s/%u", side_name(side), channel->swaps);
    channel->swaps++;
    enum side side = channel->end->side;
    dtf_error *error = &channel->error;
    char *text = json_dumps(own, JSON_ENCODE_ANY);
    void *value = NULL;
    json_t *other = NULL;
    if (!text)
        message_format(error, DTF_RESOURCE_EXHAUSTED, "out of memory");
    else if (dtf_member_set(channel->member, keys[side], text, strlen(text), error) ||
             dtf_member_get(channel->member, keys[side_other(side)], swap_timeout_ms(channel), &value, NULL,
                            error))
        message_format(error, error->code, "lost the %s: %s", side_name(side_other(side)), error->message);
    else if (!(other = json_loads(value, JSON_DECODE_ANY, NULL)))
        message_format(error, DTF_DATA_LOSS, "the other end is not `dtf check`");
    free(text);
    free(value);
    return other;
}

json_t *channel_swap(struct channel *channel, json_t *own)
{
    json_t *other = channel->error.code ? NULL : swap(channel, own);
    bool listens = channel->end->side == LISTENER;
    return json_pack("[o?o?]", listens ? own : other, listens ? other : own);
}

bool channel_meet(struct channel *channel)
{
    json_decref(channel_swap(channel, json_null()));
    return channel->error.code == DTF_OK;
}

bool channel_is_lost(const struct channel *channel)
{
    return dtf_member_state(channel->member) != DTF_MEMBER_CONNECTED;
}

void channel_close(struct channel *channel)
{
    dtf_member_destroy(channel->member);
    dtf_node_destroy(channel->node);
}

json_t *channel_text(const char *text)
{
    char *escaped = NULL;
    size_t size;
    FILE *out = open_memstream(&escaped, &size);
    if (!out)
        return NULL;
    message_write_escaped(out, text);
    json_t *string = fclose(out) == 0 ? json_string(escaped) : NULL;
    free(escaped);
    return string;
}

json_t *channel_outcome(const dtf_error *error)
{
    if (error->code == DTF_OK)
        return json_object();
    return json_pack("{si so sb}", "code", error->code, "error", channel_text(error->message), "derived",
                     dtf_error_is_derived(error));
}

const json_t *channel_failure(const json_t *both, enum side *side)
{
    const json_t *failure = NULL;
    for (enum side each = 0; each < SIDES; each++) {
        const json_t *outcome = json_array_get(both, each);
        if (json_object_get(outcome, "error") &&
            (!failure || json_is_true(json_object_get(failure, "derived")))) {
            failure = outcome;
            *side = each;
        }
    }
    return failure;
}
