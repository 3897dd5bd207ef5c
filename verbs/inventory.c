#include "verbs/inventory.h"

#include "base/macros.h"
#include "verbs/sysfs.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEVICES_FOLDER SYSFS "/class/infiniband/"
#define VERBS_FOLDER SYSFS "/class/infiniband_verbs/"

static void find_file(struct inventory_device *device, const glob_t *verbs)
{
    for (size_t i = 0; i < verbs->gl_pathc; i++) {
        char owner[IBV_SYSFS_NAME_MAX];
        sysfs_read(owner, sizeof owner, "%s/ibdev", verbs->gl_pathv[i]);
        if (strcmp(owner, device->name) == 0)
            (void)snprintf(device->file, sizeof device->file, "/dev/infiniband/%s",
                           basename(verbs->gl_pathv[i]));
    }
}

/* A port that is down may have no GID to name it. Soft-RoCE then has a "parent", and a card lists its own. */
static void find_netdev(const struct inventory_device *device, struct inventory_port *port)
{
    for (const struct ibv_gid_entry *gid = device->gids; gid < device->gids + device->gid_count; gid++)
        if (gid->port_num == port->number && if_indextoname(gid->ndev_ifindex, port->netdev))
            return;
    char path[sizeof DEVICES_FOLDER "/device/net/*" + IBV_SYSFS_NAME_MAX];
    sysfs_read(port->netdev, sizeof port->netdev, DEVICES_FOLDER "%s/parent", device->name);
    (void)snprintf(path, sizeof path, DEVICES_FOLDER "%s/device/net/*", device->name);
    glob_t own = {0};
    if (!port->netdev[0] && glob(path, 0, NULL, &own) == 0 && own.gl_pathc == device->port_count)
        (void)snprintf(port->netdev, sizeof port->netdev, "%s", basename(own.gl_pathv[port->number - 1]));
    globfree(&own);
}

/* Returns an errno. */
static int read_ports(struct inventory_device *device, struct ibv_context *context)
{
    struct ibv_device_attr attributes;
    int failure = ibv_query_device(context, &attributes);
    if (failure)
        return failure;
    ssize_t gid_count = gids_read(context, attributes.phys_port_cnt, &device->gids);
    if (gid_count < 0)
        return (int)-gid_count;
    device->gid_count = (size_t)gid_count;
    device->port_count = MIN(attributes.phys_port_cnt, INVENTORY_MAX_PORTS);
    for (unsigned i = 0; i < device->port_count && !failure; i++) {
        struct inventory_port *port = &device->ports[i];
        port->number = (uint8_t)(i + 1);
        failure = ibv_query_port(context, port->number, &port->attributes);
        find_netdev(device, port);
    }
    if (failure)
        device->port_count = 0;
    return failure;
}

static enum device_access examine(struct inventory_device *device, struct ibv_device **listed)
{
    if (!device->file[0])
        return DEVICE_HAS_NO_VERBS;
    /* Opened and not just looked at, since a container's device cgroup refuses only that. */
    int fd = open(device->file, O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        device->failure = errno;
        return errno == ENOENT                     ? DEVICE_FILE_MISSING
               : errno == EACCES || errno == EPERM ? DEVICE_FILE_DENIED
                                                   : DEVICE_FAILS;
    }
    close(fd);
    while (listed && *listed && strcmp(ibv_get_device_name(*listed), device->name) != 0)
        listed++;
    if (!listed || !*listed)
        return DEVICE_HAS_NO_PROVIDER;
    if ((*listed)->transport_type != IBV_TRANSPORT_IB)
        return DEVICE_UNSUPPORTED;
    struct ibv_context *context = ibv_open_device(*listed);
    device->failure = context ? read_ports(device, context) : errno;
    if (context)
        ibv_close_device(context);
    return context && !device->failure ? DEVICE_OPENS : DEVICE_FAILS;
}

struct inventory *inventory_take(void)
{
    glob_t names = {0};
    glob_t verbs = {0};
    (void)glob(DEVICES_FOLDER "*", 0, NULL, &names);
    (void)glob(VERBS_FOLDER "uverbs*", 0, NULL, &verbs);
    size_t count = MIN(names.gl_pathc, INVENTORY_MAX_DEVICES);
    struct inventory *inventory = calloc(1, sizeof *inventory + count * sizeof(struct inventory_device));
    struct ibv_device **listed = ibv_get_device_list(NULL);
    for (; inventory && inventory->count < count; inventory->count++) {
        struct inventory_device *device = &inventory->devices[inventory->count];
        (void)snprintf(device->name, sizeof device->name, "%s", basename(names.gl_pathv[inventory->count]));
        find_file(device, &verbs);
        device->access = examine(device, listed);
    }
    if (listed)
        ibv_free_device_list(listed);
    globfree(&verbs);
    globfree(&names);
    return inventory;
}

void inventory_free(struct inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++)
        free(inventory->devices[i].gids);
    free(inventory);
}
