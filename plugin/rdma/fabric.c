#include "plugin/rdma/fabric.h"

#include "base/error.h"
#include "base/macros.h"

#include <stdlib.h>

#define MIN_QUEUE_DEPTH 16
#define MAX_QUEUE_DEPTH 16384
/* Enough batches to empty a completion queue of what a peer sent before it went. */
#define MAX_CATCH_UP_POLLS 64

const char link_name[] = "rdma";

static bool poll_completions(struct loop_poller *poller)
{
    struct link *link = CONTAINER_OF(poller, struct link, poller);
    unsigned count = banks_poll(link->banks);
    if (count > 0)
        counter_add(&link->completions, count);
    return count > 0;
}

static void arm_completions(struct loop_poller *poller)
{
    banks_arm(CONTAINER_OF(poller, struct link, poller)->banks);
}

static void on_completion_event(struct loop_watch *watch)
{
    banks_acknowledge(CONTAINER_OF(watch, struct link, completions_watch)->banks);
}

/* News of a failure must not overtake the frames, and the more telling errors, that came before it. */
static void catch_up(struct link *link)
{
    for (int i = 0; i < MAX_CATCH_UP_POLLS && poll_completions(&link->poller); i++)
        continue;
}

static void on_device_event(struct loop_watch *watch)
{
    struct link *link = CONTAINER_OF(watch, struct link, events_watch);
    catch_up(link);
    bool gone = false;
    const char *fatal = queue_pair_take_event(&link->port, &gone);
    if (gone) {
        loop_unwatch(link->loop, link->port.context->async_fd);
        loop_unwatch(link->loop, banks_fd(link->banks));
    }
    if (fatal)
        sessions_break_all(link, fatal);
}

static void on_cm_event(struct loop_watch *watch)
{
    struct link *link = CONTAINER_OF(watch, struct link, cm_watch);
    catch_up(link);
    cm_take_event(link->cm);
}

static void read_options(struct link *link, struct options *options, struct port_wishes *wishes,
                         bool *share_receives)
{
    static const char *const mtus[] = {"4096", "2048", "1024", "512", "256", NULL};
    wishes->devices = options_text(options, "devices");
    wishes->port = options_number(options, "port", 1, UINT8_MAX, -1);
    wishes->gid_index = options_number(options, "gid_index", 0, UINT8_MAX, -1);
    wishes->pkey = options_number(options, "pkey", 1, UINT16_MAX, -1);
    wishes->pkey_index = options_number(options, "pkey_index", 0, UINT16_MAX, -1);
    link->most_mtu = IBV_MTU_4096 - options_choice(options, "mtu", mtus);
    link->lane_count = (unsigned)options_number(options, "queue_pairs", 1, WIRE_MAX_LANES, 1);
    link->connect = options_choice(options, "connect", (const char *const[]){"auto", "cm", "direct", NULL});
    *share_receives =
        !options_choice(options, "shared_receives", (const char *const[]){"true", "false", NULL});

    struct queue_pair_settings *settings = &link->settings;
    settings->depth = (unsigned)options_number(options, "queue_depth", MIN_QUEUE_DEPTH, MAX_QUEUE_DEPTH, 256);
    settings->message_bytes = (size_t)WIRE_WINDOW * WIRE_FRAME_SIZE;
    settings->service_level = options_number(options, "service_level", 0, 15, -1);
    settings->traffic_class = options_number(options, "traffic_class", 0, UINT8_MAX, -1);
    settings->timeout = (uint8_t)options_number(options, "timeout", 0, 31, 16);
    /* Not 7: Soft-RoCE takes that to mean for ever. */
    settings->retry_count = (uint8_t)options_number(options, "retry_count", 0, 7, 6);
}

static dtf_code listen_with_cm(struct link *link, const struct port_wishes *wishes, dtf_error *error)
{
    /* librdmacm chooses the GID and the partition itself, so it is not used against a wish for either. */
    bool suits = link->port.is_own && wishes->gid_index < 0 && wishes->pkey < 0 && wishes->pkey_index < 0;
    if (link->connect == CONNECT_DIRECT || (link->connect == CONNECT_AUTO && !suits))
        return DTF_OK;
    dtf_code code = cm_open(&link->port, sessions_admit, link, &link->cm, error);
    if (code != DTF_OK)
        return link->connect == CONNECT_CM ? code : DTF_OK;
    return loop_watch(link->loop, cm_fd(link->cm), &link->cm_watch, error);
}

static dtf_code open_fabric(struct link *link, struct options *options, const char *address, dtf_error *error)
{
    struct port_wishes wishes = {.address = address};
    struct banks_shape shape = {.receive_count = WIRE_WINDOW, .receive_size = WIRE_FRAME_SIZE};
    read_options(link, options, &wishes, &shape.share_receives);
    dtf_code code = options_finish(options, error);
    if (code == DTF_OK)
        code = port_open(&wishes, &link->port, error);
    if (code != DTF_OK)
        return code;

    const struct port *port = &link->port;
    shape.send_depth = link->settings.depth = MIN(link->settings.depth, (unsigned)port->device.max_qp_wr);
    /* Where libibverbs guards against fork(), it takes registered pages out of the child. That is harmless
     * for memory set aside for transfers, but not for a part of someone's heap. */
    link->traits = (struct link_traits){.queue_depth = link->settings.depth,
                                        .max_write = port->attributes.max_msg_sz,
                                        .registers_briefly = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED};
    link->registry.port = port;
    code = banks_create(&link->registry, shape, &link->banks, error);
    if (code == DTF_OK)
        code = loop_watch(link->loop, banks_fd(link->banks), &link->completions_watch, error);
    if (code == DTF_OK)
        code = loop_watch(link->loop, port->context->async_fd, &link->events_watch, error);
    return code == DTF_OK ? listen_with_cm(link, &wishes, error) : code;
}

dtf_code link_create(struct loop *loop, struct options *options, const char *address, struct link **created,
                     dtf_error *error)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create the RDMA link: out of memory");
    link->loop = loop;
    link->poller = (struct loop_poller){poll_completions, arm_completions};
    link->completions_watch.readable = on_completion_event;
    link->events_watch.readable = on_device_event;
    link->cm_watch.readable = on_cm_event;
    dtf_code code = open_fabric(link, options, address, error);
    if (code == DTF_OK)
        *created = link;
    else
        link_destroy(link);
    return code;
}

void link_destroy(struct link *link)
{
    if (link->cm)
        cm_close(link->cm);
    if (link->banks)
        banks_destroy(link->banks);
    port_close(&link->port);
    free(link);
}

struct loop_poller *link_poller(struct link *link)
{
    return &link->poller;
}

const struct link_traits *link_traits(const struct link *link)
{
    return &link->traits;
}

void link_counters(struct link *link, dtf_plugin_counters *counters)
{
    counters->registrations = atomic_load(&link->registry.made);
    counters->registered_bytes = atomic_load(&link->registry.bytes);
    counters->doorbells = counter_read(&link->doorbells);
    counters->completions = counter_read(&link->completions);
}

dtf_code link_register(struct link *link, void *data, size_t size, unsigned access, bool essential,
                       struct link_memory *memory, dtf_error *error)
{
    /* Relaxed ordering is safe: only a later completion, never the payload, tells that a write has landed. */
    unsigned flags = IBV_ACCESS_RELAXED_ORDERING;
    if (access & DTF_ACCESS_RECEIVE)
        flags |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *region;
    dtf_code code = memory_register(&link->registry, data, size, flags, essential, &region, error);
    if (code == DTF_OK)
        *memory = (struct link_memory){region, region->lkey, region->rkey};
    return code;
}

void link_unregister(struct link *link, struct link_memory memory)
{
    memory_unregister(&link->registry, memory.handle);
}
