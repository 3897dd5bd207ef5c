/* What is wrong in a survey, and the command that fixes it. */
#include "base/json_write.h"
#include "base/macros.h"
#include "plugin/rdma/survey.h"
#include "verbs/device_list.h"
#include "verbs/memory.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

/* The first slices, and one peer's queue pairs. */
#define LEAST_LOCK_LIMIT (MIB + 256 * KIB)
#define AMPLE_LOCK_LIMIT GIB

struct findings {
    FILE *out;
    const struct survey *survey;
    const char *separator;
};

struct text {
    char chars[512];
};

__attribute__((format(printf, 1, 2))) static struct text text(const char *format, ...)
{
    struct text result;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(result.chars, sizeof result.chars, format, arguments);
    va_end(arguments);
    return result;
}

static void add_as(struct findings *findings, bool fatal, const char *id, struct text problem,
                   struct text remedy)
{
    (void)fprintf(findings->out, "%s{\"id\": \"%s\"", findings->separator, id);
    json_write_text(findings->out, "severity", fatal ? "error" : "warning");
    json_write_text(findings->out, "problem", problem.chars);
    json_write_text(findings->out, "remedy", remedy.chars);
    (void)fputc('}', findings->out);
    findings->separator = ", ";
}

/* A device's or a port's fault is fatal only if no other port can stand in. */
static void add(struct findings *findings, const char *id, struct text problem, struct text remedy)
{
    add_as(findings, findings->survey->chosen == 0, id, problem, remedy);
}

static struct text netdev_for_soft_roce(void)
{
    struct text name = text("NETDEV");
    struct ifaddrs *list;
    if (getifaddrs(&list) != 0)
        return name;
    const struct ifaddrs *at = list;
    while (at && !(at->ifa_addr && at->ifa_addr->sa_family == AF_INET &&
                   (at->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP))
        at = at->ifa_next;
    if (at)
        name = text("%s", at->ifa_name);
    freeifaddrs(list);
    return name;
}

static void add_no_device(struct findings *findings)
{
    add(findings, "no_device",
        text("this machine has no RDMA device. If `lspci` shows a card, load its driver, such as mlx5_ib. "
             "Without one, Soft-RoCE emulates RDMA on any Ethernet port, slowly"),
        text("sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev %s",
             netdev_for_soft_roce().chars));
}

static void check_access(struct findings *findings, const struct inventory_device *device)
{
    const char *name = device->name;
    switch (device->access) {
    case DEVICE_OPENS:
        break;
    case DEVICE_HAS_NO_VERBS:
        add(findings, "no_verbs", text("the kernel does not offer %s to programs", name),
            text("sudo modprobe ib_uverbs"));
        break;
    case DEVICE_FILE_MISSING:
        add(findings, "device_file_missing",
            text("%s has no device file %s, as in a container that was not given it", name, device->file),
            text("docker run --device=/dev/infiniband ...  # or, outside a container: sudo udevadm trigger"));
        break;
    case DEVICE_FILE_DENIED:
        add(findings, "device_file_denied",
            text("this process may not open %s, the device file of %s: %s", device->file, name,
                 strerror(device->failure)),
            text("sudo chmod a+rw %s  # or, for a container: docker run --device=/dev/infiniband ...",
                 device->file));
        break;
    case DEVICE_HAS_NO_PROVIDER:
        add(findings, "no_provider", text("libibverbs has no provider library for %s", name),
            text("sudo apt-get install ibverbs-providers  # or the card vendor's packages"));
        break;
    case DEVICE_UNSUPPORTED:
        add(findings, "unsupported_device",
            text("%s speaks neither InfiniBand nor RoCE, but iWARP, EFA or the like", name),
            text("export DTF_DEVICES=DEVICE  # another, if there is one; or switch a card that has both to "
                 "RoCE"));
        break;
    case DEVICE_FAILS:
        add(findings, "device_fails", text("%s can't be opened: %s", name, strerror(device->failure)),
            text("sudo dmesg | tail  # then reload the card's driver"));
        break;
    }
}

static void check_port(struct findings *findings, const struct inventory_device *device,
                       const struct inventory_port *port)
{
    const struct port_facts *facts;
    enum port_verdict verdict = survey_judge(findings->survey, device, port, &facts);
    bool is_roce = port->attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
    struct text name = text("%s port %u", device->name, port->number);
    const char *netdev = port->netdev[0] ? port->netdev : "NETDEV";
    if (verdict == PORT_NOT_REQUESTED)
        return;
    if (verdict == PORT_NOT_ACTIVE && is_roce)
        add(findings, "port_down", text("%s is down", name.chars),
            text("sudo ip link set %s up  # and check its cable and the port at the other end", netdev));
    else if (verdict == PORT_NOT_ACTIVE && port->attributes.state == IBV_PORT_DOWN)
        add(findings, "port_down", text("%s is down", name.chars),
            text("sudo ibportstate -C %s -D 0 %u enable  # and check its cable", device->name, port->number));
    else if (verdict == PORT_NOT_ACTIVE)
        add(findings, "no_subnet_manager",
            text("%s has a link, but no subnet manager has set it up", name.chars),
            text("sudo systemctl enable --now opensm  # on one host of the fabric"));
    else if (is_roce && verdict == PORT_HAS_NO_GID && device->gid_count > 0 &&
             findings->survey->wanted->gid_index < 0)
        add(findings, "no_address", text("%s has addresses only in other network namespaces", name.chars),
            text("docker run --network host ...  # or give the container a macvlan or VF of that card"));
    else if (is_roce && facts && !facts_are_configured(facts) && findings->survey->wanted->gid_index < 0)
        add(findings, "no_address",
            text("%s has no IP address, so it reaches at most the ports on its link that have none either",
                 name.chars),
            text("sudo ip address add ADDRESS/PREFIX dev %s", netdev));
}

static void check_lock_limit(struct findings *findings)
{
    uint64_t limit = memory_lock_limit();
    bool fatal = limit < LEAST_LOCK_LIMIT;
    if (limit < AMPLE_LOCK_LIMIT)
        add_as(findings, fatal, "locked_memory",
               text("the locked-memory limit is %" PRIu64 " KiB, %s", limit / KIB,
                    fatal ? "too little for one peer" : "so tensors that don't fit in it move in pieces"),
               text("ulimit -l unlimited  # allowed by memlock in /etc/security/limits.conf, systemd's "
                    "LimitMEMLOCK=infinity or docker's --ulimit memlock=-1"));
}

void findings_write(FILE *out, const struct survey *survey)
{
    struct findings findings = {out, survey, ""};
    const struct inventory *inventory = survey->inventory;
    if (inventory->count == 0) {
        add_no_device(&findings);
        return;
    }
    for (const struct inventory_device *device = inventory->devices;
         device < inventory->devices + inventory->count; device++) {
        if (port_options_allow(survey->wanted, device->name, ANY_PORT))
            check_access(&findings, device);
        for (unsigned i = 0; i < device->port_count; i++)
            check_port(&findings, device, &device->ports[i]);
    }
    check_lock_limit(&findings);
}
