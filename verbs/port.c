#include "verbs/port.h"

#include "base/error.h"
#include "base/macros.h"
#include "verbs/device_list.h"
#include "verbs/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEVICES 256
#define MAX_FOUND 256

struct search {
    const struct port_options *wanted;
    const struct port *const *known;
    unsigned known_count;
    struct host_addresses host;
    struct port *found;
    unsigned found_count;
    unsigned room;
    dtf_error refusal; /* Why the first port that can't be used can't. */
};

#define REFUSE(search, ...)                                                                                  \
    error_format((search)->refusal.code == DTF_OK ? &(search)->refusal : NULL, __VA_ARGS__)

bool port_options_allow(const struct port_options *wanted, const char *device, unsigned port)
{
    return device_list_allows(wanted->devices, device, port) &&
           (wanted->port < 0 || port == ANY_PORT || port == (unsigned)wanted->port);
}

static void read_pkeys(struct port *port, const struct ibv_port_attr *attributes)
{
    port->pkey_count = 0;
    for (__be16 key; port->pkey_count < MIN(attributes->pkey_tbl_len, PORT_MAX_PKEYS) &&
                     ibv_query_pkey(port->context, port->number, (int)port->pkey_count, &key) == 0;)
        port->pkeys[port->pkey_count++] = be16toh(key);
    /* RoCE has only the default partition, and not every driver lists it. */
    if (port->pkey_count == 0 && attributes->link_layer == IBV_LINK_LAYER_ETHERNET)
        port->pkeys[port->pkey_count++] = PKEY_FULL_MEMBER | PKEY_BASE;
}

void port_refresh(struct port *port, const struct port_options *wanted, const struct host_addresses *host,
                  bool reads_partitions)
{
    struct port_facts *facts = &port->facts;
    struct ibv_port_attr attributes;
    facts->gid_count = facts->partition_count = 0;
    memset(facts->gids, 0, sizeof facts->gids);
    memset(facts->partitions, 0, sizeof facts->partitions);
    facts->is_active = false;
    if (ibv_query_port(port->context, port->number, &attributes) != 0)
        return;
    facts->is_active = attributes.state == IBV_PORT_ACTIVE;
    facts->is_infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
    facts->needs_grh = attributes.flags & IBV_QPF_GRH_REQUIRED;
    facts->mtu = (uint8_t)MAX(attributes.active_mtu, IBV_MTU_256);
    facts->lid = attributes.lid;
    facts->manager_lid = attributes.sm_lid;

    struct ibv_gid_entry *gids;
    ssize_t gid_count = gids_read(port->context, port->device.phys_port_cnt, &gids);
    facts_add_gids(facts, gids, (size_t)MAX(gid_count, 0), wanted, host);
    free(gids);
    if (reads_partitions || port->pkey_count == 0)
        read_pkeys(port, &attributes);
    facts_add_partitions(facts, port->pkeys, port->pkey_count, wanted, host);
    char netdev[IF_NAMESIZE] = "";
    if (!facts->is_infiniband && facts->gid_count > 0)
        if_indextoname(facts->gids[0].netdev, netdev);
    facts->rate = (uint16_t)sysfs_port_rate(SYSFS, port->name, port->number, netdev);
}

void port_close(struct port *port)
{
    if (port->pd)
        ibv_dealloc_pd(port->pd);
    if (port->context)
        ibv_close_device(port->context);
    *port = (struct port){0};
}

static const struct port *find_known(const struct search *search, const char *name, unsigned number)
{
    for (unsigned i = 0; i < search->known_count; i++)
        if (strcmp(search->known[i]->name, name) == 0 &&
            (number == ANY_PORT || search->known[i]->number == number))
            return search->known[i];
    return NULL;
}

/* Each port has a context of its own, and so its own events. */
static bool open_device(struct search *search, struct ibv_device *device, struct port *port)
{
    *port = (struct port){.context = ibv_open_device(device)};
    (void)snprintf(port->name, sizeof port->name, "%s", ibv_get_device_name(device));
    if (!port->context) {
        REFUSE(search, DTF_UNAVAILABLE, "open %s: %s; check the access to /dev/infiniband", port->name,
               strerror(errno));
        return false;
    }
    port->pd = ibv_alloc_pd(port->context);
    if (port->pd && ibv_query_device(port->context, &port->device) == 0 &&
        fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) == 0)
        return true;
    REFUSE(search, DTF_UNAVAILABLE, "set %s up: %s", port->name, strerror(errno));
    port_close(port);
    return false;
}

static void take_port(struct search *search, struct port *port, unsigned number)
{
    struct card_place place = sysfs_card_place(SYSFS, port->name);
    struct ibv_port_attr attributes;
    port->number = port->facts.number = (uint8_t)number;
    port->numa_node = place.numa_node;
    port->max_message = ibv_query_port(port->context, port->number, &attributes) == 0 && attributes.max_msg_sz
                            ? attributes.max_msg_sz
                            : UINT32_MAX;
    memcpy(port->facts.name, port->name, sizeof port->name);
    port->facts.pci = place.pci;
    port->facts.is_beside_gpu = place.is_beside_gpu;
    port->facts.mtu = IBV_MTU_256;
    port_refresh(port, search->wanted, &search->host, true);
    search->found_count++;
}

static void consider_device(struct search *search, struct ibv_device *device)
{
    const char *name = ibv_get_device_name(device);
    if (device->transport_type != IBV_TRANSPORT_IB) {
        REFUSE(search, DTF_UNAVAILABLE, "%s is neither an InfiniBand nor a RoCE device", name);
        return;
    }
    const struct port *sibling = find_known(search, name, ANY_PORT);
    unsigned port_count = sibling ? sibling->device.phys_port_cnt : UINT8_MAX;
    unsigned found_before = search->found_count;
    for (unsigned number = 1; number <= port_count && search->found_count < search->room; number++) {
        struct port *port = &search->found[search->found_count];
        if (!port_options_allow(search->wanted, name, number) || find_known(search, name, number))
            continue;
        if (!open_device(search, device, port))
            return;
        port_count = port->device.phys_port_cnt;
        if (number <= port_count) {
            take_port(search, port, number);
            continue;
        }
        port_close(port);
        if (search->found_count == found_before)
            REFUSE(search, DTF_INVALID_ARGUMENT, "%s has no port %u, only %u", name, number, port_count);
    }
}

static dtf_code search_devices(struct search *search, struct ibv_device **devices, size_t count,
                               dtf_error *error)
{
    const char *list = search->wanted->devices ? search->wanted->devices : "";
    if (count == 0)
        return error_set(error, DTF_UNAVAILABLE,
                         "this machine has no RDMA device%s%s; check `rdma link`, and in a container pass "
                         "/dev/infiniband in",
                         *list ? ", so none named " : "", list);
    const char *names[MAX_DEVICES];
    for (size_t i = 0; i < count; i++)
        names[i] = ibv_get_device_name(devices[i]);
    dtf_code code = search->known ? DTF_OK : device_list_check(list, names, count, error);
    if (code != DTF_OK)
        return code;
    if (!host_addresses_read(&search->wanted->own, &search->host))
        return error_set(error, DTF_UNAVAILABLE, "list this host's addresses: %s", strerror(errno));
    for (size_t i = 0; i < count; i++)
        if (port_options_allow(search->wanted, names[i], ANY_PORT))
            consider_device(search, devices[i]);
    free(search->host.list);
    REFUSE(search, DTF_UNAVAILABLE, "the list \"%s\" leaves no RDMA port to use", list);
    return search->found_count > 0 ? DTF_OK : error_copy(error, &search->refusal);
}

static dtf_code run_search(struct search *search, dtf_error *error)
{
    int listed = 0;
    struct ibv_device **devices = ibv_get_device_list(&listed);
    dtf_code code = search_devices(search, devices, devices ? MIN((size_t)listed, MAX_DEVICES) : 0, error);
    if (devices)
        ibv_free_device_list(devices);
    return code;
}

/* Of the best port. What the options name can't be told missing from a port that is down. */
static dtf_code check_options(const struct port *port, const struct port_options *wanted, dtf_error *error)
{
    if (port->facts.is_active && port->facts.gid_count == 0 && wanted->gid_index >= 0)
        return error_set(error, DTF_INVALID_ARGUMENT,
                         "%s port %u has no GID %d in this network namespace; `dtf doctor` lists them",
                         port->name, port->number, wanted->gid_index);
    if (port->facts.is_active && port->facts.partition_count == 0 && wanted->pkey >= 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s port %u has no pkey %#06x", port->name,
                         port->number, (unsigned)wanted->pkey);
    if (port->facts.is_active && port->facts.partition_count == 0 && wanted->pkey_index >= 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s port %u has no pkey index %d: its table holds %zu",
                         port->name, port->number, wanted->pkey_index, port->pkey_count);
    return DTF_OK;
}

static int compare_ports(const void *a, const void *b)
{
    const struct port_facts *first = &((const struct port *)a)->facts;
    const struct port_facts *second = &((const struct port *)b)->facts;
    return facts_are_better(second, first) - facts_are_better(first, second);
}

dtf_code ports_open(const struct port_options *wanted, struct port ports[PORTS_MAX], unsigned *count,
                    dtf_error *error)
{
    /* On an older kernel, fork() can move pinned pages. This must precede any registration. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    *count = 0;
    struct search search = {
        .wanted = wanted, .found = calloc(MAX_FOUND, sizeof(struct port)), .room = MAX_FOUND};
    if (!search.found)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "look for RDMA ports: out of memory");
    dtf_code code = run_search(&search, error);
    struct port_facts *facts[MAX_FOUND];
    for (unsigned i = 0; i < search.found_count; i++)
        facts[i] = &search.found[i].facts;
    facts_mark_secondary(facts, search.found_count, wanted);
    qsort(search.found, search.found_count, sizeof *search.found, compare_ports);
    if (code == DTF_OK)
        code = check_options(&search.found[0], wanted, error);
    for (unsigned i = 0; i < search.found_count; i++) {
        if (code == DTF_OK && i < PORTS_MAX)
            ports[(*count)++] = search.found[i];
        else
            port_close(&search.found[i]);
    }
    free(search.found);
    return code;
}

bool port_open_another(const struct port_options *wanted, const struct port *const *known,
                       unsigned known_count, struct port *port)
{
    struct search search = {
        .wanted = wanted, .known = known, .known_count = known_count, .found = port, .room = 1};
    return run_search(&search, NULL) == DTF_OK;
}
