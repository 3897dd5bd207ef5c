#include "base/available.h"

#include "base/macros.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct hierarchy {
    const char *marker; /* What precedes the group's path in /proc/self/cgroup. */
    const char *mount;
    const char *limit, *usage;
    const char *cache[2]; /* The lines of memory.stat that count cached files, which the kernel can drop. */
};

static const struct hierarchy hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", {"active_file ", "inactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

static FILE *open_in(const char *root, const char *folder, const char *subfolder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%s%s/%s", root, folder, subfolder, name);
    return length > 0 && (size_t)length < sizeof path ? fopen(path, "re") : NULL;
}

/* The number after `label` at the start of a line, or UINT64_MAX. Closes `file`, which may be NULL. */
static uint64_t read_number(FILE *file, const char *label)
{
    if (!file)
        return UINT64_MAX;
    uint64_t number = UINT64_MAX;
    char line[128];
    while (number == UINT64_MAX && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *end;
        uint64_t value = strtoull(line + strlen(label), &end, 10);
        if (end != line + strlen(label))
            number = value;
    }
    fclose(file);
    return number;
}

/* Leaves `group` as it is if the process is not in the hierarchy. */
static void find_group(const char *root, const struct hierarchy *hierarchy, char group[PATH_MAX])
{
    FILE *file = open_in(root, "/proc/self", "", "cgroup");
    if (!file)
        return;
    size_t marker_size = strlen(hierarchy->marker);
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *colon = strchr(line, ':');
        if (colon && strncmp(colon, hierarchy->marker, marker_size) == 0)
            snprintf(group, PATH_MAX, "%s", colon + marker_size);
    }
    fclose(file);
}

static uint64_t room_in(const char *root, const struct hierarchy *hierarchy, const char *group)
{
    uint64_t limit = read_number(open_in(root, hierarchy->mount, group, hierarchy->limit), "");
    if (limit == UINT64_MAX)
        return limit;
    uint64_t used = read_number(open_in(root, hierarchy->mount, group, hierarchy->usage), "");
    if (used == UINT64_MAX)
        return limit;
    for (size_t i = 0; i < COUNT_OF(hierarchy->cache); i++) {
        uint64_t cached =
            read_number(open_in(root, hierarchy->mount, group, "memory.stat"), hierarchy->cache[i]);
        used -= cached == UINT64_MAX ? 0 : MIN(cached, used);
    }
    return limit - MIN(used, limit);
}

/* A container's limit is at the root of what it sees. Slurm's and systemd's are anywhere on the way there. */
static uint64_t least_room(const char *root, const struct hierarchy *hierarchy)
{
    char group[PATH_MAX] = "";
    find_group(root, hierarchy, group);
    uint64_t lowest = UINT64_MAX;
    for (;;) {
        uint64_t room = room_in(root, hierarchy, group);
        lowest = MIN(lowest, room);
        char *slash = strrchr(group, '/');
        if (!slash)
            return lowest;
        *slash = '\0';
    }
}

uint64_t memory_available(const char *root)
{
    uint64_t kib = read_number(open_in(root, "/proc", "", "meminfo"), "MemAvailable:");
    uint64_t available = kib == UINT64_MAX ? 0 : kib * KIB;
    for (size_t i = 0; i < COUNT_OF(hierarchies); i++) {
        uint64_t room = least_room(root, &hierarchies[i]);
        available = MIN(available, room);
    }
    return available;
}
