#include "host/router/rails.h"

#include "base/json_write.h"

#include <stdlib.h>
#include <string.h>

#define MAX_RAILS 64
#define RAIL_NAME_SIZE 80

struct rail {
    char name[RAIL_NAME_SIZE];
    bool in_use;
    uint64_t bytes_sent, bytes_received, faults;
};

static struct rail *find_or_add(struct rails *rails, const char name[RAIL_NAME_SIZE])
{
    for (size_t i = 0; i < rails->count; i++)
        if (strcmp(rails->items[i].name, name) == 0)
            return &rails->items[i];
    struct rail *items =
        rails->count < MAX_RAILS ? realloc(rails->items, (rails->count + 1) * sizeof *items) : NULL;
    if (!items)
        return NULL;
    rails->items = items;
    struct rail *rail = &items[rails->count++];
    *rail = (struct rail){0};
    memcpy(rail->name, name, sizeof rail->name);
    return rail;
}

static void add_one(struct rails *sum, const struct rail *part)
{
    struct rail *rail = find_or_add(sum, part->name);
    if (!rail)
        return;
    rail->in_use |= part->in_use;
    rail->bytes_sent += part->bytes_sent;
    rail->bytes_received += part->bytes_received;
    rail->faults += part->faults;
}

void rails_add(struct rails *sum, const struct rails *part)
{
    for (size_t i = 0; i < part->count; i++)
        add_one(sum, &part->items[i]);
}

void rails_add_session(struct rails *sum, const dtf_plugin_ops *ops, dtf_peer *peer, bool live)
{
    if (ops->struct_size < offsetof(dtf_plugin_ops, rail_counters) + sizeof ops->rail_counters ||
        !ops->rail_counters)
        return;
    for (uint32_t index = 0; index < MAX_RAILS; index++) {
        dtf_rail_counters counters = {.struct_size = sizeof counters};
        if (!ops->rail_counters(peer, index, &counters))
            return;
        if (!counters.name ||
            !(counters.in_use || counters.bytes_sent || counters.bytes_received || counters.faults))
            continue;
        struct rail rail = {.in_use = live && counters.in_use,
                            .bytes_sent = counters.bytes_sent,
                            .bytes_received = counters.bytes_received,
                            .faults = counters.faults};
        snprintf(rail.name, sizeof rail.name, "%s", counters.name);
        add_one(sum, &rail);
    }
}

void rails_write_json(FILE *out, const struct rails *rails)
{
    fputs(", \"rails\": [", out);
    for (size_t i = 0; i < rails->count; i++) {
        const struct rail *rail = &rails->items[i];
        fprintf(out, "%s{\"in_use\": %s", i ? ", " : "", rail->in_use ? "true" : "false");
        json_write_text(out, "name", rail->name);
        json_write_count(out, "bytes_sent", rail->bytes_sent);
        json_write_count(out, "bytes_received", rail->bytes_received);
        json_write_count(out, "faults", rail->faults);
        fputc('}', out);
    }
    fputc(']', out);
}

void rails_free(struct rails *rails)
{
    free(rails->items);
    *rails = (struct rails){0};
}
