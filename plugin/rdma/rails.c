/* The link's rails, and what their ports are now. Addresses, partitions and whole devices come and go, so
 * they are read again for each handshake, and after each event. */
#include "base/clock.h"
#include "base/error.h"
#include "base/macros.h"
#include "plugin/rdma/fabric.h"

#include <stdlib.h>

/* A burst of handshakes shares one reading, which takes a card several commands. Not every change has an
 * event. */
#define FRESH_NS (200 * NS_PER_MS)
/* So that reading takes at most a tenth of the time, however slow it is. */
#define FRESH_FACTOR 10
#define SEARCH_INTERVAL_NS NS_PER_S
/* A device that comes back, as when its driver is loaded again, gives no event. */
#define RETURN_INTERVAL_NS (3 * NS_PER_S)
/* Events come in bursts too. */
#define SETTLE_NS (100 * NS_PER_MS)

_Static_assert(PORTS_MAX == WIRE_MAX_RAILS, "a port is a rail");

static dtf_code add_rail(struct link *link, const struct port *port, dtf_error *error)
{
    struct rail_table *rails = &link->rails;
    struct rail *rail = &rails->list[rails->count];
    *rail = (struct rail){.link = link, .index = rails->count, .port = *port};
    dtf_code code = rail_open(rail, error);
    rails->count += code == DTF_OK;
    return code;
}

static bool add_new_port(struct link *link)
{
    struct rail_table *rails = &link->rails;
    const struct port *known[WIRE_MAX_RAILS];
    unsigned known_count = 0;
    for (unsigned i = 0; i < rails->count; i++)
        if (!rails->list[i].is_gone)
            known[known_count++] = &rails->list[i].port;
    struct port port;
    if (rails->count == WIRE_MAX_RAILS || !port_open_another(&link->wanted, known, known_count, &port) ||
        add_rail(link, &port, NULL) != DTF_OK)
        return false;
    struct port_facts *all[WIRE_MAX_RAILS];
    for (unsigned i = 0; i < rails->count; i++)
        all[i] = &rails->list[i].port.facts;
    facts_mark_secondary(all, rails->count, &link->wanted);
    return true;
}

/* Under the lock. */
static void refresh(struct link *link)
{
    struct rail_table *rails = &link->rails;
    bool was_stale = atomic_exchange(&rails->is_stale, false);
    uint64_t began = clock_now();
    struct host_addresses host;
    if ((!was_stale && began < rails->fresh_until) || !host_addresses_read(&link->wanted.own, &host))
        return;
    for (unsigned i = 0; i < rails->count; i++) {
        struct port *port = &rails->list[i].port;
        uint8_t before[sizeof port->facts];
        memcpy(before, &port->facts, sizeof before);
        port_refresh(port, &link->wanted, &host, was_stale);
        rails->changes += memcmp(before, (const uint8_t *)&port->facts, sizeof before) != 0;
    }
    free(host.list);
    if (clock_now() >= rails->searched_at + SEARCH_INTERVAL_NS) {
        while (add_new_port(link))
            rails->changes++;
        rails->searched_at = clock_now();
    }
    uint64_t ended = clock_now();
    rails->fresh_until = ended + MAX(FRESH_NS, FRESH_FACTOR * (ended - began));
}

void rails_describe(struct link *link, struct endpoint *endpoint)
{
    struct rail_table *rails = &link->rails;
    pthread_mutex_lock(&rails->lock);
    refresh(link);
    endpoint->port_count = (uint8_t)rails->count;
    for (unsigned i = 0; i < endpoint->port_count; i++) {
        endpoint->ports[i] = rails->list[i].port.facts;
        endpoint->ports[i].mtu = MIN(endpoint->ports[i].mtu, (uint8_t)link->most_mtu);
    }
    pthread_mutex_unlock(&rails->lock);
}

static void run_refresh(struct loop_job *job)
{
    struct link *link = CONTAINER_OF(job, struct link, rails.refresh);
    pthread_mutex_lock(&link->rails.lock);
    refresh(link);
    pthread_mutex_unlock(&link->rails.lock);
}

static bool misses_a_device(const struct rail_table *rails)
{
    const struct rail *end = rails->list + rails->count;
    for (const struct rail *rail = rails->list; rail < end; rail++) {
        const struct rail *same = rail;
        while (same < end && (same->is_gone || strcmp(same->name, rail->name) != 0))
            same++;
        if (same == end)
            return true;
    }
    return false;
}

static void on_refreshed(struct loop_job *job)
{
    struct link *link = CONTAINER_OF(job, struct link, rails.refresh);
    struct rail_table *rails = &link->rails;
    unsigned changes = rails->changes;
    rails->is_refreshing = false;
    if (changes != rails->announced_changes)
        sessions_tell_news(link);
    rails->announced_changes = changes;
    if (rails->is_stale)
        rails_note_change(link);
    if (misses_a_device(rails))
        loop_set_timer(link->loop, &rails->search_timer, loop_now(link->loop) + RETURN_INTERVAL_NS);
}

static void on_search_due(struct loop_timer *timer)
{
    rails_note_change(CONTAINER_OF(timer, struct link, rails.search_timer));
}

static void on_settled(struct loop_timer *timer)
{
    struct link *link = CONTAINER_OF(timer, struct link, rails.timer);
    loop_offload(link->loop, LOOP_SETUP, &link->rails.refresh);
}

void rails_note_change(struct link *link)
{
    struct rail_table *rails = &link->rails;
    rails->is_stale = true;
    if (!rails->is_refreshing)
        rails->is_refreshing = loop_set_timer(link->loop, &rails->timer, loop_now(link->loop) + SETTLE_NS);
}

dtf_code rails_open(struct link *link, dtf_error *error)
{
    struct rail_table *rails = &link->rails;
    rails->timer.fire = on_settled;
    rails->search_timer.fire = on_search_due;
    rails->refresh = (struct loop_job){.run = run_refresh, .done = on_refreshed};
    struct port *ports = calloc(PORTS_MAX, sizeof *ports);
    unsigned count = 0;
    dtf_code code = ports ? ports_open(&link->wanted, ports, &count, error) : error_no_memory(error);
    for (unsigned i = 0; i < count; i++)
        code = add_rail(link, &ports[i], error);
    free(ports);
    rails->searched_at = clock_now();
    rails->fresh_until = rails->searched_at + FRESH_NS;
    return rails->count > 0 ? DTF_OK : code;
}

void rails_close(struct link *link)
{
    for (unsigned i = 0; i < link->rails.count; i++)
        rail_close(&link->rails.list[i]);
}
