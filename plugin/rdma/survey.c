#include "plugin/rdma/survey.h"

#include "base/json_write.h"
#include "verbs/memory.h"

#include <string.h>

static const char *const verdict_texts[] = {
    [PORT_HAS_OWN_ADDRESS] = "it has this node's own address",
    [PORT_IS_FASTEST] = "no active port is faster",
    [PORT_NOT_REQUESTED] = "the config, or DTF_DEVICES, names another",
    [PORT_NOT_ACTIVE] = "it is not active",
    [PORT_HAS_NO_GID] = "it has no GID, or not the one that the config names",
    [PORT_HAS_NO_ADDRESS] = "it has no IP address, and another port has",
    [PORT_IS_SLOWER] = "another port is faster",
    [PORT_IS_SURPLUS] = "the option \"rails\", or the locked-memory limit, allows no more ports",
    [PORT_NOT_OPENED] = "it can't be opened with the config's options"};

static const char *const access_texts[] = {[DEVICE_OPENS] = "usable",
                                           [DEVICE_HAS_NO_VERBS] = "no verbs interface",
                                           [DEVICE_FILE_MISSING] = "missing",
                                           [DEVICE_FILE_DENIED] = "denied",
                                           [DEVICE_HAS_NO_PROVIDER] = "no provider",
                                           [DEVICE_UNSUPPORTED] = "unsupported",
                                           [DEVICE_FAILS] = "failing"};

enum port_verdict survey_judge(const struct survey *survey, const struct inventory_device *device,
                               const struct inventory_port *port, const struct ibv_gid_entry **gid)
{
    const struct port_options *wanted = survey->wanted;
    *gid = gid_choose(device->gids, device->gid_count, port->number, wanted->gid_index, &survey->own);
    const struct port *last = NULL;
    for (unsigned i = 0; i < survey->chosen_count; i++) {
        last = &survey->chosen[i];
        if (*gid && last->number == port->number && strcmp(last->name, device->name) == 0)
            return last->is_own ? PORT_HAS_OWN_ADDRESS : PORT_IS_FASTEST;
    }
    if (!port_options_allow(wanted, device->name) || (wanted->port >= 0 && wanted->port != port->number))
        return PORT_NOT_REQUESTED;
    if (port->attributes.state != IBV_PORT_ACTIVE)
        return PORT_NOT_ACTIVE;
    if (!*gid)
        return PORT_HAS_NO_GID;
    if (!last)
        return PORT_NOT_OPENED;
    if (!gid_is_configured(*gid) && gid_is_configured(&last->gid))
        return PORT_HAS_NO_ADDRESS;
    if (port_rate(&port->attributes) < last->rate)
        return PORT_IS_SLOWER;
    return survey->chosen_count == wanted->most ? PORT_IS_SURPLUS : PORT_NOT_OPENED;
}

static const char *reason_for_gid(const struct survey *survey, const struct ibv_gid_entry *gid)
{
    if (survey->wanted->gid_index >= 0)
        return "the config names it";
    if (gid->gid_type == IBV_GID_TYPE_IB)
        return "it is the port's first";
    return gid_is_own(gid, &survey->own) ? "it is this node's own address"
                                         : "RoCE v2 comes before v1, and IPv4 before IPv6 and link-local";
}

static const char *state_of(const struct ibv_port_attr *attributes)
{
    if (attributes->state == IBV_PORT_ACTIVE)
        return "active";
    return attributes->state == IBV_PORT_INIT || attributes->state == IBV_PORT_ARMED ? "initialising"
                                                                                     : "down";
}

static void write_gids(FILE *out, const struct inventory_device *device, unsigned port)
{
    const char *separator = "";
    (void)fputs(", \"gids\": [", out);
    for (const struct ibv_gid_entry *gid = device->gids; gid < device->gids + device->gid_count; gid++) {
        if (gid->port_num != port)
            continue;
        char address[INET6_ADDRSTRLEN];
        gid_format(&gid->gid, address);
        (void)fprintf(out, "%s{\"index\": %u", separator, gid->gid_index);
        json_write_text(out, "type", gid_type_name(gid->gid_type));
        json_write_text(out, "address", address);
        (void)fputc('}', out);
        separator = ", ";
    }
    (void)fputc(']', out);
}

static void write_port(FILE *out, const struct survey *survey, const struct inventory_device *device,
                       const struct inventory_port *port)
{
    const struct ibv_port_attr *attributes = &port->attributes;
    const struct ibv_gid_entry *gid;
    enum port_verdict verdict = survey_judge(survey, device, port, &gid);
    bool chosen = verdict < PORT_NOT_REQUESTED;
    (void)fprintf(out, "{\"number\": %u, \"chosen\": %s", port->number, chosen ? "true" : "false");
    json_write_text(out, "reason", verdict_texts[verdict]);
    if (chosen) {
        json_write_count(out, "gid_index", gid->gid_index);
        json_write_text(out, "gid_reason", reason_for_gid(survey, gid));
    }
    json_write_text(out, "link_layer",
                    attributes->link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
    char netdev[IF_NAMESIZE];
    json_write_text(out, "netdev", inventory_netdev(port, gid, netdev));
    json_write_text(out, "state", state_of(attributes));
    json_write_count(out, "mbit_per_s", UINT64_C(100) * port_rate(attributes));
    json_write_count(out, "mtu", mtu_bytes(attributes->active_mtu));
    write_gids(out, device, port->number);
    (void)fputc('}', out);
}

static void write_device(FILE *out, const struct survey *survey, const struct inventory_device *device)
{
    (void)fputs("{\"name\": ", out);
    json_write_string(out, device->name);
    json_write_text(out, "file", device->file);
    json_write_text(out, "access", access_texts[device->access]);
    (void)fputs(", \"ports\": [", out);
    for (unsigned i = 0; i < device->port_count; i++) {
        (void)fputs(i > 0 ? ", " : "", out);
        write_port(out, survey, device, &device->ports[i]);
    }
    (void)fputs("]}", out);
}

static char *write_survey(const struct survey *survey)
{
    char *json = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&json, &size);
    if (!out)
        return NULL;
    (void)fputs("{\"devices\": [", out);
    for (size_t i = 0; i < survey->inventory->count; i++) {
        (void)fputs(i > 0 ? ", " : "", out);
        write_device(out, survey, &survey->inventory->devices[i]);
    }
    (void)fputc(']', out);
    uint64_t limit = memory_lock_limit();
    if (limit > INT64_MAX)
        (void)fputs(", \"locked_memory_limit\": null", out);
    else
        json_write_count(out, "locked_memory_limit", limit);
    (void)fputs(", \"findings\": [", out);
    findings_write(out, survey);
    (void)fputs("]}", out);
    return json_write_finish(out, &json);
}

char *survey_json(const struct port_options *wanted)
{
    struct survey survey = {.wanted = wanted};
    /* The choice is made as an instance makes it, so that the two can't differ. */
    ports_open(wanted, survey.chosen, &survey.chosen_count, NULL);
    own_addresses_resolve(wanted->address, &survey.own);
    survey.inventory = inventory_take();
    char *json = survey.inventory ? write_survey(&survey) : NULL;
    if (survey.inventory)
        inventory_free(survey.inventory);
    for (unsigned i = 0; i < survey.chosen_count; i++)
        port_close(&survey.chosen[i]);
    return json;
}
