#include "verbs/numa.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int numa_node_of_device(const char *path)
{
    char text[PATH_MAX];
    (void)snprintf(text, sizeof text, "%s/device/numa_node", path);
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;
    int node = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : -1;
    (void)fclose(file);
    return node;
}

int numa_node_of_memory(const void *address)
{
    int node;
    return syscall(SYS_get_mempolicy, &node, NULL, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node : -1;
}
