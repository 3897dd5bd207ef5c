#include "verbs/port.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/suggest.h"
#include "verbs/cm.h"
#include "verbs/inventory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEVICES 256
#define MAX_CANDIDATES 256

struct search {
    const struct port_options *wanted;
    struct own_addresses own;
    struct port *found; /* Not open. */
    unsigned found_count;
    dtf_error refusal; /* Why the first port that can't be used can't. */
};

#define REFUSE(search, ...)                                                                                  \
    error_format((search)->refusal.code == DTF_OK ? &(search)->refusal : NULL, __VA_ARGS__)

/* Widths and speeds are reported as single bits. */
unsigned port_rate(const struct ibv_port_attr *attributes)
{
    static const unsigned widths[] = {1, 4, 8, 12, 2};
    static const unsigned speeds[] = {25, 50, 100, 100, 140, 250, 500, 1000};
    unsigned width = (unsigned)ffs(attributes->active_width);
    unsigned speed = (unsigned)ffs(attributes->active_speed);
    return width == 0 || width > COUNT_OF(widths) || speed == 0 ? 0 : widths[width - 1] * speeds[speed - 1];
}

static bool is_configured(const struct port *port)
{
    return gid_is_configured(&port->gid);
}

bool port_is_better(const struct port *a, const struct port *b)
{
    if (a->is_own != b->is_own)
        return a->is_own;
    if (is_configured(a) != is_configured(b))
        return is_configured(a);
    if (a->rate != b->rate)
        return a->rate > b->rate;
    /* The order in which devices are listed differs between hosts; their names rarely do. */
    int order = strverscmp(a->name, b->name);
    return order != 0 ? order < 0 : a->number < b->number;
}

static int compare_ports(const void *a, const void *b)
{
    return port_is_better(b, a) - port_is_better(a, b);
}

unsigned ports_select(struct port *ports, unsigned count, unsigned most)
{
    qsort(ports, count, sizeof *ports, compare_ports);
    bool wants_address = false;
    unsigned top_rate = 0;
    for (unsigned i = 0; i < count; i++)
        wants_address |= is_configured(&ports[i]);
    for (unsigned i = 0; i < count; i++)
        if (is_configured(&ports[i]) == wants_address)
            top_rate = MAX(top_rate, ports[i].rate);
    unsigned selected = 0;
    for (unsigned i = 0; i < count; i++)
        if (ports[i].is_own || (is_configured(&ports[i]) == wants_address && ports[i].rate == top_rate))
            ports[selected++] = ports[i];
    /* A slow port only serves peers that the fast ones don't reach, so it must not displace one. */
    if (selected > most && most > 1 && ports[0].rate < top_rate)
        memmove(ports, ports + 1, --selected * sizeof *ports);
    return MIN(selected, most);
}

static void find_address(struct port *port, const struct own_addresses *own)
{
    if (port->gid.gid_type != IBV_GID_TYPE_IB) {
        port->address = gid_address(&port->gid.gid);
        port->is_own = gid_is_own(&port->gid, own);
    }
    for (size_t i = 0; port->gid.gid_type == IBV_GID_TYPE_IB && !port->is_own && i < own->count; i++) {
        port->is_own = cm_address_is_on(&own->list[i], port);
        if (port->is_own)
            port->address = own->list[i];
    }
}

static void consider_port(struct search *search, struct port port, const struct ibv_gid_entry *gids,
                          size_t count)
{
    int index = search->wanted->gid_index;
    const struct ibv_gid_entry *gid = gid_choose(gids, count, port.number, index, &search->own);
    if (ibv_query_port(port.context, port.number, &port.attributes) != 0 ||
        port.attributes.state != IBV_PORT_ACTIVE) {
        REFUSE(search, DTF_UNAVAILABLE, "%s port %u is not active (%s); check its link with `rdma link`",
               port.name, port.number, ibv_port_state_str(port.attributes.state));
    } else if (!gid && index >= 0) {
        REFUSE(search, DTF_INVALID_ARGUMENT, "%s port %u has no GID %d; `ibv_devinfo -v` lists them",
               port.name, port.number, index);
    } else if (!gid) {
        REFUSE(search, DTF_UNAVAILABLE, "%s port %u has no GID; give its network device an address",
               port.name, port.number);
    } else if (search->found_count < MAX_CANDIDATES) {
        port.gid = *gid;
        port.rate = port_rate(&port.attributes);
        port.context = NULL;
        find_address(&port, &search->own);
        search->found[search->found_count++] = port;
    }
}

static void consider_ports(struct search *search, struct port *port)
{
    int only = search->wanted->port;
    struct ibv_gid_entry *gids;
    ssize_t count = gids_read(port->context, port->device.phys_port_cnt, &gids);
    if (count < 0)
        REFUSE(search, DTF_UNAVAILABLE, "read the GIDs of %s: %s", port->name, strerror((int)-count));
    if (only > port->device.phys_port_cnt)
        REFUSE(search, DTF_INVALID_ARGUMENT, "%s has no port %d, only %u", port->name, only,
               port->device.phys_port_cnt);
    for (int number = 1; count >= 0 && number <= port->device.phys_port_cnt; number++) {
        port->number = (uint8_t)number;
        if (only < 0 || only == number)
            consider_port(search, *port, gids, (size_t)count);
    }
    free(gids);
}

static void consider_device(struct search *search, struct ibv_device *device)
{
    struct port port = {0};
    (void)snprintf(port.name, sizeof port.name, "%s", ibv_get_device_name(device));
    if (device->transport_type != IBV_TRANSPORT_IB) {
        REFUSE(search, DTF_UNAVAILABLE, "%s is neither an InfiniBand nor a RoCE device", port.name);
        return;
    }
    port.context = ibv_open_device(device);
    if (!port.context) {
        REFUSE(search, DTF_UNAVAILABLE, "open %s: %s; check the access to /dev/infiniband", port.name,
               strerror(errno));
        return;
    }
    if (ibv_query_device(port.context, &port.device) == 0)
        consider_ports(search, &port);
    else
        REFUSE(search, DTF_UNAVAILABLE, "query %s: %s", port.name, strerror(errno));
    ibv_close_device(port.context);
}

/* Takes the first name off a list. False if there is none. */
static bool next_name(const char **list, char name[IBV_SYSFS_NAME_MAX])
{
    const char *at = *list + strspn(*list, ", ");
    size_t length = strcspn(at, ", ");
    (void)snprintf(name, IBV_SYSFS_NAME_MAX, "%.*s", (int)MIN(length, IBV_SYSFS_NAME_MAX), at);
    *list = at + length;
    return length > 0;
}

bool port_options_allow(const struct port_options *wanted, const char *device)
{
    const char *list = wanted->devices ? wanted->devices : "";
    char name[IBV_SYSFS_NAME_MAX];
    bool names_none = true;
    for (; next_name(&list, name); names_none = false)
        if (strcmp(name, device) == 0)
            return true;
    return names_none;
}

static dtf_code check_names(const char *list, const char *const *names, size_t count, dtf_error *error)
{
    for (char name[IBV_SYSFS_NAME_MAX]; next_name(&list, name);) {
        size_t i = 0;
        while (i < count && strcmp(name, names[i]) != 0)
            i++;
        if (i == count && inventory_has(name))
            return error_set(error, DTF_UNAVAILABLE,
                             "libibverbs can't use %s; check its file in /dev/infiniband, and that its "
                             "provider is installed",
                             name);
        if (i == count)
            return error_set(error, DTF_INVALID_ARGUMENT, "unknown RDMA device \"%s\"; did you mean \"%s\"?",
                             name, suggest_nearest(name, names, count));
    }
    return DTF_OK;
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
    dtf_code code = check_names(list, names, count, error);
    if (code != DTF_OK)
        return code;
    own_addresses_resolve(search->wanted->address, &search->own);
    for (size_t i = 0; i < count; i++)
        if (port_options_allow(search->wanted, names[i]))
            consider_device(search, devices[i]);
    return search->found_count > 0 ? DTF_OK : error_copy(error, &search->refusal);
}

/* Each port has a context of its own, and so its own events. */
static dtf_code open_port(struct port *port, struct ibv_device **devices, const struct port_options *wanted,
                          dtf_error *error)
{
    while (strcmp(ibv_get_device_name(*devices), port->name) != 0)
        devices++;
    port->context = ibv_open_device(*devices);
    if (!port->context)
        return error_set(error, DTF_UNAVAILABLE, "open %s: %s", port->name, strerror(errno));
    port->numa_node = inventory_numa_node(*devices);
    port->subnet_bits = gid_subnet_bits(&port->gid);
    int pkey_index = MAX(wanted->pkey_index, 0);
    if (wanted->pkey >= 0)
        pkey_index = ibv_get_pkey_index(port->context, port->number, htobe16((uint16_t)wanted->pkey));
    if (pkey_index < 0)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s port %u has no pkey %#06x", port->name,
                         port->number, (unsigned)wanted->pkey);
    if (pkey_index > 0 && pkey_index >= port->attributes.pkey_tbl_len)
        return error_set(error, DTF_INVALID_ARGUMENT, "%s port %u has no pkey index %d: its table holds %u",
                         port->name, port->number, pkey_index, port->attributes.pkey_tbl_len);
    port->pkey_index = (uint16_t)pkey_index;
    port->pd = ibv_alloc_pd(port->context);
    if (!port->pd || fcntl(port->context->async_fd, F_SETFL, O_NONBLOCK) != 0)
        return error_set(error, DTF_UNAVAILABLE, "set %s up: %s", port->name, strerror(errno));
    return DTF_OK;
}

/* A port that can't be opened with the options is left out, unless it is the best. */
static dtf_code open_selected(struct search *search, struct ibv_device **devices,
                              struct port ports[PORTS_MAX], unsigned *count, dtf_error *error)
{
    unsigned selected = ports_select(search->found, search->found_count, search->wanted->most);
    for (unsigned i = 0; i < selected; i++) {
        struct port *port = &search->found[i];
        dtf_code code = open_port(port, devices, search->wanted, i == 0 ? error : NULL);
        if (code == DTF_OK)
            ports[(*count)++] = *port;
        else
            port_close(port);
        if (*count == 0)
            return code;
    }
    return DTF_OK;
}

dtf_code ports_open(const struct port_options *wanted, struct port ports[PORTS_MAX], unsigned *count,
                    dtf_error *error)
{
    /* On an older kernel, fork() can move pinned pages. This must precede any registration. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED)
        ibv_fork_init();
    *count = 0;
    struct search search = {.wanted = wanted, .found = calloc(MAX_CANDIDATES, sizeof(struct port))};
    if (!search.found)
        return error_set(error, DTF_RESOURCE_EXHAUSTED, "look for RDMA ports: out of memory");
    int listed = 0;
    struct ibv_device **devices = ibv_get_device_list(&listed);
    dtf_code code = search_devices(&search, devices, devices ? MIN((size_t)listed, MAX_DEVICES) : 0, error);
    if (code == DTF_OK)
        code = open_selected(&search, devices, ports, count, error);
    if (devices)
        ibv_free_device_list(devices);
    free(search.found);
    return code;
}

void port_close(struct port *port)
{
    if (port->pd)
        ibv_dealloc_pd(port->pd);
    if (port->context)
        ibv_close_device(port->context);
    *port = (struct port){0};
}

void port_refresh(struct port *port)
{
    struct ibv_port_attr attributes;
    if (ibv_query_port(port->context, port->number, &attributes) == 0)
        port->attributes = attributes;
    struct ibv_gid_entry *gids;
    for (ssize_t i = gids_read(port->context, port->device.phys_port_cnt, &gids) - 1; i >= 0; i--)
        if (gids[i].port_num == port->number && gids[i].gid_type == port->gid.gid_type &&
            gids[i].ndev_ifindex == port->gid.ndev_ifindex &&
            memcmp(gids[i].gid.raw, port->gid.gid.raw, sizeof port->gid.gid.raw) == 0)
            port->gid.gid_index = gids[i].gid_index;
    free(gids);
}

bool port_is_active(const struct port *port)
{
    struct ibv_port_attr attributes;
    return ibv_query_port(port->context, port->number, &attributes) == 0 &&
           attributes.state == IBV_PORT_ACTIVE;
}
