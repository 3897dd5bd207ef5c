#include "plugin/rdma/fabric.h"

#include "base/buffer.h"
#include "base/error.h"
#include "base/macros.h"
#include "plugin/rdma/endpoint.h"
#include "plugin/rdma/survey.h"

#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIN_QUEUE_DEPTH 16
#define MAX_QUEUE_DEPTH 16384
/* Memory is registered once for each rail, and each time counts against the locked-memory limit. */
#define LOCKED_BYTES_PER_RAIL (64 * MIB)

_Static_assert(PORTS_MAX == WIRE_MAX_RAILS, "a port is a rail");

const char link_name[] = "rdma";

static bool poll_rails(struct loop_poller *poller)
{
    struct link *link = CONTAINER_OF(poller, struct link, poller);
    bool busy = false;
    for (unsigned i = 0; i < link->rail_count; i++)
        busy |= rail_poll(&link->rails[i]);
    return busy;
}

static void arm_rails(struct loop_poller *poller)
{
    struct link *link = CONTAINER_OF(poller, struct link, poller);
    for (unsigned i = 0; i < link->rail_count; i++)
        completion_queues_arm(link->rails[i].queues);
}

static struct port_options read_port_options(struct options *options, const char *address)
{
    struct port_options wanted = {.address = address};
    wanted.devices = options_text(options, "devices");
    int affordable = (int)MIN(MAX(memory_lock_limit() / LOCKED_BYTES_PER_RAIL, 1), PORTS_MAX);
    wanted.most = (unsigned)options_number(options, "rails", 1, PORTS_MAX, affordable);
    wanted.port = options_number(options, "port", 1, UINT8_MAX, -1);
    wanted.gid_index = options_number(options, "gid_index", 0, UINT8_MAX, -1);
    wanted.pkey = options_number(options, "pkey", 1, UINT16_MAX, -1);
    wanted.pkey_index = options_number(options, "pkey_index", 0, UINT16_MAX, -1);
    return wanted;
}

static char *survey(struct options *options, const char *address)
{
    struct port_options wanted = read_port_options(options, address);
    return survey_json(&wanted);
}

char *(*const link_survey)(struct options *options, const char *address) = survey;

static void read_options(struct link *link, struct options *options, bool *share_receives)
{
    static const char *const mtus[] = {"4096", "2048", "1024", "512", "256", NULL};
    link->most_mtu = IBV_MTU_4096 - options_choice(options, "mtu", mtus);
    /* One queue pair is one flow: a device works on it in order, and a fabric gives it one path. */
    link->pair_count = (unsigned)options_number(options, "queue_pairs", 1, ENDPOINT_MAX_PAIRS, 2);
    link->connect = options_choice(options, "connect", (const char *const[]){"auto", "cm", "direct", NULL});
    *share_receives =
        !options_choice(options, "shared_receives", (const char *const[]){"true", "false", NULL});

    struct queue_pair_settings *settings = &link->settings;
    settings->depth = (unsigned)options_number(options, "queue_depth", MIN_QUEUE_DEPTH, MAX_QUEUE_DEPTH, 256);
    settings->message_size = WIRE_FRAME_SIZE;
    settings->service_level = options_number(options, "service_level", 0, 15, -1);
    settings->traffic_class = options_number(options, "traffic_class", 0, UINT8_MAX, -1);
    settings->timeout = (uint8_t)options_number(options, "timeout", 0, 31, 16);
    /* Not 7: Soft-RoCE takes that to mean for ever. */
    settings->retry_count = (uint8_t)options_number(options, "retry_count", 0, 7, 6);
}

static dtf_code listen_with_cm(const struct link *link, struct rail *rail, const struct port_options *wanted,
                               dtf_error *error)
{
    if (link->connect == CONNECT_CM)
        return rail_listen(rail, error);
    /* librdmacm chooses the GID and the partition itself, so it is not used if the options set either. */
    if (link->connect == CONNECT_AUTO && rail->port.is_own && wanted->gid_index < 0 && wanted->pkey < 0 &&
        wanted->pkey_index < 0)
        rail_listen(rail, NULL);
    return DTF_OK;
}

static void take_ports(struct link *link, const struct port *ports)
{
    link->traits.max_write = UINT32_MAX;
    for (unsigned i = 0; i < link->rail_count; i++) {
        link->rails[i] = (struct rail){.loop = link->loop, .port = ports[i]};
        link->settings.depth = MIN(link->settings.depth, (unsigned)ports[i].device.max_qp_wr);
        link->traits.max_write = MIN(link->traits.max_write, ports[i].attributes.max_msg_sz);
        link->spans_numa_nodes |= ports[i].numa_node != ports[0].numa_node;
    }
    link->traits.queue_depth = link->settings.depth;
    /* Where libibverbs guards against fork(), it takes registered pages out of the child. That is harmless
     * for memory set aside for transfers, but not for a part of someone's heap. And to register a piece on
     * several rails takes longer than to copy it. */
    link->traits.registers_in_place = ibv_is_fork_initialized() == IBV_FORK_UNNEEDED && link->rail_count == 1;
}

static dtf_code open_fabric(struct link *link, struct options *options, const char *address, dtf_error *error)
{
    struct port_options wanted = read_port_options(options, address);
    struct cq_sizes shape = {.most_receives = WIRE_MAX_WINDOW, .receive_size = WIRE_FRAME_SIZE};
    read_options(link, options, &shape.share_receives);
    struct port ports[PORTS_MAX];
    dtf_code code = options_finish(options, error);
    if (code == DTF_OK)
        code = ports_open(&wanted, ports, &link->rail_count, error);
    if (code != DTF_OK)
        return code;
    take_ports(link, ports);
    shape.send_depth = link->settings.depth;
    for (unsigned i = 0; i < link->rail_count && code == DTF_OK; i++) {
        code = rail_open(&link->rails[i], shape, error);
        if (code == DTF_OK)
            code = listen_with_cm(link, &link->rails[i], &wanted, error);
    }
    return code;
}

dtf_code link_create(struct loop *loop, struct options *options, const char *address, struct link **created,
                     dtf_error *error)
{
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "create the RDMA link: out of memory");
    link->loop = loop;
    link->poller = (struct loop_poller){poll_rails, arm_rails};
    dtf_code code = open_fabric(link, options, address, error);
    if (code == DTF_OK)
        *created = link;
    else
        link_destroy(link);
    return code;
}

void link_destroy(struct link *link)
{
    for (unsigned i = 0; i < link->rail_count; i++)
        rail_close(&link->rails[i]);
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
    counters->doorbells = counter_read(&link->doorbells);
    for (struct rail *rail = link->rails; rail < link->rails + link->rail_count; rail++) {
        counters->registrations += atomic_load(&rail->registry.made);
        counters->registered_bytes += atomic_load(&rail->registry.bytes);
        counters->completions += counter_read(&rail->completions);
    }
}

const char *link_rail_name(const struct link *link, unsigned rail)
{
    return rail < link->rail_count ? link->rails[rail].name : NULL;
}

/* A region's NUMA node is taken to be that of its middle byte. */
static rail_set rails_near(const struct link *link, const char *data, size_t size)
{
    int node = -1;
    if (link->spans_numa_nodes)
        syscall(SYS_get_mempolicy, &node, NULL, 0, data + size / 2, MPOL_F_NODE | MPOL_F_ADDR);
    rail_set near = 0;
    for (unsigned i = 0; node >= 0 && i < link->rail_count; i++)
        near |= (link->rails[i].port.numa_node == node) << i;
    return near;
}

dtf_code link_register(struct link *link, const dtf_buffer *region, bool essential,
                       struct link_memory *memory, dtf_error *error)
{
    /* Relaxed ordering is safe: only a later completion, never the payload, tells that a write has landed. */
    unsigned flags = IBV_ACCESS_RELAXED_ORDERING;
    if (region->access & DTF_ACCESS_RECEIVE)
        flags |= IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    *memory = (struct link_memory){0};
    for (unsigned i = 0; i < link->rail_count; i++, memory->rail_count++) {
        struct ibv_mr *mr;
        dtf_code code = memory_register(&link->rails[i].registry, region->data, region->size, flags,
                                        essential, &mr, error);
        if (code != DTF_OK) {
            link_unregister(link, memory);
            /* The device gives the same errno for every fault of the mapping. */
            return error && buffer_check_mapping(region, error) != DTF_OK ? error->code : code;
        }
        memory->handles[i] = mr;
        memory->local_keys[i] = mr->lkey;
        memory->remote_keys[i] = mr->rkey;
    }
    memory->near = rails_near(link, region->data, region->size);
    return DTF_OK;
}

void link_unregister(struct link *link, const struct link_memory *memory)
{
    for (unsigned i = 0; i < memory->rail_count; i++)
        memory_unregister(&link->rails[i].registry, memory->handles[i]);
}
