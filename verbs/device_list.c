#include "verbs/device_list.h"

#include "base/error.h"
#include "base/macros.h"
#include "base/suggest.h"
#include "verbs/sysfs.h"

#include <ctype.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t\r\n"

/* Set `rest`, and leave the others zero. */
struct entry {
    const char *rest;
    unsigned number;
    bool all_exclude;
    bool all_are_exact;

    char name[IBV_SYSFS_NAME_MAX];
    long port; /* Below 0 if malformed. */
    bool excludes;
    bool is_exact;
};

static bool next_entry(struct entry *entry)
{
    const char *at = entry->rest ? entry->rest + strspn(entry->rest, SEPARATORS) : "";
    size_t length = strcspn(at, SEPARATORS);
    size_t marks = strspn(at, "^=");
    entry->rest = at + length;
    entry->excludes = entry->all_exclude || memchr(at, '^', marks);
    entry->is_exact = entry->all_are_exact || memchr(at, '=', marks);
    if (entry->number++ == 0) {
        entry->all_exclude = entry->excludes;
        entry->all_are_exact = entry->is_exact;
    }
    (void)snprintf(entry->name, sizeof entry->name, "%.*s", (int)MIN(length - marks, IBV_SYSFS_NAME_MAX),
                   at + marks);
    char *colon = strchr(entry->name, ':');
    entry->port = ANY_PORT;
    if (colon) {
        char *end;
        *colon = '\0';
        long port = strtol(colon + 1, &end, 10);
        entry->port = *end || port < 1 || port > UINT8_MAX ? -1 : port;
    }
    return length > 0;
}

static bool names(const struct entry *entry, const char *device)
{
    size_t length = strlen(entry->name);
    if (strcmp(entry->name, "all") == 0)
        return true;
    if (length == 0 || strncmp(entry->name, device, length) != 0)
        return false;
    return !device[length] ||
           (!entry->is_exact && (device[length] == '_' || !isdigit((unsigned char)device[length - 1])));
}

bool device_list_picks(const char *list)
{
    for (struct entry entry = {.rest = list}; next_entry(&entry);)
        if (!entry.excludes && strcmp(entry.name, "all") != 0)
            return true;
    return false;
}

bool device_list_allows(const char *list, const char *device, unsigned port)
{
    bool allowed = !device_list_picks(list);
    for (struct entry entry = {.rest = list}; next_entry(&entry);) {
        bool has_port = entry.port == ANY_PORT || entry.port == (long)port;
        if (names(&entry, device) && entry.excludes && has_port)
            return false;
        allowed |= names(&entry, device) && !entry.excludes && (has_port || port == ANY_PORT);
    }
    return allowed;
}

/* One list often serves hosts of several kinds, and UCX's has network interfaces too. Any other name that
 * picks nothing is taken for a mistake. */
static bool may_be_absent(const struct entry *entry, const char *const *devices, size_t count)
{
    size_t stem = strlen(entry->name);
    while (stem > 0 && isdigit((unsigned char)entry->name[stem - 1]))
        stem--;
    bool has_sibling = false;
    for (size_t i = 0; i < count; i++)
        has_sibling |=
            strncmp(devices[i], entry->name, stem) == 0 && isdigit((unsigned char)devices[i][stem]);
    return has_sibling || if_nametoindex(entry->name) != 0;
}

dtf_code device_list_check(const char *list, const char *const *devices, size_t count, dtf_error *error)
{
    bool allows_any = false;
    for (size_t i = 0; i < count; i++)
        allows_any |= device_list_allows(list, devices[i], ANY_PORT);
    for (struct entry entry = {.rest = list}; next_entry(&entry);) {
        if (entry.port < 0 || !entry.name[0])
            return error_set(error, DTF_INVALID_ARGUMENT,
                             "the RDMA devices \"%s\" are not a list such as mlx5_0,mlx5_1:1 or ^mlx5_2",
                             list);
        size_t i = 0;
        while (i < count && !names(&entry, devices[i]))
            i++;
        if (i < count || entry.excludes)
            continue;
        if (sysfs_has_device(entry.name))
            return error_set(error, DTF_UNAVAILABLE,
                             "libibverbs can't use %s; check its file in /dev/infiniband, and that its "
                             "provider is installed",
                             entry.name);
        if (allows_any && may_be_absent(&entry, devices, count))
            continue;
        return error_set(error, DTF_INVALID_ARGUMENT, "unknown RDMA device \"%s\"; did you mean \"%s\"?",
                         entry.name, suggest_nearest(entry.name, devices, count));
    }
    return DTF_OK;
}
